"""YOLO: a text file for each picture, with a class number and a box or a polygon on each line."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from forage.errors import LabelError
from forage.labels.formats.drawn import as_points, check_amount, drawn_on, faults_of
from forage.labels.shapes import Area, Shape
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.safe_read import read_text

SETTINGS_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = ("data.y*ml", "*.y*ml", "*.names", "_darknet.labels", "classes.txt", "labels.txt")
_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+[-+.\d][-+.,\deE]*){2}")
_FIRST_BYTES = 256
# Tools let a box overhang the picture a little. Pixels, written by mistake, are far beyond this.
_LARGEST_SHARE = 1.5


def _is_yolo(file: LabelFile) -> bool:
    with file.path.open("rb") as stream:
        start = stream.read(_FIRST_BYTES).decode("ascii", "ignore").replace("\0", "")
    return bool(_LINE.match(start)) or not start.strip()  # An empty file is a picture without flowers.


def _read(file: LabelFile, context: Context) -> LabelSource:
    path = file.path
    labels = context.finder.for_file(path, "")
    if labels is None:
        # An empty file is known for YOLO's only by its picture.
        return LabelSource(file.name, Kind.DRAWN, [], lost=[path.stem] if path.read_bytes().strip() else [])
    listing = context.finder.class_list(
        path, _NAME_LISTS, lambda each: bool(read_settings(each).get("names"))
    )
    settings = read_settings(listing) if listing else {}
    names = dict(enumerate(context.class_names)) if context.class_names else _names(listing, settings)
    lines = [line.split() for line in read_text(path, LabelError).splitlines()] if path.stat().st_size else []
    check_amount(path, [len(words) // 2 for words in lines])
    size = np.array([labels.grid.width, labels.grid.height])
    shapes = []
    drafted = False
    for number, words in enumerate(lines, 1):
        if words:
            numbers = words[1:5] if "kpt_shape" in settings else words[1:]
            if len(numbers) % 2 and len(numbers) > 4:  # A prediction ends with its confidence.
                numbers.pop()
                drafted = True
            with faults_of(f"{path}, line {number}"):
                shapes.append(_shape(_name(words[0], names), numbers, size, str(path), number))
    labels = replace(drawn_on(labels, path, None, shapes), drafted=drafted)
    return LabelSource(file.name, Kind.DRAWN, [labels], listed_names=set(names.values()))


YOLO = Format((".txt",), _read, _is_yolo)


def read_settings(path: Path) -> dict[str, Any]:
    """What an export's YAML file holds, all as text, or the "names" of a plain list."""
    return _parse_settings(path, read_text(path, LabelError))


@lru_cache(maxsize=8)
def _parse_settings(path: Path, text: str) -> dict[str, Any]:
    if path.suffix.lower() not in SETTINGS_SUFFIXES:
        return {"names": [line.strip() for line in text.strip().splitlines()]}
    import yaml

    try:
        settings = yaml.load(text, yaml.BaseLoader)  # It makes nothing but text, lists and dictionaries.
    except (RecursionError, ValueError, yaml.YAMLError):
        raise LabelError(f"{path} is not valid YAML. Mend it, or export it again.") from None
    return settings if isinstance(settings, dict) else {}


def _names(listing: Path | None, settings: Mapping[str, Any]) -> dict[int, str]:
    names = settings.get("names", [])
    numbered = {str(code): name for code, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(numbered, dict) or not all(
        re.fullmatch("[0-9]{1,9}", code) and isinstance(name, str) for code, name in numbered.items()
    ):
        raise LabelError(f"{listing}: its names are not a list of classes. Write them as in names: [a, b].")
    return {int(code): name for code, name in numbered.items()}


def _name(word: str, names: Mapping[int, str]) -> str:
    """Without a list of names a class goes by its number, to which a species table can give a name."""
    if not (match := re.fullmatch(r"([0-9]{1,9})(\.0*)?", word)):
        raise ValueError("it doesn't start with the number of a class")
    code = int(match[1])
    if names and not names.get(code):
        raise ValueError(f"its class is {code}, which the export's {len(names)} names, counted from 0, lack")
    return names.get(code, str(code))


def _shape(name: str, numbers: list[str], size: np.ndarray, file: str, number: int) -> Shape:
    if len(numbers) < 4:
        raise ValueError("it has too few numbers for a box")
    shares = as_points(np.reshape([word.replace(",", ".") for word in numbers], (-1, 2)))
    if abs(shares).max() > _LARGEST_SHARE:
        raise ValueError("its numbers are not shares of the picture's size, from 0 to 1")
    points = shares * size
    if len(points) > 2:
        return Shape(name, Area.inside(points), file, number, f"#{number}")
    centre, extent = points
    return Shape.box(name, [centre - extent / 2, centre + extent / 2], file, number)
