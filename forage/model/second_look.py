"""The second look: each answer is weighed against its neighbours' and against the pixels themselves.

The weights are fitted on held-out ground, so they also calibrate the probabilities.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.features.palette import EVEN_ODDS, STEPS_PER_LOGIT
from forage.features.shape import SPOT_PX
from forage.features.survey import Spots

Plane = NDArray
"""(rows, columns) of float32."""

FLOWER_TERMS = ("cell", "cells_around", "spot", "spots_around", "spot_colour")
SPECIES_TERMS = ("cell", "cells_around")


@dataclass(frozen=True)
class SecondLook:
    """Two linear mixes of logits, and where each decision falls.

    Attributes
    ----------
    flower_weights
        One for each of ``FLOWER_TERMS``.
    pixel_weight
        Of the pixel's own colour: near 0 where people outlined whole stands, larger for single leaves.
    species_weights
        One for each of ``SPECIES_TERMS``, shared by all species.
    species_offsets
        Added to the calibrated logits when choosing a species.
    thresholds
        For each species, the flower logit that its pixels must exceed.
    """

    flower_weights: tuple[float, ...]
    pixel_weight: float
    flower_bias: float
    species_weights: tuple[float, ...]
    species_biases: tuple[float, ...]
    species_offsets: tuple[float, ...]
    thresholds: tuple[float, ...]

    def __post_init__(self) -> None:
        if (len(self.flower_weights), len(self.species_weights)) != (len(FLOWER_TERMS), len(SPECIES_TERMS)):
            raise ValueError("the second look has the wrong number of weights")
        if not len(self.species_biases) == len(self.species_offsets) == len(self.thresholds) > 0:
            raise ValueError("the second look has the wrong number of species")

    def flower_logit(self, terms: NDArray[np.float32]) -> Plane:
        """Mix (terms, ...). The pixel's own part is still to be added."""
        return np.tensordot(np.array(self.flower_weights, np.float32), terms, 1) + np.float32(
            self.flower_bias
        )

    def species_logits(self, terms: NDArray[np.float32]) -> NDArray[np.float32]:
        """Mix (terms, species, ...)."""
        mixed = np.tensordot(np.array(self.species_weights, np.float32), terms, 1)
        return (mixed.T + np.array(self.species_biases, np.float32)).T


def flower_terms(
    cell_logit: Plane, cell_has_data: NDArray[np.bool_], spots: Spots, stride_px: int
) -> NDArray:
    """(``FLOWER_TERMS``, spot rows, spot columns)"""
    terms = np.empty((len(FLOWER_TERMS), *spots.logit.shape), np.float32)
    around = _Neighbours(cell_has_data.astype(np.float32), 3).mean(cell_logit)
    terms[0] = to_spots(np.where(cell_has_data, cell_logit, around), stride_px, spots.logit.shape)
    terms[1] = to_spots(around, stride_px, spots.logit.shape)
    neighbours = _Neighbours(spots.has_data.astype(np.float32), 5)
    terms[2], terms[3], terms[4] = spots.logit, neighbours.mean(spots.logit), colour_logit(spots.evidence)
    # Pixels interpolate between spots, so those just outside the data need a plausible value too.
    np.copyto(terms[2], terms[3], where=~spots.has_data)
    np.copyto(terms[4], colour_logit(neighbours.mean(spots.evidence)), where=~spots.has_data)
    return terms


def species_terms(logits: NDArray[np.float32], flower_logit: Plane, named: NDArray[np.bool_]) -> NDArray:
    """(``SPECIES_TERMS``, species, rows, columns). A `named` neighbour counts as far as it holds flowers."""
    neighbours = _Neighbours(named / (1 + np.exp(-flower_logit)), 3)
    around = np.array([neighbours.mean(logit) for logit in logits])
    return np.array([np.where(named, logits, around), around])


def colour_logit(evidence: NDArray) -> NDArray[np.float32]:
    return (evidence - np.float32(EVEN_ODDS)) * np.float32(1 / STEPS_PER_LOGIT)


def to_spots(cells: Plane, stride_px: int, shape: tuple[int, ...]) -> Plane:
    """Interpolate between cell centres."""
    spare = cv2.copyMakeBorder(cells, 0, 2, 0, 2, cv2.BORDER_REPLICATE)  # Planes are padded beyond the cells.
    zoom = stride_px / SPOT_PX
    return cv2.resize(spare, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)[: shape[0], : shape[1]]


class _Neighbours:
    """Weighted means over squares of `size`, which are 0 where nothing has weight."""

    def __init__(self, weights: Plane, size: int) -> None:
        self.weights, self.ones = weights, np.ones(size, np.float32)
        self.total = np.maximum(self._sum(weights), np.float32(1e-20))

    def mean(self, values: Plane) -> Plane:
        return self._sum(values * self.weights) / self.total

    def _sum(self, values: Plane) -> Plane:
        return cv2.sepFilter2D(values, -1, self.ones, self.ones, borderType=cv2.BORDER_CONSTANT)
