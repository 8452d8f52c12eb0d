"""Precision-recall and calibration of the probability layer, on held-out ground."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.diagnostics.trial import TileMap

_LEVELS = 200
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class SpeciesCurves:
    """One species' probabilities against its labels. Each labelled pixel has its cell's probability.

    Attributes
    ----------
    precision, recall
        As the threshold falls from 1 to 0.
    promised, found, pixels
        For each tenth of the range that has any pixels: the mean probability, the share that is labelled as
        the species, and how many there are.
    calibration_error
        The gaps between `promised` and `found`, in pixels, as a share of the species' promised and labelled
        area together. 0 is perfect, and 1 the worst.
    """

    species: str
    average_precision: float
    calibration_error: float
    precision: tuple[float, ...]
    recall: tuple[float, ...]
    promised: tuple[float, ...]
    found: tuple[float, ...]
    pixels: tuple[int, ...]


def species_curves(maps: Sequence[TileMap], classes: Sequence[str]) -> list[SpeciesCurves]:
    """Of each species that has held-out labels."""
    totals = np.zeros((len(classes), 3, _LEVELS))
    for each in maps:
        counts = each.labelled_in_cells()
        known = counts.any(axis=0)
        labelled = counts.sum(axis=0)[known]
        for code in range(1, len(classes)):
            probability = each.layers.probability[code][known]
            level = np.minimum((probability * _LEVELS).astype(int), _LEVELS - 1)
            for row, weights in enumerate([labelled, counts[code][known], labelled * probability]):
                totals[code, row] += np.bincount(level, weights, _LEVELS)
    return [_curves(name, *total) for name, total in zip(classes, totals, strict=True) if total[1].any()]


def _curves(species: str, pixels: NDArray, hits: NDArray, promised: NDArray) -> SpeciesCurves:
    falling = np.flatnonzero(pixels)[::-1]
    precision, recall = hits[falling].cumsum() / pixels[falling].cumsum(), hits[falling].cumsum() / hits.sum()
    average_precision = precision @ np.diff(recall, prepend=0)

    tenths = np.array([pixels, hits, promised]).reshape(3, _CALIBRATION_BINS, -1).sum(axis=2)
    pixels, hits, promised = tenths[:, tenths[0] > 0]
    error = np.abs(promised - hits).sum() / (promised + hits).sum()
    series = precision, recall, promised / pixels, hits / pixels, np.rint(pixels).astype(int)
    return SpeciesCurves(
        species, float(average_precision), float(error), *(tuple(each.tolist()) for each in series)
    )
