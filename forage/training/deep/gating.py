"""How sure the window model must be before it may keep ground from the network."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.mapping.workers import in_threads
from forage.model.deep_predictor import DeepPredictor
from forage.model.gate import in_pixels
from forage.scoring import Confusion
from forage.training.tiles import Tile

UNTESTED = 0.02
"""The limit where no ground could be held out."""
_LIMITS = (0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.0)
_LEAST_KEPT = 0.995


def choose_gate(
    predictor: DeepPredictor, held_out: Sequence[Tile], classes: Sequence[str], threads: int
) -> tuple[float, Confusion]:
    """The highest `plain_below` that keeps nearly all the network finds of each species, and its counts."""

    def count(tile: Tile) -> NDArray[np.float64]:
        first = predictor.windows.predict(*tile.pixels)
        everywhere, found = replace(predictor, plain_below=0.0).predict(*tile.pixels).species, []
        for limit in _LIMITS:
            species = np.full_like(everywhere, GROUND)
            for cells in replace(predictor, plain_below=limit).pieces(first):
                box = in_pixels(cells, predictor.stride_px)
                species[box] = everywhere[box]
            found.append(tile.weight * Confusion.from_codes(classes, tile.codes, species).counts)
        return np.array(found)

    counts = np.rint(sum(in_threads(count, held_out, threads, "Validating"))).astype(np.int64)
    right = counts.diagonal(axis1=1, axis2=2)[:, 1:]
    chosen = (right >= _LEAST_KEPT * right[-1]).all(axis=1).argmax()
    return _LIMITS[chosen], Confusion(tuple(classes), counts[chosen])
