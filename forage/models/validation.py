"""How a model did in cross-validation, and what is wrong with it. These records travel in the model file."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from forage.metrics import Confusion, CountScore, share
from forage.results import Part, Table

MIN_PLANTS = 10
"""With fewer, a species' held-out score is mostly luck."""
_OVERFIT_GAP = 0.2
_NEVER = 0.02
_ABOVE_GUESSING = 0.05
_POOR_COUNT_F1 = 0.5
_FAILED_SHARE = 0.5
"""A fold has failed if it scores under this share of what the others do."""
_NAMED_PICTURES = 6


@dataclass(frozen=True)
class ClassCount:
    """How much of a class was labelled.

    Attributes
    ----------
    pixels
        Those of a marked species include the extents that were found for its marks.
    plants
        Its outlined plants and its marks. Ground has none.
    diameter_px
        Of its median marked bloom, in the model's pixels. None without marks.
    """

    name: str
    pixels: int
    plants: int | None
    pictures: int
    diameter_px: float | None = None


@dataclass(frozen=True)
class SpeciesScore:
    """One species over all folds. A score is None where it is undefined.

    Attributes
    ----------
    false_alarm_rate
        The share of held-out ground that was mapped as the species.
    area_ratio
        Its mapped area over its labelled area.
    training_iou
        The final model's, on the labels that it learned from.
    """

    name: str
    iou: float | None
    precision: float | None
    recall: float | None
    false_alarm_rate: float | None
    area_ratio: float | None
    training_iou: float | None


@dataclass(frozen=True)
class PictureScore:
    """Held-out pixels of one picture. `new_flight` names its flight, if its fold hardly saw that."""

    fold: int
    picture: str
    new_flight: str | None
    confusion: Confusion


@dataclass(frozen=True)
class Finding:
    """Something wrong with a model, in plain words, with its remedy. `kind` is for programs."""

    kind: str
    species: str | None
    message: str


@dataclass(frozen=True)
class Validation:
    """Pixel scores of maps of held-out labels, each made by a model fitted without it.

    Attributes
    ----------
    split
        What was kept whole in a fold: "group", "series", "picture" or "block".
    buffer_px
        No training label lay nearer than this to a held-out one.
    fold_mean_iou
        Each fold's own score.
    accuracy, always_ground_accuracy
        The share of pixels that were right, and that of a map that says ground everywhere.
    guessing_iou
        The most that a map which ignores the picture could expect.
    counts
        The name and score of each counted species, where every bloom was marked.
    marked
        The species whose pixels are scored against extents learned from marks, which nobody drew.
    drafted
        Whether some of the labels began as a model's predictions.
    """

    split: str
    buffer_px: int
    species: tuple[SpeciesScore, ...]
    flower_iou: float | None
    fold_mean_iou: tuple[float, ...]
    accuracy: float
    always_ground_accuracy: float
    guessing_iou: float
    confusion: tuple[tuple[int, ...], ...]
    counts: tuple[tuple[str, CountScore], ...] = ()
    marked: tuple[str, ...] = ()
    drafted: bool = False

    def __post_init__(self) -> None:
        if not self.fold_mean_iou:
            raise ValueError("its validation has no folds")

    @property
    def mean_iou(self) -> float:
        return fmean([score.iou for score in self.species if score.iou is not None] or [0])

    @property
    def training_mean_iou(self) -> float:
        return fmean([score.training_iou for score in self.species if score.training_iou is not None] or [0])

    @property
    def false_alarm_rate(self) -> dict[str, float | None]:
        return {score.name: score.false_alarm_rate for score in self.species}

    def to_dict(self) -> dict[str, Any]:
        means = {"mean_iou": self.mean_iou, "training_mean_iou": self.training_mean_iou}
        return {**means, **asdict(self), "counts": {name: score.to_dict() for name, score in self.counts}}

    def describe(self) -> list[Part]:
        rows = [
            (s.name, s.iou, s.precision, s.recall, _percent(s.false_alarm_rate), s.area_ratio, s.training_iou)
            for s in self.species
        ]
        columns = ["species", "IoU", "precision", "recall", "false alarms %", "area ratio", "training IoU"]
        folds = self.fold_mean_iou
        count = f"{len(folds)} folds" if len(folds) > 1 else "one fold"
        spread = f" (folds {min(folds):.3f} to {max(folds):.3f})" if len(folds) > 1 else ""
        return [
            f"Cross-validation ({count} by {self.split}, {self.buffer_px} px apart):",
            Table(columns, rows),
            "IoU is the overlap of map and labels: the area that both have, over the area that either has.\n"
            f"Mean IoU {self.mean_iou:.3f} held out{spread}, "
            f"{self.training_mean_iou:.3f} on the training labels, "
            f"{self.guessing_iou:.3f} by guessing.\n"
            f"{self.accuracy:.1%} of pixels are right. Always answering ground gets "
            f"{self.always_ground_accuracy:.1%} right, with IoU 0.",
            *self._describe_counts(),
            *self._cautions(),
        ]

    def _describe_counts(self) -> list[Part]:
        columns = ["species", "marked", "counted", "precision", "recall", "F1", "count error"]
        rows = [
            (name, s.labelled, s.counted, s.precision, s.recall, s.f1, s.error) for name, s in self.counts
        ]
        return ["Held-out counts:", Table(columns, rows)] if rows else []

    def _cautions(self) -> Iterator[str]:
        if self.marked:
            yield (
                f"The pixel scores of {', '.join(self.marked)} are against the extents that were found for "
                "their marks, so they don't show how exact the cover is."
            )
        if self.drafted:
            yield "Some labels began as a model's predictions, so these scores may flatter."


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def validation_scores(
    folds: Sequence[Confusion], training: Confusion, split: str, buffer_px: int
) -> Validation:
    pooled = sum(folds, Confusion.empty(training.classes))
    species = tuple(
        SpeciesScore(
            name,
            iou=score.iou,
            precision=score.precision,
            recall=score.recall,
            false_alarm_rate=score.false_alarm_rate,
            area_ratio=share(score.tp + score.fp, score.tp + score.fn),
            training_iou=training.species[name].iou,
        )
        for name, score in pooled.species.items()
    )
    shares = pooled.counts.sum(axis=1) / pooled.pixels
    return Validation(
        split=split,
        buffer_px=buffer_px,
        species=species,
        flower_iou=pooled.flower.iou,
        fold_mean_iou=tuple(fold.mean_iou for fold in folds if fold.mean_iou is not None) or (0.0,),
        accuracy=float(np.trace(pooled.counts) / pooled.pixels),
        always_ground_accuracy=float(shares[0]),
        # A blind map does best by painting everything one species, whose IoU is then its share.
        guessing_iou=float(shares[1:].max() / max(np.count_nonzero(shares[1:]), 1)),
        confusion=tuple(map(tuple, pooled.counts.tolist())),
    )


