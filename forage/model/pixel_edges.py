"""The last step: windows and spots have said what grows where, and each pixel's colour says exactly where."""

import numpy as np
from numpy.typing import NDArray

from forage.compiled import Scalar, kernel

_NEAR, _FAR = np.float32(0.875), np.float32(0.625)


def classify_pixels(
    margin: NDArray[np.float32],
    spot_codes: NDArray[np.uint8],
    evidence: NDArray[np.uint8],
    weight: float,
    core: tuple[slice, slice],
    no_data: int,
) -> NDArray[np.uint8]:
    """A pixel takes its spot's code if the interpolated `margin` + `weight` * its evidence is above 0."""
    rows, columns = core
    codes = np.empty((rows.stop - rows.start, columns.stop - columns.start), np.uint8)
    _classify(
        margin, spot_codes, evidence, np.float32(weight), rows.start, columns.start, np.uint8(no_data), codes
    )
    return codes


@kernel
def _classify(
    margin: NDArray,
    spot_codes: NDArray,
    evidence: NDArray,
    weight: Scalar,
    top: int,
    left: int,
    no_data: Scalar,
    codes: NDArray,
) -> None:
    spot_rows, spots = margin.shape
    # Two rows of spots at pixel width, since the four rows of pixels between their centres share them.
    upper, lower = np.empty(4 * spots, np.float32), np.empty(4 * spots, np.float32)
    padded, candidate = np.empty(spots + 2, np.float32), np.empty(spots, np.uint32)
    candidates = candidate.view(np.uint8)[left:]
    for row in range(len(codes)):
        y = top + row
        above = (y + 2) // 4 - 1
        if row == 0 or y % 4 == 2:
            _widen(margin[max(above, 0)], padded, upper)
            _widen(margin[min(above + 1, spot_rows - 1)], padded, lower)
        if row == 0 or y % 4 == 0:
            own = spot_codes[y // 4]
            for x in range(spots):
                candidate[x] = own[x] * 0x01010101
        down = np.float32(((y + 2) % 4 + 0.5) / 4)
        first, second, odds, out = upper[left:], lower[left:], evidence[y + 1, left + 1 :], codes[row]
        for x in range(len(out)):
            found = first[x] + down * (second[x] - first[x]) + weight * np.float32(odds[x]) > 0
            code = np.uint8(candidates[x] * found)
            out[x] = code if odds[x] else no_data


@kernel
def _widen(values: NDArray, padded: NDArray, out: NDArray) -> None:
    padded[0], padded[-1] = values[0], values[-1]
    for x in range(len(values)):
        padded[x + 1] = values[x]
    for x in range(len(values)):
        before, here, after = padded[x], padded[x + 1], padded[x + 2]
        out[4 * x] = before + _FAR * (here - before)
        out[4 * x + 1] = before + _NEAR * (here - before)
        out[4 * x + 2] = after + _NEAR * (here - after)
        out[4 * x + 3] = after + _FAR * (here - after)
