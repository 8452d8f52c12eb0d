import numpy as np
import pytest
import rasterio
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.errors import OutputError
from forage.geo.grid import Grid
from forage.raster.datasets import open_raster
from forage.raster.reader import open_picture
from forage.raster.writer import write_raster, writing_raster
from tests.faults import disk_full_at
from tests.raster.scenes import UTM, ragged, scene, with_alpha

GRID = Grid(1300, 1100, UTM["transform"], CRS.from_user_input(UTM["crs"]))
CODES = np.random.default_rng(0).integers(0, 3, GRID.shape, np.uint8)


def test_windows_come_in_any_order_and_gaps_are_no_data(tmp_path):
    gap, *windows = GRID.windows((700, 333))
    with writing_raster(tmp_path / "a.tif", GRID, nodata=255, colours=[(1, 2, 3)], threads=2) as write:
        for window in reversed(windows):
            write(CODES[window.toslices()], window)
        assert not (tmp_path / "a.tif").exists()
    expected = CODES.copy()
    expected[gap.toslices()] = 255
    with rasterio.open(tmp_path / "a.tif") as dataset:
        np.testing.assert_array_equal(dataset.read(1), expected)
        assert Grid.of(dataset) == GRID
        assert (dataset.overviews(1), dataset.colormap(1)[0]) == ([4], (1, 2, 3, 255))


def test_a_photo_keeps_its_alpha_and_stated_size(tmp_path):
    write_raster(
        tmp_path / "a.tif", with_alpha(scene(), ragged()), Grid(560, 420, stated_gsd_m=0.02), photo=True
    )
    picture = open_picture(tmp_path / "a.tif")
    assert picture.grid.gsd_m == pytest.approx(0.02)
    np.testing.assert_array_equal(picture.read().valid, ragged())


@pytest.mark.parametrize("threads", [1, 2])
def test_a_disk_that_fills_at_any_point_leaves_the_old_file(tmp_path, threads):
    path = tmp_path / "a.tif"
    write_raster(path, CODES, GRID)
    before = path.read_bytes()
    for room in [0, 100, *np.linspace(1000, len(before) - 1, 9, dtype=int), len(before) - 3000]:
        with pytest.raises(OutputError, match="disk has room"), disk_full_at(room):
            write_raster(path, CODES, GRID, threads=threads)
        assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_a_raster_that_could_pass_4_gb_is_bigtiff(tmp_path):
    with pytest.raises(KeyboardInterrupt), writing_raster(tmp_path / "a.tif", Grid(70_000, 70_000)) as write:
        write(CODES[:512, :512], Window(0, 0, 512, 512))
        header = next(tmp_path.iterdir()).read_bytes()[:4]
        raise KeyboardInterrupt
    assert header == b"II+\0"


def test_gdals_cache_is_bounded_only_while_a_raster_is_open(tmp_path):
    rasterio.env.set_gdal_config("GDAL_CACHEMAX", 2**33)
    write_raster(tmp_path / "a.tif", CODES, GRID)
    with open_raster(tmp_path / "a.tif"):
        assert 2**20 < rasterio.env.get_gdal_config("GDAL_CACHEMAX") <= 2**26
    assert rasterio.env.get_gdal_config("GDAL_CACHEMAX") == 2**33
