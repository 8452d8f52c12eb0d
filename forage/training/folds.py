"""The one fold splitter. A place is on one side only, on every date, and well apart from the other side."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from forage.classes import GROUND
from forage.errors import UsageError
from forage.labels import Labels
from forage.training.patches import PATCH_PX, Patches
from forage.training.tiles import Tile, class_pixels

FOLD_COUNT = 3
GROUPINGS = ("block", "picture", "flight", "site")
_RUNS_PER_FOLD = 4
_MAX_UNIT_SHARE = 0.6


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
    """Deal labelled ground into folds, by the coarsest units that leave each side flowers and ground.

    Parameters
    ----------
    buffer_px
        No training label is left this near a held-out one, and no training pixel half as near.
    group
        One of ``GROUPINGS``, or a regular expression whose match in a picture's name is its group.
        Default: the flight sheet's groups, else series of file names, else pictures, else blocks.
    """
    crops = [tile for tile in tiles if tile.labels.cutout]
    pictures = [tile for tile in tiles if not tile.labels.cutout]
    for kind, folds in _ways(pictures, class_count, buffer_px, group):
        # Crops have no place. They come class by class, so dealing them in turn gives each fold its share.
        for number, crop in enumerate(crops):
            for index, fold in enumerate(folds):
                (fold.held_out if index == number % len(folds) else fold.training).append(crop)
        folds = [fold for fold in folds if fold.held_out and _has_both(fold.training, class_count)]
        if len(folds) > 1 and _has_both([tile for fold in folds for tile in fold.held_out], class_count):
            return Split(kind, folds)
    return Split("none", [])


def _ways(
    tiles: Sequence[Tile], class_count: int, buffer_px: int, group: str | None
) -> Iterator[tuple[str, list[Fold]]]:
    if tiles:
        ground = Patches(tiles, class_count)
        for kind, units in _units(ground, group):
            if len(totals := _totals(units, ground.counts)) > 1:
                fold_of = _deal(totals)[units]
                yield kind, [Fold(*ground.divide(fold_of == fold, buffer_px)) for fold in np.unique(fold_of)]
    yield "picture", [Fold(list(tiles), []) for _ in range(FOLD_COUNT)]


def _has_both(tiles: Sequence[Tile], class_count: int) -> bool:
    """Whether there is a patch's worth of ground, and of flowers."""
    counts = class_pixels(tiles, class_count).sum(axis=0)
    return bool(min(counts[GROUND], counts[1:].sum()) >= PATCH_PX**2)


def _units(ground: Patches, group: str | None) -> Iterator[tuple[str, NDArray[np.intp]]]:
    """Ways to keep ground together, the safest first."""
    pictures = [tile.labels for tile in ground.tiles]
    if group not in (None, "block") or any(labels.group for labels in pictures):
        yield (
            group if group in GROUPINGS else "group",
            ground.units([_group(labels, group) for labels in pictures]),
        )

    # Pictures numbered in a row are often frames of one video or flight line, and much alike.
    series = ground.units([re.sub(r"\d+$", "", labels.name) for labels in pictures])
    by_picture = ground.units(pictures)
    runs = by_picture * min(by_picture.max() + 1, FOLD_COUNT * _RUNS_PER_FOLD) // (by_picture.max() + 1)
    if group != "block":
        for kind, units in [("series", series), ("picture", runs)][bool(series.max() == by_picture.max()) :]:
            flowers = _totals(units, ground.counts)[:, 1:].sum(axis=1)
            if np.count_nonzero(flowers) >= FOLD_COUNT and flowers.max() <= _MAX_UNIT_SHARE * flowers.sum():
                yield kind, units
    yield "block", _blocks(ground)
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


def _blocks(ground: Patches) -> NDArray[np.intp]:
    """Compact regions, few and large so that little is lost to the buffers between them."""
    units = np.zeros(len(ground.points), np.intp)
    for frame in np.unique(ground.points[:, 2]):
        inside = ground.points[:, 2] == frame
        points = ground.points[inside, :2]
        count = np.clip(len(points) * PATCH_PX**2 // 2000**2, FOLD_COUNT, FOLD_COUNT * _RUNS_PER_FOLD)
        flowers = ground.counts[inside, 1:].sum(axis=1)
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
    held, fold_of = np.zeros((FOLD_COUNT, shares.shape[1])), np.zeros(len(shares), np.intp)
    for rank, unit in enumerate(np.argsort(-shares.max(axis=1), kind="stable")):
        fold_of[unit] = rank if rank < FOLD_COUNT else np.argmin(held @ shares[unit])
        held[fold_of[unit]] += shares[unit]
    return fold_of
