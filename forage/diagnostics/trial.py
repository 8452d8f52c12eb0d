"""Who is judged on which ground. No predictor is ever judged on labels that it has learned from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN, is_species, name_key
from forage.diagnostics.features import windows_of
from forage.diagnostics.plants import Patch
from forage.errors import LabelError
from forage.labels import LabelSet
from forage.mapping.workers import in_threads
from forage.model import ClassCount, Finding, Model, Validation
from forage.model.predictor import Layers, Predictor
from forage.model.window_predictor import WindowPredictor
from forage.scoring import Confusion
from forage.training.assembling import fit_model
from forage.training.collage import with_collages
from forage.training.folds import Fold
from forage.training.ground import LabelledGround
from forage.training.recipe import Recipe
from forage.training.study import HeldOut
from forage.training.tiles import Tile, cut_tiles
from forage.training.verdicts import find_faults, summarise

FOLDS, MODEL, LABELS = "folds", "model", "labels"


class TileMap(NamedTuple):
    """A tile, as mapped by a predictor that never saw its labels."""

    tile: Tile
    predictor: Predictor
    layers: Layers

    def probability(self, patch: Patch) -> NDArray[np.float32]:
        """(classes, pixels) over a patch of the tile."""
        rows, columns = (side // self.predictor.stride_px for side in patch.positions())
        return self.layers.probability[:, rows, columns]

    def labelled_in_cells(self) -> NDArray[np.floating]:
        """(classes, rows, columns) how many labelled pixels each cell stands for."""
        codes, shape = self.tile.codes, self.layers.probability.shape
        rows, columns = (np.arange(side) // self.predictor.stride_px for side in codes.shape)
        bins = (codes.astype(np.int32) * shape[1] + rows[:, None]) * shape[2] + columns
        return self.tile.weight * np.bincount(bins[codes != UNKNOWN], minlength=prod(shape)).reshape(shape)


@dataclass(frozen=True)
class Trial:
    """Labelled ground, and its maps by predictors to whom it is new.

    Attributes
    ----------
    judged
        ``FOLDS``: window models fitted to the labels. ``MODEL``: one that was trained elsewhere. ``LABELS``:
        no model. The folds then serve only to find suspects, because they can't stand in for a deep one.
    tiles
        All the labelled ground.
    scored, labelled
        Its maps, with cropped plants laid in collages, and as it was labelled. Only crops set them apart.
    held_out
        Each window model that is tried, with the ground that it is scored on.
    folds
        What each of those learned from. Empty for a model that was trained elsewhere.
    """

    judged: str
    labels: LabelSet
    tiles: list[Tile]
    scored: list[TileMap]
    labelled: list[TileMap]
    held_out: list[HeldOut]
    folds: list[Fold]
    validation: Validation
    findings: tuple[Finding, ...]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes


def by_folds(ground: LabelledGround, recipe: Recipe, seed: int, threads: int) -> Trial:
    """Validate just as `forage.train` does."""
    if not (folds := ground.split.folds):
        raise LabelError(
            f"{ground.labels[0].source}: the labels lie too close together to hold any out, so there is no "
            "honest test to run. Label flowers and ground in at least three places well apart."
        )
    model, study = fit_model(ground, recipe, seed, threads)
    assert model.validation
    parts = [
        (each.predictor, each.tiles, fold.held_out) for each, fold in zip(study.folds, folds, strict=True)
    ]
    maps = _maps(parts, threads)
    return Trial(
        FOLDS, ground.labels, ground.tiles, *maps, study.folds, folds, model.validation, model.findings
    )


def on_new_ground(labels: LabelSet, model: Model, seed: int, threads: int) -> Trial:
    """Try a model on labels that it has never seen."""
    labels, rng, classes = _in_classes_of(model, labels), np.random.default_rng(seed), model.classes
    predictor = model.predictor
    tiles = cut_tiles(labels, model.gsd_m, windows_of(predictor).stages.grid.wide_px // 2, rng)
    if not any(is_species(tile.codes).any() for tile in tiles):
        raise LabelError(
            f"{labels[0].source}: no flower is labelled on the imagery. Outline some plants of each species."
        )
    laid_out = with_collages(tiles, len(classes), rng)
    scored, labelled = _maps([(predictor, laid_out, tiles)], threads)
    counts = sum(
        tile.weight * Confusion.from_codes(classes, tile.codes, layers.species).counts
        for tile, _, layers in scored
    )
    validation = summarise([Confusion(classes, np.rint(counts))], Confusion.empty(classes), "new ground", 0)
    findings = find_faults(validation, list(starmap(ClassCount, labels.counts().rows)))
    held_out = [HeldOut(predictor, laid_out)] if isinstance(predictor, WindowPredictor) else []
    return Trial(MODEL, labels, tiles, scored, labelled, held_out, [], validation, tuple(findings))


def _maps(
    parts: Sequence[tuple[Predictor, list[Tile], list[Tile]]], threads: int
) -> tuple[list[TileMap], list[TileMap]]:
    """Each part is a predictor, its tiles as they are scored, and as they were labelled."""
    predictor_of = {tile: predictor for predictor, scored, labelled in parts for tile in scored + labelled}

    def mapped(tile: Tile) -> TileMap:
        return TileMap(tile, predictor_of[tile], predictor_of[tile].predict(*tile.pixels))

    maps = {each.tile: each for each in in_threads(mapped, list(predictor_of), threads, "Mapping")}
    return (
        [maps[tile] for _, scored, _ in parts for tile in scored],
        [maps[tile] for _, _, labelled in parts for tile in labelled],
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
