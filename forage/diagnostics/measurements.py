"""Measurements of a model on held-out labels: precision-recall, calibration, exposure, labels, features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, product

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, UNKNOWN, is_species
from forage.dataset.augment import with_collages
from forage.dataset.splits import Fold
from forage.dataset.tiles import Tile, class_pixels
from forage.diagnostics.held_out import HeldOutMaps, TileMap
from forage.metrics import Confusion, share
from forage.models.inspection import FeatureSet
from forage.parallel import in_threads
from forage.training.cross_validation import HeldOut, score_tiles

STOPS = (-1, 1)
SHARES = (0.25, 0.5, 1.0)
WORTHWHILE_GAIN = 0.015
_LEVELS = 200
_CALIBRATION_BINS = 10
_GAMMA = 2.2
_EFFORT = 0.3
"""Of the learner's, at every share, so that the points can be compared with each other."""
_LEAST_PX = 500


@dataclass(frozen=True)
class SpeciesCurves:
    """One species' probabilities against its labels. Each labelled pixel has its cell's probability.

    Attributes
    ----------
    precision, recall
        As the threshold falls from 1 to 0.
    promised, found, pixels
        For each tenth of the range that has any pixels: the mean probability, the share that is labelled as
        the species, and how many there are.
    calibration_error
        The gaps between `promised` and `found`, in pixels, as a share of the species' promised and labelled
        area together. 0 is perfect, and 1 the worst.
    """

    species: str
    average_precision: float
    calibration_error: float
    precision: tuple[float, ...]
    recall: tuple[float, ...]
    promised: tuple[float, ...]
    found: tuple[float, ...]
    pixels: tuple[int, ...]


def species_curves(maps: Sequence[TileMap], classes: Sequence[str]) -> list[SpeciesCurves]:
    """Of each species that has held-out outlines."""
    marked = {code for each in maps for code in each.tile.labels.marked}
    totals = np.zeros((len(classes), 3, _LEVELS))
    for each in maps:
        counts = each.labelled_in_cells()
        known = counts.any(axis=0)
        labelled = counts.sum(axis=0)[known]
        for code in range(1, len(classes)):
            probability = each.prediction.probability[code][known]
            level = np.minimum((probability * _LEVELS).astype(int), _LEVELS - 1)
            for row, weights in enumerate([labelled, counts[code][known], labelled * probability]):
                totals[code, row] += np.bincount(level, weights, _LEVELS)
    totals[list(marked)] = 0
    return [_curves(name, *total) for name, total in zip(classes, totals, strict=True) if total[1].any()]


def _curves(species: str, pixels: NDArray, hits: NDArray, promised: NDArray) -> SpeciesCurves:
    falling = np.flatnonzero(pixels)[::-1]
    precision = hits[falling].cumsum() / pixels[falling].cumsum()
    recall = hits[falling].cumsum() / hits.sum()
    average_precision = precision @ np.diff(recall, prepend=0)

    tenths = np.array([pixels, hits, promised]).reshape(3, _CALIBRATION_BINS, -1).sum(axis=2)
    pixels, hits, promised = tenths[:, tenths[0] > 0]
    error = np.abs(promised - hits).sum() / (promised + hits).sum()
    series = precision, recall, promised / pixels, hits / pixels, np.rint(pixels).astype(int)
    return SpeciesCurves(
        species, float(average_precision), float(error), *(tuple(each.tolist()) for each in series)
    )


@dataclass(frozen=True)
class ExposureEffect:
    """A species' map at another exposure, against its map as photographed.

    Attributes
    ----------
    area_ratio
        The new area over the old.
    agreement
        The IoU of the two maps.
    count_ratio
        The new count over the old, for a species that is counted.
    """

    species: str
    stops: int
    area_ratio: float | None
    agreement: float | None
    count_ratio: float | None = None

    @property
    def change(self) -> float | None:
        """In the count or else the area, as a share."""
        ratio = self.area_ratio if self.count_ratio is None else self.count_ratio
        return None if ratio is None else ratio - 1


def exposure_effects(maps: Sequence[TileMap], classes: Sequence[str], threads: int) -> list[ExposureEffect]:
    def changes(tile_map: TileMap) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
        """(stops, classes before, classes after) pixels, and (1 + stops, classes) blooms."""
        tile, before = tile_map.tile, tile_map.prediction
        rgb, valid = tile.pixels
        after = [tile_map.predictor.predict(exposed(rgb, stops), valid) for stops in STOPS]
        scored = np.where(tile.codes == UNKNOWN, np.uint8(UNKNOWN), before.species)
        pixels = [Confusion.from_codes(classes, scored, each.species).counts for each in after]
        blooms = [np.bincount(each.blooms.codes, minlength=len(classes)) for each in (before, *after)]
        return tile.weight * np.array(pixels), tile.weight * np.array(blooms)

    by_tile = in_threads(changes, maps, threads, "Changing the exposure")
    pixels, blooms = (np.rint(np.sum(each, axis=0)) for each in zip(*by_tile, strict=True))
    return [
        ExposureEffect(
            species=name,
            stops=stops,
            area_ratio=share(score.tp + score.fp, score.tp + score.fn),
            agreement=score.iou,
            count_ratio=share(blooms[1 + index, code].item(), blooms[0, code].item()),
        )
        for index, stops in enumerate(STOPS)
        for code, (name, score) in enumerate(Confusion(tuple(classes), pixels[index]).species.items(), 1)
    ]


def exposed(rgb: NDArray[np.uint8], stops: float) -> NDArray[np.uint8]:
    """With twice the light for each stop. Highlights clip, as a camera's do.

    >>> exposed(np.uint8([0, 100, 200]), 1).tolist()
    [0, 137, 255]
    """
    return np.rint(np.arange(256) * 2 ** (stops / _GAMMA)).clip(max=255).astype(np.uint8).take(rgb)


