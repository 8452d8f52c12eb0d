"""The JSON of LabelMe and of X-AnyLabeling."""

import base64
import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.errors import LabelError
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG, MODEL_LABELLED, PARTIAL_FLAG, Labels
from forage.labels.find_picture import PictureFinder, picture_name
from forage.labels.formats.drawn import (
    as_points,
    check_amount,
    decode_mask,
    drawn_on,
    faults_of,
    leave_out,
    plant_windows,
    stated_size,
    without_picture,
)
from forage.labels.shapes import Bitmap, Region, Shape, disc, drawing
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.tables.parse import as_text

_BOXES = ("rectangle", "oriented_rectangle", "rotation")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")
_FEWEST_POINTS = {
    **dict.fromkeys(_POLYGONS, 3),
    **dict.fromkeys(("rectangle", "circle", "line", "linestrip"), 2),
    **dict.fromkeys(("point", "points", "mask"), 1),
}
_X_ANYLABELING_KEYS = {"difficult", "attributes", "kie_linking"}


def _is_json(file: LabelFile) -> bool:
    return "shapes" in file.json or "imagePath" in file.json


def is_draft(document: dict[str, Any]) -> bool:
    """Whether its flag is unticked. X-AnyLabeling has a tick of its own, which counts too."""
    return _flag(document, CHECKED_FLAG) is False and document.get("checked") is not True


def _read(file: LabelFile, context: Context) -> LabelSource:
    if is_draft(file.json):
        return LabelSource(file.name, Kind.DRAWN, [], drafts=[str(file.path)])
    return LabelSource(file.name, Kind.DRAWN, [read_labelme(file, context.finder)])


JSON = Format((".json",), _read, _is_json)


def read_labelme(file: LabelFile, finder: PictureFinder) -> Labels:
    """A file's labels, whether or not it is a draft."""
    path, document = file.path, file.json
    entries = document.get("shapes")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise LabelError(f"{path} has no list of shapes. Open it in LabelMe and save it again.")
    corners = (entry.get("points") for entry in entries)
    check_amount(path, [len(points) if isinstance(points, list) else 0 for points in corners])
    shapes = []
    for number, entry in enumerate(entries, 1):
        with faults_of(f"{path}, shape {number}"):
            own = _shapes(entry, str(path), number)
        if not own:
            leave_out(f"{path}, shape {number} ({entry['label']})")
        shapes += own

    written = str(document.get("imagePath") or "")
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    if document.get("imageData"):
        with faults_of(str(path)):
            data = _from_base64(document["imageData"], "its embedded picture")
        labels = finder.for_embedded(path, written, data, plant_windows(shapes))
    else:
        found = finder.for_file(path, written, plants=plant_windows(shapes))
        labels = found or without_picture(path, picture_name(written) or path.stem, size, shapes)
    is_x_anylabeling = "checked" in document or any(_X_ANYLABELING_KEYS & set(entry) for entry in entries)
    ticks = [tick for tick in (_flag(document, COMPLETE_FLAG), document.get("checked")) if type(tick) is bool]
    return replace(
        drawn_on(labels, path, size, shapes, obeys_exif=not is_x_anylabeling),
        complete=bool(_flag(document, COMPLETE_FLAG)),
        finished=any(ticks) if ticks else None,
        partial=bool(_flag(document, PARTIAL_FLAG)),
        drafted=_flag(document, CHECKED_FLAG) is not None or any(map(_is_predicted, entries)),
    )


def regions_of(entry: dict[str, Any]) -> list[Region]:
    """The pixels that LabelMe shows for one of a file's shapes. Raises ValueError, saying what is wrong."""
    return [shape.region for shape in _shapes(entry, "", 0)]


def _flag(document: dict[str, Any], name: str) -> bool | None:
    flags = document.get("flags")
    named = flags.items() if isinstance(flags, dict) else ()
    ticks = [tick for flag, tick in named if flag.strip().lower() == name]
    return str(ticks[0]).lower() in ("true", "1") if ticks else None


def _is_predicted(entry: dict[str, Any]) -> bool:
    return entry.get("description") == MODEL_LABELLED or entry.get("score") is not None


def _shapes(entry: dict[str, Any], file: str, number: int) -> list[Shape]:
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
