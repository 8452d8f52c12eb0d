"""LabelMe: the JSON of the app and of X-AnyLabeling, and the XML of MIT's web tool and of CVAT."""

import base64
import io
import logging
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.windows import Window

from forage.classes import means_ground
from forage.errors import ImageError, LabelError
from forage.geo.grid import Grid, bounds_of, overlap, spanning
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG, Labels
from forage.labels.find_picture import PictureFinder, picture_name
from forage.labels.shapes import Bitmap, Mask, Region, Shape, disc, drawing
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.raster.datasets import open_raster
from forage.raster.identity import shows_the_same
from forage.raster.photos import orientation_of
from forage.raster.picture import Picture
from forage.raster.reader import open_picture
from forage.safe_read import MAX_SHAPES, check_size, local_path
from forage.tables.parse import as_text

log = logging.getLogger(__name__)


MAX_COORDINATE_PX = 1_000_000
MAX_MASK_PX = 150_000_000
MAX_SHAPE_VERTICES = 200_000
MAX_COVERED_WITHOUT_PICTURE_PX = 500_000_000

_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_FEWEST_POINTS = {
    **dict.fromkeys(_POLYGONS, 3),
    **dict.fromkeys(("rectangle", "circle", "line", "linestrip"), 2),
    **dict.fromkeys(("point", "points", "mask"), 1),
}

Size = tuple[int, int]
"""Width and height."""


def check_amount(path: Path, vertices: Sequence[int]) -> None:
    """Refuse a file whose shapes, each with so many `vertices`, are past the limits."""
    for found, limit, what in (
        (len(vertices), MAX_SHAPES, "shapes"),
        (max(vertices, default=0), MAX_SHAPE_VERTICES, "vertices in one shape"),
    ):
        if found > limit:
            raise LabelError(
                f"{path} has {found:,} {what}, over the limit of {limit:,}. Simplify or split it."
            )


def as_points(pairs: object) -> NDArray[np.float64]:
    """(n, 2) coordinates. Raises ValueError, saying what is wrong."""
    try:
        points = np.array(pairs, np.float64)
    except (OverflowError, TypeError, ValueError):
        raise ValueError("its points are not pairs of numbers") from None
    if points.size and points.shape[1:] != (2,):
        raise ValueError("its points are not pairs of numbers")
    if not (np.abs(points) <= MAX_COORDINATE_PX).all():
        raise ValueError(f"a coordinate is missing, or beyond the limit of {MAX_COORDINATE_PX:,} pixels")
    return points.reshape(-1, 2)


def leave_out(shape: str) -> None:
    log.warning("%s has too few points to cover anything, and is left out.", shape)


def decode_mask(png: bytes) -> Mask:
    """The pixels that a PNG marks. Raises ValueError, saying what is wrong."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            if image.width * image.height > MAX_MASK_PX:
                raise Image.DecompressionBombError
            if image.mode in ("RGBA", "LA") and (alpha := np.asarray(image.getchannel("A"))).min() < 255:
                # The web tool's masks are translucent, with soft edges: the outline is at half strength.
                return alpha > alpha.max() // 2
            values = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
            return (values if values.ndim == 2 else values.max(axis=2)) != 0
    except Image.DecompressionBombError:
        raise ValueError(f"its mask is over the limit of {MAX_MASK_PX:,} pixels") from None
    except (OSError, SyntaxError):
        raise ValueError("its mask is not a readable PNG") from None


def stated_size(width: object, height: object) -> Size | None:
    try:
        size = int(float(str(width))), int(float(str(height)))
    except (OverflowError, ValueError):
        return None
    return size if 0 < min(size) <= max(size) <= MAX_COORDINATE_PX else None


def without_picture(file: str | Path, name: str, size: Size | None, shapes: Iterable[Shape]) -> Labels:
    """Empty labels for a picture that isn't at hand: of the stated size, or else holding `shapes`."""
    windows = [shape.region.window for shape in shapes]
    size = size or bounds_of(spanning([Window(0, 0, 1, 1), *windows]))[2:]
    whole = Window(0, 0, *size)
    covered = sum(part.width * part.height for window in windows if (part := overlap(window, whole)))
    # No picture vouches for the size here, and one mistyped number can make it hours of work.
    if max(size) > MAX_COORDINATE_PX or min(covered, math.prod(size)) > MAX_COVERED_WITHOUT_PICTURE_PX:
        raise LabelError(
            f"{file}: its picture {name!r} was not found, and shapes over {size[0]:,} x {size[1]:,} pixels "
            "are beyond the limit without one. Check the coordinates, or give the picture with --image."
        )
    return Labels(name, Grid(*size))


