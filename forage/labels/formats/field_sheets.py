"""Sheets from the field: marked plants, and transects."""

import datetime as dt
import logging
import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND_NAME, name_key
from forage.errors import LabelError
from forage.geo.crs import typed_in_pixels
from forage.geo.grid import Grid, overlap
from forage.labels.annotations import Labels
from forage.labels.formats.drawn import MAX_COORDINATE_PX, without_picture
from forage.labels.shapes import IGNORE_NAME, Area, Depth, PresenceBox, Shape
from forage.labels.sources import Context, Format, Kind, LabelSource
from forage.tables.parse import is_missing, parse_pair
from forage.tables.schemas import (
    CRS_COLUMNS,
    FLIGHT_DATE_HEADINGS,
    FLIGHT_HEADINGS,
    MOSAIC_HEADINGS,
    PICTURE_HEADINGS,
    PLACE_COLUMNS,
    SPECIES_HEADINGS,
    SURVEY_DATE_HEADINGS,
    Places,
    SpeciesTable,
    has_places,
    is_date,
    means_no_flowers,
    places_in,
    read_places,
)
from forage.tables.sheet import SHEET_SUFFIXES, Sheet, read_sheet

log = logging.getLogger(__name__)

_COLUMNS = {
    "species": (*SPECIES_HEADINGS, "label"),
    "mosaic": ("map", *MOSAIC_HEADINGS, *PICTURE_HEADINGS),
    "flight": FLIGHT_HEADINGS,
    "date": (*SURVEY_DATE_HEADINGS, *FLIGHT_DATE_HEADINGS),
}
DAYS_FROM_FLIGHT = 7
"""How long before or after a flight a survey still says what was in bloom on it."""
_PHOTO_SUFFIXES = (".jpg", ".jpeg", ".heic")

_EDGES = {
    "x1": ("xmin", "min x", "left"),
    "y1": ("ymin", "min y", "top"),
    "x2": ("xmax", "max x", "right"),
    "y2": ("ymax", "max y", "bottom"),
}
MARKED_PLANT_COLUMNS = {
    **_COLUMNS,
    "corner 1": ("crop box coordinate 1", "top left"),
    "corner 2": ("crop box coordinate 2", "bottom right"),
    **_EDGES,
    **PLACE_COLUMNS,
}

_ENDS = {"start": "1", "end": "2"}
_TRANSECT_COLUMNS = {
    **_COLUMNS,
    "transect": ("transect id", "transect name", "transect number", "line"),
    "step": ("box", "box number", "step number", "quadrat"),
    "metre": ("meter", "metres", "meters", "distance", "distance m", "m"),
    "side": ("left right", "l r"),
    "start": ("start point", "start pixel"),
    "end": ("end point", "end pixel"),
    **CRS_COLUMNS,
    **{
        f"{end} {column}": [
            heading
            for name in (column, *aliases)
            for heading in (f"{end} {name}", f"{name} {end}", name + digit)
        ]
        for end, digit in _ENDS.items()
        for column, aliases in PLACE_COLUMNS.items()
        if column not in CRS_COLUMNS
    },
}


def read_table(table: Any, context: Context) -> LabelSource:
    """Read a path or a DataFrame, whose headings tell transects from marked plants."""
    if _is_transect_sheet(read_sheet(table, _TRANSECT_COLUMNS, header_only=True)):
        sheet = read_sheet(table, _TRANSECT_COLUMNS, required=["species"])
        return LabelSource(sheet.name, Kind.TRANSECTS, _read_transects(sheet, context))
    sheet = read_sheet(
        table, {**MARKED_PLANT_COLUMNS, "site": ("site name", "site id")}, required=["species"]
    )
    return LabelSource(sheet.name, Kind.MARKED, _read_marked_plants(sheet, context))


SHEET = Format(SHEET_SUFFIXES, lambda file, context: read_table(file.path, context))


def _by_mosaic(sheet: Sheet, rows: list[int], context: Context) -> list[tuple[Labels | None, str, list[int]]]:
    """For each mosaic wanted: its empty labels (None if it isn't at hand), its name, and which of `rows`."""
    mosaics = _mosaics(sheet, context)
    if not any(mosaics):
        rows = _near_flight(sheet, rows, context.date)
    parts = context.finder.for_rows(sheet.name, [mosaics[index] for index in rows])
    return [(labels, name, [rows[position] for position in chosen]) for labels, name, chosen in parts]


def _mosaics(sheet: Sheet, context: Context) -> list[str]:
    """Each row's mosaic, if any. Beside map coordinates, JPEGs may be only photos of the plants."""
    written = sheet.texts("mosaic")
    is_on_map = sheet.has("longitude") or sheet.has("easting")
    if any(text and not (is_on_map and text.lower().endswith(_PHOTO_SUFFIXES)) for text in written):
        return written
    return context.finder.mosaics_among(sheet.name, written, sheet.texts("flight"))


