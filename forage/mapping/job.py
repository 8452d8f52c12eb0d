"""One picture to be mapped: what its map is made from, where it goes, and whether it is up to date."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from forage import __version__
from forage.errors import ImageError, OutputError
from forage.locks import Lock, locked
from forage.mapping.map_files import MapFiles
from forage.mapping.species_map import SpeciesMap, open_map
from forage.models.model import Model
from forage.outputs import (
    absolute,
    clear_leftovers,
    path_from,
    refuse_existing,
    telling_apart,
    write_failure,
)
from forage.raster.picture import Picture
from forage.raster.reader import PictureOptions

log = logging.getLogger(__name__)

_DECIDING_KEYS = {
    "the picture": ["input.fingerprint"],
    "the picture's file": ["input.revision"],
    "the model": ["model.sha256"],
    "a setting": ["settings.bands", "settings.gsd_cm", "settings.full_scale"],
    "the site": ["site"],
    "the date": ["date"],
    "the version": ["version"],
}
"""The entries of a map's summary that, if they differ, make it out of date."""


@dataclass(frozen=True)
class Job:
    """A picture, the options with which it was opened, its model and its flight."""

    picture: Picture
    options: PictureOptions
    model: Model
    site: str | None
    date: str | None
    model_from_sheet: bool

    @property
    def source(self) -> Path | None:
        return self.picture.path and absolute(self.picture.path)

    def keeping_flight_of(self, *earlier_maps: SpeciesMap | None) -> "Job":
        """A site or date that wasn't given comes from the picture's earlier map, or from the photo."""
        found = filter(None, earlier_maps)
        earlier = max(found, key=lambda each: each.picture.is_same_picture(self.picture), default=None)
        if earlier is None:
            return replace(self, date=self.date or self.picture.date)
        if earlier.picture.is_same_picture(self.picture):
            return replace(
                self, site=self.site or earlier.site, date=self.date or earlier.date or self.picture.date
            )
        date = self.date or self.picture.date
        if kept := [old for old, new in ((earlier.site, self.site), (earlier.date, date)) if old and not new]:
            log.warning(
                "%s has changed, and its map keeps %s. If it is another flight, give --site and --date.",
                self.picture,
                " and ".join(kept),
            )
        return replace(self, site=self.site or earlier.site, date=date or earlier.date)

    def record(self, files: MapFiles) -> dict[str, Any]:
        """The summary's account of where the map came from."""
        grid = self.picture.grid
        return {
            "site": self.site,
            "date": self.date,
            "input": {
                "path": self.source and str(self.source),
                "path_from_map": self._source_from(files),
                "fingerprint": self.picture.fingerprint,
                "revision": self.picture.revision,
                "width": grid.width,
                "height": grid.height,
                "crs": grid.crs and grid.crs.to_string(),
                "gsd_m": grid.gsd_m,
                "camera_height_m": grid.camera_height_m,
            },
            "model": {
                "path": self.model.path and str(absolute(self.model.path)),
                "sha256": self.model.digest,
            },
            "settings": {
                **self._stored_options,
                "full_scale": self.picture.full_scale,
                "mapped_at_gsd_m": self.picture.at_resolution(self.model.gsd_m).grid.gsd_m,
                "stride_px": self.model.predictor.stride_px,
            },
            "model_from_sheet": self.model_from_sheet,
            "version": __version__,
        }

    def changes(self, files: MapFiles) -> list[str]:
        """Why the map in `files` isn't this job's finished result. Empty if it is."""
        old = files.read_summary()
        if not (old and all(path.is_file() for path in files.listed_in(old))):
            return ["its map is unfinished"]
        new = self.record(files)
        changed = [
            what
            for what, keys in _DECIDING_KEYS.items()
            if any(_entry(old, key) != _entry(new, key) for key in keys)
        ]
        # The map finds its picture by either path, so one may change as folders are moved.
        if all(_entry(old, key) != _entry(new, key) for key in ("input.path", "input.path_from_map")):
            changed.append("the picture's place")
        if self.model_from_sheet and not old.get("model_from_sheet"):
            changed.append("the sheet's choice of models")
        return [f"{what} has changed" for what in changed]

    def tags(self, files: MapFiles) -> dict[str, str]:
        """What lets the species raster stand alone."""
        model = self.model
        tags = {
            "CLASS_NAMES": json.dumps(list(model.classes)),
            "SOURCE": self.source,
            "SOURCE_FROM_MAP": self._source_from(files),
            "SOURCE_FINGERPRINT": self.picture.fingerprint,
            "SOURCE_OPTIONS": json.dumps(self._stored_options),
            "MODEL": model.path and absolute(model.path),
            "MODEL_SHA256": model.digest,
            "LABELLING_RULE": model.rule,
            "MODEL_FROM_SHEET": self.model_from_sheet,
            "COUNTED": model.counted and json.dumps(model.counted),
            "SITE": self.site,
            "DATE": self.date,
            "FALSE_ALARM_RATE": model.validation and json.dumps(model.validation.false_alarm_rate),
            "FOOTPRINTS": json.dumps([asdict(footprint) for footprint in model.footprints]),
            "FORAGE_VERSION": __version__,
        }
        return {name: str(value) for name, value in tags.items() if value}

    @property
    def _stored_options(self) -> dict[str, Any]:
        bands = self.options.bands
        as_typed = bands if bands is None or isinstance(bands, str) else ",".join(map(str, bands))
        return asdict(self.options) | {"bands": as_typed}

    def _source_from(self, files: MapFiles) -> str | None:
        return path_from(files.folder, self.source) if self.source else None


