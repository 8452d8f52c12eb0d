"""What a camera writes in a photo: which way up it is and, from a drone, its date, place and pixel size."""

import datetime as dt
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import CRS, Affine
from rasterio.io import DatasetReader
from rasterio.warp import transform as transform_points

from forage.geo.grid import Grid
from forage.raster.pixels import HeldPixels, Pixels, PixelSource, Read

MOST_TILT_DEG = 10
"""Further from straight down, no one pixel size is true of a photo."""

_LARGEST_PHOTO_PX = 89_000_000  # Pillow warns past this
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError)
_ORIENTATION_TAG = 0x0112
_FLIPPED_AXES = {2: (-1,), 3: (-1, -2), 4: (-2,), 5: (), 6: (-2,), 7: (-1, -2), 8: (-1,)}

# XMP's names without their prefixes, as DJI, Autel and Parrot write them.
_HEIGHT = ("RelativeAltitude", "AboveGroundAltitude")
_PITCH = ("GimbalPitchDegree", "CameraPitchDegree")
_YAW = ("GimbalYawDegree", "CameraYawDegree")
_ROLL = ("GimbalRollDegree", "CameraRollDegree")
_XMP_PROPERTY = re.compile(r""":(\w+)(?:\s*=\s*["']|>)([^"'<>]*)""")
_HEIGHTS_M = (1, 2000)
_FILM_DIAGONAL_MM = math.hypot(36, 24)
_CAMERA_SHAPES = (4 / 3, 3 / 2, 16 / 9)
_ONE_INCH_SENSOR_PX = (5472, 3648)
_LEAST_THUMBNAIL_CORRELATION = 0.9


class NotPlacedError(Exception):
    """Why a drone's photo can't be laid on the map."""


