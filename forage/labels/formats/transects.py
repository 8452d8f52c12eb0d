"""A transect sheet: lines cut into boxes a metre square, and the species seen in each."""

import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND_NAME, name_key
from forage.errors import LabelError
from forage.labels.formats import field_sheets
from forage.labels.labels import Labels
from forage.labels.placing import places_to_pixels
from forage.labels.regions import Area, Box
from forage.labels.shapes import IGNORE_NAME, Depth, PresenceBox, Shape
from forage.labels.sources import Options
from forage.sheets import PLACE_COLUMNS, Places, Sheet, SpeciesTable, read_places
from forage.sheets.species import means_no_flowers
from forage.sheets.values import is_missing, parse_pair

log = logging.getLogger(__name__)

STEP_M = 1.0
REACH_M = 1.0

_ENDS = {"start": "1", "end": "2"}
COLUMNS = {
    **field_sheets.COLUMNS,
    "transect": ("transect id", "transect name", "transect number", "line"),
    "step": ("box", "box number", "step number", "quadrat"),
    "metre": ("meter", "metres", "meters", "distance", "distance m", "m"),
    "side": ("left right", "l r"),
    "start": ("start point", "start pixel"),
    "end": ("end point", "end pixel"),
    "crs": PLACE_COLUMNS["crs"],
    **{
        f"{end} {column}": [
            heading
            for name in (column, *aliases)
            for heading in (f"{end} {name}", f"{name} {end}", name + digit)
        ]
        for end, digit in _ENDS.items()
        for column, aliases in PLACE_COLUMNS.items()
        if column != "crs"
    },
}


def is_transect_sheet(sheet: Sheet) -> bool:
    """x2 and y2 may be a line's end or a box's corner, so they need the word "transect" beside them."""
    ends = [sheet.heading(column).lower() for column in sheet.positions if column.startswith("end")]
    has_line = any("end" in heading or sheet.has("transect") for heading in ends)
    return has_line and (sheet.has("step") or sheet.has("metre"))


@dataclass(frozen=True)
class _Line:
    """A transect in pixels: its start, and one metre along it and to its right."""

    start: NDArray[np.float64]
    along: NDArray[np.float64]
    right: NDArray[np.float64]
    length_m: float

    @classmethod
    def between(
        cls, start: NDArray[np.float64], end: NDArray[np.float64], labels: Labels, file: str
    ) -> "_Line":
        if labels.grid.pixel_size_m is None:
            raise LabelError(
                f"{file}: transects are measured in metres, but {labels.name} has no ground size. "
                "Give --gsd-cm."
            )
        sizes = np.array(labels.grid.pixel_size_m)
        length_m = math.hypot(*(end - start) * sizes)
        if length_m < STEP_M / 2:
            raise LabelError(
                f"{file}: a transect is {length_m:.2f} m long on {labels.name}. Check its two ends."
            )
        across, down = (end - start) * sizes / length_m
        is_mirrored = labels.grid.crs is not None and labels.grid.transform.determinant > 0
        right = np.array([-down, across]) * (-1 if is_mirrored else 1)
        return cls(start, np.array([across, down]) / sizes, right / sizes, length_m)

    @property
    def steps(self) -> int:
        """A tape and a mosaic rarely agree exactly, so a last box that is mostly there counts."""
        return round(self.length_m / STEP_M)

    def box(self, step: int, side: str) -> Area:
        """The box of a step, counted from 0."""
        left, right = {"left": (-1, 0), "right": (0, 1), "both": (-1, 1)}[side]
        corners = np.array([(step, left), (step + 1, left), (step + 1, right), (step, right)])
        return Area.inside(self.start + corners @ np.array([STEP_M * self.along, REACH_M * self.right]))


def read_transects(sheet: Sheet, options: Options) -> list[Labels]:
    if any(names := sheet.texts("transect")) and not all(names):
        raise sheet.error(
            names.index(""), f"{sheet.heading('transect')!r} is empty. Fill it in on every row."
        )
    if not any(sheet.texts("species")):
        raise LabelError(f"{sheet.name} hasn't been filled in. Write what flowered in each box, or 'none'.")
    survey = _Survey(sheet, options)
    pictures = []
    for labels, name, rows in field_sheets.by_mosaic(sheet, list(range(len(sheet))), options):
        if labels is None:
            raise LabelError(f"{sheet.name}: its mosaic {name!r} was not found. Name it with --image.")
        pictures.append(survey.on(labels, rows))
    return pictures


