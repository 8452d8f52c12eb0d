"""How often estimated intervals hold the truth, for docs/areas.md.

A species with 0.5% cover, mapped at precision and recall 0.7, is sampled with the default 600 points.
"""

import numpy as np
from speed import table

from forage.estimation.design import allocate
from forage.estimation.estimator import StratifiedCounts

COVER, REPEATS = 0.005, 4000
COLUMNS = (
    "misses in likely-missed ground",
    "points",
    "low to high holds (%)",
    "± holds (%)",
    "median interval (% cover)",
)


def rows():
    rng = np.random.default_rng(0)
    for likely_missed, caught in ((0.02, 1), (0.02, 0.9), (0.02, 0.5), (0.02, 0.02), (0, 0)):
        sizes = np.round(1e9 * np.array([1 - COVER - likely_missed, likely_missed, COVER])).astype(np.int64)
        truly = 1e9 * COVER * np.array([0.3 * (1 - caught), 0.3 * caught, 0.7])
        points, drawn = allocate(sizes, None, 0.25), sizes > 0
        intervals = []
        for hits in rng.binomial(points[drawn], truly[drawn] / sizes[drawn], (REPEATS, drawn.sum())):
            counts = np.column_stack([points[drawn] - hits, hits])
            intervals.append(StratifiedCounts(counts, sizes[drawn], np.array([0, 0, 1])[drawn]).cover(1))
        held = np.mean(
            [(each.low <= COVER <= each.high, abs(each.value - COVER) <= each.margin) for each in intervals],
            axis=0,
        )
        low, high = 100 * np.median([(each.low, each.high) for each in intervals], axis=0)
        yield (
            f"{caught:.0%}" if likely_missed else "no such stratum",
            str(points.sum()),
            *(100 * held),
            f"{low:.2f} to {high:.2f}",
        )


if __name__ == "__main__":
    table("Intervals", COLUMNS, rows())
