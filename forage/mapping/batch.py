"""A batch: the pictures that the arguments name, and what became of each."""

import datetime as dt
import glob
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, overload

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.errors import ForageError, ImageError, UsageError
from forage.mapping.map_files import is_output
from forage.mapping.species_map import MapLike, SpeciesMap, find_maps
from forage.outputs import OUTDATED_FOLDER, UNSAVED_FOLDER, absolute, recorded_files, subfolders
from forage.raster.datasets import PICTURE_SUFFIXES, vrt_sources
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike
from forage.results import Part, Result, Table
from forage.safe_read import local_path, read_text
from forage.tables.parse import parse_date
from forage.tables.schemas import read_flights
from forage.tables.sheet import SHEET_SUFFIXES

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

Images: TypeAlias = "PictureLike | DataFrame | Iterable[PictureLike]"

_OWN = "forage's own results"
_RESULT_FOLDERS = ("chips", OUTDATED_FOLDER, UNSAVED_FOLDER)
_RESULT_FILES = ("checks.csv", "suspects.csv")
_SYSTEM_FOLDERS = ("$recycle.bin", "#recycle", "#snapshot", "@eadir", "__macosx")
_ODM_MOSAIC = "odm_orthophoto.tif"
_ODM_FOLDERS = (
    "odm_",
    "images",
    "opensfm",
    "orthophoto_tiles",
    "submodels",
    "entwine",
    "dsm_tiles",
    "dtm_tiles",
)
_ODM_COPIES = [
    f"odm_orthophoto{end}" for end in (".original.tif", "_render.tif", "_cut.tif", "_feathered.tif", ".png")
]
Made = TypeVar("Made", bound=Result)


@dataclass(frozen=True, eq=False)
class Input:
    """One picture of a batch. `subfolder` sets its map apart from those of its namesakes."""

    source: PictureLike
    site: str | None = None
    date: str | None = None
    model: Path | None = None
    model_from_sheet: bool = False
    subfolder: Path = Path()

    @property
    def path(self) -> Path | None:
        if isinstance(self.source, Picture):
            return self.source.path
        if isinstance(self.source, DatasetReaderBase):
            return Path(self.source.name) if Path(self.source.name).is_file() else None
        return self.source if isinstance(self.source, Path) else None

    @cached_property
    def weight(self) -> int:
        """A stand-in for the work in it, known without opening it."""
        return max(1, self.path.stat().st_size) if self.path and self.path.is_file() else 1

    def __str__(self) -> str:
        return str(self.path or "a picture in memory")


def is_one_picture(images: Any) -> bool:
    """Whether `images` can only ever stand for one picture, unlike a folder that happens to hold one."""
    if isinstance(images, str | os.PathLike):
        path = Path(images)
        return not (path.is_dir() or _is_pattern(path) or path.suffix.lower() in SHEET_SUFFIXES)
    return isinstance(images, bytes | np.ndarray) or not isinstance(images, Iterable)


def find_inputs(images: Images, site: str | None, date: str | dt.date | None) -> list[Input]:
    """Expand folders, patterns, lists and flight sheets. A file that is named twice is mapped once."""
    site = site and site.strip()
    date = parse_date(date)
    inputs: dict[Path | Input, Input] = {}
    for found in _expand(images):
        for option, given, listed in (("site", site, found.site), ("date", date, found.date)):
            if given and listed and given != listed:
                raise UsageError(f"--{option} is {given}, but the sheet says {listed} for {found}. Drop it.")
        key = absolute(found.path) if found.path else found
        # A sheet's row says more about a file than its bare name does.
        if key not in inputs or found.site or found.date or found.model:
            inputs[key] = replace(found, site=found.site or site or None, date=found.date or date)
    for key in list(inputs):  # A shell's *.tif names these too.
        if isinstance(key, Path) and key.name in _ODM_COPIES and key.with_name(_ODM_MOSAIC) in inputs:
            log.info("Leaving out %s: OpenDroneMap's working copy of %s", inputs.pop(key), _ODM_MOSAIC)
    if not inputs:
        raise UsageError("There is nothing to map. Give pictures, folders, patterns or a sheet of flights.")
    folders = subfolders([each.path for each in inputs.values()])
    return [replace(each, subfolder=folder) for each, folder in zip(inputs.values(), folders, strict=True)]


