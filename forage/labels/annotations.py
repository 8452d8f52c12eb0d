"""Everything labelled on one picture, and a chip's record of its place."""

import json
import os
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL.PngImagePlugin import PngImageFile
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, UNKNOWN
from forage.errors import LabelError
from forage.geo.crs import Shapes, drawn_in_pixels
from forage.geo.grid import Grid, bounds_of, overlap, shape_of, within
from forage.labels.marks import Marks
from forage.labels.plants import Plant, find_plants
from forage.labels.shapes import (
    IGNORE_NAME,
    Bitmap,
    Canvas,
    Depth,
    Drawing,
    Ellipse,
    Mark,
    Mask,
    PresenceBox,
    Shape,
)
from forage.raster.identity import PictureIdentity
from forage.raster.picture import Picture
from forage.raster.pixels import PixelSource, Read
from forage.safe_read import LARGEST, local_path
from forage.tables.parse import parse_date

PNG_KEY = "forage-chip"
CHECKED_FLAG = "checked"
"""A LabelMe file that has this flag, unticked, is a draft."""
COMPLETE_FLAG = "complete"
"""Ticked, it says that whatever is left blank is ground."""
PARTIAL_FLAG = "partial"
"""Ticked, it says that whatever is left blank is unknown, until `COMPLETE_FLAG` is ticked too."""
MODEL_LABELLED = "model-labelled"
"""The description of a shape that a model drew."""
RULE_FILE = "labelling.json"
"""In a folder of labels, it records which of `classes.RULES` the labeller follows."""

_COUNTED_SQUARE_PX = 1024
_SMALLEST_BLOOM_PX = 9


@dataclass(frozen=True)
class Chip:
    """Where a chip was cut.

    Attributes
    ----------
    mosaic
        Where the parent was when the chip was cut. It may have moved.
    fingerprint, grid, full_scale
        The parent's.
    window
        The chip's pixels in the parent.
    """

    mosaic: Path
    fingerprint: str
    grid: Grid
    window: Window
    full_scale: float | None = None
    site: str | None = None
    date: str | None = None

    @classmethod
    def cut_from(cls, picture: Picture, window: Window, site: str | None, date: str | None) -> "Chip":
        mosaic = picture.path or Path(picture.name)
        date = date or picture.date
        return cls(mosaic, picture.fingerprint, picture.grid, window, picture.full_scale, site, date)

    @property
    def parent(self) -> PictureIdentity:
        return PictureIdentity(
            self.mosaic.stem, self.grid, self.fingerprint, self.mosaic, self.site, self.date
        )

    def to_text(self, folder: Path) -> str:
        """What a chip in `folder` stores under `PNG_KEY`."""
        grid = self.grid
        mosaic = self.mosaic.resolve()
        if mosaic.drive == folder.resolve().drive:
            mosaic = Path(os.path.relpath(mosaic, folder.resolve()))
        place = grid.width, grid.height, grid.transform[:6], grid.crs and grid.crs.to_wkt()
        record = {
            "mosaic": mosaic.as_posix(),
            "grid": [*place, grid.stated_gsd_m, grid.camera_height_m],
            "window": self.window.flatten(),
        }
        return json.dumps(vars(self) | record)

    @classmethod
    def of(cls, path: Path) -> "Chip | None":
        """The place of the picture at `path`, or None if it is no chip."""
        try:
            if not path.is_file():  # Opening a pipe would wait for ever.
                return None
            with PngImageFile(path) as png:
                text = png.info[PNG_KEY]
                size = png.size
        except (KeyError, OSError, SyntaxError, ValueError):
            return None
        try:
            record = json.loads(text)
            width, height, transform, wkt, *sizes_m = record["grid"]
            crs = None if wkt is None else CRS.from_wkt(wkt)
            record["grid"] = Grid(width, height, Affine(*transform), crs, *sizes_m)
            record["mosaic"] = Path(os.path.normpath(local_path(record["mosaic"], path.parent)))
            record["window"] = Window(*record["window"])
            chip = cls(**record)
            chip._check()
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
            raise LabelError(
                f"{path}: the record of where this chip was cut is damaged. Cut it again."
            ) from None
        if size != (chip.window.width, chip.window.height):
            raise LabelError(f"{path} was resized after it was cut, so it has lost its place. Cut it again.")
        return chip

    def _check(self) -> None:
        """Raise ValueError if a record that was read from a file is impossible."""
        grid = self.grid
        window = self.window
        least_step = 1e-11 if grid.crs and grid.crs.is_geographic else 1e-6  # A micrometre.
        if not (
            all(type(count) is int and 0 <= count < 2**31 for count in (*grid.shape, *window.flatten()))
            and overlap(window, grid.whole) == window
            and all(abs(term) < LARGEST for term in grid.transform)
            and abs(grid.transform.determinant) > least_step**2
            and all(
                size is None or 1 / LARGEST < size < LARGEST
                for size in (grid.stated_gsd_m, grid.camera_height_m, self.full_scale)
            )
            and isinstance(self.fingerprint, str)
            and isinstance(self.site, str | None)
            and parse_date(self.date) == self.date
        ):
            raise ValueError

    def placed(self, picture: Picture) -> Picture:
        """The chip's own picture, with its parent's georeferencing and scale."""
        grid = self.grid.cropped(self.window)
        grid = replace(grid, stated_gsd_m=grid.stated_gsd_m or picture.grid.stated_gsd_m)
        return replace(picture, full_scale=self.full_scale, source=_Placed(picture.source, grid))


