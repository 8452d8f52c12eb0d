"""Cutting a picture into blocks, and the pure function that maps one.

The layout depends on the picture and the model, never on the number of threads, so maps don't either.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import NO_DATA, count_classes
from forage.geo.grid import Grid, grown, holding_centres, paste, within
from forage.mapping.species_map import PREVIEW_PX
from forage.models.base import Predictor
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.resample import resample, source_window

# Each halo is measured twice, so blocks are as large as memory allows.
BLOCK_PX = 2960
"""The side of a block with its halo, in the model's pixels."""
_SOURCE_CORE_PX = 4400
"""The side of a core in the picture's own pixels, where those are finer."""
_BAND_PX = 30_000_000
"""The pixels that one row of blocks may hold, where the file must be decoded a whole row at a time."""
_LANE_PX = 10_000
"""Blocks of one lane share decoded halos, which wait in memory for the next row."""


@dataclass(frozen=True)
class Grids:
    """One picture's extent in its own pixels, the model's pixels, the model's cells and the preview's."""

    picture: Grid
    model: Grid
    cells: Grid
    preview: Grid

    @classmethod
    def of(cls, picture: Picture, gsd_m: float | None, stride_px: int) -> "Grids":
        model = picture.at_resolution(gsd_m).grid
        return cls(picture.grid, model, model.coarsened(stride_px), picture.grid.fitted(PREVIEW_PX))

    @property
    def resampled(self) -> bool:
        return self.model.shape != self.picture.shape


@dataclass(frozen=True)
class Block:
    """A core to classify and the same with its halo, in the model's pixels."""

    grids: Grids
    core: Window
    outer: Window

    @property
    def source(self) -> Window:
        """The picture's pixels that the block needs."""
        return source_window(self.grids.picture, self.grids.model, self.outer)

    def on(self, grid: Grid) -> Window:
        """The pixels of another grid whose centres lie in the core. Blocks tile every grid in this way."""
        core, model = self.core, self.grids.model
        left, right = (_edge(x, model.width, grid.width) for x in (core.col_off, core.col_off + core.width))
        top, bottom = (
            _edge(y, model.height, grid.height) for y in (core.row_off, core.row_off + core.height)
        )
        return Window(left, top, right - left, bottom - top)


class Piece(NamedTuple):
    values: np.ndarray
    window: Window


@dataclass(frozen=True)
class MappedBlock:
    """A block's part of each output. `preview` has four bands: red, green, blue and the class."""

    species: Piece
    probability: Piece
    unfamiliarity: Piece
    preview: Piece
    pixel_counts: NDArray[np.int64]


def plan_blocks(grids: Grids, predictor: Predictor, by_rows: bool) -> list[list[Block]]:
    """Blocks of nearly equal size, in lanes that each run from the top down, row by row."""
    grid, halo, alignment = grids.model, predictor.halo_px, predictor.alignment_px
    fineness = grids.picture.height / grid.height
    tallest = widest = min(BLOCK_PX - 2 * halo, _SOURCE_CORE_PX / fineness)
    if by_rows:
        tallest = min(tallest, _BAND_PX / grids.picture.width / fineness - 2 * halo)
    rows = math.ceil(grid.height / max(tallest, 2 * halo, alignment))
    cols = math.ceil(grid.width / max(widest, 2 * halo, alignment))
    if rows * cols > 1 and rows * cols % 2:
        cols += 1  # so that no thread of a pair is left with the last block alone
    height, width = (
        alignment * math.ceil(length / count / alignment)
        for length, count in ((grid.height, rows), (grid.width, cols))
    )
    lane_count = 1 if by_rows else math.ceil(grids.picture.width / _LANE_PX)
    return [
        [Block(grids, core, grown(core, halo, grid)) for core in grid.tiles_under(lane, (height, width))]
        for lane in grid.windows((grid.height, width * math.ceil(cols / lane_count)))
    ]


def map_block(predictor: Predictor, picture: Picture, block: Block) -> MappedBlock | None:
    """Classify one block. None if its core holds no imagery."""
    grids, core = block.grids, within(block.core, block.outer)
    window = block.on(grids.picture)
    if grids.resampled:
        (rgb, valid), source_valid = _read_resampled(picture, block)
    else:
        rgb, valid = picture.read(block.outer)
    if not valid[core].any():
        return None

    layers = predictor.predict(rgb, valid, core)
    preview = _preview([*rgb[:, *core], layers.species], block.on(grids.preview))
    del rgb, valid
    species = layers.species
    if grids.resampled:
        spans = (range(*span) for span in window.toranges())
        rows, cols = map(holding_centres, spans, grids.picture.shape, grids.model.shape)
        species = species.take(cols - block.core.col_off, axis=1).take(rows - block.core.row_off, axis=0)
        np.copyto(species, NO_DATA, where=~source_valid)

    stride = predictor.stride_px
    cells = Window(
        block.core.col_off // stride, block.core.row_off // stride, *layers.unfamiliarity.shape[::-1]
    )
    return MappedBlock(
        Piece(species, window),
        Piece(layers.probability, cells),
        Piece(layers.unfamiliarity, cells),
        preview,
        count_classes(species, len(layers.probability)),
    )


def _read_resampled(picture: Picture, block: Block) -> tuple[Pixels, NDArray[np.bool_]]:
    """The block in the model's pixels and, from the same decoding, its core's validity in the picture's."""
    window = block.on(picture.grid)
    source_valid = np.zeros((window.height, window.width), bool)
    with picture.source.opened() as read:

        def read_noting_validity(piece: Window) -> Pixels:
            pixels = read(piece)
            paste(pixels.valid, piece, source_valid, window)
            return pixels

        return resample(read_noting_validity, picture.grid, block.grids.model, block.outer), source_valid


def _preview(planes: list[np.ndarray], window: Window) -> Piece:
    values = np.empty((4, window.height, window.width), np.uint8)
    if values.size:
        methods = [cv2.INTER_LINEAR] * 3 + [cv2.INTER_NEAREST]
        for band, plane, method in zip(values, planes, methods, strict=True):
            cv2.resize(plane, (window.width, window.height), band, interpolation=method)
    return Piece(values, window)


def _edge(position: int, length: int, other_length: int) -> int:
    """The first of `other_length` pixels whose centre is at or past `position`, out of `length`."""
    return (2 * position * other_length + length - 1) // (2 * length)
