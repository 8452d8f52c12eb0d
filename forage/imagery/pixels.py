"""Pixels, and what every source of them can do."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import Colour
from forage.imagery.grid import Grid, paste, within

TILE_MULTIPLE_PX = 512
"""A multiple of any usual tile's side: reads that are cut here decode no tile twice."""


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


class Source(Protocol):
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
