"""What the network is shown: augmented crops to learn from, and plain squares to be measured on."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN
from forage.imagery import count_classes
from forage.model.graph import NEUTRAL
from forage.training.deep.recipe import DeepRecipe
from forage.training.pasting import Nursery
from forage.training.recipe import GENTLE, HARSH
from forage.training.samples import thin_out
from forage.training.tiles import Tile
from forage.training.views import View, Viewer, relit

_STEPS_AT_ONCE = 16


class Batch(NamedTuple):
    """(n, side, side, 3) colours, and (n, side, side) classes or ``UNKNOWN``."""

    rgb: NDArray[np.uint8]
    codes: NDArray[np.uint8]


class Crops:
    """An endless supply of batches, through the same views as the window model learns from."""

    def __init__(
        self, tiles: Sequence[Tile], class_count: int, recipe: DeepRecipe, rng: np.random.Generator
    ) -> None:
        self.recipe, self.rng = recipe, rng
        self.viewer = Viewer(tiles, class_count, rng, recipe.balance)
        self.nursery = Nursery(tiles, class_count)
        self.small, self.large = self._batches(*recipe.small_crops), self._batches(*recipe.large_crops)

    def _batches(self, size: int, side_px: int) -> Iterator[Batch]:
        harsh = round(size * _STEPS_AT_ONCE * self.recipe.harsh_share)
        while True:
            views = []
            for variation, count in ((HARSH, harsh), (GENTLE, size * _STEPS_AT_ONCE - harsh)):
                for view in self.viewer.views(count, side_px, variation):
                    self.nursery.plant(view, self.recipe.pasted_per_crop, self.rng)
                    views.append(relit(view, variation, self.rng))
            for chosen in self.rng.permutation(len(views)).reshape(-1, size):
                yield _batch([views[index] for index in chosen], side_px)


def sample_squares(
    tiles: Sequence[Tile], class_count: int, budget_px: float, side_px: int, rng: np.random.Generator
) -> list[tuple[Batch, float]]:
    """Squares that hold every class, each with the number of others that it stands for."""
    squares = [
        (View(tile.rgb[box], tile.valid[box], tile.codes[box]), tile.weight)
        for tile in tiles
        for top in range(0, tile.codes.shape[0], side_px)
        for left in range(0, tile.codes.shape[1], side_px)
        if tile.codes[box := np.s_[top : top + side_px, left : left + side_px]].min() != UNKNOWN
    ]
    counts = np.array([count_classes(view.codes, class_count) for view, _ in squares])
    return [
        (_batch([squares[index][0]], side_px), weight * squares[index][1])
        for index, weight in thin_out(counts, np.full(len(squares), side_px**2), budget_px, rng)
    ]


def _batch(views: Sequence[View], side_px: int) -> Batch:
    shape = (len(views), side_px, side_px)
    batch = Batch(np.tile(np.array(NEUTRAL, np.uint8), (*shape, 1)), np.full(shape, UNKNOWN, np.uint8))
    for view, rgb, codes in zip(views, *batch, strict=True):
        part = np.s_[: min(len(view.codes), side_px), : min(view.codes.shape[1], side_px)]
        np.copyto(rgb[part], view.rgb[part], where=view.valid[part][..., None])
        codes[part] = view.codes[part]
    return batch
