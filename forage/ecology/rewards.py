"""From area or count to flowers, nectar and pollen, by the user's own values.

A *bloom* is whatever the labeller marked once, a *floral unit* is a head or cluster that a bee walks over,
and a *flower* is one flower of it. None is taken for another unless a sheet says how many go to it.
"""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely
from scipy.special import stdtrit

from forage.classes import name_key
from forage.ecology.abundance import Abundance, Amount
from forage.errors import SheetError
from forage.geo.crs import transformed
from forage.geo.zonal import Floats
from forage.labels.formats import field_sheets
from forage.labels.label_set import are_alike
from forage.mapping.species_map import require_ground_size
from forage.study import Study, ZoneTotals
from forage.tables.frames import Source
from forage.tables.parse import decimal_mark, parse_number
from forage.tables.schemas import SPECIES_HEADINGS, SpeciesTable, has_places
from forage.tables.sheet import Sheet, heading_key, read_sheet
from forage.zones import ZONE_HEADINGS, Rings, Zones, one_grid, read_points

log = logging.getLogger(__name__)

FLOWER, FLORAL_UNIT, BLOOM = "flower", "floral_unit", "bloom"
FROM_SHEET, FROM_COUNTS = "traits", "counts"
_FLOWERS_PER_UNIT = "flowers_per_floral_unit"

_FLORAL_UNITS = ("floral unit", "head", "flower head", "inflorescence", "capitulum", "umbel")
_PER_M2 = ("m2", "per m2", "per m2 of patch", "per m2 patch", "per square metre", "per square meter")
_TRAIT_COLUMNS = {
    "species": (*SPECIES_HEADINGS, "name"),
    "flowers_per_m2": (*(f"flowers {per}" for per in _PER_M2), "flower density m2", "flower density per m2"),
    "floral_units_per_m2": tuple(f"{unit}s {per}" for unit in _FLORAL_UNITS for per in _PER_M2),
    "flowers_per_bloom": ("flowers bloom", "florets per bloom"),
    "floral_units_per_bloom": tuple(f"{unit}s {per}bloom" for unit in _FLORAL_UNITS for per in ("", "per ")),
    _FLOWERS_PER_UNIT: tuple(
        f"{part} {per}{unit}"
        for part in ("flowers", "florets")
        for unit in _FLORAL_UNITS
        for per in ("", "per ")
    ),
}
_HOLDERS = {"flower": FLOWER, "floret": FLOWER, "bloom": BLOOM} | {
    heading_key(name): FLORAL_UNIT for name in _FLORAL_UNITS
}
_UNIT = "[uμmn]?g|[uμmn]l|mm3|grains"
_REWARD_HEADING = re.compile(
    rf"(?:nectar(?=sugar))?(?P<reward>nectar|sugar|pollen)(?:mass|volume)?(?P<unit>{_UNIT})?"
    rf"(?:(?:per)?(?P<holder>{'|'.join(_HOLDERS)}))?(?P<late_unit>{_UNIT})?(?P<daily>(?:per)?(?:day|24h))?"
)
_REWARD_COLUMN = re.compile(rf"((?:nectar|sugar|pollen)\w*?)_per_({FLOWER}|{FLORAL_UNIT}|{BLOOM})(_per_day)?")
_COUNT_COLUMNS = {
    "flowers": ("flower count", "n flowers", "number of flowers", "no of flowers", "count"),
    "floral_units": tuple(f"{unit}s" for unit in _FLORAL_UNITS),
    "zone": ZONE_HEADINGS,
    "radius_m": (),
    "date": ("flight date", "survey date", "day"),
    **field_sheets.MARKED_PLANT_COLUMNS,
}
_WHOLLY_SURVEYED = 0.99


