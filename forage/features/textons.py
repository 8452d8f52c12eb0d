"""Learned textures: how strongly each spot answers to each of a few patterns of shape and colour."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.features.pyramid import MEASURES, MEASURES_AT, SPOT_PX, Pyramid
from forage.jit import Scalar, kernel

_ZERO, _HALF, _FOUR = np.float32(0), np.float32(0.5), np.float32(4)
_SPOTS_AT_ONCE = 8192
MAX_TEXTONS = 128


class TextonSums(NamedTuple):
    everywhere: NDArray[np.float32]
    """(1 + textons, rows, columns) the count of spots, then their responses."""
    on_plants: NDArray[np.float32]
    """The same with each spot weighted by how much it looks like a plant, and last the plain count."""
    spot_logit: NDArray[np.float32]
    """(spot rows, spot columns) the log odds of a plant, from the spot alone. 0 without data."""


@dataclass(frozen=True)
class Textons:
    """One rectified layer over a spot's shape measures, and the mix of it that tells plant from ground."""

    weights: NDArray[np.float32]
    biases: NDArray[np.float32]
    plant_weights: NDArray[np.float32]
    plant_bias: float

    def __post_init__(self) -> None:
        count = len(self.biases)
        if (self.weights.shape, self.biases.shape, self.plant_weights.shape) != (
            (count, MEASURES),
            (count,),
            (count,),
        ):
            raise ValueError("the textons have the wrong shape")
        if not 0 < count <= MAX_TEXTONS:
            raise ValueError(f"there are {count} textons, not 1 to {MAX_TEXTONS}")

    def sums(self, pyramid: Pyramid, cell_shape: tuple[int, int], stride_px: int) -> TextonSums:
        has_data = pyramid.has_data
        rows, columns = map(first_spots, cell_shape, (stride_px, stride_px), has_data.shape)
        everywhere, on_plants = (
            np.zeros((len(self.biases) + more, *cell_shape), np.float32) for more in (1, 2)
        )
        spot_logit = np.zeros(has_data.shape, np.float32)
        sums = TextonSums(everywhere, on_plants, spot_logit)
        layer = self.biases, self.plant_weights, np.float32(self.plant_bias)
        # Each level is weighted at its own size, which halves the work.
        weights = np.split(self.weights, np.cumsum(MEASURES_AT[:-1]), axis=1)
        rows_with_data = np.asarray(has_data.any(axis=1)).tolist()
        # A few rows of cells at a time: their measures stay in the cache, and Python does little.
        step = max(1, _SPOTS_AT_ONCE * SPOT_PX // (stride_px * has_data.shape[1]))
        for row in range(0, cell_shape[0], step):
            tops = rows[row : row + step + 1]
            top, bottom = int(tops[0]), int(tops[-1])
            if any(rows_with_data[top:bottom]):
                fine, middle, coarse = map(_weighted, weights, pyramid.measures(top, bottom))
                _pool(fine, middle, coarse, *layer, has_data, row, tops, columns, *sums)
        on_plants[-1] = everywhere[0]
        return sums


def _weighted(weights: NDArray[np.float32], measures: NDArray[np.float32]) -> NDArray[np.float32]:
    return (weights @ measures.reshape(len(measures), -1)).reshape(-1, *measures.shape[1:])


def first_spots(cells: int, stride_px: int, spots: int) -> NDArray[np.int64]:
    """Along one axis, each cell's first spot, and the end of the last. A spot goes with its last pixel."""
    starts = np.arange(cells + 1) * stride_px // SPOT_PX
    starts[-1] = spots
    return starts


@kernel
def _add_doubled(coarse: NDArray, skipped_rows: int, fine: NDArray) -> None:
    for texton in range(len(fine)):
        for y in range(fine.shape[1]):
            source, target = coarse[texton, (y + skipped_rows) // 2], fine[texton, y]
            for x in range(len(source)):
                value = source[x]
                target[2 * x] += value
                target[2 * x + 1] += value


@kernel
def _pool(
    responses: NDArray,
    at_8_px: NDArray,
    at_16_px: NDArray,
    biases: NDArray,
    plant_weights: NDArray,
    plant_bias: Scalar,
    has_data: NDArray,
    first_row: int,
    tops: NDArray,
    lefts: NDArray,
    everywhere: NDArray,
    on_plants: NDArray,
    spot_logit: NDArray,
) -> None:
    """Rectify the responses of some rows of spots, from all three levels, and sum them by cell."""
    _add_doubled(at_16_px, tops[0] // 2 % 2, at_8_px)
    _add_doubled(at_8_px, tops[0] % 2, responses)
    count, rows, width = responses.shape
    seen, plant = np.empty((rows, width), np.float32), np.empty((rows, width), np.float32)
    for y in range(rows):
        logit, data, seen_row, plant_row = spot_logit[tops[0] + y], has_data[tops[0] + y], seen[y], plant[y]
        logit[:] = plant_bias
        for texton in range(count):
            response, bias, weight = responses[texton, y], biases[texton], plant_weights[texton]
            for x in range(width):
                logit[x] += weight * max(response[x] + bias, _ZERO)
        for x in range(width):
            seen_row[x] = data[x]
            logit[x] *= seen_row[x]
            # Shaped like the logistic function, but vectorised; squared, so that plain ground weighs little.
            squashed = _HALF + _HALF * logit[x] / np.sqrt(_FOUR + logit[x] * logit[x])
            plant_row[x] = seen_row[x] * squashed * squashed

    all_column, plant_column = np.empty(width, np.float32), np.empty(width, np.float32)
    for row in range(len(tops) - 1):
        for channel in range(1 + count):
            all_column[:], plant_column[:] = 0, 0
            # Channel 0 is the count of spots: a response of 1.
            gain, bias = (np.float32(1), biases[channel - 1]) if channel else (_ZERO, np.float32(1))
            for y in range(tops[row] - tops[0], tops[row + 1] - tops[0]):
                response, seen_row, plant_row = responses[max(channel - 1, 0), y], seen[y], plant[y]
                for x in range(width):
                    rectified = max(gain * response[x] + bias, _ZERO)
                    all_column[x] += rectified * seen_row[x]
                    plant_column[x] += rectified * plant_row[x]
            all_cells, plant_cells = everywhere[channel, first_row + row], on_plants[channel, first_row + row]
            for cell in range(len(lefts) - 1):
                all_total, plant_total = _ZERO, _ZERO
                spot, end = np.uint64(lefts[cell]), np.uint64(lefts[cell + 1])
                while spot < end:
                    all_total += all_column[spot]
                    plant_total += plant_column[spot]
                    spot += np.uint64(1)
                all_cells[cell], plant_cells[cell] = all_total, plant_total
