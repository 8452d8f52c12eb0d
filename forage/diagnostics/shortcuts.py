"""Can something other than the plant predict its class? These tests read the labelled imagery, not a model.

Training varies the light and moves plants about, which blunts a shortcut but also hides it: held-out labels
have the same accident of sampling, so their scores say nothing about a place without it.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from forage.classes import GROUND
from forage.dataset.tiles import Tile, class_pixels
from forage.diagnostics.held_out import TileMask, grown_in, labelled_by_tile
from forage.models.validation import MIN_PLANTS

CUES = {
    "light": "brightness of the ground around a plant",
    "picture_light": "brightness of the pictures that hold it",
    "background": "colour and grain of the ground around a plant",
    "picture": "which picture a plant is in",
    "own_brightness": "brightness of the plant itself",
}

_GAP_PX = 8
"""Ground nearer than this to a plant may be a leaf that its outline missed."""
_REACH_PX = 50
_LEAST_GROUND_PX = 200
_GROUND_SPOTS = 600
_FOLDS = 5
_MOST_GROUPS = 300
"""Beyond this many, blocks are dealt into folds in bundles: the splitter is slow for each."""
_NOISE = 0.02
"""Rounding and JPEG add about this much spread, and more in the dark."""
_RESAMPLES = 200


class Auc(NamedTuple):
    """The chance that a score ranks a member above a non-member. 0.5 is a coin toss.

    `low` is its 5th percentile when the blocks are drawn anew.
    """

    value: float
    low: float


def auc(truth: NDArray[np.bool_], scores: NDArray, blocks: NDArray[np.intp], rng: np.random.Generator) -> Auc:
    levels, blocks = (np.unique(values, return_inverse=True)[1] for values in (scores, blocks))

    def area(weights: NDArray) -> float:
        members, others = np.bincount(levels, weights * truth), np.bincount(levels, weights * ~truth)
        pairs = members.sum() * others.sum()
        return float(members @ (others.cumsum() - others / 2) / pairs) if pairs else np.nan

    count = blocks.max() + 1
    draws = rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    low = np.nanpercentile([area(draw[blocks]) for draw in draws], 5)
    return Auc(area(np.ones(len(truth))), float(low))


def numbered(keys: Iterable[Hashable]) -> NDArray[np.intp]:
    """Number the distinct keys in the order in which they first appear.

    >>> numbered("abca").tolist()
    [0, 1, 2, 0]
    """
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.intp)


@dataclass(frozen=True)
class Shortcut:
    """How well one of ``CUES`` alone tells a class from the others.

    Attributes
    ----------
    species
        Told from the other species' plants. None for any flower, told from spots on the ground.
    auc, auc_low
        As in `Auc`.
    """

    cue: str
    species: str | None
    auc: float
    auc_low: float


class _Sample(NamedTuple):
    """A plant, or a spot on the ground."""

    code: int
    picture: Hashable
    block: Hashable
    own_brightness: float
    surroundings: NDArray[np.float64]
    """Their brightness, then measures that don't change with it. NaN where there is too little ground."""


def find_shortcuts(tiles: Sequence[Tile], classes: Sequence[str], seed: int) -> list[Shortcut]:
    """Try each cue on each class that has enough plants, in enough places, to be judged."""
    rng = np.random.default_rng(seed)
    places = list(_samples(tiles, len(classes), rng))
    codes = np.array([each.code for each in places])
    own = np.array([[each.own_brightness] for each in places])
    pictures = numbered(each.picture for each in places)
    blocks = numbered(each.block for each in places)
    around = np.array([each.surroundings for each in places])
    has_ground = ~np.isnan(around[:, 0])
    lit_blocks, counts = np.unique(blocks[has_ground], return_counts=True)
    block_light = np.bincount(blocks[has_ground], around[has_ground, 0])[lit_blocks, None] / counts[:, None]

    contrasts: list[tuple[str | None, NDArray, NDArray]] = [(None, codes != GROUND, codes >= GROUND)]
    contrasts += [
        (name, codes == code, codes != GROUND) for code, name in enumerate(classes) if code != GROUND
    ]
    found = []
    for species, is_it, compared in contrasts:
        grounded = compared & has_ground
        samples = {
            "light": (around[grounded, :1], is_it[grounded], blocks[grounded]),
            "picture_light": (block_light, np.isin(lit_blocks, blocks[is_it]), lit_blocks),
            "background": (around[grounded, 1:], is_it[grounded], blocks[grounded]),
            "picture": (pictures[compared], is_it[compared], blocks[compared]),
            "own_brightness": (own[compared], is_it[compared], blocks[compared]),
        }
        if species is None:
            del samples["own_brightness"]  # Flowers do stand out from the ground.
        for cue, (values, truth, where) in samples.items():
            if min(truth.sum(), (~truth).sum()) < MIN_PLANTS:
                continue
            scores = (
                _among_others(values, truth) if cue == "picture" else _held_out(values, truth, where, seed)
            )
            if scores is not None:
                found.append(Shortcut(cue, species, *auc(truth, scores, where, rng)))
    return found


