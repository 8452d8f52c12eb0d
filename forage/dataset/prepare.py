"""From labels to what fitting works on: one resolution, tiles and folds."""

import logging
from dataclasses import dataclass, replace
from statistics import median_high

import numpy as np

from forage.classes import GROUND
from forage.dataset.centres import single_things, with_centres
from forage.dataset.extents import with_extents
from forage.dataset.splits import Split, split_folds
from forage.dataset.tiles import Tile, class_pixels, cut_tiles
from forage.errors import LabelError
from forage.labels.label_set import LabelSet
from forage.parallel import single_threaded_libraries

log = logging.getLogger(__name__)

_MIN_PX = 100


@dataclass(frozen=True)
class Dataset:
    """Labels with their pixels, at the model's resolution, and dealt into folds."""

    labels: LabelSet
    gsd_m: float | None
    full_scale: float | None
    tiles: list[Tile]
    split: Split


def prepare(
    labels: LabelSet, context_px: int, group: str | None = None, seed: int = 0, count: bool = False
) -> Dataset:
    """Read the labelled imagery, with `context_px` of surroundings, and deal it into folds.

    With `count`, every species whose labels are single things is counted, however they were drawn.
    """
    tiles = cut_tiles(labels, model_resolution(labels), context_px // 2, np.random.default_rng(seed))
    dataset = unsplit_dataset(labels, with_blooms(labels, tiles, count))
    _warn_of_unknown_sizes(labels)
    with single_threaded_libraries():
        return replace(dataset, split=split_folds(dataset.tiles, len(labels.classes), context_px, group))


def with_blooms(labels: LabelSet, tiles: list[Tile], count: bool = False) -> list[Tile]:
    """The tiles with their marks' extents painted, and with the centres of the blooms that are counted."""
    if not tiles:
        return tiles
    single = single_things(labels, tiles) if count else []
    # The extents are part of the labels, so they don't follow the model's seed.
    painted = with_extents(tiles, np.random.default_rng(0))
    return with_centres(painted, sorted({*labels.counted, *single}), outlined=single)


def unsplit_dataset(labels: LabelSet, tiles: list[Tile]) -> Dataset:
    """Tiles of the labels as a dataset without folds. Raises LabelError if they have too little to teach."""
    class_count = len(labels.classes)
    counts = class_pixels(tiles, class_count).sum(axis=0)
    sources = ", ".join(dict.fromkeys(each.source for each in labels))
    if counts[1:].sum() < _MIN_PX:
        raise LabelError(
            f"{sources}: no flower is labelled on the imagery ({counts[1:].sum()} pixels). "
            "Click or outline some plants of each species."
        )
    if counts[GROUND] < _MIN_PX:
        raise LabelError(
            f"{sources}: no ground is labelled on the imagery. Draw some areas named 'ground', or pass "
            "--unlabelled ground if every flower is outlined."
        )
    if missing := [name for name, count in zip(labels.classes, counts, strict=True) if not count]:
        raise LabelError(
            f"{sources}: {', '.join(missing)} has no labelled pixel on the imagery, so it could never be "
            "mapped. Outline some of its plants, or take it out of the labels."
        )
    return Dataset(labels, model_resolution(labels), _full_scale(labels), tiles, Split("none", []))


def model_resolution(labels: LabelSet) -> float | None:
    """The middle picture's pixel size. Of two, the coarser: detail can be removed, but not made up."""
    sizes = [size for each in labels if (size := each.require_picture().grid.gsd_m)]
    return median_high(sizes) if sizes else None


def _warn_of_unknown_sizes(labels: LabelSet) -> None:
    gsd_m = model_resolution(labels)
    unsized = sum(not each.require_picture().grid.gsd_m for each in labels)
    if gsd_m and unsized:
        log.warning(
            "%d pictures have no pixel size, and are taken to have the others' %.3g cm. "
            "If they don't, pass --gsd-cm.",
            unsized,
            100 * gsd_m,
        )


def _full_scale(labels: LabelSet) -> float | None:
    scales = {(each.chip or each.require_picture()).full_scale for each in labels} - {None}
    if len(scales) > 1:
        raise LabelError(
            f"The pictures reach white at different values ({', '.join(map(str, scales))}), and a model "
            "keeps one rule. Export them all in the same way."
        )
    return scales.pop() if scales else None
