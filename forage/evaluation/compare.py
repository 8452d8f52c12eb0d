"""`forage.compare`: read both sides, pair them, count, and draw."""

import datetime as dt
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.errors import ImageError, LabelError, OutputError, UsageError
from forage.evaluation.overlays import Overlays
from forage.evaluation.pairing import (
    Drawn,
    Mapped,
    Pair,
    Subject,
    Vocabulary,
    labelled_subjects,
    mapped_subject,
    pair_up,
)
from forage.evaluation.report import Agreement, Comparison
from forage.evaluation.tally import Tally, count_pair
from forage.geo.vectors import VECTOR_SUFFIXES
from forage.labels.find_picture import PictureFinder
from forage.labels.label_set import BlankRule, LabelSet
from forage.labels.read_labels import read_labels
from forage.mapping.batch import MapBatch
from forage.mapping.map_files import SPECIES_SUFFIX
from forage.mapping.placement import subfolders
from forage.mapping.species_map import SpeciesMap, find_maps
from forage.outputs import distinct_names, read_record, replacing_all, safe_name
from forage.parallel import SMALL_PX, Runner, run_here, run_on, thread_count, thread_pool
from forage.progress import Advance, progress
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.reader import Bands, PictureLike
from forage.tables.schemas import is_flight_sheet, read_species
from forage.tables.sheet import write_sheet

log = logging.getLogger(__name__)


RECORD_SUFFIX = ".comparison.json"


@dataclass(frozen=True)
class Claim:
    """The names of a run's files, its record last, and the files of the two sides that they come from."""

    names: Sequence[str]
    tallies: Sequence[Tally]

    def choose_folder(self, output: Path, subfolder: str, overwrite: bool) -> Path:
        """`output`, or if other results there have these names, the first `subfolder` in which none has."""
        if output.exists() and not output.is_dir():
            raise OutputError(f"{output} is a file. Give a folder for the comparison with -o.")
        folders = chain(
            [output, output / subfolder], (output / f"{subfolder}-{number}" for number in count(2))
        )
        return next(folder for folder in folders if overwrite or self._is_free(folder))

    @contextmanager
    def writing(self, folder: Path, document: dict[str, Any]) -> Iterator[dict[str, Path]]:
        """Yield a temporary path for each name. All arrive together, and an earlier run's leftovers go."""
        paths = [folder / name for name in self.names]
        earlier = _listed(read_record(paths[-1]))
        with replacing_all(paths) as temporaries:
            yield dict(zip(self.names, temporaries, strict=True))
            text = json.dumps(document | {"inputs": self._inputs}, indent=2, allow_nan=False)
            temporaries[-1].write_text(text)
        for name in earlier - set(self.names):
            (folder / name).unlink(missing_ok=True)

    @property
    def _inputs(self) -> list[list[str]]:
        sides = zip(*((tally.judged, tally.labels) for tally in self.tallies), strict=True)
        return [sorted({str(Path(file).resolve()) for file in chain(*side)}) for side in sides]

    def _is_free(self, folder: Path) -> bool:
        taken = {name for name in self.names if (folder / name).exists()}
        inputs = self._inputs
        for record in map(read_record, folder.glob(f"[!.]*{RECORD_SUFFIX}")):
            # Overlap is enough: a picture or a chip may have been added since.
            theirs = record.get("inputs", [[], []])
            if all(set(ours) & set(other) for ours, other in zip(inputs, theirs, strict=True)):
                taken -= _listed(record)
        return not taken


def _listed(record: dict[str, Any]) -> set[str]:
    return {Path(file).name for file in record.get("files", [])}


_DEFAULT_MAPS = Path("maps")


@dataclass(frozen=True)
class Inputs:
    sides: tuple[str, str]
    pairs: list[Pair]
    vocabulary: Vocabulary
    rules: tuple[BlankRule, ...]
    unpaired: tuple[str, ...]

    def unknown_labels(self, tallies: Sequence[Tally]) -> tuple[str, ...]:
        """The species that are labelled or were seen on a picture whose map has no such class."""
        unknown = set()
        for pair, tally in zip(self.pairs, tallies, strict=True):
            scores = tally.everything.species
            labelled = {name for name, score in scores.items() if score.recall is not None}
            labelled |= {name for box in tally.boxes for name in box.seen}
            unknown |= labelled - {
                name for code, name in enumerate(pair.classes) if code in pair.judged.recoding
            }
        return tuple(sorted(unknown))


