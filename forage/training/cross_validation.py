"""Cross-validation of any kind of model: one fit for each fold, and a final one on all the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forage.dataset.augment import with_collages
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import MAX_PX, Tile, footprints, sample_tiles, tile_confusion
from forage.metrics import Confusion
from forage.models.base import Learner, Predictor
from forage.models.model import Model
from forage.models.validation import ClassCount, Validation, find_faults, validation_scores
from forage.parallel import in_threads


@dataclass(frozen=True)
class HeldOut:
    """A predictor, and tiles whose labels it never saw. Cropped plants among them are laid in collages."""

    predictor: Predictor
    tiles: list[Tile]


@dataclass(frozen=True)
class CrossValidation:
    """The final predictor, and for each fold that the learner could afford, one that never saw it."""

    predictor: Predictor
    folds: list[HeldOut]


def fit_model(dataset: Dataset, learner: Learner, seed: int, threads: int) -> tuple[Model, CrossValidation]:
    """A model with its held-out scores, and the cross-validation behind them."""
    fits = cross_validate(dataset, learner, seed, threads)
    validation = _validate(fits, dataset, seed, threads) if fits.folds else None
    labels = dataset.labels
    labelled = tuple(ClassCount(*row) for row in labels.counts().rows)
    model = Model(
        classes=labels.classes,
        predictor=fits.predictor,
        colours=labels.colours,
        gsd_m=dataset.gsd_m,
        full_scale=dataset.full_scale,
        validation=validation,
        findings=tuple(find_faults(validation, labelled)),
        labelled=labelled,
        blank_rules=tuple(map(str, labels.rules)),
        footprints=footprints(dataset.tiles),
        seed=seed,
    )
    return model, fits


def cross_validate(dataset: Dataset, learner: Learner, seed: int, threads: int) -> CrossValidation:
    """Fit once a fold and once on everything. Nothing that a fold holds out has a say in its predictor."""
    classes = dataset.labels.classes
    folds = learner.affordable_folds(dataset)
    final_rng, *fold_rngs = np.random.default_rng(seed).spawn(1 + len(folds))
    jobs = [*zip(folds, fold_rngs, strict=True), (Fold(dataset.tiles, []), final_rng)]

    def fit(job: tuple[Fold, np.random.Generator]) -> tuple[Any, list[Tile]]:
        fold, rng = job
        training = with_collages(fold.training, len(classes), rng)
        held_out = with_collages(fold.held_out, len(classes), rng)
        return learner.fit(Fold(training, held_out), classes, rng), held_out

    if learner.fits_side_by_side:
        *by_fold, (final, _) = in_threads(fit, jobs, threads, f"Fitting the model and {len(folds)} folds")
    else:
        *by_fold, (final, _) = map(fit, jobs)
    fitted = [each for each, _ in by_fold]
    held_out = [
        HeldOut(learner.calibrate(each, fitted[:index] + fitted[index + 1 :], dataset), tiles)
        for index, (each, tiles) in enumerate(by_fold)
    ]
    return CrossValidation(learner.calibrate(final, fitted, dataset), held_out)


def score_tiles(predictor: Predictor, tiles: Sequence[Tile], classes: Sequence[str]) -> Confusion:
    """Map the tiles as `forage map` would, and count them against their labels."""
    return tile_confusion(classes, ((tile, predictor.predict(*tile.pixels).species) for tile in tiles))


def _validate(fits: CrossValidation, dataset: Dataset, seed: int, threads: int) -> Validation:
    classes, rng = dataset.labels.classes, np.random.default_rng(seed)
    seen = with_collages(dataset.tiles, len(classes), rng)
    seen = sample_tiles(seen, len(classes), 2 * MAX_PX / fits.predictor.relative_cost, rng)
    jobs = [(fits.predictor, seen), *((fold.predictor, fold.tiles) for fold in fits.folds)]
    training, *held_out = in_threads(
        lambda job: score_tiles(job[0], job[1], classes), jobs, threads, "Validating"
    )
    return validation_scores(held_out, training, dataset.split.kind, fits.predictor.context_px)
