"""The sheet of answers: reading it, adding rows to it, and saving one answer at a time.

A point has one row, whose ``species`` is the answer. A square has a row for each counted species, whose
``count`` is the answer. Whoever writes the sheet holds the sample's lock, and keeps the user's own columns.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, GROUND_NAME, name_key
from forage.errors import SheetError, UsageError
from forage.estimation.design import DEFAULT_RULE, DESIGN_FILE, Design, Point, read_design
from forage.locks import locked
from forage.tables.frames import Source
from forage.tables.parse import as_text
from forage.tables.schemas import SPECIES_HEADINGS, SpeciesTable, means_no_flowers
from forage.tables.sheet import SHEET_SUFFIXES, Sheet, heading_key, read_sheet, write_sheet

SHEET_FILE = "checks.csv"
WORKBOOK_FILE = "checks.xlsx"
LOCK_FILE = ".checks.lock"
PICTURES = "pictures"
OTHER = "other"
UNSURE = "unsure"
UNSURE_CODE = -1

_UNSURE_KEYS = (UNSURE, "?")
_COLUMNS = {
    "point": (),
    "species": (*SPECIES_HEADINGS, "answer", "truth"),
    "count": (),
    "sample": (),
    "column": (),
    "row": (),
}
_HAND_PICKED = (
    "Only the random points of `forage sample` can give an interval; score labels with `forage compare`."
)
_WHOLE_NUMBER = re.compile(r"([0-9]{1,6})([.,]0{1,2})?")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")

RowKey = tuple[str, str | None]
"""A check's name and, for a square, one counted species."""

Answer = str | dict[str, int] | None
"""A point's class, or a square's count of each species. Either may be `UNSURE`, or None until answered."""


@dataclass(frozen=True)
class Answers:
    """What a sample's checks turned out to be.

    Attributes
    ----------
    truths
        Each point's class. A flower that the maps have no class for gets the code after their last, and an
        unsure point `UNSURE_CODE`.
    counts
        (squares, counted species) blooms, or NaN where unsure.
    """

    design: Design
    truths: NDArray[np.int64]
    counts: NDArray[np.float64]


