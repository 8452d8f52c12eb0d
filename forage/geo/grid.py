"""Where a raster's pixels lie, how large they are, and arithmetic on windows."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from rasterio import Affine
from rasterio._err import CPLE_BaseError
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.warp import transform as transform_points
from rasterio.windows import Window

from forage.errors import ImageError

Frame = Literal["pixels", "map", "degrees", "unstated"]
"""What the headings of a sheet say that its coordinates are."""

FLIP_Y = Affine.scale(1, -1)
"""QGIS hangs a picture without georeferencing below the x axis."""

_GSD_TAG = "GSD_M"
_CAMERA_HEIGHT_TAG = "CAMERA_HEIGHT_M"
_CRS_TAG = "CRS_WKT"
# From this many control points up, a GIS bends the picture to fit them.
_BENDING_POINTS = 6
# OpenDroneMap lays a flight without GPS in the Gulf of Guinea, at a pixel size that it makes up.
_MADE_UP_EPSG = 32630
_MADE_UP_GSD_M = 0.1
_MADE_UP_REACH_M = 20_000
_EARTH_CENTRED = "EPSG:4978"
# A CRS made for the place, such as UTM, is taken at its word, so that areas agree with the user's GIS.
_TRUE_ENOUGH = 0.0015

GPS_ERROR_M = 5
"""How far a drone's photo may lie from where its tags place it."""


