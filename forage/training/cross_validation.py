"""Cross-validation of any kind of model: one fit for each fold, and a final one on all the labels."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from forage.dataset.augment import with_collages
from forage.dataset.centres import usual_diameters
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.strokes import shows_no_areas
from forage.dataset.tiles import (
    MAX_PX,
    Tile,
    class_areas,
    class_pixels,
    footprints,
    sample_tiles,
    tile_confusion,
)
from forage.labels.annotations import Labels
from forage.metrics import Confusion
from forage.models.base import Learner, Prediction, Predictor
from forage.models.count_calibration import CountedTile, count_scores
from forage.models.model import Model
from forage.models.validation import (
    ClassCount,
    Finding,
    PictureScore,
    Validation,
    find_faults,
    validation_scores,
)
from forage.parallel import in_threads

_NEW_FLIGHT_SHARE = 0.1
_NEW_FLIGHT_RATIO = 1.5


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


@dataclass(frozen=True)
class TileScore:
    """One mapped tile against its labels. `counted` is None where the predictor counts nothing."""

    labels: Labels
    confusion: Confusion
    counted: CountedTile | None

    @classmethod
    def of(cls, tile: Tile, predictor: Predictor, prediction: Prediction) -> "TileScore":
        confusion = tile_confusion(tile.labels.classes, [(tile, prediction.species)])
        counted = CountedTile.of(tile, prediction.blooms) if predictor.counted else None
        return cls(tile.labels, confusion, counted)


def fit_model(dataset: Dataset, learner: Learner, seed: int, threads: int) -> tuple[Model, CrossValidation]:
    """A model with its held-out scores, and the cross-validation behind them."""
    fits = cross_validate(dataset, learner, seed, threads)
    labels = dataset.labels
    labelled = class_counts(dataset)
    validation, scores = _validate(fits, dataset, learner, seed, threads) if fits.folds else (None, [])
    model = Model(
        classes=labels.classes,
        predictor=fits.predictor,
        colours=labels.colours,
        gsd_m=dataset.gsd_m,
        full_scale=dataset.full_scale,
        validation=validation,
        findings=(*find_faults(validation, labelled, scores), *_nothing_complete(dataset)),
        labelled=labelled,
        blank_rules=tuple(map(str, labels.rules)),
        footprints=footprints(dataset.tiles),
        seed=seed,
        rule=labels.rule,
    )
    return model, fits


def _nothing_complete(dataset: Dataset) -> Iterator[Finding]:
    if not shows_no_areas(dataset.tiles):
        return
    tiles = [tile for tile in dataset.tiles if not tile.labels.cutout]
    counts = class_pixels(tiles, len(dataset.labels.classes))[:, 1:]
    richest = tiles[np.sqrt(counts / np.maximum(counts.sum(axis=0), 1)).sum(axis=1).argmax()]
    column, row = richest.to_picture(*np.array(richest.codes.shape[::-1]) / 2)
    yield Finding(
        "nothing_complete",
        None,
        "No square is labelled completely, so nothing shows how common each species is: mapped areas may be "
        "several times too large or small, and the scores flatter. Label every flower in a few squares, "
        f"starting on {richest.labels.name}, around column {column:.0f} and row {row:.0f}.",
    )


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


def held_out_scores(
    folds: Sequence[Sequence[TileScore]], training: Confusion, dataset: Dataset, predictor: Predictor
) -> Validation:
    """Pool the scores of each fold's tiles. `training` is that of `predictor` on its own labels."""
    labels = dataset.labels
    pooled = [sum((tile.confusion for tile in fold), Confusion.empty(labels.classes)) for fold in folds]
    counted = [tile.counted for fold in folds for tile in fold if tile.counted]
    return replace(
        validation_scores(pooled, training, dataset.split.kind, predictor.context_px),
        counts=count_scores(counted, labels.classes, predictor.counted),
        marked=tuple(labels.classes[code] for code in sorted(labels.marked)),
        drafted=any(each.drafted for each in labels),
    )


def class_counts(dataset: Dataset) -> tuple[ClassCount, ...]:
    """What was labelled, with the extents that were found for marks."""
    labels = dataset.labels
    diameters_px = usual_diameters(dataset.tiles)
    areas = class_areas(dataset.tiles, len(labels.classes))
    counts = [ClassCount(*row) for row in labels.counts().rows]
    for code in labels.marked:
        counts[code] = replace(counts[code], pixels=round(areas[code]), diameter_px=diameters_px.get(code))
    return tuple(counts)


def _validate(
    fits: CrossValidation, dataset: Dataset, learner: Learner, seed: int, threads: int
) -> tuple[Validation, list[PictureScore]]:
    classes, rng = dataset.labels.classes, np.random.default_rng(seed)
    seen = with_collages(dataset.tiles, len(classes), rng)
    seen = sample_tiles(seen, len(classes), 2 * MAX_PX / fits.predictor.relative_cost, rng)

    def score(job: HeldOut) -> list[TileScore]:
        return [TileScore.of(tile, job.predictor, job.predictor.predict(*tile.pixels)) for tile in job.tiles]

    own, *held_out = in_threads(score, [HeldOut(fits.predictor, seen), *fits.folds], threads, "Validating")
    training = sum((tile.confusion for tile in own), Confusion.empty(classes))
    scores = []
    for number, (fold, tiles) in enumerate(zip(learner.affordable_folds(dataset), held_out, strict=True)):
        new = _new_flights(fold, len(classes))
        for tile in tiles:
            flight = _flight_of(tile.labels)
            scores.append(
                PictureScore(number, tile.labels.name, flight if flight in new else None, tile.confusion)
            )
    return held_out_scores(held_out, training, dataset, fits.predictor), scores


def _new_flights(fold: Fold, class_count: int) -> set[str]:
    """Those that a fold is tested on, having learned little or nothing of them."""

    def flower_pixels(tiles: Iterable[Tile]) -> Counter[str]:
        pixels: Counter[str] = Counter()
        for tile in tiles:
            pixels[_flight_of(tile.labels)] += int(class_areas([tile], class_count)[1:].sum())
        return pixels

    training = flower_pixels(fold.training)
    return {
        flight
        for flight, held_out in flower_pixels(fold.held_out).items()
        if training[flight] <= min(_NEW_FLIGHT_SHARE * training.total(), _NEW_FLIGHT_RATIO * held_out)
    }


def _flight_of(labels: Labels) -> str:
    """By its site and date, or else its mosaic. Undated photos of one source are taken for one flight."""
    mosaic = labels.chip.parent if labels.chip else labels.identity
    if labels.site or labels.date:
        return " ".join(filter(None, [labels.site, labels.date]))
    if mosaic.path and (labels.chip or mosaic.grid.is_georeferenced):
        return "/".join(mosaic.path.parts[-2:])
    return Path(labels.source).parent.name if Path(labels.source).suffix else Path(labels.source).name