def drawn_on(labels: Labels, path: Path, size: Size | None, shapes: Sequence[Shape]) -> Labels:
    """Put `shapes` on a picture, having checked that it has the size and pose in which they were drawn."""
    if labels.picture and labels.picture.path and labels.grid.is_georeferenced:
        with open_raster(labels.picture.path) as dataset:
            if orientation_of(dataset):
                raise LabelError(
                    f"{labels.picture} has an orientation tag, which labelling tools obey and its "
                    f"georeferencing doesn't, so {path} would lie on the wrong pixels. Remove the "
                    "georeferencing, or remove the tag and label it again."
                )
    if size and size != (labels.grid.width, labels.grid.height):
        raise LabelError(
            f"{path} was drawn on a picture of {size[0]} x {size[1]} pixels, but "
            f"{labels.picture or labels.name} "
            f"is {labels.grid.width} x {labels.grid.height}. "
            "Give the picture that was labelled, not resized or turned."
        )
    return replace(labels, file=str(path), shapes=tuple(shapes))


def _is_json(file: LabelFile) -> bool:
    return "shapes" in file.json or "imagePath" in file.json


def _read_json(file: LabelFile, context: Context) -> LabelSource:
    if _flag(file.json, CHECKED_FLAG) is False:
        return LabelSource(file.name, Kind.DRAWN, [], drafts=[str(file.path)])
    return LabelSource(file.name, Kind.DRAWN, [_json_labels(file.path, file.json, context.finder)])


JSON = Format((".json",), _read_json, _is_json)


def _json_labels(path: Path, document: dict[str, Any], finder: PictureFinder) -> Labels:
    entries = document.get("shapes")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LabelError(f"{path} has no list of shapes. Open it in LabelMe and save it again.")
    counts = (entry.get("points") for entry in entries)
    check_amount(path, [len(points) if isinstance(points, list) else 0 for points in counts])
    shapes = [shape for number, entry in enumerate(entries, 1) for shape in _shapes(path, number, entry)]

    written = str(document.get("imagePath") or "")
    name = picture_name(written) or path.stem
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    named = local_path(written or name, path.parent)
    labels = finder.by_name(name, [named, path.parent / named.name, path.with_suffix("")])
    if document.get("imageData") and not (finder.sole and finder.image):
        opener = open_picture if labels and labels.chip else finder.open
        embedded = _embedded(path, document["imageData"], name, opener)
        # The file is preferred where it is the same picture, for its georeferencing.
        if not (labels and labels.picture and _is_copy(embedded, labels.picture, shapes)):
            labels = finder.on(embedded)
    labels = labels or finder.for_stray(path, name) or without_picture(path, name, size, shapes)
    return replace(drawn_on(labels, path, size, shapes), complete=bool(_flag(document, COMPLETE_FLAG)))


def _flag(document: dict[str, Any], name: str) -> bool | None:
    flags = document.get("flags")
    ticks = (
        [tick for flag, tick in flags.items() if flag.strip().lower() == name]
        if isinstance(flags, dict)
        else []
    )
    return str(ticks[0]).lower() in ("true", "1") if ticks else None


def _shapes(path: Path, number: int, entry: dict[str, Any]) -> list[Shape]:
    try:
        shapes = shapes_of(entry, str(path), number)
    except ValueError as cause:
        raise LabelError(f"{path}, shape {number}: {cause}. Mend or delete it in LabelMe.") from None
    if not shapes:
        leave_out(f"{path}, shape {number} ({entry['label']})")
    return shapes


def regions_of(entry: dict[str, Any]) -> list[Region]:
    """The pixels that LabelMe shows for one of a file's shapes. Raises ValueError, saying what is wrong."""
    return [shape.region for shape in shapes_of(entry, "", 0)]


def shapes_of(entry: dict[str, Any], file: str, number: int) -> list[Shape]:
    """Empty if it has too few points. Raises ValueError, saying what is wrong."""
    name = as_text(entry["label"]) if type(entry.get("label")) in (str, int, float) else ""
    if not name:
        raise ValueError("it has no label")
    kind = str(entry.get("shape_type") or "polygon").strip().lower()
    if kind not in _FEWEST_POINTS:
        raise ValueError(f"its type {kind!r} marks no pixels")
    points = as_points(entry.get("points"))
    if len(points) < _FEWEST_POINTS[kind]:
        return []
    if kind in ("point", "points"):
        return [Shape.point(name, x, y, file, number) for x, y in points.tolist()]
    region = _region(kind, points, entry)
    if kind in _BOXES:
        return [Shape.box(name, points, file, number, region)]
    group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
    return [Shape(name, region, file, number, group)]


def _region(kind: str, points: NDArray[np.float64], entry: dict[str, Any]) -> Region:
    if kind in _POLYGONS:
        return drawing("polygon", points)
    if kind == "rectangle":
        return drawing("rectangle", np.array([points.min(0), points.max(0)]))
    if kind == "circle":
        return disc(points[0], math.dist(points[0], points[1]))
    if kind == "mask":
        left, top = map(round, points[0].tolist())
        return Bitmap.of(decode_mask(_from_base64(entry.get("mask"), "its mask")), left, top)
    return drawing("line", points)


