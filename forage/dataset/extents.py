"""How far a marked bloom reaches. A point or a box says only that one is there: the imagery says the rest.

The colours at a species' marks are told from those around them. Averaged over its marks, that evidence fades
at its usual radius. Each bloom is then the connected region on which colour and distance agree.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import binary_fill_holes, gaussian_filter
from scipy.spatial import KDTree
from scipy.special import expit

from forage.classes import GROUND, UNKNOWN
from forage.dataset.tiles import Tile

Mask = NDArray[np.bool_]

_LAB_BINS = (16, 64, 64)
_RINGS_PX = np.geomspace(1, 128, 29)
"""The distances from a point at which colours are sampled."""
_BOX_RING_PX = 32
"""Around a box the rings are stretched, so that this one touches its sides."""
_SAMPLES_PER_SPECIES = 30_000
_CLICK_ERROR_PX = 3
_ROUNDS = 4
_FALLOFF = 2.5
"""The log odds of a bloom fall by this much for each factor of e in the distance from its mark."""
_REACH_RADII = 3
_MAX_COLOUR_LOGIT, _MAX_DISTANCE_LOGIT = 4, 2
"""Colour has the last word, but only near the mark."""
_FRINGE_PX = 3
"""Lenses and JPEG smear a bloom's colour about this far over what surrounds it."""


class _Rings(NamedTuple):
    """Pixels around marks: each one's colour bin and ring, and its mark's species and kind."""

    colours: NDArray[np.intp]
    rings: NDArray[np.intp]
    codes: NDArray[np.uint8]
    of_box: Mask


@dataclass(frozen=True)
class _Appearance:
    """For each colour bin, a species' log odds and its log density at the very marks; and its radius."""

    logits: NDArray[np.float32]
    at_marks: NDArray[np.float64]
    radius_px: float


class _Extent(NamedTuple):
    """What one mark says of the pixels in `part` of its tile. Where two meet, the higher `claim` wins."""

    part: tuple[slice, slice]
    allowed: Mask
    bloom: Mask
    claim: NDArray[np.float64]
    doubtful: Mask
    ground: Mask


def with_extents(tiles: Sequence[Tile], rng: np.random.Generator) -> list[Tile]:
    """The tiles with their marked blooms painted into `codes`, and each mark given the size that was found.

    A pixel near a bloom that looks like one, but isn't joined to it, becomes unknown. The rim round a bloom
    and the rest of its box become ground, so that sparse labels show where a bloom ends.
    """
    marked = [tile for tile in tiles if len(tile.marks)]
    if not marked:
        return list(tiles)
    mark_counts = np.bincount(np.concatenate([tile.marks.codes for tile in marked]))
    samples = [_sample_rings(tile, mark_counts, rng) for tile in marked]
    rings = _Rings(*map(np.concatenate, zip(*samples, strict=True)))
    appearances = {
        code: _fit_appearance(_Rings(*(values[rings.codes == code] for values in rings)))
        for code in np.unique(rings.codes).tolist()
    }
    return [_painted(tile, appearances) if len(tile.marks) else tile for tile in tiles]


