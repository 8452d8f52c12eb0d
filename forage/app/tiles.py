"""A picture as tiles at every zoom, whether or not its file has overviews.

Level 0 is pixel for pixel, and each level halves the one below. Near levels are read from the file when asked
for. Far ones come from the file's overviews or else from one of our own, which fills in the background.
"""

import logging
import math
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np
from rasterio.windows import Window

from forage.errors import ForageError
from forage.figures.previews import Image, encode_jpeg
from forage.geo.grid import Grid, centre_of, overlap, shape_of, window_on
from forage.mapping.species_map import NO_IMAGERY
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels, PixelSource, Read

log = logging.getLogger(__name__)

TILE_PX = 256
_MOST_HELD_PX = 64_000_000
"""The largest photo, or overview, that is kept whole in memory."""
_NEAREST_OVERVIEW_LEVEL = 3
_BLOCK_PX = 2048
_BAND_SHAPE, _BANDS_HELD = (512, 8192), 14
_THUMBNAIL_PX = 300


class _Buffered:
    """Keeps what was decoded of a JPEG, a PNG or strips, where any small read costs whole rows."""

    by_rows = False

    def __init__(self, source: PixelSource) -> None:
        self.grid = source.grid
        self._source = source
        is_small = self.grid.width * self.grid.height <= _MOST_HELD_PX
        self._band_shape = self.grid.shape if is_small else _BAND_SHAPE
        self._band = lru_cache(_BANDS_HELD)(self._decode)
        self._lock = threading.Lock()

    def opened(self) -> AbstractContextManager[Read]:
        return nullcontext(self._read)

    def _decode(self, band: Window) -> Pixels:
        with self._source.opened() as read:
            return read(band)

    def _read(self, window: Window) -> Pixels:
        pixels = Pixels.unset(window)
        for band in self.grid.tiles_under(window, self._band_shape):
            with self._lock:
                held = self._band(band)
            held.paste_into(band, pixels, window)
        return pixels


class Pyramid:
    """The tiles of one picture. Safe to use from threads.

    Attributes
    ----------
    picture
        The same pixels, but quick to read again and again.
    top_level
        The level at which one tile holds it all.
    overview_level
        The nearest level that needs an overview.
    """

    def __init__(self, picture: Picture) -> None:
        grid = picture.grid
        self._original = picture
        self.picture = (
            replace(picture, source=_Buffered(picture.source)) if picture.source.by_rows else picture
        )
        self.top_level = max(0, math.ceil(math.log2(max(grid.shape) / TILE_PX)))
        fitting_level = math.ceil(math.log(grid.width * grid.height / _MOST_HELD_PX, 4))
        self.overview_level = max(_NEAREST_OVERVIEW_LEVEL, fitting_level)
        self._stored = lru_cache(None)(lambda level: picture.overview(2**level))
        self._overview: Image | None = None
        self._blocks_done = 0
        self._blocks = list(grid.windows(self._block_shape()))
        self._focus = centre_of(grid.whole)
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def overview_share(self) -> float:
        """How much of the far levels is there."""
        return self._blocks_done / len(self._blocks) if self._needs_overview else 1

    def tile(self, level: int, x: int, y: int) -> bytes | None:
        """A JPEG, or None outside the picture."""
        side = TILE_PX << level
        window = overlap(Window(x * side, y * side, side, side), self.picture.grid.whole)
        if window is None:
            return None
        self._focus = centre_of(window)
        image = np.full((TILE_PX, TILE_PX, 3), NO_IMAGERY, np.uint8)
        shrunk = self._shrunk(window, level)
        image[: shrunk.shape[0], : shrunk.shape[1]] = shrunk
        return encode_jpeg(image, 93, fine_colour=True)

    def thumbnail(self) -> bytes:
        """A JPEG of the whole picture."""
        grid = self.picture.grid
        level = max(0, math.floor(math.log2(max(grid.shape) / _THUMBNAIL_PX)))
        return encode_jpeg(self._shrunk(grid.whole, level), 85)

    def close(self) -> None:
        """Stop filling the overview."""
        self._is_closed = True

    @property
    def _needs_overview(self) -> bool:
        grid = self.picture.grid
        stored = self._stored(self.overview_level)
        has_own = stored is not None and stored.grid.width <= math.ceil(grid.width / 4)
        return grid.width * grid.height > _BLOCK_PX**2 * 4 and not has_own

    def _shrunk(self, window: Window, level: int) -> Image:
        if level >= self.overview_level and self._needs_overview:
            image = self._started_overview()[_on_level(window, self.overview_level).toslices()]
        else:
            source = (self._stored(level) if level else None) or self.picture
            image = source.read(_covering(window, self.picture.grid, source.grid)).shown(NO_IMAGERY)
        return _resized(image, _on_level(window, level))

    def _started_overview(self) -> Image:
        with self._lock:
            if self._overview is None:
                whole = _on_level(self.picture.grid.whole, self.overview_level)
                self._overview = np.full((*shape_of(whole), 3), NO_IMAGERY, np.uint8)
                threading.Thread(target=self._fill, args=[self._overview], daemon=True).start()
            return self._overview

    def _block_shape(self) -> tuple[int, int]:
        if self._original.source.by_rows:
            return max(64, 2**self.overview_level), self.picture.grid.width
        return _BLOCK_PX, _BLOCK_PX

    def _fill(self, overview: Image) -> None:
        """Decode the picture once: from the top down where that is cheapest, else round the view."""
        waiting = list(self._blocks)
        with self._original.source.opened() as read:
            while waiting and not self._is_closed:
                block = waiting[0]
                if not self._original.source.by_rows:
                    block = min(waiting, key=lambda each: math.dist(centre_of(each), self._focus))
                waiting.remove(block)
                place = _on_level(block, self.overview_level)
                try:
                    overview[place.toslices()] = _resized(read(block).shown(NO_IMAGERY), place)
                except ForageError as error:
                    log.warning("%s", error)
                self._blocks_done += 1


def _on_level(window: Window, level: int) -> Window:
    """A window whose corner is on a multiple of the level's pixels, in those pixels."""
    width, height = (math.ceil(side / 2**level) for side in (window.width, window.height))
    return Window(window.col_off >> level, window.row_off >> level, width, height)


def _covering(window: Window, grid: Grid, coarse: Grid) -> Window:
    """At least one pixel, even for a sliver at the rim."""
    column, row, width, height = window_on(coarse, window, grid).flatten()
    return Window(min(column, coarse.width - 1), min(row, coarse.height - 1), max(width, 1), max(height, 1))


def _resized(image: Image, window: Window) -> Image:
    return np.asarray(
        cv2.resize(image, (window.width, window.height), interpolation=cv2.INTER_AREA), np.uint8
    )
