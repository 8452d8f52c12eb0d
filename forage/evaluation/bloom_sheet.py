"""The sheet of marks and false blooms, as `write_sheet` would write it, but for millions of rows."""

import csv
import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydantic_core import to_json

from forage.evaluation.counts import BloomTable
from forage.evaluation.tally import Tally
from forage.tables.sheet import safe_cell

_HEADER = "picture,species,outcome,column,row,x,y,file,shape,trained_on\r\n"
_ROWS_AT_ONCE = 20_000


def write_bloom_sheet(path: Path, tallies: Sequence[Tally], outcomes: Sequence[str]) -> None:
    """`outcomes` are the words for found, false and missed."""
    is_ascii = all(text.isascii() for tally in tallies for text in _texts(tally))
    with path.open("w", encoding="utf-8" if is_ascii else "utf-8-sig", newline="") as file:
        file.write(_HEADER)
        for tally in tallies:
            for blooms in tally.blooms.from_the_top():
                for start in range(0, len(blooms), _ROWS_AT_ONCE):
                    file.write(_lines(tally, blooms[start : start + _ROWS_AT_ONCE], outcomes))


def _texts(tally: Tally) -> Iterator[str]:
    yield from (tally.name, *tally.unseen.classes)
    yield from filter(None, set(tally.blooms.paired.places.files))


def _lines(tally: Tally, blooms: BloomTable, outcomes: Sequence[str]) -> str:
    places = blooms.places
    starts = [[_cells(tally.name, name, each, "") for each in outcomes] for name in tally.unseen.classes]
    numbers = [places.columns.round(1), places.rows.round(1)]
    if tally.grid.is_placed:
        numbers += tally.grid.transform @ (places.columns, places.rows)
    # The same digits as Python's, several times as fast.
    middles = to_json(np.column_stack(numbers).tolist()).decode()[2:-2].split("],[")
    gap = "," if tally.grid.is_placed else ",,,"
    ends = np.array([f"{gap},,{each}\r\n" for each in (False, True)], object)[blooms.trained_on.astype(int)]
    for at in np.flatnonzero(places.files).tolist():
        ends[at] = f"{gap}{_cells(places.files[at])},{places.numbers[at] or ''},{blooms.trained_on[at]}\r\n"
    pieces = np.array(starts, object)[places.codes, blooms.outcomes], np.array(middles, object), ends
    return "".join(np.column_stack(pieces).ravel().tolist())


@lru_cache
def _cells(*texts: str) -> str:
    line = io.StringIO(newline="")
    csv.writer(line).writerow(map(safe_cell, texts))
    return line.getvalue().removesuffix("\r\n")
