"""The two sides of a comparison, and which labels belong to which map.

Labels hold for one flight, so the picture decides, not its name.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, product

import numpy as np
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, UNKNOWN, ClassList, Codes, look_up, name_key
from forage.errors import LabelError
from forage.geo.grid import Grid, bounds_of, centre_of, overlap, shape_of, shifted, spanning, within
from forage.labels.annotations import Labels
from forage.labels.marks import Marks
from forage.labels.plants import Plant
from forage.labels.shapes import Mask
from forage.mapping.species_map import SpeciesMap
from forage.metrics import REACH_PX
from forage.models.base import Blooms
from forage.parallel import SMALL_PX
from forage.raster.identity import PictureIdentity, shows_the_same
from forage.raster.picture import Picture
from forage.raster.reader import PictureOptions

_SQUARE_PX = 512
_LONGEST_BLOCK_PX = 4096
"""A block is a run of squares in one row."""
_REMEDY = "Give both sides for one picture"


@dataclass(frozen=True)
class PlacedLabels:
    """Labels, and the window of a grid that their picture fills: all of it, or a chip's place."""

    labels: Labels
    window: Window

    @classmethod
    def on_mosaic(cls, labels: Labels) -> "PlacedLabels":
        return cls(labels, labels.chip.window if labels.chip else labels.grid.whole)

    def from_grid(self, window: Window) -> Window:
        return shifted(window, -self.window.col_off, -self.window.row_off)

    def to_grid(self, window: Window) -> Window:
        return shifted(window, self.window.col_off, self.window.row_off)

    def windows_to_read(self, side_px: int) -> list[Window]:
        """In the grid: all of a chip or a photo, but of a mosaic only what is labelled."""
        labels = self.labels
        if self.window.width * self.window.height <= SMALL_PX:
            return [self.window]
        windows = labels.labelled_windows(side_px) + [box.window for box in labels.presence]
        # A mark's bloom may lie in the next square.
        for across, down in product((-REACH_PX, REACH_PX), repeat=2):
            squares = np.column_stack([labels.marks.columns + across, labels.marks.rows + down]) // side_px
            windows += [
                Window(*corner, 1, 1) for corner in np.unique(side_px * squares.astype(int), axis=0).tolist()
            ]
        return [self.to_grid(inside) for window in windows if (inside := overlap(window, labels.grid.whole))]


@dataclass(frozen=True, eq=False)
class Side(ABC):
    """What a map, or one labeller, says about one picture.

    Attributes
    ----------
    options
        How the picture was read.
    at_hand
        An open picture that may be this one: the labels' own, or the user's ``--image``.
    """

    picture: PictureIdentity
    classes: tuple[str, ...]
    files: tuple[str, ...]
    options: PictureOptions
    at_hand: Picture | None

    @abstractmethod
    def read(self, window: Window) -> Codes:
        """Codes into `classes`, or 255."""

    @abstractmethod
    def blooms(self, window: Window) -> Marks:
        """The single things whose centres lie in a window."""

    @abstractmethod
    def covered(self, window: Window, codes: Codes) -> Mask:
        """Where it has a say, given what was `read` there."""

    @abstractmethod
    def searched(self, window: Window, codes: Codes) -> Mask:
        """Where it has every bloom."""

    @cached_property
    def original(self) -> Picture | None:
        """The very picture, if it can still be had."""
        return self.at_hand if self.is_as_read(self.at_hand) else self.picture.reopen(self.options)

    def is_as_read(self, picture: Picture | None) -> bool:
        return picture is not None and self.picture.is_same_picture(picture) and not self.options.bands


@dataclass(frozen=True, eq=False)
class MapSide(Side):
    species_map: SpeciesMap

    @classmethod
    def of(cls, found: SpeciesMap, at_hand: Picture | None) -> "MapSide":
        return cls(found.picture, found.classes, (str(found.path),), found.picture_options, at_hand, found)

    def read(self, window: Window) -> Codes:
        return self.species_map.read(window)

    def blooms(self, window: Window) -> Marks:
        return bare_marks(self.species_map.blooms(window))

    def covered(self, window: Window, codes: Codes) -> Mask:
        return codes != NO_DATA

    searched = covered