class AnswerSheet:
    """A sheet of answers, with each row matched to a check of its design."""

    def __init__(self, source: Source, folder: Path | None = None) -> None:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            source = sheet_in(Path(source))
        if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() not in SHEET_SUFFIXES:
            raise SheetError(f"{source} is not a sheet of check points. {_HAND_PICKED}")
        self.sheet = sheet = read_sheet(source, _COLUMNS, required=["species"])
        if not sheet.has("point", "sample"):
            raise SheetError(
                f"{sheet.name} lacks the 'point' and 'sample' columns of a sheet of checks. {_HAND_PICKED}"
            )
        self.folder = folder or sheet.folder
        self.design = read_design(self.folder, _places(sheet))
        self.rows = self._match_rows()
        species, counts = sheet.texts("species"), sheet.texts("count")
        self.texts = {key: (counts if key[1] else species)[index] for key, index in self.rows.items()}

    def answers(self, aliases: SpeciesTable) -> Answers:
        """Every row must be there and answered: leaving some out would bias the sample."""
        self.require_all_rows()
        classes = self.design.classes
        codes = {OTHER: len(classes), **dict.fromkeys(_UNSURE_KEYS, UNSURE_CODE)}
        codes |= {aliases.key(name): code for code, name in enumerate(classes)}
        # Classes that `aliases` joins stay apart where the answer tells them apart.
        own_codes = {name_key(name): code for code, name in enumerate(classes)}
        choices = ", ".join([*classes, OTHER]) + f" or {UNSURE}"
        truths, counts = [], []
        for key in row_keys(self.design):
            text = self.texts[key]
            if not text:
                blank = list(self.texts.values()).count("")
                wanted = "the count, or 0" if key[1] else choices
                problem = f"there is no answer ({blank} of {len(self.texts)} have none). Write {wanted}."
                raise self.sheet.error(self.rows[key], problem)
            if key[1]:
                counts.append(self.count(key))
            elif aliases.key(text) in codes or means_no_flowers(text):
                truths.append(own_codes.get(name_key(text), codes.get(aliases.key(text), GROUND)))
            else:
                problem = f"{text!r} is none of the map's classes. Write {choices}."
                raise self.sheet.error(self.rows[key], problem)
        shape = len(self.design.squares), len(self.design.counted)
        return Answers(self.design, np.array(truths, np.int64), np.array(counts, float).reshape(shape))

    def count(self, key: RowKey) -> float:
        """The answer on one of a square's rows, or NaN if it is unsure."""
        text = self.texts[key]
        if name_key(text) in _UNSURE_KEYS:
            return np.nan
        if number := _WHOLE_NUMBER.fullmatch(text):
            return int(number[1])
        if means_no_flowers(text):
            return 0
        problem = f"{text[:80]!r} is no count of blooms. Write a whole number in plain digits, or {UNSURE}."
        raise self.sheet.error(self.rows[key], problem)

    def require_all_rows(self) -> None:
        if missing := [key[0] for key in row_keys(self.design) if key not in self.rows]:
            raise SheetError(
                f"{self.sheet.name} lacks {len(missing)} of the sample's points or squares, such as "
                f"{missing[0]}. Run `forage sample` again, which puts them back in "
                f"{self.folder / SHEET_FILE}, and write {UNSURE} for any that can't be judged."
            )

    def save(self, changes: Mapping[RowKey, Mapping[str, Any]]) -> None:
        """Write the sheet with some cells changed, by row and column. New rows and columns come last."""
        header = list(self.sheet.header)
        positions = {heading_key(heading): position for position, heading in enumerate(header)}
        positions |= self.sheet.positions
        rows = [dict(enumerate(map(_as_typed, row))) for row in self.sheet.rows]
        for key, cells in changes.items():
            if key not in self.rows:
                rows.append({})
            for column, value in cells.items():
                if column not in positions:
                    positions[column] = len(header)
                    header.append(column)
                rows[self.rows.get(key, -1)][positions[column]] = value
        padded = ([row.get(position, "") for position in range(len(header))] for row in rows)
        write_sheet(self.folder / SHEET_FILE, header, padded)

    def _match_rows(self) -> dict[RowKey, int]:
        sheet = self.sheet
        checks = self.design.checks
        counted = {name_key(name): name for name in self.design.counted}
        rows: dict[RowKey, int] = {}
        cells = zip(sheet.texts("point"), sheet.texts("species"), sheet.texts("sample"), strict=True)
        for index, (name, species, tag) in enumerate(cells):
            check = checks.get(name := name.upper())
            if check is None:
                raise sheet.error(index, f"{name!r} is no point or square of this sample. Delete the row.")
            if tag.lower() != check.tag:
                raise sheet.error(
                    index,
                    f"this is from the sample {tag!r}, but {self.folder / DESIGN_FILE} is of {check.tag!r}. "
                    "Give its own --sample.",
                )
            if not isinstance(check, Point) and name_key(species) not in counted:
                names = ", ".join(self.design.counted)
                raise sheet.error(index, f"{name} is a square, so its species must stay one of {names}.")
            key = name, None if isinstance(check, Point) else counted[name_key(species)]
            if key in rows:
                raise sheet.error(index, f"{name} is on 2 rows or more. Keep one.")
            rows[key] = index
        return rows


@dataclass(frozen=True)
class Check:
    """One point or square, for showing.

    Attributes
    ----------
    window
        In its photo's pixels. A bloom is in a square if its centre is.
    picture
        The JPEG, or None if the photo was gone when the sample was drawn.
    """

    name: str
    is_square: bool
    window: Window
    picture: Path | None
    answer: Answer


