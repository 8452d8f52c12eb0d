"""`read_labels`: any sources, into one set."""

import datetime as dt
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rasterio.io import DatasetReaderBase

from forage.classes import GROUND_NAME, class_colours
from forage.errors import LabelError, UsageError
from forage.imagery import Bands, Grid, PictureLike
from forage.labels.blanks import BlankRule, Extent, settle_blanks
from forage.labels.flights import read_flight_labels
from forage.labels.labels import Labels
from forage.labels.labelset import LabelSet
from forage.labels.names import Names
from forage.labels.pairing import Pairing
from forage.labels.recognising import read_source
from forage.labels.regions import Box
from forage.labels.sources import Options, Source
from forage.sheets import is_flight_sheet, parse_date, read_species, read_vectors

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
    pairing = Pairing(opening, grids=grids or {}, sole=len(listed) == 1)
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


def _read_all(listed: list[Any], options: Options) -> Iterator[Source]:
    for item in listed:
        if is_flight_sheet(item):
            yield from read_flight_labels(item, options)
        else:
            yield read_source(item, options)


def _settled(
    sources: list[Source], names: Names, unlabelled: str | None, extent: Any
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
