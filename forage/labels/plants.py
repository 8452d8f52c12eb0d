"""Plants: a group of shapes, or else a connected component of one class."""

import logging
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

import cv2
import numpy as np
import shapely
from rasterio.windows import Window

from forage.classes import GROUND_NAME, is_species
from forage.geo.grid import Grid, bounds_of, overlap, paste, shape_of, spanning, window_between, within
from forage.labels.shapes import IGNORE_NAME, LINE_WIDTH_PX, Bitmap, Canvas, Mask, Region, Shape

log = logging.getLogger(__name__)

MIN_PLANT_PX = 25
_BLOCK_PX = 1024
_BUCKET_PX = 64
_SHAPES_AT_ONCE = 256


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
    _bitmaps: tuple[Bitmap, ...] = field(repr=False)

    def mask(self, window: Window | None = None) -> Mask:
        """Which pixels of `window` (by default the plant's own) belong to the plant."""
        window = self.window if window is None else window
        mask = np.zeros(shape_of(window), np.bool_)
        for bitmap in self._bitmaps:
            if part := overlap(bitmap.window, window):
                mask[within(part, window)] |= bitmap.mask(part)
        return mask


@dataclass
class _Component:
    """What one block holds of a plant.

    Attributes
    ----------
    positions
        Of its shapes, in the canvas.
    links
        Components that have one of these in common are the same plant: a group, or a pixel on a seam.
    """

    bitmap: Bitmap
    pixels: int
    positions: list[int]
    links: Sequence[Hashable]


def find_plants(canvas: Canvas, block_px: int = _BLOCK_PX, least_px: int = MIN_PLANT_PX) -> list[Plant]:
    """Every plant of at least `least_px`, in the order drawn. Memory doesn't grow with the picture."""
    flowering = is_species(canvas.codes)
    components = [
        component
        for block in canvas.squares(block_px, flowering)
        for component in _components_in(canvas, block, flowering)
    ]
    wholes = [
        [components[index] for index in linked] for linked in _linked([each.links for each in components])
    ]
    wholes.sort(key=lambda whole: min(min(each.positions) for each in whole))
    return [_plant(canvas, whole) for whole in wholes if sum(each.pixels for each in whole) >= least_px]


def with_hidden_plants_raised(shapes: Sequence[Shape], grid: Grid) -> list[Shape]:
    """A shape wholly under a later, larger one of another species is still a plant, and comes to lie on it.

    Under later ground it stays, since that is how a labeller rubs something out, but this is pointed out.
    """
    drawn = [shape for shape in shapes if shape.is_painted and shape.name != IGNORE_NAME]
    if len({shape.name for shape in drawn}) < 2:
        return list(shapes)
    order: dict[Shape, tuple[int, ...]] = {shape: (position,) for position, shape in enumerate(shapes)}
    erased = []
    for shape, larger in _within_later_windows(drawn, grid):
        covers = (
            other
            for other in sorted(larger, key=order.__getitem__, reverse=True)
            if _lies_within(shape.region, other.region, grid)
        )
        if (cover := next(covers, None)) and cover.name == GROUND_NAME:
            erased.append(shape)
        elif cover:
            order[shape] = (*order[cover], *order[shape])
    if erased:
        text = "%s: shapes wholly under later ground (%d; the first is number %d) are ground."
        log.warning(text, erased[-1].file, len(erased), erased[-1].number)
    return sorted(shapes, key=order.__getitem__)


def _within_later_windows(shapes: Sequence[Shape], grid: Grid) -> Iterator[tuple[Shape, list[Shape]]]:
    """From the last shape of a species to the first: the later ones of other classes that may cover it."""
    edges = np.array([bounds_of(shape.region.window) for shape in shapes])
    bounds = edges.clip(0, (grid.width, grid.height) * 2)
    outlines = shapely.box(*bounds.T)
    _, classes = np.unique([shape.name for shape in shapes], return_inverse=True)
    depths = np.array([shape.depth for shape in shapes])
    index = shapely.STRtree(outlines)
    for start in reversed(range(0, len(shapes), _SHAPES_AT_ONCE)):
        inner, outer = index.query(outlines[start : start + _SHAPES_AT_ONCE])
        inner += start
        kept = (outer > inner) & (classes[outer] != classes[inner]) & (depths[outer] == depths[inner])
        inner, outer = inner[kept], outer[kept]
        # A line's window is wider than the line. The same window is the same outline, given another name.
        overhang = (bounds[inner] - bounds[outer]) * (-1, -1, 1, 1)
        kept = (overhang.max(axis=1) <= LINE_WIDTH_PX) & (edges[inner] != edges[outer]).any(axis=1)
        for position in np.unique(inner[kept])[::-1].tolist():
            if shapes[position].is_species:
                yield shapes[position], [shapes[other] for other in outer[kept & (inner == position)]]


