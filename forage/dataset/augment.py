"""Augmentation: random crops, colour jitter, copy-paste, and collages of cropped plants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from forage.classes import GROUND, UNKNOWN
from forage.dataset.centres import HOTTEST
from forage.dataset.tiles import Tile, class_pixels

_LUMA = np.array([0.3, 0.59, 0.11])
_GAMMA = 2.2
_MID_GREY = 0.16
_MIN_PASTED_PX = 30
_MAX_PASTED_SIDE_PX = 200
_UNTOUCHED_SHARE = 0.3
_MIXED_SHARE = 0.3
_COLLAGE_PX = 720
_COLLAGE_CELLS = 30
_MAX_COLLAGES = 24


@dataclass(frozen=True)
class Augmentation:
    """How far a training crop may stray from the picture. Every crop is also turned and flipped.

    Attributes
    ----------
    zoom, exposure, temperature
        Limits on the natural logarithms of these factors. Light is changed in linear units, and clips.
    stretch, contrast, white_balance, saturation
        Standard deviations of such logarithms.
    haze
        The largest share of the light that haze scatters. Half of the crops have some.
    blur_share, blur_px
        The share of crops that are blurred, and the widest blur. A third as many are sharpened.
    shadow_share, codec_share
        The shares that get shadows, and that get colour noise or JPEG's losses.
    flower_density, species_density
        How densely each stage samples such crops.
    """

    zoom: tuple[float, float] = (0, 0)
    stretch: float = 0
    exposure: float = 0
    temperature: float = 0
    contrast: float = 0
    white_balance: float = 0
    saturation: float = 0
    haze: float = 0
    blur_share: float = 0
    blur_px: float = 1.1
    shadow_share: float = 0
    codec_share: float = 0
    flower_density: float = 1.3
    species_density: float = 2.5


GENTLE = Augmentation(
    zoom=(-0.3, 0.4),
    stretch=0.03,
    exposure=0.9,
    contrast=0.05,
    white_balance=0.035,
    saturation=0.05,
    blur_share=0.12,
    flower_density=0.6,
    species_density=4,
)
"""Keeps the fine shades and the leaf sizes in which species differ."""

HARSH = Augmentation(
    zoom=(-1, 0.3),
    stretch=0.06,
    exposure=1.0,
    contrast=0.12,
    white_balance=0.15,
    saturation=0.25,
    blur_share=0.2,
    flower_density=2.2,
    species_density=1.2,
)
"""Stands for other cameras, and for plants smaller than the labelled ones."""

SIZE_KEEPING = replace(GENTLE, zoom=(-0.7, 0.6), stretch=0.06, white_balance=0.07, saturation=0.12)
"""For the steps at the scale of a flower, to which its size is a clue."""

OTHER_LIGHT = Augmentation(
    exposure=1.5,
    temperature=0.3,
    contrast=0.12,
    white_balance=0.04,
    saturation=0.08,
    haze=0.35,
    blur_share=0.35,
    blur_px=1.6,
    shadow_share=0.25,
    codec_share=0.3,
)
"""Stands for another flight: sun or cloud, morning or evening, in or out of focus."""


class Crop(NamedTuple):
    """(height, width, 3) colours, with validity, class codes and any centres as in a `Tile`."""

    rgb: NDArray
    valid: NDArray
    codes: NDArray
    centres: NDArray | None = None

    @property
    def planar(self) -> NDArray[np.uint8]:
        return np.stack(cv2.split(self.rgb))


class CropSampler:
    """Draws crops of tiles. Half give each class an equal turn, and the rest go by area."""

    def __init__(self, tiles: Sequence[Tile], class_count: int, rng: np.random.Generator) -> None:
        self.tiles = tiles
        self.rng = rng
        counts = class_pixels(tiles, class_count)
        by_class = counts / np.maximum(counts.sum(axis=0), 1)
        self.chances = (_chances(counts) + _chances(by_class)) / 2
        self._in_row = cache(lambda index, code: np.count_nonzero(tiles[index].codes == code, axis=1))

    def crops(self, count: int, side_px: int, augmentation: Augmentation) -> Iterator[Crop]:
        """Turned and zoomed, in their own colours."""
        # Evenly spaced draws cover the tiles better than independent ones.
        ends = np.cumsum(self.chances)
        drawn = np.searchsorted(ends, (np.arange(count) + self.rng.random()) / count * ends[-1])
        for index, code in zip(*np.unravel_index(drawn, self.chances.shape), strict=True):
            yield self._around(int(index), int(code), side_px, augmentation)

    def _around(self, index: int, code: int, side_px: int, augmentation: Augmentation) -> Crop:
        rng = self.rng
        tile = self.tiles[index]
        in_row = self._in_row(index, code)
        zooms = np.exp(
            rng.uniform(*augmentation.zoom) + rng.normal(0, augmentation.stretch) * np.array([1, -1])
        )
        row = rng.choice(len(in_row), p=_chances(in_row))
        anchor = np.array([row, rng.choice(np.flatnonzero(tile.codes[row] == code))])
        sides = np.minimum(np.ceil(side_px / zooms).astype(int), tile.codes.shape)
        top, left = np.clip(
            anchor - (sides * rng.uniform(0.1, 0.9, 2)).astype(int), 0, tile.codes.shape - sides
        )
        part = np.s_[top : top + sides[0], left : left + sides[1]]
        height, width = np.maximum(np.rint(sides * zooms), 1).astype(int)

        sharp = zooms.min() > 0.8 and rng.random() < 0.5
        rgb = cv2.resize(
            tile.rgb[part], (width, height), interpolation=cv2.INTER_CUBIC if sharp else cv2.INTER_LINEAR
        )
        planes = [tile.valid.view(np.uint8), tile.codes] + ([] if tile.centres is None else [tile.centres])
        valid, *labels = (
            cv2.resize(plane[part], (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
            for plane in planes
        )
        if not valid.all():  # Resizing and blurring mix in the colours of no data.
            valid = cv2.erode(valid, np.ones((5, 5), np.uint8))
            for plane in labels:
                plane[valid == 0] = UNKNOWN
        rgb, valid, *labels = _turned([rgb, valid, *labels], rng)
        return Crop(rgb, valid.view(np.bool_), *labels)


def _turned(planes: list[NDArray], rng: np.random.Generator) -> list[NDArray]:
    """One of the eight ways to lay a picture down."""
    if rng.random() < 0.5:
        planes = [cv2.transpose(plane) for plane in planes]
    if (axis := int(rng.integers(-1, 3))) < 2:
        planes = [cv2.flip(plane, axis) for plane in planes]
    return planes


def jitter_colours(crop: Crop, augmentation: Augmentation, rng: np.random.Generator) -> Crop:
    """The crop as another camera might have taken it on another day."""
    rgb = crop.rgb
    focus = rng.random()
    if focus < augmentation.blur_share:
        rgb = cv2.GaussianBlur(rgb, (7, 7), rng.uniform(0.4, augmentation.blur_px))
    elif focus < 4 / 3 * augmentation.blur_share:
        amount = rng.uniform(0.3, 1.2)
        rgb = cv2.addWeighted(rgb, 1 + amount, cv2.GaussianBlur(rgb, (5, 5), 1.0), -amount, 0)
    saturation = np.exp(rng.normal(0, augmentation.saturation))
    rgb = cv2.transform(rgb, saturation * np.eye(3) + (1 - saturation) * _LUMA)
    rgb = _relit(rgb, augmentation, rng)
    return crop._replace(rgb=_degraded(rgb, rng) if rng.random() < augmentation.codec_share else rgb)


def in_two_lights(crop: Crop, augmentation: Augmentation, rng: np.random.Generator) -> tuple[Crop, Crop]:
    """The same pixels with their `augmentation`'s colours, and in ``OTHER_LIGHT``."""
    return jitter_colours(crop, augmentation, rng), jitter_colours(crop, OTHER_LIGHT, rng)