@dataclass(frozen=True)
class Grid:
    """The pixels of a raster.

    Attributes
    ----------
    width, height
        In pixels.
    transform
        From (column, row) to the CRS. The identity for a plain photo.
    crs
        None where the raster has none.
    stated_gsd_m
        The pixel size that the user gave. It counts only where there is no CRS.
    camera_height_m
        Above take-off, for a drone's photo that was placed by its own tags, and for its map. Otherwise None.
    """

    width: int
    height: int
    transform: Affine = field(default_factory=Affine.identity)
    crs: CRS | None = None
    stated_gsd_m: float | None = None
    camera_height_m: float | None = field(default=None, compare=False)

    @classmethod
    def of(cls, dataset: DatasetReader) -> "Grid":
        """A raster's grid, from its transform or control points, and from the `tags` that forage wrote."""
        tags = dataset.tags()
        transform, crs = dataset.transform, dataset.crs
        if transform.is_identity:
            # A CRS without a transform places nothing, and would make each pixel a metre or a degree.
            transform, crs = _fitted_to_control_points(*dataset.gcps)
        elif not crs and _CRS_TAG in tags:
            crs = CRS.from_wkt(tags[_CRS_TAG])
        crs = None if not crs or _is_made_up(transform, crs) else _without_height(crs)
        stated_gsd_m, camera_height_m = (
            float(tags[name]) if name in tags else None for name in (_GSD_TAG, _CAMERA_HEIGHT_TAG)
        )
        return cls(dataset.width, dataset.height, transform, crs, stated_gsd_m, camera_height_m)

    @property
    def tags(self) -> dict[str, object]:
        """What a GeoTIFF has no other place for. Its keys hold no CRS that the older form of WKT can't."""
        wkt = self.crs.to_wkt() if self.crs else ""
        tags = {
            _GSD_TAG: self.stated_gsd_m,
            _CAMERA_HEIGHT_TAG: self.camera_height_m,
            _CRS_TAG: wkt if re.match(r"\w+CRS\[", wkt) or "EXTENSION[" in wkt else None,
        }
        return {name: value for name, value in tags.items() if value}

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def is_placed(self) -> bool:
        """Whether it has a transform, with or without a CRS. A plain photo has none."""
        return not self.transform.is_identity

    @property
    def is_approximate(self) -> bool:
        """Whether it is a drone's photo, or a map of one: some metres off, and a few degrees."""
        return self.camera_height_m is not None

    @property
    def is_georeferenced(self) -> bool:
        """Whether a GIS shows the picture in its place. It shows a drone's photo as a plain one."""
        return self.is_placed and not self.is_approximate

    @property
    def pixel_size_m(self) -> tuple[float, float] | None:
        """The distance to the next column, and to the next row. They differ in a CRS of degrees."""
        if self.steps_m is None:
            return None
        across, down = np.linalg.norm(self.steps_m, axis=1)
        return float(across), float(down)

    @cached_property
    def pixel_area_m2(self) -> float | None:
        """The true area of the central pixel, or None where it is unknown."""
        return None if self.steps_m is None else float(np.linalg.norm(np.cross(*self.steps_m)))

    @property
    def gsd_m(self) -> float | None:
        """The side of a square with a pixel's area."""
        return None if self.pixel_area_m2 is None else math.sqrt(self.pixel_area_m2)

    def windows(self, size: int | tuple[int, int]) -> Iterator[Window]:
        """Tile the grid, row by row, with squares of `size` or with (height, width) rectangles."""
        return self.tiles_under(self.whole, size)

    def tiles_under(self, window: Window, size: int | tuple[int, int]) -> Iterator[Window]:
        """Those of ``windows(size)`` that overlap `window`."""
        height, width = size if isinstance(size, tuple) else (size, size)
        for row in range(window.row_off // height * height, window.row_off + window.height, height):
            for col in range(window.col_off // width * width, window.col_off + window.width, width):
                yield Window(col, row, min(width, self.width - col), min(height, self.height - row))

    def cropped(self, window: Window) -> "Grid":
        transform = self.transform @ Affine.translation(window.col_off, window.row_off)
        return replace(self, width=window.width, height=window.height, transform=transform)

    def resized(self, width: int, height: int) -> "Grid":
        """The same extent in another number of pixels."""
        return self._scaled(width, height, self.width / width, self.height / height)

    def coarsened(self, factor: int) -> "Grid":
        """One pixel for each `factor` x `factor` cell. The last row and column may overhang."""
        return self._scaled(math.ceil(self.width / factor), math.ceil(self.height / factor), factor, factor)

    def fitted(self, max_side: int) -> "Grid":
        """The same extent in pixels that are truly square, at most `max_side` along a side."""
        across, down = self.pixel_size_m or (1, 1)
        size = max(min(across, down), self.width * across / max_side, self.height * down / max_side)
        return self.resized(
            max(1, round(self.width * across / size)), max(1, round(self.height * down / size))
        )

    def _scaled(self, width: int, height: int, across: float, down: float) -> "Grid":
        stated = self.stated_gsd_m and self.stated_gsd_m * math.sqrt(across * down)
        transform = self.transform @ Affine.scale(across, down)
        return replace(self, width=width, height=height, transform=transform, stated_gsd_m=stated)

    @cached_property
    def steps_m(self) -> np.ndarray | None:
        """The step to the next column and to the next row, as vectors in metres."""
        if self.crs is None:
            return np.eye(2, 3) * self.stated_gsd_m if self.stated_gsd_m else None
        a, b, _, d, e, _ = self.transform[:6]
        nominal = np.array([[a, d, 0], [b, e, 0]]) * self.crs.units_factor[1]
        if not is_on_earth(self.crs):
            return nominal
        col, row = self.width / 2, self.height / 2
        xs, ys = self.transform @ (np.array([col, col + 1, col]), np.array([row, row, row + 1]))
        try:
            points = np.transpose(transform_points(self.crs, _EARTH_CENTRED, xs, ys, [0, 0, 0]))
        except CPLE_BaseError as error:
            raise ImageError(
                f"its centre ({xs[0]:.6g}, {ys[0]:.6g}) is not on Earth in its CRS. Assign the right CRS."
            ) from error
        true = points[1:] - points[0]
        stretch = np.linalg.norm(true, axis=1) / np.linalg.norm(nominal, axis=1)
        return nominal if self.crs.is_projected and np.abs(stretch - 1).max() < _TRUE_ENOUGH else true


def _fitted_to_control_points(points: list[GroundControlPoint], crs: CRS | None) -> tuple[Affine, CRS | None]:
    """The transform with which a GIS shows a picture that has only control points, if it has enough."""
    pixels = np.array([(point.col, point.row, 1) for point in points]).reshape(-1, 3)
    places = np.array([(point.x, point.y) for point in points]).reshape(-1, 2)
    terms, _, rank, _ = np.linalg.lstsq(pixels, places)
    transform = Affine(*terms.T.ravel().tolist())
    if rank < 3 or transform.is_degenerate:
        return Affine.identity(), None
    miss_px = np.hypot(*(np.array(~transform @ tuple(places.T)) - pixels.T[:2])).max()
    if len(points) >= _BENDING_POINTS and miss_px > 1:
        raise ImageError(
            f"its control points bend it by up to {miss_px:.0f} pixels. Warp it first, with gdalwarp or "
            "QGIS's Raster > Projections > Warp."
        )
    return transform, crs


def _is_made_up(transform: Affine, crs: CRS) -> bool:
    is_near_origin = max(abs(transform.c), abs(transform.f)) < _MADE_UP_REACH_M
    return is_near_origin and math.isclose(transform.a, _MADE_UP_GSD_M) and crs.to_epsg() == _MADE_UP_EPSG


def _without_height(crs: CRS) -> CRS:
    """GeoTIFF keys can't hold a projection with a third axis, which says nothing of where pixels lie."""
    wkt = crs.to_wkt(version="WKT2_2019")
    if "CS[Cartesian,3]" not in wkt:
        return crs
    import pyproj

    return CRS.from_wkt(pyproj.CRS(wkt).to_2d().to_wkt())


def is_on_earth(crs: CRS | None) -> bool:
    """Whether coordinates can be converted to another CRS, as those of a local one can't."""
    return bool(crs and (crs.is_projected or crs.is_geographic))


def gis_transform(grid: Grid) -> Affine:
    """From pixels to where a GIS shows them, for shapes that are to lie over the picture."""
    return grid.transform if grid.is_placed else FLIP_Y


def window_between(left: int, top: int, right: int, bottom: int) -> Window:
    """The window with these edges. `right` and `bottom` are just outside it. It may be empty."""
    return Window(left, top, max(0, right - left), max(0, bottom - top))


def window_of_centres(left: float, top: float, right: float, bottom: float) -> Window:
    """The pixels whose centres lie within some bounds.

    >>> window_of_centres(0.4, 0.6, 3.0, 3.0)
    Window(col_off=0, row_off=1, width=3, height=2)
    """
    return window_between(*(math.ceil(edge - 0.5) for edge in (left, top, right, bottom)))


def bounds_of(window: Window) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, as `window_between` and ``shapely.box`` take them."""
    return window.col_off, window.row_off, window.col_off + window.width, window.row_off + window.height


def shape_of(window: Window) -> tuple[int, int]:
    """The shape of an array that holds the window."""
    return window.height, window.width


def spanning(windows: Iterable[Window]) -> Window:
    """The smallest window that holds all of them."""
    lefts, tops, rights, bottoms = zip(*map(bounds_of, windows), strict=True)
    return window_between(min(lefts), min(tops), max(rights), max(bottoms))


def overlap(first: Window, second: Window) -> Window | None:
    """The pixels in both windows, or None."""
    left, top = max(first.col_off, second.col_off), max(first.row_off, second.row_off)
    right = min(first.col_off + first.width, second.col_off + second.width)
    bottom = min(first.row_off + first.height, second.row_off + second.height)
    return Window(left, top, right - left, bottom - top) if left < right and top < bottom else None


def grown(window: Window, margin_px: int, grid: Grid) -> Window:
    """`window` with a margin on every side, as far as the grid reaches."""
    left, top = max(0, window.col_off - margin_px), max(0, window.row_off - margin_px)
    right = min(grid.width, window.col_off + window.width + margin_px)
    bottom = min(grid.height, window.row_off + window.height + margin_px)
    return Window(left, top, right - left, bottom - top)


def shifted(window: Window, columns: int, rows: int) -> Window:
    return Window(window.col_off + columns, window.row_off + rows, window.width, window.height)


def centre_of(window: Window) -> tuple[int, int]:
    """The column and row."""
    return window.col_off + window.width // 2, window.row_off + window.height // 2


def within(inner: Window, outer: Window) -> tuple[slice, slice]:
    """The rows and columns of `inner` in an array that holds `outer`."""
    top, left = inner.row_off - outer.row_off, inner.col_off - outer.col_off
    return slice(top, top + inner.height), slice(left, left + inner.width)


def paste(source: np.ndarray, source_window: Window, target: np.ndarray, target_window: Window) -> None:
    """Copy whatever two arrays' windows share. Rows and columns are the last two axes."""
    if shared := overlap(source_window, target_window):
        target[..., *within(shared, target_window)] = source[..., *within(shared, source_window)]


def holding_centres(pixels: range, length: int, other_length: int) -> NDArray[np.int64]:
    """Which of `other_length` pixels holds the centre of each of some of `length`, over the same extent."""
    return (2 * np.arange(pixels.start, pixels.stop) + 1) * other_length // (2 * length)


def nearest_pixels(window: Window, grid: Grid, other: Grid) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The rows and columns of `other`, a grid of the same extent, under the centres of a window's pixels."""
    left, top, right, bottom = bounds_of(window)
    rows = holding_centres(range(top, bottom), grid.height, other.height)
    columns = holding_centres(range(left, right), grid.width, other.width)
    return rows, columns


def window_on(other: Grid, window: Window, grid: Grid) -> Window:
    """The pixels of `other`, a grid of the same extent, whose centres lie in a window of `grid`.

    Windows that tile `grid` give windows that tile `other`.
    """

    def edge(position: int, length: int, other_length: int) -> int:
        return (2 * position * other_length + length - 1) // (2 * length)

    left, top, right, bottom = bounds_of(window)
    return window_between(
        edge(left, grid.width, other.width),
        edge(top, grid.height, other.height),
        edge(right, grid.width, other.width),
        edge(bottom, grid.height, other.height),
    )


def regrid(values: np.ndarray, held: Window, source: Grid, window: Window, target: Grid) -> np.ndarray:
    """A window of `target` by nearest pixel, from `values`, which are the window `held` of `source`.

    The grids have one extent, and `held` must cover `window`. Rows and columns are the last two axes.

    >>> coarse, fine = Grid(2, 1), Grid(4, 2)
    >>> regrid(np.array([[7, 9]]), coarse.whole, coarse, Window(1, 0, 3, 1), fine).tolist()
    [[7, 9, 9]]
    """
    rows, columns = nearest_pixels(window, target, source)
    return values.take(columns - held.col_off, axis=-1).take(rows - held.row_off, axis=-2)