class Place(NamedTuple):
    """Where a job's map goes, the picture's map that is there already, and the lock on it."""

    files: MapFiles
    earlier: SpeciesMap | None
    lock: Lock


def _entry(record: dict[str, Any], key: str) -> Any:
    part, _, name = key.rpartition(".")
    return (record.get(part, {}) if part else record).get(name)


@contextmanager
def claim(
    job: Job, output: Path, subfolder: Path, overwrite: bool, still_wanted: Callable[[], None]
) -> Iterator[Place]:
    """Lock a place for the job's map: where it already is, or else the first that is no other picture's.

    While another process holds the place, `still_wanted` is called every moment, and may raise.
    """
    source = job.source
    folder = next(_earlier_homes(job, output), output / subfolder)
    rivals: list[Path] = []
    tried = set()
    while True:
        files = MapFiles(folder, job.picture.name)
        with _locked(files, still_wanted) as lock:
            owner = _owner(files, overwrite)
            if owner is None or _is_of(job, owner):
                if owner and _is_another_flight(job, owner) and not overwrite:
                    raise OutputError(
                        f"{owner.path} is the map of another flight ({owner.site or 'no site'}, "
                        f"{owner.date or 'no date'}) that was saved as {source}. "
                        "If it is the same flight, give that --site and --date. If not, choose another "
                        "output, or pass --overwrite to replace it."
                    )
                yield Place(files, owner, lock)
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
    """Whether the file now holds another picture, which isn't given the map's site and date."""
    flights = [(found.site, job.site), (found.date, job.date or job.picture.date)]
    is_relabelled = any(old and old != new for old, new in flights)
    return is_relabelled and found.source_fingerprint != job.picture.fingerprint


@contextmanager
def _locked(files: MapFiles, still_wanted: Callable[[], None]) -> Iterator[Lock]:
    with ExitStack() as stack:
        try:
            files.folder.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(locked(files.lock, what=files.species, while_waiting=still_wanted))
        except OSError as error:
            raise write_failure(files.species, error.strerror or str(error)) from error
        if lock.is_inherited:
            clear_leftovers(files.listed_in({}), is_locked=True)
        yield lock
