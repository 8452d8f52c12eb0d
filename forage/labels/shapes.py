"""Shapes, the pixels that they cover, and painting them into any window of a picture."""

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import compress
from typing import Literal, NamedTuple, Protocol

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw
from rasterio.windows import Window

from forage.classes import GROUND_NAME
from forage.geo.grid import Grid, bounds_of, overlap, shifted, window_between, window_of_centres, within
from forage.geo.zonal import edges_of

Mask = NDArray[np.bool_]

IGNORE_NAME = "__ignore__"
HOLE_NAME = "_background_"
"""Ground that only cuts a hole in a shape, as LabelMe's users do it."""
LINE_WIDTH_PX = 10
POINT_RADIUS_PX = 5
"""What a point of ground covers, as in LabelMe."""

_SMALLEST_BOX_PX = 2
_NOTHING = Window(0, 0, 0, 0)
# Pillow rounds edges in float32, so its pixels depend on where the canvas starts. Drawing from a fixed
# origin makes them the same in every window, and LabelMe's own in pictures up to this width.
_ORIGIN_STEP_PX = 8192
_MOST_DRAWN_VERTICES = 10_000
_EDGES_AT_ONCE = 2048

Figure = Literal["polygon", "rectangle", "ellipse", "line"]


class Region(Protocol):
    @property
    def window(self) -> Window:
        """No pixel of the region lies outside this."""

    def mask(self, part: Window) -> Mask:
        """Which pixels of `part`, which lies within `window`, belong to the region."""


@dataclass(frozen=True, eq=False)
class Drawing:
    """A shape as LabelMe rasterises it: with Pillow, corners truncated, edges included."""

    figure: Figure
    points: NDArray[np.float64]
    window: Window

    def mask(self, part: Window) -> Mask:
        left, top, right, bottom = bounds_of(part)
        origin_x = max(self.window.col_off, 0) // _ORIGIN_STEP_PX * _ORIGIN_STEP_PX
        # A line's joints are placed from unrounded corners, which mustn't change sign when shifted.
        origin_y = max(self.window.row_off, 0) if self.figure == "line" else top
        canvas = Image.new("L", (right - origin_x, bottom - origin_y))
        pen = ImageDraw.Draw(canvas)
        if self.figure == "line":
            corners = self.points - (origin_x, origin_y)
            pen.line(corners.ravel().tolist(), fill=1, width=LINE_WIDTH_PX, joint="curve")
        else:
            corners = np.trunc(self.points) - (origin_x, origin_y)
            getattr(pen, self.figure)(corners.ravel().tolist(), fill=1, outline=1)
        return np.asarray(canvas.crop((left - origin_x, top - origin_y, *canvas.size))).view(np.bool_)


@dataclass(frozen=True, eq=False)
class Area:
    """The pixels whose centres lie in a polygon, as a GIS has it.

    One call of GDAL's rasteriser costs many times what a plant-sized polygon does here.

    Examples
    --------
    >>> area = Area.rectangle(0.4, 0.6, 3, 3)
    >>> area.window.flatten(), int(area.mask(area.window).sum())
    ((0, 1, 3, 2), 6)
    """

    edges: NDArray[np.float64]
    """Rows of x0, y0, x1, y1, in pixels."""
    window: Window

    @classmethod
    def each(cls, polygons: NDArray[np.object_]) -> list["Area"]:
        """One area for each polygon, multipolygon or collection of them."""
        edges, starts = edges_of(polygons)
        bounds = np.nan_to_num(shapely.bounds(polygons)).tolist()
        return [
            cls(edges[starts[index] : starts[index + 1]], window_of_centres(*each))
            for index, each in enumerate(bounds)
        ]

    @classmethod
    def inside(cls, corners: NDArray[np.float64]) -> "Area":
        """The area inside one ring."""
        following = np.concatenate([corners[1:], corners[:1]])
        window = window_of_centres(*corners.min(0).tolist(), *corners.max(0).tolist())
        return cls(np.concatenate([corners, following], axis=1), window)

    @classmethod
    def rectangle(cls, left: float, top: float, right: float, bottom: float) -> "Area":
        return cls.inside(np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float64))

    def mask(self, part: Window) -> Mask:
        """By the even-odd rule: along each row, every edge that is crossed flips inside and outside."""
        left, top, right, bottom = bounds_of(part)
        flips = np.zeros((part.height, part.width + 1), np.bool_)
        for start in range(0, len(self.edges), _EDGES_AT_ONCE):
            edges = self.edges[start : start + _EDGES_AT_ONCE]
            end_rows = np.ceil(edges[:, 1::2] - 0.5).clip(top, bottom).astype(np.int64)
            crossed = np.abs(end_rows[:, 1] - end_rows[:, 0])
            x0, y0, x1, y1 = np.repeat(edges, crossed, axis=0).T
            rows = np.arange(len(x0)) + np.repeat(end_rows.min(1) - crossed.cumsum() + crossed, crossed)
            crossings = x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0)
            columns = np.ceil(crossings - 0.5).clip(left, right).astype(np.int64)
            np.logical_xor.at(flips, (rows - top, columns - left), True)
        return np.logical_xor.accumulate(flips, axis=1)[:, : part.width]


