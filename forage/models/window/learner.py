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
from forage.models.window.fit import Settings
from forage.models.window.mlp import softmax
from forage.models.window.predictor import Stages
from forage.models.window.refine import FLOWER_TERMS, Refinement, colour_logit, flower_terms, species_terms

# The ground just outside an outlined plant, where blanks are unknown.
#
# Sparse labels hold plants, and ground far from any. Calibrated on those alone, a model never learns where a
# plant ends, and maps it up to twice too large. But an outline says where it ends, if it is one: a box, a
# point
# or a polygon inside a stand is not.


_RIM_PX = 20
_MAX_LIKENESS = 0.6
"""A shape is an outline if its rim looks at most this much as plant-like as its inside."""


def codes_with_rims(tile: Tile, spots: Spots) -> NDArray[np.uint8]:
    """The tile's codes, with the blank rims of outlined plants as ground."""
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


_THRESHOLDS = np.arange(-6, 4, 0.125)
_OFFSET_STEPS = np.arange(-2, 2.1, 0.25)
_AREA_PENALTY = 0.1
"""The share of its IoU that a species forfeits for being mapped e times too large or too small."""
_DRIFT_PENALTY = 0.02
"""A decision leaves its usual place only for a clear gain, since a few plants can mislead."""


def choose_thresholds(
    look: Refinement,
    flower_logit: NDArray[np.floating],
    species_logits: NDArray[np.floating],
    codes: NDArray[np.uint8],
    weights: NDArray[np.float64],
    usual_offsets: NDArray[np.float64],
) -> Refinement:
    """Give `look` the offsets and thresholds with the best mean IoU at unbiased areas, on weighted pixels."""
    count = len(usual_offsets)
    areas = np.bincount(codes, weights, count + 1)[1:]
    could_be = flower_logit > _THRESHOLDS[0]
    level = np.searchsorted(_THRESHOLDS, flower_logit[could_be]) - 1
    logits, truth, weights = species_logits[:, could_be], codes[could_be].astype(int) - 1, weights[could_be]

    def merits(chosen: NDArray[np.intp]) -> NDArray[np.float64]:
        """(species, thresholds)"""
        mapped, right = (
            np.bincount(chosen * len(_THRESHOLDS) + level, counted, count * len(_THRESHOLDS))
            .reshape(count, -1)[:, ::-1].cumsum(axis=1)[:, ::-1]
            for counted in (weights, weights * (chosen == truth))
        )  # fmt: skip
        iou = right / np.maximum(mapped + areas[:, None] - right, 1)
        bias = np.abs(np.log((mapped + 1) / (areas[:, None] + 1)))
        return iou * (1 - _AREA_PENALTY * bias) - _DRIFT_PENALTY * _THRESHOLDS**2

    offsets = usual_offsets.copy()
    for species in np.tile(np.flatnonzero(areas), 2 * (count > 1)):
        others = np.where(np.arange(count)[:, None] == species, -np.inf, logits + offsets[:, None])
        rival, lead = others.argmax(axis=0), others.max(axis=0) - logits[species] - usual_offsets[species]
        gains = [merits(np.where(step > lead, species, rival)).max(axis=1).sum() for step in _OFFSET_STEPS]
        offsets[species] = (
            usual_offsets[species] + _OFFSET_STEPS[np.argmax(gains - _DRIFT_PENALTY * _OFFSET_STEPS**2)]
        )
    thresholds = _THRESHOLDS[merits((logits + offsets[:, None]).argmax(axis=0)).argmax(axis=1)]
    return replace(look, species_offsets=tuple(offsets.tolist()), thresholds=tuple(thresholds.tolist()))


_PIXELS_PER_FOLD = 50_000


@dataclass(frozen=True)
class LogitSample:
    """What the stages said at a sample of labelled pixels, along each array's last axis.

    Attributes
    ----------
    flower_terms
        ``FLOWER_TERMS``, then the pixel's own colour.
    species_terms
        (``SPECIES_TERMS``, species, pixels)
    weights
        How many pixels each stands for.
    taught
        Whether the stages had been shown the pixel's class at all.
    distances
        To the nearest prototype of the training data.
    """

    flower_terms: NDArray[np.float32]
    species_terms: NDArray[np.float32]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]
    taught: NDArray[np.bool_]
    distances: NDArray[np.float32]

    @classmethod
    def joined(cls, parts: Sequence["LogitSample"]) -> "LogitSample":
        return cls(
            *(np.concatenate([getattr(part, each.name) for part in parts], axis=-1) for each in fields(cls))
        )


def sample_logits(
    stages: Stages, tiles: Sequence[Tile], taught: NDArray[np.bool_], rng: np.random.Generator
) -> LogitSample:
    """Run the stages on `tiles`. `taught` says which classes they were fitted to."""
    density = _PIXELS_PER_FOLD / np.sqrt(class_pixels(tiles, len(taught))).sum()
    return LogitSample.joined([_ask_tile(stages, tile, taught, density, rng) for tile in tiles])


