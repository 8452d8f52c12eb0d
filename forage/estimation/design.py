"""The sampling design: a map's strata, how many points each gets, and the record of where each came from.

Strata come in one order everywhere: clear ground, likely-missed ground, then the species by their codes.
"""

import hashlib
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError
from rasterio.windows import Window

from forage.classes import GROUND, Colour, count_classes, is_species
from forage.errors import SheetError, UsageError
from forage.estimation.estimator import Z_95
from forage.geo.grid import grown, within
from forage.mapping.species_map import Cells, SpeciesMap
from forage.progress import progress

DESIGN_FILE = "design.json"

CLEAR, LIKELY_MISSED, FIRST_SPECIES = 0, 1, 2

USUAL_MOST_POINTS = 600
"""More are drawn only on request, or where there are many species."""
MAX_POINTS = 5_000
_ADVISED_PER_STRATUM = 50
_FEWEST_PER_STRATUM = 10

# Nothing is known before the points are checked, so plan for a middling map.
_PLANNED_PRECISION = _PLANNED_RECALL = 0.7
_PLANNED_MISSES_IN_CLEAR = 0.1

# Misses lie on the rims of patches and where the model hesitated. Any rule gives unbiased areas; one that
# gathers most of the misses in little ground also gives narrow intervals.
NEAR_BLOOM_PX = 10
HESITANT_PROBABILITY = 0.05

_BLOCK_PX = 2048


class Design(BaseModel, frozen=True):
    """All that `estimate` needs besides the answers, so that it works without the map.

    Attributes
    ----------
    stratum_pixels
        The size of clear ground, likely-missed ground, then each species.
    points
        The stratum of each point, by its name.
    """

    format: Literal[1] = 1
    map_name: str
    map_sha256: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    pixel_area_m2: float | None
    stratum_pixels: tuple[int, ...]
    seed: int
    points: dict[str, int]

    @property
    def tag(self) -> str:
        """Ties a sheet to this design. The letter keeps spreadsheets from taking it for a number."""
        return "s" + hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:7]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise SheetError(
                f"{path} is missing. Keep the sheet in the folder that `forage sample` made, or give "
                "that folder with --sample."
            )
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise SheetError(
                f"{path} is not as `forage sample` wrote it. Draw it again with the same seed."
            ) from None


def map_digest(species_map: SpeciesMap) -> str:
    with species_map.path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def allocate(sizes: NDArray[np.int64], points: int | None, margin: float) -> NDArray[np.int64]:
    """Points for each stratum: `points` in all or, by default, enough for `margin` within a usual effort."""
    strata = np.count_nonzero(sizes)
    if points is None:
        needed = min(points_needed(sizes, margin).max(initial=0), USUAL_MOST_POINTS)
        points = int(min(max(needed, _ADVISED_PER_STRATUM * strata), MAX_POINTS))
    elif not _FEWEST_PER_STRATUM * strata <= points <= MAX_POINTS:
        raise UsageError(
            f"--points is {points:,}, but this map's {strata} strata take {_FEWEST_PER_STRATUM * strata} to "
            f"{MAX_POINTS:,}"
        )
    floor = _FEWEST_PER_STRATUM * (sizes > 0)
    beyond_floor = np.maximum(_shares(sizes) * points - floor, 1e-9) * (sizes > 0)
    ends = np.round(beyond_floor.cumsum() / beyond_floor.sum() * (points - floor.sum())).astype(np.int64)
    return np.minimum(floor + np.diff(ends, prepend=0), sizes)


def points_needed(sizes: NDArray[np.int64], margin: float) -> NDArray[np.int64]:
    """For each species, the size of the whole sample at which its area is planned to be within ± `margin`."""
    at_one_point = planned_margins(sizes, _shares(sizes))
    return np.ceil(np.nan_to_num(at_one_point / margin) ** 2).astype(np.int64)