def _expand(images: Any) -> Iterator[Input]:
    if isinstance(images, str | os.PathLike):
        yield from _expand_path(Path(images))
    elif _is_table(images):
        yield from _flights(images)
    elif is_one_picture(images):
        yield Input(images)
    else:
        for image in images:
            yield from _expand(image)


def _expand_path(path: Path) -> Iterator[Input]:
    if path.is_dir() or _is_pattern(path):
        matches = [path] if path.is_dir() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not (pictures := _pictures_among(list(matches))):
            raise ImageError(
                f"{path} has no pictures ({', '.join(sorted(PICTURE_SUFFIXES))}). Check the path."
            )
        yield from map(Input, pictures)
    elif path.suffix.lower() not in SHEET_SUFFIXES:
        yield Input(path)
    elif listed := _listed_pictures(path):
        yield from map(Input, listed)
    else:
        yield from _flights(path)


def _pictures_among(paths: list[Path]) -> list[Path]:
    """The pictures among `paths` and at any depth in its folders, less what is plainly no flight."""
    left_out: dict[Path, str] = {}

    def search(path: Path, visited: frozenset[Path]) -> Iterator[Path]:
        is_picture = path.suffix.lower() in PICTURE_SUFFIXES and not path.is_dir() and not is_output(path)
        if (path.name.startswith(".") and (visited or is_picture)) or not (is_picture or path.is_dir()):
            return
        if (visited or len(paths) > 1) and path.is_dir() and (reason := _why_no_flights(path)):
            left_out[path] = reason
        elif is_picture:
            yield path
        elif path.resolve() not in visited:
            results = recorded_files(path)
            left_out.update({file: _OWN for file in sorted(results) if file.suffix in PICTURE_SUFFIXES})
            for inner in sorted(set(path.iterdir()) - results):
                yield from search(inner, visited | {path.resolve()})

    pictures = list(dict.fromkeys(picture for path in paths for picture in search(path, frozenset())))
    for mosaic in (picture for picture in pictures if picture.suffix.lower() == ".vrt"):
        with suppress(ImageError):  # It is reported when its turn comes.
            parts = {part.resolve() for part in vrt_sources(mosaic)}
            left_out |= {picture: f"part of {mosaic}" for picture in pictures if picture.resolve() in parts}
    for reason in dict.fromkeys(left_out.values()):
        names = [str(path) for path in left_out if left_out[path] == reason]
        others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        log.info("Leaving out %s%s: %s", ", ".join(names[:3]), others, reason)
    return [picture for picture in pictures if picture not in left_out]


def _why_no_flights(folder: Path) -> str | None:
    if folder.name in _RESULT_FOLDERS or any((folder / name).exists() for name in _RESULT_FILES):
        return _OWN
    if folder.name.lower() in _SYSTEM_FOLDERS:
        return "the disk's own bin, backups or thumbnails"
    mosaic = folder.parent / "odm_orthophoto" / _ODM_MOSAIC
    if folder.name.startswith(_ODM_FOLDERS) and folder != mosaic.parent and mosaic.exists():
        return f"OpenDroneMap's working files for {_ODM_MOSAIC}"
    return None


def _listed_pictures(path: Path) -> list[Path]:
    """The lines of a text file that has no header, only a picture on each line."""
    lines = read_text(path).splitlines() if path.suffix.lower() in (".txt", ".csv") else []
    paths = [local_path(line, path.parent) for line in lines if line.strip()]
    return paths if paths and paths[0].suffix.lower() in PICTURE_SUFFIXES else []


def _flights(sheet: "Path | DataFrame") -> Iterator[Input]:
    flights = read_flights(sheet)
    chooses_models = any(flight.model for flight in flights)
    return (
        Input(flight.mosaic, flight.site, flight.date, flight.model, chooses_models) for flight in flights
    )


