"""What each edit does to a chip's LabelMe document. Nothing here touches a file.

A click is a point and a polygon is a polygon. All else is a mask, which keeps its pixels exactly.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
import shapely
from pydantic import BaseModel, Field, model_validator
from rasterio.windows import Window

from forage.classes import GROUND, Codes, means_ground, means_ignore, name_key
from forage.errors import UsageError
from forage.geo.grid import overlap, within
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG, MODEL_LABELLED, PARTIAL_FLAG
from forage.labels.formats.labelme import regions_of
from forage.labels.shapes import HOLE_NAME, Area, Mask
from forage.models.base import Blooms

Document = dict[str, Any]
Entry = dict[str, Any]
"""One of a document's shapes."""

_Coordinate = Annotated[float, Field(gt=-1e7, lt=1e7)]
Point = tuple[_Coordinate, _Coordinate]
"""A column and a row."""

_MARK_TYPES = ("point", "points", "rectangle")


class Edit(BaseModel):
    """One thing that the user did, as the page sends it. Sending it twice does no more than sending it once.

    Attributes
    ----------
    points, radius
        In the picture's pixels. A mark replaces any other within its radius. "accept" and "complete" apply to
        the square that holds their point: the first takes its map, and the second only its labels.
    name
        The class.
    model
        The version of the model whose map was on the screen.
    target
        The id of the edit to revert.
    """

    id: str = Field(max_length=64)
    action: Literal["mark", "unmark", "paint", "polygon", "erase", "accept", "complete", "revert"]
    picture: str = Field("", max_length=64)
    points: list[Point] = Field([], max_length=20_000)
    radius: float = Field(1, gt=0, le=1e5)
    name: str = Field("", max_length=200)
    model: str | None = Field(None, max_length=64)
    target: str = Field("", max_length=64)

    @model_validator(mode="after")
    def _has_its_points(self) -> Self:
        if len(self.points) < (needed := {"revert": 0, "polygon": 3}.get(self.action, 1)):
            raise ValueError(f"{self.action} needs {needed} points")
        return self

    def area(self) -> shapely.Geometry:
        """What it covers of the picture."""
        if self.action == "polygon":
            return shapely.make_valid(shapely.Polygon(self.points), method="structure", keep_collapsed=False)
        if self.action in ("accept", "complete"):
            return shapely.Point(self.points[0])
        return shapely.LineString([self.points[0], *self.points]).buffer(self.radius)


def blank_document(image_name: str, window: Window) -> Document:
    return {
        "version": "5.4.1",
        "flags": {PARTIAL_FLAG: True, COMPLETE_FLAG: False},
        "shapes": [],
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": window.height,
        "imageWidth": window.width,
    }


def drawn(document: Document, edit: Edit, chip: Window) -> Document:
    """A chip's document after an edit that marks, paints or erases. `chip` is its window of the picture."""
    corner = np.array([chip.col_off, chip.row_off])
    whole = Window(0, 0, chip.width, chip.height)
    area = shapely.transform(edit.area(), lambda points: points - corner)
    shapes: list[Entry] = document["shapes"]
    name = edit.name
    if means_ground(name) and not _flags(document).get(PARTIAL_FLAG):
        name = HOLE_NAME  # "ground" would turn the blanks of all files from LabelMe into unknowns.

    added: list[Entry] = []
    if edit.action == "mark":
        column, row = edit.points[0] - corner
        if 0 <= column < chip.width and 0 <= row < chip.height:
            added = [_entry(name, "point", [[column, row]])]
    elif edit.action == "paint":
        added = _masks(name, _covered(area, whole))
    elif edit.action == "polygon":
        added = _polygons(name, area, whole)

    if edit.action in ("mark", "unmark", "erase") or means_ground(name) or means_ignore(name):
        shapes = [entry for entry in shapes if not (_is_mark(entry) and area.intersects(_centres(entry)))]
    if edit.action == "erase":
        rubbed = _covered(area, whole)
        shapes = [rest for entry in shapes for rest in _without(entry, rubbed)]
    if added and shapes[-len(added) :] == added:
        return document
    return document | {"shapes": [*shapes, *added]}


def accepted(document: Document, species: Codes, blooms: Blooms, classes: Sequence[str]) -> Document:
    """The document with a map of its chip beneath its own shapes, as all that there is in it."""
    present = [code for code in range(GROUND + 1, len(classes)) if (species == code).any()]
    entries = [entry for code in present for entry in _masks(classes[code], species == code)]
    for code, column, row in zip(blooms.codes, blooms.columns, blooms.rows, strict=True):
        entries.append(_entry(classes[code], "point", [[column, row]]))
    shapes = [entry | {"description": MODEL_LABELLED} for entry in entries] + document["shapes"]
    return _flagged(document, {CHECKED_FLAG: True, COMPLETE_FLAG: True}) | {"shapes": shapes}


