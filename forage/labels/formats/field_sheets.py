"""What sheets from the field have in common: rows that may belong to different flights."""

import datetime as dt
import logging

from forage.errors import LabelError
from forage.labels.labels import Labels
from forage.labels.sources import Options
from forage.sheets import Sheet
from forage.sheets.flights import MOSAIC_HEADINGS
from forage.sheets.species import SPECIES_HEADINGS

log = logging.getLogger(__name__)

COLUMNS = {
    "species": (*SPECIES_HEADINGS, "label"),
    "mosaic": ("map", *MOSAIC_HEADINGS, "image path", "filename"),
    "date": ("survey date",),
}
DAYS_FROM_FLIGHT = 7
"""How long before or after a flight a survey still says what was in bloom on it."""


def by_mosaic(sheet: Sheet, rows: list[int], options: Options) -> list[tuple[Labels | None, str, list[int]]]:
    """For each mosaic wanted: its empty labels (None if it isn't at hand), its name, and which of `rows`."""
    mosaics = sheet.texts("mosaic")
    if not any(mosaics):
        rows = _near_flight(sheet, rows, options.date)
    parts = options.pairing.for_rows(sheet.name, [mosaics[index] for index in rows])
    return [(labels, name, [rows[position] for position in chosen]) for labels, name, chosen in parts]


def _near_flight(sheet: Sheet, rows: list[int], flown: str | None) -> list[int]:
    if flown is None and len(set(sheet.texts("date")) - {""}) < 2:
        return rows
    dates = sheet.dates("date")
    if not (known := [date for index in rows if (date := dates[index])]):
        return rows
    surveyed = f"{sheet.name} was surveyed from {min(known)} to {max(known)}"
    if flown is None:
        if (max(known) - min(known)).days > 2 * DAYS_FROM_FLIGHT:
            raise LabelError(
                f"{surveyed}, but labels hold for one flight. Give --date, or add a column 'mosaic'."
            )
        return rows
    day = dt.date.fromisoformat(flown)
    near = [index for index in rows if (date := dates[index]) and abs((date - day).days) <= DAYS_FROM_FLIGHT]
    if not near:
        raise LabelError(
            f"{surveyed}, never within {DAYS_FROM_FLIGHT} days of the flight on {flown}. "
            "If it does hold for that flight, add a column 'mosaic' that names it."
        )
    if len(near) < len(rows):
        week = f"within {DAYS_FROM_FLIGHT} days of {flown}"
        log.warning("%s: only the %d rows dated %s are used.", sheet.name, len(near), week)
    return near
