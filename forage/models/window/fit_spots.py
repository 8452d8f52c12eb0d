"""Fitting the spot stage and the centre stage, each to the spots that its gate lets through."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forage.classes import GROUND, UNKNOWN
from forage.dataset.augment import SIZE_KEEPING, CopyPaste, Crop, CropSampler, in_two_lights
from forage.dataset.centres import HOTTEST
from forage.dataset.tiles import TrainingSet, at_spots, sample_pixels
from forage.features.extract import BlockFeatures
from forage.features.spot_features import SpotFeatures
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
    may_be_counted,
)

_CROP_PX = 448
_MIN_STEPS = 400
"""Even a hurried fit takes this many, since steps cost far less than crops."""
_PASTED_PER_CROP = 3
_CROWDED_SHARE, _CROWDED_PER_CROP = 0.4, 10
_SHARE_BEHIND_GATE = 0.01
"""Of the plain ground, this much is sampled all the same, since the gate lets more through on new imagery."""


@dataclass(frozen=True)
class SpotFitter:
    sampler: CropSampler
    copy_paste: CopyPaste
    effort: float
    rng: np.random.Generator

    def spots(self, stages: Stages, units: int, start: MLP | None) -> MLP:
        """The spot stage's network."""
        classes = range(1 + stages.species_count)
        samples = TrainingSet()
        for crop, blocks, gate in self._pairs(stages, 240, crowded=_CROWDED_PER_CROP // 2):
            codes = at_spots(crop.codes, gate.shape)
            shut = (gate <= GATE_LOGIT) & (self.rng.random(gate.shape, np.float32) > _SHARE_BEHIND_GATE)
            codes[shut & (codes == GROUND)] = UNKNOWN
            sample = sample_pixels(codes, classes, 10, self.rng)
            samples.add(
                np.stack([SpotFeatures(block).at(sample.rows, sample.columns) for block in blocks], 1), sample
            )
        return fit_network(
            *samples.tempered(),
            self.rng,
            class_count=len(classes),
            layers=(units,),
            steps=max(4800 * self.effort, _MIN_STEPS),
            rate=0.007,
            decay=2e-4,
            start=start,
        )

    def centres(self, stages: Stages, start: CentreStage | None) -> CentreStage | None:
        """None if the tiles count nothing. `stages` must have their spot stage."""
        diameters_px = self.sampler.tiles[0].counted
        if not (diameters_px and stages.spots):
            return None
        counter = BloomCounter.uncalibrated(diameters_px)
        width = centre_feature_count(counter)
        # One blank spot, so that a spot stage which finds no flower at all leaves something to fit.
        inputs, heats = [np.zeros((1, 2, width), np.float32)], [np.zeros(1)]
        for crop, blocks, gate in self._pairs(stages, 180, crowded=_CROWDED_PER_CROP):
            if crop.centres is not None:
                lights = [classify_spots(stages.spots, block, gate) for block in blocks]
                heat = at_spots(crop.centres, gate.shape)[lights[0].rows, lights[0].columns]
                possible = np.any([may_be_counted(spots, counter) for spots in lights], axis=0)
                known = self.rng.permutation(np.flatnonzero(possible & (heat != UNKNOWN)))
                drawn = known[: round(35 * np.sqrt(len(known)))]
                inputs.append(np.stack([centre_features(spots, counter, drawn).T for spots in lights], 1))
                heats.append(heat[drawn] / HOTTEST)
        targets = np.concatenate(heats)
        network = fit_network(
            np.concatenate(inputs),
            targets,
            np.ones(len(targets)),
            self.rng,
            layers=(32,),
            steps=max(4500 * self.effort, _MIN_STEPS),
            rate=0.008,
            decay=5e-5,
            start=start.network if start and start.network.input_count == width else None,
        )
        return CentreStage(network, counter)

    def _pairs(
        self, stages: Stages, count: int, crowded: int
    ) -> Iterator[tuple[Crop, list[BlockFeatures], Plane]]:
        """Each crop, its features in two lights, and its gate in the first. `crowded` blooms touch others."""
        # Pasting keeps a species from being told by its neighbours. A lone species only loses its context.
        pasted = _PASTED_PER_CROP if stages.species else 0
        for crop in self.sampler.crops(max(8, round(count * self.effort)), _CROP_PX, SIZE_KEEPING):
            self.copy_paste.paste_into(crop, pasted, self.rng)
            if self.rng.random() < _CROWDED_SHARE:
                self.copy_paste.crowd(crop, crowded, self.rng)
            blocks = [
                stages.extract(lit.planar, lit.valid) for lit in in_two_lights(crop, SIZE_KEEPING, self.rng)
            ]
            has_data = blocks[0].pixel_counts > 0
            cell_logit = stages.flower_logits(blocks[0], has_data)[0]
            terms = flower_terms(cell_logit, has_data, blocks[0].spots, stages.grid.stride_px)
            yield crop, blocks, gate_logit(terms)
