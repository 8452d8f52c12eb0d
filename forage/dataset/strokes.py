"""Self-training from sparse labels: people paint the middle of a plant, and a first model finds the rest."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN
from forage.dataset.tiles import Tile

_REACH_PX = 40
_SURE = 0.6


def is_sparse(tile: Tile) -> bool:
    return not (tile.labels.complete or tile.labels.cutout)


def shows_no_areas(tiles: Sequence[Tile]) -> bool:
    """How much was painted says nothing of how common a class is. Only completely labelled imagery does."""
    in_place = [tile for tile in tiles if not tile.labels.cutout]
    return bool(in_place) and not any(tile.labels.complete or tile.searched.any() for tile in in_place)


def grown(tile: Tile, species: NDArray[np.uint8], probability: NDArray[np.float32], stride_px: int) -> Tile:
    """The tile with each drawn class spread into the joining blanks that a map is sure are the same.

    The map is its `species`, and each class's `probability` in cells of `stride_px`.
    """
    height, width = species.shape
    codes = tile.codes.copy()
    is_free = (tile.codes == UNKNOWN) & tile.blanks & tile.valid
    for code in set(np.unique(tile.codes).tolist()) - {UNKNOWN, *tile.labels.marked}:
        drawn = tile.codes == code
        share = cv2.resize(np.nan_to_num(probability[code]), None, fx=stride_px, fy=stride_px)
        inside = cv2.erode((species == code).view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_)
        near = cv2.distanceTransform((~drawn).view(np.uint8), cv2.DIST_L2, 3) < _REACH_PX
        sure = is_free & inside & near & (share[:height, :width] > _SURE)
        count, components = cv2.connectedComponents((sure | drawn).view(np.uint8))
        is_joined = np.bincount(components[drawn], minlength=count) > 0
        codes[sure & is_joined[components]] = code
    return replace(tile, codes=codes)
