"""The sheets and columns that several commands read: species, flights and coordinates."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forage.classes import GROUND_NAME, Colour, means_ground, name_key
from forage.errors import SheetError
from forage.geo.grid import Frame
from forage.safe_read import local_path
from forage.tables.parse import as_text, is_missing, parse_degrees
from forage.tables.sheet import SHEET_SUFFIXES, Sheet, heading_key, read_sheet

if TYPE_CHECKING:
    from pandas import DataFrame
    from pyproj import CRS

log = logging.getLogger(__name__)

SPECIES_HEADINGS = (
    "flower species",
    "plant species",
    "species name",
    "scientific name",
    "latin name",
    "taxon",
    "species code",
    "species seen",
    "spp",
    "sp",
    "class",
)
_COLUMNS = {
    "code": ("species code", "abbreviation", "value", "class id"),
    "species": (*SPECIES_HEADINGS, "name"),
    "aliases": ("alias", "synonyms", "synonym", "other names"),
    "common name": (),
    "colour": ("color", "map colour", "map color", "hex"),
}


@dataclass(frozen=True)
class SpeciesTable:
    """The species that each code or alias stands for (by `name_key`), and each species' colour."""

    names: dict[str, str] = field(default_factory=dict)
    colours: dict[str, Colour] = field(default_factory=dict)

    def resolve(self, name: str) -> str:
        """The table's name for `name`, or else `name` itself without stray spaces and control characters."""
        name = " ".join(as_text(name).split())
        return self.names.get(name_key(name), name)

    def key(self, name: str) -> str:
        """What all the spellings, codes and aliases of one species have in common."""
        return name_key(self.resolve(name))


def means_no_flowers(text: str) -> bool:
    """Whether a species cell says that there was none."""
    return means_ground(text) or name_key(text) in {"0", "none", "nofl", "noflowers", "nothing"}


def read_species(source: "str | os.PathLike[str] | DataFrame | SpeciesTable | None") -> SpeciesTable:
    """Read a sheet with the column species, and any of code, aliases and colour."""
    if source is None or isinstance(source, SpeciesTable):
        return source or SpeciesTable()
    sheet = read_sheet(source, _COLUMNS, required=["species"])
    table = SpeciesTable()
    columns = (sheet.texts(column) for column in ("species", "code", "common name", "aliases"))
    rows = zip(sheet.parsed("colour", _parse_colour), *columns, strict=True)
    for index, (colour, species, code, common_name, aliases) in enumerate(rows):
        if not species:
            raise sheet.error(
                index, f"{sheet.heading('species')!r} is empty. Name the species, or write 'ground'."
            )
        species = GROUND_NAME if means_no_flowers(species) else table.resolve(species)
        for alias in (species, code, common_name, *re.split("[;,|]", aliases)):
            if not is_missing(alias.strip()) and table.names.setdefault(name_key(alias), species) != species:
                raise sheet.error(
                    index, f"{alias.strip()!r} already stands for {table.resolve(alias)}. Keep one meaning."
                )
        if colour:
            table.colours[species] = colour
    return table


def _parse_colour(text: str) -> Colour:
    from PIL import ImageColor

    if re.fullmatch("[0-9a-fA-F]{6}", text):
        text = f"#{text}"
    elif len(numbers := re.findall(r"\d+", text)) == 3 and text[0] in "(0123456789":
        text = f"rgb({','.join(numbers)})"
    try:
        red, green, blue = bytes(ImageColor.getrgb(text.replace(" ", ""))[:3])
    except ValueError:
        raise ValueError("is not a colour. Write one such as #8a2be2, violet or 138 43 226") from None
    return red, green, blue


