import cv2
import numpy as np
import pytest
from rasterio.windows import Window
from scipy import ndimage

from forage.raster import nodata
from forage.raster.datasets import RasterFile
from forage.raster.reader import open_picture
from tests.raster.scenes import TILED, filled, ragged, save, scene

RGB, VALID = scene(), ragged()


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(nodata, "CHUNK_PX", 96)


def valid_by_windows(picture, size):
    valid = np.empty(picture.grid.shape, bool)
    for window in picture.grid.windows(size):
        valid[window.toslices()] = picture.read(window).valid
    return valid


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("layout", [TILED, {}], ids=["tiles", "strips"])
def test_a_winding_collar_is_what_a_flood_from_the_rim_reaches(tmp_path, colour, layout):
    valid = VALID.copy()
    valid[:330, 100:104] = valid[326:330, 100:460] = valid[90:330, 456:460] = False
    rgb = filled(RGB, valid, colour)
    pieces, _ = ndimage.label((rgb == colour).all(axis=0))
    rim = np.r_[pieces[0], pieces[-1], pieces[:, 0], pieces[:, -1]]
    expected = ~np.isin(pieces, rim[rim > 0])
    assert (rgb == colour).all(axis=0)[expected].sum() > 1000
    picture = open_picture(save(tmp_path / "ortho.tif", rgb, **layout))
    for size in (150, 1000):
        np.testing.assert_array_equal(valid_by_windows(picture, size), expected)


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("declared", [False, True])
def test_a_jpeg_compressed_collar_leaves_no_fringe(tmp_path, colour, declared):
    options = {"compress": "jpeg", "photometric": "ycbcr", "nodata": colour if declared else None, **TILED}
    rgb = np.clip(RGB, 60, 200) if declared else RGB
    picture = open_picture(save(tmp_path / "ortho.tif", filled(rgb, VALID, colour), **options))
    valid = picture.read().valid
    assert (valid & ~VALID).sum() < 0.001 * (~VALID).sum()
    assert valid[ndimage.binary_erosion(VALID, iterations=9)].all()
    np.testing.assert_array_equal(valid_by_windows(picture, 130), valid)


def test_a_thin_frame_is_a_collar():
    framed = np.pad(RGB, ((0, 0), (2, 2), (2, 2)), constant_values=255)
    np.testing.assert_array_equal(open_picture(framed).read().valid, np.pad(np.ones_like(VALID), 2))


@pytest.mark.parametrize("colour", [0, 255])
def test_a_bloom_or_shadow_cut_by_the_rim_is_imagery(colour):
    picture = RGB.transpose(1, 2, 0).copy()
    for centre, radius in [((280, 0), 70), ((0, 210), 70), ((559, 419), 25), ((280, 210), 100)]:
        cv2.circle(picture, centre, radius, (colour,) * 3, -1)
    assert open_picture(picture).read().valid.all()


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (255, 0, 255)])
@pytest.mark.parametrize("layout", [TILED, {}], ids=["tiles", "strips"])
def test_a_hole_goes_with_the_collar_and_a_bloom_or_shadow_of_its_colour_stays(tmp_path, colour, layout):
    rgb, valid = scene().clip(10, 245), VALID.copy()
    valid[90:210, 120:240] = valid[140:143, 240:400] = False  # over 1 m square, and a crack that leads off it
    fill = np.reshape(colour, (3, 1, 1))
    rgb[:, 220:300, 250:330] = fill
    path = save(tmp_path / "ortho.tif", filled(rgb, valid, fill), **layout)
    for size in (1000, 150):
        np.testing.assert_array_equal(valid_by_windows(open_picture(path), size), valid)


def test_a_hole_is_found_after_jpeg_compression(tmp_path):
    valid = VALID.copy()
    valid[90:230, 125:265] = False
    options = {"compress": "jpeg", "photometric": "ycbcr", **TILED}
    picture = open_picture(save(tmp_path / "ortho.tif", filled(RGB.clip(30, 220), valid, 255), **options))
    assert (picture.read().valid & ~valid).sum() < 0.001 * (~valid).sum()


def test_a_wide_shadow_that_is_not_quite_black_is_imagery(tmp_path):
    rgb = RGB.clip(10, 245)
    rgb[:, 90:300, 150:400] = np.random.default_rng(0).random((3, 210, 250)) < 0.01
    picture = open_picture(save(tmp_path / "ortho.tif", filled(rgb, VALID, 0), **TILED))
    np.testing.assert_array_equal(picture.read().valid, VALID)


