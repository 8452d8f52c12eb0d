"""Which picture and flight this is, and whether two files hold one picture or one place on two flights."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio import CRS, Affine
from rasterio.windows import Window

from forage.classes import name_key
from forage.geo.grid import Grid, centre_of, shifted
from forage.raster.picture import Picture
from forage.raster.pixels import Pixels
from forage.raster.reader import PictureOptions

_SAMPLE_PX = 192
_SAMPLED_PLANTS = 4
# Saving as JPEG moves a 5 px average by a few levels. A bloom that has opened or gone moves it by far more.
_AVERAGE_PX = 5
_CHANGED_LEVELS = 24
_MOST_CHANGED_SHARE = 0.003
_MOST_LOST_DETAIL = 0.25
_HASH_SIDE = 16
_HASH_BYTES = 2 * _HASH_SIDE**2 // 8
_MOST_FLIPPED_BITS = 0.15


@dataclass(frozen=True)
class PictureIdentity:
    """What a map, a chip or some labels know of their picture, whether or not it is still at hand.

    Attributes
    ----------
    name
        The file's name without its suffix.
    fingerprint
        As in `Picture`. None where the picture was never seen, as for a map from another program.
    path
        Where the picture was. It may have moved or changed since.
    site, date
        Its flight. The date is YYYY-MM-DD.
    """

    name: str
    grid: Grid
    fingerprint: str | None = None
    path: Path | None = None
    site: str | None = None
    date: str | None = None

    @classmethod
    def of(cls, picture: Picture, site: str | None = None, date: str | None = None) -> "PictureIdentity":
        return cls(picture.name, picture.grid, picture.fingerprint, picture.path, site, date or picture.date)

    def is_same_picture(self, other: "PictureIdentity | Picture") -> bool:
        """The size counts too: a map that was clipped or warped in a GIS keeps its fingerprint."""
        if self.fingerprint is None:
            return False
        return self.fingerprint == other.fingerprint and self.grid.shape == other.grid.shape

    def is_other_flight(self, other: "PictureIdentity") -> bool:
        """Whether both state a site, or both a date, and they differ."""
        stated = [(self.site, other.site), (self.date, other.date)]
        return any(ours and theirs and name_key(ours) != name_key(theirs) for ours, theirs in stated)

    def reopen(self, options: PictureOptions) -> Picture | None:
        """The picture at `path`, or None if it is gone or is now another."""
        if not (self.path and self.path.is_file()):
            return None
        picture = options.open(self.path)
        if self.fingerprint is None:
            return picture if picture.grid.shape == self.grid.shape else None
        return picture if self.is_same_picture(picture) else None


@dataclass(frozen=True)
class Footprint:
    """The windows of one picture that a model was trained on. Its fields are what models and maps store."""

    name: str
    fingerprint: str
    width: int
    height: int
    crs: str | None
    transform: tuple[float, ...]
    boxes: tuple[tuple[int, ...], ...]
    """Column, row, width and height."""
    sample: tuple[int, ...] = ()
    sample_hash: str = ""
    """The `difference_hash` of the box `sample`, by which a copy in another format or size is known."""
    is_approximate: bool = False
    """Whether only a drone's GPS placed the picture."""

    def __post_init__(self) -> None:
        if len(self.transform) != 6 or any(len(box) != 4 or min(box[2:]) < 0 for box in self.boxes):
            raise ValueError("a footprint isn't a transform and boxes")
        if self.sample_hash and (
            len(self.sample) != 4 or len(bytes.fromhex(self.sample_hash)) != _HASH_BYTES
        ):
            raise ValueError("a footprint's sample isn't a box and its hash")
        if self.crs:
            _parse_crs(self.crs)

    @classmethod
    def of(cls, picture: PictureIdentity, windows: Iterable[Window]) -> "Footprint":
        grid = picture.grid
        return cls(
            name=picture.name,
            fingerprint=picture.fingerprint or "",
            width=grid.width,
            height=grid.height,
            crs=grid.crs.to_wkt() if grid.crs else None,
            transform=grid.transform[:6],
            boxes=tuple(tuple(map(int, window.flatten())) for window in windows),
            is_approximate=grid.is_approximate,
        )

    @property
    def picture(self) -> PictureIdentity:
        crs = _parse_crs(self.crs) if self.crs else None
        grid = Grid(self.width, self.height, Affine(*self.transform), crs)
        return PictureIdentity(self.name, grid, self.fingerprint)

    @property
    def windows(self) -> list[Window]:
        return [Window(*box) for box in self.boxes]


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


def difference_hash(rgb: NDArray[np.uint8]) -> str:
    """Whether each of 16 x 16 parts of a (height, width, 3) picture is brighter than the next, both ways.

    It survives compression, resizing and a change of exposure. Empty for a picture that is too plain.
    """
    grey = cv2.resize(rgb.mean(axis=2, dtype=np.float32), (_HASH_SIDE + 1,) * 2, interpolation=cv2.INTER_AREA)
    bits = np.array([grey[1:, 1:] > grey[1:, :-1], grey[1:, 1:] > grey[:-1, 1:]])
    is_varied = (abs(bits.mean(axis=(1, 2)) - 0.5) < 0.25).all()
    return np.packbits(bits).tobytes().hex() if is_varied else ""


def hashes_match(first: str, second: str) -> bool:
    """Unrelated pictures differ in about half of their bits."""
    return (
        bool(first and second)
        and (int(first, 16) ^ int(second, 16)).bit_count() <= _MOST_FLIPPED_BITS * 8 * _HASH_BYTES
    )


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


@cache
def _parse_crs(wkt: str) -> CRS:
    with rasterio.Env():  # Outside one, GDAL prints its own complaint.
        return CRS.from_wkt(wkt)
