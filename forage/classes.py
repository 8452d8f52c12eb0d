"""Classes: their codes, how their names are matched, and their colours."""

import colorsys
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from numpy import ndarray


GROUND = 0
GROUND_NAME = "ground"
NO_DATA = 255
"""In a map, a pixel without imagery."""
UNKNOWN = 255
"""In labels, a pixel that nobody has vouched for."""
MAX_SPECIES = 254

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


def is_species(codes: "ndarray") -> "ndarray":
    """Where the codes of a map or of labels are neither ground nor missing."""
    return (codes != GROUND) & (codes != UNKNOWN)


def name_key(name: str) -> str:
    """Reduce a name to what matters when matching it.

    >>> name_key("Salvia_apiana") == name_key(" salvia Apiana")
    True
    """
    return re.sub(r"[\s_\-\u2010-\u2015]+", "", unicodedata.normalize("NFKC", name).casefold())


def means_ground(name: str) -> bool:
    return name_key(name) in {"ground", "nonflower", "noflower", "background"}


def means_ignore(name: str) -> bool:
    return name_key(name) == "ignore"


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


Codes = NDArray[np.uint8]


def count_classes(codes: Codes, class_count: int) -> NDArray[np.int64]:
    """The pixels of each code below `class_count`."""
    return np.array([np.count_nonzero(codes == code) for code in range(class_count)], np.int64)


def look_up(table: Codes, codes: Codes) -> Codes:
    """``table[codes]``, for a table of 256."""
    return np.asarray(cv2.LUT(codes, table), np.uint8)
