import io
import pickle
import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from rasterio.io import MemoryFile
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from forage.errors import ImageError, UsageError
from forage.raster.reader import open_picture
from tests.raster.scenes import LOSSLESS_FORMS, TILED, filled, ragged, save, scene, with_alpha

RGB, VALID = scene(), ragged()


def assert_is_the_scene(picture, valid=VALID):
    pixels = picture.read()
    assert pixels.rgb.dtype == np.uint8 and pixels.rgb.flags.c_contiguous
    np.testing.assert_array_equal(pixels.valid, valid)
    np.testing.assert_array_equal(pixels.rgb[:, valid], RGB[:, valid])


@pytest.mark.parametrize("form", LOSSLESS_FORMS)
def test_every_lossless_form_gives_the_same_pixels(tmp_path, form):
    picture = open_picture(LOSSLESS_FORMS[form](tmp_path / "ortho.tif", RGB, VALID))
    assert_is_the_scene(pickle.loads(pickle.dumps(picture)))
    assert picture.grid.gsd_m == pytest.approx(0.01)


@pytest.mark.parametrize(
    "array",
    [
        with_alpha(RGB, VALID),
        with_alpha(RGB, VALID).transpose(1, 2, 0),
        np.ma.masked_array(RGB, np.broadcast_to(~VALID, RGB.shape)),
        np.where(VALID, RGB / 255, np.nan),
        with_alpha(RGB, VALID).astype(int),
    ],
    ids=["bands first", "bands last", "masked", "floats", "python integers"],
)
def test_arrays(array):
    assert_is_the_scene(open_picture(array))


def test_open_datasets_and_encoded_bytes(tmp_path):
    path = save(tmp_path / "ortho.tif", with_alpha(RGB, VALID))
    with rasterio.open(path) as dataset, WarpedVRT(dataset) as warped:
        on_disk, virtual = open_picture(dataset), open_picture(warped)
    with MemoryFile(path.read_bytes()) as memory, memory.open() as dataset:
        in_memory = open_picture(dataset)
    for picture in (on_disk, virtual, in_memory, open_picture(path.read_bytes())):
        assert_is_the_scene(picture)
    assert on_disk.path == path


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_petal_with_one_band_at_the_nodata_value_survives(tmp_path, nodata):
    valid = open_picture(save(tmp_path / "ortho.tif", RGB, nodata=nodata)).read().valid
    assert (nodata == RGB).any(axis=0)[valid].any()
    np.testing.assert_array_equal(valid, (nodata != RGB).any(axis=0))


def test_alpha_beside_a_nodata_of_255_is_not_inverted(tmp_path):
    picture = open_picture(save(tmp_path / "ortho.tif", with_alpha(RGB, VALID), nodata=255))
    assert_is_the_scene(picture, VALID & (RGB != 255).any(axis=0))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["photo.jpg", "photo.png", "photo.tif"])
def test_photos_are_turned_as_labelme_turns_them(tmp_path, orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB.transpose(1, 2, 0)).save(tmp_path / name, exif=exif, subsampling=0)
    expected = np.array(
        ImageOps.exif_transpose(Image.open(io.BytesIO((tmp_path / name).read_bytes())))
    ).transpose(2, 0, 1)
    picture = open_picture(tmp_path / name)
    assert picture.grid.shape == expected.shape[1:]
    assert np.abs(picture.read().rgb.astype(int) - expected).max() <= 2
    assert (
        np.abs(picture.read(Window(30, 50, 99, 77)).rgb.astype(int) - expected[:, 50:127, 30:129]).max() <= 2
    )


def test_unnamed_extra_bands_must_be_chosen(tmp_path):
    path = save(tmp_path / "ortho.tif", RGB[[1, 1, 2, 1, 0]], mask=VALID)
    with pytest.raises(ImageError, match=r"ortho\.tif.*5 bands.*--bands"):
        open_picture(path)
    with pytest.raises(ImageError, match="bands 1 to 5"):
        open_picture(path, bands="6,4,3")
    with pytest.raises(UsageError, match="three different"):
        open_picture(path, bands="red")
    assert_is_the_scene(open_picture(path, bands="5, 4, 3"))


