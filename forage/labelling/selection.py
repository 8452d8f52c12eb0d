"""Which places to label next."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.spatial.distance import cdist

from forage.models.base import Prediction
from forage.raster.picture import Picture
from forage.raster.pixels import HeldPixels, Pixels

if TYPE_CHECKING:
    from forage.models.model import Model


MIN_VALID_SHARE = 0.5
_COLOUR_BINS = 6
# Counts are compared on a logarithmic scale above this share, so that a few blooms set a place apart.
_RARE_SHARE = 2e-4


@dataclass(frozen=True)
class Look:
    """One place, in numbers. Without a model, only `colours` is known.

    Attributes
    ----------
    colours, species
        How much there is of each colour, and of each species that the model predicts.
    uncertainty
        The mean chance that a pixel is not of its cell's likeliest class.
    unfamiliar_share
        The share of cells unlike anything that the model was trained on.
    """

    colours: NDArray[np.float64]
    species: NDArray[np.float64] | None = None
    uncertainty: float | None = None
    unfamiliar_share: float | None = None


def look_at(picture: Picture, window: Window, model: "Model | None") -> Look | None:
    """None where the window is mostly without imagery."""
    pixels = picture.read(window)
    if pixels.valid.mean() < MIN_VALID_SHARE:
        return None
    histogram = cv2.calcHist(
        list(pixels.rgb), [0, 1, 2], pixels.valid.view(np.uint8), [_COLOUR_BINS] * 3, [0, 256] * 3
    )
    colours = _presence(histogram.ravel() / histogram.sum())
    if model is None:
        return Look(colours)
    layers = predict(model, picture, window, pixels)
    seen = ~np.isnan(layers.unfamiliarity)
    probability = layers.probability[:, seen]
    return Look(
        colours,
        _presence(probability[1:].mean(axis=1)),
        float(1 - probability.max(axis=0).mean()),
        float((layers.unfamiliarity[seen] > 1).mean()),
    )


def predict(model: "Model", picture: Picture, window: Window, pixels: Pixels) -> Prediction:
    """The model's answer, at its own resolution, for the `pixels` of one window of a picture."""
    grid = picture.grid.cropped(window)
    piece = replace(picture, source=HeldPixels(grid, grid.whole, pixels))
    return model.predictor.predict(*piece.at_resolution(model.gsd_m).read())


def _presence(shares: np.ndarray) -> NDArray[np.float64]:
    return np.log1p(shares.astype(np.float64) / _RARE_SHARE)


def choose(looks: Sequence[Look], taken: Sequence[bool], count: int) -> list[int]:
    """The positions of up to `count` places that aren't `taken`, the most useful first.

    Each pick is the place that brings the others nearest to a labelled place, so a kind of ground gets one
    chip before any gets two, and a lone oddity waits its turn. With a model, places count for more the more
    uncertain and unfamiliar it finds them.
    """
    distances = _distances([look.colours for look in looks])
    need = np.ones(len(looks))
    if looks[0].species is not None:
        distances += _distances([look.species for look in looks])
        uncertainty = np.array([look.uncertainty for look in looks], float)
        need = _relative(uncertainty) + np.array([look.unfamiliar_share for look in looks], float)

    free = ~np.array(taken, bool)
    nearest = distances[~free].min(axis=0, initial=distances.max())
    chosen: list[int] = []
    while free.any() and len(chosen) < count:
        gain = need * (np.maximum(nearest - distances, 0) @ need)
        pick = int(np.lexsort((-need, -gain, ~free))[0])
        chosen.append(pick)
        free[pick] = False
        nearest = np.minimum(nearest, distances[pick])
    return chosen


def _distances(descriptions: Sequence[np.ndarray | None]) -> NDArray[np.float64]:
    """Squared, so that a kind of place far from all labelled ones outweighs many small differences."""
    distances = cdist(descriptions, descriptions, "sqeuclidean")
    return distances / (distances.mean() or 1)


def _relative(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return values / values.max() if values.max() > 0 else np.ones_like(values)
