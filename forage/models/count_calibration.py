"""Counts against held-out marks: their scores, and the thresholds at which they are unbiased."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from forage.classes import UNKNOWN
from forage.dataset.tiles import Tile
from forage.labels.annotations import Labels
from forage.labels.marks import Marks
from forage.metrics import CountScore, Points, match_blooms, score_counts
from forage.models.base import Blooms
from forage.models.counting import LEAST_HEAT, BloomCounter

_USUAL_THRESHOLD = 0.15
_USUAL_WEIGHT = 2
"""The usual threshold has as much say as this many blooms, which decides it where there are hardly any."""
_SOFTNESS = 0.15
"""A peak counts in part within about this share of the threshold, so that one falls mid-way in any gap."""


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
    """Fit an uncalibrated `counter` to the blooms that others like it found on some `tiles`."""
    peaks = Blooms.joined([tile.blooms for tile in tiles])
    weights = np.repeat([tile.weight for tile in tiles], [len(tile.blooms) for tile in tiles])
    log_heat = _log_heat(peaks)
    thresholds = []
    for code in counter.codes:
        marked = sum(tile.weight * np.count_nonzero(tile.marks.codes == code) for tile in tiles)
        own = peaks.codes == code
        thresholds.append(_balancing_threshold(log_heat[own], weights[own], marked))

    # Only the peaks that pass are paired: a weak second peak would take a mark as readily as the first.
    by_code = dict(zip(counter.codes, np.log(thresholds), strict=True))
    kept = [
        replace(
            tile, blooms=tile.blooms[_log_heat(tile.blooms) > [by_code[code] for code in tile.blooms.codes]]
        )
        for tile in tiles
    ]
    slope, intercept = _platt_scaling(
        _log_heat(Blooms.joined([tile.blooms for tile in kept])),
        [hit for tile in kept for hit in match_blooms(tile.blooms, tile.marks) >= 0],
    )
    return replace(counter, thresholds=tuple(thresholds), slope=slope, intercept=intercept)


def _log_heat(peaks: Blooms) -> NDArray[np.float64]:
    """An uncalibrated counter gives a peak its heat for odds."""
    return logit(peaks.probability.astype(np.float64))


def _platt_scaling(log_heat: NDArray[np.float64], is_bloom: list[bool]) -> tuple[float, float]:
    """Two imagined peaks, a cold false one and a hot true one, keep it defined where none is false."""
    inputs = np.r_[log_heat, np.log(LEAST_HEAT), 0][:, None]
    fitted = LogisticRegression(C=10).fit(inputs, [*is_bloom, False, True])
    return float(fitted.coef_[0, 0]), float(fitted.intercept_[0])


def _balancing_threshold(log_heat: NDArray[np.float64], weights: NDArray[np.float64], marked: float) -> float:
    """The heat that as many peaks exceed as there are marks."""
    if not marked:  # Any threshold above the false peaks would do, however many blooms it lost.
        return _USUAL_THRESHOLD

    def surplus(log_threshold: float) -> float:
        counted = weights @ expit((log_heat - log_threshold) / _SOFTNESS)
        return counted - marked + _USUAL_WEIGHT * (np.log(_USUAL_THRESHOLD) - log_threshold) / 2

    lowest = np.log(2 * LEAST_HEAT)
    return float(np.exp(brentq(surplus, lowest, 3) if surplus(lowest) > 0 else lowest))
