"""Labelled imagery held in memory at the model's resolution, and samples of its pixels."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, UNKNOWN, count_classes
from forage.features.pyramid import SPOT_PX
from forage.geo.grid import Grid, bounds_of, grown, regrid, shifted, window_between, within
from forage.labels.annotations import Labels
from forage.labels.marks import Marks
from forage.metrics import Confusion
from forage.raster.identity import Footprint, PictureIdentity, difference_hash
from forage.raster.pixels import Pixels


class PixelSample(NamedTuple):
    """Labelled pixels, each of which stands for `weights` pixels of its class."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    codes: NDArray[np.uint8]
    weights: NDArray[np.float64]


def sample_pixels(
    codes: NDArray[np.uint8], classes: range, density: float, rng: np.random.Generator
) -> PixelSample:
    """From each of `classes`, `density` times the square root of its count, or all that there are."""
    flat = np.ascontiguousarray(codes).ravel()
    counts = count_classes(flat, classes.stop)
    wanted = np.minimum(np.ceil(density * np.sqrt(counts)).astype(int), counts)
    drawn = [
        rng.choice(np.flatnonzero(flat == code), wanted[code], replace=False)
        for code in classes
        if counts[code]
    ]
    drawn_at = np.concatenate([*drawn, np.empty(0, np.intp)])
    found = flat[drawn_at]
    rows, columns = np.unravel_index(drawn_at, codes.shape)
    return PixelSample(rows, columns, found, counts[found] / wanted[found])


def sample_spots(
    codes: NDArray[np.uint8], classes: range, density: float, rng: np.random.Generator
) -> PixelSample:
    """As `sample_pixels`, among the pixels at the centres of spots."""
    centre = SPOT_PX // 2
    drawn_at = sample_pixels(codes[centre::SPOT_PX, centre::SPOT_PX], classes, density, rng)
    return drawn_at._replace(
        rows=drawn_at.rows * SPOT_PX + centre, columns=drawn_at.columns * SPOT_PX + centre
    )


def at_spots(codes: NDArray[np.uint8], shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """The codes at the centres of spots, padded with ``UNKNOWN`` to the `shape` of a block's spots."""
    found = codes[SPOT_PX // 2 :: SPOT_PX, SPOT_PX // 2 :: SPOT_PX]
    padding = [(0, side - have) for side, have in zip(shape, found.shape, strict=True)]
    return np.pad(found, padding, constant_values=UNKNOWN)


def thin_out(
    counts: NDArray[np.integer], sizes: NDArray[np.integer], budget: float, rng: np.random.Generator
) -> list[tuple[int, float]]:
    """Choose parts of about `budget` in all, given their (parts, classes) counts. Every class is kept.

    Rare species are favoured, and each index comes with the weight that undoes this.
    """
    if sizes.sum() <= budget:
        return [(index, 1.0) for index in range(len(sizes))]
    shares = counts / np.maximum(counts.sum(axis=0), 1)
    ground_turns = max((counts.shape[1] - 1) / 3, 1)  # Many species mustn't crowd it out.
    chances = ground_turns * shares[:, GROUND] + shares.mean(axis=1) + shares[:, 1:].max(axis=1)
    richest = np.unique(counts.argmax(axis=0)[counts.any(axis=0)])
    budget = max(budget, 1.5 * sizes[richest].sum())
    for _ in range(30):  # What a certain part can't use goes to the others.
        chances = np.minimum(chances * budget / (chances @ sizes), 1)
        chances[richest] = 1
    # Draws are evenly spaced, so with the plain parts in one run, they get their due to within one.
    order = np.argsort(counts[:, 1:].any(axis=1), kind="stable")
    taken = np.diff(np.floor(np.cumsum(np.r_[rng.random(), chances[order]]) + 1e-9)) > 0
    return [(index, 1 / chances[index]) for index in np.sort(order[taken]).tolist()]


class TrainingSet:
    """Inputs and classes, gathered crop by crop."""

    def __init__(self) -> None:
        self._parts: list[tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float64]]] = []

    def add(self, inputs: NDArray[np.float32], drawn_at: PixelSample) -> None:
        self._parts.append((np.ascontiguousarray(inputs), drawn_at.codes, drawn_at.weights))

    def tempered(self) -> tuple[NDArray[np.float32], NDArray[np.uint8], NDArray[np.float64]]:
        """Hand over the inputs, classes and weights.

        Each class counts as the square root of its area: halfway to balanced. Within a class all samples
        count alike, so that a lone small plant isn't drowned by a large stand.
        """
        inputs, codes, weights = map(np.concatenate, zip(*self._parts, strict=True))
        self._parts.clear()
        return inputs, codes, np.sqrt(np.bincount(codes, weights))[codes] / np.bincount(codes)[codes]


