"""The default predictor: window features, two classifiers, refinement to the pixel."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import NO_DATA
from forage.features.extract import WIDE, BlockFeatures, Cells, WindowGrid, extract_features
from forage.features.families import FAMILIES
from forage.features.palette import EVEN_ODDS, STEPS_PER_LOGIT, Palette
from forage.features.textons import Textons, first_spots
from forage.models.base import Learner, Prediction, Predictor, Slices, bounded
from forage.models.file import State
from forage.models.window.mlp import MAX_WIDTH, Stage, softmax
from forage.models.window.refine import (
    Plane,
    Refinement,
    classify_pixels,
    colour_logit,
    flower_terms,
    species_terms,
    to_spots,
)

if TYPE_CHECKING:
    from forage.models.window.inspector import WindowInspector

MAX_LOGIT = 10
"""Beyond this a classifier is only extrapolating, and would outvote its neighbours."""
_CELLS_AT_ONCE = 2048
# A pixel interpolates between cells, and each of those looks at its neighbours.
_CELLS_CONSULTED = 2
_LEAST_SHARE = 0.02


@dataclass(frozen=True)
class Novelty:
    """Novelty detection: how far a window lies from the training data, in whitened features.

    This is Meyer and Pebesma's dissimilarity index, with a few dozen prototypes for the training samples.

    Attributes
    ----------
    rows
        Which of the flower stage's inputs are compared.
    mean, whitening
        What centres them, and the matrix that then evens out their spread.
    limit
        The distance beyond which a window is unfamiliar.
    """

    rows: NDArray[np.int64]
    mean: NDArray[np.float32]
    whitening: NDArray[np.float32]
    prototypes: NDArray[np.float32]
    limit: float

    def __post_init__(self) -> None:
        count = len(self.rows)
        shapes = self.rows.shape, self.mean.shape, self.whitening.shape, self.prototypes.shape[1:]
        if (
            shapes != ((count,), (count,), (count, count), (count,))
            or not all(0 < side <= MAX_WIDTH for side in self.prototypes.shape)
            or self.limit < 1e-9
        ):
            raise ValueError("the prototypes have the wrong shape or limit")

    def state(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "mean": self.mean,
            "whitening": self.whitening,
            "prototypes": self.prototypes,
            "limit": self.limit,
        }

    @classmethod
    def from_state(cls, state: State) -> "Novelty":
        return cls(
            rows=state.get("rows", np.int64),
            mean=state.get("mean", np.float32),
            whitening=state.get("whitening", np.float32),
            prototypes=state.get("prototypes", np.float32),
            limit=state.get("limit", float),
        )

    def unfamiliarity(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """For (features, windows), the distance to the nearest prototype, as a multiple of the limit."""
        points = self.whitening @ (inputs[self.rows] - self.mean[:, None])
        closeness = self.prototypes @ points
        closeness -= (self.prototypes**2).sum(axis=1, keepdims=True) / 2
        squared = np.einsum("ij,ij->j", points, points) - 2 * closeness.max(axis=0)
        return np.sqrt(np.maximum(squared, 0)) / self.limit


@dataclass(frozen=True)
class Stages:
    """Everything that is fitted to the training labels themselves. `species` is None if there is only one."""

    grid: WindowGrid
    palette: Palette
    textons: Textons
    flower: Stage
    species: Stage | None
    novelty: Novelty

    def __post_init__(self) -> None:
        widths = {"histogram": self.palette.bin_count, "textons": len(self.textons.biases)}
        widths["plant_textons"] = 1 + widths["textons"]
        for stage in filter(None, (self.flower, self.species)):
            width = sum(
                widths.get(group.family) or len(FAMILIES[group.family].names) for group in stage.groups
            )
            if stage.network.weights[0].shape[1] != width:
                raise ValueError("a classifier doesn't fit its features")
        rows = self.novelty.rows
        if (
            len(self.flower.network.biases[-1]) != 1
            or not 0 <= rows.min() <= rows.max() < self.flower.network.weights[0].shape[1]
        ):
            raise ValueError("the flower stage has the wrong shape")

    @property
    def species_count(self) -> int:
        return len(self.species.network.biases[-1]) if self.species else 1

    def state(self) -> dict[str, Any]:
        textons = self.textons
        return {
            "grid": {"window_px": self.grid.window_px, "stride_px": self.grid.stride_px},
            "palette": {"bins": self.palette.bins, "evidence": self.palette.evidence},
            "textons": {
                "weights": textons.weights,
                "biases": textons.biases,
                "plant_weights": textons.plant_weights,
                "plant_bias": textons.plant_bias,
            },
            "flower": self.flower.state(),
            "species": self.species and self.species.state(),
            "novelty": self.novelty.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "Stages":
        grid, palette, textons = (state.get(key, State) for key in ("grid", "palette", "textons"))
        species = state.get("species", State | None)
        return cls(
            grid=WindowGrid(grid.get("window_px", int), grid.get("stride_px", int)),
            palette=Palette(palette.get("bins", np.uint8), palette.get("evidence", np.uint8)),
            textons=Textons(
                weights=textons.get("weights", np.float32),
                biases=textons.get("biases", np.float32),
                plant_weights=textons.get("plant_weights", np.float32),
                plant_bias=textons.get("plant_bias", float),
            ),
            flower=Stage.from_state(state.get("flower", State)),
            species=species and Stage.from_state(species),
            novelty=Novelty.from_state(state.get("novelty", State)),
        )

    def extract(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> BlockFeatures:
        return extract_features(rgb, valid, self.grid, self.palette, self.textons)

    def flower_logits(self, features: BlockFeatures, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(2, rows, columns) the flower logit and the unfamiliarity, at least of the `wanted` cells."""
        found = np.zeros((2, wanted.size), np.float32)
        for cells in _batches(wanted):
            inputs = features.matrix(self.flower.groups, cells)
            found[0, cells] = self.flower.network(inputs)[0].clip(-MAX_LOGIT, MAX_LOGIT)
            found[1, cells] = self.novelty.unfamiliarity(inputs)
        return found.reshape(2, *wanted.shape)

    def species_logits(self, features: BlockFeatures, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(species, rows, columns) logits, the best at 0, at least of the `wanted` cells."""
        found = np.zeros((self.species_count, wanted.size), np.float32)
        if self.species:
            for cells in _batches(wanted):
                logits = self.species.network(features.matrix(self.species.groups, cells))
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


@dataclass(frozen=True)
class WindowPredictor(Predictor):
    """Two stages classify each cell, and their logits are refined down to the pixel."""

    kind: ClassVar[str] = "windows"

    stages: Stages
    refinement: Refinement

    def __post_init__(self) -> None:
        if self.stages.species_count != len(self.refinement.thresholds):
            raise ValueError("the stages and the refinement know different species")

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

    @property
    def context_px(self) -> int:
        return self.stages.grid.wide_px

    def inspector(self) -> "WindowInspector":
        from forage.models.window.inspector import WindowInspector

        return WindowInspector(self)

    def learner(self) -> Learner:
        from forage.models.window.fit import Settings
        from forage.models.window.learner import WindowLearner

        return WindowLearner(Settings(self.stages.grid))

    def warm_learner(self) -> Learner:
        from forage.models.window.fit import Settings
        from forage.models.window.learner import WindowLearner

        return WindowLearner(Settings.like(self.stages), start=self)

    def state(self) -> dict[str, Any]:
        return {**self.stages.state(), "refinement": self.refinement.state()}

    @classmethod
    def from_state(cls, state: State) -> "WindowPredictor":
        return cls(Stages.from_state(state), Refinement.from_state(state.get("refinement", State)))

    def predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: Slices | None = None
    ) -> Prediction:
        return self.classify(self.stages.extract(rgb, valid), bounded(core, valid.shape))

    def classify(self, features: BlockFeatures, core: Slices) -> Prediction:
        """Predict the `core` of a block whose features are at hand."""
        refinement = self.refinement
        stride = self.stride_px
        cells = features.grid.cells_of(core)
        has_data = features.pixel_counts > 0
        consulted = np.zeros_like(has_data)
        consulted[cells] = True
        consulted = _grown(consulted) & has_data

        cell_logit, unfamiliarity = self.stages.flower_logits(features, consulted)
        spot_logit = refinement.flower_logit(flower_terms(cell_logit, has_data, features.spots, stride))
        flower_share = self._flower_share(features, spot_logit)
        species_logits = self._species_logits(features, cell_logit, spot_logit, flower_share, consulted)

        codes = _best_species(species_logits, refinement.species_offsets, stride, spot_logit.shape)
        weight = refinement.pixel_weight / STEPS_PER_LOGIT
        spot_logit -= np.array([0, *refinement.thresholds], np.float32).take(codes) + np.float32(
            weight * EVEN_ODDS
        )
        species = classify_pixels(spot_logit, codes, features.evidence, weight, core, NO_DATA)

        probability = np.vstack([1 - flower_share[None], flower_share * softmax(species_logits)])
        probability[:, ~has_data] = unfamiliarity[~has_data] = np.nan
        layers = {"probability": probability[:, *cells], "unfamiliarity": unfamiliarity[None, *cells]}
        return Prediction(species, layers)

    def _flower_share(self, features: BlockFeatures, spot_logit: Plane) -> Plane:
        spots = features.spots
        logit = spot_logit + np.float32(self.refinement.pixel_weight) * colour_logit(spots.evidence)
        probability = (0.5 + 0.5 * np.tanh(logit / 2)) * spots.has_data
        return _per_cell(np.add, probability, features) / np.maximum(features.sums["textons"][0], 1)

    def _species_logits(
        self,
        features: BlockFeatures,
        cell_logit: Plane,
        spot_logit: Plane,
        share: Plane,
        consulted: NDArray[np.bool_],
    ) -> NDArray[np.float32]:
        """Calibrated logits of each cell. The classifier runs only near where a pixel could be a flower."""
        refinement = self.refinement
        if not self.stages.species:
            return np.zeros((1, *share.shape), np.float32)
        most_from_colour = abs(refinement.pixel_weight) * EVEN_ODDS / STEPS_PER_LOGIT
        possible = _per_cell(np.maximum, spot_logit, features) + most_from_colour > min(refinement.thresholds)
        wanted = _grown(possible | (share > _LEAST_SHARE)) & consulted
        logits = self.stages.species_logits(features, wanted)
        return refinement.species_logits(species_terms(logits, cell_logit, wanted))


def _grown(cells: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * _CELLS_CONSULTED + 1,) * 2, np.uint8)).view(np.bool_)


def _per_cell(combine: np.ufunc, spots: Plane, features: BlockFeatures) -> Plane:
    for axis, cells in enumerate(features.pixel_counts.shape):
        starts = first_spots(cells, features.grid.stride_px, spots.shape[axis])[:-1]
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
