"""The labels of one run: one list of classes, and a rule for each source's blank pixels."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import shapely
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, MAX_SPECIES, Colour, means_ground, means_ignore, name_key
from forage.errors import LabelError
from forage.geo.grid import overlap
from forage.geo.vectors import read_vectors
from forage.labels.annotations import COMPLETE_FLAG, Labels
from forage.labels.find_picture import some_of
from forage.labels.shapes import HOLE_NAME, IGNORE_NAME, Area, Depth, Shape
from forage.labels.sources import Kind, LabelSource
from forage.results import Part, Result, Table
from forage.tables.schemas import SpeciesTable

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

log = logging.getLogger(__name__)

_NEARLY_THE_SAME = 0.88
_FEWEST_RUNNING_NUMBERS = 5
_ALWAYS_UNKNOWN = {
    Kind.CROPS: "a crop shows only its own class",
    Kind.TRANSECTS: "only the boxes were surveyed",
}


@dataclass(frozen=True)
class BlankRule:
    """What a source's blank pixels are ("ground" or "unknown"), why, and on which pictures that differs.

    Attributes
    ----------
    complete_pictures
        Flagged ``complete``, in a source whose blanks are otherwise unknown.
    unfinished_pictures
        Begun but not ticked off, in a source whose blanks are otherwise ground.
    partial_pictures
        The same, but meant to be so: the app's squares that have strokes and weren't accepted.
    """

    source: str
    blanks: str
    reason: str
    complete_pictures: int = 0
    unfinished_pictures: int = 0
    partial_pictures: int = 0

    def __str__(self) -> str:
        text = f"{self.source}: unlabelled pixels are {self.blanks} ({self.reason})."
        if self.complete_pictures:
            text += f" On pictures flagged complete ({self.complete_pictures}) they are ground."
        if self.partial_pictures:
            text += f" On partly labelled squares ({self.partial_pictures}) they are unknown."
        if self.unfinished_pictures:
            text += (
                f" On unfinished pictures ({self.unfinished_pictures}) they are unknown: "
                f"tick {COMPLETE_FLAG!r} on each whose flowers are all labelled."
            )
        return text

    def announce(self) -> None:
        log.log(logging.WARNING if self.unfinished_pictures else logging.INFO, "%s", self)


@dataclass(frozen=True)
class Extent:
    """Polygons inside which every flower was labelled."""

    name: str
    features: "GeoDataFrame"

    @classmethod
    def read(cls, source: Any) -> "Extent":
        name = str(source) if isinstance(source, str | os.PathLike) else "given"
        features = read_vectors(source)
        if features.empty or (shapely.get_dimensions(features.geometry.array) < 2).any():
            raise LabelError(f"The extent {name} must hold only polygons. Draw the area that was searched.")
        return cls(name, features)

    def shapes_on(self, labels: Labels) -> tuple[Shape, ...]:
        """Ground for what the extent covers of a picture. A chip is always labelled by itself."""
        if labels.chip or (self.features.crs and not labels.grid.is_georeferenced):
            return ()
        polygons = labels.in_pixels(np.asarray(self.features.geometry.array), self.features.crs, self.name)
        return tuple(
            Shape(GROUND_NAME, area, self.name, number, depth=Depth.SURVEYED)
            for number, area in enumerate(Area.each(polygons), 1)
            if overlap(area.window, labels.grid.whole)
        )


def settle_blanks(
    sources: list[LabelSource], names: "Names", unlabelled: str | None, polygons: Any
) -> tuple[tuple[BlankRule, ...], list[Labels]]:
    """Each source's rule for blanks, and all pictures with their names and blanks decided."""
    extent = None if polygons is None else Extent.read(polygons)
    if extent and not any(extent.shapes_on(labels) for source in sources for labels in source.pictures):
        raise LabelError(f"The extent {extent.name} lies on none of the labelled mosaics. Check its CRS.")
    # A shell's wildcard makes each file of a folder a source of its own.
    ticked_folders = {
        Path(labels.file).parent for source in sources for labels in source.pictures if labels.finished
    }
    rules = []
    pictures = []
    for source in sources:
        draws_ground = any(names.draws_ground(labels) for labels in source.pictures if not labels.partial)
        named = [replace(names.applied_to(labels), source=source.name) for labels in source.pictures]
        drawn = {shape.name for labels in named for shape in labels.shapes}
        listed = {names.table.key(name) for name in source.listed_names}
        lacks = [name for name in names.species if name not in drawn and name_key(name) not in listed]
        some_are_ticked = any(Path(labels.file).parent in ticked_folders for labels in named)
        unfinished = _unfinished(named, some_are_ticked, unlabelled)
        rule, settled = _settle(
            replace(source, pictures=named), unfinished, draws_ground, lacks, unlabelled, extent
        )
        rules.append(rule)
        pictures += settled
    return tuple(rules), pictures