MAX_PX = 64_000_000
"""Beyond this much, a sample of the labelled imagery is used, in which rare species are favoured."""
_WHOLE_PX = 2048
_CORE_PX = 768
_HASHED_PX = 384
_HASHED_TILES = 8
_PX_PER_MARK = 300
"""What a mark is taken to cover when tiles are chosen, before its extent is known."""


@dataclass(frozen=True, eq=False)
class Tile:
    """A part of one labelled picture, with unlabelled surroundings for its windows to see.

    Attributes
    ----------
    rgb
        (height, width, 3), as OpenCV wants it.
    codes
        Classes, or ``UNKNOWN``: always where the pixel isn't valid, or belongs to another tile.
    window, grid
        Where it lies, and the whole picture at the model's resolution.
    weight
        How many tiles like it this one stands for, where not all could be held.
    core
        The rows and columns that are its own, and not just surroundings.
    marks, diameters_px
        The points and boxes on it, in its own pixels, and the size of the bloom found at each: 0 for none.
    counted
        By its code, the usual diameter in pixels of each counted species. All of a dataset's tiles agree.
    centres
        The heat map of the counted blooms' centres, or ``UNKNOWN``. None where nothing is counted.
    """

    rgb: NDArray[np.uint8] = field(repr=False)
    valid: NDArray[np.bool_] = field(repr=False)
    codes: NDArray[np.uint8] = field(repr=False)
    labels: Labels = field(repr=False)
    window: Window
    grid: Grid = field(repr=False)
    weight: float = 1.0
    core: tuple[slice, slice] = np.s_[:, :]
    marks: Marks = field(default_factory=Marks.none, repr=False)
    diameters_px: NDArray[np.float64] = field(default_factory=lambda: np.empty(0), repr=False)
    counted: Mapping[int, float] = field(default_factory=dict)
    centres: NDArray[np.uint8] | None = field(default=None, repr=False)

    @property
    def pixels(self) -> Pixels:
        return Pixels(np.stack(cv2.split(self.rgb)), self.valid)

    @property
    def blanks(self) -> NDArray[np.bool_]:
        """Where nothing was drawn. Its other unknown pixels are to be ignored, or are another tile's."""
        return self.read(Labels.blanks)

    @property
    def is_own(self) -> NDArray[np.bool_]:
        """Its core, where that has imagery."""
        own = np.zeros_like(self.valid)
        own[self.core] = self.valid[self.core]
        return own

    @property
    def searched(self) -> NDArray[np.bool_]:
        """The part of its core where every bloom was marked."""
        if self.labels.cutout:  # A collage of them has another shape than its labels.
            return np.zeros_like(self.valid)
        return self.read(Labels.searched) & self.is_own

    def read(self, layer: Callable[[Labels, Window], NDArray]) -> NDArray:
        """One of its labels' layers, such as ``Labels.blanks``, in its own pixels."""
        return _rasterise(self.labels, self.grid, self.window, layer)

    def holds(self, columns: NDArray, rows: NDArray) -> NDArray[np.bool_]:
        """Whether each of some positions on the tile is its own."""
        return self.is_own[rows.astype(np.intp), columns.astype(np.intp)]

    def place(self, marks: Marks) -> Marks:
        """Those of its picture's marks that lie on it, in its own pixels."""
        return _placed(marks, self.labels.grid, self.grid, self.window)

    def to_picture(self, columns: NDArray, rows: NDArray) -> tuple[NDArray, NDArray]:
        """From positions in the tile to the pixels of the picture that was labelled."""
        native = self.labels.grid
        return (
            (columns + self.window.col_off) * native.width / self.grid.width,
            (rows + self.window.row_off) * native.height / self.grid.height,
        )


