"""Augmentation: training sees the labelled ground through views, each turned, zoomed and lit anew."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN
from forage.training.recipe import Variation
from forage.training.tiles import Tile, class_pixels

_LUMA = np.array([0.3, 0.59, 0.11])
_MID_GREY = 110


class View(NamedTuple):
    """(height, width, 3) colours, with validity and class codes as in a `Tile`."""

    rgb: NDArray
    valid: NDArray
    codes: NDArray

    @property
    def planar(self) -> NDArray[np.uint8]:
        return np.stack(cv2.split(self.rgb))


class Viewer:
    """Draws views of tiles. A share, `balance`, gives each class an equal turn; the rest go by area."""

    def __init__(
        self, tiles: Sequence[Tile], class_count: int, rng: np.random.Generator, balance: float = 0.5
    ) -> None:
        self.tiles, self.rng, counts = tiles, rng, class_pixels(tiles, class_count)
        by_class = counts / np.maximum(counts.sum(axis=0), 1)
        self.chances = (1 - balance) * counts / counts.sum() + balance * by_class / by_class.sum()
        self._in_row = cache(lambda index, code: np.count_nonzero(tiles[index].codes == code, axis=1))

    def views(self, count: int, side_px: int, variation: Variation) -> Iterator[View]:
        """Turned and zoomed, but not yet `relit`."""
        # Evenly spaced draws cover the tiles better than independent ones.
        ends = np.cumsum(self.chances)
        drawn = np.searchsorted(ends, (np.arange(count) + self.rng.random()) / count * ends[-1])
        for index, code in zip(*np.unravel_index(drawn, self.chances.shape), strict=True):
            yield self._around(int(index), int(code), side_px, variation)

    def _around(self, index: int, code: int, side_px: int, variation: Variation) -> View:
        rng, tile, in_row = self.rng, self.tiles[index], self._in_row(index, code)
        zooms = np.exp(rng.uniform(*variation.zoom) + rng.normal(0, variation.stretch) * np.array([1, -1]))
        row = rng.choice(len(in_row), p=in_row / in_row.sum())
        anchor = np.array([row, rng.choice(np.flatnonzero(tile.codes[row] == code))])
        sides = np.minimum(np.ceil(side_px / zooms).astype(int), tile.codes.shape)
        top, left = np.clip(
            anchor - (sides * rng.uniform(0.1, 0.9, 2)).astype(int), 0, tile.codes.shape - sides
        )
        part = np.s_[top : top + sides[0], left : left + sides[1]]
        height, width = np.maximum(np.rint(sides * zooms), 1).astype(int)

        sharp = zooms.min() > 0.8 and rng.random() < 0.5
        rgb = cv2.resize(
            tile.rgb[part], (width, height), interpolation=cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
        )
        codes, valid = (
            cv2.resize(plane[part], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            for plane in (tile.codes, tile.valid.view(np.uint8))
        )
        if not valid.all():  # Resizing and blurring mix in the colours of no data.
            valid = cv2.erode(valid, np.ones((5, 5), np.uint8))
            codes[valid == 0] = UNKNOWN
        rgb, valid, codes = _turned([rgb, valid, codes], rng)
        return View(rgb, valid.view(np.bool_), codes)


def _turned(planes: list[NDArray], rng: np.random.Generator) -> list[NDArray]:
    """One of the eight ways to lay a picture down."""
    if rng.random() < 0.5:
        planes = [cv2.transpose(plane) for plane in planes]
    if (axis := int(rng.integers(-1, 3))) < 2:
        planes = [cv2.flip(plane, axis) for plane in planes]
    return planes


def relit(view: View, variation: Variation, rng: np.random.Generator) -> View:
    """The view as another camera might have taken it on another day."""
    rgb, focus = view.rgb, rng.random()
    if focus < variation.blur_share:
        rgb = cv2.GaussianBlur(rgb, (5, 5), rng.uniform(0.4, 1.1))
    elif focus < 2 * variation.blur_share:
        amount = rng.uniform(0.3, 1.2)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (5, 5), 1.0), -amount, 0)
    saturation = np.exp(rng.normal(0, variation.saturation))
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) * _LUMA)
    gains = np.exp(rng.uniform(-1, 1) * variation.exposure + rng.normal(0, variation.white_balance, 3))
    curve = (
        _MID_GREY * (np.arange(256)[:, None] / _MID_GREY) ** np.exp(rng.normal(0, variation.gamma)) * gains
    )
    return view._replace(rgb=cv2.LUT(rgb, np.clip(curve + 0.5, 0, 255).astype(np.uint8)[None]))
