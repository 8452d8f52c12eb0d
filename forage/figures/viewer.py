"""The pan-and-zoom page, from plain arrays."""

import base64
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.classes import Colour
from forage.display import data_url
from forage.figures.legend import encode_jpeg
from forage.figures.pages import render_page


@dataclass(frozen=True)
class Entry:
    """A line of the legend, and the code that it stands for in a layer."""

    code: int
    name: str
    colour: Colour
    figures: Sequence[str] = ()


@dataclass(frozen=True)
class Layer:
    """(height, width) codes spanning the whole map. Those without an entry are clear."""

    title: str
    codes: NDArray[np.uint8]
    entries: Sequence[Entry]


def viewer_page(
    *,
    title: str,
    photo: NDArray[np.uint8] | None,
    layers: Sequence[Layer],
    extent: tuple[float, float],
    unit: str,
    notes: Sequence[str],
) -> str:
    """One HTML file that needs nothing else.

    Parameters
    ----------
    photo
        (height, width, 3) RGB, spanning the whole map.
    layers
        The first is shown, and the reader can switch to the others.
    extent, unit
        The map's width and height, for the scale bar, in ``"m"`` or ``"px"``.
    """
    scene = {
        "extent": extent,
        "unit": unit,
        "photo": None if photo is None else data_url(encode_jpeg(photo, 80), "image/jpeg"),
        "layers": [
            {
                "height": layer.codes.shape[0],
                "width": layer.codes.shape[1],
                # Codes, coloured in the browser, take the same room whatever the number of species.
                "deflated": base64.b64encode(zlib.compress(layer.codes.tobytes())).decode(),
                "colours": {entry.code: entry.colour for entry in layer.entries},
            }
            for layer in layers
        ],
    }
    return render_page("viewer.html", title=title, scene=scene, layers=layers, notes=notes)
