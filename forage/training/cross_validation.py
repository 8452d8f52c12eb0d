"""One round of fitting: a predictor from all the labels, and one for each fold that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from forage.dataset.augment import with_collages
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold, Split
from forage.dataset.tiles import Tile, class_pixels, footprints
from forage.metrics import Confusion
from forage.models.base import Predictor
from forage.models.model import Model
from forage.models.validation import ClassCount, Validation, find_faults, validation_scores
from forage.models.window.fit import Settings, fit_stages
from forage.models.window.learner import LogitSample, fit_refinement, sample_logits, unfamiliar_beyond
from forage.models.window.predictor import Stages, WindowPredictor
from forage.parallel import in_threads, single_threaded_libraries

_NEGLIGIBLE = 0.1


@dataclass(frozen=True)
class HeldOut:
    """A predictor, and tiles whose labels it never saw."""

    predictor: WindowPredictor
    tiles: list[Tile]


@dataclass(frozen=True)
class Study:
    """The final predictor, and the means to make out-of-fold predictions anywhere."""

    predictor: WindowPredictor
    folds: list[HeldOut]


@dataclass(frozen=True)
class _Fitted:
    stages: Stages
    asked: list[Tile]
    answers: list[LogitSample]


def fit_study(
    tiles: Sequence[Tile], split: Split, class_count: int, recipe: Settings, seed: int, threads: int
) -> Study:
    """Fit the stages once a fold and once on everything, then calibrate them on held-out answers.

    A fold's own calibration comes from the other folds. Where buffers took many labels from the folds, they
    are much weaker than the final stages, whose answers on their own training ground then count as well.
    """
    areas = _areas(tiles, class_count)
    kept = sum(_areas(fold.training, class_count).sum() for fold in split.folds)
    lost = 1 - min(kept / max(len(split.folds) - 1, 1) / areas.sum(), 1)
    folds = [Fold(list(tiles), list(tiles) if lost > _NEGLIGIBLE else []), *split.folds]

    def fit(job: tuple[Fold, np.random.Generator]) -> _Fitted:
        fold, rng = job
        stages = fit_stages(fold.training, class_count, recipe, rng)
        asked = with_collages(fold.held_out, class_count, rng)
        taught = _areas(fold.training, class_count) > 0
        return _Fitted(stages, asked, [sample_logits(stages, asked, taught, rng)] if asked else [])

    jobs = list(zip(folds, np.random.default_rng(seed).spawn(len(folds)), strict=True))
    final, *others = in_threads(fit, jobs, threads, f"Fitting the window model and {len(split.folds)} folds")
    answers = [found for each in others for found in each.answers]
    share = lost / max(1 - lost, _NEGLIGIBLE)
    own = [replace(each, weights=each.weights * share) for each in final.answers]
    return Study(
        calibrated(final.stages, answers, areas, recipe, own),
        [
            HeldOut(
                calibrated(each.stages, answers[:index] + answers[index + 1 :], areas, recipe), each.asked
            )
            for index, each in enumerate(others)
        ],
    )


def calibrated(
    stages: Stages,
    held_out: Sequence[LogitSample],
    areas: NDArray[np.floating],
    recipe: Settings,
    own: Sequence[LogitSample] = (),
) -> WindowPredictor:
    """`own` answers, on the training ground, would make every other place look unfamiliar."""
    familiarity = replace(stages.familiarity, limit=unfamiliar_beyond(LogitSample.joined(held_out or own)))
    with single_threaded_libraries():
        second_look = fit_refinement(LogitSample.joined([*held_out, *own]), areas, recipe)
    return WindowPredictor(replace(stages, familiarity=familiarity), second_look)


def _areas(tiles: Sequence[Tile], class_count: int) -> NDArray[np.floating]:
    return np.array([tile.weight for tile in tiles]) @ class_pixels(tiles, class_count)


def score_tiles(predictor: Predictor, tiles: Sequence[Tile], classes: Sequence[str]) -> Confusion:
    """Map the tiles as `forage map` would, and count them against their labels."""
    counts = np.zeros((len(classes), len(classes)))
    for tile in tiles:
        counts += (
            tile.weight
            * Confusion.from_codes(classes, tile.codes, predictor.predict(*tile.pixels).species).counts
        )
    return Confusion(tuple(classes), np.rint(counts).astype(np.int64))


def fit_model(ground: Dataset, recipe: Settings, seed: int, threads: int) -> tuple[Model, Study]:
    """A window model, and the study behind its scores."""
    classes = ground.labels.classes
    study = fit_study(ground.tiles, ground.split, len(classes), recipe, seed, threads)
    validation = None
    if study.folds:
        seen = study.predictor, with_collages(ground.tiles, len(classes), np.random.default_rng(seed))
        jobs = [seen, *((fold.predictor, fold.tiles) for fold in study.folds)]
        training, *held_out = in_threads(
            lambda job: score_tiles(job[0], job[1], classes), jobs, threads, "Validating"
        )
        validation = validation_scores(held_out, training, ground.split.kind, recipe.grid.wide_px)
    return assemble(ground, study.predictor, validation, seed), study


def assemble(ground: Dataset, predictor: Predictor, validation: Validation | None, seed: int) -> Model:
    labels = ground.labels
    labelled = tuple(ClassCount(*row) for row in labels.counts().rows)
    return Model(
        labels.classes,
        predictor,
        labels.colours,
        ground.gsd_m,
        ground.full_scale,
        validation,
        tuple(find_faults(validation, labelled)),
        labelled,
        tuple(map(str, labels.rules)),
        footprints(ground.tiles),
        seed,
    )
