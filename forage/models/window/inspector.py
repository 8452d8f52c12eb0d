"""A window model opened up by feature family: Shapley values and permutation importance."""

from collections.abc import Sequence
from math import comb
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.dataset.tiles import Tile, class_pixels, sample_pixels
from forage.features.extract import CELL, WIDE, WINDOW, BlockFeatures, FeatureGroup
from forage.features.families import FAMILIES
from forage.geo.grid import grown
from forage.models.base import bounded
from forage.models.inspection import NEARBY_PX, Contributions, FeatureSet, Inspector, Place, Positions
from forage.models.window.mlp import Stage, softmax
from forage.models.window.predictor import WindowPredictor

_QUESTIONS = {"flower": "flower or ground?", "species": "which species?"}
_SCALE_MEANINGS = {CELL: "close up", WINDOW: "the window", WIDE: "the wider surroundings"}
_COMPARED_CELLS = 150
_LEAST_COMPARED_CELLS = 10
_SAMPLED_PIXELS = 12_000
_SHUFFLES = 2


class _Sample(NamedTuple):
    inputs: NDArray[np.float32]
    targets: NDArray[np.intp]
    weights: NDArray[np.float64]


class WindowInspector(Inspector[WindowPredictor]):
    def contributions(self, place: Place, code: int, rng: np.random.Generator) -> dict[str, Contributions]:
        """Each stage is compared with nearby places that it gave another class, if there are enough."""
        predictor, stages = self.predictor, self.predictor.stages
        core = place.block(predictor, place.pixel).core
        nearby = grown(core, max(stages.grid.aligned(NEARBY_PX), predictor.halo_px), place.picture.grid)
        pixels = place.picture.read(nearby)
        features = stages.extract(*pixels)
        probability = predictor.classify(features, bounded(None, pixels.valid.shape)).probability
        has_data = features.pixel_counts > 0
        is_flower = probability[GROUND] < 0.5
        cell = int(np.ravel_multi_index(place.cell_in(nearby, predictor.stride_px), has_data.shape))

        def against(name: str, output: int, rivals: NDArray[np.bool_], compared_with: str) -> Contributions:
            if np.count_nonzero(rivals & has_data) < _LEAST_COMPARED_CELLS:
                rivals, compared_with = has_data, "everything nearby"
            others = rng.permutation(np.flatnonzero(rivals & has_data))[:_COMPARED_CELLS]
            families, worth = _coalition_log_odds(self._stages[name], features, cell, others, output)
            return Contributions(
                question=_QUESTIONS[name],
                compared_with=compared_with,
                elsewhere=float(worth[0]),
                here=float(worth[-1]),
                families=dict(zip(families, shapley_values(worth).tolist(), strict=True)),
                meanings={family: FAMILIES[family].meaning for family in families},
            )

        if code == GROUND:
            return {"flower": against("flower", 0, is_flower, "flowers nearby")}
        found = {"flower": against("flower", 1, ~is_flower, "ground nearby")}
        if stages.species:
            is_other = is_flower & (probability[1:].argmax(axis=0) != code - 1)
            found["species"] = against("species", code - 1, is_other, "other species nearby")
        return found

    def importance(self, tiles: Sequence[Tile], rng: np.random.Generator) -> dict[FeatureSet, float]:
        classes = range(self.predictor.class_count)
        density = _SAMPLED_PIXELS / np.sqrt(class_pixels(tiles, len(classes))).sum()
        parts: dict[str, list[_Sample]] = {name: [] for name in self._stages}
        for tile in tiles:
            features = self.predictor.stages.extract(*tile.pixels)
            drawn = sample_pixels(tile.codes, classes, density, rng)
            cells = features.cells_at(drawn.rows, drawn.columns)
            is_flower = drawn.codes != GROUND
            for name, stage in self._stages.items():
                used, targets = (slice(None), is_flower) if name == "flower" else (is_flower, drawn.codes - 1)
                inputs = features.matrix(stage.groups, cells[used])
                weights = tile.weight * drawn.weights[used]
                parts[name].append(_Sample(inputs, targets[used].astype(np.intp), weights))

        losses = {}
        for name, stage in self._stages.items():
            sample = _Sample(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts[name], strict=True)))
            if len(set(sample.targets)) < 2:
                continue
            whole = _average_precision(stage, sample)
            for feature_set, rows in self._feature_sets(name, input_groups(stage, features)).items():
                shuffled = [_average_precision(stage, _shuffled(sample, rows, rng)) for _ in range(_SHUFFLES)]
                losses[feature_set] = whole - float(np.mean(shuffled))
        return losses

    def embed(self, tile: Tile, plants: Sequence[Positions]) -> NDArray[np.float64]:
        """The mean of the species stage's inputs over each plant."""
        stages = self.predictor.stages
        if not stages.species:
            return super().embed(tile, plants)
        features = stages.extract(*tile.pixels)
        means = []
        for positions in plants:
            cells, pixels = np.unique(features.cells_at(*positions), return_counts=True)
            means.append(features.matrix(stages.species.groups, cells) @ (pixels / pixels.sum()))
        return np.array(means)

    @property
    def _stages(self) -> dict[str, Stage]:
        stages = self.predictor.stages
        return {"flower": stages.flower} | ({"species": stages.species} if stages.species else {})

    def _feature_sets(self, stage: str, groups: list[FeatureGroup]) -> dict[FeatureSet, NDArray[np.bool_]]:
        """Each family at all scales and each scale of all families, with its rows among a stage's inputs."""
        grid = self.predictor.stages.grid
        meanings = {name: family.meaning for name, family in FAMILIES.items()}
        for scale, meaning in _SCALE_MEANINGS.items():
            meanings[scale] = f"{meaning} ({grid.cells_at(scale) * grid.stride_px} px)"
        sets = {}
        for by in ("family", "scale"):
            names = np.array([getattr(group, by) for group in groups])
            for name in dict.fromkeys(names.tolist()):
                sets[FeatureSet(stage, by, name, _QUESTIONS[stage], meanings[name])] = names == name
        return sets


