"""The undeclared collar: a flat colour that an export put around a mosaic, and in its holes, unmarked.

A collar is the flat colour that is connected to a long stretch of the picture's rim, or to a large square of
exactly that colour. Blown-out blooms and black shadows are connected to neither. It is traced once for the
whole picture, so it is the same whichever windows are read.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import Colour
from forage.geo.grid import Grid, grown, overlap, paste, within
from forage.raster.pixels import HeldPixels, Pixels, PixelSource, Read

Mask = NDArray[np.bool_]
Seeds = tuple[Window, Mask]
"""Some of the pixels of a window."""

CHUNK_PX = 512

_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_FLAT_LEVELS = 2
# JPEG ripples the collar beside the imagery, and smears it a little way in.
_LOSSY_FLAT_LEVELS = 8
_LOSSY_FRINGE_PX = 4
_PROBES_A_SIDE = 9
_PROBE_PX = 8
# The stretch of rim that proves a collar, along a side or around a corner, and the least that then joins it.
_SIDE_PX, _CORNER_PX, _JOINING_PX = 256, 64, 32
# The side of the square that proves a hole, within limits. It is looked for in cells.
_HOLE_M, _LEAST_HOLE_PX, _MOST_HOLE_PX, _CELL_PX = 1, 64, 256, 16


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


@dataclass(frozen=True, eq=False)
class WithoutCollar:
    """A source whose collar, if it has one, is no data."""

    source: PixelSource
    lossy: bool
    smeared_nodata: bool = False
    """The file declares a no-data value, which compression has left inexact beside the imagery."""
    threads: int = 1

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def by_rows(self) -> bool:
        return self.source.by_rows

    @cached_property
    def collars(self) -> list[SparseMask]:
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

    def _find(self, source: PixelSource) -> list[SparseMask]:
        with source.opened() as read:
            probes = [read(window) for window in _rim_probes(self.grid)]
            suspects = [rgb for rgb, valid in probes if self.smeared_nodata or valid.any()]
            colours = [
                colour
                for colour in (_BLACK, _WHITE)
                if any(_is_flat(rgb, colour, _FLAT_LEVELS).all() for rgb in suspects)
            ]
            # A drawing has flat colours too, but no grain anywhere.
            if (others := _other_fills(suspects)) and _has_grain(read, self.grid):
                colours += others
        levels = _LOSSY_FLAT_LEVELS if self.lossy else _FLAT_LEVELS
        return [_Tracer(source, colour, levels, self.threads).trace() for colour in colours]


def _spread(length: int) -> list[int]:
    return np.linspace(0, max(0, length - _PROBE_PX), _PROBES_A_SIDE, dtype=int).tolist()


def _rim_probes(grid: Grid) -> Iterator[Window]:
    """Short stretches of the rim, from the top down. Most pictures need no closer look than this."""
    width, height = min(_PROBE_PX, grid.width), min(_PROBE_PX, grid.height)
    yield from (Window(col, 0, width, 1) for col in _spread(grid.width))
    yield from (Window(col, row, 1, height) for row in _spread(grid.height) for col in (0, grid.width - 1))
    yield from (Window(col, grid.height - 1, width, 1) for col in _spread(grid.width))


def _other_fills(probes: Sequence[np.ndarray]) -> list[Colour]:
    """The exact greys and pure colours, such as magenta, that fill any probe. No ground has them."""
    colours = {tuple(rgb[:, 0, 0].tolist()) for rgb in probes if (rgb == rgb[:, :1, :1]).all()}
    return [colour for colour in sorted(colours) if _is_unnatural(colour)]


def _is_unnatural(colour: Colour) -> bool:
    if all(min(value, 255 - value) <= _FLAT_LEVELS for value in colour):
        return max(colour) - min(colour) > _FLAT_LEVELS  # or it is black or white
    return max(colour) == min(colour)


def _has_grain(read: Read, grid: Grid) -> bool:
    width = min(_PROBE_PX, grid.width)
    lines = (Window(col, row, width, 1) for row in _spread(grid.height) for col in _spread(grid.width))
    return any(np.diff(read(line).rgb).any(axis=0).all() for line in lines)


def _is_flat(rgb: np.ndarray, colour: Colour, levels: int) -> Mask:
    flat = np.ones(rgb.shape[1:], bool)
    for band, value in zip(rgb, colour, strict=True):
        low, high = max(0, value - levels), min(255, value + levels)
        flat &= band - np.uint8(low) <= high - low  # what is below wraps round
    return flat


class _Tracer:
    """Finds one colour's collar. Only if the rim proves that there is one is the inside decoded."""

    def __init__(self, source: PixelSource, colour: Colour, levels: int, threads: int) -> None:
        self.source, self.colour, self.levels, self.threads = source, colour, levels, threads
        self.grid = grid = source.grid
        self.rim_levels = _FLAT_LEVELS if colour in (_BLACK, _WHITE) else 0
        self.flat = SparseMask(grid)
        self.exact_cells = np.zeros((grid.height // _CELL_PX, grid.width // _CELL_PX), bool)
        width, height = grid.width, grid.height
        # Top, right, bottom and left, each with which of its pixels are flat.
        sides = (0, 0, width, 1), (width - 1, 0, 1, height), (0, height - 1, width, 1), (0, 0, 1, height)
        self.rim = [(Window(*side), np.zeros((side[3], side[2]), bool)) for side in sides]

    def trace(self) -> SparseMask:
        grid, side_px = self.grid, CHUNK_PX
        on_rim, inside = list[Window](), list[Window]()
        for window in grid.windows((side_px, grid.width if self.source.by_rows else side_px)):
            (on_rim if any(overlap(side, window) for side, _ in self.rim) else inside).append(window)
        self._survey(on_rim)
        if not self._keep_long_stretches():
            return SparseMask(grid)
        self._survey(inside)
        return flood(self.flat, [*self.rim, *self._holes()])

    def _survey(self, windows: list[Window]) -> None:
        threads = 1 if self.source.by_rows else self.threads

        def survey_share(share: int) -> None:
            with self.source.opened() as read:
                for window in windows[share::threads]:
                    rgb = read(window).rgb
                    for chunk in self.grid.tiles_under(window, CHUNK_PX):
                        self._note(chunk, rgb[:, *within(chunk, window)])

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(survey_share, range(threads)))

    def _note(self, chunk: Window, rgb: np.ndarray) -> None:
        self.flat[chunk] = flat = _is_flat(rgb, self.colour, self.levels)
        for side, on_rim in self.rim:
            if shared := overlap(side, chunk):
                line = rgb[:, *within(shared, chunk)]
                on_rim[within(shared, side)] = _is_flat(line, self.colour, self.rim_levels)
        if np.count_nonzero(flat) >= _CELL_PX**2:
            left, top, cols, rows = (length // _CELL_PX for length in chunk.flatten())
            exact = _is_flat(rgb[:, : rows * _CELL_PX, : cols * _CELL_PX], self.colour, 0)
            by_cell = np.all(np.all(exact.reshape(rows, _CELL_PX, cols, _CELL_PX), axis=1), axis=2)
            self.exact_cells[top : top + rows, left : left + cols] = by_cell

    def _keep_long_stretches(self) -> bool:
        """Clear the rim of all but the collar's stretches, and say whether there are any."""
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
        return bool(kept.any())

    def _holes(self) -> list[Seeds]:
        """A pixel or a few of everything that holds a large square of exactly the colour."""
        if not self.exact_cells.any():
            return []
        gsd_m = self.grid.gsd_m
        side_px = np.clip(_HOLE_M / gsd_m, _LEAST_HOLE_PX, _MOST_HOLE_PX) if gsd_m else _MOST_HOLE_PX
        square = np.ones((round(side_px / _CELL_PX),) * 2, np.uint8)
        centres = cv2.erode(self.exact_cells.view(np.uint8), square, borderValue=(0,)).view(bool)
        # Of centres that lie side by side, the first is enough.
        centres[1:, 1:] &= ~(centres[:-1, 1:] | centres[1:, :-1])
        places = (_CELL_PX * np.argwhere(centres)).tolist()
        return [(Window(col, row, 1, 1), np.ones((1, 1), bool)) for row, col in places]
