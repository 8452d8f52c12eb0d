import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod, Transformer
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from forage.errors import ImageError
from forage.geo.grid import Grid, overlap
from forage.raster.reader import open_picture
from tests.raster.scenes import filled, ragged, save, scene, with_alpha

RGB, VALID = scene(), ragged()


@pytest.mark.parametrize("rotation", [0, 25])
@pytest.mark.parametrize(
    ("crs", "step", "place"),
    [
        ("EPSG:32611", 0.01, (-117.7, 34.1)),
        ("EPSG:4326", 1e-7, (-117.7, 34.1)),
        ("EPSG:4326", 1e-7, (18.8, 68.3)),
        ("EPSG:2229", 0.03, (-117.7, 34.1)),
        ("EPSG:3857", 0.02, (18.8, 68.3)),
        ("EPSG:32611+5703", 0.01, (-117.7, 34.1)),
    ],
)
def test_areas_are_geodesic(crs, step, place, rotation):
    to_crs = Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    transform = (
        Affine.translation(*to_crs.transform(*place)) @ Affine.scale(step, -step) @ Affine.rotation(rotation)
    )
    corners = transform @ (np.array([0, 5000, 5000, 0]), np.array([0, 0, 4000, 4000]))
    area, _ = Geod(ellps="WGS84").polygon_area_perimeter(*to_crs.transform(*corners, direction="INVERSE"))
    grid = Grid(5000, 4000, transform, CRS.from_user_input(crs))
    assert grid.pixel_area_m2 * 5000 * 4000 == pytest.approx(abs(area), rel=0.002)


def test_local_coordinates_are_taken_in_their_unit():
    assert (
        Grid(9, 9, Affine.scale(0.02, -0.02), CRS.from_wkt('LOCAL_CS["site",UNIT["metre",1]]')).gsd_m == 0.02
    )


def test_a_crs_that_cant_be_right_is_refused(tmp_path):
    with pytest.raises(ImageError, match=r"ortho\.tif.*not on Earth"):
        open_picture(save(tmp_path / "ortho.tif", RGB, crs="EPSG:4326"))


def test_a_stated_size_counts_only_without_a_crs(tmp_path, caplog):
    plain = save(tmp_path / "plain.tif", RGB, crs=None)
    assert open_picture(plain).grid.pixel_area_m2 is None
    assert open_picture(plain, gsd_cm=2).grid.pixel_area_m2 == pytest.approx(0.0004)
    assert open_picture(save(tmp_path / "placed.tif", RGB), gsd_cm=2).grid.gsd_m == pytest.approx(0.01)
    assert "--gsd-cm is not used" in caplog.text


def test_about_the_same_or_an_unknown_size_is_left_alone():
    picture, unsized = open_picture(RGB, gsd_cm=1), open_picture(RGB)
    assert picture.at_resolution(0.0103) is picture.at_resolution(None) is picture
    assert unsized.at_resolution(0.02) is unsized


def test_far_too_coarse_is_refused_with_both_sizes():
    with pytest.raises(ImageError, match=r"5 cm.*1\.2 cm"):
        open_picture(RGB, gsd_cm=5).at_resolution(0.012)


def test_far_too_fine_is_refused_with_both_sizes():
    with pytest.raises(ImageError, match=r"0\.02 cm.*finer.*2 cm"):
        open_picture(RGB, gsd_cm=0.02).at_resolution(0.02)


@pytest.mark.parametrize("tiled", [True, False])
def test_a_wide_picture_is_resampled_in_parts_that_leave_no_seam(tmp_path, monkeypatch, tiled):
    picture = open_picture(save(tmp_path / "ortho.tif", RGB, tiled=tiled))
    at_once = picture.thumbnail(77)
    monkeypatch.setattr("forage.raster.resample._LANE_PX", 50)
    np.testing.assert_equal(tuple(picture.thumbnail(77)), tuple(at_once))


@pytest.mark.parametrize(
    ("gsd_m", "method"), [(0.02, cv2.INTER_AREA), (0.0137, cv2.INTER_AREA), (0.004, cv2.INTER_LINEAR)]
)
def test_resampling_equals_opencv(gsd_m, method):
    view = open_picture(RGB, gsd_cm=1).at_resolution(gsd_m)
    assert view.grid.gsd_m == pytest.approx(gsd_m, rel=0.003)
    expected = [
        cv2.resize(band.astype(np.float32), view.grid.shape[::-1], interpolation=method) for band in RGB
    ]
    np.testing.assert_allclose(view.read().rgb, expected, atol=0.6)


def test_pixels_in_degrees_become_square(tmp_path):
    path = save(tmp_path / "north.tif", RGB, crs="EPSG:4326", transform=Affine(2e-7, 0, 10, 0, -2e-7, 60))
    picture = open_picture(path)
    view = picture.at_resolution(picture.grid.gsd_m)
    assert view.grid.pixel_size_m == pytest.approx((picture.grid.gsd_m,) * 2, rel=0.003)
    assert view.grid.transform @ view.grid.shape[::-1] == pytest.approx(picture.grid.transform @ (560, 420))


def test_no_data_doesnt_bleed_into_resampled_pixels():
    flat = np.full_like(RGB, 100)
    rgb, valid = open_picture(with_alpha(filled(flat, VALID, 255), VALID)).thumbnail(280)
    np.testing.assert_array_equal(valid, VALID.reshape(210, 2, 280, 2).any(axis=(1, 3)))
    assert (rgb[:, valid] == 100).all()


TALL = open_picture(with_alpha(scene(1300, 90), ragged(1300, 90)), gsd_cm=1)


@given(
    st.floats(0.004, 0.09), st.integers(0, 60), st.integers(0, 900), st.integers(1, 99), st.integers(1, 999)
)
def test_a_resampled_window_is_a_crop_of_the_whole(gsd_m, col, row, width, height):
    view = TALL.at_resolution(gsd_m)
    window = overlap(Window(col, row, width, height), view.grid.whole) or view.grid.whole
    for part, whole in zip(view.read(window), view.read(), strict=True):
        np.testing.assert_array_equal(part, whole[..., *window.toslices()])


def test_resampling_in_bands_equals_resampling_at_once(monkeypatch):
    in_bands = TALL.thumbnail(700).rgb
    monkeypatch.setattr("forage.raster.resample.TILE_MULTIPLE_PX", 2048)
    np.testing.assert_array_equal(TALL.thumbnail(700).rgb, in_bands)


def test_a_world_file_takes_its_crs_from_the_prj_beside_it(tmp_path):
    path = save(tmp_path / "ortho.jpg", RGB, driver="JPEG", worldfile="yes")
    (tmp_path / "ortho.jpg.aux.xml").unlink()
    assert open_picture(path).grid.gsd_m is None
    (tmp_path / "ortho.prj").write_text(CRS.from_epsg(32611).to_wkt(version="WKT1_ESRI"))
    assert open_picture(path).grid.gsd_m == pytest.approx(0.01)