class Rate(NamedTuple):
    """How much of something there is in a square metre of a species, or in one of its blooms.

    Attributes
    ----------
    margin
        Half the width of its 95% interval. A value from the sheet of traits is taken as exact.
    calibrated
        Whether it is from field counts, and so per amount mapped, with the map's errors allowed for.
    """

    value: float = np.nan
    margin: float = 0.0
    per_bloom: bool = False
    calibrated: bool = False

    def times(self, factor: float) -> "Rate":
        return self._replace(value=self.value * factor, margin=self.margin * factor)


@dataclass(frozen=True)
class Traits:
    """What each species' area or count stands for.

    Attributes
    ----------
    table
        By species: the sheet's values, under standard headings.
    counted
        For each species, whether the maps count its blooms.
    calibrated
        What the field counts were of, `FLOWER` or `FLORAL_UNIT`. None without any.
    """

    table: pd.DataFrame
    counted: Sequence[bool]
    calibrated: str | None = None

    @cached_property
    def rates(self) -> dict[str, list[Rate]]:
        """For flowers, floral units if they are named, and each reward: every species' rate."""
        held = [
            self._holders(row, counted)
            for (_, row), counted in zip(self.table.iterrows(), self.counted, strict=True)
        ]
        rates = {"flowers": [holders[FLOWER] for holders in held]}
        if any(FLORAL_UNIT in column for column in self.table):
            rates["floral_units"] = [holders[FLORAL_UNIT] for holders in held]
        for column, reward, holder in self._rewards():
            own = [
                holders[holder].times(value) for holders, value in zip(held, self.table[column], strict=True)
            ]
            rates[reward] = list(map(_first_known, zip(rates.get(reward, own), own, strict=True)))
        return rates

    def yields(self, found: Abundance, *, is_change: bool = False) -> dict[str, Amount]:
        """The flowers and each reward in some areas and counts, with the intervals of both sides combined.

        For a change, a calibration's margin alone is no interval: it would make any difference certain.
        """
        amounts = {}
        for name, rates in self.rates.items():
            value, margin, per_bloom, calibrated = map(np.array, zip(*rates, strict=True))
            best = found.count.where(per_bloom, found.area)
            # Field counts already allow for the map's errors. Adjusting would do it twice.
            mapped = found.unadjusted_count.where(per_bloom, found.unadjusted_area)
            if not (is_change or found.is_scaled):
                mapped = mapped.as_exact()
            amounts[name] = mapped.where(calibrated, best).times(
                value, (value - margin).clip(0), value + margin
            )
        return amounts

    def gaps(self) -> list[str]:
        """What the sheet lacks, where it has a value that can't be used."""
        gaps = []
        for position, (name, row) in enumerate(self.table.iterrows()):
            counted = self.counted[position]
            if counted and np.isnan([rates[position].value for rates in self.rates.values()]).all():
                gaps.append(
                    f"{name} is counted, so give its flowers_per_bloom: 1 if single flowers were marked"
                )
                continue
            for column, reward, holder in self._rewards():
                if pd.notna(row[column]) and np.isnan(self.rates[reward][position].value):
                    needed = "a count" if holder == BLOOM else f"{holder}s_per_{'bloom' if counted else 'm2'}"
                    link = "" if holder == BLOOM else f", or {_FLOWERS_PER_UNIT} beside the other"
                    gaps.append(f"{name} has {column}, which needs {needed}{link}")
                    break
        return gaps

    def _rewards(self) -> list[tuple[str, str, str]]:
        """Each reward's column, the name of its totals, and what it is the content of."""
        matches = filter(None, map(_REWARD_COLUMN.fullmatch, self.table.columns))
        return [(match[0], match[1] + (match[3] or ""), match[2]) for match in matches]

    def _holders(self, row: pd.Series, counted: bool) -> dict[str, Rate]:
        """A species' flowers, floral units and blooms: by field counts, or else its count, or its area."""

        def given(holder: str, per_bloom: bool) -> Rate:
            per = "bloom" if per_bloom else "m2"
            rate = Rate(row.get(f"{holder}s_per_{per}", np.nan), per_bloom=per_bloom)
            if row["source"] == FROM_COUNTS and holder == self.calibrated and per_bloom == counted:
                return rate._replace(margin=row[f"margin_per_{per}"], calibrated=True)
            return rate

        flowers_per_unit = row.get(_FLOWERS_PER_UNIT, np.nan) or np.nan
        links = {FLOWER: (FLORAL_UNIT, flowers_per_unit), FLORAL_UNIT: (FLOWER, 1 / flowers_per_unit)}
        holders = {BLOOM: Rate(1.0, per_bloom=True) if counted else Rate()}
        for holder, (other, factor) in links.items():
            ways = [
                rate
                for per_bloom in ([True, False] if counted else [False])
                for rate in (given(holder, per_bloom), given(other, per_bloom).times(factor))
            ]
            holders[holder] = _first_known(sorted(ways, key=lambda rate: not rate.calibrated))
        return holders


