"""`forage.compare`: read both sides, pair them, count, and write."""

import datetime as dt
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.classes import MAX_SPECIES, ClassList
from forage.errors import ImageError, LabelError, UsageError
from forage.evaluation.agreement import Agreement
from forage.evaluation.bloom_sheet import write_bloom_sheet
from forage.evaluation.leakage import TrainingIndex
from forage.evaluation.overlays import Overlays
from forage.evaluation.pairing import LabelSide, MapSide, Pair, Side, labelled_sides, pair_up
from forage.evaluation.report import Comparison
from forage.evaluation.tally import Tally, count_pair
from forage.labels.folders import holds_labels
from forage.labels.label_set import BlankRule, LabelSet
from forage.labels.read_labels import read_label_set
from forage.labels.sources import LabelOptions
from forage.mapping.batch import MapBatch
from forage.mapping.map_files import SPECIES_SUFFIX
from forage.mapping.species_map import SpeciesMap, find_maps
from forage.outputs import ResultFolder, distinct_names, safe_name, subfolders
from forage.parallel import SMALL_PX, Runner, run_here, run_on, thread_count, thread_pool
from forage.progress import Advance, progress
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.reader import Bands, PictureLike, PictureOptions
from forage.tables.schemas import is_flight_sheet, read_species
from forage.tables.sheet import write_sheet

log = logging.getLogger(__name__)

_DEFAULT_MAPS = Path("maps")
_RECORD_SUFFIX = ".comparison.json"

T = TypeVar("T")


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
    """Score maps against labels, or measure how well two sets of labels agree.

    Parameters
    ----------
    maps
        A species map (a path, an open dataset or a `SpeciesMap`), a folder or a list of them. Or the first
        labeller's labels. Or, alone, a sheet of flights whose maps are in ``./maps``.
    labels
        Anything that `read_labels` takes. Outlines score pixels, and points and boxes score counts.
        Each labelled picture is paired with the map of that picture, and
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
    options = LabelOptions(
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        extent=extent,
        species=read_species(species),
        site=site,
        date=date,
        picture=PictureOptions(bands, gsd_cm, full_scale),
    )
    maps, labels = _both_sources(maps, labels)
    sides, first_labels, options = _read_first(maps, options, other_flight)
    names = _telling_names(sides)
    reference = _read_reference(labels, names, options)
    label_sets = [*first_labels, reference]
    pairs, unpaired = _pair(names, label_sets, options, other_flight)
    report = _score(
        pairs,
        threads,
        sides=(_named(maps), _named(labels)),
        rules=tuple(rule for each in label_sets for rule in each.rules),
        unpaired=unpaired,
        surveyed=extent is not None,
    )
    return report if output is None else _write(report, pairs, Path(output), overlays, overwrite, threads)


def _both_sources(first: Any, second: Any) -> tuple[Any, Any]:
    if second is None:
        if not (isinstance(first, str | os.PathLike) and is_flight_sheet(Path(first))):
            raise UsageError("Give the labels to compare with. Only a sheet of flights can stand alone.")
        if not _DEFAULT_MAPS.is_dir():
            raise ImageError(
                f"There is no folder {_DEFAULT_MAPS}. Map the flights, or name their maps' folder first."
            )
        return _DEFAULT_MAPS, first
    if not _holds_maps(first) and _is_species_map(second):
        raise UsageError(f"{_named(second)} is a map and {_named(first)} is not. Give the map first.")
    return first, second


def _read_first(
    source: Any, options: LabelOptions, other_flight: bool
) -> tuple[Sequence[Side], list[LabelSet], LabelOptions]:
    """The side of each picture, the first labeller's labels if that is one, and how to read the other's."""
    if not _holds_maps(source):
        options = replace(options, image=options.given_picture() or options.image)
        labels = read_label_set(source, options, all_splits=True)
        return labelled_sides(labels, options.given_picture()), [labels], options

    maps = find_maps(source)
    as_mapped = {
        name: getattr(options.picture, name) or _common(getattr(each.picture_options, name) for each in maps)
        for name in ("gsd_cm", "full_scale")
    }
    options = replace(options, picture=replace(options.picture, **as_mapped))
    given = options.given_picture()
    date = options.date or (None if other_flight else _common(each.date for each in maps))
    options = replace(options, image=given or options.image, date=date)
    return [MapSide.of(each, given) for each in maps], [], options


def _read_reference(source: Any, names: dict[Side, str], options: LabelOptions) -> LabelSet:
    if isinstance(source, np.ndarray):
        options = replace(options, class_names=next(iter(names)).classes)
    grids = {name: side.picture.grid for side, name in names.items()}
    return read_label_set(source, options, grids=grids, all_splits=True)


def _pair(
    names: dict[Side, str], label_sets: list[LabelSet], options: LabelOptions, other_flight: bool
) -> tuple[list[Pair], tuple[str, ...]]:
    reference = label_sets[-1]
    paired, unpaired = pair_up(list(names), reference, other_flight)
    if unpaired:
        more = f" ({len(unpaired) - 1:,} more are left out.)" if len(unpaired) > 1 else ""
        log.warning("%s%s", unpaired[0], more)
    species = chain(*(side.classes[1:] for side in names), reference.classes[1:])
    classes = ClassList(species, options.species.resolve)
    if len(classes.species) > MAX_SPECIES:
        raise LabelError(
            f"The two sides name {len(classes.species)} species between them, over the limit of "
            f"{MAX_SPECIES}. Match their names with a --species table."
        )
    file_names = distinct_names([names[side] for side in paired])
    marked = frozenset(name for labels in label_sets for name in _chiefly_marked(labels))
    pairs = [
        Pair(name, classes, *sides, marked) for name, sides in zip(file_names, paired.items(), strict=True)
    ]
    return pairs, tuple(unpaired)


def _chiefly_marked(labels: LabelSet) -> list[str]:
    """A stray click among outlines costs only its own picture's pixel scores."""
    outlined = {plant.code for each in labels for plant in each.plants} if labels.marked else set()
    return [labels.classes[code] for code in {*labels.counted, *(labels.marked - outlined)}]


