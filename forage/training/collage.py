"""Cropped plants, laid side by side so that windows see them as they would in a mosaic.

Taken alone, a crop would tell its class by its size. Here a piece of one size is cut from each, and
mirrored to fill a patch whose size and neighbours are drawn without regard to class.
"""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from forage.classes import GROUND
from forage.training.tiles import Tile, class_pixels

_SIDE_PX = 720
_PATCHES = 30
_MAX_COLLAGES = 24


def with_collages(tiles: Sequence[Tile], class_count: int, rng: np.random.Generator) -> list[Tile]:
    """Replace any cropped plants among `tiles` by collages of them."""
    crops = [tile for tile in tiles if tile.labels.cutout]
    pictures = [tile for tile in tiles if not tile.labels.cutout]
    if not crops:
        return pictures
    counts = class_pixels(crops, class_count)
    supply = {
        code: [_Source(crops[index], code) for index in np.flatnonzero(counts[:, code])]
        for code in np.flatnonzero(counts.any(axis=0)).tolist()
    }
    reach = int(min(np.median([source.reach for source in sources]) for sources in supply.values()))
    if GROUND not in supply and len(
        grounds := np.flatnonzero(class_pixels(pictures, class_count)[:, GROUND])
    ):
        supply[GROUND] = [_Source(pictures[index], GROUND) for index in rng.permutation(grounds)[:8]]
    count = int(np.clip(2 * len(crops) / _PATCHES, 3, _MAX_COLLAGES))
    return pictures + [_collage(crops[0], supply, reach, rng) for _ in range(count)]


class _Source:
    """A tile, and how far a square can reach from each of its pixels without leaving one class."""

    def __init__(self, tile: Tile, code: int) -> None:
        inside = np.pad(tile.codes == code, 1).view(np.uint8)
        self.rgb, self.room = tile.rgb, cv2.distanceTransform(inside, cv2.DIST_C, 3)[1:-1, 1:-1] - 1
        self.reach = int(self.room.max())

    def piece(self, reach: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        reach = min(reach, self.reach)
        y, x = rng.choice(np.argwhere(self.room >= reach))
        return np.rot90(self.rgb[y - reach : y + reach + 1, x - reach : x + reach + 1], int(rng.integers(4)))


def _collage(crop: Tile, supply: dict[int, list[_Source]], reach: int, rng: np.random.Generator) -> Tile:
    rows, columns = np.indices((_SIDE_PX, _SIDE_PX))
    coarse = np.stack([rows, columns], axis=-1)[::4, ::4]
    patch_of = KDTree(rng.uniform(0, _SIDE_PX, (_PATCHES, 2))).query(coarse)[1].repeat(4, 0).repeat(4, 1)
    chances = np.array([max(len(supply) - 1, 1) if code == GROUND else 1 for code in supply], np.float64)
    codes = rng.choice(list(supply), _PATCHES, p=chances / chances.sum()).astype(np.uint8)
    rgb = np.empty((_SIDE_PX, _SIDE_PX, 3), np.uint8)
    for patch, code in enumerate(codes):
        piece = supply[code][rng.integers(len(supply[code]))].piece(reach, rng)
        mirror = np.r_[: len(piece), len(piece) - 1 : -1 : -1]
        inside, shift = patch_of == patch, rng.integers(len(mirror), size=2)
        rgb[inside] = piece[
            mirror.take(rows[inside] + shift[0], mode="wrap"),
            mirror.take(columns[inside] + shift[1], mode="wrap"),
        ]
    return replace(crop, rgb=rgb, valid=np.ones(patch_of.shape, np.bool_), codes=codes[patch_of], weight=1.0)
