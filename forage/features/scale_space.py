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


def measure_scales(
    plane: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp], out: NDArray[np.float32]
) -> None:
    """Fill (spots, `measure_count`) from the plane, blurred to twice the scale at each level.

    First comes the spot's own value. Each level gives its value, its slope and its two principal
    curvatures. Last comes the value at one level more.
    """
    levels = (out.shape[1] - 2) // _PER_LEVEL
    out[:, 0] = plane[rows, columns]
    for level in range(levels):
        plane = blurred(plane, 2**level)
        _measure(plane, 2**level, rows, columns, out, 1 + _PER_LEVEL * level)
    out[:, -1] = blurred(plane, 2**levels)[rows, columns]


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
def _at(plane: NDArray, y: int, x: int, centre: Scalar) -> Scalar:
    if y < 0 or x < 0 or y >= plane.shape[0] or x >= plane.shape[1]:
        return centre
    return _or(plane[np.uint64(y), np.uint64(x)], centre)


@kernel
def _measure(plane: NDArray, step: int, rows: NDArray, columns: NDArray, out: NDArray, first: int) -> None:
    for spot in range(len(rows)):
        y, x = rows[spot], columns[spot]
        centre = plane[y, x]
        left, right = _at(plane, y, x - step, centre), _at(plane, y, x + step, centre)
        up, down = _at(plane, y - step, x, centre), _at(plane, y + step, x, centre)
        falling = _at(plane, y - step, x - step, centre) + _at(plane, y + step, x + step, centre)
        rising = _at(plane, y + step, x - step, centre) + _at(plane, y - step, x + step, centre)
        mean = _HALF * (left + right + up + down) - centre - centre
        skew, twist = _HALF * (left + right - up - down), _QUARTER * (falling - rising)
        spread = np.sqrt(skew * skew + twist * twist)
        out[spot, first] = centre
        out[spot, first + 1] = np.sqrt((right - left) * (right - left) + (down - up) * (down - up))
        out[spot, first + 2] = mean + spread
        out[spot, first + 3] = mean - spread