@dataclass(frozen=True, eq=False, slots=True)
class Ellipse:
    """The pixels whose centres lie in an upright ellipse."""

    x: float
    y: float
    radius_x: float
    radius_y: float

    @classmethod
    def heart_of(cls, x1: float, y1: float, x2: float, y2: float) -> "Ellipse":
        """The central half of a box's area: what can be trusted to be plant in a box round one."""
        share = math.sqrt(0.5 / math.pi)
        return cls((x1 + x2) / 2, (y1 + y2) / 2, share * abs(x2 - x1), share * abs(y2 - y1))

    @property
    def window(self) -> Window:
        return window_of_centres(
            self.x - self.radius_x, self.y - self.radius_y, self.x + self.radius_x, self.y + self.radius_y
        )

    def mask(self, part: Window) -> Mask:
        left, top, right, bottom = bounds_of(part)
        across = (np.arange(left + 0.5, right) - self.x) / self.radius_x
        down = (np.arange(top + 0.5, bottom) - self.y) / self.radius_y
        return across * across < (1 - down * down)[:, None]


@dataclass(frozen=True, eq=False)
class Bitmap:
    """Pixels given one by one. Kept trimmed and compressed, so that a gigapixel of them fits in memory."""

    packed: bytes
    window: Window

    @classmethod
    def of(cls, mask: Mask, left: int = 0, top: int = 0) -> "Bitmap":
        rows = np.flatnonzero(mask.any(1)).tolist()
        columns = np.flatnonzero(mask.any(0)).tolist()
        if not rows:
            return cls(b"", Window(left, top, 0, 0))
        filled = window_between(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
        packed = np.packbits(mask[filled.toslices()], axis=1)
        return cls(zlib.compress(packed.tobytes(), level=1), shifted(filled, left, top))

    def mask(self, part: Window) -> Mask:
        rows, columns = within(part, self.window)
        packed = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.window.height, -1)
        return np.unpackbits(packed[rows], axis=1, count=columns.stop)[:, columns].view(np.bool_)


def drawing(figure: Figure, points: NDArray[np.float64]) -> Region:
    """A shape from LabelMe. Raises ValueError, saying what is wrong."""
    margin = LINE_WIDTH_PX if figure == "line" else 0
    left, top = (int(edge) - margin for edge in points.min(0).tolist())
    right, bottom = (int(edge) + 1 + margin for edge in points.max(0).tolist())
    # Past these sizes Pillow's time and memory grow with their square.
    if max(right - left, bottom - top) <= _ORIGIN_STEP_PX and len(points) <= _MOST_DRAWN_VERTICES:
        return Drawing(figure, points, window_between(left, top, right, bottom))
    if figure in ("ellipse", "line"):
        raise ValueError(
            f"it is over {_ORIGIN_STEP_PX:,} pixels across or has over {_MOST_DRAWN_VERTICES:,} points, "
            "which only a polygon may"
        )
    return Area.rectangle(left, top, right, bottom) if figure == "rectangle" else Area.inside(points)


def disc(centre: NDArray[np.float64], radius_px: float = POINT_RADIUS_PX) -> Region:
    return drawing("ellipse", np.array([centre - radius_px, centre + radius_px]))


class Depth(IntEnum):
    """What covers what, whichever source it comes from. At one depth, later shapes cover earlier ones."""

    SURVEYED = 0
    """Ground because nothing was found there: an extent, an empty transect box."""
    DOUBTFUL = 1
    """Unknown because a plant is somewhere in it: a transect box."""
    DRAWN = 2


class Mark(NamedTuple):
    """The centre and size of a box, or a point, whose size is 0."""

    column: float
    row: float
    width: float = 0
    height: float = 0

    @classmethod
    def between(cls, left: float, top: float, right: float, bottom: float) -> "Mark":
        return cls((left + right) / 2, (top + bottom) / 2, abs(right - left), abs(bottom - top))

    @property
    def is_point(self) -> bool:
        return not (self.width or self.height)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        across, down = self.width / 2, self.height / 2
        return self.column - across, self.row - down, self.column + across, self.row + down