@dataclass(frozen=True, eq=False)
class LabelSide(Side):
    """Where chips overlap, the later one counts.

    Attributes
    ----------
    on_imagery_only
        Whether to leave out the pictures' no-data, as a map does. A collar is nothing to agree on.
    """

    parts: tuple[PlacedLabels, ...]
    on_imagery_only: bool

    @classmethod
    def of(
        cls,
        picture: PictureIdentity,
        parts: Sequence[PlacedLabels],
        given: Picture | None = None,
        *,
        on_imagery_only: bool = False,
    ) -> "LabelSide":
        first = parts[0].labels
        whole = (part.labels.picture for part in parts if part.window == picture.grid.whole)
        return cls(
            picture=picture,
            classes=first.classes,
            files=tuple(part.labels.file for part in parts),
            options=PictureOptions(full_scale=first.chip.full_scale if first.chip else None),
            at_hand=next(filter(None, whole), given),
            parts=tuple(parts),
            on_imagery_only=on_imagery_only,
        )

    def read(self, window: Window) -> Codes:
        codes = np.full(shape_of(window), UNKNOWN, np.uint8)
        for part, shared in self.under(window):
            drawn = part.labels.rasterise(part.from_grid(shared))
            if self.on_imagery_only and part.labels.picture:
                drawn[~part.labels.picture.read(part.from_grid(shared)).valid] = UNKNOWN
            np.copyto(codes[within(shared, window)], drawn, where=len(self.parts) == 1 or drawn != UNKNOWN)
        return codes

    def blooms(self, window: Window) -> Marks:
        """An outline stands for one bloom too."""
        return self.marks.within(window)

    def covered(self, window: Window, codes: Codes) -> Mask:
        covered = np.zeros(shape_of(window), np.bool_)
        for _, shared in self.under(window):
            covered[within(shared, window)] = True
        return covered

    def searched(self, window: Window, codes: Codes) -> Mask:
        searched = np.zeros(shape_of(window), np.bool_)
        for part, shared in self.under(window):
            searched[within(shared, window)] |= part.labels.searched(part.from_grid(shared))
        return searched

    def under(self, window: Window) -> list[tuple[PlacedLabels, Window]]:
        """The parts that reach into `window`, each with what it shares with it."""
        return [(part, shared) for part in self.parts if (shared := overlap(part.window, window))]

    def plants(self) -> Iterator[tuple[PlacedLabels, Plant]]:
        """Each plant once, even where it was drawn on two chips."""
        for part, later in self._with_later_parts():
            for plant in part.labels.plants:
                centre = Window(*centre_of(part.to_grid(plant.window)), 1, 1)
                if all(other.labels.rasterise(other.from_grid(centre)).item() == UNKNOWN for other in later):
                    yield part, plant

    @cached_property
    def marks(self) -> Marks:
        parts = []
        for part, later in self._with_later_parts():
            marks = Marks.joined([part.labels.marks, part.labels.outlines_as_marks])
            marks = marks.shifted(part.window.col_off, part.window.row_off)
            for other in later:
                if other.labels.complete:
                    left, top, right, bottom = bounds_of(other.window)
                    columns, rows = marks.columns, marks.rows
                    marks = marks[(columns < left) | (columns >= right) | (rows < top) | (rows >= bottom)]
            parts.append(marks)
        return Marks.joined(parts)

    def _with_later_parts(self) -> Iterator[tuple[PlacedLabels, list[PlacedLabels]]]:
        for index, part in enumerate(self.parts):
            yield part, [other for other in self.parts[index + 1 :] if overlap(other.window, part.window)]


