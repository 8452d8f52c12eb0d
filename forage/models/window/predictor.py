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
from forage.features.pyramid import SPOT_PX
from forage.features.spot_features import spot_feature_count
from forage.features.textons import Textons, first_spots
from forage.models.base import Learner, Prediction, Predictor, Slices, bounded
from forage.models.file import State
from forage.models.window.mlp import MAX_WIDTH, MLP, Stage, softmax
from forage.models.window.refine import (
    FLOWER_TERMS,
    SPOT_STAGE_TERMS,
    Plane,
    Refinement,
    classify_pixels,
    colour_logit,
    flower_terms,
    gate_logit,
    is_unsure,
    species_terms,
    spot_species_logits,
    spot_stage_terms,
    to_spots,
)
from forage.models.window.spots import CentreStage, SpotClasses, centre_feature_count, classify_spots

if TYPE_CHECKING:
    from forage.models.window.inspector import WindowInspector

MAX_LOGIT = 10
"""Beyond this a classifier is only extrapolating, and would outvote its neighbours."""
_CELLS_AT_ONCE = 4096
# A pixel interpolates between cells, and each of those looks at its neighbours.
_CELLS_CONSULTED = 2
_LEAST_SHARE = 0.02
_LIKELY = 0.1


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
    """Everything that is fitted to the training labels themselves.

    Attributes
    ----------
    flower, species
        The classifiers of cells. `species` is None if there is only one.
    spots
        The classifier of spots. Models from forage 0.1 have none.
    centres
        None if nothing is counted.
    row_step
        As for `extract_features`.
    """

    grid: WindowGrid
    palette: Palette
    textons: Textons
    flower: Stage
    species: Stage | None
    novelty: Novelty
    spots: MLP | None = None
    centres: CentreStage | None = None
    row_step: int = 2

    def __post_init__(self) -> None:
        widths = {"histogram": self.palette.bin_count, "textons": len(self.textons.biases)}
        widths["plant_textons"] = 1 + widths["textons"]
        for stage in filter(None, (self.flower, self.species)):
            width = sum(
                widths.get(group.family) or len(FAMILIES[group.family].names) for group in stage.groups
            )
            if stage.network.input_count != width:
                raise ValueError("a classifier doesn't fit its features")
        rows = self.novelty.rows
        flower = self.flower.network
        if flower.output_count != 1 or not 0 <= rows.min() <= rows.max() < flower.input_count:
            raise ValueError("the flower stage has the wrong shape")
        if not 0 < self.row_step <= self.grid.stride_px:
            raise ValueError("the row step is out of range")
        self._check_spot_stages()

    def _check_spot_stages(self) -> None:
        spots, centres = self.spots, self.centres
        if spots and (
            spots.input_count != spot_feature_count(len(self.textons.biases))
            or len(spots.layers) != 1
            or spots.output_count != 1 + self.species_count
        ):
            raise ValueError("the spot stage has the wrong shape")
        if centres and (
            not spots
            or centres.network.input_count != centre_feature_count(centres.counter)
            or max(centres.counter.codes) > self.species_count
        ):
            raise ValueError("the centre stage has the wrong shape")

    @property
    def species_count(self) -> int:
        return self.species.network.output_count if self.species else 1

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
            "row_step": self.row_step,
            "spots": self.spots and self.spots.state(),
            "centres": self.centres and self.centres.state(),
        }

    @classmethod
    def from_state(cls, state: State) -> "Stages":
        grid, palette, textons = (state.get(key, State) for key in ("grid", "palette", "textons"))
        species = state.get("species", State | None)
        spots, centres = (state.get(key, State | None, None) for key in ("spots", "centres"))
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
            row_step=state.get("row_step", int, 2),
            spots=spots and MLP.from_state(spots),
            centres=centres and CentreStage.from_state(centres),
        )

    def extract(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> BlockFeatures:
        return extract_features(rgb, valid, self.grid, self.palette, self.textons, self.row_step)

    def flower_logits(self, features: BlockFeatures, wanted: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(2, rows, columns) the flower logit and the unfamiliarity, at least of the `wanted` cells."""
        found = np.zeros((2, wanted.size), np.float32)
        for cells in _batches(wanted):
            inputs = features.matrix(self.flower.groups, cells)
            found[0, cells] = self.flower.network(inputs)[0].clip(-MAX_LOGIT, MAX_LOGIT)
            found[1, cells] = self.novelty.unfamiliarity(inputs)
        return found.reshape(2, *wanted.shape)

    def flower_terms(
        self, features: BlockFeatures, cell_logit: Plane, region: Slices = np.s_[:, :]
    ) -> tuple[list[Plane], SpotClasses | None]:
        """The planes that the refinement mixes, and what any spot stage made of a `region` of spots."""
        terms = flower_terms(cell_logit, features.pixel_counts > 0, features.spots, self.grid.stride_px)
        if not self.spots:
            return terms, None
        spots = classify_spots(self.spots, features, gate_logit(terms), region)
        return terms + spot_stage_terms(spots.flower_logit, features.spots.has_data), spots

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
    """Two stages classify each cell and a third each spot. Their logits are refined down to the pixel."""

    kind: ClassVar[str] = "windows"

    stages: Stages
    refinement: Refinement

    def __post_init__(self) -> None:
        if self.stages.species_count != len(self.refinement.thresholds):
            raise ValueError("the stages and the refinement know different species")
        term_count = len(FLOWER_TERMS) + (len(SPOT_STAGE_TERMS) if self.stages.spots else 0)
        if len(self.refinement.flower_weights) != term_count:
            raise ValueError("the refinement has the wrong number of weights")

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
        grid, centres = self.stages.grid, self.stages.centres
        cells = max(grid.cells_at(WIDE) // 2 + 1, _CELLS_CONSULTED + 2)
        return grid.aligned(max(cells * grid.stride_px, centres.reach_px if centres else 0))

    @property
    def counted(self) -> tuple[int, ...]:
        return self.stages.centres.counter.codes if self.stages.centres else ()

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

    def warm_learner(self, recalibrate: bool = True) -> Learner:
        from forage.models.window.fit import Settings
        from forage.models.window.learner import WindowLearner

        return WindowLearner(Settings.like(self.stages), start=self, recalibrates=recalibrate)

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
        stages, refinement = self.stages, self.refinement
        cells = features.grid.cells_of(core)
        has_data = features.pixel_counts > 0
        around = self._surroundings(core)
        consulted = np.zeros_like(has_data)
        consulted[features.grid.cells_of(around)] = True
        consulted &= has_data

        cell_logit, unfamiliarity = stages.flower_logits(features, consulted)
        terms, spots = stages.flower_terms(features, cell_logit, _spots_of(around))
        spot_logit = refinement.flower_logit(terms)
        flower = self._flower_probability(features, spot_logit)
        flower_share = _per_cell(np.add, flower, features) / np.maximum(features.sums["textons"][0], 1)
        if not stages.species:
            codes, species_shares = np.ones(spot_logit.shape, np.uint8), np.ones((1, 1, 1), np.float32)
        elif spots:
            codes, species_shares = self._species_of_spots(features, cell_logit, spots, flower, consulted)
        else:
            possible = self._could_be_flower(features, spot_logit) | (flower_share > _LEAST_SHARE)
            logits = self._species_logits(features, cell_logit, _grown(possible) & consulted)
            codes, species_shares = self._best_species(logits, spot_logit.shape), softmax(logits)

        weight = refinement.pixel_weight / STEPS_PER_LOGIT
        thresholds = np.array([0, *refinement.thresholds], np.float32) + np.float32(weight * EVEN_ODDS)
        spot_logit -= thresholds.take(codes)
        species = classify_pixels(spot_logit, codes, features.evidence, weight, core, NO_DATA)

        probability = np.vstack([1 - flower_share[None], flower_share * species_shares])
        probability[:, ~has_data] = unfamiliarity[~has_data] = np.nan
        layers = {"probability": probability[:, *cells], "unfamiliarity": unfamiliarity[None, *cells]}
        if not (stages.centres and spots):
            return Prediction(species, layers)
        return Prediction(species, layers, stages.centres.count(spots, features.spots.has_data, core))

    def _surroundings(self, core: Slices) -> Slices:
        """The pixels whose cells and spots have a say in the `core`."""
        centres = self.stages.centres
        reach = max(_CELLS_CONSULTED * self.stride_px, centres.spot_reach_px if centres else 0)
        rows, columns = (slice(max(part.start - reach, 0), part.stop + reach) for part in core)
        return rows, columns

    def _flower_probability(self, features: BlockFeatures, spot_logit: Plane) -> Plane:
        spots = features.spots
        logit = spot_logit + np.float32(self.refinement.pixel_weight) * colour_logit(spots.evidence)
        return (0.5 + 0.5 * np.tanh(logit / 2)) * spots.has_data

    def _could_be_flower(self, features: BlockFeatures, spot_logit: Plane) -> NDArray[np.bool_]:
        """The cells in which the right colour would make a pixel a flower."""
        most_from_colour = abs(self.refinement.pixel_weight) * EVEN_ODDS / STEPS_PER_LOGIT
        return _per_cell(np.maximum, spot_logit, features) + most_from_colour > min(
            self.refinement.thresholds
        )

    def _species_logits(
        self, features: BlockFeatures, cell_logit: Plane, wanted: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """The cells' part of the calibrated logits. The species stage runs only on the `wanted` cells."""
        logits = self.stages.species_logits(features, wanted)
        return self.refinement.species_logits(species_terms(logits, cell_logit, wanted))

    def _best_species(self, logits: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.uint8]:
        """The code of the likeliest species at each spot, from the cells' `logits` alone."""
        codes, best = np.zeros(shape, np.uint8), np.full(shape, -np.inf, np.float32)
        for code, (logit, offset) in enumerate(zip(logits, self.refinement.species_offsets, strict=True), 1):
            rival = to_spots(logit + offset, self.stride_px, shape)
            np.copyto(codes, code, where=rival > best)
            best = np.maximum(best, rival)
        return codes

    def _species_of_spots(
        self,
        features: BlockFeatures,
        cell_logit: Plane,
        spots: SpotClasses,
        flower: Plane,
        consulted: NDArray[np.bool_],
    ) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        """Each spot's code, and each species' share of each cell's flowers.

        Only the spots that may be a `flower`, or lie beside one, are named. The rest have the first code.
        """
        refinement = self.refinement
        possible = flower > min(_LEAST_SHARE, 0.1 / (1 + np.exp(-min(refinement.thresholds))))
        named = np.flatnonzero(_grown(possible, 1))
        rows, columns = np.divmod(named, flower.shape[1])
        cell_shape = consulted.shape
        last_pixels = np.array([rows, columns]) * SPOT_PX + SPOT_PX - 1
        cells = np.ravel_multi_index(last_pixels // self.stride_px, cell_shape, mode="clip")
        chances = flower.take(named)

        logits = spot_species_logits(spots.species.reshape(len(spots.species), -1).take(named, axis=1))
        unsure = is_unsure(logits)
        wanted = np.zeros_like(consulted)
        wanted.flat[cells[unsure & (chances > _LIKELY)]] = any(refinement.species_weights)
        by_cell = self._species_logits(features, cell_logit, _grown(wanted, 1) & consulted)
        from_cells = [to_spots(logit, self.stride_px, flower.shape).ravel().take(named) for logit in by_cell]
        biases = np.array(refinement.species_biases, np.float32)[:, None]
        logits = refinement.spot_species_weight * logits + np.where(unsure, from_cells, biases)

        codes = np.ones(flower.shape, np.uint8)
        codes[rows, columns] = 1 + (logits.T + refinement.species_offsets).argmax(axis=1)
        totals = np.array([np.bincount(cells, chances * share, wanted.size) for share in softmax(logits)])
        totals = totals.reshape(by_cell.shape) + 1e-6 * softmax(by_cell)
        return codes, (totals / totals.sum(axis=0)).astype(np.float32)


def _spots_of(pixels: Slices) -> Slices:
    rows, columns = (slice(part.start // SPOT_PX, -(-part.stop // SPOT_PX)) for part in pixels)
    return rows, columns


def _grown(cells: NDArray[np.bool_], by: int = _CELLS_CONSULTED) -> NDArray[np.bool_]:
    return cv2.dilate(cells.view(np.uint8), np.ones((2 * by + 1,) * 2, np.uint8)).view(np.bool_)


def _per_cell(combine: np.ufunc, spots: Plane, features: BlockFeatures) -> Plane:
    for axis, cells in enumerate(features.pixel_counts.shape):
        starts = first_spots(cells, features.grid.stride_px, spots.shape[axis])[:-1]
        spots = combine.reduceat(spots, starts, axis)
    return spots
