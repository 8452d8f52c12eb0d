"""Patches of a tile, and the labelled plants among them.

Tiles have the model's resolution and may hold only part of a plant; labels have the picture's.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.imagery import overlap
from forage.labels import Labels
from forage.labels.plants import Plant
from forage.training.tiles import Tile

Box = tuple[slice, slice]

_BLOCK_PX = 1000


@dataclass(frozen=True, eq=False)
class Patch:
    """Some pixels of a tile: `mask`, within `box`."""

    tile: Tile
    box: Box
    mask: NDArray[np.bool_]

    @property
    def pixels(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def picture_pixels(self) -> int:
        """Its area in the pixels of the labelled picture."""
        return round(self.pixels * prod(self.tile.labels.grid.shape) / prod(self.tile.grid.shape))

    @property
    def block(self) -> Hashable:
        """Its picture, or a square of a large one. What lies in one block is not independent."""
        window = self.tile.window
        row, column = self.box[0].start + window.row_off, self.box[1].start + window.col_off
        return self.tile.labels, row // _BLOCK_PX, column // _BLOCK_PX

    def positions(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns in the tile."""
        rows, columns = np.nonzero(self.mask)
        return rows + self.box[0].start, columns + self.box[1].start

    def centre(self) -> tuple[int, int]:
        """The column and row, in the labelled picture, of its most central pixel."""
        rows, columns = self.positions()
        nearest = np.argmin(np.hypot(rows - rows.mean(), columns - columns.mean()))
        x, y = self.tile.to_picture(columns[nearest] + 0.5, rows[nearest] + 0.5)
        return int(x), int(y)


def largest_parts(tiles: Iterable[Tile]) -> dict[Tile, list[tuple[Plant, Patch]]]:
    """Each plant once, under the tile that has the most of it. Any other tile has an empty list."""
    parts: dict[Plant, Patch] = {}
    index_of = cache(_plant_index)
    for tile in tiles:
        for plant, patch in _plants_in(tile, index_of(tile.labels)):
            if plant not in parts or patch.pixels > parts[plant].pixels:
                parts[plant] = patch
    by_tile = defaultdict(list)
    for plant, patch in parts.items():
        by_tile[patch.tile].append((plant, patch))
    return by_tile


def _plant_index(labels: Labels) -> shapely.STRtree:
    return shapely.STRtree([_bounds(plant.window) for plant in labels.plants])


def _bounds(window: Window) -> shapely.Polygon:
    (top, bottom), (left, right) = window.toranges()
    return shapely.box(left, top, right, bottom)


def _plants_in(tile: Tile, index: shapely.STRtree) -> Iterator[tuple[Plant, Patch]]:
    """Each plant of which the tile has labelled pixels, with those pixels."""
    height, width = tile.codes.shape
    columns, rows = (
        centres.astype(int) for centres in tile.to_picture(np.arange(width) + 0.5, np.arange(height) + 0.5)
    )
    covered = Window(columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1)
    for position in sorted(index.query(_bounds(covered))):
        plant = tile.labels.plants[position]
        if (window := overlap(plant.window, covered)) is None:
            continue
        down = slice(*np.searchsorted(rows, [window.row_off, window.row_off + window.height]))
        across = slice(*np.searchsorted(columns, [window.col_off, window.col_off + window.width]))
        mask = plant.mask(window)[np.ix_(rows[down] - window.row_off, columns[across] - window.col_off)]
        mask &= tile.codes[down, across] == plant.code
        if mask.any():
            yield plant, Patch(tile, (down, across), mask)


def grown_box(box: Box, margin_px: int) -> Box:
    rows, columns = (slice(max(side.start - margin_px, 0), side.stop + margin_px) for side in box)
    return rows, columns
