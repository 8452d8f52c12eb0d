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

from forage.classes import GROUND_NAME, class_colours
from forage.errors import LabelError, UsageError
from forage.geo.grid import Grid
from forage.geo.vectors import VECTOR_SUFFIXES, read_vectors, split_layer
from forage.labels.annotations import CHECKED_FLAG, Chip, Labels
from forage.labels.find_picture import Kind, LabelSource, Options, PictureFinder, files_in, pictures_in
from forage.labels.formats import field_sheets
from forage.labels.formats.gis import read_gis
from forage.labels.formats.images import is_class_raster, read_class_array, read_class_raster, read_crop
from forage.labels.formats.labelme import is_draft, is_labelme, read_labelme_json, read_labelme_xml
from forage.labels.label_set import BlankRule, Extent, LabelSet, Names, settle_blanks
from forage.labels.shapes import Box
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.picture import Picture
from forage.raster.reader import Bands, PictureLike
from forage.safe_read import read_json, read_xml
from forage.tables.parse import parse_date
from forage.tables.schemas import Flight, is_flight_sheet, read_flights, read_species
from forage.tables.sheet import SHEET_SUFFIXES, read_sheet

log = logging.getLogger(__name__)


_FOLDER_DEPTH = 4
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "images"}
_WHAT_TO_GIVE = (
    "Give LabelMe JSON or XML, a GIS layer, a class raster, a sheet, or a folder of crops for each species."
)


def read_source(source: Any, options: Options) -> LabelSource:
    """Read a path, an array of class numbers, a GeoDataFrame or a DataFrame."""
    if isinstance(source, np.ndarray):
        labels = read_class_array(source, options)
        return LabelSource(labels.file, Kind.GIS, [labels])
    if hasattr(source, "active_geometry_name"):
        return LabelSource(
            "The GeoDataFrame", Kind.GIS, read_gis("The GeoDataFrame", read_vectors(source), options)
        )
    if hasattr(source, "columns"):
        return _read_table(source, options)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"A {type(source).__name__} is not a source of labels. {_WHAT_TO_GIVE}")
    path, _ = split_layer(source)
    if path.is_dir():
        return _read_folder(path, replace(options, pairing=replace(options.pairing, sole=False)))
    if not path.exists():
        raise LabelError(f"{path} doesn't exist. Check the path.")
    name, suffix = os.fspath(source), path.suffix.lower()
    if found := _read_drawn(name, [path], options):
        return found
    if suffix in VECTOR_SUFFIXES and (suffix != ".json" or _is_geojson(path)):
        return LabelSource(name, Kind.GIS, read_gis(str(path), read_vectors(source), options))
    if suffix in SHEET_SUFFIXES:
        return _read_table(path, options)
    if suffix in PICTURE_SUFFIXES:
        return LabelSource(name, Kind.GIS, [read_class_raster(path, options, alone=True)])
    raise LabelError(f"{path} holds no labels that forage knows. {_WHAT_TO_GIVE}")


def _is_geojson(path: Path) -> bool:
    document = read_json(path, LabelError)
    return isinstance(document, dict) and ("features" in document or "geometry" in document)


def _read_table(table: Any, options: Options) -> LabelSource:
    if field_sheets.is_transect_sheet(read_sheet(table, field_sheets.TRANSECT_COLUMNS, header_only=True)):
        sheet = read_sheet(table, field_sheets.TRANSECT_COLUMNS, required=["species"])
        return LabelSource(sheet.name, Kind.TRANSECTS, field_sheets.read_transects(sheet, options))
    sheet = read_sheet(table, field_sheets.MARKED_PLANT_COLUMNS, required=["species"])
    return LabelSource(sheet.name, Kind.MARKED, field_sheets.read_marked_plants(sheet, options))


def _read_drawn(name: str, files: list[Path], options: Options) -> LabelSource | None:
    """The LabelMe files among `files`, if there are any."""
    source = LabelSource(name, Kind.DRAWN, [])
    for path in files:
        if path.suffix.lower() == ".json" and is_labelme(document := read_json(path, LabelError)):
            if is_draft(document):
                source.drafts.append(str(path))
            else:
                source.pictures.append(read_labelme_json(path, document, options.pairing))
        elif path.suffix.lower() == ".xml" and (root := read_xml(path, LabelError)).tag == "annotation":
            source.pictures.append(read_labelme_xml(path, root, options.pairing))
    if source.drafts:
        log.warning(
            "%s: drafts that nobody has checked are left out (%d). "
            "Correct each in LabelMe and tick its flag %r.",
            name, len(source.drafts), CHECKED_FLAG,
        )  # fmt: skip
    return source if source.pictures or source.drafts else None


