"""The one fold splitter. A place is on one side only, on every date, and well apart from the other side."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from sklearn.cluster import KMeans

from forage.classes import GROUND, UNKNOWN
from forage.dataset.tiles import Tile, class_pixels
from forage.errors import UsageError
from forage.geo.crs import transfer_points
from forage.geo.grid import GPS_ERROR_M, Grid, is_on_earth
from forage.labels.annotations import Labels

SQUARE_PX = 24
FOLD_COUNT = 3
GROUPINGS = ("block", "picture", "flight", "site")

_FAR = 1e9
_RUNS_PER_FOLD = 4
_MAX_UNIT_SHARE = 0.6

Frames = dict[str, tuple[int, Grid, float]]
"""Each frame's number, the grid that it is measured in, and that grid's zoom to the model's pixels."""


class LabelledSquares:
    """The tiles in small squares, placed in model pixels. Pictures of one place share a frame."""

    def __init__(self, tiles: Sequence[Tile], class_count: int) -> None:
        self.tiles = tiles
        frames: Frames = {}
        self.centres = [_centres(tile, frames) for tile in tiles]
        counts = [_square_counts(tile, class_count) for tile in tiles]
        self.known = [count.any(axis=-1) for count in counts]
        self.counts = np.concatenate([count[known] for count, known in zip(counts, self.known, strict=True)])
        self.points = np.concatenate(
            [where[known] for where, known in zip(self.centres, self.known, strict=True)]
        )
        self.tile_of = np.repeat(np.arange(len(tiles)), [known.sum() for known in self.known])
        pictures = [tile.labels.chip or tile.labels.require_picture() for tile in tiles]
        self.picture_of = np.unique([each.fingerprint for each in pictures], return_inverse=True)[1]
        self.is_approximate = np.array([each.grid.is_approximate for each in pictures])

    def units(self, keys: Sequence[Hashable]) -> NDArray[np.intp]:
        """Number each labelled square by its tile's key. Keys that share a place become one."""
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        own = np.array([numbers[key] for key in keys])[self.tile_of]
        squares = np.unique(np.floor(self.points / SQUARE_PX), axis=0, return_inverse=True)[1].ravel()
        size = len(numbers) + squares.max() + 1
        links = coo_array((np.ones(len(own)), (own, len(numbers) + squares)), (size, size))
        return np.unique(connected_components(links, directed=False)[1][own], return_inverse=True)[1]

    def divide(self, held: NDArray[np.bool_], buffer_px: int) -> tuple[list[Tile], list[Tile]]:
        """The training and the held-out tiles, given which labelled squares are `held`."""
        training, held_out = [], []
        tree = KDTree(self.points[held])
        held_frames = np.unique(self.points[held, 2])
        slack = 2 * SQUARE_PX  # Distances are between centres, on grids that may be turned.
        by_tile = np.split(held, np.cumsum([known.sum() for known in self.known])[:-1])
        parts = zip(self.tiles, self.centres, self.known, by_tile, strict=True)
        for index, (tile, centres, known, its_held) in enumerate(parts):
            own = np.zeros(known.shape, np.bool_)
            own[known] = its_held
            if own.any():
                held_out.append(_masked(tile, unlabelled=known & ~own))
            if own.sum() == known.sum():
                continue
            distance = np.full(known.shape, np.inf)
            if centres[0, 0, 2] in held_frames:
                distance = tree.query(centres, p=np.inf, distance_upper_bound=buffer_px + slack)[0]
                distance = np.minimum(distance, self._distance_by_gps(index, held, buffer_px + slack))
            if (known & np.isinf(distance)).any():
                training.append(
                    _masked(tile, np.isfinite(distance), hidden=distance < (buffer_px + slack) / 2)
                )
        return training, held_out

    def _distance_by_gps(self, index: int, held: NDArray[np.bool_], limit_px: float) -> NDArray | float:
        """How near a tile may really be to other pictures' `held` squares, if either is placed by its GPS."""
        gsd_m = self.tiles[index].grid.gsd_m
        is_uncertain = (self.picture_of != self.picture_of[index]) & (
            self.is_approximate | self.is_approximate[index]
        )
        if not (gsd_m and is_uncertain.any()):
            return np.inf
        error_px = GPS_ERROR_M / gsd_m
        tree = KDTree(self.points[held & is_uncertain[self.tile_of]])
        return (
            tree.query(self.centres[index], p=np.inf, distance_upper_bound=limit_px + error_px)[0] - error_px
        )


