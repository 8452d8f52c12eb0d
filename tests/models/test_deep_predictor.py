"""The network here is a blur of colours, so that each answer has a plain reference. None needs PyTorch."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import binary_dilation, uniform_filter
from scipy.special import expit

import forage
from forage.errors import ModelError
from forage.models.deep.predictor import NEUTRAL, Graph, covering_boxes
from forage.models.model import Model
from tests.models.handmade import colour_graph, handmade_deep_predictor
from tests.raster.scenes import save


def blotches(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(20, 236, (3, height // 13 + 1, width // 13 + 1), np.uint8)
    return np.ascontiguousarray(coarse.repeat(13, 1).repeat(13, 2)[:, :height, :width])


def reference(rgb, valid):
    """The flower logit, and the red species' lead."""
    filled = np.where(valid, rgb, np.reshape(NEUTRAL, (3, 1, 1))).astype(float)
    red, green, blue = uniform_filter(filled, (1, 9, 9))
    return (red - 2 * green + blue) / 20, (red - blue) / 10


@pytest.fixture(scope="module")
def model():
    return Model(("ground", "red", "blue"), replace(handmade_deep_predictor(), tile_px=320))


def test_pieces_join_into_what_the_network_says_of_the_whole(model):
    rgb, valid = blotches(700, 900), np.indices((700, 900)).sum(axis=0) % 301 > 33
    layers, (flower, lead) = model.predictor.predict(rgb, valid), reference(rgb, valid)
    expected = np.where(valid, (flower > 0) * np.where(lead > 0, 1, 2), 255)
    clear = (np.abs([flower, lead]).min(axis=0) > 1e-3)[4:-4, 4:-4]
    np.testing.assert_array_equal(layers.species[4:-4, 4:-4][clear], expected[4:-4, 4:-4][clear])

    red, known = (
        (each * valid).reshape(35, 20, 45, 20).sum(axis=(1, 3)) for each in (expit(flower) * expit(lead), 1)
    )
    shares = red / np.where(known, known, np.nan)
    np.testing.assert_allclose(layers.probability[1, 1:-1, 1:-1], shares[1:-1, 1:-1], atol=1e-4)


@given(st.integers(1, 130), st.integers(1, 130), st.floats(0, 1), st.sampled_from([0, 0.5]))
def test_every_valid_pixel_gets_a_class_at_any_size(model, height, width, share, gate_threshold):
    valid = np.random.default_rng(height).random((height, width)) < share
    layers = replace(model.predictor, gate_threshold=gate_threshold).predict(blotches(height, width), valid)
    np.testing.assert_array_equal(layers.species == 255, ~valid)
    answered = ~np.isnan(layers.unfamiliarity)
    np.testing.assert_array_equal(np.isnan(layers.probability[0]), ~answered)
    np.testing.assert_allclose(layers.probability[:, answered].sum(axis=0), 1, atol=1e-5)


