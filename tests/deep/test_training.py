"""The meadow is synthetic, so no score here is an accuracy."""

import json
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import forage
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


def test_one_species_on_too_little_ground_to_hold_any_out():
    rgb, codes = plot(0, 100, 200, species=1)
    model = forage.train(codes, None, image=rgb, class_names=CLASSES[:2], deep=True, minutes=0.5)
    assert "not_validated" in [finding.kind for finding in model.findings]
    rgb, codes = plot(1, 200, 300, species=1)
    assert np.mean(model.predictor.predict(rgb, np.ones(codes.shape, bool)).species == codes) > 0.95
