"""From labelled tiles to a deep predictor."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.dataset.augment import with_collages
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import Tile, class_pixels
from forage.metrics import Confusion
from forage.models.deep.fit import BatchLoader, Cycle, DeepSettings, Squares, Trainer, sample_squares
from forage.models.deep.network import load_backbone
from forage.models.deep.objective import best_rule
from forage.models.deep.predictor import Checkpoint, DeepPredictor, FineTuning, in_pixels
from forage.models.model import Model
from forage.models.validation import validation_scores
from forage.models.window.fit import Settings
from forage.models.window.learner import codes_with_rims
from forage.models.window.predictor import WindowPredictor
from forage.parallel import in_threads
from forage.progress import progress
from forage.training.cross_validation import assemble, fit_study

log = logging.getLogger(__name__)


UNTESTED = 0.02
"""The limit where no ground could be held out."""
_LIMITS = (0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.0)
_LEAST_KEPT = 0.995


def choose_gate(
    predictor: DeepPredictor, held_out: Sequence[Tile], classes: Sequence[str], threads: int
) -> tuple[float, Confusion]:
    """The highest `plain_below` that keeps nearly all the network finds of each species, and its counts."""

    def count(tile: Tile) -> NDArray[np.float64]:
        first = predictor.windows.predict(*tile.pixels)
        everywhere, found = replace(predictor, plain_below=0.0).predict(*tile.pixels).species, []
        for limit in _LIMITS:
            species = np.full_like(everywhere, GROUND)
            for cells in replace(predictor, plain_below=limit).pieces(first):
                box = in_pixels(cells, predictor.stride_px)
                species[box] = everywhere[box]
            found.append(tile.weight * Confusion.from_codes(classes, tile.codes, species).counts)
        return np.array(found)

    counts = np.rint(sum(in_threads(count, held_out, threads, "Validating"))).astype(np.int64)
    right = counts.diagonal(axis1=1, axis2=2)[:, 1:]
    chosen = (right >= _LEAST_KEPT * right[-1]).all(axis=1).argmax()
    return _LIMITS[chosen], Confusion(tuple(classes), counts[chosen])


_FIRST_SHARE = 0.38
_CHECKPOINTS = 6
_WATCHED, _CALIBRATED = (1_500_000, 160), (8_000_000, 320)
"""The pixels in each sample, and the side of its squares."""
_LEAST_SHARE = 0.2
"""Of the budget, for each cycle, however long the rest took."""
_GUESSED_FINISH_S, _SAVING_S = 20, 10


class DeepFitter:
    """One cycle leaves a fold out, and is scored on it. A second goes on from there with all the labels.

    The clock starts at `started`, a `time.monotonic`. The backbone is loaded at once, to fail early.
    """

    def __init__(self, backbone: str, minutes: float, started: float, seed: int, threads: int) -> None:
        self.name, self.backbone, self.recipe = backbone, load_backbone(backbone), DeepSettings()
        self.started, self.budget_s, self.seed, self.threads = started, 60 * minutes, seed, threads
        self.rng, self.curve = np.random.default_rng(seed), list[Checkpoint]()

    def fit(self, ground: Dataset, recipe: Settings) -> Model:
        with _torch_set_to(self.seed, self.threads):
            return self._fit(ground, recipe)

    def _fit(self, ground: Dataset, recipe: Settings) -> Model:
        classes, tile_px = ground.labels.classes, self.backbone.tile_px
        # The window model only has to tell plain ground, so it gets a small part of the time.
        recipe = replace(recipe, effort=float(np.clip(self.budget_s / 1500, 0.15, 1)))
        study = fit_study(ground.tiles, ground.split, len(classes), recipe, self.seed, self.threads)
        tuner, cycle = Trainer(self.backbone, classes, self.recipe), self.recipe.first
        gate, vote_px, held_out, finish_s = UNTESTED, 0, None, float(_GUESSED_FINISH_S)

        if study.folds:
            index = fullest_fold(ground.split.folds, len(classes))
            windows, unseen = study.folds[index].predictor, study.folds[index].tiles
            tiles = self._taught(ground.split.folds[index].training, windows)
            self._tune(tuner, cycle, tiles, unseen, _FIRST_SHARE * (self._left_s() - 2 * finish_s))
            tested, began = tuner.answers(self._squares(unseen, tuner, *_CALIBRATED)), time.monotonic()
            reading = best_rule(tuner.answers(self._squares(tiles, tuner, *_CALIBRATED)), tested)
            graph, vote_px = tuner.export(reading), reading.vote_px
            cycle, finish_s = self.recipe.restart, time.monotonic() - began
            gate, held_out = choose_gate(
                DeepPredictor(windows, 0, graph, tile_px), unseen, classes, self.threads
            )

        tiles = self._taught(ground.tiles, study.predictor)
        self._tune(tuner, cycle, tiles, [], self._left_s() - finish_s - _SAVING_S)
        answers = tuner.answers(self._squares(tiles, tuner, *_CALIBRATED))
        reading = answers.unbiased(vote_px)
        graph, training = tuner.export(reading), answers.count(reading)
        scores = (
            validation_scores([held_out], training, ground.split.kind, recipe.grid.wide_px)
            if held_out
            else None
        )
        model = assemble(ground, DeepPredictor(study.predictor, gate, graph, tile_px), scores, self.seed)
        record = FineTuning(self.name, tuner.device.type, tuple(self.curve), vote_px)
        return replace(model, fine_tuning=record)

    def _taught(self, tiles: Sequence[Tile], windows: WindowPredictor) -> list[Tile]:
        """Crops become collages, and outlined plants get their rims of ground, as for the window model."""
        return [
            tile
            if tile.labels.complete
            else replace(tile, codes=codes_with_rims(tile, windows.stages.survey(*tile.pixels).spots))
            for tile in with_collages(tiles, windows.class_count, self.rng)
        ]

    def _tune(
        self, tuner: Trainer, cycle: Cycle, tiles: list[Tile], unseen: list[Tile], seconds: float
    ) -> None:
        began, seconds = time.monotonic(), max(seconds, _LEAST_SHARE * self.budget_s)
        crops = BatchLoader(tiles, len(tuner.classes), self.recipe, self.rng)
        watched = [self._squares(each, tuner, *_WATCHED) for each in (tiles, unseen) if each]
        title, done = "Fine-tuning, with ground held out" if unseen else "Fine-tuning on all the labels", 0.0
        with progress(title, 1) as advance:
            for due in np.linspace(0, 1, _CHECKPOINTS + 1)[1:]:
                if done >= due:
                    continue
                while done < due:
                    tuner.advance(crops, cycle, done)
                    before, done = done, min((time.monotonic() - began) / seconds, 1)
                    advance(done - before)
                self.curve.append(self._checkpoint(tuner, watched))
                log.info("%s", self.curve[-1])

    def _checkpoint(self, tuner: Trainer, watched: Sequence[Squares]) -> Checkpoint:
        answers = [tuner.answers(squares) for squares in watched]
        reading = answers[0].unbiased()
        scores = [score for each in answers for score in (each.loss(reading), each.mean_iou(reading))]
        return Checkpoint((time.monotonic() - self.started) / 60, tuner.steps, *scores)

    def _squares(self, tiles: Sequence[Tile], tuner: Trainer, pixels: float, side_px: int) -> Squares:
        pixels *= min(self.budget_s / 600, 1)
        return sample_squares(tiles, len(tuner.classes), pixels, side_px, self.rng)

    def _left_s(self) -> float:
        return self.started + self.budget_s - time.monotonic()


def fullest_fold(folds: Sequence[Fold], class_count: int) -> int:
    """The fold that best has every class on both sides."""
    sides = np.array([
        [class_pixels(tiles, class_count).sum(axis=0) for tiles in (fold.training, fold.held_out)]
        for fold in folds
    ])  # fmt: skip
    return int((np.log1p(sides) * [[2], [1]]).sum(axis=(1, 2)).argmax())


@contextmanager
def _torch_set_to(seed: int, threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)
