"""One pass over a block's pixels, from which any feature of any window follows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from forage.features.cells import PAIR_KINDS, colour_sums, edge_sums, histograms
from forage.features.families import FAMILIES, Values
from forage.features.palette import BLOOM_ABOVE, Palette
from forage.features.planes import make_planes
from forage.features.shape import Pyramid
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
    _boxed: dict[tuple[str, str], Values] = field(default_factory=dict, repr=False)

    @property
    def pixel_counts(self) -> Values:
        """(rows, columns) how many valid pixels each cell has."""
        return self.sums["colour"][0]

    def cells_at(self, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray[np.intp]:
        """The cells that hold some pixels."""
        return rows // self.grid.stride_px * self.pixel_counts.shape[1] + columns // self.grid.stride_px

    def features(self, group: FeatureGroup, cells: Cells = slice(None)) -> Values:
        """(features, cells) of the windows around `cells`."""
        family = FAMILIES[group.family]
        key = family.sums, group.scale
        if key not in self._boxed:
            boxed = _box(family.sums, self.sums[family.sums], self.grid.cells_at(group.scale))
            self._boxed[key] = boxed.reshape(len(boxed), -1)
        sums = self._boxed[key]
        return family.compute(sums[:, cells] if isinstance(cells, slice) else sums.take(cells, axis=1))

    def inputs(self, groups: Sequence[FeatureGroup], cells: Cells = slice(None)) -> Values:
        """The groups' features as classifiers take them: square roots, which let a small share count."""
        values = np.vstack([self.features(group, cells) for group in groups])
        return np.sqrt(np.maximum(values, 0, out=values), out=values)


def survey_block(
    rgb: NDArray[np.uint8], valid: NDArray[np.bool_], grid: WindowGrid, palette: Palette, textons: Textons
) -> Survey:
    """Survey a (3, height, width) block. Cells start at its corner; pixels that aren't valid count in nothing."""
    rgb, valid, stride = np.ascontiguousarray(rgb), np.ascontiguousarray(valid), grid.stride_px
    planes = make_planes(rgb, valid, palette)
    colour = colour_sums(rgb, planes.evidence, BLOOM_ABOVE, stride)
    pyramid = Pyramid.build(rgb, planes)
    everywhere, on_plants, spot_logit = textons.sums(pyramid, colour.shape[1:], stride)
    spots = Spots(spot_logit, pyramid.evidence, pyramid.has_data)
    del pyramid
    histogram, pairs = histograms(planes.grey, planes.colour_bin, valid.shape, palette.bin_count, stride)
    sums = {
        "colour": colour,
        "histogram": histogram,
        "pairs": pairs,
        "edges": edge_sums(planes.grey, valid.shape, stride),
        "textons": everywhere,
        "plant_textons": on_plants,
    }
    return Survey(grid, sums, planes.evidence, spots)


def _box(name: str, sums: Values, across: int) -> Values:
    if name != "pairs":
        return box_sum(sums, across) if across > 1 else sums
    inside, rightward, inside_down, downward = sums.reshape(4, PAIR_KINDS, *sums.shape[1:])
    boxed = np.empty((2 * PAIR_KINDS, *sums.shape[1:]), np.float32)
    np.add(box_sum(inside, across), box_sum(rightward, across, short=(0, 1)), out=boxed[:PAIR_KINDS])
    np.add(box_sum(inside_down, across), box_sum(downward, across, short=(1, 0)), out=boxed[PAIR_KINDS:])
    return boxed
