"""The picture of a species map that is written beside it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, NO_DATA, Colour
from forage.figures.legend import Image, blend, paint, with_legend

_NO_DATA_COLOUR: Colour = (222, 222, 222)


def preview_png(
    photo: Image | None,
    codes: NDArray[np.uint8],
    labels: Sequence[str],
    colours: Sequence[Colour],
    title: str,
    gsd_m: float | None,
    pixels_per_pixel: float,
) -> bytes:
    """Species over the photo, or on plain ground without one. `labels` and `colours` go by class code."""
    picture = paint(codes, {**dict(enumerate(colours)), NO_DATA: _NO_DATA_COLOUR})
    legend = list(zip(labels, colours, strict=True))
    missing = codes == NO_DATA
    if photo is not None:
        picture = blend(blend(photo, picture, codes != GROUND), picture, missing, opacity=1)
        del legend[GROUND]
    if missing.any():
        legend.append(("no data", _NO_DATA_COLOUR))
    return with_legend(picture, title, legend, gsd_m=gsd_m, pixels_per_pixel=pixels_per_pixel)
