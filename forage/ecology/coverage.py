"""Pixels of each class inside polygons, counting a pixel on the rim by the exact share that lies inside.

Counting by pixel centres would put a 1 m quadrat of 3 cm pixels 4% out. Shares are found as font
renderers find them: each edge notes how coverage changes where it crosses a row, and rows are summed.
"""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.compiled import kernel
from forage.labels.regions import edges_of

Floats = NDArray[np.float64]

# Rounding puts an edge that runs along a pixel's side a hair inside it. That mustn't add a species to a plot.
_SLIVER = 1e-4
# Pixels within this many decay lengths of each other share a weight, so none is out by over 0.1%.
_SAME_WEIGHT = 0.002
# Further off, a weight would round to zero, and surveyed ground would look unsurveyed.
_FARTHEST = 500.0
# Most stretches of this length are all one class and have no edge in them, so they are added at once.
_STRETCH_PX = 32


def coverage(shape: shapely.Geometry, window: Window) -> Floats:
    """The share of each pixel of a window that a polygon, in pixel coordinates, covers."""
    changes = np.zeros((window.height, window.width))
    _note_changes(_edges(np.array([shape]))[0], window.col_off, window.row_off, changes)
    return changes.cumsum(axis=1)


def count_inside(
    codes: NDArray[np.uint8],
    counted: Floats,
    window: Window,
    shapes: NDArray[np.object_],
    decays: Floats,
    classes: int,
) -> Floats:
    """Add up one block of a map into (shapes, classes). Other codes, such as no data, count nowhere.

    Parameters
    ----------
    codes, counted
        For each pixel of `window`, its class and the share of it that may count at all.
    shapes
        Valid polygons in the whole map's pixel coordinates. They may overlap.
    decays
        (shapes, 2, 3) matrices. A pixel weighs ``exp(-norm(matrix @ (column, row, 1)))``.
    """
    size = np.array([window.width, window.height] * 2)
    bounds = shapely.bounds(shapes) - [window.col_off, window.row_off] * 2
    boxes = np.column_stack([np.floor(bounds[:, :2]), np.ceil(bounds[:, 2:])]).clip(0, size).astype(np.int64)
    pixels = np.zeros((len(shapes), classes))
    _count(codes, counted, window.col_off, window.row_off, *_edges(shapes), boxes, decays, pixels)
    return pixels


def _edges(shapes: NDArray[np.object_]) -> tuple[Floats, NDArray[np.int64]]:
    """Holes must be wound against their shells, so that they take coverage away."""
    return edges_of(shapely.orient_polygons(shapes))


@kernel
def _area_beyond(low: float, high: float, x: float) -> float:
    """In a strip of height 1, the area between an edge slanting from `low` to `high` and an upright."""
    if x <= low:
        return 0.0
    return x - (low + high) / 2 if x >= high else (x - low) ** 2 / (2 * (high - low))


@kernel
def _note_changes(edges: Floats, left: int, top: int, changes: Floats) -> None:
    height, width = changes.shape
    for edge in edges:
        x0, y0, x1, y1 = edge[0] - left, edge[1] - top, edge[2] - left, edge[3] - top
        if y0 == y1:
            continue
        slope, sign = (x1 - x0) / (y1 - y0), 1.0 if y1 < y0 else -1.0
        upper, lower = max(min(y0, y1), 0.0), min(max(y0, y1), height)
        for row in range(int(upper), int(np.ceil(lower))):
            enters, leaves = max(upper, row), min(lower, row + 1)
            x_in, x_out = x0 + slope * (enters - y0), x0 + slope * (leaves - y0)
            low, high = min(x_in, x_out), max(x_in, x_out)
            before = 0.0
            for column in range(int(max(low, 0)), min(int(max(high, 0)) + 2, width)):
                share = _area_beyond(low, high, column + 1) - _area_beyond(low, high, column)
                changes[row, column] += sign * (leaves - enters) * (share - before)
                before = share


@kernel
def _count(
    codes: NDArray[np.uint8],
    counted: Floats,
    block_left: int,
    block_top: int,
    edges: Floats,
    first_edge: NDArray[np.int64],
    boxes: NDArray[np.int64],
    decays: Floats,
    pixels: Floats,
) -> None:
    scratch, plain = np.zeros(codes.shape), _plain_stretches(codes, counted)
    for shape in range(len(boxes)):
        left, top, right, bottom = boxes[shape]
        own_edges = edges[first_edge[shape] : first_edge[shape + 1]]
        _note_changes(own_edges, block_left + left, block_top + top, scratch[top:bottom, left:right])
        decay = decays[shape]
        is_weighted = decay.any()
        step = max(1, int(min(_SAME_WEIGHT / np.hypot(decay[0, 0], decay[1, 0]), _STRETCH_PX)))
        for row in range(top, bottom):
            inside, column = 0.0, left
            while column < right:
                # Pixels of one class and one weight.
                code, first, total, stretch = codes[row, column], column, 0.0, column // _STRETCH_PX
                last = min(column + step, right, (stretch + 1) * _STRETCH_PX)
                if last - first == _STRETCH_PX and plain[row, stretch] and _is_level(scratch, row, first):
                    total, column = (inside * _STRETCH_PX if inside > _SLIVER else 0.0), last
                while column < last and codes[row, column] == code:
                    inside += scratch[row, column]
                    scratch[row, column] = 0
                    share = inside * counted[row, column]
                    total += share if share > _SLIVER else 0.0
                    column += 1
                if total and code < pixels.shape[1]:
                    if is_weighted:
                        x, y = block_left + (first + column) / 2, block_top + row + 0.5
                        east = decay[0, 0] * x + decay[0, 1] * y + decay[0, 2]
                        north = decay[1, 0] * x + decay[1, 1] * y + decay[1, 2]
                        total *= np.exp(-min(np.sqrt(east**2 + north**2), _FARTHEST))
                    pixels[shape, code] += total


@kernel
def _plain_stretches(codes: NDArray[np.uint8], counted: Floats) -> NDArray[np.bool_]:
    """Whether each stretch of each row is all one class, and counts in full."""
    plain = np.empty((codes.shape[0], codes.shape[1] // _STRETCH_PX), np.bool_)
    for row, stretch in np.ndindex(plain.shape):
        first, odd = np.uint64(stretch * _STRETCH_PX), 0
        for offset in range(_STRETCH_PX):
            column = first + np.uint64(offset)
            odd += (codes[row, column] != codes[row, first]) | (counted[row, column] != 1)
        plain[row, stretch] = not odd
    return plain


@kernel
def _is_level(changes: Floats, row: int, first: int) -> bool:
    changed = 0
    for offset in range(_STRETCH_PX):
        changed += changes[row, np.uint64(first + offset)] != 0  # unsigned, so that it is vectorised
    return not changed