@dataclass(frozen=True, eq=False, slots=True)
class Shape:
    """One labelled region, and where a user would look for it.

    Attributes
    ----------
    number
        Its position among the file's shapes or features, from 1, or its row in a sheet.
    group
        Shapes of one file, class and group are one plant.
    is_blank
        A class raster must give every pixel a value, so its unknown ones may only be unlabelled.
    mark
        For a point or a box. If its class is a species, it labels no pixels.
    is_crowd
        Whether it holds many blooms, which nobody counted.
    """

    name: str
    region: Region
    file: str
    number: int
    group: str | None = None
    depth: Depth = Depth.DRAWN
    is_blank: bool = False
    mark: Mark | None = None
    is_crowd: bool = False

    @classmethod
    def point(cls, name: str, column: float, row: float, file: str, number: int) -> "Shape":
        return cls(name, disc(np.array([column, row])), file, number, mark=Mark(column, row))

    @classmethod
    def box(
        cls, name: str, corners: ArrayLike, file: str, number: int, region: Region | None = None
    ) -> "Shape":
        """From two opposite corners or all four. Its `region` is by default the upright rectangle."""
        points = np.reshape(corners, (-1, 2))
        mark = Mark.between(*points.min(axis=0).tolist(), *points.max(axis=0).tolist())
        if max(mark.width, mark.height) < _SMALLEST_BOX_PX:  # A click with the box tool.
            return cls.point(name, mark.column, mark.row, file, number)
        return cls(name, region or Area.rectangle(*mark.bounds), file, number, mark=mark)

    @property
    def is_species(self) -> bool:
        """It can be known only once names have been resolved."""
        return self.name not in (GROUND_NAME, IGNORE_NAME)

    @property
    def is_painted(self) -> bool:
        """Whether its pixels are of its class."""
        return self.mark is None or not self.is_species

    @property
    def marks_a_bloom(self) -> bool:
        return not (self.is_painted or self.is_crowd)


@dataclass(frozen=True, eq=False)
class PresenceBox:
    """A transect box in which flowers were seen. It says that they are somewhere inside, and no more."""

    name: str
    species: tuple[str, ...]
    """Names rather than codes, because a species seen only here is no class."""
    region: Region
    window: Window

    def mask(self) -> Mask:
        """Which pixels of `window` are in the box."""
        return self.region.mask(self.window)


class Canvas:
    """The shapes on one picture, bottom first, behind a spatial index.

    Attributes
    ----------
    windows
        Each shape's, cut to the picture. One that misses the picture has an empty window.
    """

    def __init__(self, shapes: Sequence[Shape], codes: Sequence[int], grid: Grid) -> None:
        self.grid = grid
        self.shapes = shapes
        self.codes = np.array(codes, np.uint8)
        self.is_blank = np.array([shape.is_blank for shape in shapes], np.bool_)
        whole = grid.whole
        self.windows = [overlap(shape.region.window, whole) or _NOTHING for shape in shapes]
        outlines = shapely.box(*np.array(list(map(bounds_of, self.windows)), float).reshape(-1, 4).T)
        outlines[[window is _NOTHING for window in self.windows]] = None
        self._index = shapely.STRtree(outlines)

    def touching(self, window: Window) -> list[int]:
        """The positions, in order, of the shapes that may have pixels in `window`."""
        left, top, right, bottom = bounds_of(window)
        pixel_centres = shapely.box(left + 0.5, top + 0.5, right - 0.5, bottom - 0.5)
        return sorted(self._index.query(pixel_centres).tolist())

    def masks(self, window: Window) -> Iterator[tuple[int, tuple[slice, slice], Mask]]:
        """For the shapes in a window: each one's position, where it lies there, and its pixels."""
        for position in self.touching(window):
            if part := overlap(self.windows[position], window):
                yield position, within(part, window), self.shapes[position].region.mask(part)

    def paint(self, pixels: NDArray, window: Window, values: NDArray | range) -> None:
        """Write each shape's value over its part of `pixels`, which covers `window`."""
        for position, part, mask in self.masks(window):
            np.copyto(pixels[part], values[position], where=mask)

    def squares(self, size: int, wanted: Mask | None = None) -> list[Window]:
        """Those of ``grid.windows(size)`` that the `wanted` shapes (default: all) may reach into."""
        reached = np.zeros(self.grid.coarsened(size).shape, np.bool_)
        for window in self.windows if wanted is None else compress(self.windows, wanted):
            left, top, right, bottom = bounds_of(window)
            reached[top // size : math.ceil(bottom / size), left // size : math.ceil(right / size)] = True
        return [
            Window(left, top, min(size, self.grid.width - left), min(size, self.grid.height - top))
            for top, left in (np.argwhere(reached) * size).tolist()
        ]
