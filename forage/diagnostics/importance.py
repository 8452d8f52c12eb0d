"""Permutation importance: what each stage loses on held-out ground when some features are shuffled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score

from forage.classes import GROUND
from forage.diagnostics.features import input_groups
from forage.mapping.workers import in_threads
from forage.model.network import Stage, softmax
from forage.training.samples import draw_places
from forage.training.study import HeldOut
from forage.training.tiles import class_pixels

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
        survey, places = stages.survey(*tile.pixels), draw_places(tile.codes, classes, density, rng)
        cells, is_flower = survey.cells_at(places.rows, places.columns), places.codes != GROUND
        for name, stage in asked.items():
            used, targets = (slice(None), is_flower) if name == "flower" else (is_flower, places.codes - 1)
            inputs = survey.inputs(stage.groups, cells[used])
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
