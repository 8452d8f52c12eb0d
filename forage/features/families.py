"""The families of features: each turns a window's sums into numbers that don't depend on its size.

Sums are (channels, windows). A window without data gives zeros, unless a family says otherwise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forage.features.colour_texture import GREY_LEVELS, PAIR_KINDS

Values = NDArray[np.float32]


def _colour(sums: Values) -> Values:
    means = sums[1:12] / np.maximum(sums[0], 1)
    means[8:] = np.sqrt(np.maximum(means[8:] - means[5:8] ** 2, 0))
    return means


def _bloom(sums: Values) -> Values:
    """The colour is pulled to grey by one imagined dim pixel, so that it is defined without any bloom."""
    shares = (sums[13:] + 20) / (sums[13:].sum(axis=0) + 60)
    return np.vstack([sums[12] / np.maximum(sums[0], 1), shares])


def _shares(counts: Values) -> Values:
    return counts / np.maximum(counts.sum(axis=0), 1)


def _means(sums: Values) -> Values:
    return sums[1:] / np.maximum(sums[0], 1)


def _plant_means(sums: Values) -> Values:
    """The plants' cover, and their means. Half a blank spot fades those where there is hardly any plant."""
    return np.vstack([sums[0] / np.maximum(sums[-1], 1), sums[1:-1] / (sums[0] + 0.5)])


_HIGH, _LOW = np.tril_indices(GREY_LEVELS)
_GAP = _HIGH - _LOW
_MIXED = (_GAP > 0).astype(np.float32)
_LINEAR = np.array([_GAP**2, _GAP, 1 / (1 + _GAP**2), _MIXED], np.float32)
# Twice the variance is the mean squared gap between two independent draws, which has no cancellation.
_LEVEL_SHARES = np.array(
    [(level == _HIGH) / 2 + (level == _LOW) / 2 for level in range(GREY_LEVELS)], np.float32
)
_SQUARED_GAPS = np.subtract.outer(*[np.arange(GREY_LEVELS, dtype=np.float32)] * 2) ** 2


def _co_occurrence(counts: Values) -> Values:
    """Haralick's measures of the symmetric matrix, where a mixed pair's share is split over two entries."""
    shares = _shares(counts)
    contrast, dissimilarity, homogeneity, mixed = _LINEAR @ shares
    energy = np.sqrt((1 - _MIXED / 2) @ (shares * shares))
    levels = _LEVEL_SHARES @ shares
    by_chance = (levels * (_SQUARED_GAPS @ levels)).sum(axis=0)
    correlation = 1 - contrast / np.maximum(by_chance, 1e-12)
    entropy = mixed * np.float32(np.log(2)) - (shares * np.log(shares + np.float32(1e-20))).sum(axis=0)
    return np.array([contrast, dissimilarity, homogeneity, energy, correlation, entropy])


def _texture(counts: Values) -> Values:
    return np.vstack([_co_occurrence(counts[:PAIR_KINDS]), _co_occurrence(counts[PAIR_KINDS:])])


class Family(NamedTuple):
    """Which of a block's sums a family reads, how, and what it means to an ecologist."""

    sums: str
    compute: Callable[[Values], Values]
    meaning: str
    names: tuple[str, ...] = ()
    """Empty where the features are only numbered."""


_HSV = ("hue", "saturation", "value")
_HARALICK = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation", "entropy")

FAMILIES = {
    "colour": Family(
        "colour",
        _colour,
        "average colour and its spread",
        ("red", "green", "blue", "red_share", "green_share", *_HSV, *(f"{name}_sd" for name in _HSV)),
    ),
    "histogram": Family("histogram", _shares, "the mix of colours"),
    "bloom": Family(
        "colour",
        _bloom,
        "the amount and colour of bloom-coloured pixels",
        ("bloom_share", "bloom_red_share", "bloom_green_share", "bloom_blue_share"),
    ),
    "texture": Family(
        "pairs",
        _texture,
        "the grain of light and dark",
        tuple(f"{name}_{direction}" for direction in ("across", "down") for name in _HARALICK),
    ),
    "edges": Family("edges", _means, "sharp edges and local contrast", ("edge_density", "local_range")),
    "textons": Family("textons", _means, "the shapes and colours of everything in view"),
    "plant_textons": Family("plant_textons", _plant_means, "the shapes and colours of the plants alone"),
}
