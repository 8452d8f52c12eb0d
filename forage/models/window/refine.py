"""Refinement: each cell's logits are smoothed with its neighbours', and each pixel's colour places the edges.

The weights are fitted to out-of-fold predictions, so they also calibrate the probabilities.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.features.extract import Spots
from forage.features.palette import EVEN_ODDS, STEPS_PER_LOGIT
from forage.features.pyramid import SPOT_PX
from forage.jit import Scalar, kernel
from forage.models.file import State

Plane = NDArray
"""(rows, columns) of float32."""

FLOWER_TERMS = ("cell", "cells_around", "spot", "spots_around", "spot_colour")
"""Of these, "spot" is the textons' own logit."""
SPOT_STAGE_TERMS = ("spot_stage", "spot_stage_around")
"""They follow ``FLOWER_TERMS`` in a model that has a spot stage."""
SPECIES_TERMS = ("cell", "cells_around")
_SURE_MARGIN = 4
# The weights of a spot's own value at its inner and outer pixels, in bilinear interpolation.
_NEAR, _FAR = np.float32(0.875), np.float32(0.625)


@dataclass(frozen=True)
class Refinement:
    """Two linear mixes of logits, and where each decision falls.

    Attributes
    ----------
    flower_weights
        One for each of ``FLOWER_TERMS``, and of any ``SPOT_STAGE_TERMS``.
    pixel_weight
        Of the pixel's own colour: near 0 where people outlined whole stands, larger for single leaves.
    species_weights
        One for each of ``SPECIES_TERMS``, shared by all species.
    species_offsets
        Added to the calibrated logits when choosing a species.
    thresholds
        For each species, the flower logit that its pixels must exceed.
    spot_species_weight
        Of the spot stage's species logits: large where species mix flower by flower.
    """

    flower_weights: tuple[float, ...]
    pixel_weight: float
    flower_bias: float
    species_weights: tuple[float, ...]
    species_biases: tuple[float, ...]
    species_offsets: tuple[float, ...]
    thresholds: tuple[float, ...]
    spot_species_weight: float = 0.0

    def __post_init__(self) -> None:
        if len(self.species_weights) != len(SPECIES_TERMS):
            raise ValueError("the refinement has the wrong number of weights")
        if not len(self.species_biases) == len(self.species_offsets) == len(self.thresholds) > 0:
            raise ValueError("the refinement has the wrong number of species")

    def state(self) -> dict[str, Any]:
        return {
            "flower_weights": self.flower_weights,
            "pixel_weight": self.pixel_weight,
            "flower_bias": self.flower_bias,
            "species_weights": self.species_weights,
            "species_biases": self.species_biases,
            "species_offsets": self.species_offsets,
            "thresholds": self.thresholds,
            "spot_species_weight": self.spot_species_weight,
        }

    @classmethod
    def from_state(cls, state: State) -> "Refinement":
        return cls(
            flower_weights=state.get("flower_weights", tuple[float, ...]),
            pixel_weight=state.get("pixel_weight", float),
            flower_bias=state.get("flower_bias", float),
            species_weights=state.get("species_weights", tuple[float, ...]),
            species_biases=state.get("species_biases", tuple[float, ...]),
            species_offsets=state.get("species_offsets", tuple[float, ...]),
            thresholds=state.get("thresholds", tuple[float, ...]),
            spot_species_weight=state.get("spot_species_weight", float, 0.0),
        )

    def flower_logit(self, terms: Sequence[NDArray[np.float32]]) -> Plane:
        """Mix the terms. The pixel's own part is still to be added."""
        mixed = np.full(terms[0].shape, self.flower_bias, np.float32)
        for weight, term in zip(self.flower_weights, terms, strict=True):
            cv2.scaleAdd(term, weight, mixed, dst=mixed)
        return mixed

    def species_logits(self, terms: NDArray[np.float32]) -> NDArray[np.float32]:
        """Mix (terms, species, ...). The spot stage's part is still to be added."""
        mixed = np.tensordot(np.array(self.species_weights, np.float32), terms, 1)
        return (mixed.T + np.array(self.species_biases, np.float32)).T


def flower_terms(
    cell_logit: Plane, cell_has_data: NDArray[np.bool_], spots: Spots, stride_px: int
) -> list[Plane]:
    """A plane of spots for each of ``FLOWER_TERMS``."""
    cells_around = _Neighbours(cell_has_data, 3).mean(cell_logit)
    cell = np.where(cell_has_data, cell_logit, cells_around)
    neighbours = _Neighbours(spots.has_data, 5)
    spot, spots_around, evidence = spots.logit, neighbours.mean(spots.logit), spots.evidence
    if not spots.has_data.all():
        # Pixels interpolate between spots, so those just outside the data need a plausible value too.
        spot = np.where(spots.has_data, spot, spots_around)
        evidence = np.where(spots.has_data, evidence, neighbours.mean(evidence))
    cell, cells_around = (to_spots(plane, stride_px, spot.shape) for plane in (cell, cells_around))
    return [cell, cells_around, spot, spots_around, colour_logit(evidence)]


