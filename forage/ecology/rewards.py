"""From area to flowers, nectar and pollen, by the user's own values."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely

from forage.classes import name_key
from forage.errors import SheetError
from forage.estimation.estimator import Z_95
from forage.geo.crs import transformed
from forage.geo.zonal import Floats
from forage.labels.formats import field_sheets
from forage.labels.label_set import are_alike
from forage.study import Study, ZoneTotals
from forage.tables.frames import Source
from forage.tables.parse import decimal_mark, parse_number
from forage.tables.schemas import SPECIES_HEADINGS, SpeciesTable, has_places
from forage.tables.sheet import Sheet, heading_key, read_sheet
from forage.zones import ZONE_HEADINGS, Rings, Zones, one_grid, read_points

log = logging.getLogger(__name__)


_DENSITY = "flowers_per_m2"
_PER_FLOWER = "_per_flower"
_FROM_SHEET, _FROM_COUNTS = "traits", "counts"

_TRAIT_COLUMNS = {
    "species": (*SPECIES_HEADINGS, "name"),
    _DENSITY: (
        "flowers m2",
        "flowers per m2 of patch",
        "flowers per m2 patch",
        "flowers per square metre",
        "flowers per square meter",
        "flower density m2",
        "flower density per m2",
        "floral units per m2",
    ),
}
_UNIT = "[uμmn]?g|[uμmn]l|mm3|grains"
_REWARD = re.compile(
    rf"(?:nectar(?=sugar))?(nectar|sugar|pollen)(?:mass|volume)?({_UNIT})?(?:(?:per)?flower)?({_UNIT})?"
    r"((?:per)?(?:day|24h))?"
)


_COUNT_COLUMNS = {
    "flowers": ("flower count", "n flowers", "number of flowers", "no of flowers", "floral units", "count"),
    "zone": ZONE_HEADINGS,
    "radius_m": (),
    "date": ("flight date", "survey date", "day"),
    **field_sheets.MARKED_PLANT_COLUMNS,
}
_WHOLLY_SURVEYED = 0.99


@dataclass(frozen=True)
class Traits:
    """What a square metre of each species holds.

    Attributes
    ----------
    table
        By species: flowers per m², where that is from, and each reward per flower.
    """

    table: pd.DataFrame

    @property
    def per_m2(self) -> dict[str, Floats]:
        """The flowers and each reward in a square metre of patch, by species."""
        density = self.table[_DENSITY].to_numpy(float)
        rewards = self.table.filter(like=_PER_FLOWER)
        return {
            "flowers": density,
            **{name.replace(_PER_FLOWER, ""): density * rewards[name].to_numpy(float) for name in rewards},
        }

    def yields(self, area: Floats, mapped_area: Floats) -> dict[str, Floats]:
        """The flowers and each reward in (..., species) areas, which may have been adjusted."""
        # Field counts are per mapped area, so they allow for the map's errors. Adjusting would do it twice.
        area = np.where(self.table["source"] == _FROM_COUNTS, mapped_area, area)
        return {name: area * rate for name, rate in self.per_m2.items()}


def read_traits(
    traits: Source | None, counts: Source | None, study: Study, plots: Zones | None
) -> Traits | None:
    """From a sheet of traits, a sheet of field counts, or both. None without either."""
    if traits is None and counts is None:
        return None
    table = pd.DataFrame({_DENSITY: np.nan, "source": None}, pd.Index(study.species, name="species"))
    if traits is not None:
        table = _with_sheet(table, traits, study.species, study.aliases)
    if counts is not None:
        table = _calibrated(table, counts, study, plots)
    return Traits(table)


def _with_sheet(
    traits: pd.DataFrame, source: Source, species: Sequence[str], aliases: SpeciesTable
) -> pd.DataFrame:
    """For each of `species`: flowers per m² of patch, and each reward per flower, in the sheet's own unit."""
    sheet = _with_reward_columns(read_sheet(source, _TRAIT_COLUMNS, required=["species"]))
    columns = [column for column in sheet.positions if column != "species"]
    if not columns:
        raise SheetError(
            f"{sheet.name} has no trait. Head a column {_DENSITY}, and others such as sugar_mg_per_flower."
        )
    values = pd.DataFrame({column: _amounts(sheet, column) for column in columns})
    keys = pd.Index([aliases.key(name) for name in sheet.texts("species")])
    if (unnamed := (keys == "") & values.notna().any(axis=1)).any():
        raise sheet.error(unnamed.argmax(), "the species is empty. Name it.")
    repeated = values.assign(key=keys).duplicated().to_numpy()
    if (conflicting := keys.duplicated() & ~repeated).any():
        raise sheet.error(conflicting.argmax(), "this species already has other values. Keep one row for it.")
    wanted = [aliases.key(name) for name in species]
    if not keys.isin(wanted).any():
        raise SheetError(
            f"{sheet.name} has none of the mapped species ({', '.join(species)}). "
            "Spell them as the map does, or give their codes with --species."
        )
    for name in (name for name, key in zip(species, wanted, strict=True) if key not in keys):
        alike = [f" Is it {other!r}?" for other in sheet.texts("species") if are_alike(name, other)]
        log.warning("%s has no row for %r.%s", sheet.name, name, "".join(alike[:1]))
    traits = traits.copy()
    traits[columns] = values.set_index(keys)[~repeated].reindex(wanted).to_numpy()
    traits.loc[traits[_DENSITY].notna(), "source"] = _FROM_SHEET
    return traits


