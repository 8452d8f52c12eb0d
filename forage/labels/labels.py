"""Everything labelled on one picture."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, UNKNOWN
from forage.errors import LabelError
from forage.imagery import Grid, Picture
from forage.labels.chip import Chip
from forage.labels.plants import Plant, find_plants
from forage.labels.regions import Box, Mask
from forage.labels.shapes import IGNORE_NAME, Canvas, PresenceBox, Shape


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
    presence: tuple[PresenceBox, ...] = field(default=(), repr=False)
    cutout: bool = False
    chip: Chip | None = None
    site: str | None = None
    date: str | None = None
    group: str | None = None

    def rasterise(self, window: Window | None = None) -> NDArray[np.uint8]:
        """Codes into `classes` for a window (by default the whole picture), or else `UNKNOWN`."""
        box = self._canvas.box if window is None else Box.of(window)
        codes = np.full(box.shape, UNKNOWN, np.uint8)
        if self.complete and not (inside := box & self._canvas.box).is_empty:
            codes[inside.within(box)] = GROUND
        self._canvas.paint(codes, box, self._canvas.codes)
        return codes

    def blanks(self, window: Window) -> Mask:
        """Where nothing was drawn, not even a shape to ignore."""
        box = Box.of(window)
        blanks = np.ones(box.shape, np.bool_)
        self._canvas.paint(blanks, box, self._canvas.is_blank)
        return blanks

    def labelled_windows(self, size: int) -> list[Window]:
        """Those of ``grid.windows(size)`` that may hold a known pixel."""
        if self.complete:
            return list(self.grid.windows(size))
        return [tile.window for tile in self._canvas.tiles(size, self._canvas.codes != UNKNOWN)]

    @cached_property
    def plants(self) -> list[Plant]:
        return find_plants(self._canvas)

    @cached_property
    def pixel_counts(self) -> NDArray[np.int64]:
        """How many pixels each class has, whether or not the picture has data there."""
        counts = np.zeros(UNKNOWN + 1, np.int64)
        for tile in self._canvas.tiles(1024, np.ones(len(self.shapes), np.bool_)):
            codes = self.rasterise(tile.window)
            for code in {GROUND, UNKNOWN, *self._canvas.codes[self._canvas.touching(tile)].tolist()}:
                counts[code] += np.count_nonzero(codes == code)
        counts[GROUND if self.complete else UNKNOWN] += self.grid.width * self.grid.height - counts.sum()
        return counts[: len(self.classes)]

    def require_picture(self) -> Picture:
        """The picture, for work that can't be done without it."""
        if self.picture is None:
            raise LabelError(
                f"{self.file}: its picture {self.name!r} was not found. "
                "Put the picture beside the labels, or give it or its folder with --image."
            )
        return self.picture

    @cached_property
    def _canvas(self) -> Canvas:
        code_of = {name: code for code, name in enumerate(self.classes)} | {IGNORE_NAME: UNKNOWN}
        shapes = sorted(self.shapes, key=lambda shape: shape.depth)
        return Canvas(shapes, [code_of[shape.name] for shape in shapes], self.grid.width, self.grid.height)
