"""Tables as a workbook. Unlike CSV, Excel reads it alike in every locale, and takes no "1-2" for a date.

openpyxl makes the empty workbook. The rows are written here as it would write them, since it takes several
times as long over its cells as all the rest of a summary of many zones.
"""

import math
import re
from collections.abc import Iterator, Mapping
from html import escape
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pandas as pd
from openpyxl import Workbook
from openpyxl.utils import get_column_letter

SHEET_ROWS = 2**20 - 1
"""The most that Excel takes under a header."""

_BATCH_ROWS = 5000
# From about here, a sheet may unpack to more than the 2 GB that a plain zip file holds.
_ZIP64_CELLS = 20_000_000
_LONGEST_TEXT = 2**15 - 1
_NOT_XML = re.compile("[\0-\b\v\f\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_workbook(path: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """A sheet a table. One that is too long goes on in sheets such as ``zones 2``."""
    workbook = Workbook(write_only=True)
    sheets: dict[str, pd.DataFrame] = {}
    for name, table in tables.items():
        table = table.drop(columns="geometry", errors="ignore")
        for number, start in enumerate(range(0, len(table) or 1, SHEET_ROWS), 1):
            workbook.create_sheet(name if number == 1 else f"{name} {number}").freeze_panes = "A2"
            sheets[f"xl/worksheets/sheet{len(sheets) + 1}.xml"] = table[start : start + SHEET_ROWS]
    workbook.save(buffer := BytesIO())
    with ZipFile(buffer) as empty, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as filled:
        for name in empty.namelist():
            if name not in sheets:
                filled.writestr(name, empty.read(name))
                continue
            before, after = re.split(rb"<sheetData ?/>|<sheetData></sheetData>", empty.read(name))
            with filled.open(name, "w", force_zip64=sheets[name].size > _ZIP64_CELLS) as file:
                file.write(before + b"<sheetData>")
                file.writelines(rows.encode() for rows in _batches(sheets[name]))
                file.write(b"</sheetData>" + after)


def _batches(table: pd.DataFrame) -> Iterator[str]:
    yield _rows(pd.DataFrame([table.columns]), 1)
    for start in range(0, len(table), _BATCH_ROWS):
        yield _rows(table[start : start + _BATCH_ROWS], start + 2)


def _rows(table: pd.DataFrame, first: int) -> str:
    numbers = list(map(str, range(first, first + len(table))))
    columns = []
    for position, (_, values) in enumerate(table.items(), 1):
        letter = get_column_letter(position)
        codes, distinct = (values.round(9) if values.dtype == float else values).factorize()
        contents = list(map(_content, distinct.tolist()))
        cells = zip(numbers, codes.tolist(), strict=True)
        columns.append(
            [f'<c r="{letter}{row}" {contents[code]}</c>' if code >= 0 else "" for row, code in cells]
        )
    return "".join(
        f'<row r="{row}">{"".join(cells)}</row>' for row, *cells in zip(numbers, *columns, strict=True)
    )


def _content(value: object) -> str:
    """A cell's type and value. Text is never a formula."""
    if isinstance(value, bool):
        return f't="b"><v>{value:d}</v>'
    if isinstance(value, int | float) and math.isfinite(value):
        return f't="n"><v>{value:.16g}</v>'
    text = _NOT_XML.sub(" ", str(value)[:_LONGEST_TEXT])
    space = ' xml:space="preserve"' if text != text.strip() else ""
    return f't="inlineStr"><is><t{space}>{escape(text, quote=False)}</t></is>'