@dataclass(frozen=True)
class DronePhoto:
    """The EXIF tags and XMP properties of a photo from a drone, by name."""

    path: Path
    exif: dict[str, Any]
    xmp: dict[str, str]

    @classmethod
    def of(cls, dataset: DatasetReader, path: Path) -> "DronePhoto | None":
        """None for any picture that doesn't give a flying height."""
        try:
            packet = dataset.tags(ns="xml:XMP").get("xml:XMP", "")
        except UnicodeDecodeError as error:  # A stray byte in one property needn't cost the others.
            packet = error.object.decode(errors="replace")
        xmp = dict(_XMP_PROPERTY.findall(packet))
        if not xmp.keys() & _HEIGHT or dataset.width * dataset.height > _LARGEST_PHOTO_PX:
            return None
        from PIL import Image
        from PIL.ExifTags import GPSTAGS, IFD, TAGS

        exif: dict[str, Any] = {}
        # GDAL rounds the numbers in EXIF. Damaged tags count as missing.
        with suppress(*_PILLOW_ERRORS), Image.open(path) as photo:
            for folder, names in ((IFD.Exif, TAGS), (IFD.GPSInfo, GPSTAGS)):
                exif |= {names.get(tag, ""): value for tag, value in photo.getexif().get_ifd(folder).items()}
        return cls(path, exif, xmp)

    @property
    def date(self) -> str | None:
        """YYYY-MM-DD, by the camera's clock, which is local time."""
        taken = str(self.exif.get("DateTimeOriginal"))
        with suppress(ValueError):
            return dt.date.fromisoformat(taken[:10].replace(":", "-")).isoformat()
        return None

    def placed(self, stored: Grid, gsd_m: float | None) -> Grid:
        """The grid of the stored pixels in the local UTM zone, on level land at the height of take-off.

        `gsd_m` is the user's pixel size, which outranks the one that the height gives.

        Raises
        ------
        NotPlacedError
            If the photo is oblique or edited, or doesn't say enough.
        """
        height_m, pitch, yaw = (self._number(*names) for names in (_HEIGHT, _PITCH, _YAW))
        if pitch is None or yaw is None:
            raise NotPlacedError("it doesn't say where the camera pointed")
        if abs(pitch + 90) > MOST_TILT_DEG:
            raise NotPlacedError(f"the camera pointed {abs(pitch + 90):.0f} degrees away from straight down")
        if height_m is None or not _HEIGHTS_M[0] <= height_m <= _HEIGHTS_M[1]:
            raise NotPlacedError("its height above take-off is missing or implausible")
        self._require_whole_frame(stored)
        tilt = math.radians(pitch + 90)
        if gsd_m is None:
            focal_px = self._focal_length_px(stored)
            # A tilted camera sees more land. This is the mean over the photo, so that its whole area is true.
            reach = stored.height / 2 / focal_px
            area_ratio = math.cos(tilt) / (math.cos(tilt) ** 2 - (reach * math.sin(tilt)) ** 2) ** 2
            gsd_m = height_m / focal_px * math.sqrt(area_ratio)
        crs, under_camera = _local_frame(*self._position())
        ahead = Affine.rotation(-yaw) @ Affine.translation(0, height_m * math.tan(tilt))
        # Looking straight down, rolling turns the photo just as yawing does.
        turned = Affine.rotation(-(self._number(*_ROLL) or 0)) @ Affine.scale(gsd_m, -gsd_m)
        centred = Affine.translation(-stored.width / 2, -stored.height / 2)
        transform = under_camera @ ahead @ turned @ centred
        return Grid(stored.width, stored.height, transform, crs, camera_height_m=height_m)

    def _number(self, *names: str) -> float | None:
        """The first of these that is given, in XMP or EXIF. XMP may hold a fraction as text."""
        for name in names:
            with suppress(ValueError, ZeroDivisionError):
                numerator, _, denominator = str(self.xmp.get(name) or self.exif.get(name)).partition("/")
                if math.isfinite(number := float(numerator) / float(denominator or 1)):
                    return number
        return None

    def _position(self) -> tuple[float, float]:
        """Longitude and latitude. Without a fix, drones write none, or zeros."""

        def degrees(name: str, positive: str, negative: str) -> float:
            sign = {positive: 1, negative: -1}[self.exif[f"{name}Ref"][:1]]
            return sign * sum(float(part) / 60**place for place, part in enumerate(self.exif[name]))

        with suppress(KeyError, TypeError, ValueError):
            longitude, latitude = degrees("GPSLongitude", "E", "W"), degrees("GPSLatitude", "N", "S")
            if abs(longitude) <= 180 and abs(latitude) < 89 and (longitude or latitude):
                return longitude, latitude
        raise NotPlacedError("it has no GPS position")

    def _size_as_taken(self, stored: Grid) -> tuple[float, float]:
        width, height = self._number("ExifImageWidth"), self._number("ExifImageHeight")
        return (width, height) if width and height else (stored.width, stored.height)

    def _require_whole_frame(self, stored: Grid) -> None:
        """A resized photo still shows what the lens saw. One that was cropped or turned doesn't."""
        width, height = self._size_as_taken(stored)
        shape = stored.width / stored.height
        is_whole = (
            any(math.isclose(shape, usual, rel_tol=0.01) for usual in _CAMERA_SHAPES)
            and math.isclose(shape, width / height, rel_tol=0.01)
            and self.xmp.get("HasCrop", "").lower() != "true"
        )
        if not is_whole:
            raise NotPlacedError("it was cropped or turned after it was taken")
        if width != stored.width and not _is_like_its_thumbnail(self.path):
            raise NotPlacedError(
                f"it was taken {width:.0f} pixels wide, and nothing shows that it was resized and not cropped"
            )

    def _focal_length_px(self, stored: Grid) -> float:
        if (self._number("DigitalZoomRatio") or 1) > 1:
            raise NotPlacedError("it was taken with a digital zoom")
        width, height = self._size_as_taken(stored)
        calibrated, centre = self._number("CalibratedFocalLength"), self._number("CalibratedOpticalCenterX")
        if calibrated and centre and math.isclose(2 * centre, width, rel_tol=0.02):
            focal_px = calibrated
        else:
            # The equivalent focal length goes by the whole sensor's diagonal, whichever part was saved.
            if width == _ONE_INCH_SENSOR_PX[0] or height == _ONE_INCH_SENSOR_PX[1]:
                diagonal_px = math.hypot(*_ONE_INCH_SENSOR_PX)
            else:
                diagonal_px = math.hypot(width, height if width / height < 1.6 else width * 3 / 4)
            focal_px = (self._number("FocalLengthIn35mmFilm") or 0) / _FILM_DIAGONAL_MM * diagonal_px
        if not focal_px > width / 4:
            raise NotPlacedError("it gives no focal length, or that of a fisheye lens")
        return focal_px * stored.width / width


