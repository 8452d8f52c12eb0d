"""Writing results: whole or not at all, never over something else unasked, under names safe on any system.

Every command has the same rule for what is already at its output. It replaces its own earlier result if that
was made from no other inputs than this run's, and anything else only when asked. It never replaces an input.
"""

import errno
import json
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, takewhile
from pathlib import Path
from typing import Any

from forage.errors import OutputError, UsageError
from forage.locks import is_running, owning, uninterrupted

OUTDATED_FOLDER = "_outdated"
UNSAVED_FOLDER = "_unsaved"
"""Subfolders for results that were superseded, and for those that couldn't take their places."""
RECORD_NAMES = ("summary.json", "*.comparison.json")
"""The records of `ResultFolder`s that other commands look out for."""

_MAX_NAME_BYTES = 100
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_TEMPORARY = re.compile(r"\.+(?P<stem>.*?)\.partial-(?P<token>[0-9a-f-]{8,})(\.|$)")
_ABANDONED_S = 7 * 24 * 3600
_HELD_OPEN_PATIENCE_S = 3
"""Virus scanners and search indexers open new files for a moment."""


class Stage:
    """The files that a run is about to replace or remove. Calling it gives the temporary path for one."""

    def __init__(self) -> None:
        self.token = ""
        self.temporaries: dict[Path, Path] = {}
        self.unwanted: list[Path] = []

    def __call__(self, path: Path) -> Path:
        if path not in self.temporaries:
            check_writable(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            self.temporaries[path] = path.with_name(f".{path.stem}.partial-{self.token}{path.suffix}")
        return self.temporaries[path]

    def remove(self, path: Path) -> None:
        self.unwanted.append(path)

    def commit(self, last: Path) -> None:
        for temporary in self.temporaries.values():
            # Network file systems report a full disk only now.
            with temporary.open("r+b") as file:
                try:
                    os.fsync(file.fileno())
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some shared folders can't sync.
                        raise
        held = _held_open([*self.temporaries, *self.unwanted])
        spare = last.parent / UNSAVED_FOLDER
        with uninterrupted:
            if held:
                spare.mkdir(exist_ok=True)
                for path, temporary in self.temporaries.items():
                    temporary.replace(spare / path.name)
                raise OutputError(
                    f"{held} is open in another program, so nothing was replaced. The new results are in "
                    f"{spare}. Close the file, and then move them up a folder or run this again."
                )
            for path in [last, *self.unwanted] if len(self.temporaries) > 1 else self.unwanted:
                path.unlink(missing_ok=True)
            for path in sorted(self.temporaries, key=lambda path: path == last):
                self.temporaries[path].replace(path)
        with suppress(OSError):
            for path in self.temporaries if spare.is_dir() else ():
                (spare / path.name).unlink(missing_ok=True)
            spare.rmdir()

    def discard(self, _token: str) -> None:
        for temporary in list(self.temporaries.values()):
            for path in filter(os.path.exists, (temporary, Path(f"{temporary}-journal"))):
                path.unlink()


@contextmanager
def staging(last: Path, *, is_clear: bool = False) -> Iterator[Stage]:
    """Yield a `Stage`, all of whose changes are made together at the end.

    `last` vouches for the others: it is removed before any of them changes, and arrives after them. A
    temporary path lies beside its file and has its suffix. Missing folders are made, and what killed runs
    left beside `last` is cleared, unless the caller knows that it `is_clear`.
    """
    stage = Stage()
    try:
        with owning(stage.discard) as stage.token:
            stage(last)
            if not (is_clear or _TEMPORARY.match(last.name)):
                clear_leftovers([last])
            yield stage
            stage.commit(last)
    except OSError as error:
        if error.filename and not Path(os.fsdecode(error.filename)).absolute().is_relative_to(
            last.absolute().parent
        ):
            raise  # The trouble is with some other place.
        raise write_failure(last, error.strerror or str(error)) from error


@contextmanager
def replacing_all(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path for each of `paths`, of which the last vouches for the others. See `staging`."""
    with staging(paths[-1], is_clear=True) as stage:
        temporaries = [stage(path) for path in paths]
        clear_leftovers(paths)
        yield temporaries


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` on success."""
    with staging(Path(path)) as stage:
        yield stage(Path(path))


def clear_leftovers(paths: Sequence[Path], *, is_locked: bool = False) -> None:
    """Remove the temporary files of killed runs from the folders of `paths`.

    A run on another machine is taken for killed if it was writing one of `paths`, or is a week old. With
    `is_locked`, the caller holds the only right to write them, so any other run that did is.
    """
    stems = {path.stem.lstrip(".") for path in paths}
    by_token = defaultdict(list)
    for folder in {path.parent for path in paths}:
        for leftover in folder.glob(".*.partial-*"):
            if found := _TEMPORARY.match(leftover.name):
                by_token[found["token"]].append((leftover, found["stem"]))
    for token, leftovers in by_token.items():
        running = is_running(token)
        is_rival = any(stem in stems for _, stem in leftovers) and (is_locked or running is None)
        for leftover, _ in leftovers:
            with suppress(OSError):
                if running is False or is_rival or time.time() - leftover.stat().st_mtime > _ABANDONED_S:
                    leftover.unlink()


def _held_open(paths: Sequence[Path]) -> Path | None:
    """One of `paths` that can't be replaced, as on Windows while QGIS or Excel has it open."""
    deadline = time.monotonic() + _HELD_OPEN_PATIENCE_S
    for path in paths:
        while path.is_file():
            try:
                path.replace(path)
                break
            except PermissionError:
                if time.monotonic() > deadline:
                    return path
                time.sleep(0.2)
    return None


@dataclass(frozen=True)
class ResultFolder:
    """A folder of results with a JSON record, which lists the files and what they were made from.

    Attributes
    ----------
    record_name
        The record's file name. Several results may share a folder if their records' names differ only
        before the last two suffixes, as in ``*.comparison.json``.
    inputs
        By role, such as ``"maps"``: each input's `Path` or, for one in memory, a digest as text.
    """

    path: Path
    record_name: str
    inputs: Mapping[str, Iterable[Path | str]]
    overwrite: bool = False

    def check(self, names: Iterable[str] = ()) -> None:
        """Raise unless the record and the files `names` may be written. Call it before the work, too."""
        if self.path.is_file():
            raise OutputError(f"{self.path} is a file. Give a folder with -o.")
        earlier = read_record(self.path / self.record_name)
        if not self.overwrite and (dropped := self._dropped_from(earlier)):
            raise OutputError(
                f"{self.path} holds results of other inputs ({dropped[0]}). Choose another folder with -o, "
                "or pass --overwrite."
            )
        names = [*names, self.record_name]
        # Users keep their own tables, perhaps in this very folder, or reuse an earlier result's.
        ours = set().union(*self._inputs.values())
        for name in (*names, *_listed(earlier)):
            if (self.path / name).resolve() in ours:
                raise OutputError(
                    f"{self.path / name} is an input, and would be replaced. Choose another folder with -o."
                )
        for name in self._foreign(names):
            refuse_existing(self.path / name, self.overwrite)

    def is_free(self, names: Iterable[str]) -> bool:
        """Whether the record and the files `names` may be written without replacing anything else unasked."""
        return self.overwrite or not self._foreign([*names, self.record_name])

    @contextmanager
    def writing(self, names: Sequence[str], document: Mapping[str, Any]) -> Iterator[dict[str, Path]]:
        """Yield a temporary path for each name. All arrive together, and the earlier result's other files go.

        The record holds `document`, ``made_from``, ``made_in`` and, unless `document` has it, ``files``.
        """
        self.check(names)
        record = self.path / self.record_name
        leftovers = _listed(read_record(record)) - {*names, self.record_name}
        with replacing_all([*(self.path / name for name in names), record]) as (*temporaries, last):
            yield dict(zip(names, temporaries, strict=True))
            made_from = {role: sorted(map(self._stored, inputs)) for role, inputs in self._inputs.items()}
            content = {
                "files": list(names),
                **document,
                "made_from": made_from,
                "made_in": str(self.path.resolve()),
            }
            last.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")
        for path in (outdated_note(record), *(self.path / name for name in leftovers)):
            path.unlink(missing_ok=True)

    @cached_property
    def _inputs(self) -> dict[str, set[Path | str]]:
        return {
            role: {source.resolve() if isinstance(source, Path) else source for source in sources}
            for role, sources in self.inputs.items()
        }

    def _stored(self, source: Path | str) -> str:
        """A file is known by the way to it from here, so that it may be edited, and move with the folder."""
        return path_from(self.path, source) or str(source) if isinstance(source, Path) else source

    def _dropped_from(self, record: Mapping[str, Any]) -> list[str]:
        """The inputs of an earlier result that this run lacks."""
        return [
            stored
            for role, inputs in record.get("made_from", {}).items()
            for stored in inputs
            if self._inputs.get(role, set()).isdisjoint([stored, *_places(stored, self.path, record)])
        ]

    def _foreign(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that are there, and belong to no earlier result that gives way to this one."""
        replaceable = set()
        for path in self.path.glob("*" + ".".join(self.record_name.split(".")[-2:])):
            record = read_record(path)
            if "made_from" in record and not self._dropped_from(record):
                replaceable |= {path.name, *_listed(record)}
        return [name for name in names if name not in replaceable and (self.path / name).exists()]


def inputs_of(record: Path) -> set[Path]:
    """Where the inputs of a `ResultFolder`'s record are, if they moved with it."""
    content = read_record(record)
    stored = chain.from_iterable(content.get("made_from", {}).values())
    return {_places(each, record.parent, content)[0] for each in stored}


def recorded_files(folder: Path) -> set[Path]:
    """The files that the records in a folder list as results."""
    records = chain.from_iterable(map(folder.glob, RECORD_NAMES))
    return {folder / name for record in records for name in _listed(read_record(record))}


def outdated_note(record: Path) -> Path:
    """The file that says that an input has changed since. Making the result again removes it."""
    return record.with_suffix(".OUTDATED.txt")


def _places(stored: str, folder: Path, record: Mapping[str, Any]) -> list[Path]:
    """Where an input is if it moved with the folder, and where if it stayed."""
    return [
        Path(os.path.normpath(start / stored))
        for start in (folder.resolve(), Path(record.get("made_in", "")))
    ]


def path_from(folder: Path, path: Path) -> str | None:
    """The way from a folder to an absolute path, spelled for any system. None if they are on two drives."""
    folder = folder.resolve()
    return Path(os.path.relpath(path, folder)).as_posix() if path.drive == folder.drive else None


def _listed(record: Mapping[str, Any]) -> set[str]:
    files = record.get("files")
    return {Path(str(file)).name for file in files} if isinstance(files, list) else set()


def read_record(path: Path) -> dict[str, Any]:
    """The JSON document that a run writes last. Empty unless one finished."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}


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
    if _held_open([path]):
        raise OutputError(f"{path} is open in another program, such as QGIS or Excel. Close it there first.")


def write_failure(path: Path, cause: str) -> OutputError:
    return OutputError(
        f"Couldn't write to {path.parent}: {cause}. Check that the disk has room and the folder is writable."
    )


def needed(output: str | os.PathLike[str] | None) -> Path:
    """The output of a verb whose result is its files. To the other verbs, None means "write nothing"."""
    if output is None:
        raise UsageError(
            "output=None would write nothing, but this result is its files. Leave it out, or give a path."
        )
    return Path(output)


def safe_name(text: str) -> str:
    """Turn a user's text into one file name. Different texts may give the same name.

    >>> safe_name("../Salvia apiana?")
    'Salvia_apiana'
    """
    name = re.sub(r"[^\w.\-]+", "_", text).encode()[:_MAX_NAME_BYTES].decode(errors="ignore").strip("._-")
    return f"_{name}" if _WINDOWS_DEVICES.match(name) else name or "unnamed"


def distinct_names(texts: list[str]) -> list[str]:
    """File names for users' texts, which differ even where letter case doesn't count.

    >>> distinct_names(["Plot A", "plot a"])
    ['Plot_A', 'plot_a-2']
    """
    names: dict[str, str] = {}
    for text in texts:
        name = safe_name(text)
        number = 1
        while name.casefold() in names:
            number += 1
            name = f"{safe_name(text)}-{number}"
        names[name.casefold()] = name
    return list(names.values())


def subfolders(paths: Sequence[Path | None]) -> list[Path]:
    """For each of a batch's pictures, the subfolder that sets it apart from those of the same name."""
    namesakes = defaultdict(list)
    for path in filter(None, paths):
        namesakes[path.stem.casefold()].append(absolute(path))
    folders = {path: folder for group in namesakes.values() for path, folder in telling_apart(group).items()}
    return [folders[absolute(path)] if path else Path() for path in paths]


def telling_apart(paths: Sequence[Path]) -> dict[Path, Path]:
    """The parent folders that differ between absolute `paths`, and the suffix where those don't.

    >>> odm = [Path(f"/study/{day}/odm/ortho.tif") for day in ("may", "june")]
    >>> [str(folder) for folder in telling_apart(odm).values()]
    ['may', 'june']
    """
    parents = [path.parent.parts[1:] for path in paths]
    start = _shared_length(parents)
    end = _shared_length([parts[start:][::-1] for parts in parents])
    files_in = Counter(parents)
    return {
        path: Path(*parts[start : len(parts) - end], path.suffix[1:] if files_in[parts] > 1 else "")
        for path, parts in zip(paths, parents, strict=True)
    }


def _shared_length(sequences: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda names: len(set(names)) == 1, zip(*sequences, strict=False))))


def absolute(path: Path) -> Path:
    """The path through real folders, keeping the file's own name even where it is a link."""
    return path.parent.resolve() / path.name