def class_pixels(tiles: Sequence[Tile], class_count: int) -> NDArray[np.int64]:
    """(tiles, classes)"""
    return np.array([count_classes(tile.codes, class_count) for tile in tiles]).reshape(-1, class_count)


def class_areas(tiles: Sequence[Tile], class_count: int) -> NDArray[np.floating]:
    """The labelled pixels of each class that the tiles stand for."""
    return np.array([tile.weight for tile in tiles]) @ class_pixels(tiles, class_count)


def tile_confusion(classes: Sequence[str], maps: Iterable[tuple[Tile, NDArray[np.uint8]]]) -> Confusion:
    """Maps of tiles against their labels, each counted as often as its tile's weight says."""
    counts = np.zeros((len(classes), len(classes)))
    for tile, species in maps:
        counts += tile.weight * Confusion.from_codes(classes, tile.codes, species).counts
    return Confusion(tuple(classes), np.rint(counts).astype(np.int64))


def sample_tiles(
    tiles: Sequence[Tile], class_count: int, budget_px: float, rng: np.random.Generator
) -> list[Tile]:
    """Tiles of about `budget_px` in all, weighted to stand for the rest."""
    sizes = np.array([tile.codes.size for tile in tiles])
    marks = np.array([np.bincount(tile.marks.codes, minlength=class_count) for tile in tiles])
    kept = thin_out(class_pixels(tiles, class_count) + _PX_PER_MARK * marks, sizes, budget_px, rng)
    return [replace(tiles[index], weight=tiles[index].weight * weight) for index, weight in kept]


@dataclass(frozen=True, eq=False)
class _Candidate:
    labels: Labels
    grid: Grid
    core: Window
    outer: Window
    counts: NDArray[np.int64]


def cut_tiles(
    pictures: Sequence[Labels], gsd_m: float | None, margin_px: int, rng: np.random.Generator
) -> list[Tile]:
    """Read the imagery under the labels, and `margin_px` around it."""
    candidates = [found for labels in pictures for found in _candidates(labels, gsd_m, margin_px)]
    if not candidates:
        return []
    counts = np.array([each.counts for each in candidates])
    sizes = np.array([each.outer.width * each.outer.height for each in candidates])
    kept = [(candidates[index], weight) for index, weight in thin_out(counts, sizes, MAX_PX, rng)]
    tiles = []
    for labels, run in groupby(kept, lambda chosen: chosen[0].labels):
        chosen = list(run)
        picture = labels.require_picture().at_resolution(gsd_m)
        excerpts = picture.excerpts([candidate.outer for candidate, _ in chosen])
        for (candidate, weight), excerpt in zip(chosen, excerpts, strict=True):
            rgb, valid = excerpt.read(candidate.outer)
            codes = np.full(valid.shape, UNKNOWN, np.uint8)
            core = within(candidate.core, candidate.outer)
            codes[core] = _rasterise(labels, picture.grid, candidate.core)
            codes[~valid] = UNKNOWN
            marks = _placed(labels.marks, labels.grid, picture.grid, candidate.outer)
            tile = Tile(
                rgb=cv2.merge(list(rgb)),
                valid=valid,
                codes=codes,
                labels=labels,
                window=candidate.outer,
                grid=picture.grid,
                weight=weight,
                core=core,
                marks=marks,
                diameters_px=np.zeros(len(marks)),
            )
            if codes.min() != UNKNOWN or tile.holds(marks.columns, marks.rows).any():
                tiles.append(tile)
    return tiles


def footprints(tiles: Sequence[Tile]) -> tuple[Footprint, ...]:
    """For each picture, boxes around the labelled pixels of its tiles."""
    found = []
    for labels, run in groupby(tiles, lambda tile: tile.labels):
        own = list(run)
        windows = [window for tile in own for window in _labelled_windows(tile)]
        sample, sample_hash = max(map(_hashed_sample, own[:_HASHED_TILES]), key=lambda each: len(each[1]))
        places = [(PictureIdentity.of(labels.require_picture()), 0, 0)]
        if chip := labels.chip:  # Either the chip or its mosaic may be mapped.
            mosaic = PictureIdentity(labels.name, chip.grid, chip.fingerprint)
            places.append((mosaic, chip.window.col_off, chip.window.row_off))
        for picture, *offset in places:
            footprint = Footprint.of(picture, [shifted(window, *offset) for window in windows])
            found.append(
                replace(footprint, sample=shifted(sample, *offset).flatten(), sample_hash=sample_hash)
            )
    return tuple(found)


