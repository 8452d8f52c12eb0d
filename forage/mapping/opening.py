"""Opening species maps, forage's own or any other."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from rasterio.enums import ColorInterp
from rasterio.io import DatasetReaderBase

from forage.classes import class_colours
from forage.errors import ImageError, UsageError
from forage.imagery import (
    Grid,
    open_raster,
)
from forage.mapping.files import SPECIES_SUFFIX, MapFiles
from forage.mapping.species_map import SpeciesMap
from forage.outputs import read_record

MapLike: TypeAlias = str | os.PathLike[str] | DatasetReaderBase | SpeciesMap


def open_map(source: MapLike) -> SpeciesMap:
    """Open a species map.

    Parameters
    ----------
    source
        A ``.species.tif``, as a path or an open dataset, or any one-band raster of bytes with a
        ``CLASS_NAMES`` tag: a JSON list of names by code, ground first. A folder may stand for its only map.

    Raises
    ------
    ImageError
        If the file is missing, damaged or no species map.
    """
    if isinstance(source, SpeciesMap):
        return source
    path = Path(source.name if isinstance(source, DatasetReaderBase) else source)
    if path.is_dir():
        first, *others = find_maps(path)
        if others:
            raise ImageError(f"{path} holds {1 + len(others)} maps. Name one, such as {first.path}.")
        return first
    with open_raster(path) as dataset:
        tags = dataset.tags()
        classes = _class_names(tags.get("CLASS_NAMES", ""))
        if len(classes) < 2 or dataset.dtypes != ("uint8",):
            raise ImageError(
                f"{path} is not a species map, which has one band of bytes and a CLASS_NAMES tag that "
                f"names ground and some species. Give the {SPECIES_SUFFIX} file that `forage map` writes."
            )
        colours = class_colours(classes)
        if dataset.colorinterp[0] == ColorInterp.palette:
            table = dataset.colormap(1)
            colours = tuple(table.get(code, colour)[:3] for code, colour in enumerate(colours))
        return SpeciesMap(path, Grid.of(dataset), classes, colours, tags, _summary_of(path))


def find_maps(sources: MapLike | Iterable[MapLike]) -> list[SpeciesMap]:
    """Open maps, and every map in or under folders, each once."""
    maps: list[SpeciesMap] = []
    for source in [sources] if isinstance(sources, str) or not isinstance(sources, Iterable) else sources:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            if not (paths := sorted(Path(source).rglob(f"[!.]*{SPECIES_SUFFIX}"))):
                raise ImageError(f"{source} holds no {SPECIES_SUFFIX} file. Run `forage map` first.")
            maps += map(open_map, paths)
        else:
            maps.append(open_map(source))
    if not maps:
        raise UsageError("No maps were given.")
    return list({found.path.resolve(): found for found in maps}.values())


def _summary_of(path: Path) -> dict[str, Any]:
    """Without its areas if the raster is newer, since a GIS may have edited that."""
    file = MapFiles.beside(path).summary
    if (summary := read_record(file)) and file.stat().st_mtime < path.stat().st_mtime:
        summary.pop("classes", None)
    return summary


def _class_names(tag: str) -> tuple[str, ...]:
    try:
        names = json.loads(tag)
    except ValueError:
        return ()
    return tuple(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else ()
