import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import pytest
import shapely
from rasterio import CRS, Affine
from rasterio.windows import Window

import forage
from forage.errors import ImageError, OutputError
from forage.geo.grid import Grid
from forage.mapping.bloom_file import read_blooms, writing_blooms
from forage.models.base import Blooms
from forage.models.predict import predict_window
from forage.raster.reader import open_picture
from tests.faults import disk_full_at
from tests.mapping.rules import CLASSES, CountingRule, add_blooms, blooms_at, colour_model
from tests.raster.scenes import TILED, UTM, save

# Every 20 px, so that many lie across the seams of blocks, and some exactly on them.
CENTRES = np.mgrid[20:560:20, 20:420:20].reshape(2, -1).T


@pytest.fixture
def dotted(tmp_path):
    rgb = np.random.default_rng(0).integers(60, 100, (3, 420, 560), np.uint8)
    for column, row in CENTRES:
        rgb[:, row - 5 : row + 5, column - 5 : column + 5] = np.reshape((230, 70, 190), (3, 1, 1))
    return save(tmp_path / "ortho.tif", rgb, **TILED)


def positions(blooms):
    return np.column_stack([blooms.columns, blooms.rows])


def in_order(points):
    return points[np.lexsort(np.round(points.T, -1))]


@pytest.mark.parametrize("gsd_m", [None, 0.0061, 0.023])
def test_each_bloom_is_counted_once_and_in_one_order(dotted, gsd_m):
    model = colour_model(CountingRule(), gsd_m=gsd_m)
    one, three = (forage.map(dotted, model, f"maps{n}", threads=n) for n in (1, 3))
    np.testing.assert_array_equal(positions(one.blooms()), positions(three.blooms()))
    np.testing.assert_allclose(in_order(positions(one.blooms())), in_order(CENTRES), atol=1.5 if gsd_m else 0)
    assert [area["count"] for area in one.summary["classes"].values()] == [None, len(CENTRES), None]
    assert sum(len(one.blooms(window)) for window in one.grid.windows(140)) == len(CENTRES)

    window = Window(133, 100, 207, 150)
    alone = predict_window(CountingRule(), open_picture(dotted), window, gsd_m=gsd_m).blooms
    np.testing.assert_allclose(in_order(positions(alone)), in_order(positions(one.blooms(window))))


def test_a_gis_reads_the_points_in_their_places(dotted):
    mapped = forage.map(dotted, colour_model(CountingRule()))
    points = gpd.read_file("maps/ortho.blooms.gpkg")
    assert list(points) == ["species", "probability", "column", "row", "geometry"]
    assert points.crs == UTM["crs"] and set(points.species) == {"pink"}
    np.testing.assert_allclose(points.probability, 0.9)
    np.testing.assert_array_equal(
        (points.geometry.x, points.geometry.y), UTM["transform"] @ (points.column, points.row)
    )
    assert mapped.counted == ("pink",) and f"{len(CENTRES)}" in str(mapped).splitlines()[-2]
    assert "pink count" in str(forage.map([dotted], colour_model(CountingRule())))


@pytest.mark.parametrize("count", [0, 1, 51, 52, 6000])
@pytest.mark.parametrize(
    "grid",
    [
        Grid(900, 700),
        Grid(900, 700, Affine.translation(-117.7, 34.1) @ Affine.scale(1e-8, -1e-8), CRS.from_epsg(4326)),
        Grid(
            900,
            700,
            Affine(0.6, 0.8, 5e5, 0.8, -0.6, 4e6),
            CRS.from_string("+proj=tmerc +lon_0=9.5 +ellps=GRS80"),
        ),
    ],
    ids=["photo", "degrees", "turned"],
)
def test_the_file_and_its_index_are_sound(grid, count):
    rng = np.random.default_rng(count)
    blooms = blooms_at(np.column_stack([rng.integers(1, 3, count), rng.random((count, 2)) * (900, 700)]))
    path, window = Path("a b?#%.gpkg"), Window(100, 200, 300, 250)
    with writing_blooms(path, grid, CLASSES) as write:
        for part in np.array_split(np.arange(count), 3 if count > 52 else 1):
            write(blooms[part])
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT rtreecheck('rtree_blooms_geom')").fetchone() == ("ok",)
    found = read_blooms(path, grid, CLASSES, window)
    assert sorted(zip(found.codes, found.columns, strict=True)) == sorted(
        (code, x)
        for code, x, y in zip(blooms.codes, *positions(blooms).T, strict=True)
        if 100 <= x < 400 and 200 <= y < 450
    )
    info = pyogrio.read_info(path.rename("plain.gpkg"))
    assert info["features"] == count and info["capabilities"]["fast_spatial_filter"]
    assert (info["crs"] and CRS.from_user_input(info["crs"])) == grid.crs
    assert grid.crs or (gpd.read_file("plain.gpkg").geometry.y <= 0).all()  # where QGIS shows a photo


def test_points_added_in_a_gis_are_counted(dotted):
    mapped = forage.map(dotted, colour_model(CountingRule()))

    def add(species):
        point = shapely.Point(UTM["transform"] @ (3.5, 7.25))
        added = gpd.GeoDataFrame({"species": [species]}, geometry=[point], crs=UTM["crs"])
        pyogrio.write_dataframe(added, mapped.files.blooms, "blooms", append=True)
        return forage.open_map(mapped.path)

    edited = add("Pink")
    assert edited.areas["pink"]["count"] == len(CENTRES) + 1
    np.testing.assert_allclose(positions(edited.blooms(Window(0, 0, 10, 10))), [[3.5, 7.25]], atol=1e-6)
    with pytest.raises(ImageError, match="species is 'pnik'"):
        add("pnik").blooms()


def test_the_file_is_there_only_while_the_model_counts(dotted, model, caplog):
    bare = forage.map(np.full((50, 50, 3), 90, np.uint8), colour_model(CountingRule()))
    assert bare.areas["pink"]["count"] == len(gpd.read_file(bare.files.blooms)) == 0

    counted = forage.map(dotted, colour_model(CountingRule()))
    alone = forage.open_map(shutil.copy(counted.path, "sent.species.tif"))
    assert (alone.counted, len(alone.blooms()), alone.areas["pink"]["count"]) == ((), 0, None)
    assert "sent.blooms.gpkg is missing" in caplog.text
    assert add_blooms(alone.path, [(2, 1.5, 1.5)]).areas["white"]["count"] == 1

    counted.files.blooms.unlink()
    assert forage.map([dotted], colour_model(CountingRule())).outcomes[0].status == "mapped"
    assert forage.map(dotted, model).counted == () and not counted.files.blooms.exists()
    assert json.loads(counted.files.summary.read_text())["classes"]["pink"]["count"] is None


@pytest.mark.usefixtures("capsys")  # which keeps stderr off the disk
def test_a_full_disk_and_a_damaged_file_are_named():
    path, grid = Path("blooms.gpkg"), Grid(9, 9)
    with (
        pytest.raises(OutputError, match="disk has room"),
        disk_full_at(100_000),
        writing_blooms(path, grid, CLASSES) as write,
    ):
        write(Blooms.joined([blooms_at([(1, 1, 1)])] * 5000))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ImageError, match="damaged"):
        read_blooms(path, grid, CLASSES)


def test_edits_saved_as_a_second_layer_are_not_passed_over(mosaic):
    found = forage.map(mosaic(), colour_model(CountingRule()))
    gpd.read_file(found.files.blooms)[:3].to_file(found.files.blooms)
    with pytest.raises(ImageError, match="only the layer 'blooms' is counted"):
        forage.open_map(found.path).blooms()
