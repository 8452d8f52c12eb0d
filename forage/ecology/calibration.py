"""Flowers per square metre of mapped patch, from flowers counted in plots or on marked plants."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from forage.classes import name_key
from forage.ecology.estimator import Z_95
from forage.ecology.placing import transformed
from forage.ecology.sources import Source
from forage.ecology.study import Findings, Study
from forage.ecology.traits import DENSITY, FROM_COUNTS, amounts
from forage.ecology.zones import ZONE_HEADINGS, Rings, Zones, one_grid, read_points
from forage.errors import SheetError
from forage.labels.formats import marked_plants
from forage.labels.names import are_alike
from forage.sheets import Sheet, SpeciesTable, read_sheet
from forage.sheets.places import has_places
from forage.sheets.values import decimal_mark, parse_number

log = logging.getLogger(__name__)

_COLUMNS = {
    "flowers": ("flower count", "n flowers", "number of flowers", "no of flowers", "floral units", "count"),
    "zone": ZONE_HEADINGS,
    "radius_m": (),
    "date": ("flight date", "survey date", "day"),
    **marked_plants.COLUMNS,
}
_WHOLLY_SURVEYED = 0.99


def calibrate(
    traits: pd.DataFrame, counts: Source, study: Study, plots: Zones | None, aliases: SpeciesTable
) -> pd.DataFrame:
    """`traits`, with each counted species' density replaced by all its flowers over all its mapped area."""
    sheet = read_sheet(counts, _COLUMNS, required=["species", "flowers"])
    if not len(sheet):
        raise SheetError(f"{sheet.name} has no rows under its header. Fill it in.")
    pairs = _counts_and_areas(sheet, study, _places(sheet, study, plots), aliases)
    traits = traits.assign(margin_per_m2=np.nan, counts=0)
    for name, counted in pairs.groupby("species"):
        flowers, area = counted["flowers"], counted["area"]
        if not area.any():
            log.warning("%s: no %s is mapped where it was counted, so it isn't calibrated.", sheet.name, name)
            continue
        density = flowers.sum() / area.sum()
        margin = Z_95 * (flowers - density * area).sem() / area.mean()
        values = {DENSITY: density, "source": FROM_COUNTS, "margin_per_m2": margin, "counts": len(area)}
        traits.loc[name, list(values)] = list(values.values())
    return traits


def _counts_and_areas(sheet: Sheet, study: Study, places: Zones, aliases: SpeciesTable) -> pd.DataFrame:
    """Each usable count, beside the area of its species that was mapped at its place."""
    columns, flowers = _species_columns(sheet, study, aliases), _flower_counts(sheet)
    found = [study.measure(survey, places) for survey in study.surveys(by_site=False)]
    pairs, seen, unusable = [], set(), []
    for index, (column, date) in enumerate(zip(columns, sheet.dates("date"), strict=True)):
        if column is None:
            continue
        if (key := (places.shapes[index].wkb, column, date)) in seen:
            raise sheet.error(index, "this species was already counted here. Keep one row, or add dates.")
        seen.add(key)
        findings = _flight_for(sheet, index, date.isoformat() if date else None, found)
        if flowers[index] is None or findings is None or np.isnan(findings.area[index, column]):
            unusable.append(str(sheet.row_numbers[index]))
        else:
            pairs.append((study.species[column], flowers[index], findings.area[index, column]))
    if not pairs:
        raise SheetError(
            f"{sheet.name} has no count of a mapped species ({', '.join(study.species)}) on wholly surveyed "
            "ground. Check its names and places."
        )
    if unusable:
        log.warning(
            "%s: left out, as uncounted or not wholly mapped: row %s.", sheet.name, ", ".join(unusable)
        )
    return pd.DataFrame(pairs, columns=["species", "flowers", "area"])