def _masked(tile: Tile, unlabelled: NDArray[np.bool_], hidden: NDArray[np.bool_] | None = None) -> Tile:
    def in_pixels(squares: NDArray[np.bool_]) -> NDArray[np.bool_]:
        height, width = tile.codes.shape
        return squares.repeat(SQUARE_PX, axis=1).repeat(SQUARE_PX, axis=0)[:height, :width]

    if not unlabelled.any():
        return tile
    valid = tile.valid if hidden is None else tile.valid & ~in_pixels(hidden)
    unknown = in_pixels(unlabelled)
    codes = np.where(unknown, np.uint8(UNKNOWN), tile.codes)
    centres = None if tile.centres is None else np.where(unknown, np.uint8(UNKNOWN), tile.centres)
    return replace(tile, codes=codes, centres=centres, valid=valid)


def _square_counts(tile: Tile, class_count: int) -> NDArray[np.int32]:
    """(rows, columns, classes)"""
    rows, columns = (np.arange(0, side, SQUARE_PX) for side in tile.codes.shape)
    counts = np.zeros((len(rows), len(columns), class_count), np.int32)
    for code in np.flatnonzero(class_pixels([tile], class_count)):
        across = np.add.reduceat(tile.codes == code, columns, axis=1, dtype=np.uint8)
        counts[..., code] = np.add.reduceat(across, rows, axis=0, dtype=np.int32)
    return counts


def _centres(tile: Tile, frames: Frames) -> NDArray[np.float64]:
    """(rows, columns, 3) positions of a tile's squares. The third keeps unrelated frames far apart."""
    rows, columns = np.meshgrid(
        *(np.arange(0, side, SQUARE_PX) + SQUARE_PX / 2 for side in tile.codes.shape), indexing="ij"
    )
    labels = tile.labels
    x, y = tile.to_picture(columns, rows)
    native, key = labels.grid, labels.require_picture().fingerprint
    if labels.chip:
        x, y = x + labels.chip.window.col_off, y + labels.chip.window.row_off
        native, key = labels.chip.grid, labels.chip.fingerprint
    if is_on_earth(native.crs):
        key = "earth"
    elif not native.transform.is_identity or labels.site:
        key = f"site {labels.site}"  # Without a CRS, one site's flights are taken to be laid on each other.
    number, first, zoom = frames.setdefault(key, (len(frames), native, tile.grid.width / labels.grid.width))
    if native != first:
        x, y = np.moveaxis(transfer_points(np.stack([x, y], axis=-1), native, first), -1, 0)
    across, down = first.pixel_size_m or (1, 1)
    return np.stack([x * zoom, y * zoom * down / across, np.full(x.shape, number * _FAR)], axis=-1)


@dataclass(frozen=True)
class Fold:
    """The tiles of each side. Where they share one, each has its own copy, without the other's labels."""

    training: list[Tile]
    held_out: list[Tile]


@dataclass(frozen=True)
class Split:
    """`kind` names what was kept whole. There are no folds where the labels are too few to hold any out."""

    kind: str
    folds: list[Fold]


def split_folds(tiles: Sequence[Tile], class_count: int, buffer_px: int, group: str | None = None) -> Split:
    """Deal labelled imagery into folds, by the coarsest units that leave each side flowers and ground.

    Parameters
    ----------
    buffer_px
        No training label is left this near a held-out one, and no training pixel half as near.
    group
        One of ``GROUPINGS``, or a regular expression whose match in a picture's name is its group.
        Default: the flight sheet's groups, else series of file names, else pictures, else blocks.
    """
    cutouts = [tile for tile in tiles if tile.labels.cutout]
    pictures = [tile for tile in tiles if not tile.labels.cutout]
    for kind, folds in _ways(pictures, class_count, buffer_px, group):
        # Cropped plants have no place. They come class by class, so dealing them in turn is fair.
        for number, cutout in enumerate(cutouts):
            for index, fold in enumerate(folds):
                (fold.held_out if index == number % len(folds) else fold.training).append(cutout)
        folds = [fold for fold in folds if fold.held_out and _has_both(fold.training, class_count)]
        if len(folds) > 1 and _has_both([tile for fold in folds for tile in fold.held_out], class_count):
            return Split(kind, folds)
    return Split("none", [])


