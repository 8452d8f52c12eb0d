"""Areas and accuracies from a stratified random sample (Olofsson et al. 2014).

Strata may split a mapped class, as likely-missed and clear ground do. Everything here is a share of the map.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

Z_95 = 1.96


@dataclass(frozen=True)
class Interval:
    """An estimate and its uncertainty.

    Attributes
    ----------
    margin
        1.96 standard errors: the "±" of Olofsson et al.
    low, high
        The 95% interval: `value` ± `margin`, widened wherever few points carry the answer. A stratum in which
        no point was the species adds nothing to the standard error, yet it may well hide some.
    """

    value: float
    margin: float
    low: float
    high: float

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.value * factor, self.margin * factor, self.low * factor, self.high * factor)


@dataclass(frozen=True)
class StratifiedCounts:
    """What the check points turned out to be.

    Attributes
    ----------
    counts
        (strata, classes) points by their stratum and their true class. No stratum is without points.
    sizes
        (strata,) the mapped size of each stratum, in any unit.
    mapped_as
        (strata,) the class that the map gives to each stratum.
    """

    counts: NDArray[np.int64]
    sizes: NDArray[np.float64]
    mapped_as: NDArray[np.int64]

    def cover(self, code: int) -> Interval:
        """The share of the map that truly is a class."""
        return self._share(self.counts[:, code], self.sizes)

    def overall_accuracy(self) -> Interval:
        return self._share(self.counts[np.arange(len(self.sizes)), self.mapped_as], self.sizes)

    def precision(self, code: int) -> Interval | None:
        """User's accuracy: how much of what is mapped as a class truly is. Undefined if none is mapped."""
        mapped = self.mapped_as == code
        return self._share(self.counts[:, code], self.sizes * mapped) if mapped.any() else None

    def recall(self, code: int) -> Interval | None:
        """Producer's accuracy: how much of a class the map found. Undefined if no point was the class."""
        hits, mapped = self.counts[:, code], self.mapped_as == code
        if not hits.any():
            return None
        found, missed = self._total(hits, self.sizes * mapped), self._total(hits, self.sizes * ~mapped)
        whole = found.value + missed.value
        recall = found.value / whole
        margin = float(np.hypot((1 - recall) * found.margin, recall * missed.margin)) / whole
        low = found.low and found.low / (found.low + missed.high)
        high = found.high and found.high / (found.high + missed.low)
        return Interval(
            recall, margin, max(0.0, min(low, recall - margin)), min(1.0, max(high, recall + margin))
        )

    def _share(self, hits: NDArray[np.int64], sizes: NDArray[np.float64]) -> Interval:
        return self._total(hits, sizes / sizes.sum())

    def _total(self, hits: NDArray[np.int64], sizes: NDArray[np.float64]) -> Interval:
        points = self.counts.sum(axis=1)
        share = hits / points
        value = float(sizes @ share)
        margin = Z_95 * float(np.sqrt(sizes**2 @ (share * (1 - share) / np.maximum(points - 1, 1))))

        # Each stratum's Jeffreys limits, added in quadrature (the "method of variance estimates recovery").
        lowest, highest = betaincinv(hits + 0.5, points - hits + 0.5, np.array([[0.025], [0.975]]))
        below = float(np.linalg.norm(sizes * np.maximum(share - lowest, 0) * (hits > 0)))
        above = float(np.linalg.norm(sizes * np.maximum(highest - share, 0) * (hits < points)))
        low, high = value - max(margin, below), value + max(margin, above)
        return Interval(value, margin, max(0.0, low), min(float(sizes.sum()), high))
