"""Refitting while someone labels: the default model, in short rounds that each go on from the last."""

import pickle
from collections.abc import Hashable

import numpy as np

from forage.dataset.prepare import model_resolution, unsplit_dataset, with_blooms
from forage.dataset.tiles import Tile, cut_tiles, sample_tiles
from forage.labels.annotations import Labels
from forage.labels.label_set import LabelSet
from forage.models.base import Learner
from forage.models.model import Model
from forage.models.window.learner import WindowLearner
from forage.training.cross_validation import cross_validate

_FRESH_EFFORT, _WARM_EFFORT = 0.3, 0.1
_FRESH_PX, _WARM_PX, _AFTER_EDIT_PX = 4_000_000, 2_000_000, 1_200_000
"""The imagery that one round learns from. Each round draws its own, so in time all of it counts."""
_ROUNDS_TO_SETTLE = 3
_MOST_EDITED_TILES = 3


class LiveFit:
    """A model that follows changing labels. It belongs to one thread.

    A warm round keeps the learned features and adjusts the classifiers, which is quick. Calibration waits
    for a round without a new edit. Each time that the edits have doubled, such a round learns the features
    afresh.
    """

    def __init__(self, model: Model | None = None, seed: int = 0) -> None:
        self.model = model
        self._rng = np.random.default_rng(seed)
        self._tiles: dict[Hashable, list[Tile]] = {}
        self._edits = self._edits_in_features = self._rounds_since_edit = 0

    @property
    def is_settled(self) -> bool:
        """Whether another round on the same labels would gain little."""
        return self._rounds_since_edit >= _ROUNDS_TO_SETTLE

    def refit(self, labels: LabelSet) -> Model:
        """Run one round. The model has no scores, since nothing is held out.

        Raises
        ------
        LabelError
            If the labels can't teach a model yet. The message says what is missing.
        """
        learner: Learner = WindowLearner()
        edited = self._read(labels, learner.context_px)
        self._edits += len(edited)
        self._rounds_since_edit = 0 if edited else self._rounds_since_edit + 1

        has_outgrown_features = not edited and self._edits >= 2 * self._edits_in_features
        warm = None if has_outgrown_features else self._warm_learner(labels, recalibrate=not edited)
        budget_px = _FRESH_PX if not warm else _AFTER_EDIT_PX if edited else _WARM_PX
        tiles = [tile for tiles in self._tiles.values() for tile in tiles]
        if tiles:
            tiles = sample_tiles(tiles, len(labels.classes), budget_px, self._rng)
        drawn = {id(tile.codes) for tile in tiles}
        tiles += [tile for tile in edited[:_MOST_EDITED_TILES] if id(tile.codes) not in drawn]
        dataset = unsplit_dataset(labels, with_blooms(labels, tiles))

        learner = warm.with_effort(_WARM_EFFORT) if warm else learner.with_effort(_FRESH_EFFORT)
        predictor = cross_validate(dataset, learner, int(self._rng.integers(2**31)), threads=1).predictor
        if not warm:
            self._edits_in_features = self._edits
        self.model = Model(
            labels.classes, predictor, labels.colours, gsd_m=dataset.gsd_m, full_scale=dataset.full_scale
        )
        return self.model

    def _warm_learner(self, labels: LabelSet, recalibrate: bool) -> Learner | None:
        model = self.model
        if model and model.classes == labels.classes and model.gsd_m == model_resolution(labels):
            return model.predictor.warm_learner(recalibrate)
        return None

    def _read(self, labels: LabelSet, context_px: int) -> list[Tile]:
        """Bring the tiles up to date, and return the new ones."""
        gsd_m = model_resolution(labels)
        before, self._tiles = self._tiles, {}
        edited = []
        for picture in labels:
            key = _revision(picture), gsd_m
            if key not in before:
                before[key] = cut_tiles([picture], gsd_m, context_px // 2, self._rng)
                edited += before[key]
            self._tiles[key] = before[key]
        return edited


def _revision(labels: Labels) -> Hashable:
    """Changes whenever a picture's labels do. Their file may already have changed again."""
    drawn = pickle.dumps((labels.shapes, labels.marks))
    return labels.require_picture().fingerprint, labels.classes, labels.complete, drawn
