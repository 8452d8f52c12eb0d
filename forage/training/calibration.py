"""Fitting the second look to what the stages said about ground that they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression

from forage.classes import GROUND
from forage.features.shape import SPOT_PX
from forage.model.network import softmax
from forage.model.second_look import FLOWER_TERMS, SecondLook, colour_logit, flower_terms, species_terms
from forage.model.stages import Stages
from forage.training.recipe import Recipe
from forage.training.rims import codes_with_rims
from forage.training.samples import draw_places
from forage.training.thresholds import choose_thresholds
from forage.training.tiles import Tile, class_pixels

_PIXELS_PER_FOLD = 50_000


@dataclass(frozen=True)
class Answers:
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
    def joined(cls, parts: Sequence["Answers"]) -> "Answers":
        return cls(
            *(np.concatenate([getattr(part, each.name) for part in parts], axis=-1) for each in fields(cls))
        )


def ask(
    stages: Stages, tiles: Sequence[Tile], taught: NDArray[np.bool_], rng: np.random.Generator
) -> Answers:
    """Run the stages on `tiles`. `taught` says which classes they were fitted to."""
    density = _PIXELS_PER_FOLD / np.sqrt(class_pixels(tiles, len(taught))).sum()
    return Answers.joined([_ask_tile(stages, tile, taught, density, rng) for tile in tiles])


def _ask_tile(
    stages: Stages, tile: Tile, taught: NDArray[np.bool_], density: float, rng: np.random.Generator
) -> Answers:
    survey, stride = stages.survey(*tile.pixels), stages.grid.stride_px
    rows, columns, codes, weights = draw_places(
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
    return Answers(
        np.vstack([flower, colour_logit(survey.evidence[rows + 1, columns + 1])]),
        sampled(species_terms(stages.name_species(survey, has_data), logit, has_data), stride),
        codes,
        weights * tile.weight,
        taught[codes],
        distance[rows // stride, columns // stride],
    )


def unfamiliar_beyond(answers: Answers) -> float:
    """The upper whisker of the held-out distances, as Meyer and Pebesma choose it."""
    lower, upper = np.percentile(answers.distances[answers.taught], [25, 75])
    return max(float(upper + 1.5 * (upper - lower)), 1e-3)


def fit_second_look(answers: Answers, areas: NDArray[np.floating], recipe: Recipe) -> SecondLook:
    """Calibrate both stages and place their decisions. `areas` are each class's labelled pixels."""
    weights = answers.weights * answers.taught
    *flower_weights, pixel_weight, flower_bias = _flower_mix(answers, weights, recipe)
    # The species stage was fitted as if each species had the square root of its area.
    tempering = np.log(np.maximum(areas[1:], 1) / areas[1:].max()) / 2
    species_weights, species_biases = _species_mix(answers, weights, tempering, recipe)
    neutral = (0.0,) * len(tempering)
    look = SecondLook(
        tuple(flower_weights), pixel_weight, flower_bias, species_weights, species_biases, neutral, neutral
    )
    if not recipe.tuned_thresholds:
        return look
    flower = look.flower_logit(answers.flower_terms[:-1]) + pixel_weight * answers.flower_terms[-1]
    return choose_thresholds(
        look, flower, look.species_logits(answers.species_terms), answers.codes, weights, -tempering / 2
    )


def _flower_mix(answers: Answers, weights: NDArray[np.float64], recipe: Recipe) -> list[float]:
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
    answers: Answers, weights: NDArray[np.float64], expected_biases: NDArray[np.float64], recipe: Recipe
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
