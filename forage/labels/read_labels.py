"""`read_labels`: any sources, into one set."""

import datetime as dt
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.io import DatasetReaderBase

from forage.classes import GROUND_NAME, class_colours, means_ground
from forage.errors import LabelError, UsageError
from forage.geo.grid import Grid, overlap
from forage.geo.vectors import read_vectors
from forage.labels.annotations import CHECKED_FLAG, RULE_FILE, Chip, Labels
from forage.labels.find_picture import PictureFinder, some_of
from forage.labels.folders import (
    WHAT_TO_GIVE,
    announce_unread,
    one_rule,
    polygons_as_boxes,
    read_drawn,
    read_folder,
)
from forage.labels.formats import field_sheets, format_of, gis, images, labelme, yolo
from forage.labels.label_set import LabelSet, Names, settle_blanks
from forage.labels.marks import tidy_marks
from forage.labels.plants import with_hidden_plants_raised
from forage.labels.shapes import Shape
from forage.labels.sources import Context, Kind, LabelFile, LabelOptions, LabelSource
from forage.raster.picture import Picture
from forage.raster.reader import Bands, PictureLike, PictureOptions
from forage.tables.parse import parse_date
from forage.tables.schemas import Flight, is_flight_sheet, read_flights, read_species

log = logging.getLogger(__name__)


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
        One or several of: a LabelMe, COCO, YOLO, Pascal VOC or Cell Counter file, a GIS file or GeoDataFrame,
        a class raster or array, a sheet or DataFrame of marked plants or transects, a flight sheet, a folder
        of label files (less its validation and test splits), or a folder with one folder of crops for each
        species. A `LabelSet` is returned as it is.
    image
        The picture for labels that don't lead to their own, or a folder in which to look for pictures.
    unlabelled
        "ground" or "ignore". Default: decided for each source, and logged.
    class_field
        The field of a GIS layer that names the class.
    class_names
        The names of 0, 1, 2... in a class raster, an array or YOLO files.
    extent
        Polygons (a file or GeoDataFrame) inside which every flower was labelled.
    species
        A sheet or DataFrame of codes, aliases and colours.
    bands, gsd_cm, full_scale
        As for `map`.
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
    sources: Any, options: LabelOptions, *, grids: Mapping[str, Grid] | None = None, all_splits: bool = False
) -> LabelSet:
    """`read_labels`, with its options as one value.

    Parameters
    ----------
    grids
        The grid of each picture by its name, where labels are needed without the pictures.
    all_splits
        Whether a folder's validation and test splits are read too, as they may be for scoring.
    """
    if isinstance(sources, LabelSet):
        return sources
    listed = _listed(sources)
    context = replace(_context(options, grids, sole=len(listed) == 1), all_splits=all_splits)
    read = [source for item in listed for source in _read_item(item, context)]
    _refuse_nothing(read)
    announce_unread(read)
    for source in read:
        source.pictures = [_without_strays(labels) for labels in source.pictures]
    names = Names(read, context.species)
    names.point_out_doubts()
    labels = _assembled(read, names, context, options.unlabelled, options.extent)
    for rule in labels.rules:
        rule.announce()
    return replace(labels, pictures=tuple(map(_tidied, labels)))