@pytest.mark.parametrize(("white", "model_scale"), [(4095, None), (4095, 65535), (16383, 255), (10000, 1)])
def test_values_that_dont_fill_their_type_need_a_scale(tmp_path, white, model_scale):
    values = np.round(RGB / 255 * white).astype(np.uint16)
    path = save(tmp_path / "ortho.tif", filled(values, VALID, 65535))
    with pytest.raises(ImageError, match=rf"reach about {white}.*--full-scale"):
        open_picture(path, full_scale=model_scale)
    picture = open_picture(path, full_scale=white)
    assert picture.full_scale == white
    assert_is_the_scene(picture)


def test_a_models_scale_is_refused_for_values_far_past_it(tmp_path):
    with pytest.raises(ImageError, match="4095 is white"):
        open_picture(save(tmp_path / "ortho.tif", RGB * np.uint16(257)), full_scale=4095)


@pytest.mark.parametrize("model_scale", [1, 255, 65535])
@pytest.mark.parametrize("form", ["16-bit", "floats with nan", "8 bits in floats", "alpha"])
def test_a_model_of_one_usual_encoding_reads_the_others(tmp_path, form, model_scale):
    path = LOSSLESS_FORMS[form](tmp_path / "ortho.tif", RGB, VALID)
    assert_is_the_scene(open_picture(path, full_scale=model_scale))


def test_a_dim_file_is_not_stretched(tmp_path):
    picture = open_picture(save(tmp_path / "dim.tif", (RGB // 3) * np.uint16(257)))
    np.testing.assert_array_equal(picture.read().rgb, RGB // 3)


@pytest.mark.parametrize("driver", ["GTiff", "JPEG", "PNG"])
def test_truncated_files_raise(tmp_path, driver):
    path = save(tmp_path / "cut", RGB, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match=r"cut.*truncated"):
        open_picture(path).read()


def test_damage_inside_a_jpeg_raises(tmp_path):
    data = bytearray(save(tmp_path / "photo.jpg", RGB, driver="JPEG").read_bytes())
    data[8000:8002] = b"\xff\xd3"
    with pytest.raises(ImageError, match="damaged"):
        open_picture(bytes(data)).read()


def test_what_is_no_picture_is_refused(tmp_path):
    (tmp_path / "notes.tif").write_text("field notes")
    (tmp_path / "empty.jpg").touch()
    save(tmp_path / "heights.tif", RGB[:1])
    causes = {
        "notes.tif": "can't be opened",
        "empty.jpg": "can't be",
        "heights.tif": "one band",
        "x": "exist",
    }
    for name, cause in causes.items():
        with pytest.raises(ImageError, match=f"{name}.*{cause}"):
            open_picture(tmp_path / name)


def test_a_vrt_draws_only_on_local_files(tmp_path):
    vrt = LOSSLESS_FORMS["vrt"](tmp_path / "ortho.tif", RGB, VALID)
    text = vrt.read_text()
    vrt.write_text(text.replace('"1">ortho.tif', f'"0">/vsicurl/{(tmp_path / "ortho.tif").as_uri()}'))
    with pytest.raises(ImageError, match="not a file on this computer"):
        open_picture(vrt)
    with pytest.raises(ImageError, match="can't be opened"):
        open_picture(shutil.copy(vrt, tmp_path / "disguised.tif"))
    vrt.write_text(text.replace("ortho.tif", "ortho.vrt"))
    with pytest.raises(ImageError, match="refer to each other"):
        open_picture(vrt)


def test_the_fingerprint_follows_the_content(tmp_path):
    first = save(tmp_path / "a.tif", RGB, **TILED)
    copy = shutil.copy(first, tmp_path / "site #2 [été]?!.tif")
    other = save(tmp_path / "b.tif", scene(seed=1), **TILED)
    assert (
        open_picture(first).fingerprint == open_picture(copy).fingerprint != open_picture(other).fingerprint
    )


def test_outside_the_picture_is_not_valid():
    pixels = open_picture(RGB).read(Window(-5, 410, 20, 20))
    assert pixels.valid.sum() == 15 * 10 and pixels.valid[:10, 5:].all()
    np.testing.assert_array_equal(pixels.rgb[:, :10, 5:], RGB[:, 410:, :15])


def test_the_scale_is_checked_in_a_mosaic_that_is_mostly_empty(tmp_path):
    values = np.zeros_like(RGB, np.uint16)
    values[:, 100:130] = RGB[:, 100:130] * np.uint16(16)
    with pytest.raises(ImageError, match="--full-scale"):
        open_picture(save(tmp_path / "verge.tif", values, nodata=0))
