import json

import numpy as np
from PIL import Image

import forage
from forage.dataset.tiles import cut_tiles
from forage.features.extract import Spots
from forage.models.window.calibration import codes_with_rims
from tests.labels.scenes import box, square
from tests.training.plots import plot


def test_a_rim_takes_blanks_and_leaves_what_was_marked_to_be_ignored(tmp_path):
    Image.fromarray(plot(0, 200, 200)[0].transpose(1, 2, 0)).save(tmp_path / "plot.png")
    shapes = [square("pink", 80, 80, 40), box("__ignore__", 120, 0, 199, 199), square("ground", 0, 0, 10)]
    (tmp_path / "plot.json").write_text(json.dumps({"imagePath": "plot.png", "shapes": shapes}))
    (tile,) = cut_tiles(list(forage.read_labels(tmp_path)), None, 100, np.random.default_rng(0))
    logit = np.where(tile.codes[::4, ::4] == 1, np.float32(5), np.float32(-5))

    codes = codes_with_rims(tile, Spots(logit, logit, np.ones(logit.shape, bool)))
    assert (codes[80:120, 65:80] == 0).all()
    assert (codes[:, 120:] == 255).all()
