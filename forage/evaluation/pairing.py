"""Which labels belong to which map. Labels hold for one flight, so the picture decides, not its name."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, MAX_SPECIES, UNKNOWN, Codes, look_up, means_ground, name_key
from forage.errors import LabelError
from forage.geo.grid import Grid, centre_of, overlap, shifted, within
from forage.labels.annotations import Labels
from forage.labels.plants import Plant
from forage.mapping.species_map import SpeciesMap
from forage.raster.identity import shows_the_same
from forage.raster.picture import Picture
from forage.raster.reader import open_picture
from forage.tables.schemas import SpeciesTable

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


_REMEDY = "Give both sides for one picture"


@dataclass(eq=False)
class Subject:
    """A picture as the side that is judged knows it: through its map, or through the first labeller."""

    name: str
    file: str
    grid: Grid
    fingerprint: str | None
    site: str | None
    date: str | None
    path: Path | None
    """Where the picture was. It may have moved or changed since."""
    options: dict[str, Any] = field(default_factory=dict)
    species_map: SpeciesMap | None = None
    pieces: list[Piece] = field(default_factory=list)
    stand_in: Picture | None = None
    """The picture, as the user or some labels gave it."""

    @cached_property
    def original(self) -> Picture | None:
        """The very picture, if it is still at hand."""
        if self.stand_in and self.stand_in.fingerprint == self.fingerprint and not self.options.get("bands"):
            return self.stand_in
        if self.path and self.path.is_file():
            picture = open_picture(self.path, **self.options)
            if self.fingerprint in (None, picture.fingerprint) and picture.grid.shape == self.grid.shape:
                return picture
        return None

    def find_photo(self) -> Picture | None:
        return self.original or self.stand_in


def mapped_subject(found: SpeciesMap) -> Subject:
    identity = found.name, str(found.path), found.grid, found.source_fingerprint, found.site, found.date
    return Subject(*identity, found.source, found.source_options, species_map=found)


def labelled_subjects(pictures: Iterable[Labels]) -> list[Subject]:
    """One subject for each labelled picture. Chips of one mosaic make one."""
    subjects: dict[object, Subject] = {}
    for labels in pictures:
        chip, picture, flight = labels.chip, labels.picture, (labels.site, labels.date)
        if chip:
            new = Subject(chip.mosaic.stem, labels.source, chip.grid, chip.fingerprint, *flight, chip.mosaic)
            new.options = {"full_scale": chip.full_scale}
        else:
            fingerprint, path = (picture.fingerprint, picture.path) if picture else (None, None)
            new = Subject(labels.name, labels.file, labels.grid, fingerprint, *flight, path, stand_in=picture)
        subject = subjects.setdefault(new.fingerprint or labels, new)
        subject.pieces.append(_in_place(labels))
    return list(subjects.values())


def pair_up(
    subjects: Sequence[Subject], pictures: Sequence[Labels], other_flight: bool
) -> tuple[dict[Subject, list[Piece]], list[str]]:
    """Each subject's labels, and for each label file that belongs to none of them, the reason.

    Raises
    ------
    LabelError
        If nothing pairs, or labels fit several subjects, or they are of another flight unasked.
    """
    by_picture, by_name = defaultdict(list), defaultdict(list)
    for subject in subjects:
        # A map that was clipped or warped in a GIS still has its picture's fingerprint.
        by_picture[subject.fingerprint, subject.grid.shape].append(subject)
        by_name[name_key(subject.name)].append(subject)

    paired, strays = defaultdict(list), []
    for labels in pictures:
        chip, piece = labels.chip, _in_place(labels)
        if labels.picture and (fits := by_picture[labels.picture.fingerprint, labels.grid.shape]):
            piece = Piece(labels, labels.grid.whole)  # even for a chip, which was mapped by itself
        elif not (chip and (fits := by_picture[chip.fingerprint, chip.grid.shape])):
            # With one of each, or chips and one mosaic, the user has said which goes with which.
            is_sole = len(subjects) == 1 and (len(pictures) == 1 or chip is not None)
            named = subjects if is_sole else by_name[name_key(chip.mosaic.stem if chip else labels.name)]
            objections = {each: _objection(each, piece, other_flight) for each in named}
            if not (fits := [each for each in named if not objections[each]]):
                alone = f"{_origin(labels)}, which the other side lacks. {_REMEDY}."
                strays.append(objections[named[0]] if named else alone)
                continue
        subject = _only(fits, labels)
        if not other_flight:
            _check_flight(subject, labels)
        if not subject.stand_in and piece.window == subject.grid.whole:
            subject.stand_in = labels.picture
        paired[subject].append(piece)
    if not paired:
        raise LabelError(strays[0])
    return {subject: paired[subject] for subject in subjects if subject in paired}, strays


def _in_place(labels: Labels) -> Piece:
    return Piece(labels, labels.chip.window if labels.chip else labels.grid.whole)


def _objection(subject: Subject, piece: Piece, other_flight: bool) -> str:
    """Why labels that weren't drawn on the subject's very file can't be used. Empty if they can."""
    labels, picture = piece.labels, piece.labels.picture
    grid = labels.chip.grid if labels.chip else labels.grid
    drawn = _origin(labels)
    if grid.shape != subject.grid.shape:
        return (
            f"{drawn} ({grid.width} x {grid.height} pixels), but {subject.file} is of a picture of "
            f"{subject.grid.width} x {subject.grid.height}. {_REMEDY}."
        )
    plants = [plant.window for plant in labels.plants]
    if picture and subject.original and shows_the_same(picture, subject.original, piece.window, plants):
        return ""
    if grid.crs and subject.grid.crs and not _lie_together(grid, subject.grid):
        return f"{drawn}, whose pixels lie elsewhere than those of {subject.file}. {_REMEDY}."
    # An array or an embedded picture never has its file's fingerprint, so a different one proves nothing.
    is_other = picture and subject.fingerprint and (subject.original or (subject.path and picture.path))
    if is_other and not other_flight:
        return (
            f"{drawn}, but {subject.file} is of another picture ({subject.path or subject.name}, as it was "
            f"then). Labels hold for one flight only. {_REMEDY}, or pass --other-flight."
        )
    return ""


def _only(fits: list[Subject], labels: Labels) -> Subject:
    """Copies of one picture are told apart by their paths, and then by their names."""
    path = labels.picture and labels.picture.path and labels.picture.path.resolve()
    fits = [each for each in fits if each.path and each.path.resolve() == path] or fits
    fits = [each for each in fits if name_key(each.name) == name_key(labels.name)] or fits
    if len(fits) > 1:
        raise LabelError(f"{labels.file} fits both {fits[0].file} and {fits[1].file}. Give only one.")
    return fits[0]


def _check_flight(subject: Subject, labels: Labels) -> None:
    for ours, theirs in (labels.date, subject.date), (labels.site, subject.site):
        if ours and theirs and name_key(ours) != name_key(theirs):
            raise LabelError(
                f"{labels.file} is of {ours}, but {subject.file} is of {theirs}. Labels hold for "
                "one flight only. Give that flight's labels, or pass --other-flight."
            )


def _origin(labels: Labels) -> str:
    return (
        f"{labels.file} was drawn on {labels.chip.mosaic if labels.chip else labels.picture or labels.name}"
    )


def _lie_together(first: Grid, second: Grid) -> bool:
    """Whether two grids of one shape have their corners within half a pixel of each other."""
    onto_first = ~first.transform @ second.transform
    corners = np.array([[0, first.width, 0], [0, 0, first.height]])
    return first.crs == second.crs and np.allclose(onto_first @ tuple(corners), corners, rtol=0, atol=0.5)
