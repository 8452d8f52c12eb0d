"""Stratified random pixels of a map."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, is_species
from forage.ecology.allocation import CLEAR, FIRST_SPECIES, LIKELY_MISSED
from forage.ecology.cells import Cells
from forage.imagery import count_classes, grown, within
from forage.mapping import SpeciesMap
from forage.progress import progress

# Misses lie on the rims of patches and where the model hesitated. Any rule gives unbiased areas; one that
# gathers most of the misses in little ground also gives narrow intervals.
NEAR_BLOOM_PX = 10
HESITANT_PROBABILITY = 0.05

_BLOCK_PX = 2048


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
