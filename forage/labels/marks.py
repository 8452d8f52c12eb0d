"""Marks: points and boxes, each of which says that one bloom is there, and not which pixels are its."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.geo.grid import Grid
from forage.labels.shapes import IGNORE_NAME, Mark, Shape, disc

log = logging.getLogger(__name__)

SAME_MARK_PX = 3
"""Marks that differ by no more than this are one bloom, clicked twice."""
IGNORED_RADIUS_PX = 15
"""A click on a doubtful bloom must leave all of that bloom out, and nothing says how large it is."""

# Positions are rounded, so that a click is the same after a round trip through map coordinates.
_DECIMALS = 3
_FEWEST_IN_CROWD = 3
_FEWEST_TO_SHOW_SIZE = 5
_CROWD_BOX_SIDES = 4
_CROWD_POINT_SPACINGS = 2


@dataclass(frozen=True, eq=False)
class Marks:
    """Marked blooms, one at each index of the arrays. Pixel i spans the positions from i to i + 1.

    Attributes
    ----------
    columns, rows
        Of their centres.
    widths, heights
        Of their boxes, and 0 for a point.
    files, numbers
        Where each was drawn: the label file, and its shape, feature or row there.
    """

    codes: NDArray[np.uint8]
    columns: NDArray[np.float64]
    rows: NDArray[np.float64]
    widths: NDArray[np.float64]
    heights: NDArray[np.float64]
    files: NDArray[np.object_]
    numbers: NDArray[np.int64]

    @classmethod
    def of(cls, drawn: Iterable[tuple[int, Mark, str, int]], grid: Grid) -> "Marks":
        """From each one's code, mark, file and number: cut to the picture, and sorted from the top down.

        So the same clicks give the same marks, in whatever order and format they were saved.
        """
        codes, marks, files, numbers = list(zip(*drawn, strict=True)) or [(), (), (), ()]
        size = np.array([grid.width, grid.height])
        corners = np.array([mark.bounds for mark in marks]).reshape(-1, 2, 2).clip(0, size)
        columns, rows = np.minimum(corners.mean(axis=1), size - 10.0**-_DECIMALS).round(_DECIMALS).T
        widths, heights = (corners[:, 1] - corners[:, 0]).round(_DECIMALS).T
        origins = np.array(files, object), np.array(numbers, np.int64)
        found = cls(np.array(codes, np.uint8), columns, rows, widths, heights, *origins)
        return found[np.lexsort((found.codes, columns, rows))]

    @classmethod
    def none(cls) -> "Marks":
        return cls.of([], Grid(1, 1))

    @classmethod
    def joined(cls, parts: Sequence["Marks"]) -> "Marks":
        arrays = (vars(part).values() for part in (cls.none(), *parts))
        return cls(*map(np.concatenate, zip(*arrays, strict=True)))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, chosen: NDArray | slice) -> "Marks":
        return Marks(*(values[chosen] for values in vars(self).values()))

    def shifted(self, columns: float, rows: float) -> "Marks":
        return replace(self, columns=self.columns + columns, rows=self.rows + rows)

    def within(self, window: Window) -> "Marks":
        """Those whose centres lie in a window. Windows that tile a picture share its marks out."""
        (top, bottom), (left, right) = window.toranges()
        return self[
            (left <= self.columns) & (self.columns < right) & (top <= self.rows) & (self.rows < bottom)
        ]


def tidy_marks(shapes: Sequence[Shape]) -> list[Shape]:
    """One picture's shapes, with one mark for each bloom, whatever slips the labeller made."""
    tidied = [_widened(shape) if shape.name == IGNORE_NAME else shape for shape in _without_repeats(shapes)]
    by_species = defaultdict(list)
    for shape in tidied:
        if shape.marks_a_bloom:
            by_species[shape.name].append(shape)
    crowds: set[Shape] = set()
    boxed_points: set[Shape] = set()
    for marked in by_species.values():
        own_crowds, own_points = _crowds_and_boxed_points(marked)
        crowds.update(own_crowds)
        boxed_points.update(own_points)
    if crowds:
        first = min(crowds, key=lambda shape: shape.number)
        log.warning(
            "%s: boxes that hold many blooms (%d; the first is number %d) are not counted as one, and "
            "are left unknown. Mark each bloom, or outline the stand with a polygon.",
            first.file,
            len(crowds),
            first.number,
        )
    return [
        replace(shape, is_crowd=True) if shape in crowds else shape
        for shape in tidied
        if shape not in boxed_points
    ]


