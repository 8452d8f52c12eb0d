"""What is counted, and the heat map of blooms' centres that teaches it."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN
from forage.dataset.tiles import Tile
from forage.labels.annotations import Labels
from forage.labels.label_set import LabelSet
from forage.labels.marks import Marks

log = logging.getLogger(__name__)

HOTTEST = UNKNOWN - 1
"""The heat at a bloom's very centre."""
MAX_DIAMETER_PX = 256
"""A wider bloom is more than a model sees at once."""

_SPREAD_DIAMETERS = 0.2
_LEAST_SPREAD_PX = 2.5
"""Some spot's centre lies about this near to any point."""
_MAX_SIZE_RATIO = 3
"""Outlines are of single things if nine in ten are at most this many times as wide as the median one."""


def single_things(labels: LabelSet, tiles: Sequence[Tile]) -> list[int]:
    """The codes of the species that can be counted: the marked ones, and those outlined one by one."""
    outlines = Marks.joined([tile.place(tile.labels.outlines_as_marks) for tile in tiles])
    found = []
    for code, name in enumerate(labels.classes[1:], 1):
        sizes = np.sqrt(outlines.widths * outlines.heights)[outlines.codes == code]
        usual, large = np.percentile(sizes, [50, 90]) if len(sizes) else (0, 0)
        if large <= min(_MAX_SIZE_RATIO * usual, MAX_DIAMETER_PX) and (len(sizes) or code in labels.marked):
            found.append(code)
        elif code not in labels.counted:
            log.warning(
                "%s is not counted: its outlines look like stands (half are over %.0f px across, and a tenth "
                "over %.0f). To count it, put a point on each bloom.",
                *(name, usual, large),
            )
    return found


def with_centres(tiles: Sequence[Tile], counted: Sequence[int], outlined: Sequence[int] = ()) -> list[Tile]:
    """Tiles that teach the `counted` species' blooms, from tiles whose marks have their extents.

    Each outline of an `outlined` species is taken for one bloom.
    """
    if not counted:
        return list(tiles)
    tiles = [tile if tile.labels.cutout else _with_heat(tile, counted, outlined) for tile in tiles]
    sizes = usual_diameters(tiles)
    diameters_px = {code: sizes[code] for code in sorted(counted) if code in sizes}
    return [replace(tile, counted=diameters_px) for tile in tiles]


def usual_diameters(tiles: Sequence[Tile]) -> dict[int, float]:
    """By the code of each species with marks, its median bloom's diameter in the model's pixels."""
    own = [tile.holds(tile.marks.columns, tile.marks.rows) & (tile.diameters_px > 0) for tile in tiles]
    codes = np.concatenate([tile.marks.codes[kept] for tile, kept in zip(tiles, own, strict=True)])
    sizes = np.concatenate([tile.diameters_px[kept] for tile, kept in zip(tiles, own, strict=True)])
    return {code: float(np.median(sizes[codes == code])) for code in np.unique(codes).tolist()}


def _with_heat(tile: Tile, counted: Sequence[int], outlined: Sequence[int]) -> Tile:
    marks, diameters_px = tile.marks, tile.diameters_px.copy()
    if outlined:
        outlines = tile.place(tile.labels.outlines_as_marks)
        outlines = outlines[np.isin(outlines.codes, outlined)]
        marks = Marks.joined([marks, outlines])
        diameters_px = np.r_[diameters_px, np.sqrt(outlines.widths * outlines.heights)]

    # An outline that holds marks is shared out among them. One that holds none hides its blooms' centres.
    drawn = np.isin(tile.read(Labels.rasterise), counted)
    _, outline, stats, _ = cv2.connectedComponentsWithStats(drawn.view(np.uint8))
    holder = outline[marks.rows.astype(np.intp), marks.columns.astype(np.intp)].astype(np.intp)
    held = np.bincount(holder, minlength=len(stats))
    shared = 2 * np.sqrt(stats[holder, cv2.CC_STAT_AREA] / held[holder] / np.pi)
    diameters_px = np.where((holder > 0) & (diameters_px == 0), shared, diameters_px)

    heat = np.zeros(tile.codes.shape, np.uint8)
    for index in np.flatnonzero(np.isin(marks.codes, counted)):
        _add_gaussian(heat, marks.rows[index], marks.columns[index], diameters_px[index])
    heat[(tile.codes == UNKNOWN) & ~tile.searched] = UNKNOWN
    heat[drawn & (held == 0)[outline]] = UNKNOWN
    return replace(tile, marks=marks, diameters_px=diameters_px, centres=heat)


def _add_gaussian(heat: NDArray[np.uint8], row: float, column: float, diameter_px: float) -> None:
    spread = max(_SPREAD_DIAMETERS * diameter_px, _LEAST_SPREAD_PX)
    top, left = (max(int(centre - 3 * spread), 0) for centre in (row, column))
    part = heat[top : int(row + 3 * spread) + 1, left : int(column + 3 * spread) + 1]
    rows, columns = np.ogrid[: part.shape[0], : part.shape[1]]
    squared = (top + rows + 0.5 - row) ** 2 + (left + columns + 0.5 - column) ** 2
    part[:] = np.maximum(part, HOTTEST * np.exp(-squared / (2 * spread**2)))
