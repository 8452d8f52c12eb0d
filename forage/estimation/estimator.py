"""The estimators: areas and accuracies from check points, and counts from check squares.

Arrays may have leading axes for many samples at once, as plans and simulations need.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaincinv, stdtrit

Z_95 = 1.96
_LOW, _HIGH = 0.025, 0.975
_TINY = 1e-12
_MAX_LEVERAGE = 0.75

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Interval:
    """An estimate and its uncertainty: four numbers, or four arrays of one shape.

    Attributes
    ----------
    margin
        1.96 standard errors: the "±" of Olofsson et al.
    low, high
        The 95% interval. It reaches further up than down where few checks carry the answer: a stratum in
        which no check met the species adds nothing to the standard error, yet it may well hide some.
    """

    value: Any
    margin: Any
    low: Any
    high: Any

    def minus(self, other: "Interval") -> "Interval":
        """The difference from an independent estimate, by the method of variance estimates recovery.

        >>> change = Interval(10, 3, 7, 14).minus(Interval(20, 3, 17, 24))
        >>> print(change.value, change.low, change.high)
        -10 -15.0 -5.0
        """
        value = self.value - other.value
        below = np.hypot(self.value - self.low, other.high - other.value)
        above = np.hypot(self.high - self.value, other.value - other.low)
        return Interval(value, np.hypot(self.margin, other.margin), value - below, value + above)


@dataclass(frozen=True)
class StratifiedCounts:
    """What the check points of one area turned out to be (Olofsson et al. 2014).

    Attributes
    ----------
    counts
        (strata, classes) points by their stratum and their true class.
    sizes
        (strata,) the mapped size of each stratum, in any unit.
    mapped_as
        (strata,) the class that the map gives to each stratum. Several strata may have the same.
    squared
        Like `counts`, the sums of the points' squared weights, where these differ within a stratum.
    """

    counts: NDArray[Any]
    sizes: Floats
    mapped_as: NDArray[np.int64]
    squared: Floats | None = None

    def area(self, code: int) -> Interval:
        """How much truly is a class. A stratum without points is taken as mapped, but may be anything."""
        unchecked = self.sizes * (self.counts.sum(axis=-1) == 0)
        checked = self._total(code, self.sizes - unchecked)
        value = checked.value + unchecked @ (self.mapped_as == code)
        return Interval(value, checked.margin, checked.low, checked.high + unchecked.sum(axis=-1))

    def overall_accuracy(self) -> Interval:
        return self._share(self.mapped_as, self.sizes)

    def precision(self, code: int) -> Interval | None:
        """User's accuracy: how much of what is mapped as a class truly is. Undefined if none is mapped."""
        mapped = self.sizes * (self.mapped_as == code)
        return self._share(code, mapped) if mapped.any() else None

    def recall(self, code: int) -> Interval | None:
        """Producer's accuracy: how much of a class the map found. Undefined if no point was the class."""
        if not self.counts[:, code].any():
            return None
        found = self._total(code, self.sizes * (self.mapped_as == code))
        missed = self._total(code, self.sizes * (self.mapped_as != code))
        whole = found.value + missed.value
        recall = found.value / whole
        margin = np.hypot((1 - recall) * found.margin, recall * missed.margin) / whole
        low = found.low and found.low / (found.low + missed.high)
        high = found.high and found.high / (found.high + missed.low)
        return Interval(recall, margin, low, high)

    def _share(self, codes: Any, sizes: Floats) -> Interval:
        return self._total(codes, sizes / sizes.sum())

    def _total(self, codes: Any, sizes: Floats) -> Interval:
        """How much of `sizes` is of one class, or of a class for each stratum."""
        hits = np.s_[..., np.arange(len(self.sizes)), codes]
        points = np.maximum(self.counts.sum(axis=-1), 1)
        share = np.minimum(self.counts[hits] / points, 1)
        value = (sizes * share).sum(axis=-1)

        # With unequal weights, what the points are worth depends on which of them are the hits.
        squared = self.counts if self.squared is None else self.squared
        spread = (1 - share) ** 2 * squared[hits] + share**2 * (squared.sum(axis=-1) - squared[hits])
        is_mixed = spread > _TINY
        worth = np.where(is_mixed, points**2 * share * (1 - share) / np.maximum(spread, _TINY), points)
        variance = (sizes**2 * share * (1 - share) / np.maximum(worth - 1, 1)).sum(axis=-1)

        low = _jeffreys_limit(_LOW, sizes, share, worth)
        # Light hits say nothing of what the heavy points failed to meet.
        high = _jeffreys_limit(_HIGH, sizes, share, np.minimum(worth, points))
        high = np.minimum(high, sizes.sum(axis=-1))
        return Interval(value, Z_95 * np.sqrt(variance), np.clip(low, 0, value), np.maximum(high, value))


def effective_counts(
    strata: NDArray[np.int64], truths: NDArray[np.int64], weights: Floats, shape: tuple[int, int]
) -> tuple[Floats, Floats]:
    """The `counts` and `squared` of `StratifiedCounts`, for points of unequal weight.

    Such points are worth fewer. Each stratum's weights are scaled to add up to Kish's effective sample size.

    >>> counts, _ = effective_counts(np.zeros(3, int), np.array([0, 0, 1]), np.array([1.0, 1.0, 4.0]), (1, 2))
    >>> counts.round(2)
    array([[0.67, 1.33]])
    """
    counts, squared = np.zeros((2, *shape))
    np.add.at(counts, (strata, truths), weights)
    np.add.at(squared, (strata, truths), weights**2)
    total = squared.sum(axis=1, keepdims=True)
    scale = counts.sum(axis=1, keepdims=True) / np.where(total > 0, total, 1)
    return counts * scale, squared * scale**2