class _Survey:
    def __init__(self, sheet: Sheet, options: Options) -> None:
        self.sheet = sheet
        self.transects = sheet.texts("transect")
        self.ends = [
            Places(sheet.parsed(end, parse_pair), "unstated", None)
            if sheet.has(end)
            else read_places(sheet, f"{end} ")
            for end in _ENDS
        ]
        self.step_column = "step" if sheet.has("step") else "metre"
        self.steps = sheet.parsed(self.step_column, _parse_step)
        self.counts_from_0 = 0 in self.steps
        self.sides = sheet.parsed("side", _parse_side)
        self.has_sides = any(self.sides)
        names_in = {text: _names_in(text, options.species) for text in set(sheet.texts("species"))}
        self.seen = [names_in[text] for text in sheet.texts("species")]
        # As with blank pixels: who writes "none" anywhere hasn't looked where the cell is empty.
        says_none = any(means_no_flowers(name) for names in names_in.values() for name in names)
        blank = [
            (index, text)
            for index, text in enumerate(sheet.as_written("species"))
            if not self.seen[index] and self.steps[index] is not None
        ]
        if empty := [index for index, text in blank if not text]:
            meaning = "are unknown, because other rows say 'none'" if says_none else "have no flowers"
            log.info("%s: boxes with an empty species cell (%d) %s.", sheet.name, len(empty), meaning)
        if len(blank) > len(empty):
            log.warning(
                "%s: boxes whose species is missing, such as NA or '-', are unknown (%d). "
                "Write 'none' where there were no flowers.",
                sheet.name, len(blank) - len(empty),
            )  # fmt: skip
        for index in () if says_none else empty:
            self.seen[index] = [GROUND_NAME]

    def on(self, labels: Labels, rows: list[int]) -> Labels:
        by_transect = defaultdict(list)
        for index in rows:
            by_transect[name_key(self.transects[index])].append(index)
        lines = {key: self._line(labels, indexes) for key, indexes in by_transect.items()}
        first = self._first_step({index: lines[name_key(self.transects[index])] for index in rows})
        boxes = defaultdict(list)
        for index in rows:
            key, step = name_key(self.transects[index]), self.steps[index]
            if step is None and self.seen[index]:
                raise self.sheet.error(
                    index, f"{self.sheet.heading(self.step_column)!r} is empty. Fill it in."
                )
            if step is None or not self.seen[index]:
                continue
            if not 0 <= step - first < lines[key].steps:
                raise self.sheet.error(
                    index,
                    f"box {step} is past the end of a line {lines[key].length_m:.1f} m long. "
                    "Check its two ends.",
                )
            if self.sides[index] is None and self.has_sides:
                raise self.sheet.error(index, "the side is empty. Write left, right or both.")
            boxes[key, step, self.sides[index] or "both"].append(index)

        file, whole = self.sheet.name, Box.of(labels.grid.whole)
        shapes, presence = [], []
        for (key, step, side), indexes in boxes.items():
            area, number = lines[key].box(step - first, side), self.sheet.row_numbers[indexes[0]]
            species = [name for index in indexes for name in self.seen[index] if not means_no_flowers(name)]
            name, depth = (IGNORE_NAME, Depth.DOUBTFUL) if species else (GROUND_NAME, Depth.SURVEYED)
            shapes.append(Shape(name, area, file, number, depth=depth))
            if species and not (inside := area.box & whole).is_empty:
                title = f"{self.transects[indexes[0]]} {step} {'' if side == 'both' else side}".strip()
                presence.append(PresenceBox(title, tuple(species), area, inside.window))
        return replace(labels, file=file, shapes=tuple(shapes), presence=tuple(presence))

    def _line(self, labels: Labels, rows: list[int]) -> _Line:
        ends = []
        for end, places in zip(_ENDS, self.ends, strict=True):
            given = {places.points[index]: index for index in rows if places.points[index]}
            if len(given) != 1:
                problem = f"has more than one {end}" if given else f"has no {end}"
                raise self.sheet.error(
                    max(given.values(), default=rows[0]),
                    f"this transect {problem}. Give each transect its own name, and one line.",
                )
            ends.append(places_to_pixels(places, list(given.values()), labels, self.sheet.name)[0])
        return _Line.between(ends[0], ends[1], labels, self.sheet.name)

    def _first_step(self, lines: dict[int, _Line]) -> int:
        """The first box's number. Boxes count from 1 unless there is a 0; metres may go either way."""
        if self.counts_from_0:
            return 0
        if self.step_column == "step" or any(
            self.steps[index] == line.steps for index, line in lines.items()
        ):
            return 1
        raise LabelError(
            f"{self.sheet.name}: it isn't clear whether {self.sheet.heading('metre')!r} gives each box's "
            "near edge or its far edge. Head the column 'step', and count the boxes from 1."
        )


def _names_in(text: str, species: SpeciesTable) -> list[str]:
    return [species.resolve(name) for name in re.split("[;,|/+\n]", text) if not is_missing(name.strip())]


def _parse_step(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9})(?:[.,]0*)?\s*m?", text)):
        raise ValueError("is not the number of a box. Write a whole number, counting from 1")
    return int(match[1])


def _parse_side(text: str) -> str:
    for side in ("left", "right", "both"):
        if side.startswith(name_key(text).rstrip(".") or "?"):
            return side
    raise ValueError("is not a side. Write left, right or both")
