import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
from PIL import Image

import forage
from forage.dataset.prepare import prepare
from forage.errors import LabelError
from forage.metrics import Confusion
from forage.models.window.fit import Settings
from forage.models.window.learner import WindowLearner
from forage.synthetic.shrubs import bloom_scene
from forage.training.cross_validation import fit_model
from tests.training.plots import CLASSES, COLOURS, ground_of, labels_of, plot

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
QUICK = WindowLearner(Settings(effort=0.05))


def scores(model, rgb, truth, classes=CLASSES):
    mapped = model.predictor.predict(rgb, np.ones(truth.shape, bool)).species
    return Confusion.from_codes(classes, truth, mapped)


def kinds(model):
    return {(finding.kind, finding.species) for finding in model.findings}


def test_the_held_out_score_foretells_another_meadow(meadow_model, meadow_map, other_meadow):
    found = forage.compare(meadow_map, other_meadow.labels, None)
    assert found.mean_iou > 0.7
    assert meadow_model.validation.mean_iou < found.mean_iou + 0.05
    assert meadow_model.gsd_m == pytest.approx(meadow_map.grid.gsd_m)


def test_species_that_differ_only_in_small_blooms():
    scene, other = bloom_scene(0, 1100), bloom_scene(1, 800)
    model = forage.train(scene.truth, None, image=scene.rgb, class_names=scene.classes)
    for exposure in (1, 0.7, 1.3):
        lit = np.clip(other.rgb * float(exposure), 0, 255).astype(np.uint8)
        assert (
            min(score.iou for score in scores(model, lit, other.truth, other.classes).species.values()) > 0.7
        )


def test_a_seed_fixes_the_model_whatever_the_threads(tmp_path):
    ground = ground_of([labels_of(tmp_path, name, *plot(seed, 200, 200)) for seed, name in enumerate("ab")])
    first, again, other = (
        fit_model(ground, QUICK, seed, threads)[0] for seed, threads in [(0, 1), (0, 3), (1, 2)]
    )
    assert first.validation
    assert first.digest == again.digest
    assert first.predictor.refinement != other.predictor.refinement


def test_one_species_in_one_small_picture_at_another_stride(cli, tmp_path):
    rgb, codes = plot(0, 200, 300, species=1)
    Image.fromarray(rgb.transpose(1, 2, 0)).save(tmp_path / "plot.png")
    corners = [
        np.argwhere(codes[y : y + 100, x : x + 100]) + np.array([y, x])
        for y in (0, 100)
        for x in (0, 100, 200)
    ]
    outlines = [shapely.box(*each[0, ::-1], *each[-1, ::-1]).exterior for each in corners]
    shapes = [{"label": "pink", "points": list(outline.coords)} for outline in outlines]
    (tmp_path / "plot.json").write_text(json.dumps({"imagePath": "plot.png", "shapes": shapes}))

    run = cli("train", tmp_path, "-o", tmp_path / "m.forage", "--window-px", 75, "--stride-px", 15)
    assert run.code == 0
    assert ["pink", "9,600", "6", "1"] in [line.split() for line in run.out.splitlines()]
    model = forage.load_model(tmp_path / "m.forage")
    assert kinds(model) == {("not_validated", None), ("too_few_plants", "pink")}
    assert scores(model, *plot(1, species=1), CLASSES[:2]).mean_iou > 0.85

    before = model.path.read_bytes()
    run = cli("train", tmp_path, "-o", model.path)
    assert (run.code, "--overwrite" in run.err, model.path.read_bytes()) == (1, True, before)


def test_sparse_outlines_give_unbiased_areas(tmp_path):
    pictures = []
    for seed, name in enumerate("abc"):
        rgb, codes = plot(seed)
        codes[300:] = 0
        rgb[:, 300:] = np.clip(
            COLOURS[0, :, None, None] + np.random.default_rng(seed).normal(0, 15, (3, 100, 400)), 1, 254
        )
        codes[:340][codes[:340] == 0] = 255
        pictures.append(labels_of(tmp_path, name, rgb, codes, unlabelled="ignore"))
    found = scores(fit_model(ground_of(pictures), QUICK, 0, 2)[0], *plot(7)).flower
    assert (found.tp + found.fp) / (found.tp + found.fn) == pytest.approx(1, abs=0.1)


def test_labels_of_other_pictures_are_no_better_than_the_baseline(tmp_path):
    bare = [plot(seed, species=1) for seed in range(3)]
    noise = [
        np.random.default_rng(seed).integers(60, 140, rgb.shape, dtype=np.uint8)
        for seed, (rgb, _) in enumerate(bare)
    ]
    pictures = [
        labels_of(tmp_path, name, rgb, codes)
        for name, rgb, (_, codes) in zip("abc", noise, bare, strict=True)
    ]
    assert ("no_better_than_baseline", None) in kinds(fit_model(ground_of(pictures), QUICK, 0, 2)[0])


def test_a_species_of_one_picture_is_still_mapped_and_named_as_unvalidated(tmp_path):
    pictures = []
    for seed, name in enumerate("abc"):
        rgb, codes = plot(seed, species=1 if seed else 2)
        pictures.append(labels_of(tmp_path, name, rgb, codes))
    pictures = [replace(each, pictures=(replace(each[0], classes=CLASSES),)) for each in pictures]
    model = fit_model(ground_of(pictures), QUICK, 0, 2)[0]
    assert kinds(model) == {
        ("too_few_plants", "yellow"),
        ("never_predicted", "yellow"),
        ("nothing_complete", None),
    }
    assert scores(model, *plot(7)).species["yellow"].iou > 0.8


def crops(folder, colours, sizes):
    rng = np.random.default_rng(0)
    for name, colour, size in zip(CLASSES, colours, sizes, strict=True):
        (folder / name).mkdir()
        for number in range(9):
            pixels = np.clip(colour + rng.normal(0, 15, (size + number, size, 3)), 1, 254)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return fit_model(prepare(forage.read_labels(folder), QUICK.context_px), QUICK, 0, 2)[0]


def test_crops_teach_a_model_that_maps_whole_pictures(tmp_path):
    assert scores(crops(tmp_path, COLOURS, (150, 40, 90)), *plot(7)).mean_iou > 0.7


def test_a_crops_size_does_not_give_its_species_away(tmp_path):
    confusion = np.array(crops(tmp_path, COLOURS[[0, 1, 1]], (100, 36, 200)).validation.confusion)[1:, 1:]
    assert np.mean(confusion.diagonal() / confusion.sum(axis=1)) < 0.65


@pytest.mark.parametrize(("kept", "message"), [(0, "no flower|no species"), (1, "no ground")])
def test_labels_need_both_flowers_and_ground(tmp_path, kept, message):
    rgb, codes = plot(0, species=1)
    with pytest.raises(LabelError, match=message):
        forage.train(
            np.where(codes == kept, kept, -1),
            tmp_path / "m",
            image=rgb,
            class_names=CLASSES,
            unlabelled="ignore",
        )
    assert not list(tmp_path.iterdir())


def test_an_output_that_cant_be_written_is_refused_before_the_work(cli, tmp_path):
    (tmp_path / "notes").touch()
    run = cli("train", tmp_path / "no such labels", "-o", tmp_path / "notes/model.forage")
    assert run.code == 1 and "notes is not a folder" in run.err
