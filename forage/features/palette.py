"""What each colour says, as a table that a pixel indexes once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

LEVELS = 64
"""Steps of red, green and blue in the table."""
EVEN_ODDS = 128
STEPS_PER_LOGIT = 20
BLOOM_ABOVE = EVEN_ODDS + STEPS_PER_LOGIT
"""A colour counts as bloom-coloured where its log odds are above 1."""
MAX_BINS = 128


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
