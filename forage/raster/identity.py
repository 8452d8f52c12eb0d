"""Whether two files hold one picture, rather than one place on two flights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import rasterio
from rasterio.windows import Window

from forage.geo.grid import Grid, centre_of, shifted
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels

_SAMPLE_PX, _SAMPLED_PLANTS = 192, 4
# Saving as JPEG moves a 5 px average by a few levels. A bloom that has opened or gone moves it by far more.
_AVERAGE_PX, _CHANGED_LEVELS, _MOST_CHANGED_SHARE = 5, 24, 0.003
_MOST_LOST_DETAIL = 0.25


def shows_the_same(copy: Picture, original: Picture, place: Window, plants: Sequence[Window]) -> bool:
    """Whether `copy` is the window `place` of `original`, perhaps in another format.

    In a copy the fine detail lines up, as it never does between flights, and no spot has changed colour.
    It is judged where flights differ most: on some of the `plants`, which are windows of `copy`.
    """
    spots = [*plants[:: max(1, len(plants) // _SAMPLED_PLANTS)], copy.grid.whole]
    windows = sorted({_sample_at(spot, copy.grid) for spot in spots}, key=lambda window: window.row_off)
    in_original = [shifted(window, place.col_off, place.row_off) for window in windows]
    samples = map(_measures, _read(copy, windows), _read(original, in_original))
    detail, other_detail, change = np.concatenate(list(samples), axis=1)
    lines_up = np.sum((detail - other_detail) ** 2) <= _MOST_LOST_DETAIL * np.sum(detail**2 + other_detail**2)
    return bool(lines_up and np.sum(change > _CHANGED_LEVELS) < _MOST_CHANGED_SHARE * change.size)


def _sample_at(spot: Window, grid: Grid) -> Window:
    size = np.minimum(_SAMPLE_PX, (grid.width, grid.height))
    corner = np.clip(centre_of(spot) - size // 2, 0, (grid.width, grid.height) - size)
    return Window(*corner.tolist(), *size.tolist())


def _read(picture: Picture, windows: list[Window]) -> Iterator[Pixels]:
    return map(Picture.read, picture.excerpts(windows), windows)


def _measures(one: Pixels, other: Pixels) -> np.ndarray:
    """For the pixels that both have: each one's fine detail, and how far their local colours differ."""
    inside = cv2.erode((one.valid & other.valid).view(np.uint8), np.ones((_AVERAGE_PX, _AVERAGE_PX))) > 0
    both = np.array([one.rgb, other.rgb], np.float32)
    averaged = np.array([[cv2.blur(band, (_AVERAGE_PX, _AVERAGE_PX)) for band in rgb] for rgb in both])
    change = np.abs(averaged[0] - averaged[1]).max(axis=0)
    return np.array([*(both - averaged).mean(axis=1), change])[:, inside]


@dataclass(frozen=True)
class Footprint:
    """The (column, row, width, height) boxes of one picture that a model was trained on."""

    name: str
    fingerprint: str
    width: int
    height: int
    crs: str | None
    transform: tuple[float, ...]
    boxes: tuple[tuple[int, ...], ...]

    def __post_init__(self) -> None:
        if len(self.transform) != 6 or any(len(box) != 4 or min(box[2:]) < 0 for box in self.boxes):
            raise ValueError("a footprint isn't a transform and boxes")
        if self.crs:
            _check_crs(self.crs)


@cache
def _check_crs(wkt: str) -> None:
    with rasterio.Env():  # Outside one, GDAL prints its own complaint.
        rasterio.CRS.from_wkt(wkt)
