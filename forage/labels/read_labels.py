"""`read_labels`: any sources, into one set."""

import datetime as dt
import logging
import os
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.classes import GROUND_NAME, class_colours, means_ground
from forage.errors import LabelError, UsageError
from forage.geo.grid import Grid, overlap
from forage.geo.vectors import VECTOR_SUFFIXES, read_vectors
from forage.labels.annotations import CHECKED_FLAG, Labels
from forage.labels.find_picture import PictureFinder, files_in
from forage.labels.formats import DRAWN_FORMATS, field_sheets, format_of, gis, images
from forage.labels.label_set import LabelSet, Names, settle_blanks
from forage.labels.marks import tidy_marks
from forage.labels.shapes import Shape
from forage.labels.sources import Context, Kind, LabelFile, LabelOptions, LabelSource
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.picture import Picture
from forage.raster.reader import Bands, PictureLike, PictureOptions
from forage.tables.parse import parse_date
from forage.tables.schemas import Flight, is_flight_sheet, read_flights, read_species

log = logging.getLogger(__name__)

_FOLDER_DEPTH = 4
_WHAT_TO_GIVE = (
    "Give LabelMe JSON or XML, a GIS layer, a class raster, a sheet, or a folder of crops for each species."
)


def read_labels(
    sources: Any,
    *,
    image: PictureLike | None = None,
    unlabelled: str | None = None,
    class_field: str | None = None,
    class_names: Sequence[str] | None = None,
    extent: Any = None,
    species: Any = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    site: str | None = None,
    date: str | dt.date | None = None,
) -> LabelSet:
    """Read labels of any kinds into one set, with one `Labels` for each picture.

    Parameters
    ----------
    sources
        One or several of: LabelMe JSON or XML, a GIS file or GeoDataFrame, a class raster or array, a sheet
        or DataFrame of marked plants or transects, a flight sheet, a folder of label files, or a folder
        with one folder of crops for each species. A `LabelSet` is returned as it is.
    image
        The picture for labels that don't lead to their own, or a folder in which to look for pictures.
    unlabelled
        "ground" or "ignore". Default: decided for each source, and logged.
    class_field
        The field of a GIS layer that names the class.
    class_names
        The names of 0, 1, 2... in a class raster or array.
    extent
        Polygons (a file or GeoDataFrame) inside which every flower was labelled.
    species
        A sheet or DataFrame of codes, aliases and colours.
    bands, gsd_cm, full_scale
        As for `open_picture`.
    site, date
        For pictures that get none from a flight sheet or a chip.

    Raises
    ------
    LabelError, SheetError, ImageError
        If a source can't be read, misses its picture or is ambiguous.
    """
    options = LabelOptions(
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        class_names=class_names,
        extent=extent,
        species=species,
        site=site,
        date=date,
        picture=PictureOptions(bands, gsd_cm, full_scale),
    )
    return read_label_set(sources, options)


def read_label_set(
    sources: Any, options: LabelOptions, *, grids: Mapping[str, Grid] | None = None
) -> LabelSet:
    """`read_labels`, with its options as one value.

    Parameters
    ----------
    grids
        The grid of each picture by its name, where labels are needed without the pictures.
    """
    if isinstance(sources, LabelSet):
        return sources
    listed = _listed(sources)
    context = _context(options, grids or {}, sole=len(listed) == 1)
    read = [source for item in listed for source in _read_item(item, context)]
    drafts = tuple(draft for source in read for draft in source.drafts)
    read = _without_drafts(read)
    for source in read:
        source.pictures = [_without_strays(labels) for labels in source.pictures]
    names = Names((labels for source in read for labels in source.pictures), context.species)
    rules, pictures = settle_blanks(read, names, options.unlabelled, options.extent)
    pictures = [
        replace(
            labels,
            shapes=tuple(tidy_marks(labels.shapes)),
            site=labels.site or options.site,
            date=labels.date or context.date,
        )
        for labels in _merged(pictures)
    ]
    classes = (GROUND_NAME, *names.species)
    return LabelSet(tuple(pictures), classes, class_colours(classes, context.species.colours), rules, drafts)


def holds_labels(folder: Path) -> bool:
    """Whether a folder has, at any depth, a file that may be from a labelling tool or a GIS."""
    suffixes = {suffix for each in (*DRAWN_FORMATS, gis.LAYER) for suffix in each.suffixes}
    return any(path.suffix.lower() in suffixes for path in folder.rglob("*"))


