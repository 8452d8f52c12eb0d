"""Faults are planted as benchmarks/trust.py plants them in the real sets."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import forage
from benchmarks import planting
from forage.dataset.tiles import cut_tiles
from forage.diagnostics.findings import judge_shortcuts
from forage.diagnostics.shortcuts import auc, find_shortcuts
from tests.diagnostics.plots import Disc, paint, scatter, soil, write_labels


def verdicts(labels):
    tiles = cut_tiles(labels, None, 0, np.random.default_rng(0))
    return list(judge_shortcuts(find_shortcuts(tiles, labels.classes, seed=0)))


def alarms(labels):
    return {verdict.kind: verdict.species for verdict in verdicts(labels) if verdict.level == "alarm"}


def test_untouched_labels_raise_no_alarm(plots):
    found = {verdict.kind: verdict.level for verdict in verdicts(plots)}
    assert "alarm" not in found.values()
    assert found["no_light_shortcut"] == found["no_background_shortcut"] == "passed"


def test_one_species_pictures_darkened_is_flagged_as_light_and_not_as_background(plots):
    found = alarms(planting.darkened(plots, "flax"))
    assert "flax" in found["light_shortcut"]
    assert found["picture_light_shortcut"] == ("flax",)
    assert "background_shortcut" not in found


def test_a_species_tied_to_one_background_is_flagged_as_that_and_not_as_light(plots):
    rng = np.random.default_rng(0)
    turf = np.moveaxis(soil(rng, colour=(100, 120, 85), grain_px=3), 2, 0)
    found = alarms(planting.on_one_background(plots, "flax", turf, rng, reach_px=50))
    assert list(found) == ["background_shortcut"]
    assert "flax" in found["background_shortcut"]


def test_one_species_to_a_picture_is_flagged(plots):
    pictures = [
        replace(
            each, shapes=tuple(replace(shape, name=plots.classes[1 + index % 2]) for shape in each.shapes)
        )
        for index, each in enumerate(plots)
    ]
    assert list(alarms(replace(plots, pictures=tuple(pictures)))) == ["picture_shortcut"]


def test_the_unlabelled_rest_of_a_plant_is_not_its_background(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):
        discs, picture = scatter(rng, ["poppy", "flax"], count=3), tmp_path / f"{number}.png"
        Image.fromarray(paint(rng, [disc._replace(radius=35) for disc in discs])).save(picture)
        write_labels(picture, [*(disc._replace(radius=6) for disc in discs), Disc("ground", 0, 0, 12)])
    assert not alarms(forage.read_labels(tmp_path)).keys() & {"background_shortcut", "light_shortcut"}


def test_too_few_plants_are_not_passed(plots):
    assert [verdict.kind for verdict in verdicts(replace(plots, pictures=plots[:1]))] == [
        "shortcuts_not_checked"
    ]


def test_auc_agrees_with_scikit_learn_and_its_bound_falls_when_plants_share_blocks():
    rng = np.random.default_rng(0)
    blocks = np.arange(400) // 40
    truth = blocks % 2 == 0
    scores = np.round(truth + rng.normal(0, 1, 10)[blocks] + rng.normal(0, 0.3, 400), 1)
    clumped, independent = auc(truth, scores, blocks, rng), auc(truth, scores, np.arange(400), rng)
    assert clumped.value == pytest.approx(roc_auc_score(truth, scores))
    assert clumped.low + 0.05 < independent.low < independent.value
