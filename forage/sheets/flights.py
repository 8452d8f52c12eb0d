"""The sheet that lists a study's flights."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forage.classes import name_key
from forage.errors import SheetError
from forage.sheets.cells import SHEET_SUFFIXES
from forage.sheets.files import local_path
from forage.sheets.sheet import read_sheet
from forage.sheets.species import SPECIES_HEADINGS

if TYPE_CHECKING:
    from pandas import DataFrame

MOSAIC_HEADINGS = (
    "orthomosaic",
    "ortho",
    "orthophoto",
    "mosaic file",
    "mosaic path",
    "map name",
    "image",
    "picture",
    "photo",
)
_COLUMNS = {
    "mosaic": (*MOSAIC_HEADINGS, "file", "filename", "path"),
    "site": ("site name", "site id", "location", "place"),
    "date": ("flight date", "date flown", "flown", "day"),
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
    sheet = read_sheet(source, {**_COLUMNS, "species": (*SPECIES_HEADINGS, "label")}, header_only=True)
    return sheet.has("mosaic") and not sheet.has("species")


def read_flights(source: "str | os.PathLike[str] | DataFrame") -> list[Flight]:
    """Read a sheet with the columns mosaic, and optionally site, date, labels, model and group.

    Several label sources in one cell are separated by ``;`` or ``|``.
    """
    sheet = read_sheet(source, _COLUMNS, required=["mosaic"])
    texts = {column: sheet.texts(column) for column in _COLUMNS}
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
