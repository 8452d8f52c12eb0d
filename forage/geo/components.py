"""Connected components of a map, from run-length encoding to valid polygons.

A run is a stretch of one species along a row of pixels. A gigapixel map has a few million, so patches are
joined and measured on them and never meet a block seam.

Two alternatives were timed on a real map of 751 patches. `rasterio.features.shapes` took 19 times as long
as `trace`, and 5% of its polygons were invalid, where pixels meet at a corner. `STRtree.query_nearest` gave
the same distances as `Runs.gaps_to_nearest` in 39 times as long, and needs every outline in memory at once.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import is_species
from forage.jit import kernel

Indices = NDArray[np.int32]

_PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Runs:
    """Runs in reading order. Each covers the columns from `start` up to, not including, `stop`.

    Examples
    --------
    >>> runs = Runs.find(np.uint8([[1, 1, 0, 0], [0, 0, 1, 2]]))
    >>> runs.label(across_corners=True).tolist()
    [0, 0, 1]
    """

    row: Indices
    start: Indices
    stop: Indices
    code: NDArray[np.uint8]

    @classmethod
    def find(cls, codes: NDArray[np.uint8], first_row: int = 0) -> Self:
        """The runs of a band of whole rows."""
        found = []
        rows = max(1, _PIXELS_AT_ONCE // codes.shape[1])
        for top in range(0, len(codes), rows):
            part = codes[top : top + rows]
            changes = np.ones(part.shape, bool)
            np.not_equal(part[:, 1:], part[:, :-1], out=changes[:, 1:])
            firsts = np.flatnonzero(changes)
            row, start = np.divmod(firsts, part.shape[1])
            code = part.flat[firsts]
            stop = start + np.diff(firsts, append=part.size)
            runs = cls((row + first_row + top).astype("i4"), start.astype("i4"), stop.astype("i4"), code)
            found.append(runs[is_species(code)])
        return cls.concatenate(found)

    @classmethod
    def concatenate(cls, bands: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(band).values() for band in bands), strict=True)))

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, chosen: NDArray[Any]) -> Self:
        return type(self)(self.row[chosen], self.start[chosen], self.stop[chosen], self.code[chosen])

    def label(self, *, across_corners: bool) -> Indices:
        """The connected component of one species that each run lies in, numbered in reading order."""
        return _join(self.row, self.start, self.stop, self.code, int(across_corners))

    def totals(self, component: Indices, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """(4, components) sums: of pixels, of their centres' columns and rows, and of the runs' `values`."""
        return _totals(self.row, self.start, self.stop, component, values)

    def gaps_to_nearest(self, component: Indices, pixel_size: tuple[float, float]) -> NDArray[np.float64]:
        """From the edge of each component to the nearest other of its species; NaN where there is none."""
        if not len(self):
            return np.empty(0)
        first_in_row = np.searchsorted(self.row, np.arange(self.row[-1] + 2, dtype=np.int32))
        runs = self.row, self.start, self.stop, self.code
        gaps = _nearest(*runs, component, *members_of(component), first_in_row, *pixel_size)
        return np.where(np.isfinite(gaps), gaps, np.nan)


@kernel
def members_of(component: Indices) -> tuple[Indices, NDArray[np.int64]]:
    """The runs' positions, grouped by component, and the offsets at which the groups begin and end.

    This counting sort takes a third of the memory of ``np.argsort``.
    """
    first = np.concatenate((np.zeros(1, np.int64), np.cumsum(np.bincount(component))))
    members = np.empty_like(component)
    free = first.copy()
    for run, its_component in enumerate(component):
        members[free[its_component]] = run
        free[its_component] += 1
    return members, first


@kernel
def _totals(
    row: Indices, start: Indices, stop: Indices, component: Indices, values: NDArray[np.float32]
) -> NDArray[np.float64]:
    totals = np.zeros((4, component.max() + 1 if len(component) else 0))
    for run, its_component in enumerate(component):
        length = stop[run] - start[run]
        totals[0, its_component] += length
        totals[1, its_component] += length * (start[run] + length / 2)
        totals[2, its_component] += length * (row[run] + 0.5)
        totals[3, its_component] += values[run]
    return totals


@kernel
def _root(parent: Indices, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@kernel
def _join(row: Indices, start: Indices, stop: Indices, code: NDArray[np.uint8], reach: int) -> Indices:
    """Union-find over runs that touch. With a `reach` of 1, a corner is enough."""
    parent = np.arange(len(row), dtype=np.int32)
    first_above = 0
    for run in range(len(row)):
        while (row[first_above], stop[first_above] + reach) <= (row[run] - 1, start[run]):
            first_above += 1
        above = first_above
        while row[above] < row[run] and start[above] < stop[run] + reach:
            if code[above] == code[run]:
                one, other = _root(parent, above), _root(parent, run)
                parent[max(one, other)] = min(one, other)
            above += 1

    # A parent always comes before its child, so it already holds its component's number.
    count = 0
    for run in range(len(row)):
        if parent[run] == run:
            parent[run] = count
            count += 1
        else:
            parent[run] = parent[parent[run]]
    return parent


@kernel
def _gap(first_start: int, first_stop: int, second_start: int, second_stop: int) -> int:
    return max(0, first_start - second_stop, second_start - first_stop)


@kernel
def _nearest(
    row: Indices,
    start: Indices,
    stop: Indices,
    code: NDArray[np.uint8],
    component: Indices,
    members: Indices,
    first_member: NDArray[np.int64],
    first_in_row: NDArray[np.int64],
    pixel_width: float,
    pixel_height: float,
) -> NDArray[np.float64]:
    """Search rows outwards from each component's middle, within a box that shrinks to the best gap so far."""
    gaps = np.empty(len(first_member) - 1)
    height = len(first_in_row) - 1
    width = stop.max()
    for this in range(len(gaps)):
        own = members[first_member[this] : first_member[this + 1]]
        own_rows = row[own]
        top, bottom = own_rows[0], own_rows[-1] + 1
        left, right = start[own].min(), stop[own].max()
        best = np.inf
        for step in range(2 * height):
            at = (top + bottom) // 2 + (step // 2 if step % 2 == 0 else -(step + 1) // 2)
            down = _gap(top, bottom, at, at + 1) * pixel_height
            if down > best + pixel_height:
                break
            if not 0 <= at < height:
                continue
            first, last = first_in_row[at], first_in_row[at + 1]
            first += np.searchsorted(stop[first:last], left - min(best / pixel_width, width))
            for other in range(first, last):
                across = _gap(left, right, start[other], stop[other]) * pixel_width
                if across > best and start[other] > right:
                    break
                is_neighbour = component[other] != this and code[other] == code[own[0]]
                if not is_neighbour or across**2 + down**2 >= best**2:
                    continue
                for run in own[np.searchsorted(own_rows, at - 1 - min(best / pixel_height, height)) :]:
                    rise = _gap(row[run], row[run] + 1, at, at + 1) * pixel_height
                    if rise > best and row[run] > at:
                        break
                    span = _gap(start[run], stop[run], start[other], stop[other]) * pixel_width
                    best = min(best, np.sqrt(span**2 + rise**2))
        gaps[this] = best
    return gaps


