"""Polygons and points from a GIS."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import shapely

from forage.errors import LabelError
from forage.geo.vectors import VECTOR_SUFFIXES, read_vectors
from forage.labels.formats.field_sheets import DAYS_FROM_FLIGHT
from forage.labels.shapes import Area, Shape
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.tables.parse import AmbiguousDate, as_text, day_parser, is_missing
from forage.tables.schemas import (
    FLIGHT_DATE_HEADINGS,
    FLIGHT_HEADINGS,
    MOSAIC_HEADINGS,
    PICTURE_HEADINGS,
    SPECIES_HEADINGS,
    SURVEY_DATE_HEADINGS,
)
from forage.tables.sheet import heading_key

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

log = logging.getLogger(__name__)

_CLASS_HEADINGS = ("species", *SPECIES_HEADINGS, "label", "class name", "category", "type", "name")
_BOOKKEEPING = re.compile("(f|object|group)?id|notes?|comments?|date|mosaic|imagepath?|filename")


def _keys(headings: Iterable[str]) -> set[str]:
    """A Shapefile cuts the names of its fields to ten characters."""
    return {heading_key(name[:length]) for name in headings for length in (10, None)}


def _is_layer(file: LabelFile) -> bool:
    return file.suffix != ".json" or "features" in file.json or "geometry" in file.json


def _read_file(file: LabelFile, context: Context) -> LabelSource:
    return replace(read_layer(str(file.path), read_vectors(file.name), context), name=file.name)


LAYER = Format(VECTOR_SUFFIXES, _read_file, _is_layer)


def read_layer(file: str, features: "GeoDataFrame", context: Context) -> LabelSource:
    if features.empty:
        raise LabelError(f"{file} has no shapes. Save the layer's edits, and try again.")
    columns = {
        str(column): [
            "" if is_missing(text) else text for text in map(as_text, values.astype(object).fillna(""))
        ]
        for column, values in features.drop(columns="geometry").items()
    }
    class_field = _class_field(file, columns, context.class_field)
    names = columns[class_field]
    numbers = features.index.tolist()
    if not all(names):
        raise LabelError(
            f"{file}: {class_field!r} is empty in {names.count('')} of {len(names)} features, "
            f"first in feature {numbers[names.index('')]}. Fill it in, or write __ignore__."
        )
    if (is_line := shapely.get_dimensions(features.geometry.array) == 1).any():
        raise LabelError(
            f"{file}, feature {numbers[is_line.argmax()]} is a line. Draw plants as polygons or points."
        )

    def column(*headings: str) -> list[str]:
        keys = _keys(headings)
        matches = (texts for name, texts in columns.items() if heading_key(name) in keys and any(texts))
        return next(matches, [""] * len(names))

    groups = column("group id")
    if not any(mosaics := column(*MOSAIC_HEADINGS)):
        mosaics = context.finder.mosaics_among(file, column(*PICTURE_HEADINGS), column(*FLIGHT_HEADINGS))
    if not any(mosaics):
        _check_dates(file, set(column("date", *SURVEY_DATE_HEADINGS)), None)
        _check_dates(file, set(column(*FLIGHT_DATE_HEADINGS)), context.date)
    pictures = []
    for labels, name, rows in context.finder.for_rows(file, mosaics):
        if labels is None:
            raise LabelError(f"{file}: its mosaic {name!r} was not found. Name it with --image.")
        geometries = labels.in_pixels(np.asarray(features.geometry.array)[rows], features.crs, file)
        is_point = shapely.get_dimensions(geometries) == 0
        areas = Area.each(geometries)
        shapes = []
        for row, geometry, area, point in zip(rows, geometries, areas, is_point, strict=True):
            if point:
                points = shapely.get_coordinates(geometry).tolist()
                shapes += [Shape.point(names[row], x, y, file, numbers[row]) for x, y in points]
            else:
                shapes.append(Shape(names[row], area, file, numbers[row], groups[row] or None))
        pictures.append(replace(labels, file=file, shapes=tuple(shapes)))
    return LabelSource(file, Kind.GIS, pictures)


def _check_dates(file: str, written: set[str], flown: str | None) -> None:
    """Features aren't picked by date, as a sheet's rows are, since it may be the day that they were drawn."""
    parse_day = day_parser(written)
    dates = []
    unclear = {}
    for text in sorted(written):
        try:
            dates.append(parse_day(text))
        except AmbiguousDate as cause:
            unclear[cause.days] = f"{file}: the date {text!r} {cause}."
        except ValueError:
            continue
    for days, message in unclear.items():
        # Which day it is doesn't matter if it is the only one, and may be the flight's.
        if dates or len(unclear) > 1 or flown not in (None, *days):
            raise LabelError(message)
    if dates and (max(dates) - min(dates)).days > 2 * DAYS_FROM_FLIGHT:
        raise LabelError(
            f"{file} has features dated from {min(dates)} to {max(dates)}, but labels hold for one flight. "
            "Add a field 'mosaic' that names each one's."
        )
    if flown and dates and flown not in {date.isoformat() for date in dates}:
        raise LabelError(
            f"{file} gives the flight date {min(dates)}, but the mosaic was flown on {flown}. "
            "Labels hold for one flight only: correct whichever is wrong."
        )


def _class_field(file: str, columns: dict[str, list[str]], chosen: str | None) -> str:
    listed = ", ".join(columns) or "none"
    if chosen is not None:
        matches = [name for name in columns if heading_key(name) == heading_key(chosen)]
        if not matches:
            raise LabelError(
                f"{file} has no field {chosen!r}; its fields are: {listed}. Correct --class-field."
            )
        return chosen if chosen in matches else matches[0]
    filled = [
        name
        for name, texts in columns.items()
        if any(texts) and not _BOOKKEEPING.fullmatch(heading_key(name))
    ]
    worded = [name for name in filled if any(any(map(str.isalpha, text)) for text in columns[name])]
    likely = [name for name in filled if heading_key(name) in _keys(_CLASS_HEADINGS)]
    certain = [name for name in likely if heading_key(name) == "species"]
    candidates = certain or likely or (worded if len(worded) == len(filled) else [])
    if len(candidates) != 1:
        raise LabelError(
            f"{file}: it isn't clear which field names the class; its fields are: {listed}. "
            "Say which with --class-field."
        )
    log.info("%s: classes are read from the field %r.", file, candidates[0])
    return candidates[0]
