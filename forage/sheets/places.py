"""Coordinates in a sheet."""

from dataclasses import dataclass
from functools import cache, partial

from forage.errors import SheetError
from forage.sheets.sheet import Sheet
from forage.sheets.values import parse_degrees, parse_number

PLACE_COLUMNS = {
    "longitude": ("lon", "long", "lng", "decimal longitude", "gps longitude", "gps lon", "longitude dd"),
    "latitude": ("lat", "decimal latitude", "gps latitude", "gps lat", "latitude dd"),
    "easting": ("east", "utm e", "utm x", "utm easting", "easting m"),
    "northing": ("north", "utm n", "utm y", "utm northing", "northing m"),
    "column": ("col", "x px", "pixel x", "px x"),
    "row": ("y px", "pixel y", "px y"),
    "x": ("x coordinate", "x coord", "point x"),
    "y": ("y coordinate", "y coord", "point y"),
    "crs": ("epsg", "srid"),
}
"""Add these to a sheet's columns, for `read_places`."""

_FRAMES = {
    "degrees": ("longitude", "latitude"),
    "map": ("easting", "northing"),
    "unstated": ("x", "y"),
    "pixels": ("column", "row"),
}


@dataclass(frozen=True)
class Places:
    """One (x, y) a row, or None where the row has none.

    Attributes
    ----------
    frame
        What the headings say that they are: "degrees", "map", "pixels" or, for x and y, "unstated".
    crs
        EPSG:4326 for degrees, or what the sheet's `crs` column says. Otherwise None.
    """

    points: list[tuple[float, float] | None]
    frame: str
    crs: str | None


def has_places(sheet: Sheet, prefix: str = "") -> bool:
    return any(sheet.has(prefix + x, prefix + y) for x, y in _FRAMES.values())


def read_places(sheet: Sheet, prefix: str = "") -> Places:
    """The coordinates in the `PLACE_COLUMNS`, whose names may have a `prefix`."""
    frame = next((frame for frame, (x, y) in _FRAMES.items() if sheet.has(prefix + x, prefix + y)), None)
    if frame is None:
        pairs = "; ".join(f"{prefix}{x} and {prefix}{y}" for x, y in _FRAMES.values())
        raise SheetError(f"{sheet.name} has no coordinates. Give it one of these pairs of columns: {pairs}.")
    across, down = (prefix + column for column in _FRAMES[frame])
    if frame == "degrees":
        xs = sheet.parsed(across, partial(parse_degrees, hemispheres="EW"))
        ys = sheet.parsed(down, partial(parse_degrees, hemispheres="NS"))
    else:
        xs, ys = sheet.numbers(across), sheet.numbers(down)
    for index, (x, y) in enumerate(zip(xs, ys, strict=True)):
        if (x is None) != (y is None):
            raise sheet.error(
                index, f"{sheet.heading(across if x is None else down)!r} is empty. Fill it in."
            )
    points = [None if x is None or y is None else (x, y) for x, y in zip(xs, ys, strict=True)]
    return Places(points, frame, None if frame == "pixels" else _crs(sheet, frame))


def _crs(sheet: Sheet, frame: str) -> str | None:
    if frame == "degrees":
        return "EPSG:4326"
    named = set(filter(None, sheet.parsed("crs", cache(_epsg))))
    if len(named) > 1:
        raise SheetError(f"{sheet.name} mixes {' and '.join(sorted(named))}. Use one CRS in a sheet.")
    return next(iter(named), None)


def _epsg(text: str) -> str:
    from rasterio import Env
    from rasterio.crs import CRS

    try:
        code = int(parse_number(text.upper().removeprefix("EPSG").strip(": "), usual_mark=None))
        with Env():
            return CRS.from_epsg(code).to_string()
    except (OverflowError, ValueError):
        raise ValueError("is not an EPSG code. Write one such as EPSG:32611") from None
