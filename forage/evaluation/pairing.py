"""The two sides of a comparison, and which labels belong to which map.

Labels hold for one flight, so the picture decides, not its name.
"""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from rasterio.windows import Window

from forage.classes import UNKNOWN, ClassList, Codes, look_up, name_key
from forage.errors import LabelError
from forage.geo.grid import Grid, centre_of, overlap, shape_of, shifted, within
from forage.labels.annotations import Labels
from forage.labels.plants import Plant
from forage.mapping.species_map import SpeciesMap
from forage.raster.identity import PictureIdentity, shows_the_same
from forage.raster.picture import Picture
from forage.raster.reader import PictureOptions

_BLOCK_PX = (1024, 2048)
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

    def under(self, window: Window) -> list[tuple[PlacedLabels, Window]]:
        """The parts that reach into `window`, each with what it shares with it."""
        return [(part, shared) for part in self.parts if (shared := overlap(part.window, window))]

    def plants(self) -> Iterator[tuple[PlacedLabels, Plant]]:
        """Each plant once, even where it was drawn on two chips."""
        for index, part in enumerate(self.parts):
            later = [other for other in self.parts[index + 1 :] if overlap(other.window, part.window)]
            for plant in part.labels.plants:
                centre = Window(*centre_of(part.to_grid(plant.window)), 1, 1)
                if all(other.labels.rasterise(other.from_grid(centre)).item() == UNKNOWN for other in later):
                    yield part, plant


@dataclass(frozen=True)
class Pair:
    """Two sides of one picture: `predicted` (a map, or the first labeller) and the `reference` labels.

    Attributes
    ----------
    name
        Safe in a file name, and unlike that of any other pair of the run.
    classes
        Of both sides of every pair.
    """

    name: str
    classes: ClassList
    predicted: Side
    reference: LabelSide

    @property
    def grid(self) -> Grid:
        return self.predicted.picture.grid

    @cached_property
    def photo(self) -> Picture | None:
        """The picture, or else the copy that the labels were drawn on, if either is at hand."""
        drawn_on = self.reference.at_hand
        return drawn_on if self.predicted.is_as_read(drawn_on) else self.predicted.original or drawn_on

    @cached_property
    def blocks(self) -> list[Window]:
        """The blocks that the labelled pictures reach into, row by row."""
        blocks = {block for part in self.reference.parts for block in self.blocks_under(part.window)}
        return sorted(blocks, key=lambda block: (block.row_off, block.col_off))

    @property
    def block_pixels(self) -> int:
        return sum(block.width * block.height for block in self.blocks)

    def blocks_under(self, window: Window) -> Iterator[Window]:
        return self.grid.tiles_under(window, _BLOCK_PX)

    def read(self, window: Window) -> tuple[Codes, Codes]:
        """The reference and the prediction, as codes into `classes`."""
        return self._read(self.reference, window), self._read(self.predicted, window)

    def _read(self, side: Side, window: Window) -> Codes:
        return look_up(self.classes.recoding(side.classes), side.read(window))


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
