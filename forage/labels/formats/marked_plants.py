"""A sheet of marked plants: a species, and a box or a point, on each row."""

import logging
from dataclasses import replace

from forage.classes import GROUND_NAME
from forage.errors import LabelError
from forage.imagery import Grid
from forage.labels.formats import field_sheets
from forage.labels.formats.drawn import MAX_COORDINATE_PX, without_picture
from forage.labels.labels import Labels
from forage.labels.placing import places_to_pixels, point_radii, point_shapes
from forage.labels.regions import Area, Ellipse
from forage.labels.shapes import IGNORE_NAME, Depth, Shape
from forage.labels.sources import Options
from forage.sheets import PLACE_COLUMNS, Places, Sheet, read_places
from forage.sheets.places import has_places
from forage.sheets.species import means_no_flowers
from forage.sheets.values import parse_pair

log = logging.getLogger(__name__)

_EDGES = {
    "x1": ("xmin", "min x", "left"),
    "y1": ("ymin", "min y", "top"),
    "x2": ("xmax", "max x", "right"),
    "y2": ("ymax", "max y", "bottom"),
}
COLUMNS = {
    **field_sheets.COLUMNS,
    "corner 1": ("crop box coordinate 1", "top left"),
    "corner 2": ("crop box coordinate 2", "bottom right"),
    **_EDGES,
    **PLACE_COLUMNS,
}


def read_marked_plants(sheet: Sheet, options: Options) -> list[Labels]:
    boxes = read_boxes(sheet)
    places = (
        read_places(sheet)
        if has_places(sheet) or not any(boxes)
        else Places([None] * len(sheet), "pixels", None)
    )
    typed = sheet.texts("species")
    ground = {text for text in set(typed) if means_no_flowers(options.species.resolve(text))}
    species = [GROUND_NAME if text in ground else text for text in typed]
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

    pictures = []
    for labels, name, rows in field_sheets.by_mosaic(sheet, placed, options):
        shapes = []
        for index in rows:
            if box := boxes[index]:
                shapes += _box_shapes(species[index], box, sheet.name, sheet.row_numbers[index])
        if pointed := [index for index in rows if not boxes[index]]:
            on = labels or Labels(name, Grid(1, 1))
            centres, radii = places_to_pixels(places, pointed, on, sheet.name), point_radii(on.grid)
            for index, (x, y) in zip(pointed, centres.tolist(), strict=True):
                disc = Ellipse(x, y, *radii)
                shapes += point_shapes(species[index], disc, sheet.name, sheet.row_numbers[index])
        labels = labels or without_picture(sheet.name, name, None, shapes)
        pictures.append(replace(labels, file=sheet.name, shapes=tuple(shapes)))
    return pictures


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


def _box_shapes(name: str, box: tuple[float, ...], file: str, number: int) -> list[Shape]:
    if name == GROUND_NAME:
        return [Shape(name, Area.rectangle(*box), file, number, depth=Depth.SURVEYED)]
    return [
        Shape(IGNORE_NAME, Area.rectangle(*box), file, number, depth=Depth.DOUBTFUL),
        Shape(name, Ellipse.heart_of(*box), file, number, f"#{number}", Depth.MARKED),
    ]