def _score(
    pairs: list[Pair],
    threads: int,
    *,
    sides: tuple[str, str],
    rules: tuple[BlankRule, ...],
    unpaired: tuple[str, ...],
    surveyed: bool,
) -> Comparison | Agreement:
    tallies = _count(pairs, "Scoring", threads)
    if all(tally.is_empty for tally in tallies):
        raise LabelError(
            f"{sides[1]} labels no pixel for which {sides[0]} has data. "
            "Check that both are of the same part of the picture."
        )
    swapped = [
        replace(pair, predicted=pair.reference, reference=pair.predicted)
        for pair in pairs
        if isinstance(pair.predicted, LabelSide)
    ]
    if not swapped:
        return Comparison(sides, tallies, rules, unpaired, surveyed=surveyed)
    return Agreement(
        sides, tallies, rules, unpaired, swapped=_count(swapped, "Scoring the other way", threads)
    )


def _count(pairs: Sequence[Pair], description: str, threads: int) -> tuple[Tally, ...]:
    indexes: dict[str | None, TrainingIndex] = {}  # A batch's maps share their model, and so one index.

    def work(pair: Pair, run: Runner[Any], _: int, advance: Advance) -> Tally:
        found = pair.predicted.species_map if isinstance(pair.predicted, MapSide) else None
        key = found.tags.get("FOOTPRINTS") if found else None
        if key not in indexes:
            indexes[key] = TrainingIndex(found.footprints if found else ())
        return count_pair(pair, indexes[key], run, advance)

    return tuple(_for_each(pairs, work, description, threads))


