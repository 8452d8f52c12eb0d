"""The pipeline with a real, trained model. The meadow is synthetic, so no score here is an accuracy."""

from dataclasses import asdict

import cv2
import numpy as np
import pytest
from rasterio import Affine

import forage
from forage.raster.reader import open_picture
from tests.raster.scenes import save


def test_blocks_and_threads_dont_change_the_map(meadow, meadow_model, monkeypatch):
    monkeypatch.setattr("forage.mapping.pipeline.BLOCK_PX", 2 * meadow_model.predictor.halo_px + 500)
    one, three = (forage.map(meadow.mosaic, meadow_model, f"maps{n}", threads=n) for n in (1, 3))
    np.testing.assert_array_equal(one.read(), three.read())
    np.testing.assert_array_equal(one.probability.read(), three.probability.read())
    at_once = meadow_model.predictor.predict(*open_picture(meadow.mosaic).read())
    assert np.mean(one.read() == at_once.species) > 0.9999


def test_twice_the_models_resolution_loses_little(other_meadow, meadow_model, meadow_map):
    grid = meadow_map.grid
    rgb, valid = open_picture(other_meadow.mosaic).read()
    finer = np.array([cv2.resize(band, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC) for band in rgb])
    placed = {"crs": grid.crs, "transform": grid.transform @ Affine.scale(0.5)}
    path = save("finer.tif", finer, mask=valid.repeat(2, 0).repeat(2, 1), **placed)

    def mean_iou(codes):
        truth = np.array([meadow_model.classes.index(name) for name in other_meadow.scene.classes])
        truth, codes = truth[other_meadow.scene.truth][valid], codes[valid]
        species = np.unique(truth)[1:]
        return np.mean(
            [np.sum((codes == n) & (truth == n)) / np.sum((codes == n) | (truth == n)) for n in species]
        )

    native = mean_iou(meadow_map.read())
    assert native > 0.2
    assert mean_iou(forage.map(path, meadow_model).read()[::2, ::2]) == pytest.approx(native, abs=0.03)


def test_the_map_carries_what_it_needs_of_the_model(meadow_model, meadow_map):
    reopened = forage.open_map(meadow_map.path)
    assert reopened.false_alarm_rate == meadow_model.validation.false_alarm_rate
    assert (reopened.classes, reopened.colours) == (meadow_model.classes, meadow_model.colours)
    np.testing.assert_equal(
        *([asdict(each) for each in held.footprints] for held in (reopened, meadow_model))
    )
