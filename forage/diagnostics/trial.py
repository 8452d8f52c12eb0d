"""Who is judged on which ground. No predictor is ever judged on labels that it has learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import name_key
from forage.diagnostics.features import window_predictor
from forage.diagnostics.plants import Patch
from forage.errors import LabelError
from forage.imagery import shifted
from forage.labels import Labels, LabelSet
from forage.model import ClassCount, Finding, Model, Validation
from forage.model.predictor import Layers
from forage.model.window_predictor import WindowPredictor
from forage.scoring import Confusion
from forage.scoring.trained_ground import footprint_rings
from forage.training.collage import with_collages
from forage.training.folds import Fold
from forage.training.ground import LabelledGround
from forage.training.recipe import Recipe
from forage.training.run import fit_model
from forage.training.study import HeldOut, in_threads, score_tiles
from forage.training.tiles import Tile, class_pixels, cut_tiles
from forage.training.verdicts import find_faults, summarise


class TileMap(NamedTuple):
    """A tile, as mapped by a predictor that never saw its labels."""

    tile: Tile
    predictor: WindowPredictor
    layers: Layers

    def probability(self, patch: Patch) -> NDArray[np.float32]:
        """(classes, pixels) over a patch of the tile."""
        rows, columns = (side // self.predictor.stride_px for side in patch.positions())
        return self.layers.probability[:, rows, columns]


@dataclass(frozen=True)
class Trial:
    """Labelled ground, and predictors to whom it is new.

    Attributes
    ----------
    tiles
        All the labelled ground.
    held_out
        Each predictor with the ground that it is scored on, where cropped plants are laid in collages.
    folds
        For each of `held_out`, the same ground as it was labelled, and what its predictor learned from.
        That is nothing for a model which was trained elsewhere.
    """

    labels: LabelSet
    tiles: list[Tile]
    held_out: list[HeldOut]
    folds: list[Fold]
    validation: Validation
    findings: tuple[Finding, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes

    @property
    def refitted(self) -> bool:
        return bool(self.folds[0].training)

    def maps(self, threads: int) -> tuple[list[TileMap], list[TileMap]]:
        """Maps of the ground as it is scored, and as it was labelled. Only crops set them apart."""
        scored = [(tile, each.predictor) for each in self.held_out for tile in each.tiles]
        labelled = [
            (tile, each.predictor)
            for each, fold in zip(self.held_out, self.folds, strict=True)
            for tile in fold.held_out
        ]
        jobs = {(tile, id(predictor)): (tile, predictor) for tile, predictor in scored + labelled}
        made = in_threads(
            lambda job: TileMap(job[0], job[1], job[1].predict(*job[0].pixels)),
            list(jobs.values()),
            threads,
            "Mapping",
        )
        maps = dict(zip(jobs, made, strict=True))
        return (
            [maps[tile, id(predictor)] for tile, predictor in scored],
            [maps[tile, id(predictor)] for tile, predictor in labelled],
        )


def by_folds(ground: LabelledGround, recipe: Recipe, seed: int, threads: int) -> Trial:
    """Validate just as `forage.train` does."""
    if not ground.split.folds:
        raise LabelError(
            f"{ground.labels[0].source}: the labels lie too close together to hold any out, so there is no "
            "honest test to run. Label flowers and ground in at least three places well apart."
        )
    model, study = fit_model(ground, recipe, seed, threads)
    assert model.validation
    return Trial(
        ground.labels, ground.tiles, study.folds, ground.split.folds, model.validation, model.findings
    )


def on_new_ground(labels: LabelSet, model: Model, seed: int) -> Trial:
    """Try a model on labels that it has never seen."""
    labels, rng, classes = _in_classes_of(model, labels), np.random.default_rng(seed), model.classes
    predictor = window_predictor(model)
    tiles = cut_tiles(labels, model.gsd_m, predictor.stages.grid.wide_px // 2, rng)
    if not class_pixels(tiles, len(classes))[:, 1:].any():
        raise LabelError(
            f"{labels[0].source}: no flower is labelled on the imagery. Outline some plants of each species."
        )
    held_out = HeldOut(predictor, with_collages(tiles, len(classes), rng))
    scores = [score_tiles(predictor, held_out.tiles, classes)]
    validation = summarise(scores, Confusion.empty(classes), "new ground", 0)
    findings = find_faults(validation, list(starmap(ClassCount, labels.counts().rows)))
    return Trial(labels, tiles, [held_out], [Fold([], tiles)], validation, tuple(findings))


def has_seen(model: Model, pictures: Sequence[Labels]) -> bool:
    """Whether any of the labels lie on ground that the model was trained on, on any date."""
    return any(_overlaps_training(model, labels) for labels in pictures)


def _overlaps_training(model: Model, labels: Labels) -> bool:
    places = {labels.require_picture().fingerprint: labels.grid.whole}
    if chip := labels.chip:
        places[chip.fingerprint] = shifted(chip.grid.whole, -chip.window.col_off, -chip.window.row_off)
    rings = [
        ring
        for footprint in model.footprints
        for ring in footprint_rings(footprint, places.get(footprint.fingerprint), labels.grid)
        if np.isfinite(ring).all()
    ]
    # Shrunk by a pixel, so that ground which only touches the trained ground doesn't count.
    labelled = [
        shapely.box(left + 1, top + 1, left + width - 1, top + height - 1)
        for left, top, width, height in (window.flatten() for window in labels.labelled_windows(256))
    ]
    return bool(rings and labelled) and bool(
        shapely.STRtree(shapely.polygons(rings)).query(labelled, "intersects").size
    )


def _in_classes_of(model: Model, labels: LabelSet) -> LabelSet:
    spelling = {name_key(name): name for name in model.classes}
    if unknown := [name for name in labels.classes if name_key(name) not in spelling]:
        raise LabelError(
            f"{labels[0].source} has {', '.join(unknown)}, but the model knows only "
            f"{', '.join(model.classes[1:])}. Use its names, or audit the labels without --model."
        )
    renamed = {name: spelling[name_key(name)] for name in labels.classes}
    pictures = tuple(
        replace(
            each,
            classes=model.classes,
            shapes=tuple(replace(shape, name=renamed.get(shape.name, shape.name)) for shape in each.shapes),
        )
        for each in labels
    )
    return replace(labels, pictures=pictures, classes=model.classes, colours=model.colours)