@given(st.integers(0, 10**6), st.floats(0, 0.05))
def test_pieces_hold_each_open_cell_once_with_its_neighbours(seed, share):
    open_cells, covered = (
        np.random.default_rng(seed).random((70, 50)) < share**2 * 20,
        np.zeros((70, 50), int),
    )
    for rows, columns in covering_boxes(open_cells, 48, 20):
        covered[rows, columns] += 1
        assert all(part.start // 48 == (part.stop - 1) // 48 for part in (rows, columns))
    assert covered.max() <= 1
    assert covered[open_cells].all()
    assert covered[:48, :48][binary_dilation(open_cells[:48, :48], np.ones((3, 3)))].all()


def test_far_apart_plants_dont_bring_in_the_ground_between():
    open_cells = np.zeros((48, 48), bool)
    open_cells[2, 3] = open_cells[40, 44] = True
    assert list(covering_boxes(open_cells, 48, 20)) == [np.s_[1:4, 2:5], np.s_[39:42, 43:46]]


def test_ground_that_the_windows_rule_out_stays_ground(meadow_model, other_meadow):
    rgb, truth = other_meadow.scene.rgb, other_meadow.scene.truth
    rgb = rgb.copy()
    rgb[:, :, 320:] = np.tile(rgb[:, *plain_square(truth)], (1, 12, 10))[:, :700, :580]
    all_flowers = colour_graph(len(meadow_model.classes) - 1, flower=(1, 1, 1))
    predictor = replace(handmade_deep_predictor(meadow_model.predictor), network=all_flowers, tile_px=320)
    everywhere, gated = (
        replace(predictor, gate_threshold=limit).predict(rgb, truth != 255).species for limit in (0, 0.1)
    )
    assert everywhere.all()
    assert np.isin(gated[:, 640:], [0, 255]).all()
    plants = (truth[:, :300] != 0) & (truth[:, :300] != 255)
    assert np.mean(gated[:, :300][plants] == everywhere[:, :300][plants]) > 0.99


def plain_square(truth, side=60):
    room = uniform_filter((truth != 0).astype(float), side + 20, mode="constant", cval=1)
    top, left = np.array(np.unravel_index(room.argmin(), room.shape)) - side // 2
    return np.s_[top : top + side, left : left + side]


def test_blocks_threads_and_dask_dont_change_the_map(model, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    model = replace(model, predictor=replace(model.predictor, gate_threshold=0.5)).save(
        tmp_path / "deep.forage"
    )
    path = save(tmp_path / "mosaic.tif", blotches(900, 1300), tiled=True)
    whole = forage.map(path, model.path, tmp_path / "whole", threads=1).read()
    assert len(np.unique(whole)) == 3
    monkeypatch.setattr("forage.mapping.pipeline.BLOCK_PX", 640)
    np.testing.assert_array_equal(forage.map(path, model, tmp_path / "blocks", threads=3).read(), whole)
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "n_workers": 1}
    with distributed.LocalCluster(**options) as cluster:
        mapped = forage.map(path, model, tmp_path / "dask", scheduler=cluster.scheduler_address)
    np.testing.assert_array_equal(mapped.read(), whole)


def test_it_can_be_pickled_after_use(model):
    pixels = blotches(50, 50), np.ones((50, 50), bool)
    first = model.predictor.predict(*pixels).species
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model.predictor)).predict(*pixels).species, first)


@pytest.mark.parametrize("onnx", [b"", colour_graph().onnx[:-40], colour_graph(3).onnx])
def test_a_network_that_is_broken_or_for_other_species_is_refused(onnx):
    with pytest.raises(ModelError, match="network doesn't run"):
        Graph(onnx, 2).logits(blotches(40, 40), np.ones((40, 40), bool))


def test_without_onnxruntime_a_model_opens_and_mapping_says_what_to_install(
    model, cli, tmp_path, monkeypatch
):
    path, mosaic = model.save(tmp_path / "deep.forage").path, save(tmp_path / "mosaic.tif", blotches(90, 90))
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert cli("info", path).code == 0
    run = cli("map", mosaic, "-m", path, "-o", tmp_path / "maps")
    assert run.code == 1 and "pip install onnxruntime" in run.err
    assert not list(tmp_path.glob("maps/*.tif"))


def test_mapping_imports_no_pytorch_and_leaves_nothing_in_the_home_folder(model, tmp_path):
    """onnxruntime's telemetry would leave a device identifier there."""
    path, mosaic = model.save(tmp_path / "deep.forage").path, save(tmp_path / "mosaic.tif", blotches(90, 90))
    (home := tmp_path / "home").mkdir()
    program = "import forage, sys; forage.map(*sys.argv[1:]); assert not {'torch', 'onnx'} & set(sys.modules)"
    plain = {name: value for name, value in os.environ.items() if not name.startswith(("ORT_", "XDG_"))}
    command = [sys.executable, "-c", program, mosaic, path, tmp_path / "maps"]
    subprocess.run(command, env=plain | {"HOME": str(home)}, check=True, capture_output=True)
    assert not list(home.iterdir())