def _ask_tile(
    stages: Stages, tile: Tile, taught: NDArray[np.bool_], density: float, rng: np.random.Generator
) -> LogitSample:
    survey, stride = stages.survey(*tile.pixels), stages.grid.stride_px
    rows, columns, codes, weights = sample_pixels(
        codes_with_rims(tile, survey.spots), range(len(taught)), density, rng
    )

    def sampled(planes: NDArray[np.float32], size_px: int) -> NDArray[np.float32]:
        where = (np.array([rows, columns]) + 0.5) / size_px - 0.5
        values = [
            map_coordinates(plane, where, order=1, mode="nearest")
            for plane in planes.reshape(-1, *planes.shape[-2:])
        ]
        return np.reshape(values, (*planes.shape[:-2], -1))

    has_data = survey.pixel_counts > 0
    logit, distance = stages.find_flowers(survey, has_data)
    flower = sampled(flower_terms(logit, has_data, survey.spots, stride), SPOT_PX)
    return LogitSample(
        np.vstack([flower, colour_logit(survey.evidence[rows + 1, columns + 1])]),
        sampled(species_terms(stages.name_species(survey, has_data), logit, has_data), stride),
        codes,
        weights * tile.weight,
        taught[codes],
        distance[rows // stride, columns // stride],
    )


def unfamiliar_beyond(answers: LogitSample) -> float:
    """The upper whisker of the held-out distances, as Meyer and Pebesma choose it."""
    lower, upper = np.percentile(answers.distances[answers.taught], [25, 75])
    return max(float(upper + 1.5 * (upper - lower)), 1e-3)


def fit_refinement(answers: LogitSample, areas: NDArray[np.floating], recipe: Settings) -> Refinement:
    """Calibrate both stages and place their decisions. `areas` are each class's labelled pixels."""
    weights = answers.weights * answers.taught
    *flower_weights, pixel_weight, flower_bias = _flower_mix(answers, weights, recipe)
    # The species stage was fitted as if each species had the square root of its area.
    tempering = np.log(np.maximum(areas[1:], 1) / areas[1:].max()) / 2
    species_weights, species_biases = _species_mix(answers, weights, tempering, recipe)
    neutral = (0.0,) * len(tempering)
    look = Refinement(
        tuple(flower_weights), pixel_weight, flower_bias, species_weights, species_biases, neutral, neutral
    )
    if not recipe.tuned_thresholds:
        return look
    flower = look.flower_logit(answers.flower_terms[:-1]) + pixel_weight * answers.flower_terms[-1]
    return choose_thresholds(
        look, flower, look.species_logits(answers.species_terms), answers.codes, weights, -tempering / 2
    )


def _flower_mix(answers: LogitSample, weights: NDArray[np.float64], recipe: Settings) -> list[float]:
    """A weight for each term, then the bias."""
    used = np.array([
        (recipe.second_look or not name.endswith("around"))
        and (recipe.pixel_edges or name.startswith("cell"))
        for name in (*FLOWER_TERMS, "pixel")
    ])  # fmt: skip
    is_flower, mix = answers.codes != GROUND, np.zeros(len(used) + 1)
    if not (weights[is_flower].any() and weights[~is_flower].any()):
        mix[0] = 1
        return mix.tolist()
    # Neighbouring pixels are far from independent, so they are penalised as if they were a thousand.
    fitted = LogisticRegression(max_iter=500)
    fitted.fit(answers.flower_terms[used].T.astype(np.float64), is_flower, 1000 * weights / weights.sum())
    mix[:-1][used], mix[-1] = fitted.coef_[0], fitted.intercept_[0]
    return mix.tolist()


def _species_mix(
    answers: LogitSample, weights: NDArray[np.float64], expected_biases: NDArray[np.float64], recipe: Settings
) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Weights shared by all species, so that one without held-out plants is treated like the others."""
    flowers = np.flatnonzero((answers.codes != GROUND) & (weights > 0))
    terms, truth = answers.species_terms[..., flowers].astype(np.float64), answers.codes[flowers] - 1
    shares, is_true = weights[flowers] / weights[flowers].sum(), np.arange(terms.shape[1])[:, None] == truth
    expected = np.r_[1, 0, expected_biases]
    # Without held-out plants, a species' bias could only fall. It stays where it is.
    free = [
        (None, None) if seen else (bias, bias)
        for seen, bias in zip(is_true.any(axis=1), expected_biases, strict=True)
    ]

    def loss(mix: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        probability = softmax(np.tensordot(mix[:2], terms, 1) + mix[2:, None])
        error, drift = (probability - is_true) * shares, 1e-3 * (mix - expected)
        surprise = -shares @ np.log(probability[truth, np.arange(len(truth))] + 1e-12)
        return surprise + drift @ (mix - expected) / 2, np.r_[
            np.tensordot(terms, error, 2), error.sum(axis=1)
        ] + drift

    limits = [(0.25, 3), (0, 3 * recipe.second_look), *free]
    mix = minimize(loss, expected, jac=True, bounds=limits).x.tolist()
    return tuple(mix[:2]), tuple(mix[2:])
