"""DataFrames as a result's tables, as records and as CSV."""

from pathlib import Path
from typing import Any

import pandas as pd

from forage.results import Table
from forage.tables.sheet import write_sheet

_BATCH_ROWS = 20_000


def as_table(frame: pd.DataFrame) -> Table:
    """Plain values, with None for whatever is missing and without geometry."""
    frame = pd.DataFrame(frame.drop(columns="geometry", errors="ignore"))
    return Table(list(frame.columns), frame.astype(object).where(frame.notna(), None).to_numpy().tolist())


def as_records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    table = as_table(frame)
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """As CSV, without the noise of binary fractions. It goes in batches, since a grid has many rows."""
    batches = (frame[start : start + _BATCH_ROWS].round(9) for start in range(0, len(frame), _BATCH_ROWS))
    write_sheet(path, as_table(frame[:0]).columns, (row for batch in batches for row in as_table(batch).rows))