@dataclass(frozen=True)
class Pair:
    """Two sides of one picture: `predicted` (a map, or the first labeller) and the `reference` labels.

    Attributes
    ----------
    name
        Safe in a file name, and unlike that of any other pair of the run.
    classes
        Of both sides of every pair.
    marked
        The species that are labelled by points and boxes throughout the run, even if not on this picture.
    """

    name: str
    classes: ClassList
    predicted: Side
    reference: LabelSide
    marked: frozenset[str] = frozenset()

    @property
    def grid(self) -> Grid:
        return self.predicted.picture.grid

    @cached_property
    def photo(self) -> Picture | None:
        """The picture, or else the copy that the labels were drawn on, if either is at hand."""
        drawn_on = self.reference.at_hand
        return drawn_on if self.predicted.is_as_read(drawn_on) else self.predicted.original or drawn_on

    @cached_property
    def marked_codes(self) -> frozenset[int]:
        """The species whose pixels nobody drew, so that they can't be scored."""
        sides = [side for side in (self.predicted, self.reference) if isinstance(side, LabelSide)]
        here = {side.classes[code] for side in sides for part in side.parts for code in part.labels.marked}
        return frozenset(map(self.classes.code, here | self.marked))

    @cached_property
    def counted_codes(self) -> frozenset[int]:
        """The species whose blooms are paired with marks. One that a map lacks counts as missed."""
        if not isinstance(self.predicted, MapSide):
            return self.marked_codes
        known = set(map(self.classes.code, self.predicted.classes[1:]))
        counted = frozenset(map(self.classes.code, self.predicted.species_map.counted))
        return counted | (self.marked_codes - known)

    @property
    def bloom_codes(self) -> frozenset[int]:
        return self.marked_codes | self.counted_codes

    @property
    def has_pixel_scores(self) -> bool:
        return len(self.marked_codes) < len(self.classes.species)

    @cached_property
    def blocks(self) -> list[Window]:
        """What must be read, row by row."""
        return list(dict.fromkeys(self._block_of.values()))

    @property
    def block_pixels(self) -> int:
        return sum(block.width * block.height for block in self.blocks)

    def blocks_under(self, window: Window) -> set[Window]:
        squares = self.grid.tiles_under(window, _SQUARE_PX)
        return {self._block_of[square] for square in squares if square in self._block_of}

    def read(self, window: Window) -> tuple[Codes, Codes]:
        """The reference and the prediction, as codes into `classes`."""
        return self._read(self.reference, window), self._read(self.predicted, window)

    def recoded(self, side: Side, marks: Marks) -> Marks:
        """One side's marks, with codes into `classes`."""
        return replace(marks, codes=self.classes.recoding(side.classes)[marks.codes])

    def without_marked(self, codes: Codes) -> Codes:
        """For pixel scores, ground is whatever is none of the outlined species."""
        if not self.marked_codes:
            return codes
        table = np.arange(256, dtype=np.uint8)
        table[list(self.marked_codes)] = GROUND
        return look_up(table, codes)

    def _read(self, side: Side, window: Window) -> Codes:
        codes = side.read(window)
        return (
            codes
            if side.classes == self.classes.names
            else look_up(self.classes.recoding(side.classes), codes)
        )

    @cached_property
    def _block_of(self) -> dict[Window, Window]:
        """For each square that holds labels, its run of such squares."""
        windows = (window for part in self.reference.parts for window in part.windows_to_read(_SQUARE_PX))
        squares = {square for window in windows for square in self.grid.tiles_under(window, _SQUARE_PX)}

        def run_of(numbered: tuple[int, Window]) -> tuple[int, ...]:
            """Along unbroken squares, column and number rise together, so their difference stays the same."""
            number, square = numbered
            return square.row_off, square.col_off // _LONGEST_BLOCK_PX, square.col_off // _SQUARE_PX - number

        block_of: dict[Window, Window] = {}
        in_rows = sorted(squares, key=lambda square: (square.row_off, square.col_off))
        for _, numbered in groupby(enumerate(in_rows), run_of):
            run = [square for _, square in numbered]
            block_of |= dict.fromkeys(run, spanning(run))
        return block_of


def bare_marks(points: Blooms | Marks) -> Marks:
    """Marks without a size or a file, whose blank columns take no memory."""
    size, file, number = (np.broadcast_to(blank, points.codes.shape) for blank in (0.0, np.array(None), 0))
    return Marks(points.codes, points.columns, points.rows, size, size, file, number)


def labelled_sides(pictures: Iterable[Labels], given: Picture | None) -> list[LabelSide]:
    """The first labeller's side of each picture. The chips of one mosaic make one."""
    parts = defaultdict(list)
    for labels in pictures:
        parts[_mosaic_of(labels).fingerprint or labels].append(PlacedLabels.on_mosaic(labels))
    return [
        LabelSide.of(_mosaic_of(some[0].labels), some, given, on_imagery_only=True) for some in parts.values()
    ]