def planned_margins(sizes: NDArray[np.int64], points: NDArray[np.number]) -> NDArray[np.float64]:
    """For each species, the "±" to expect as a share of its area. NaN if none of it is mapped."""
    margins = np.full(len(sizes) - FIRST_SPECIES, np.nan)
    drawn = sizes > 0
    for species in np.flatnonzero(drawn[FIRST_SPECIES:]):
        truly = np.zeros(len(sizes))
        found = truly[FIRST_SPECIES + species] = _PLANNED_PRECISION * sizes[FIRST_SPECIES + species]
        missed = found / _PLANNED_RECALL - found
        truly[CLEAR] = missed * _PLANNED_MISSES_IN_CLEAR
        truly[LIKELY_MISSED] = missed - truly[CLEAR]
        share = np.minimum(truly[drawn] / sizes[drawn], _PLANNED_PRECISION)
        variance = sizes[drawn].astype(float) ** 2 @ (share * (1 - share) / points[drawn])
        margins[species] = Z_95 * np.sqrt(variance) / (found + missed)
    return margins


def _shares(sizes: NDArray[np.int64]) -> NDArray[np.float64]:
    """Species get equal shares, however rare. Ground gets at least half: every species' misses lie there."""
    weights = (sizes > 0).astype(float)
    weights[[CLEAR, LIKELY_MISSED]] *= np.array([2, 1]) * max(1, weights[FIRST_SPECIES:].sum() / 3)
    return weights / weights.sum()


class Strata:
    """A map's strata, counted block by block so that the n-th pixel of any can be found again."""

    def __init__(self, species_map: SpeciesMap) -> None:
        self.map, self.probability = species_map, species_map.probability
        self.names = ["clear ground", "likely-missed ground", *species_map.classes[GROUND + 1 :]]
        self.blocks = list(species_map.grid.windows(_BLOCK_PX))
        counts = []
        with progress(f"Measuring the strata of {species_map.name}", len(self.blocks)) as advance:
            for block in self.blocks:
                counts.append(count_classes(self._read(block), len(self.names)))
                advance(1)
        self.before_block = np.cumsum([np.zeros(len(self.names), np.int64), *counts], axis=0)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.before_block[-1]

    def draw(self, points: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
        """(column, row, stratum) of `points` distinct pixels in each stratum, in random order."""
        ranks = [
            rng.choice(size, count, replace=False) for size, count in zip(self.sizes, points, strict=True)
        ]
        drawn = []
        for block, before, after in zip(self.blocks, self.before_block, self.before_block[1:], strict=False):
            here = [
                rank[(low <= rank) & (rank < high)] - low
                for rank, low, high in zip(ranks, before, after, strict=True)
            ]
            if not (wanted := {stratum: rank for stratum, rank in enumerate(here) if len(rank)}):
                continue
            strata = self._read(block)
            for stratum, rank in wanted.items():
                rows, columns = np.divmod(np.flatnonzero(strata == stratum)[rank], block.width)
                places = columns + block.col_off, rows + block.row_off
                drawn.append(np.column_stack([*places, np.full_like(rows, stratum)]))
        return rng.permutation(np.concatenate(drawn))

    def _read(self, block: Window) -> NDArray[Any]:
        """The stratum of each pixel. No data is in none."""
        around = grown(block, NEAR_BLOOM_PX, self.map.grid)
        codes, core = self.map.read(around), within(block, around)
        bloom = is_species(codes).view(np.uint8)
        likely = cv2.dilate(bloom, np.ones((2 * NEAR_BLOOM_PX + 1,) * 2, np.uint8))[core] > 0
        if self.probability:
            cells = Cells.under(self.probability, self.map.grid, block, ground_only=True)
            likely |= cells.bloom_above(HESITANT_PROBABILITY)
        strata = codes[core] + np.uint16(FIRST_SPECIES - 1)
        strata[(strata == LIKELY_MISSED) & ~likely] = CLEAR
        return strata
