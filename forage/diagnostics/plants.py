"""Patches of a tile, and the labelled plants among them.

Tiles have the model's resolution and may hold only part of a plant; labels have the picture's.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, UNKNOWN
from forage.imagery import overlap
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


def plants_in(tile: Tile) -> Iterator[tuple[Plant, Patch]]:
    """Each plant of which the tile has labelled pixels, with those pixels."""
    height, width = tile.codes.shape
    columns, rows = (
        centres.astype(int) for centres in tile.to_picture(np.arange(width) + 0.5, np.arange(height) + 0.5)
    )
    covered = Window(columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1)
    for plant in tile.labels.plants:
        if (window := overlap(plant.window, covered)) is None:
            continue
        down = slice(*np.searchsorted(rows, [window.row_off, window.row_off + window.height]))
        across = slice(*np.searchsorted(columns, [window.col_off, window.col_off + window.width]))
        mask = plant.mask(window)[np.ix_(rows[down] - window.row_off, columns[across] - window.col_off)]
        mask &= tile.codes[down, across] == plant.code
        if mask.any():
            yield plant, Patch(tile, (down, across), mask)


def largest_parts(tiles: Iterable[Tile]) -> dict[Plant, Patch]:
    """Each plant once, however many tiles share it."""
    parts: dict[Plant, Patch] = {}
    for tile in tiles:
        for plant, patch in plants_in(tile):
            if plant not in parts or patch.pixels > parts[plant].pixels:
                parts[plant] = patch
    return parts


def grown_box(box: Box, margin_px: int) -> Box:
    rows, columns = (slice(max(side.start - margin_px, 0), side.stop + margin_px) for side in box)
    return rows, columns


def is_species(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (codes != GROUND) & (codes != UNKNOWN)