@dataclass(frozen=True)
class CountedSquares:
    """The check squares of one area, for one species. Each array has a value a square.

    Attributes
    ----------
    counted, mapped
        The blooms that a person found, and those that the map has.
    probability
        The chance that the square had of being drawn.
    share
        How much of it lies in the area: above 0.
    decay
        Any weight for its distance from a hive.
    """

    counted: Floats
    mapped: Floats
    probability: Floats
    share: Floats
    decay: Floats | float = 1

    def total(self, mapped_total: float) -> Interval:
        """The area's true count: a ratio estimate where the map has blooms, plus those missed elsewhere."""
        weight = self.decay * self.share / self.probability
        has_blooms = self.mapped > 0
        sampled = (weight * self.mapped).sum(axis=-1, keepdims=True)
        # With no square on a mapped bloom, the map's count is taken as it is, but may be wholly false.
        unchecked = mapped_total * (sampled[..., 0] == 0)
        sampled = np.maximum(sampled, _TINY)
        ratio = (weight * self.counted * has_blooms).sum(axis=-1, keepdims=True) / sampled
        leverage = np.minimum(weight * self.mapped / sampled, _MAX_LEVERAGE)
        weight = np.where(has_blooms, weight * mapped_total / sampled, weight)
        value = (weight * self.counted).sum(axis=-1) + unchecked

        # Leave-one-out residuals, since a ratio from few squares fits those squares too well.
        errors = weight * (self.counted - ratio * self.mapped) / (1 - leverage)
        undrawn = 1 - self.probability
        # Nobody says on which side of the area's edge a cut square's errors lie.
        unplaced = self.probability * (1 - self.share) / self.share
        variance = ((undrawn + unplaced) * errors**2).sum(axis=-1)
        third = (undrawn * (1 - 2 * self.probability) * errors**3).sum(axis=-1)
        # Satterthwaite's degrees of freedom: a few heavy, crowded squares may carry most of the variance.
        influence = undrawn * weight**2 * (self.mapped + 1)
        squares = influence.sum(axis=-1) / np.maximum(_typical(influence), _TINY)
        widening = stdtrit(np.maximum(squares - 1, 1), _HIGH) / Z_95

        # As for points, allow for half a missed bloom and half a false one that no square showed.
        missed = _typical(weight * np.sqrt(undrawn))
        false = _typical(weight * np.sqrt(undrawn) * has_blooms)
        # The longer tail's skew is doubled: a sample without its large errors understates the variance too.
        above = _deviation(_HIGH, variance + missed**2 / 2, third + np.maximum(third, 0) + missed**3)
        below = _deviation(_LOW, variance + false**2 / 2, third + np.minimum(third, 0) - false**3)
        low = np.clip(value - false / 2 + widening * below - unchecked, 0, value)
        high = np.maximum(value + missed / 2 + widening * above + unchecked, value)
        return Interval(value, Z_95 * np.sqrt(variance), low, high)


def _typical(weights: Floats) -> Floats:
    """The mean weight of a place in the area, rather than of a square in the sample."""
    return (weights**2).sum(axis=-1) / np.maximum(weights.sum(axis=-1), _TINY)


def _jeffreys_limit(level: float, sizes: Floats, share: Floats, points: Floats) -> Floats:
    """A quantile of the sum of `sizes` times beta variables, one for each stratum along the last axis.

    Jeffreys' interval adds half a hit and half a miss to a binomial. Here the strata share the half hit by
    their points' weight, so that many strata don't invent many hits.
    """
    hits = share * points
    misses = points - hits
    weight = sizes / points
    half_hit = 0.5 * weight / np.maximum(weight.sum(axis=-1, keepdims=True), _TINY)
    # What no point met may widen the interval, but never narrow it.
    hits = hits + half_hit * (np.minimum(hits, 1) if level < 0.5 else 1)
    misses = misses + 0.5 * (1 if level < 0.5 else np.minimum(misses, 1))

    total = hits + misses
    mean = hits / total
    variance = mean * (1 - mean) / (total + 1)
    third = 2 * variance * (1 - 2 * mean) / (total + 2)
    deviation = _deviation(level, (sizes**2 * variance).sum(axis=-1), (sizes**3 * third).sum(axis=-1))
    return (sizes * mean).sum(axis=-1) + deviation


def _deviation(level: float, variance: Floats, third: Floats) -> Floats:
    """A quantile less the mean, for the shifted gamma (Pearson III) with these central moments."""
    spread = np.sqrt(variance)
    skewness = third / np.where(spread > 0, spread, 1) ** 3
    shape = 4 / np.maximum(skewness**2, 1e-6)
    is_mirrored = skewness < 0
    standard = (gammaincinv(shape, np.where(is_mirrored, 1 - level, level)) - shape) / np.sqrt(shape)
    return spread * np.where(is_mirrored, -standard, standard)
