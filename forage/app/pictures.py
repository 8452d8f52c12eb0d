"""The pictures that the app was given. Each is opened when first looked at, so a folder may hold hundreds."""

import datetime as dt
import hashlib
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forage.app.tiles import Pyramid
from forage.errors import UsageError
from forage.geo.crs import can_transfer, reproject, transfer_points
from forage.geo.grid import Grid, is_on_earth
from forage.mapping.batch import Images, find_inputs
from forage.raster.identity import PictureIdentity
from forage.raster.picture import Picture
from forage.raster.reader import PictureOptions

_KEPT_OPEN = 3


@dataclass(frozen=True)
class OpenPicture:
    identity: PictureIdentity
    pyramid: Pyramid

    @property
    def picture(self) -> Picture:
        return self.pyramid.picture

    @property
    def grid(self) -> Grid:
        return self.identity.grid


class Pictures:
    """Pictures by key. A key stands for a path, and is all that a request can say of one.

    Attributes
    ----------
    arguments
        What names the same pictures, read in the same way, on a command line.
    """

    def __init__(
        self, images: Images, options: PictureOptions, site: str | None, date: str | dt.date | None
    ) -> None:
        inputs = find_inputs(images, site, date)
        paths = [each.path.absolute() for each in inputs if each.path]
        if len(paths) < len(inputs):
            raise UsageError("Chips must lead back to a file. Save the picture, and give its path.")
        self._inputs = {key_of(path): (path, each) for path, each in zip(paths, inputs, strict=True)}
        self._options = options
        self._open: dict[str, OpenPicture] = {}
        self._lock = threading.Lock()

        typed: Sequence[Any] = images if isinstance(images, list | tuple) else [images]
        are_paths = all(isinstance(each, str | os.PathLike) for each in typed)
        self.arguments = [as_argument(each) for each in (typed if are_paths else paths)]
        bands = options.bands if isinstance(options.bands, str | None) else ",".join(map(str, options.bands))
        flags = {
            "site": site,
            "date": date,
            "bands": bands,
            "gsd-cm": options.gsd_cm,
            "full-scale": options.full_scale,
        }
        self.arguments += [f"--{flag}={value}" for flag, value in flags.items() if value]
        self[next(iter(self._inputs))]  # A picture that can't be read is reported before the app starts.

    def __getitem__(self, key: str) -> OpenPicture:
        if key not in self._inputs:
            raise UsageError("That picture isn't one of those that `forage label` was started with.")
        with self._lock:
            if (found := self._open.pop(key, None)) is None:
                path, flight = self._inputs[key]
                picture = self._options.open(path)
                found = OpenPicture(PictureIdentity.of(picture, flight.site, flight.date), Pyramid(picture))
            self._open[key] = found
            if len(self._open) > _KEPT_OPEN:
                self._open.pop(next(iter(self._open))).pyramid.close()
            return found

    def __contains__(self, key: str) -> bool:
        return key in self._inputs

    def titles(self) -> dict[str, str]:
        """By key: the site, the date and as much of the path as sets it apart."""
        return {
            key: " · ".join(filter(None, [flight.site, flight.date, str(flight.subfolder / path.name)]))
            for key, (path, flight) in self._inputs.items()
        }

    def close(self) -> None:
        for each in self._open.values():
            each.pyramid.close()


def key_of(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]


def as_argument(path: str | os.PathLike[str]) -> str:
    """A path that a command can't take for an option."""
    text = os.fspath(path)
    return f"./{text}" if text.startswith("-") else text


def coordinates_text(grid: Grid, column: float, row: float) -> str:
    """A place in pixels and, as far as the picture knows them, in its CRS and in degrees."""
    parts = [f"column {int(column):,}, row {int(row):,}"]
    x, y = grid.transform @ (column, row)
    if grid.is_placed and not (grid.crs and grid.crs.is_geographic):
        parts.append(f"x {x:.2f}, y {y:.2f}")
    if is_on_earth(grid.crs):
        longitude, latitude = reproject(np.array([x, y]), grid.crs, "EPSG:4326")
        parts.append(f"latitude {latitude:.7f}, longitude {longitude:.7f}")
    return " · ".join(parts)


def same_place(grid: Grid, column: float, row: float, other: Grid) -> list[float] | None:
    """The column and row of a place on another flight, if it was flown then too."""
    if not (can_transfer(grid, other) and grid.gsd_m and other.gsd_m):
        return None
    column, row = transfer_points(np.array([column, row]), grid, other).tolist()
    return [column, row] if 0 <= column < other.width and 0 <= row < other.height else None