def _local_frame(longitude: float, latitude: float) -> tuple[CRS, Affine]:
    """A place's UTM zone, and the transform into it from metres to the true east and north of the place."""
    crs = CRS.from_epsg((32601 if latitude >= 0 else 32701) + int((longitude + 180) / 6) % 60)
    xs, ys = transform_points("EPSG:4326", crs, [longitude, longitude], [latitude, latitude + 1e-4])
    north_deg = math.degrees(math.atan2(xs[1] - xs[0], ys[1] - ys[0]))
    return crs, Affine.translation(xs[0], ys[0]) @ Affine.rotation(-north_deg)


def _is_like_its_thumbnail(path: Path) -> bool:
    """Whether a photo shows all that the thumbnail does which its camera embedded, perhaps between bars."""
    from PIL import Image, ImageOps

    with suppress(*_PILLOW_ERRORS), Image.open(path) as photo, np.errstate(invalid="ignore"):
        embedded = photo.info.get("exif", b"")
        with Image.open(io.BytesIO(embedded[embedded.rindex(b"\xff\xd8\xff") :])) as thumbnail:
            size = 48, round(48 * photo.height / photo.width)
            photo.draft("L", size)
            pair = [np.asarray(ImageOps.fit(each.convert("L"), size)).ravel() for each in (photo, thumbnail)]
        return bool(np.corrcoef(pair)[0, 1] > _LEAST_THUMBNAIL_CORRELATION)
    return False


def orientation_of(dataset: DatasetReader) -> int | None:
    """The code by which a file asks to be turned or mirrored, if it does."""
    code: object = None
    if dataset.driver == "JPEG":
        code = dataset.tags().get("EXIF_Orientation")
    elif dataset.width * dataset.height <= _LARGEST_PHOTO_PX:
        from PIL import Image

        # GDAL shows the tag only for JPEG. What Pillow can't open, LabelMe can't have turned.
        with suppress(*_PILLOW_ERRORS), Image.open(dataset.name) as photo:
            code = Image.Image.getexif(photo).get(_ORIENTATION_TAG)  # PNG's own method decodes the pixels
    return int(str(code)) if str(code) in map(str, _FLIPPED_AXES) else None


@dataclass(frozen=True)
class Turned:
    """A photo that is stored on its side or mirrored, as viewers and LabelMe show it.

    `code` is EXIF's: 1 is upright, and from 5 up the stored rows are columns.
    """

    source: PixelSource
    code: int
    by_rows = True

    @property
    def grid(self) -> Grid:
        grid = self.source.grid
        to_stored = Affine.identity()
        if -1 in _FLIPPED_AXES[self.code]:
            to_stored @= Affine(-1, 0, grid.width, 0, 1, 0)
        if -2 in _FLIPPED_AXES[self.code]:
            to_stored @= Affine(1, 0, 0, 0, -1, grid.height)
        if self.code >= 5:
            to_stored @= Affine.permutation()
            grid = replace(grid, width=grid.height, height=grid.width)
        return replace(grid, transform=grid.transform @ to_stored) if grid.is_placed else grid

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            stored: tuple[np.ndarray, ...] = read(self.source.grid.whole)
        flipped = [np.flip(values, _FLIPPED_AXES[self.code]) for values in stored]
        pixels = Pixels(*(values.swapaxes(-1, -2) if self.code >= 5 else values for values in flipped))
        with HeldPixels(self.grid, self.grid.whole, pixels).opened() as read:
            yield read
