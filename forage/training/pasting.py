"""Copying labelled plants onto other ground, so that neither soil nor neighbours give a species away."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.training.tiles import Tile, class_pixels
from forage.training.views import View

_MIN_PX = 60
_MAX_SIDE_PX = 200
_UNTOUCHED_SHARE = 0.3


class _Cutting(NamedTuple):
    rgb: NDArray[np.uint8]
    mask: NDArray[np.bool_]
    row_ends: NDArray[np.intp]
    """How many pixels the plant has down to the end of each row."""

    @property
    def pixels(self) -> int:
        return int(self.row_ends[-1])

    def random_pixel(self, rng: np.random.Generator) -> NDArray[np.float64]:
        """Its column and row."""
        number = rng.integers(self.pixels)
        row = np.searchsorted(self.row_ends, number, side="right")
        return np.array([np.flatnonzero(self.mask[row])[number - self.row_ends[row]], row], np.float64)


class Nursery:
    """The plants of some tiles. Rare species, and small plants, are copied more than their area would say."""

    def __init__(self, tiles: Sequence[Tile], class_count: int) -> None:
        self.cuttings: dict[int, list[_Cutting]] = defaultdict(list)
        for tile, counts in zip(tiles, class_pixels(tiles, class_count), strict=True):
            for code in (1 + np.flatnonzero(counts[1:])).tolist():
                _, pieces, boxes, _ = cv2.connectedComponentsWithStats((tile.codes == code).view(np.uint8))
                for piece, (x, y, width, height, pixels) in enumerate(boxes[1:], 1):
                    if pixels >= _MIN_PX:
                        box = np.s_[y : y + height, x : x + width]
                        mask = pieces[box] == piece
                        self.cuttings[code].append(_Cutting(tile.rgb[box], mask, mask.sum(axis=1).cumsum()))
        sizes = {code: np.array([each.pixels for each in found]) for code, found in self.cuttings.items()}
        self.class_chances = _chances(np.array([pixels.sum() ** -0.5 for pixels in sizes.values()]))
        self.chances = {
            code: _chances(np.sqrt(pixels.clip(max=_MAX_SIDE_PX**2 / 2))) for code, pixels in sizes.items()
        }

    def plant(self, view: View, count: int, rng: np.random.Generator) -> None:
        """Paste plants into `view`, in place."""
        if self.cuttings and rng.random() > _UNTOUCHED_SHARE:
            for code in rng.choice(list(self.cuttings), count, p=self.class_chances):
                index = rng.choice(len(self.chances[code]), p=self.chances[code])
                _paste(self.cuttings[code][index], code, view, rng)


def _chances(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    return weights / weights.sum()


def _paste(cutting: _Cutting, code: int, view: View, rng: np.random.Generator) -> None:
    zoom = np.exp(rng.normal(0, 0.15))
    side = int(np.hypot(*cutting.mask.shape) * zoom) + 4
    centre = np.array(cutting.mask.shape[::-1]) / 2
    if side > (limit := min(_MAX_SIDE_PX, *view.codes.shape)):
        side, centre = limit, cutting.random_pixel(rng)
    turn = cv2.getRotationMatrix2D(tuple(centre), rng.uniform(0, 360), zoom)
    turn[:, 2] += side / 2 - centre
    rgb = cv2.warpAffine(
        cutting.rgb, turn, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    cover = cv2.warpAffine(cutting.mask.view(np.uint8) * np.uint8(255), turn, (side, side)) / np.float32(255)

    top, left = rng.integers(np.array(view.codes.shape) - side + 1)
    spot = np.s_[top : top + side, left : left + side]
    rgb = cv2.convertScaleAbs(rgb, alpha=np.exp(rng.normal(0, 0.12)))
    view.rgb[spot] = cv2.blendLinear(rgb, view.rgb[spot], cover, 1 - cover)
    view.codes[spot][(cover > 0.5) & view.valid[spot]] = code
