"""The local shape around each spot of 4x4 pixels, at sizes from 1 to 16 pixels.

Every measure is the same whichever way the picture is turned. Planes are framed, and 0 where there
is no data, as in ``Planes``; a neighbour without data stands in with the centre's own value.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.compiled import kernel
from forage.features.planes import Planes

SPOT_PX = 4
REACH_PX = 32
"""How far from a spot a pixel can still change its measures."""

_ZERO, _ONE, _HALF, _QUARTER = np.float32(0), np.float32(1), np.float32(0.5), np.float32(0.25)
_SHADE = np.float32(16)  # Added to brightness before dividing by it, so that noise in shadows stays small.
_CONTRAST = np.float32(64)
_FINE, _PER_LEVEL = 4 + 8, 12
MEASURES = _FINE + 3 * _PER_LEVEL


@dataclass(frozen=True)
class Pyramid:
    planes: Planes
    halves: tuple[NDArray, NDArray]
    """Grey and evidence at 2 px."""
    levels: tuple[NDArray, ...]
    """Grey, evidence, and the red and green shares, at 4, 8 and 16 px."""

    @classmethod
    def build(cls, rgb: NDArray[np.uint8], planes: Planes) -> "Pyramid":
        halves = _halved(planes.grey), _halved(planes.evidence)
        levels = [np.stack([*map(_halved, halves), *_colour_shares(rgb, planes.grey)])]
        for _ in range(2):
            levels.append(np.stack([_halved(plane) for plane in levels[-1]]))
        return cls(planes, halves, tuple(levels))

    @property
    def has_data(self) -> NDArray[np.bool_]:
        """(spot rows, spot columns)"""
        return self.levels[0][0, 1:-1, 1:-1] > 0

    @property
    def evidence(self) -> NDArray[np.float32]:
        """(spot rows, spot columns) the mean of the pixels' evidence."""
        return self.levels[0][1, 1:-1, 1:-1].copy()

    def measures(self, top: int, bottom: int) -> NDArray[np.float32]:
        """(MEASURES, rows, columns) for the rows of spots from `top` to `bottom`."""
        out = np.empty((MEASURES, bottom - top, self.levels[0].shape[2] - 2), np.float32)
        _measure(self.planes.grey, self.planes.evidence, *self.halves, *self.levels, top, out)
        return out

    def measures_at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(MEASURES, pixels) of the spots that hold some pixels."""
        return self.measures(0, len(self.levels[0][0]) - 2)[:, rows // SPOT_PX, columns // SPOT_PX]


def _halved(plane: NDArray) -> NDArray[np.float32]:
    half = np.zeros((plane.shape[0] // 2 + 1, plane.shape[1] // 2 + 1), np.float32)
    _halve(plane, half)
    return half


@kernel
def _halve(plane: NDArray, half: NDArray) -> None:
    for y in range(1, len(half) - 1):
        upper, lower, out = plane[2 * y - 1, 1:], plane[2 * y, 1:], half[y, 1:-1]
        for x in range(len(out)):
            a, b = np.float32(upper[2 * x]), np.float32(upper[2 * x + 1])
            c, d = np.float32(lower[2 * x]), np.float32(lower[2 * x + 1])
            seen = min(a, _ONE) + min(b, _ONE) + min(c, _ONE) + min(d, _ONE)
            out[x] = (a + b + c + d) / max(seen, _ONE)


@kernel
def _colour_shares(rgb: NDArray, grey: NDArray) -> NDArray:
    """The red and green shares of each spot, from 1 to 255."""
    height, width = rgb.shape[1:]
    rows, columns = grey.shape[0] // SPOT_PX, grey.shape[1] // SPOT_PX
    shares = np.zeros((2, rows + 2, columns + 2), np.float32)
    sums = np.empty((3, columns * SPOT_PX), np.uint16)
    for row in range(rows):
        sums[:] = 0
        for y in range(row * SPOT_PX, min((row + 1) * SPOT_PX, height)):
            seen = grey[y + 1, 1:]
            for band in range(3):
                values, total = rgb[band, y], sums[band]
                for x in range(width):
                    total[x] += (values[x] + 2) * (seen[x] > 0)
        reds, greens, blues = sums[0], sums[1], sums[2]
        red_share, green_share = shares[0, row + 1, 1:], shares[1, row + 1, 1:]
        for x in range(columns):
            red, green = _four(reds, x), _four(greens, x)
            scale = np.float32(255) / max(red + green + _four(blues, x), _ONE)
            red_share[x], green_share[x] = red * scale, green * scale
    return shares


@kernel
def _four(values: NDArray, x: int) -> float:
    return np.float32(np.int32(values[4 * x] + values[4 * x + 1] + values[4 * x + 2] + values[4 * x + 3]))


@kernel
def _measure(
    grey: NDArray,
    evidence: NDArray,
    half_grey: NDArray,
    half_evidence: NDArray,
    at_4: NDArray,
    at_8: NDArray,
    at_16: NDArray,
    top: int,
    out: NDArray,
) -> None:
    columns = out.shape[2]
    upper, lower = np.empty((4, 2 * columns), np.float32), np.empty((4, 2 * columns), np.float32)
    coarse = np.empty((3, _PER_LEVEL, columns), np.float32)
    across, bent = np.empty(4 * columns, np.uint16), np.empty(4 * columns, np.uint16)
    for row in range(out.shape[1]):
        y = top + row
        for index, plane in enumerate((grey, evidence)):
            _grain(plane, y, across, bent)
            first, second, centre = out[2 * index, row], out[2 * index + 1, row], at_4[0, y + 1, 1:]
            for x in range(columns):
                scale = _CONTRAST / (centre[x] + _SHADE) if index == 0 else _ONE
                first[x], second[x] = scale * _four(across, x), scale * _four(bent, x)
        for index, plane in enumerate((half_grey, half_evidence)):
            _curvatures(plane, 2 * y, index == 0, upper)
            _curvatures(plane, 2 * y + 1, index == 0, lower)
            for measure in range(4):
                a, b, mean = upper[measure], lower[measure], out[4 + 4 * index + measure, row]
                for x in range(columns):
                    mean[x] = _QUARTER * (a[2 * x] + a[2 * x + 1] + b[2 * x] + b[2 * x + 1])
        for level, planes in enumerate((at_4, at_8, at_16)):
            found = coarse[level]
            if row == 0 or y % (1 << level) == 0:
                _curvatures(planes[0], y >> level, True, found[:4])
                _curvatures(planes[1], y >> level, False, found[4:8])
                for index in range(4):
                    _repeat(planes[index, (y >> level) + 1, 1:-1], 0, found[8 + index])
            for measure in range(_PER_LEVEL):
                _repeat(
                    found[measure, : columns >> level], level, out[_FINE + level * _PER_LEVEL + measure, row]
                )


@kernel
def _repeat(values: NDArray, doublings: int, out: NDArray) -> None:
    if doublings == 0:
        for x in range(len(values)):
            out[x] = values[x]
    elif doublings == 1:
        for x in range(len(values)):
            out[2 * x] = out[2 * x + 1] = values[x]
    else:
        for x in range(len(values)):
            out[4 * x] = out[4 * x + 1] = out[4 * x + 2] = out[4 * x + 3] = values[x]


@kernel
def _grain(plane: NDArray, spot_row: int, steps: NDArray, bends: NDArray) -> None:
    """Down each column of a row of spots, the sums of absolute first and second differences."""
    steps[:], bends[:] = 0, 0
    for y in range(spot_row * SPOT_PX, (spot_row + 1) * SPOT_PX):
        above, here, below = plane[y, 1:], plane[y + 1], plane[y + 2, 1:]
        for x in range(len(steps)):
            centre = here[x + 1]
            left, right = _or(here[x], centre), _or(here[x + 2], centre)
            up, down = _or(above[x], centre), _or(below[x], centre)
            steps[x] += _apart(left, right) + _apart(up, down)
            bends[x] += _apart(np.uint16(left + right + up + down), np.uint16(4 * centre))


@kernel
def _apart(first: int, second: int) -> int:
    return np.uint16(max(first, second) - min(first, second))


@kernel
def _or(neighbour: float, centre: float) -> float:
    return neighbour if neighbour > 0 else centre


@kernel
def _curvatures(plane: NDArray, y: int, relative: bool, out: NDArray) -> None:
    """Along one row: the slope, the two principal curvatures, and the curvature along the contour.

    If `relative`, they are divided by the brightness, so that exposure doesn't change them.
    """
    above, here, below = plane[y], plane[y + 1], plane[y + 2]
    slope, most, least, contour = out[0], out[1], out[2], out[3]
    for x in range(len(here) - 2):
        e = here[x + 1]
        a, b, c = _or(above[x], e), _or(above[x + 1], e), _or(above[x + 2], e)
        d, f = _or(here[x], e), _or(here[x + 2], e)
        g, h, i = _or(below[x], e), _or(below[x + 1], e), _or(below[x + 2], e)
        left, middle, right = a + d + d + g, b + e + e + h, c + f + f + i
        upper, centre, lower = a + b + b + c, d + e + e + f, g + h + h + i
        dx, dy = right - left, lower - upper
        dxx, dyy, dxy = left + right - middle - middle, upper + lower - centre - centre, a + i - c - g
        mean, skew = _HALF * (dxx + dyy), _HALF * (dxx - dyy)
        spread, steepness = np.sqrt(skew * skew + dxy * dxy), dx * dx + dy * dy
        brightness = np.float32(1 / 16) * (upper + centre + centre + lower)
        scale = _CONTRAST / (brightness + _SHADE) if relative else _ONE
        slope[x] = scale * np.sqrt(steepness)
        most[x] = scale * (mean + spread)
        least[x] = scale * (mean - spread)
        contour[x] = scale * (
            mean + (skew * (dy * dy - dx * dx) - (dxy + dxy) * dx * dy) / (steepness + _ONE)
        )
