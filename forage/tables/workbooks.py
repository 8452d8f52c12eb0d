"""An Excel workbook as rows of cells. It costs what it holds, whatever size it declares.

python-calamine would be shorter, but it can't tell a formula without a stored value from an empty cell, and
it holds every cell of the rectangle out to the farthest one.
"""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import coordinate_to_tuple, range_boundaries

from forage.errors import SheetError
from forage.safe_read import MAX_FILE_MB, check_size, unzip
from forage.tables.parse import UNCALCULATED

MAX_COLUMNS = 1_000
_LAST_ROW = 2**20
_ROWS_AT_ONCE = 64
_MERGED = re.compile(rb"""[<:]mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s(?P<attributes>[^<>]*)>\s*<(?:\w+:)?f\b[^<>]*?(?:/>|>[^<]*</[\w:]+>)\s*"
    rb"(?:<(?:\w+:)?v>(?P<value>[^<]*))?"
)
_REFERENCE = re.compile(rb"""\br=["']([A-Z]+\d+)""")
_TEXT_RESULT = re.compile(rb"""\bt=["']str""")
_NEVER_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](1|true)""")

Rows = Iterator[tuple[int, list[Any]]]


def worksheets(path: Path) -> dict[str, Rows]:
    """By its title, each visible worksheet's numbered rows, which are parsed only when asked for."""
    check_size(path)
    data = path.read_bytes()
    with _parsing(path):
        # openpyxl takes the declared sizes on trust.
        settings = unzip(data, MAX_FILE_MB * 10**6).get("xl/workbook.xml", b"")
        book = openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True, keep_links=False)
    visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
    is_calculated = not _NEVER_CALCULATED.search(settings)
    return {sheet.title: _guarded(path, _rows(sheet, is_calculated)) for sheet in visible}


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which aren't read
            yield
    except Exception as cause:  # openpyxl lets through whatever its zip and XML parsers raise
        raise SheetError(f"{path} is not a readable workbook ({cause}). Save it again as .xlsx.") from None


def _guarded(path: Path, rows: Rows) -> Rows:
    """In batches, so that the caller's own warnings and errors stay outside `_parsing`."""
    while True:
        with _parsing(path):
            batch = list(islice(rows, _ROWS_AT_ONCE))
        if not batch:
            return
        yield from batch


def _rows(sheet: Any, is_calculated: bool) -> Rows:
    """The rows that hold anything. A merged cell shows its value on each of them that it spans."""
    with sheet._get_source() as source:
        xml = source.read()
    merged_from = _merged_cells(xml)
    uncalculated = _uncalculated_cells(xml, is_calculated)
    del xml
    spanning: dict[int, tuple[Any, int]] = {}
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        if number > _LAST_ROW:
            raise ValueError(f"it has a row past {_LAST_ROW:,}")
        if values.count(None) == len(values) and number not in uncalculated:
            continue
        row = list(values[:MAX_COLUMNS])
        for column in uncalculated.get(number, ()):
            row[column : column + 1] = [UNCALCULATED]
        spanning |= {
            column: (row[column], last) for column, last in merged_from.get(number, ()) if column < len(row)
        }
        for column, (value, last) in spanning.items():
            if number <= last:
                row += [None] * (column + 1 - len(row))
                row[column] = value
        yield number, ["" if value is None else value for value in row]


def _merged_cells(xml: bytes) -> dict[int, list[tuple[int, int]]]:
    """By its first row, each merged cell's first column (from 0) and last row.

    openpyxl tells these only after making an object for every cell that they cover, which may be billions.
    """
    merged = defaultdict(list)
    for cells in _MERGED.findall(xml):
        left, top, _, bottom = range_boundaries(cells.decode())
        merged[top].append((left - 1, bottom))
    return merged


def _uncalculated_cells(xml: bytes, is_calculated: bool) -> dict[int, list[int]]:
    """By row, the columns (from 0) of formulas for which a program stored no value, or 0 to stand for one."""
    found = defaultdict(list)
    for formula in _FORMULA.finditer(xml):
        is_missing = not formula["value"] and not _TEXT_RESULT.search(formula["attributes"])
        is_placeholder = formula["value"] == b"0" and not is_calculated
        if (is_missing or is_placeholder) and (reference := _REFERENCE.search(formula["attributes"])):
            row, column = coordinate_to_tuple(reference[1].decode())
            found[row].append(column - 1)
    return found
