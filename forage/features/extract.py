"""Sliding-window features: one pass sums a block's pixels by cell, and a window is a box sum of cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from forage.errors import UsageError
from forage.features.colour_texture import PAIR_KINDS, colour_sums, edge_sums, histograms
from forage.features.families import FAMILIES, Values
from forage.features.palette import BLOOM_ABOVE, COARSEST_PX, Palette, make_planes
from forage.features.pyramid import SPOT_PX, Pyramid
from forage.features.textons import Textons
from forage.jit import kernel

SCALES = CELL, WINDOW, WIDE = ("cell", "window", "wide")
WIDE_WINDOWS = 3
"""The plant-sized scale is this many windows across."""
MIN_STRIDE_PX, MAX_WINDOW_PX = 8, 250  # The kernels sum a cell's column of bytes in 16 bits.
MAX_ALIGNMENT_PX = 1000  # A block is at least three alignments across, and must fit in memory.

Cells = slice | NDArray[np.intp]
"""Some cells, numbered row by row."""


@dataclass(frozen=True)
class WindowGrid:
    """Cells of ``stride_px``, each with a window of ``window_px`` around it.

    A window that is an even number of cells across reaches one cell further up and left.
    """

    window_px: int = 100
    stride_px: int = 20

    def __post_init__(self) -> None:
        if not MIN_STRIDE_PX <= self.stride_px <= self.window_px <= MAX_WINDOW_PX:
            raise UsageError(
                f"A window of {self.window_px} px at a stride of {self.stride_px} px is out of range. "
                f"Keep {MIN_STRIDE_PX} <= stride <= window <= {MAX_WINDOW_PX}."
            )
        if self.window_px % self.stride_px:
            raise UsageError(
                f"A window of {self.window_px} px isn't a whole number of {self.stride_px} px strides. "
                f"Try a window of {self.cells_across * self.stride_px} px."
            )
        if self.alignment_px > MAX_ALIGNMENT_PX:
            raise UsageError(
                f"A stride of {self.stride_px} px would need blocks too large for memory. "
                "Make a stride this long a multiple of 4."
            )

    @property
    def cells_across(self) -> int:
        return self.window_px // self.stride_px

    @property
    def wide_px(self) -> int:
        return WIDE_WINDOWS * self.window_px

    def cells_at(self, scale: str) -> int:
        """How many cells across one of ``SCALES`` is."""
        return (1, self.cells_across, WIDE_WINDOWS * self.cells_across)[SCALES.index(scale)]

    @property
    def alignment_px(self) -> int:
        """Blocks that start on multiples of this share their cells and their pyramid."""
        return math.lcm(self.stride_px, COARSEST_PX)

    def aligned(self, length_px: int) -> int:
        """Round up to a multiple of the alignment."""
        return -(-length_px // self.alignment_px) * self.alignment_px

    def cells_of(self, pixels: tuple[slice, slice]) -> tuple[slice, slice]:
        """The rows and columns of the cells that hold some pixels."""
        rows, columns = (
            slice(part.start // self.stride_px, -(-part.stop // self.stride_px)) for part in pixels
        )
        return rows, columns


@dataclass(frozen=True)
class FeatureGroup:
    """One of ``FAMILIES`` at one of ``SCALES``."""

    family: str
    scale: str

    def __post_init__(self) -> None:
        if self.family not in FAMILIES or self.scale not in SCALES:
            raise ValueError(f"there are no {self.family!r} features at the {self.scale!r} scale")


@dataclass(frozen=True)
class Spots:
    """What is known of each spot of 4x4 pixels. Its values are 0 without data."""

    logit: NDArray[np.float32]
    evidence: NDArray[np.float32]
    has_data: NDArray[np.bool_]
    levels: tuple[NDArray[np.float32], ...] = ()
    """As in ``Pyramid``."""


@dataclass(frozen=True)
class BlockFeatures:
    """A block's sums per cell, and what the pixel edges need. It belongs to one thread."""

    grid: WindowGrid
    sums: dict[str, Values]
    """(channels, rows, columns) by the names that families ask for."""
    evidence: NDArray[np.uint8]
    """As in ``Planes``."""
    spots: Spots

    @cached_property
    def pixel_counts(self) -> Values:
        """(rows, columns) about how many valid pixels each cell has: its spots with any, times their size."""
        return self.sums["textons"][0] * SPOT_PX**2

    def cells_at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.intp]:
        """The cells that hold some pixels."""
        return rows // self.grid.stride_px * self.pixel_counts.shape[1] + columns // self.grid.stride_px

    def features(self, groups: Sequence[FeatureGroup], cells: Cells = slice(None)) -> list[Values]:
        """For each group, (features, cells) of the windows around `cells`. A slice must hold whole rows."""
        columns = self.pixel_counts.shape[1]
        if isinstance(cells, slice):
            first, end, _ = cells.indices(self.pixel_counts.size)
        else:
            first, end = (cells.min(), cells.max() + 1) if len(cells) else (0, 0)
        rows = slice(first // columns, -(-end // columns))

        @cache
        def window_sums(name: str, scale: str) -> Values:
            boxed = _box(name, self.sums[name], self.grid.cells_at(scale), rows)
            boxed = boxed.reshape(len(boxed), -1)
            return boxed if isinstance(cells, slice) else boxed.take(cells - rows.start * columns, axis=1)

        families = [FAMILIES[group.family] for group in groups]
        return [
            family.compute(window_sums(family.sums, group.scale))
            for family, group in zip(families, groups, strict=True)
        ]

    def matrix(self, groups: Sequence[FeatureGroup], cells: Cells = slice(None)) -> Values:
        """The feature matrix as classifiers take it: square roots, which let a small share count."""
        parts = self.features(groups, cells)
        values = np.empty((sum(map(len, parts)), parts[0].shape[1]), np.float32)
        for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
            _roots(part, values[end - len(part) : end])
        return values


def extract_features(
    rgb: NDArray[np.uint8],
    valid: NDArray[np.bool_],
    grid: WindowGrid,
    palette: Palette,
    textons: Textons,
    row_step: int = 2,
) -> BlockFeatures:
    """Sum a (3, height, width) block. Cells start at its corner, and only valid pixels count.

    Textons see every pixel. The plain statistics read each `row_step`-th row: at 2 they cost half as much,
    and still have 200 pixels a cell.
    """
    rgb, valid, stride = np.ascontiguousarray(rgb), np.ascontiguousarray(valid), grid.stride_px
    planes = make_planes(rgb, valid, palette)
    colour = colour_sums(rgb, planes.evidence, BLOOM_ABOVE, stride, row_step)
    pyramid = Pyramid.build(rgb, planes)
    everywhere, on_plants, spot_logit = textons.sums(pyramid, colour.shape[1:], stride)
    spots = Spots(spot_logit, pyramid.evidence, pyramid.has_data, pyramid.levels)
    del pyramid
    histogram, pairs = histograms(
        planes.grey, planes.colour_bin, valid.shape, palette.bin_count, stride, row_step
    )
    sums = {
        "colour": colour,
        "histogram": histogram,
        "pairs": pairs,
        "edges": edge_sums(planes.grey, valid.shape, stride, row_step),
        "textons": everywhere,
        "plant_textons": on_plants,
    }
    return BlockFeatures(grid, sums, planes.evidence, spots)


def _box(name: str, sums: Values, across: int, rows: slice) -> Values:
    if name != "pairs":
        return box_sum(sums, across, rows) if across > 1 else sums[:, rows]
    boxed = box_sum(sums[: 2 * PAIR_KINDS], across, rows)
    rightward, downward = np.split(sums[2 * PAIR_KINDS :], 2)
    boxed[:PAIR_KINDS] += box_sum(rightward, across, rows, short=(0, 1))
    boxed[PAIR_KINDS:] += box_sum(downward, across, rows, short=(1, 0))
    return boxed


def box_sum(
    cells: NDArray[np.float32], across: int, rows: slice = slice(None), short: tuple[int, int] = (0, 0)
) -> NDArray[np.float32]:
    """Sum (channels, rows, columns) over a box around each cell of `rows`, `short` of its last row or column.

    >>> box_sum(np.ones((1, 1, 4), np.float32), 3)
    array([[[2., 3., 3., 2.]]], dtype=float32)
    """
    top, bottom, _ = rows.indices(cells.shape[1])
    out = np.empty((len(cells), bottom - top, cells.shape[2]), np.float32)
    _box_sum(np.ascontiguousarray(cells), top, across // 2, across - short[0], across - short[1], out)
    return out


@kernel
def _box_sum(cells: NDArray, top: int, before: int, tall: int, wide: int, out: NDArray) -> None:
    # Plain sums, not running ones: no rounding carries from one cell to the next, so an empty window
    # is exactly zero, and a cell's value doesn't depend on where its block starts. Rows are summed as
    # one long run, which vectorises well, with zeros between them for the sums across.
    channels, rows, columns = out.shape
    padded = columns + max(before, wide)
    strip = np.zeros(rows * padded + before + wide, np.float32)
    down, total = np.empty(rows * columns, np.float32), np.empty(rows * padded, np.float32)
    for channel in range(channels):
        plane = cells[channel].ravel()
        down[:] = 0
        for first in range(top - before, top - before + tall):
            start, stop = max(first, 0), min(first + rows, cells.shape[1])
            _add(plane[start * columns :], down[(start - first) * columns :], (stop - start) * columns)
        for row in range(rows):
            _copy(down[row * columns :], strip[row * padded + before :], columns)
        total[:] = 0
        for shift in range(0, wide - 4, 5):
            _add_five(strip[shift:], total)
        for shift in range(wide - wide % 5, wide):
            _add(strip[shift:], total, len(total))
        for row in range(rows):
            _copy(total[row * padded :], out[channel, row], columns)


@kernel
def _add(source: NDArray, target: NDArray, count: int) -> None:
    for index in range(count):
        target[index] += source[index]


@kernel
def _copy(source: NDArray, target: NDArray, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@kernel
def _add_five(source: NDArray, target: NDArray) -> None:
    """Five neighbours at a time, as most windows are a multiple of five cells across."""
    for index in range(len(target)):
        target[index] += (
            source[index] + source[index + 1] + source[index + 2] + source[index + 3] + source[index + 4]
        )


@kernel
def _roots(values: NDArray, out: NDArray) -> None:
    for row in range(len(out)):
        source, target = values[row], out[row]
        for index in range(len(target)):
            target[index] = np.sqrt(abs(source[index]))