def _is_pattern(path: Path) -> bool:
    return any(sign in str(path) for sign in "*?[") and not path.exists()


def _is_table(images: object) -> bool:
    return hasattr(images, "columns")


@dataclass(frozen=True)
class Outcome:
    """What became of one input: "mapped", "up to date" or "failed". It may have `retired` earlier maps."""

    input: str
    status: str
    map: SpeciesMap | None = None
    error: Exception | None = None
    retired: tuple[Path, ...] = ()

    def result(self) -> SpeciesMap:
        """Return the map, or raise the error."""
        if self.map is None:
            raise self.error or ForageError(f"{self.input} wasn't mapped.")
        return self.map


@dataclass(frozen=True)
class MapBatch(Result, Sequence[SpeciesMap]):
    """A sequence of maps, in the order of their pictures."""

    outcomes: tuple[Outcome, ...]

    @cached_property
    def maps(self) -> list[SpeciesMap]:
        return [outcome.map for outcome in self.outcomes if outcome.map]

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    def __len__(self) -> int:
        return len(self.maps)

    @overload
    def __getitem__(self, index: int) -> SpeciesMap: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[SpeciesMap]: ...
    def __getitem__(self, index: int | slice) -> SpeciesMap | Sequence[SpeciesMap]:
        return self.maps[index]

    def to_dict(self) -> dict[str, Any]:
        return {
            "maps": [{"status": each.status, **each.map.to_dict()} for each in self.outcomes if each.map],
            "failed": [{"input": each.input, "error": str(each.error)} for each in self.failures],
        }

    def describe(self) -> list[Part]:
        species = list(dict.fromkeys(name for found in self.maps for name in found.classes[1:]))
        flight = [key for key in ("site", "date") if any(getattr(found, key) for found in self.maps)]
        counted = list(dict.fromkeys(name for found in self.maps for name in found.counted))
        rows = []
        for outcome in self.outcomes:
            summary = outcome.map.to_dict() if outcome.map else {}
            unit = "area_m2" if outcome.map and outcome.map.grid.gsd_m else "pixels"
            unfamiliar = summary.get("unfamiliar_share")
            rows.append(
                [
                    str(outcome.map.path) if outcome.map else outcome.input,
                    outcome.status,
                    *(summary.get(key) for key in flight),
                    *(summary.get("classes", {}).get(name, {}).get(unit) for name in species),
                    unit.removeprefix("area_") if summary else None,
                    *(summary.get("classes", {}).get(name, {}).get("count") for name in counted),
                    None if unfamiliar is None else round(100 * unfamiliar),
                ]
            )
        counts = [f"{name} count" for name in counted]
        return [Table(["map", "status", *flight, *species, "unit", *counts, "unfamiliar %"], rows)]


class IncompleteBatch(ForageError):
    """Some pictures couldn't be mapped. `batch` holds the others' maps, which are finished."""

    def __init__(self, batch: MapBatch) -> None:
        causes = (
            f"\n  {each.error}" if each.input in str(each.error) else f"\n  {each.input}: {each.error}"
            for each in batch.failures
        )
        super().__init__(f"{len(batch.failures)} of {len(batch.outcomes)} pictures failed:{''.join(causes)}")
        self.batch = batch


class Results(Result, tuple[Made, ...]):
    """What a verb made of each of several maps."""

    def describe(self) -> list[Part]:
        return [part for result in self for part in result.describe()]

    def to_dict(self) -> dict[str, Any]:
        return {"results": [result.to_dict() for result in self]}


def each_map(
    sources: MapLike | Iterable[MapLike], output: str | os.PathLike[str], make: Callable[[SpeciesMap], Made]
) -> Made | Results[Made]:
    """What `make` gives for the one map in `sources`, or for each of several."""
    maps = find_maps(sources)
    if len({each.files.output(output) for each in maps}) < len(maps):
        raise UsageError(
            f"{len(maps)} maps would all be written to {output}. Leave out -o, or put {{map}} in it."
        )
    return make(maps[0]) if len(maps) == 1 else Results(map(make, maps))
