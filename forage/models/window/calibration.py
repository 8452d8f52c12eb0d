"""Calibration of the window model on out-of-fold predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from forage.classes import GROUND, UNKNOWN
from forage.dataset.tiles import Tile, class_pixels, sample_pixels
from forage.features.extract import Spots
from forage.features.pyramid import SPOT_PX
from forage.models.window.mlp import softmax
from forage.models.window.predictor import Stages
from forage.models.window.refine import (
    Refinement,
    colour_logit,
    is_unsure,
    species_terms,
    spot_species_logits,
)

_RIM_PX = 20
_MAX_LIKENESS = 0.6
"""A shape is an outline if its rim looks at most this much as plant-like as its inside."""


_THRESHOLDS = np.arange(-6, 4, 0.125)
_OFFSET_STEPS = np.arange(-2, 2.1, 0.25)
_AREA_PENALTY = 0.1
"""The share of its IoU that a species forfeits for being mapped e times too large or too small."""
_DRIFT_PENALTY = 0.02
"""A decision leaves its usual place only for a clear gain, since a few plants can mislead."""
_USEFUL_GAIN = 0.02
"""In cross-entropy, for each pixel of the rarest species."""
_PIXELS_PER_FOLD = 50_000


def codes_with_rims(tile: Tile, spots: Spots) -> NDArray[np.uint8]:
    """The tile's codes, with the blank rims of outlined plants as ground.

    Sparse labels hold plants, and ground far from any. Calibrated on those alone, a model never learns where
    a plant ends, and maps it up to twice too large. An outline says where, unless it lies inside a stand.
    """
    unknown = tile.codes == UNKNOWN
    plant = (tile.codes != GROUND) & ~unknown
    if tile.labels.complete or not plant.any() or not unknown.any():
        return tile.codes
    distance, nearest = cv2.distanceTransformWithLabels((~plant).view(np.uint8), cv2.DIST_L2, 3)
    rim = (distance <= _RIM_PX) & unknown & tile.blanks & tile.valid

    def likeness(where: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows, columns = np.nonzero(where)
        chance = expit(spots.logit[rows // SPOT_PX, columns // SPOT_PX])
        total, count = (np.bincount(nearest[where], each, nearest.max() + 1) for each in (chance, None))
        return total / np.maximum(count, 1)

    outlined = likeness(rim) < _MAX_LIKENESS * likeness(plant)
    return np.where(rim & outlined[nearest], np.uint8(GROUND), tile.codes)


def choose_thresholds(
    refinement: Refinement,
    flower_logit: NDArray[np.floating],
    species_logits: NDArray[np.floating],
    codes: NDArray[np.uint8],
    weights: NDArray[np.float64],
    usual_offsets: NDArray[np.float64],
) -> Refinement:
    """Give `refinement` the offsets and thresholds with the best mean IoU at unbiased areas.

    The likeliest class at each pixel would all but erase a rare species.
    """
    count = len(usual_offsets)
    areas = np.bincount(codes, weights, count + 1)[1:]
    could_be = flower_logit > _THRESHOLDS[0]
    level = np.searchsorted(_THRESHOLDS, flower_logit[could_be]) - 1
    logits = species_logits[:, could_be]
    truth = codes[could_be].astype(int) - 1
    weights = weights[could_be]

    def above_thresholds(chosen: NDArray[np.intp], weights: NDArray[np.float64]) -> NDArray[np.float64]:
        histogram = np.bincount(chosen * len(_THRESHOLDS) + level, weights, count * len(_THRESHOLDS))
        return histogram.reshape(count, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]

    def merits(chosen: NDArray[np.intp]) -> NDArray[np.float64]:
        """(species, thresholds) penalised IoU, if each pixel that passes is of its `chosen` species."""
        mapped = above_thresholds(chosen, weights)
        right = above_thresholds(chosen, weights * (chosen == truth))
        iou = right / np.maximum(mapped + areas[:, None] - right, 1)
        bias = np.abs(np.log((mapped + 1) / (areas[:, None] + 1)))
        return iou * (1 - _AREA_PENALTY * bias) - _DRIFT_PENALTY * _THRESHOLDS**2

    offsets = usual_offsets.copy()
    rounds = 2 if count > 1 else 0  # Of coordinate ascent.
    for species in np.tile(np.flatnonzero(areas), rounds):
        others = np.where(np.arange(count)[:, None] == species, -np.inf, logits + offsets[:, None])
        rival = others.argmax(axis=0)
        lead = others.max(axis=0) - logits[species] - usual_offsets[species]
        gains = [merits(np.where(step > lead, species, rival)).max(axis=1).sum() for step in _OFFSET_STEPS]
        offsets[species] = (
            usual_offsets[species] + _OFFSET_STEPS[np.argmax(gains - _DRIFT_PENALTY * _OFFSET_STEPS**2)]
        )
    thresholds = _THRESHOLDS[merits((logits + offsets[:, None]).argmax(axis=0)).argmax(axis=1)]
    return replace(refinement, species_offsets=tuple(offsets.tolist()), thresholds=tuple(thresholds.tolist()))


@dataclass(frozen=True)
class LogitSample:
    """The stages' logits at a sample of labelled pixels, along each array's last axis.

    Attributes
    ----------
    flower_terms
        ``FLOWER_TERMS`` and ``SPOT_STAGE_TERMS``, then the pixel's own colour.
    species_terms
        (terms, species, pixels) ``SPECIES_TERMS``, then the spot stage's logits.
    weights
        How many pixels each stands for.
    in_training
        Whether the stages had been shown the pixel's class at all.
    distances
        To the nearest prototype of the training data.
    """

    flower_terms: NDArray[np.float32]
    species_terms: NDArray[np.float32]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]
    in_training: NDArray[np.bool_]
    distances: NDArray[np.float32]

    @classmethod
    def joined(cls, parts: Sequence["LogitSample"]) -> "LogitSample":
        return cls(
            *(np.concatenate([getattr(part, each.name) for part in parts], axis=-1) for each in fields(cls))
        )

    def drawn_towards(self, areas: NDArray[np.floating]) -> "LogitSample":
        """With each class's share of the weight a quarter of the way, by ratio, to its share of `areas`."""
        own = np.bincount(self.codes, self.weights, len(areas))
        factors = ((areas + 1) / areas.sum() * own.sum() / np.maximum(own, 1)) ** 0.25
        return replace(self, weights=self.weights * factors[self.codes])