def gate_logit(terms: Sequence[Plane]) -> Plane:
    """From `flower_terms`, the mean of a spot's own logit and its cell's."""
    return cv2.addWeighted(terms[FLOWER_TERMS.index("cell")], 0.5, terms[FLOWER_TERMS.index("spot")], 0.5, 0)


def spot_stage_terms(flower_logit: Plane, has_data: NDArray[np.bool_]) -> list[Plane]:
    """A plane of spots for each of ``SPOT_STAGE_TERMS``."""
    around = _Neighbours(has_data, 3).mean(flower_logit)
    return [flower_logit if has_data.all() else np.where(has_data, flower_logit, around), around]


def spot_species_logits(probability: NDArray[np.float32]) -> NDArray[np.float32]:
    """From the spot stage's (species, ...) probabilities to logits, the best at 0."""
    logits = np.log(probability + np.float32(1e-20))
    return logits - logits.max(axis=0)


def is_unsure(spot_logits: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Where the cells have a say. Elsewhere they could only outvote a lone bloom among another species."""
    return np.count_nonzero(spot_logits > -_SURE_MARGIN, axis=0) > 1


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
        self.weights = weights.astype(np.float32)
        self.ones = np.ones(size, np.float32)
        self.total = np.maximum(self._sum(self.weights), np.float32(1e-20))

    def mean(self, values: Plane) -> Plane:
        return self._sum(values * self.weights) / self.total

    def _sum(self, values: Plane) -> Plane:
        return cv2.sepFilter2D(values, -1, self.ones, self.ones, borderType=cv2.BORDER_CONSTANT)


def classify_pixels(
    margin: NDArray[np.float32],
    spot_codes: NDArray[np.uint8],
    evidence: NDArray[np.uint8],
    weight: float,
    core: tuple[slice, slice],
    no_data: int,
) -> NDArray[np.uint8]:
    """A pixel takes its spot's code if the interpolated `margin` + `weight` * its evidence is above 0."""
    rows, columns = core
    codes = np.empty((rows.stop - rows.start, columns.stop - columns.start), np.uint8)
    _classify(
        margin, spot_codes, evidence, np.float32(weight), rows.start, columns.start, np.uint8(no_data), codes
    )
    return codes


@kernel
def _classify(
    margin: NDArray,
    spot_codes: NDArray,
    evidence: NDArray,
    weight: Scalar,
    top: int,
    left: int,
    no_data: Scalar,
    codes: NDArray,
) -> None:
    spot_rows, spots = margin.shape
    # Two rows of spots at pixel width, since the four rows of pixels between their centres share them.
    upper, lower = np.empty(4 * spots, np.float32), np.empty(4 * spots, np.float32)
    padded, candidate = np.empty(spots + 2, np.float32), np.empty(spots, np.uint32)
    candidates = candidate.view(np.uint8)[left:]
    for row in range(len(codes)):
        y = top + row
        above = (y + 2) // 4 - 1
        if row == 0 or y % 4 == 2:
            _widen(margin[max(above, 0)], padded, upper)
            _widen(margin[min(above + 1, spot_rows - 1)], padded, lower)
        if row == 0 or y % 4 == 0:
            own = spot_codes[y // 4]
            for x in range(spots):
                candidate[x] = own[x] * 0x01010101
        down = np.float32(((y + 2) % 4 + 0.5) / 4)
        first, second, odds, out = upper[left:], lower[left:], evidence[y + 1, left + 1 :], codes[row]
        for x in range(len(out)):
            found = first[x] + down * (second[x] - first[x]) + weight * np.float32(odds[x]) > 0
            code = np.uint8(candidates[x] * found)
            out[x] = code if odds[x] else no_data


@kernel
def _widen(values: NDArray, padded: NDArray, out: NDArray) -> None:
    padded[0], padded[-1] = values[0], values[-1]
    for x in range(len(values)):
        padded[x + 1] = values[x]
    for x in range(len(values)):
        before, here, after = padded[x], padded[x + 1], padded[x + 2]
        out[4 * x] = before + _FAR * (here - before)
        out[4 * x + 1] = before + _NEAR * (here - before)
        out[4 * x + 2] = after + _NEAR * (here - after)
        out[4 * x + 3] = after + _FAR * (here - after)
