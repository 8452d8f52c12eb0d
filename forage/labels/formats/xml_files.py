"""XML: LabelMe's (of MIT's web tool and of CVAT), Pascal VOC's, and that of ImageJ's Cell Counter."""

import logging
import math
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from forage.errors import LabelError
from forage.labels.find_picture import likely_paths, picture_name
from forage.labels.formats.drawn import (
    Size,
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
from forage.labels.shapes import IGNORE_NAME, Area, Bitmap, Shape, drawing
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.safe_read import check_size

log = logging.getLogger(__name__)

_MASK_FOLDERS = ("Masks", "masks")
_UNIT_BOX = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def _read_labelme(file: LabelFile, context: Context) -> LabelSource:
    path, root = file.path, file.xml
    objects = root.findall("object")
    check_amount(path, [len(item.findall("polygon/pt")) for item in objects])
    size = stated_size(_text(root, "imagesize/ncols"), _text(root, "imagesize/nrows"))
    groups = _groups(objects)
    shapes = []
    for number, item in enumerate(objects, 1):
        if _is_set(item, "deleted"):
            continue
        with faults_of(f"{path}, object {number}"):
            name = _name(item)
            if item.find("segm") is None:
                shape = _labelme_outline(item, name, str(path), number)
            else:
                region, size = _mask(path, root, item, size)
                shape = Shape(name, region, str(path), number)
        if shape:
            shapes.append(replace(shape, group=groups.get(_text(item, "id"))))
        else:
            leave_out(f"{path}, object {number} ({name})")
    return _source(file, context, _text(root, "filename"), size, shapes)


def _is_voc(file: LabelFile) -> bool:
    marks_of_voc = ("size", "object/bndbox", "object/robndbox")
    return file.xml.tag == "annotation" and any(file.xml.find(tag) is not None for tag in marks_of_voc)


def _read_voc(file: LabelFile, context: Context) -> LabelSource:
    path, root = file.path, file.xml
    objects = root.findall("object")
    check_amount(path, [len(item.findall("polygon/*")) // 2 for item in objects])
    shapes = []
    for number, item in enumerate(objects, 1):
        with faults_of(f"{path}, object {number}"):
            # By VOC's rules, a difficult object counts neither for a model nor against it.
            name = IGNORE_NAME if _is_set(item, "difficult") else _name(item)
            shapes.append(_voc_shape(item, name, str(path), number))
    if difficult := sum(_is_set(item, "difficult") for item in objects):
        log.info("%s: objects flagged difficult (%d) are left unknown.", path, difficult)
    size = stated_size(_text(root, "size/width"), _text(root, "size/height"))
    return _source(file, context, _text(root, "filename") or _text(root, "path"), size, shapes)


def _read_cell_counter(file: LabelFile, context: Context) -> LabelSource:
    path, root = file.path, file.xml
    markers = [(kind, marker) for kind in root.iter("marker_type") for marker in kind.findall("marker")]
    check_amount(path, [1] * len(markers))
    if len({_text(marker, "markerz") for _, marker in markers}) > 1:
        raise LabelError(f"{path} has markers on several slices of a stack. Count on one picture at a time.")
    names = {kind: _counter_name(kind) for kind in root.iter("marker_type")}
    shapes = []
    for number, (kind, marker) in enumerate(markers, 1):
        with faults_of(f"{path}, marker {number}"):
            ((column, row),) = _points(marker, [("markerx", "markery")]).tolist()
        shapes.append(Shape.point(names[kind], column, row, str(path), number))
    return _source(
        file, context, _text(root, "image_properties/image_filename"), None, shapes, obeys_exif=False
    )


VOC = Format((".xml",), _read_voc, _is_voc)
LABELME = Format((".xml",), _read_labelme, lambda file: file.xml.tag == "annotation")
CELL_COUNTER = Format((".xml",), _read_cell_counter, lambda file: file.xml.tag == "cellcounter_marker_file")


def _source(
    file: LabelFile,
    context: Context,
    written: str,
    size: Size | None,
    shapes: list[Shape],
    *,
    obeys_exif: bool = True,
) -> LabelSource:
    found = context.finder.for_file(file.path, written, _text(file.xml, "folder"), plant_windows(shapes))
    labels = found or without_picture(file.path, picture_name(written) or file.path.stem, size, shapes)
    return LabelSource(
        file.name, Kind.DRAWN, [drawn_on(labels, file.path, size, shapes, obeys_exif=obeys_exif)]
    )


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _is_set(element: Element, tag: str) -> bool:
    return _text(element, tag).lower() in ("1", "true", "yes")


def _name(item: Element) -> str:
    if name := _text(item, "name"):
        return name
    raise ValueError("it has no name")


def _points(element: Element, pairs: Iterable[tuple[str, str]]) -> NDArray[np.float64]:
    return as_points([[_text(element, tag).replace(",", ".") for tag in pair] for pair in pairs])


def _turned(corners: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    """Tools store a turned box upright, with its clockwise angle."""
    centre = corners.mean(0)
    cos, sin = math.cos(angle), math.sin(angle)
    return (corners - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre


def _groups(objects: list[Element]) -> dict[str, str]:
    """For the id of each part, and of each whole that has parts, the id of the whole."""
    wholes = {_text(item, "id"): _text(item, "parts/ispartof") for item in objects}
    return {member: whole for part, whole in wholes.items() if part and whole for member in (part, whole)}


def _labelme_outline(item: Element, name: str, file: str, number: int) -> Shape | None:
    if item.find("polygon") is None:
        raise ValueError("it has no polygon, box or mask")
    points = as_points([_points(corner, [("x", "y")])[0] for corner in item.findall("polygon/pt")])
    if len(points) == 1:
        column, row = points[0].tolist()
        return Shape.point(name, column, row, file, number)
    if len(points) < 3:
        return None
    turn = re.search(r"\brotation=(-?\d{1,9}\.?\d*)", _text(item, "attributes"))
    if turn and float(turn[1]) and len(points) == 4:
        points = _turned(points, math.radians(float(turn[1])))
    region = drawing("polygon", points)
    is_box = _text(item, "type") == "bounding_box"
    return Shape.box(name, points, file, number, region) if is_box else Shape(name, region, file, number)


def _mask(path: Path, root: Element, item: Element, size: Size | None) -> tuple[Bitmap, Size]:
    """An object's mask, and the size of the picture, which every mask has."""
    written = _text(item, "segm/mask")
    found = next(
        filter(os.path.isfile, likely_paths(path, written, _MASK_FOLDERS, _text(root, "folder"))), None
    )
    if found is None:
        raise ValueError(f"its mask {written!r:.100} is neither beside the XML nor in a Masks folder")
    check_size(found, LabelError)
    mask = decode_mask(found.read_bytes())
    height, width = mask.shape
    if size and size != (width, height):
        raise ValueError(f"its mask is {width} x {height} pixels, but the picture is {size[0]} x {size[1]}")
    return Bitmap.of(mask), (width, height)


def _voc_shape(item: Element, name: str, file: str, number: int) -> Shape:
    """Roboflow adds an outline to an object's box, and roLabelImg turns the box."""
    if (corners := len(item.findall("polygon/*")) // 2) >= 3:
        numbers = [(each.text or "").replace(",", ".") for each in item.findall("polygon/*")]
        area = Area.inside(as_points(np.reshape(numbers[: 2 * corners], (-1, 2))))
        return Shape(name, area, file, number, f"#{number}")
    if (box := item.find("robndbox")) is not None:
        centre, size, (angle, _) = _points(box, [("cx", "cy"), ("w", "h"), ("angle", "angle")])
        turned = _turned(centre + size * _UNIT_BOX, angle)
        return Shape.box(name, turned, file, number, Area.inside(turned))
    upright = _points(item, [("bndbox/xmin", "bndbox/ymin"), ("bndbox/xmax", "bndbox/ymax")])
    return Shape.box(name, upright, file, number)


def _counter_name(kind: Element) -> str:
    """A counter that nobody named goes by its number, to which a species table can give a name."""
    name = _text(kind, "name")
    return _text(kind, "type") if re.fullmatch(r"(type ?\d+)?", name, re.IGNORECASE) else name