class Checks:
    """A sample, to be answered one check at a time. Several programs may do so at once.

    Attributes
    ----------
    rule
        The labelling rule: a key of `forage.classes.RULES`.
    choices
        The answers that a point may have, and what each means.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        design = AnswerSheet(folder).design
        self.rule = design.rule or DEFAULT_RULE
        self.classes = design.classes
        self.counted = design.counted
        self.choices = choices_for(design)

    def checks(self) -> list[Check]:
        """In the order in which to show them, with the answers that the sheet holds now."""
        sheet = AnswerSheet(self.folder)
        sheet.require_all_rows()
        require_places(sheet)
        found = []
        for name, check in sheet.design.checks.items():
            is_square = not isinstance(check, Point)
            answer = _square_answer(sheet, name) if is_square else sheet.texts[name, None] or None
            picture = self.folder / picture_name(name)
            found.append(Check(name, is_square, check.window, picture if picture.is_file() else None, answer))
        return found

    def answer(self, name: str, answer: Answer) -> None:
        """Save one answer, or clear it with None. All else in the sheet stays as it is now."""
        with locked(self.folder / LOCK_FILE):
            sheet = AnswerSheet(self.folder)
            sheet.require_all_rows()
            check = sheet.design.checks.get(name)
            if isinstance(check, Point) and answer in (None, *self.choices):
                sheet.save({(name, None): {"species": answer or ""}})
            elif check and not isinstance(check, Point) and self._fits_a_square(answer):
                counts = answer if isinstance(answer, dict) else dict.fromkeys(self.counted, answer or "")
                sheet.save({(name, species): {"count": count} for species, count in counts.items()})
            else:
                raise UsageError(f"{answer!r} is no answer for {name!r} of {self.folder}.")

    def _fits_a_square(self, answer: Answer) -> bool:
        if not isinstance(answer, dict):
            return answer in (None, UNSURE)
        are_counts = all(
            type(count) is int and _WHOLE_NUMBER.fullmatch(str(count)) for count in answer.values()
        )
        return are_counts and set(answer) == set(self.counted)


def is_sample(path: str | os.PathLike[str]) -> bool:
    """Whether a path is a folder that `forage sample` made."""
    return (Path(path) / DESIGN_FILE).is_file()


def open_checks(folder: str | os.PathLike[str]) -> Checks:
    return Checks(Path(folder))


def sheet_in(folder: Path) -> Path:
    """The sheet that is being filled in: the CSV file, unless the user's workbook has more answers."""
    paths = [folder / SHEET_FILE, folder / WORKBOOK_FILE]
    present = [path for path in paths if path.is_file()] or paths[:1]
    if len(present) == 1:
        return present[0]
    return max(present, key=lambda path: sum(map(bool, AnswerSheet(path).texts.values())))


def row_keys(design: Design) -> Iterator[RowKey]:
    for name, check in design.checks.items():
        species: Iterable[str | None] = [None] if isinstance(check, Point) else design.counted
        yield from ((name, each) for each in species)


def picture_name(check: str) -> str:
    return f"{PICTURES}/{check}.jpg"


def choices_for(design: Design) -> dict[str, str]:
    """The answers that a point may have, and what each means."""
    return dict.fromkeys(design.classes[GROUND + 1 :], "it is in bloom there, by the rule") | {
        GROUND_NAME: "nothing there counts as bloom",
        OTHER: "bloom of any other species",
        UNSURE: "can't be told; such checks are left out, so use it rarely",
    }


def require_places(sheet: AnswerSheet) -> None:
    if any(point.column is None for point in sheet.design.points):
        raise SheetError(
            f"{sheet.sheet.name} no longer has the 'column' and 'row' of every point. Put them back."
        )


def _square_answer(sheet: AnswerSheet, name: str) -> Answer:
    keys = [(name, species) for species in sheet.design.counted]
    if not all(sheet.texts[key] for key in keys):
        return None
    counts = {species: sheet.count((name, species)) for species in sheet.design.counted}
    return UNSURE if np.isnan(list(counts.values())).any() else {key: int(n) for key, n in counts.items()}


def _places(sheet: Sheet) -> dict[str, tuple[int, int]]:
    cells = zip(sheet.texts("point"), sheet.texts("column"), sheet.texts("row"), strict=True)
    return {name.upper(): (int(x), int(y)) for name, x, y in cells if x.isdecimal() and y.isdecimal()}


def _as_typed(cell: object) -> object:
    """A negative number as a number, since as text it would be guarded like a formula."""
    text = as_text(cell)
    return Decimal(text) if _NEGATIVE_NUMBER.fullmatch(text) else text
