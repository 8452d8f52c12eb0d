"""The deep model's learner: one fold is held out and scored, and tuning then goes on with all the labels."""

import copy
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar

import numpy as np
import torch

from forage.classes import GROUND
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import Tile, class_pixels, sample_tiles, tile_confusion
from forage.models.base import Learner, bounded
from forage.models.count_calibration import CountedTile, calibrate_counter
from forage.models.counting import BloomCounter
from forage.models.deep.fit import Squares, Trainer, batches, sample_squares
from forage.models.deep.network import load_backbone
from forage.models.deep.objective import DecisionRule, best_rule
from forage.models.deep.predictor import Checkpoint, DeepPredictor, FineTuning, Graph, count_blooms, in_pixels
from forage.models.deep.quantise import quantised
from forage.models.window.calibration import codes_with_rims
from forage.models.window.learner import FittedStages, WindowLearner
from forage.parallel import in_threads, single_threaded_libraries
from forage.progress import progress

log = logging.getLogger(__name__)

_FIRST_SHARE = 0.38
"""Of the steps, for the cycle that holds a fold out."""
_FIRST_RATE, _RESTART_RATE = 3e-3, 2e-3
"""The decoder's top learning rate in the first cycle, and in the second."""
_FINISH_S, _MEASURING_SHARE = 25, 0.15
"""The time for exporting and saving, and the share of the rest that goes on scores and calibration."""
_LEAST_STEPS, _AMPLE_STEPS, _TIMED_STEPS = 60, 3000, 6
_GATE_EFFORT = 0.3
_HELD_OUT_TRUST = 0.5
"""A fold's few plants show only roughly how decisions must move on new imagery, so they go half way."""
_CHECKPOINTS = 6
_RANGING_BATCHES = 24
_WATCHED, _CALIBRATED = (1_500_000, 160), (8_000_000, 320)
"""The pixels in each sample, and the side of its squares."""
_CAUTIOUS_GATE = 0.02
_GATE_THRESHOLDS = (0.05, 0.02, 0.01, 0.005, 0.002, 0.0)
"""Higher ones pass on held-out labels too, but lose plants on new ground."""
_LEAST_KEPT = 0.995


@dataclass(frozen=True)
class FittedNetwork:
    """A network with its gate, the vote that it was exported with, and its counter."""

    gate: FittedStages
    network: Graph
    vote_px: int
    counter: BloomCounter | None