def _sample_rings(tile: Tile, mark_counts: NDArray[np.intp], rng: np.random.Generator) -> _Rings:
    marks = tile.marks
    centres = np.column_stack([marks.columns, marks.rows])
    is_box = marks.widths > 0
    stretch = np.where(is_box[:, None], np.column_stack([marks.widths, marks.heights]) / 2 / _BOX_RING_PX, 1)
    repeats = np.ceil(_SAMPLES_PER_SPECIES / mark_counts[marks.codes]).astype(np.intp)
    mark = np.repeat(np.arange(len(marks)), repeats)
    rings = rng.integers(len(_RINGS_PX), size=len(mark))
    angles = rng.uniform(0, 2 * np.pi, len(mark))
    offsets = _RINGS_PX[rings, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    points = centres[mark] + stretch[mark] * offsets

    # A pixel that is nearer to another mark may be part of that bloom.
    kept = (centres[KDTree(centres).query(points)[1]] == centres[mark]).all(axis=1)
    kept &= ((points >= 0) & (points < tile.valid.shape[::-1])).all(axis=1)
    columns, rows = np.where(kept, points.T, 0).astype(np.intp)
    kept &= tile.valid[rows, columns] & ~_is_outlined(tile, rows, columns) & ~_on_outlines(tile)[mark]
    colours = _colour_bins(tile.rgb[None, rows, columns])[0]
    return _Rings(colours[kept], rings[kept], marks.codes[mark][kept], is_box[mark][kept])


def _is_outlined(tile: Tile, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Mask:
    return ~np.isin(tile.codes[rows, columns], (GROUND, UNKNOWN))


def _on_outlines(tile: Tile) -> Mask:
    """Which marks lie on an outlined plant, whose extent was drawn."""
    return _is_outlined(tile, tile.marks.rows.astype(np.intp), tile.marks.columns.astype(np.intp))


def _colour_bins(rgb: NDArray[np.uint8]) -> NDArray[np.intp]:
    lab = cv2.cvtColor(rgb, cv2.COLOR_RGB2LAB) // (256 // np.array(_LAB_BINS)).astype(np.uint8)
    return np.ravel_multi_index(tuple(np.moveaxis(lab, -1, 0)), _LAB_BINS)


def _fit_appearance(sample: _Rings) -> _Appearance:
    """Expectation-maximisation, from "just at the marks" against "far from them"."""
    distance = _RINGS_PX[sample.rings]
    in_box = distance < _BOX_RING_PX / 2
    past_box = sample.of_box & (distance > 1.2 * _BOX_RING_PX)
    bloom = np.where(sample.of_box, in_box * distance, np.exp(-((distance / _CLICK_ERROR_PX) ** 2) / 2))
    bloom *= distance
    ground = np.minimum(distance, 64) ** 2 * (past_box | ~sample.of_box)
    at_marks = np.log(_density(sample.colours, bloom))
    for _ in range(_ROUNDS):
        logits = np.log(_density(sample.colours, bloom) / _density(sample.colours, ground))
        logit = logits[sample.colours]
        points = ~sample.of_box
        radius_px = _half_radius(sample.rings[points], expit(logit[points]), ground[points])
        radii = distance / np.where(sample.of_box, _BOX_RING_PX, radius_px)
        chance = expit(logit - _FALLOFF * np.log(radii)) * ~past_box
        # The rings have equal samples, so each sample stands for an area that grows as its distance squared.
        bloom = chance * radii**2 * (radii < 2)
        ground = (1 - chance) * np.clip(radii - 1, 0, 1) * np.minimum(radii, 4)
    return _Appearance(
        logits.clip(-_MAX_COLOUR_LOGIT, _MAX_COLOUR_LOGIT).astype(np.float32), at_marks, radius_px
    )


def _density(colours: NDArray[np.intp], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """A kernel estimate over the colour bins. Its long tail decides colours that neither side has."""
    shares = weights / max(weights.sum(), 1e-12)
    histogram = np.bincount(colours, shares, np.prod(_LAB_BINS)).reshape(_LAB_BINS)
    return (gaussian_filter(histogram, 0.5) + 0.02 * gaussian_filter(histogram, 3)).ravel() + 1e-7


def _half_radius(rings: NDArray[np.intp], chance: NDArray[np.floating], ground: NDArray[np.float64]) -> float:
    """The distance at which the mean `chance` of a bloom has fallen halfway to that of the `ground`."""
    seen = np.unique(rings)
    if not ground.any():
        return _CLICK_ERROR_PX
    profile = np.bincount(rings, chance)[seen] / np.bincount(rings)[seen]
    distances = _RINGS_PX[seen]
    # A bloom's heart may have another colour, so the fall is measured from wherever the profile peaks.
    peak = profile.argmax()
    half = (profile[peak] + np.average(chance, weights=ground)) / 2
    below = peak + np.flatnonzero(profile[peak:] < half)
    if not len(below):
        return float(distances[-1])
    across = [below[0], below[0] - 1]
    return float(np.interp(half, profile[across], distances[across]))


def _painted(tile: Tile, appearances: dict[int, _Appearance]) -> Tile:
    marks, shape = tile.marks, tile.codes.shape
    owner = np.zeros(shape, np.int32)
    best = np.full(shape, -np.inf, np.float32)
    doubtful, ground = np.zeros(shape, np.bool_), np.zeros(shape, np.bool_)
    parts = {}
    free = tile.blanks | tile.searched | (tile.codes == GROUND)
    for index in np.flatnonzero(np.isin(marks.codes, list(appearances)) & ~_on_outlines(tile)).tolist():
        extent = _extent(tile, index, appearances[marks.codes[index]])
        if marks.widths[index]:  # Labels leave a box unknown, though it isn't blank.
            free[extent.part] |= extent.allowed
        parts[index + 1] = extent.part
        won = extent.bloom & (extent.claim > best[extent.part])
        owner[extent.part][won] = index + 1
        best[extent.part][won] = extent.claim[won]
        doubtful[extent.part] |= extent.doubtful
        ground[extent.part] |= extent.ground
    for number, part in parts.items():
        bloom = owner[part] == number
        owner[part][bloom & ~_without_fringe(bloom, tile.rgb[part])] = 0

    codes = tile.codes.copy()
    undrawn = free & tile.is_own & np.isin(codes, (GROUND, UNKNOWN))
    codes[undrawn & ground] = GROUND
    codes[undrawn & doubtful] = UNKNOWN
    painted = undrawn & (owner > 0)
    codes[painted] = marks.codes[owner[painted] - 1]
    areas = np.bincount(owner.ravel(), minlength=len(marks) + 1)[1:]
    return replace(tile, codes=codes, diameters_px=2 * np.sqrt(areas / np.pi))


def _extent(tile: Tile, index: int, appearance: _Appearance) -> _Extent:
    marks = tile.marks
    is_box = marks.widths[index] > 0
    centre = np.array([marks.rows[index], marks.columns[index]])
    radii = np.maximum([marks.heights[index] / 2, marks.widths[index] / 2], 1)
    if not is_box:
        radii[:] = appearance.radius_px
    reach = radii * (1 if is_box else _REACH_RADII) + 2 * _FRINGE_PX
    top, left = np.maximum(centre - reach, 0).astype(int)
    bottom, right = np.minimum(centre + reach + 1, tile.codes.shape).astype(int)
    part = np.s_[top:bottom, left:right]
    rows, columns = np.ogrid[part]
    down, across = (rows + 0.5 - centre[0]) / radii[0], (columns + 0.5 - centre[1]) / radii[1]
    distance = np.maximum(np.hypot(down, across), 1e-3)
    allowed = np.maximum(abs(down), abs(across)) <= 1 if is_box else distance < _REACH_RADII
    allowed &= tile.valid[part]

    rgb = tile.rgb[part]
    bins = _colour_bins(rgb)
    colour = cv2.GaussianBlur(appearance.logits[bins], (0, 0), max(0.12 * radii.min(), 0.5))
    nearness = -_FALLOFF * np.log(distance)
    heart = distance < max(0.2, 1.5 / radii.min())
    likely = allowed & (heart | (colour + np.minimum(nearness, _MAX_DISTANCE_LOGIT) > 0))
    regions = cv2.connectedComponents(likely.view(np.uint8), connectivity=4)[1]
    # A click may fall in a gap between petals, so any region near it is taken.
    bloom = binary_fill_holes(np.isin(regions, regions[likely & (distance < 0.5 + 1 / radii.min())]))

    fringe = _grown(bloom, 1) & (distance < 1.5)
    ground = _grown(bloom, 2 * _FRINGE_PX) | (allowed & is_box)
    claim = appearance.at_marks[bins] + nearness
    return _Extent(part, allowed, bloom, claim, allowed & (colour > 1) & ~fringe, ground)


def _without_fringe(region: Mask, rgb: NDArray[np.uint8]) -> Mask:
    """Take off the edge pixels whose colour is mostly that of the outside. They can treble a small bloom."""
    outside = _grown(region, 2) & ~region
    if not outside.any():
        return region
    depth = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3)
    inner = depth > min(_FRINGE_PX, 0.7 * depth.max())
    ground = np.median(rgb[outside], axis=0)
    contrast = np.median(rgb[inner], axis=0) - ground
    share = (rgb - ground) @ contrast / max(contrast @ contrast, 1)
    return binary_fill_holes(inner | (region & (share > 0.4)))


def _grown(region: Mask, by_px: int) -> Mask:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * by_px + 1,) * 2)
    return cv2.dilate(region.view(np.uint8), disc).view(np.bool_)
