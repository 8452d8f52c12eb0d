"""What a map's preview shows, cut from each block while its pixels are at hand: no pixel is decoded twice."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, Colour
from forage.figures.previews import CloseUp, close_up_shape, overview_grid, preview_png
from forage.geo.grid import Grid, paste, window_on
from forage.models.base import Prediction
from forage.models.predict import Block

_SAMPLE_STEP_PX = 8
# Few leaves or soils have a greater range of red, green and blue, or a greater least of them.
_PLAIN_CHROMA = 70
_PLAIN_BRIGHTNESS = 170


@dataclass(frozen=True)
class PreviewPart:
    """A block's share of the preview.

    Attributes
    ----------
    thumbnail, window
        Red, green, blue and the class, for a window of the overview's grid.
    close_ups
        By class code: the block's best, with a score by which to choose among blocks.
    """

    thumbnail: NDArray[np.uint8]
    window: Window
    close_ups: dict[int, tuple[float, CloseUp]]

    @classmethod
    def cut(
        cls, block: Block, rgb: NDArray[np.uint8], prediction: Prediction, pixel_counts: NDArray[np.int64]
    ) -> "PreviewPart":
        """`rgb` and `prediction` are of the block's core."""
        window = window_on(overview_grid(block.picture_grid), block.core, block.model_grid)
        thumbnail = np.empty((4, window.height, window.width), np.uint8)
        if thumbnail.size:
            size = window.width, window.height
            for band, plane in zip(thumbnail, rgb, strict=False):
                cv2.resize(plane, size, band, interpolation=cv2.INTER_LINEAR)
            cv2.resize(prediction.species, size, thumbnail[3], interpolation=cv2.INTER_NEAREST)

        shape = close_up_shape(len(pixel_counts))
        sampled = np.ascontiguousarray(prediction.species[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX])
        close_ups = {}
        for code in np.flatnonzero(pixel_counts).tolist():
            interest = _colourfulness_of_ground(rgb, sampled) if code == GROUND else sampled == code
            score, row, column = _best_centre(interest.astype(np.float32), shape)
            if code != GROUND and not score:  # The sample missed its few pixels.
                row, column = divmod(int(np.argmax(prediction.species == code)), prediction.species.shape[1])
            close_ups[code] = score, _close_up(block, rgb, prediction, row, column, shape)
        return cls(thumbnail, window, close_ups)


def _colourfulness_of_ground(rgb: NDArray[np.uint8], sampled: NDArray[np.uint8]) -> NDArray[np.float32]:
    """How vivid or white each sampled pixel of ground is. Missed flowers are, however sure the model was."""
    sample = rgb[:, ::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX].astype(np.float32)
    least = sample.min(axis=0)
    excess = np.maximum(sample.max(axis=0) - least - _PLAIN_CHROMA, least - _PLAIN_BRIGHTNESS).clip(min=0)
    clear_of_flowers = cv2.erode((sampled == GROUND).view(np.uint8), np.ones((3, 3)))
    # Plain ground counts for a little, so that imagery beats none.
    return (1 + excess**2) * clear_of_flowers


def _best_centre(interest: NDArray[np.float32], shape: tuple[int, int]) -> tuple[float, int, int]:
    """The greatest sum of a sample near any pixel, and that pixel's row and column."""
    size = shape[1] // _SAMPLE_STEP_PX // 2 | 1, shape[0] // _SAMPLE_STEP_PX // 2 | 1
    # Two box filters make a tent, which centres a lone flower.
    for _ in range(2):
        interest = np.asarray(cv2.blur(interest, size, borderType=cv2.BORDER_CONSTANT), np.float32)
    _, score, _, (column, row) = cv2.minMaxLoc(interest)
    return score, row * _SAMPLE_STEP_PX, column * _SAMPLE_STEP_PX


def _close_up(
    block: Block,
    rgb: NDArray[np.uint8],
    prediction: Prediction,
    row: int,
    column: int,
    shape: tuple[int, int],
) -> CloseUp:
    height = min(shape[0], block.core.height)
    width = min(shape[1], block.core.width)
    top = int(np.clip(row - height // 2, 0, block.core.height - height))
    left = int(np.clip(column - width // 2, 0, block.core.width - width))
    window = Window(left, top, width, height)
    blooms = prediction.blooms.within(window).shifted(-left, -top)
    return CloseUp(
        photo=np.dstack(list(rgb[:, *window.toslices()])),
        codes=prediction.species[window.toslices()].copy(),
        blooms=np.column_stack([blooms.columns, blooms.rows]),
        centre=(
            (block.core.col_off + left + width / 2) / block.model_grid.width,
            (block.core.row_off + top + height / 2) / block.model_grid.height,
        ),
        gsd_m=block.model_grid.gsd_m,
    )


class MapPreview:
    """Gathers the blocks' parts. The picture doesn't depend on their order."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._overview = overview_grid(grid)
        self._thumbnail = np.full((4, *self._overview.shape), NO_DATA, np.uint8)
        self._close_ups: dict[int, tuple[float, CloseUp]] = {}

    def add(self, part: PreviewPart) -> None:
        paste(part.thumbnail, part.window, self._thumbnail, self._overview.whole)
        for code, candidate in part.close_ups.items():
            rivals = candidate, self._close_ups.get(code, candidate)
            self._close_ups[code] = max(rivals, key=lambda rival: (rival[0], rival[1].centre))

    def png(self, title: str, areas: Mapping[str, Mapping[str, Any]], colours: Sequence[Colour]) -> bytes:
        return preview_png(
            np.dstack(list(self._thumbnail[:3])),
            self._thumbnail[3],
            self._grid,
            title=title,
            areas=areas,
            colours=colours,
            close_ups={code: close_up for code, (_, close_up) in self._close_ups.items()},
        )
