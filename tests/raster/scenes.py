"""One small scene, and the many ways that people save it."""

import warnings

import cv2
import numpy as np
import rasterio
import rasterio.shutil
from rasterio import Affine
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning

UTM = {"crs": "EPSG:32611", "transform": Affine(0.01, 0, 434_000, 0, -0.01, 3_774_000)}
TILED = {"tiled": True, "blockxsize": 128, "blockysize": 128}
PINK, WHITE, YELLOW, SHADOW = (230, 70, 190), (255, 255, 255), (255, 220, 0), (0, 0, 0)


def scene(height=420, width=560, seed=0):
    """Foliage with pink, yellow and blown-out white blooms, and pitch-black shadows, away from the rim."""
    rng = np.random.default_rng(seed)
    mottle = cv2.resize(rng.uniform(0.6, 1.3, (height // 6 + 2, width // 6 + 2)), (width, height))
    picture = (mottle[..., None] * (70, 120, 50) + rng.normal(0, 4, (height, width, 3))).clip(12, 243)
    picture = picture.astype(np.uint8)
    for index in range(max(4, height * width // 12_000)):
        centre = [int(side * rng.uniform(0.25, 0.75)) for side in (width, height)]
        radius = int(min(height, width, 420) * rng.uniform(0.02, 0.06))
        cv2.circle(picture, centre, radius, (PINK, WHITE, YELLOW, SHADOW)[index % 4], -1)
    return np.ascontiguousarray(picture.transpose(2, 0, 1))


def ragged(height=420, width=560):
    """A mosaic's outline: bays on every side, touching the rim here and there."""
    rows, cols = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return np.hypot(rows, cols) < 0.95 + 0.12 * np.sin(7 * np.arctan2(rows, cols))


def save(path, values, *, mask=None, roles=None, names=None, driver="GTiff", **profile):
    count, height, width = values.shape
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(
            path, "w", driver, width, height, count, dtype=values.dtype, **{**UTM, **profile}
        ) as dataset:
            if roles:
                dataset.colorinterp = [ColorInterp[role] for role in roles.split()]
            if names:
                dataset.descriptions = names.split()
            dataset.write(values)
            if mask is not None:
                dataset.write_mask(mask)
    return path


def filled(rgb, valid, value):
    return np.where(valid, rgb, np.asarray(value, rgb.dtype))


def with_alpha(rgb, valid, opaque=255):
    return np.concatenate([rgb, valid[None] * np.asarray(opaque, rgb.dtype)])


def _sidecar_mask(path, rgb, valid):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        return save(path, rgb, mask=valid)


def _vrt(path, rgb, valid):
    rasterio.shutil.copy(save(path, with_alpha(rgb, valid), **TILED), path.with_suffix(".vrt"), driver="VRT")
    return path.with_suffix(".vrt")


def _with_infrared(rgb):
    return np.concatenate([rgb, np.where(rgb[1:2] > 100, rgb[1:2], 0)])


def _float(rgb):
    return rgb.astype(np.float32) / 255


LOSSLESS_FORMS = {
    "alpha": lambda path, rgb, valid: save(path, with_alpha(rgb, valid), compress="deflate", **TILED),
    "unflagged alpha": lambda path, rgb, valid: save(path, with_alpha(rgb, valid), photometric="RGB"),
    "alpha and nodata": lambda path, rgb, valid: save(
        path, with_alpha(filled(rgb, valid, 1), valid), nodata=1
    ),
    "nodata": lambda path, rgb, valid: save(path, filled(rgb, valid, 1), nodata=1),
    "internal mask": lambda path, rgb, valid: save(path, rgb, mask=valid, **TILED),
    "sidecar mask": _sidecar_mask,
    "white collar": lambda path, rgb, valid: save(path, filled(rgb, valid, 255), **TILED),
    "black collar in strips": lambda path, rgb, valid: save(path, filled(rgb, valid, 0), compress="lzw"),
    "bigtiff by band": lambda path, rgb, valid: save(path, rgb, mask=valid, bigtiff="yes", interleave="band"),
    "vrt": _vrt,
    "png with a world file": lambda path, rgb, valid: save(
        path.with_suffix(".png"), with_alpha(rgb, valid), driver="PNG", worldfile="yes"
    ),
    "bgr": lambda path, rgb, valid: save(path, with_alpha(rgb[::-1], valid), roles="blue green red alpha"),
    "named bands": lambda path, rgb, valid: save(
        path, _with_infrared(rgb)[[2, 1, 0, 3, 3]], mask=valid, names="Blue Green Red RedEdge NIR"
    ),
    "infrared": lambda path, rgb, valid: save(path, _with_infrared(rgb), mask=valid, photometric="RGB"),
    "16-bit": lambda path, rgb, valid: save(path, with_alpha(rgb * np.uint16(257), valid, 65535)),
    "12 declared bits": lambda path, rgb, valid: save(
        path, np.round(_float(rgb) * 4095).astype(np.uint16), mask=valid, nbits=12
    ),
    "8 bits in 16": lambda path, rgb, valid: save(
        path, filled(rgb.astype(np.int16), valid, -9999), nodata=-9999
    ),
    "8 bits in floats": lambda path, rgb, valid: save(path, rgb.astype(np.float64), mask=valid),
    "floats with nan": lambda path, rgb, valid: save(path, filled(_float(rgb), valid, np.nan)),
    "floats with an undeclared fill": lambda path, rgb, valid: save(path, filled(_float(rgb), valid, -3e38)),
    "rotated": lambda path, rgb, valid: save(
        path, rgb, mask=valid, transform=UTM["transform"] @ Affine.rotation(30)
    ),
}