_FILE_ENDINGS = ("", " file", " path", " file name", " name")
_MOSAIC_WORDS = ("mosaic", "orthomosaic", "ortho", "orthophoto")
MOSAIC_HEADINGS = (*(word + end for end in _FILE_ENDINGS for word in _MOSAIC_WORDS), "map name")
PICTURE_HEADINGS = (
    *(word + end for end in _FILE_ENDINGS for word in ("image", "picture", "photo")),
    "filename",
)
"""These may name the mosaic, or a photo that was attached in the field."""
FLIGHT_HEADINGS = ("flight", "flight name", "flight id", "raster", "file", "path", "image id")
"""These may name the mosaic, or anything else."""
FLIGHT_DATE_HEADINGS = ("flight date", "date flown", "flown")
SURVEY_DATE_HEADINGS = (
    "survey date",
    "date surveyed",
    "date observed",
    "observed on",
    "event date",
    "date time",
)
_FLIGHT_COLUMNS = {
    # A heading for the file outranks one that may hold only a name for it.
    "mosaic": sorted((*MOSAIC_HEADINGS, *PICTURE_HEADINGS, "file", "path"), key=lambda text: " name" in text),
    "site": ("site name", "site id", "location", "place"),
    "date": (*FLIGHT_DATE_HEADINGS, "day"),
    "labels": ("label file", "label files", "labels file", "annotations"),
    "model": ("model file",),
    "group": ("validation group",),
}


@dataclass(frozen=True)
class Flight:
    """One row of a flight sheet. Paths start from the sheet's folder, and needn't exist."""

    mosaic: Path
    site: str | None = None
    date: str | None = None
    """YYYY-MM-DD."""
    labels: tuple[Path, ...] = ()
    model: Path | None = None
    group: str | None = None


def is_flight_sheet(source: Any) -> bool:
    """Whether a path or DataFrame is a table of mosaics, rather than of plants or anything else."""
    if isinstance(source, str | os.PathLike):
        if Path(source).suffix.lower() not in SHEET_SUFFIXES or not Path(source).is_file():
            return False
    elif not hasattr(source, "columns") or hasattr(source, "active_geometry_name"):
        return False
    sheet = read_sheet(source, {**_FLIGHT_COLUMNS, "species": (*SPECIES_HEADINGS, "label")}, header_only=True)
    return sheet.has("mosaic") and not sheet.has("species")


def read_flights(source: "str | os.PathLike[str] | DataFrame") -> list[Flight]:
    """Read a sheet with the columns mosaic, and optionally site, date, labels, model and group.

    Several label sources in one cell are separated by ``;`` or ``|``.
    """
    sheet = read_sheet(source, _FLIGHT_COLUMNS, required=["mosaic"])
    texts = {column: sheet.texts(column) for column in _FLIGHT_COLUMNS}
    wanted = ["mosaic", *(column for column in ("site", "date") if any(texts[column]))]
    dates = sheet.dates("date")
    sites: dict[str, str] = {}
    flights: dict[Path, Flight] = {}
    for index, date in enumerate(dates):
        row = {column: cells[index] for column, cells in texts.items()}
        for column in wanted:
            # A cell left empty to mean "as above" would quietly split a site or drop a date.
            if not row[column]:
                raise sheet.error(index, f"{sheet.heading(column)!r} is empty. Fill it in on every row.")
        mosaic = local_path(row["mosaic"], sheet.folder)
        if mosaic.resolve() in flights:
            raise sheet.error(index, f"{row['mosaic']} is listed twice. Give each mosaic one row.")
        labels = filter(str.strip, re.split(r"[;\n]|\|(?!layername=)", row["labels"]))
        flights[mosaic.resolve()] = Flight(
            mosaic,
            sites.setdefault(name_key(row["site"]), row["site"]) or None,
            date.isoformat() if date else None,
            tuple(local_path(path, sheet.folder) for path in labels),
            local_path(row["model"], sheet.folder) if row["model"] else None,
            row["group"] or None,
        )
    if not flights:
        raise SheetError(f"{sheet.name} has a header but no flights. Add a row for each mosaic.")
    return list(flights.values())


