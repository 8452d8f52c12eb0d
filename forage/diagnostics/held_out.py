"""Labelled tiles, mapped by predictors that never saw their labels, and the plants on them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import UNKNOWN, ClassList, is_species
from forage.dataset.augment import with_collages
from forage.dataset.prepare import Dataset, with_blooms
from forage.dataset.splits import Split
from forage.dataset.tiles import Tile, cut_tiles
from forage.errors import LabelError
from forage.geo.grid import Grid, bounds_of, grown, nearest_pixels, overlap, window_between
from forage.labels.annotations import Labels
from forage.labels.label_set import LabelSet
from forage.metrics import Confusion
from forage.models.base import Learner, Prediction, Predictor, Slices
from forage.models.inspection import Positions
from forage.models.model import Model
from forage.models.validation import Finding, Validation, find_faults
from forage.parallel import in_threads
from forage.training.cross_validation import HeldOut, TileScore, class_counts, fit_model, held_out_scores

FOLDS, MODEL, LABELS = "folds", "model", "labels"

_BLOCK_PX = 1000
_LEAST_RADIUS_PX = 4


@dataclass(frozen=True, eq=False)
class TileMask:
    """Some pixels of a tile: `mask`, which fills a `window` of the tile's own arrays."""

    tile: Tile
    window: Window
    mask: NDArray[np.bool_]

    @classmethod
    def disc(cls, tile: Tile, column: float, row: float, diameter_px: float) -> "TileMask":
        radius = max(diameter_px / 2, _LEAST_RADIUS_PX)
        window = grown_in(tile, Window(int(column), int(row), 1, 1), int(radius))
        rows, columns = np.ogrid[window.toslices()]
        return cls(tile, window, np.hypot(columns + 0.5 - column, rows + 0.5 - row) <= radius)

    @property
    def slices(self) -> Slices:
        return self.window.toslices()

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
        row = self.window.row_off + self.tile.window.row_off
        column = self.window.col_off + self.tile.window.col_off
        return self.tile.labels, row // _BLOCK_PX, column // _BLOCK_PX

    @property
    def is_cut(self) -> bool:
        """Whether it reaches the edge of the imagery, so that it may be only a part of something."""
        around = grown_in(self.tile, self.window, 2)
        is_clipped = (around.width, around.height) != (self.window.width + 4, self.window.height + 4)
        return is_clipped or not self.tile.valid[around.toslices()].all()

    def positions(self) -> Positions:
        """Rows and columns in the tile."""
        rows, columns = np.nonzero(self.mask)
        return rows + self.window.row_off, columns + self.window.col_off

    def centre(self) -> tuple[int, int]:
        """The column and row, in the labelled picture, of its most central pixel."""
        rows, columns = self.positions()
        nearest = np.argmin(np.hypot(rows - rows.mean(), columns - columns.mean()))
        x, y = self.tile.to_picture(columns[nearest] + 0.5, rows[nearest] + 0.5)
        return int(x), int(y)


@dataclass(frozen=True, eq=False)
class Labelled:
    """An outlined plant or a marked bloom: its class, where it was drawn, and its pixels on a tile."""

    code: int
    file: str
    shapes: tuple[int, ...]
    picture_pixels: int
    area: TileMask = field(repr=False)