def _hashed_sample(tile: Tile) -> tuple[Window, str]:
    """The middle of a tile, in its picture's pixels."""
    own = Grid(tile.window.width, tile.window.height)
    middle = grown(Window(own.width // 2, own.height // 2, 0, 0), _HASHED_PX // 2, own)
    columns, rows = np.rint(tile.to_picture(*np.reshape(bounds_of(middle), (2, 2)).T)).astype(int).tolist()
    return window_between(columns[0], rows[0], columns[1], rows[1]), difference_hash(
        tile.rgb[middle.toslices()]
    )


def _labelled_windows(tile: Tile) -> Iterator[Window]:
    known = cv2.morphologyEx(
        (tile.codes != UNKNOWN).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8)
    )
    for outline in cv2.findContours(known, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        x, y, width, height = cv2.boundingRect(outline)
        (left, right), (top, bottom) = np.rint(tile.to_picture(np.r_[x, x + width], np.r_[y, y + height]))
        yield window_between(int(left), int(top), int(right), int(bottom))


def _candidates(labels: Labels, gsd_m: float | None, margin_px: int) -> Iterator[_Candidate]:
    grid = labels.require_picture().at_resolution(gsd_m).grid
    cores = {grid.whole: None}
    if max(grid.shape) > _WHOLE_PX:
        labelled = (_scaled(window, labels.grid, grid) for window in labels.labelled_windows(_CORE_PX))
        cores = dict.fromkeys(core for window in labelled for core in grid.tiles_under(window, _CORE_PX))
    for core in sorted(cores, key=lambda window: (window.row_off, window.col_off)):
        codes = _rasterise(labels, grid, core)
        counts = count_classes(codes, len(labels.classes))
        marks = _placed(labels.marks, labels.grid, grid, core)
        counts += _PX_PER_MARK * np.bincount(marks.codes, minlength=len(counts))
        x, y, width, height = cv2.boundingRect(_known_or_marked(codes, marks, margin_px))
        if width:
            known = Window(core.col_off + x, core.row_off + y, width, height)
            # Tiles of one row span the same rows, so that a file in strips is read once from the top down.
            across, down = grown(known, margin_px, grid), grown(core, margin_px, grid)
            if labels.require_picture().source.by_rows:
                across = Window(across.col_off, down.row_off, across.width, down.height)
            yield _Candidate(labels, grid, known, across, counts)


def _known_or_marked(codes: NDArray[np.uint8], marks: Marks, reach_px: int) -> NDArray[np.uint8]:
    """Nonzero at the known pixels, and at the corners of the square that each mark's bloom may fill."""
    found = (codes != UNKNOWN).view(np.uint8)
    for step in (-reach_px, reach_px):
        rows = np.clip(marks.rows + step, 0, codes.shape[0] - 1).astype(np.intp)
        found[rows, np.clip(marks.columns + step, 0, codes.shape[1] - 1).astype(np.intp)] = 1
    return found


def _placed(marks: Marks, native: Grid, grid: Grid, window: Window) -> Marks:
    """The marks of a `native` grid that lie in a `window` of another resolution, measured from its corner."""
    across, down = grid.width / native.width, grid.height / native.height
    scaled = replace(
        marks,
        columns=marks.columns * across,
        rows=marks.rows * down,
        widths=marks.widths * across,
        heights=marks.heights * down,
    )
    return scaled.within(window).shifted(-window.col_off, -window.row_off)


def _scaled(window: Window, source: Grid, target: Grid) -> Window:
    """The pixels of `target` that a window of `source` touches."""
    left, top = window.col_off * target.width // source.width, window.row_off * target.height // source.height
    right = -(-(window.col_off + window.width) * target.width // source.width)
    bottom = -(-(window.row_off + window.height) * target.height // source.height)
    return Window(left, top, right - left, bottom - top)


def _rasterise(
    labels: Labels, grid: Grid, window: Window, read: Callable[[Labels, Window], NDArray] = Labels.rasterise
) -> NDArray:
    if grid.shape == labels.grid.shape:
        return read(labels, window)
    native = _scaled(window, grid, labels.grid)
    return regrid(read(labels, native), native, labels.grid, window, grid)
