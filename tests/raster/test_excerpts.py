import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from forage.geo.grid import grown
from forage.raster.datasets import RasterFile
from forage.raster.reader import open_picture
from tests.raster.scenes import TILED, ragged, save, scene, with_alpha

RGB, VALID = scene(1300, 1500), ragged(1300, 1500)


@pytest.mark.parametrize("halo_px", [0, 70, 400])
@pytest.mark.parametrize(
    "layout", [TILED, {}, {"driver": "PNG", "zlevel": 1}], ids=["tiles", "strips", "png"]
)
def test_overlapping_windows_decode_each_pixel_once(tmp_path, monkeypatch, layout, halo_px):
    monkeypatch.setattr("forage.raster.picture._PHOTO_PX", 0)
    monkeypatch.setattr("forage.raster.pixels._BAND_PX", 200_000)
    picture = open_picture(save(tmp_path / "ortho", with_alpha(RGB, VALID), **layout))
    decoded, read_part = [], RasterFile._read_part

    def counting(self, dataset, window):
        decoded.append(window.width * window.height)
        return read_part(self, dataset, window)

    monkeypatch.setattr(RasterFile, "_read_part", counting)
    windows = [grown(window, halo_px, picture.grid) for window in picture.grid.windows((330, 610))]
    excerpts = list(picture.excerpts(windows))
    with ThreadPoolExecutor(3) as pool:
        pieces = list(pool.map(lambda excerpt, window: excerpt.read(window), excerpts, windows))
    assert sum(decoded) == pytest.approx(VALID.size, rel=0.001)

    sent = pickle.loads(pickle.dumps(excerpts[4])).read(windows[4])
    for window, (rgb, valid) in zip([*windows, windows[4]], [*pieces, sent], strict=True):
        np.testing.assert_array_equal(rgb, RGB[:, *window.toslices()])
        np.testing.assert_array_equal(valid, VALID[window.toslices()])