def _ways(
    tiles: Sequence[Tile], class_count: int, buffer_px: int, group: str | None
) -> Iterator[tuple[str, list[Fold]]]:
    if tiles:
        squares = LabelledSquares(tiles, class_count)
        for kind, units in _units(squares, group):
            if len(totals := _totals(units, squares.counts)) > 1:
                fold_of = _deal(totals)[units]
                yield kind, [Fold(*squares.divide(fold_of == fold, buffer_px)) for fold in np.unique(fold_of)]
    yield "picture", [Fold(list(tiles), []) for _ in range(FOLD_COUNT)]


def _has_both(tiles: Sequence[Tile], class_count: int) -> bool:
    """Whether there is a square's worth of ground, and of flowers."""
    counts = class_pixels(tiles, class_count).sum(axis=0)
    return bool(min(counts[GROUND], counts[1:].sum()) >= SQUARE_PX**2)


def _units(squares: LabelledSquares, group: str | None) -> Iterator[tuple[str, NDArray[np.intp]]]:
    """Ways to keep labels together, the safest first."""
    pictures = [tile.labels for tile in squares.tiles]
    if group != "block" and (group is not None or any(labels.group for labels in pictures)):
        kind = group if group in GROUPINGS else "group"
        yield kind, squares.units([_group(labels, group) for labels in pictures])

    # Pictures numbered in a row are often frames of one video or flight line, and much alike.
    # A chip's number is only its place.
    series = squares.units([each if each.chip else re.sub(r"\d+$", "", each.name) for each in pictures])
    by_picture = squares.units(pictures)
    runs = by_picture * min(by_picture.max() + 1, FOLD_COUNT * _RUNS_PER_FOLD) // (by_picture.max() + 1)
    are_chips_in_one_frame = all(labels.chip for labels in pictures) and not np.ptp(squares.points[:, 2])
    if group != "block" and not are_chips_in_one_frame:
        groupings = [("picture", runs)]
        if series.max() < by_picture.max():  # Some pictures share a name but for its number.
            groupings.insert(0, ("series", series))
        for kind, units in groupings:
            flowers = _totals(units, squares.counts)[:, 1:].sum(axis=1)
            if np.count_nonzero(flowers) >= FOLD_COUNT and flowers.max() <= _MAX_UNIT_SHARE * flowers.sum():
                yield kind, units
    yield "block", _blocks(squares)
    yield "picture", by_picture


def _group(labels: Labels, group: str | None) -> Hashable:
    match group:
        case None:
            return labels.group or labels
        case "picture":
            return labels
        case "flight":
            return (labels.site, labels.date) if labels.site or labels.date else labels.source
        case "site":
            found = labels.site
        case pattern:
            try:
                found = (match := re.search(pattern, labels.name)) and match[match.lastindex or 0]
            except re.error as error:
                raise UsageError(f"--group {pattern!r} is not a regular expression: {error}.") from error
    if not found:
        raise UsageError(
            f"--group {group!r} gives {labels.name} no group. Use one of {', '.join(GROUPINGS)} (site "
            "needs a sheet of flights), or a regular expression that matches a part of every picture's name."
        )
    return found


def _blocks(squares: LabelledSquares) -> NDArray[np.intp]:
    """Compact regions, few and large so that little is lost to the buffers between them."""
    units = np.zeros(len(squares.points), np.intp)
    for frame in np.unique(squares.points[:, 2]):
        inside = squares.points[:, 2] == frame
        points = squares.points[inside, :2]
        count = np.clip(len(points) * SQUARE_PX**2 // 2000**2, FOLD_COUNT, FOLD_COUNT * _RUNS_PER_FOLD)
        flowers = squares.counts[inside, 1:].sum(axis=1)
        weights = flowers + flowers.mean() + 1
        blocks = KMeans(min(count, len(points)), random_state=0).fit_predict(points, sample_weight=weights)
        units[inside] = units.max() + 1 + blocks
    return np.unique(units, return_inverse=True)[1]


def _totals(units: NDArray[np.intp], counts: NDArray[np.int32]) -> NDArray[np.float64]:
    """(units, classes)"""
    return np.transpose([np.bincount(units, column) for column in counts.T])


def _deal(totals: NDArray[np.float64]) -> NDArray[np.intp]:
    """A fold for each unit: the weightiest first, each to where its classes are scarcest."""
    shares = totals / np.maximum(totals.sum(axis=0), 1)
    held = np.zeros((FOLD_COUNT, shares.shape[1]))
    fold_of = np.zeros(len(shares), np.intp)
    for rank, unit in enumerate(np.argsort(-shares.max(axis=1), kind="stable")):
        fold_of[unit] = rank if rank < FOLD_COUNT else np.argmin(held @ shares[unit])
        held[fold_of[unit]] += shares[unit]
    return fold_of
