"""`chips`: from mosaics to small pictures that LabelMe can open."""

import datetime as dt
import json
import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin
from rasterio.windows import Window

from forage.classes import GROUND
from forage.errors import ImageError, OutputError, UsageError
from forage.figures.error_maps import contact_sheet
from forage.figures.previews import encode_png
from forage.labelling.selection import Place, PlaceStatistics, measure, most_useful, places_in, sampled
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG, MODEL_LABELLED, PNG_KEY, Chip
from forage.labels.find_picture import some_of
from forage.labels.plants import MIN_PLANT_PX
from forage.labels.shapes import HOLE_NAME
from forage.mapping.batch import Images, Input, find_inputs
from forage.models.base import Blooms
from forage.models.model import Model, load_model
from forage.models.predict import predict_window
from forage.outputs import needed, replacing, replacing_all, safe_name
from forage.parallel import thread_count
from forage.progress import progress
from forage.raster.picture import Picture
from forage.raster.reader import Bands, PictureOptions
from forage.results import Part, Result, Table

log = logging.getLogger(__name__)

MIN_SIZE_PX = 64
MAX_SIZE_PX = 8192
MAX_PLACES = 2000
"""With more places than this, or than hold `_MOST_MEASURED_PX`, a random sample of them is measured."""
_MOST_MEASURED_PX = 2_100_000_000

# In a draft, every corner and every hole is something that a person may have to drag or delete.
_TOLERANCE_PX = 1.5
_MIN_HOLE_PX = 100

_THUMBNAIL_PX = 200
_THUMBNAILS_ACROSS = 5
_MOST_THUMBNAILS = 40


@dataclass(frozen=True)
class CutChip:
    """A chip's file and place. The rest is None unless a model chose it."""

    path: Path
    place: Chip
    uncertainty: float | None = None
    unfamiliar_share: float | None = None
    drafted_shapes: int | None = None

    def to_dict(self) -> dict[str, Any]:
        column, row, width, height = self.place.window.flatten()
        return {
            "path": str(self.path),
            "uncertainty": self.uncertainty,
            "unfamiliar_share": self.unfamiliar_share,
            "drafted_shapes": self.drafted_shapes,
            "mosaic": str(self.place.mosaic),
            "column": column,
            "row": row,
            "width": width,
            "height": height,
        }


@dataclass(frozen=True)
class Chips(Result):
    """New chips, the most useful first, and how many the folder already had of the same mosaics."""

    folder: Path
    chips: tuple[CutChip, ...]
    earlier: int = 0

    def describe(self) -> list[Part]:
        kept = f", beside the {self.earlier} already there" if self.earlier else ""
        heading = f"Chips cut into {self.folder}{kept}: {len(self.chips)}. The most useful come first."
        folder = shlex.quote(str(self.folder))
        label = f"  labelme {folder} --flags {COMPLETE_FLAG}"
        if self.chips[0].drafted_shapes is None:
            table = Table(["chip"], [[chip.path.name] for chip in self.chips])
            advice = (
                f"Outline or click every plant in bloom. Tick {COMPLETE_FLAG!r} on each chip that you finish."
                f"\n{label}\nThen either train on them or test a map with them, but never both:\n"
                f"  forage train {folder}\n  forage compare maps {folder}"
            )
        else:
            rows = [
                [chip.path.name, chip.uncertainty, chip.unfamiliar_share, chip.drafted_shapes]
                for chip in self.chips
            ]
            table = Table(["chip", "uncertainty", "unfamiliar share", "drafted shapes"], rows)
            advice = (
                f"A draft is used only once you have corrected it and ticked {CHECKED_FLAG!r}. Drafts are "
                f"for training, as they would flatter a test.\n{label}\n  forage train {folder} --overwrite"
            )
        return [heading, table, advice]

    def to_dict(self) -> dict[str, Any]:
        chips = [chip.to_dict() for chip in self.chips]
        return {"folder": str(self.folder), "earlier": self.earlier, "chips": chips}

    def illustration(self) -> bytes:
        thumbnails = [
            (f"column {chip.place.window.col_off}, row {chip.place.window.row_off}", _thumbnail(chip.path))
            for chip in self.chips[:_MOST_THUMBNAILS]
        ]
        return encode_png(contact_sheet(thumbnails, _THUMBNAILS_ACROSS))


