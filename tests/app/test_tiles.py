"""Tiles against the picture itself, shrunk by plain averaging."""

import cv2
import numpy as np
import pytest
import rasterio
from rasterio import Affine

from forage.app import tiles
from forage.app.tiles import TILE_PX, Pyramid
from forage.mapping.species_map import NO_IMAGERY
from forage.raster.reader import open_picture
from tests.mapping.rules import wait_for

WIDTH, HEIGHT = 1300, 1100


@pytest.mark.parametrize("layout", ["tiled", "strips", "overviews"])
def test_every_level_shows_the_picture_in_its_place(tmp_path, monkeypatch, layout):
    monkeypatch.setattr(tiles, "_BLOCK_PX", 256)
    monkeypatch.setattr(tiles, "_MOST_HELD_PX", 100_000)
    monkeypatch.setattr(tiles, "_BAND_SHAPE", (200, 700))
    coarse = np.random.default_rng(0).integers(40, 220, (22, 26, 3), np.uint8)
    image = cv2.resize(coarse, (WIDTH, HEIGHT))
    options = {"transform": Affine.scale(0.01, -0.01), "crs": "EPSG:32632", "tiled": layout != "strips"}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", WIDTH, HEIGHT, 3, dtype="uint8", **options
    ) as dataset:
        dataset.write(image.transpose(2, 0, 1))
        if layout == "overviews":
            dataset.build_overviews([2, 4], rasterio.enums.Resampling.average)

    pyramid = Pyramid(open_picture(tmp_path / "a.tif"))
    assert (pyramid.top_level, pyramid.overview_share) == (3, layout == "overviews")
    pyramid.thumbnail()
    pyramid.tile(3, 0, 0)
    wait_for(lambda: pyramid.overview_share == 1)
    padded = np.full((2048, 2048, 3), NO_IMAGERY, np.uint8)
    padded[:HEIGHT, :WIDTH] = image
    for level, x, y in [(0, 2, 0), (0, 5, 4), (1, 1, 1), (1, 2, 2), (2, 1, 0), (3, 0, 0)]:
        side, factor = TILE_PX << level, 1 << level
        part = padded[y * side : (y + 1) * side, x * side : (x + 1) * side]
        expected = part.reshape(TILE_PX, factor, TILE_PX, factor, 3).mean(axis=(1, 3))
        tile = cv2.imdecode(np.frombuffer(pyramid.tile(level, x, y), np.uint8), cv2.IMREAD_COLOR_RGB)
        assert np.abs(tile - expected).mean() < 2, (level, x, y)
    assert pyramid.tile(0, 6, 0) is None
