"""Users' files as text, JSON or XML, within the stated limits."""

import json
from io import StringIO
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree.ElementTree import Element, ParseError

from forage.errors import ForageError, SheetError

MAX_FILE_MB = 256
MAX_NESTING = 32
MAX_SHAPES = 1_000_000
MAX_VERTICES = 10_000_000


def check_size(path: Path, error: type[ForageError] = SheetError) -> None:
    """Refuse a file that is missing, empty or too large to hold in memory."""
    if not path.is_file():
        raise error(f"{path}: no such file. Check the path.")
    size = path.stat().st_size
    if size == 0:
        raise error(f"{path} is empty. Save it again.")
    if size > MAX_FILE_MB * 1e6:
        raise error(
            f"{path} is {size / 1e6:,.0f} MB, over the limit of {MAX_FILE_MB} MB. Split it into parts."
        )


def read_text(path: Path, error: type[ForageError] = SheetError) -> str:
    """By its byte-order mark, or as UTF-8, or as Windows-1252. Guessing misreads short files."""
    from bs4.dammit import UnicodeDammit

    check_size(path, error)
    return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def _markup(path: Path, bracket: str, error: type[ForageError]) -> str:
    """Counting brackets refuses in a moment what would take minutes and gigabytes to parse."""
    text = read_text(path, error)
    if text.count(bracket) > MAX_VERTICES:
        raise error(
            f"{path} has over {MAX_VERTICES:,} vertices or tags, which is the limit. Simplify or split it."
        )
    return text


def read_json(path: Path, error: type[ForageError] = SheetError) -> Any:
    text = _markup(path, "[", error)
    try:
        return json.loads(text)
    except RecursionError:
        raise error(f"{path} is nested far deeper than any real file. Save it again.") from None
    except ValueError as cause:
        raise error(
            f"{path} is not valid JSON ({cause}). Save it again from the tool that made it."
        ) from None


def read_xml(path: Path, error: type[ForageError] = SheetError) -> Element:
    """The root element, with tags in lower case and without namespaces. Entities are never expanded."""
    from defusedxml import DefusedXmlException, ElementTree

    text = _markup(path, "<", error).lstrip()
    root, depth = None, 0
    try:
        for event, element in ElementTree.iterparse(StringIO(text), events=("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_NESTING:
                raise error(f"{path} is nested more than {MAX_NESTING} deep, which no real file is.")
            element.tag = element.tag.rpartition("}")[2].lower()
            root = element
    except DefusedXmlException:
        raise error(
            f"{path} declares XML entities, which forage doesn't expand. Remove its DOCTYPE."
        ) from None
    except ParseError as cause:
        raise error(f"{path} is not valid XML ({cause}). Save it again from the tool that made it.") from None
    assert root is not None
    return root


def local_path(written: str, folder: Path) -> Path:
    """Where a path written in a user's file points. It can't point off this machine.

    >>> local_path("..\\\\photos\\\\a.jpg", Path("labels")).as_posix()
    'labels/../photos/a.jpg'
    """
    text = written.strip().strip('"').replace("\\", "/").replace("\0", "")
    if "://" in text or text.startswith(("//", "/vsi")):
        text = PureWindowsPath(text).name
    return folder / text
