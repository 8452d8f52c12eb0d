"""Small pictures and label files, made by code."""

import base64
import io
import json

import numpy as np
import rasterio
from geopandas import GeoDataFrame
from PIL import Image
from rasterio import Affine
from shapely.affinity import affine_transform

from forage.labels.read_labels import read_label_set
from forage.labels.sources import LabelOptions

WIDTH, HEIGHT = 300, 200
UTM = "EPSG:32611"
TRANSFORM = Affine(0.02, 0, 434_000, 0, -0.02, 3_774_000)


def texture(width=WIDTH, height=HEIGHT, seed=0):
    return np.random.default_rng(seed).integers(60, 130, (height, width, 3), np.uint8)


def photo(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(texture(**options)).save(path)
    return path


def raster(path, values, transform=TRANSFORM, crs=UTM, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = values[None] if values.ndim == 2 else np.moveaxis(values, 2, 0)
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **options
    ) as file:
        file.write(bands)
    return path


def mosaic(path, **options):
    return raster(path, texture(**options))


def shape(label, points, kind="polygon", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **more}


def square(label, left, top, side=20, **more):
    """An outline that covers exactly `side` x `side` pixels."""
    right, bottom = left + side - 1, top + side - 1
    return shape(label, [[left, top], [right, top], [right, bottom], [left, bottom]], **more)


def box(label, left, top, right, bottom, **more):
    return shape(label, [[left, top], [right, bottom]], "rectangle", **more)


def point(label, column, row, **more):
    return shape(label, [[column, row]], "point", **more)


def encoded(array, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(array).save(file, kind)
    return base64.b64encode(file.getvalue()).decode()


def labelme(path, shapes, picture=True, **more):
    """A LabelMe file and, unless told otherwise, its picture."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if picture:
        photo(path.with_suffix(".png"))
    document = {"shapes": shapes, "imagePath": f"{path.stem}.png", "imageWidth": WIDTH, "imageHeight": HEIGHT}
    path.write_text(json.dumps(document | more))
    return path


def xml(path, *objects, head=""):
    return text_file(path, f"<annotation><filename>plot.png</filename>{head}{''.join(objects)}</annotation>")


def polygon(name, points, more=""):
    corners = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in points)
    return f"<object><name>{name}</name>{more}<polygon>{corners}</polygon></object>"


def layer(geometries, transform=TRANSFORM, **columns):
    """Geometries given in pixels, on the map."""
    return GeoDataFrame(
        columns, geometry=[affine_transform(each, transform.to_shapely()) for each in geometries], crs=UTM
    )


def text_file(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def read_on_grids(source, grids, **options):
    """As `compare` reads labels whose pictures may be gone."""
    return read_label_set(source, LabelOptions(**options), grids=grids)


def marks(labels):
    """Each one's name, column, row, width and height."""
    found = labels.marks
    named = [labels.classes[code] for code in found.codes]
    return list(zip(named, found.columns, found.rows, found.widths, found.heights, strict=True))


def names(labels):
    """The class name of each pixel, "?" where it is unknown."""
    table = np.array([*labels.classes, *["?"] * (256 - len(labels.classes))])
    return table[labels.rasterise()]
