"""Undeclared no-data: the flat colour with which an export filled a mosaic's collar, notches and holes.

A fill is a connected region of one colour that is large, or that runs along the picture's rim. Blown-out
blooms and black shadows are neither. It is found in the pixels that are being read anyway. More are decoded
only to follow a region that leaves the window before it has shown what it is.
"""

import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import Colour
from forage.geo.grid import Grid, overlap, shape_of, within
from forage.jit import kernel
from forage.raster.pixels import ROW_MULTIPLE_PX, TILE_MULTIPLE_PX, Pixels, PixelSource, Read

Mask = NDArray[np.bool_]
Region = tuple[Window, int]
"""A chunk, and the label of a connected region in it."""

CHUNK_PX = TILE_MULTIPLE_PX

_BLACK = (0, 0, 0)
_FLAT_LEVELS = 2
# JPEG ripples a fill beside the imagery, and smears it a little way in.
_LOSSY_FLAT_LEVELS = 8
_LOSSY_FRINGE_PX = 4
# The area that proves a fill is that of a square of this side, within limits, counted in cells of one colour.
_PROOF_M = 1
_LEAST_PROOF_PX = 64
_MOST_PROOF_PX = 256
_CELL_PX = 16
# So does this much of the rim. A colour that goes round a corner is the collar's, and then less will do.
_RIM_PX = 256
_CORNER_PX = 64
_COLLAR_RIM_PX = 32
# Only a colour that runs on unchanged for this far is looked into, along rows this far apart.
_RUN_PX = 64
_RUN_STEP_PX = 8
_SCANNED_EVERY_PX = 32
_GRAIN_PROBES_A_SIDE = 9
_GRAIN_PROBE_PX = 8


@dataclass(frozen=True, eq=False)
class WithoutFill:
    """A source in which fills are no data.

    Attributes
    ----------
    lossy
        Whether compression has blurred the values.
    declared
        Whether the file marks no-data itself, which makes an unmarked fill unlikely.
    smeared_nodata
        Whether it does so by a value, which compression has left inexact beside the imagery.
    sequential
        Whether it can only be decoded from the top down, as JPEG and PNG.
    """

    source: PixelSource
    lossy: bool = False
    declared: bool = False
    smeared_nodata: bool = False
    sequential: bool = False
    _facts: dict[str, Any] = field(default_factory=dict, init=False, repr=False)
    _chunks: dict[tuple[Colour, Window], "_Chunk"] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_chunks": {}}

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @property
    def by_rows(self) -> bool:
        return self.source.by_rows

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with ExitStack() as stack:
            read = stack.enter_context(self.source.opened())

            @cache
            def other_reader() -> Read:
                """Looking ahead with a sequential file's only reader would send it back to the top."""
                return stack.enter_context(self.source.opened()) if self.sequential else read

            yield lambda window: _Search(self, window, read(window), other_reader).without_fills()


class _Chunk(NamedTuple):
    """What is kept of one colour in one chunk: little enough for a gigapixel of them to fit in memory."""

    packed: bytes
    """Which pixels have about the colour. Empty if none has."""
    cells: NDArray[np.int32]
    """The first pixel of each cell that has exactly the colour, as an index into the flattened chunk."""
    rim: NDArray[np.int32]
    """Likewise, its pixels on the picture's rim."""


class _Regions(NamedTuple):
    """A chunk's connected regions of one colour. Label 0 is all other pixels."""

    labels: NDArray[np.int32]
    evidence: NDArray[np.int64]
    """(labels, 2): each one's exact cells, and its pixels on the picture's rim."""