def read_inputs(first: Any, second: Any, species: Any, other_flight: bool, options: dict[str, Any]) -> Inputs:
    """`first` is maps or labels, and `second` labels. `options` are those of `read_labels`."""
    if second is None:
        if not (isinstance(first, str | os.PathLike) and is_flight_sheet(Path(first))):
            raise UsageError("Give the labels to compare with. Only a sheet of flights can stand alone.")
        if not _DEFAULT_MAPS.is_dir():
            raise ImageError(
                f"There is no folder {_DEFAULT_MAPS}. Map the flights, or name their maps' folder first."
            )
        first, second = _DEFAULT_MAPS, first
    options = options | {"species": read_species(species)}

    if _holds_maps(first):
        maps = find_maps(first)
        subjects = [mapped_subject(each) for each in maps]
        classes, rules = [each.classes for each in maps], tuple[BlankRule, ...]()
        for key in "gsd_cm", "full_scale":
            if len(as_mapped := {each.source_options.get(key) for each in maps}) == 1:
                options[key] = options[key] or as_mapped.pop()
        if len(dates := {each.date for each in maps}) == 1 and not other_flight:
            options["date"] = options["date"] or dates.pop()
    elif _is_forages_map(second):
        raise UsageError(f"{_named(second)} is a map and {_named(first)} is not. Give the map first.")
    else:
        own = read_labels(first, **options)
        subjects, classes, rules = labelled_subjects(own), [own.classes], own.rules
    _offer_image(subjects, options)
    if isinstance(second, np.ndarray):
        options["class_names"] = classes[0]
    names = _telling_names(subjects)
    labels = read_labels(second, grids={name: subject.grid for subject, name in names.items()}, **options)
    paired, unpaired = pair_up(subjects, labels, other_flight)
    unpaired += [
        f"{subject.file} has no labels to compare with." for subject in subjects if subject not in paired
    ]
    if unpaired:
        log.warning("%s%s", unpaired[0], f" ({len(unpaired) - 1:,} more are left out.)" * (len(unpaired) > 1))

    species_names = (name for each in [*classes, labels.classes] for name in each[1:])
    vocabulary = Vocabulary(species_names, options["species"])
    file_names = distinct_names([names[subject] for subject in paired])
    pairs = []
    for name, (subject, pieces) in zip(file_names, paired.items(), strict=True):
        sides = _judged(subject, vocabulary), Drawn(tuple(pieces), vocabulary.recoding(labels.classes))
        pairs.append(Pair(name, subject.grid, vocabulary.classes, *sides, subject.find_photo))
    return Inputs((_named(first), _named(second)), pairs, vocabulary, rules + labels.rules, tuple(unpaired))