def _settle(
    source: LabelSource,
    unfinished: set[Labels],
    draws_ground: bool,
    lacks: Sequence[str],
    unlabelled: str | None,
    extent: Extent | None,
) -> tuple[BlankRule, list[Labels]]:
    """The source's rule, and its pictures with the rule applied.

    `lacks` are the species that other sources have and this one doesn't.
    """
    if source.kind in _ALWAYS_UNKNOWN:
        return BlankRule(source.name, "unknown", _ALWAYS_UNKNOWN[source.kind]), source.pictures
    flagged = sum(labels.complete for labels in source.pictures)
    inside = [extent.shapes_on(labels) if extent else () for labels in source.pictures]
    if extent and any(inside):
        pictures = [
            replace(labels, shapes=(*ground, *labels.shapes))
            for ground, labels in zip(inside, source.pictures, strict=True)
        ]
        reason = f"but ground inside the extent {extent.name}"
        return BlankRule(source.name, "unknown", reason, flagged), pictures
    finished = [labels for labels in source.pictures if labels not in unfinished]
    if not finished:
        reason = f"no picture of it is ticked {COMPLETE_FLAG!r}"
        return BlankRule(source.name, "unknown", reason), source.pictures
    # Where ground is drawn, pictures are meant to be left unticked.
    deciding = replace(source, pictures=source.pictures if draws_ground else finished)
    are_ground, reason = _decide(deciding, draws_ground, lacks, unlabelled)
    if not are_ground:
        return BlankRule(source.name, "unknown", reason, flagged), source.pictures
    pictures = [replace(labels, complete=labels not in unfinished) for labels in source.pictures]
    partial = sum(labels.partial for labels in unfinished)
    counts = {"unfinished_pictures": len(unfinished) - partial, "partial_pictures": partial}
    return BlankRule(source.name, "ground", reason, **counts), pictures


def _unfinished(pictures: Sequence[Labels], some_are_ticked: bool, unlabelled: str | None) -> set[Labels]:
    """LabelMe saves by itself, so a file proves no more than that its picture was begun.

    Where some pictures are ticked off, the unticked are unfinished, as is an unticked chip that is empty.
    """

    def is_unticked(labels: Labels) -> bool:
        if labels.chip:
            return (some_are_ticked and not labels.finished) or (
                labels.finished is False and not labels.shapes
            )
        return some_are_ticked and labels.finished is False

    return {
        labels
        for labels in pictures
        if not labels.complete and (labels.partial or (is_unticked(labels) and not unlabelled))
    }


def _decide(
    source: LabelSource, draws_ground: bool, lacks: Sequence[str], unlabelled: str | None
) -> tuple[bool, str]:
    if all(labels.complete for labels in source.pictures):
        return True, "its pictures are flagged complete"
    if unlabelled:
        return unlabelled == "ground", f"--unlabelled {unlabelled}"
    if draws_ground:
        return False, "it draws ground"
    if source.kind is Kind.MARKED:
        return False, "it marks only some plants"
    if source.kind in (Kind.GIS, Kind.RASTER):
        raise LabelError(
            f"{source.name} has neither ground nor an extent, so its blank pixels could be anything. "
            "Draw some polygons of 'ground', or give --extent the area in which every flower was drawn, "
            "or pass --unlabelled ground (every flower in the mosaic is drawn) or --unlabelled ignore."
        )
    if lacks:
        raise LabelError(
            f"{source.name} draws no ground, so it looks complete, but it lacks {', '.join(lacks)}, "
            "which another source has. If every flower in its pictures is drawn, tick their flag "
            "'complete'; if not, draw some 'ground'. Or pass --unlabelled ground or ignore, for all sources."
        )
    return True, "it never draws ground, so it is taken as complete"


