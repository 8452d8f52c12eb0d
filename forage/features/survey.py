"""One pass over a block's pixels, from which any feature of any window follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from forage.features.cells import PAIR_KINDS, colour_sums, edge_sums, histograms
from forage.features.families import FAMILIES, Values
from forage.features.palette import BLOOM_ABOVE, Palette
from forage.features.planes import make_planes
from forage.features.shape import SPOT_PX, Pyramid
from forage.features.textons import Textons
from forage.features.windows import SCALES, WindowGrid, box_sum

Cells = slice | NDArray[np.intp]
"""Some cells, numbered row by row."""


@dataclass(frozen=True)
class FeatureGroup:
    """One of ``FAMILIES`` at one of ``SCALES``."""

    family: str
    scale: str

    def __post_init__(self) -> None:
        if self.family not in FAMILIES or self.scale not in SCALES:
            raise ValueError(f"there are no {self.family!r} features at the {self.scale!r} scale")


@dataclass(frozen=True)
class Spots:
    """What is known of each spot of 4x4 pixels. The first two are 0 without data."""

    logit: NDArray[np.float32]
    evidence: NDArray[np.float32]
    has_data: NDArray[np.bool_]


@dataclass(frozen=True)
class Survey:
    """A block's sums per cell, and what the pixel edges need. It belongs to one thread."""

    grid: WindowGrid
    sums: dict[str, Values]
    """(channels, rows, columns) by the names that families ask for."""
    evidence: NDArray[np.uint8]
    """As in ``Planes``."""
    spots: Spots

    @cached_property
    def pixel_counts(self) -> Values:
        """(rows, columns) about how many valid pixels each cell has: its spots with any, times their size."""
        return self.sums["textons"][0] * SPOT_PX**2

    def cells_at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.intp]:
        """The cells that hold some pixels."""
        return rows // self.grid.stride_px * self.pixel_counts.shape[1] + columns // self.grid.stride_px

    def features(self, groups: Sequence[FeatureGroup], cells: Cells = slice(None)) -> list[Values]:
        """For each group, (features, cells) of the windows around `cells`. A slice must hold whole rows."""
        columns = self.pixel_counts.shape[1]
        if isinstance(cells, slice):
            first, end, _ = cells.indices(self.pixel_counts.size)
        else:
            first, end = (cells.min(), cells.max() + 1) if len(cells) else (0, 0)
        rows = slice(first // columns, -(-end // columns))

        @cache
        def window_sums(name: str, scale: str) -> Values:
            boxed = _box(name, self.sums[name], self.grid.cells_at(scale), rows)
            boxed = boxed.reshape(len(boxed), -1)
            return boxed if isinstance(cells, slice) else boxed.take(cells - rows.start * columns, axis=1)

        families = [FAMILIES[group.family] for group in groups]
        return [
            family.compute(window_sums(family.sums, group.scale))
            for family, group in zip(families, groups, strict=True)
        ]

    def inputs(self, groups: Sequence[FeatureGroup], cells: Cells = slice(None)) -> Values:
        """The groups' features as classifiers take them: square roots, which let a small share count."""
        values = np.vstack(self.features(groups, cells))
        return np.sqrt(np.abs(values, out=values), out=values)


def survey_block(
    rgb: NDArray[np.uint8],
    valid: NDArray[np.bool_],
    grid: WindowGrid,
    palette: Palette,
    textons: Textons,
    row_step: int = 2,
) -> Survey:
    """Survey a (3, height, width) block. Cells start at its corner, and only valid pixels count.

    Textons see every pixel. The plain statistics read each `row_step`-th row: at 2 they cost half as much,
    and still have 200 pixels a cell.
    """
    rgb, valid, stride = np.ascontiguousarray(rgb), np.ascontiguousarray(valid), grid.stride_px
    planes = make_planes(rgb, valid, palette)
    colour = colour_sums(rgb, planes.evidence, BLOOM_ABOVE, stride, row_step)
    pyramid = Pyramid.build(rgb, planes)
    everywhere, on_plants, spot_logit = textons.sums(pyramid, colour.shape[1:], stride)
    spots = Spots(spot_logit, pyramid.evidence, pyramid.has_data)
    del pyramid
    histogram, pairs = histograms(
        planes.grey, planes.colour_bin, valid.shape, palette.bin_count, stride, row_step
    )
    sums = {
        "colour": colour,
        "histogram": histogram,
        "pairs": pairs,
        "edges": edge_sums(planes.grey, valid.shape, stride, row_step),
        "textons": everywhere,
        "plant_textons": on_plants,
    }
    return Survey(grid, sums, planes.evidence, spots)


def _box(name: str, sums: Values, across: int, rows: slice) -> Values:
    if name != "pairs":
        return box_sum(sums, across, rows) if across > 1 else sums[:, rows]
    boxed = box_sum(sums[: 2 * PAIR_KINDS], across, rows)
    rightward, downward = np.split(sums[2 * PAIR_KINDS :], 2)
    boxed[:PAIR_KINDS] += box_sum(rightward, across, rows, short=(0, 1))
    boxed[PAIR_KINDS:] += box_sum(downward, across, rows, short=(1, 0))
    return boxed
