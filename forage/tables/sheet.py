"""A user's table, with its columns found by name and its cells read by type, and CSV written safely."""

import csv
import datetime as dt
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from forage.errors import SheetError
from forage.outputs import replacing
from forage.safe_read import read_text
from forage.tables import parse as values

if TYPE_CHECKING:
    from pandas import DataFrame


Columns = Mapping[str, Sequence[str]]
"""The name that forage gives each column, and the other headings that it may have."""

Value = TypeVar("Value")

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")
MAX_ROWS = 1_000_000
_ROWS_ABOVE_HEADER = 50
_DELIMITERS = ",;\t|"
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
_COMMENT = re.compile(r"#\s+[^\d\s].*", re.DOTALL)
_TOTAL = re.compile(r"(grand |sub)?totals?:?", re.IGNORECASE)
_SPLIT_NUMBER = re.compile(r"(^|\n)[+-]?[\d.]+\n\d+(\.\d+)?(\n|$)")
# By delimiter. Workbooks and DataFrames have none, and tabs come with either mark.
_USUAL_DECIMAL_MARK = {",": ".", ";": ",", None: "."}
_DITTOS = {'"', "''", "\u201d", "\u3003", "ditto"}
_FORMULA_ERRORS = {"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}


@dataclass(frozen=True)
class Sheet:
    """The rows of a table, without its title, empty rows, comments, totals and repeated headers.

    Each reader gives one value a row: ``""`` or None for an empty cell, NA or an absent column.
    """

    name: str
    """The file, for messages."""
    folder: Path
    """What relative paths in the sheet start from."""
    header: Sequence[str]
    positions: Mapping[str, int]
    rows: Sequence[Sequence[Any]]
    row_numbers: Sequence[int]
    delimiter: str | None
    remarks: str = ""
    """A line for each row above the header, for the header and for each comment."""

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, *columns: str) -> bool:
        return all(column in self.positions for column in columns)

    def heading(self, column: str) -> str:
        """The column's name as the user wrote it."""
        return self.header[self.positions[column]]

    def error(self, index: int, problem: str) -> SheetError:
        """An error about the row at `index`, for the caller to raise."""
        return SheetError(f"{self.name}, row {self.row_numbers[index]}: {problem}")

    def as_written(self, column: str) -> list[str]:
        """For the rare reader to which NA means something else than an empty cell."""
        texts = list(map(values.as_text, self._cells(column)))
        for index, text in enumerate(texts):
            if text == values.UNCALCULATED or text in _FORMULA_ERRORS:
                raise self.error(
                    index,
                    f"the formula under {self.heading(column)!r} has no value. "
                    "Open the file in a spreadsheet program, mend the formula if need be, and save it.",
                )
            if text.casefold() in _DITTOS:
                raise self.error(index, f"{self.heading(column)!r} has a ditto mark. Write the value out.")
        return texts

    def texts(self, column: str) -> list[str]:
        return ["" if values.is_missing(text) else text for text in self.as_written(column)]

    def parsed(self, column: str, parse: Callable[[str], Value]) -> list[Value | None]:
        """The column through `parse`, whose ValueError says what is wrong with a cell and what to write."""
        results: list[Value | None] = []
        for index, text in enumerate(self.texts(column)):
            try:
                results.append(parse(text) if text else None)
            except ValueError as cause:
                raise self.error(index, f"{text[:80]!r} under {self.heading(column)!r} {cause}.") from None
        return results

    def numbers(self, column: str) -> list[float | None]:
        """Decimal points or commas, with or without thousands marks.

        1,250 is read by the decimal mark that its column shows, or else the other columns, or else the
        delimiter. Where those disagree it is refused, so that a new row never changes an old one's value.
        """
        own = self._decimal_marks(column)
        shown = own or set().union(*map(self._decimal_marks, self.positions))
        usual = _USUAL_DECIMAL_MARK.get(self.delimiter)
        mark = min(shown) if len(shown) == 1 and usual in (None, *shown) else None
        if shown and not mark:
            usual = min(own) if len(own) == 1 else None
        stored = {values.as_text(cell) for cell in self._cells(column) if not isinstance(cell, str)}
        return self.parsed(
            column, lambda text: values.parse_number(text, "." if text in stored else mark, usual)
        )

    def dates(self, column: str) -> list[dt.date | None]:
        """03/04/2024 is refused unless another date in the column shows which is the day."""
        return self.parsed(column, values.day_parser(self.texts(column)))

    def _decimal_marks(self, column: str) -> set[str]:
        return values.decimal_marks({cell.strip() for cell in self._cells(column) if isinstance(cell, str)})

    def _cells(self, column: str) -> list[Any]:
        position = self.positions.get(column)
        return [row[position] if position is not None and position < len(row) else "" for row in self.rows]


