"""Counting: blooms are the peaks of a heat map of their centres, which any kind of model may supply."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.features.pyramid import SPOT_PX
from forage.features.scale_space import blurred
from forage.jit import kernel
from forage.models.base import Blooms, Slices
from forage.models.file import State

LEAST_HEAT = 0.02
"""No threshold is lower."""

_MAX_DIAMETER_PX = 256
_SPACING_DIAMETERS = 0.55
"""Two blooms lie at least this far apart."""
_FLOOR = np.float32(1e-6)  # To `blurred`, 0 means no data.


@dataclass(frozen=True)
class BloomCounter:
    """What turns a heat map into blooms. The first three have an entry for each counted species.

    Attributes
    ----------
    diameters_px
        Of its usual bloom.
    thresholds
        The heat that a peak must exceed.
    slope, intercept
        Of the log odds that a peak is a bloom, against the logarithm of its heat.
    """

    codes: tuple[int, ...]
    diameters_px: tuple[float, ...]
    thresholds: tuple[float, ...]
    slope: float = 1.0
    intercept: float = 0.0

    def __post_init__(self) -> None:
        if not len(set(self.codes)) == len(self.codes) == len(self.diameters_px) == len(self.thresholds) > 0:
            raise ValueError("the counter has the wrong number of species")
        if min(self.codes) < 1 or not all(0 < size <= _MAX_DIAMETER_PX for size in self.diameters_px):
            raise ValueError("the counter has a code or a size out of range")

    @classmethod
    def uncalibrated(cls, diameters_px: Mapping[int, float]) -> "BloomCounter":
        """One that takes every peak for a bloom, given the diameter of each counted species by its code."""
        sizes = np.clip(list(diameters_px.values()), 1, _MAX_DIAMETER_PX).tolist()
        return cls(tuple(diameters_px), tuple(sizes), (LEAST_HEAT,) * len(sizes))

    @property
    def reach_px(self) -> int:
        """How far from a bloom the heat map still matters to it."""
        return int(max(map(_spacing_spots, self.diameters_px)) + 2) * SPOT_PX

    def state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, state: State) -> "BloomCounter":
        return cls(
            codes=state.get("codes", tuple[int, ...]),
            diameters_px=state.get("diameters_px", tuple[float, ...]),
            thresholds=state.get("thresholds", tuple[float, ...]),
            slope=state.get("slope", float),
            intercept=state.get("intercept", float),
        )

    def count(
        self,
        heat: NDArray[np.float32],
        species: NDArray[np.float32],
        has_data: NDArray[np.bool_],
        core: Slices,
    ) -> Blooms:
        """The blooms whose centres lie in a block's `core`, measured from its corner.

        The arrays have a value for each spot of the block: `heat` is the chance that it is a bloom's centre,
        and `species` is (species, rows, columns) the probability of each.
        """
        heat = blurred(blurred((heat + _FLOOR) * has_data, 1), 1)
        rows, columns = np.divmod(np.flatnonzero(heat > max(min(self.thresholds), LEAST_HEAT)), heat.shape[1])
        kept = _is_peak(heat, rows, columns, np.full(len(rows), _spacing_spots(0)))
        rows, columns = rows[kept], columns[kept]
        codes = (1 + _around(species, rows, columns).sum(axis=(1, 2)).argmax(axis=0)).astype(np.uint8)

        thresholds, spacings = np.full(1 + len(species), np.inf), np.zeros(1 + len(species))
        thresholds[list(self.codes)] = self.thresholds
        spacings[list(self.codes)] = list(map(_spacing_spots, self.diameters_px))
        kept = (heat[rows, columns] > thresholds[codes]) & _is_peak(heat, rows, columns, spacings[codes])
        rows, columns, codes = rows[kept], columns[kept], codes[kept]

        # The centre of mass of a peak's neighbours lies inside its own spot, and so in one block's core.
        near = _around(heat[None], rows, columns)[0]
        total = near.sum(axis=(0, 1))
        x = (columns + 0.5 + (near[:, 2] - near[:, 0]).sum(axis=0) / total).clip(columns, columns + 0.99)
        y = (rows + 0.5 + (near[2] - near[0]).sum(axis=0) / total).clip(rows, rows + 0.99)
        odds = np.exp(np.clip(self.slope * np.log(heat[rows, columns]) + self.intercept, -30, 30))
        # The picture may end inside a spot.
        right, bottom = (SPOT_PX * -(-part.stop // SPOT_PX) for part in reversed(core))
        blooms = Blooms(codes, x * SPOT_PX, y * SPOT_PX, (odds / (1 + odds)).astype(np.float32))
        blooms = blooms.within(Window.from_slices((core[0].start, bottom), (core[1].start, right)))
        np.minimum(blooms.columns, core[1].stop - 0.01, out=blooms.columns)
        np.minimum(blooms.rows, core[0].stop - 0.01, out=blooms.rows)
        return blooms.shifted(-core[1].start, -core[0].start)


def _spacing_spots(diameter_px: float) -> float:
    return max(_SPACING_DIAMETERS * diameter_px / SPOT_PX, 1.5)


def _around(planes: NDArray[np.float32], rows: NDArray[np.intp], columns: NDArray[np.intp]) -> NDArray:
    """(planes, 3, 3, spots) the values at some spots and their neighbours."""
    steps = np.array([-1, 0, 1])
    down = (rows + steps[:, None, None]).clip(0, planes.shape[1] - 1)
    across = (columns + steps[:, None]).clip(0, planes.shape[2] - 1)
    return planes[:, down, across]


@kernel
def _is_peak(heat: NDArray, rows: NDArray, columns: NDArray, radii: NDArray) -> NDArray:
    """Whether each spot is the hottest within its radius. Of two equals, the first in reading order is."""
    height, width = heat.shape
    found = np.ones(len(rows), np.bool_)
    for spot in range(len(rows)):
        row, column, reach = rows[spot], columns[spot], int(radii[spot])
        own = heat[row, column]
        for y in range(max(row - reach, 0), min(row + reach + 1, height)):
            for x in range(max(column - reach, 0), min(column + reach + 1, width)):
                is_earlier = y * width + x < row * width + column
                if heat[y, x] > own or (heat[y, x] == own and is_earlier):
                    found[spot] &= (y - row) ** 2 + (x - column) ** 2 > radii[spot] ** 2
    return found