def pair_up(
    sides: Sequence[Side], pictures: Sequence[Labels], other_flight: bool
) -> tuple[dict[Side, LabelSide], list[str]]:
    """Each side's reference labels, and a sentence on each map or label file that has no partner.

    Raises
    ------
    LabelError
        If nothing pairs, or labels fit several sides, or they are of another flight unasked.
    """
    by_fingerprint = defaultdict(list)
    by_name = defaultdict(list)
    for side in sides:
        by_fingerprint[side.picture.fingerprint].append(side)
        by_name[name_key(side.picture.name)].append(side)

    def sides_of(picture: Picture | PictureIdentity) -> list[Side]:
        return [side for side in by_fingerprint[picture.fingerprint] if side.picture.is_same_picture(picture)]

    parts = defaultdict(list)
    unpaired = []
    for labels in pictures:
        mosaic = _mosaic_of(labels)
        part = PlacedLabels.on_mosaic(labels)
        if labels.picture and (fits := sides_of(labels.picture)):
            part = PlacedLabels(labels, labels.grid.whole)  # Even for a chip, which was mapped by itself.
        elif not (fits := sides_of(mosaic)):
            # With one of each, or chips and one mosaic, the user has said which goes with which.
            is_sole = len(sides) == 1 and (len(pictures) == 1 or labels.chip is not None)
            candidates = sides if is_sole else by_name[name_key(mosaic.name)]
            objections = [_objection(side, part, other_flight) for side in candidates]
            fits = [side for side, objection in zip(candidates, objections, strict=True) if not objection]
            if not fits:
                lacking = f"{_origin(labels)}, which the other side lacks. {_REMEDY}."
                unpaired.append(objections[0] if objections else lacking)
                continue
        side = _only(fits, labels)
        if not other_flight:
            _check_flight(side, labels)
        parts[side].append(part)
    if not parts:
        raise LabelError(unpaired[0])
    unpaired += [f"{side.files[0]} has no labels to compare with." for side in sides if side not in parts]
    return {side: LabelSide.of(side.picture, parts[side]) for side in sides if side in parts}, unpaired


def _mosaic_of(labels: Labels) -> PictureIdentity:
    """The labelled picture or, for a chip, the one that it was cut from."""
    if labels.chip:
        return replace(labels.chip.parent, site=labels.site, date=labels.date)
    return labels.identity


def _objection(side: Side, part: PlacedLabels, other_flight: bool) -> str:
    """Why labels that weren't drawn on the side's very file can't be used. Empty if they can."""
    labels, drawn_on = part.labels, part.labels.picture
    grid, theirs = _mosaic_of(labels).grid, side.picture
    if grid.shape != theirs.grid.shape:
        return (
            f"{_origin(labels)} ({grid.width} x {grid.height} pixels), but {side.files[0]} is of a picture "
            f"of {theirs.grid.width} x {theirs.grid.height}. {_REMEDY}."
        )
    plants = [plant.window for plant in labels.plants]
    if drawn_on and side.original and shows_the_same(drawn_on, side.original, part.window, plants):
        return ""
    if grid.crs and theirs.grid.crs and not _lie_together(grid, theirs.grid):
        return f"{_origin(labels)}, whose pixels lie elsewhere than those of {side.files[0]}. {_REMEDY}."
    # An array or an embedded picture never has its file's fingerprint, so a different one proves nothing.
    is_other = drawn_on and theirs.fingerprint and (side.original or (theirs.path and drawn_on.path))
    if is_other and not other_flight:
        return (
            f"{_origin(labels)}, but {side.files[0]} is of another picture ({theirs.path or theirs.name}, as "
            f"it was then). Labels hold for one flight only. {_REMEDY}, or pass --other-flight."
        )
    return ""


def _only(fits: list[Side], labels: Labels) -> Side:
    """Copies of one picture are told apart by their paths, and then by their names."""
    path = labels.picture and labels.picture.path and labels.picture.path.resolve()
    fits = [side for side in fits if side.picture.path and side.picture.path.resolve() == path] or fits
    fits = [side for side in fits if name_key(side.picture.name) == name_key(labels.name)] or fits
    if len(fits) > 1:
        raise LabelError(f"{labels.file} fits both {fits[0].files[0]} and {fits[1].files[0]}. Give only one.")
    return fits[0]


def _check_flight(side: Side, labels: Labels) -> None:
    if side.picture.is_other_flight(_mosaic_of(labels)):
        ours, theirs = (", ".join(filter(None, [each.site, each.date])) for each in (labels, side.picture))
        raise LabelError(
            f"{labels.file} is of {ours}, but {side.files[0]} is of {theirs}. Labels hold for "
            "one flight only. Give that flight's labels, or pass --other-flight."
        )


def _origin(labels: Labels) -> str:
    picture = labels.chip.mosaic if labels.chip else labels.picture or labels.name
    return f"{labels.file} was drawn on {picture}"


def _lie_together(first: Grid, second: Grid) -> bool:
    """Whether two grids of one shape have their corners within half a pixel of each other."""
    onto_first = ~first.transform @ second.transform
    corners = np.array([[0, first.width, 0], [0, 0, first.height]])
    return first.crs == second.crs and np.allclose(onto_first @ tuple(corners), corners, rtol=0, atol=0.5)