def _widened(shape: Shape) -> Shape:
    if shape.mark and shape.mark.is_point:
        return replace(shape, region=disc(np.array(shape.mark[:2]), IGNORED_RADIUS_PX))
    return shape


def _without_repeats(shapes: Sequence[Shape]) -> list[Shape]:
    """Of marks in one place the last is kept, since another name there is a correction."""
    marked = [shape for shape in shapes if shape.marks_a_bloom]
    if len(marked) < 2:
        return list(shapes)
    from scipy.spatial import KDTree

    places = np.array([shape.mark for shape in marked])
    # Only the last in each pixel is searched, so that a pile of marks doesn't make its square in pairs.
    _, from_end, pixel = np.unique(np.floor(places[::-1]), axis=0, return_index=True, return_inverse=True)
    last_in_pixel = len(marked) - 1 - from_end
    successor = last_in_pixel[pixel.ravel()][::-1].copy()
    pairs = KDTree(places[last_in_pixel]).query_pairs(SAME_MARK_PX, output_type="ndarray")
    earlier, later = np.sort(last_in_pixel[pairs], axis=1).T
    successor[earlier] = later

    repeats = {marked[old]: marked[new] for old, new in enumerate(successor.tolist()) if old != new}
    renamed = [old for old, new in repeats.items() if old.name != new.name]
    if renamed:
        text = "%s: blooms marked as two species (%d; the first is number %d) are taken as the later one."
        log.warning(text, renamed[0].file, len(renamed), renamed[0].number)
    if len(repeats) > len(renamed):
        log.info("%s: blooms marked twice (%d) count once.", marked[0].file, len(repeats) - len(renamed))
    return [shape for shape in shapes if shape not in repeats]


def _crowds_and_boxed_points(marked: list[Shape]) -> tuple[list[Shape], list[Shape]]:
    """Among one species' marks: the boxes round many blooms, and the points on a bloom that has a box."""
    places = np.array([shape.mark for shape in marked])
    sides = np.sqrt(places[:, 2] * places[:, 3])
    is_box = places[:, 2:].max(axis=1) > 0
    if not is_box.any():
        return [], []
    boxes = np.flatnonzero(is_box)
    centres, reaches = places[boxes, :2], places[boxes, 2:] / 2
    outlines = shapely.box(*(centres - reaches).T, *(centres + reaches).T)
    found, held = shapely.STRtree(shapely.points(places[:, :2])).query(outlines, "intersects")
    holder = boxes[found]
    is_smaller = sides[held] < sides[holder] / 2
    smaller_held = np.bincount(holder[is_smaller], minlength=len(marked))
    points_held = np.bincount(holder[~is_box[held]], minlength=len(marked))

    holds_boxes = (smaller_held >= _FEWEST_IN_CROWD) & (sides > 2 * np.median(sides))
    is_crowd = holds_boxes | (points_held > 1) | (sides > _largest_side(places, sides))
    boxed_points = held[~is_box[held] & ~is_crowd[holder]]
    return [marked[index] for index in np.flatnonzero(is_crowd)], [marked[index] for index in boxed_points]


def _largest_side(places: NDArray[np.float64], sides: NDArray[np.float64]) -> float:
    """How large a box round one bloom can be, going by the other marks of its species on the picture."""
    from scipy.spatial import KDTree

    points = places[sides == 0, :2]
    if len(places) < _FEWEST_TO_SHOW_SIZE:
        return np.inf
    if 2 * len(points) <= len(places):
        return _CROWD_BOX_SIDES * float(np.median(sides[sides > 0]))
    spacings, _ = KDTree(points).query(points, k=[2])
    return _CROWD_POINT_SPACINGS * float(np.median(spacings))