def find_faults(
    validation: Validation | None, labelled: Sequence[ClassCount], pictures: Sequence[PictureScore] = ()
) -> Iterator[Finding]:
    """Without the held-out `pictures`, no fault can be traced to a fold or a flight."""
    if validation is None:
        yield Finding(
            "not_validated",
            None,
            "The labels lie too close together to hold any out, so this model has no honest score. "
            "Label flowers and ground in at least three places well apart.",
        )
    elif (tested_iou := _tested_iou(validation)) < validation.guessing_iou + _ABOVE_GUESSING:
        yield Finding(
            "no_better_than_baseline",
            None,
            f"On held-out labels the model is no better than the baseline: its maps overlap them by "
            f"{tested_iou:.0%}, and blind guessing would by {validation.guessing_iou:.0%}. Don't use its "
            "maps. Check that the labels belong to these pictures, and that the species can be "
            "told apart by eye.",
        )
    for count in labelled[1:]:
        if (count.plants or 0) < MIN_PLANTS:
            yield Finding(
                "too_few_plants",
                count.name,
                f"{count.name} has too few plants to validate ({count.plants}). "
                f"Label at least {MIN_PLANTS}, in different places.",
            )
    yield from _count_faults(validation.counts if validation else ())
    failed = _failed_folds(pictures)
    usual = [each for each in pictures if not each.new_flight and each.fold not in failed]
    has_gap = False
    for score in validation.species if validation else ():
        if score.recall is None:
            yield Finding(
                "not_tested",
                score.name,
                f"{score.name} has no held-out labels, so nothing shows that it is found. "
                "Label it in at least three places well apart.",
            )
        elif score.area_ratio is not None and score.area_ratio < _NEVER:
            yield Finding(
                "never_predicted",
                score.name,
                f"{score.name} is all but never predicted on held-out labels, so a map's zero says nothing "
                "about it. Label it in more places, or merge it with the species that it resembles.",
            )
        elif score.iou is not None and (training_iou := score.training_iou or 0) - score.iou > _OVERFIT_GAP:
            has_gap = True
            # Failing in a light that it was never shown isn't memorising.
            usual_iou = _species_iou(usual).get(score.name, training_iou) if pictures else score.iou
            if training_iou - usual_iou > _OVERFIT_GAP:
                yield Finding(
                    "overfitting",
                    score.name,
                    f"{score.name} is overfitted: the map overlaps its own labels by {training_iou:.0%}, but "
                    f"held-out ones by {usual_iou:.0%}. The model has memorised plants. Label more of them, "
                    "in other places and light.",
                )
    yield from _place_faults(pictures, failed, has_gap)