class Names:
    """Each name's class: ground, `IGNORE_NAME`, or a species in its commonest spelling."""

    def __init__(self, sources: Sequence[LabelSource], table: SpeciesTable) -> None:
        self.table = table
        shapes = [shape for source in sources for labels in source.pictures for shape in labels.shapes]
        typed = Counter(shape.name for shape in shapes)
        files = {shape.name: shape.file for shape in reversed(shapes)}
        for name, file in files.items():
            if not table.key(name):
                raise LabelError(f"{file}: the class {name!r} has no name. Name it, or write __ignore__.")
        self._spellings: dict[str, str] = {}
        self._classes = {
            name: self.class_of(name) for name in sorted(typed, key=lambda name: (-typed[name], name))
        }
        self.species = sorted(set(self._classes.values()) - {GROUND_NAME, IGNORE_NAME}, key=name_key)
        if len(self.species) > MAX_SPECIES:
            raise LabelError(
                f"The labels name {len(self.species)} species, over the limit of {MAX_SPECIES}. "
                "Name each shape after its species, not after the single plant."
            )
        self._files = {self._classes[name]: file for name, file in files.items()}
        for source in sources:
            self._refuse_running_numbers(source)

    def class_of(self, typed: str) -> str:
        name = self.table.resolve(typed)
        if means_ground(name):
            return GROUND_NAME
        return IGNORE_NAME if means_ignore(name) else self._spellings.setdefault(name_key(name), name)

    def draws_ground(self, labels: Labels) -> bool:
        """Whether any shape is ground. A hole doesn't show that the labeller set out to draw ground."""
        typed = {shape.name for shape in labels.shapes}
        return any(self._classes[name] == GROUND_NAME and name.strip().lower() != HOLE_NAME for name in typed)

    def applied_to(self, labels: Labels) -> Labels:
        shapes = (
            shape
            if self._classes[shape.name] == shape.name
            else replace(shape, name=self._classes[shape.name])
            for shape in labels.shapes
        )
        presence = (
            replace(box, species=tuple(dict.fromkeys(map(self.class_of, box.species))))
            for box in labels.presence
        )
        return replace(
            labels, shapes=tuple(shapes), presence=tuple(presence), classes=(GROUND_NAME, *self.species)
        )

    def _refuse_running_numbers(self, source: LabelSource) -> None:
        """Numbered names that each have one shape on a picture number the plants, not the species."""
        if source.kind is Kind.RASTER or source.listed_names:
            return
        series: defaultdict[str, Counter[tuple[Labels, str]]] = defaultdict(Counter)
        for labels in source.pictures:
            for name, _ in {(shape.name, shape.number) for shape in labels.shapes}:
                key = name_key(name)
                if key[-1].isdigit() and key not in self.table.names:
                    series[key.rstrip("0123456789")][labels, name] += 1
        for uses in series.values():
            most_on_a_picture = max(Counter(labels for labels, _ in uses).values())
            if most_on_a_picture >= _FEWEST_RUNNING_NUMBERS and uses.total() < 1.2 * len(uses):
                raise LabelError(
                    f"{source.name}: the names {some_of(sorted({name for _, name in uses}))} have one shape "
                    "each, so they seem to number plants. Name each shape after its species or, if these are "
                    "species' codes, list them in a --species table."
                )

    def point_out_doubts(self) -> None:
        """Warn of names that may not mean what they are taken for."""
        files = self._files
        if "0" in self.species:
            log.warning(
                "%s: the class '0' is taken to be a species. If it is ground, say so in a --species table.",
                files["0"],
            )
        listed = set(self.table.names.values())
        others = {*self.species, *listed, GROUND_NAME}
        for name in (name for name in self.species if name not in listed):
            if listed:
                log.warning("%s: %r is not in the species table, and is kept as it is.", files[name], name)
            others.remove(name)
            for other in sorted(other for other in others if are_alike(name, other)):
                log.warning(
                    "%r (in %s) and %r are nearly the same name, but are kept apart. If they are one class, "
                    "correct the labels or list one as an alias in a --species table.",
                    name,
                    files[name],
                    other,
                )


def are_alike(first: str, second: str) -> bool:
    """Whether one name looks like the other, mistyped. Aster 1 and Aster 2 differ on purpose.

    >>> are_alike("Penstemon", "Pestemon"), are_alike("Aster 1", "Aster 2")
    (True, False)
    """
    first, second = (name_key(name)[:100] for name in (first, second))
    if re.findall(r"\d+", first) != re.findall(r"\d+", second):
        return False
    matcher = SequenceMatcher(None, first, second)
    is_transposed = len(first) > 4 and sorted(first) == sorted(second)
    return is_transposed or (
        matcher.quick_ratio() >= _NEARLY_THE_SAME and matcher.ratio() >= _NEARLY_THE_SAME
    )


