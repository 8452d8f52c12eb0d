"""Which parts of a picture an answer rests on: LIME (Ribeiro et al. 2016) over superpixels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from skimage.segmentation import slic

from forage.imagery import Pixels
from forage.mapping.workers import in_threads

_SUPERPIXELS = 40
_LEAST_PX = 80
_SAMPLES = 300
_KEPT_SHARES = (0.5, 0.95)


@dataclass(frozen=True, eq=False)
class SuperpixelWeights:
    """How much each superpixel adds to a score.

    Attributes
    ----------
    segments
        The number of each pixel's superpixel.
    weights
        0 where it is within two standard errors of 0.
    fit
        The share of the score's variation that this sum of parts explains.
    """

    segments: NDArray[np.intp]
    weights: NDArray[np.float64]
    fit: float


def superpixels(rgb: NDArray[np.uint8], zones: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Compact patches of like colour, none of which crosses from one of the `zones` into another."""
    patches = slic(rgb, _SUPERPIXELS, compactness=20, sigma=2, channel_axis=0, start_label=1)
    count = int(zones.max()) + 1
    segments = patches * count + zones
    # The crumbs of each zone count as one.
    segments = np.where(np.bincount(segments.ravel())[segments] < _LEAST_PX, zones, segments)
    return np.unique(segments, return_inverse=True)[1].reshape(zones.shape)


def weigh_superpixels(
    score: Callable[[NDArray[np.uint8]], float],
    pixels: Pixels,
    view: tuple[slice, slice],
    segments: NDArray[np.intp],
    rng: np.random.Generator,
    threads: int,
) -> SuperpixelWeights:
    """Grey out random `segments` of the `view`, and regress the pixels' `score` on which were kept."""
    count, shown = segments.max() + 1, pixels.rgb[:, *view]
    grey = np.uint8(np.median(shown[:, pixels.valid[view]]))
    kept = rng.random((_SAMPLES, count)) < rng.uniform(*_KEPT_SHARES, (_SAMPLES, 1))

    def score_with(keep: NDArray[np.bool_]) -> float:
        altered = pixels.rgb.copy()
        altered[:, *view] = np.where(keep[segments], shown, grey)
        return score(altered)

    scores = np.array(in_threads(score_with, list(kept), threads, "Greying out parts of the picture"))
    inputs, scores = kept - kept.mean(axis=0), scores - scores.mean()
    inverse = np.linalg.inv(inputs.T @ inputs + np.eye(count))
    weights = inverse @ inputs.T @ scores
    unexplained = np.square(scores - inputs @ weights).sum()
    errors = np.sqrt(np.diag(inverse) * unexplained / max(_SAMPLES - count, 1))
    fit = 1 - unexplained / max(np.square(scores).sum(), 1e-12)
    return SuperpixelWeights(segments, np.where(np.abs(weights) > 2 * errors, weights, 0), float(fit))
