"""Species maps painted by code, so that every count in a test can be worked out on paper."""

import json
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, PngImagePlugin
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.geo.grid import Grid
from forage.labels.annotations import PNG_KEY, Chip
from forage.raster.reader import open_picture
from forage.raster.writer import write_raster
from tests.labels.scenes import HEIGHT, TRANSFORM, UTM, WIDTH, labelme

CLASSES = ("ground", "Poppy", "Salvia apiana")


def painted(*squares, width=WIDTH, height=HEIGHT):
    """Codes from (code, left, top, side) squares on ground."""
    codes = np.zeros((height, width), np.uint8)
    for code, left, top, side in squares:
        codes[top : top + side, left : left + side] = code
    return codes


def species_map(path, codes, of=None, classes=CLASSES, **tags):
    """A map of the picture `of`, or one from another program, which names no picture."""
    grid = Grid(*codes.shape[::-1], TRANSFORM, CRS.from_string(UTM))
    if of:
        picture = open_picture(of)
        tags |= {"SOURCE": str(Path(of).resolve()), "SOURCE_FINGERPRINT": picture.fingerprint}
        grid = picture.grid
    write_raster(Path(path), codes, grid, tags={"CLASS_NAMES": json.dumps(classes), **tags})
    return Path(path)


def clipped(path, left, top):
    """Cut a map down in place, as a GIS does: its tags stay."""
    with rasterio.open(path) as dataset:
        window = Window(left, top, dataset.width - left, dataset.height - top)
        codes, grid, tags = dataset.read(1, window=window), Grid.of(dataset).cropped(window), dataset.tags()
    write_raster(path, codes, grid, tags=tags)
    return path


def labelled(path, shapes, on, **more):
    """A LabelMe file drawn on an existing picture."""
    return labelme(Path(path), shapes, picture=False, imagePath=str(Path(on).resolve()), **more)


def chip(path, mosaic, left, top, shapes, side=100, date=None):
    """Cut a chip and label it."""
    path, picture, window = Path(path), open_picture(mosaic), Window(left, top, side, side)
    path.parent.mkdir(exist_ok=True)
    record = PngImagePlugin.PngInfo()
    place = Chip(Path(mosaic), picture.fingerprint, picture.grid, window, date=date)
    record.add_text(PNG_KEY, place.to_text(path.parent))
    Image.fromarray(np.dstack(picture.read(window).rgb)).save(path, pnginfo=record)
    return labelme(path.with_suffix(".json"), shapes, picture=False, imageWidth=side, imageHeight=side)


def counts(score):
    return score.tp, score.fp, score.fn


def footprint(picture, *boxes):
    picture = open_picture(picture)
    grid = picture.grid
    record = {
        "name": picture.name,
        "fingerprint": picture.fingerprint,
        "width": grid.width,
        "height": grid.height,
    }
    place = {"crs": grid.crs and grid.crs.to_wkt(), "transform": grid.transform[:6], "boxes": boxes}
    return json.dumps([record | place])
