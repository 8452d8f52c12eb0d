"""DataFrames: as inputs in place of a sheet, and as a result's tables, records and files."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from forage.results import Part, Table
from forage.tables.sheet import write_sheet

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
"""A file, or the table that it would hold."""

_BATCH_ROWS = 20_000
_ROWS_SHOWN = 24
_OPTIONAL = ("site", "date", "map", "place", "count", "count_per_m2", "low", "high")


def name_of(source: Source) -> str:
    """What to call a source at the start of a message."""
    return f"The {type(source).__name__}" if isinstance(source, pd.DataFrame) else os.fspath(source)


def identity_of(source: Source) -> Path | str:
    """A source as an input of `outputs.ResultFolder`: a file's path, or a digest of a table."""
    if isinstance(source, pd.DataFrame):
        return hashlib.sha256(source.to_csv().encode()).hexdigest()
    return Path(source)


def as_table(frame: pd.DataFrame) -> Table:
    """Plain values, with None for whatever is missing and without geometry."""
    frame = pd.DataFrame(frame.drop(columns="geometry", errors="ignore"))
    return Table(list(frame.columns), frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    """A dictionary of plain values for each row."""
    table = as_table(frame)
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def brief(title: str, frame: pd.DataFrame, columns: Sequence[str] | None = None) -> list[Part]:
    """A title and the top of a table, for reading: those of `columns` that it has and has use for."""
    if frame.empty:
        return [f"{title}: none"]
    if len(frame) > _ROWS_SHOWN:
        title += f" (the first {_ROWS_SHOWN} of {len(frame):,} rows)"
    empty = [column for column in _OPTIONAL if column in frame and frame[column].isna().all()]
    kept = [column for column in columns or frame if column in frame and column not in empty]
    table = as_table(frame[kept].head(_ROWS_SHOWN).convert_dtypes())  # Counts show as whole numbers.
    headings = [name.replace("_percent", " %").replace("_", " ") for name in table.columns]
    return [title, Table(headings, table.rows)]


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """As CSV, without the noise of binary fractions. It goes in batches, since a grid has many rows."""
    # R takes "True" for text.
    rows = ([str(cell).upper() if isinstance(cell, bool) else cell for cell in row] for row in _rows(frame))
    write_sheet(path, as_table(frame[:0]).columns, rows)


def _rows(frame: pd.DataFrame) -> Iterator[Sequence[Any]]:
    decimals = dict.fromkeys(frame.select_dtypes(float), 9)
    for start in range(0, len(frame), _BATCH_ROWS):
        yield from as_table(frame[start : start + _BATCH_ROWS].round(decimals)).rows