def _place_faults(pictures: Sequence[PictureScore], failed: set[int], has_gap: bool) -> Iterator[Finding]:
    """Name the flights, or else the pictures, that pull the held-out scores down."""
    new = [each for each in pictures if each.new_flight and (has_gap or each.fold in failed)]
    familiar = [each for each in pictures if not each.new_flight]
    if new and _mean_iou(new) < (_mean_iou(familiar) - _OVERFIT_GAP if _species_iou(familiar) else 1):
        flights = _listed([each.new_flight or "" for each in new])
        elsewhere = f", against {_mean_iou(familiar):.0%} elsewhere" if _species_iou(familiar) else ""
        yield Finding(
            "new_flight",
            None,
            f"With their own labels held out, the maps of {flights} overlap those labels by only "
            f"{_mean_iou(new):.0%}{elsewhere}, which pulls the scores down. The final model has learned from "
            "them, so it should do better there, but another new flight may fare as badly. Label three or "
            "more places, well apart, on each flight.",
        )
        failed = failed & _failed_folds(familiar)
    for fold in sorted(failed):
        inside = [each for each in pictures if each.fold == fold]
        worst_first = sorted(inside, key=lambda each: each.confusion.counts.trace() - each.confusion.pixels)
        names = _listed([each.picture for each in worst_first])
        others = [each for each in pictures if each.fold not in failed]
        yield Finding(
            "failed_fold",
            None,
            f"Fold {fold + 1} failed: its maps overlap their labels by {_mean_iou(inside):.0%}, against "
            f"{_mean_iou(others):.0%} in the others. It holds {names}, the most wrong first. The average "
            "hides this, and places like those may be mapped as badly. Check their labels, and label more "
            "places like them.",
        )


def _failed_folds(pictures: Sequence[PictureScore]) -> set[int]:
    """Each is compared with the rest on the species that both have, since some species are harder."""
    failed = set()
    for fold in {each.fold for each in pictures}:
        own = _species_iou([each for each in pictures if each.fold == fold])
        others = _species_iou([each for each in pictures if each.fold != fold])
        if shared := own.keys() & others.keys():
            own_mean, others_mean = (fmean(scores[name] for name in shared) for scores in (own, others))
            if own_mean < min(_FAILED_SHARE * others_mean, others_mean - _OVERFIT_GAP):
                failed.add(fold)
    return failed


def _species_iou(pictures: Sequence[PictureScore]) -> dict[str, float]:
    """Of the species that are labelled on them."""
    if not pictures:
        return {}
    pooled = sum((each.confusion for each in pictures[1:]), pictures[0].confusion)
    return {name: score.iou or 0 for name, score in pooled.species.items() if score.recall is not None}


def _mean_iou(pictures: Sequence[PictureScore]) -> float:
    return fmean(_species_iou(pictures).values() or [0])


def _listed(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _NAMED_PICTURES
    return ", ".join(distinct[:_NAMED_PICTURES]) + (f" and {more:,} more" if more > 0 else "")


def _count_faults(counts: Sequence[tuple[str, CountScore]]) -> Iterator[Finding]:
    for name, count in counts:
        if not count.labelled:
            yield Finding(
                "count_not_tested",
                name,
                f"Counts of {name} may be biased: no held-out area has all its blooms marked. "
                "Mark every bloom in at least three places well apart, and say that they are complete.",
            )
        elif (count.f1 or 0) < _POOR_COUNT_F1:
            faults = f"{1 - (count.recall or 0):.0%} are missed"
            if count.precision is not None:
                faults += f", and {1 - count.precision:.0%} of those counted are false"
            yield Finding(
                "poor_count",
                name,
                f"Held-out blooms of {name} are counted poorly: {faults}. "
                "Don't use its counts. Check that every bloom is marked, once, and mark more of them.",
            )


def _tested_iou(validation: Validation) -> float:
    """The mean over the species that were there to be found, as the baseline's is."""
    return fmean([score.iou or 0 for score in validation.species if score.recall is not None] or [0])
