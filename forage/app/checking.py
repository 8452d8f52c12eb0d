"""One run of the app on a sample: its checks, their answers, and examples. It knows nothing of the map."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, zip_longest
from math import inf
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from rasterio.windows import Window

from forage.app.jobs import command_line
from forage.app.pictures import as_argument, key_of
from forage.app.store import listed_species
from forage.app.views import legend
from forage.classes import GROUND, RULES, ClassList
from forage.errors import ForageError, ImageError
from forage.estimation.checks import UNSURE, AnswerSheet, open_checks, picture_name
from forage.estimation.pictures import SQUARE_MARGIN_PX
from forage.figures.previews import encode_jpeg
from forage.labels.annotations import Labels
from forage.labels.read_labels import read_labels
from forage.mapping.species_map import NO_IMAGERY
from forage.outputs import safe_name
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels

_EXAMPLES = 4
_EXAMPLE_PX = 72
_SCANNED_PX, _MOST_SCANNED = 512, 60
_OTHER_COLOUR = (150, 150, 150)


class Checking:
    """Each public method answers one request. `labels` is where the examples come from."""

    def __init__(self, folder: Path, labels: Path) -> None:
        self.folder = folder
        self._labels = labels.absolute()
        self._sheet = open_checks(folder.absolute())
        if not all(check.picture for check in self._sheet.checks()):
            raise ImageError(f"{folder} has no pictures of its checks. Run `forage sample` with --image.")

    def close(self) -> None:
        pass

    def sample(self) -> dict[str, Any]:
        sheet = self._sheet
        classes = ClassList([*listed_species(self._labels), *sheet.classes])

        def in_order(names: Iterable[str]) -> list[str]:
            return sorted(names, key=lambda name: classes.code(name) if name in sheet.classes[1:] else inf)

        return {
            "id": key_of(self.folder),
            "rule": RULES[sheet.rule],
            "unsure": UNSURE,
            "margin_px": SQUARE_MARGIN_PX,
            "square_px": AnswerSheet(sheet.folder).design.square_px,
            "counted": in_order(sheet.counted),
            "choices": [self._choice(name, classes) for name in in_order(sheet.choices)],
            "checks": [
                {
                    "name": each.name,
                    "is_square": each.is_square,
                    "window": each.window.flatten(),
                    "answer": each.answer,
                }
                for each in sheet.checks()
            ],
            "next": command_line(["estimate", as_argument(self.folder)]),
        }

    def _choice(self, name: str, classes: ClassList) -> dict[str, Any]:
        """`classes` are in the labelling page's order, so a species has one key and colour on both pages."""
        meaning = self._sheet.choices[name]
        code = classes.code(name) if name in self._sheet.classes else None
        key, colour = "x" if name == UNSURE else "o", _OTHER_COLOUR
        if code is not None:
            key, colour = str(code) if code < 10 else "", legend(classes)[code]["colour"]
        return {"name": name, "meaning": meaning, "key": key, "colour": colour, "has_examples": bool(code)}

    def picture(self, name: str) -> bytes | None:
        path = self._sheet.folder / picture_name(safe_name(name))
        return path.read_bytes() if path.is_file() else None

    def answer(self, name: str, answer: str | dict[str, int] | None) -> dict[str, Any]:
        self._sheet.answer(name, answer)
        return {}

    def examples(self) -> dict[str, Any]:
        """For each species, the numbers of its examples."""
        numbers: dict[str, list[int]] = {}
        for number, (name, _) in enumerate(self._examples):
            numbers.setdefault(name, []).append(number)
        note = f"The examples are from your labels in {self._labels.name}."
        if not numbers:
            note = "The examples are your own earlier answers. For labelled ones, give your labels with -o."
        return {"examples": numbers, "note": note}

    def example(self, index: int) -> bytes | None:
        return self._examples[index][1] if index < len(self._examples) else None

    @cached_property
    def _examples(self) -> list[tuple[str, bytes]]:
        try:
            labelled = [labels for labels in read_labels(self._labels) if labels.picture]
        except ForageError:
            return []
        # What the user drew shows the rule better than what they let pass.
        labelled.sort(key=lambda labels: labels.drafted)
        examples = []
        for name in self._sheet.classes[GROUND + 1 :]:
            in_turn = zip_longest(*(_examples_in(labels, name) for labels in labelled[:_MOST_SCANNED]))
            places = (place for one_of_each in in_turn for place in one_of_each if place)
            # One at a picture's edge is cut off, and comes last.
            close_ups = sorted(
                (_close_up(*place) for place in islice(places, 4 * _EXAMPLES)),
                key=lambda each: -each.valid.mean(),
            )
            jpegs = (
                encode_jpeg(each.shown(NO_IMAGERY), 92, fine_colour=True) for each in close_ups[:_EXAMPLES]
            )
            examples += [(name, jpeg) for jpeg in jpegs]
        return examples


def _examples_in(labels: Labels, name: str) -> Iterator[tuple[Picture, int, int]]:
    """The columns and rows of a species' marks, and of the middles of its areas."""
    classes = ClassList(labels.classes)
    if name not in classes:
        return
    code, picture, marks = classes.code(name), labels.require_picture(), labels.marks
    for column, row in zip(marks.columns[marks.codes == code], marks.rows[marks.codes == code], strict=True):
        yield picture, int(column), int(row)
    for window in labels.labelled_windows(_SCANNED_PX)[:_MOST_SCANNED]:
        if (inside := labels.rasterise(window) == code).any():
            depth = cv2.distanceTransform(np.pad(inside, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            yield picture, window.col_off + int(column), window.row_off + int(row)


def _close_up(picture: Picture, column: int, row: int) -> Pixels:
    window = Window(column - _EXAMPLE_PX // 2, row - _EXAMPLE_PX // 2, _EXAMPLE_PX, _EXAMPLE_PX)
    return picture.read(window)
