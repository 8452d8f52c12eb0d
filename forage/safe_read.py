"""Users' files as text, JSON, XML or ZIP members, within the stated limits."""

import codecs
import json
import os
import unicodedata
import zipfile
import zlib
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import chardetng_py
import webencodings

from forage.errors import ForageError, SheetError

MAX_FILE_MB = 256
MAX_NESTING = 32
MAX_SHAPES = 1_000_000
MAX_VERTICES = 10_000_000
LARGEST = 1e12
"""No coordinate or measurement is as large, and arithmetic on smaller numbers can't overflow."""
_LONGEST_NAME_BYTES = 255
_LONGEST_PATH_BYTES = 1024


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
    """Text in whichever encoding it was saved in, decoded as Firefox decodes a local file."""
    check_size(path, error)
    data = path.read_bytes()
    name = chardetng_py.detect(data, allow_utf8=True)
    return str(webencodings.decode(data, webencodings.Encoding(name, codecs.lookup(name)))[0])


def _check_brackets(path: Path, count: int, error: type[ForageError]) -> None:
    """Counting brackets refuses in a moment what would take minutes and gigabytes to parse."""
    if count > MAX_VERTICES:
        raise error(
            f"{path} has over {MAX_VERTICES:,} vertices or tags, which is the limit. Simplify or split it."
        )


def read_json(path: Path, error: type[ForageError] = SheetError) -> Any:
    text = read_text(path, error)
    _check_brackets(path, text.count("[") + text.count("{"), error)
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

    check_size(path, error)
    data = path.read_bytes().lstrip()
    _check_brackets(path, data.count(b"<"), error)
    root, depth = None, 0
    try:
        for event, element in ElementTree.iterparse(BytesIO(data), events=("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_NESTING:
                raise error(f"{path} is nested more than {MAX_NESTING} deep, which no real file is.")
            element.tag = element.tag.rpartition("}")[2].lower()
            root = element
    except DefusedXmlException:
        raise error(
            f"{path} declares XML entities, which forage doesn't expand. Remove its DOCTYPE."
        ) from None
    except (ParseError, LookupError, ValueError) as cause:  # The last two are about its declared encoding.
        raise error(
            f"{path} is not valid XML ({cause}). Save it again from the tool that made it, encoded as UTF-8."
        ) from None
    assert root is not None
    return root


def unzip(data: bytes, most_bytes: int) -> dict[str, bytes]:
    """A ZIP file's members, in bounded memory even if it lies. Raises ValueError, saying what is wrong."""
    try:
        with zipfile.ZipFile(BytesIO(data)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > most_bytes:
                raise ValueError(f"it unpacks to more than {most_bytes // 10**6} MB, which is the limit")
            # zipfile bounds neither the other methods nor a read that isn't given a size.
            if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("it is compressed in an unusual way")
            return {member.filename: archive.open(member).read(member.file_size + 1) for member in members}
    except (EOFError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error) as cause:
        raise ValueError(str(cause) or "it is cut short") from None


def local_path(written: str, folder: Path) -> Path:
    """Where a path written in a user's file points. Of a remote or impossible one, only the name counts.

    >>> local_path("..\\\\photos\\\\a.jpg", Path("labels")).as_posix()
    'labels/../photos/a.jpg'
    """
    path = written.strip().strip('"').replace("\\", "/").replace("\0", "").encode(errors="ignore")
    parts = path.rstrip(b"/").split(b"/")
    is_remote = b"://" in path or path.startswith((b"//", b"/vsi"))
    if is_remote or len(path) > _LONGEST_PATH_BYTES or max(map(len, parts)) > _LONGEST_NAME_BYTES:
        path = parts[-1][:_LONGEST_NAME_BYTES]
    text = path.decode(errors="ignore")
    if text.startswith("~/"):
        folder, text = Path.home(), text.lstrip("~").lstrip("/")
    # A Mac stores an accent apart from its letter, and the name stays so when the file is copied.
    spellings = () if text.isascii() else (folder / text, folder / unicodedata.normalize("NFD", text))
    return next(filter(os.path.exists, spellings), folder / text)
