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


def voc(path, *objects, filename="plot.png", size=(WIDTH, HEIGHT)):
    """Each object is a name, a box's four edges and perhaps more XML."""
    items = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax>"
        f"<ymax>{bottom}</ymax></bndbox>{''.join(more)}</object>"
        for name, left, top, right, bottom, *more in objects
    )
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return text_file(path, f"<annotation><filename>{filename}</filename>{stated}{items}</annotation>")


def cell_counter(path, counters, filename="plot.png"):
    """`counters` gives the clicks of each counter, by its name."""
    kinds = "".join(
        f"<Marker_Type><Type>{number}</Type><Name>{name}</Name>"
        + "".join(
            f"<Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY><MarkerZ>1</MarkerZ></Marker>"
            for x, y in clicks
        )
        + "</Marker_Type>"
        for number, (name, clicks) in enumerate(counters.items(), 1)
    )
    head = f"<Image_Properties><Image_Filename>{filename}</Image_Filename></Image_Properties>"
    return text_file(
        path, f"<CellCounter_Marker_File>{head}<Marker_Data>{kinds}</Marker_Data></CellCounter_Marker_File>"
    )


def coco(path, pictures, categories=("unused", "a", "b")):
    """`pictures` gives the annotations of each picture, by its file name."""
    document = {
        "images": [
            {"id": number, "file_name": name, "width": WIDTH, "height": HEIGHT}
            for number, name in enumerate(pictures)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(categories)],
        "annotations": [
            {"image_id": number, "category_id": 1, **annotation}
            for number, annotations in enumerate(pictures.values())
            for annotation in annotations
        ],
    }
    return text_file(path, json.dumps(document))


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
