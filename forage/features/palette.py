"""What each colour says, as a table that a pixel indexes once, and the planes that it gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.jit import kernel

LEVELS = 64
"""Steps of red, green and blue in the table."""
EVEN_ODDS = 128
STEPS_PER_LOGIT = 20
BLOOM_ABOVE = EVEN_ODDS + STEPS_PER_LOGIT
"""A colour counts as bloom-coloured where its log odds are above 1."""
MAX_BINS = 128
COARSEST_PX = 16
"""Planes are padded to a multiple of this, so that they can be halved down to it."""


@dataclass(frozen=True)
class Palette:
    """For each colour, its bin in the colour histogram and how much it suggests a flowering plant.

    Attributes
    ----------
    bins
        The histogram bin of each of ``table_colours()``.
    evidence
        Log odds of plant against ground, as ``EVEN_ODDS + STEPS_PER_LOGIT * logit`` within 1..255.
    """

    bins: NDArray[np.uint8]
    evidence: NDArray[np.uint8]

    def __post_init__(self) -> None:
        # Kernels index with these unchecked.
        if any(
            column.shape != (LEVELS**3,) or column.dtype != np.uint8 for column in (self.bins, self.evidence)
        ):
            raise ValueError("the colour table has the wrong shape")
        if self.bins.max() >= MAX_BINS or self.evidence.min() < 1:
            raise ValueError("the colour table has values out of range")

    @classmethod
    def from_logits(cls, bins: NDArray[np.integer], logits: NDArray[np.floating]) -> "Palette":
        evidence = np.clip(np.rint(EVEN_ODDS + STEPS_PER_LOGIT * logits), 1, 255)
        return cls(bins.astype(np.uint8), evidence.astype(np.uint8))

    @classmethod
    def fixed(cls) -> "Palette":
        """The palette for use without a model, which would have learned one from its labels.

        It has three steps a band, and takes a colour for a bloom if it is bright and not led by green.
        """
        red, green, blue = table_colours().astype(np.int64)
        bins = (red * 3 // 256) * 9 + (green * 3 // 256) * 3 + blue * 3 // 256
        bloom = np.maximum(red, blue) >= np.maximum(green, 170)
        return cls.from_logits(bins, np.where(bloom, 2.0, -2.0))

    @cached_property
    def bin_count(self) -> int:
        return int(self.bins.max()) + 1

    @cached_property
    def packed(self) -> NDArray[np.unsignedinteger]:
        """Both columns in one word, so that a pixel costs one look-up."""
        return self.bins.astype(np.uint16) * np.uint16(256) + self.evidence


def table_colours() -> NDArray[np.uint8]:
    """(3, LEVELS**3) the colour in the middle of each entry."""
    step = 256 // LEVELS
    return (np.indices((LEVELS,) * 3).reshape(3, -1) * step + step // 2).astype(np.uint8)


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
