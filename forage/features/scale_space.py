"""The shape of a plane of spots at growing scales, measured only at the spots that ask for it.

Planes are positive, and 0 where there is no data. As in `pyramid`, a neighbour without data stands in with
the centre's own value, and every measure is the same whichever way the picture is turned.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.jit import Scalar, kernel

_HALF, _QUARTER = np.float32(0.5), np.float32(0.25)
_PER_LEVEL = 4
_SPAN = 256  # Spots measured at a time: their neighbours fit the first-level cache.


def measure_count(levels: int) -> int:
    return 2 + _PER_LEVEL * levels


def reach_spots(levels: int) -> int:
    """How far from a spot the plane still matters to its measures."""
    return 2 ** (levels + 1) - 1


class ScaleSpace:
    """A plane, and the same blurred to twice the scale, again and again."""

    def __init__(self, plane: NDArray, levels: int) -> None:
        # A frame without data spares the measures any special case at the rim.
        self.frame = frame = 2 ** (levels - 1)
        self.planes = np.empty((levels + 2, *(side + 2 * frame for side in plane.shape)), np.float32)
        cv2.copyMakeBorder(plane, frame, frame, frame, frame, cv2.BORDER_CONSTANT, self.planes[0])
        for level in range(levels + 1):
            _blur(self.planes[level], 2**level, self.planes[level + 1])

    def measure(self, rows: NDArray[np.intp], columns: NDArray[np.intp], out: NDArray[np.float32]) -> None:
        """Fill (`measure_count`, spots).

        First comes the spot's own value. Each level gives its value, its slope and its two principal
        curvatures. Last comes the value at one level more.
        """
        _measure(self.planes, self.frame, rows, columns, out)


def blurred(plane: NDArray[np.float32], step: int) -> NDArray[np.float32]:
    """One level of the à trous transform: weights of 1, 2, 1 along each axis, `step` spots apart."""
    out = np.empty_like(plane)
    _blur(plane, step, out)
    return out


@kernel
def _blur(plane: NDArray, step: int, out: NDArray) -> None:
    height, width = plane.shape
    blank, padded = np.zeros(width, np.float32), np.zeros(width + 2 * step, np.float32)
    for y in range(height):
        above = plane[y - step] if y >= step else blank
        below = plane[y + step] if y + step < height else blank
        _blend(above, plane[y], below, padded[step:], width)
        _blend(padded, padded[step:], padded[2 * step :], out[y], width)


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
def _measure(planes: NDArray, frame: int, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    # Gathering can't be vectorised and the arithmetic can, so they are separate loops.
    width = planes.shape[2]
    places = ((rows + frame) * width + columns + frame).astype(np.uint32)
    near = np.empty(9 * _SPAN, np.float32)
    _gather(planes[0].ravel(), places, out[0])
    _gather(planes[-1].ravel(), places, out[-1])
    for level in range(len(planes) - 2):
        plane, step = planes[level + 1].ravel(), 1 << level
        for first in range(0, len(places), _SPAN):
            some = places[first : first + _SPAN]
            _gather_neighbours(plane, some, step * width, step, near)
            _shape(near, len(some), out[1 + _PER_LEVEL * level :], first)


@kernel
def _gather(plane: NDArray, places: NDArray, out: NDArray) -> None:
    for spot in range(len(places)):
        out[spot] = plane[places[spot]]


@kernel
def _gather_neighbours(plane: NDArray, places: NDArray, down: int, across: int, near: NDArray) -> None:
    """Fill nine runs of ``_SPAN``, in reading order."""
    for spot in range(len(places)):
        for row in range(3):
            for column in range(3):
                place = np.uint64(places[spot] + (row - 1) * down + (column - 1) * across)
                near[(3 * row + column) * _SPAN + spot] = plane[place]


@kernel
def _shape(near: NDArray, count: int, out: NDArray, first: int) -> None:
    value, slope, most, least = out[0, first:], out[1, first:], out[2, first:], out[3, first:]
    for spot in range(count):
        centre = near[4 * _SPAN + spot]
        up, below = _or(near[_SPAN + spot], centre), _or(near[7 * _SPAN + spot], centre)
        left, right = _or(near[3 * _SPAN + spot], centre), _or(near[5 * _SPAN + spot], centre)
        falling = _or(near[spot], centre) + _or(near[8 * _SPAN + spot], centre)
        rising = _or(near[2 * _SPAN + spot], centre) + _or(near[6 * _SPAN + spot], centre)
        mean = _HALF * (left + right + up + below) - centre - centre
        skew, twist = _HALF * (left + right - up - below), _QUARTER * (falling - rising)
        spread = np.sqrt(skew * skew + twist * twist)
        value[spot] = centre
        slope[spot] = np.sqrt((right - left) * (right - left) + (below - up) * (below - up))
        most[spot] = mean + spread
        least[spot] = mean - spread
