"""One round of fitting: a predictor from all the labels, and one for each fold that never saw it."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from forage.machine import single_threaded_libraries
from forage.model.predictor import Predictor
from forage.model.stages import Stages
from forage.model.window_predictor import WindowPredictor
from forage.progress import progress
from forage.scoring import Confusion
from forage.training.calibration import Answers, ask, fit_second_look, unfamiliar_beyond
from forage.training.collage import with_collages
from forage.training.fitting import fit_stages
from forage.training.folds import Fold, Split
from forage.training.recipe import Recipe
from forage.training.tiles import Tile, class_pixels

Item, Outcome = TypeVar("Item"), TypeVar("Outcome")


@dataclass(frozen=True)
class HeldOut:
    """A predictor, and tiles whose labels it never saw."""

    predictor: WindowPredictor
    tiles: list[Tile]


@dataclass(frozen=True)
class Study:
    """The final predictor, and the means to make out-of-fold predictions anywhere."""

    predictor: WindowPredictor
    folds: list[HeldOut]


def fit_study(
    tiles: Sequence[Tile], split: Split, class_count: int, recipe: Recipe, seed: int, threads: int
) -> Study:
    """Fit the stages once a fold and once on everything, then calibrate them on held-out answers.

    A fold's own calibration comes from the other folds. Without folds, the training ground must do.
    """
    folds = [Fold(list(tiles), [] if split.folds else list(tiles)), *split.folds]

    def fit(job: tuple[Fold, np.random.Generator]) -> tuple[Stages, list[Tile], Answers | None]:
        fold, rng = job
        stages = fit_stages(fold.training, class_count, recipe, rng)
        held_out = with_collages(fold.held_out, class_count, rng)
        taught = class_pixels(fold.training, class_count).any(axis=0)
        return stages, held_out, ask(stages, held_out, taught, rng) if held_out else None

    jobs = list(zip(folds, np.random.default_rng(seed).spawn(len(folds)), strict=True))
    fits = in_threads(fit, jobs, threads, f"Fitting the model and {len(split.folds)} folds")
    areas = [tile.weight for tile in tiles] @ class_pixels(tiles, class_count)

    def calibrate(index: int) -> WindowPredictor:
        others = [fit[2] for other, fit in enumerate(fits) if fit[2] and (other != index or not split.folds)]
        answers, stages = Answers.joined(others), fits[index][0]
        familiarity = replace(stages.familiarity, limit=unfamiliar_beyond(answers))
        return WindowPredictor(
            replace(stages, familiarity=familiarity), fit_second_look(answers, areas, recipe)
        )

    final, *others = in_threads(calibrate, range(len(fits)), threads, "Calibrating")
    return Study(final, [HeldOut(predictor, fit[1]) for predictor, fit in zip(others, fits[1:], strict=True)])


def score_tiles(predictor: Predictor, tiles: Sequence[Tile], classes: Sequence[str]) -> Confusion:
    """Map the tiles as `forage map` would, and count them against their labels."""
    counts = np.zeros((len(classes), len(classes)))
    for tile in tiles:
        counts += (
            tile.weight
            * Confusion.from_codes(classes, tile.codes, predictor.predict(*tile.pixels).species).counts
        )
    return Confusion(tuple(classes), np.rint(counts).astype(np.int64))


def in_threads(
    work: Callable[[Item], Outcome], items: Sequence[Item], threads: int, description: str
) -> list[Outcome]:
    """Do the work for each item, with progress. The outcomes don't depend on the number of threads."""
    outcomes = []
    with progress(description, len(items)) as advance, single_threaded_libraries():
        pool = ThreadPoolExecutor(threads)
        try:
            for outcome in pool.map(work, items):
                outcomes.append(outcome)
                advance(1)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
    return outcomes
