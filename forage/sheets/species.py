"""The sheet of species codes, aliases and colours."""

import os
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from forage.classes import GROUND_NAME, Colour, means_ground, name_key
from forage.sheets.sheet import read_sheet
from forage.sheets.values import as_text, is_missing

if TYPE_CHECKING:
    from pandas import DataFrame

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
