"""From held-out counts to scores, and from scores to plain words about what is wrong."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from forage.model import ClassCount, Finding, SpeciesScore, Validation
from forage.scoring import Confusion
from forage.scoring.confusion import share

MIN_PLANTS = 10
"""With fewer, a species' held-out score is mostly luck."""
_OVERFIT_GAP = 0.2
_NEVER = 0.02
_ABOVE_GUESSING = 0.05


def summarise(folds: Sequence[Confusion], training: Confusion, split: str, buffer_px: int) -> Validation:
    pooled = sum(folds, Confusion.empty(training.classes))
    species = tuple(
        SpeciesScore(
            name, score.iou, score.precision, score.recall, score.false_alarm_rate,
            area_ratio=share(score.tp + score.fp, score.tp + score.fn),
            training_iou=training.species[name].iou,
        )
        for name, score in pooled.species.items()
    )  # fmt: skip
    shares = pooled.counts.sum(axis=1) / pooled.pixels
    return Validation(
        split,
        buffer_px,
        species,
        pooled.flower.iou,
        tuple(fold.mean_iou for fold in folds if fold.mean_iou is not None) or (0.0,),
        accuracy=float(np.trace(pooled.counts) / pooled.pixels),
        always_ground_accuracy=float(shares[0]),
        # A blind map does best by painting everything one species, whose IoU is then its share.
        guessing_iou=float(shares[1:].max() / max(np.count_nonzero(shares[1:]), 1)),
        confusion=tuple(map(tuple, pooled.counts.tolist())),
    )


def find_faults(validation: Validation | None, labelled: Sequence[ClassCount]) -> Iterator[Finding]:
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
            f"On held-out ground the model is no better than the baseline: mean IoU "
            f"{tested_iou:.2f}, where guessing gives {validation.guessing_iou:.2f}. Don't use its "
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
    for score in validation.species if validation else ():
        if score.recall is None:
            yield Finding(
                "not_tested",
                score.name,
                f"{score.name} has no labels on the held-out ground, so nothing shows that it is found. "
                "Label it in at least three places well apart.",
            )
        elif score.area_ratio is not None and score.area_ratio < _NEVER:
            yield Finding(
                "never_predicted",
                score.name,
                f"{score.name} is all but never predicted on held-out ground, so a map's zero says nothing "
                "about it. Label it in more places, or merge it with the species that it resembles.",
            )
        elif score.iou is not None and (score.training_iou or 0) - score.iou > _OVERFIT_GAP:
            yield Finding(
                "overfitting",
                score.name,
                f"{score.name} is overfitted: IoU {score.training_iou:.2f} on its own labels but "
                f"{score.iou:.2f} on held-out ground. The model has memorised plants. Label more of them, in "
                "other places and light.",
            )


def _tested_iou(validation: Validation) -> float:
    """The mean over the species that were there to be found, as the baseline's is."""
    return fmean([score.iou or 0 for score in validation.species if score.recall is not None] or [0])