def _relit(rgb: NDArray, augmentation: Augmentation, rng: np.random.Generator) -> NDArray:
    exposure, warmth, haze = rng.uniform(-1, 1, 3)
    gains = np.exp(
        exposure * augmentation.exposure
        + warmth * augmentation.temperature * np.array([1, 0, -1])
        + rng.normal(0, augmentation.white_balance, 3)
    )
    haze = max(haze, 0) * augmentation.haze
    linear = (np.arange(256)[:, None] / 255) ** _GAMMA
    light = _MID_GREY * (linear / _MID_GREY) ** np.exp(rng.normal(0, augmentation.contrast))

    def recorded(shade: NDArray | float) -> NDArray:
        seen = gains * ((1 - haze) * light * shade + haze * _MID_GREY)
        return cv2.LUT(rgb, np.rint(255 * seen.clip(0, 1) ** (1 / _GAMMA)).astype(np.uint8)[None])

    if rng.random() >= augmentation.shadow_share:
        return recorded(1)
    # A shadow is lit by the sky, so it is bluer. Its edge is anything from a cloud's to a branch's.
    coarse = rng.standard_normal((rng.integers(2, 7),) * 2, np.float32) * float(np.exp(rng.uniform(0, 3)))
    shadow = (0.5 + cv2.resize(coarse, rgb.shape[1::-1], interpolation=cv2.INTER_CUBIC)).clip(0, 1)
    shade = np.exp(-rng.uniform(0.5, 1.7) * np.array([1.1, 1, 0.85]))
    return cv2.blendLinear(recorded(shade), recorded(1), shadow, 1 - shadow)


