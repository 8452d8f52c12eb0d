"""From the audit's measurements to plain words: what is wrong, and what to do about it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from forage.classes import UNKNOWN
from forage.dataset.tiles import Tile
from forage.diagnostics.held_out import LABELS, MODEL, HeldOutMaps, TileMap
from forage.diagnostics.label_errors import (
    Mistake,
    Suspect,
    describe_plants,
    find_mistakes,
    find_suspects,
    tell_species_apart,
)
from forage.diagnostics.measurements import (
    WORTHWHILE_GAIN,
    ExposureEffect,
    Importance,
    LearningCurve,
    SpeciesCurves,
    exposure_effects,
    learning_curve,
    permutation_importance,
    species_curves,
)
from forage.diagnostics.shortcuts import Auc, Shortcut, find_shortcuts
from forage.evaluation.leakage import TrainingIndex, gps_caution, namesake_caution
from forage.labels.annotations import Labels
from forage.mapping.species_map import UNFAMILIAR_WARNING_SHARE
from forage.models.base import is_unfamiliar
from forage.models.model import Model
from forage.models.validation import Finding, Validation
from forage.parallel import single_threaded_libraries

LEVELS = ALARM, CAUTION, NOTE, PASSED = "alarm", "caution", "note", "passed"
"""The scores or maps can't be trusted; they can, within a limit; advice; tested and found sound."""
_AUC_SLACK = 0.1
"""How far below a limit the lower bound may lie. Further, and a few places could be all there is to it."""
_WEAK_IOU = 0.3
_CHANCE_AUC = 0.6
_AREA_SHIFT = 1.25
_CALIBRATION_ERROR = 0.2
_OF_A_MODEL = (
    "validation",
    "species_auc",
    "curves",
    "exposure",
    "unfamiliar_share",
    "importance",
    "learning_curve",
)


@dataclass(frozen=True)
class Evidence:
    """What the tests measured. `shortcuts` and `suspects` are of the labels.

    Attributes
    ----------
    plants
        How many plants and marks there are.
    is_complete
        Whether most of the labelled area has every flower labelled, so that false alarms show.
    species_auc
        How well the held-out maps tell each species' plants from the others'.
    unfamiliar_share
        Of the labelled imagery, to the predictors that were judged on it.
    learning
        None where the labels are too few to thin.
    not_applicable
        The tests that were not run, because they can't be for this model, by their keys in the JSON.
    """

    maps: HeldOutMaps
    plants: int
    is_complete: bool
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


def gather_evidence(maps: HeldOutMaps, seed: int, threads: int) -> Evidence:
    classes = maps.classes
    with single_threaded_libraries():
        plants = describe_plants(maps.labelled, threads)
        mistakes = find_mistakes(maps.labelled)
        of_labels = Evidence(
            maps=maps,
            plants=len(plants),
            is_complete=_searched_share(maps.tiles) >= 0.5,
            shortcuts=find_shortcuts(maps.tiles, classes, seed),
            suspects=find_suspects(plants, mistakes, classes, seed),
            species_auc=tell_species_apart(plants, classes, seed),
            not_applicable=_OF_A_MODEL,
        )
        if maps.judged == LABELS:
            return of_labels
        importance = permutation_importance(maps.held_out, seed, threads)
        possible = {"importance": importance, "learning_curve": maps.learner}
        return replace(
            of_labels,
            not_applicable=tuple(test for test, is_possible in possible.items() if not is_possible),
            curves=species_curves(maps.scored, classes),
            exposure=exposure_effects(maps.scored, classes, threads),
            mistakes=mistakes,
            unfamiliar_share=_unfamiliar_share(maps.scored),
            importance=importance,
            learning=learning_curve(maps, seed, threads) if maps.learner else None,
        )


def _searched_share(tiles: Sequence[Tile]) -> float:
    searched = sum(tile.weight * np.count_nonzero((tile.codes != UNKNOWN) & tile.searched) for tile in tiles)
    return searched / sum(tile.weight * np.count_nonzero(tile.codes != UNKNOWN) for tile in tiles)


def _unfamiliar_share(maps: Sequence[TileMap]) -> float:
    unfamiliar = labelled = 0.0
    for each in maps:
        pixels = each.labelled_in_cells().sum(axis=0)
        unfamiliar += pixels[is_unfamiliar(each.prediction.unfamiliarity)].sum()
        labelled += pixels.sum()
    return float(unfamiliar / labelled)


