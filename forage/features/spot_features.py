"""What the spot stage sees of a spot of 4x4 pixels: its colour, its shape and its surroundings."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from forage.features.extract import BlockFeatures, box_sum
from forage.features.pyramid import SPOT_PX
from forage.features.scale_space import ScaleSpace, measure_count
from forage.jit import kernel

_SHADE = np.float32(16)  # Added to brightness before taking its logarithm, so noise in shadows stays small.
_COLOURS = 12
_LEVELS = 3
_SHAPES = measure_count(_LEVELS)
_SPOTS_AT_ONCE = 4000


def spot_feature_count(textons: int) -> int:
    return 2 * textons + _COLOURS + 2 * _SHAPES


class SpotFeatures:
    """Of any of a block's spots.

    They are the textons of the cell and of the window; the colour at 4, 8 and 16 px; and the shape, at
    growing scales, of the textons' own probability of a flower and of the logarithm of brightness.
    """

    def __init__(self, block: BlockFeatures) -> None:
        spots, cells = block.spots, block.sums["textons"]
        self.textons = np.empty((2 * (len(cells) - 1), *cells.shape[1:]), np.float32)
        of_cell, of_window = np.split(self.textons, 2)
        _root_means(cells, of_cell)
        _root_means(box_sum(cells, block.grid.cells_across), of_window)
        self.cells_per_spot = SPOT_PX / block.grid.stride_px
        self.colours = spots.levels
        self.flower = ScaleSpace((0.5001 + 0.5 * np.tanh(spots.logit / 2)) * spots.has_data, _LEVELS)
        self.brightness = ScaleSpace(np.log(1 + spots.levels[0][0, 1:-1, 1:-1] / _SHADE), _LEVELS)

    def at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(spots, features)"""
        cells = np.ascontiguousarray(self.textons.transpose(1, 2, 0))
        textons = np.zeros((len(rows), len(self.textons)), np.float32)
        _add_interpolated(cells, self.cells_per_spot, rows, columns, -np.inf, textons)
        return np.hstack([textons, self._own(rows, columns).T])

    def rectified(
        self, weights: NDArray, biases: NDArray, rows: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> Iterator[NDArray[np.float32]]:
        """``maximum(at(rows, columns) @ weights.T + biases, 0)``, in runs of spots that fit the cache.

        The textons are weighted before they are interpolated, since cells are far fewer than spots.
        """
        of_textons, of_own = np.split(weights.T, [len(self.textons)])
        cells = self.textons.reshape(len(self.textons), -1).T @ of_textons
        cells += biases
        cells = cells.reshape(*self.textons.shape[1:], -1)
        for first in range(0, max(len(rows), 1), _SPOTS_AT_ONCE):
            spots = rows[first : first + _SPOTS_AT_ONCE], columns[first : first + _SPOTS_AT_ONCE]
            units = self._own(*spots).T @ of_own
            _add_interpolated(cells, self.cells_per_spot, *spots, 0.0, units)
            yield units

    def _own(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(features, spots) all but the textons."""
        features = np.empty((_COLOURS + 2 * _SHAPES, len(rows)), np.float32)
        for level, planes in enumerate(self.colours):
            _colours_at(planes, level, rows, columns, features[level * len(planes) :])
        self.flower.measure(rows, columns, features[_COLOURS:-_SHAPES])
        self.brightness.measure(rows, columns, features[-_SHAPES:])
        return features


@kernel
def _root_means(sums: NDArray, means: NDArray) -> None:
    """From counts and then sums. Square roots let a faint response count."""
    counts = sums[0].ravel()
    for channel in range(len(means)):
        total, mean = sums[channel + 1].ravel(), means[channel].ravel()
        for cell in range(len(counts)):
            mean[cell] = np.sqrt(total[cell] / max(counts[cell], np.float32(1)))


@kernel
def _colours_at(planes: NDArray, level: int, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    """From the framed planes of one level of the pyramid."""
    places = (((rows >> level) + 1) * planes.shape[2] + (columns >> level) + 1).astype(np.uint32)
    for channel in range(len(planes)):
        plane, values = planes[channel].ravel(), out[channel]
        for spot in range(len(places)):
            values[spot] = plane[places[spot]]


@kernel
def _add_interpolated(
    cells: NDArray, cells_per_spot: float, rows: NDArray, columns: NDArray, floor: float, out: NDArray
) -> None:
    """Between the centres of (rows, columns, channels) cells. No sum is left below `floor`."""
    last_row, last_column = cells.shape[0] - 1, cells.shape[1] - 1
    for spot in range(len(rows)):
        y = min(max((rows[spot] + 0.5) * cells_per_spot - 0.5, 0), last_row)
        x = min(max((columns[spot] + 0.5) * cells_per_spot - 0.5, 0), last_column)
        top, left = int(y), int(x)
        bottom, right = min(top + 1, last_row), min(left + 1, last_column)
        down, across = np.float32(y - top), np.float32(x - left)
        a, b, c, d = cells[top, left], cells[top, right], cells[bottom, left], cells[bottom, right]
        values = out[spot]
        for channel in range(len(a)):
            upper = a[channel] + across * (b[channel] - a[channel])
            lower = c[channel] + across * (d[channel] - c[channel])
            values[channel] = max(values[channel] + upper + down * (lower - upper), np.float32(floor))
