"""A window model opened up by feature family: Shapley values and permutation importance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from forage.classes import GROUND
from forage.dataset.tiles import class_pixels, sample_pixels
from forage.features.extract import BlockFeatures
from forage.geo.grid import within
from forage.models.inspection import Place, input_groups
from forage.models.window.mlp import Stage, softmax
from forage.models.window.predictor import WindowPredictor
from forage.parallel import in_threads
from forage.training.cross_validation import HeldOut

_COMPARED_CELLS = 150
_LEAST_COMPARED_CELLS = 10


@dataclass(frozen=True)
class Contributions:
    """One stage's log odds for the answer: `elsewhere`, plus what each of the `families` adds, is `here`.

    `compared_with` says which places `elsewhere` is the mean of.
    """

    compared_with: str
    elsewhere: float
    here: float
    families: dict[str, float]


def stage_contributions(
    place: Place, windows: WindowPredictor, code: int, rng: np.random.Generator
) -> dict[str, Contributions]:
    """Each stage is compared with nearby places where it gave another answer, if there are enough."""
    stages, nearby = windows.stages, place.nearby
    survey = stages.extract(*nearby.pixels)
    probability = windows.classify(survey, within(nearby.window, nearby.window)).probability
    has_data, is_flower = survey.pixel_counts > 0, probability[GROUND] < 0.5
    if code == GROUND:
        games = {"flower": (stages.flower, 0, is_flower, "flowers nearby")}
    else:
        games = {"flower": (stages.flower, 1, ~is_flower, "ground nearby")}
        if stages.species:
            is_other = is_flower & (probability[1:].argmax(axis=0) != code - 1)
            games["species"] = stages.species, code - 1, is_other, "other species nearby"

    found, cell = {}, int(np.ravel_multi_index(place.cell_in(nearby.window), has_data.shape))
    for name, (stage, answer, rivals, compared_with) in games.items():
        if np.count_nonzero(rivals & has_data) < _LEAST_COMPARED_CELLS:
            rivals, compared_with = has_data, "everything nearby"
        others = rng.permutation(np.flatnonzero(rivals & has_data))[:_COMPARED_CELLS]
        found[name] = _family_contributions(stage, survey, cell, others, answer, compared_with)
    return found


def _family_contributions(
    stage: Stage, survey: BlockFeatures, cell: int, others: NDArray[np.intp], answer: int, compared_with: str
) -> Contributions:
    """A family that is left out takes its values from the `others` cells. `answer` is a stage's class."""
    of_input = [group.family for group in input_groups(stage, survey)]
    families = list(dict.fromkeys(of_input))
    bits = 1 << np.array([families.index(family) for family in of_input])
    here, elsewhere = survey.matrix(stage.groups, np.array([cell])), survey.matrix(stage.groups, others)
    worth = np.array([
        _log_odds(stage.network(np.where((bits & known)[:, None], here, elsewhere)), answer).mean()
        for known in range(2 ** len(families))
    ])  # fmt: skip
    added = dict(zip(families, shapley_values(worth).tolist(), strict=True))
    return Contributions(compared_with, float(worth[0]), float(worth[-1]), added)


