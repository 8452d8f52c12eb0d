"""How many check points a map needs, and how they are shared among strata.

Strata come in one order everywhere: clear ground, likely-missed ground, then the species by their codes.
"""

import numpy as np
from numpy.typing import NDArray

from forage.ecology.estimator import Z_95
from forage.errors import UsageError

CLEAR, LIKELY_MISSED, FIRST_SPECIES = 0, 1, 2

USUAL_MOST_POINTS = 600
"""More are drawn only on request, or where there are many species."""
MAX_POINTS = 5_000
_ADVISED_PER_STRATUM = 50
_FEWEST_PER_STRATUM = 10

# Nothing is known before the points are checked, so plan for a middling map.
_PLANNED_PRECISION = _PLANNED_RECALL = 0.7
_PLANNED_MISSES_IN_CLEAR = 0.1


def allocate(sizes: NDArray[np.int64], points: int | None, margin: float) -> NDArray[np.int64]:
    """Points for each stratum: `points` in all or, by default, enough for `margin` within a usual effort."""
    strata = np.count_nonzero(sizes)
    if points is None:
        needed = min(points_needed(sizes, margin).max(initial=0), USUAL_MOST_POINTS)
        points = int(min(max(needed, _ADVISED_PER_STRATUM * strata), MAX_POINTS))
    elif not _FEWEST_PER_STRATUM * strata <= points <= MAX_POINTS:
        raise UsageError(
            f"--points is {points:,}, but this map's {strata} strata take {_FEWEST_PER_STRATUM * strata} to "
            f"{MAX_POINTS:,}"
        )
    floor = _FEWEST_PER_STRATUM * (sizes > 0)
    beyond_floor = np.maximum(_shares(sizes) * points - floor, 1e-9) * (sizes > 0)
    ends = np.round(beyond_floor.cumsum() / beyond_floor.sum() * (points - floor.sum())).astype(np.int64)
    return np.minimum(floor + np.diff(ends, prepend=0), sizes)


def points_needed(sizes: NDArray[np.int64], margin: float) -> NDArray[np.int64]:
    """For each species, the size of the whole sample at which its area is planned to be within ± `margin`."""
    at_one_point = planned_margins(sizes, _shares(sizes))
    return np.ceil(np.nan_to_num(at_one_point / margin) ** 2).astype(np.int64)


def planned_margins(sizes: NDArray[np.int64], points: NDArray[np.number]) -> NDArray[np.float64]:
    """For each species, the "±" to expect as a share of its area. NaN if none of it is mapped."""
    margins = np.full(len(sizes) - FIRST_SPECIES, np.nan)
    drawn = sizes > 0
    for species in np.flatnonzero(drawn[FIRST_SPECIES:]):
        truly = np.zeros(len(sizes))
        found = truly[FIRST_SPECIES + species] = _PLANNED_PRECISION * sizes[FIRST_SPECIES + species]
        missed = found / _PLANNED_RECALL - found
        truly[CLEAR] = missed * _PLANNED_MISSES_IN_CLEAR
        truly[LIKELY_MISSED] = missed - truly[CLEAR]
        share = np.minimum(truly[drawn] / sizes[drawn], _PLANNED_PRECISION)
        variance = sizes[drawn].astype(float) ** 2 @ (share * (1 - share) / points[drawn])
        margins[species] = Z_95 * np.sqrt(variance) / (found + missed)
    return margins


def _shares(sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Species get equal shares, however rare. Ground gets at least half: every species' misses lie there."""
    weights = (sizes > 0).astype(float)
    weights[[CLEAR, LIKELY_MISSED]] *= np.array([2, 1]) * max(1, weights[FIRST_SPECIES:].sum() / 3)
    return weights / weights.sum()
