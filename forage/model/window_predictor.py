"""The default predictor: window features, two classifiers, a second look, pixel edges."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import NO_DATA
from forage.features.palette import EVEN_ODDS, STEPS_PER_LOGIT
from forage.features.survey import Survey
from forage.features.textons import first_spots
from forage.features.windows import WIDE
from forage.model.network import softmax
from forage.model.pixel_edges import classify_pixels
from forage.model.predictor import Layers, bounded
from forage.model.second_look import Plane, SecondLook, colour_logit, flower_terms, species_terms, to_spots
from forage.model.stages import Stages

# A pixel interpolates between cells, and each of those looks at its neighbours.
_CELLS_CONSULTED = 2
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class WindowPredictor:
    """A `Predictor`."""

    kind: ClassVar[str] = "windows"

    stages: Stages
    second_look: SecondLook

    def __post_init__(self) -> None:
        if self.stages.species_count != len(self.second_look.thresholds):
            raise ValueError("the stages and the second look know different species")

    @property
    def class_count(self) -> int:
        return 1 + self.stages.species_count

    @property
    def stride_px(self) -> int:
        return self.stages.grid.stride_px

    @property
    def alignment_px(self) -> int:
        return self.stages.grid.alignment_px

    @property
    def halo_px(self) -> int:
        # The core's own cells see their whole wide window. Those just outside lose its last row or two,
        # which very rarely changes a pixel; an exact halo would cost an eighth more time.
        grid = self.stages.grid
        return grid.aligned(max(grid.cells_at(WIDE) // 2 + 1, _CELLS_CONSULTED + 2) * grid.stride_px)

    def predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: tuple[slice, slice] | None = None
    ) -> Layers:
        return self.interpret(self.stages.survey(rgb, valid), bounded(core, valid.shape))

    def interpret(self, survey: Survey, core: tuple[slice, slice]) -> Layers:
        """The layers of a surveyed block's `core`."""
        look, stride, cells = self.second_look, self.stride_px, survey.grid.cells_of(core)
        has_data, consulted = survey.pixel_counts > 0, np.zeros(survey.pixel_counts.shape, np.bool_)
        consulted[cells] = True
        consulted = _grown(consulted) & has_data

        cell_logit, unfamiliarity = self.stages.find_flowers(survey, consulted)
        spot_logit = look.flower_logit(flower_terms(cell_logit, has_data, survey.spots, stride))
        flower_share = self._flower_share(survey, spot_logit)
        species_logits = self._species_logits(survey, cell_logit, spot_logit, flower_share, consulted)

        codes = _best_species(species_logits, look.species_offsets, stride, spot_logit.shape)
        weight = look.pixel_weight / STEPS_PER_LOGIT
        spot_logit -= np.array([0, *look.thresholds], np.float32).take(codes) + np.float32(weight * EVEN_ODDS)
        species = classify_pixels(spot_logit, codes, survey.evidence, weight, core, NO_DATA)

        probability = np.vstack([1 - flower_share[None], flower_share * softmax(species_logits)])
        probability[:, ~has_data] = unfamiliarity[~has_data] = np.nan
        return Layers(species, probability[:, *cells], unfamiliarity[cells])

    def _flower_share(self, survey: Survey, spot_logit: Plane) -> Plane:
        spots = survey.spots
        logit = spot_logit + np.float32(self.second_look.pixel_weight) * colour_logit(spots.evidence)
        probability = (0.5 + 0.5 * np.tanh(logit / 2)) * spots.has_data
        return _per_cell(np.add, probability, survey) / np.maximum(survey.sums["textons"][0], 1)

    def _species_logits(
        self, survey: Survey, cell_logit: Plane, spot_logit: Plane, share: Plane, consulted: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Calibrated logits of each cell. The classifier runs only near where a pixel could be a flower."""
        look = self.second_look
        if not self.stages.species:
            return np.zeros((1, *share.shape), np.float32)
        most_from_colour = abs(look.pixel_weight) * EVEN_ODDS / STEPS_PER_LOGIT
        possible = _per_cell(np.maximum, spot_logit, survey) + most_from_colour > min(look.thresholds)
        wanted = _grown(possible | (share > _LEAST_SHARE)) & consulted
        logits = self.stages.name_species(survey, wanted)
        return look.species_logits(species_terms(logits, cell_logit, wanted))


def _grown(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * _CELLS_CONSULTED + 1,) * 2, np.uint8)).view(np.bool_)


def _per_cell(combine: np.ufunc, spots: Plane, survey: Survey) -> Plane:
    for axis, cells in enumerate(survey.pixel_counts.shape):
        starts = first_spots(cells, survey.grid.stride_px, spots.shape[axis])[:-1]
        spots = combine.reduceat(spots, starts, axis)
    return spots


def _best_species(
    logits: NDArray[np.float32], offsets: tuple[float, ...], stride_px: int, shape: tuple[int, ...]
) -> NDArray[np.uint8]:
    """The code of the likeliest species at each spot."""
    codes = np.ones(shape, np.uint8)
    if len(offsets) > 1:
        best = to_spots(logits[0] + offsets[0], stride_px, shape)
        for index in range(1, len(offsets)):
            rival = to_spots(logits[index] + offsets[index], stride_px, shape)
            np.copyto(codes, index + 1, where=rival > best)
            best = np.maximum(best, rival)
    return codes
