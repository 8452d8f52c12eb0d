"""Rasters from other people's tools."""

import numpy as np
import pytest
import rasterio

from forage.errors import ImageError
from forage.raster.datasets import PICTURE_SUFFIXES
from forage.raster.reader import open_picture

ONE_BAND = {"rotated.tif", "image_colormap.tif", "inverted_lat.tif"}
# The share that is no data: by the file's own mask, or judged from a picture where the file doesn't say.
NO_DATA = {
    "webodm_orthophoto.tif": 0.22,
    "oam_orchard_ycbcr.tif": 0.27,
    "plantcv_rgba_unflagged.tif": 0.59,
    "test_with_world.png": 1,
    "RGBA.uint16.tif": 0.51,
}
WHITE = {"615.tif": 1, "rgb_uint16.tif": 65535, "RGBA.uint16.tif": 65535, "all-nodata.tif": 65535}


def samples(shared):
    paths = [*(shared / "formats/orthos").iterdir(), *(shared / "formats/rasters").rglob("*")]
    return [path for path in paths if path.suffix in PICTURE_SUFFIXES]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning", "ignore:The dataset's nodata")
def test_every_sample_is_read_rightly_or_has_one_band(shared):
    assert len(samples(shared)) == 24
    for path in samples(shared):
        if path.name in ONE_BAND:
            with pytest.raises(ImageError, match="one band"):
                open_picture(path)
            continue
        rgb, valid = open_picture(path).read()
        with rasterio.open(path) as dataset:
            roles = [role.name for role in dataset.colorinterp]
            values = dataset.read([roles.index(colour) + 1 for colour in ("red", "green", "blue")])
            no_data = NO_DATA.get(path.name, np.mean(dataset.dataset_mask() < 128))
        assert 1 - valid.mean() == pytest.approx(no_data, abs=0.01), path
        expected = values[:, valid] / WHITE.get(path.name, 255) * 255
        np.testing.assert_allclose(rgb[:, valid], expected, atol=0.51, err_msg=str(path))


def test_real_photos_lose_nothing_to_the_collar_rule(shared):
    for name in ("hogweed", "peanut", "soy"):
        for path in sorted((shared / "data" / name / "train").glob("*.jpg"))[::8]:
            assert open_picture(path).read().valid.all(), path
