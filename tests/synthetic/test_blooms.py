import numpy as np
import pytest

from forage.synthetic.shrubs import bloom_scene


@pytest.fixture(scope="module")
def scene():
    return bloom_scene(seed=0, size_px=800)


def test_a_seed_gives_one_scene():
    first, again, other = (bloom_scene(seed, 150) for seed in (1, 1, 2))
    assert np.array_equal(first.rgb, again.rgb)
    assert not np.array_equal(first.rgb, other.rgb)


@pytest.mark.parametrize("seed", range(3))
def test_even_a_small_scene_has_every_species(seed):
    rgb, truth, classes = bloom_scene(seed, 400)
    assert classes == ("ground", "clarkia", "goldenrod", "yarrow")
    assert rgb.shape == (3, *truth.shape)
    assert np.unique(truth).tolist() == [0, 1, 2, 3]


def test_blooms_cover_about_a_tenth_of_a_plant(scene):
    red, green, _ = scene.rgb[:, scene.truth == scene.classes.index("clarkia")].astype(int)
    assert np.mean(red > green + 15) == pytest.approx(0.1, abs=0.025)


def test_the_leaves_dont_tell_the_species_apart(scene):
    chromaticity = scene.rgb / np.maximum(scene.rgb.sum(axis=0), 1)
    typical = [np.median(chromaticity[:, scene.truth == code], axis=1) for code in (1, 2, 3)]
    assert np.ptp(typical, axis=0).max() < 0.02