def _species_columns(sheet: Sheet, study: Study, aliases: SpeciesTable) -> list[int | None]:
    """Which of the study's species each row is of. Field sheets also have species that no map has."""
    known = {aliases.key(name): column for column, name in enumerate(study.species)}
    names = sheet.texts("species")
    columns = [known.get(aliases.key(name)) for name in names]
    unmapped = {name: index for index, name in enumerate(names) if columns[index] is None}
    for name, index in unmapped.items():
        if not name:
            raise sheet.error(index, "the species is empty. Name it on every row.")
        if alike := [each for each in study.species if are_alike(name, each)]:
            raise sheet.error(index, f"is {name!r} the map's {alike[0]!r}? Correct it, or delete the row.")
    if unmapped:
        log.warning(
            "%s: no map has %s, so those counts aren't used.", sheet.name, ", ".join(map(repr, unmapped))
        )
    return columns


def _flower_counts(sheet: Sheet) -> list[float | None]:
    """Flowers come whole, so 1,210 and 1.210 are both thousands. 12.000 may be 12, as a GIS exports it."""
    texts = sheet.texts("flowers")
    thousands = (text for text in texts if re.fullmatch(r"[1-9]\d{0,2}[.,](?!000)\d{3}", text))
    mark = decimal_mark(texts) or next(("," if "." in text else "." for text in thousands), None)

    def parse(text: str) -> float:
        count = parse_number(text, mark, usual_mark=None)
        if count < 0 or not count.is_integer():
            raise ValueError("is not a number of flowers. Write a whole number, or leave it empty")
        return count

    return sheet.parsed("flowers", parse)


def _flight_for(sheet: Sheet, index: int, date: str | None, found: Sequence[Findings]) -> Findings | None:
    """The one survey that saw all of a row's place on its date."""
    seeing = [each for each in found if each.surveyed[index] >= _WHOLLY_SURVEYED * each.size[index]]
    fitting = [each for each in seeing if date is None or each.survey[0].date in (date, None)]
    if seeing and len(fitting) != 1:
        flights = ", ".join(each.survey[0].date or each.survey[0].name for each in seeing)
        raise sheet.error(
            index, f"which flight does this count go with ({flights})? Write that flight's date under 'date'."
        )
    return fitting[0] if fitting else None


def _places(sheet: Sheet, study: Study, plots: Zones | None) -> Zones:
    """One place a row: a plot by name, a box in pixels, or a circle round a point."""
    unnamed = pd.DataFrame(index=range(len(sheet)))
    if sheet.has("zone") and plots:
        keys = plots.labels["zone"].map(name_key)
        positions = keys.groupby(keys).indices
        matches = [positions.get(name_key(name), ()) for name in sheet.texts("zone")]
        for index, (name, match) in enumerate(zip(sheet.texts("zone"), matches, strict=True)):
            if len(match) != 1:
                raise sheet.error(index, f"{len(match)} zones are named {name!r}. Name exactly one.")
        return Zones(unnamed, plots.shapes[np.concatenate(matches)], plots.crs)
    if any(boxes := marked_plants.read_boxes(sheet)):
        if None in boxes:
            raise sheet.error(boxes.index(None), "there is no box. Fill it in, or delete the row.")
        grid = one_grid(sheet, study.maps)
        return Zones(unnamed, transformed(shapely.box(*np.array(boxes).T), grid.transform), grid.crs)
    if has_places(sheet) and sheet.has("radius_m"):
        radii_m = amounts(sheet, "radius_m")
        if not (radii_m > 0).all():
            raise sheet.error(int(np.argmin(radii_m > 0)), "the radius is missing. Give it in metres.")
        return Rings(unnamed, *read_points(sheet, study.maps), np.zeros(len(sheet)), radii_m)
    raise SheetError(
        f"{sheet.name} doesn't say where the flowers were counted. Give a 'plot' column and pass --zones; "
        "or coordinates and 'radius_m'; or a box in pixels as x1, y1, x2, y2."
    )