class TileMap(NamedTuple):
    """A tile, as mapped by a predictor that never saw its labels."""

    tile: Tile
    predictor: Predictor
    prediction: Prediction

    def probability(self, area: TileMask) -> NDArray[np.float32]:
        """(classes, pixels) over a part of the tile."""
        rows, columns = (side // self.predictor.stride_px for side in area.positions())
        return self.prediction.probability[:, rows, columns]

    def labelled_in_cells(self) -> NDArray[np.floating]:
        """(classes, rows, columns) how many labelled pixels each cell stands for."""
        codes, shape = self.tile.codes, self.prediction.probability.shape
        rows, columns = (np.arange(side) // self.predictor.stride_px for side in codes.shape)
        bins = (codes.astype(np.int32) * shape[1] + rows[:, None]) * shape[2] + columns
        return self.tile.weight * np.bincount(bins[codes != UNKNOWN], minlength=prod(shape)).reshape(shape)


@dataclass(frozen=True)
class HeldOutMaps:
    """Labelled imagery, and its maps by predictors to which it is new.

    Attributes
    ----------
    judged
        ``FOLDS``: predictors fitted to the labels. ``MODEL``: one that was trained elsewhere. ``LABELS``:
        no model. The folds then serve only to find suspects, because they are of another kind than the model.
    tiles
        All the labelled imagery.
    scored, labelled
        Its maps, with cropped plants laid in collages, and as it was labelled. Only crops set them apart.
    held_out
        Each predictor, with the tiles that it is scored on.
    dataset, learner
        What fitted the predictors. None for a model that was trained elsewhere.
    """

    judged: str
    labels: LabelSet
    tiles: list[Tile]
    scored: list[TileMap]
    labelled: list[TileMap]
    held_out: list[HeldOut]
    validation: Validation
    findings: tuple[Finding, ...]
    dataset: Dataset | None = None
    learner: Learner | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels.classes


def map_by_folds(dataset: Dataset, learner: Learner, seed: int, threads: int) -> HeldOutMaps:
    """Cross-validate just as `forage.train` does."""
    if not (folds := learner.affordable_folds(dataset)):
        raise LabelError(
            f"{dataset.labels[0].source}: the labels lie too close together to hold any out, so there is no "
            "honest test to run. Label flowers and ground in at least three places well apart."
        )
    model, fits = fit_model(dataset, learner, seed, threads)
    assert model.validation
    scored, labelled = _maps(fits.folds, [fold.held_out for fold in folds], threads)
    return HeldOutMaps(
        judged=FOLDS,
        labels=dataset.labels,
        tiles=dataset.tiles,
        scored=scored,
        labelled=labelled,
        held_out=fits.folds,
        validation=model.validation,
        findings=model.findings,
        dataset=dataset,
        learner=learner,
    )


def map_with_model(labels: LabelSet, model: Model, seed: int, threads: int) -> HeldOutMaps:
    """Try a model on labels that it has never seen."""
    labels = _in_classes_of(model, labels)
    rng = np.random.default_rng(seed)
    tiles = cut_tiles(labels, model.gsd_m, model.predictor.context_px // 2, rng)
    tiles = with_blooms(labels, tiles, count=counts_outlines(model, labels))
    if not any(is_species(tile.codes).any() for tile in tiles):
        raise LabelError(
            f"{labels[0].source}: no flower is labelled on the imagery. "
            "Click or outline some plants of each species."
        )
    held_out = HeldOut(model.predictor, with_collages(tiles, len(model.classes), rng))
    scored, labelled = _maps([held_out], [tiles], threads)
    dataset = Dataset(labels, model.gsd_m, model.full_scale, tiles, Split("new ground", []))
    scores = [TileScore.of(*each) for each in scored]
    validation = held_out_scores([scores], Confusion.empty(model.classes), dataset, model.predictor)
    return HeldOutMaps(
        judged=MODEL,
        labels=labels,
        tiles=tiles,
        scored=scored,
        labelled=labelled,
        held_out=[held_out],
        validation=validation,
        findings=tuple(find_faults(validation, class_counts(dataset))),
    )


def counts_outlines(model: Model, labels: LabelSet) -> bool:
    """Whether a model counts a species that these labels outline, as with ``--count``."""
    known = ClassList(labels.classes)
    return any(name in known and known.code(name) not in labels.marked for name in model.counted)


def labelled_by_tile(tiles: Iterable[Tile]) -> dict[Tile, list[Labelled]]:
    """Each plant and each mark once, under the tile that has the most of it. Other tiles have none."""
    largest: dict[Hashable, Labelled] = {}
    index_of = cache(_plant_index)
    for tile in tiles:
        for key, found in (*_plants_in(tile, index_of(tile.labels)), *_marks_in(tile)):
            if key not in largest or found.area.pixels > largest[key].area.pixels:
                largest[key] = found
    by_tile = defaultdict(list)
    for found in largest.values():
        by_tile[found.area.tile].append(found)
    return by_tile


def grown_in(tile: Tile, window: Window, margin_px: int) -> Window:
    """A window of a tile's arrays with a margin, as far as they reach."""
    return grown(window, margin_px, Grid(tile.window.width, tile.window.height))


def _maps(
    held_out: Sequence[HeldOut], as_labelled: Sequence[list[Tile]], threads: int
) -> tuple[list[TileMap], list[TileMap]]:
    """Each predictor's maps of its tiles as they are scored, and as they were labelled."""
    predictor_of = {
        tile: each.predictor
        for each, labelled in zip(held_out, as_labelled, strict=True)
        for tile in each.tiles + labelled
    }

    def mapped(tile: Tile) -> TileMap:
        return TileMap(tile, predictor_of[tile], predictor_of[tile].predict(*tile.pixels))

    maps = {each.tile: each for each in in_threads(mapped, list(predictor_of), threads, "Mapping")}
    return (
        [maps[tile] for each in held_out for tile in each.tiles],
        [maps[tile] for labelled in as_labelled for tile in labelled],
    )


def _in_classes_of(model: Model, labels: LabelSet) -> LabelSet:
    known = ClassList(model.classes)
    if unknown := [name for name in labels.classes if name not in known]:
        raise LabelError(
            f"{labels[0].source} has {', '.join(unknown)}, but the model knows only "
            f"{', '.join(known.species)}. Match the names with a --species table, or audit the labels "
            "without --model."
        )
    spelling = cache(known.spelling)
    pictures = tuple(
        replace(
            each,
            classes=model.classes,
            shapes=tuple(replace(shape, name=spelling(shape.name)) for shape in each.shapes),
        )
        for each in labels
    )
    return replace(labels, pictures=pictures, classes=model.classes, colours=model.colours)


def _plant_index(labels: Labels) -> shapely.STRtree:
    return shapely.STRtree([shapely.box(*bounds_of(plant.window)) for plant in labels.plants])


def _plants_in(tile: Tile, index: shapely.STRtree) -> Iterator[tuple[Hashable, Labelled]]:
    """Each plant of which the tile has labelled pixels, with those pixels at the tile's resolution."""
    rows, columns = nearest_pixels(tile.window, tile.grid, tile.labels.grid)
    covered = window_between(columns[0], rows[0], columns[-1] + 1, rows[-1] + 1)
    for position in sorted(index.query(shapely.box(*bounds_of(covered)))):
        plant = tile.labels.plants[position]
        if (shared := overlap(plant.window, covered)) is None:
            continue
        left, top, right, bottom = bounds_of(shared)
        first_row, last_row = np.searchsorted(rows, [top, bottom]).tolist()
        first_column, last_column = np.searchsorted(columns, [left, right]).tolist()
        window = window_between(first_column, first_row, last_column, last_row)
        down, across = window.toslices()
        mask = plant.mask(shared)[np.ix_(rows[down] - top, columns[across] - left)]
        mask &= tile.codes[down, across] == plant.code
        if mask.any():
            yield (
                plant,
                Labelled(plant.code, plant.file, plant.shapes, plant.pixels, TileMask(tile, window, mask)),
            )


def _marks_in(tile: Tile) -> Iterator[tuple[Hashable, Labelled]]:
    """Each has a disc of its bloom's size. One with no known pixel around it is another fold's."""
    marks = tile.marks
    is_own = tile.holds(marks.columns, marks.rows) & np.isin(marks.codes, list(tile.labels.marked))
    for index in np.flatnonzero(is_own):
        code, file, number = int(marks.codes[index]), marks.files[index], int(marks.numbers[index])
        column, row = marks.columns[index], marks.rows[index]
        area = TileMask.disc(tile, column, row, tile.diameters_px[index] or tile.counted.get(code, 0))
        if (tile.codes[grown_in(tile, area.window, area.window.width).toslices()] != UNKNOWN).any():
            key = (
                tile.labels,
                file,
                number,
                round(column + tile.window.col_off),
                round(row + tile.window.row_off),
            )
            yield key, Labelled(code, file, (number,), area.picture_pixels, area)