def _thumbnail(path: Path) -> NDArray[np.uint8]:
    with Image.open(path) as picture:
        picture.thumbnail((_THUMBNAIL_PX, _THUMBNAIL_PX))
        return np.asarray(picture.convert("RGB"))


def chips(
    images: Images,
    model: str | os.PathLike[str] | Model | None = None,
    output: str | os.PathLike[str] = "chips",
    *,
    count: int = 20,
    size_px: int = 1024,
    seed: int = 0,
    threads: int | None = None,
    site: str | None = None,
    date: str | dt.date | None = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
) -> Chips:
    """Cut chips to label, each of which remembers its place in its mosaic.

    Running it again adds chips of other places. Nothing in `output` is ever changed.

    Parameters
    ----------
    images
        Mosaics, in any form that `map` takes.
    model
        Prefer places where this model is uncertain or that are unfamiliar to it, and draft their labels.
        Default: no model. Places are then chosen for their variety alone.
    output
        The folder for the chips.
    count
        How many to add, over all the mosaics.
    size_px
        The side of a chip, in the mosaic's pixels.
    seed
        Of the sample of places, where there are too many to look at all.
    threads, site, date, bands, gsd_cm, full_scale
        As for `map`.
    """
    if count < 1 or not MIN_SIZE_PX <= size_px <= MAX_SIZE_PX:
        raise UsageError(
            f"--count must be at least 1, and --size-px between {MIN_SIZE_PX} and {MAX_SIZE_PX} pixels."
        )
    folder = needed(output)
    threads = thread_count(threads)
    options = PictureOptions(bands, gsd_cm, full_scale)
    if model is not None:
        model = load_model(model)
        options = options.for_model(model.full_scale)
        log.info("Choosing and drafting with %s", model.path or "the model given")
    opened = [(options.open(each.source), each) for each in find_inputs(images, site, date)]
    # A copy of a mosaic has the same places.
    pictures = {picture.fingerprint: picture for picture, _ in opened}
    flights = {picture.fingerprint: flight for picture, flight in opened}

    earlier = [chip for chip in map(Chip.of, folder.rglob("*.png")) if chip and chip.fingerprint in pictures]
    places = _places(list(pictures.values()), size_px, earlier, model, folder)
    most_px = _MOST_MEASURED_PX / (model.predictor.relative_cost if model else 1)
    most = max(count, min(MAX_PLACES, int(most_px / size_px**2)))
    measured = measure(sampled(places, most, seed), model, threads)
    chosen = {place: measured[place] for place in most_useful(measured, count)}
    if not chosen:
        left = "has all been cut or trained on already" if measured else "has no place that is mostly imagery"
        raise ImageError(f"{some_of(pictures.values())} {left}. Give another mosaic, or a smaller --size-px.")
    if len(chosen) < count:
        text = "There is room for only %d of %d new chips. A smaller --size-px gives more."
        log.warning(text, len(chosen), count)
    return Chips(folder, _write(folder, chosen, flights, model), len(earlier))


def _places(
    pictures: Sequence[Picture], size_px: int, earlier: Sequence[Chip], model: Model | None, folder: Path
) -> list[Place]:
    # A label file keeps its place taken, even if its chip is gone.
    stems = {path.stem for path in folder.glob("*")}
    places = []
    for picture in pictures:
        cut = [chip.window for chip in earlier if chip.fingerprint == picture.fingerprint]
        places += [
            replace(place, taken=place.taken or chip_name(picture, place.window) in stems)
            for place in places_in(picture, size_px, cut, model)
        ]
    return places


def _write(
    folder: Path, chosen: Mapping[Place, PlaceStatistics], flights: Mapping[str, Input], model: Model | None
) -> tuple[CutChip, ...]:
    pngs = {place: folder / f"{chip_name(place.picture, place.window)}.png" for place in chosen}
    suffixes = (".json", ".png") if model else (".png",)
    paths = [png.with_suffix(suffix) for png in pngs.values() for suffix in suffixes]
    cut = []
    with replacing_all(paths) as temporaries, progress("Cutting chips", len(chosen)) as advance:
        temporary = dict(zip(paths, temporaries, strict=True))
        for place, statistics in chosen.items():
            png = pngs[place]
            flight = flights[place.picture.fingerprint]
            chip = Chip.cut_from(place.picture, place.window, flight.site, flight.date)
            _write_png(temporary[png], place.picture, chip, folder)
            drafted = None
            if model:
                document = _draft(model, place, png.name)
                temporary[png.with_suffix(".json")].write_text(json.dumps(document, indent=1))
                drafted = len(document["shapes"])
            cut.append(CutChip(png, chip, statistics.uncertainty, statistics.unfamiliar_share, drafted))
            advance(1)
        # Another run, or a person, may have been at work in the folder meanwhile.
        if arrived := next(filter(Path.exists, paths), None):
            raise OutputError(f"{arrived} appeared while chips were being cut. Run this again.")
    return tuple(cut)