class DeepLearner(Learner[FittedNetwork]):
    """It keeps one network from fit to fit, and so serves one cross-validation.

    Each fit's decisions are placed on its own training tiles, and then moved as the fit before it found that
    held-out tiles need. So no fold has a say in the predictor that it scores.

    Without `steps`, it times a few and plans to end at `deadline`, a `time.monotonic`. Nothing else depends
    on the clock. The backbone is loaded at once, to fail early.
    """

    fits_side_by_side: ClassVar[bool] = False

    def __init__(self, backbone: str, steps: int | None, deadline: float, threads: int) -> None:
        self.started = time.monotonic()
        self.backbone_name = backbone
        self.backbone = load_backbone(backbone)
        self.steps = steps or 0
        self.deadline = deadline
        self.threads = threads
        self.gate = WindowLearner().with_effort(_GATE_EFFORT)
        self.trainer: Trainer | None = None
        self.curve: list[Checkpoint] = []
        self.vote_px = 0
        self.offset_shift: torch.Tensor | float = 0.0
        self.threshold_ratio: np.ndarray | float = 1.0

    @property
    def context_px(self) -> int:
        return self.gate.context_px

    def affordable_folds(self, dataset: Dataset) -> list[Fold]:
        folds = dataset.split.folds
        return [_fullest_fold(folds, len(dataset.labels.classes))] if folds else []

    def fit(self, fold: Fold, classes: Sequence[str], rng: np.random.Generator) -> FittedNetwork:
        began = time.monotonic()
        with single_threaded_libraries():
            gate = self.gate.fit(Fold(_uncounted(fold.training), _uncounted(fold.held_out)), classes, rng)
        gate_s = time.monotonic() - began
        fold = replace(fold, training=[_with_rims(tile, gate) for tile in fold.training])
        with _torch_set_to(int(rng.integers(2**31)), self.threads):
            trainer = self.trainer = self.trainer or Trainer(
                self.backbone, classes, has_centres=bool(fold.training[0].counted)
            )
            self.steps = self.steps or self._plan_steps(trainer, fold.training, reserved_s=gate_s)
            self._tune(trainer, fold, rng)
            rule = self._decision_rule(trainer, fold, rng)
            examples = islice(batches(fold.training, len(classes), rng), _RANGING_BATCHES)
            network = quantised(trainer.export(rule), np.vstack([batch.rgb for batch in examples]))
        fitted = FittedNetwork(gate, network, rule.vote_px, counter=None)
        return replace(fitted, counter=self._counter(fitted, fold, len(classes), rng))

    def calibrate(
        self, fitted: FittedNetwork, others: Sequence[FittedNetwork], dataset: Dataset
    ) -> DeepPredictor:
        assert self.trainer
        threshold = _CAUTIOUS_GATE
        # One small bloom fills too little of its cell for pixel scores to show that it was lost.
        if others and not fitted.counter:
            tested = self.calibrate(others[0], [], dataset)
            threshold = _gate_threshold(
                tested, others[0].gate.fold.held_out, dataset.labels.classes, self.threads
            )
        return DeepPredictor(
            gate=self.gate.calibrate(fitted.gate, [each.gate for each in others], dataset),
            gate_threshold=threshold,
            network=fitted.network,
            tile_px=self.backbone.tile_px,
            counter=fitted.counter,
            fine_tuning=FineTuning(
                self.backbone_name, self.trainer.device.type, tuple(self.curve), fitted.vote_px
            ),
        )

    def _plan_steps(self, trainer: Trainer, tiles: Sequence[Tile], reserved_s: float) -> int:
        """As many as there is time for. They are timed on a copy, so that `steps` alone repeats the run."""
        trial = copy.deepcopy(trainer)
        supply = batches(tiles, len(trainer.classes), np.random.default_rng(0))
        times = []
        for _ in range(_TIMED_STEPS):
            batch, began = next(supply), time.monotonic()
            trial.step(batch, _FIRST_RATE, done=0)
            times.append(time.monotonic() - began)
        left_s = (self.deadline - time.monotonic() - reserved_s - _FINISH_S) * (1 - _MEASURING_SHARE)
        return max(int(round(left_s / np.median(times), -1)), _LEAST_STEPS)

    def _tune(self, trainer: Trainer, fold: Fold, rng: np.random.Generator) -> None:
        class_count = len(trainer.classes)
        steps = round(_FIRST_SHARE * self.steps) if fold.held_out else self.steps - trainer.steps
        rate = _RESTART_RATE if trainer.steps else _FIRST_RATE
        supply = batches(fold.training, class_count, rng)
        watched = [
            self._squares(side, class_count, _WATCHED, rng) for side in (fold.training, fold.held_out) if side
        ]
        title = "Fine-tuning, with a fold held out" if fold.held_out else "Fine-tuning on all the labels"
        with progress(title, steps) as advance:
            for stretch in np.array_split(np.arange(steps), _CHECKPOINTS):
                for step in stretch:
                    trainer.step(next(supply), rate, done=step / steps)
                    advance(1)
                self.curve.append(self._checkpoint(trainer, watched))
                log.info("%s", self.curve[-1])

    def _decision_rule(self, trainer: Trainer, fold: Fold, rng: np.random.Generator) -> DecisionRule:
        class_count = len(trainer.classes)
        seen = trainer.predict(self._squares(fold.training, class_count, _CALIBRATED, rng))
        rule = DecisionRule(self.vote_px, seen.unbiased(self.vote_px).offsets + self.offset_shift)
        if fold.held_out:
            unseen = trainer.predict(self._squares(fold.held_out, class_count, _CALIBRATED, rng))
            self.vote_px, in_sample = best_rule(seen, unseen)
            is_tested = unseen.shares.any(dim=1)
            # Knowing plants by heart makes a network miss new ones. Mapping too much is one fold's quirk.
            needed = (unseen.unbiased(self.vote_px).offsets - in_sample).clamp(min=0)
            self.offset_shift = _HELD_OUT_TRUST * is_tested * needed
        return rule

    def _counter(
        self, fitted: FittedNetwork, fold: Fold, class_count: int, rng: np.random.Generator
    ) -> BloomCounter | None:
        if not fitted.network.has_centres:
            return None
        uncalibrated = BloomCounter.uncalibrated(fold.training[0].counted)

        def peaks(tile: Tile) -> CountedTile:
            logits = fitted.network.logits(*tile.pixels)
            return CountedTile.of(
                tile, count_blooms(uncalibrated, logits, tile.valid, bounded(None, tile.valid.shape))
            )

        def calibrated_on(tiles: Sequence[Tile]) -> BloomCounter:
            sample = sample_tiles(tiles, class_count, _CALIBRATED[0], rng)
            return calibrate_counter(
                uncalibrated, in_threads(peaks, sample, self.threads, "Setting the counts")
            )

        in_sample = calibrated_on(fold.training)
        counter = replace(
            in_sample, thresholds=tuple(np.multiply(in_sample.thresholds, self.threshold_ratio).tolist())
        )
        if fold.held_out:
            self.threshold_ratio = (
                np.divide(calibrated_on(fold.held_out).thresholds, in_sample.thresholds) ** _HELD_OUT_TRUST
            )
        return counter

    def _checkpoint(self, trainer: Trainer, watched: Sequence[Squares]) -> Checkpoint:
        sides = [trainer.predict(squares) for squares in watched]
        rule = sides[0].unbiased()
        scores = [score for side in sides for score in (side.loss(rule), side.mean_iou(rule))]
        return Checkpoint((time.monotonic() - self.started) / 60, trainer.steps, *scores)

    def _squares(
        self, tiles: Sequence[Tile], class_count: int, size: tuple[int, int], rng: np.random.Generator
    ) -> Squares:
        pixels, side_px = size
        return sample_squares(
            tiles, class_count, pixels * np.clip(self.steps / _AMPLE_STEPS, 0.15, 1), side_px, rng
        )


def _fullest_fold(folds: Sequence[Fold], class_count: int) -> Fold:
    """The one that best has every class on both sides, and above all for training."""

    def fullness(tiles: Sequence[Tile]) -> float:
        return np.log1p(class_pixels(tiles, class_count).sum(axis=0)).sum()

    return max(folds, key=lambda fold: 2 * fullness(fold.training) + fullness(fold.held_out))


def _uncounted(tiles: Sequence[Tile]) -> list[Tile]:
    """The gate only has to tell plain ground."""
    return [replace(tile, counted={}, centres=None) for tile in tiles]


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