def _amounts(sheet: Sheet, column: str) -> Floats:
    """A column of numbers that can't be negative. Empty cells are NaN."""
    numbers = np.array(sheet.numbers(column), float)
    if (numbers < 0).any():
        raise sheet.error(
            int(np.argmax(numbers < 0)), f"{sheet.heading(column)!r} is negative. Leave unknown values empty."
        )
    return numbers


def _with_reward_columns(sheet: Sheet) -> Sheet:
    """Find the columns of rewards. Units are never converted: they stay in the columns' names."""
    positions = dict(sheet.positions)
    for position, heading in enumerate(sheet.header):
        match = _REWARD.fullmatch(heading_key(heading))
        # "Sugar (%)" and "sugar (mg/ml)" are concentrations, not amounts.
        if match and "%" not in heading and not (match[2] and match[3]):
            reward, unit = match[1], (match[2] or match[3] or "").replace("μ", "u")
            name = f"{reward}{unit and '_'}{unit}{_PER_FLOWER}{'_per_day' if match[4] else ''}"
            if positions.setdefault(name, position) != position:
                raise SheetError(f"{sheet.name} has two columns of {name}. Keep one.")
        elif position not in positions.values() and re.search("nectar|sugar|pollen|flower", heading, re.I):
            log.warning(
                "%s: the column %r isn't used. Traits have headings such as %s and sugar_mg_per_flower.",
                sheet.name,
                heading,
                _DENSITY,
            )
    return replace(sheet, positions=positions)


def _calibrated(traits: pd.DataFrame, counts: Source, study: Study, plots: Zones | None) -> pd.DataFrame:
    """`traits`, with each counted species' density replaced by all its flowers over all its mapped area."""
    sheet = read_sheet(counts, _COUNT_COLUMNS, required=["species", "flowers"])
    if not len(sheet):
        raise SheetError(f"{sheet.name} has no rows under its header. Fill it in.")
    pairs = _counts_and_areas(sheet, study, _places(sheet, study, plots))
    traits = traits.assign(margin_per_m2=np.nan, counts=0)
    for name, counted in pairs.groupby("species"):
        flowers, area = counted["flowers"], counted["area"]
        if not area.any():
            log.warning("%s: no %s is mapped where it was counted, so it isn't calibrated.", sheet.name, name)
            continue
        density = flowers.sum() / area.sum()
        margin = Z_95 * (flowers - density * area).sem() / area.mean()
        values = {_DENSITY: density, "source": _FROM_COUNTS, "margin_per_m2": margin, "counts": len(area)}
        traits.loc[name, list(values)] = list(values.values())
    return traits


def _counts_and_areas(sheet: Sheet, study: Study, places: Zones) -> pd.DataFrame:
    """Each usable count, beside the area of its species that was mapped at its place."""
    columns = _species_columns(sheet, study)
    flowers = _flower_counts(sheet)
    found = [study.measure(survey, places) for survey in study.surveys(by_site=False)]
    pairs = []
    seen = set()
    unusable = []
    for index, (column, date) in enumerate(zip(columns, sheet.dates("date"), strict=True)):
        if column is None:
            continue
        if (key := (places.shapes[index].wkb, column, date)) in seen:
            raise sheet.error(index, "this species was already counted here. Keep one row, or add dates.")
        seen.add(key)
        totals = _flight_for(sheet, index, date.isoformat() if date else None, found)
        if flowers[index] is None or totals is None or np.isnan(totals.area[index, column]):
            unusable.append(str(sheet.row_numbers[index]))
        else:
            pairs.append((study.species[column], flowers[index], totals.area[index, column]))
    if not pairs:
        raise SheetError(
            f"{sheet.name} has no count of a mapped species ({', '.join(study.species)}) in a wholly "
            "surveyed place. Check its names and places."
        )
    if unusable:
        log.warning(
            "%s: left out, as uncounted or not wholly mapped: row %s.", sheet.name, ", ".join(unusable)
        )
    return pd.DataFrame(pairs, columns=["species", "flowers", "area"])


def _species_columns(sheet: Sheet, study: Study) -> list[int | None]:
    """Which of the study's species each row is of. Field sheets also have species that no map has."""
    names = sheet.texts("species")
    columns = [study.column_of(name) for name in names]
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


def _flight_for(sheet: Sheet, index: int, date: str | None, found: Sequence[ZoneTotals]) -> ZoneTotals | None:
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
    if any(boxes := field_sheets.read_boxes(sheet)):
        if None in boxes:
            raise sheet.error(boxes.index(None), "there is no box. Fill it in, or delete the row.")
        grid = one_grid(sheet, study.maps)
        return Zones(unnamed, transformed(shapely.box(*np.array(boxes).T), grid.transform), grid.crs)
    if has_places(sheet) and sheet.has("radius_m"):
        radii_m = _amounts(sheet, "radius_m")
        if not (radii_m > 0).all():
            raise sheet.error(int(np.argmin(radii_m > 0)), "the radius is missing. Give it in metres.")
        return Rings(unnamed, *read_points(sheet, study.maps), np.zeros(len(sheet)), radii_m)
    raise SheetError(
        f"{sheet.name} doesn't say where the flowers were counted. Give a 'plot' column and pass --zones; "
        "or coordinates and 'radius_m'; or a box in pixels as x1, y1, x2, y2."
    )
