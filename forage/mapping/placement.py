"""Which folder a map goes in, so that it never replaces another picture's."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from forage.errors import ImageError, OutputError
from forage.mapping.map_files import MapFiles
from forage.mapping.pipeline import Job, absolute
from forage.mapping.species_map import SpeciesMap, open_map
from forage.outputs import refuse_existing, remove_partial, write_failure

log = logging.getLogger(__name__)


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


@contextmanager
def claim(
    job: Job, output: Path, subfolder: Path, overwrite: bool, still_wanted: Callable[[], None]
) -> Iterator[MapFiles]:
    """Lock a place for the job's map: where it already is, or else the first that is no other picture's.

    While another process holds the place, `still_wanted` is called every moment, and may raise.
    """
    name, source = job.picture.name, job.source
    folder = next(_earlier_homes(job, output), output / subfolder)
    rivals: list[Path] = []
    tried = set()
    while True:
        files = MapFiles(folder, name)
        with _locked(files, still_wanted):
            owner = _owner(files, overwrite)
            if owner is None or _is_of(job, owner):
                if owner and _is_another_flight(job, owner) and not overwrite:
                    raise OutputError(
                        f"{owner.path} is the map of another flight ({owner.site or 'no site'}, "
                        f"{owner.date or 'no date'}) that was saved as {source}. "
                        "Choose another output, or pass --overwrite to replace it."
                    )
                yield files
                return
        tried.add(folder)
        if source and owner.source:
            rivals.append(owner.source)
            folder = output / telling_apart([source, *rivals])[source]
        if folder in tried:
            folder /= job.picture.fingerprint[:8]
        log.info(
            "%s is the map of %s, so this one goes in %s", owner.path, owner.source or "an array", folder
        )


def _earlier_homes(job: Job, output: Path) -> Iterator[Path]:
    """A picture keeps its place, whichever namesakes it is mapped with, so that it never has two maps."""
    names = {*job.source.parent.parts[1:], job.source.suffix[1:]} - {""} if job.source else set()
    folders = [output]
    for folder in folders:
        files = MapFiles(folder, job.picture.name)
        if files.species.is_file() and (owner := _owner(files, overwrite=True)) and _is_of(job, owner):
            yield folder
        deeper = (folder / name for name in sorted({*names, job.picture.fingerprint[:8]}))
        folders += [path for path in deeper if path.is_dir() and not path.is_symlink()]


def _owner(files: MapFiles, overwrite: bool) -> SpeciesMap | None:
    """The map that forage made in this place. Anything else there is replaced only when asked."""
    if not files.species.exists():
        return None
    try:
        if (found := open_map(files.species)).source_fingerprint:
            return found
    except ImageError:
        pass
    refuse_existing(files.species, overwrite)
    return None


def _is_of(job: Job, found: SpeciesMap) -> bool:
    """Whether a map is of the job's picture: the same file, or the same content since moved."""
    if found.source and found.source.exists():
        return job.source is not None and found.source.samefile(job.source)
    return found.source_fingerprint == job.picture.fingerprint


def _is_another_flight(job: Job, found: SpeciesMap) -> bool:
    relabelled = any(old and old != new for old, new in ((found.site, job.site), (found.date, job.date)))
    return relabelled and found.source_fingerprint != job.picture.fingerprint


@contextmanager
def _locked(files: MapFiles, still_wanted: Callable[[], None]) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed job never blocks a rerun."""
    lock, patience_s = FileLock(files.lock), 0
    inherited = os.path.lexists(files.lock)
    while not lock.is_locked:
        try:
            files.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=patience_s)
        except Timeout:
            if not patience_s:
                log.info("Waiting for another job, which is writing %s", files.species)
            patience_s = 1
            still_wanted()
        except OSError as error:
            raise write_failure(files.species, error.strerror or str(error)) from error
    try:
        if inherited:
            remove_partial(files.all)
        yield
    finally:
        # Removing it while it is held is safe, as filelock drops a lock on a removed file. Windows refuses.
        with suppress(OSError):
            files.lock.unlink()
        lock.release()
