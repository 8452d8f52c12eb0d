from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import KDTree

import forage
from forage.dataset.prepare import prepare
from forage.labels.marks import Marks
from forage.models.base import Blooms
from forage.models.count_calibration import CountedTile, calibrate_counter, count_scores
from forage.models.counting import BloomCounter
from forage.models.window.fit import Settings
from forage.models.window.learner import WindowLearner
from forage.training.cross_validation import fit_model
from tests.labels.scenes import square
from tests.training.beds import bed, scattered

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
RADII = {"pink": 13, "yellow": 4}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Clicks on large pink blooms and tiny yellow ones, none touching, and an outlined stand of a shrub."""
    folder = tmp_path_factory.mktemp("beds")
    for seed, name in enumerate("abc"):
        blooms = [each for each in scattered(RADII, 330, seed=seed) if max(each[1:3]) > 135]
        scene = bed(blooms, 330, seed, stands=[(10, 10, 110)])
        scene.save(folder / name, [*scene.points(), square("shrub", 10, 10, 110)])
    trained, _ = fit_model(
        prepare(forage.read_labels(folder), 300), WindowLearner(Settings(effort=0.4)), 0, 2
    )
    return forage.load_model(trained.save(folder / "model.forage").path)


def assert_found(model, scene, within_px):
    found = model.predictor.predict(*scene.pixels).blooms
    assert len(found) == len(scene.blooms)
    distances, nearest = KDTree(np.c_[found.columns, found.rows]).query([each[1:3] for each in scene.blooms])
    assert distances.max() < within_px
    assert [model.classes[code] for code in found.codes[nearest]] == [each[0] for each in scene.blooms]


def test_marked_species_are_counted_and_a_stand_is_mapped(model):
    assert model.counted == ("pink", "yellow")
    blooms = [each for each in scattered(RADII, seed=7) if max(each[1:3]) > 200]
    scene = bed(blooms, seed=7, stands=[(20, 20, 150)])
    assert_found(model, scene, within_px=4)
    species = model.predictor.predict(*scene.pixels).species
    for code, name in enumerate(model.classes[1:], 1):
        assert np.sum(species == code) == pytest.approx(scene.truth[name].sum(), rel=0.2)


def test_the_report_gives_sizes_and_held_out_counts(model):
    sizes = {count.name: count.diameter_px for count in model.labelled[1:]}
    assert sizes == {"pink": pytest.approx(26, abs=2), "yellow": pytest.approx(8, abs=1), "shrub": None}
    assert sum(count.labelled for _, count in model.validation.counts) == 3 * 21
    assert min(count.f1 for _, count in model.validation.counts) > 0.9
    assert "px across" in str(model) and "count error" in str(model)


def test_touching_blooms_are_split(model):
    firsts = scattered({"pink": 13}, spacing=130, seed=3)
    angles = np.linspace(0, np.pi, len(firsts))
    seconds = [
        ("pink", x + 24 * np.cos(a), y + 24 * np.sin(a), 13)
        for (_, x, y, _), a in zip(firsts, angles, strict=True)
    ]
    assert_found(model, bed(firsts + seconds), within_px=7)


def test_a_lone_small_bloom_among_another_species_gets_its_own_name(model):
    ring = [
        ("pink", 200 + 30 * np.cos(angle), 200 + 30 * np.sin(angle), 13) for angle in np.arange(5) * 1.257
    ]
    scene = bed([*ring, ("yellow", 200, 200, 4)])
    assert_found(model, scene, within_px=7)
    species = model.predictor.predict(*scene.pixels).species
    assert np.mean(species[scene.truth["yellow"]] == model.classes.index("yellow")) > 0.6


def test_blooms_on_seams_count_once_and_in_the_same_place(model):
    on_seams = [("pink", 320 + step, 40 + 50 * number, 13) for number, step in enumerate(np.arange(-5, 6))]
    on_seams += [("yellow", 20 + 26 * number, 320 + step, 4) for number, step in enumerate(np.arange(-4, 5))]
    rgb, valid = bed(on_seams, 640).pixels
    predictor, halo = model.predictor, model.predictor.halo_px
    parts = []
    for top, left in 320 * np.array(list(np.ndindex(2, 2))):
        y, x = max(top - halo, 0), max(left - halo, 0)
        block = np.s_[y : top + 320 + halo, x : left + 320 + halo]
        core = np.s_[top - y : top - y + 320, left - x : left - x + 320]
        parts.append(predictor.predict(rgb[:, *block], valid[block], core).blooms.shifted(left, top))
    whole, pieced = predictor.predict(rgb, valid).blooms, Blooms.joined(parts)
    assert len(whole) == len(pieced) == len(on_seams)
    distances, _ = KDTree(np.c_[whole.columns, whole.rows]).query(np.c_[pieced.columns, pieced.rows])
    assert distances.max() < 0.01


@pytest.mark.parametrize("shape", [(1, 1), (3, 90), (61, 45)])
def test_blooms_lie_inside_a_picture_of_any_size(model, shape):
    rgb, valid = bed([("pink", shape[1] - 1, shape[0] - 1, 13)], 100).pixels
    part = np.s_[: shape[0], : shape[1]]
    found = model.predictor.predict(rgb[:, *part], valid[part]).blooms
    assert len(found) <= 1 and (found.rows < shape[0]).all() and (found.columns < shape[1]).all()
    assert not len(model.predictor.predict(rgb, ~valid).blooms)


def test_a_flat_topped_peak_is_one_bloom():
    heat = np.zeros((20, 20), np.float32)
    heat[8:12, 8:12] = 0.5
    counter = BloomCounter((1,), (20.0,), (0.2,))
    (found,) = counter.count(heat, np.ones((1, 20, 20), np.float32), heat >= 0, np.s_[0:80, 0:80]).columns
    assert found == pytest.approx(40, abs=2)


def counted_tile(heats, marked, picture=None):
    """Peaks in a row, 100 px apart, of which the first are on marks."""
    heats = np.array(heats)
    blooms = Blooms(
        np.ones(len(heats), np.uint8), 100.0 * np.arange(len(heats)), 0 * heats, heats / (1 + heats)
    )
    none = np.zeros(marked)
    marks = Marks(np.ones(marked, np.uint8), 100.0 * np.arange(marked), none, none, none, none, none)
    return CountedTile(blooms, marks, picture, 1.0)


@pytest.mark.parametrize("marked", [60, 150, 300])
def test_the_threshold_counts_as_many_as_were_marked(marked):
    heats = np.geomspace(0.9, 0.03, 400)
    counter = calibrate_counter(BloomCounter.uncalibrated({1: 20}), [counted_tile(heats, marked)])
    assert np.sum(heats > counter.thresholds[0]) == pytest.approx(marked, abs=3)


def test_count_errors_of_two_pictures_do_not_cancel():
    tiles = [counted_tile([0.5] * 12, 10, "first"), counted_tile([0.5] * 7, 10, "second")]
    ((_, score),) = count_scores([*tiles, replace(tiles[1], weight=0)], ("ground", "pink"), [1])
    assert (score.labelled, score.counted, score.error) == (20, 19, 0.25)
    assert (score.precision, score.recall) == (17 / 19, 17 / 20)


def test_cropped_plants_can_join_clicked_blooms(tmp_path):
    (crops := tmp_path / "crops/shrub").mkdir(parents=True)
    for seed, name in enumerate("abc"):
        scene = bed(scattered({"pink": 13}, 200, seed=seed), 200, seed)
        scene.save(tmp_path / "clicks" / name, scene.points())
        Image.fromarray(bed([], 60, seed, stands=[(0, 0, 60)]).rgb).save(crops / f"{name}.png")
    labels = forage.read_labels([tmp_path / "clicks", crops.parent], unlabelled="ground")
    model, _ = fit_model(prepare(labels, 300), WindowLearner(Settings(effort=0.02)), 0, 1)
    assert [(name, count.labelled) for name, count in model.validation.counts] == [("pink", 3 * 9)]
