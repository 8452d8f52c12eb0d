"""Numbers, dates and angles as people type them. Each parser raises ValueError, saying what to write."""

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable

from forage.errors import UsageError
from forage.safe_read import LARGEST

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "-", "--", "\u2013", "\u2014", "."}
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1f\x7f\u200b\u200e\u200f\u2060\ufeff\ud800-\udfff]")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FORMULA_GUARD = re.compile(r"""^'(?=[=+@-])|^="(.*)"$""")
_MONTHS = (
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
)  # fmt: skip
_TIME_OF_DAY = re.compile(r"(?<![T ,])[T ,]+\d{1,2}:\d\d.*")
# 24-06-03 may start with its year, so a short year needs dots or slashes.
_DAY_AND_MONTH = re.compile(r"(\d{1,2})[./ -]+(\d{1,2})[./ -]+(\d{4}|(?<=[./])\d\d)")
_SPREADSHEET_EPOCH = dt.date(1899, 12, 30)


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


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark that these numbers show, if they agree on one. 1.234 alone shows nothing.

    >>> decimal_mark(["1.234", "0,5"]), decimal_mark(["1.234", "7"])
    (',', None)
    """
    marks = set()
    for text in map(_digits, texts):
        if re.fullmatch(r"[+-]?[\d.,]*[.,]\d+(e[+-]?\d+)?", text, re.I) and not _EITHER_MARK.fullmatch(text):
            last = re.findall("[.,]", text)[-1]
            marks.add(last if text.count(last) == 1 else ".,".replace(last, ""))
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


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """Whether dates like 25/06/2024 among these put the day first. None where they don't settle it."""
    orders = set()
    for text in texts:
        if match := _DAY_AND_MONTH.fullmatch(_TIME_OF_DAY.sub("", text)):
            if int(match[1]) > 12 or "." in match[0]:
                orders.add(True)
            if int(match[2]) > 12:
                orders.add(False)
    return orders.pop() if len(orders) == 1 else None


def parse_day(text: str, day_first: bool | None = None) -> dt.date:
    """A date in any usual form that can be read only one way."""
    text = _TIME_OF_DAY.sub("", text.strip())
    if re.fullmatch(r"[3-6]\d{4}(\.\d+)?", text):  # a spreadsheet's count of days
        return _SPREADSHEET_EPOCH + dt.timedelta(days=int(float(text)))
    numbers = re.findall(r"\d+", text)
    words = re.findall(r"[a-z]{3,}", text.lower())
    months = [number for word in words for number, name in enumerate(_MONTHS, 1) if name.startswith(word)]
    year = month = day = 0
    if match := re.fullmatch(r"(\d{4})[./ :-](\d\d?)[./ :-](\d\d?)|(\d{4})(\d\d)(\d\d)", text):
        year, month, day = (int(part) for part in match.groups() if part)
    elif len(months) == 1 and len(numbers) == 2:
        day, year = map(int, reversed(numbers) if len(numbers[0]) == 4 else numbers)
        month = months[0]
    elif match := _DAY_AND_MONTH.fullmatch(text):
        day, month, year = map(int, match.groups())
        day_first = day_comes_first([text]) if day_first is None else day_first
        if day_first is None and day != month:
            raise ValueError("could be day/month or month/day. Write it as YYYY-MM-DD")
        if not day_first:
            day, month = month, day
    try:
        return dt.date(year + 2000 * (year < 100), month, day)
    except (OverflowError, ValueError):
        raise ValueError("is not a date. Write it as YYYY-MM-DD") from None


def parse_date(date: str | dt.date | None) -> str | None:
    """The value of a ``date`` option as YYYY-MM-DD."""
    try:
        return None if date is None else parse_day(str(date)).isoformat()
    except ValueError as cause:
        raise UsageError(f"The date {str(date)!r} {cause}.") from None
