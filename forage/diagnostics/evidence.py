"""Running every check of the audit."""

from dataclasses import dataclass

import numpy as np

from forage.classes import UNKNOWN
from forage.diagnostics.auc import Auc
from forage.diagnostics.curves import SpeciesCurves, species_curves
from forage.diagnostics.exposure import ExposureEffect, exposure_effects
from forage.diagnostics.importance import Importance, permutation_importance
from forage.diagnostics.learning import LearningCurve, learning_curve
from forage.diagnostics.mistakes import Mistake, find_mistakes
from forage.diagnostics.portraits import portray, tell_species_apart
from forage.diagnostics.shortcuts import Shortcut, find_shortcuts
from forage.diagnostics.suspects import Suspect, find_suspects
from forage.diagnostics.trial import TileMap, Trial
from forage.machine import single_threaded_libraries
from forage.training.recipe import Recipe


@dataclass(frozen=True)
class Evidence:
    """What the checks measured.

    Attributes
    ----------
    species_auc
        How well held-out maps tell each species' plants from the others'.
    learning
        None for a model that was trained elsewhere, or where the labels are too few to thin.
    unfamiliar_share
        Of the labelled ground, to the predictors that were judged on it.
    """

    trial: Trial
    species_auc: dict[str, Auc]
    curves: list[SpeciesCurves]
    learning: LearningCurve | None
    importance: list[Importance]
    shortcuts: list[Shortcut]
    exposure: list[ExposureEffect]
    mistakes: list[Mistake]
    suspects: list[Suspect]
    unfamiliar_share: float


def gather_evidence(trial: Trial, recipe: Recipe, seed: int, threads: int) -> Evidence:
    classes = trial.classes
    with single_threaded_libraries():
        scored, labelled = trial.maps(threads)
        portraits, mistakes = portray(labelled, threads), find_mistakes(labelled)
        return Evidence(
            trial,
            tell_species_apart(portraits, classes, seed),
            species_curves(scored, classes),
            learning_curve(trial, recipe, seed, threads) if trial.refitted else None,
            permutation_importance(trial.held_out, seed, threads),
            find_shortcuts(trial.tiles, classes, seed),
            exposure_effects(scored, classes, threads),
            mistakes,
            find_suspects(portraits, mistakes, classes, seed),
            _unfamiliar_share(scored),
        )


def _unfamiliar_share(maps: list[TileMap]) -> float:
    unfamiliar = labelled = 0.0
    for tile, predictor, layers in maps:
        rows, columns = (np.arange(side) // predictor.stride_px for side in tile.codes.shape)
        known = tile.codes != UNKNOWN
        unfamiliar += tile.weight * np.count_nonzero((layers.unfamiliarity > 1)[rows][:, columns] & known)
        labelled += tile.weight * np.count_nonzero(known)
    return float(unfamiliar / labelled)
