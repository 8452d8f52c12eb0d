"""What each family of features added to one answer: exact Shapley values, since the families are few."""

from dataclasses import dataclass
from math import comb

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.diagnostics.features import input_groups
from forage.diagnostics.place import Place
from forage.features.survey import Survey
from forage.imagery import within
from forage.model.network import Stage
from forage.model.window_predictor import WindowPredictor

_COMPARED_CELLS = 150
_LEAST_COMPARED_CELLS = 10


@dataclass(frozen=True)
class Contributions:
    """One stage's log odds for the answer: `elsewhere`, plus what each of the `families` adds, is `here`.

    `compared_with` says which places `elsewhere` is the mean of.
    """

    compared_with: str
    elsewhere: float
    here: float
    families: dict[str, float]


def stage_contributions(
    place: Place, windows: WindowPredictor, code: int, rng: np.random.Generator
) -> dict[str, Contributions]:
    """Each stage is compared with nearby places where it gave another answer, if there are enough."""
    stages, nearby = windows.stages, place.nearby
    survey = stages.survey(*nearby.pixels)
    probability = windows.interpret(survey, within(nearby.window, nearby.window)).probability
    has_data, is_flower = survey.pixel_counts > 0, probability[GROUND] < 0.5
    if code == GROUND:
        games = {"flower": (stages.flower, 0, is_flower, "flowers nearby")}
    else:
        games = {"flower": (stages.flower, 1, ~is_flower, "ground nearby")}
        if stages.species:
            is_other = is_flower & (probability[1:].argmax(axis=0) != code - 1)
            games["species"] = stages.species, code - 1, is_other, "other species nearby"

    found, cell = {}, int(np.ravel_multi_index(place.cell_in(nearby.window), has_data.shape))
    for name, (stage, answer, rivals, compared_with) in games.items():
        if np.count_nonzero(rivals & has_data) < _LEAST_COMPARED_CELLS:
            rivals, compared_with = has_data, "everything nearby"
        others = rng.permutation(np.flatnonzero(rivals & has_data))[:_COMPARED_CELLS]
        found[name] = _family_contributions(stage, survey, cell, others, answer, compared_with)
    return found


def _family_contributions(
    stage: Stage, survey: Survey, cell: int, others: NDArray[np.intp], answer: int, compared_with: str
) -> Contributions:
    """A family that is left out takes its values from the `others` cells. `answer` is a stage's class."""
    of_input = [group.family for group in input_groups(stage, survey)]
    families = list(dict.fromkeys(of_input))
    bits = 1 << np.array([families.index(family) for family in of_input])
    here, elsewhere = survey.inputs(stage.groups, np.array([cell])), survey.inputs(stage.groups, others)
    worth = np.array([
        _log_odds(stage.network(np.where((bits & known)[:, None], here, elsewhere)), answer).mean()
        for known in range(2 ** len(families))
    ])  # fmt: skip
    added = dict(zip(families, shapley_values(worth).tolist(), strict=True))
    return Contributions(compared_with, float(worth[0]), float(worth[-1]), added)


def shapley_values(worth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each player's mean gain over all orders of joining. Bit `i` of an index into `worth` is player `i`.

    >>> shapley_values(np.array([0, 1, 0, 3])).tolist()
    [2.0, 1.0]
    """
    players, teams = len(worth).bit_length() - 1, np.arange(len(worth))
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = []
    for bit in 1 << np.arange(players):
        without = teams[teams & bit == 0]
        values.append(chances[np.bitwise_count(without)] @ (worth[without | bit] - worth[without]))
    return np.array(values)


def _log_odds(logits: NDArray[np.float32], answer: int) -> NDArray[np.float64]:
    """A single logit is that of class 1 against class 0."""
    both = (np.vstack([0 * logits, logits]) if len(logits) == 1 else logits).astype(np.float64)
    return both[answer] - np.logaddexp.reduce(np.delete(both, answer, axis=0))
