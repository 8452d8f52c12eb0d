"""What an audit comes to: what the model can be used for, how much it gets wrong, and what to do next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from forage.diagnostics.findings import ALARM, Evidence, Verdict
from forage.diagnostics.held_out import FOLDS, LABELS
from forage.metrics import Confusion, share
from forage.models.model import Model
from forage.models.validation import MIN_PLANTS, Validation

COUNTS, COVER, PRESENCE, NOTHING, UNTESTED = "counts", "cover", "where it grows", "nothing yet", "untested"

_MOST_WRONG_FOR_AMOUNTS = 0.3
_MOST_BIAS_FOR_AMOUNTS = 0.2
_MOST_WRONG_FOR_PRESENCE = 0.6
_MANY_SUSPECTS_SHARE = 0.05

_USES = {
    COUNTS: "count {}",
    COVER: "measure the cover of {}",
    PRESENCE: "show where {} grows, but not how much",
}
_LIMITS = {
    "failed_fold": "it failed on some of the pictures",
    "new_flight": "it failed on a flight that it had no labels of",
    "light_shortcut": "it is untested in other light",
    "picture_light_shortcut": "it is untested in other light",
    "background_shortcut": "it is untested on other ground",
    "picture_shortcut": "it is untested on other pictures",
    "drafted_labels": "labels that began as predictions may flatter it",
    "perhaps_trained_on": "it may have been trained on these pictures",
}
_MORE_PLACES = "Label {} in more places, well apart."
_OTHER_LIGHT = "Label {} in other light too, and train again."
_OTHER_GROUND = "Label {} on other pictures and other ground, and train again."
_ALL_MARKED = "Label every flower on at least three squares, say they are complete, and audit again."
_MEND_SUSPECTS = "Look through the suspect labels, mend those that are wrong, and train again."
_NEXT_STEPS = {
    "no_better_than_baseline": "Check that the labels lie on the right pictures and have the right names.",
    "species_at_chance": "Check the names on the labels of {}, or merge species that look alike.",
    "never_predicted": _MORE_PLACES,
    "light_shortcut": _OTHER_LIGHT,
    "picture_light_shortcut": _OTHER_LIGHT,
    "background_shortcut": _OTHER_GROUND,
    "picture_shortcut": _OTHER_GROUND,
    "new_flight": "Label three or more places, well apart, on each flight, and train again.",
    "failed_fold": "Check the labels of the pictures on which it failed, and label more places like them.",
    "not_validated": _MORE_PLACES,
    "too_few_plants": _MORE_PLACES,
    "not_tested": _MORE_PLACES,
    "count_not_tested": _ALL_MARKED,
    "incomplete": _ALL_MARKED,
    "many_suspects": _MEND_SUSPECTS,
    "unfamiliar": "Train on labels from each kind of place and light that you will map.",
    "overfitting": _MORE_PLACES,
    "more_labels_help": "Label more {} where `forage chips --model` suggests, and train again.",
    "poor_count": _MORE_PLACES,
    "weak_species": _MORE_PLACES,
    "drafted_labels": "Label a few places from scratch, and audit the model with those.",
}
"""By the kind of verdict, the most pressing first."""
_CHECK_THE_MAP = (
    "Map your flights, then give the figures that you will report an interval with `forage sample`."
)


@dataclass(frozen=True)
class SpeciesUse:
    """What one species' maps are good for. The shares are of blooms if it is counted, and else of area.

    Attributes
    ----------
    missed, false
        The share of the labelled that wasn't mapped as it, and of the mapped that isn't it.
    bias
        How far its total is too high. It and `false` are None where the labels can't show false alarms.
    """

    species: str
    use: str
    counted: bool
    missed: float | None
    false: float | None
    bias: float | None


@dataclass(frozen=True)
class Answer:
    sentence: str
    next_step: str
    species: tuple[SpeciesUse, ...]


def reach_answer(evidence: Evidence, verdicts: Sequence[Verdict], model: Model | None) -> Answer:
    maps = evidence.maps
    validation = model.validation if model and maps.judged == LABELS else maps.validation
    # A shortcut that is only a note changes nothing.
    raised = [each for each in verdicts if each.level == ALARM or not each.kind.endswith("_shortcut")]
    uses = _species_uses(validation, raised, evidence.is_complete) if validation else ()
    subject = "A model trained on these labels" if maps.judged == FOLDS else "This model"
    clauses = [f"{subject} {_ability(uses)}"]
    if validation:
        clauses[0] += f": on labels that it had not seen, {_errors(validation, uses, evidence.is_complete)}"
    if limit := next((_LIMITS[each.kind] for each in raised if each.kind in _LIMITS), None):
        clauses.append(f"but beware that {limit}")
    return Answer(f"{'; '.join(clauses)}.", _next_step(evidence, raised), uses)


def _species_uses(
    validation: Validation, verdicts: Sequence[Verdict], is_complete: bool
) -> tuple[SpeciesUse, ...]:
    counts = {name: score for name, score in validation.counts if score.labelled}
    kinds = {kind: set[str]() for kind in ("too_few_plants", "species_at_chance", "no_better_than_baseline")}
    for verdict in verdicts:
        if verdict.kind in kinds:
            kinds[verdict.kind].update(verdict.species or (score.name for score in validation.species))
    uses = []
    for pixels in validation.species:
        name, count = pixels.name, counts.get(pixels.name)
        recall, precision = (count.recall, count.precision) if count else (pixels.recall, pixels.precision)
        missed = None if recall is None else 1 - recall
        false = bias = None
        # Nobody drew the pixels of a marked species, so its cover has nothing to be tested against.
        if count or (is_complete and name not in validation.marked):
            false = None if precision is None else 1 - precision
            if count:
                bias = count.bias
            elif pixels.area_ratio is not None:
                bias = pixels.area_ratio - 1
        wrong = max(missed or 0, false or 0)
        if missed is None or name in kinds["too_few_plants"]:
            use = UNTESTED
        elif (
            wrong > _MOST_WRONG_FOR_PRESENCE
            or name in kinds["species_at_chance"] | kinds["no_better_than_baseline"]
        ):
            use = NOTHING
        elif wrong > _MOST_WRONG_FOR_AMOUNTS or bias is None or abs(bias) > _MOST_BIAS_FOR_AMOUNTS:
            use = PRESENCE
        else:
            use = COUNTS if count else COVER
        uses.append(SpeciesUse(name, use, count is not None, missed, false, bias))
    return tuple(uses)


def _ability(uses: Sequence[SpeciesUse]) -> str:
    def names(*wanted: str) -> list[str]:
        return [each.species for each in uses if each.use in wanted]

    able = [f"to {text.format(_listed(names(use)))}" for use, text in _USES.items() if names(use)]
    if not able:
        return "should not be used yet" if names(NOTHING) else "has too few labels to be judged"
    unable = names(NOTHING, UNTESTED)
    return f"can be used {', and '.join(able)}" + (f" (not yet for {_listed(unable)})" if unable else "")


def _errors(validation: Validation, uses: Sequence[SpeciesUse], is_complete: bool) -> str:
    """Over all species. A flower under the wrong name is both missed and false."""
    clauses = []
    if counts := [score for _, score in validation.counts if score.labelled]:
        total = sum(counts[1:], counts[0])
        missed, false_share = 1 - (total.recall or 0), share(total.counted - total.found, total.counted) or 0
        clauses.append(
            f"it missed {missed:.0%} of the blooms, and {false_share:.0%} of those that it counted were false"
        )
    pixels = Confusion(("", *(each.species for each in uses)), np.array(validation.confusion)).species
    by_area = [each.species for each in uses if not each.counted]
    tp = sum(pixels[name].tp for name in by_area)
    fp = sum(pixels[name].fp for name in by_area)
    fn = sum(pixels[name].fn for name in by_area)
    if tp + fn:
        false = f"{share(fp, tp + fp) or 0:.0%} of what it mapped was false"
        if not is_complete or set(by_area) & set(validation.marked):
            false = "these labels can't show how much of its map is false"
        clauses.append(f"it missed {fn / (tp + fn):.0%} of the flower area, and {false}")
    return "; ".join(clauses) or "there was no flower to find"


def _next_step(evidence: Evidence, verdicts: Sequence[Verdict]) -> str:
    species: dict[str, list[str]] = {}
    for verdict in verdicts:
        species.setdefault(verdict.kind, []).extend(verdict.species)
    if not evidence.is_complete:
        species["incomplete"] = []
    many = _MANY_SUSPECTS_SHARE * max(evidence.plants, MIN_PLANTS)
    if "suspect_labels" in species and len(evidence.suspects) >= many:
        species["many_suspects"] = []
    steps = (
        step.format(_listed(species[kind]) or "flowers")
        for kind, step in _NEXT_STEPS.items()
        if kind in species
    )
    return next(steps, _CHECK_THE_MAP)


def _listed(names: Sequence[str]) -> str:
    """
    >>> _listed(["flax", "poppy", "vetch"])
    'flax, poppy and vetch'
    """
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
