"""The folder of chips, which is all that the app saves, and which others may be changing at the same time.

Every change reads the file afresh under the folder's lock, and replaces it whole.
"""

import hashlib
import json
import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from rasterio.windows import Window

from forage.app.edits import Change, Document, Point, blank_document
from forage.app.pictures import OpenPicture
from forage.classes import ClassList
from forage.errors import ForageError, LabelError, UsageError
from forage.geo.grid import bounds_of, overlap, window_between
from forage.labels.annotations import RULE_FILE, Chip, Labels
from forage.labels.formats.labelme import is_draft
from forage.labels.label_set import LabelSet
from forage.labels.read_labels import LabelFolder, read_chip
from forage.labels.shapes import IGNORE_NAME
from forage.locks import locked
from forage.outputs import replacing, write_failure
from forage.raster.identity import PictureIdentity

SCORE_KEY = "rightBeforeCorrection"
"""In an accepted chip's document: ``{"share": 0.8, "time": "2024-06-03T10:00:00+00:00"}``."""

Stamp = tuple[int, int, int] | None
"""Changes whenever a file does. None if there is no file."""


@dataclass(frozen=True, eq=False)
class Square:
    """A window of a picture that is labelled as one: a chip, or a place for one.

    Attributes
    ----------
    png, chip
        None until it is cut.
    labels
        None until it has a label file that can be read.
    score
        When it was accepted, and how much of its first map was right.
    problem
        Why its files can't be read.
    """

    window: Window
    png: Path | None = None
    chip: Chip | None = None
    labels: Labels | None = None
    is_draft: bool = False
    score: tuple[str, float] | None = None
    problem: str | None = None
    modified_ns: int = 0

    @property
    def state(self) -> Literal["free", "partial", "draft", "complete"]:
        if self.labels is None:
            return "free"
        return "draft" if self.is_draft else "complete" if self.labels.complete else "partial"

    @property
    def species(self) -> tuple[str, ...]:
        return self.labels.classes[1:] if self.labels else ()

    @cached_property
    def mark_counts(self) -> Counter[str]:
        labels = self.labels
        return Counter([labels.classes[code] for code in labels.marks.codes] if labels else [])

    @cached_property
    def area_counts(self) -> Counter[str]:
        """How many shapes of each class cover pixels."""
        shapes = self.labels.shapes if self.labels else ()
        return Counter(shape.name for shape in shapes if shape.is_painted and shape.name != IGNORE_NAME)


@dataclass(frozen=True, eq=False)
class Contents:
    """The folder at one moment.

    Attributes
    ----------
    version
        Changes with any label file.
    classes
        In the order in which they were added, so that each keeps its key and its colour.
    size_px
        The side of a new square.
    """

    version: str
    chips: Sequence[Square]
    classes: ClassList
    size_px: int
    settings: Mapping[str, Any]
    problems: Sequence[str]

    def of(self, picture: PictureIdentity) -> list[Square]:
        return [each for each in self.chips if each.chip and each.chip.fingerprint == picture.fingerprint]

    def squares(self, picture: PictureIdentity, window: Window) -> list[Square]:
        """Those that a window touches. Free ones lie on a grid, but give way to chips of any other size."""
        cells = list(picture.grid.tiles_under(window, self.size_px))
        chips = self.of(picture)
        for chip in chips:
            cells = [part for cell in cells for part in _minus(cell, chip.window)]
        return [each for each in [*chips, *map(Square, cells)] if overlap(each.window, window)]

    def square_at(self, picture: PictureIdentity, point: Point) -> Square:
        pixel = Window(math.floor(point[0]), math.floor(point[1]), 1, 1)
        if not overlap(pixel, picture.grid.whole):
            raise UsageError("That place is outside the picture.")
        return self.squares(picture, pixel)[0]


def _minus(cell: Window, other: Window) -> list[Window]:
    """Up to four windows that make up what `other` leaves of `cell`."""
    if (shared := overlap(cell, other)) is None:
        return [cell]
    left, top, right, bottom = bounds_of(cell)
    inner_left, inner_top, inner_right, inner_bottom = bounds_of(shared)
    parts = [
        window_between(left, top, right, inner_top),
        window_between(left, inner_top, inner_left, inner_bottom),
        window_between(inner_right, inner_top, right, inner_bottom),
        window_between(left, inner_bottom, right, bottom),
    ]
    return [part for part in parts if part.width and part.height]