def read_sheet(
    source: "str | os.PathLike[str] | DataFrame",
    columns: Columns,
    required: Sequence[str] = (),
    *,
    header_only: bool = False,
) -> Sheet:
    """Read a CSV file, an Excel workbook or a DataFrame.

    The header is the row, delimiter and worksheet in which most of `columns` appear. Headings match
    whatever their letter case, spaces and punctuation. Other columns are left alone.

    Parameters
    ----------
    source
        The table.
    columns
        For each column wanted, its other accepted headings, the most specific first.
    required
        Columns without which the table is refused.
    header_only
        Leave out the rows, to learn quickly what kind of table this is.
    """
    table = Path(source) if isinstance(source, str | os.PathLike) else source
    name, folder = (str(table), table.parent) if isinstance(table, Path) else ("The DataFrame", Path())
    found = [_Candidate.find(cells, columns, required) for cells in _readings(table)]
    if not found:
        raise SheetError(f"{name} has no visible worksheet. Unhide the one with your table.")
    best = max(found, key=lambda candidate: candidate.score)
    rivals = [str(other.cells.worksheet) for other in found if other.score[:2] == best.score[:2]]

    if missing := [column for column in required if column not in best.positions]:
        raise SheetError(
            f"{name} has no column {missing[0]!r}; its header reads "
            f"{', '.join(filter(None, best.header))[:200]!r}. "
            f"Give one column the heading {' or '.join(map(repr, [missing[0], *columns[missing[0]]][:4]))}."
        )
    if best.cells.worksheet and best.positions and len(rivals) > 1:
        raise SheetError(f"{name} has such a table on several worksheets ({', '.join(rivals)}). Keep one.")
    keys = [heading_key(heading) for heading in best.header]
    for position in best.positions.values():
        if keys.count(keys[position]) > 1:
            raise SheetError(f"{name} has two columns headed {best.header[position]!r}. Rename one.")
    rows, comments = ({}, []) if header_only else _body(name, best)
    return Sheet(
        name=name,
        folder=folder,
        header=best.header,
        positions=best.positions,
        rows=list(rows.values()),
        row_numbers=list(rows),
        delimiter=best.cells.delimiter,
        remarks="\n".join([*best.title, " ".join(best.header), *comments]),
    )


def heading_key(heading: str) -> str:
    """Letters and digits alone, without the CRS that may follow the heading of a coordinate."""
    return re.sub(
        r"[\W_]+", "", re.sub(r"(?<=\w)\W+epsg\W*\d+", "", heading.casefold()).replace("\u00b2", "2")
    )


@dataclass(frozen=True)
class _Cells:
    """One way to see a file as rows: a worksheet, or text split at one delimiter.

    A cell is text, or the number or date that a workbook holds. An empty one is ``""``.
    """

    rows: Iterator[tuple[int, list[Any]]]
    """Each row with its number, as the user's editor shows it."""
    delimiter: str | None = None
    worksheet: str | None = None
    text: str = ""


def _readings(source: "Path | DataFrame") -> list[_Cells]:
    """Every way to see `source` as rows. The right one is the one in which a known header appears."""
    if not isinstance(source, Path):
        body = source.astype(object).where(source.notna(), "NA").to_numpy().tolist()
        return [_Cells(enumerate([list(source.columns), *body]))]
    if source.suffix.lower() in (".xls", ".ods"):
        raise SheetError(f"{source}: forage doesn't read {source.suffix} files. Save it as .xlsx or .csv.")
    if source.suffix.lower() in (".xlsx", ".xlsm"):
        from forage.tables.workbooks import worksheets

        return [_Cells(rows, worksheet=title) for title, rows in worksheets(source).items()]
    text = read_text(source)
    return [_Cells(_split(source, text, each), each, text=text) for each in _DELIMITERS]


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


@dataclass(frozen=True)
class _Candidate:
    """The likeliest header in one reading of a file."""

    cells: _Cells
    header: list[str]
    positions: dict[str, int]
    first_rows: list[tuple[int, list[Any]]]
    score: tuple[int, int, int]
    title: list[str]

    @classmethod
    def find(cls, cells: _Cells, columns: Columns, required: Sequence[str]) -> "_Candidate":
        top: list[tuple[int, list[Any]]] = []
        best = cls(cells, [], {}, [], (-1, 0, 0), [])
        above: list[str] = []
        for number, row in islice(cells.rows, _ROWS_ABOVE_HEADER):
            header = [values.as_text(cell) for cell in row]
            positions = _match(header, columns)
            score = (sum(column in positions for column in required), len(positions), sum(map(bool, header)))
            top.append((number, row))
            if score[:2] > best.score[:2] or (not best.positions and score > best.score):
                top = []
                best = cls(cells, header, positions, top, score, above.copy())
            above.append(": ".join(filter(None, header)))
        return best


