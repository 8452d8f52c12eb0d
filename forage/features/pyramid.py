"""The local shape around each spot of 4x4 pixels, at sizes from 1 to 16 pixels.

Every measure is the same whichever way the picture is turned. Planes are framed, and 0 where there
is no data, as in ``Planes``; a neighbour without data stands in with the centre's own value.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.features.palette import Planes
from forage.jit import Scalar, kernel

SPOT_PX = 4

_ONE: Scalar = np.float32(1)
_ZERO, _HALF, _QUARTER = np.float32(0), np.float32(0.5), np.float32(0.25)
_SHADE = np.float32(16)  # Added to brightness before dividing by it, so that noise in shadows stays small.
_CONTRAST = np.float32(64)
_FINE, _PER_LEVEL = 4 + 8, 12
MEASURES_AT = (_FINE + _PER_LEVEL, _PER_LEVEL, _PER_LEVEL)
"""How many measures there are at 4, 8 and 16 px. Those of 1 and 2 px are pooled to 4."""
MEASURES = sum(MEASURES_AT)


@dataclass(frozen=True)
class Pyramid:
    planes: Planes
    halves: NDArray[np.uint8]
    """Grey and evidence at 2 px."""
    levels: tuple[NDArray, ...]
    """Grey, evidence, and the red and green shares, at 4, 8 and 16 px."""

    @classmethod
    def build(cls, rgb: NDArray[np.uint8], planes: Planes) -> "Pyramid":
        halves = np.zeros((2, *_half_shape(planes.grey)), np.uint8)
        _halve(planes.grey, halves[0], _HALF)
        _halve(planes.evidence, halves[1], _HALF)
        levels = [_halved(halves, more=2)]
        _colour_shares(rgb, planes.grey, levels[0][2:])
        for _ in range(2):
            levels.append(_halved(levels[-1]))
        return cls(planes, halves, tuple(levels))

    @property
    def has_data(self) -> NDArray[np.bool_]:
        """(spot rows, spot columns)"""
        return self.levels[0][0, 1:-1, 1:-1] > 0

    @property
    def evidence(self) -> NDArray[np.float32]:
        """(spot rows, spot columns) the mean of the pixels' evidence."""
        return self.levels[0][1, 1:-1, 1:-1].copy()

    def measures(self, top: int, bottom: int) -> tuple[NDArray[np.float32], ...]:
        """(measures, rows, columns) at 4, 8 and 16 px, covering the rows of spots from `top` to `bottom`."""
        return _measures(self.planes.grey, self.planes.evidence, self.halves, self.levels, top, bottom)

    def measures_at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.float32]:
        """(MEASURES, pixels) of the spots that hold some pixels."""
        levels = enumerate(self.measures(0, len(self.levels[0][0]) - 2))
        return np.vstack(
            [found[:, rows // SPOT_PX >> level, columns // SPOT_PX >> level] for level, found in levels]
        )


def _half_shape(planes: NDArray) -> tuple[int, int]:
    return planes.shape[-2] // 2 + 1, planes.shape[-1] // 2 + 1


def _halved(planes: NDArray, more: int = 0) -> NDArray[np.float32]:
    """The means of each 2x2 pixels with data, followed by `more` blank planes."""
    halves = np.zeros((len(planes) + more, *_half_shape(planes)), np.float32)
    for plane, half in zip(planes, halves, strict=False):
        _halve(plane, half, _ZERO)
    return halves


@kernel
def _halve(plane: NDArray, half: NDArray, rounding: Scalar) -> None:
    for y in range(1, len(half) - 1):
        upper, lower, out = plane[2 * y - 1, 1:], plane[2 * y, 1:], half[y, 1:-1]
        for x in range(len(out)):
            a, b = np.float32(upper[2 * x]), np.float32(upper[2 * x + 1])
            c, d = np.float32(lower[2 * x]), np.float32(lower[2 * x + 1])
            seen = min(a, _ONE) + min(b, _ONE) + min(c, _ONE) + min(d, _ONE)
            out[x] = (a + b + c + d) / max(seen, _ONE) + rounding


@kernel
def _colour_shares(rgb: NDArray, grey: NDArray, shares: NDArray) -> None:
    """The red and green shares of each spot, from 1 to 255."""
    height, width = rgb.shape[1:]
    rows, columns = grey.shape[0] // SPOT_PX, grey.shape[1] // SPOT_PX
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


@kernel
def _four(values: NDArray, x: int) -> Scalar:
    return np.float32(np.int32(values[4 * x] + values[4 * x + 1] + values[4 * x + 2] + values[4 * x + 3]))


@kernel
def _measures(
    grey: NDArray, evidence: NDArray, halves: NDArray, levels: tuple[NDArray, ...], top: int, bottom: int
) -> tuple[NDArray, ...]:
    finest = _measure_level(levels, 0, top, bottom)
    _measure_fine(grey, evidence, halves, levels[0][0], top, finest)
    return finest, _measure_level(levels, 1, top, bottom), _measure_level(levels, 2, top, bottom)


@kernel
def _measure_level(levels: tuple[NDArray, ...], level: int, top: int, bottom: int) -> NDArray:
    """The curvatures of grey and of evidence, then the four planes' own values."""
    planes, top, last = levels[level], top >> level, (bottom - 1) >> level
    out = np.empty((MEASURES_AT[level], last - top + 1, planes.shape[2] - 2), np.float32)
    for row in range(out.shape[1]):
        y = top + row
        for index in range(2):
            first = 4 * index
            slope, most, least, contour = (
                out[first, row],
                out[first + 1, row],
                out[first + 2, row],
                out[first + 3, row],
            )
            _curvatures(planes[index], y, index == 0, slope, most, least, contour)
        for index in range(4):
            values, copy = planes[index, y + 1, 1:], out[8 + index, row]
            for x in range(len(copy)):
                copy[x] = values[x]
    return out


@kernel
def _measure_fine(
    grey: NDArray, evidence: NDArray, halves: NDArray, brightness: NDArray, top: int, out: NDArray
) -> None:
    """After a level's measures: for grey and for evidence, the grain at 1 px and the curvatures at 2 px."""
    columns = out.shape[2]
    pair = np.empty((2, 4, 2 * columns), np.float32)
    steps, bends = np.empty(4 * columns, np.uint16), np.empty(4 * columns, np.uint16)
    for row in range(out.shape[1]):
        y = top + row
        for index, plane in enumerate((grey, evidence)):
            first = _PER_LEVEL + 6 * index
            _grain(plane, y, steps, bends)
            stepped, bent, centre = out[first, row], out[first + 1, row], brightness[y + 1, 1:]
            for x in range(columns):
                scale = _CONTRAST / (centre[x] + _SHADE) if index == 0 else _ONE
                stepped[x], bent[x] = scale * _four(steps, x), scale * _four(bends, x)
            for half in range(2):
                found = pair[half]
                _curvatures(halves[index], 2 * y + half, index == 0, found[0], found[1], found[2], found[3])
            for measure in range(4):
                upper, lower, mean = pair[0, measure], pair[1, measure], out[first + 2 + measure, row]
                for x in range(columns):
                    mean[x] = _QUARTER * (upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1])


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
def _apart(first: Scalar, second: Scalar) -> Scalar:
    return np.uint16(max(first, second) - min(first, second))


@kernel
def _or(neighbour: Scalar, centre: Scalar) -> Scalar:
    return neighbour if neighbour > 0 else centre


@kernel
def _near(neighbour: Scalar, centre: Scalar) -> Scalar:
    return _or(np.float32(neighbour), centre)


@kernel
def _curvatures(
    plane: NDArray, y: int, relative: bool, slope: NDArray, most: NDArray, least: NDArray, contour: NDArray
) -> None:
    """Along one row: the slope, the two principal curvatures, and the curvature along the contour.

    If `relative`, they are divided by the brightness, so that exposure doesn't change them.
    """
    above, here, below = plane[y], plane[y + 1], plane[y + 2]
    for x in range(len(here) - 2):
        e = np.float32(here[x + 1])
        a, b, c = _near(above[x], e), _near(above[x + 1], e), _near(above[x + 2], e)
        d, f = _near(here[x], e), _near(here[x + 2], e)
        g, h, i = _near(below[x], e), _near(below[x + 1], e), _near(below[x + 2], e)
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
