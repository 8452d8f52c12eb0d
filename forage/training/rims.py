"""The ground just outside an outlined plant, where blanks are unknown.

Sparse labels hold plants, and ground far from any. Calibrated on those alone, a model never learns where a
plant ends, and maps it up to twice too large. But an outline says where it ends, if it is one: a box, a point
or a polygon inside a stand is not.
"""

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from forage.classes import GROUND, UNKNOWN
from forage.features.shape import SPOT_PX
from forage.features.survey import Spots
from forage.training.tiles import Tile

_RIM_PX = 20
_MAX_LIKENESS = 0.6
"""A shape is an outline if its rim looks at most this much as plant-like as its inside."""


def codes_with_rims(tile: Tile, spots: Spots) -> NDArray[np.uint8]:
    """The tile's codes, with the blank rims of outlined plants as ground."""
    unknown = tile.codes == UNKNOWN
    plant = (tile.codes != GROUND) & ~unknown
    if tile.labels.complete or not plant.any() or not unknown.any():
        return tile.codes
    distance, nearest = cv2.distanceTransformWithLabels((~plant).view(np.uint8), cv2.DIST_L2, 3)
    rim = (distance <= _RIM_PX) & unknown & tile.blanks & tile.valid

    def likeness(where: NDArray[np.bool_]) -> NDArray[np.float64]:
        rows, columns = np.nonzero(where)
        chance = expit(spots.logit[rows // SPOT_PX, columns // SPOT_PX])
        total, count = (np.bincount(nearest[where], each, nearest.max() + 1) for each in (chance, None))
        return total / np.maximum(count, 1)

    outlined = likeness(rim) < _MAX_LIKENESS * likeness(plant)
    return np.where(rim & outlined[nearest], np.uint8(GROUND), tile.codes)