@dataclass(frozen=True)
class Verdict:
    """One conclusion. `level` is one of ``LEVELS``, and `kind` is for programs."""

    level: str
    kind: str
    species: tuple[str, ...]
    message: str

    @classmethod
    def of(cls, finding: Finding) -> Self:
        """Training's findings have a shape of their own, which model files store: one species, no level."""
        level = ALARM if finding.kind in ("no_better_than_baseline", "never_predicted") else CAUTION
        return cls(level, finding.kind, (finding.species,) if finding.species else (), finding.message)


@dataclass(frozen=True)
class _CueRule:
    cue: str
    partial_auc: float
    clear_auc: float
    subject: str
    advice: str
    gravest: str = ALARM

    def judge(self, rising: Sequence[Shortcut]) -> Verdict:
        for level, limit, verb in (
            (self.gravest, self.clear_auc, "gives away"),
            (NOTE, self.partial_auc, "partly gives away"),
        ):
            strong = {
                each.species: each.auc for each in rising if min(each.auc, each.auc_low + _AUC_SLACK) >= limit
            }
            if strong:
                message = f"{self.subject} alone {verb} {_times_right(strong.items())}. {self.advice}"
                return Verdict(level, f"{self.cue}_shortcut", tuple(filter(None, strong)), message)
        message = f"{self.subject} alone is no clear guide to the species."
        return Verdict(PASSED, f"no_{self.cue}_shortcut", (), message)


_CUE_RULES = (
    _CueRule(
        "light",
        0.75,
        0.8,
        "The brightness of the surrounding ground",
        "The labels tie it to one light, so the scores may not hold in another. Label each species in sun "
        "and in shade, on the same flights as the others.",
    ),
    # A species' pictures also hold other plants, which share their light, so it takes more to mislead.
    _CueRule(
        "picture_light",
        0.85,
        0.95,
        "The brightness of a picture",
        "The pictures that hold it are darker or brighter than the rest, so it is untested in their light. "
        "Label it in that light too.",
    ),
    _CueRule(
        "background",
        0.75,
        0.8,
        "The look of the surrounding ground",
        "The labels tie it to one background, so the scores may not hold on another. Label it on other "
        "ground, and label the other species on this ground.",
    ),
    # Plants grow in clumps, so some of this is always there.
    _CueRule(
        "picture",
        0.8,
        0.9,
        "The choice of picture",
        "Whatever sets those pictures apart can stand in for the species. Label several in each "
        "picture, and each in many.",
    ),
    # A white flower really is brighter than a purple one.
    _CueRule(
        "own_brightness",
        0.8,
        0.9,
        "The plant's own brightness",
        "That is natural for very pale or dark flowers. If these are not, check their pictures' exposure.",
        gravest=CAUTION,
    ),
)


def judge_shortcuts(shortcuts: Sequence[Shortcut]) -> Iterator[Verdict]:
    for rule in _CUE_RULES:
        if tried := [each for each in shortcuts if each.cue == rule.cue]:
            yield rule.judge(sorted(tried, key=lambda each: each.auc))
    if not any(each.cue in ("light", "background") for each in shortcuts):
        yield Verdict(
            NOTE,
            "shortcuts_not_checked",
            (),
            "Too few plants have labelled ground around them to test whether light or background gives them "
            "away. Label some ground right beside the plants.",
        )


def reach_verdicts(evidence: Evidence, model: Model | None) -> list[Verdict]:
    """The gravest first. `model` is the one that was given."""
    maps = evidence.maps
    scores = [*judge_scores(maps.validation, maps.findings), *judge_species(evidence.species_auc)]
    # A model that has learned nothing can't advise on labels.
    can_advise = not any(verdict.kind == "no_better_than_baseline" for verdict in scores)
    if model and maps.judged == LABELS:
        scores = [
            replace(verdict, message=f"From its training: {verdict.message}")
            for verdict in judge_scores(model.validation, model.findings)
        ]
    if model and maps.judged == MODEL:
        scores += judge_leakage(TrainingIndex(model.footprints), maps.labels)
    verdicts = [
        *scores,
        *_left_out(evidence),
        *judge_shortcuts(evidence.shortcuts),
        *judge_exposure(evidence.exposure),
        *_limits(evidence),
        *judge_learning(evidence.learning if can_advise else None),
        *_labels(evidence.suspects, can_advise),
    ]
    return sorted(verdicts, key=lambda verdict: LEVELS.index(verdict.level))


