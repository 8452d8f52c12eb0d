"""Which pieces of a block the network is shown, given where the window model can't rule flowers out."""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.model.graph import STEP_PX

MARGIN_PX, SEAM_MARGIN_PX = 24, 96
"""The surroundings that the network sees beside a piece, and where the next tile's piece must join it."""
_REACH_CELLS = 1

Box = tuple[slice, slice]


def pieces(open_cells: NDArray[np.bool_], tile_cells: int, stride_px: int) -> Iterator[Box]:
    """Boxes of cells that don't overlap, and hold every open cell and its neighbours within its tile.

    Tiles are fixed on the mosaic, so the pieces don't depend on how it was cut into blocks.
    """
    margin = (2 * MARGIN_PX + STEP_PX) / stride_px
    for top in range(0, open_cells.shape[0], tile_cells):
        for left in range(0, open_cells.shape[1], tile_cells):
            tile = open_cells[top : top + tile_cells, left : left + tile_cells].astype(np.uint8)
            if tile.any():
                grown = cv2.dilate(tile, np.ones((2 * _REACH_CELLS + 1,) * 2, np.uint8))
                for x, y, width, height in _cover(grown, margin)[1]:
                    yield np.s_[top + y : top + y + height, left + x : left + x + width]


def in_pixels(cells: Box, stride_px: int) -> Box:
    rows, columns = (slice(part.start * stride_px, part.stop * stride_px) for part in cells)
    return rows, columns


def _cover(cells: NDArray, margin: float) -> tuple[float, list[tuple[int, int, int, int]]]:
    """The cells that the network would see, and the boxes. A box is cut at its widest gap if that pays."""
    x, y, width, height = cv2.boundingRect(cells)
    cost, boxes = (width + margin) * (height + margin), [(x, y, width, height)]
    gaps = [
        (gap, axis, start)
        for axis in (0, 1)
        for used in [np.flatnonzero(cells.any(axis=1 - axis))]
        for gap, start in zip(np.diff(used), used[1:], strict=True)
        if gap > 1
    ]
    if gaps:
        _, axis, start = max(gaps)
        before = np.indices(cells.shape)[axis] < start
        (first_cost, first), (second_cost, second) = (
            _cover(cells * before, margin),
            _cover(cells * ~before, margin),
        )
        if first_cost + second_cost < cost:
            return first_cost + second_cost, first + second
    return cost, boxes
