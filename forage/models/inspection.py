"""What `audit` and `explain` need of a kind of model. The default treats it as a black box."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.dataset.tiles import Tile
from forage.geo.grid import grown, nearest_pixels, paste
from forage.models.base import Predictor
from forage.models.predict import Block
from forage.raster.picture import Picture
from forage.raster.pixels import HeldPixels, Pixels

NEARBY_PX = 600
"""How far from a pixel an inspector may look for other places to compare it with."""

_LEAST_VIEW_RADIUS_PX = 60
_LEAST_PROBABILITY = 1e-4

Kind = TypeVar("Kind", bound=Predictor)
Positions = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The rows and the columns of some pixels."""


@dataclass(frozen=True)
class Place:
    """A pixel and its surroundings, in memory and at a model's pixel size, to which all windows refer.

    Attributes
    ----------
    picture
        It has imagery for the view's block, and `NEARBY_PX` around that.
    view
        The imagery that chiefly decides the pixel's class.
    """

    picture: Picture
    pixel: Window
    view: Window

    @classmethod
    def at(
        cls, picture: Picture, column: int, row: int, predictor: Predictor, gsd_m: float | None
    ) -> "Place":
        resampled = picture.at_resolution(gsd_m)
        grid = resampled.grid
        rows, columns = nearest_pixels(Window(column, row, 1, 1), picture.grid, grid)
        pixel = Window(columns.item(), rows.item(), 1, 1)
        radius_px = min(predictor.context_px // 2 + predictor.stride_px, predictor.halo_px)
        view = grown(pixel, max(radius_px, _LEAST_VIEW_RADIUS_PX), grid)
        # One read, since strips and JPEG are decoded from the top each time.
        held = grown(Block.around(predictor, grid, grid, view).outer, NEARBY_PX, grid)
        return cls(replace(resampled, source=HeldPixels(grid, held, resampled.read(held))), pixel, view)

    def block(self, predictor: Predictor, window: Window) -> Block:
        """The smallest that classifies `window` just as a map does."""
        return Block.around(predictor, self.picture.grid, self.picture.grid, window)

    def pixel_in(self, window: Window) -> tuple[int, int]:
        """The row and column."""
        return self.pixel.row_off - window.row_off, self.pixel.col_off - window.col_off

    def cell_in(self, window: Window, stride_px: int) -> tuple[int, int]:
        row, column = self.pixel_in(window)
        return row // stride_px, column // stride_px


@dataclass(frozen=True)
class Component:
    """The part of a model that gave a pixel its class.

    Attributes
    ----------
    name
        For programs.
    window
        The imagery that it is shown.
    probabilities
        Of each class at the pixel, given the pixels of `window`.
    remark
        A sentence for the reader, if this is only a part of the model.
    """

    name: str
    window: Window
    probabilities: Callable[[Pixels], NDArray[np.floating]]
    remark: str = ""

    def log_odds(self, place: Place, view_rgb: NDArray[np.uint8], code: int) -> float:
        """Of a class, if the place's view had other colours."""
        rgb, valid = place.picture.read(self.window)
        paste(view_rgb, place.view, rgb, self.window)
        chances = self.probabilities(Pixels(rgb, valid)).astype(np.float64) + _LEAST_PROBABILITY
        return float(np.log(chances[code] / (chances.sum() - chances[code])))


@dataclass(frozen=True)
class Contributions:
    """One stage's log odds for a class: `elsewhere`, plus what each of the `families` adds, is `here`.

    Attributes
    ----------
    question
        What the stage decides.
    compared_with
        The places of which `elsewhere` is the mean.
    meanings
        Each family of features, in plain words.
    """

    question: str
    compared_with: str
    elsewhere: float
    here: float
    families: dict[str, float]
    meanings: dict[str, str]


@dataclass(frozen=True)
class FeatureSet:
    """Some inputs of one `stage`: those that have this `name` when they are sorted `by` family or scale."""

    stage: str
    by: str
    name: str
    question: str
    meaning: str


class Inspector(Generic[Kind]):
    """Looks at a predictor through `predict` alone. A kind of model overrides what it knows better."""

    def __init__(self, predictor: Kind) -> None:
        self.predictor = predictor

    def component(self, place: Place) -> Component:
        """What decided the place's pixel."""
        predictor = self.predictor
        block = place.block(predictor, place.pixel)
        row, column = place.cell_in(block.core, predictor.stride_px)

        def probabilities(pixels: Pixels) -> NDArray[np.floating]:
            return predictor.predict(*pixels, block.core_slices).probability[:, row, column]

        return Component(predictor.kind, block.outer, probabilities)

    def contributions(self, place: Place, code: int, rng: np.random.Generator) -> dict[str, Contributions]:
        """By stage, what each family of features adds to the pixel's class. Empty if there are none."""
        return {}

    def importance(self, tiles: Sequence[Tile], rng: np.random.Generator) -> dict[FeatureSet, float]:
        """The average precision that is lost on some tiles when each set of features is shuffled."""
        return {}

    def embed(self, tile: Tile, plants: Sequence[Positions]) -> NDArray[np.float64]:
        """(plants, features) what the model itself sees in each of a tile's plants. There may be none."""
        return np.empty((len(plants), 0))
