import numpy as np
import pytest
from scipy import ndimage

from forage.features.palette import Palette, make_planes
from forage.features.pyramid import Pyramid
from tests.models.handmade import random_predictor


def pyramid_of(rgb):
    rgb = np.ascontiguousarray(rgb)
    return Pyramid.build(rgb, make_planes(rgb, np.ones(rgb.shape[1:], bool), Palette.fixed()))


def all_measures(pyramid, height, width):
    rows, columns = np.indices((height // 4, width // 4)).reshape(2, -1) * 4
    return pyramid.measures_at(rows, columns).reshape(-1, height // 4, width // 4)


@pytest.fixture(scope="module")
def blobs():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(3, 160, 240)), (0, 2, 2))
    return np.clip(140 + 350 * noise, 0, 255).astype(np.uint8)


def test_measures_turn_with_the_picture(blobs):
    upright = all_measures(pyramid_of(blobs), 160, 240)
    turned = all_measures(pyramid_of(np.rot90(blobs, axes=(1, 2))), 240, 160)
    np.testing.assert_allclose(turned, np.rot90(upright, axes=(1, 2)), rtol=1e-3, atol=0.02)


def test_curvatures_are_the_hessians_eigenvalues(blobs):
    pyramid = pyramid_of(blobs)
    evidence, smooth, bend, step = pyramid.evidence.astype(float), [1, 2, 1], [1, -2, 1], [-1, 0, 1]
    xx, yy, xy = (
        ndimage.correlate(evidence, np.outer(*pair))
        for pair in [(smooth, bend), (bend, smooth), (step, step)]
    )
    least, most = np.linalg.eigvalsh(np.moveaxis([[xx, xy], [xy, yy]], (0, 1), (2, 3))).transpose(2, 0, 1)
    slope = np.hypot(ndimage.sobel(evidence, 0), ndimage.sobel(evidence, 1))
    found = all_measures(pyramid, 160, 240)[4:7]
    np.testing.assert_allclose(found[:, 1:-1, 1:-1], np.array([slope, most, least])[:, 1:-1, 1:-1], atol=0.01)


def test_cell_sums_are_those_of_each_spots_response(blobs, monkeypatch):
    monkeypatch.setattr("forage.features.textons._SPOTS_AT_ONCE", 1)  # so that strips start at odd rows
    pyramid, textons = pyramid_of(blobs), random_predictor().stages.textons
    responses = np.maximum(
        np.tensordot(textons.weights, all_measures(pyramid, 160, 240), 1) + textons.biases[:, None, None], 0
    )
    logit = np.tensordot(textons.plant_weights, responses, 1) + textons.plant_bias
    plant = (0.5 + 0.5 * logit / np.hypot(2, logit)) ** 2

    found = textons.sums(pyramid, (8, 12), 20)
    np.testing.assert_allclose(found.spot_logit, logit, atol=1e-3)
    for sums, values in [(found.everywhere[1:], responses), (found.on_plants[1:-1], responses * plant)]:
        np.testing.assert_allclose(
            sums, values.reshape(-1, 8, 5, 12, 5).sum(axis=(2, 4)), rtol=1e-3, atol=1e-3
        )