def _lies_within(inner: Region, outer: Region, grid: Grid) -> bool:
    window = overlap(inner.window, grid.whole)
    has_pixels = False
    for block in grid.tiles_under(window, _BLOCK_PX) if window else ():
        part = block.intersection(window)
        own = inner.mask(part)
        cover = np.zeros_like(own)
        if shared := overlap(part, outer.window):
            paste(outer.mask(shared), shared, cover, part)
        if (own & ~cover).any():
            return False
        has_pixels |= bool(own.any())
    return has_pixels


def _plant(canvas: Canvas, components: list[_Component]) -> Plant:
    positions = sorted({position for each in components for position in each.positions})
    shapes = [canvas.shapes[position] for position in positions]
    file = shapes[0].file
    return Plant(
        code=int(canvas.codes[positions[0]]),
        window=spanning(each.bitmap.window for each in components),
        pixels=sum(each.pixels for each in components),
        file=file,
        shapes=tuple(dict.fromkeys(shape.number for shape in shapes if shape.file == file)),
        _bitmaps=tuple(each.bitmap for each in components),
    )


def _components_in(canvas: Canvas, block: Window, flowering: Mask) -> Iterator[_Component]:
    left, top, right, bottom = bounds_of(block)
    # With one more row and column, any two neighbouring pixels are seen together in some block.
    reach = window_between(left, top, min(right + 1, canvas.grid.width), min(bottom + 1, canvas.grid.height))
    owners = np.full(shape_of(reach), -1, np.int32)
    canvas.paint(owners, reach, range(len(canvas.shapes)))

    parts = {
        position: part
        for position in canvas.touching(reach)
        if flowering[position] and (part := overlap(canvas.windows[position], reach))
    }
    for group, positions in _clusters(canvas, parts):
        area = spanning(parts[position] for position in positions)
        visible = np.zeros(shape_of(area), np.bool_)
        for position in positions:
            visible[within(parts[position], area)] |= owners[within(parts[position], reach)] == position
        for window, mask in _connected(visible, area):
            shown = owners[within(window, reach)][mask]
            yield _Component(
                bitmap=Bitmap.of(mask, window.col_off, window.row_off),
                pixels=int(np.count_nonzero(mask[: bottom - window.row_off, : right - window.col_off])),
                positions=[int(shown[0])] if (shown == shown[0]).all() else np.unique(shown).tolist(),
                links=[group] if group else _seam_pixels(mask, window, block),
            )


def _clusters(canvas: Canvas, parts: dict[int, Window]) -> Iterator[tuple[Hashable, list[int]]]:
    """Shapes that might join, with their group. Only their windows need searching, not the whole block."""
    positions = list(parts)
    shapes = [canvas.shapes[position] for position in positions]
    groups = [None if shape.group is None else (shape.file, shape.name, shape.group) for shape in shapes]
    links = [
        [(bucket, shape.name, group) for bucket in _buckets_under(part)]
        for part, shape, group in zip(parts.values(), shapes, groups, strict=True)
    ]
    for cluster in _linked(links):
        yield groups[cluster[0]], [positions[index] for index in cluster]


def _buckets_under(window: Window) -> Iterator[tuple[int, int]]:
    """Windows that meet share a bucket. Unlike the pairs that meet, buckets stay few where shapes pile up."""
    left, top, right, bottom = (edge // _BUCKET_PX for edge in bounds_of(window))
    return product(range(top, bottom + 1), range(left, right + 1))


def _connected(mask: Mask, area: Window) -> Iterator[tuple[Window, Mask]]:
    _, numbers, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=8)
    for number, (left, top, width, height, _) in enumerate(statistics[1:].tolist(), 1):
        window = Window(area.col_off + left, area.row_off + top, width, height)
        yield window, numbers[within(window, area)] == number


def _seam_pixels(mask: Mask, window: Window, block: Window) -> list[tuple[int, int]]:
    """The (row, column) of a component's pixels that a neighbouring block sees too."""
    left, top, right, bottom = bounds_of(window)
    seam = []
    for row in (block.row_off, block.row_off + block.height):
        if top <= row < bottom:
            seam += [(row, column) for column in (np.flatnonzero(mask[row - top]) + left).tolist()]
    for column in (block.col_off, block.col_off + block.width):
        if left <= column < right:
            seam += [(row, column) for row in (np.flatnonzero(mask[:, column - left]) + top).tolist()]
    return seam


def _linked(links: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    """Gather the indexes of lists that have an item in common, directly or through others.

    >>> _linked(["ab", "x", "bc", "c"])
    [[0, 2, 3], [1]]
    """
    from scipy.cluster.hierarchy import DisjointSet

    sets = DisjointSet(range(len(links)))
    first_with: dict[Hashable, int] = {}
    for index, own in enumerate(links):
        for other in {first_with.setdefault(link, index) for link in own}:
            sets.merge(other, index)
    return [sorted(subset) for subset in sets.subsets()]