def _read_folder(folder: Path, options: Options) -> LabelSource:
    """The labels in a folder itself, or else in the shallowest folders under it that have any."""
    name, levels = str(folder), list(_levels(folder))
    for depth, files in enumerate(levels):
        layers = _with_suffix(files, set(VECTOR_SUFFIXES) - {".json"})
        if found := _read_drawn(name, files, options):
            deeper = _with_suffix(chain(*levels[depth + 1 :]), {".json"})
            if others := [*layers, *(path for path in deeper if not path.stem.endswith(".summary"))]:
                log.warning("%s is not read as part of %s. If it holds labels, name it too.", others[0], name)
            return found
        if len(layers) > 1:
            raise LabelError(f"{folder} has several GIS files, such as {layers[0]}. Name those with labels.")
        if layers:
            return LabelSource(name, Kind.GIS, read_gis(str(layers[0]), read_vectors(layers[0]), options))
    return _read_pictures(folder, _with_suffix(chain(*levels), PICTURE_SUFFIXES), options)


def _read_pictures(folder: Path, pictures: list[Path], options: Options) -> LabelSource:
    """A folder without label files may hold class rasters, or crops in a folder for each class."""
    if pictures and Chip.of(pictures[0]):
        raise LabelError(f"{folder} has chips, but none is labelled yet. Outline their flowers in LabelMe.")
    rasters = [path for path in pictures if not path.stem.endswith(".species") and is_class_raster(path)]
    # One grey picture among many crops is a bad crop, not a mask.
    if rasters and (pictures_in(folder) or 2 * len(rasters) >= len(pictures)):
        masks = [read_class_raster(path, options, alone=False) for path in rasters]
        return LabelSource(str(folder), Kind.GIS, masks)
    classes = {path: path.relative_to(folder).parts[0] for path in pictures if path.parent != folder}
    if not classes:
        raise LabelError(f"{folder} holds no labels. {_WHAT_TO_GIVE}")
    if split := next((name for name in classes.values() if name.lower() in _SPLITS), None):
        raise LabelError(f"{folder / split} is not a species. Give the folder that has one folder a species.")
    return LabelSource(
        str(folder), Kind.CROPS, [read_crop(path, name, options) for path, name in classes.items()]
    )


