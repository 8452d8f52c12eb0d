"""What the spot stage sees of a spot of 4x4 pixels: its colour, its shape and its surroundings."""

import numpy as np
from numpy.typing import NDArray

from forage.features.extract import BlockFeatures, box_sum
from forage.features.pyramid import SPOT_PX
from forage.features.scale_space import measure_count, measure_scales
from forage.jit import kernel

_SHADE = np.float32(16)  # Added to brightness before taking its logarithm, so noise in shadows stays small.
_COLOURS = 12
_SHAPES = measure_count(levels=3)


def spot_feature_count(textons: int) -> int:
    return 2 * textons + _COLOURS + 2 * _SHAPES


def spot_features(
    block: BlockFeatures, rows: NDArray[np.intp], columns: NDArray[np.intp]
) -> NDArray[np.float32]:
    """(spots, features) of some of a block's spots.

    They are the textons of the cell and of the window; the colour at 4, 8 and 16 px; and the shape, at
    growing scales, of the textons' own probability of a flower and of the logarithm of brightness.
    """
    spots, cells = block.spots, block.sums["textons"]
    features = np.empty((len(rows), spot_feature_count(len(cells) - 1)), np.float32)
    textons = _texton_means(cells, box_sum(cells, block.grid.cells_across))
    _interpolate(textons, SPOT_PX / block.grid.stride_px, rows, columns, features)
    colours, flower, brightness = np.split(features[:, textons.shape[2] :], [_COLOURS, -_SHAPES], axis=1)
    for level, planes in enumerate(spots.levels):
        _copy_colours(planes, level, rows, columns, colours)
    probability: NDArray = 0.5001 + 0.5 * np.tanh(spots.logit / 2)
    measure_scales(probability * spots.has_data, rows, columns, flower)
    measure_scales(np.log(1 + spots.levels[0][0, 1:-1, 1:-1] / _SHADE), rows, columns, brightness)
    return features


def _texton_means(*scales: NDArray[np.float32]) -> NDArray[np.float32]:
    """(rows, columns, textons) as square roots, which let a faint response count."""
    means = np.vstack([sums[1:] / np.maximum(sums[0], 1) for sums in scales])
    return np.ascontiguousarray(np.sqrt(means, out=means).transpose(1, 2, 0))


@kernel
def _interpolate(
    cells: NDArray, cells_per_spot: float, rows: NDArray, columns: NDArray, out: NDArray
) -> None:
    """Between the centres of (rows, columns, channels) cells, into the first channels of `out`."""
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
            values[channel] = upper + down * (lower - upper)


@kernel
def _copy_colours(planes: NDArray, level: int, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    for spot in range(len(rows)):
        y, x = (rows[spot] >> level) + 1, (columns[spot] >> level) + 1
        for index in range(len(planes)):
            out[spot, level * len(planes) + index] = planes[index, y, x]
