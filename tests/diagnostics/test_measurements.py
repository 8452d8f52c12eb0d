"""Each measurement against a reference, or against a model whose workings are known."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from forage.dataset.tiles import class_pixels
from forage.diagnostics.findings import judge_exposure, judge_learning
from forage.diagnostics.held_out import TileMap, TileMask, map_with_model
from forage.diagnostics.label_errors import Mistake, describe_plants, find_suspects
from forage.diagnostics.measurements import (
    LearningCurve,
    exposure_effects,
    permutation_importance,
    species_curves,
    thinned,
)
from forage.features.extract import FeatureGroup
from forage.models.base import Prediction
from forage.models.window.inspector import input_groups
from forage.models.window.mlp import MLP
from forage.training.cross_validation import HeldOut


@pytest.fixture(scope="module")
def held_out(model, new_plots):
    return map_with_model(new_plots, model, seed=0, threads=1)


def test_curves_agree_with_scikit_learn_and_show_timid_probabilities(held_out):
    maps = held_out.scored
    truth = np.concatenate([each.tile.codes.ravel() == 1 for each in maps])
    given = np.concatenate(
        [each.prediction.probability[1].repeat(20, 0).repeat(20, 1).ravel() for each in maps]
    )
    flax = species_curves(maps, held_out.classes)[0]
    assert flax.average_precision == pytest.approx(average_precision_score(truth, given), abs=0.01)
    assert sum(flax.pixels) == len(truth)
    assert flax.calibration_error < 0.1

    timid = [
        each._replace(
            prediction=replace(each.prediction, layers={"probability": each.prediction.probability / 3})
        )
        for each in maps
    ]
    assert species_curves(timid, held_out.classes)[0].calibration_error == pytest.approx(0.5, abs=0.05)


def test_only_the_features_that_a_stage_reads_are_important(held_out):
    predictor = held_out.held_out[0].predictor
    stages, stage = predictor.stages, predictor.stages.flower
    groups = input_groups(stage, stages.extract(*held_out.tiles[0].pixels))
    bloom_share = np.arange(len(groups)) == groups.index(FeatureGroup("bloom", "cell"))
    narrow = replace(stage, network=MLP((np.float32([bloom_share]),), (np.float32([0]),)))
    blinkered = replace(predictor, stages=replace(stages, flower=narrow))

    found = permutation_importance([HeldOut(blinkered, held_out.tiles)], seed=0, threads=1)
    assert {each.name for each in found if each.stage == "flower" and abs(each.loss) > 1e-6} == {
        "bloom",
        "cell",
    }
    assert max(each.loss for each in found if each.stage == "flower") > 0.3


def test_a_sliver_at_the_edge_ranks_below_a_less_certain_plant(held_out):
    tile = held_out.tiles[0]
    sliver = Mistake(0, 2, 0.99, 0.99, 0, TileMask.disc(tile, 1, 60, 24))
    small = Mistake(0, 2, 0.7, 0.7, 0, TileMask.disc(tile, 80, 80, 16))
    suspects = find_suspects(describe_plants(held_out.labelled, 1), [sliver, small], held_out.classes, 0)
    assert [each.area for each in suspects] == [small.area, sliver.area]


class Threshold:
    """Calls a pixel poppy where a rule of its red, green and blue holds."""

    def __init__(self, rule):
        self.rule = rule

    def predict(self, rgb, valid):
        return Prediction(np.uint8(2 * self.rule(*rgb.astype(float))), {})


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        (lambda red, green, blue: red > 170, "exposure_sensitive"),
        (lambda red, green, blue: red > 2 * green, "exposure_steady"),
    ],
    ids=["by brightness", "by hue"],
)
def test_exposure_moves_a_rule_of_brightness_and_not_one_of_hue(held_out, rule, kind):
    maps = [TileMap(tile, Threshold(rule), Threshold(rule).predict(*tile.pixels)) for tile in held_out.tiles]
    assert [each.kind for each in judge_exposure(exposure_effects(maps, held_out.classes, threads=1))] == [
        kind
    ]


def test_thinned_labels_have_their_share_and_are_nested(held_out):
    whole = class_pixels(held_out.tiles, 3).sum(axis=0)
    subsets = [thinned(held_out.tiles, share, 3, seed=0) for share in (0.25, 0.5, 1)]
    for share, subset in zip((0.25, 0.5, 1), subsets, strict=True):
        kept = class_pixels(subset, 3).sum(axis=0)
        assert [kept[0] / whole[0], kept[1:].sum() / whole[1:].sum()] == pytest.approx([share] * 2, abs=0.01)
    for fewer, more in pairwise(subsets):
        codes = {tile.labels: tile.codes for tile in more}
        assert all((tile.codes == codes[tile.labels])[tile.codes != 255].all() for tile in fewer)


@pytest.mark.parametrize(
    ("folds", "kind"),
    [
        (((0.3, 0.4, 0.5), (0.35, 0.4, 0.45)), "more_labels_help"),
        (((0.5, 0.51, 0.5), (0.4, 0.4, 0.41)), "enough_labels"),
        (((0.3, 0.5, 0.45), (0.2, 0.4, 0.4)), "more_labels_may_help"),
        (((0.3, 0.4, 0.5), (0.45, 0.4, 0.4)), "more_labels_may_help"),
    ],
)
def test_the_learning_curve_is_read_with_the_spread_between_folds(folds, kind):
    curve = LearningCurve((0.25, 0.5, 1), {"flax": tuple(np.mean(folds, axis=0))}, folds)
    assert [each.kind for each in judge_learning(curve)] == [kind]


def test_the_advice_names_the_lines_that_rise_even_where_the_mean_is_flat():
    species = {"flax": (0.3, 0.4, 0.5), "poppy": (0.7, 0.6, 0.5)}
    (verdict,) = judge_learning(LearningCurve((0.25, 0.5, 1), species, ((0.5, 0.5, 0.5),) * 2))
    assert (verdict.kind, verdict.species) == ("more_labels_may_help", ("flax",))
    assert "flax from 40% to 50%" in verdict.message
