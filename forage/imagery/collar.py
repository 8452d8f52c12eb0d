"""The undeclared collar: flat white or black that an export put around a mosaic without marking it.

A collar is the flat colour that is connected to a long stretch of the picture's rim. White blooms and black
shadows inside the picture aren't connected to it, however flat they are. It is traced once for the whole
picture, so it is the same whichever windows are read.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.imagery.grid import Grid, grown, overlap, paste, within
from forage.imagery.pixels import HeldPixels, Pixels, Read, Source

Mask = NDArray[np.bool_]
Line = tuple[Window, Mask]
"""Some of the pixels of a window that is one pixel thick."""

_BLACK, _WHITE = 0, 255
_FLAT_LEVELS = 2
# JPEG ripples the collar beside the imagery, and smears it a little way in.
_LOSSY_FLAT_LEVELS = 8
_LOSSY_FRINGE_PX = 4
_PROBES_A_SIDE = 9
_PROBE_PX = 8
# The stretch of rim that proves a collar, along a side or around a corner, and the least that then joins it.
_SIDE_PX, _CORNER_PX, _JOINING_PX = 256, 64, 32
_CHUNK_PX = 512


@dataclass(frozen=True, eq=False)
class WithoutCollar:
    """A source whose collar, if it has one, is no data."""

    source: Source
    lossy: bool
    smeared_nodata: bool = False
    """The file declares a no-data value, which compression has left inexact beside the imagery."""

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def by_rows(self) -> bool:
        return self.source.by_rows

    @cached_property
    def collars(self) -> list["_SparseMask"]:
        return self._find(self.source)

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            yield partial(self._read, read)

    def _read(self, read: Read, window: Window) -> Pixels:
        pixels = read(window)
        # A photo that was just decoded whole needn't be decoded again to look at its rim.
        whole = window == self.grid.whole
        for collar in self._find(HeldPixels(self.grid, window, pixels)) if whole else self.collars:
            pixels.valid[collar.read(window, _LOSSY_FRINGE_PX if self.lossy else 0)] = False
        return pixels

    def _find(self, source: Source) -> list["_SparseMask"]:
        with source.opened() as read:
            probes = [read(window) for window in _probes(self.grid)]
            suspects = [rgb for rgb, valid in probes if self.smeared_nodata or valid.any()]
            levels = _LOSSY_FLAT_LEVELS if self.lossy else _FLAT_LEVELS
            return [
                _Tracer(self.grid, read, colour, levels).trace(source.by_rows)
                for colour in (_BLACK, _WHITE)
                if any(_is_flat(rgb, colour, _FLAT_LEVELS).all() for rgb in suspects)
            ]


def _probes(grid: Grid) -> Iterator[Window]:
    """Short stretches of the rim, from the top down. Most pictures need no closer look than this."""
    width, height = min(_PROBE_PX, grid.width), min(_PROBE_PX, grid.height)
    cols = np.linspace(0, grid.width - width, _PROBES_A_SIDE, dtype=int).tolist()
    rows = np.linspace(0, grid.height - height, _PROBES_A_SIDE, dtype=int).tolist()
    yield from (Window(col, 0, width, 1) for col in cols)
    yield from (Window(col, row, 1, height) for row in rows for col in (0, grid.width - 1))
    yield from (Window(col, grid.height - 1, width, 1) for col in cols)


def _is_flat(rgb: np.ndarray, colour: int, levels: int) -> Mask:
    return rgb.max(axis=0) <= levels if colour == _BLACK else rgb.min(axis=0) >= _WHITE - levels


class _SparseMask:
    """A mask of any size, kept as compressed chunks."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.chunks: dict[Window, bytes] = {}

    def __setitem__(self, chunk: Window, mask: Mask) -> None:
        self.chunks[chunk] = zlib.compress(np.packbits(mask).tobytes(), 1)

    def __getitem__(self, chunk: Window) -> Mask:
        if chunk not in self.chunks:
            return np.zeros((chunk.height, chunk.width), bool)
        bits = np.frombuffer(zlib.decompress(self.chunks[chunk]), np.uint8)
        return np.unpackbits(bits, count=chunk.height * chunk.width).view(bool).reshape(chunk.height, -1)

    def read(self, window: Window, fringe_px: int) -> Mask:
        import cv2

        outer = grown(window, fringe_px, self.grid)
        mask = np.zeros((outer.height, outer.width), np.uint8)
        chunks = [chunk for chunk in self.grid.tiles_under(outer, _CHUNK_PX) if chunk in self.chunks]
        for chunk in chunks:
            paste(self[chunk], chunk, mask, outer)
        if chunks and fringe_px:
            cv2.dilate(mask, np.ones((2 * fringe_px + 1,) * 2, np.uint8), dst=mask)
        return mask.view(bool)[within(window, outer)]


