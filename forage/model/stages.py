"""The first look at a block: is there a flower in each cell, and of which species?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.features.families import FAMILIES
from forage.features.palette import Palette
from forage.features.survey import Cells, Survey, survey_block
from forage.features.textons import Textons
from forage.features.windows import WindowGrid
from forage.model.familiarity import Familiarity
from forage.model.network import Stage

MAX_LOGIT = 10
"""Beyond this a classifier is only extrapolating, and would outvote its neighbours."""
_CELLS_AT_ONCE = 2048


@dataclass(frozen=True)
class Stages:
    """Everything that is fitted to the training labels themselves. `species` is None if there is only one."""

    grid: WindowGrid
    palette: Palette
    textons: Textons
    flower: Stage
    species: Stage | None
    familiarity: Familiarity

    def __post_init__(self) -> None:
        widths = {"histogram": self.palette.bin_count, "textons": len(self.textons.biases)}
        widths["plant_textons"] = 1 + widths["textons"]
        for stage in filter(None, (self.flower, self.species)):
            width = sum(
                widths.get(group.family) or len(FAMILIES[group.family].names) for group in stage.groups
            )
            if stage.network.weights[0].shape[1] != width:
                raise ValueError("a classifier doesn't fit its features")
        rows = self.familiarity.rows
        if (
            len(self.flower.network.biases[-1]) != 1
            or not 0 <= rows.min() <= rows.max() < self.flower.network.weights[0].shape[1]
        ):
            raise ValueError("the flower stage has the wrong shape")

    @property
    def species_count(self) -> int:
        return len(self.species.network.biases[-1]) if self.species else 1

    def survey(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> Survey:
        return survey_block(rgb, valid, self.grid, self.palette, self.textons)

    def find_flowers(self, survey: Survey, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(2, rows, columns) the flower logit and the unfamiliarity, at least of the `wanted` cells."""
        found = np.zeros((2, wanted.size), np.float32)
        for cells in _batches(wanted):
            inputs = survey.inputs(self.flower.groups, cells)
            found[0, cells] = self.flower.network(inputs)[0].clip(-MAX_LOGIT, MAX_LOGIT)
            found[1, cells] = self.familiarity.unfamiliarity(inputs)
        return found.reshape(2, *wanted.shape)

    def name_species(self, survey: Survey, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(species, rows, columns) logits, the best at 0, at least of the `wanted` cells."""
        found = np.zeros((self.species_count, wanted.size), np.float32)
        if self.species:
            for cells in _batches(wanted):
                logits = self.species.network(survey.inputs(self.species.groups, cells))
                found[:, cells] = np.maximum(logits - logits.max(axis=0), -MAX_LOGIT)
        return found.reshape(-1, *wanted.shape)


def _batches(wanted: NDArray[np.bool_]) -> Iterator[Cells]:
    """Bands of rows, whose features fit the cache. Where most cells are wanted, it is quicker to take all."""
    columns, rows = wanted.shape[1], np.flatnonzero(wanted.any(axis=1))
    step = max(1, _CELLS_AT_ONCE // columns)
    for top in range(rows[0], rows[-1] + 1, step) if len(rows) else ():
        band = wanted[top : min(top + step, rows[-1] + 1)]
        if band.mean() > 0.7:
            yield slice(top * columns, top * columns + band.size)
        elif band.any():
            yield top * columns + np.flatnonzero(band)
