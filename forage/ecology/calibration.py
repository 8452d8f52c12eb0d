"""Flowers per square metre of mapped patch, from flowers counted in plots or on marked plants."""

import logging
from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from forage.classes import name_key
from forage.ecology.estimator import Z_95
from forage.ecology.placing import transformed
from forage.ecology.study import Findings, Study
from forage.ecology.traits import DENSITY, FROM_COUNTS, amounts
from forage.ecology.zones import ZONE_HEADINGS, Rings, Source, Zones, one_grid, read_points
from forage.errors import SheetError
from forage.labels.formats import marked_plants
from forage.sheets import Sheet, SpeciesTable, read_sheet
from forage.sheets.places import has_places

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
    places = _places(sheet, study, plots)
    found = [study.measure(survey, places) for survey in study.surveys(by_site=False)]
    columns = {name_key(aliases.resolve(name)): column for column, name in enumerate(study.species)}
    flowers, dates, names = amounts(sheet, "flowers"), sheet.dates("date"), sheet.texts("species")

    pairs, seen, unmapped, unusable = [], set(), {}, []
    for index in np.flatnonzero(~np.isnan(flowers)).tolist():
        column = columns.get(name_key(aliases.resolve(names[index])))
        if column is None:
            unmapped[repr(names[index])] = None
            continue
        if (key := (places.shapes[index].wkb, column, dates[index])) in seen:
            raise sheet.error(
                index, "this species was already counted here. Keep one row, or add a date column."
            )
        seen.add(key)
        findings = _flight_for(sheet, index, dates[index] and str(dates[index]), found)
        if findings is None or np.isnan(findings.area[index, column]):
            unusable.append(str(sheet.row_numbers[index]))
        else:
            pairs.append((study.species[column], flowers[index], findings.area[index, column]))
    if not pairs:
        raise SheetError(
            f"{sheet.name} has no count of a mapped species ({', '.join(study.species)}) on wholly surveyed "
            "ground. Check its names and places."
        )
    if unmapped:
        log.warning("%s: no map has %s, so those counts aren't used.", sheet.name, ", ".join(unmapped))
    if unusable:
        log.warning("%s: rows %s aren't wholly mapped, so aren't used.", sheet.name, ", ".join(unusable))

    traits = traits.assign(margin_per_m2=np.nan, counts=0)
    for name, counted in pd.DataFrame(pairs, columns=["species", "flowers", "area"]).groupby("species"):
        if not counted["area"].any():
            log.warning("%s: no %s is mapped where it was counted, so it isn't calibrated.", sheet.name, name)
            continue
        density = counted["flowers"].sum() / counted["area"].sum()
        margin = Z_95 * (counted["flowers"] - density * counted["area"]).sem() / counted["area"].mean()
        traits.loc[name, [DENSITY, "source", "margin_per_m2", "counts"]] = (
            density,
            FROM_COUNTS,
            margin,
            len(counted),
        )
    return traits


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
        return Zones(unnamed, transformed(shapely.box(*np.transpose(boxes)), grid.transform), grid.crs)
    if has_places(sheet) and sheet.has("radius_m"):
        radii_m = amounts(sheet, "radius_m")
        if not (radii_m > 0).all():
            raise sheet.error(int(np.argmin(radii_m > 0)), "the radius is missing. Give it in metres.")
        return Rings(unnamed, *read_points(sheet, study.maps), np.zeros(len(sheet)), radii_m)
    raise SheetError(
        f"{sheet.name} doesn't say where the flowers were counted. Give a 'plot' column and pass --zones; "
        "or coordinates and 'radius_m'; or a box in pixels as x1, y1, x2, y2."
    )
