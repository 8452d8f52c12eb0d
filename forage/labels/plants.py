"""Plants: a group of shapes, or else a connected piece of one class."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from operator import or_

import cv2
import numpy as np
from rasterio.windows import Window

from forage.classes import is_species
from forage.labels.shapes import Bitmap, Box, Canvas, Mask

MIN_PLANT_PX = 25
_TILE_PX = 1024
_CELL_PX = 64


@dataclass(frozen=True, eq=False)
class Plant:
    """One labelled plant, less whatever later shapes cover.

    Attributes
    ----------
    code
        Its class.
    window
        The smallest window that holds it.
    pixels
        How many it has.
    file, shapes
        Where it was drawn: the label file, and the numbers (from 1) of its shapes there.
    """

    code: int
    window: Window
    pixels: int
    file: str
    shapes: tuple[int, ...]
    _pieces: tuple[Bitmap, ...] = field(repr=False)

    def mask(self, window: Window | None = None) -> Mask:
        """Which pixels of `window` (by default the plant's own) belong to the plant."""
        box = Box.of(self.window if window is None else window)
        mask = np.zeros(box.shape, np.bool_)
        for piece in self._pieces:
            if not (part := piece.box & box).is_empty:
                mask[part.within(box)] |= piece.mask(part)
        return mask


@dataclass
class _Piece:
    """What one tile holds of a plant."""

    bitmap: Bitmap
    pixels: int
    shapes: list[int]
    links: list[object]
    """Pieces that have one of these in common are the same plant: a group, or a pixel on a seam."""


def find_plants(canvas: Canvas, tile_px: int = _TILE_PX) -> list[Plant]:
    """Every plant of at least `MIN_PLANT_PX`, in the order drawn. Memory doesn't grow with the picture."""
    flowering = is_species(canvas.codes)
    tiles = canvas.tiles(tile_px, flowering)
    pieces = [piece for tile in tiles for piece in _pieces_in(canvas, tile, flowering)]
    plants = []
    wholes = [[pieces[index] for index in indexes] for indexes in _joined([piece.links for piece in pieces])]
    for joined in sorted(wholes, key=lambda joined: min(min(piece.shapes) for piece in joined)):
        if (pixels := sum(piece.pixels for piece in joined)) >= MIN_PLANT_PX:
            positions = sorted({position for piece in joined for position in piece.shapes})
            shapes = [canvas.shapes[position] for position in positions]
            numbers = tuple(dict.fromkeys(shape.number for shape in shapes if shape.file == shapes[0].file))
            bitmaps = tuple(piece.bitmap for piece in joined)
            window = reduce(or_, (bitmap.box for bitmap in bitmaps)).window
            plants.append(
                Plant(int(canvas.codes[positions[0]]), window, pixels, shapes[0].file, numbers, bitmaps)
            )
    return plants


def _pieces_in(canvas: Canvas, tile: Box, flowering: Mask) -> Iterator[_Piece]:
    # With one more row and column, any two neighbouring pixels are seen together in some tile.
    reach = Box(tile.left, tile.top, tile.right + 1, tile.bottom + 1) & canvas.box
    owners = np.full(reach.shape, -1, np.int32)
    canvas.paint(owners, reach, range(len(canvas.shapes)))

    flowers = [position for position in canvas.touching(reach) if flowering[position]]
    for group, positions in _clusters(canvas, reach, flowers):
        area = reduce(or_, (canvas.boxes[position] for position in positions)) & reach
        visible = np.zeros(area.shape, np.bool_)
        for position in positions:
            part = canvas.boxes[position] & reach
            visible[part.within(area)] |= owners[part.within(reach)] == position
        for box, mask in _components(visible, area):
            shown = owners[box.within(reach)][mask]
            shapes = [int(shown[0])] if (shown == shown[0]).all() else np.unique(shown).tolist()
            pixels = np.count_nonzero(mask[: tile.bottom - box.top, : tile.right - box.left])
            links: list[object] = [group] if group else _seam_pixels(mask, box, tile)
            yield _Piece(Bitmap.of(mask, box.left, box.top), int(pixels), shapes, links)


def _clusters(canvas: Canvas, reach: Box, positions: list[int]) -> Iterator[tuple[object, list[int]]]:
    """Shapes that might join, with their group. Only their boxes need searching, not the whole tile."""
    shapes = [canvas.shapes[position] for position in positions]
    groups = [None if shape.group is None else (shape.file, shape.name, shape.group) for shape in shapes]
    links: list[list[object]] = [
        [(cell, shape.name, group) for cell in _cells_under(canvas.boxes[position] & reach)]
        for position, shape, group in zip(positions, shapes, groups, strict=True)
    ]
    for cluster in _joined(links):
        yield groups[cluster[0]], [positions[index] for index in cluster]


def _cells_under(box: Box) -> Iterator[tuple[int, int]]:
    """Boxes that meet share a cell. Unlike the pairs that meet, cells stay few where shapes pile up."""
    left, top, right, bottom = (edge // _CELL_PX for edge in box)
    return product(range(top, bottom + 1), range(left, right + 1))


def _components(mask: Mask, area: Box) -> Iterator[tuple[Box, Mask]]:
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    for number, (left, top, width, height, _) in enumerate(statistics[1:].tolist(), 1):
        box = Box(area.left + left, area.top + top, area.left + left + width, area.top + top + height)
        yield box, numbers[box.within(area)] == number


def _seam_pixels(mask: Mask, box: Box, tile: Box) -> list[object]:
    seam: list[object] = []
    for row in (tile.top, tile.bottom):
        if box.top <= row < box.bottom:
            seam += [(row, column) for column in (np.flatnonzero(mask[row - box.top]) + box.left).tolist()]
    for column in (tile.left, tile.right):
        if box.left <= column < box.right:
            seam += [(row, column) for row in (np.flatnonzero(mask[:, column - box.left]) + box.top).tolist()]
    return seam


def _joined(links: list[list[object]]) -> list[list[int]]:
    """Gather the indexes of lists that have an item in common, directly or through others."""
    leaders = list(range(len(links)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    first_with: dict[object, int] = {}
    for index, own in enumerate(links):
        for other in {first_with.setdefault(link, index) for link in own}:
            leaders[leader(other)] = leader(index)
    gathered = defaultdict(list)
    for index in range(len(links)):
        gathered[leader(index)].append(index)
    return list(gathered.values())