def _holds_maps(source: Any) -> bool:
    """A folder with neither maps nor labels counts as maps, since that is what the user will have meant."""
    if isinstance(source, list | tuple):
        return any(map(_holds_maps, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch | DatasetReaderBase)
    path = Path(source)
    if path.is_dir() and not _is_forages_map(path):
        return not any(file.suffix.lower() in {".json", ".xml", *VECTOR_SUFFIXES} for file in path.rglob("*"))
    return path.is_dir() or path.suffix.lower() in PICTURE_SUFFIXES


def _is_forages_map(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(map(_is_forages_map, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch)
    return Path(source).name.endswith(SPECIES_SUFFIX) or any(Path(source).rglob(f"[!.]*{SPECIES_SUFFIX}"))


def _offer_image(subjects: list[Subject], options: dict[str, Any]) -> None:
    """Chips don't bring their mosaic, so where it has moved, the user's picture stands in for it."""
    image = options["image"]
    if image is not None and not (isinstance(image, str | os.PathLike) and Path(image).is_dir()):
        picture = PictureFinder({key: options[key] for key in ("bands", "gsd_cm", "full_scale")}).open(image)
        options["image"] = picture
        for subject in subjects:
            if subject.fingerprint == picture.fingerprint:
                subject.stand_in = picture


def _judged(subject: Subject, vocabulary: Vocabulary) -> Mapped | Drawn:
    if subject.species_map:
        return Mapped(subject.species_map, vocabulary.recoding(subject.species_map.classes))
    return Drawn(
        tuple(subject.pieces), vocabulary.recoding(subject.pieces[0].labels.classes), on_imagery_only=True
    )


def _telling_names(subjects: list[Subject]) -> dict[Subject, str]:
    """Namesakes get their folders too, so that labels never take one for another."""
    folders = subfolders([Path(subject.file) for subject in subjects])
    return {
        each: "-".join([*folder.parts, each.name]) for each, folder in zip(subjects, folders, strict=True)
    }


def _named(source: Any) -> str:
    if isinstance(source, list | tuple | MapBatch):
        return _named(source[0]) + f" and {len(source) - 1:,} more" * (len(source) > 1)
    if isinstance(source, LabelSet):
        return source[0].source
    if isinstance(source, SpeciesMap | DatasetReaderBase):
        return str(source.path if isinstance(source, SpeciesMap) else source.name)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"


Answer = TypeVar("Answer")
Work = Callable[[int, Runner[Any], int, Advance], Answer]
"""Is given a pair's index, a runner for its blocks, the threads that it may use, and its progress."""


def compare(
    maps: Any,
    labels: Any = None,
    output: str | os.PathLike[str] | None = "comparison",
    *,
    image: PictureLike | None = None,
    unlabelled: str | None = None,
    class_field: str | None = None,
    extent: Any = None,
    species: Any = None,
    site: str | None = None,
    date: str | dt.date | None = None,
    other_flight: bool = False,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    overlays: bool = True,
    overwrite: bool = False,
    threads: int | None = None,
) -> Comparison | Agreement:
    """Score maps against labels pixel by pixel, or measure how well two sets of labels agree.

    Parameters
    ----------
    maps
        A species map (a path, an open dataset or a `SpeciesMap`), a folder or a list of them. Or the first
        labeller's labels. Or, alone, a sheet of flights whose maps are in ``./maps``.
    labels
        Anything that `read_labels` takes. Each labelled picture is paired with the map of that picture, and
        chips with the map of their mosaic. An array holds the map's own codes.
    output
        The folder for tables and overlays, or None to write nothing.
    image
        The picture that the labels were drawn on, where they or the map don't lead to it.
    unlabelled, class_field, extent, species, site, date, bands, gsd_cm, full_scale
        As for `read_labels`. The species table applies to the map's names too, and the date is by default
        the maps' own.
    other_flight
        Use labels of another date, site or picture, as long as they lie on the same grid.
    overlays
        Whether to draw overlays, which takes longer than scoring.
    overwrite
        Replace other inputs' results of the same names, rather than writing to a subfolder.
    threads
        Default: the CPUs given to this job.

    Returns
    -------
    Comparison or Agreement
        The second for two sets of labels.

    Raises
    ------
    LabelError
        If the labels belong to none of the maps, or to another flight, or no labelled pixel has data.
    """
    threads = thread_count(threads)
    options = {"image": image, "unlabelled": unlabelled, "class_field": class_field, "extent": extent}
    options |= {"site": site, "date": date, "bands": bands, "gsd_cm": gsd_cm, "full_scale": full_scale}
    inputs = read_inputs(maps, labels, species, other_flight, options)
    report = _score(inputs, threads, surveyed=extent is not None)
    return report if output is None else _save(report, inputs, threads, Path(output), overlays, overwrite)


def _over(pairs: Sequence[Pair], description: str, threads: int, work: Work[Answer]) -> list[Answer]:
    """Work on several small pairs at once, or else on several blocks of one."""
    with (
        progress(description, sum(pair.block_pixels for pair in pairs)) as advance,
        thread_pool(threads) as pool,
    ):
        if len(pairs) > 1 and all(pair.block_pixels <= SMALL_PX for pair in pairs):
            return list(pool.map(lambda index: work(index, run_here, 1, advance), range(len(pairs))))
        shared = partial(run_on, pool, lambda: threads)
        return [work(index, shared, threads, advance) for index in range(len(pairs))]


def _score(inputs: Inputs, threads: int, surveyed: bool) -> Comparison | Agreement:
    def tally(pairs: Sequence[Pair], description: str) -> list[Tally]:
        def work(index: int, run: Runner, _: int, advance: Advance) -> Tally:
            return count_pair(pairs[index], inputs.vocabulary, run, advance)

        return _over(pairs, description, threads, work)

    tallies = tuple(tally(inputs.pairs, "Scoring"))
    if all(each.is_empty for each in tallies):
        raise LabelError(
            f"{inputs.sides[1]} labels no pixel for which {inputs.sides[0]} has data. "
            "Check that both are of the same part of the picture."
        )
    common = inputs.sides, tallies, inputs.rules, inputs.unpaired, ()
    swapped = [
        replace(pair, judged=pair.truth, truth=pair.judged)
        for pair in inputs.pairs
        if isinstance(pair.judged, Drawn)
    ]
    if not swapped:
        return Comparison(*common, inputs.unknown_labels(tallies), surveyed)
    first_plants = (plant for each in tally(swapped, "Scoring the other way") for plant in each.plants)
    return Agreement(*common, tuple(first_plants))


def _save(
    report: Comparison | Agreement,
    inputs: Inputs,
    threads: int,
    output: Path,
    overlays: bool,
    overwrite: bool,
) -> Comparison | Agreement:
    first, second = (safe_name(Path(side).absolute().stem.removesuffix(".species")) for side in report.sides)
    name = inputs.pairs[0].name if len(inputs.pairs) == 1 else second
    sheets = {f"{name}.{kind}.csv": table for kind, table in report.sheets().items() if table.rows}
    pairs = inputs.pairs if overlays else []
    drawings = [
        Overlays(pair, tally, report.wording) for pair, tally in zip(pairs, report.tallies, strict=False)
    ]
    picture = f"{name}.confusion.png"
    names = [*sheets, picture, *(file for each in drawings for file in each.files), name + RECORD_SUFFIX]

    claim = Claim(names, report.tallies)
    folder = claim.choose_folder(output, f"{first}-vs-{second}", overwrite)
    report = replace(report, files=tuple(folder / name for name in names))
    with claim.writing(folder, report.to_dict()) as paths:
        for file, table in sheets.items():
            write_sheet(paths[file], table.columns, table.rows)
        paths[picture].write_bytes(report.confusion_png())
        if drawings:
            _over(
                pairs, "Drawing overlays", threads, lambda index, *means: drawings[index].write(paths, *means)
            )
    return report