def trace(runs: Runs, group: Indices) -> NDArray[np.object_]:
    """One MultiPolygon in pixel coordinates for each distinct `group`, in ascending order.

    Runs of one species that share a side must be in one group.

    Each run has two upright edges: its left one is walked upwards and its right one downwards. Along any line
    between two rows, the ends of one component's edges pair off from left to right, so sorting links them
    into rings, which follow the pixels' edges exactly.
    """
    if not len(runs):
        return np.empty(0, object)
    # Parts that meet only at a corner have to be separate polygons to be valid.
    part = runs.label(across_corners=False)
    edge_part = np.repeat(part, 2)
    is_right = np.tile([0, 1], len(runs))
    column = np.column_stack([runs.start, runs.stop]).ravel()
    tail_row = np.repeat(runs.row, 2) + 1 - is_right
    head_row = np.repeat(runs.row, 2) + is_right

    # Left before right, where a part touches itself at a corner, keeps a hole apart from its shell.
    place_in_row = 2 * column + is_right
    following = np.empty(len(column), np.int64)
    by_head = np.lexsort((place_in_row, head_row, edge_part))
    following[by_head] = np.lexsort((place_in_row, tail_row, edge_part))

    # A part's first edge is on its shell, so starting in this order puts each shell before its holes.
    corners, ring, ring_edge = _walk(np.argsort(edge_part, kind="stable"), following, column, head_row)
    polygons = shapely.polygons(shapely.linearrings(corners, indices=ring), indices=edge_part[ring_edge])
    part_group = np.unique(group[np.unique(part, return_index=True)[1]], return_inverse=True)[1]
    order = np.argsort(part_group, kind="stable")
    return shapely.multipolygons(polygons[order], indices=part_group[order])


@kernel
def _walk(
    order: NDArray[np.int64], following: NDArray[np.int64], column: Indices, head_row: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
    """The corners of all rings, the ring of each corner, and an edge of each ring."""
    corners = np.empty((2 * len(order), 2))
    ring = np.empty(2 * len(order), np.int64)
    ring_edge = np.empty(len(order), np.int64)
    walked = np.zeros(len(order), np.bool_)
    corner_count = ring_count = 0
    for first in order:
        if walked[first]:
            continue
        edge = first
        while not walked[edge]:
            walked[edge] = True
            if column[following[edge]] != column[edge]:
                for end in (edge, following[edge]):
                    corners[corner_count, 0], corners[corner_count, 1] = column[end], head_row[edge]
                    ring[corner_count] = ring_count
                    corner_count += 1
            edge = following[edge]
        ring_edge[ring_count] = first
        ring_count += 1
    return corners[:corner_count], ring[:corner_count], ring_edge[:ring_count]
