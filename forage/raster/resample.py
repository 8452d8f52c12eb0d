"""A source on another grid of the same extent.

Each new pixel is the mean of the valid old ones under it, weighted by area. Going finer, that is bilinear
interpolation. It is valid if any of them is, and it doesn't depend on the window that is asked for.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.geo.grid import Grid
from forage.jit import kernel
from forage.raster.pixels import ROW_MULTIPLE_PX, TILE_MULTIPLE_PX, Pixels, PixelSource, Read

_LANE_PX = 16_384


@dataclass(frozen=True)
class Resampled:
    source: PixelSource
    grid: Grid

    @property
    def by_rows(self) -> bool:
        return self.source.by_rows

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            yield partial(self._read, read)

    def _read(self, read: Read, window: Window) -> Pixels:
        """However wide the source is, only a little of it is held: a few rows, or the tiles of one lane."""
        old = self.source.grid
        if self.by_rows:
            multiples = max(1, _LANE_PX * TILE_MULTIPLE_PX // old.width // ROW_MULTIPLE_PX)
            return resample(read, old, self.grid, window, multiples * ROW_MULTIPLE_PX)
        pixels = Pixels.unset(window)
        lane_px = max(1, _LANE_PX * self.grid.width // old.width)
        for lane in self.grid.tiles_under(window, (self.grid.height, lane_px)):
            part = lane.intersection(window)
            resample(read, old, self.grid, part).paste_into(part, pixels, window)
        return pixels


def source_window(old: Grid, new: Grid, window: Window) -> Window:
    """The old pixels that a window of new ones draws on."""
    rows, row_weights = _taps(old.height, new.height, window.row_off, window.height)
    cols, col_weights = _taps(old.width, new.width, window.col_off, window.width)
    height, width = rows[-1] + row_weights.shape[1] - rows[0], cols[-1] + col_weights.shape[1] - cols[0]
    return Window(int(cols[0]), int(rows[0]), int(width), int(height))


def resample(read: Read, old: Grid, new: Grid, window: Window, band_px: int = TILE_MULTIPLE_PX) -> Pixels:
    """Make a window of the new grid, reading each old row once, from the top down, a few at a time."""
    rows, row_weights = _taps(old.height, new.height, window.row_off, window.height)
    cols, col_weights = _taps(old.width, new.width, window.col_off, window.width)
    needed = source_window(old, new, window)
    taps = row_weights.shape[1]
    result = Pixels.blank(window)
    done = 0
    held = Pixels.blank(Window(0, 0, needed.width, 0))
    for band in old.tiles_under(needed, (band_px, old.width)):
        part = band.intersection(needed)
        held = Pixels(*(np.concatenate(pair, axis=-2) for pair in zip(held, read(part), strict=True)))
        bottom = part.row_off + part.height
        ready = int(np.searchsorted(rows + taps, bottom, side="right"))
        first_rows = rows - (bottom - len(held.valid))
        _average(*held, first_rows, row_weights, cols - cols[0], col_weights, done, ready, *result)
        held = Pixels(held.rgb[:, -taps:], held.valid[-taps:])
        done = ready
    return result


def _taps(old: int, new: int, start: int, count: int) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Along one axis: each new pixel's first old pixel, and the weights of that one and the next few."""
    scale = old / new
    span = max(scale, 1)
    taps = min(old, int(scale) if scale.is_integer() else int(np.ceil(span)) + 1)
    low = (np.arange(start, start + count) + 0.5) * scale - span / 2
    first = np.clip(np.floor(low).astype(np.int64), 0, old - taps)
    edges = first[:, None] + np.arange(taps + 1)
    return first, np.diff(np.clip(edges, low[:, None], low[:, None] + span)).astype(np.float32)


@kernel
def _average(
    rgb: np.ndarray,
    valid: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    cols: np.ndarray,
    col_weights: np.ndarray,
    start: int,
    stop: int,
    new_rgb: np.ndarray,
    new_valid: np.ndarray,
) -> None:
    width = valid.shape[1]
    sums = np.empty((4, width), np.float32)
    reds, greens, blues, weights = sums[0], sums[1], sums[2], sums[3]
    for row in range(start, stop):
        sums[:] = 0
        for tap in range(row_weights.shape[1]):
            old_row, row_weight = rows[row] + tap, row_weights[row, tap]
            is_valid = valid[old_row]
            for channel in range(3):
                line, total = rgb[channel, old_row], sums[channel]
                for col in range(width):
                    total[col] += row_weight * np.float32(is_valid[col]) * np.float32(line[col])
            for col in range(width):
                weights[col] += row_weight * np.float32(is_valid[col])
        for col in range(len(cols)):
            red = green = blue = weight = np.float32(0)
            for tap in range(col_weights.shape[1]):
                old_col, col_weight = np.uint64(cols[col] + tap), col_weights[col, tap]
                red += col_weight * reds[old_col]
                green += col_weight * greens[old_col]
                blue += col_weight * blues[old_col]
                weight += col_weight * weights[old_col]
            if weight > 0:
                new_valid[row, col] = True
                new_rgb[0, row, col] = np.uint8(red / weight + np.float32(0.5))
                new_rgb[1, row, col] = np.uint8(green / weight + np.float32(0.5))
                new_rgb[2, row, col] = np.uint8(blue / weight + np.float32(0.5))
