"""Shapes, the pixels that they cover, and painting them into any window of a picture."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np
import shapely
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from rasterio.windows import Window

from forage.geo.zonal import edges_of

Mask = NDArray[np.bool_]

LINE_WIDTH_PX = 10
POINT_RADIUS_PX = 5
# Pillow rounds edges in float32, so its pixels depend on where the canvas starts. Drawing from a fixed
# origin makes them the same in every window, and LabelMe's own in pictures up to this width.
_ORIGIN_STEP_PX = 8192
_MOST_DRAWN_VERTICES = 10_000
_EDGES_AT_ONCE = 2048

Figure = Literal["polygon", "rectangle", "ellipse", "line"]


class Box(NamedTuple):
    """A rectangle of whole pixels. `right` and `bottom` are just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, window: Window) -> "Box":
        left, top, width, height = map(int, window.flatten())
        return cls(left, top, left + width, top + height)

    @classmethod
    def of_centres(cls, left: float, top: float, right: float, bottom: float) -> "Box":
        """The pixels whose centres lie within some bounds."""
        return cls(*(math.ceil(edge - 0.5) for edge in (left, top, right, bottom)))

    @property
    def window(self) -> Window:
        return Window(self.left, self.top, self.right - self.left, self.bottom - self.top)

    @property
    def shape(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    @property
    def is_empty(self) -> bool:
        return self.right <= self.left or self.bottom <= self.top

    def __and__(self, other: "Box") -> "Box":
        return Box(
            max(self[0], other[0]), max(self[1], other[1]), min(self[2], other[2]), min(self[3], other[3])
        )

    def __or__(self, other: "Box") -> "Box":
        return Box(
            min(self[0], other[0]), min(self[1], other[1]), max(self[2], other[2]), max(self[3], other[3])
        )

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The rows and columns of this box in an array that covers `outer`."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        return rows, slice(self.left - outer.left, self.right - outer.left)


class Region(Protocol):
    @property
    def box(self) -> Box:
        """No pixel of the region lies outside this."""

    def mask(self, part: Box) -> Mask:
        """Which pixels of `part`, a piece of `box`, belong to the region."""


@dataclass(frozen=True, eq=False)
class Drawing:
    """A shape as LabelMe rasterises it: with Pillow, corners truncated, edges included."""

    figure: Figure
    points: NDArray[np.float64]
    box: Box

    def mask(self, part: Box) -> Mask:
        left = max(self.box.left, 0) // _ORIGIN_STEP_PX * _ORIGIN_STEP_PX
        # A line's joints are placed from unrounded corners, which mustn't change sign when shifted.
        top = max(self.box.top, 0) if self.figure == "line" else part.top
        canvas = Image.new("L", (part.right - left, part.bottom - top))
        pen = ImageDraw.Draw(canvas)
        if self.figure == "line":
            pen.line((self.points - (left, top)).ravel().tolist(), 1, LINE_WIDTH_PX, joint="curve")
        else:
            getattr(pen, self.figure)((np.trunc(self.points) - (left, top)).ravel().tolist(), 1, 1)
        return np.asarray(canvas.crop((part.left - left, part.top - top, *canvas.size))).view(np.bool_)


@dataclass(frozen=True, eq=False)
class Area:
    """The pixels whose centres lie in a polygon, as a GIS has it.

    One call of GDAL's rasteriser costs many times what a plant-sized polygon does here.
    """

    edges: NDArray[np.float64]
    """Rows of x0, y0, x1, y1, in pixels."""
    box: Box

    @classmethod
    def each(cls, polygons: NDArray[np.object_]) -> list["Area"]:
        """One area for each polygon, multipolygon or collection of them."""
        edges, starts = edges_of(polygons)
        bounds = np.nan_to_num(shapely.bounds(polygons)).tolist()
        return [
            cls(edges[starts[index] : starts[index + 1]], Box.of_centres(*each))
            for index, each in enumerate(bounds)
        ]

    @classmethod
    def inside(cls, corners: NDArray[np.float64]) -> "Area":
        """The area inside one ring."""
        following = np.concatenate([corners[1:], corners[:1]])
        box = Box.of_centres(*corners.min(0).tolist(), *corners.max(0).tolist())
        return cls(np.concatenate([corners, following], axis=1), box)

    @classmethod
    def rectangle(cls, left: float, top: float, right: float, bottom: float) -> "Area":
        return cls.inside(np.array([(left, top), (right, top), (right, bottom), (left, bottom)], np.float64))

    def mask(self, part: Box) -> Mask:
        height, width = part.shape
        flips = np.zeros((height, width + 1), np.bool_)
        for start in range(0, len(self.edges), _EDGES_AT_ONCE):
            edges = self.edges[start : start + _EDGES_AT_ONCE]
            ends = np.ceil(edges[:, 1::2] - 0.5).clip(part.top, part.bottom).astype(np.int64)
            first_row, crossed = ends.min(1), np.abs(ends[:, 1] - ends[:, 0])
            x0, y0, x1, y1 = np.repeat(edges, crossed, axis=0).T
            rows = np.arange(len(x0)) + np.repeat(first_row - crossed.cumsum() + crossed, crossed)
            crossings = x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0)
            columns = np.ceil(crossings - 0.5).clip(part.left, part.right).astype(np.int64)
            np.logical_xor.at(flips, (rows - part.top, columns - part.left), True)
        return np.logical_xor.accumulate(flips, axis=1)[:, :width]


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
    def box(self) -> Box:
        x, y = self.x, self.y
        return Box.of_centres(x - self.radius_x, y - self.radius_y, x + self.radius_x, y + self.radius_y)

    def mask(self, part: Box) -> Mask:
        across = (np.arange(part.left + 0.5, part.right) - self.x) / self.radius_x
        down = (np.arange(part.top + 0.5, part.bottom) - self.y) / self.radius_y
        return across * across < (1 - down * down)[:, None]