def _write(
    report: Comparison | Agreement,
    pairs: list[Pair],
    output: Path,
    overlays: bool,
    overwrite: bool,
    threads: int,
) -> Comparison | Agreement:
    first, second = (safe_name(Path(side).absolute().stem.removesuffix(".species")) for side in report.sides)
    name = pairs[0].name if len(pairs) == 1 else second
    sheets = {f"{name}.{kind}.csv": table for kind, table in report.sheets().items() if table.rows}
    blooms = [f"{name}.blooms.csv"] if any(tally.blooms for tally in report.tallies) else []
    figures = [f"{name}.confusion.png"] if report.confusion.pixels else []
    drawings = {
        pair.name: Overlays(pair, tally, report.wording, in_batch=len(pairs) > 1)
        for pair, tally in zip(pairs, report.tallies, strict=True)
        if overlays
    }
    names = [*sheets, *blooms, *figures, *(file for drawing in drawings.values() for file in drawing.files)]

    inputs = {
        "maps": [Path(file) for pair in pairs for file in pair.predicted.files],
        "labels": [Path(file) for pair in pairs for file in pair.reference.files],
    }
    wanted = ResultFolder(output, name + _RECORD_SUFFIX, inputs, overwrite)
    folder = _free_folder(wanted, f"{first}-vs-{second}", names)
    report = replace(report, files=tuple(folder.path / name for name in [*names, folder.record_name]))
    with folder.writing(names, report.to_dict()) as paths:
        for file, table in sheets.items():
            write_sheet(paths[file], table.columns, table.rows)
        for file in blooms:
            write_bloom_sheet(paths[file], report.tallies, report.wording.blooms)
        for figure in figures:
            paths[figure].write_bytes(report.confusion_png())

        def draw(pair: Pair, run: Runner[Any], threads: int, advance: Advance) -> None:
            drawings[pair.name].write(paths, run, threads, advance)

        if overlays:
            _for_each(pairs, draw, "Drawing overlays", threads)
    return report


def _free_folder(wanted: ResultFolder, subfolder: str, names: Sequence[str]) -> ResultFolder:
    """`wanted` or, if other results there have these names, the first `subfolder` in which none has."""
    candidates = chain(["", subfolder], (f"{subfolder}-{number}" for number in count(2)))
    folders = (replace(wanted, path=wanted.path / each) for each in candidates)
    return next(folder for folder in folders if folder.is_free(names))


def _for_each(
    pairs: Sequence[Pair],
    work: Callable[[Pair, Runner[Any], int, Advance], T],
    description: str,
    threads: int,
) -> list[T]:
    """Work on several small pairs at once, or else on several blocks of one.

    `work` is given a pair, a runner for its blocks, the threads that it may use, and its progress.
    """
    pixels = [pair.block_pixels for pair in pairs]
    with progress(description, sum(pixels)) as advance, thread_pool(threads) as pool:
        if len(pairs) > 1 and max(pixels) <= SMALL_PX:
            return list(pool.map(lambda pair: work(pair, run_here, 1, advance), pairs))
        run = partial(run_on, pool, lambda: threads)
        return [work(pair, run, threads, advance) for pair in pairs]


def _holds_maps(source: Any) -> bool:
    """A folder with neither maps nor labels counts as maps, since that is what the user will have meant."""
    if isinstance(source, list | tuple):
        return any(map(_holds_maps, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch | DatasetReaderBase)
    path = Path(source)
    if path.is_dir():
        return _is_species_map(path) or not holds_labels(path)
    return path.suffix.lower() in PICTURE_SUFFIXES


def _is_species_map(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return any(map(_is_species_map, source))
    if not isinstance(source, str | os.PathLike):
        return isinstance(source, SpeciesMap | MapBatch)
    return Path(source).name.endswith(SPECIES_SUFFIX) or any(Path(source).rglob(f"[!.]*{SPECIES_SUFFIX}"))


def _common(values: Iterable[T]) -> T | None:
    """The value that all share, if they do."""
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _telling_names(sides: Sequence[Side]) -> dict[Side, str]:
    """Namesakes get their folders too, so that labels never take one for another."""
    folders = subfolders([Path(side.files[0]) for side in sides])
    return {
        side: "-".join([*folder.parts, side.picture.name])
        for side, folder in zip(sides, folders, strict=True)
    }


def _named(source: Any) -> str:
    if isinstance(source, list | tuple | MapBatch):
        return _named(source[0]) + (f" and {len(source) - 1:,} more" if len(source) > 1 else "")
    if isinstance(source, LabelSet):
        return source[0].source
    if isinstance(source, SpeciesMap):
        return str(source.path)
    if isinstance(source, DatasetReaderBase):
        return str(source.name)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else f"the {type(source).__name__}"
