"""A picture: any raster, seen as 8-bit RGB with validity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rasterio.windows import Window

from forage.errors import ImageError
from forage.geo.grid import Grid, overlap
from forage.raster.datasets import RasterFile
from forage.raster.nodata import WithoutFill
from forage.raster.pixels import HeldPixels, Pixels, PixelSource, SharedSeams, stream_rows

SAME_SIZE = 0.05
"""Pixel sizes that differ by less than this share count as equal."""
MAX_COARSENESS = 3
"""How many times coarser than a model a picture may be."""
MAX_FINENESS = 30
"""And how many times finer. A block of a still finer one is too large."""

_PHOTO_PX = 25_000_000


@dataclass(frozen=True)
class Picture:
    """A photo or mosaic. It holds no open file, so threads and processes can share it.

    Attributes
    ----------
    name
        The file's name without its suffix.
    path
        None for an array or encoded bytes.
    full_scale
        The value that became 255. None for 8-bit data.
    fingerprint
        A cheap identity of the content, which survives copying and renaming.
    revision
        Changes whenever the file, its sidecars or the way it is read do, even where the fingerprint doesn't.
    date
        YYYY-MM-DD, where a drone's photo gives it.
    orientation
        The EXIF code by which the stored pixels were turned or mirrored. None if they weren't.
    """

    name: str
    path: Path | None
    full_scale: float | None
    fingerprint: str
    revision: str = field(repr=False)
    source: PixelSource = field(repr=False)
    date: str | None = None
    orientation: int | None = None

    def __str__(self) -> str:
        return str(self.path or self.name)

    @property
    def grid(self) -> Grid:
        return self.source.grid

    def read(self, window: Window | None = None) -> Pixels:
        """Read a window, or everything. Whatever lies outside the picture is not valid."""
        window = Window(*map(int, (window or self.grid.whole).flatten()))
        inside = overlap(window, self.grid.whole)
        with self.source.opened() as read:
            if inside == window:
                return read(window)
            pixels = Pixels.blank(window)
            if inside:
                read(inside).paste_into(inside, pixels, window)
            return pixels

    def excerpts(self, windows: Sequence[Window]) -> Iterator["Picture"]:
        """For each window, a picture from which any thread or process can read it, decoding each pixel once.

        A tiled file is decoded by whoever reads the excerpt. Strips, JPEG and PNG are decoded here, and each
        excerpt holds its window's pixels. Windows must lie inside the picture, in rows, from the top down.
        """
        if self.path and len(windows) <= 1:
            yield from (self for _ in windows)
        elif self.path and not self.source.by_rows:
            self.read(Window(0, 0, 1, 1))  # looks at the corners once, for all of them
            sharing = replace(self, source=SharedSeams(self.source, windows))
            yield from (sharing for _ in windows)
        elif self.source.by_rows and self.grid.width * self.grid.height > _PHOTO_PX:
            yield from map(self._holding, windows, stream_rows(self.source, windows))
        else:
            whole = self._holding(self.grid.whole, self.read()) if self.source.by_rows else self
            yield from (self._holding(window, whole.read(window)) for window in windows)

    def at_resolution(self, gsd_m: float | None) -> "Picture":
        """This picture with square pixels of about `gsd_m`, on a grid of the same corner and extent.

        It is returned as it is where either size is unknown, or they are about equal.
        """
        sizes = self.grid.pixel_size_m
        if gsd_m is None or sizes is None or all(abs(size / gsd_m - 1) <= SAME_SIZE for size in sizes):
            return self
        if round(max(sizes) / gsd_m, 2) > MAX_COARSENESS:
            raise ImageError(
                f"{self} has {100 * max(sizes):.3g} cm pixels, over {MAX_COARSENESS} times the model's "
                f"{100 * gsd_m:.3g} cm. Use a finer mosaic, or train a model at this resolution."
            )
        if round(gsd_m / min(sizes), 2) > MAX_FINENESS:
            raise ImageError(
                f"{self} has {100 * min(sizes):.3g} cm pixels, over {MAX_FINENESS} times finer than the "
                f"model's {100 * gsd_m:.3g} cm. Check both pixel sizes, or export a coarser mosaic."
            )
        width = max(1, round(self.grid.width * sizes[0] / gsd_m))
        height = max(1, round(self.grid.height * sizes[1] / gsd_m))
        return self._on(self.grid.resized(width, height))

    def thumbnail(self, max_side: int) -> Pixels:
        """The whole picture on ``grid.fitted(max_side)``. Every pixel is decoded, a band at a time."""
        return self._on(self.grid.fitted(max_side)).read()

    def overview(self, factor: float) -> "Picture | None":
        """The file's coarsest overview that is at most `factor` times coarser. None if it has no such one."""
        source = self.source
        if isinstance(source, WithoutFill) and isinstance(source.source, RasterFile):
            overview = source.source.overview(factor)
            return replace(self, source=replace(source, source=overview)) if overview else None
        return None

    def _on(self, grid: Grid) -> "Picture":
        if grid.shape == self.grid.shape:
            return self
        from forage.raster.resample import Resampled

        return replace(self, source=Resampled(self.source, grid))

    def _holding(self, window: Window, pixels: Pixels) -> "Picture":
        return replace(self, source=HeldPixels(self.grid, window, pixels, lent=True))
