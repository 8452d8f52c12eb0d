"""The pixel that a user asks about, and the ground around it at a model's resolution."""

import math
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window, union

from forage.errors import ImageError, UsageError
from forage.features.extract import BlockFeatures, FeatureGroup
from forage.geo.grid import grown, within
from forage.models.base import Predictor
from forage.models.deep.predictor import DeepPredictor
from forage.models.model import Model
from forage.models.window.mlp import Stage
from forage.models.window.predictor import WindowPredictor
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels

QUESTIONS = {"flower": "flower or ground?", "species": "which species?"}
"""What each stage answers."""


def windows_of(predictor: Predictor) -> WindowPredictor:
    """The predictor itself, or a deep one's gate, whose features say nothing of the network's reasons."""
    windows = predictor.gate if isinstance(predictor, DeepPredictor) else predictor
    assert isinstance(windows, WindowPredictor)
    return windows


def input_groups(stage: Stage, survey: BlockFeatures) -> list[FeatureGroup]:
    """The group that each of a stage's inputs belongs to."""
    return [group for group in stage.groups for _ in survey.matrix([group], np.array([0]))]


_NEARBY_PX = 600


def pixel_at(picture: Picture, at: tuple[float, float], units: str | None) -> tuple[int, int]:
    """The column and row."""
    grid = picture.grid
    readings = {"pixels": at} | ({} if grid.transform.is_identity else {"map": ~grid.transform @ at})
    if units not in (None, *readings):
        raise UsageError(f"{picture} has places in {' or '.join(readings)} units, not {units!r}.")
    inside = {
        (math.floor(x), math.floor(y))
        for name, (x, y) in readings.items()
        if units in (None, name) and 0 <= x < grid.width and 0 <= y < grid.height
    }
    place = f"{at[0]:.12g},{at[1]:.12g}"
    if len(inside) > 1:
        raise UsageError(
            f"{place} lies in {picture} both as pixels and on the map. Pass --units pixels or map."
        )
    if not inside:
        centre = grid.transform @ (grid.width / 2, grid.height / 2)
        on_map = f", or x,y in its own CRS, where its centre is {centre[0]:.9g},{centre[1]:.9g}"
        raise UsageError(
            f"{place} is outside {picture}. Give column,row within its {grid.width} x {grid.height} pixels"
            f"{on_map if 'map' in readings else ''}."
        )
    return inside.pop()


class Block(NamedTuple):
    """The `pixels` of `window`, which is a `core` and its halo."""

    pixels: Pixels
    window: Window
    core: Window

    @property
    def core_slices(self) -> tuple[slice, slice]:
        return within(self.core, self.window)


class Place:
    """Windows are in the model's pixels, and blocks are aligned as a map's are, so answers are the map's.

    Attributes
    ----------
    view
        What the `pixel`'s widest window sees.
    mapped
        The block whose core holds the view.
    nearby
        Enough ground to compare the pixel with others.
    """

    def __init__(self, picture: Picture, column: int, row: int, model: Model) -> None:
        resampled = picture.at_resolution(model.gsd_m)
        predictor, windows = model.predictor, windows_of(model.predictor)
        self.grid, self.stride_px, sizes = resampled.grid, predictor.stride_px, windows.stages.grid
        x = int((column + 0.5) * self.grid.width / picture.grid.width)
        y = int((row + 0.5) * self.grid.height / picture.grid.height)
        self.pixel = Window(x, y, 1, 1)
        self.view = grown(self.pixel, min(sizes.wide_px // 2 + sizes.stride_px, windows.halo_px), self.grid)

        mapped = self.view, predictor.alignment_px, predictor.halo_px
        nearby = self.pixel, windows.alignment_px, max(sizes.aligned(_NEARBY_PX), windows.halo_px)
        # One read, since strips and JPEG are decoded from the top each time.
        self._held = union(self._windows(*mapped)[0], self._windows(*nearby)[0])
        self._pixels = resampled.read(self._held)
        if not self.read(self.pixel).valid.all():
            raise ImageError(f"{picture} has no imagery at {column},{row}. Choose a place inside the survey.")
        self.mapped, self.nearby = self.block(*mapped), self.block(*nearby)

    def read(self, window: Window) -> Pixels:
        pixels = Pixels.blank(window)
        self._pixels.paste_into(self._held, pixels, window)
        return pixels

    def block(self, wanted: Window, alignment_px: int, halo_px: int) -> Block:
        """The smallest whose core holds `wanted`."""
        window, core = self._windows(wanted, alignment_px, halo_px)
        return Block(self.read(window), window, core)

    def pixel_in(self, window: Window) -> tuple[int, int]:
        """The row and column."""
        return self.pixel.row_off - window.row_off, self.pixel.col_off - window.col_off

    def cell_in(self, window: Window) -> tuple[int, int]:
        row, column = self.pixel_in(window)
        return row // self.stride_px, column // self.stride_px

    def _windows(self, wanted: Window, alignment_px: int, halo_px: int) -> tuple[Window, Window]:
        core = union(*self.grid.tiles_under(wanted, alignment_px))
        return grown(core, halo_px, self.grid), core