def _from_base64(text: object, what: str) -> bytes:
    try:
        return base64.b64decode(str(text or "").rpartition(",")[2])
    except ValueError:
        raise ValueError(f"{what} is not valid base64") from None


def _embedded(path: Path, text: object, name: str, opener: Callable[[bytes], Picture]) -> Picture:
    try:
        return replace(opener(_from_base64(text, "its embedded picture")), name=name)
    except (ImageError, ValueError) as cause:
        raise LabelError(f"{path}: {cause}") from None


def _is_copy(embedded: Picture, original: Picture, shapes: list[Shape]) -> bool:
    plants = [shape.region.window for shape in shapes if not means_ground(shape.name)]
    whole = original.grid.whole
    return embedded.grid.whole == whole and shows_the_same(embedded, original, whole, plants)


def _read_xml(file: LabelFile, context: Context) -> LabelSource:
    return LabelSource(file.name, Kind.DRAWN, [_xml_labels(file.path, file.xml, context.finder)])


XML = Format((".xml",), _read_xml, lambda file: file.xml.tag == "annotation")


def _xml_labels(path: Path, root: Element, finder: PictureFinder) -> Labels:
    objects = root.findall("object")
    check_amount(path, [len(item.findall("polygon/pt")) for item in objects])
    size = stated_size(_text(root, "imagesize/ncols"), _text(root, "imagesize/nrows"))
    groups = _groups(objects)
    shapes = []
    for number, item in enumerate(objects, 1):
        if _text(item, "deleted").lower() in ("1", "true", "yes"):
            continue
        try:
            if not (name := _text(item, "name")):
                raise ValueError("it has no name")
            if item.find("segm") is None:
                shape = _outline(item, name, str(path), number)
            else:
                region, size = _mask(path, root, item, size)
                shape = Shape(name, region, str(path), number)
        except ValueError as cause:
            raise LabelError(f"{path}, object {number}: {cause}. Mend or delete it.") from None
        if shape:
            shapes.append(replace(shape, group=groups.get(_text(item, "id"))))
        else:
            leave_out(f"{path}, object {number} ({name})")

    written = _text(root, "filename")
    name = picture_name(written) or path.stem
    guesses = [*_places(path, root, "Images", written or name), path.with_suffix("")]
    labels = finder.by_name(name, guesses) or finder.for_stray(path, name)
    return drawn_on(labels or without_picture(path, name, size, shapes), path, size, shapes)


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _places(path: Path, root: Element, kind: str, written: str) -> list[Path]:
    """Where a file may lie: beside the XML, as CVAT puts it, or in the web tool's tree of collections."""
    name = local_path(written, Path()).name
    collection = local_path(_text(root, "folder").lstrip("/"), Path())
    top = next(
        (parent.parent for parent in path.absolute().parents if parent.name == "Annotations"), path.parent
    )
    return [path.parent / name, path.parent / kind / name, top / kind / collection / name, top / kind / name]


def _groups(objects: list[Element]) -> dict[str, str]:
    """For the id of each part, and of each whole that has parts, the id of the whole."""
    wholes = {_text(item, "id"): _text(item, "parts/ispartof") for item in objects}
    return {member: whole for part, whole in wholes.items() if part and whole for member in (part, whole)}


def _outline(item: Element, name: str, file: str, number: int) -> Shape | None:
    if item.find("polygon") is None:
        raise ValueError("it has neither a polygon nor a mask, so this isn't LabelMe XML")
    corners = item.findall("polygon/pt")
    points = as_points([[_text(corner, axis).replace(",", ".") for axis in "xy"] for corner in corners])
    if len(points) == 1:
        column, row = points[0].tolist()
        return Shape.point(name, column, row, file, number)
    if len(points) < 3:
        return None
    if turn := re.search(r"\brotation=(-?\d+\.?\d*)", _text(item, "attributes")):
        points = _turned(points, math.radians(float(turn[1])))
    region = drawing("polygon", points)
    is_box = _text(item, "type") == "bounding_box"
    return Shape.box(name, points, file, number, region) if is_box else Shape(name, region, file, number)


def _turned(points: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """CVAT stores a turned box upright, with its clockwise angle as an attribute."""
    if not angle or len(points) != 4:
        return points
    centre = points.mean(0)
    cos, sin = math.cos(angle), math.sin(angle)
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def _mask(path: Path, root: Element, item: Element, size: Size | None) -> tuple[Bitmap, Size]:
    """An object's mask, and the size of the picture, which every mask has."""
    places = _places(path, root, "Masks", _text(item, "segm/mask"))
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise ValueError(f"its mask {places[0].name!r} is neither beside the XML nor in a Masks folder")
    check_size(found, LabelError)
    mask = decode_mask(found.read_bytes())
    height, width = mask.shape
    if size and size != (width, height):
        raise ValueError(f"its mask is {width} x {height} pixels, but the picture is {size[0]} x {size[1]}")
    return Bitmap.of(mask), (width, height)
