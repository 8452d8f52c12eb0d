"""Classes: their codes, how their names are matched and merged, and their colours."""

import colorsys
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

GROUND = 0
GROUND_NAME = "ground"
NO_DATA = 255
"""In a map, a pixel without imagery."""
UNKNOWN = 255
"""In labels, a pixel that nobody has vouched for."""
MAX_SPECIES = 254
RULES = {
    "petals": "Only the open flowers belong to a species. The leaves and soil between them are ground.",
    "plants": "A plant in bloom belongs to its species as a whole, with the leaves between its flowers.",
}
"""The labelling rules, which decide what a map's areas mean."""

Codes = NDArray[np.uint8]
Colour = tuple[int, int, int]

GROUND_COLOUR: Colour = (64, 60, 54)
# No greens and no browns: these are drawn over photos of plants and soil.
_SPECIES_COLOURS: tuple[Colour, ...] = (
    (255, 64, 200),
    (255, 214, 0),
    (0, 190, 255),
    (255, 110, 30),
    (150, 100, 255),
    (255, 255, 255),
    (30, 70, 255),
    (225, 20, 50),
    (120, 255, 235),
    (255, 180, 190),
)
_GOLDEN_RATIO = 0.618034
_GAP = re.compile(r"[\s_-]+")
# One between two numbers, or a minus sign at either end.
_GAP_THAT_COUNTS = re.compile(r"(?<=\d)[\s_-]+\d|^-\d|(?<=\w)\s*-$")


def is_species(codes: np.ndarray) -> np.ndarray:
    """Where the codes of a map or of labels are neither ground nor missing."""
    return (codes != GROUND) & (codes != UNKNOWN)


def name_key(name: str) -> str:
    """Reduce a name to what matters when matching it.

    >>> name_key("Salvia_apiana") == name_key(" salvia Apiana")
    True
    >>> name_key("Plot 1-12") == name_key("Plot 11-2"), name_key("N-") == name_key("N")
    (False, False)
    """
    key = re.sub(r"[\u2010-\u2015\u2212]", "-", unicodedata.normalize("NFKC", name).casefold().strip())
    return _GAP.sub(lambda gap: "-" if _GAP_THAT_COUNTS.match(key, gap.start()) else "", key)


def means_ground(name: str) -> bool:
    return name_key(name) in {"ground", "nonflower", "noflower", "background"}


def means_ignore(name: str) -> bool:
    return name_key(name) == "ignore"


class ClassList:
    """The classes of several maps, models or label files as one list: joined by name, never by code.

    Parameters
    ----------
    names
        In order of precedence: a class takes the place and spelling with which it is first met.
    resolve
        Gives the species that an alias stands for, as ``SpeciesTable.resolve`` does.

    Attributes
    ----------
    names
        Ground, then the species.

    Examples
    --------
    >>> merged = ClassList(["ground", "Salvia apiana", "background", "Encelia", "salvia_apiana"])
    >>> merged.names, merged.code("ENCELIA")
    (('ground', 'Salvia apiana', 'Encelia'), 2)
    """

    def __init__(self, names: Iterable[str], resolve: Callable[[str], str] = str) -> None:
        self._resolve = resolve
        spellings = {GROUND_NAME: GROUND_NAME}
        for name in names:
            spellings.setdefault(self._key(name), name)
        self.names = tuple(spellings.values())
        self._codes = {key: code for code, key in enumerate(spellings)}

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._codes

    @property
    def species(self) -> tuple[str, ...]:
        return self.names[1:]

    def code(self, name: str) -> int:
        """The position of a class in `names`, however it is spelled."""
        return self._codes[self._key(name)]

    def spelling(self, name: str) -> str:
        """The list's spelling of a class. A name that isn't in it is returned as it is."""
        return self.names[self.code(name)] if name in self else name

    def recoding(self, classes: Sequence[str]) -> Codes:
        """For `look_up`: from the codes of `classes` to this list's. 0 and 255 stay, whatever their names."""
        table = np.full(256, UNKNOWN, np.uint8)
        table[: len(classes)] = [GROUND, *map(self.code, classes[1:])]
        return table

    def _key(self, name: str) -> str:
        resolved = self._resolve(name)
        return GROUND_NAME if means_ground(resolved) else name_key(resolved)


def class_colours(classes: Sequence[str], chosen: Mapping[str, Colour] | None = None) -> tuple[Colour, ...]:
    """One colour a class, ground first: the user's choice where there is one."""
    by_key = {name_key(name): colour for name, colour in (chosen or {}).items()}
    return tuple(by_key.get(name_key(name), _default_colour(code)) for code, name in enumerate(classes))


def _default_colour(code: int) -> Colour:
    if code == GROUND:
        return GROUND_COLOUR
    if code <= len(_SPECIES_COLOURS):
        return _SPECIES_COLOURS[code - 1]
    red, green, blue = colorsys.hsv_to_rgb(code * _GOLDEN_RATIO % 1, 0.45 + 0.25 * (code % 3), 0.95)
    return round(255 * red), round(255 * green), round(255 * blue)


def count_classes(codes: Codes, class_count: int) -> NDArray[np.int64]:
    """The pixels of each code below `class_count`."""
    return np.array([np.count_nonzero(codes == code) for code in range(class_count)], np.int64)


def look_up(table: Codes, codes: Codes) -> Codes:
    """``table[codes]``, for a table of 256."""
    return np.asarray(cv2.LUT(codes, table), np.uint8)
