"""The shape of a plane of spots at growing scales, measured only at the spots that ask for it.

Planes are positive, and 0 where there is no data. As in `pyramid`, a neighbour without data stands in with
the centre's own value, and every measure is the same whichever way the picture is turned.
"""

import numpy as np
from numpy.typing import NDArray

from forage.jit import Scalar, kernel

_HALF, _QUARTER = np.float32(0.5), np.float32(0.25)
_PER_LEVEL = 4


def measure_count(levels: int) -> int:
    return 2 + _PER_LEVEL * levels


def reach_spots(levels: int) -> int:
    """How far from a spot the plane still matters to its measures."""
    return 2 ** (levels + 1) - 1


class ScaleSpace:
    """A plane, and the same blurred to twice the scale, again and again."""

    def __init__(self, plane: NDArray, levels: int) -> None:
        self.planes = [plane]
        for level in range(levels + 1):
            self.planes.append(blurred(self.planes[-1], 2**level))

    def measure(self, rows: NDArray[np.intp], columns: NDArray[np.intp], out: NDArray[np.float32]) -> None:
        """Fill (`measure_count`, spots).

        First comes the spot's own value. Each level gives its value, its slope and its two principal
        curvatures. Last comes the value at one level more.
        """
        own, *levels, widest = self.planes
        spots = rows * own.shape[1] + columns
        out[0], out[-1] = own.take(spots), widest.take(spots)
        for level, plane in enumerate(levels):
            _measure(plane, 2**level, rows, columns, out[1 + _PER_LEVEL * level :])


@kernel
def blurred(plane: NDArray, step: int) -> NDArray:
    """One level of the à trous transform: weights of 1, 2, 1 along each axis, `step` spots apart."""
    height, width = plane.shape
    out, blank = np.empty_like(plane), np.zeros(width, np.float32)
    padded = np.zeros(width + 2 * step, np.float32)
    for y in range(height):
        above = plane[y - step] if y >= step else blank
        below = plane[y + step] if y + step < height else blank
        _blend(above, plane[y], below, padded[step:], width)
        _blend(padded, padded[step:], padded[2 * step :], out[y], width)
    return out


@kernel
def _blend(before: NDArray, here: NDArray, after: NDArray, out: NDArray, count: int) -> None:
    for x in range(count):
        centre = here[x]
        mean = _HALF * centre + _QUARTER * (_or(before[x], centre) + _or(after[x], centre))
        out[x] = mean if centre > 0 else centre


@kernel
def _or(neighbour: Scalar, centre: Scalar) -> Scalar:
    return neighbour if neighbour > 0 else centre


@kernel
def _measure(plane: NDArray, step: int, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    # Gathering can't be vectorised and the arithmetic can, so they are separate loops.
    height, width = plane.shape
    flat, near = plane.ravel(), np.zeros((9, len(rows)), np.float32)
    for place in range(9):
        down, across, values = (place // 3 - 1) * step, (place % 3 - 1) * step, near[place]
        for spot in range(len(rows)):
            y, x = np.uint64(rows[spot] + down), np.uint64(columns[spot] + across)
            if y < np.uint64(height) and x < np.uint64(width):
                values[spot] = flat[y * np.uint64(width) + x]
    centres, slope, most, least = near[4], out[1], out[2], out[3]
    out[0] = centres
    for spot in range(len(rows)):
        centre = centres[spot]
        up, below = _or(near[1, spot], centre), _or(near[7, spot], centre)
        left, right = _or(near[3, spot], centre), _or(near[5, spot], centre)
        falling = _or(near[0, spot], centre) + _or(near[8, spot], centre)
        rising = _or(near[2, spot], centre) + _or(near[6, spot], centre)
        mean = _HALF * (left + right + up + below) - centre - centre
        skew, twist = _HALF * (left + right - up - below), _QUARTER * (falling - rising)
        spread = np.sqrt(skew * skew + twist * twist)
        slope[spot] = np.sqrt((right - left) * (right - left) + (below - up) * (below - up))
        most[spot] = mean + spread
        least[spot] = mean - spread
