"""The steps at the scale of a flower: the spot stage classifies spots, and the centre stage finds blooms.

Both run only where the step before leaves a flower possible, so they cost little on most imagery.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.features.extract import BlockFeatures
from forage.features.pyramid import SPOT_PX
from forage.features.scale_space import ScaleSpace, blurred, measure_count, reach_spots
from forage.features.spot_features import SpotFeatures
from forage.models.base import Blooms, Slices
from forage.models.counting import BloomCounter
from forage.models.file import State
from forage.models.window.mlp import MLP, softmax

GATE_LOGIT = -2.0
"""Below this mean of its cell's logit and its own, a spot is plain ground. About 1% of flowers lie there."""
_LEAST_PROBABILITY = np.float32(1e-4)

_SPOT_REACH_PX = 64
"""Pixels further than this from a spot have next to no say in its features."""
_CENTRE_GATE = 0.2
_MIN_LEVELS, _MAX_LEVELS = 3, 5


class SpotClasses(NamedTuple):
    """What the spot stage made of a block.

    Attributes
    ----------
    rows, columns
        The spots that it was shown.
    flower_logit
        Of every spot. Where the gate is shut, it is the gate's own.
    species
        (species, rows, columns) probabilities, slightly smoothed. They are all but 0 behind the gate.
    """

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    flower_logit: NDArray[np.float32]
    species: NDArray[np.float32]


def classify_spots(
    network: MLP, block: BlockFeatures, gate_logit: NDArray[np.float32], region: Slices = np.s_[:, :]
) -> SpotClasses:
    """Run the spot stage's `network` on the spots of a `region` that the gate lets through."""
    has_data = block.spots.has_data
    is_open = np.zeros_like(has_data)
    is_open[region] = (gate_logit[region] > GATE_LOGIT) & has_data[region]
    rows, columns = np.divmod(np.flatnonzero(is_open), is_open.shape[1])
    hidden = SpotFeatures(block).rectified(network.weights[0], network.biases[0], rows, columns)
    last_layer = network.weights[1].T.copy()  # This way round, so thin a product is five times as quick.
    logits = np.vstack([units @ last_layer for units in hidden]).T.copy() + network.biases[1][:, None]
    probability = softmax(logits) + _LEAST_PROBABILITY

    flower_logit = gate_logit.copy()
    flower_logit[rows, columns] = np.log(probability[1:].sum(axis=0) / probability[0])
    species = np.empty((len(probability) - 1, *has_data.shape), np.float32)
    plane = has_data * _LEAST_PROBABILITY
    for smoothed, values in zip(species, probability[1:], strict=True):
        plane[rows, columns] = values
        smoothed[:] = blurred(plane, 1)
    return SpotClasses(rows, columns, flower_logit, species)


def centre_feature_count(counter: BloomCounter) -> int:
    return measure_count(_levels(counter)) + len(counter.codes)


def may_be_counted(spots: SpotClasses, counter: BloomCounter) -> NDArray[np.bool_]:
    """Which of the spots that were classified may be part of a counted bloom."""
    return spots.species[:, spots.rows, spots.columns][np.array(counter.codes) - 1].sum(axis=0) > _CENTRE_GATE


def centre_features(spots: SpotClasses, counter: BloomCounter, chosen: NDArray) -> NDArray[np.float32]:
    """(features, chosen spots) the shape of the probability of a counted bloom, and each species' own.

    Colour is left out, so that a bloom which opens to show its heart isn't taken for a ring of blooms.
    """
    planes = [spots.species[code - 1] for code in counter.codes]
    rows, columns = spots.rows[chosen], spots.columns[chosen]
    features = np.empty((centre_feature_count(counter), len(rows)), np.float32)
    ScaleSpace(reduce(np.add, planes), _levels(counter)).measure(rows, columns, features[: -len(planes)])
    features[-len(planes) :] = [plane[rows, columns] for plane in planes]
    return features


def _levels(counter: BloomCounter) -> int:
    """Enough that the coarsest spans the largest species' bloom."""
    levels = np.ceil(np.log2(max(counter.diameters_px) / SPOT_PX))
    return int(np.clip(levels, _MIN_LEVELS, _MAX_LEVELS))


@dataclass(frozen=True)
class CentreStage:
    """A network that gives the heat map of blooms' centres, and the counter that finds its peaks."""

    network: MLP
    counter: BloomCounter

    @property
    def spot_reach_px(self) -> int:
        """How far from a bloom the spot stage's results still matter to it."""
        return reach_spots(_levels(self.counter)) * SPOT_PX + self.counter.reach_px

    @property
    def reach_px(self) -> int:
        return self.spot_reach_px + _SPOT_REACH_PX

    def state(self) -> dict[str, Any]:
        return {"network": self.network.state(), "counter": self.counter.state()}

    @classmethod
    def from_state(cls, state: State) -> "CentreStage":
        return cls(
            MLP.from_state(state.get("network", State)), BloomCounter.from_state(state.get("counter", State))
        )

    def count(self, spots: SpotClasses, has_data: NDArray[np.bool_], core: Slices) -> Blooms:
        chosen = np.flatnonzero(may_be_counted(spots, self.counter))
        logit = self.network(centre_features(spots, self.counter, chosen))[0]
        heat = np.zeros(has_data.shape, np.float32)
        heat[spots.rows[chosen], spots.columns[chosen]] = 0.5 + 0.5 * np.tanh(logit / 2)
        return self.counter.count(heat, spots.species, has_data, core)
