"""Running every check of the audit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from forage.diagnostics.auc import Auc
from forage.diagnostics.curves import SpeciesCurves, species_curves
from forage.diagnostics.exposure import ExposureEffect, exposure_effects
from forage.diagnostics.importance import Importance, permutation_importance
from forage.diagnostics.learning import LearningCurve, learning_curve
from forage.diagnostics.mistakes import Mistake, find_mistakes
from forage.diagnostics.portraits import portray, tell_species_apart
from forage.diagnostics.shortcuts import Shortcut, find_shortcuts
from forage.diagnostics.suspects import Suspect, find_suspects
from forage.diagnostics.trial import LABELS, TileMap, Trial
from forage.machine import single_threaded_libraries
from forage.training.recipe import Recipe

_OF_A_MODEL = (
    "validation", "species_auc", "curves", "exposure", "unfamiliar_share", "importance", "learning_curve",
)  # fmt: skip


@dataclass(frozen=True)
class Evidence:
    """What the checks measured. `shortcuts` and `suspects` are of the labels.

    Attributes
    ----------
    species_auc
        How well the trial's maps tell each species' plants from the others'.
    unfamiliar_share
        Of the labelled ground, to the predictors that were judged on it.
    learning
        None where the labels are too few to thin.
    not_applicable
        The checks that were not run, because they can't be for this model, by their keys in the JSON.
    """

    trial: Trial
    shortcuts: list[Shortcut]
    suspects: list[Suspect]
    species_auc: dict[str, Auc]
    not_applicable: tuple[str, ...]
    curves: Sequence[SpeciesCurves] = ()
    exposure: Sequence[ExposureEffect] = ()
    mistakes: Sequence[Mistake] = ()
    unfamiliar_share: float = 0
    importance: Sequence[Importance] = ()
    learning: LearningCurve | None = None


def gather_evidence(trial: Trial, recipe: Recipe, seed: int, threads: int) -> Evidence:
    classes, maps = trial.classes, trial.scored
    with single_threaded_libraries():
        portraits, mistakes = portray(trial.labelled, threads), find_mistakes(trial.labelled)
        of_labels = Evidence(
            trial,
            find_shortcuts(trial.tiles, classes, seed),
            find_suspects(portraits, mistakes, classes, seed),
            tell_species_apart(portraits, classes, seed),
            _OF_A_MODEL,
        )
        if trial.judged == LABELS:
            return of_labels
        needs = {"importance": trial.held_out, "learning_curve": trial.folds}
        return replace(
            of_labels,
            not_applicable=tuple(check for check, needed in needs.items() if not needed),
            curves=species_curves(maps, classes),
            exposure=exposure_effects(maps, classes, threads),
            mistakes=mistakes,
            unfamiliar_share=_unfamiliar_share(maps),
            importance=permutation_importance(trial.held_out, seed, threads) if trial.held_out else (),
            learning=learning_curve(trial, recipe, seed, threads) if trial.folds else None,
        )


def _unfamiliar_share(maps: Sequence[TileMap]) -> float:
    unfamiliar = labelled = 0.0
    for each in maps:
        pixels = each.labelled_in_cells().sum(axis=0)
        unfamiliar += pixels[each.layers.unfamiliarity > 1].sum()
        labelled += pixels.sum()
    return float(unfamiliar / labelled)
