"""A CSV file, workbook or DataFrame as rows of cells, before anything is known about its header."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forage.errors import SheetError
from forage.sheets.files import read_text

if TYPE_CHECKING:
    from pandas import DataFrame

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


@dataclass(frozen=True)
class Cells:
    """One way to see a file as rows: a worksheet, or text split at one delimiter.

    A cell is text, or the number or date that a workbook holds. An empty one is ``""``.
    """

    rows: Iterator[tuple[int, list[Any]]]
    """Each row with its number, as the user's editor shows it."""
    delimiter: str | None = None
    worksheet: str | None = None


def readings(source: "Path | DataFrame") -> list[Cells]:
    """Every way to see `source` as rows. The right one is the one in which a known header appears."""
    if not isinstance(source, Path):
        body = source.astype(object).where(source.notna(), "NA").to_numpy().tolist()
        return [Cells(enumerate([list(source.columns), *body]))]
    if source.suffix.lower() in (".xls", ".ods"):
        raise SheetError(f"{source}: forage doesn't read {source.suffix} files. Save it as .xlsx or .csv.")
    if source.suffix.lower() in (".xlsx", ".xlsm"):
        from forage.sheets.workbooks import worksheets

        return [Cells(rows, worksheet=title) for title, rows in worksheets(source).items()]
    text = read_text(source)
    return [Cells(_split(source, text, delimiter), delimiter) for delimiter in _DELIMITERS]


def _split(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[Any]]]:
    lines = (match[0] for match in _LINE.finditer(text))  # A StringIO would hold four bytes a character.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if reader.line_num > line and _swallows_rows(row, delimiter):
                raise SheetError(f"{path}, row {line}: a quotation mark is never closed. Close or remove it.")
            yield line, row
            line = reader.line_num + 1
    except csv.Error as cause:
        raise SheetError(f"{path}, row {line} can't be read as CSV ({cause}). Check its quotes.") from None


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines holds whole rows, rather than a note with a line break in it."""
    later_lines = (line for cell in row for line in re.split(r"[\r\n]", cell)[1:])
    return any(line.count(delimiter) >= max(len(row) - 1, 1) for line in later_lines)
