"""From any window of any picture to a prediction: reading, resampling, alignment and the halo."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import NO_DATA
from forage.geo.grid import (
    Grid,
    bounds_of,
    grown,
    nearest_pixels,
    overlap,
    paste,
    regrid,
    shape_of,
    spanning,
    window_between,
    window_on,
    within,
)
from forage.models.base import Blooms, Prediction, Predictor
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.resample import resample, source_window


class BlockPixels(NamedTuple):
    """A block as the model sees it, halo and all, and which of its window's own pixels hold imagery."""

    pixels: Pixels
    window_valid: NDArray[np.bool_]


@dataclass(frozen=True)
class Block:
    """What a predictor is shown, in order to classify a window of a picture.

    Attributes
    ----------
    picture_grid, model_grid
        One extent, in the picture's own pixels and in the model's.
    window
        In the picture's pixels.
    core, outer
        In the model's pixels: what is classified, and the same with its halo.
    """

    picture_grid: Grid
    model_grid: Grid
    window: Window
    core: Window
    outer: Window

    @classmethod
    def of_core(cls, predictor: Predictor, picture_grid: Grid, model_grid: Grid, core: Window) -> Self:
        """The block of an aligned core. If the cores tile the model's grid, the windows tile the picture."""
        window = window_on(picture_grid, core, model_grid)
        return cls(picture_grid, model_grid, window, core, grown(core, predictor.halo_px, model_grid))

    @classmethod
    def around(cls, predictor: Predictor, picture_grid: Grid, model_grid: Grid, window: Window) -> Self:
        """The smallest block that classifies a window of the picture."""
        covering = _covering(window, picture_grid, model_grid)
        core = spanning(model_grid.tiles_under(covering, predictor.alignment_px))
        return replace(cls.of_core(predictor, picture_grid, model_grid, core), window=window)

    @property
    def is_resampled(self) -> bool:
        return self.model_grid.shape != self.picture_grid.shape

    @property
    def core_slices(self) -> tuple[slice, slice]:
        """The core's rows and columns in the block's pixels."""
        return within(self.core, self.outer)

    @property
    def source(self) -> Window:
        """The picture's pixels that the block draws on."""
        return source_window(self.picture_grid, self.model_grid, self.outer)

    def read(self, picture: Picture) -> BlockPixels:
        """Decode each of the picture's pixels once."""
        if not self.is_resampled:
            pixels = picture.read(self.outer)
            return BlockPixels(pixels, pixels.valid[within(self.window, self.outer)])

        window_valid = np.zeros(shape_of(self.window), bool)
        with picture.source.opened() as read:

            def read_noting_validity(band: Window) -> Pixels:
                pixels = read(band)
                paste(pixels.valid, band, window_valid, self.window)
                return pixels

            pixels = resample(read_noting_validity, self.picture_grid, self.model_grid, self.outer)
        return BlockPixels(pixels, window_valid)


@dataclass(frozen=True)
class WindowPrediction:
    """A prediction, placed in its picture.

    Attributes
    ----------
    block
        Its ``window`` is the one that was predicted.
    species
        (height, width) class codes on the window's own pixels, ``NO_DATA`` where there is no imagery.
    layers
        By name, as in `Prediction`. Their last two axes are the window `cells` of `cell_grid`.
    cell_grid
        The cells of the whole picture, which is the grid of a map's layers.
    blooms
        Columns and rows are the picture's, measured from its corner and not from the window's.
    """

    block: Block
    species: NDArray[np.uint8]
    layers: dict[str, NDArray[np.float32]]
    cell_grid: Grid
    cells: Window
    stride_px: int
    blooms: Blooms

    @property
    def probability(self) -> NDArray[np.float32]:
        return self.layers["probability"]

    @property
    def unfamiliarity(self) -> NDArray[np.float32]:
        return self.layers["unfamiliarity"][0]

    def per_pixel(self, cell_values: np.ndarray) -> np.ndarray:
        """A layer, or anything computed from one, with each cell's value at the window's pixels in it."""
        block = self.block
        rows, columns = nearest_pixels(block.window, block.picture_grid, block.model_grid)
        across = cell_values.take(columns // self.stride_px - self.cells.col_off, axis=-1)
        return across.take(rows // self.stride_px - self.cells.row_off, axis=-2)


def predict_window(
    predictor: Predictor, picture: Picture, window: Window | None = None, *, gsd_m: float | None = None
) -> WindowPrediction:
    """Predict a window of a picture, just as a map of the whole picture has it. Safe to call from threads.

    Parameters
    ----------
    window
        In the picture's pixels, and inside it. Default: all of it. It is held in memory as one block.
    gsd_m
        The pixel size that the predictor works at, which is ``Model.gsd_m``. Default: the picture's.

    Returns
    -------
    WindowPrediction
        With the cells that overlap the window, and the blooms whose centres lie in it.
    """
    window = window or picture.grid.whole
    if overlap(window, picture.grid.whole) != window:
        raise ValueError(f"{window} is empty, or not inside {picture}")
    block = Block.around(predictor, picture.grid, picture.at_resolution(gsd_m).grid, window)
    found = predict_block(predictor, block, block.read(picture))

    cells = _cells_under(_covering(window, block.picture_grid, block.model_grid), predictor.stride_px)
    layers = {name: values[..., *within(cells, found.cells)] for name, values in found.layers.items()}
    return replace(found, layers=layers, cells=cells, blooms=found.blooms.within(window))


def predict_block(predictor: Predictor, block: Block, seen: BlockPixels) -> WindowPrediction:
    """Predict a block that has been read. The cells and the blooms are those of its whole core."""
    prediction = predictor.predict(*seen.pixels, block.core_slices)
    return place_prediction(prediction, block, seen, predictor.stride_px)


def place_prediction(
    prediction: Prediction, block: Block, seen: BlockPixels, stride_px: int
) -> WindowPrediction:
    """Bring the prediction of a block's core from the model's pixels to the picture's."""
    if block.is_resampled:
        species = regrid(prediction.species, block.core, block.model_grid, block.window, block.picture_grid)
        np.copyto(species, NO_DATA, where=~seen.window_valid)
    else:
        species = prediction.species[within(block.window, block.core)]

    blooms = prediction.blooms.shifted(block.core.col_off, block.core.row_off)
    across = block.picture_grid.width / block.model_grid.width
    down = block.picture_grid.height / block.model_grid.height
    return WindowPrediction(
        block=block,
        species=species,
        layers=dict(prediction.layers),
        cell_grid=block.model_grid.coarsened(stride_px),
        cells=_cells_under(block.core, stride_px),
        stride_px=stride_px,
        blooms=replace(blooms, columns=blooms.columns * across, rows=blooms.rows * down),
    )


def _covering(window: Window, grid: Grid, other: Grid) -> Window:
    """The pixels of `other`, a grid of the same extent, that overlap a window of `grid`."""
    left, top, right, bottom = bounds_of(window)
    return window_between(
        left * other.width // grid.width,
        top * other.height // grid.height,
        math.ceil(right * other.width / grid.width),
        math.ceil(bottom * other.height / grid.height),
    )


def _cells_under(window: Window, stride_px: int) -> Window:
    left, top, right, bottom = bounds_of(window)
    return window_between(
        left // stride_px, top // stride_px, math.ceil(right / stride_px), math.ceil(bottom / stride_px)
    )