CRS_COLUMNS = {
    "crs": (
        "epsg",
        "epsg code",
        "srid",
        "srs",
        "wkid",
        "spatial reference",
        "coord system",
        "coordinate system",
        "coordinate reference system",
        "projection",
    ),
    "datum": ("geodetic datum", "horizontal datum", "map datum", "gps datum"),
    "utm zone": ("zone utm",),
}
PLACE_COLUMNS = {
    "longitude": ("lon", "long", "lng", "decimal longitude", "gps longitude", "gps lon", "longitude dd"),
    "latitude": ("lat", "decimal latitude", "gps latitude", "gps lat", "latitude dd"),
    "easting": ("east", "utm e", "utm x", "utm easting", "easting m"),
    "northing": ("north", "utm n", "utm y", "utm northing", "northing m"),
    "column": ("col", "x px", "pixel x", "px x"),
    "row": ("y px", "pixel y", "px y"),
    "x": ("x coordinate", "x coord", "point x"),
    "y": ("y coordinate", "y coord", "point y"),
    **CRS_COLUMNS,
}
"""Add these to a sheet's columns, for `read_places`."""

_CRS_LABELS = "|".join(name for column in ("crs", "datum") for name in (column, *CRS_COLUMNS[column]))
_CRS_REMARK = re.compile(rf"^[# ]*(?:{_CRS_LABELS}) *[:=][ :]*([^:\n]+)", re.IGNORECASE | re.MULTILINE)
_DATUM_AND_ZONE = re.compile(r"(.+?)[ /,-]*UTM *(?:zone)? *(\d\d?[NS])", re.IGNORECASE)
# S may be "south", or the band from 32 to 40 degrees north. Only Patagonia has those northings in the south.
_BAND_S_NORTHINGS = (3_540_000, 4_440_000)
_PATAGONIAN_ZONES = range(18, 22)
_FRAMES: dict[Frame, tuple[str, str]] = {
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
        What the sheet says, in a column or in its title. If nothing, EPSG:4326 for degrees, or else None.
    """

    points: list[tuple[float, float] | None]
    frame: Frame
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
    return places_in(sheet, points, frame)


def places_in(sheet: Sheet, points: list[tuple[float, float] | None], frame: Frame) -> Places:
    """Points from a sheet, in the CRS that it states."""
    _, northing = next(filter(None, points), (0, 0))
    return Places(points, frame, None if frame == "pixels" else _crs(sheet, frame, northing))


def _crs_in_remarks(sheet: Sheet) -> "Iterator[CRS]":
    """By its code anywhere in a title, heading or comment, or else on a line such as "Datum: NAD27"."""
    codes = re.findall(r"EPSG\W{0,3}\d{4,5}", sheet.remarks, re.IGNORECASE)
    for text in codes or _CRS_REMARK.findall(sheet.remarks):
        try:
            if crs := _parse_datum(text.strip()):
                yield crs
        except ValueError as cause:
            if codes or re.search(r"[A-Z]{2}\W?\d", text):  # Unlike "UTM", or the German "Datum: Juni 2024".
                raise SheetError(f"{sheet.name}: {text[:80]!r} in its title or comments {cause}.") from None


def _crs(sheet: Sheet, frame: Frame, northing: float) -> str | None:
    stated = {*sheet.parsed("crs", _parse_crs), *_crs_in_remarks(sheet)} - {None}
    datum = _only(sheet, set(sheet.parsed("datum", _parse_datum)))
    if frame == "degrees":
        # A projection describes the sheet's other coordinates, if it has any.
        has_others = any(sheet.has(*_FRAMES[other]) for other in ("map", "unstated"))
        geographic = {crs.geodetic_crs for crs in stated if crs and (crs.is_geographic or not has_others)}
        return _code(_only(sheet, {datum, *geographic})) or "EPSG:4326"
    projected = _only(sheet, {crs for crs in stated if crs and not crs.is_geographic})
    datum = _only(sheet, {datum, *(crs for crs in stated if crs and crs.is_geographic)})
    projected = projected or _utm_zone(sheet, frame, datum, northing)
    if projected is None and datum and frame == "map" and not _is_modern(datum):
        raise SheetError(f"{sheet.name} gives the datum {datum.name} but no projection. Add a column 'epsg'.")
    return _code(projected or (datum if frame == "unstated" else None))


def _utm_zone(sheet: Sheet, frame: Frame, datum: "CRS | None", northing: float) -> "CRS | None":
    """A column headed just Zone may name plots, so it counts only if it holds one UTM zone."""
    parse = cache(partial(_parse_utm_zone, datum, northing))
    keys = list(map(heading_key, sheet.header))
    if frame == "map" and "zone" in keys and not sheet.has("utm zone"):
        with suppress(SheetError):
            zones = replace(sheet, positions={"zone": keys.index("zone")}).parsed("zone", parse)
            if crs := _only(sheet, set(zones)):
                log.info("%s: by its zone, the coordinates are taken to be in %s.", sheet.name, _code(crs))
                return crs
    return _only(sheet, set(sheet.parsed("utm zone", parse)))


def _only(sheet: Sheet, stated: "set[CRS | None]") -> "CRS | None":
    by_code = {_code(crs): crs for crs in stated if crs}
    if len(by_code) > 1:
        raise SheetError(
            f"{sheet.name} mixes {' and '.join(sorted(map(str, by_code)))}. Use one CRS in a sheet."
        )
    return next(iter(by_code.values()), None)


def _code(crs: "CRS | None") -> str | None:
    return ":".join(crs.to_authority() or [crs.to_wkt()]) if crs else None


def _is_modern(datum: "CRS") -> bool:
    """Whether it is within a metre or two of WGS 84, as is whatever a drone's mosaic is in."""
    return bool(datum.ellipsoid and datum.ellipsoid.name in ("WGS 84", "GRS 1980"))


@cache
def _parse_crs(text: str) -> "CRS":
    """A code, WKT, or a name as EPSG or ArcGIS has it. PROJ alone would take any part of any name."""
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    with suppress(CRSError, OverflowError, ValueError):
        if re.match(r"[A-Z_]+\[", text):
            return CRS.from_wkt(text)
        if code := re.search(r"(?:EPSG(?::[\d.]+:|\W*)|^)(\d{1,3})[.,' ]?(\d{3})(?!\d)", text, re.IGNORECASE):
            return CRS.from_epsg(code[1] + code[2])
        text = re.sub(r"^(?:GCS )?(WGS|NAD|ETRS|ED|GDA) ?19", r"\1", text.replace("_", " "))
        if utm := _DATUM_AND_ZONE.fullmatch(text):
            text = f"{_parse_crs(utm[1]).name} / UTM zone {utm[2]}"
        key = re.sub(r"19(?=\d\d$)", "", heading_key(text))
        if text[:1].isalpha() and "=" not in text:
            crs = CRS(text)
            if key in map(heading_key, (crs.name, crs.name.partition("/")[2])):
                return crs
    raise ValueError("is not an EPSG code. Write one such as EPSG:32611")


def is_date(datum: str) -> bool:
    """In German, Dutch and Swedish, a column Datum holds dates. A datum's code is in the 4000s."""
    return bool(re.match(r"(?!4\d{3}$)(\w\w\W+(?=\d+\.))?\d", datum))


def _parse_datum(text: str) -> "CRS | None":
    return None if is_date(text) else _parse_crs(text)


def _parse_utm_zone(datum: "CRS | None", northing: float, text: str) -> "CRS":
    """As a GPS shows it, with the letter of a band of latitude, or with its hemisphere."""
    from pyproj.crs import ProjectedCRS
    from pyproj.crs.coordinate_operation import UTMConversion

    match = re.fullmatch(r"0?([1-9]|[1-5]\d|60) ?([C-HJ-NP-X]|NORTH|SOUTH)", text.upper())
    in_band_s = match and match[2] == "S" and _BAND_S_NORTHINGS[0] < northing < _BAND_S_NORTHINGS[1]
    if not match or (in_band_s and int(match[1]) in _PATAGONIAN_ZONES):
        raise ValueError("doesn't show the hemisphere for certain. Write it as '11 north' or '33 south'")
    is_south = match[2] < "N" or (match[2] in ("S", "SOUTH") and not in_band_s)
    conversion = UTMConversion(match[1], "S" if is_south else "N")
    return ProjectedCRS(conversion, geodetic_crs=datum or _parse_crs("4326"))
