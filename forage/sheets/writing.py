"""CSV files that are safe to open in a spreadsheet."""

import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from forage.outputs import replacing


def write_sheet(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table as CSV, whole or not at all.

    None and NaN become empty cells. Text that a spreadsheet would run as a formula gets a leading
    apostrophe, which `read_sheet` takes off again.
    """
    with replacing(Path(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if value != value else value