def _with_suffix(paths: Iterable[Path], suffixes: Container[str]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def _levels(folder: Path) -> Iterator[list[Path]]:
    """The files in a folder, then those one folder down, and so on."""
    folders = [folder]
    for _ in range(_FOLDER_DEPTH):
        entries = [path for parent in folders for path in files_in(parent)]
        yield [path for path in entries if path.is_file()]
        folders = [path for path in entries if path.is_dir()]


def read_flight_labels(table: Any, options: Options) -> list[LabelSource]:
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
        mosaic = options.pairing.open(flight.mosaic)
        pairing = replace(options.pairing, image=mosaic, folder=None, grids={}, sole=False)
        for path in flight.labels:
            told = replace(options, pairing=pairing, date=flight.date or options.date)
            source = same_for_all.get(path) or read_source(path, told)
            if source.kind is Kind.CROPS or (
                source.kind is Kind.DRAWN and all(labels.chip for labels in source.pictures)
            ):
                same_for_all[path] = source
            own = [
                labels for labels in source.pictures if source.kind is Kind.CROPS or _is_on(labels, mosaic)
            ]
            if source.pictures and not own:
                other = source.pictures[0]
                raise LabelError(
                    f"{sheet} gives {path} to {flight.mosaic}, but it was drawn on "
                    f"{other.chip.mosaic if other.chip else other.picture or other.name}. "
                    "Labels hold for one flight only: correct that row."
                )
            earlier = first_use.setdefault(path.resolve(), flight)
            if source.kind in (Kind.GIS, Kind.CROPS) and earlier.date != flight.date:
                dates = f"{earlier.date} and {flight.date}"
                log.warning("%s uses %s on both %s. Check that the same plants bloomed.", sheet, path, dates)
            whole = sources.setdefault(path.resolve(), replace(source, pictures=[]))
            whole.pictures += [_of_flight(labels, flight) for labels in own]
    return list(sources.values())


def _of_flight(labels: Labels, flight: Flight) -> Labels:
    site, date = flight.site or labels.site, flight.date or labels.date
    return replace(labels, site=site, date=date, group=flight.group)


def _is_on(labels: Labels, mosaic: Picture) -> bool:
    if labels.chip and labels.chip.fingerprint == mosaic.fingerprint:
        return True
    return labels.picture is not None and labels.picture.fingerprint == mosaic.fingerprint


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
    grids: Mapping[str, Grid] | None = None,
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
    grids
        The grid of each picture by its name, where labels are needed without the pictures.

    Raises
    ------
    LabelError, SheetError, ImageError
        If a source can't be read, misses its picture or is ambiguous.
    """
    if isinstance(sources, LabelSet):
        return sources
    if unlabelled not in (None, "ground", "ignore"):
        raise UsageError(f"unlabelled must be 'ground' or 'ignore', not {unlabelled!r}.")
    date = parse_date(date)
    listed = _listed(sources)
    opening = {"bands": bands, "gsd_cm": gsd_cm, "full_scale": full_scale}
    pairing = PictureFinder(opening, grids=grids or {}, sole=len(listed) == 1)
    if isinstance(image, str | os.PathLike) and Path(image).is_dir():
        pairing = replace(pairing, folder=Path(image))
    elif image is not None:
        pairing = replace(pairing, image=pairing.open(image))
    options = Options(pairing, read_species(species), class_field, class_names, date)

    read = list(_read_all(listed, options))
    drafts = tuple(draft for source in read for draft in source.drafts)
    if not (read := [source for source in read if source.pictures]):
        raise LabelError(
            f"{drafts[0]} and any other labels given are drafts that nobody has checked. "
            "Correct them in LabelMe, and tick the flag 'checked' on each."
        )
    for source in read:
        source.pictures = list(map(_on_picture, source.pictures))
    names = Names((labels for source in read for labels in source.pictures), options.species)
    rules, pictures = _settled(read, names, unlabelled, extent)
    pictures = [
        replace(labels, site=labels.site or site, date=labels.date or date) for labels in _merged(pictures)
    ]
    classes = (GROUND_NAME, *names.species)
    return LabelSet(tuple(pictures), classes, class_colours(classes, options.species.colours), rules, drafts)


def _listed(sources: Any) -> list[Any]:
    is_one = (
        isinstance(sources, str | bytes) or hasattr(sources, "shape") or not isinstance(sources, Iterable)
    )
    listed = [sources] if is_one else list(sources)
    if not listed:
        raise UsageError("No labels were given.")
    return [source.name if isinstance(source, DatasetReaderBase) else source for source in listed]


def _read_all(listed: list[Any], options: Options) -> Iterator[LabelSource]:
    for item in listed:
        if is_flight_sheet(item):
            yield from read_flight_labels(item, options)
        else:
            yield read_source(item, options)


def _settled(
    sources: list[LabelSource], names: Names, unlabelled: str | None, extent: Any
) -> tuple[tuple[BlankRule, ...], list[Labels]]:
    """Each source's rule for blanks, and all pictures with their names and blanks decided."""
    if extent is not None:
        extent = Extent(
            str(extent) if isinstance(extent, str | os.PathLike) else "given", read_vectors(extent)
        )
        if not any(extent.shapes_on(labels) for source in sources for labels in source.pictures):
            raise LabelError(f"The extent {extent.name} lies on none of the labelled mosaics. Check its CRS.")
    rules, pictures = [], []
    for source in sources:
        draws_ground = any(map(names.draws_ground, source.pictures))
        source.pictures = [
            replace(names.applied_to(labels), source=source.name) for labels in source.pictures
        ]
        drawn = {shape.name for labels in source.pictures for shape in labels.shapes}
        lacks = [name for name in names.species if name not in drawn]
        rule, settled = settle_blanks(source, draws_ground, lacks, unlabelled, extent)
        rules.append(rule)
        pictures += settled
    for rule in rules:
        log.info("%s", rule)
    return tuple(rules), pictures


def _on_picture(labels: Labels) -> Labels:
    """Without the shapes that miss the picture, which would otherwise make classes that have no pixels."""
    whole = Box.of(labels.grid.whole)
    numbers = {shape.number for shape in labels.shapes}
    shapes = tuple(shape for shape in labels.shapes if not (shape.region.box & whole).is_empty)
    landed = {shape.number for shape in shapes}
    where = f"{labels.picture or labels.name} ({whole.right} x {whole.bottom} pixels)"
    if numbers and not landed:
        raise LabelError(
            f"{labels.file}: none of its {len(numbers)} shapes covers a pixel of {where}. "
            "Check that this is the picture that was labelled, and the coordinates' order and CRS."
        )
    if missed := numbers - landed:
        share = f"{len(missed)} of {len(numbers)} shapes"
        log.warning("%s: %s cover no pixel of %s, first number %d.", labels.file, share, where, min(missed))
    return replace(labels, shapes=shapes)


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
