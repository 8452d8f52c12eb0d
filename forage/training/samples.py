"""Drawing labelled places from a picture, so that a few pixels of a rare species are not lost among the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.training.tiles import count_codes


class Places(NamedTuple):
    """Each stands for `weights` places of its class."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]


def draw_places(codes: NDArray[np.uint8], classes: range, density: float, rng: np.random.Generator) -> Places:
    """From each of `classes`, `density` times the square root of its count, or all that there are."""
    flat = np.ascontiguousarray(codes).ravel()
    counts = count_codes(flat, classes.stop)
    wanted = np.minimum(np.ceil(density * np.sqrt(counts)).astype(int), counts)
    drawn = [
        rng.choice(np.flatnonzero(flat == code), wanted[code], replace=False)
        for code in classes
        if counts[code]
    ]
    places = np.concatenate([*drawn, np.empty(0, np.intp)])
    found = flat[places]
    return Places(*np.unravel_index(places, codes.shape), found, counts[found] / wanted[found])


def tempered(codes: NDArray[np.uint8], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weights under which each class counts as the square root of its area: halfway to balanced."""
    return weights / np.sqrt(np.bincount(codes, weights))[codes]
