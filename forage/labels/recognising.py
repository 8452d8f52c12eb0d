"""Telling what kind of labels a source holds from the source itself."""

import logging
import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from forage.errors import LabelError, UsageError
from forage.imagery import PICTURE_SUFFIXES
from forage.labels.chip import CHECKED_FLAG, Chip
from forage.labels.formats import marked_plants, transects
from forage.labels.formats.class_raster import is_class_raster, read_class_array, read_class_raster
from forage.labels.formats.crops import read_crop
from forage.labels.formats.gis import read_gis
from forage.labels.formats.labelme_json import is_draft, is_labelme, read_labelme_json
from forage.labels.formats.labelme_xml import read_labelme_xml
from forage.labels.pairing import files_in, pictures_in
from forage.labels.sources import Kind, Options, Source
from forage.sheets import SHEET_SUFFIXES, VECTOR_SUFFIXES, read_json, read_sheet, read_vectors, read_xml
from forage.sheets.vectors import split_layer

log = logging.getLogger(__name__)

_FOLDER_DEPTH = 4
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "images"}
_WHAT_TO_GIVE = (
    "Give LabelMe JSON or XML, a GIS layer, a class raster, a sheet, or a folder of crops for each species."
)


def read_source(source: Any, options: Options) -> Source:
    """Read a path, an array of class numbers, a GeoDataFrame or a DataFrame."""
    if isinstance(source, np.ndarray):
        labels = read_class_array(source, options)
        return Source(labels.file, Kind.GIS, [labels])
    if hasattr(source, "active_geometry_name"):
        return Source(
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
        return Source(name, Kind.GIS, read_gis(str(path), read_vectors(source), options))
    if suffix in SHEET_SUFFIXES:
        return _read_table(path, options)
    if suffix in PICTURE_SUFFIXES:
        return Source(name, Kind.GIS, [read_class_raster(path, options, alone=True)])
    raise LabelError(f"{path} holds no labels that forage knows. {_WHAT_TO_GIVE}")


def _is_geojson(path: Path) -> bool:
    document = read_json(path, LabelError)
    return isinstance(document, dict) and ("features" in document or "geometry" in document)


def _read_table(table: Any, options: Options) -> Source:
    if transects.is_transect_sheet(read_sheet(table, transects.COLUMNS, header_only=True)):
        sheet = read_sheet(table, transects.COLUMNS, required=["species"])
        return Source(sheet.name, Kind.TRANSECTS, transects.read_transects(sheet, options))
    sheet = read_sheet(table, marked_plants.COLUMNS, required=["species"])
    return Source(sheet.name, Kind.MARKED, marked_plants.read_marked_plants(sheet, options))


def _read_drawn(name: str, files: list[Path], options: Options) -> Source | None:
    """The LabelMe files among `files`, if there are any."""
    source = Source(name, Kind.DRAWN, [])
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


def _read_folder(folder: Path, options: Options) -> Source:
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
            return Source(name, Kind.GIS, read_gis(str(layers[0]), read_vectors(layers[0]), options))
    return _read_pictures(folder, _with_suffix(chain(*levels), PICTURE_SUFFIXES), options)


def _read_pictures(folder: Path, pictures: list[Path], options: Options) -> Source:
    """A folder without label files may hold class rasters, or crops in a folder for each class."""
    if pictures and Chip.of(pictures[0]):
        raise LabelError(f"{folder} has chips, but none is labelled yet. Outline their flowers in LabelMe.")
    rasters = [path for path in pictures if not path.stem.endswith(".species") and is_class_raster(path)]
    # One grey picture among many crops is a bad crop, not a mask.
    if rasters and (pictures_in(folder) or 2 * len(rasters) >= len(pictures)):
        masks = [read_class_raster(path, options, alone=False) for path in rasters]
        return Source(str(folder), Kind.GIS, masks)
    classes = {path: path.relative_to(folder).parts[0] for path in pictures if path.parent != folder}
    if not classes:
        raise LabelError(f"{folder} holds no labels. {_WHAT_TO_GIVE}")
    if split := next((name for name in classes.values() if name.lower() in _SPLITS), None):
        raise LabelError(f"{folder / split} is not a species. Give the folder that has one folder a species.")
    return Source(str(folder), Kind.CROPS, [read_crop(path, name, options) for path, name in classes.items()])


def _with_suffix(paths: Iterable[Path], suffixes: Container[str]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def _levels(folder: Path) -> Iterator[list[Path]]:
    """The files in a folder, then those one folder down, and so on."""
    folders = [folder]
    for _ in range(_FOLDER_DEPTH):
        entries = [path for parent in folders for path in files_in(parent)]
        yield [path for path in entries if path.is_file()]
        folders = [path for path in entries if path.is_dir()]