def test_flat_water_at_the_rim_and_a_drawing_on_grey_are_imagery():
    drawing = np.full_like(RGB, 128)
    drawing[0, 100:200, 100:200] = 250
    for picture in (filled(RGB, VALID, np.reshape((40, 70, 90), (3, 1, 1))), drawing):
        assert open_picture(picture).read().valid.all()


def _polygon(*corners):
    return cv2.fillPoly(np.zeros(VALID.shape, np.uint8), [np.array(corners)], 1) > 0


HOLES = {
    "square": _polygon((130, 100), (290, 100), (290, 240), (130, 240)),
    "notch": _polygon((90, 0), (220, 0), (220, 130), (90, 130)),
    "shallow notch": _polygon((100, 0), (430, 0), (430, 9), (100, 9)),
    "slanted gap": _polygon((60, 60), (130, 60), (500, 360), (430, 360)),
}


@pytest.mark.parametrize("hole", HOLES)
@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (0, 255, 0)])
@pytest.mark.parametrize("layout", [TILED, {}, {"driver": "PNG"}], ids=["tiles", "strips", "png"])
def test_a_hole_or_notch_needs_no_collar(tmp_path, hole, colour, layout):
    valid = ~HOLES[hole]
    picture = open_picture(
        save(tmp_path / "ortho", filled(RGB.clip(10, 245), valid, np.reshape(colour, (3, 1, 1))), **layout)
    )
    np.testing.assert_array_equal(picture.read().valid, valid)
    # A window that holds only a tip of the hole may keep that.
    by_windows = valid_by_windows(picture, 192)
    assert by_windows[valid].all() and by_windows[~valid].mean() < 0.01


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.float32, 1)])
def test_a_hole_in_wider_values(tmp_path, dtype, white):
    values = filled((RGB.clip(10, 245) / 255 * white).astype(dtype), ~HOLES["square"], 0)
    np.testing.assert_array_equal(
        open_picture(save(tmp_path / "ortho.tif", values)).read().valid, ~HOLES["square"]
    )


def test_a_natural_colour_is_a_fill_only_over_a_very_large_area():
    rgb = RGB.clip(10, 245)
    rgb[:, 60:350, 20:310] = rgb[:, 60:260, 330:530] = np.reshape((90, 110, 60), (3, 1, 1))
    valid = open_picture(rgb, gsd_cm=2).read().valid
    assert not valid[60:350, 20:310].any() and valid[:, 312:].all()


def test_a_large_white_shape_in_a_drawing_is_imagery():
    drawing = np.zeros_like(RGB) + np.reshape((60, 120, 50), (3, 1, 1)).astype(np.uint8)
    assert open_picture(filled(drawing, ~HOLES["square"], 255), gsd_cm=2).read().valid.all()


@pytest.mark.parametrize("layout", [TILED, {}], ids=["tiles", "strips"])
@pytest.mark.parametrize("fill", [np.s_[600:1000, 700:1200], np.s_[:300]], ids=["hole", "collar"])
def test_a_fill_costs_no_second_decoding(tmp_path, monkeypatch, layout, fill):
    monkeypatch.setattr(nodata, "CHUNK_PX", 128)
    monkeypatch.setattr("forage.raster.picture._PHOTO_PX", 0)
    valid = np.ones((1536, 1536), bool)
    valid[fill] = False
    rgb = filled(np.random.default_rng(0).integers(20, 200, (3, *valid.shape), np.uint8), valid, 0)
    picture = open_picture(save(tmp_path / "ortho.tif", rgb, **layout))
    decoded = []
    read_part = RasterFile._read_part

    def counting(self, dataset, window):
        decoded.append(window.width * window.height)
        return read_part(self, dataset, window)

    monkeypatch.setattr(RasterFile, "_read_part", counting)
    picture.read(Window(1400, 1400, 100, 100))
    assert sum(decoded) < 0.01 * valid.size
    windows = list(picture.grid.windows(768))
    for window, excerpt in zip(windows, picture.excerpts(windows), strict=True):
        np.testing.assert_array_equal(excerpt.read(window).valid, valid[window.toslices()])
    assert sum(decoded) < 1.15 * valid.size
