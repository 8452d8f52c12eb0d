"""Where labelled ground lies, in small squares, so that folds can be kept apart across pictures and dates."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.warp import transform as transform_points
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from forage.classes import UNKNOWN
from forage.training.tiles import Tile, class_pixels

PATCH_PX = 24
_FAR = 1e9


class Patches:
    """Every patch of every tile: its position in model pixels, in a frame shared by all who share ground."""

    def __init__(self, tiles: Sequence[Tile], class_count: int) -> None:
        self.tiles = tiles
        frames: dict[Hashable, int] = {}
        self.centres = [_centres(tile, frames) for tile in tiles]
        counts = [_patch_counts(tile, class_count) for tile in tiles]
        self.known = [count.any(axis=-1) for count in counts]
        self.counts = np.concatenate([count[known] for count, known in zip(counts, self.known, strict=True)])
        self.points = np.concatenate(
            [where[known] for where, known in zip(self.centres, self.known, strict=True)]
        )
        self.tile_of = np.repeat(np.arange(len(tiles)), [known.sum() for known in self.known])

    def units(self, keys: Sequence[Hashable]) -> NDArray[np.intp]:
        """Number each labelled patch by its tile's key. Keys that share ground become one."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        own = np.array([numbers[key] for key in keys])[self.tile_of]
        squares = np.unique(np.floor(self.points / PATCH_PX), axis=0, return_inverse=True)[1].ravel()
        size = len(numbers) + squares.max() + 1
        links = coo_array((np.ones(len(own)), (own, len(numbers) + squares)), (size, size))
        return np.unique(connected_components(links, directed=False)[1][own], return_inverse=True)[1]

    def divide(self, held: NDArray[np.bool_], buffer_px: int) -> tuple[list[Tile], list[Tile]]:
        """The training and the held-out tiles, given which labelled patches are `held`."""
        training, held_out, tree = [], [], KDTree(self.points[held])
        held_frames = np.unique(self.points[held, 2])
        slack = 2 * PATCH_PX  # Distances are between centres, on grids that may be turned.
        by_tile = np.split(held, np.cumsum([known.sum() for known in self.known])[:-1])
        for tile, centres, known, its_held in zip(self.tiles, self.centres, self.known, by_tile, strict=True):
            own = np.zeros(known.shape, np.bool_)
            own[known] = its_held
            if own.any():
                held_out.append(_masked(tile, unlabelled=known & ~own))
            if own.sum() == known.sum():
                continue
            distance = np.full(known.shape, np.inf)
            if centres[0, 0, 2] in held_frames:
                distance = tree.query(centres, p=np.inf, distance_upper_bound=buffer_px + slack)[0]
            if (known & np.isinf(distance)).any():
                training.append(
                    _masked(tile, np.isfinite(distance), hidden=distance < (buffer_px + slack) / 2)
                )
        return training, held_out


def _masked(tile: Tile, unlabelled: NDArray[np.bool_], hidden: NDArray[np.bool_] | None = None) -> Tile:
    def in_pixels(patches: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return patches.repeat(PATCH_PX, axis=1).repeat(PATCH_PX, axis=0)[
            : len(tile.codes), : tile.codes.shape[1]
        ]

    if not unlabelled.any():
        return tile
    valid = tile.valid if hidden is None else tile.valid & ~in_pixels(hidden)
    return replace(tile, codes=np.where(in_pixels(unlabelled), np.uint8(UNKNOWN), tile.codes), valid=valid)


def _patch_counts(tile: Tile, class_count: int) -> NDArray[np.int32]:
    """(rows, columns, classes)"""
    rows, columns = (np.arange(0, side, PATCH_PX) for side in tile.codes.shape)
    counts = np.zeros((len(rows), len(columns), class_count), np.int32)
    for code in np.flatnonzero(class_pixels([tile], class_count)):
        across = np.add.reduceat(tile.codes == code, columns, axis=1, dtype=np.uint8)
        counts[..., code] = np.add.reduceat(across, rows, axis=0, dtype=np.int32)
    return counts


def _centres(tile: Tile, frames: dict[Hashable, Any]) -> NDArray[np.float64]:
    """(rows, columns, 3) positions of a tile's patches. The third keeps unrelated frames far apart."""
    rows, columns = np.meshgrid(
        *(np.arange(0, side, PATCH_PX) + PATCH_PX / 2 for side in tile.codes.shape), indexing="ij"
    )
    labels, (x, y) = tile.labels, tile.to_picture(columns, rows)
    native, key = labels.grid, labels.require_picture().fingerprint
    if labels.chip:
        x, y = x + labels.chip.window.col_off, y + labels.chip.window.row_off
        native, key = labels.chip.grid, labels.chip.fingerprint
    if on_earth := bool(native.crs and (native.crs.is_projected or native.crs.is_geographic)):
        key = "earth"
    elif not native.transform.is_identity or labels.site:
        key = f"site {labels.site}"  # Without a CRS, one site's flights are taken to be laid on each other.
    number, first, zoom = frames.setdefault(key, (len(frames), native, tile.grid.width / labels.grid.width))
    x, y = native.transform @ (x, y)
    if on_earth and native.crs != first.crs:
        x, y = np.reshape(transform_points(native.crs, first.crs, x.ravel(), y.ravel()), (2, *x.shape))
    x, y = ~first.transform @ (x, y)
    across, down = first.pixel_size_m or (1, 1)
    return np.stack([x * zoom, y * zoom * down / across, np.full(x.shape, number * _FAR)], axis=-1)
