import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio.windows import Window

from forage.geo.zonal import Edges, count_inside, coverage, tally_points

WINDOW = Window(100, 40, 17, 13)
ROWS, COLUMNS = np.mgrid[40:53, 100:117]
SQUARES = shapely.box(COLUMNS, ROWS, COLUMNS + 1, ROWS + 1)


def tangled_polygon(rng):
    """Several parts and holes, wound either way, reaching past every side of the window."""
    tangle = shapely.make_valid(shapely.Polygon(rng.uniform([92, 32], [125, 60], (7, 2)))).buffer(0)
    return tangle.difference(shapely.Point(108, 46).buffer(rng.uniform(0, 3))).union(
        shapely.box(103, 50, 105, 52)
    )


def exact_shares(shape):
    return shapely.area(shapely.intersection(SQUARES, shape))


@given(st.integers(0, 10**6))
def test_coverage_equals_the_area_of_intersection(seed):
    shape = tangled_polygon(np.random.default_rng(seed))
    assert coverage(Edges.of([shape]), WINDOW) == pytest.approx(exact_shares(shape), abs=1e-9)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.0005, 0.2]))
def test_overlapping_shapes_are_each_counted_in_full_and_weighted(seed, decay_per_px):
    rng = np.random.default_rng(seed)
    codes, counted = rng.choice(np.uint8([0, 0, 0, 1, 2, 255]), ROWS.shape), rng.uniform(0.2, 1, ROWS.shape)
    shapes = np.array([tangled_polygon(rng), shapely.box(101.2, 41.3, 101.7, 41.9), tangled_polygon(rng)])
    decay = decay_per_px * np.array([[1, 0, -90], [0, 2, -80]])
    weight = np.exp(-decay_per_px * np.hypot(COLUMNS + 0.5 - 90, 2 * (ROWS + 0.5) - 80))

    pixels = count_inside(codes, counted, WINDOW, Edges.of(shapes), np.array([decay] * 3, float), 3)

    expected = [
        [(exact_shares(s) * counted * weight)[codes == code].sum() for code in range(3)] for s in shapes
    ]
    assert pixels == pytest.approx(np.array(expected), rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("decay_per_px", [0, 0.00004])
def test_whole_cells_count_as_their_pixels_do(decay_per_px):
    window, (rows, columns) = Window(0, 0, 300, 70), np.mgrid[:70, :300]
    codes, counted = np.uint8((columns + 5 * rows) // 90 % 3), np.where(columns + rows < 240, 1, 0.5)
    ring = shapely.Polygon([(3.3, -1), (310, 2.5), (280, 79.2), (10, 67)]) - shapely.box(90.5, 24, 170, 59.5)
    decay = decay_per_px * np.array([[[1.0, 0, 9000], [0, 1, 0]]])

    pixels = count_inside(codes, counted, window, Edges.of([ring, ring]), decay.repeat(2, axis=0), 3)

    shares = shapely.area(shapely.box(columns, rows, columns + 1, rows + 1) & ring) * counted
    shares *= np.exp(-decay_per_px * np.hypot(columns + 9000.5, rows + 0.5))
    expected = np.array([np.bincount(codes.ravel(), shares.ravel())] * 2)
    assert pixels == pytest.approx(expected, rel=1e-3 if decay_per_px else 0, abs=1e-3)


@given(st.integers(0, 10**6))
def test_points_count_where_shapely_finds_them(seed):
    rng = np.random.default_rng(seed)
    points, kinds = rng.uniform([90, 30], [127, 62], (300, 2)), rng.integers(3, size=300)
    with_a_line = shapely.GeometryCollection([tangled_polygon(rng), shapely.LineString(points[:2])])
    shapes = np.array([tangled_polygon(rng), shapely.Polygon(), with_a_line])
    left_out = shapely.box(100, 40, 110, 45)

    counts = tally_points(points - (1e-3, 6e-4), kinds, 3, shapes, left_out=left_out)

    areas = [shapes[0], shapes[1], with_a_line.geoms[0]]
    inside = [shapely.contains_xy(area - left_out, points) for area in areas]
    assert counts.tolist() == [np.bincount(kinds[each], minlength=3).tolist() for each in inside]
