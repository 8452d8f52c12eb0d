"""Zonal statistics: the pixels of each class inside polygons, streamed over one map.

A pixel on a polygon's rim counts by the exact share of it that lies inside, since counting by pixel centres
would put a 1 m quadrat of 3 cm pixels 4% out. Shares are found as font renderers find them: each edge notes
how coverage changes where it crosses a row, and rows are summed.

exactextract gives the same shares. It isn't used because it took 23 to 90 ms a megapixel, more than the whole
of `summarize`, and 620 MB for one large ring. It would also need a raster of weights for each hive, where
these kernels work out the distance as they go.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol, Self

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import NO_DATA, count_classes
from forage.geo.components import Runs, trace
from forage.geo.crs import Shapes
from forage.geo.grid import Grid, bounds_of, spanning, within
from forage.jit import kernel

Floats = NDArray[np.float64]

_BAND_ROWS = 512
_BLOCK_PX = 1024
_BLOCKS_A_READ = 8
_CELL_PX = 16
# Up to here, an index of a shape's edges costs more time and memory than it saves.
_FEW_EDGES = 32
_SHAPES_AT_ONCE = 2000
# Rounding puts an edge that runs along a pixel's side a hair inside it. That mustn't add a species to a plot.
_SLIVER = 1e-4
_ROUNDING = 1e-9
# Pixels within this many decay lengths of each other share a weight, so none is out by over 0.1%.
_SAME_WEIGHT = 0.002
# In decay lengths. Further off, a weight would round to zero, and a surveyed place would look unsurveyed.
_FARTHEST = 500.0
# In pixels, and at an odd angle, so that no point lies on an upright, level or diagonal border.
_OFF_BORDERS = (1e-3, 6e-4)


class ClassRaster(Protocol):
    """Class codes that can be read a window at a time, such as a species map."""

    @property
    def grid(self) -> Grid: ...
    @property
    def classes(self) -> Sequence[str]: ...
    def read(self, window: Window) -> NDArray[np.uint8]: ...


@dataclass(frozen=True)
class Edges:
    """Valid polygons in a map's pixel coordinates, which may overlap, ready to be counted in any block.

    Attributes
    ----------
    spans, bounds
        For each polygon, where its part of `edges` starts and stops, and its left, top, right and bottom.
    """

    edges: Floats
    spans: NDArray[np.int64]
    bounds: Floats

    @classmethod
    def of(cls, shapes: Sequence[shapely.Geometry] | NDArray[np.object_]) -> Self:
        # Holes must be wound against their shells, so that they take coverage away.
        # Each step copies the shapes, so they go in batches.
        batches = np.array_split(np.asarray(shapes), len(shapes) // _SHAPES_AT_ONCE + 1)
        edges, starts = zip(*(edges_of(shapely.orient_polygons(batch)) for batch in batches), strict=True)
        counts = np.concatenate(list(map(np.diff, starts)))
        stops = counts.cumsum()
        return cls(np.concatenate(edges), np.column_stack([stops - counts, stops]), shapely.bounds(shapes))

    def __getitem__(self, chosen: NDArray[np.intp]) -> Self:
        return type(self)(self.edges, self.spans[chosen], self.bounds[chosen])


def tally(
    raster: ClassRaster,
    shapes: Shapes,
    decays: Floats | None = None,
    left_out: shapely.Geometry | None = None,
) -> Floats:
    """(shapes, classes) pixels inside each shape and outside `left_out`, all in pixel coordinates.

    `decays` are those of `count_inside`.
    """
    class_count = len(raster.classes)
    decays = np.zeros((len(shapes), 2, 3)) if decays is None else decays
    pixels = np.zeros((len(shapes), class_count))
    tree = shapely.STRtree(shapes)
    # Of a study's zones, few may lie on this map.
    near = np.sort(tree.query(shapely.box(0, 0, raster.grid.width, raster.grid.height)))
    edges = Edges.of(shapes[near])
    left_out_edges = Edges.of([left_out or shapely.Polygon()])
    shapely.prepare([left_out, *shapes[near[np.diff(edges.spans)[:, 0] > _FEW_EDGES]]])

    def shapes_on(window: Window) -> NDArray[np.intp]:
        block = shapely.box(*bounds_of(window))
        touching = tree.query(block)
        return touching[shapely.intersects(shapes[touching], block) & ~shapely.covers(left_out, block)]

    for window, codes in _blocks(raster, lambda window: shapes_on(window).size > 0):
        block = shapely.box(*bounds_of(window))
        touching = shapes_on(window)
        if shapely.intersects(left_out, block):
            counted = 1 - coverage(left_out_edges, window)
        else:
            counted = _all_counted()
            # However many large rings lie over a block, it is counted once for them all.
            whole = shapely.covers(shapes[touching], block) & ~decays[touching].any(axis=(1, 2))
            if whole.any():
                pixels[touching[whole]] += count_classes(codes, class_count)
            touching = touching[~whole]
        if touching.size:
            its_edges = edges[np.searchsorted(near, touching)]
            pixels[touching] += count_inside(codes, counted, window, its_edges, decays[touching], class_count)
    return pixels


@cache
def _all_counted() -> Floats:
    return np.ones((_BLOCK_PX, _BLOCK_PX))


def _blocks(
    raster: ClassRaster, is_wanted: Callable[[Window], bool]
) -> Iterator[tuple[Window, NDArray[np.uint8]]]:
    """The wanted blocks, read several at a time, since opening the file costs more than decoding one."""
    for strip in raster.grid.windows((_BLOCK_PX, _BLOCKS_A_READ * _BLOCK_PX)):
        if wanted := list(filter(is_wanted, raster.grid.tiles_under(strip, _BLOCK_PX))):
            span = spanning(wanted)
            codes = raster.read(span)
            for window in wanted:
                yield window, np.ascontiguousarray(codes[within(window, span)])


def tally_points(
    points: Floats,
    kinds: NDArray[np.intp],
    kind_count: int,
    shapes: Shapes,
    decays: Floats | None = None,
    left_out: shapely.Geometry | None = None,
) -> Floats:
    """(shapes, kinds) how many of some (n, 2) points lie in each shape and outside `left_out`, as in `tally`.

    A point on the border between two shapes counts in one of them.

    >>> halves = shapely.box([0, 2], 0, [2, 4], 4)
    >>> tally_points(np.array([[1.0, 1.0], [2.0, 1.0], [3.0, 3.0]]), np.array([0, 0, 1]), 2, halves).tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    x, y = (points + _OFF_BORDERS).T
    order = np.argsort(y)
    if left_out:
        shapely.prepare(left_out)
        order = order[~shapely.contains_xy(left_out, x[order], y[order])]
    polygons = Edges.of(shapes)
    decays = np.zeros((len(shapes), 2, 3)) if decays is None else decays
    counts = np.zeros((len(shapes), kind_count))
    _count_points(x[order], y[order], kinds[order], polygons.edges, polygons.spans, decays, counts)
    return counts


