"""Fitting the spot stage and the centre stage, each to the spots that its gate lets through."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, UNKNOWN
from forage.dataset.augment import SIZE_KEEPING, CopyPaste, Crop, CropSampler, jitter_colours
from forage.dataset.centres import HOTTEST
from forage.dataset.tiles import TrainingSet, at_spots, sample_pixels
from forage.features.extract import BlockFeatures
from forage.features.spot_features import spot_features
from forage.models.counting import BloomCounter
from forage.models.window.fit_mlp import fit_network
from forage.models.window.mlp import MLP
from forage.models.window.predictor import Stages
from forage.models.window.refine import Plane, flower_terms, gate_logit
from forage.models.window.spots import (
    GATE_LOGIT,
    CentreStage,
    centre_feature_count,
    centre_features,
    classify_spots,
)

_CROP_PX = 448
_PASTED_PER_CROP = 3
_CROWDED_PER_CROP = 10
_SHARE_BEHIND_GATE = 0.01
"""Of the plain ground, this much is sampled all the same, since the gate lets more through on new imagery."""


@dataclass(frozen=True)
class SpotFitter:
    sampler: CropSampler
    copy_paste: CopyPaste
    effort: float
    rng: np.random.Generator

    def spots(self, stages: Stages, layers: tuple[int, ...], start: MLP | None) -> MLP:
        """The spot stage's network."""
        classes = range(1 + stages.species_count)
        samples = TrainingSet()
        for crop, block, gate in self._crops(stages, 200, crowded=_CROWDED_PER_CROP // 2):
            codes = at_spots(crop.codes, gate.shape)
            shut = (gate <= GATE_LOGIT) & (self.rng.random(gate.shape, np.float32) > _SHARE_BEHIND_GATE)
            codes[shut & (codes == GROUND)] = UNKNOWN
            sample = sample_pixels(codes, classes, 12, self.rng)
            samples.add(spot_features(block, sample.rows, sample.columns), sample)
        return fit_network(
            *samples.tempered(),
            self.rng,
            class_count=len(classes),
            layers=layers,
            draws=600_000 * self.effort,
            rate=0.005,
            decay=0.2,
            start=start,
        )

    def centres(self, stages: Stages, start: CentreStage | None) -> CentreStage | None:
        """None if the tiles count nothing. `stages` must have their spot stage."""
        diameters_px = self.sampler.tiles[0].counted
        if not (diameters_px and stages.spots):
            return None
        counter = BloomCounter.uncalibrated(diameters_px)
        width = centre_feature_count(counter, stages.spots.layers[-1])
        # One blank spot, so that a spot stage which finds no flower at all leaves something to fit.
        inputs, heats = [np.zeros((1, width), np.float32)], [np.zeros(1)]
        for crop, block, gate in self._crops(stages, 150, crowded=_CROWDED_PER_CROP):
            if crop.centres is not None:
                rows, columns, features = centre_features(classify_spots(stages.spots, block, gate), counter)
                heat = at_spots(crop.centres, gate.shape)[rows, columns]
                known = self.rng.permutation(np.flatnonzero(heat != UNKNOWN))
                drawn = known[: round(35 * np.sqrt(len(known)))]
                inputs.append(features[drawn])
                heats.append(heat[drawn] / HOTTEST)
        warm = start.network if start and start.network.input_count == width else None
        return CentreStage(self._heat_network(np.concatenate(inputs), np.concatenate(heats), warm), counter)

    def _heat_network(self, inputs: NDArray[np.float32], heat: NDArray[np.float64], start: MLP | None) -> MLP:
        # scikit-learn takes no soft targets, so a warm spot stands twice: as a centre, and as none.
        warm = np.flatnonzero(heat)
        return fit_network(
            np.concatenate([inputs, inputs[warm]]),
            np.arange(len(heat) + len(warm)) >= len(heat),
            np.concatenate([1 - heat, heat[warm]]),
            self.rng,
            layers=start.layers if start else (32,),
            draws=400_000 * self.effort,
            rate=0.006,
            decay=0.05,
            start=start,
        )

    def _crops(self, stages: Stages, count: int, crowded: int) -> Iterator[tuple[Crop, BlockFeatures, Plane]]:
        """Each with its features and its gate. `crowded` blooms are pasted where they touch others."""
        # Pasting keeps a species from being told by its neighbours. A lone species only loses its context.
        pasted = _PASTED_PER_CROP if stages.species else 0
        for crop in self.sampler.crops(max(8, round(count * self.effort)), _CROP_PX, SIZE_KEEPING):
            self.copy_paste.paste_into(crop, pasted, self.rng)
            self.copy_paste.crowd(crop, crowded, self.rng)
            lit = jitter_colours(crop, SIZE_KEEPING, self.rng)
            block = stages.extract(lit.planar, lit.valid)
            has_data = block.pixel_counts > 0
            cell_logit = stages.flower_logits(block, has_data)[0]
            yield (
                lit,
                block,
                gate_logit(flower_terms(cell_logit, has_data, block.spots, block.grid.stride_px)),
            )
