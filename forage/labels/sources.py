"""What a source of labels is, and what a reader is told."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from forage.labels.labels import Labels
from forage.labels.pairing import Pairing
from forage.sheets import SpeciesTable


class Kind(Enum):
    """Sources differ in what their blank pixels can mean."""

    DRAWN = auto()
    """On whole pictures, in a labelling tool."""
    GIS = auto()
    MARKED = auto()
    TRANSECTS = auto()
    CROPS = auto()


@dataclass
class Source:
    """What one file or folder holds, with names as they were typed and blanks not yet decided."""

    name: str
    kind: Kind
    pictures: list[Labels]
    drafts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Options:
    pairing: Pairing
    species: SpeciesTable
    class_field: str | None = None
    class_names: Sequence[str] | None = None
    date: str | None = None
    """Of the flight, where it is known."""