@dataclass(frozen=True, eq=False)
class LabelSet(Result, Sequence[Labels]):
    """One `Labels` a picture.

    Attributes
    ----------
    classes
        Ground, then the species in alphabetical order. Codes index this.
    colours
        One for each class.
    rules
        What each source's blank pixels are, and why.
    drafts
        Files that were left out because nobody has checked them.
    rule
        The key in `classes.RULES` of the labelling rule, if a source records one.
    """

    pictures: tuple[Labels, ...]
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    rules: tuple[BlankRule, ...] = ()
    drafts: tuple[str, ...] = ()
    rule: str | None = None

    def __len__(self) -> int:
        return len(self.pictures)

    @overload
    def __getitem__(self, index: int) -> Labels: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Labels]: ...
    def __getitem__(self, index: int | slice) -> Labels | Sequence[Labels]:
        return self.pictures[index]

    def __repr__(self) -> str:
        return f"<LabelSet of {len(self)} pictures: {', '.join(self.classes)}>"

    @cached_property
    def marked(self) -> frozenset[int]:
        """The codes of the species that have a point or a box on any picture."""
        return frozenset(code for labels in self for code in labels.marked)

    @cached_property
    def counted(self) -> tuple[int, ...]:
        """The codes of the species whose labels ask for counts.

        They are marked where every bloom was labelled, or on a partial chip that is on its way there. And
        they are marked at least as often as they are outlined: a stray click doesn't change a model's job.
        """
        if not self.marked:
            return ()
        marks = self.mark_counts()
        outlined = [
            labels for labels in self if any(shape.is_painted and shape.is_species for shape in labels.shapes)
        ]
        outlines = Counter(code for labels in outlined for code in labels.outlines_as_marks.codes.tolist())
        searched = {code for labels in self for code in _marked_where_searched(labels)}
        return tuple(code for code in sorted(searched) if marks[self.classes[code]] >= outlines[code])

    def counts(self) -> Table:
        """The pixels, plants (outlined or marked) and pictures of each class."""
        pixels = np.array([labels.pixel_counts for labels in self])
        codes = ([*(plant.code for plant in labels.plants), *labels.marks.codes.tolist()] for labels in self)
        plants = np.array([np.bincount(np.array(each, int), minlength=len(self.classes)) for each in codes])
        pictures = (pixels + plants > 0).sum(axis=0).tolist()
        plant_counts = [None, *plants.sum(axis=0)[1:].tolist()]
        columns = self.classes, pixels.sum(axis=0).tolist(), plant_counts, pictures
        return Table(["class", "pixels", "plants", "pictures"], list(zip(*columns, strict=True)))

    def mark_counts(self) -> dict[str, int]:
        """The marks of each species."""
        codes = Counter(code for labels in self for code in labels.marks.codes.tolist())
        return {name: codes[code] for code, name in enumerate(self.classes) if code != GROUND}

    def describe(self) -> list[Part]:
        notes = [str(rule) for rule in self.rules]
        if boxes := sum(len(labels.presence) for labels in self):
            notes.append(f"Transect boxes with flowers, which label no pixels: {boxes}.")
        if drafted := sum(labels.drafted for labels in self):
            notes.append(f"Pictures whose labels began as a model's prediction: {drafted}.")
        if self.drafts:
            notes.append(f"Drafts left out because nobody has checked them: {len(self.drafts)}.")
        if marks := [f"{count:,} {name}" for name, count in self.mark_counts().items() if count]:
            notes.append(f"Points and boxes, which mark blooms and label no pixels: {', '.join(marks)}.")
        return [self.counts(), "\n".join(notes)]

    def to_dict(self) -> dict[str, Any]:
        counts = self.counts()
        return {
            "pictures": len(self),
            "classes": {row[0]: dict(zip(counts.columns[1:], row[1:], strict=True)) for row in counts.rows},
            "marks": self.mark_counts(),
            "sources": [asdict(rule) for rule in self.rules],
            "presence_boxes": sum(len(labels.presence) for labels in self),
            "unchecked_drafts": list(self.drafts),
        }


def _marked_where_searched(labels: Labels) -> Iterator[int]:
    marks = labels.marks
    if labels.partial:
        yield from marks.codes.tolist()
    if not (labels.complete or any(shape.depth is Depth.SURVEYED for shape in labels.shapes)):
        return
    for code in labels.marked:
        own = marks[marks.codes == code]
        pixels = (
            Window(int(column), int(row), 1, 1) for column, row in zip(own.columns, own.rows, strict=True)
        )
        if any(labels.searched(pixel).item() for pixel in pixels):
            yield code
