"""Maps of shapes whose areas are known, made with no help from forage."""

import json
import warnings

import geopandas as gpd
import numpy as np
import pandas as pd
import rasterio
import shapely
from pyproj import Transformer
from rasterio import Affine
from rasterio.features import rasterize

CLASSES = ("ground", "Salvia", "Acmispon")
UTM = "EPSG:32632"
# At 60° north a degree is half as wide as it is tall, and Web Mercator makes areas four times too large.
EAST, NORTH = 500_000, 6_650_000
CRSS = {
    "utm": UTM,
    "degrees": "EPSG:4326",
    "web mercator": "EPSG:3857",
    "feet": "+proj=utm +zone=32 +units=ft",
}


def box(left, top, right, bottom):
    """In metres east and south of the scene's corner, as UTM."""
    return shapely.box(EAST + left, NORTH - bottom, EAST + right, NORTH - top)


def point(east, south):
    return shapely.Point(EAST + east, NORTH - south)


def disc(east, south, radius):
    return point(east, south).buffer(radius, quad_segs=64)


def layer(shapes, **columns):
    return gpd.GeoDataFrame(columns, geometry=list(shapes), crs=UTM)


def write_map(path, codes, transform=None, crs=UTM, classes=CLASSES, false_alarms=None, gsd_m=0.1, **tags):
    if crs and transform is None:
        transform = Affine(gsd_m, 0, EAST, 0, -gsd_m, NORTH)
    if false_alarms:
        tags["false_alarm_rate"] = json.dumps(false_alarms)
    tags = {name.upper(): value for name, value in tags.items()} | {"CLASS_NAMES": json.dumps(classes)}
    write_tiff(path, np.asarray(codes, np.uint8)[None], transform, crs, tags)
    return path


def write_tiff(path, bands, transform, crs=UTM, tags=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = bands.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(
            path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, tiled=True
        ) as file,
    ):
        file.write(bands)
        file.update_tags(**tags or {})


def paint_map(path, shapes, extent=(0, 0, 60, 40), crs=UTM, gsd_m=0.1, **options):
    """A map of (shape, code) pairs on ground, in any CRS, with about the stated extent and ground size."""
    to_crs = Transformer.from_crs(UTM, crs, always_xy=True).transform

    def moved(shape):
        return shapely.transform(shape, to_crs, interleaved=False)

    left, bottom, right, top = moved(box(*extent)).bounds
    width, height = round((extent[2] - extent[0]) / gsd_m), round((extent[3] - extent[1]) / gsd_m)
    transform = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    codes = np.zeros((height, width), np.uint8)
    if shapes:
        rasterize([(moved(shape), code) for shape, code in shapes], out=codes, transform=transform)
    return write_map(path, codes, transform, crs, **options)


def column(table, name, **where):
    """The values of one column, in the rows that match."""
    for key, value in where.items():
        table = table[table[key] == value]
    return [None if pd.isna(cell) else cell for cell in table[name]]


def add_layer(path, name, bands, cell_px=20):
    """Give a map a layer of (bands, rows, columns) cells, such as its probability."""
    with rasterio.open(path) as file:
        transform, crs = file.transform @ Affine.scale(cell_px), file.crs
    write_tiff(path.with_name(path.name.replace("species", name)), np.float32(bands), transform, crs)
    return path


def flight(folder, date, salvia_m2, acmispon_m2, site="Ridge", **options):
    """A dated map with a strip of each species, 20 to 30 m from the west edge."""
    strips = ((0, salvia_m2, 1), (20, acmispon_m2, 2))
    shapes = [(box(20, top, 30, top + area / 10), code) for top, area, code in strips if area]
    return paint_map(folder / f"{site}-{date}.species.tif", shapes, site=site, date=date, **options)
