"""The learning curve: held-out scores of models that were shown only some of the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from forage.classes import GROUND, UNKNOWN, is_species
from forage.diagnostics.trial import Trial
from forage.mapping.workers import in_threads
from forage.model.window_predictor import WindowPredictor
from forage.scoring import Confusion
from forage.training.fitting import fit_stages
from forage.training.recipe import Recipe
from forage.training.study import score_tiles
from forage.training.tiles import Tile, class_pixels

SHARES = (0.25, 0.5, 1.0)
_EFFORT = 0.3
"""Of the recipe's, at every share, so that the points can be compared with each other."""
_LEAST_PX = 500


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

    def gain_per_doubling(self, scores: Sequence[float]) -> float:
        return float(np.polyfit(np.log2(self.shares), scores, 1)[0])


def learning_curve(trial: Trial, recipe: Recipe, seed: int, threads: int) -> LearningCurve | None:
    """None where no fold has enough labels to thin. Each model keeps its fold's calibration."""
    classes, recipe = trial.classes, replace(recipe, effort=recipe.effort * _EFFORT)
    usable = []
    for fold, held_out in zip(trial.folds, trial.held_out, strict=True):
        subsets = [thinned(fold.training, share, len(classes), seed) for share in SHARES]
        fewest = class_pixels(subsets[0], len(classes)).sum(axis=0)
        has_flowers = class_pixels(held_out.tiles, len(classes))[:, 1:].any()
        if has_flowers and min(fewest[GROUND], fewest[1:].sum()) >= _LEAST_PX:
            usable.append((subsets, held_out))
    if not usable:
        return None

    def score(job: tuple[int, int]) -> Confusion:
        (subsets, held_out), rng = usable[job[0]], np.random.default_rng([seed, *job])
        stages = fit_stages(subsets[job[1]], len(classes), recipe, rng)
        return score_tiles(WindowPredictor(stages, held_out.predictor.second_look), held_out.tiles, classes)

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
        tile, codes = tiles[index], tiles[index].codes.copy()
        for side, pixels in enumerate([tile.codes == GROUND, is_species(tile.codes)]):
            in_row = np.count_nonzero(pixels, axis=1)
            beyond = in_row.cumsum() - in_row >= wanted[side]
            codes[pixels & beyond[:, None]] = UNKNOWN
            wanted[side] -= in_row[~beyond].sum()
        kept.append(replace(tile, codes=codes))
    return kept


def _iou_of_labelled(scores: Sequence[Confusion]) -> dict[str, tuple[float, ...]]:
    labelled = [name for name, score in scores[0].species.items() if score.recall is not None]
    return {name: tuple(each.species[name].iou or 0.0 for each in scores) for name in labelled}
