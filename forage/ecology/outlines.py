"""From runs to valid polygons that follow the pixels' edges exactly.

Each run has two upright edges: its left one is walked upwards and its right one downwards. Along any line
between two rows, the ends of one piece's edges pair off from left to right, so sorting links them into rings.
"""

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.compiled import kernel
from forage.ecology.runs import Indices, Runs


def trace(runs: Runs, group: Indices) -> NDArray[np.object_]:
    """One MultiPolygon in pixel coordinates for each distinct `group`, in ascending order.

    Runs of one species that share a side must be in one group.
    """
    if not len(runs):
        return np.empty(0, object)
    # Parts that meet only at a corner have to be separate polygons to be valid.
    part = runs.pieces(across_corners=False)
    edge_part = np.repeat(part, 2)
    is_right = np.tile([0, 1], len(runs))
    column = np.column_stack([runs.start, runs.stop]).ravel()
    tail_row = np.repeat(runs.row, 2) + 1 - is_right
    head_row = np.repeat(runs.row, 2) + is_right

    # Left before right, where a part touches itself at a corner, keeps a hole apart from its shell.
    place_in_row = 2 * column + is_right
    following = np.empty(len(column), np.int64)
    following[np.lexsort((place_in_row, head_row, edge_part))] = np.lexsort(
        (place_in_row, tail_row, edge_part)
    )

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
    corners, ring = np.empty((2 * len(order), 2)), np.empty(2 * len(order), np.int64)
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
