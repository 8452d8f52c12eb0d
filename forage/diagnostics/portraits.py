"""Each labelled plant as a whole: what the held-out map made of it, and what it looks like."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.diagnostics.auc import Auc, auc, numbered
from forage.diagnostics.features import windows_of
from forage.diagnostics.plants import Patch, largest_parts
from forage.diagnostics.trial import TileMap
from forage.features.survey import Survey
from forage.labels.plants import Plant
from forage.mapping.workers import in_threads
from forage.model.stages import Stages
from forage.training.verdicts import MIN_PLANTS

_LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Portrait:
    """One plant.

    Attributes
    ----------
    species_logits
        The held-out log probability of each species, if it is a flower at all.
    flower_probability
        That of its likeliest cell.
    found_share
        How much of it was mapped as any flower.
    looks
        Its outline and colours.
    windows
        The mean of the species stage's inputs over it. Empty where there is only one species.
    """

    plant: Plant
    patch: Patch
    species_logits: NDArray[np.float64]
    flower_probability: float
    found_share: float
    looks: NDArray[np.float64]
    windows: NDArray[np.float64]


def portray(maps: Sequence[TileMap], threads: int) -> list[Portrait]:
    plants = largest_parts(each.tile for each in maps)
    # Each fold learns its own textons, so one of them must describe all the plants.
    stages = windows_of(maps[0].predictor).stages

    def portraits(tile_map: TileMap) -> Iterator[Portrait]:
        survey = stages.survey(*tile_map.tile.pixels) if stages.species else None
        for plant, patch in plants[tile_map.tile]:
            probability = tile_map.probability(patch)
            species = probability[1:].mean(axis=1) + 1e-12
            yield Portrait(
                plant,
                patch,
                np.log(species / species.sum() + _LEAST_PROBABILITY),
                float(1 - probability[GROUND].min()),
                float((tile_map.layers.species[patch.box][patch.mask] != GROUND).mean()),
                np.r_[_outline(patch), _colours(patch)],
                _windows(patch, stages, survey) if survey else np.empty(0),
            )

    with_plants = [each for each in maps if plants[each.tile]]
    found = in_threads(lambda each: list(portraits(each)), with_plants, threads, "Looking at each plant")
    return [portrait for some in found for portrait in some]


def tell_species_apart(portraits: Sequence[Portrait], classes: Sequence[str], seed: int) -> dict[str, Auc]:
    """How well held-out maps rank each species' plants above the others'. Every plant counts the same."""
    codes, rng = np.array([each.plant.code for each in portraits]), np.random.default_rng(seed)
    blocks = numbered(each.patch.block for each in portraits)
    return {
        name: auc(codes == code, np.array([each.species_logits[code - 1] for each in portraits]), blocks, rng)
        for code, name in enumerate(classes)
        if MIN_PLANTS <= (codes == code).sum() <= len(codes) - MIN_PLANTS
    }


def _outline(patch: Patch) -> NDArray[np.float64]:
    """Size, thickness, how much of its convex hull it fills, and whether the picture's edge cuts it."""
    mask = np.pad(patch.mask, 1).view(np.uint8)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)[mask > 0]
    hull = cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask))) + 1
    area, sides = len(depth), zip(patch.box, patch.tile.valid.shape, strict=True)
    is_cut = any(side.start < 2 or side.stop > length - 2 for side, length in sides)
    return np.r_[np.log([area, depth.mean(), depth.max(), depth.mean() / area**0.5, area / hull]), is_cut]


def _colours(patch: Patch) -> NDArray[np.float64]:
    red, green, blue = np.log1p(patch.tile.rgb[patch.box][patch.mask].T, dtype=np.float32)
    axes = np.array([(red + green + blue) / 3, red - green, blue - green])
    return np.r_[np.percentile(axes, [20, 50, 80], axis=1).ravel(), axes.std(axis=1)]


def _windows(patch: Patch, stages: Stages, survey: Survey) -> NDArray[np.float64]:
    assert stages.species
    cells, pixels = np.unique(survey.cells_at(*patch.positions()), return_counts=True)
    return survey.inputs(stages.species.groups, cells) @ (pixels / pixels.sum())
