"""Cross-validation of any kind of model: one fit for each fold, and a final one on all the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forage.dataset.augment import with_collages
from forage.dataset.centres import usual_diameters
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import MAX_PX, Tile, class_areas, footprints, sample_tiles, tile_confusion
from forage.metrics import Confusion
from forage.models.base import Learner, Predictor
from forage.models.count_calibration import CountedTile, count_scores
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
    labelled = _class_counts(dataset)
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
    return _score(predictor, tiles, classes)[0]


def _validate(fits: CrossValidation, dataset: Dataset, seed: int, threads: int) -> Validation:
    classes, rng = dataset.labels.classes, np.random.default_rng(seed)
    seen = with_collages(dataset.tiles, len(classes), rng)
    seen = sample_tiles(seen, len(classes), 2 * MAX_PX / fits.predictor.relative_cost, rng)
    jobs = [(fits.predictor, seen), *((fold.predictor, fold.tiles) for fold in fits.folds)]
    scored = in_threads(lambda job: _score(*job, classes), jobs, threads, "Validating")
    (training, _), *held_out = scored
    validation = validation_scores(
        [confusion for confusion, _ in held_out], training, dataset.split.kind, fits.predictor.context_px
    )
    counted = [tile for _, tiles in held_out for tile in tiles]
    return replace(
        validation,
        counts=count_scores(counted, classes, fits.predictor.counted),
        marked=tuple(classes[code] for code in sorted(dataset.labels.marked)),
        drafted=any(labels.drafted for labels in dataset.labels),
    )


def _score(
    predictor: Predictor, tiles: Sequence[Tile], classes: Sequence[str]
) -> tuple[Confusion, list[CountedTile]]:
    maps, counted = [], []
    for tile in tiles:
        prediction = predictor.predict(*tile.pixels)
        maps.append((tile, prediction.species))
        if predictor.counted:
            counted.append(CountedTile.of(tile, prediction.blooms))
    return tile_confusion(classes, maps), counted


def _class_counts(dataset: Dataset) -> tuple[ClassCount, ...]:
    """What was labelled, with the extents that were found for marks."""
    labels = dataset.labels
    diameters_px = usual_diameters(dataset.tiles)
    areas = class_areas(dataset.tiles, len(labels.classes))
    counts = [ClassCount(*row) for row in labels.counts().rows]
    for code in labels.marked:
        counts[code] = replace(counts[code], pixels=round(areas[code]), diameter_px=diameters_px.get(code))
    return tuple(counts)
