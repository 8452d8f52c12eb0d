"""The window model's learner: the stages are fitted to labels, and calibrated on out-of-fold logits."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from forage.classes import count_classes
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.strokes import grown, is_sparse, shows_no_areas
from forage.dataset.tiles import Tile, class_areas
from forage.models.base import Learner, bounded
from forage.models.count_calibration import CountedTile, calibrate_counter
from forage.models.window.calibration import LogitSample, fit_refinement, novelty_limit, sample_logits
from forage.models.window.fit import Settings, fit_stages
from forage.models.window.predictor import Stages, WindowPredictor
from forage.parallel import single_threaded_libraries

_NEGLIGIBLE_SHARE = 0.1
_FIRST_EFFORT = 0.3
"""Of the model that only grows the strokes."""


@dataclass(frozen=True)
class FittedStages:
    """Uncalibrated stages, with their fold, and their logits and peaks on any held-out tiles of it."""

    stages: Stages
    fold: Fold
    held_out: LogitSample | None
    held_out_peaks: list[CountedTile]
    rng: np.random.Generator


@dataclass(frozen=True)
class WindowLearner(Learner[FittedStages]):
    """From a `start`, it keeps the learned features and goes on from the classifiers' weights."""

    settings: Settings = field(default_factory=Settings)
    start: WindowPredictor | None = None
    recalibrates: bool = True

    @property
    def context_px(self) -> int:
        return self.settings.grid.wide_px

    def with_effort(self, share: float) -> "WindowLearner":
        return replace(self, settings=replace(self.settings, effort=share * self.settings.effort))

    def fit(self, fold: Fold, classes: Sequence[str], rng: np.random.Generator) -> FittedStages:
        if any(map(is_sparse, fold.training)):
            fold = replace(fold, training=self._with_strokes_grown(fold.training, len(classes), rng))
        stages = fit_stages(
            fold.training, len(classes), self.settings, rng, self.start.stages if self.start else None
        )
        in_training = class_areas(fold.training, len(classes)) > 0
        held_out = sample_logits(stages, fold.held_out, in_training, rng) if fold.held_out else None
        return FittedStages(stages, fold, held_out, _peaks(stages, fold.held_out), rng)

    def calibrate(
        self, fitted: FittedStages, others: Sequence[FittedStages], dataset: Dataset
    ) -> WindowPredictor:
        """Where buffers took many labels from the folds, they are much weaker than the final stages.

        Those stages' in-sample logits then count as well, as they must where there is no fold. So they do
        for strokes alone, where a fold may have seen too little of a rare species to map it at all.
        """
        if self.start and not self.recalibrates and (kept := _calibrated_as(self.start, fitted.stages)):
            return kept
        areas = class_areas(fitted.fold.training, len(dataset.labels.classes))
        out_of_fold = [each.held_out for each in others if each.held_out]
        lost = _share_lost_to_buffers(dataset)
        weight = lost / max(1 - lost, _NEGLIGIBLE_SHARE) if out_of_fold else 1
        tiles = fitted.fold.training
        is_painted = shows_no_areas(tiles)
        in_sample = []
        with single_threaded_libraries():
            if not out_of_fold or is_painted or (lost > _NEGLIGIBLE_SHARE and not fitted.held_out):
                own = sample_logits(fitted.stages, tiles, areas > 0, fitted.rng)
                if is_painted and out_of_fold:
                    weight = sum(each.weights.sum() for each in out_of_fold) / own.weights.sum()
                in_sample.append(replace(own, weights=own.weights * weight))
            sample = LogitSample.joined(out_of_fold + in_sample)
            refinement = fit_refinement(sample, areas)
            if is_painted:
                # People paint as much of a rare species as of ground, so the imagery says how common each is.
                # Only in part: strokes are drawn where the map errs, and overstate how often it does.
                mapped = _mapped_areas(WindowPredictor(fitted.stages, refinement), tiles)
                refinement = fit_refinement(sample.drawn_towards(mapped), areas)
        # Distances on the training tiles would make every other place look unfamiliar.
        limit = fitted.stages.novelty.limit * novelty_limit(LogitSample.joined(out_of_fold or in_sample))
        stages = replace(fitted.stages, novelty=replace(fitted.stages.novelty, limit=limit))
        if centres := stages.centres:
            peaks = [tile for each in others for tile in each.held_out_peaks]
            if in_sample:
                peaks += _peaks(stages, tiles, weight)
            stages = replace(
                stages, centres=replace(centres, counter=calibrate_counter(centres.counter, peaks))
            )
        return WindowPredictor(stages, refinement)

    def _with_strokes_grown(
        self, tiles: list[Tile], class_count: int, rng: np.random.Generator
    ) -> list[Tile]:
        first = self.start
        if first is None:
            uncounted = [replace(tile, counted={}, centres=None) for tile in tiles]
            stages = fit_stages(uncounted, class_count, self.with_effort(_FIRST_EFFORT).settings, rng)
            areas = class_areas(tiles, class_count)
            first = WindowPredictor(
                stages, fit_refinement(sample_logits(stages, tiles, areas > 0, rng), areas)
            )

        def grow(tile: Tile) -> Tile:
            found = first.predict(*tile.pixels)
            return grown(tile, found.species, found.probability, first.stride_px)

        return [grow(tile) if is_sparse(tile) else tile for tile in tiles]


def _mapped_areas(predictor: WindowPredictor, tiles: Sequence[Tile]) -> NDArray[np.floating]:
    """Each class's pixels in the maps of some tiles, blanks and all. Collages aren't how the land looks."""
    tiles = [tile for tile in tiles if not tile.labels.cutout]
    counts = [count_classes(predictor.predict(*tile.pixels).species, predictor.class_count) for tile in tiles]
    return np.array([tile.weight for tile in tiles]) @ np.array(counts)


def _calibrated_as(start: WindowPredictor, stages: Stages) -> WindowPredictor | None:
    """None if the stages have other parts than the start's, or count other species or sizes."""
    counted = stages.centres.counter.codes if stages.centres else ()
    if not start.stages.spots or counted != start.counted:
        return None
    if stages.centres and start.stages.centres:
        if stages.centres.network.input_count != start.stages.centres.network.input_count:
            return None
        stages = replace(stages, centres=replace(stages.centres, counter=start.stages.centres.counter))
    return WindowPredictor(stages, start.refinement)


def _peaks(stages: Stages, tiles: Sequence[Tile], weight: float = 1) -> list[CountedTile]:
    """Every peak that uncalibrated stages find on some tiles, whose weights are multiplied by `weight`."""
    if not stages.centres:
        return []
    found = []
    for tile in tiles:
        features = stages.extract(*tile.pixels)
        spots = stages.flower_terms(features, stages.flower_logits(features, features.pixel_counts > 0)[0])[1]
        assert spots, "Centres are found among the spot stage's spots."
        peaks = stages.centres.count(spots, features.spots.has_data, bounded(None, tile.codes.shape))
        found.append(replace(CountedTile.of(tile, peaks), weight=weight * tile.weight))
    return found


def _share_lost_to_buffers(dataset: Dataset) -> float:
    class_count, folds = len(dataset.labels.classes), dataset.split.folds
    kept = sum(class_areas(fold.training, class_count).sum() for fold in folds)
    # Without buffers, each label would train all the folds but one.
    possible = max(len(folds) - 1, 1) * class_areas(dataset.tiles, class_count).sum()
    return 1 - min(kept / possible, 1)
