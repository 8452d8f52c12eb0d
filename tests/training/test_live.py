import json

import numpy as np
import pytest
from PIL import Image

import forage
from forage.errors import LabelError
from forage.metrics import Confusion
from forage.training.live import LiveFit
from tests.training.plots import CLASSES, plot


def save_chip(folder, seed, species=CLASSES[1:]):
    """A plot with a polygon round each plant of some species."""
    rgb, codes = plot(seed, 300, 300)
    Image.fromarray(rgb.transpose(1, 2, 0)).save(folder / f"{seed}.png")
    shapes = []
    for row, column in np.ndindex(3, 3):
        top, left = np.argwhere(codes[100 * row :, 100 * column :][:100, :100])[0] + 100 * np.array(
            [row, column]
        )
        corners = [[left, top], [left + 39, top], [left + 39, top + 39], [left, top + 39]]
        if (name := CLASSES[codes[top, left]]) in species:
            shapes.append({"label": name, "shape_type": "polygon", "points": np.array(corners).tolist()})
    document = {"shapes": shapes, "imagePath": f"{seed}.png", "imageHeight": 300, "imageWidth": 300}
    (folder / f"{seed}.json").write_text(json.dumps(document))


def ious(model):
    rgb, codes = plot(9)
    mapped = model.predictor.predict(rgb, np.ones(codes.shape, bool)).species
    return [score.iou or 0 for score in Confusion.from_codes(CLASSES, codes, mapped).species.values()]


def test_the_model_follows_the_labels_from_where_it_was(tmp_path):
    live = LiveFit()
    save_chip(tmp_path, 0, species=["pink"])
    pink, yellow = ious(live.refit(forage.read_labels(tmp_path)))
    assert pink > 0.8 and yellow == 0

    save_chip(tmp_path, 0)
    before = live.refit(forage.read_labels(tmp_path))
    save_chip(tmp_path, 1)
    after = live.refit(forage.read_labels(tmp_path))
    assert min(ious(after)) > 0.8
    assert after.predictor.stages.textons is before.predictor.stages.textons
    first_layers = (each.predictor.stages.flower.network.weights[0].ravel() for each in (before, after))
    assert 0.8 < np.corrcoef(*first_layers)[0, 1] < 1

    rounds = 0
    while not live.is_settled:
        settled = live.refit(forage.read_labels(tmp_path))
        rounds += 1
        labelled = settled.predictor.predict(plot(0, 300, 300)[0], np.ones((300, 300), bool))
        assert np.mean(labelled.unfamiliarity > 1) < 0.3
    assert 0 < rounds < 5 and min(ious(settled)) > 0.8


def test_labels_without_ground_say_what_is_missing(tmp_path):
    save_chip(tmp_path, 0)
    with pytest.raises(LabelError, match="no ground"):
        LiveFit().refit(forage.read_labels(tmp_path, unlabelled="ignore"))


def test_blooms_may_turn_out_larger_than_the_first_that_were_clicked(tmp_path):
    def save_blooms(seed, radius):
        rgb = np.random.default_rng(seed).normal((70, 120, 50), 12, (400, 400, 3))
        rows, columns = np.ogrid[:400, :400]
        centres = [[80 + 120 * x, 80 + 120 * y] for x, y in np.ndindex(3, 3)]
        for x, y in centres:
            rgb[np.hypot(columns - x, rows - y) < radius] += (160, -70, 110)
        Image.fromarray(rgb.clip(0, 255).astype(np.uint8)).save(tmp_path / f"{seed}.png")
        shapes = [{"label": "pink", "shape_type": "point", "points": [centre]} for centre in centres]
        document = {"shapes": shapes, "imagePath": f"{seed}.png", "imageHeight": 400, "imageWidth": 400}
        (tmp_path / f"{seed}.json").write_text(json.dumps(document))

    live = LiveFit()
    save_blooms(0, radius=11)
    before = live.refit(forage.read_labels(tmp_path)).predictor.stages.centres
    save_blooms(1, radius=21)
    save_blooms(2, radius=21)
    after = live.refit(forage.read_labels(tmp_path)).predictor.stages.centres
    assert after.network.input_count > before.network.input_count
