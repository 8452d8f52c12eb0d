"""Which part of a model gave the answer at a place. Only that part is explained."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.models.base import Predictor
from forage.models.deep.predictor import STEP_PX, DeepPredictor, Graph
from forage.models.inspection import Block, Place, windows_of
from forage.models.window.mlp import softmax
from forage.models.window.predictor import WindowPredictor

WINDOWS, NETWORK, GATE = "windows", "network", "gate"

_LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True)
class Decider:
    """A window model, a deep model's network, or its gate where that ruled the place out.

    Attributes
    ----------
    probabilities
        Of each class at the place, if `block` had other colours.
    windows
        The window model whose features are the reasons. None for the network.
    """

    name: str
    block: Block
    probabilities: Callable[[NDArray[np.uint8]], NDArray[np.floating]]
    windows: WindowPredictor | None

    def log_odds(self, rgb: NDArray[np.uint8], code: int) -> float:
        chances = self.probabilities(rgb).astype(np.float64) + _LEAST_PROBABILITY
        return float(np.log(chances[code] / (chances.sum() - chances[code])))


def decider_at(place: Place, predictor: Predictor) -> Decider:
    if not isinstance(predictor, DeepPredictor):
        return _by_windows(WINDOWS, place, windows_of(predictor))
    block = place.mapped
    row, column = place.cell_in(block.core)
    pieces = predictor.open_boxes(predictor.gate.predict(*block.pixels, block.core_slices))
    if any(down.start <= row < down.stop and across.start <= column < across.stop for down, across in pieces):
        return _by_network(place, predictor.network)
    return _by_windows(GATE, place, predictor.gate)


def _by_windows(name: str, place: Place, windows: WindowPredictor) -> Decider:
    block = place.block(place.pixel, windows.alignment_px, windows.halo_px)
    valid, cell = block.pixels.valid, place.cell_in(block.core)
    return Decider(
        name, block, lambda rgb: windows.predict(rgb, valid, block.core_slices).probability[:, *cell], windows
    )


def _by_network(place: Place, network: Graph) -> Decider:
    """Without the gate, which would shut on a greyed-out plant and so pass for the network's reason."""
    block = place.block(place.view, STEP_PX, 0)

    def probabilities(rgb: NDArray[np.uint8]) -> NDArray[np.floating]:
        logits = network.logits(rgb, block.pixels.valid)[:, *place.pixel_in(block.window)]
        ground, flower = softmax(np.array([0, logits[0]]))
        return np.r_[ground, flower * softmax(logits[1:])]

    return Decider(NETWORK, block, probabilities, None)
