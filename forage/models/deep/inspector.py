"""A deep model opened up: a pixel was decided by the network, or else ruled out by the gate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from forage.dataset.tiles import Tile
from forage.geo.grid import spanning
from forage.models.deep.predictor import STEP_PX, DeepPredictor
from forage.models.inspection import Component, Contributions, Inspector, Place, Positions
from forage.models.window.mlp import softmax
from forage.raster.pixels import Pixels

_BY_NETWORK = "The network gave this answer. It has no window features, so what each family adds is left out."
_BY_GATE = (
    "The window model ruled this place out as plain ground, so the network was not asked. These are the "
    "window model's reasons."
)


class DeepInspector(Inspector[DeepPredictor]):
    """The gate's features never pass for the network's reasons."""

    def component(self, place: Place) -> Component:
        """The network goes without its gate, which would shut on a greyed-out plant."""
        if not self._asks_network(place):
            return replace(self.predictor.gate.inspector().component(place), name="gate", remark=_BY_GATE)
        window = spanning(place.picture.grid.tiles_under(place.view, STEP_PX))
        row, column = place.pixel_in(window)

        def probabilities(pixels: Pixels) -> NDArray[np.floating]:
            logits = self.predictor.network.logits(*pixels)[: self.predictor.class_count, row, column]
            ground, flower = softmax(np.array([0, logits[0]]))
            return np.r_[ground, flower * softmax(logits[1:])]

        return Component("network", window, probabilities, _BY_NETWORK)

    def contributions(self, place: Place, code: int, rng: np.random.Generator) -> dict[str, Contributions]:
        if self._asks_network(place):
            return {}
        return self.predictor.gate.inspector().contributions(place, code, rng)

    def embed(self, tile: Tile, plants: Sequence[Positions]) -> NDArray[np.float64]:
        return self.predictor.gate.inspector().embed(tile, plants)

    def _asks_network(self, place: Place) -> bool:
        predictor = self.predictor
        block = place.block(predictor, place.pixel)
        row, column = place.cell_in(block.core, predictor.stride_px)
        by_gate = predictor.gate.predict(*place.picture.read(block.outer), block.core_slices)
        return any(
            rows.start <= row < rows.stop and columns.start <= column < columns.stop
            for rows, columns in predictor.open_boxes(by_gate)
        )
