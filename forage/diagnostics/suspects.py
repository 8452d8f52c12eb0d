"""Labels that are probably wrong or missing, ranked by how much doubt there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from forage.classes import GROUND, GROUND_NAME
from forage.diagnostics.mistakes import Mistake
from forage.diagnostics.plants import Patch
from forage.diagnostics.portraits import Portrait

WRONG_SPECIES, MISSING, NO_PLANT = "wrong species", "missing label", "no plant there"
COLUMNS = ("kind", "doubt", "labelled", "looks_like", "picture", "column", "row", "pixels", "file", "shapes")

_LEAST_DOUBT = 2 / 3
_FOLDS = 5
_LOOKS_WEIGHT = 3
"""The few measures of the plant itself would otherwise be drowned by the many of its windows."""
_PEERS = 20
_FOUND_SHARE = 0.02
_BESIDE_PLANT = 0.1


@dataclass(frozen=True, eq=False)
class Suspect:
    """A place to look at again.

    Attributes
    ----------
    doubt
        From 0 to 1. It ranks suspects, but is not the chance that the label is wrong.
    column, row
        One of its pixels, in `picture`.
    file, shapes
        The label file, and the numbers (from 1) of the shapes there. A missing label has none.
    """

    kind: str
    doubt: float
    labelled: str
    looks_like: str
    picture: str
    column: int
    row: int
    pixels: int
    file: str
    shapes: tuple[int, ...]
    patch: Patch = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS} | {"shapes": list(self.shapes)}


def find_suspects(
    portraits: Sequence[Portrait], mistakes: Sequence[Mistake], classes: Sequence[str], seed: int
) -> list[Suspect]:
    """Each plant is listed at most once."""

    def of_plant(kind: str, portrait: Portrait, looks_like: int, doubt: float) -> Suspect:
        plant, patch = portrait.plant, portrait.patch
        place = patch.tile.labels.name, *patch.centre(), plant.pixels, plant.file, plant.shapes
        return Suspect(kind, float(doubt), classes[plant.code], classes[looks_like], *place, patch)

    of_plants = {found[0]: of_plant(WRONG_SPECIES, *found) for found in _of_another_species(portraits, seed)}
    of_plants |= {each: of_plant(NO_PLANT, each, GROUND, doubt) for each, doubt in _not_there(portraits)}
    suspects = [*of_plants.values(), *_unlabelled(mistakes, classes)]
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


def _of_another_species(portraits: Sequence[Portrait], seed: int) -> Iterator[tuple[Portrait, int, float]]:
    """Judge each plant by the other plants, each of which has one vote.

    The map's own answer is not enough: it learns by area, so one large wrong label sways it, and it sees a
    small plant's neighbours as much as the plant.
    """
    counts = np.bincount([each.plant.code for each in portraits], minlength=1)
    judged = [each for each in portraits if counts[each.plant.code] >= _FOLDS]
    species, own = np.unique([each.plant.code for each in judged], return_inverse=True)
    if len(species) < 2:
        return
    looks = [np.r_[each.looks, each.species_logits - each.species_logits.mean()] for each in judged]
    inputs = np.hstack([
        _LOOKS_WEIGHT * StandardScaler().fit_transform(looks),
        StandardScaler().fit_transform([each.windows for each in judged]),
    ])  # fmt: skip
    _, doubts = _vote(inputs, own, np.ones(len(own), np.bool_), seed)
    # Then again without the suspects' votes. Half of a species always stays, or a rare one could vanish.
    limits = np.array([max(_LEAST_DOUBT, np.median(doubts[own == each])) for each in range(len(species))])
    rivals, doubts = _vote(inputs, own, doubts <= limits[own], seed)
    for index in np.flatnonzero(doubts > _LEAST_DOUBT):
        yield judged[index], int(species[rivals[index]]), doubts[index]


def _vote(
    inputs: NDArray[np.float64], own: NDArray[np.intp], voters: NDArray[np.bool_], seed: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each plant's likeliest species by the `voters` of other folds, and the doubt that it casts."""
    chances = np.zeros((len(own), own.max() + 1))
    for others, fold in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(inputs, own):
        others = others[voters[others]]
        # Light samples are a strong penalty.
        classifier = LogisticRegression(max_iter=500).fit(inputs[others], own[others], sample_weight=0.02)
        chances[np.ix_(fold, classifier.classes_)] = classifier.predict_proba(inputs[fold])
    best = chances.max(axis=1)
    return chances.argmax(axis=1), best / (best + chances[np.arange(len(own)), own])


def _not_there(portraits: Sequence[Portrait]) -> Iterator[tuple[Portrait, float]]:
    """Plants of which the map shows nothing, though it finds nearly all others of their species and size."""
    for code in {each.plant.code for each in portraits}:
        kin = [each for each in portraits if each.plant.code == code]
        kin.sort(key=lambda each: each.patch.pixels)
        sizes = np.log([each.patch.pixels for each in kin])
        found = np.array([each.found_share > _FOUND_SHARE for each in kin])
        for index in np.flatnonzero(~found):
            near = np.r_[max(index - _PEERS, 0) : index, index + 1 : min(index + 1 + _PEERS, len(kin))]
            peers = near[np.argsort(np.abs(sizes[near] - sizes[index]), kind="stable")[:_PEERS]]
            # Laplace's rule, squared: a missed plant is far commoner than a label on nothing.
            would_be_found = (found[peers].sum() + 1) / (len(peers) + 2)
            doubt = would_be_found**2 * (1 - kin[index].flower_probability)
            if doubt > _LEAST_DOUBT:
                yield kin[index], doubt


def _unlabelled(mistakes: Sequence[Mistake], classes: Sequence[str]) -> Iterator[Suspect]:
    """Confident flowers on ground. Those that touch a labelled plant only show a tight outline."""
    for mistake in mistakes:
        doubt, patch = mistake.flower_probability, mistake.patch
        if mistake.labelled == GROUND and mistake.beside_plant < _BESIDE_PLANT and doubt > _LEAST_DOUBT:
            labels = patch.tile.labels
            place = labels.name, *patch.centre(), patch.picture_pixels, labels.file, ()
            yield Suspect(MISSING, doubt, GROUND_NAME, classes[mistake.mapped], *place, patch)