def _near_flight(sheet: Sheet, rows: list[int], flown: str | None) -> list[int]:
    column = "datum" if not sheet.has("date") and any(map(is_date, sheet.texts("datum"))) else "date"
    if flown is None and len(set(sheet.texts(column)) - {""}) < 2:
        return rows
    dates = sheet.dates(column)
    if not (known := [date for index in rows if (date := dates[index])]):
        return rows
    surveyed = f"{sheet.name} was surveyed from {min(known)} to {max(known)}"
    if flown is None:
        if (max(known) - min(known)).days > 2 * DAYS_FROM_FLIGHT:
            raise LabelError(
                f"{surveyed}, but labels hold for one flight. Give --date, or add a column 'mosaic'."
            )
        return rows
    day = dt.date.fromisoformat(flown)
    near = [index for index in rows if (date := dates[index]) and abs((date - day).days) <= DAYS_FROM_FLIGHT]
    if not near:
        raise LabelError(
            f"{surveyed}, never within {DAYS_FROM_FLIGHT} days of the flight on {flown}. "
            "If it does hold for that flight, add a column 'mosaic' that names it."
        )
    if len(near) < len(rows):
        week = f"within {DAYS_FROM_FLIGHT} days of {flown}"
        log.warning("%s: only the %d rows dated %s are used.", sheet.name, len(near), week)
    return near


def _read_marked_plants(sheet: Sheet, context: Context) -> list[Labels]:
    boxes = read_boxes(sheet)
    has_only_boxes = any(boxes) and not has_places(sheet)
    places = Places([None] * len(sheet), "pixels", None) if has_only_boxes else read_places(sheet)
    ground = _ground_names(sheet, context.species)
    species = [GROUND_NAME if text in ground else text for text in sheet.texts("species")]
    placed = [index for index in range(len(sheet)) if boxes[index] or places.points[index]]
    if not placed:
        raise LabelError(f"{sheet.name}: no row has a box or a point. Fill in where the plants are.")
    for index in placed:
        if not species[index]:
            raise sheet.error(index, "a plant is marked, but has no species. Name it, or write __ignore__.")
    if unplaced := len(sheet) - len(placed):
        log.warning(
            "%s: %d of %d rows have no box or point, and are left out.", sheet.name, unplaced, len(sheet)
        )

    if (any(boxes) or places.frame == "pixels") and not any(_mosaics(sheet, context)):
        placed = _of_site(sheet, placed, context.site)

    pictures = []
    for labels, name, rows in _by_mosaic(sheet, placed, context):
        shapes = []
        for index in rows:
            if box := boxes[index]:
                shape = Shape.box(species[index], box, sheet.name, sheet.row_numbers[index])
                shapes.append(replace(shape, depth=Depth.SURVEYED) if shape.name == GROUND_NAME else shape)
        if pointed := [index for index in rows if not boxes[index]]:
            grid = labels.grid if labels else Grid(1, 1)
            centres = _in_pixels(places, pointed, grid, sheet.name)
            for index, (x, y) in zip(pointed, centres.tolist(), strict=True):
                shapes.append(Shape.point(species[index], x, y, sheet.name, sheet.row_numbers[index]))
        labels = labels or without_picture(sheet.name, name, None, shapes)
        pictures.append(replace(labels, file=sheet.name, shapes=tuple(shapes)))
    return pictures


def _of_site(sheet: Sheet, rows: list[int], site: str | None) -> list[int]:
    """Unlike map coordinates, the pixels of another site would land on this one's mosaic."""
    sites = [name_key(text) for text in sheet.texts("site")]
    if len({sites[index] for index in rows} - {""}) < 2:
        return rows
    own = [index for index in rows if site and sites[index] == name_key(site)]
    if not own or not all(sites[index] for index in rows):
        raise LabelError(
            f"{sheet.name} gives pixels at several sites, but labels hold for one flight. Fill in the site "
            "of every row and say which with --site, or add a column 'mosaic'."
        )
    log.warning("%s: only the %d rows of the site %s are used.", sheet.name, len(own), site)
    return own


def _ground_names(sheet: Sheet, table: SpeciesTable) -> set[str]:
    """Among numbered classes 0 is one like the others, as it is in every other format."""
    names = {text: table.resolve(text) for text in sheet.texts("species") if text}
    ground = {text for text, name in names.items() if means_no_flowers(name) and name != "0"}
    if "0" in names.values() and not all(names[text].isdigit() for text in set(names) - ground):
        raise sheet.error(
            [names.get(text) for text in sheet.texts("species")].index("0"),
            "the species 0 could be a code or mean ground. Write 'none', or list it in a --species table.",
        )
    return ground


def _in_pixels(places: Places, rows: list[int], grid: Grid, file: str) -> NDArray[np.float64]:
    typed = np.array([places.points[row] for row in rows], np.float64)
    return typed_in_pixels(typed, places.frame, places.crs, grid, file=file, error=LabelError)


