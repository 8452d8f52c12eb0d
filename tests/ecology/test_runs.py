import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from forage.geo.components import Runs, trace


@st.composite
def speckled_maps(draw):
    """Dense enough for holes, islands in holes and parts that touch at corners."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    bloom = draw(st.sampled_from([0.02, 0.2, 0.5, 0.7, 0.9]))
    shape = draw(st.integers(1, 28)), draw(st.integers(1, 28))
    return rng.choice(
        np.uint8([0, 255, 1, 2]),
        shape,
        p=np.array([0.9, 0.1, 0, 0]) * (1 - bloom) + np.array([0, 0, 0.85, 0.15]) * bloom,
    )


def reference_patches(codes):
    """Each patch as its species and the union of its pixels' squares, in reading order."""
    found = []
    for code in (1, 2):
        labels, count = ndimage.label(codes == code, np.ones((3, 3)))
        for label in range(1, count + 1):
            rows, columns = np.nonzero(labels == label)
            squares = shapely.box(columns, rows, columns + 1, rows + 1)
            found.append(((rows[0], columns[0]), code, shapely.union_all(squares)))
    return [patch[1:] for patch in sorted(found)]


def runs_in_bands(codes, rows=5):
    return Runs.concatenate([Runs.find(codes[top : top + rows], top) for top in range(0, len(codes), rows)])


@given(speckled_maps())
def test_outlines_are_valid_and_equal_the_union_of_pixels(codes):
    runs = runs_in_bands(codes)
    outlines = trace(runs, runs.label(across_corners=True))
    expected = [outline for _, outline in reference_patches(codes)]
    assert len(outlines) == len(expected)
    assert shapely.is_valid(outlines).all()
    assert shapely.equals(outlines, expected).all()


@given(speckled_maps(), st.sampled_from([(1.0, 1.0), (0.02, 0.035), (3.0, 0.5)]))
def test_gaps_equal_shapely_distances_between_edges(codes, pixel_size):
    patches = [
        (code, shapely.transform(o, lambda xy: xy * pixel_size)) for code, o in reference_patches(codes)
    ]
    expected = [
        min((this.distance(o) for kind, o in patches if kind == code and o is not this), default=np.nan)
        for code, this in patches
    ]
    runs = runs_in_bands(codes)
    gaps = runs.gaps_to_nearest(runs.label(across_corners=True), pixel_size)
    assert list(gaps) == pytest.approx(expected, nan_ok=True)


def test_a_plain_rectangle_has_four_corners():
    runs = Runs.find(np.pad(np.ones((30, 7), np.uint8), 2))
    assert shapely.get_num_coordinates(trace(runs, runs.label(across_corners=True))) == [5]
