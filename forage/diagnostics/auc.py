"""The area under the ROC curve, with a bound that knows that neighbouring plants are alike."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 200


class Auc(NamedTuple):
    """The chance that a score ranks a member above a non-member. 0.5 is a coin toss.

    `low` is its 5th percentile when the blocks are drawn anew.
    """

    value: float
    low: float


def auc(truth: NDArray[np.bool_], scores: NDArray, blocks: NDArray[np.intp], rng: np.random.Generator) -> Auc:
    levels, blocks = (np.unique(values, return_inverse=True)[1] for values in (scores, blocks))

    def area(weights: NDArray) -> float:
        members, others = np.bincount(levels, weights * truth), np.bincount(levels, weights * ~truth)
        pairs = members.sum() * others.sum()
        return float(members @ (others.cumsum() - others / 2) / pairs) if pairs else np.nan

    count = blocks.max() + 1
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    low = np.nanpercentile([area(draw[blocks]) for draw in draws], 5)
    return Auc(area(np.ones(len(truth))), float(low))


def numbered(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """
    >>> numbered("abca").tolist()
    [0, 1, 2, 0]
    """
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)