def _listed(sources: Any) -> list[Any]:
    is_one = (
        isinstance(sources, str | bytes) or hasattr(sources, "shape") or not isinstance(sources, Iterable)
    )
    listed = [sources] if is_one else list(sources)
    if not listed:
        raise UsageError("No labels were given.")
    return [source.name if isinstance(source, DatasetReaderBase) else source for source in listed]


def _context(options: LabelOptions, grids: Mapping[str, Grid], sole: bool) -> Context:
    date = parse_date(options.date)
    finder = PictureFinder(
        options.picture, image=options.given_picture(), folder=options.given_folder(), grids=grids, sole=sole
    )
    return Context(finder, read_species(options.species), options.class_field, options.class_names, date)


def _read_item(item: Any, context: Context) -> list[LabelSource]:
    return _read_flight_sheet(item, context) if is_flight_sheet(item) else [_read_source(item, context)]


def _read_source(source: Any, context: Context) -> LabelSource:
    """Read a path, an array of class numbers, a GeoDataFrame or a DataFrame."""
    if isinstance(source, np.ndarray):
        return images.read_class_array(source, context)
    if hasattr(source, "active_geometry_name"):
        return gis.read_layer("The GeoDataFrame", read_vectors(source), context)
    if hasattr(source, "columns"):
        return field_sheets.read_table(source, context)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"A {type(source).__name__} is not a source of labels. {_WHAT_TO_GIVE}")
    file = LabelFile(source)
    if file.path.is_dir():
        found = _read_folder(file.path, replace(context, finder=replace(context.finder, sole=False)))
    elif not file.path.exists():
        raise LabelError(f"{file.path} doesn't exist. Check the path.")
    elif known := format_of(file):
        found = known.read(file, context)
    else:
        raise LabelError(f"{file.path} holds no labels that forage knows. {_WHAT_TO_GIVE}")
    if found.drafts:
        log.warning(
            "%s: drafts that nobody has checked are left out (%d). "
            "Correct each in LabelMe and tick its flag %r.",
            found.name,
            len(found.drafts),
            CHECKED_FLAG,
        )
    return found


def _read_folder(folder: Path, context: Context) -> LabelSource:
    """The labels in a folder itself, or else in the shallowest folders under it that have any."""
    levels = list(_levels(folder))
    for depth, paths in enumerate(levels):
        layers = _with_suffix(paths, set(VECTOR_SUFFIXES) - {".json"})
        drawn = [
            known.read(file, context)
            for file in map(LabelFile, paths)
            if (known := format_of(file, DRAWN_FORMATS))
        ]
        if drawn:
            deeper = _with_suffix(chain(*levels[depth + 1 :]), {".json"})
            if others := [*layers, *(path for path in deeper if not path.stem.endswith(".summary"))]:
                log.warning(
                    "%s is not read as part of %s. If it holds labels, name it too.", others[0], folder
                )
            pictures = [labels for source in drawn for labels in source.pictures]
            drafts = [draft for source in drawn for draft in source.drafts]
            return LabelSource(str(folder), Kind.DRAWN, pictures, drafts)
        if len(layers) > 1:
            raise LabelError(f"{folder} has several GIS files, such as {layers[0]}. Name those with labels.")
        if layers:
            return replace(gis.LAYER.read(LabelFile(layers[0]), context), name=str(folder))
    if found := images.read_pictures(folder, _with_suffix(chain(*levels), PICTURE_SUFFIXES), context):
        return found
    raise LabelError(f"{folder} holds no labels. {_WHAT_TO_GIVE}")


