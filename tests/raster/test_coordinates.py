import json
import sqlite3

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from geopandas import GeoDataFrame
from pyproj.transformer import TransformerGroup
from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint

from forage.errors import ImageError, LabelError
from forage.geo.crs import drawn_in_pixels, in_pixels, transformed
from forage.geo.grid import Grid
from forage.geo.vectors import read_vectors
from forage.raster.datasets import open_raster
from forage.raster.reader import open_picture
from forage.raster.writer import write_raster
from tests.raster.scenes import UTM, save, scene

RGB = scene(64, 64)
SQUARE = shapely.box(10, 10, 30, 30)
BRITISH = "+proj=tmerc +lat_0=49 +lon_0=-2 +k=0.9996012717 +x_0=400000 +y_0=-100000 +ellps=airy +units=m"
LOCAL = 'LOCAL_CS["Local Coordinates (m)",LOCAL_DATUM["Local Datum",0],UNIT["metre",1]]'


def grid_at(crs, x, y):
    return Grid(64, 64, Affine(0.015, 0, x, 0, -0.015, y), crs and CRS.from_user_input(crs))


def drawn(shapes, crs, grid):
    return drawn_in_pixels(np.array(shapes), crs, grid, file="plants", picture="ortho", error=LabelError)[0]


def read_back(path, grid):
    features = read_vectors(path)
    return drawn(features.geometry.array, features.crs, grid)


@pytest.mark.parametrize(
    ("code", "spelling", "corner"),
    [
        (27700, f"{BRITISH} +towgs84=446.448,-125.157,542.06,0.15,0.247,0.842,-20.489", (4e5, 3e5)),
        (27700, f"{BRITISH} +towgs84=375,-111,431", (4e5, 3e5)),
        (27700, BRITISH, (4e5, 3e5)),
        (27700, "EPSG:7405", (4e5, 3e5)),
        (27700, pyproj.CRS(27700).to_wkt("WKT1_ESRI"), (4e5, 3e5)),
        (23030, "+proj=utm +zone=30 +ellps=intl +towgs84=-87,-98,-121", (44e4, 447e4)),
        (31467, "+proj=tmerc +lon_0=9 +x_0=3500000 +ellps=bessel +towgs84=598.1,73.7,418.2", (35e5, 55e5)),
    ],
)
def test_the_same_crs_in_another_spelling_moves_nothing(code, spelling, corner):
    for of_labels, of_mosaic in ((code, spelling), (spelling, code)):
        grid = grid_at(of_mosaic, *corner)
        square = transformed(SQUARE, grid.transform)
        assert drawn([square], pyproj.CRS(of_labels), grid).equals_exact(SQUARE, 1e-4)
        assert in_pixels(square, pyproj.CRS(of_labels), grid).equals_exact(SQUARE, 1e-4)


def test_one_projection_on_two_datums_is_converted():
    grid = grid_at(32630, 44e4, 447e4)
    assert in_pixels(transformed(SQUARE, grid.transform), 23030, grid).distance(SQUARE) > 100 / 0.015


@pytest.mark.parametrize("suffix", ["gpkg", "shp", "geojson", "fgb"])
def test_a_local_crs_that_both_sides_share(tmp_path, suffix):
    grid = grid_at(LOCAL, -2, 2)
    path = tmp_path / f"plants.{suffix}"
    GeoDataFrame(geometry=[transformed(SQUARE, grid.transform)], crs=LOCAL).to_file(path)
    assert read_back(path, grid).hausdorff_distance(SQUARE) < 1e-4


def test_a_local_crs_on_one_side_only_is_refused():
    for of_labels, grid in ((LOCAL, grid_at(32611, 4e5, 3e6)), (32611, grid_at(LOCAL, 0, 0))):
        with pytest.raises(LabelError, match="can't be converted"):
            drawn([SQUARE], of_labels, grid)


@pytest.mark.parametrize("undefined", [0, -1])
@pytest.mark.parametrize("grid", [grid_at(32611, 4e5, 3e6), grid_at(None, 5, 5), Grid(64, 64)])
def test_a_geopackages_undefined_crs_is_the_pictures_own(tmp_path, undefined, grid):
    GeoDataFrame(geometry=[transformed(SQUARE, grid.transform)], crs=4326).to_file(tmp_path / "a.gpkg")
    database = sqlite3.connect(tmp_path / "a.gpkg", isolation_level=None)
    for table in ("gpkg_geometry_columns", "gpkg_contents"):
        database.execute(f"UPDATE {table} SET srs_id = {undefined}")
    database.close()
    assert read_back(tmp_path / "a.gpkg", grid).hausdorff_distance(SQUARE) < 1e-4


