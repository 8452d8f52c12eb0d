"""Flooding a mask of any size, a chunk at a time."""

import zlib
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.imagery.grid import Grid, grown, overlap, paste, within

Mask = NDArray[np.bool_]
Seeds = tuple[Window, Mask]
"""Some of the pixels of a window."""

CHUNK_PX = 512


class SparseMask:
    """A mask kept as compressed chunks. Threads may set different chunks at once."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.chunks: dict[Window, bytes] = {}

    def __setitem__(self, chunk: Window, mask: Mask) -> None:
        if mask.any():
            self.chunks[chunk] = zlib.compress(np.packbits(mask).tobytes(), 1)

    def __getitem__(self, chunk: Window) -> Mask:
        if chunk not in self.chunks:
            return np.zeros((chunk.height, chunk.width), bool)
        bits = np.frombuffer(zlib.decompress(self.chunks[chunk]), np.uint8)
        return np.unpackbits(bits, count=chunk.height * chunk.width).view(bool).reshape(chunk.height, -1)

    def read(self, window: Window, fringe_px: int) -> Mask:
        """Any window of the mask, widened by `fringe_px`."""
        outer = grown(window, fringe_px, self.grid)
        mask = np.zeros((outer.height, outer.width), np.uint8)
        chunks = [chunk for chunk in self.grid.tiles_under(outer, CHUNK_PX) if chunk in self.chunks]
        for chunk in chunks:
            paste(self[chunk], chunk, mask, outer)
        if chunks and fringe_px:
            cv2.dilate(mask, np.ones((2 * fringe_px + 1,) * 2, np.uint8), dst=mask)
        return mask.view(bool)[within(window, outer)]


def flood(land: SparseMask, reached: Iterable[Seeds]) -> SparseMask:
    """The part of `land` that is connected to the seeds."""
    flooded = SparseMask(land.grid)
    pending: dict[Window, list[Seeds]] = {}
    while True:
        for window, seeds in reached:
            for chunk in land.grid.tiles_under(window, CHUNK_PX):
                part = chunk.intersection(window)
                if (its_seeds := seeds[within(part, window)]).any():
                    pending.setdefault(chunk, []).append((part, its_seeds))
        if not pending:
            return flooded
        chunk = next(iter(pending))
        reached = _flood_chunk(land, flooded, chunk, pending.pop(chunk))


def _flood_chunk(land: SparseMask, flooded: SparseMask, chunk: Window, reached: list[Seeds]) -> list[Seeds]:
    """Spread through one chunk, and return the pixels beside it that are newly touched."""
    before = flooded[chunk]
    state = land[chunk].view(np.uint8) + before  # 1 is dry land, and 2 flooded
    for window, seeds in reached:
        rows, cols = within(window, chunk)
        while len(dry := np.argwhere(seeds & (state[rows, cols] == 1))):
            cv2.floodFill(state, None, (cols.start + int(dry[0, 1]), rows.start + int(dry[0, 0])), (2,))
    after = state == 2
    if not (new := after > before).any():
        return []
    flooded[chunk] = after
    left, top, width, height = chunk.flatten()
    beside = [
        (Window(left, top - 1, width, 1), new[:1]),
        (Window(left, top + height, width, 1), new[-1:]),
        (Window(left - 1, top, 1, height), new[:, :1]),
        (Window(left + width, top, 1, height), new[:, -1:]),
    ]
    return [(line, seeds.copy()) for line, seeds in beside if overlap(line, land.grid.whole)]