def _with_suffix(paths: Iterable[Path], suffixes: Container[str]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def _levels(folder: Path) -> Iterator[list[Path]]:
    """The files in a folder, then those one folder down, and so on."""
    folders = [folder]
    for _ in range(_FOLDER_DEPTH):
        entries = [path for parent in folders for path in files_in(parent)]
        yield [path for path in entries if path.is_file()]
        folders = [path for path in entries if path.is_dir()]


def _read_flight_sheet(table: Any, context: Context) -> list[LabelSource]:
    """One source for each file or folder in the labels column, however many flights it serves."""
    sheet = "The DataFrame" if hasattr(table, "columns") else table
    flights = [flight for flight in read_flights(table) if flight.labels]
    if not flights:
        raise LabelError(
            f"{sheet} lists no labels. Add a column 'labels' with each labelled flight's file or folder."
        )
    first_use: dict[Path, Flight] = {}
    sources: dict[Path, LabelSource] = {}
    same_for_all: dict[Path, LabelSource] = {}
    for flight in flights:
        mosaic = context.finder.open(flight.mosaic)
        finder = replace(context.finder, image=mosaic, folder=None, grids={}, sole=False)
        of_flight = replace(context, finder=finder, date=flight.date or context.date)
        for path in flight.labels:
            source = same_for_all.get(path) or _read_source(path, of_flight)
            if _brings_its_pictures(source):
                same_for_all[path] = source
            own = _drawn_on(mosaic, source, f"{sheet} gives {path} to {flight.mosaic}")
            earlier = first_use.setdefault(path.resolve(), flight)
            if source.kind in (Kind.GIS, Kind.CROPS) and earlier.date != flight.date:
                dates = f"{earlier.date} and {flight.date}"
                log.warning("%s uses %s on both %s. Check that the same plants bloomed.", sheet, path, dates)
            whole = sources.setdefault(path.resolve(), replace(source, pictures=[]))
            whole.pictures += [
                replace(
                    labels,
                    site=flight.site or labels.site,
                    date=flight.date or labels.date,
                    group=flight.group,
                )
                for labels in own
            ]
    return list(sources.values())


def _brings_its_pictures(source: LabelSource) -> bool:
    """Crops and chips read the same, whichever flight they are listed for."""
    return source.kind is Kind.CROPS or (
        source.kind is Kind.DRAWN and all(labels.chip for labels in source.pictures)
    )


def _drawn_on(mosaic: Picture, source: LabelSource, claim: str) -> list[Labels]:
    """Those of a source's pictures that are `mosaic`, or were cut from it."""
    if source.kind is Kind.CROPS:
        return source.pictures
    own = [
        labels
        for labels in source.pictures
        if any(each and each.fingerprint == mosaic.fingerprint for each in (labels.chip, labels.picture))
    ]
    if source.pictures and not own:
        other = source.pictures[0]
        place = other.chip.mosaic if other.chip else other.picture or other.name
        raise LabelError(
            f"{claim}, but it was drawn on {place}. Labels hold for one flight only: correct that row."
        )
    return own


def _without_drafts(sources: list[LabelSource]) -> list[LabelSource]:
    if labelled := [source for source in sources if source.pictures]:
        return labelled
    raise LabelError(
        f"{sources[0].drafts[0]} and any other labels given are drafts that nobody has checked. "
        f"Correct them in LabelMe, and tick the flag {CHECKED_FLAG!r} on each."
    )


def _without_strays(labels: Labels) -> Labels:
    """Without the shapes that miss the picture, which would otherwise make classes that have no pixels."""
    grid = labels.grid
    shapes = tuple(shape for shape in labels.shapes if _lands(shape, grid))
    numbers = {shape.number for shape in labels.shapes}
    missed = numbers - {shape.number for shape in shapes}
    where = f"{labels.picture or labels.name} ({grid.width} x {grid.height} pixels)"
    if numbers and not shapes:
        raise LabelError(
            f"{labels.file}: none of its {len(numbers)} shapes covers a pixel of {where}. "
            "Check that this is the picture that was labelled, and the coordinates' order and CRS."
        )
    if missed:
        share = f"{len(missed)} of {len(numbers)} shapes"
        log.warning("%s: %s cover no pixel of %s, first number %d.", labels.file, share, where, min(missed))
    return replace(labels, shapes=shapes)


def _lands(shape: Shape, grid: Grid) -> bool:
    if shape.mark and shape.mark.is_point and not means_ground(shape.name):
        return 0 <= shape.mark.column <= grid.width and 0 <= shape.mark.row <= grid.height
    return overlap(shape.region.window, grid.whole) is not None


def _merged(pictures: list[Labels]) -> list[Labels]:
    """One `Labels` a picture, so that no pixel is one source's flower and another's blank ground."""
    merged: dict[object, Labels] = {}
    for labels in pictures:
        path = labels.picture and labels.picture.path
        key = path.resolve() if path and not labels.cutout else id(labels.picture or labels.grid)
        if (first := merged.get(key)) is not None:
            labels = replace(
                first,
                shapes=first.shapes + labels.shapes,
                presence=first.presence + labels.presence,
                complete=first.complete or labels.complete,
                site=first.site or labels.site,
                date=first.date or labels.date,
                group=first.group or labels.group,
            )
        merged[key] = labels
    return list(merged.values())
