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


@pytest.mark.parametrize("fill", [-10000.0, np.nan])
@pytest.mark.parametrize("declared", [True, False])
def test_an_impossible_value_in_one_band_is_no_data(tmp_path, fill, declared):
    values = (RGB / 255).astype(np.float32)
    values[2, ~VALID] = fill
    assert_is_the_scene(open_picture(save(tmp_path / "stack.tif", values, nodata=fill if declared else None)))


def test_a_nodata_value_above_the_scale_counts_in_one_band(tmp_path):
    values = np.round(RGB / 255 * 4095).astype(np.uint16)
    values[0, ~VALID] = 65535
    assert_is_the_scene(open_picture(save(tmp_path / "stack.tif", values, nodata=65535), full_scale=4095))


def test_a_colour_that_is_declared_as_no_data(tmp_path):
    valid = np.random.default_rng(0).random(VALID.shape) > 0.1
    rgb = filled(RGB, valid, np.reshape((255, 0, 254), (3, 1, 1)))
    with rasterio.open(save(tmp_path / "ortho.tif", rgb), "r+") as dataset:
        dataset.update_tags(NODATA_VALUES="255 0 254")
    Image.fromarray(rgb.transpose(1, 2, 0)).save(tmp_path / "ortho.png", transparency=(255, 0, 254))
    for name in ("ortho.tif", "ortho.png"):
        assert_is_the_scene(open_picture(tmp_path / name), valid)


@pytest.mark.parametrize(
    "names",
    [
        "Blue-475 Green-560 Red-668 RedEdge-717 NIR-840",
        "B G R RE NIR",
        "475nm 560nm 668nm 717nm 840nm",
        "b1_blue b2_green b3_red b4_red_edge b5_nir",
        "Blau Grün Rot RedEdge NIR",
        "Blue-475 Green-560 Red-668 Red-650 Green-531",
    ],
)
def test_names_outrank_the_default_flags(tmp_path, names):
    values = np.concatenate([RGB[::-1], RGB[:2] // 2])
    assert_is_the_scene(
        open_picture(save(tmp_path / "stack.tif", values, mask=VALID, names=names, photometric="RGB"))
    )


def test_names_that_lack_a_colour_are_refused_and_numbered_ones_say_nothing(tmp_path):
    with pytest.raises(ImageError, match="--bands"):
        open_picture(save(tmp_path / "infrared.tif", RGB, names="NIR R G"))
    assert_is_the_scene(open_picture(save(tmp_path / "numbered.tif", RGB, mask=VALID, names="B1 B2 B3")))


@pytest.mark.parametrize("options", [{}, {"compress": "jpeg"}])
def test_infrared_that_is_flagged_as_alpha_hides_nothing(tmp_path, options):
    infrared = np.where(RGB[1:2] > 90, RGB[1:2], 0)
    path = save(
        tmp_path / "stack.tif", np.concatenate([RGB, infrared]), roles="red green blue alpha", **options
    )
    assert open_picture(path).read().valid.all()


def test_an_overview_is_read_as_the_picture_is(tmp_path):
    path = save(tmp_path / "ortho.tif", filled(RGB[::-1] * np.uint16(257), VALID, 0), names="B G R", **TILED)
    assert open_picture(path).overview(8) is None
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4])
    picture = open_picture(path)
    overview = picture.overview(3)
    assert picture.overview(1.5) is None and picture.overview(16).grid.shape == (105, 140)
    assert overview.grid.gsd_m == pytest.approx(0.02)
    rgb, valid = overview.read()
    assert (valid != VALID[::2, ::2]).mean() < 0.01
    np.testing.assert_allclose(rgb[:, valid].mean(axis=1), RGB[:, VALID].mean(axis=1), atol=1)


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


def _with_no_last_coefficient(data):
    at = data.index(b"\xff\xda") + data[data.index(b"\xff\xda") + 3]
    return data[:at] + b"\0" + data[at + 1 :]


JPEG_QUIRKS = {
    "scan parameter": _with_no_last_coefficient,
    "spare bytes": lambda data: data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "unknown version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    "unknown colour space": lambda data: data[:2] + b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\x09" + data[20:],
    "no end marker": lambda data: data[:-2],
    "padding at the end": lambda data: data[:-2] + bytes(40) + data[-2:] + b"trailer",
}


@pytest.mark.parametrize("quirk", JPEG_QUIRKS)
def test_a_jpeg_that_decodes_whole_is_read_and_its_quirk_hides_no_damage(tmp_path, quirk):
    path = save(tmp_path / "photo.jpg", RGB, driver="JPEG", worldfile="yes")
    plain = open_picture(path).read().rgb
    data = JPEG_QUIRKS[quirk](path.read_bytes())
    path.write_bytes(data)
    np.testing.assert_array_equal(open_picture(path).read().rgb, plain)
    assert open_picture(path).grid.is_placed
    for damaged in (data[:9000], data[:8000] + b"\xff\xd3" + data[8002:]):
        path.write_bytes(damaged)
        with pytest.raises(ImageError, match=r"photo\.jpg is damaged"):
            open_picture(path).read()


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


@pytest.mark.parametrize(
    "names",
    [
        "475.0Nanometers 560.0Nanometers 668.0Nanometers",
        "0.475um 0.56um 0.668um",
        "BlueBand GreenBand RedBand",
    ],
)
def test_band_names_in_other_units_and_spellings(tmp_path, names):
    assert_is_the_scene(open_picture(save(tmp_path / "ortho.tif", RGB[::-1], names=names, mask=VALID)))


def test_three_bands_of_invisible_light_are_no_colours(tmp_path):
    with pytest.raises(ImageError, match=r"rededge, nir, lwir.*--bands"):
        open_picture(save(tmp_path / "ortho.tif", RGB, names="RedEdge NIR LWIR"))


@pytest.mark.parametrize("fill", [3.4e38, 9.97e36])
def test_an_undeclared_huge_float_in_one_band_is_no_data(fill):
    values = (RGB / 255).astype(np.float32)
    values[0, ~VALID] = fill
    assert_is_the_scene(open_picture(values))


def test_a_prj_in_capitals_is_found(tmp_path):
    Image.fromarray(np.moveaxis(RGB, 0, 2)).save(tmp_path / "A.PNG")
    (tmp_path / "A.PGW").write_text("0.02\n0\n0\n-0.02\n434000\n3774000\n")
    (tmp_path / "A.PRJ").write_text(rasterio.CRS.from_epsg(32611).to_wkt())
    assert open_picture(tmp_path / "A.PNG").grid.gsd_m == pytest.approx(0.02)