def judge_scores(validation: Validation | None, findings: Sequence[Finding]) -> Iterator[Verdict]:
    """Training's own findings, and species that are mapped poorly."""
    yield from map(Verdict.of, findings)
    kinds = {finding.kind for finding in findings}
    if validation is None or "no_better_than_baseline" in kinds:
        return
    never = {finding.species for finding in findings if finding.kind == "never_predicted"}
    weak = [
        score
        for score in validation.species
        if score.recall is not None and (score.iou or 0) < _WEAK_IOU
        if score.name not in never and score.name not in validation.marked
    ]
    if weak:
        figures = "; ".join(
            f"{score.name} ({score.recall:.0%} of it is found, and {score.precision or 0:.0%} of what is "
            "mapped as it is right)"
            for score in weak
        )
        yield Verdict(
            CAUTION,
            "weak_species",
            tuple(score.name for score in weak),
            f"Mapped poorly: {figures}. Don't report such an area without correcting it by `forage sample` "
            "and `forage estimate`.",
        )
    if not kinds & {"failed_fold", "new_flight"}:
        yield Verdict(PASSED, "beats_baseline", (), "On held-out labels the model does better than guessing.")


def judge_species(species_auc: Mapping[str, Auc]) -> Iterator[Verdict]:
    """Naming every plant as the commonest species can beat the pixel baseline, so plants are judged too."""
    at_chance = {name: auc.value for name, auc in species_auc.items() if auc.value < _CHANCE_AUC}
    figures = _times_right(at_chance.items())
    if at_chance:
        yield Verdict(
            ALARM,
            "no_better_than_baseline" if len(at_chance) == len(species_auc) else "species_at_chance",
            tuple(at_chance),
            f"The model is no better than a coin toss at telling these from the other species: {figures}. "
            "Check that the plants have the right names, or merge species that look alike.",
        )
    elif species_auc:
        yield Verdict(PASSED, "tells_species_apart", (), "It tells the species apart better than chance.")


def judge_leakage(training: TrainingIndex, labels: Sequence[Labels]) -> Iterator[Verdict]:
    """Of labels that the model doesn't seem to have learned from."""
    if names := [each.name for each in labels if training.has_namesake(each.identity, each.require_picture)]:
        yield Verdict(CAUTION, "perhaps_trained_on", (), namesake_caution(names))
    if names := [each.name for each in labels if training.is_within_gps_error(each.grid)]:
        yield Verdict(CAUTION, "perhaps_trained_on", (), gps_caution(names))


def judge_exposure(effects: Sequence[ExposureEffect]) -> Iterator[Verdict]:
    shifts = {each: each.change for each in effects if each.change is not None}
    # The same factor down as up.
    large = [each for each, shift in shifts.items() if not 1 / _AREA_SHIFT <= 1 + shift <= _AREA_SHIFT]
    if large:
        figures = ", ".join(
            f"{each.species} {shifts[each]:+.0%} when {'brighter' if each.stops > 0 else 'darker'}"
            for each in sorted(large, key=lambda each: each.species)
        )
        yield Verdict(
            CAUTION,
            "exposure_sensitive",
            tuple(dict.fromkeys(each.species for each in large)),
            f"Twice or half the light changes how much is mapped: {figures}. Compare amounts only between "
            "flights in like light, or label some plants on each flight.",
        )
    elif shifts:
        most = max(map(abs, shifts.values()))
        least = min(each.agreement or 0 for each in shifts)
        message = (
            f"Twice or half the light changes no species' amount by more than {most:.0%}. "
            f"The maps before and after overlap by {least:.0%} or more."
        )
        yield Verdict(PASSED, "exposure_steady", (), message)


