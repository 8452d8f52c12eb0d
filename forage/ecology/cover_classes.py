"""Ordinal cover classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forage.errors import UsageError


@dataclass(frozen=True)
class CoverScale:
    """Named classes of cover. A cover equal to a break falls in the class below it."""

    breaks_percent: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def choose(cls, breaks_percent: Sequence[float] | None, names: Sequence[str] | None) -> Self:
        """The user's scale, or else Daubenmire's six classes, with 0 for none."""
        breaks = (0, 5, 25, 50, 75, 95) if breaks_percent is None else tuple(breaks_percent)
        if not breaks or not all(0 <= low < high for low, high in pairwise([*breaks, 100])):
            raise UsageError(
                f"--breaks-percent must be rising percentages from 0 to under 100; got {list(breaks)}"
            )
        names = tuple(names or map(str, range(len(breaks) + 1)))
        if not len(names) == len(set(names)) == len(breaks) + 1:
            raise UsageError(
                f"the breaks {list(breaks)} make {len(breaks) + 1} classes, each needing a name of its own; "
                f"--cover-names has {list(names)}"
            )
        return cls(breaks, names)

    def classify(self, cover_percent: NDArray[np.float64]) -> pd.Categorical:
        edges = [-np.inf, *self.breaks_percent, np.inf]
        return pd.cut(cover_percent.round(9), edges, labels=self.names)