class _Search:
    """The search for fills in one window that has just been decoded."""

    def __init__(
        self, owner: WithoutFill, window: Window, pixels: Pixels, reader: Callable[[], Read]
    ) -> None:
        self.owner = owner
        self.grid = owner.grid
        self.window = window
        self.pixels = pixels
        self.reader = reader
        self.chunk_shape = (min(ROW_MULTIPLE_PX, CHUNK_PX) if owner.by_rows else CHUNK_PX), CHUNK_PX

    def without_fills(self) -> Pixels:
        collars = self._fact(self._collar_colours)
        rgb, valid = self.pixels
        found = self._run_colours(rgb[:, ::_SCANNED_EVERY_PX], valid[::_SCANNED_EVERY_PX])
        edges = (within(edge, self.window) for edge in _edges(self.window))
        at_edges = collars.union(*(self._run_colours(rgb[:, *edge], valid[edge]) for edge in edges))
        can_leave = self.window != self.grid.whole
        for colour in sorted(at_edges | found):
            fill = _Fill(
                self, colour, is_collar=colour in collars, may_leave=can_leave and colour in at_edges
            )
            if (fill.may_leave or fill.is_plentiful()) and self._may_be_fill(colour):
                fill.remove()
        return self.pixels

    def read(self, window: Window) -> Pixels:
        """Any window. What has just been decoded isn't decoded again."""
        if overlap(window, self.window) != window:
            return self.reader()(window)
        part = within(window, self.window)
        return Pixels(self.pixels.rgb[:, *part], self.pixels.valid[part])

    def has_grain(self) -> bool:
        """Whether this is a photo. A drawing has flat colours too, but no grain anywhere."""
        return bool(self._fact(self._find_grain))

    def _fact(self, find: Callable[[], Any]) -> Any:
        """Something about the whole picture, which is found only once."""
        facts = self.owner._facts
        if find.__name__ not in facts:
            facts[find.__name__] = find()
        return facts[find.__name__]

    def _may_be_fill(self, colour: Colour) -> bool:
        if _is_black_or_white(colour):
            return True
        # Lossy compression makes calm water as flat as any fill.
        return (_is_artificial(colour) or not self.owner.lossy) and self.has_grain()

    def _find_grain(self) -> bool:
        width = min(_GRAIN_PROBE_PX, self.grid.width)
        rows = np.linspace(0, self.grid.height - 1, _GRAIN_PROBES_A_SIDE, dtype=int).tolist()
        columns = np.linspace(0, self.grid.width - width, _GRAIN_PROBES_A_SIDE, dtype=int).tolist()
        lines = (self.read(Window(column, row, width, 1)).rgb for row in rows for column in columns)
        return any(np.diff(line).any(axis=0).all() for line in lines)

    def _collar_colours(self) -> set[Colour]:
        """The artificial colours that go round a corner of the picture."""
        width, height = min(_CORNER_PX, self.grid.width), min(_CORNER_PX, self.grid.height)
        right, bottom = self.grid.width - 1, self.grid.height - 1
        colours = set()
        for row, column in ((0, 0), (0, right), (bottom, 0), (bottom, right)):
            down = self.read(Window(column, min(row, bottom + 1 - height), 1, height))
            across = self.read(Window(min(column, right + 1 - width), row, width, 1))
            # Both lines run away from the corner.
            lines = down.rgb[:, :: -1 if row else 1, 0], across.rgb[:, 0, :: -1 if column else 1]
            colour = tuple(lines[0][:, 0].tolist())
            flat = [_is_flat(line[:, None], colour, _FLAT_LEVELS)[0] for line in lines]
            length = sum(int(np.logical_and.accumulate(line).sum()) for line in flat)
            is_marked = not (self.owner.smeared_nodata or across.valid[0, -1 if column else 0])
            if length >= _CORNER_PX and _is_artificial(colour) and not is_marked:
                colours.add(colour)
        return colours

    def _run_colours(self, rgb: np.ndarray, valid: Mask) -> set[Colour]:
        """The colours that run on unchanged for long, along some rows or down a single column."""
        if rgb.shape[2] == 1:
            rgb, valid = rgb.swapaxes(1, 2), valid.T
        runs = _runs(
            np.ascontiguousarray(rgb[:, :, ::_RUN_STEP_PX]),
            valid[:, ::_RUN_STEP_PX] | self.owner.smeared_nodata,
        )
        longest = dict(runs[np.argsort(runs[:, 1])].tolist())
        lengths = {(code >> 16, code >> 8 & 255, code & 255): steps for code, steps in longest.items()}
        return {
            colour
            for colour, steps in lengths.items()
            if steps * _RUN_STEP_PX >= self._telling_run_px(colour)
        }

    def _telling_run_px(self, colour: Colour) -> int:
        """The likelier a colour is to be a fill's, the smaller the tip of it that is noticed."""
        if self.owner.declared or not _is_artificial(colour):
            return _RUN_PX
        return _RUN_PX // (4 if colour == _BLACK else 2)