def judge_learning(curve: LearningCurve | None) -> Iterator[Verdict]:
    """It says only what the curve's lines show."""
    if curve is None:
        return
    lines = [*curve.species_iou.values(), *curve.fold_mean_iou]
    gains = ", ".join(
        f"{name} from {curve.species_iou[name][-2]:.0%} to {curve.species_iou[name][-1]:.0%}"
        for name in curve.rising
    )
    rise = f"Doubling the labels raised the overlap of map and labels for {gains}"
    if curve.rising and all(scores[-1] > scores[-2] for scores in curve.fold_mean_iou):
        message = f"More labels would help. {rise}. `forage chips --model` picks where."
        yield Verdict(NOTE, "more_labels_help", tuple(curve.rising), message)
    elif curve.rising:
        message = f"More labels may help. {rise}, but not every fold gained. Label new places first."
        yield Verdict(NOTE, "more_labels_may_help", tuple(curve.rising), message)
    elif max(map(curve.gain_per_doubling, lines)) >= WORTHWHILE_GAIN:
        message = (
            "More labels may help a little. Earlier ones did, but the last doubling raised no species' "
            "overlap with its labels by much. Label new places first."
        )
        yield Verdict(NOTE, "more_labels_may_help", (), message)
    else:
        message = (
            "More labels of the same kind would add little: a quarter of them did about as well as all. "
            "Correct labels, or label new places."
        )
        yield Verdict(NOTE, "enough_labels", (), message)


def _limits(evidence: Evidence) -> Iterator[Verdict]:
    """What the labels can't show, and where the probabilities mislead."""
    labels = evidence.maps.labels
    if not all(each.complete for each in labels):
        message = (
            "Some pixels have no label, and false alarms on them go unseen. If only samples of the ground "
            "were labelled, the share that is false reads too low: quote only the share missed."
        )
        yield Verdict(NOTE, "sparse_ground", (), message)
    if drafted := sum(each.drafted for each in labels):
        message = (
            f"The labels of {drafted:,} of {len(labels):,} pictures began as a model's predictions. What "
            "nobody thought to correct counts as right, so these scores may flatter, and such mistakes won't "
            "be among the suspects. For a score to publish, label some places from scratch."
        )
        yield Verdict(CAUTION, "drafted_labels", (), message)
    if names := tuple(
        each.species for each in evidence.curves if each.calibration_error > _CALIBRATION_ERROR
    ):
        message = (
            f"The probabilities of {', '.join(names)} don't match how often they come true. Use them to rank "
            "places, but don't add them up as cover."
        )
        yield Verdict(CAUTION, "poorly_calibrated", names, message)
    if evidence.unfamiliar_share > UNFAMILIAR_WARNING_SHARE:
        message = (
            f"{evidence.unfamiliar_share:.0%} of the held-out imagery is unfamiliar: unlike any that its "
            "model learned from. Train on labels from each kind of place and light."
        )
        yield Verdict(CAUTION, "unfamiliar", (), message)


def _left_out(evidence: Evidence) -> Iterator[Verdict]:
    if evidence.maps.judged == LABELS:
        message = (
            "This model was trained on these places, and an audit doesn't train another of its kind. So "
            "calibration, exposure, unfamiliar imagery, mistakes, feature importance and the learning curve "
            "don't apply. To test the model itself, audit it with labels that it has not seen."
        )
        yield Verdict(NOTE, "not_applicable", (), message)
    elif "importance" in evidence.not_applicable:
        message = "This kind of model has no features to weigh. `forage explain` shows what it looks at."
        yield Verdict(NOTE, "not_applicable", (), message)


def _times_right(aucs: Iterable[tuple[str | None, float]]) -> str:
    """An AUC is how often the right one of two is picked."""
    return ", ".join(
        f"{name or 'flowers'} (right {100 * auc:.0f} times in 100, where a coin gets 50)"
        for name, auc in aucs
    )


def _labels(suspects: Sequence[Suspect], can_advise: bool) -> Iterator[Verdict]:
    if not can_advise:
        message = (
            "The maps that were searched for suspect labels are no better than guessing, so neither a "
            "label's place on the list nor its absence says anything."
        )
        yield Verdict(NOTE, "suspects_unreliable", (), message)
    elif suspects:
        counts = Counter(suspect.kind for suspect in suspects)
        kinds = ", ".join(f"{kind}: {count}" for kind, count in counts.most_common())
        message = (
            f"Labels to look at again: {len(suspects)} ({kinds}). Work down the list until most are right."
        )
        yield Verdict(NOTE, "suspect_labels", (), message)