def _degraded(rgb: NDArray, rng: np.random.Generator) -> NDArray:
    """With another camera's colour noise, or its JPEG."""
    if rng.random() < 0.5:
        coarse = rng.normal(0, rng.uniform(1, 4), (len(rgb) // 4 + 1, rgb.shape[1] // 4 + 1, 3))
        return cv2.add(rgb, cv2.resize(coarse.astype(np.int16), rgb.shape[1::-1]), dtype=cv2.CV_8U)
    encoded = cv2.imencode(".jpg", rgb, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 96))])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


class _Instance(NamedTuple):
    rgb: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    centres: NDArray[np.uint8] | None
    row_ends: NDArray[np.intp]
    """How many pixels the plant has down to the end of each row."""

    @property
    def pixels(self) -> int:
        return int(self.row_ends[-1])

    @property
    def has_centre(self) -> bool:
        return self.centres is not None and bool(_is_centre(self.centres[self.mask]).any())

    def random_pixel(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """Its column and row."""
        number = rng.integers(self.pixels)
        row = np.searchsorted(self.row_ends, number, side="right")
        return np.array([np.flatnonzero(self.mask[row])[number - self.row_ends[row]], row], np.float64)


class CopyPaste:
    """The plants of some tiles. Rare species, and small plants, are copied more than their area would say."""

    def __init__(self, tiles: Sequence[Tile], class_count: int) -> None:
        self.instances: dict[int, list[_Instance]] = defaultdict(list)
        for tile, counts in zip(tiles, class_pixels(tiles, class_count), strict=True):
            for code in (1 + np.flatnonzero(counts[1:])).tolist():
                _, components, boxes, _ = cv2.connectedComponentsWithStats(
                    (tile.codes == code).view(np.uint8)
                )
                for number, (x, y, width, height, pixels) in enumerate(boxes[1:], 1):
                    if pixels >= _MIN_PASTED_PX:
                        box = np.s_[y : y + height, x : x + width]
                        mask = components[box] == number
                        centres = None if tile.centres is None else tile.centres[box]
                        row_ends = mask.sum(axis=1).cumsum()
                        self.instances[code].append(_Instance(tile.rgb[box], mask, centres, row_ends))
        sizes = {code: np.array([each.pixels for each in found]) for code, found in self.instances.items()}
        self.class_chances = _chances(np.array([pixels.sum() ** -0.5 for pixels in sizes.values()]))
        self.chances = {
            code: _chances(np.sqrt(pixels.clip(max=_MAX_PASTED_SIDE_PX**2 / 2)))
            for code, pixels in sizes.items()
        }
        self.blooms = {
            code: [each for each in found if each.has_centre] for code, found in self.instances.items()
        }

    def paste_into(self, crop: Crop, count: int, rng: np.random.Generator) -> None:
        """Paste plants into `crop`, in place."""
        if self.instances and rng.random() > _UNTOUCHED_SHARE:
            for code in rng.choice(list(self.instances), count, p=self.class_chances):
                index = rng.choice(len(self.chances[code]), p=self.chances[code])
                _paste(self.instances[code][index], code, crop, rng)

    def crowd(self, crop: Crop, count: int, rng: np.random.Generator) -> None:
        """Paste counted blooms so that they touch those of `crop`. Labels seldom hold enough clusters."""
        if crop.centres is None:
            return
        rows, columns = np.divmod(np.flatnonzero(_is_centre(crop.centres)), crop.codes.shape[1])
        drawn = rng.permutation(len(rows))[: count // 2]
        anchors = [(np.array([rows[at], columns[at]]), crop.codes[rows[at], columns[at]]) for at in drawn]
        for _ in range(count if anchors else 0):
            anchor, code = anchors[rng.integers(len(anchors))]
            if rng.random() < _MIXED_SHARE:
                code = rng.choice(list(self.blooms) or [code])
            if blooms := self.blooms.get(code):
                bloom = blooms[rng.integers(len(blooms))]
                angle = rng.uniform(0, 2 * np.pi)
                distance = rng.uniform(1.5, 2.2) * np.sqrt(bloom.pixels / np.pi)
                place = anchor + distance * np.array([np.sin(angle), np.cos(angle)])
                _paste(bloom, code, crop, rng, place)
                anchors.append((place, code))


def _is_centre(centres: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return (centres > 0.9 * HOTTEST) & (centres != UNKNOWN)


def _chances(weights: NDArray) -> NDArray[np.float64]:
    return weights / weights.sum()


def _paste(
    instance: _Instance, code: int, crop: Crop, rng: np.random.Generator, place: NDArray | None = None
) -> None:
    """Turned and zoomed at random, at a `place` (row and column) or anywhere."""
    zoom = np.exp(rng.normal(0, 0.15))
    side = int(np.hypot(*instance.mask.shape) * zoom) + 4
    centre = np.array(instance.mask.shape[::-1]) / 2
    if side > (limit := min(_MAX_PASTED_SIDE_PX, *crop.codes.shape)):
        side = limit
        centre = instance.random_pixel(rng)
    turn = cv2.getRotationMatrix2D(tuple(centre), rng.uniform(0, 360), zoom)
    turn[:, 2] += side / 2 - centre
    rgb = cv2.warpAffine(
        instance.rgb, turn, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    cover = cv2.warpAffine(instance.mask.view(np.uint8) * np.uint8(255), turn, (side, side)) / np.float32(255)

    room = np.array(crop.codes.shape) - side + 1
    top, left = rng.integers(room) if place is None else np.clip(place - side / 2, 0, room - 1).astype(int)
    spot = np.s_[top : top + side, left : left + side]
    rgb = cv2.convertScaleAbs(rgb, alpha=np.exp(rng.normal(0, 0.12)))
    crop.rgb[spot] = cv2.blendLinear(rgb, crop.rgb[spot], cover, 1 - cover)
    covered = (cover > 0.5) & crop.valid[spot]
    crop.codes[spot][covered] = code
    if crop.centres is not None and instance.centres is not None:
        centres = cv2.warpAffine(instance.centres, turn, (side, side), flags=cv2.INTER_NEAREST)
        np.copyto(crop.centres[spot], centres, where=covered)
    elif crop.centres is not None:  # Nobody marked the blooms of a cropped plant.
        crop.centres[spot][covered] = UNKNOWN


def with_collages(tiles: Sequence[Tile], class_count: int, rng: np.random.Generator) -> list[Tile]:
    """Replace any cropped plants among `tiles` by collages, in which windows see them as in a mosaic.

    Taken alone, a cropped plant would tell its class by its size. So a square of one size is cut from each,
    and mirrored to fill a Voronoi cell whose size and neighbours are drawn without regard to class.
    """
    cutouts = [tile for tile in tiles if tile.labels.cutout]
    pictures = [tile for tile in tiles if not tile.labels.cutout]
    if not cutouts:
        return pictures
    counts = class_pixels(cutouts, class_count)
    supply = {
        code: [_Swatch(cutouts[index], code) for index in np.flatnonzero(counts[:, code])]
        for code in np.flatnonzero(counts.any(axis=0)).tolist()
    }
    reach = int(min(np.median([source.reach for source in sources]) for sources in supply.values()))
    grounds = np.flatnonzero(class_pixels(pictures, class_count)[:, GROUND])
    if GROUND not in supply and len(grounds):
        supply[GROUND] = [_Swatch(pictures[index], GROUND) for index in rng.permutation(grounds)[:8]]
    count = int(np.clip(2 * len(cutouts) / _COLLAGE_CELLS, 3, _MAX_COLLAGES))
    return pictures + [_collage(cutouts[0], supply, reach, rng) for _ in range(count)]


class _Swatch:
    """A tile, and how far a square can reach from each of its pixels without leaving one class."""

    def __init__(self, tile: Tile, code: int) -> None:
        inside = np.pad(tile.codes == code, 1).view(np.uint8)
        self.rgb = tile.rgb
        self.room = cv2.distanceTransform(inside, cv2.DIST_C, 3)[1:-1, 1:-1] - 1
        self.reach = int(self.room.max())

    def square(self, reach: int, rng: np.random.Generator) -> NDArray[np.uint8]:
        reach = min(reach, self.reach)
        y, x = rng.choice(np.argwhere(self.room >= reach))
        return np.rot90(self.rgb[y - reach : y + reach + 1, x - reach : x + reach + 1], int(rng.integers(4)))


def _collage(cutout: Tile, supply: dict[int, list[_Swatch]], reach: int, rng: np.random.Generator) -> Tile:
    rows, columns = np.indices((_COLLAGE_PX, _COLLAGE_PX))
    coarse = np.stack([rows, columns], axis=-1)[::4, ::4]
    cell_of = (
        KDTree(rng.uniform(0, _COLLAGE_PX, (_COLLAGE_CELLS, 2))).query(coarse)[1].repeat(4, 0).repeat(4, 1)
    )
    chances = np.array([max(len(supply) - 1, 1) if code == GROUND else 1 for code in supply], np.float64)
    codes = rng.choice(list(supply), _COLLAGE_CELLS, p=_chances(chances)).astype(np.uint8)
    rgb = np.empty((_COLLAGE_PX, _COLLAGE_PX, 3), np.uint8)
    for cell, code in enumerate(codes):
        square = supply[code][rng.integers(len(supply[code]))].square(reach, rng)
        mirror = np.r_[: len(square), len(square) - 1 : -1 : -1]
        inside = cell_of == cell
        shift = rng.integers(len(mirror), size=2)
        rgb[inside] = square[
            mirror.take(rows[inside] + shift[0], mode="wrap"),
            mirror.take(columns[inside] + shift[1], mode="wrap"),
        ]
    return replace(cutout, rgb=rgb, valid=np.ones(cell_of.shape, np.bool_), codes=codes[cell_of], weight=1.0)
