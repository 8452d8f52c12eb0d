"""The JSON of the LabelMe app, in every version, and of X-AnyLabeling."""

import base64
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from forage.classes import means_ground
from forage.errors import ImageError, LabelError
from forage.imagery import Picture, open_picture
from forage.imagery.likeness import shows_the_same
from forage.labels.chip import CHECKED_FLAG, COMPLETE_FLAG
from forage.labels.formats import drawn
from forage.labels.labels import Labels
from forage.labels.pairing import Pairing, picture_name
from forage.labels.regions import Bitmap, Region, disc, drawing
from forage.labels.shapes import Shape
from forage.sheets import local_path
from forage.sheets.values import as_text

_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_FEWEST_POINTS = dict.fromkeys(_POLYGONS, 3) | {
    "rectangle": 2, "circle": 2, "line": 2, "linestrip": 2, "point": 1, "points": 1, "mask": 1,
}  # fmt: skip


def is_labelme(document: object) -> bool:
    return isinstance(document, dict) and ("shapes" in document or "imagePath" in document)


def is_draft(document: dict[str, Any]) -> bool:
    return _flag(document, CHECKED_FLAG) is False


def read_labelme_json(path: Path, document: dict[str, Any], pairing: Pairing) -> Labels:
    entries = document.get("shapes")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LabelError(f"{path} has no list of shapes. Open it in LabelMe and save it again.")
    counts = (entry.get("points") for entry in entries)
    drawn.check_amount(path, [len(points) if isinstance(points, list) else 0 for points in counts])
    shapes = [shape for number, entry in enumerate(entries, 1) for shape in _shapes(path, number, entry)]

    written = str(document.get("imagePath") or "")
    name = picture_name(written) or path.stem
    size = drawn.stated_size(document.get("imageWidth"), document.get("imageHeight"))
    named = local_path(written or name, path.parent)
    labels = pairing.by_name(name, [named, path.parent / named.name, path.with_suffix("")])
    if document.get("imageData") and not (pairing.sole and pairing.image):
        opener = open_picture if labels and labels.chip else pairing.open
        embedded = _embedded(path, document["imageData"], name, opener)
        # The file is preferred where it is the same picture, for its georeferencing.
        if not (labels and labels.picture and _is_copy(embedded, labels.picture, shapes)):
            labels = pairing.on(embedded)
    labels = labels or pairing.for_stray(path, name) or drawn.without_picture(path, name, size, shapes)
    return replace(drawn.drawn_on(labels, path, size, shapes), complete=bool(_flag(document, COMPLETE_FLAG)))


def _flag(document: dict[str, Any], name: str) -> bool | None:
    flags = document.get("flags")
    ticks = (
        [tick for flag, tick in flags.items() if flag.strip().lower() == name]
        if isinstance(flags, dict)
        else []
    )
    return str(ticks[0]).lower() in ("true", "1") if ticks else None


def _shapes(path: Path, number: int, entry: dict[str, Any]) -> Iterator[Shape]:
    name = as_text(entry["label"]) if type(entry.get("label")) in (str, int, float) else ""
    group = None if entry.get("group_id") in (None, "") else str(entry["group_id"])
    try:
        if not name:
            raise ValueError("it has no label")
        regions = _regions(entry)
    except ValueError as cause:
        raise LabelError(f"{path}, shape {number}: {cause}. Mend or delete it in LabelMe.") from None
    if not regions:
        drawn.leave_out(f"{path}, shape {number} ({name})")
    return (Shape(name, region, str(path), number, group) for region in regions)


def _regions(entry: dict[str, Any]) -> list[Region]:
    kind = str(entry.get("shape_type") or "polygon").strip().lower()
    if kind not in _FEWEST_POINTS:
        raise ValueError(f"its type {kind!r} marks no pixels")
    points = drawn.as_points(entry.get("points"))
    if len(points) < _FEWEST_POINTS[kind]:
        return []
    if kind in _POLYGONS:
        return [drawing("polygon", points)]
    if kind == "rectangle":
        return [drawing("rectangle", np.array([points.min(0), points.max(0)]))]
    if kind == "circle":
        return [disc(points[0], math.dist(points[0], points[1]))]
    if kind in ("line", "linestrip"):
        return [drawing("line", points)]
    if kind == "mask":
        left, top = map(round, points[0].tolist())
        return [Bitmap.of(drawn.decode_mask(_from_base64(entry.get("mask"), "its mask")), left, top)]
    return [disc(point) for point in points]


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
    plants = [shape.region.box.window for shape in shapes if not means_ground(shape.name)]
    whole = original.grid.whole
    return embedded.grid.whole == whole and shows_the_same(embedded, original, whole, plants)