def sample_logits(
    stages: Stages, tiles: Sequence[Tile], in_training: NDArray[np.bool_], rng: np.random.Generator
) -> LogitSample:
    """Run the stages on `tiles`. `in_training` says which classes they were fitted to."""
    density = _PIXELS_PER_FOLD / np.sqrt(class_pixels(tiles, len(in_training))).sum()
    return LogitSample.joined([_sample_tile(stages, tile, in_training, density, rng) for tile in tiles])


def _sample_tile(
    stages: Stages, tile: Tile, in_training: NDArray[np.bool_], density: float, rng: np.random.Generator
) -> LogitSample:
    features = stages.extract(*tile.pixels)
    stride = stages.grid.stride_px
    rows, columns, codes, weights = sample_pixels(
        codes_with_rims(tile, features.spots), range(len(in_training)), density, rng
    )

    def sampled(planes: NDArray[np.float32], size_px: int) -> NDArray[np.float32]:
        where = (np.array([rows, columns]) + 0.5) / size_px - 0.5
        values = [
            map_coordinates(plane, where, order=1, mode="nearest")
            for plane in planes.reshape(-1, *planes.shape[-2:])
        ]
        return np.reshape(values, (*planes.shape[:-2], -1))

    has_data = features.pixel_counts > 0
    logit, distance = stages.flower_logits(features, has_data)
    terms, spots = stages.flower_terms(features, logit)
    assert spots, "Stages are fitted with a spot stage."
    pixel_colour = colour_logit(features.evidence[rows + 1, columns + 1])
    by_cell = sampled(species_terms(stages.species_logits(features, has_data), logit, has_data), stride)
    by_spot = spot_species_logits(spots.species[:, rows // SPOT_PX, columns // SPOT_PX])
    return LogitSample(
        flower_terms=np.vstack([sampled(np.array(terms), SPOT_PX), pixel_colour]),
        species_terms=np.vstack([by_cell * is_unsure(by_spot), by_spot[None]]),
        codes=codes,
        weights=weights * tile.weight,
        in_training=in_training[codes],
        distances=distance[rows // stride, columns // stride],
    )


def novelty_limit(sample: LogitSample) -> float:
    """The upper whisker of the held-out distances, as Meyer and Pebesma choose it."""
    lower, upper = np.percentile(sample.distances[sample.in_training], [25, 75])
    return max(float(upper + 1.5 * (upper - lower)), 1e-3)


def fit_refinement(sample: LogitSample, areas: NDArray[np.floating]) -> Refinement:
    """Calibrate both stages and place their decisions. `areas` are each class's labelled pixels."""
    weights = sample.weights * sample.in_training
    *flower_weights, pixel_weight, flower_bias = _flower_mix(sample, weights)
    # The species stage was fitted as if each species had the square root of its area.
    tempering = np.log(np.maximum(areas[1:], 1) / areas[1:].max()) / 2
    (*species_weights, spot_species_weight), species_biases = _species_mix(sample, weights, tempering)
    neutral = (0.0,) * len(tempering)
    refinement = Refinement(
        flower_weights=tuple(flower_weights),
        pixel_weight=pixel_weight,
        flower_bias=flower_bias,
        species_weights=tuple(species_weights),
        species_biases=species_biases,
        species_offsets=neutral,
        thresholds=neutral,
        spot_species_weight=spot_species_weight,
    )
    flower = np.r_[flower_weights, pixel_weight] @ sample.flower_terms + flower_bias
    species = refinement.species_logits(sample.species_terms[:-1])
    species += spot_species_weight * sample.species_terms[-1]
    return choose_thresholds(refinement, flower, species, sample.codes, weights, -tempering / 2)


def _flower_mix(sample: LogitSample, weights: NDArray[np.float64]) -> list[float]:
    """A weight for each term, then the bias."""
    is_flower = sample.codes != GROUND
    if not (weights[is_flower].any() and weights[~is_flower].any()):
        return [1.0] + [0.0] * len(sample.flower_terms)
    # Neighbouring pixels are far from independent, so they are penalised as if they were a thousand.
    fitted = LogisticRegression(max_iter=500)
    fitted.fit(sample.flower_terms.T.astype(np.float64), is_flower, 1000 * weights / weights.sum())
    return [*fitted.coef_[0].tolist(), float(fitted.intercept_[0])]


def _species_mix(
    sample: LogitSample, weights: NDArray[np.float64], expected_biases: NDArray[np.float64]
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Weights shared by all species, so that one without held-out plants is treated like the others."""
    flowers = np.flatnonzero((sample.codes != GROUND) & (weights > 0))
    terms = sample.species_terms[..., flowers].astype(np.float64)
    truth = sample.codes[flowers] - 1
    shares = weights[flowers] / weights[flowers].sum()
    is_true = np.arange(terms.shape[1])[:, None] == truth
    expected = np.r_[0.2, 0, 0.8, expected_biases]
    count = len(terms)
    # Without held-out plants, a species' bias could only fall. It stays where it is.
    free = [
        (None, None) if seen else (bias, bias)
        for seen, bias in zip(is_true.any(axis=1), expected_biases, strict=True)
    ]

    def loss(mix: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        probability = softmax(np.tensordot(mix[:count], terms, 1) + mix[count:, None])
        error = (probability - is_true) * shares
        drift = 1e-3 * (mix - expected)
        cross_entropy = -shares @ np.log(probability[truth, np.arange(len(truth))] + 1e-12)
        gradient = np.r_[np.tensordot(terms, error, 2), error.sum(axis=1)] + drift
        return cross_entropy + drift @ (mix - expected) / 2, gradient

    limits = [(0, 3), (0, 3), (0.25, 3), *free]
    with_cells = minimize(loss, expected, jac=True, bounds=limits)
    spots_alone = minimize(loss, expected, jac=True, bounds=[(0, 0), (0, 0), *limits[2:]])
    # The species stage takes a sixth of mapping's time, which is saved where each spot's colour says it all.
    rarest = (is_true @ shares)[is_true.any(axis=1)].min(initial=1)
    mix = (with_cells if spots_alone.fun - with_cells.fun > _USEFUL_GAIN * rarest else spots_alone).x.tolist()
    return tuple(mix[:count]), tuple(mix[count:])