@dataclass(frozen=True)
class _Placed:
    source: PixelSource
    grid: Grid
    by_rows = True

    def opened(self) -> AbstractContextManager[Read]:
        return self.source.opened()


@dataclass(frozen=True, eq=False)
class Labels:
    """Everything labelled on one picture, from any format. Picklable and thread-safe.

    Attributes
    ----------
    name
        The picture's name, without its suffix.
    grid
        The picture's pixels, which all windows refer to.
    picture
        None where it isn't at hand.
    file, source
        The label file, and the file or folder that the user gave. Where several share a picture, the first.
    classes
        The whole set's: ground, then the species in order.
    complete
        Whether a blank pixel is ground, rather than unknown.
    finished
        Whether the labeller has ticked the picture off. None where the file has nothing to tick.
    partial
        Whether the file says that its blanks are unknown, whatever the rule of its source.
    drafted
        Whether the labels began as a model's prediction, so that a score against them leans towards it.
    presence
        Transect boxes in which flowers were seen.
    cutout
        Whether this is a cropped plant, whose surroundings were cut away.
    chip
        Where in which mosaic the picture was cut, if `forage.chips` made it.
    site, date, group
        From the flight sheet, the chip or the options. The date is YYYY-MM-DD.
    """

    name: str
    grid: Grid
    picture: Picture | None = None
    file: str = ""
    source: str = ""
    shapes: tuple[Shape, ...] = field(default=(), repr=False)
    classes: tuple[str, ...] = (GROUND_NAME,)
    complete: bool = False
    finished: bool | None = None
    partial: bool = False
    drafted: bool = False
    presence: tuple[PresenceBox, ...] = field(default=(), repr=False)
    cutout: bool = False
    chip: Chip | None = None
    site: str | None = None
    date: str | None = None
    group: str | None = None

    @property
    def identity(self) -> PictureIdentity:
        """Which picture and flight these labels are on. For a chip's mosaic, see `Chip.parent`."""
        if self.picture is None:
            return PictureIdentity(self.name, self.grid, site=self.site, date=self.date)
        return PictureIdentity.of(self.picture, self.site, self.date)

    def rasterise(self, window: Window | None = None) -> NDArray[np.uint8]:
        """Codes into `classes` for a window (by default the whole picture), or else `UNKNOWN`.

        A species' box is unknown, but for what is outlined as that species. A point paints nothing, so the
        pixels of the species in `marked` can't be scored or taught from this alone.
        """
        window = self.grid.whole if window is None else window
        codes = np.full(shape_of(window), UNKNOWN, np.uint8)
        if self.complete and (inside := overlap(window, self.grid.whole)):
            codes[within(inside, window)] = GROUND
        self._canvas.paint(codes, window, self._canvas.codes)
        for position, part, mask in self._boxes.masks(window):
            codes[part][mask & (codes[part] != self._boxes.codes[position])] = UNKNOWN
        return codes

    def blanks(self, window: Window) -> Mask:
        """Where nothing was drawn, not even a box or a shape to ignore."""
        blanks = np.ones(shape_of(window), np.bool_)
        for canvas in (self._canvas, self._boxes):
            canvas.paint(blanks, window, canvas.is_blank)
        return blanks

    def searched(self, window: Window) -> Mask:
        """Where every bloom was labelled, so that counts can be scored. It includes the blooms' own boxes."""
        searched = np.zeros(shape_of(window), np.bool_)
        if self.complete and (inside := overlap(window, self.grid.whole)):
            searched[within(inside, window)] = True
        self._search_limits.paint(searched, window, self._search_limits.codes == GROUND)
        return searched

    def labelled_windows(self, size: int) -> list[Window]:
        """Those of ``grid.windows(size)`` that may hold a known pixel or a mark."""
        if self.complete:
            return list(self.grid.windows(size))
        drawn = self._canvas_of(shape for shape in self.shapes if shape.name != IGNORE_NAME)
        return drawn.squares(size)

    @cached_property
    def marks(self) -> Marks:
        """The points and boxes of species, one for each bloom."""
        drawn = (
            (self._codes[shape.name], shape.mark, shape.file, shape.number)
            for shape in self.shapes
            if shape.mark and shape.marks_a_bloom
        )
        return Marks.of(drawn, self.grid)

    @cached_property
    def marked(self) -> frozenset[int]:
        """The codes of the species that have a point or a box on this picture."""
        return frozenset(self._codes[shape.name] for shape in self.shapes if not shape.is_painted)

    @cached_property
    def outlines_as_marks(self) -> Marks:
        """A box round each outline or group, and round each connected component of a mask.

        Outlines that hold a mark of their own species are left out, since that mark stands for them.
        """
        canvas = self._canvas_of(
            # A group of its own keeps an outline from joining those that it touches.
            shape
            if shape.group or isinstance(shape.region, Bitmap)
            else replace(shape, group=f"#{shape.number}")
            for shape in self._canvas.shapes
            if not shape.is_crowd
        )
        drawn = (
            (plant.code, Mark.between(*bounds_of(plant.window)), plant.file, plant.shapes[0])
            for plant in find_plants(canvas, least_px=_SMALLEST_BLOOM_PX)
            if not self._holds_a_mark(plant)
        )
        return Marks.of(drawn, self.grid)

    @cached_property
    def plants(self) -> list[Plant]:
        """What is outlined. Marks are not plants."""
        return find_plants(self._canvas)

    @cached_property
    def pixel_counts(self) -> NDArray[np.int64]:
        """How many pixels each class has, whether or not the picture has data there."""
        counts = np.zeros(UNKNOWN + 1, np.int64)
        for window in {*self._canvas.squares(_COUNTED_SQUARE_PX), *self._boxes.squares(_COUNTED_SQUARE_PX)}:
            codes = self.rasterise(window)
            for code in {GROUND, UNKNOWN, *self._canvas.codes[self._canvas.touching(window)].tolist()}:
                counts[code] += np.count_nonzero(codes == code)
        counts[GROUND if self.complete else UNKNOWN] += self.grid.width * self.grid.height - counts.sum()
        return counts[: len(self.classes)]

    def in_pixels(self, geometries: Shapes, crs: object, file: str) -> Shapes:
        """Geometries from the GIS layer `file` as columns and rows of this picture."""
        picture = self.picture or self.name
        return drawn_in_pixels(geometries, crs, self.grid, file=file, picture=picture, error=LabelError)

    def require_picture(self) -> Picture:
        """The picture, for work that can't be done without it."""
        if self.picture is None:
            raise LabelError(
                f"{self.file}: its picture {self.name!r} was not found. "
                "Put the picture beside the labels, or give it or its folder with --image."
            )
        return self.picture

    def _holds_a_mark(self, plant: Plant) -> bool:
        near = self.marks.within(plant.window)
        near = near[near.codes == plant.code].shifted(-plant.window.col_off, -plant.window.row_off)
        return len(near) > 0 and bool(plant.mask()[near.rows.astype(int), near.columns.astype(int)].any())

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.classes)} | {IGNORE_NAME: UNKNOWN}

    @cached_property
    def _canvas(self) -> Canvas:
        return self._canvas_of(shape for shape in self.shapes if shape.is_painted)

    @cached_property
    def _boxes(self) -> Canvas:
        return self._canvas_of(
            shape for shape in self.shapes if shape.is_species and shape.mark and not shape.mark.is_point
        )

    @cached_property
    def _search_limits(self) -> Canvas:
        """The shapes inside which every bloom was labelled, under those inside which that isn't known."""
        return self._canvas_of(
            _true_to_size(shape)
            for shape in self.shapes
            if shape.depth is Depth.SURVEYED
            or shape.name == IGNORE_NAME
            or (shape.is_crowd and shape.is_species)
        )

    def _canvas_of(self, shapes: Iterable[Shape]) -> Canvas:
        ordered = sorted(shapes, key=lambda shape: shape.depth)
        return Canvas(ordered, [self._codes[shape.name] for shape in ordered], self.grid)


def _true_to_size(shape: Shape) -> Shape:
    """LabelMe paints a circle half a pixel too wide, which would take blooms on its rim out of a count."""
    if not (isinstance(shape.region, Drawing) and shape.region.figure == "ellipse"):
        return shape
    corners = shape.region.points
    return replace(shape, region=Ellipse(*corners.mean(axis=0), *np.ptp(corners, axis=0) / 2))
