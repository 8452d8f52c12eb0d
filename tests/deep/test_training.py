"""The meadow is synthetic, so no score here is an accuracy."""

import json
import re
import sys
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from scipy.spatial import KDTree

import forage
from tests.training.beds import bed, scattered
from tests.training.plots import CLASSES, plot


def test_it_maps_another_meadow_with_the_right_areas(deep_model, other_meadow, tmp_path):
    mapped = forage.map(other_meadow.mosaic, deep_model.path, tmp_path)
    found = forage.compare(mapped, other_meadow.labels, None)
    assert found.mean_iou > 0.6
    assert (found.flower.tp + found.flower.fp) == pytest.approx(found.flower.tp + found.flower.fn, rel=0.25)


def test_the_file_holds_a_sound_graph_and_no_path_of_this_machine(deep_model):
    with zipfile.ZipFile(deep_model.path) as archive:
        graph = archive.read("predictor.network.onnx")
    onnx.checker.check_model(graph)
    assert sys.prefix.encode() not in graph and str(Path(forage.__file__).parent).encode() not in graph


def test_curves_are_shown_stored_and_drawn(deep_model, cli):
    curve = json.loads(cli("info", deep_model.path, "--json").out)["fine_tuning"]["curve"]
    held_out = [point for point in curve if point["held_out_loss"] is not None]
    assert held_out == curve[: len(held_out)] != curve
    assert held_out[-1]["held_out_loss"] < held_out[0]["held_out_loss"]
    assert "held-out loss" in cli("info", deep_model.path).out
    assert Image.open(deep_model.path.with_name("deep.curves.png")).width > 500


def test_tiles_leave_no_seam(deep_model, other_meadow):
    rgb, valid = other_meadow.scene.rgb, other_meadow.scene.truth != 255
    whole, tiled = (
        replace(deep_model.predictor, gate_threshold=0.0, tile_px=side).predict(rgb, valid).species
        for side in (960, 160)
    )
    assert np.mean(whole != tiled) < 0.001


def test_explain_and_audit_take_it(deep_model, other_meadow, tmp_path):
    column, row = np.argwhere(other_meadow.scene.truth.T == 1)[500].tolist()
    assert (
        forage.explain(other_meadow.mosaic, (column, row), deep_model, None).to_dict()["decided_by"]
        == "network"
    )
    audit = forage.audit(other_meadow.labels, deep_model, None).to_dict()
    compared = forage.compare(
        forage.map(other_meadow.mosaic, deep_model, tmp_path), other_meadow.labels, None
    )
    assert (audit["judged"], audit["not_applicable"]) == ("model", ["importance", "learning_curve"])
    assert audit["validation"]["mean_iou"] == pytest.approx(compared.mean_iou, abs=0.02)
    assert [curve["species"] for curve in audit["curves"]] == list(deep_model.classes[1:])
    assert min(curve["average_precision"] for curve in audit["curves"]) > 0.3
    assert "no_better_than_baseline" not in [verdict["kind"] for verdict in audit["verdicts"]]


def test_a_timed_run_on_too_little_to_hold_any_out_is_repeated_by_its_steps():
    rgb, codes = plot(0, 100, 200, species=1)
    train = partial(forage.train, codes, None, image=rgb, class_names=CLASSES[:2], deep=True)
    model = train(minutes=0.5)
    assert "not_validated" in [finding.kind for finding in model.findings]
    rgb, codes = plot(1, 200, 300, species=1)
    assert np.mean(model.predictor.predict(rgb, np.ones(codes.shape, bool)).species == codes) > 0.95
    steps = int(re.search(r"--steps (\d+)", str(model))[1])
    assert train(steps=steps).predictor.network == model.predictor.network


def test_it_counts_clicked_blooms_once_each_however_it_is_tiled(tmp_path):
    radii = {"pink": 13, "yellow": 7}
    for seed, name in enumerate("abc"):
        scene = bed(scattered(radii, 330, seed=seed), 330, seed)
        scene.save(tmp_path / name, scene.points())
    model = forage.load_model(forage.train(tmp_path, tmp_path / "model.forage", deep=True, steps=150).path)
    assert model.counted == ("pink", "yellow")
    scene = bed(scattered(radii, seed=7), seed=7)
    for tile_px in (960, 160):
        found = replace(model.predictor, tile_px=tile_px).predict(*scene.pixels).blooms
        distances, nearest = KDTree(np.c_[found.columns, found.rows]).query(
            [each[1:3] for each in scene.blooms]
        )
        assert len(found) == len(scene.blooms) and distances.max() < 6
        assert [model.classes[code] for code in found.codes[nearest]] == [each[0] for each in scene.blooms]
