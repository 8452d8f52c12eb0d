"""Counts against held-out marks: their scores, and the thresholds at which they are unbiased."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from forage.classes import UNKNOWN
from forage.dataset.tiles import Tile
from forage.labels.annotations import Labels
from forage.labels.marks import Marks
from forage.metrics import CountScore, Points, match_blooms, score_counts
from forage.models.base import Blooms
from forage.models.counting import LEAST_HEAT, BloomCounter

_THRESHOLDS = np.geomspace(1.5 * LEAST_HEAT, 0.9, 200)
_USUAL_THRESHOLD = 0.15
_DRIFT_PENALTY = 0.7
"""Moving e times from the usual threshold must gain about a bloom. That decides it where there are few."""
_BIAS_PENALTY = 0.3
_SOFTNESS = 0.1
"""A peak counts in part within about this share of the threshold, so that a few can't pull it far."""
_PAIRING_ROUNDS = 8


@dataclass(frozen=True)
class CountedTile:
    """What was found and what was marked on the part of a tile where every bloom was marked."""

    blooms: Blooms
    marks: Marks
    labels: Labels
    weight: float

    @classmethod
    def of(cls, tile: Tile, blooms: Blooms) -> "CountedTile":
        searched = tile.searched if tile.centres is None else tile.searched & (tile.centres != UNKNOWN)

        def is_searched(points: Points) -> NDArray[np.bool_]:
            return searched[points.rows.astype(np.intp), points.columns.astype(np.intp)]

        return cls(blooms[is_searched(blooms)], tile.marks[is_searched(tile.marks)], tile.labels, tile.weight)


def count_scores(
    tiles: Sequence[CountedTile], classes: Sequence[str], counted: Sequence[int]
) -> tuple[tuple[str, CountScore], ...]:
    """The name and score of each `counted` species. A picture's tiles are added up before it is scored."""
    by_picture: dict[Labels, NDArray[np.float64]] = defaultdict(lambda: np.zeros((len(classes), 3)))
    for tile in tiles:
        scores = score_counts(tile.blooms, tile.marks, len(classes))
        by_picture[tile.labels] += tile.weight * np.array([(s.labelled, s.counted, s.found) for s in scores])
    return tuple(
        (
            classes[code],
            sum((CountScore.of(*np.rint(each[code])) for each in by_picture.values()), CountScore()),
        )
        for code in counted
    )


def calibrate_counter(counter: BloomCounter, tiles: Sequence[CountedTile]) -> BloomCounter:
    """Fit an uncalibrated `counter` to the peaks that others like it found on some `tiles`."""
    peaks = Blooms.joined([tile.blooms for tile in tiles])
    weights = np.repeat([tile.weight for tile in tiles], [len(tile.blooms) for tile in tiles])
    is_bloom = np.concatenate([np.empty(0, np.bool_), *map(_pair_hottest_first, tiles)])
    log_heat = _log_heat(peaks)
    thresholds = []
    for code in counter.codes:
        marked = sum(tile.weight * np.count_nonzero(tile.marks.codes == code) for tile in tiles)
        own = peaks.codes == code
        thresholds.append(_best_threshold(log_heat[own], is_bloom[own], weights[own], marked))

    # Platt scaling. Two imagined peaks, a cold false one and a hot true one, keep it defined.
    fitted = LogisticRegression(C=10)
    fitted.fit(np.r_[log_heat, np.log(LEAST_HEAT), 0][:, None], np.r_[is_bloom, False, True])
    slope, intercept = float(fitted.coef_[0, 0]), float(fitted.intercept_[0])
    return replace(counter, thresholds=tuple(thresholds), slope=slope, intercept=intercept)


def _log_heat(peaks: Blooms) -> NDArray[np.float64]:
    """An uncalibrated counter gives a peak its heat for odds."""
    return logit(peaks.probability.astype(np.float64))


def _pair_hottest_first(tile: CountedTile) -> NDArray[np.bool_]:
    """Which peaks have a mark of their own. Paired all at once, a faint echo could take a bloom's mark."""
    is_bloom, marks = np.zeros(len(tile.blooms), np.bool_), tile.marks
    for group in np.array_split(np.argsort(-tile.blooms.probability), _PAIRING_ROUNDS):
        paired = match_blooms(tile.blooms[group], marks)
        is_bloom[group] = paired >= 0
        marks = marks[~np.isin(np.arange(len(marks)), paired)]
    return is_bloom


def _best_threshold(log_heat: NDArray, is_bloom: NDArray, weights: NDArray, marked: float) -> float:
    """The heat with the best F1, less a penalty for a biased count.

    To balance the count at any price would make up for hidden blooms with peaks that are hardly ever real.
    """
    if not marked:  # Any threshold above the false peaks would do, however many blooms it lost.
        return _USUAL_THRESHOLD
    passing = weights * expit((log_heat - np.log(_THRESHOLDS)[:, None]) / _SOFTNESS)
    counted = passing.sum(axis=1)
    f1 = 2 * (passing @ is_bloom) / (marked + counted)
    drift = _DRIFT_PENALTY / marked * np.log(_THRESHOLDS / _USUAL_THRESHOLD) ** 2
    return float(_THRESHOLDS[np.argmax(f1 - _BIAS_PENALTY * abs(counted / marked - 1) - drift)])