class _Fill:
    """One colour's regions in a window, followed from chunk to chunk until each has shown what it is."""

    def __init__(self, search: _Search, colour: Colour, *, is_collar: bool, may_leave: bool) -> None:
        self.search = search
        self.owner = search.owner
        self.grid = search.grid
        self.colour = colour
        self.is_collar = is_collar
        self.may_leave = may_leave
        self.levels = _LOSSY_FLAT_LEVELS if self.owner.lossy else _FLAT_LEVELS
        if not _is_artificial(colour):
            self.levels = 0
        self.verdicts: dict[Region, bool] = {}
        self.regions = lru_cache(maxsize=12)(self._regions)

    def is_plentiful(self) -> bool:
        """Whether the window has enough of the colour for a fill, at a glance."""
        window = self.search.window
        rgb = self.search.pixels.rgb
        cells = np.count_nonzero(_is_flat(rgb[:, ::_CELL_PX, ::_CELL_PX], self.colour, 0))
        rim_px = sum(np.count_nonzero(on_rim) for _, on_rim in self._on_rim(window, rgb))
        return bool((np.array([cells, rim_px]) >= self._proof).any())

    def remove(self) -> None:
        window = self.search.window
        rgb, valid = self.search.pixels
        for chunk in self.grid.tiles_under(window, self.search.chunk_shape):
            part = chunk.intersection(window)
            here = within(part, window)
            # A lossy fill's fringe may reach in from the rest of the chunk.
            if part != chunk and not self.owner.lossy and not self._is_flat(rgb[:, *here]).any():
                continue
            if (mask := self._mask(chunk)) is not None:
                valid[here] &= ~mask[within(part, chunk)]
        self.regions.cache_clear()

    @cached_property
    def _proof(self) -> NDArray[np.float64]:
        """How much of either kind of evidence proves a fill."""
        if not _is_artificial(self.colour):
            return np.array([(_MOST_PROOF_PX / _CELL_PX) ** 2, np.inf])
        gsd_m = self.grid.gsd_m
        side_px = np.clip(_PROOF_M / gsd_m, _LEAST_PROOF_PX, _MOST_PROOF_PX) if gsd_m else _MOST_PROOF_PX
        rim_px = min(_COLLAR_RIM_PX if self.is_collar else _RIM_PX, max(1, min(self.grid.shape) // 2))
        return np.array([round(side_px / _CELL_PX) ** 2, rim_px], np.float64)

    def _is_proof(self, evidence: np.ndarray) -> Mask:
        is_large, is_on_rim = np.moveaxis(evidence >= self._proof, -1, 0)
        if (is_large & ~is_on_rim).any() and not (self.is_collar or self.search.has_grain()):
            return np.asarray(is_on_rim)
        return np.asarray(is_large | is_on_rim)

    def _mask(self, chunk: Window) -> Mask | None:
        if not self._chunk(chunk).packed:
            return None
        labels, evidence = self.regions(chunk)
        is_fill = self._is_proof(evidence)
        on_edge = np.unique(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]))
        for label in on_edge[on_edge > 0].tolist():
            is_fill[label] = is_fill[label] or self._follow((chunk, label))
        if not is_fill.any():
            return None
        mask: Mask = labels > 0 if is_fill[1:].all() else is_fill[labels]
        if self.owner.lossy:
            square = np.ones((2 * _LOSSY_FRINGE_PX + 1,) * 2, np.uint8)
            return np.asarray(cv2.dilate(mask.view(np.uint8), square)).view(bool)
        return mask

    def _follow(self, start: Region) -> bool:
        """Add up the evidence of all that is connected to a region, until it is enough or runs out."""
        seen = set()
        total = np.zeros(2, np.int64)
        is_fill = False
        for region in self._connected(start):
            if region in self.verdicts:
                is_fill = self.verdicts[region]
                break
            seen.add(region)
            chunk, label = region
            total += self.regions(chunk).evidence[label]
            if is_fill := bool(self._is_proof(total)):
                break
        self.verdicts |= dict.fromkeys(seen, is_fill)
        return is_fill

    def _connected(self, start: Region) -> Iterator[Region]:
        """All that lie in the window come before any that has to be decoded."""
        seen = {start}
        crossings: deque[tuple[Window, Any, Mask]] = deque()

        def reach(region: Region) -> Region:
            for crossing in self._crossings(region):
                is_near = overlap(crossing[0], self.search.window)
                (crossings.appendleft if is_near else crossings.append)(crossing)
            return region

        yield reach(start)
        while crossings:
            other, side, touched = crossings.popleft()
            if not self._chunk(other).packed:
                continue
            for label in np.unique(self.regions(other).labels[side][touched]).tolist():
                if label and (region := (other, label)) not in seen:
                    seen.add(region)
                    yield reach(region)

    def _crossings(self, region: Region) -> list[tuple[Window, Any, Mask]]:
        """Each chunk that a region touches, that chunk's facing side, and where along it they touch."""
        chunk, label = region
        labels = self.regions(chunk).labels
        top, bottom, left, right = np.s_[0, :], np.s_[-1, :], np.s_[:, 0], np.s_[:, -1]
        sides: list[tuple[Any, Any, Window]] = [
            (top, bottom, Window(chunk.col_off, chunk.row_off - 1, 1, 1)),
            (bottom, top, Window(chunk.col_off, chunk.row_off + chunk.height, 1, 1)),
            (left, right, Window(chunk.col_off - 1, chunk.row_off, 1, 1)),
            (right, left, Window(chunk.col_off + chunk.width, chunk.row_off, 1, 1)),
        ]
        crossings = []
        for own_side, facing_side, beyond in sides:
            if overlap(beyond, self.grid.whole) and (touched := labels[own_side] == label).any():
                other = next(self.grid.tiles_under(beyond, self.search.chunk_shape))
                if self.may_leave or overlap(other, self.search.window):
                    crossings.append((other, facing_side, touched))
        return crossings

    def _regions(self, chunk: Window) -> _Regions:
        packed, cells, rim = self._chunk(chunk)
        bits = np.frombuffer(zlib.decompress(packed), np.uint8)
        flat = np.unpackbits(bits, count=chunk.height * chunk.width).reshape(shape_of(chunk))
        count, found = cv2.connectedComponents(flat, connectivity=4)
        labels = np.asarray(found, np.int32)
        evidence = [np.bincount(labels.ravel()[places], minlength=count) for places in (cells, rim)]
        return _Regions(labels, np.column_stack(evidence))

    def _chunk(self, chunk: Window) -> _Chunk:
        known = self.owner._chunks
        if (self.colour, chunk) not in known:
            for window in self._to_decode_for(chunk):
                rgb = self.search.read(window).rgb
                for each in self.grid.tiles_under(window, self.search.chunk_shape):
                    known[self.colour, each] = self._summary(each, rgb[:, *within(each, window)])
        return known[self.colour, chunk]

    def _to_decode_for(self, chunk: Window) -> list[Window]:
        """Whatever is decoded along with a chunk is summed up with it, so that it is never decoded again."""
        if not self.owner.by_rows or overlap(chunk, self.search.window) == chunk:
            return [chunk]
        top = 0 if self.owner.sequential else chunk.row_off
        column = Window(chunk.col_off, top, 1, chunk.row_off + 1 - top)
        return [
            Window(0, each.row_off, self.grid.width, each.height)
            for each in self.grid.tiles_under(column, self.search.chunk_shape)
            if (self.colour, each) not in self.owner._chunks
        ] or [chunk]

    def _summary(self, chunk: Window, rgb: np.ndarray) -> _Chunk:
        flat = self._is_flat(rgb)
        if not flat.any():
            return _NOTHING
        rows, columns = chunk.height // _CELL_PX, chunk.width // _CELL_PX
        cells = np.zeros((rows, columns), bool)
        if np.count_nonzero(flat) >= _CELL_PX**2:
            exact = _is_flat(rgb[:, : rows * _CELL_PX, : columns * _CELL_PX], self.colour, 0)
            cells[:] = np.all(np.all(exact.reshape(rows, _CELL_PX, columns, _CELL_PX), axis=1), axis=2)
        cell_rows, cell_columns = np.nonzero(cells)
        on_rim = np.zeros(flat.shape, bool)
        for part, is_flat in self._on_rim(chunk, rgb):
            on_rim[part] = is_flat
        return _Chunk(
            zlib.compress(np.packbits(flat).tobytes(), 1),
            (_CELL_PX * (cell_rows * chunk.width + cell_columns)).astype(np.int32),
            np.flatnonzero(on_rim).astype(np.int32),
        )

    def _on_rim(self, window: Window, rgb: np.ndarray) -> Iterator[tuple[tuple[slice, slice], Mask]]:
        """The window's lines on the picture's rim, and which of their pixels have the colour."""
        for side in _edges(self.grid.whole):
            if shared := overlap(side, window):
                part = within(shared, window)
                yield part, _is_flat(rgb[:, *part], self.colour, min(self.levels, _FLAT_LEVELS))

    def _is_flat(self, rgb: np.ndarray) -> Mask:
        return _is_flat(rgb, self.colour, self.levels)


