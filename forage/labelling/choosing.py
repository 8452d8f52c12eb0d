"""Which places to label next."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from forage.labelling.survey import Look


def choose(looks: Sequence[Look], taken: Sequence[bool], count: int) -> list[int]:
    """The positions of up to `count` places that aren't `taken`, the most useful first.

    Each pick is the place that brings the others nearest to a labelled place, so a kind of ground gets one
    chip before any gets two, and a lone oddity waits its turn. With a model, places count for more the more
    uncertain and unfamiliar it finds them.
    """
    distances = _distances([look.colours for look in looks])
    need = np.ones(len(looks))
    if looks[0].species is not None:
        distances += _distances([look.species for look in looks])
        uncertainty = np.array([look.uncertainty for look in looks], float)
        need = _relative(uncertainty) + np.array([look.unfamiliar_share for look in looks], float)

    free = ~np.array(taken, bool)
    nearest = distances[~free].min(axis=0, initial=distances.max())
    chosen: list[int] = []
    while free.any() and len(chosen) < count:
        gain = need * (np.maximum(nearest - distances, 0) @ need)
        pick = int(np.lexsort((-need, -gain, ~free))[0])
        chosen.append(pick)
        free[pick] = False
        nearest = np.minimum(nearest, distances[pick])
    return chosen


def _distances(descriptions: Sequence[np.ndarray | None]) -> NDArray[np.float64]:
    """Squared, so that a kind of place far from all labelled ones outweighs many small differences."""
    distances = cdist(descriptions, descriptions, "sqeuclidean")
    return distances / (distances.mean() or 1)


def _relative(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values / values.max() if values.max() > 0 else np.ones_like(values)