def imagery_outline(raster: ClassRaster) -> shapely.Geometry:
    """The outline, in pixel coordinates, of everything in a map that isn't no data."""
    bands = raster.grid.windows((_BAND_ROWS, raster.grid.width))
    runs = Runs.concatenate(
        [Runs.find((raster.read(band) != NO_DATA).view(np.uint8), band.row_off) for band in bands]
    )
    return trace(runs, np.zeros(len(runs), np.int32))[0] if len(runs) else shapely.MultiPolygon()


def edges_of(polygons: NDArray[np.object_]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Every edge as (x0, y0, x1, y1), and where each polygon's edges begin, with their end as the last."""
    members, polygon_of_member = shapely.get_parts(polygons, return_index=True)
    parts, member_of_part = shapely.get_parts(members, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    corners, ring = shapely.get_coordinates(rings, return_index=True)
    is_edge = ring[1:] == ring[:-1]
    owner = polygon_of_member[member_of_part[part_of_ring[ring[1:][is_edge]]]]
    starts = np.searchsorted(owner, np.arange(len(polygons) + 1))
    return np.hstack([corners[:-1], corners[1:]])[is_edge], starts


def coverage(polygon: Edges, window: Window) -> Floats:
    """The share of each pixel of a window that one polygon covers."""
    changes = np.zeros((window.height, window.width))
    _note_changes(polygon.edges, window.col_off, window.row_off, changes, np.empty(changes.shape, np.bool_))
    return changes.cumsum(axis=1)


def count_inside(
    codes: NDArray[np.uint8], counted: Floats, window: Window, polygons: Edges, decays: Floats, classes: int
) -> Floats:
    """Add up one block of a map into (polygons, classes). Other codes, such as no data, count nowhere.

    Parameters
    ----------
    codes, counted
        For each pixel of `window`, its class and the share of it that may count at all.
    decays
        (polygons, 2, 3) matrices. A pixel weighs ``exp(-norm(matrix @ (column, row, 1)))``.
    """
    corner = (window.col_off, window.row_off)
    size = (window.width, window.height)
    starts = (polygons.bounds[:, :2] - corner).clip(0, size) // _CELL_PX * _CELL_PX
    stops = np.ceil(polygons.bounds[:, 2:] - corner).clip(0, size)
    boxes = np.column_stack([starts, stops]).astype(np.int64)
    pixels = np.zeros((len(boxes), classes))
    _count(codes, counted, *corner, polygons.edges, polygons.spans, boxes, decays, pixels)
    return pixels


@kernel
def _area_beyond(low: float, high: float, x: float) -> float:
    """In a strip of height 1, the area between an edge slanting from `low` to `high` and an upright."""
    if x <= low:
        return 0.0
    return x - (low + high) / 2 if x >= high else (x - low) ** 2 / (2 * (high - low))


@kernel
def _note_changes(edges: Floats, left: int, top: int, changes: Floats, crossed: NDArray[np.bool_]) -> None:
    """Also mark, in `crossed`, each cell in which anything changes."""
    height, width = changes.shape
    for edge in edges:
        x0, y0, x1, y1 = edge[0] - left, edge[1] - top, edge[2] - left, edge[3] - top
        if y0 == y1:
            continue
        slope = (x1 - x0) / (y1 - y0)
        sign = 1.0 if y1 < y0 else -1.0
        upper, lower = max(min(y0, y1), 0.0), min(max(y0, y1), height)
        for row in range(int(upper), int(np.ceil(lower))):
            enters, leaves = max(upper, row), min(lower, row + 1)
            x_in, x_out = x0 + slope * (enters - y0), x0 + slope * (leaves - y0)
            low, high = min(x_in, x_out), max(x_in, x_out)
            before = 0.0
            for column in range(int(max(low, 0)), min(int(max(high, 0)) + 2, width)):
                share = _area_beyond(low, high, column + 1) - _area_beyond(low, high, column)
                changes[row, column] += sign * (leaves - enters) * (share - before)
                crossed[row // _CELL_PX, column // _CELL_PX] = True
                before = share


@kernel
def _weight(decay: Floats, x: float, y: float) -> float:
    east = decay[0, 0] * x + decay[0, 1] * y + decay[0, 2]
    north = decay[1, 0] * x + decay[1, 1] * y + decay[1, 2]
    return np.exp(-min(np.sqrt(east**2 + north**2), _FARTHEST)) if east or north else 1.0


@kernel
def _count_points(
    x: Floats,
    y: Floats,
    kinds: NDArray[np.intp],
    edges: Floats,
    spans: NDArray[np.int64],
    decays: Floats,
    counts: Floats,
) -> None:
    """A point is inside if an odd number of edges pass to its right. The points are in order of `y`."""
    inside = np.zeros(len(x), np.bool_)
    for shape in range(len(spans)):
        first, last = len(x), 0
        for x0, y0, x1, y1 in edges[spans[shape, 0] : spans[shape, 1]]:
            start, stop = np.searchsorted(y, min(y0, y1)), np.searchsorted(y, max(y0, y1))
            first, last = min(first, start), max(last, stop)
            for point in range(start, stop):
                inside[point] ^= x[point] < x0 + (x1 - x0) / (y1 - y0) * (y[point] - y0)
        for point in range(first, last):
            if inside[point]:
                counts[shape, kinds[point]] += _weight(decays[shape], x[point], y[point])
                inside[point] = False


@kernel
def _count_cell(codes: NDArray[np.uint8], counted: Floats, top: int, left: int, pixels: Floats) -> None:
    """The first pixel's class, which most of the others share, is added up in a register."""
    usual, total = codes[top, left], 0.0
    for row in range(top, top + _CELL_PX):
        for column in range(left, left + _CELL_PX):
            code, share = codes[row, column], counted[row, column]
            if share > _SLIVER:
                if code == usual:
                    total += share
                elif code < len(pixels):
                    pixels[code] += share
    if usual < len(pixels):
        pixels[usual] += total


@kernel
def _count(
    codes: NDArray[np.uint8],
    counted: Floats,
    block_left: int,
    block_top: int,
    edges: Floats,
    spans: NDArray[np.int64],
    boxes: NDArray[np.int64],
    decays: Floats,
    pixels: Floats,
) -> None:
    """Sweep each polygon's box in cells. A cell wholly inside is counted once for all that hold it."""
    classes = pixels.shape[1]
    cells = (codes.shape[0] // _CELL_PX + 1, codes.shape[1] // _CELL_PX + 1)
    in_cell = np.zeros((*cells, classes))
    is_known = np.zeros(cells, np.bool_)
    changes = np.zeros(codes.shape)
    inside = np.empty(_CELL_PX)  # The coverage so far, in each row of the present band of cells.
    for shape in range(len(boxes)):
        left, top, right, bottom = boxes[shape]
        crossed = np.zeros(((bottom - top) // _CELL_PX + 1, (right - left) // _CELL_PX + 1), np.bool_)
        own_edges = edges[spans[shape, 0] : spans[shape, 1]]
        _note_changes(own_edges, block_left + left, block_top + top, changes[top:bottom, left:right], crossed)
        decay = decays[shape]
        same_weight_px = max(1, int(min(_SAME_WEIGHT / np.hypot(decay[0, 0], decay[1, 0]), 2 * _CELL_PX)))
        one_weight_a_cell = same_weight_px**2 > 2 * _CELL_PX**2
        for y in range(top, bottom, _CELL_PX):
            inside[:] = 0.0
            least, most = 0.0, 0.0
            for x in range(left, right, _CELL_PX):
                is_uniform = not crossed[(y - top) // _CELL_PX, (x - left) // _CELL_PX]
                if is_uniform and most <= _SLIVER:
                    continue
                is_whole = x + _CELL_PX <= right and y + _CELL_PX <= bottom
                if is_uniform and is_whole and one_weight_a_cell and least > 1 - _ROUNDING:
                    down, across = y // _CELL_PX, x // _CELL_PX
                    if not is_known[down, across]:
                        _count_cell(codes, counted, y, x, in_cell[down, across])
                        is_known[down, across] = True
                    weight = _weight(decay, block_left + x + _CELL_PX / 2, block_top + y + _CELL_PX / 2)
                    for code in range(classes):
                        pixels[shape, code] += weight * in_cell[down, across, code]
                    continue
                least, most = 1.0, 0.0
                stop = min(x + _CELL_PX, right)
                for row in range(y, min(y + _CELL_PX, bottom)):
                    covered = inside[row - y]
                    column = x
                    while column < stop:
                        # One run of one class and one weight.
                        code = codes[row, column]
                        first, last = column, min(column + same_weight_px, stop)
                        total = 0.0
                        while column < last and codes[row, column] == code:
                            covered += changes[row, column]
                            changes[row, column] = 0
                            share = covered * counted[row, column]
                            total += share if share > _SLIVER else 0.0
                            column += 1
                        if total and code < classes:
                            centre = block_left + (first + column) / 2, block_top + row + 0.5
                            pixels[shape, code] += total * _weight(decay, *centre)
                    inside[row - y] = covered
                    least, most = min(least, covered), max(most, covered)
