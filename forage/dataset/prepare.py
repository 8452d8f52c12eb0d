"""From labels to what fitting works on: one resolution, tiles and folds."""

import logging
from dataclasses import dataclass
from statistics import median_high

import numpy as np

from forage.classes import GROUND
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


def prepare(labels: LabelSet, context_px: int, group: str | None = None, seed: int = 0) -> Dataset:
    """Read the labelled imagery with `context_px` around each label, and check that it can teach."""
    gsd_m = _resolution(labels)
    full_scale = _full_scale(labels)
    class_count = len(labels.classes)
    tiles = cut_tiles(labels, gsd_m, context_px // 2, np.random.default_rng(seed))
    counts = class_pixels(tiles, class_count).sum(axis=0)
    sources = ", ".join(dict.fromkeys(each.source for each in labels))
    if counts[1:].sum() < _MIN_PX:
        raise LabelError(
            f"{sources}: no flower is labelled on the imagery ({counts[1:].sum()} pixels). "
            "Outline some plants of each species."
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
    with single_threaded_libraries():
        split = split_folds(tiles, class_count, context_px, group)
    return Dataset(labels, gsd_m, full_scale, tiles, split)


def _resolution(labels: LabelSet) -> float | None:
    """That of the middle picture. Of two, the coarser: detail can be removed, but not made up."""
    sizes = [size for each in labels if (size := each.require_picture().grid.gsd_m)]
    if not sizes:
        return None
    gsd_m = median_high(sizes)
    if unsized := len(labels) - len(sizes):
        log.warning(
            "%d pictures have no ground size, and are taken to have the others' %.3g cm. "
            "If they don't, pass --gsd-cm.",
            unsized,
            100 * gsd_m,
        )
    return gsd_m


def _full_scale(labels: LabelSet) -> float | None:
    scales = {(each.chip or each.require_picture()).full_scale for each in labels} - {None}
    if len(scales) > 1:
        raise LabelError(
            f"The pictures reach white at different values ({', '.join(map(str, scales))}), and a model "
            "keeps one rule. Export them all in the same way."
        )
    return scales.pop() if scales else None