def _samples(tiles: Sequence[Tile], class_count: int, rng: np.random.Generator) -> Iterator[_Sample]:
    plants = labelled_by_tile(tiles)
    ground = class_pixels(tiles, class_count)[:, GROUND] * [tile.weight for tile in tiles]
    for tile, count in zip(tiles, rng.poisson(_GROUND_SPOTS * ground / max(ground.sum(), 1)), strict=True):
        areas = [(plant.code, plant.area) for plant in plants[tile]]
        for spot in rng.choice(np.flatnonzero(tile.codes == GROUND), count):
            row, column = divmod(int(spot), tile.codes.shape[1])
            window = grown_in(tile, Window(column, row, 1, 1), 2 * _GAP_PX)
            areas.append((GROUND, TileMask(tile, window, tile.codes[window.toslices()] == GROUND)))

        labels = tile.labels
        planes = _Planes(tile)
        picture: Hashable = labels
        if labels.chip:
            picture = labels.chip.fingerprint  # That of its mosaic.
        elif labels.cutout:
            picture = labels.source  # Nothing else says where a crop came from.
        for code, area in areas:
            own = float(planes.brightness[area.slices][area.mask].mean())
            yield _Sample(code, picture, area.block, own, planes.around(area))


class _Planes:
    """A tile in logarithms, where a change of exposure moves brightness and nothing else."""

    def __init__(self, tile: Tile) -> None:
        red, green, blue = cv2.split(cv2.LUT(tile.rgb, np.log(np.arange(256, dtype=np.float32).clip(1))))
        self.brightness = (red + green + blue) / 3
        fine, coarse = cv2.blur(self.brightness, (3, 3)), cv2.blur(self.brightness, (9, 9))
        self.planes = self.brightness, red - green, blue - green, self.brightness - fine, fine - coarse
        square = np.ones((2 * _GAP_PX + 1,) * 2, np.uint8)
        # Not unlabelled pixels: round a point, in a crop or in a stand, those are the plant itself.
        self.clear = cv2.erode((tile.codes == GROUND).view(np.uint8), square)

    def around(self, area: TileMask) -> NDArray[np.float64]:
        """Mean brightness and colour, and the spreads of all five planes, of the ground near an area."""
        near = grown_in(area.tile, area.window, _REACH_PX).toslices()
        if np.count_nonzero(clear := self.clear[near]) < _LEAST_GROUND_PX:
            return np.full(3 + len(self.planes), np.nan)
        means, spreads = np.squeeze([cv2.meanStdDev(plane[near], mask=clear) for plane in self.planes]).T
        return np.r_[means[:3], np.log(np.hypot(spreads, _NOISE))]


def _held_out(
    values: NDArray, truth: NDArray[np.bool_], blocks: NDArray[np.intp], seed: int
) -> NDArray | None:
    """Scores from a classifier too simple to memorise a place. None if a side lies in a single block."""
    blocks = blocks % _MOST_GROUPS
    folds = min(_FOLDS, len(set(blocks[truth])), len(set(blocks[~truth])))
    if folds < 2:
        return None
    standard = (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-6)
    # The second half lets a class lie in the middle of a range.
    inputs = np.hstack([standard, np.sqrt(1 + standard**2)])
    scores = np.zeros(len(truth))
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    for training, held_out in splitter.split(inputs, truth, blocks):
        if truth[training].any() and not truth[training].all() and len(held_out):
            fitted = LogisticRegression(class_weight="balanced")
            # Strong L2 regularisation, as C=0.1 gives: that argument is renamed in scikit-learn 1.10.
            fitted.fit(inputs[training], truth[training], sample_weight=0.1)
            scores[held_out] = fitted.decision_function(inputs[held_out])
    return scores


def _among_others(pictures: NDArray[np.intp], truth: NDArray[np.bool_]) -> NDArray | None:
    """The class's share of the other places in the same picture. None if all are in one picture."""
    if len(set(pictures)) < 2:
        return None
    alike, counts = np.bincount(pictures, truth)[pictures], np.bincount(pictures)[pictures]
    return (alike - truth + truth.mean()) / counts
