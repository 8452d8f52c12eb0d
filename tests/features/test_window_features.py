import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import forage
from forage.errors import UsageError
from forage.features.extract import box_sum
from forage.raster.reader import open_picture
from forage.synthetic.shrubs import bloom_scene
from tests.features import reference


def measure(rgb, valid, **options):
    return forage.window_features(np.vstack([rgb, 255 * valid[None].astype(np.uint8)]), **options)


def assert_matches_reference(rgb, valid, cells, scale="window", **options):
    found = measure(rgb, valid, **options)
    stride, across = found.windows.stride_px, found.windows.cells_at(scale)
    for cell in cells:
        window = tuple(
            slice(max(0, (at - across // 2) * stride), (at - across // 2 + across) * stride) for at in cell
        )
        expected = reference.window_features(rgb, valid, window)
        assert {f"{scale}.{name}" for name in expected} == {
            name for name in found.names if name.startswith(scale)
        }
        for name, value in expected.items():
            tolerance = 1e-3 if name.endswith("_sd") else 2e-5
            assert found[f"{scale}.{name}"][cell] == pytest.approx(value, rel=1e-4, abs=tolerance), (
                cell,
                name,
            )


@pytest.fixture(scope="module")
def meadow_like():
    return np.ascontiguousarray(bloom_scene(3, 430).rgb[:, :333])


def everywhere(rgb):
    return np.ones(rgb.shape[1:], bool)


@pytest.mark.parametrize("scale", ["cell", "window", "wide"])
def test_inner_and_rim_windows(meadow_like, scale):
    cells = [(8, 10), (5, 19), (0, 0), (1, 12), (16, 21), (9, 21)]
    assert_matches_reference(meadow_like, everywhere(meadow_like), cells, scale)


def test_a_real_photo(shared):
    rgb = open_picture(shared / "data/drone/DJI_0018.JPG").read().rgb[:, 900:1200, 1500:1900]
    assert_matches_reference(rgb, everywhere(rgb), [(3, 3), (7, 12), (14, 19)])


@pytest.mark.parametrize("colour", [(90, 90, 90), (3, 2, 1), (250, 240, 0), (255, 0, 40)])
def test_flat_windows(colour):
    rgb = np.broadcast_to(np.uint8(colour)[:, None, None], (3, 130, 130))
    assert_matches_reference(rgb, everywhere(rgb), [(0, 0), (3, 3)])


def test_partly_masked_windows(meadow_like):
    rows, columns = np.indices(meadow_like.shape[1:])
    valid = (rows + columns > 150) & (np.random.default_rng(0).random(rows.shape) > 0.05)
    assert_matches_reference(meadow_like, valid, [(4, 4), (2, 6), (10, 10)])


@pytest.mark.parametrize(("window_px", "stride_px"), [(75, 25), (40, 10), (100, 50), (27, 9), (248, 248)])
def test_other_windows_and_strides(meadow_like, window_px, stride_px):
    cells = [(0, 0), (1, 1), (332 // stride_px, 429 // stride_px)]
    assert_matches_reference(
        meadow_like, everywhere(meadow_like), cells, window_px=window_px, stride_px=stride_px
    )


def test_colours_under_no_data_change_nothing(meadow_like):
    valid = np.indices(meadow_like.shape[1:]).sum(axis=0) > 150
    first, second = (
        measure(meadow_like, valid),
        measure(np.where(valid, meadow_like, 255 - meadow_like), valid),
    )
    np.testing.assert_array_equal(first.values, second.values)
    assert np.isnan(first.values[0, 0]).all()


def test_blocks_and_threads_leave_no_seam(meadow_like, monkeypatch):
    whole = forage.window_features(meadow_like, threads=1)
    monkeypatch.setattr("forage.features.window_features._BLOCK_PX", 160)
    np.testing.assert_allclose(
        forage.window_features(meadow_like, threads=3).values, whole.values, 1e-4, 1e-4
    )
    assert whole.to_frame().loc[(2, 3), "window.red"] == whole["window.red"][2, 3]


def test_kernels_stay_inside_their_arrays(tmp_path):
    script = """
import numpy as np
from tests.models.handmade import random_predictor
rng = np.random.default_rng(0)
for height, width in [(1, 1), (17, 23), (41, 16)]:
    rgb, valid = rng.integers(256, size=(3, height, width), dtype=np.uint8), rng.random((height, width)) < 0.9
    for stride in (20, 9):
        assert random_predictor(stride_px=stride).predict(rgb, valid).species.shape == (height, width)
"""
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 16), st.integers(0, 8), st.integers(1, 9))
def test_box_sums_equal_slices(rows, columns, across, top, count):
    cells = np.random.default_rng(rows).integers(9, size=(2, rows, columns)).astype(np.float32)
    padded = np.pad(cells, [(0, 0), (across // 2, across), (across // 2, across)])
    boxes = np.lib.stride_tricks.sliding_window_view(padded, (across, across), (1, 2)).sum(axis=(3, 4))
    part = slice(top % rows, top % rows + count)
    np.testing.assert_array_equal(box_sum(cells, across, part), boxes[:, :rows, :columns][:, part])


@pytest.mark.parametrize(("window_px", "stride_px"), [(100, 30), (100, 0), (20, 40), (9000, 20)])
def test_impossible_grids_are_refused(meadow_like, window_px, stride_px):
    with pytest.raises(UsageError, match=f"{window_px} px"):
        forage.window_features(meadow_like, window_px=window_px, stride_px=stride_px)
