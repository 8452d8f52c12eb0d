"""Pixels, their sources, and reading overlapping windows while decoding each pixel once."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import Colour
from forage.geo.grid import Grid, overlap, paste, within

TILE_MULTIPLE_PX = 512
"""A multiple of any usual tile's side: reads that are cut here decode no tile twice."""
ROW_MULTIPLE_PX = 128
"""Likewise for what is decoded a whole row at a time, where even a few rows may be many pixels."""

_BAND_PX = 2**21


class Pixels(NamedTuple):
    """A C-contiguous (3, height, width) picture, and where it holds imagery. Other colours mean nothing."""

    rgb: NDArray[np.uint8]
    valid: NDArray[np.bool_]

    @classmethod
    def blank(cls, window: Window) -> "Pixels":
        shape = window.height, window.width
        return cls(np.zeros((3, *shape), np.uint8), np.zeros(shape, bool))

    @classmethod
    def unset(cls, window: Window) -> "Pixels":
        """For a caller that fills every pixel."""
        shape = window.height, window.width
        return cls(np.empty((3, *shape), np.uint8), np.empty(shape, bool))

    def shown(self, background: Colour) -> NDArray[np.uint8]:
        """(height, width, 3), with `background` where there is no imagery."""
        image = np.asarray(cv2.merge(list(self.rgb)), np.uint8)
        if not self.valid.all():
            image[~self.valid] = background
        return image

    def paste_into(self, own_window: Window, target: "Pixels", target_window: Window) -> None:
        paste(self.rgb, own_window, target.rgb, target_window)
        paste(self.valid, own_window, target.valid, target_window)


Read = Callable[[Window], Pixels]
"""Reads a window that lies inside the grid, into arrays that the caller then owns."""


class PixelSource(Protocol):
    """A picklable recipe for pixels. It holds no handle, so threads can share it."""

    @property
    def grid(self) -> Grid: ...

    @property
    def by_rows(self) -> bool:
        """Whether reading part of a row costs as much as all of it, as in strips, JPEG and PNG."""

    def opened(self) -> AbstractContextManager[Read]:
        """A reader for one thread."""


@dataclass(frozen=True, eq=False)
class HeldPixels:
    """One window of a grid, in memory."""

    grid: Grid
    window: Window
    pixels: Pixels
    lent: bool = False
    """Whether its one reader may have the arrays themselves, which saves a copy."""
    by_rows = False

    def opened(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _read(self, window: Window) -> Pixels:
        if self.lent and window == self.window:
            return self.pixels
        rows, cols = within(window, self.window)
        return Pixels(self.pixels.rgb[:, rows, cols].copy(), self.pixels.valid[rows, cols].copy())


class SharedSeams:
    """For tiled files: threads read their own windows, and leave what others also need for them.

    It is sent to another process as the plain source, since there is nothing to share there.
    """

    by_rows = False

    def __init__(self, source: PixelSource, windows: Sequence[Window]) -> None:
        self.source = source
        self.grid = source.grid
        # Cutting on both sides of each window's edge keeps the shared sections narrow.
        edges = {edge for window in windows for edge in (window.col_off, window.col_off + window.width)}
        cuts = {(edge // TILE_MULTIPLE_PX + side) * TILE_MULTIPLE_PX for edge in edges for side in (0, 1)}
        self._cuts = sorted({min(cut, self.grid.width) for cut in cuts})
        self._wanted_px: Counter[Window] = Counter()
        for window in windows:
            for section, part in self._sections(window):
                self._wanted_px[section] += part.width * part.height
        self._locks = {section: threading.Lock() for section in self._wanted_px}
        self._held: dict[Window, Pixels] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self.source,)

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            yield partial(self._read, read)

    def _read(self, read: Read, window: Window) -> Pixels:
        result = Pixels.unset(window)
        for section, part in self._sections(window):
            with self._locks[section]:
                pixels = self._held.pop(section, None) or read(section)
                self._wanted_px[section] -= part.width * part.height
                if self._wanted_px[section] > 0:
                    self._held[section] = pixels
            pixels.paste_into(section, result, window)
        return result

    def _sections(self, window: Window) -> Iterator[tuple[Window, Window]]:
        """The sections that a window needs, each with the part that it needs."""
        for band in self.grid.tiles_under(window, (TILE_MULTIPLE_PX, self.grid.width)):
            for left, right in pairwise(self._cuts):
                section = Window(left, band.row_off, right - left, band.height)
                if part := overlap(section, window):
                    yield section, part


def _itself(source: PixelSource) -> PixelSource:
    return source


def stream_rows(source: PixelSource, windows: Sequence[Window]) -> Iterator[Pixels]:
    """For strips, JPEG and PNG: decode from the top down, dealing each band out to a row of windows."""
    rows = [list(row) for _, row in groupby(windows, lambda window: (window.row_off, window.height))]
    next_tops = [row[0].row_off for row in rows[1:]] + [source.grid.height]
    width = source.grid.width
    bands = source.grid.windows((max(1, _BAND_PX // width // ROW_MULTIPLE_PX) * ROW_MULTIPLE_PX, width))
    kept: list[tuple[Window, Pixels]] = []
    with source.opened() as read:
        for row, next_top in zip(rows, next_tops, strict=True):
            filling = [Pixels.unset(window) for window in row]
            earlier = kept
            kept = []
            bottom = 0
            while earlier or bottom < row[0].row_off + row[0].height:
                if earlier:
                    band, pixels = earlier.pop(0)
                else:
                    band = next(bands)
                    pixels = read(band)
                for window, target in zip(row, filling, strict=True):
                    pixels.paste_into(band, target, window)
                bottom = band.row_off + band.height
                if bottom > next_top:
                    kept.append((band, pixels))
            while filling:
                yield filling.pop(0)