def _match(header: Sequence[str], columns: Columns) -> dict[str, int]:
    keys = [heading_key(heading) for heading in header]
    positions: dict[str, int] = {}
    for column, aliases in columns.items():
        for key in map(heading_key, [column, *aliases]):
            if key in keys and keys.index(key) not in positions.values():
                positions[column] = keys.index(key)
                break
    return positions


def _body(name: str, table: _Candidate) -> tuple[dict[int, list[Any]], list[str]]:
    """The rows of data by their numbers, and the comments between them."""
    filled_header = list(filter(None, table.header))
    rows: dict[int, list[Any]] = {}
    comments: list[str] = []
    for number, row in chain(table.first_rows, table.cells.rows):
        cells = enumerate(map(values.as_text, row))
        position, first = next((cell for cell in cells if not values.is_missing(cell[1])), (0, ""))
        if not first:
            continue
        if _is_remark(first, position, row, table) or _is_subtotal(first, position, rows):
            comments.append(": ".join(filter(None, map(values.as_text, row))))
        elif first not in filled_header or list(filter(None, map(values.as_text, row))) != filled_header:
            if len(rows) == MAX_ROWS:
                raise SheetError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit. Split it.")
            rows[number] = row
    if delimiter := table.cells.delimiter:
        if _has_row_names(name, list(rows.values()), len(table.header), delimiter, table.cells.text):
            rows = {number: row[1:] for number, row in rows.items()}
        _refuse_spills(name, rows, len(table.header), delimiter)
    return rows, comments


def _is_remark(first: str, position: int, row: list[Any], table: _Candidate) -> bool:
    """Whether a row is a comment or a total, rather than data whose note starts like one."""
    is_alone = len(table.header) > 1 and not any(row[position + 1 :])
    is_comment = _COMMENT.fullmatch(first) or (is_alone and re.match(r"#+[a-zA-Z][a-z]", first))
    if not (is_comment or _TOTAL.fullmatch(first)):
        return False
    wanted = table.positions.values()
    if position in wanted or len(row) <= max(wanted, default=0):
        return True
    filled = [bool(values.as_text(row[each])) for each in wanted]
    return not (any(filled) if is_comment else all(filled))


def _is_subtotal(first: str, position: int, rows: dict[int, list[Any]]) -> bool:
    """Excel names a subtotal after the rows above it: "Salvia Total"."""
    if not (rows and first.lower().endswith(" total")):
        return False
    above = next(reversed(rows.values()))[position : position + 1]
    return list(map(values.as_text, above)) == [first[: -len(" total")]]


def _has_row_names(name: str, rows: list[list[str]], width: int, delimiter: str, text: str) -> bool:
    """R's write.table starts each row with a name of its own, and gives those no heading.

    A heading that was forgotten, or a delimiter after each row, also makes the header one short. Only R
    shows which it is, by putting quotes round the numbers of its rows.
    """
    names = {row[0] for row in rows}
    if {len(row) for row in rows} != {width + 1} or len(names) < len(rows):
        return False
    are_numbers = all(map(str.isdigit, names))
    start = text.find(f'\n"{rows[0][0]}"{delimiter}') + 1
    all_quoted_then_empty = "".join(f'"{cell}"{delimiter}' for cell in rows[0][:-1])
    if start and are_numbers and not re.match(rf"{re.escape(all_quoted_then_empty)}(\r|\n|$)", text[start:]):
        return True
    if start or are_numbers:
        raise SheetError(
            f"{name} has one heading too few, so the first cell of each row may be a row name, as R writes "
            "them. If so, save it with row.names = FALSE. If not, give the last column a heading, and put "
            f"quotes around any value that contains {delimiter!r}."
        )
    return False


def _refuse_spills(name: str, rows: Mapping[int, list[str]], width: int, delimiter: str) -> None:
    """An unquoted comma pushes the rest of its row along, and what falls off the end may be empty."""
    all_end_alike = len({len(row) for row in rows.values()}) == 1
    for number, row in rows.items():
        if len(row) <= width:
            continue
        may_have_split = not all_end_alike or (row[width - 1] and _SPLIT_NUMBER.search("\n".join(row)))
        if any(map(values.as_text, row[width:])) or (delimiter == "," and may_have_split):
            raise SheetError(
                f"{name}, row {number} has {len(row)} cells under {width} headings. "
                f"Put quotes around any value that contains {delimiter!r}, or remove the spare {delimiter!r}."
            )


def write_sheet(
    path: str | os.PathLike[str], columns: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a table as CSV, whole or not at all.

    None and NaN become empty cells. Text that a spreadsheet would run as a formula gets a leading
    apostrophe, which `read_sheet` takes off again.
    """
    buffer = io.StringIO(newline="")
    csv.writer(buffer).writerows(map(safe_cell, row) for row in chain([columns], rows))
    text = buffer.getvalue()
    with replacing(Path(path)) as temporary:
        # Without a byte-order mark, Excel garbles any letter beyond ASCII.
        temporary.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def safe_cell(value: object) -> object:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return None if value != value else value
