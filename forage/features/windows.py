"""The window grid: a window at any scale is a box sum of cells."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.compiled import kernel
from forage.errors import UsageError
from forage.features.planes import COARSEST_PX

SCALES = CELL, WINDOW, WIDE = ("cell", "window", "wide")
WIDE_WINDOWS = 3
"""The plant-sized scale is this many windows across."""
MIN_STRIDE_PX, MAX_WINDOW_PX = 8, 250  # The kernels sum a cell's column of bytes in 16 bits.
MAX_ALIGNMENT_PX = 1000  # A block is at least three alignments across, and must fit in memory.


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
        down[:], total[:] = 0, 0
        for first in range(top - before, top - before + tall):
            start, stop = max(first, 0), min(first + rows, cells.shape[1])
            _add(plane[start * columns :], down[(start - first) * columns :], (stop - start) * columns)
        for row in range(rows):
            _copy(down[row * columns :], strip[row * padded + before :], columns)
        for shift in range(wide):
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
