"""Drawing labelled places, so that a few pixels of a rare species are not lost among the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.features.shape import SPOT_PX
from forage.imagery import count_classes


class Places(NamedTuple):
    """Each stands for `weights` places of its class."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]


def draw_places(codes: NDArray[np.uint8], classes: range, density: float, rng: np.random.Generator) -> Places:
    """From each of `classes`, `density` times the square root of its count, or all that there are."""
    flat = np.ascontiguousarray(codes).ravel()
    counts = count_classes(flat, classes.stop)
    wanted = np.minimum(np.ceil(density * np.sqrt(counts)).astype(int), counts)
    drawn = [
        rng.choice(np.flatnonzero(flat == code), wanted[code], replace=False)
        for code in classes
        if counts[code]
    ]
    places = np.concatenate([*drawn, np.empty(0, np.intp)])
    found = flat[places]
    rows, columns = np.unravel_index(places, codes.shape)
    return Places(rows, columns, found, counts[found] / wanted[found])


def draw_spots(codes: NDArray[np.uint8], classes: range, density: float, rng: np.random.Generator) -> Places:
    """As `draw_places`, among the pixels at the centres of spots."""
    centre = SPOT_PX // 2
    places = draw_places(codes[centre::SPOT_PX, centre::SPOT_PX], classes, density, rng)
    return places._replace(rows=places.rows * SPOT_PX + centre, columns=places.columns * SPOT_PX + centre)


class Samples:
    """Inputs and classes, gathered view by view."""

    def __init__(self) -> None:
        self._parts: list[tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float64]]] = []

    def add(self, inputs: NDArray[np.float32], places: Places) -> None:
        self._parts.append((np.ascontiguousarray(inputs), places.codes, places.weights))

    def tempered(self) -> tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float64]]:
        """Hand over the inputs, classes and weights.

        Each class counts as the square root of its area: halfway to balanced. Within a class all samples
        count alike, so that a lone small plant isn't drowned by a large stand.
        """
        inputs, codes, weights = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        return inputs, codes, np.sqrt(np.bincount(codes, weights))[codes] / np.bincount(codes)[codes]
