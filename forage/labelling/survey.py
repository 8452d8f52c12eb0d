"""What each place in a mosaic looks like, and what a model makes of it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.imagery import Picture, Pixels
from forage.imagery.pixels import HeldPixels
from forage.model.predictor import Layers

if TYPE_CHECKING:
    from forage.model import Model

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


def predict(model: "Model", picture: Picture, window: Window, pixels: Pixels) -> Layers:
    """The model's answer, at its own resolution, for the `pixels` of one window of a picture."""
    grid = picture.grid.cropped(window)
    piece = replace(picture, source=HeldPixels(grid, grid.whole, pixels))
    return model.predictor.predict(*piece.at_resolution(model.gsd_m).read())


def _presence(shares: np.ndarray) -> NDArray[np.float64]:
    return np.log1p(shares.astype(np.float64) / _RARE_SHARE)