def shapley_values(worth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each player's mean gain over all orders of joining. Bit `i` of an index into `worth` is player `i`.

    >>> shapley_values(np.array([0, 1, 0, 3])).tolist()
    [2.0, 1.0]
    """
    players, teams = len(worth).bit_length() - 1, np.arange(len(worth))
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = []
    for bit in 1 << np.arange(players):
        without = teams[teams & bit == 0]
        values.append(chances[np.bitwise_count(without)] @ (worth[without | bit] - worth[without]))
    return np.array(values)


def _log_odds(logits: NDArray[np.float32], answer: int) -> NDArray[np.float64]:
    """A single logit is that of class 1 against class 0."""
    both = (np.vstack([0 * logits, logits]) if len(logits) == 1 else logits).astype(np.float64)
    return both[answer] - np.logaddexp.reduce(np.delete(both, answer, axis=0))


_PLACES_PER_FOLD = 12_000
_SHUFFLES = 2


@dataclass(frozen=True)
class Importance:
    """What a stage loses without one family (at all scales) or one scale (of all families).

    Attributes
    ----------
    stage
        One of ``QUESTIONS``.
    by
        "family" or "scale", which `name` is one of.
    fold_losses
        The fall in average precision, in each fold that could measure it.
    """

    stage: str
    by: str
    name: str
    loss: float
    fold_losses: tuple[float, ...]


class _Sample(NamedTuple):
    inputs: NDArray[np.float32]
    targets: NDArray[np.intp]
    weights: NDArray[np.float64]


def permutation_importance(folds: Sequence[HeldOut], seed: int, threads: int) -> list[Importance]:
    """The largest loss first."""
    jobs = list(zip(folds, np.random.default_rng(seed).spawn(len(folds)), strict=True))
    by_fold = in_threads(lambda job: dict(_fold_losses(*job)), jobs, threads, "Weighing the features")
    found = []
    for key in dict.fromkeys(key for losses in by_fold for key in losses):
        stage, by, name = key
        losses = tuple(each[key] for each in by_fold if key in each)
        found.append(Importance(stage, by, name, float(np.mean(losses)), losses))
    return sorted(found, key=lambda importance: -importance.loss)


def _fold_losses(fold: HeldOut, rng: np.random.Generator) -> Iterator[tuple[tuple[str, str, str], float]]:
    stages = fold.predictor.stages
    asked = {"flower": stages.flower} | ({"species": stages.species} if stages.species else {})
    classes = range(stages.species_count + 1)
    density = _PLACES_PER_FOLD / np.sqrt(class_pixels(fold.tiles, len(classes))).sum()
    parts: dict[str, list[_Sample]] = {name: [] for name in asked}
    for tile in fold.tiles:
        survey, places = stages.extract(*tile.pixels), sample_pixels(tile.codes, classes, density, rng)
        cells, is_flower = survey.cells_at(places.rows, places.columns), places.codes != GROUND
        for name, stage in asked.items():
            used, targets = (slice(None), is_flower) if name == "flower" else (is_flower, places.codes - 1)
            inputs = survey.matrix(stage.groups, cells[used])
            parts[name].append(
                _Sample(inputs, targets[used].astype(np.intp), tile.weight * places.weights[used])
            )

    for name, stage in asked.items():
        sample = _Sample(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts[name], strict=True)))
        if len(set(sample.targets)) < 2:
            continue
        groups, whole = input_groups(stage, survey), _average_precision(stage, sample)
        for by in ("family", "scale"):
            of_input = np.array([getattr(group, by) for group in groups])
            for part in dict.fromkeys(of_input.tolist()):
                scores = [
                    _average_precision(stage, _shuffled(sample, of_input == part, rng))
                    for _ in range(_SHUFFLES)
                ]
                yield (name, by, part), whole - float(np.mean(scores))


def _shuffled(sample: _Sample, rows: NDArray[np.bool_], rng: np.random.Generator) -> _Sample:
    """Some inputs come from other places, drawn by area. They stay together, and so stay plausible."""
    donors = rng.choice(len(sample.weights), len(sample.weights), p=sample.weights / sample.weights.sum())
    inputs = sample.inputs.copy()
    inputs[rows] = inputs[rows][:, donors]
    return sample._replace(inputs=inputs)


def _average_precision(stage: Stage, sample: _Sample) -> float:
    """Of flowers, or the mean over the species that are there."""
    logits = stage.network(sample.inputs).astype(np.float64)
    ranked = {1: logits[0]} if len(logits) == 1 else dict(enumerate(softmax(logits)))
    scores = [
        average_precision_score(sample.targets == target, values, sample_weight=sample.weights)
        for target, values in ranked.items()
        if target in sample.targets
    ]
    return float(np.mean(scores))