class _Tracer:
    """Floods one colour inwards from the rim, decoding only the chunks that the flood reaches."""

    def __init__(self, grid: Grid, read: Read, colour: int, levels: int) -> None:
        self.grid, self.read, self.colour, self.levels = grid, read, colour, levels
        self.flat, self.collar = _SparseMask(grid), _SparseMask(grid)
        width, height = grid.width, grid.height
        # Top, right, bottom and left, each with which of its pixels are exactly flat.
        sides = (0, 0, width, 1), (width - 1, 0, 1, height), (0, height - 1, width, 1), (0, 0, 1, height)
        self.rim = [(Window(*side), np.zeros((side[3], side[2]), bool)) for side in sides]

    def trace(self, by_rows: bool) -> _SparseMask:
        on_rim = {chunk: None for side, _ in self.rim for chunk in self.grid.tiles_under(side, _CHUNK_PX)}
        for window in self.grid.windows((_CHUNK_PX, self.grid.width)) if by_rows else on_rim:
            self._survey(window)
        self._keep_long_stretches()
        pending: dict[Window, list[Line]] = {}
        reached = self.rim
        while True:
            for line, flooded in reached:
                for chunk in self.grid.tiles_under(line, _CHUNK_PX):
                    part = chunk.intersection(line)
                    if (seeds := flooded[within(part, line)]).any():
                        pending.setdefault(chunk, []).append((part, seeds))
            if not pending:
                return self.collar
            chunk = next(iter(pending))
            reached = self._flood(chunk, pending.pop(chunk))

    def _survey(self, window: Window) -> None:
        rgb = self.read(window).rgb
        for chunk in self.grid.tiles_under(window, _CHUNK_PX):
            self.flat[chunk] = _is_flat(rgb[:, *within(chunk, window)], self.colour, self.levels)
        for side, flat in self.rim:
            if shared := overlap(side, window):
                line = rgb[:, *within(shared, window)]
                flat[within(shared, side)] = _is_flat(line, self.colour, _FLAT_LEVELS)

    def _keep_long_stretches(self) -> None:
        top, right, bottom, left = (flat.reshape(-1) for _, flat in self.rim)
        clockwise = [top, right, bottom[::-1], left[::-1]]
        ring = np.concatenate(clockwise)
        corners = np.cumsum([0, *map(len, clockwise)])
        stretch = np.cumsum(~ring)
        stretch[stretch == stretch[-1]] = 0  # the last stretch runs on into the first
        length = np.bincount(stretch, ring)[stretch] * ring
        half_side = min(self.grid.shape) // 2
        proven = length.max() >= min(_SIDE_PX, half_side) or length[corners[:4]].max() >= _CORNER_PX
        kept = ring & proven & (length >= min(_JOINING_PX, half_side))
        for side, part in zip(clockwise, np.split(kept, corners[1:4]), strict=True):
            side[:] = part

    def _flood(self, chunk: Window, seeds: list[Line]) -> list[Line]:
        """Spread the collar through one chunk, and return the pixels beside it that are newly touched."""
        import cv2

        if chunk not in self.flat.chunks:
            self._survey(chunk)
        before = self.collar[chunk]
        state = self.flat[chunk].view(np.uint8) + before  # 0 imagery, 1 flat, 2 collar
        for line, flooded in seeds:
            rows, cols = within(line, chunk)
            while len(dry := np.argwhere(flooded & (state[rows, cols] == 1))):
                cv2.floodFill(state, None, (cols.start + int(dry[0, 1]), rows.start + int(dry[0, 0])), (2,))
        after = state == 2
        if not (new := after > before).any():
            return []
        self.collar[chunk] = after
        left, top, width, height = chunk.flatten()
        beside = [
            (Window(left, top - 1, width, 1), new[:1]),
            (Window(left, top + height, width, 1), new[-1:]),
            (Window(left - 1, top, 1, height), new[:, :1]),
            (Window(left + width, top, 1, height), new[:, -1:]),
        ]
        return [(line, flooded.copy()) for line, flooded in beside if overlap(line, self.grid.whole)]