def input_groups(stage: Stage, features: BlockFeatures) -> list[FeatureGroup]:
    """The group that each of a stage's inputs belongs to."""
    return [group for group in stage.groups for _ in features.matrix([group], np.array([0]))]


def shapley_values(worth: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each player's mean gain over all orders of joining. Bit `i` of an index into `worth` is player `i`.

    >>> shapley_values(np.array([0, 1, 0, 3])).tolist()
    [2.0, 1.0]
    """
    players = len(worth).bit_length() - 1
    coalitions = np.arange(len(worth))
    chances = np.array([1 / (players * comb(players - 1, size)) for size in range(players)])
    values = []
    for bit in 1 << np.arange(players):
        without = coalitions[coalitions & bit == 0]
        values.append(chances[np.bitwise_count(without)] @ (worth[without | bit] - worth[without]))
    return np.array(values)


def _coalition_log_odds(
    stage: Stage, features: BlockFeatures, cell: int, others: NDArray[np.intp], output: int
) -> tuple[list[str], NDArray[np.float64]]:
    """The families, and the log odds with each coalition of them. The rest are as in the `others`."""
    of_input = [group.family for group in input_groups(stage, features)]
    families = list(dict.fromkeys(of_input))
    bits = 1 << np.array([families.index(family) for family in of_input])
    here = features.matrix(stage.groups, np.array([cell]))
    elsewhere = features.matrix(stage.groups, others)
    mixed = (np.where((bits & known)[:, None], here, elsewhere) for known in range(2 ** len(families)))
    return families, np.array([_log_odds(stage.network(inputs), output).mean() for inputs in mixed])


def _log_odds(logits: NDArray[np.float32], output: int) -> NDArray[np.float64]:
    """A single logit is that of class 1 against class 0."""
    both = (np.vstack([np.zeros_like(logits), logits]) if len(logits) == 1 else logits).astype(np.float64)
    return both[output] - np.logaddexp.reduce(np.delete(both, output, axis=0))


def _shuffled(sample: _Sample, rows: NDArray[np.bool_], rng: np.random.Generator) -> _Sample:
    """Some inputs come from other places, drawn by area. They stay together, and so stay plausible."""
    donors = rng.choice(len(sample.weights), len(sample.weights), p=sample.weights / sample.weights.sum())
    inputs = sample.inputs.copy()
    inputs[rows] = inputs[rows][:, donors]
    return sample._replace(inputs=inputs)


def _average_precision(stage: Stage, sample: _Sample) -> float:
    """Of flowers, or the mean over the species that are there."""
    from sklearn.metrics import average_precision_score

    logits = stage.network(sample.inputs).astype(np.float64)
    ranked = {1: logits[0]} if len(logits) == 1 else dict(enumerate(softmax(logits)))
    scores = [
        average_precision_score(sample.targets == target, values, sample_weight=sample.weights)
        for target, values in ranked.items()
        if target in sample.targets
    ]
    return float(np.mean(scores))