def read_traits(
    traits: Source | None, counts: Source | None, study: Study, plots: Zones | None
) -> Traits | None:
    """From a sheet of traits, a sheet of field counts, or both. None without either."""
    if traits is None and counts is None:
        return None
    table = pd.DataFrame({"flowers_per_m2": np.nan, "source": None}, pd.Index(study.species, name="species"))
    if traits is not None:
        table = _with_sheet(table, traits, study.species, study.aliases)
    found = Traits(table, study.counted.tolist())
    if counts is not None:
        found = _calibrated(found, counts, study, plots)
    for gap in found.gaps():
        log.warning("Some rewards are unknown: %s.", gap)
    if study.unit != "m2" and any(
        not rate.per_bloom and rate.value > 0 for rates in found.rates.values() for rate in rates
    ):
        require_ground_size(study.maps[0], "a value per m²")
    return found


def _first_known(rates: Iterable[Rate]) -> Rate:
    return next((rate for rate in rates if not np.isnan(rate.value)), Rate())


def _with_sheet(
    traits: pd.DataFrame, source: Source, species: Sequence[str], aliases: SpeciesTable
) -> pd.DataFrame:
    """For each of `species`: its values under standard headings, in the sheet's own units."""
    sheet = _with_reward_columns(read_sheet(source, _TRAIT_COLUMNS, required=["species"]))
    columns = [column for column in sheet.positions if column != "species"]
    if not columns:
        raise SheetError(
            f"{sheet.name} has no trait. Head a column flowers_per_m2 (or flowers_per_bloom, for counted "
            "species), and others such as sugar_mg_per_flower."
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
    traits.loc[traits[columns].notna().any(axis=1), "source"] = FROM_SHEET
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
    named = {column.split("s_per_")[0] for column in positions}
    usual_holder = FLORAL_UNIT if FLORAL_UNIT in named and FLOWER not in named else FLOWER
    for position, heading in enumerate(sheet.header):
        match = _REWARD_HEADING.fullmatch(heading_key(heading))
        # "Sugar (%)" and "sugar (mg/ml)" are concentrations, not amounts.
        if match and "%" not in heading and not (match["unit"] and match["late_unit"]):
            unit = (match["unit"] or match["late_unit"] or "").replace("μ", "u")
            holder = _HOLDERS.get(match["holder"], usual_holder)
            name = "_".join(
                filter(None, [match["reward"], unit, "per", holder, match["daily"] and "per_day"])
            )
            if positions.setdefault(name, position) != position:
                raise SheetError(f"{sheet.name} has two columns of {name}. Keep one.")
        elif position not in positions.values() and re.search(
            "nectar|sugar|pollen|flor|flower", heading, re.I
        ):
            log.warning(
                "%s: the column %r isn't used. Traits have headings such as flowers_per_m2, "
                "flowers_per_bloom and sugar_mg_per_flower.",
                sheet.name,
                heading,
            )
    return replace(sheet, positions=positions)


def _calibrated(traits: Traits, counts: Source, study: Study, plots: Zones | None) -> Traits:
    """`traits`, with each species' field counts over its blooms (or area) mapped in the same places."""
    sheet = read_sheet(counts, _COUNT_COLUMNS, required=["species"])
    holders = [holder for holder in (FLOWER, FLORAL_UNIT) if sheet.has(f"{holder}s")]
    if len(holders) != 1:
        raise SheetError(f"{sheet.name} needs one column of counts, headed 'flowers' or 'floral units'.")
    if not len(sheet):
        raise SheetError(f"{sheet.name} has no rows under its header. Fill it in.")
    pairs = _counted_and_mapped(sheet, f"{holders[0]}s", study, _places(sheet, study, plots))
    table = traits.table.assign(margin_per_m2=np.nan, counts=0)
    for column, rows in pairs.groupby("column"):
        name = study.species[column]
        counted, mapped = rows["counted"], rows["mapped"]
        if not mapped.any():
            log.warning("%s: no %s is mapped where it was counted, so it isn't calibrated.", sheet.name, name)
            continue
        ratio = counted.sum() / mapped.sum()
        standard_error = (counted - ratio * mapped).sem() / mapped.mean()
        per = "bloom" if study.counted[column] else "m2"
        table.loc[name, f"{holders[0]}s_per_{per}"] = ratio
        table.loc[name, f"margin_per_{per}"] = stdtrit(len(rows) - 1, 0.975) * standard_error
        table.loc[name, ["source", "counts"]] = FROM_COUNTS, len(rows)
    return replace(traits, table=table, calibrated=holders[0])


def _counted_and_mapped(sheet: Sheet, heading: str, study: Study, places: Zones) -> pd.DataFrame:
    """Each usable count, beside the blooms or the area of its species that were mapped at its place."""
    columns = _species_columns(sheet, study)
    flowers = _flower_counts(sheet, heading)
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
        mapped = (
            np.where(study.counted, totals.count[index], totals.area[index])[column] if totals else np.nan
        )
        if flowers[index] is None or np.isnan(mapped):
            unusable.append(str(sheet.row_numbers[index]))
        else:
            pairs.append((column, flowers[index], mapped))
    if not pairs:
        raise SheetError(
            f"{sheet.name} has no count of a mapped species ({', '.join(study.species)}) in a wholly "
            "surveyed place. Check its names and places."
        )
    if unusable:
        log.warning(
            "%s: left out, as uncounted or not wholly mapped: row %s.", sheet.name, ", ".join(unusable)
        )
    return pd.DataFrame(pairs, columns=["column", "counted", "mapped"])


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


def _flower_counts(sheet: Sheet, heading: str) -> list[float | None]:
    """Flowers come whole, so 1,210 and 1.210 are both thousands. 12.000 may be 12, as a GIS exports it."""
    texts = sheet.texts(heading)
    thousands = (text for text in texts if re.fullmatch(r"[1-9]\d{0,2}[.,](?!000)\d{3}", text))
    mark = decimal_mark(texts) or next(("," if "." in text else "." for text in thousands), None)

    def parse(text: str) -> float:
        count = parse_number(text, mark, usual_mark=None)
        if count < 0 or not count.is_integer():
            raise ValueError("is not a number of flowers. Write a whole number, or leave it empty")
        return count

    return sheet.parsed(heading, parse)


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
        grid = one_grid(sheet.name, study.maps)
        return Zones(unnamed, transformed(shapely.box(*np.array(boxes).T), grid.transform), grid.crs)
    if has_places(sheet) and sheet.has("radius_m"):
        require_ground_size(study.maps[0], "radius_m")
        radii_m = _amounts(sheet, "radius_m")
        if not (radii_m > 0).all():
            raise sheet.error(int(np.argmin(radii_m > 0)), "the radius is missing. Give it in metres.")
        return Rings(unnamed, *read_points(sheet, study.maps), np.zeros(len(sheet)), radii_m)
    raise SheetError(
        f"{sheet.name} doesn't say where the flowers were counted. Give a 'plot' column and pass --zones; "
        "or coordinates and 'radius_m'; or a box in pixels as x1, y1, x2, y2."
    )
