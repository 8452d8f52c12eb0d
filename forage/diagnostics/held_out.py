"""Who is judged on which ground. No predictor is ever judged on labels that it has learned from."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import starmap
from math import prod
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import UNKNOWN, is_species, name_key
from forage.dataset.augment import with_collages
from forage.dataset.prepare import Dataset
from forage.dataset.splits import Fold
from forage.dataset.tiles import Tile, cut_tiles
from forage.errors import LabelError
from forage.geo.grid import overlap
from forage.labels.annotations import Labels
from forage.labels.label_set import LabelSet
from forage.labels.plants import Plant
from forage.metrics import Confusion
from forage.models.base import Prediction, Predictor
from forage.models.inspection import windows_of
from forage.models.model import Model
from forage.models.validation import ClassCount, Finding, Validation, find_faults, validation_scores
from forage.models.window.fit import Settings
from forage.models.window.learner import WindowLearner
from forage.models.window.predictor import WindowPredictor
from forage.parallel import in_threads
from forage.training.cross_validation import HeldOut, fit_model

# Patches of a tile, and the labelled plants among them.
#
# Tiles have the model's resolution and may hold only part of a plant; labels have the picture's.


Box = tuple[slice, slice]

_BLOCK_PX = 1000


@dataclass(frozen=True, eq=False)
class Patch:
    """Some pixels of a tile: `mask`, within `box`."""

    tile: Tile
    box: Box
    mask: NDArray[np.bool_]

    @property
    def pixels(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def picture_pixels(self) -> int:
        """Its area in the pixels of the labelled picture."""
        return round(self.pixels * prod(self.tile.labels.grid.shape) / prod(self.tile.grid.shape))

    @property
    def block(self) -> Hashable:
        """Its picture, or a square of a large one. What lies in one block is not independent."""
        window = self.tile.window
        row, column = self.box[0].start + window.row_off, self.box[1].start + window.col_off
        return self.tile.labels, row // _BLOCK_PX, column // _BLOCK_PX

    def positions(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Rows and columns in the tile."""
        rows, columns = np.nonzero(self.mask)
        return rows + self.box[0].start, columns + self.box[1].start

    def centre(self) -> tuple[int, int]:
        """The column and row, in the labelled picture, of its most central pixel."""
        rows, columns = self.positions()
        nearest = np.argmin(np.hypot(rows - rows.mean(), columns - columns.mean()))
        x, y = self.tile.to_picture(columns[nearest] + 0.5, rows[nearest] + 0.5)
        return int(x), int(y)


def largest_parts(tiles: Iterable[Tile]) -> dict[Tile, list[tuple[Plant, Patch]]]:
    """Each plant once, under the tile that has the most of it. Any other tile has an empty list."""
    parts: dict[Plant, Patch] = {}
    index_of = cache(_plant_index)
    for tile in tiles:
        for plant, patch in _plants_in(tile, index_of(tile.labels)):
            if plant not in parts or patch.pixels > parts[plant].pixels:
                parts[plant] = patch
    by_tile = defaultdict(list)
    for plant, patch in parts.items():
        by_tile[patch.tile].append((plant, patch))
    return by_tile


def _plant_index(labels: Labels) -> shapely.STRtree:
    return shapely.STRtree([_bounds(plant.window) for plant in labels.plants])


def _bounds(window: Window) -> shapely.Polygon:
    (top, bottom), (left, right) = window.toranges()
    return shapely.box(left, top, right, bottom)


def _plants_in(tile: Tile, index: shapely.STRtree) -> Iterator[tuple[Plant, Patch]]:
    """Each plant of which the tile has labelled pixels, with those pixels."""
    height, width = tile.codes.shape
    columns, rows = (
        centres.astype(int) for centres in tile.to_picture(np.arange(width) + 0.5, np.arange(height) + 0.5)
    )
    covered = Window(columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1)
    for position in sorted(index.query(_bounds(covered))):
        plant = tile.labels.plants[position]
        if (window := overlap(plant.window, covered)) is None:
            continue
        down = slice(*np.searchsorted(rows, [window.row_off, window.row_off + window.height]))
        across = slice(*np.searchsorted(columns, [window.col_off, window.col_off + window.width]))
        mask = plant.mask(window)[np.ix_(rows[down] - window.row_off, columns[across] - window.col_off)]
        mask &= tile.codes[down, across] == plant.code
        if mask.any():
            yield plant, Patch(tile, (down, across), mask)


def grown_box(box: Box, margin_px: int) -> Box:
    rows, columns = (slice(max(side.start - margin_px, 0), side.stop + margin_px) for side in box)
    return rows, columns


FOLDS, MODEL, LABELS = "folds", "model", "labels"


class TileMap(NamedTuple):
    """A tile, as mapped by a predictor that never saw its labels."""

    tile: Tile
    predictor: Predictor
    layers: Prediction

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


def by_folds(ground: Dataset, recipe: Settings, seed: int, threads: int) -> Trial:
    """Validate just as `forage.train` does."""
    if not (folds := ground.split.folds):
        raise LabelError(
            f"{ground.labels[0].source}: the labels lie too close together to hold any out, so there is no "
            "honest test to run. Label flowers and ground in at least three places well apart."
        )
    model, study = fit_model(ground, WindowLearner(recipe), seed, threads)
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
    validation = validation_scores(
        [Confusion(classes, np.rint(counts))], Confusion.empty(classes), "new ground", 0
    )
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
