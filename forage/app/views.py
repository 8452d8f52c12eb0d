"""What a page is sent in order to draw one view: rasters of codes, points and squares."""

import base64
import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.windows import Window

from forage.app.jobs import amounts
from forage.app.scene import Drawn, Mapped, marks_of
from forage.app.store import Contents
from forage.classes import GROUND_COLOUR, ClassList, class_colours, look_up
from forage.geo.grid import overlap
from forage.labels.marks import Marks
from forage.mapping.species_map import SpeciesMap
from forage.models.base import Blooms
from forage.raster.identity import PictureIdentity

_MOST_LIVE_PX = 17_000_000
"""A laptop's view at a quarter of full size. Predicting more would lag behind the brush."""
_MOST_SENT_PX = 4_000_000
_MOST_POINTS = 20_000
_MOST_PX_WITH_BLOOMS = 100_000_000
_UNLIKE_FLOWERS = ((0, 215, 255), (255, 64, 200), (255, 110, 30), (255, 214, 0))


def live_view(
    contents: Contents,
    picture: PictureIdentity,
    window: Window,
    scale: float,
    predict: Callable[[], Mapped] | None,
) -> dict[str, Any]:
    """The labels, and what they leave of the model's map. From afar, only the squares and the marks."""
    classes = contents.classes
    view = _empty_view(window, classes) | {"labels_version": contents.version}
    is_near = window.width * window.height <= _MOST_LIVE_PX
    if is_near:
        squares = contents.squares(picture, window)
    else:
        squares = [chip for chip in contents.of(picture) if overlap(chip.window, window)]
    view["squares"] = [{"window": square.window.flatten(), "state": square.state} for square in squares]
    view["marks"] = _points(marks_of(squares, classes).within(window))
    if not is_near:
        return view | {"note": "Zoom in to see the map"}

    step = _step(window, scale)
    drawn = Drawn.of(squares, window, classes)
    view["labels"] = _packed(drawn.codes, step)
    if predict:
        mapped = predict().corrected(drawn)
        view["map"] = _packed(mapped.species, step)
        view["unfamiliar"] = _packed(mapped.unfamiliar.view(np.uint8), step)
        view["blooms"] = _points(mapped.blooms)
        view["counted"] = mapped.counted
    return view


def finished_view(
    species_map: SpeciesMap | None, window: Window, scale: float, classes: ClassList
) -> dict[str, Any]:
    """A map from the disk, at any zoom."""
    if species_map is None:
        return _empty_view(window, classes) | {"note": "This picture has no finished map"}
    classes = ClassList([*classes.names, *species_map.classes])
    recoding = classes.recoding(species_map.classes)
    step = _step(window, scale)
    shape = math.ceil(window.height / step), math.ceil(window.width / step)
    view = _empty_view(window, classes) | {
        "map": _packed(look_up(recoding, species_map.sample(window, shape)), 1)
    }
    view["amounts"] = amounts([species_map])
    if species_map.counted and window.width * window.height <= _MOST_PX_WITH_BLOOMS:
        blooms = species_map.blooms(window)
        if len(blooms) <= _MOST_POINTS:
            view["blooms"] = _points(replace(blooms, codes=recoding[blooms.codes]))
            view["counted"] = [classes.code(name) for name in species_map.counted]
    return view


def legend(classes: ClassList) -> list[dict[str, Any]]:
    """Each class's name and colour. The first species get the colours that the fewest flowers have."""
    colours = [GROUND_COLOUR, *_UNLIKE_FLOWERS, *class_colours(classes.names)[1 + len(_UNLIKE_FLOWERS) :]]
    return [{"name": name, "colour": colour} for name, colour in zip(classes.names, colours, strict=False)]


def _empty_view(window: Window, classes: ClassList) -> dict[str, Any]:
    return {
        "window": window.flatten(),
        "classes": legend(classes),
        "squares": [],
        "marks": [],
        "blooms": [],
        "counted": [],
    }


def _step(window: Window, scale: float) -> int:
    """How many of the picture's pixels span one that is sent."""
    least = math.ceil(math.sqrt(window.width * window.height / _MOST_SENT_PX))
    return min(max(least, math.floor(1 / scale)), max(window.width, window.height))


def _packed(codes: np.ndarray, step: int) -> dict[str, Any]:
    sampled = codes[::step, ::step]
    deflated = base64.b64encode(zlib.compress(sampled.tobytes(), 1)).decode()
    return {"height": sampled.shape[0], "width": sampled.shape[1], "deflated": deflated}


def _points(blooms: Blooms | Marks) -> list[tuple[float, float, int]]:
    shown = blooms[:_MOST_POINTS]
    return list(
        zip(shown.columns.round(2).tolist(), shown.rows.round(2).tolist(), shown.codes.tolist(), strict=True)
    )
