"""The model's probabilities, looked up from the map's pixels."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND
from forage.compiled import kernel
from forage.ecology.runs import Indices, Runs
from forage.imagery import Grid
from forage.mapping import Layer


@dataclass(frozen=True)
class Cells:
    """The (classes, rows, columns) probabilities under a window, and each pixel row's and column's cell."""

    window: Window
    probability: NDArray[np.float32]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]

    @classmethod
    def under(cls, layer: Layer, grid: Grid, window: Window, ground_only: bool = False) -> Self:
        to_cells = ~layer.grid.transform @ grid.transform
        (top, bottom), (left, right) = window.toranges()
        down = (np.arange(top, bottom) + 0.5) * to_cells.e + to_cells.f
        across = (np.arange(left, right) + 0.5) * to_cells.a + to_cells.c
        rows = down.astype(np.int64).clip(0, layer.grid.height - 1)
        columns = across.astype(np.int64).clip(0, layer.grid.width - 1)
        cells = Window.from_slices((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1))
        probability = layer.read(cells, [GROUND + 1] if ground_only else None)
        return cls(window, probability, rows - rows[0], columns - columns[0])

    def bloom_above(self, probability: float) -> NDArray[np.bool_]:
        """For each pixel, whether its cell's chance of any flower is above `probability`."""
        return (1 - self.probability[GROUND] > probability)[:, self.columns][self.rows]

    def sum_along(self, runs: Runs) -> NDArray[np.float32]:
        """For each run, the sum over its pixels of its own species' probability."""
        rows, left = self.rows[runs.row - self.window.row_off], self.window.col_off
        return _sum_along(
            self.probability, runs.code, rows, runs.start - left, runs.stop - left, self.columns
        )


@kernel
def _sum_along(
    probability: NDArray[np.float32],
    code: NDArray[np.uint8],
    row: NDArray[np.int64],
    start: Indices,
    stop: Indices,
    columns: NDArray[np.int64],
) -> NDArray[np.float32]:
    sums = np.zeros(len(code), np.float32)
    for run in range(len(code)):
        total = 0.0
        for column in columns[start[run] : stop[run]]:
            total += probability[code[run], row[run], column]
        sums[run] = total
    return sums
