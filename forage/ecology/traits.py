"""From area to flowers, nectar and pollen, by the user's own values."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forage.ecology.sources import Source
from forage.errors import SheetError
from forage.labels.names import are_alike
from forage.sheets import Sheet, SpeciesTable, read_sheet
from forage.sheets.sheet import heading_key
from forage.sheets.species import SPECIES_HEADINGS

log = logging.getLogger(__name__)

DENSITY = "flowers_per_m2"
PER_FLOWER = "_per_flower"
FROM_SHEET, FROM_COUNTS = "traits", "counts"

_COLUMNS = {
    "species": (*SPECIES_HEADINGS, "name"),
    DENSITY: (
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


def no_traits(species: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame({DENSITY: np.nan, "source": None}, pd.Index(species, name="species"))


def read_traits(source: Source, species: Sequence[str], aliases: SpeciesTable) -> pd.DataFrame:
    """For each of `species`: flowers per m² of patch, and each reward per flower, in the sheet's own unit."""
    sheet = _with_reward_columns(read_sheet(source, _COLUMNS, required=["species"]))
    columns = [column for column in sheet.positions if column != "species"]
    if not columns:
        raise SheetError(
            f"{sheet.name} has no trait. Head a column {DENSITY}, and others such as sugar_mg_per_flower."
        )
    values = pd.DataFrame({column: amounts(sheet, column) for column in columns})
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
    traits = no_traits(species)
    traits[columns] = values.set_index(keys)[~repeated].reindex(wanted).to_numpy()
    traits.loc[traits[DENSITY].notna(), "source"] = FROM_SHEET
    return traits


def amounts(sheet: Sheet, column: str) -> NDArray[np.float64]:
    """A column of numbers that can't be negative. Empty cells are NaN."""
    numbers = np.array(sheet.numbers(column), float)
    if (numbers < 0).any():
        raise sheet.error(
            int(np.argmax(numbers < 0)), f"{sheet.heading(column)!r} is negative. Leave unknown values empty."
        )
    return numbers


def per_m2(traits: pd.DataFrame) -> pd.DataFrame:
    """By species, the flowers and each reward in a square metre of patch."""
    rewards = traits.filter(like=PER_FLOWER).rename(columns=lambda name: name.replace(PER_FLOWER, ""))
    return rewards.assign(flowers=1.0)[["flowers", *rewards]].mul(traits[DENSITY], axis=0)


def with_rewards(table: pd.DataFrame, traits: pd.DataFrame) -> pd.DataFrame:
    """A tidy table with the flowers, and each reward, in its areas."""
    rates = per_m2(traits).loc[table["species"]].set_axis(table.index)
    # Counts are per mapped area, so they already allow for the map's errors. Adjusting would do it twice.
    area = table["area_m2"]
    if "mapped_m2" in table:
        area = table["mapped_m2"].where(table["species"].map(traits["source"]) == FROM_COUNTS).fillna(area)
    table = table.assign(**rates.mul(area, axis=0))
    if "weighted_area_m2" in table:
        table = table.assign(**rates.mul(table["weighted_area_m2"], axis=0).add_prefix("weighted_"))
    return table


def _with_reward_columns(sheet: Sheet) -> Sheet:
    """Find the columns of rewards. Units are never converted: they stay in the columns' names."""
    positions = dict(sheet.positions)
    for position, heading in enumerate(sheet.header):
        match = _REWARD.fullmatch(heading_key(heading))
        # "Sugar (%)" and "sugar (mg/ml)" are concentrations, not amounts.
        if match and "%" not in heading and not (match[2] and match[3]):
            reward, unit = match[1], (match[2] or match[3] or "").replace("μ", "u")
            name = f"{reward}{unit and '_'}{unit}{PER_FLOWER}{'_per_day' if match[4] else ''}"
            if positions.setdefault(name, position) != position:
                raise SheetError(f"{sheet.name} has two columns of {name}. Keep one.")
        elif position not in positions.values() and re.search("nectar|sugar|pollen|flower", heading, re.I):
            log.warning(
                "%s: the column %r isn't used. Traits have headings such as %s and sugar_mg_per_flower.",
                sheet.name,
                heading,
                DENSITY,
            )
    return replace(sheet, positions=positions)
