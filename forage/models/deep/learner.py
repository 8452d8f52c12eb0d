"""The deep model's learner: one fold is held out and scored, and tuning then goes on with all the labels."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from forage.classes import GROUND
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import Tile, class_pixels, tile_confusion
from forage.models.base import Learner
from forage.models.deep.fit import BatchLoader, Cycle, DeepSettings, Squares, Trainer, sample_squares
from forage.models.deep.network import load_backbone
from forage.models.deep.objective import best_rule
from forage.models.deep.predictor import Checkpoint, DeepPredictor, FineTuning, Graph, in_pixels
from forage.models.window.calibration import codes_with_rims
from forage.models.window.learner import FittedStages, WindowLearner
from forage.parallel import in_threads, single_threaded_libraries
from forage.progress import progress

log = logging.getLogger(__name__)

_FIRST_SHARE = 0.38
"""Of the time, for the cycle that holds a fold out."""
_LEAST_SHARE = 0.2
"""Of the time, for each cycle, however long the rest took."""
_FINISH_S = 45
"""For exporting, scoring and saving."""
_CHECKPOINTS = 6
_WATCHED, _CALIBRATED = (1_500_000, 160), (8_000_000, 320)
"""The pixels in each sample, and the side of its squares."""
_UNTESTED_GATE = 0.02
_GATE_THRESHOLDS = (0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.0)
_LEAST_KEPT = 0.995


@dataclass(frozen=True)
class FittedNetwork:
    """A network with its gate, and the vote that it was exported with."""

    gate: FittedStages
    network: Graph
    vote_px: int


class DeepLearner(Learner[FittedNetwork]):
    """It keeps one network from fit to fit, and so serves one cross-validation.

    The clock starts at `started`, a `time.monotonic`. The backbone is loaded at once, to fail early.
    """

    fits_side_by_side: ClassVar[bool] = False

    def __init__(self, backbone: str, minutes: float, started: float, threads: int) -> None:
        self.backbone_name = backbone
        self.backbone = load_backbone(backbone)
        self.settings = DeepSettings()
        self.started = started
        self.budget_s = 60 * minutes
        self.threads = threads
        # The gate only has to tell plain ground, so it gets a small part of the time.
        self.gate = WindowLearner().with_effort(float(np.clip(self.budget_s / 1500, 0.15, 1)))
        self.trainer: Trainer | None = None
        self.curve: list[Checkpoint] = []
        self.vote_px = 0

    @property
    def context_px(self) -> int:
        return self.gate.context_px

    def affordable_folds(self, dataset: Dataset) -> list[Fold]:
        folds = dataset.split.folds
        return [fullest_fold(folds, len(dataset.labels.classes))] if folds else []

    def fit(self, fold: Fold, classes: Sequence[str], rng: np.random.Generator) -> FittedNetwork:
        with single_threaded_libraries():
            gate = self.gate.fit(fold, classes, rng)
        tiles = [_with_rims(tile, gate) for tile in fold.training]
        with _torch_set_to(int(rng.integers(2**31)), self.threads):
            cycle = self.settings.restart if self.trainer else self.settings.first
            trainer = self.trainer = self.trainer or Trainer(self.backbone, classes, self.settings)
            self._tune(trainer, cycle, Fold(tiles, fold.held_out), rng)
            seen = trainer.predict(self._squares(tiles, len(classes), _CALIBRATED, rng))
            # A held-out fold chooses the next fit's vote, not its own, or its score would flatter.
            fitted = FittedNetwork(gate, trainer.export(seen.unbiased(self.vote_px)), self.vote_px)
            if fold.held_out:
                unseen = trainer.predict(self._squares(fold.held_out, len(classes), _CALIBRATED, rng))
                self.vote_px = best_rule(seen, unseen).vote_px
        return fitted

    def calibrate(
        self, fitted: FittedNetwork, others: Sequence[FittedNetwork], dataset: Dataset
    ) -> DeepPredictor:
        assert self.trainer
        threshold = _UNTESTED_GATE
        if others:
            tested = self.calibrate(others[0], [], dataset)
            threshold = _gate_threshold(
                tested, others[0].gate.fold.held_out, dataset.labels.classes, self.threads
            )
        return DeepPredictor(
            gate=self.gate.calibrate(fitted.gate, [each.gate for each in others], dataset),
            gate_threshold=threshold,
            network=fitted.network,
            tile_px=self.backbone.tile_px,
            fine_tuning=FineTuning(
                self.backbone_name, self.trainer.device.type, tuple(self.curve), fitted.vote_px
            ),
        )

    def _tune(self, trainer: Trainer, cycle: Cycle, fold: Fold, rng: np.random.Generator) -> None:
        began, class_count = time.monotonic(), len(trainer.classes)
        seconds = self.started + self.budget_s - began - _FINISH_S
        seconds = max(_FIRST_SHARE * seconds if fold.held_out else seconds, _LEAST_SHARE * self.budget_s)
        batches = BatchLoader(fold.training, class_count, self.settings, rng)
        watched = [
            self._squares(side, class_count, _WATCHED, rng) for side in (fold.training, fold.held_out) if side
        ]
        done = 0.0
        with progress(
            "Fine-tuning, with a fold held out" if fold.held_out else "Fine-tuning on all the labels", 1
        ) as advance:
            for due in np.linspace(0, 1, _CHECKPOINTS + 1)[1:]:
                if done >= due:
                    continue
                while done < due:
                    trainer.advance(batches, cycle, done)
                    before, done = done, min((time.monotonic() - began) / seconds, 1)
                    advance(done - before)
                self.curve.append(self._checkpoint(trainer, watched))
                log.info("%s", self.curve[-1])

    def _checkpoint(self, trainer: Trainer, watched: Sequence[Squares]) -> Checkpoint:
        sides = [trainer.predict(squares) for squares in watched]
        rule = sides[0].unbiased()
        scores = [score for side in sides for score in (side.loss(rule), side.mean_iou(rule))]
        return Checkpoint((time.monotonic() - self.started) / 60, trainer.steps, *scores)

    def _squares(
        self, tiles: Sequence[Tile], class_count: int, size: tuple[int, int], rng: np.random.Generator
    ) -> Squares:
        pixels, side_px = size
        return sample_squares(tiles, class_count, pixels * min(self.budget_s / 600, 1), side_px, rng)


def fullest_fold(folds: Sequence[Fold], class_count: int) -> Fold:
    """The one that best has every class on both sides, and above all for training."""

    def fullness(tiles: Sequence[Tile]) -> float:
        return np.log1p(class_pixels(tiles, class_count).sum(axis=0)).sum()

    return max(folds, key=lambda fold: 2 * fullness(fold.training) + fullness(fold.held_out))


def _with_rims(tile: Tile, gate: FittedStages) -> Tile:
    """Outlined plants get their rims of ground, as for the window model."""
    if tile.labels.complete:
        return tile
    return replace(tile, codes=codes_with_rims(tile, gate.stages.extract(*tile.pixels).spots))


def _gate_threshold(
    predictor: DeepPredictor, held_out: Sequence[Tile], classes: Sequence[str], threads: int
) -> float:
    """The highest that keeps nearly all that the network rightly finds of each species."""

    def found_by_threshold(tile: Tile) -> np.ndarray:
        gate = predictor.gate.predict(*tile.pixels)
        ungated = replace(predictor, gate_threshold=0.0).predict(*tile.pixels).species
        found = []
        for threshold in _GATE_THRESHOLDS:
            species = np.full_like(ungated, GROUND)
            for cells in replace(predictor, gate_threshold=threshold).open_boxes(gate):
                box = in_pixels(cells, predictor.stride_px)
                species[box] = ungated[box]
            found.append(tile_confusion(classes, [(tile, species)]).counts.diagonal()[1:])
        return np.array(found)

    found = np.sum(in_threads(found_by_threshold, held_out, threads, "Setting the gate"), axis=0)
    return _GATE_THRESHOLDS[(found >= _LEAST_KEPT * found[-1]).all(axis=1).argmax()]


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