@pytest.mark.parametrize(
    "name",
    ["urn:ogc:def:crs,crs:EPSG::32611,crs:EPSG::5703", "EPSG:32611+5703", "urn:ogc:def:crs:EPSG:6.3:32611"],
)
def test_a_compound_crs_in_geojson(tmp_path, name):
    grid = grid_at(32611, 4e5, 3e6)
    geometry = shapely.geometry.mapping(transformed(SQUARE, grid.transform))
    crs = {"type": "name", "properties": {"name": name}}
    (tmp_path / "a.geojson").write_text(json.dumps({"crs": crs, "features": [{"geometry": geometry}]}))
    assert read_back(tmp_path / "a.geojson", grid).hausdorff_distance(SQUARE) < 1e-4


@pytest.mark.filterwarnings("ignore:Best transformation is not available")
def test_labels_that_a_missing_datum_grid_would_misplace_are_refused():
    if TransformerGroup(4326, 27700).best_available:
        pytest.skip("the British datum grid is installed")
    with pytest.raises(LabelError, match=r"metres off.*mosaic's CRS.*pyproj sync --file uk_os_OSTN15"):
        drawn([shapely.Point(-2, 52.6)], 4326, grid_at(27700, 4e5, 3e5))


@pytest.mark.parametrize(
    ("code", "corner"), [(26911, (43e4, 377e4)), (2056, (26e5, 12e5)), (25832, (5e5, 55e5))]
)
def test_datums_that_need_no_grid_are_converted(code, corner):
    in_degrees = pyproj.Transformer.from_crs(code, 4326, always_xy=True).transform(*corner)
    assert drawn([shapely.Point(in_degrees)], 4326, grid_at(code, *corner)).distance(shapely.Point(0, 0)) < 1


def test_control_points_place_a_picture_unless_they_bend_it(tmp_path):
    transform = UTM["transform"] @ Affine.rotation(20)
    points = [GroundControlPoint(y, x, *transform @ (x, y)) for x in (0, 32, 64) for y in (0, 32, 64)]
    grid = open_picture(save(tmp_path / "a.tif", RGB, transform=None, gcps=points)).grid
    assert grid.crs == UTM["crs"] and grid.transform.almost_equals(transform, 1e-6)
    points[4].x += 0.1
    with pytest.raises(ImageError, match=r"b\.tif: its control points bend it.*Warp"):
        open_picture(save(tmp_path / "b.tif", RGB, transform=None, gcps=points))


@pytest.mark.parametrize(
    ("crs", "in_a_gis"),
    [
        (pyproj.CRS(32611).to_3d().to_wkt(), 32611),
        ("+proj=utm +zone=11 +datum=WGS84 +vunits=m", 32611),
        ("+proj=ob_tran +o_proj=eqc +o_lat_p=40 +lon_0=10 +datum=WGS84", None),
    ],
)
def test_a_crs_that_geotiff_keys_cant_hold_reaches_the_map(tmp_path, crs, in_a_gis):
    grid = open_picture(save(tmp_path / "ortho.tif", RGB, crs=crs)).grid
    write_raster(tmp_path / "out" / "map.tif", RGB[0], grid)
    with open_raster(tmp_path / "out" / "map.tif") as dataset:
        assert grid.crs and Grid.of(dataset) == grid
        assert not in_a_gis or dataset.crs.to_epsg() == in_a_gis
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["map.tif"]


def test_opendronemaps_made_up_grid_gives_no_pixel_size(tmp_path):
    path = save(tmp_path / "ortho.tif", RGB, crs="EPSG:32630", transform=Affine.scale(0.1, -0.1))
    assert open_picture(path).grid.gsd_m is None
    grid = open_picture(path, gsd_cm=1.5).grid
    assert grid.gsd_m == pytest.approx(0.015)
    assert drawn([transformed(SQUARE, grid.transform)], 32630, grid).equals_exact(SQUARE, 1e-6)
    with rasterio.open(path, "r+") as dataset:
        dataset.transform = Affine(0.1, 0, 44e4, 0, -0.1, 447e4)
    assert open_picture(path).grid.gsd_m == pytest.approx(0.1)
