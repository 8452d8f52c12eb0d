"""The two sides of a comparison, each read as codes into one list of classes, on one grid."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, MAX_SPECIES, UNKNOWN, means_ground
from forage.errors import LabelError
from forage.imagery import Codes, Grid, Picture, centre_of, look_up, overlap, shifted, within
from forage.labels import Labels, Plant
from forage.mapping import SpeciesMap
from forage.sheets import SpeciesTable

_BLOCK_PX = (1024, 2048)


class Vocabulary:
    """The classes of both sides, ground first, each spelled as it was first met."""

    def __init__(self, names: Iterable[str], table: SpeciesTable) -> None:
        self._table = table
        spellings = {self._key(GROUND_NAME): GROUND_NAME}
        for name in names:
            spellings.setdefault(self._key(name), name)
        if len(spellings) > MAX_SPECIES + 1:
            raise LabelError(
                f"The two sides name {len(spellings) - 1} species between them, over the limit of "
                f"{MAX_SPECIES}. Match their names with a --species table."
            )
        self.classes = tuple(spellings.values())
        self._codes = {key: code for code, key in enumerate(spellings)}

    def spelling(self, name: str) -> str:
        """The class that `name` stands for, or `name` itself if it is none of them."""
        code = self._codes.get(self._key(name))
        return name if code is None else self.classes[code]

    def recoding(self, classes: Sequence[str]) -> Codes:
        """A look-up table from one side's own codes. 0 is ground whatever it is called, and 255 stays."""
        table = np.full(256, UNKNOWN, np.uint8)
        table[: len(classes)] = [GROUND, *(self._codes[self._key(name)] for name in classes[1:])]
        return table

    def _key(self, name: str) -> str:
        key = self._table.key(name)
        return GROUND_NAME if means_ground(key) else key


@dataclass(frozen=True)
class Piece:
    """Labels, and the window that their picture fills: all of the grid, or a chip's place in it."""

    labels: Labels
    window: Window

    def inward(self, window: Window) -> Window:
        """From the grid's pixels to those of the labelled picture."""
        return shifted(window, -self.window.col_off, -self.window.row_off)

    def outward(self, window: Window) -> Window:
        return shifted(window, self.window.col_off, self.window.row_off)


@dataclass(frozen=True)
class Drawn:
    """Everything that one set of labels says about a grid. Where chips overlap, the later one counts."""

    pieces: tuple[Piece, ...]
    recoding: Codes
    on_imagery_only: bool = False
    """Whether to leave out the pictures' no-data, as a map would. A collar is no ground to agree on."""

    @property
    def files(self) -> list[str]:
        return [piece.labels.file for piece in self.pieces]

    def read(self, window: Window) -> Codes:
        codes = np.full((window.height, window.width), UNKNOWN, np.uint8)
        for piece, part in self.under(window):
            drawn = piece.labels.rasterise(piece.inward(part))
            if self.on_imagery_only and piece.labels.picture:
                drawn[~piece.labels.picture.read(piece.inward(part)).valid] = UNKNOWN
            np.copyto(codes[within(part, window)], drawn, where=len(self.pieces) == 1 or drawn != UNKNOWN)
        return look_up(self.recoding, codes)

    def under(self, window: Window) -> list[tuple[Piece, Window]]:
        """The pieces that reach into `window`, each with the part of it that they cover."""
        return [(piece, part) for piece in self.pieces if (part := overlap(piece.window, window))]

    def plants(self) -> Iterator[tuple[Piece, Plant]]:
        """Each plant once, even where it was drawn on two chips."""
        for index, piece in enumerate(self.pieces):
            later = tuple(other for other in self.pieces[index + 1 :] if overlap(other.window, piece.window))
            for plant in piece.labels.plants:
                centre = Window(*centre_of(piece.outward(plant.window)), 1, 1)
                if not later or Drawn(later, self.recoding).read(centre).item() == UNKNOWN:
                    yield piece, plant


@dataclass(frozen=True)
class Mapped:
    species_map: SpeciesMap
    recoding: Codes

    @property
    def files(self) -> list[str]:
        return [str(self.species_map.path)]

    def read(self, window: Window) -> Codes:
        return look_up(self.recoding, self.species_map.read(window))


@dataclass(frozen=True)
class Pair:
    """One picture as two sides see it: `judged` (a map, or the first labeller) and `truth`.

    Attributes
    ----------
    name
        Safe in a file name, and unlike that of any other pair of the run.
    find_photo
        Opens the picture itself, if it is at hand.
    """

    name: str
    grid: Grid
    classes: tuple[str, ...]
    judged: Mapped | Drawn
    truth: Drawn
    find_photo: Callable[[], Picture | None]

    @cached_property
    def blocks(self) -> list[Window]:
        """The blocks that the labelled pictures reach into, row by row."""
        blocks = {tile for piece in self.truth.pieces for tile in self.blocks_under(piece.window)}
        return sorted(blocks, key=lambda block: (block.row_off, block.col_off))

    @property
    def block_pixels(self) -> int:
        return sum(block.width * block.height for block in self.blocks)

    def blocks_under(self, window: Window) -> Iterator[Window]:
        return self.grid.tiles_under(window, _BLOCK_PX)
