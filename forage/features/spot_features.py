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
_SPOTS_AT_ONCE = 2048


def spot_feature_count(textons: int) -> int:
    return 2 * textons + _COLOURS + 2 * _SHAPES


class SpotFeatures:
    """Of any of a block's spots.

    They are the textons of the cell and of the window; the colour at 4, 8 and 16 px; and the shape, at
    growing scales, of the textons' own probability of a flower and of the logarithm of brightness.
    """

    def __init__(self, block: BlockFeatures) -> None:
        spots, cells = block.spots, block.sums["textons"]
        self.textons = _texton_means(cells, box_sum(cells, block.grid.cells_across))
        self.cells_per_spot = SPOT_PX / block.grid.stride_px
        self.colours = spots.levels
        self.flower = ScaleSpace((0.5001 + 0.5 * np.tanh(spots.logit / 2)) * spots.has_data, _LEVELS)
        self.brightness = ScaleSpace(np.log(1 + spots.levels[0][0, 1:-1, 1:-1] / _SHADE), _LEVELS)

    def at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(spots, features)"""
        textons = np.zeros((len(rows), self.textons.shape[2]), np.float32)
        _add_interpolated(self.textons, self.cells_per_spot, rows, columns, textons)
        return np.hstack([textons, self._own(rows, columns).T])

    def rectified(
        self, weights: NDArray, biases: NDArray, rows: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> Iterator[NDArray[np.float32]]:
        """``maximum(at(rows, columns) @ weights.T + biases, 0)``, in runs of spots that fit the cache.

        The textons are weighted before they are interpolated, since cells are far fewer than spots.
        """
        of_textons, of_own = np.split(weights.T, [self.textons.shape[2]])
        cells = np.tensordot(self.textons, of_textons, 1) + biases
        for first in range(0, max(len(rows), 1), _SPOTS_AT_ONCE):
            spots = rows[first : first + _SPOTS_AT_ONCE], columns[first : first + _SPOTS_AT_ONCE]
            units = self._own(*spots).T @ of_own
            _add_interpolated(cells, self.cells_per_spot, *spots, units)
            yield np.maximum(units, 0, out=units)

    def _own(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(features, spots) all but the textons."""
        features = np.empty((_COLOURS + 2 * _SHAPES, len(rows)), np.float32)
        for level, planes in enumerate(self.colours):
            spots = ((rows >> level) + 1) * planes.shape[2] + (columns >> level) + 1
            features[level * len(planes) :][: len(planes)] = planes.reshape(len(planes), -1).take(
                spots, axis=1
            )
        self.flower.measure(rows, columns, features[_COLOURS:-_SHAPES])
        self.brightness.measure(rows, columns, features[-_SHAPES:])
        return features


def _texton_means(*scales: NDArray[np.float32]) -> NDArray[np.float32]:
    """(rows, columns, textons) as square roots, which let a faint response count."""
    means = np.vstack([sums[1:] / np.maximum(sums[0], 1) for sums in scales])
    return np.ascontiguousarray(np.sqrt(means, out=means).transpose(1, 2, 0))


@kernel
def _add_interpolated(
    cells: NDArray, cells_per_spot: float, rows: NDArray, columns: NDArray, out: NDArray
) -> None:
    """Between the centres of (rows, columns, channels) cells."""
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
            values[channel] += upper + down * (lower - upper)