class Store:
    """Reads what has changed in a folder of chips, and changes it safely. Safe to use from threads."""

    def __init__(self, folder: Path, size_px: int, model_classes: Sequence[str]) -> None:
        self.folder = folder
        self._size_px = size_px
        self._model_classes = model_classes
        self._known: dict[str, tuple[tuple[Stamp, Stamp], Square | None]] = {}
        self._label_folder = LabelFolder(folder)
        self._reading = threading.Lock()

    def contents(self) -> Contents:
        with self._reading:
            stamps = dict(_stamps(self.folder))
            earlier, self._known = self._known, {}
            for png in sorted(path for path in stamps if path.endswith(".png")):
                stamp = stamps[png], stamps.get(png.removesuffix(".png") + ".json")
                if png in earlier and earlier[png][0] == stamp:
                    self._known[png] = earlier[png]
                else:
                    self._known[png] = stamp, _read_square(Path(png), stamp[1][1] if stamp[1] else 0)
            squares = [square for _, square in self._known.values() if square]
            labelled = [(png, stamp) for png, (stamp, _) in self._known.items() if stamp[1]]
        problems = [square.problem for square in squares if square.problem]
        try:
            settings = _settings(self.folder)
        except LabelError as error:
            settings = {}
            problems.append(str(error))
        version = hashlib.sha256(repr(labelled).encode()).hexdigest()[:16]
        chips = [square for square in squares if square.chip]
        in_chips = sorted({name for chip in chips for name in chip.species})
        classes = ClassList([*settings.get("species", []), *self._model_classes, *in_chips])
        return Contents(version, chips, classes, self._size_px, settings, problems)

    def label_set(self) -> LabelSet:
        """The labels as `forage train` reads them. It belongs to one thread."""
        return self._label_folder.read()

    @contextmanager
    def locked(self) -> Iterator[Contents]:
        """Keep other tabs and other labellers' apps out."""
        path = self.folder / ".lock"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(path):
                yield self.contents()
        except OSError as error:
            raise write_failure(path, error.strerror or str(error)) from error

    def change(
        self,
        squares: Iterable[Square],
        edit: Callable[[Document, Square], Document],
        opened: OpenPicture | None = None,
    ) -> dict[Path, Change]:
        """Edit the document of each square, and cut new chips from `opened`. Call it while `locked`.

        No label file is replaced until all are written.
        """
        changes = {}
        emptied = []
        with ExitStack() as files:
            for square in squares:
                if square.problem:
                    raise LabelError(square.problem)
                if not (png := square.png or (opened and self._cut(opened, square, edit))):
                    continue
                path, blank = png.with_suffix(".json"), blank_document(png.name, square.window)
                before = _read_json(path) or blank
                if (after := edit(before, square)) == before:
                    continue
                changes[png] = Change.between(before, after)
                if after == blank:
                    emptied.append(path)
                else:
                    files.enter_context(replacing(path)).write_text(json.dumps(after, indent=1), "utf-8")
        for path in emptied:
            path.unlink()
        return changes

    def _cut(
        self, opened: OpenPicture, square: Square, edit: Callable[[Document, Square], Document]
    ) -> Path | None:
        """A free square's new chip, if it has imagery and the edit labels any of it."""
        from forage.labelling.chips import cut_chip

        blank, flight = blank_document("", square.window), opened.identity
        if edit(blank, square) == blank or not opened.picture.read(square.window).valid.any():
            return None
        return cut_chip(opened.picture, square.window, self.folder, site=flight.site, date=flight.date)

    def update_settings(self, **changes: Any) -> None:
        """Call it while `locked`."""
        text = json.dumps(_settings(self.folder) | changes, indent=1, ensure_ascii=False)
        with replacing(self.folder / RULE_FILE) as temporary:
            temporary.write_text(text + "\n", "utf-8")


def listed_species(folder: Path) -> list[str]:
    """Those that were added in the app, in their order. Empty for other labels, or if the list is damaged."""
    try:
        return _settings(folder).get("species", [])
    except LabelError:
        return []


def _settings(folder: Path) -> dict[str, Any]:
    settings = _read_json(folder / RULE_FILE) or {}
    species = settings.get("species", [])
    if not (isinstance(species, list) and all(isinstance(name, str) for name in species)):
        raise LabelError(f"{folder / RULE_FILE}: its species aren't a list of names. Mend or delete it.")
    return settings


def _stamps(folder: Path | str) -> Iterator[tuple[str, Stamp]]:
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not entry.name.startswith(".")]
    except FileNotFoundError:
        return
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _stamps(entry.path)
        elif entry.name.endswith((".png", ".json")):
            try:
                status = entry.stat()
            except FileNotFoundError:
                continue
            yield entry.path, (status.st_ino, status.st_mtime_ns, status.st_size)


def _read_square(png: Path, modified_ns: int) -> Square | None:
    """None for a picture that is no chip."""
    chip = None
    try:
        if (chip := Chip.of(png)) is None:
            return None
        if (document := _read_json(png.with_suffix(".json"))) is None:
            return Square(chip.window, png, chip)
        labels = read_chip(png.with_suffix(".json"))
    except ForageError as error:
        return Square(chip.window if chip else Window(0, 0, 0, 0), png, chip, problem=str(error))
    score = None
    match document.get(SCORE_KEY):
        case {"time": str(time), "share": float(share) | int(share)} if labels.complete and 0 <= share <= 1:
            score = time, float(share)
    return Square(chip.window, png, chip, labels, is_draft(document), score, modified_ns=modified_ns)


def _read_json(path: Path) -> Document | None:
    """None if there is no file. A damaged one raises, so that it is never replaced."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, RecursionError, ValueError):
        document = None
    if not isinstance(document, dict):
        raise LabelError(
            f"{path} is damaged or can't be read, and is left as it is. Mend it, or move it away."
        )
    return document
