"""Shapes, and painting them into any window of a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.labels.regions import Box, Mask, Region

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