class LabelFolder:
    """A folder of chips that is being edited. Reading it again is quiet, and costs only what has changed.

    It gives what `read_labels` would, or an empty set. Unchanged labels stay the same objects.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files: dict[Path, tuple[object, LabelSource | None]] = {}
        self._tidied: dict[object, Labels] = {}

    def read(self) -> LabelSet:
        context = _context(LabelOptions())
        sources = [read_folder(self.folder, context, self._read_file)] if self.folder.is_dir() else []
        labels = _assembled(sources, Names(sources, context.species), context)
        keys = [self._key(each) for each in labels]
        self._tidied = {
            key: self._tidied.get(key) or _tidied(each) for key, each in zip(keys, labels, strict=True)
        }
        return replace(labels, pictures=tuple(self._tidied.values()))

    def _read_file(self, path: Path, context: Context) -> LabelSource | None:
        status = path.stat()
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        if path not in self._files or self._files[path][0] != stamp:
            if source := read_drawn(path, context):
                source.pictures = [_without_strays(labels) for labels in source.pictures]
            self._files[path] = stamp, source
        return self._files[path][1]

    @staticmethod
    def _key(labels: Labels) -> object:
        """A file that was read again has a new picture and new regions."""
        regions = tuple(shape.region for shape in labels.shapes)
        return labels.file, id(labels.picture), regions, labels.classes, labels.complete


def read_chip(path: Path) -> Labels:
    """The labels of one LabelMe file by itself, even if it is a draft. Its blanks are as its flags say."""
    context = _context(LabelOptions())
    labels = labelme.read_labelme(LabelFile(path), context.finder)
    names = Names([LabelSource(str(path), Kind.DRAWN, [labels])], context.species)
    return _tidied(names.applied_to(labels))


def _assembled(
    sources: list[LabelSource],
    names: Names,
    context: Context,
    unlabelled: str | None = None,
    extent: Any = None,
) -> LabelSet:
    labelled = [source for source in sources if source.pictures]
    rules, pictures = settle_blanks(labelled, names, unlabelled, extent)
    classes = (GROUND_NAME, *names.species)
    return LabelSet(
        pictures=tuple(
            replace(
                labels,
                site=labels.site or context.site,
                date=labels.date or context.date or (labels.picture.date if labels.picture else None),
            )
            for labels in _merged(pictures)
        ),
        classes=classes,
        colours=class_colours(classes, context.species.colours),
        rules=rules,
        drafts=tuple(draft for source in sources for draft in source.drafts),
        rule=one_rule(sources),
    )


def _tidied(labels: Labels) -> Labels:
    return replace(labels, shapes=tuple(with_hidden_plants_raised(tidy_marks(labels.shapes), labels.grid)))


def _listed(sources: Any) -> list[Any]:
    is_one = (
        isinstance(sources, str | bytes) or hasattr(sources, "shape") or not isinstance(sources, Iterable)
    )
    listed = [sources] if is_one else list(sources)
    if not listed:
        raise UsageError("No labels were given.")
    return [source.name if isinstance(source, DatasetReaderBase) else source for source in listed]


def _context(options: LabelOptions, grids: Mapping[str, Grid] | None = None, sole: bool = False) -> Context:
    date = parse_date(options.date)
    finder = PictureFinder(
        options.picture, options.given_picture(), options.given_folder(), grids or {}, sole
    )
    species = read_species(options.species)
    return Context(finder, species, options.class_field, options.class_names, options.site, date)


def _read_item(item: Any, context: Context) -> list[LabelSource]:
    is_yolo = (
        isinstance(item, str | os.PathLike) and Path(item).is_file() and yolo.YOLO.accepts(LabelFile(item))
    )
    if not is_yolo and is_flight_sheet(item):
        return _read_flight_sheet(item, context)
    return [_read_source(item, context)]


def _read_source(source: Any, context: Context) -> LabelSource:
    """Read a path, an array of class numbers, a GeoDataFrame or a DataFrame."""
    if isinstance(source, np.ndarray):
        return images.read_class_array(source, context)
    if hasattr(source, "active_geometry_name"):
        return gis.read_layer("The GeoDataFrame", read_vectors(source), context)
    if hasattr(source, "columns"):
        return field_sheets.read_table(source, context)
    if not isinstance(source, str | os.PathLike):
        raise UsageError(f"A {type(source).__name__} is not a source of labels. {WHAT_TO_GIVE}")
    found = _read_path(LabelFile(source), context)
    if found.lost and found.pictures:
        text = "%s: the labels of pictures that weren't found are left out (%d): %s."
        log.warning(text, found.name, len(found.lost), some_of(found.lost))
    if found.drafts:
        text = "%s: drafts that nobody has checked are left out (%d). Correct each and tick its flag %r."
        log.warning(text, found.name, len(found.drafts), CHECKED_FLAG)
    return polygons_as_boxes(found) if found.kind is Kind.DRAWN else found


def _read_path(file: LabelFile, context: Context) -> LabelSource:
    path = file.path
    if not path.exists():
        raise LabelError(f"{path} doesn't exist. Check the path.")
    if path.is_dir() or file.suffix in yolo.SETTINGS_SUFFIXES:
        found = read_folder(path if path.is_dir() else path.parent, context)
    elif path.name == RULE_FILE and (rule := read_drawn(path, context)):
        return rule
    elif known := format_of(file):
        found = known.read(file, context)
    else:
        raise LabelError(f"{path} holds no labels that forage knows. {WHAT_TO_GIVE}")
    if found.pictures or found.drafts:
        return found
    if found.lost:
        raise LabelError(
            f"{path}: its picture {found.lost[0]!r} was not found, and YOLO labels can't be placed "
            "without it. Give the pictures' folder with --image."
        )
    if any(map(Chip.of, found.unread[:1])):
        raise LabelError(
            f"{path} has chips, but none is labelled yet. Label them with forage label or LabelMe."
        )
    unread = f", only {some_of(found.unread)}" if found.unread else ""
    raise LabelError(f"{path} holds no labels{unread}. {WHAT_TO_GIVE}")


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
        of_flight = replace(
            context, finder=finder, site=flight.site or context.site, date=flight.date or context.date
        )
        for path in flight.labels:
            source = same_for_all.get(path) or _read_source(path, of_flight)
            if _brings_its_pictures(source):
                same_for_all[path] = source
            own = _drawn_on(mosaic, source, f"{sheet} gives {path} to {flight.mosaic}")
            earlier = first_use.setdefault(path.resolve(), flight)
            if source.kind in (Kind.GIS, Kind.RASTER, Kind.CROPS) and earlier.date != flight.date:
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


def _refuse_nothing(sources: list[LabelSource]) -> None:
    if any(source.pictures for source in sources):
        return
    if drafts := [draft for source in sources for draft in source.drafts]:
        raise LabelError(
            f"{drafts[0]} and any other labels given are drafts that nobody has checked. "
            f"Correct them in LabelMe, and tick the flag {CHECKED_FLAG!r} on each."
        )
    raise LabelError(f"{sources[0].name} holds no labels. {WHAT_TO_GIVE}")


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
        text = "%s: %s cover no pixel of %s, and are left out. The first is number %d."
        log.warning(text, labels.file, share, where, min(missed))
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
                drafted=first.drafted or labels.drafted,
                site=first.site or labels.site,
                date=first.date or labels.date,
                group=first.group or labels.group,
            )
        merged[key] = labels
    return list(merged.values())
