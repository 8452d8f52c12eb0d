"""COCO JSON: boxes, polygons and run-length masks, for many pictures in one file."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from forage.errors import LabelError
from forage.labels.annotations import Labels
from forage.labels.find_picture import PictureFinder, picture_name
from forage.labels.formats.drawn import (
    MAX_MASK_PX,
    Size,
    as_points,
    check_amount,
    drawn_on,
    faults_of,
    stated_size,
    without_picture,
)
from forage.labels.shapes import IGNORE_NAME, Area, Bitmap, Shape
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.tables.parse import as_text

Record = dict[str, Any]

_LISTS = ("images", "annotations", "categories")
_MOST_DIGITS_IN_RUN = 7


def subset_of(path: Path) -> str:
    """Which part of an export a file is, such as "val2017". Its pictures may lie in a folder of that name."""
    return path.stem.rpartition("_")[2]


def _read(file: LabelFile, context: Context) -> LabelSource:
    path = file.path
    images, annotations, categories = (_records(file, key) for key in _LISTS)
    check_amount(path, [1] * len(annotations))
    names = {_field(each, "id"): _field(each, "name") for each in categories}
    by_id = {_field(image, "id"): image for image in images}
    if len(by_id) < len(images):
        raise LabelError(
            f"{path} gives two pictures the same id, so its labels can't be placed. Export it again."
        )
    numbered = defaultdict(list)
    for number, annotation in enumerate(annotations, 1):
        if _field(annotation, "image_id") not in by_id or not names.get(_field(annotation, "category_id")):
            raise LabelError(
                f"{path}, annotation {number}: the file doesn't list its picture or name its category. "
                "Export it again."
            )
        numbered[_field(annotation, "image_id")].append((number, annotation))

    written = {key: _field(image, "file_name") for key, image in by_id.items()}
    found = _find_pictures(path, written, context.finder)
    # People copy a few of an export's pictures, and the file goes on listing all of them.
    at_hand = {key: labels for key, labels in found.items() if labels} or found
    pictures = []
    for key, labels in at_hand.items():
        size = stated_size(by_id[key].get("width"), by_id[key].get("height"))
        shapes = []
        for number, annotation in numbered[key]:
            name = names[_field(annotation, "category_id")]
            with faults_of(f"{path}, annotation {number}"):
                shapes += _shapes(annotation, name, size, str(path), number)
        on = labels or without_picture(path, picture_name(written[key]), size, shapes)
        drafted = any(annotation.get("score") is not None for _, annotation in numbered[key])
        pictures.append(replace(drawn_on(on, path, size, shapes), drafted=drafted))
    lost = [written[key] for key in found if key not in at_hand]
    return LabelSource(file.name, Kind.DRAWN, pictures, lost=lost, listed_names=set(names.values()))


COCO = Format((".json",), _read, lambda file: "images" in file.json and "categories" in file.json)


def _records(file: LabelFile, key: str) -> list[Record]:
    records = file.json.get(key)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise LabelError(f"{file.path} has no list of {key}. Export it again, as COCO with its annotations.")
    return records


def _field(record: Record, key: str) -> str:
    """As text, since some tools write an id as a number in one place and as text in another."""
    value = record.get(key)
    return as_text(value) if type(value) in (str, int, float) else ""


def _find_pictures(path: Path, names: dict[str, str], finder: PictureFinder) -> dict[str, Labels | None]:
    written = list(names.values())
    if not written or not all(map(picture_name, written)):
        raise LabelError(f"{path} doesn't give the file name of each picture. Export it again.")
    if finder.image and finder.sole:
        keys = list(names)
        ((labels, _, rows),) = finder.for_rows(str(path), written)
        return {keys[row]: labels for row in rows}
    found = finder.all_named(path, written, subset_of(path))
    return {key: found[name] for key, name in names.items()}


def _shapes(annotation: Record, name: str, size: Size | None, file: str, number: int) -> list[Shape]:
    """The most exact of what an annotation has. Raises ValueError, saying what is wrong."""
    is_crowd = annotation.get("iscrowd") in (1, "1")
    if annotation.get("ignore") in (1, "1") and not is_crowd:
        name = IGNORE_NAME
    outlines = annotation.get("segmentation") or []
    regions: list[Area | Bitmap] = []
    if isinstance(outlines, dict):
        regions = [_decode_runs(outlines, size)]
    elif isinstance(outlines, list):
        rings = outlines if all(isinstance(ring, list) for ring in outlines) else [outlines]
        regions = [Area.inside(corners) for corners in map(_pairs, rings) if len(corners) >= 3]
    if regions:
        return [Shape(name, region, file, number, f"#{number}", is_crowd=is_crowd) for region in regions]
    if annotation.get("bbox"):
        if len(box := _pairs(annotation["bbox"])) != 2 or (box[1] < 0).any():
            raise ValueError("its box is not x, y, width and height")
        return [replace(Shape.box(name, [box[0], box[0] + box[1]], file, number), is_crowd=is_crowd)]
    raise ValueError("it has no box, polygon or mask")


def _pairs(numbers: object) -> np.ndarray:
    if not isinstance(numbers, list) or len(numbers) % 2:
        raise ValueError("its coordinates are not pairs of numbers")
    return as_points(list(zip(numbers[::2], numbers[1::2], strict=True)))


def _decode_runs(encoded: Record, picture: Size | None) -> Bitmap:
    """Runs alternate between outside and inside, down each column in turn."""
    stated = encoded.get("size")
    size = stated_size(stated[1], stated[0]) if isinstance(stated, list) and len(stated) == 2 else None
    if size is None or (picture and size != picture):
        raise ValueError("its mask is not of the picture's size")
    width, height = size
    if width * height > MAX_MASK_PX:
        raise ValueError(f"its mask is over the limit of {MAX_MASK_PX:,} pixels")
    counts = encoded.get("counts")
    runs = _unpack_runs(counts) if isinstance(counts, str) else counts
    if not (
        isinstance(runs, list)
        and all(type(run) is int and run >= 0 for run in runs)
        and sum(runs) == width * height
    ):
        raise ValueError("the runs of its mask don't add up to the picture")
    # Only the columns from the first pixel inside to the last are unpacked.
    left, before = divmod(runs[0], height)
    runs = [before, *runs[1 : len(runs) - len(runs) % 2]]
    pixels = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    return Bitmap.of(np.pad(pixels, (0, -len(pixels) % height)).reshape(-1, height).T, left)


def _unpack_runs(text: str) -> list[int]:
    """COCO's compressed runs: five bits a character, and from the fourth run on, the change since two before.

    >>> _unpack_runs("T3530O")
    [100, 5, 3, 5, 2]
    """
    runs: list[int] = []
    value = digits = 0
    for character in text:
        bits = ord(character) - ord("0")
        value |= (bits & 0b11111) << 5 * digits
        digits += 1
        if not 0 <= bits < 64 or digits > _MOST_DIGITS_IN_RUN:
            raise ValueError("its mask is damaged")
        if bits & 0b100000:  # More digits follow.
            continue
        if bits & 0b10000:  # The sign.
            value -= 1 << 5 * digits
        runs.append(value + runs[-2] if len(runs) > 2 else value)
        value = digits = 0
    return runs
