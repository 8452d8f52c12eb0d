"""Files that appear whole or not at all, under names that are safe on any system."""

import json
import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from forage.errors import OutputError, UsageError

_MAX_NAME_BYTES = 100
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix, that takes its place on success."""
    with replacing_all([Path(path)]) as (temporary,):
        yield temporary


@contextmanager
def replacing_all(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`. None is replaced until all have been written.

    The last path vouches for the others: it is removed before any of them changes, and arrives after them.
    Missing folders are made.
    """
    token = secrets.token_hex(4)
    temporaries = [path.with_name(f".{path.stem}.partial-{token}{path.suffix}") for path in paths]
    try:
        for path in paths:
            check_writable(path)
            path.parent.mkdir(parents=True, exist_ok=True)
        yield temporaries
        for temporary in temporaries:
            # Network file systems report a full disk only now.
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        if len(paths) > 1:
            paths[-1].unlink(missing_ok=True)
        for temporary, path in zip(temporaries, paths, strict=True):
            temporary.replace(path)
    except OSError as error:
        raise write_failure(paths[0], error.strerror or str(error)) from error
    finally:
        for temporary in filter(os.path.exists, temporaries):
            temporary.unlink()


def write_failure(path: Path, cause: str) -> OutputError:
    return OutputError(
        f"Couldn't write to {path.parent}: {cause}. Check that the disk has room and the folder is writable."
    )


def remove_partial(paths: Sequence[Path]) -> None:
    """Remove what killed runs left of `paths`, which share a folder. The caller must be their only writer."""
    beginnings = tuple(f"{path.stem.lstrip('.')}.partial-" for path in paths)
    for leftover in paths[0].parent.glob(".*.partial-*"):
        if leftover.name.lstrip(".").startswith(beginnings):
            leftover.unlink()


def read_record(path: Path) -> dict[str, Any]:
    """The JSON document that a run writes last. Empty unless one finished."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


def needed(output: str | os.PathLike[str] | None) -> Path:
    """The output of a verb whose result is its files. To the other verbs, None means "write nothing"."""
    if output is None:
        raise UsageError(
            "output=None would write nothing, but this result is its files. Leave it out, or give a path."
        )
    return Path(output)


def refuse_existing(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise unless `path` is free or the user asked to replace it."""
    if not overwrite and Path(path).exists():
        raise OutputError(
            f"{path} already exists. Choose another output, or pass --overwrite (overwrite=True)."
        )


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now, not after minutes of work, if a file can't be written at `path`."""
    path = Path(path)
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file to write.")
    nearest = next(folder for folder in path.absolute().parents if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise write_failure(path, f"{nearest} is not a folder that you may write to")


def safe_name(text: str) -> str:
    """Turn a user's text into one file name. Different texts may give the same name.

    >>> safe_name("../Salvia apiana?")
    'Salvia_apiana'
    """
    name = re.sub(r"[^\w.\-]+", "_", text).encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("._-")
    return f"_{name}" if _WINDOWS_DEVICES.match(name) else name or "unnamed"


def distinct_names(texts: list[str]) -> list[str]:
    """File names for users' texts, which differ even where letter case doesn't count."""
    names: dict[str, str] = {}
    for text in texts:
        name, number = safe_name(text), 1
        while name.casefold() in names:
            name = f"{safe_name(text)}-{(number := number + 1)}"
        names[name.casefold()] = name
    return list(names.values())