def read_boxes(sheet: Sheet) -> list[tuple[float, ...] | None]:
    """For each row, two opposite corners in pixels, as x, y, x, y."""
    if sheet.has("corner 1", "corner 2"):
        pairs = zip(sheet.parsed("corner 1", parse_pair), sheet.parsed("corner 2", parse_pair), strict=True)
        rows = [(*(first or (None, None)), *(second or (None, None))) for first, second in pairs]
    else:
        rows = list(zip(*map(sheet.numbers, _EDGES), strict=True))
    boxes: list[tuple[float, ...] | None] = []
    for index, row in enumerate(rows):
        given = tuple(value for value in row if value is not None)
        if 0 < len(given) < 4:
            raise sheet.error(index, "the box lacks a corner. Fill it in, or clear the other.")
        if given and max(map(abs, given)) > MAX_COORDINATE_PX:
            raise sheet.error(
                index, "the box's corners are too large to be pixels. Give a box in pixels, or a point."
            )
        if given and min(abs(given[0] - given[2]), abs(given[1] - given[3])) < 1:
            raise sheet.error(
                index, "the box is less than a pixel across. Give two opposite corners, in pixels."
            )
        boxes.append(given or None)
    return boxes


def _is_transect_sheet(sheet: Sheet) -> bool:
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
                f"{file}: transects are measured in metres, but {labels.name} has no pixel size. "
                "Give --gsd-cm."
            )
        sizes = np.array(labels.grid.pixel_size_m)
        length_m = math.hypot(*(end - start) * sizes)
        if length_m < 0.5:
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
        return round(self.length_m)

    def box(self, step: int, side: str) -> Area:
        """The box of a step, counted from 0. It is a metre long, and reaches a metre from the line."""
        left, right = {"left": (-1, 0), "right": (0, 1), "both": (-1, 1)}[side]
        corners = np.array([(step, left), (step + 1, left), (step + 1, right), (step, right)])
        return Area.inside(self.start + corners @ np.array([self.along, self.right]))


def _read_transects(sheet: Sheet, context: Context) -> list[Labels]:
    if any(names := sheet.texts("transect")) and not all(names):
        raise sheet.error(
            names.index(""), f"{sheet.heading('transect')!r} is empty. Fill it in on every row."
        )
    if not any(sheet.texts("species")):
        raise LabelError(f"{sheet.name} hasn't been filled in. Write what flowered in each box, or 'none'.")
    transects = _Transects(sheet, context)
    pictures = []
    for labels, name, rows in _by_mosaic(sheet, list(range(len(sheet))), context):
        if labels is None:
            raise LabelError(f"{sheet.name}: its mosaic {name!r} was not found. Name it with --image.")
        pictures.append(transects.on(labels, rows))
    return pictures


class _Transects:
    """A sheet of transects, parsed once and then laid on each of its mosaics."""

    def __init__(self, sheet: Sheet, context: Context) -> None:
        self.sheet = sheet
        self.transects = sheet.texts("transect")
        self.ends = [
            places_in(sheet, sheet.parsed(end, parse_pair), "unstated")
            if sheet.has(end)
            else read_places(sheet, f"{end} ")
            for end in _ENDS
        ]
        self.step_column = "step" if sheet.has("step") else "metre"
        self.steps = sheet.parsed(self.step_column, _parse_step)
        self.counts_from_0 = 0 in self.steps
        self.sides = sheet.parsed("side", _parse_side)
        self.has_sides = any(self.sides)
        names_in = {text: _names_in(text, context.species) for text in set(sheet.texts("species"))}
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
                sheet.name,
                len(blank) - len(empty),
            )
        if not says_none:
            for index in empty:
                self.seen[index] = [GROUND_NAME]

    def on(self, labels: Labels, rows: list[int]) -> Labels:
        by_transect = defaultdict(list)
        for index in rows:
            by_transect[name_key(self.transects[index])].append(index)
        lines = {key: self._line(labels, indexes) for key, indexes in by_transect.items()}
        first = self._first_step({index: lines[name_key(self.transects[index])] for index in rows})
        boxes = defaultdict(list)
        for index in rows:
            key = name_key(self.transects[index])
            step = self.steps[index]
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

        file = self.sheet.name
        shapes = []
        presence = []
        for (key, step, side), indexes in boxes.items():
            area = lines[key].box(step - first, side)
            number = self.sheet.row_numbers[indexes[0]]
            species = [name for index in indexes for name in self.seen[index] if not means_no_flowers(name)]
            name, depth = (IGNORE_NAME, Depth.DOUBTFUL) if species else (GROUND_NAME, Depth.SURVEYED)
            shapes.append(Shape(name, area, file, number, depth=depth))
            if species and (inside := overlap(area.window, labels.grid.whole)):
                title = f"{self.transects[indexes[0]]} {step} {'' if side == 'both' else side}".strip()
                presence.append(PresenceBox(title, tuple(species), area, inside))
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
            ends.append(_in_pixels(places, list(given.values()), labels.grid, self.sheet.name)[0])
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
