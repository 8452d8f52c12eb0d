import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from forage.models.window.refine import classify_pixels
from tests.models.handmade import random_predictor


@given(st.integers(1, 130), st.integers(1, 130), st.sampled_from([20, 9, 50]), st.floats(0, 1))
def test_every_valid_pixel_gets_a_class_at_any_size(height, width, stride_px, share):
    rng = np.random.default_rng(height)
    rgb, valid = (
        rng.integers(256, size=(3, height, width), dtype=np.uint8),
        rng.random((height, width)) < share,
    )
    layers = random_predictor(stride_px).predict(rgb, valid)
    np.testing.assert_array_equal(layers.species == 255, ~valid)
    assert layers.species[valid].max(initial=0) <= 2
    assert layers.probability.shape == (3, -(-height // stride_px), -(-width // stride_px))
    answered = ~np.isnan(layers.unfamiliarity)
    assert answered.any() == valid.any()
    np.testing.assert_allclose(layers.probability[:, answered].sum(axis=0), 1, atol=1e-5)


def test_pixel_edges_interpolate_between_spots():
    rng = np.random.default_rng(0)
    margin, codes = rng.normal(size=(12, 16)).astype(np.float32), rng.integers(1, 4, (12, 16), dtype=np.uint8)
    evidence = rng.integers(0, 20, (50, 66), dtype=np.uint8)
    spread = map_coordinates(margin, (np.indices((48, 64)) + 0.5) / 4 - 0.5, order=1, mode="nearest")
    expected = codes.repeat(4, 0).repeat(4, 1) * (spread - 0.03 * evidence[1:-1, 1:-1] > 0)
    expected[evidence[1:-1, 1:-1] == 0] = 255
    for core in (np.s_[0:48, 0:64], np.s_[7:45, 9:61]):
        np.testing.assert_array_equal(
            classify_pixels(margin, codes, evidence, -0.03, core, 255), expected[core]
        )


@pytest.fixture(scope="module")
def scene(other_meadow):
    return other_meadow.scene.rgb, other_meadow.scene.truth != 255


def test_blocks_with_their_halo_agree_with_the_whole(meadow_model, scene):
    (rgb, valid), predictor = scene, meadow_model.predictor
    whole, halo = predictor.predict(rgb, valid).species, predictor.halo_px
    part = np.s_[240 - halo : 480 + halo, 320 - halo : 640 + halo]
    found = predictor.predict(rgb[:, *part], valid[part], np.s_[halo:-halo, halo:-halo]).species
    assert len(np.unique(found)) > 1
    assert (found != whole[240:480, 320:640]).mean() < 0.001


def test_colours_under_no_data_change_nothing(meadow_model, scene):
    rgb, valid = scene
    valid = valid & (np.indices(valid.shape).sum(axis=0) % 301 > 33)
    first = meadow_model.predictor.predict(rgb, valid)
    second = pickle.loads(pickle.dumps(meadow_model.predictor)).predict(
        np.where(valid, rgb, 255 - rgb), valid
    )
    np.testing.assert_array_equal(first.species, second.species)
    np.testing.assert_array_equal(first.probability, second.probability)


def test_probabilities_are_the_share_that_is_there(meadow_model, other_meadow, scene):
    flower = 1 - meadow_model.predictor.predict(*scene).probability[0]
    truth = other_meadow.scene.truth.reshape(35, 20, 45, 20)
    whole, cover = (truth != 255).all(axis=(1, 3)), (truth != 0).mean(axis=(1, 3))
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 0.9), (0.9, 1)]:
        cells = whole & (flower >= low) & (flower <= high)
        assert cover[cells].mean() == pytest.approx(flower[cells].mean(), abs=0.1)


def test_other_ground_is_unfamiliar(meadow_model, scene):
    rgb, valid = scene
    same, swapped = (
        meadow_model.predictor.predict(each, valid).unfamiliarity for each in (rgb, rgb[[2, 0, 1]])
    )
    assert np.mean(same[~np.isnan(same)] > 1) < 0.15
    assert np.mean(swapped[~np.isnan(same)] > 1) > 0.8