_NOTHING = _Chunk(b"", np.zeros(0, np.int32), np.zeros(0, np.int32))


@kernel
def _runs(rgb: NDArray, valid: NDArray) -> NDArray:
    """(runs, 2) each colour that goes on for at least two steps along a row, as one number, and its steps."""
    runs = np.empty((valid.size // 3, 2), np.int32)
    count = 0
    for y in range(len(valid)):
        last, steps = -1, 0
        for x in range(valid.shape[1]):
            code = int(rgb[0, y, x]) << 16 | int(rgb[1, y, x]) << 8 | int(rgb[2, y, x])
            steps = steps + 1 if valid[y, x] and code == last else 0
            last = code if valid[y, x] else -1
            count += steps == 2
            if steps >= 2:
                runs[count - 1, 0], runs[count - 1, 1] = code, steps
    return runs[:count]


def _edges(window: Window) -> list[Window]:
    """Its top, bottom, left and right lines of pixels."""
    left, top, width, height = window.flatten()
    rows = [Window(left, row, width, 1) for row in (top, top + height - 1)]
    return rows + [Window(column, top, 1, height) for column in (left, left + width - 1)]


def _is_black_or_white(colour: Colour) -> bool:
    return max(colour) <= _FLAT_LEVELS or min(colour) >= 255 - _FLAT_LEVELS


def _is_artificial(colour: Colour) -> bool:
    """Whether it is black, white, an exact grey, or a pure colour such as magenta."""
    return max(colour) == min(colour) or all(min(value, 255 - value) <= _FLAT_LEVELS for value in colour)


def _is_flat(rgb: np.ndarray, colour: Colour, levels: int) -> Mask:
    flat = np.ones(rgb.shape[1:], bool)
    for band, value in zip(rgb, colour, strict=True):
        low, high = max(0, value - levels), min(255, value + levels)
        flat &= band - np.uint8(low) <= high - low  # what is below wraps round
    return flat