@dataclass(frozen=True)
class LearningCurve:
    """Held-out IoU at each of `shares` of the labels.

    Attributes
    ----------
    species_iou
        Over all folds, for each species that has held-out labels.
    fold_mean_iou
        For each fold, its mean over those of them that it holds.
    """

    shares: tuple[float, ...]
    species_iou: dict[str, tuple[float, ...]]
    fold_mean_iou: tuple[tuple[float, ...], ...]

    @property
    def mean_iou(self) -> tuple[float, ...]:
        return tuple(np.mean(list(self.species_iou.values()), axis=0).tolist())

    @property
    def rising(self) -> list[str]:
        """The species whose lines still rise at the last step, the steepest first."""
        gains = {name: scores[-1] - scores[-2] for name, scores in self.species_iou.items()}
        return sorted(
            (name for name in gains if gains[name] >= WORTHWHILE_GAIN), key=lambda name: -gains[name]
        )

    def gain_per_doubling(self, scores: Sequence[float]) -> float:
        return float(np.polyfit(np.log2(self.shares), scores, 1)[0])


def learning_curve(maps: HeldOutMaps, seed: int, threads: int) -> LearningCurve | None:
    """None where no fold has enough labels to thin."""
    assert maps.dataset and maps.learner
    classes, dataset = maps.classes, maps.dataset
    learner = maps.learner.with_effort(_EFFORT)
    usable = []
    for fold, held_out in zip(learner.affordable_folds(dataset), maps.held_out, strict=False):
        subsets = [thinned(fold.training, share, len(classes), seed) for share in SHARES]
        fewest = class_pixels(subsets[0], len(classes)).sum(axis=0)
        has_flowers = class_pixels(held_out.tiles, len(classes))[:, 1:].any()
        if has_flowers and min(fewest[GROUND], fewest[1:].sum()) >= _LEAST_PX:
            usable.append((subsets, held_out))
    if not usable:
        return None

    def score(job: tuple[int, int]) -> Confusion:
        fold_index, share_index = job
        subsets, held_out = usable[fold_index]
        rng = np.random.default_rng([seed, *job])
        fitted = learner.fit(Fold(with_collages(subsets[share_index], len(classes), rng), []), classes, rng)
        return score_tiles(learner.calibrate(fitted, [], dataset), held_out.tiles, classes)

    jobs = list(product(range(len(usable)), range(len(SHARES))))
    scores = in_threads(score, jobs, threads, "Fitting to fewer labels")
    by_fold = [scores[start : start + len(SHARES)] for start in range(0, len(scores), len(SHARES))]
    pooled = [sum(folds, Confusion.empty(classes)) for folds in zip(*by_fold, strict=True)]
    fold_means = [np.mean(list(_iou_of_labelled(fold).values()), axis=0).tolist() for fold in by_fold]
    return LearningCurve(SHARES, _iou_of_labelled(pooled), tuple(map(tuple, fold_means)))


def thinned(tiles: Sequence[Tile], share: float, class_count: int, seed: int) -> list[Tile]:
    """Whole tiles in a random order, and the top of the next, up to a share of the flowers and of the ground.

    People add labels a place at a time, so scattered pixels would flatter a small share. With one seed, each
    share holds the smaller ones. A tile that loses all its labels stays, because fitting is shortened where
    there are few tiles, and a shorter fit would pass for the effect of fewer labels.
    """
    if share == 1:
        return list(tiles)
    counts = class_pixels(tiles, class_count)
    wanted = share * np.array([counts[:, GROUND].sum(), counts[:, 1:].sum()])
    kept = []
    for index in np.random.default_rng(seed).permutation(len(tiles)):
        tile = tiles[index]
        codes = tile.codes.copy()
        for side, pixels in enumerate([tile.codes == GROUND, is_species(tile.codes)]):
            in_row = np.count_nonzero(pixels, axis=1)
            beyond = in_row.cumsum() - in_row >= wanted[side]
            codes[pixels & beyond[:, None]] = UNKNOWN
            wanted[side] -= in_row[~beyond].sum()
        centres = tile.centres
        if centres is not None:
            centres = np.where(codes == UNKNOWN, np.uint8(UNKNOWN), centres)
        kept.append(replace(tile, codes=codes, centres=centres))
    return kept


@dataclass(frozen=True)
class Importance(FeatureSet):
    """The average precision that is lost without some features: the mean, and in each fold that can tell."""

    loss: float
    fold_losses: tuple[float, ...]


def permutation_importance(folds: Sequence[HeldOut], seed: int, threads: int) -> list[Importance]:
    """The largest loss first. Empty for a kind of model that has no features to shuffle."""

    def losses(job: tuple[HeldOut, np.random.Generator]) -> dict[FeatureSet, float]:
        fold, rng = job
        return fold.predictor.inspector().importance(fold.tiles, rng)

    jobs = list(zip(folds, np.random.default_rng(seed).spawn(len(folds)), strict=True))
    by_fold = in_threads(losses, jobs, threads, "Weighing the features")
    found = []
    for features in dict.fromkeys(chain(*by_fold)):
        lost = tuple(fold[features] for fold in by_fold if features in fold)
        found.append(Importance(**vars(features), loss=float(np.mean(lost)), fold_losses=lost))
    return sorted(found, key=lambda importance: -importance.loss)


def _iou_of_labelled(scores: Sequence[Confusion]) -> dict[str, tuple[float, ...]]:
    labelled = [name for name, score in scores[0].species.items() if score.recall is not None]
    return {name: tuple(each.species[name].iou or 0.0 for each in scores) for name in labelled}
