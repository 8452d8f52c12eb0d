"""A chip's memory of its place, kept inside its PNG so that it survives renaming, moving and LabelMe."""

import json
import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from PIL.PngImagePlugin import PngImageFile
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.errors import LabelError
from forage.imagery import Grid, Picture, overlap
from forage.imagery.pixels import Read, Source
from forage.sheets import local_path, parse_date
from forage.sheets.values import LARGEST

PNG_KEY = "forage-chip"
CHECKED_FLAG = "checked"
"""A LabelMe file that has this flag, unticked, is a draft."""
COMPLETE_FLAG = "complete"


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

    def to_text(self, folder: Path) -> str:
        """What a chip in `folder` stores under `PNG_KEY`."""
        grid = self.grid
        mosaic = self.mosaic.resolve()
        if mosaic.drive == folder.resolve().drive:
            mosaic = Path(os.path.relpath(mosaic, folder.resolve()))
        record = {
            "mosaic": mosaic.as_posix(),
            "grid": [
                grid.width,
                grid.height,
                grid.transform[:6],
                grid.crs and grid.crs.to_wkt(),
                grid.stated_gsd_m,
            ],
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
                text, size = png.info[PNG_KEY], png.size
        except (KeyError, OSError, SyntaxError, ValueError):
            return None
        try:
            record = json.loads(text)
            width, height, transform, wkt, stated_gsd_m = record["grid"]
            crs = None if wkt is None else CRS.from_wkt(wkt)
            record["grid"] = Grid(width, height, Affine(*transform), crs, stated_gsd_m)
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
        grid, window = self.grid, self.window
        least_step = 1e-11 if grid.crs and grid.crs.is_geographic else 1e-6  # A micrometre.
        if not (
            all(type(count) is int and 0 <= count < 2**31 for count in (*grid.shape, *window.flatten()))
            and overlap(window, grid.whole) == window
            and all(abs(term) < LARGEST for term in grid.transform)
            and abs(grid.transform.determinant) > least_step**2
            and all(
                size is None or 1 / LARGEST < size < LARGEST for size in (grid.stated_gsd_m, self.full_scale)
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
    source: Source
    grid: Grid
    by_rows = True

    def opened(self) -> AbstractContextManager[Read]:
        return self.source.opened()