def completed(document: Document) -> Document:
    """The document, saying that it holds every flower in its chip. A draft is thereby checked."""
    is_draft = CHECKED_FLAG in _flags(document)
    return _flagged(document, {COMPLETE_FLAG: True} | ({CHECKED_FLAG: True} if is_draft else {}))


def renamed(document: Document, old: str, new: str) -> Document:
    shapes = [
        entry | {"label": new} if name_key(str(entry["label"])) == name_key(old) else entry
        for entry in document["shapes"]
    ]
    return document | {"shapes": shapes}


@dataclass(frozen=True)
class Change:
    """How a document changed, in a form that can be reverted after others have changed it too.

    Attributes
    ----------
    removed
        By their old positions.
    earlier_fields
        The old values of the other keys that changed. None for a new key.
    """

    added: list[Entry]
    removed: dict[int, Entry]
    earlier_fields: dict[str, Any]

    @classmethod
    def between(cls, before: Document, after: Document) -> Self:
        old, new = before["shapes"], after["shapes"]
        keys = (before.keys() | after.keys()) - {"shapes"}
        return cls(
            added=[entry for entry in new if entry not in old],
            removed={position: entry for position, entry in enumerate(old) if entry not in new},
            earlier_fields={key: before.get(key) for key in keys if before.get(key) != after.get(key)},
        )

    def reverted(self, document: Document) -> Document:
        if any(entry not in document["shapes"] for entry in self.added):
            raise UsageError("Those labels have been changed since, elsewhere, so this can't be undone.")
        shapes = [entry for entry in document["shapes"] if entry not in self.added]
        for position, entry in self.removed.items():
            shapes.insert(position, entry)
        restored = document | self.earlier_fields | {"shapes": shapes}
        new_keys = {key for key, value in self.earlier_fields.items() if value is None}
        return {key: value for key, value in restored.items() if key not in new_keys}


def _flags(document: Document) -> dict[str, bool]:
    return document.get("flags") or {}


def _flagged(document: Document, flags: Mapping[str, bool]) -> Document:
    return document | {"flags": {**_flags(document), **flags}}


def _entry(name: str, shape_type: str, points: Any) -> Entry:
    return {
        "label": name,
        # Rounding down keeps a point inside its chip.
        "points": (np.floor(np.asarray(points, float) * 100 + 1e-6) / 100).tolist(),
        "group_id": None,
        "description": "",
        "shape_type": shape_type,
        "flags": {},
        "mask": None,
    }


def _masks(name: str, mask: Mask) -> list[Entry]:
    """One shape, or none for an empty mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    if not width:
        return []
    trimmed = mask[top : top + height, left : left + width].astype(np.uint8)
    png = cv2.imencode(".png", trimmed, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()
    corners = [[left, top], [left + width - 1, top + height - 1]]
    return [_entry(name, "mask", corners) | {"mask": base64.b64encode(png).decode()}]


def _polygons(name: str, area: shapely.Geometry, whole: Window) -> list[Entry]:
    """The parts of an area that lie in a chip. LabelMe's polygons have no holes."""
    # LabelMe counts the pixels that an edge passes through, and its corners must lie inside the picture.
    inside = area.intersection(shapely.box(0, 0, whole.width - 0.01, whole.height - 0.01))
    parts = [part for part in shapely.get_parts(inside) if part.area > 0]
    if any(part.interiors for part in parts):
        return _masks(name, _covered(area, whole))
    return [_entry(name, "polygon", part.exterior.coords[:-1]) for part in parts]


def _covered(area: shapely.Geometry, whole: Window) -> Mask:
    (region,) = Area.each(np.array([area]))
    return region.mask(whole)


def _is_mark(entry: Entry) -> bool:
    name = str(entry["label"])
    return entry.get("shape_type") in _MARK_TYPES and not (means_ground(name) or means_ignore(name))


def _centres(entry: Entry) -> shapely.Geometry:
    points = shapely.MultiPoint(entry["points"])
    return points.centroid if entry["shape_type"] == "rectangle" else points


def _without(entry: Entry, rubbed: Mask) -> list[Entry]:
    """What the eraser leaves of a shape."""
    if _is_mark(entry):
        return [entry]
    whole = Window(0, 0, *rubbed.shape[::-1])
    pixels = np.zeros_like(rubbed)
    for region in regions_of(entry):
        if part := overlap(region.window, whole):
            pixels[within(part, whole)] |= region.mask(part)
    if not (pixels & rubbed).any():
        return [entry]
    rests = _masks(entry["label"], pixels & ~rubbed)
    return [entry | {key: rest[key] for key in ("shape_type", "points", "mask")} for rest in rests]
