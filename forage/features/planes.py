"""The per-pixel planes that every feature starts from."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.compiled import kernel
from forage.features.palette import Palette

COARSEST_PX = 16
"""Planes are padded to a multiple of this, so that they can be halved down to it."""


class Planes(NamedTuple):
    """Each is 0 where there is no data, which includes a frame of one pixel all round.

    With that frame, and one value for no data, kernels need no special case at the rim.
    """

    grey: NDArray[np.uint8]
    """Luma, at least 1."""
    evidence: NDArray[np.uint8]
    """The palette's evidence for a plant."""
    colour_bin: NDArray[np.uint8]
    """The palette's bin, counted from 1."""


def make_planes(rgb: NDArray[np.uint8], valid: NDArray[np.bool_], palette: Palette) -> Planes:
    height, width = (-(-side // COARSEST_PX) * COARSEST_PX + 2 for side in valid.shape)
    planes = Planes(*(np.zeros((height, width), np.uint8) for _ in Planes._fields))
    _fill(rgb, valid, palette.packed, *planes)
    return planes


@kernel
def _fill(
    rgb: NDArray, valid: NDArray, table: NDArray, grey: NDArray, evidence: NDArray, colour_bin: NDArray
) -> None:
    height, width = valid.shape
    entry = np.empty(width, np.uint32)
    word = np.empty(width, np.uint16)
    for y in range(height):
        red, green, blue, seen = rgb[0, y], rgb[1, y], rgb[2, y], valid[y]
        grey_row, evidence_row, bin_row = grey[y + 1, 1:], evidence[y + 1, 1:], colour_bin[y + 1, 1:]
        # Separate loops: the look-up can't be vectorised, and the rest can.
        for x in range(width):
            luma = np.uint8(np.uint16(77 * red[x] + 150 * green[x] + 29 * blue[x] + 128) >> 8)
            grey_row[x] = max(luma, np.uint8(1)) * seen[x]
        for x in range(width):
            entry[x] = 4096 * np.uint8(red[x] >> 2) + np.uint16(64 * (green[x] >> 2) + (blue[x] >> 2))
        for x in range(width):
            word[x] = table[entry[x]]
        for x in range(width):
            evidence_row[x] = (word[x] & 255) * seen[x]
        for x in range(width):
            bin_row[x] = ((word[x] >> 8) + 1) * seen[x]
