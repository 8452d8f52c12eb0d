"""The XML of the MIT LabelMe web tool, which CVAT also exports."""

import math
import re
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from forage.errors import LabelError
from forage.labels.formats import drawn
from forage.labels.labels import Labels
from forage.labels.pairing import Pairing, picture_name
from forage.labels.regions import Bitmap, Region, disc, drawing
from forage.labels.shapes import Shape
from forage.sheets import local_path
from forage.sheets.files import check_size


def read_labelme_xml(path: Path, root: Element, pairing: Pairing) -> Labels:
    objects = root.findall("object")
    drawn.check_amount(path, [len(item.findall("polygon/pt")) for item in objects])
    size = drawn.stated_size(_text(root, "imagesize/ncols"), _text(root, "imagesize/nrows"))
    groups = _groups(objects)
    shapes = []
    for number, item in enumerate(objects, 1):
        if _text(item, "deleted").lower() in ("1", "true", "yes"):
            continue
        try:
            if not (name := _text(item, "name")):
                raise ValueError("it has no name")
            if item.find("segm") is None:
                region = _outline(item)
            else:
                region, size = _mask(path, root, item, size)
        except ValueError as cause:
            raise LabelError(f"{path}, object {number}: {cause}. Mend or delete it.") from None
        if region:
            shapes.append(Shape(name, region, str(path), number, groups.get(_text(item, "id"))))
        else:
            drawn.leave_out(f"{path}, object {number} ({name})")

    written = _text(root, "filename")
    name = picture_name(written) or path.stem
    guesses = [*_places(path, root, "Images", written or name), path.with_suffix("")]
    labels = pairing.by_name(name, guesses) or pairing.for_stray(path, name)
    return drawn.drawn_on(labels or drawn.without_picture(path, name, size, shapes), path, size, shapes)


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


def _outline(item: Element) -> Region | None:
    if item.find("polygon") is None:
        raise ValueError("it has neither a polygon nor a mask, so this isn't LabelMe XML")
    corners = item.findall("polygon/pt")
    points = drawn.as_points([[_text(corner, axis).replace(",", ".") for axis in "xy"] for corner in corners])
    if len(points) == 1:
        return disc(points[0])
    if turn := re.search(r"\brotation=(-?\d+\.?\d*)", _text(item, "attributes")):
        points = _turned(points, math.radians(float(turn[1])))
    return drawing("polygon", points) if len(points) >= 3 else None


def _turned(points: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """CVAT stores a turned box upright, with its clockwise angle as an attribute."""
    if not angle or len(points) != 4:
        return points
    centre, cos, sin = points.mean(0), math.cos(angle), math.sin(angle)
    return (points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def _mask(path: Path, root: Element, item: Element, size: drawn.Size | None) -> tuple[Bitmap, drawn.Size]:
    """An object's mask, and the size of the picture, which every mask has."""
    places = _places(path, root, "Masks", _text(item, "segm/mask"))
    found = next((place for place in places if place.is_file()), None)
    if found is None:
        raise ValueError(f"its mask {places[0].name!r} is neither beside the XML nor in a Masks folder")
    check_size(found, LabelError)
    mask = drawn.decode_mask(found.read_bytes())
    height, width = mask.shape
    if size and size != (width, height):
        raise ValueError(f"its mask is {width} x {height} pixels, but the picture is {size[0]} x {size[1]}")
    return Bitmap.of(mask), (width, height)
