"""Numbers, dates and angles as people type them. Each parser raises ValueError, saying what to write."""

import datetime as dt
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from forage.errors import UsageError
from forage.safe_read import LARGEST

UNCALCULATED = "#UNCALCULATED!"
"""Stands in a workbook's rows for a formula whose value isn't stored."""

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "--", "\u2013", "\u2014", "."}
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FORMULA_GUARD = re.compile(r"""^'(?=[=+@-])|^="(.*)"$""")
_SHOWS_ITS_MARK = re.compile(r"[+-]?(\d*|\d{1,3}([.,]\d{2,3})*[.,]\d{3})[.,]\d+(e[+-]?\d+)?", re.IGNORECASE)
# In English, French, German, Spanish, Italian, Portuguese, Dutch and the Scandinavian languages.
_MONTHS = (
    "january janvier januar janner enero gennaio janeiro januari",
    "february fevrier februar febrero febbraio fevereiro februari",
    "march mars marz maerz mrz marzo marco maart mrt marts",
    "april avril abril aprile",
    "may mai mayo maggio maio mei maj",
    "june juin juni junio giugno junho",
    "july juillet juli julio luglio julho",
    "august aout agosto augustus augusti",
    "september septembre septiembre setiembre settembre setembro",
    "october octobre oktober octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december decembre dezember diciembre dicembre dezembro desember",
)
_WEEKDAY_OR_TIME = re.compile(r"^[^\W\d]+[.,]* (?=\d+[./-]\d+[./-]\d)|(?<![T ,])[T ,]+\d{1,2}:\d\d.*")
_YEAR_FIRST = re.compile(r"(\d{4})[\W_]+(\d\d?)[\W_]+(\d\d?)\W*|(\d{4})(\d\d)(\d\d)")
_IN_ANY_ORDER = re.compile(r"(\d\d?)([./ -])[./ -]*(\d\d?)[./ -]+(\d{4}|\d\d)\.?")
_ORDERS = ("day/month/year", "month/day/year", "year/month/day")
# Few write a short year first, so that reading is dropped where it gives no plausible drone study.
_FIRST_DRONE_YEAR = 2010
_LONGEST_STUDY_YEARS = 10
_SPREADSHEET_EPOCH = dt.date(1899, 12, 30)


class AmbiguousDate(ValueError):
    """A date that can be read in several orders, which give different `days` (as YYYY-MM-DD)."""

    def __init__(self, readings: dict[str, dt.date]) -> None:
        self.days = tuple(sorted({day.isoformat() for day in readings.values()}))
        orders = " or ".join(readings) if _ORDERS[2] in readings else "day/month or month/day"
        super().__init__(f"could be {orders}. Write {' or '.join(self.days)}")


