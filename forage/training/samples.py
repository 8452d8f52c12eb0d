"""Drawing labelled places, so that a few pixels of a rare species are not lost among the rest."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND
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


def thin_out(
    counts: NDArray[np.integer], sizes: NDArray[np.integer], budget: float, rng: np.random.Generator
) -> list[tuple[int, float]]:
    """Choose pieces of about `budget` in all, given their (pieces, classes) counts. Every class is kept.

    Rare species are favoured, and each index comes with the weight that undoes this.
    """
    if sizes.sum() <= budget:
        return [(index, 1.0) for index in range(len(sizes))]
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    ground_turns = max((counts.shape[1] - 1) / 3, 1)  # Many species mustn't crowd it out.
    chances = ground_turns * shares[:, GROUND] + shares.mean(axis=1) + shares[:, 1:].max(axis=1)
    richest = np.unique(counts.argmax(axis=0)[counts.any(axis=0)])
    budget = max(budget, 1.5 * sizes[richest].sum())
    for _ in range(30):  # What a certain piece can't use goes to the others.
        chances = np.minimum(chances * budget / (chances @ sizes), 1)
        chances[richest] = 1
    # Draws are evenly spaced, so with the plain pieces in one run, they get their due to within one.
    order = np.argsort(counts[:, 1:].any(axis=1), kind="stable")
    taken = np.diff(np.floor(np.cumsum(np.r_[rng.random(), chances[order]]) + 1e-9)) > 0
    return [(index, 1 / chances[index]) for index in np.sort(order[taken]).tolist()]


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
