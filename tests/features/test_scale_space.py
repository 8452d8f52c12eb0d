import numpy as np
from scipy.ndimage import correlate1d

from forage.features.scale_space import ScaleSpace, blurred, measure_count, reach_spots


def measures(plane, row, column, levels=3):
    out = np.empty((measure_count(levels), 1), np.float32)
    ScaleSpace(np.ascontiguousarray(plane, np.float32), levels).measure(
        np.array([row]), np.array([column]), out
    )
    return out[:, 0]


def test_a_blur_is_scipys_away_from_the_rim():
    plane = np.random.default_rng(0).uniform(1, 2, (20, 30)).astype(np.float32)
    weights = [0.25, 0, 0, 0.5, 0, 0, 0.25]
    expected = correlate1d(correlate1d(plane, weights, 0), weights, 1)
    np.testing.assert_allclose(blurred(plane, 3)[3:-3, 3:-3], expected[3:-3, 3:-3], rtol=1e-6)


def test_the_slope_and_curvatures_of_a_saddle():
    y, x = np.indices((61, 61)) - 30
    found = measures(500 + 3 * x + 4 * y + x * y, 30, 30)[1:-1].reshape(3, 4)
    expected = [[500, 10 * step, step**2, -(step**2)] for step in (1, 2, 4)]
    np.testing.assert_allclose(found, expected, atol=1e-2)


def test_no_data_is_as_the_rim_and_nothing_beyond_the_reach_matters():
    plane = np.random.default_rng(0).uniform(1, 2, (40, 40))
    np.testing.assert_array_equal(measures(plane, 2, 3), measures(np.pad(plane, 9), 11, 12))
    reach = reach_spots(3)
    part = plane[20 - reach : 21 + reach, 20 - reach : 21 + reach]
    np.testing.assert_array_equal(measures(plane, 20, 20), measures(part, reach, reach))