def chip_name(picture: Picture, window: Window) -> str:
    """A chip's file name, without its suffix. The fingerprint tells apart mosaics of one name."""
    return f"{safe_name(picture.name)}-{picture.fingerprint[:6]}_x{window.col_off}_y{window.row_off}"


def cut_chip(
    picture: Picture, window: Window, folder: Path, *, site: str | None = None, date: str | None = None
) -> Path:
    """Cut one chip at a given place, unless the folder has it already, and give its PNG."""
    png = folder / f"{chip_name(picture, window)}.png"
    if not png.exists():
        with replacing(png) as temporary:
            _write_png(temporary, picture, Chip.cut_from(picture, window, site, date), folder)
    return png


def _write_png(path: Path, picture: Picture, chip: Chip, folder: Path) -> None:
    rgb, valid = picture.read(chip.window)
    bands = [*rgb] if valid.all() else [*rgb, valid.astype(np.uint8) * 255]
    record = PngImagePlugin.PngInfo()
    record.add_text(PNG_KEY, chip.to_text(folder))
    Image.fromarray(np.dstack(bands)).save(path, "PNG", pnginfo=record, compress_level=1)


def _draft(model: Model, place: Place, image_name: str) -> dict[str, Any]:
    """The model's guess, as a LabelMe document. Its unticked flag keeps it out of training and scoring."""
    prediction = predict_window(model.predictor, place.picture, place.window, gsd_m=model.gsd_m)
    blooms = prediction.blooms.shifted(-place.window.col_off, -place.window.row_off)
    return {
        "version": "5.0.1",
        "flags": {CHECKED_FLAG: False, COMPLETE_FLAG: True},
        "shapes": draft_shapes(prediction.species, blooms, model.classes, model.predictor.counted),
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": place.window.height,
        "imageWidth": place.window.width,
    }


def draft_shapes(
    species: NDArray[np.uint8], blooms: Blooms, classes: tuple[str, ...], counted: Sequence[int]
) -> list[dict[str, Any]]:
    """A prediction in a chip's pixels as LabelMe shapes: points for the `counted` codes, or else outlines."""
    stands = np.where(np.isin(species, counted), GROUND, species).astype(np.uint8)
    places = np.column_stack([blooms.columns, blooms.rows]).round(2).tolist()
    points = [
        _drafted(classes[code], "point", [place]) for code, place in zip(blooms.codes, places, strict=True)
    ]
    return [*outlines(stands, classes), *points]


def outlines(species: NDArray[np.uint8], classes: tuple[str, ...]) -> list[dict[str, Any]]:
    """LabelMe polygons, the largest first, so that holes and what grows in them cover what is round them."""
    rings = []
    for code, name in enumerate(classes[1:], 1):
        contours, family = cv2.findContours(
            (species == code).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        for index, contour in enumerate(contours):
            is_hole = family[0, index, 3] >= 0
            # A contour runs through the centres of the outermost pixels.
            area = cv2.contourArea(contour)
            pixels = area + cv2.arcLength(contour, closed=True) / 2 + 1
            corners = cv2.approxPolyDP(contour, _TOLERANCE_PX, closed=True)[:, 0]
            if pixels >= (_MIN_HOLE_PX if is_hole else MIN_PLANT_PX) and len(corners) >= 3:
                rings.append((area, HOLE_NAME if is_hole else name, corners.tolist()))
    return [
        _drafted(name, "polygon", corners) for _, name, corners in sorted(rings, key=lambda ring: -ring[0])
    ]


def _drafted(name: str, shape_type: str, points: list[list[float]]) -> dict[str, Any]:
    return {
        "label": name,
        "points": points,
        "group_id": None,
        "description": MODEL_LABELLED,
        "shape_type": shape_type,
        "flags": {},
    }