@dataclass(frozen=True, eq=False)
class Bitmap:
    """Pixels given one by one. Kept trimmed and compressed, so that a gigapixel of them fits in memory."""

    packed: bytes
    box: Box

    @classmethod
    def of(cls, mask: Mask, left: int = 0, top: int = 0) -> "Bitmap":
        rows, columns = np.flatnonzero(mask.any(1)).tolist(), np.flatnonzero(mask.any(0)).tolist()
        if not rows:
            return cls(b"", Box(left, top, left, top))
        trimmed = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        box = Box(left + columns[0], top + rows[0], left + columns[-1] + 1, top + rows[-1] + 1)
        return cls(zlib.compress(np.packbits(trimmed, axis=1).tobytes(), 1), box)

    def mask(self, part: Box) -> Mask:
        rows, columns = part.within(self.box)
        packed = np.frombuffer(zlib.decompress(self.packed), np.uint8).reshape(self.box.shape[0], -1)
        return np.unpackbits(packed[rows], axis=1, count=columns.stop)[:, columns].view(np.bool_)


def drawing(figure: Figure, points: NDArray[np.float64]) -> Region:
    """A shape from LabelMe. Raises ValueError, saying what is wrong."""
    margin = LINE_WIDTH_PX if figure == "line" else 0
    (left, top), (right, bottom) = points.min(0).tolist(), points.max(0).tolist()
    box = Box(int(left) - margin, int(top) - margin, int(right) + 1 + margin, int(bottom) + 1 + margin)
    # Past these sizes Pillow's time and memory grow with their square.
    if max(box.shape) <= _ORIGIN_STEP_PX and len(points) <= _MOST_DRAWN_VERTICES:
        return Drawing(figure, points, box)
    if figure in ("ellipse", "line"):
        raise ValueError(
            f"it is over {_ORIGIN_STEP_PX:,} pixels across or has over {_MOST_DRAWN_VERTICES:,} points, "
            "which only a polygon may"
        )
    return Area.rectangle(*box) if figure == "rectangle" else Area.inside(points)


def disc(centre: NDArray[np.float64], radius_px: float = POINT_RADIUS_PX) -> Region:
    return drawing("ellipse", np.array([centre - radius_px, centre + radius_px]))


IGNORE_NAME = "__ignore__"
HOLE_NAME = "_background_"
"""Ground that only cuts a hole in a shape, as LabelMe's users do it."""


class Depth(IntEnum):
    """What covers what, whichever source it comes from. At one depth, later shapes cover earlier ones."""

    SURVEYED = 0
    """Ground because nothing was found there: an extent, an empty transect box."""
    DOUBTFUL = 1
    """Unknown because a plant is somewhere near: round a point, in a marked box or a transect box."""
    MARKED = 2
    """Taken to be plant: a disc at a point, the heart of a box."""
    DRAWN = 3


@dataclass(frozen=True, eq=False, slots=True)
class Shape:
    """One labelled region, and where a user would look for it."""

    name: str
    region: Region
    file: str
    number: int
    """Its position among the file's shapes or features, from 1, or its row in a sheet."""
    group: str | None = None
    """Shapes of one file, class and group are one plant."""
    depth: Depth = Depth.DRAWN
    is_blank: bool = False
    """A class raster must give every pixel a value, so its unknown ones may only be unlabelled."""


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
        return self.region.mask(Box.of(self.window))


class Canvas:
    """The shapes on one picture, bottom first, behind a spatial index."""

    def __init__(self, shapes: Sequence[Shape], codes: Sequence[int], width: int, height: int) -> None:
        self.box = Box(0, 0, width, height)
        self.shapes = shapes
        self.codes = np.array(codes, np.uint8)
        self.is_blank = np.array([shape.is_blank for shape in shapes], np.bool_)
        self.boxes = [shape.region.box & self.box for shape in shapes]
        outlines = shapely.box(*np.array(self.boxes, float).reshape(-1, 4).T)
        outlines[[box.is_empty for box in self.boxes]] = None
        self._index = shapely.STRtree(outlines)

    def touching(self, box: Box) -> list[int]:
        """The positions, in order, of the shapes that may have pixels in `box`."""
        inside = shapely.box(box.left + 0.5, box.top + 0.5, box.right - 0.5, box.bottom - 0.5)
        return sorted(self._index.query(inside).tolist())

    def paint(self, pixels: NDArray, box: Box, values: NDArray | range) -> None:
        """Write each shape's value over its part of `pixels`, which covers `box`."""
        for position in self.touching(box):
            part = self.boxes[position] & box
            if not part.is_empty:
                mask = self.shapes[position].region.mask(part)
                np.copyto(pixels[part.within(box)], values[position], where=mask)

    def tiles(self, size: int, wanted: Mask) -> list[Box]:
        """The squares of side `size`, row by row, that the `wanted` shapes may reach into."""
        reached = np.zeros((-(-self.box.bottom // size), -(-self.box.right // size)), np.bool_)
        for position in np.flatnonzero(wanted).tolist():
            box = self.boxes[position]
            if not box.is_empty:
                rows = slice(box.top // size, -(-box.bottom // size))
                reached[rows, box.left // size : -(-box.right // size)] = True
        corners = (np.argwhere(reached) * size).tolist()
        return [Box(left, top, left + size, top + size) & self.box for top, left in corners]
