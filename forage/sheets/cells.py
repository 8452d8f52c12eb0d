"""A CSV file, workbook or DataFrame as rows of cells, before anything is known about its header."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forage.errors import SheetError
from forage.sheets.files import MAX_FILE_MB, check_size, read_text

if TYPE_CHECKING:
    from pandas import DataFrame

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
MAX_ROWS = 1_000_000
MAX_COLUMNS = 1_000
_DELIMITERS = ",;\t|"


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
        body = source.astype(object).where(source.notna(), "").to_numpy().tolist()
        return [Cells(enumerate([list(source.columns), *body]))]
    if source.suffix.lower() in (".xls", ".ods"):
        raise SheetError(f"{source}: forage doesn't read {source.suffix} files. Save it as .xlsx or .csv.")
    if source.suffix.lower() in (".xlsx", ".xlsm"):
        return _worksheets(source)
    text = read_text(source)
    return [Cells(_split(source, text, delimiter), delimiter) for delimiter in _DELIMITERS]


def _split(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[Any]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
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


def _worksheets(path: Path) -> list[Cells]:
    import openpyxl

    check_size(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_FILE_MB * 1e6:
                raise SheetError(f"{path} unpacks to more than {MAX_FILE_MB} MB. Save only the table needed.")
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which aren't read
            book = openpyxl.load_workbook(path, data_only=True, keep_links=False)
    except SheetError:
        raise
    except Exception as cause:  # openpyxl lets through whatever its zip and XML parsers raise
        raise SheetError(f"{path} is not a readable workbook ({cause}). Save it again as .xlsx.") from None
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    return [Cells(_worksheet_rows(sheet), worksheet=sheet.title) for sheet in visible]


def _worksheet_rows(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    # A merged cell shows its value beside every row that it spans.
    merged = {
        (row, block.min_col): block.start_cell.value
        for block in sheet.merged_cells.ranges
        for row in range(block.min_row, block.max_row + 1)
    }
    rows = sheet.iter_rows(max_col=min(sheet.max_column, MAX_COLUMNS), values_only=True)
    for number, row in enumerate(rows, 1):
        values = (merged.get((number, column), value) for column, value in enumerate(row, 1))
        yield number, ["" if value is None else value for value in values]