def as_text(cell: object) -> str:
    """A cell as its owner sees it: trimmed, without invisible characters or a guard against formulas."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, dt.datetime) and cell.time() == dt.time():
        return cell.date().isoformat()
    text = _INVISIBLE.sub("", str(cell)).replace("\u00a0", " ").strip()
    if text.startswith(("'", "=")):
        text = _FORMULA_GUARD.sub(r"\1", text)
    return unicodedata.normalize("NFC", text)


def is_missing(text: str) -> bool:
    return text.casefold() in _MISSING


def _digits(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").lstrip("'")
    return re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", text)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers show. 1.234 shows none, and 1.234.567 shows a comma.

    >>> decimal_marks(["1.234", "0,5"]), decimal_marks(["1.234", "7", "03.06.2024"])
    ({','}, set())
    """
    marks = set()
    for text in map(_digits, texts):
        if _SHOWS_ITS_MARK.fullmatch(text) and not _EITHER_MARK.fullmatch(text):
            last = re.findall("[.,]", text)[-1]
            marks.add(last if text.count(last) == 1 else ".,".replace(last, ""))
    return marks


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The one decimal mark that these numbers show, if they agree."""
    marks = decimal_marks(texts)
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None = None, usual_mark: str | None = ".") -> float:
    """A finite number. `mark` is the decimal mark where known, `usual_mark` that of files like this one."""
    is_plain = _PLAIN_NUMBER.fullmatch(text) and not _EITHER_MARK.fullmatch(text)
    number = float(text if is_plain else _plain_number(_digits(text), mark, usual_mark))
    if abs(number) >= LARGEST:
        raise ValueError("is too large to be a coordinate or a measurement. Correct it")
    return number


def _plain_number(digits: str, mark: str | None, usual_mark: str | None) -> str:
    if _EITHER_MARK.fullmatch(digits):
        mark = mark or (usual_mark if usual_mark == digits[-4] else None)
        if mark is None:
            whole, decimal = re.sub("[.,]", "", digits), digits.replace(",", ".") + "0"
            raise ValueError(f"could be thousands or decimals. Write {whole} or {decimal}")
    else:
        mark = decimal_mark([digits]) or "."
    point, thousands = re.escape(mark), re.escape(".,".replace(mark, ""))
    if re.fullmatch(
        rf"[+-]?(\d*|\d{{1,3}}({thousands}\d{{2,3}})*{thousands}\d{{3}})({point}\d*)?(e[+-]?\d+)?",
        digits,
        re.I,
    ):
        plain = re.sub(thousands, "", digits).replace(mark, ".")
        if re.match(r"[+-]?\.?\d", plain):
            return plain
    raise ValueError("is not a number. Write the number alone, without units")


def parse_pair(text: str) -> tuple[float, float]:
    """Two numbers in one cell.

    >>> parse_pair("7199, 2858"), parse_pair("(1,5; 2)")
    ((7199.0, 2858.0), (1.5, 2.0))
    """
    for separator in (";", r",\s+", r"\s+", ","):
        parts = re.split(separator, text.strip("()[] "))
        if len(parts) == 2:
            return parse_number(parts[0].strip()), parse_number(parts[1].strip())
    raise ValueError('is not a pair of numbers. Write it as "x, y"')


def parse_degrees(text: str, hemispheres: str) -> float:
    """Decimal degrees, or degrees, minutes and seconds. `hemispheres` is "NS" or "EW".

    >>> parse_degrees("117°42'36\\" W", "EW")
    -117.71
    """
    limit, name = (90, "latitude") if hemispheres == "NS" else (180, "longitude")
    text = _digits(re.sub("[\u00b0\u00ba\u2032\u2033'\"\u2019\u201d:]", " ", text)).upper().replace(",", ".")
    number = r"\d+(?:\.\d+)?"
    pattern = rf"([-+{hemispheres}]?)\s*({number}(?:E[-+]\d+)?)(?:\s+({number}))?(?:\s+({number}))?"
    if match := re.fullmatch(rf"{pattern}\s*([{hemispheres}]?)", text.strip()):
        whole, minutes, seconds = (float(part or 0) for part in match.group(2, 3, 4))
        degrees = round(whole + minutes / 60 + seconds / 3600, 12)
        if degrees <= limit and max(minutes, seconds) < 60:
            return -degrees if {"-", hemispheres[1]} & {match[1], match[5]} else degrees
    raise ValueError(f"is not a {name}. Write decimal degrees between -{limit} and {limit}")


def day_parser(column: Iterable[str]) -> Callable[[str], dt.date]:
    """Reads a column's dates in any usual form, and refuses those that could be two different days.

    Those that are written with one separator are taken to be in one order, so one may settle another.

    >>> str(day_parser(["03/04/2024", "25/04/2024"])("03/04/2024"))
    '2024-04-03'
    """
    alike = defaultdict(list)
    for text in set(column):
        separator, readings = _readings(text)
        if readings:
            alike[separator].append(readings)
    fitting = {separator: _orders_that_fit(every) for separator, every in alike.items()}

    def parse(text: str) -> dt.date:
        separator, readings = _readings(text)
        if not readings:
            return _plain_day(text)
        readings = {order: readings[order] for order in fitting.get(separator, ())} or readings
        if len(set(readings.values())) > 1:
            raise AmbiguousDate(readings)
        return next(iter(readings.values()))

    return cache(parse)


def _readings(text: str) -> tuple[str, dict[str, dt.date]]:
    """The separator of a date in numbers that doesn't start with a full year, and each day that it may be."""
    if not (match := _IN_ANY_ORDER.fullmatch(_WEEKDAY_OR_TIME.sub("", text.strip()))):
        return "", {}
    first, separator, second, last = match.groups()
    parts = {_ORDERS[0]: (last, second, first)}
    if separator != ".":
        parts[_ORDERS[1]] = (last, first, second)
    if len(first) == len(last) == 2 and 2000 + int(first) >= _FIRST_DRONE_YEAR:
        parts[_ORDERS[2]] = (first, second, last)
    readings = {}
    for order, (year, month, day) in parts.items():
        with suppress(ValueError):
            readings[order] = _day(year, month, day)
    return separator, readings


def _orders_that_fit(every: list[dict[str, dt.date]]) -> list[str]:
    orders = [order for order in _ORDERS if all(order in readings for readings in every)]
    if _ORDERS[2] in orders[1:]:
        years_last, years_first = ([each[order].year for each in every] for order in (orders[0], orders[-1]))
        if (
            min(years_last) >= _FIRST_DRONE_YEAR
            and max(years_first) - min(years_first) > _LONGEST_STUDY_YEARS
        ):
            orders.pop()
    return orders


def _plain_day(text: str) -> dt.date:
    """A date that starts with a full year, or names its month, or is a spreadsheet's count of days."""
    text = _WEEKDAY_OR_TIME.sub("", text.strip())
    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + dt.timedelta(days=int(float(text)))
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    numbers = re.findall(r"\d+", text)
    words = re.findall(r"[^\W\d_]{3,}", text)
    if len(words) == 2 and text.startswith(words[0]):
        del words[0]  # a weekday, such as the French "mar."
    with suppress(OverflowError, ValueError):
        if match := _YEAR_FIRST.fullmatch(re.sub("[\u5e74\u6708\u65e5]", "-", text)):  # CJK year, month, day
            return _day(*filter(None, match.groups()))
        (word,) = words
        (month,) = (number for number, names in enumerate(_MONTHS, 1) if f" {word}" in f" {names}")
        day, year = reversed(numbers) if numbers and len(numbers[0]) == 4 else numbers
        # 14-May-24 is how Excel writes a date, but 24-Jun-03 more likely starts with its year.
        if len(year) == 4 or not int(year) < _FIRST_DRONE_YEAR % 100 <= int(day):
            return _day(year, str(month), day)
    raise ValueError("is not a date. Write it as YYYY-MM-DD")


def _day(year: str, month: str, day: str) -> dt.date:
    """Raises ValueError for a day that never was, or a year that can't be meant."""
    date = dt.datetime.strptime(f"{year} {month} {day}", "%y %m %d" if len(year) == 2 else "%Y %m %d").date()
    if not 1900 <= date.year < 2100:
        raise ValueError
    return date


def parse_date(date: str | dt.date | None) -> str | None:
    """The value of a ``date`` option as YYYY-MM-DD."""
    try:
        return None if date is None else day_parser([])(str(date)).isoformat()
    except ValueError as cause:
        raise UsageError(f"The date {str(date)!r} {cause}.") from None
