"""Inputs for speed.py. Each is made in a process of its own: python mosaics.py FUNCTION ARGUMENT..."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio import Affine
from rasterio.windows import Window

import forage
from forage.geo.grid import Grid
from forage.raster.pixels import Pixels
from forage.raster.reader import open_picture

TILED = {"tiled": True, "compress": "deflate", "predictor": 2}
OPTIONS = {
    "jpeg": {"tiled": True, "compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 90},
    "lzw": {**TILED, "compress": "lzw"},
    "strips": {**TILED, "tiled": False},
    "rgba": {**TILED, "count": 4, "photometric": "rgb", "alpha": "yes"},
    "collar": TILED,
    "16-bit": {**TILED, "dtype": "uint16", "photometric": "rgb", "zlevel": 1},
}
WIDE_PX = 50_000
PHOTO_PX = 1632, 1224


def form(target, source, name):
    """The same mosaic saved in another way."""
    picture = open_picture(source)
    with _create(target, picture.grid, **OPTIONS[name]) as dataset:
        for band in picture.grid.windows((512, picture.grid.width)):
            dataset.write(_values(name, picture.read(band), band, picture.grid), window=band)


def finer(target, source, model):
    """The same pixels, declared 1.5 times finer than the model's, so that they are resampled."""
    if not (gsd_m := forage.load_model(model).gsd_m):
        sys.exit("The resampled case needs a model with a ground size. Train it with --gsd-cm.")
    shutil.copy(source, target)
    with rasterio.open(target, "r+") as dataset:
        dataset.transform = dataset.transform @ Affine.scale(gsd_m / 1.5 / Grid.of(dataset).gsd_m)


def wide(target, source):
    """The mosaic's pixels laid out again in very wide strips."""
    picture = open_picture(source)
    width, height = picture.grid.width, picture.grid.height
    grid = Grid(WIDE_PX, width * height // WIDE_PX, picture.grid.transform, picture.grid.crs)
    with _create(target, grid, **OPTIONS["strips"]) as dataset:
        for band in grid.windows((512, WIDE_PX)):
            tops = [
                (band.row_off + n * grid.height) % (height - band.height) for n in range(WIDE_PX // width + 1)
            ]
            parts = [picture.read(Window(0, top, width, band.height)).rgb for top in tops]
            dataset.write(np.concatenate(parts, axis=2)[..., :WIDE_PX], window=band)


def frames(target, source, folder):
    tile_frames(target, open_picture(source).grid, folder)


def tile_frames(target, grid, folder, **options):
    """A mosaic tiled from a folder of photos."""
    rng = np.random.default_rng(0)
    photos = [
        open_picture(path.with_suffix(".jpg")).read().rgb for path in sorted(Path(folder).glob("*.json"))
    ]
    side = min(min(photo.shape[1:]) for photo in photos) // 256 * 256
    with _create(target, grid, **TILED, **options) as dataset:
        for window in grid.windows(side):
            piece = np.rot90(photos[rng.integers(len(photos))][:, :side, :side], rng.integers(4), (1, 2))
            dataset.write(piece[:, : window.height, : window.width], window=window)


def photo(target, source, width, height):
    """A crop from the middle, as a JPEG."""
    picture = open_picture(source)
    width, height = min(int(width), picture.grid.width), min(int(height), picture.grid.height)
    window = Window((picture.grid.width - width) // 2, (picture.grid.height - height) // 2, width, height)
    Image.fromarray(picture.read(window).rgb.transpose(1, 2, 0)).save(target, quality=92)


def photos(target, source, count):
    """A folder of JPEGs of 2 Mpx, from anywhere."""
    picture, rng = open_picture(source), np.random.default_rng(0)
    Path(target).mkdir()
    for number in range(int(count)):
        corner = rng.integers(np.subtract(picture.grid.shape[::-1], PHOTO_PX))
        rgb = picture.read(Window(*corner, *PHOTO_PX)).rgb
        Image.fromarray(np.dstack(list(rgb))).save(Path(target, f"{number}.jpg"), quality=90)


def digest(stem):
    """Print what is the same only for maps with the same pixels and points."""
    found, digested = forage.open_map(f"{stem}.species.tif"), hashlib.sha256()
    for window in found.grid.windows(4096):
        digested.update(found.read(window))
    blooms = found.blooms()
    print(digested.hexdigest(), hashlib.sha256(np.array([blooms.columns, blooms.rows])).hexdigest())


def labels(target, source, model):
    """2,000 generated polygons all over the mosaic, for timing compare. They label nothing real."""
    grid, rng = open_picture(source).grid, np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    properties = {"species": forage.load_model(model).classes[1]}
    features = []
    for col, row in rng.uniform(0, (grid.width, grid.height), (2000, 2)):
        radii = rng.uniform(40, 70, len(angles))
        ring = np.column_stack(grid.transform @ (col + radii * np.cos(angles), row + radii * np.sin(angles)))
        geometry = {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()]]}
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    crs = {"type": "name", "properties": {"name": grid.crs.to_string()}}
    Path(target).write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def _create(target, grid, **options):
    options = {"count": 3, "dtype": "uint8", "bigtiff": "if_safer", "num_threads": "all_cpus", **options}
    return rasterio.open(
        target, "w", "GTiff", grid.width, grid.height, crs=grid.crs, transform=grid.transform, **options
    )


def _values(name, pixels: Pixels, band, grid):
    if name == "16-bit":
        # A sensor's low bits are noise, which is what makes such files slow to decode.
        noise = np.random.default_rng(band.row_off).integers(0, 16, pixels.rgb.shape, np.uint16)
        return pixels.rgb * np.uint16(256) + noise * np.uint16(16)
    if name not in ("rgba", "collar"):
        return pixels.rgb
    y = (np.arange(band.row_off, band.row_off + band.height, dtype=np.float32) / grid.height * 2 - 1)[:, None]
    x = np.linspace(-1, 1, grid.width, dtype=np.float32)
    inside = np.hypot(x, y) < 1.02 + 0.06 * np.sin(23 * x) * np.cos(17 * y)
    if name == "collar":
        return np.where(inside, pixels.rgb, np.uint8(255))
    return np.concatenate([pixels.rgb * inside, inside[None] * np.uint8(255)])


if __name__ == "__main__":
    with rasterio.Env(GDAL_CACHEMAX=2**28):
        globals()[sys.argv[1]](*sys.argv[2:])
