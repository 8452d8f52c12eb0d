import csv
import json
import shutil
from dataclasses import replace

import geopandas
import numpy as np
import pytest
import shapely
from PIL import Image

import forage
from benchmarks import planting
from forage.diagnostics import findings as evidence
from forage.diagnostics.label_errors import read_suspects
from forage.diagnostics.measurements import learning_curve
from forage.errors import LabelError
from forage.geo.grid import centre_of
from forage.models.validation import Finding
from forage.models.window.learner import WindowLearner
from tests.diagnostics.plots import BRIEF, Disc, write_labels, write_plots

HOSTILE = "=<img src=x onerror=alert(1)>$a^$"
SWAPPED = {"poppy": "flax", "flax": "poppy"}


@pytest.fixture
def without_slow_tests(monkeypatch):
    """For tests that read neither the shortcuts nor the features' importance."""
    monkeypatch.setattr(evidence, "find_shortcuts", lambda *_: [])
    monkeypatch.setattr(evidence, "permutation_importance", lambda *_: [])


def curve_of_one_fold(maps, *options):
    return learning_curve(replace(maps, held_out=maps.held_out[:1]), *options)


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    """The audit of plots with a tenth of the plants misnamed, one left out and one drawn on bare soil."""
    folder = tmp_path_factory.mktemp("spoilt")
    plots, faults = write_plots(folder / "labels", 24, seed=3), {}
    for number, (picture, discs) in enumerate(plots.items()):
        if number % 4 < 2:
            discs[1] = discs[1]._replace(species=SWAPPED[discs[1].species])
            faults["wrong species", picture.stem, (2,)] = discs[1]
        elif number == 2:
            faults["missing label", picture.stem, ()] = discs.pop()
        elif number == 3:
            discs.append(Disc("poppy", 80, 80, 14))
            faults["no plant there", picture.stem, (6,)] = discs[-1]
        write_labels(
            picture, [each._replace(species=each.species.replace("poppy", HOSTILE)) for each in discs]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("forage.diagnostics.audit.WindowLearner", lambda: WindowLearner(BRIEF))
        patch.setattr(evidence, "learning_curve", curve_of_one_fold)
        return forage.audit(folder / "labels", output=folder / "audit", threads=1), faults


def test_the_top_suspects_are_the_planted_faults_each_with_its_file_shape_and_place(spoilt):
    audit, faults = spoilt
    top = {(each.kind, each.picture, each.shapes): each for each in audit.suspects[: len(faults)]}
    assert top.keys() == faults.keys()
    for key, suspect in top.items():
        assert suspect.file.endswith(f"{suspect.picture}.json")
        assert np.hypot(suspect.column - faults[key].x, suspect.row - faults[key].y) < 4


def test_the_sheet_and_the_layer_hold_every_suspect(spoilt):
    audit, _ = spoilt
    with (audit.folder / "suspects.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["picture"] for row in rows] == [each.picture for each in audit.suspects]
    assert {row["labelled"] for row in rows} == {"flax", "ground", f"'{HOSTILE}"}
    layer = geopandas.read_file(audit.folder / "suspects.gpkg")
    assert layer["rank"].tolist() == list(range(1, len(rows) + 1))
    assert layer.is_valid.all()
    assert shapely.contains_xy(layer.geometry, layer["column"] + 0.5, -layer["row"] - 0.5).all()


def test_suspects_are_read_back_after_the_project_has_moved(spoilt, tmp_path):
    audit, _ = spoilt
    shutil.copytree(audit.folder.parent, tmp_path / "moved")
    saved = read_suspects(tmp_path / "moved/audit")
    assert [each.message for each in saved] == [each.message for each in audit.suspects]
    first = audit.suspects[0]
    assert saved[0].file.resolve() == tmp_path / f"moved/labels/{first.picture}.json"
    assert centre_of(saved[0].window) == pytest.approx((first.column, first.row), abs=3)


def test_the_report_opens_offline_with_verdicts_first_and_names_as_text(spoilt, browser):
    audit, _ = spoilt
    page = browser(audit.folder / "report.html")
    assert page.locator("section").first.locator("li").count() == len(audit.verdicts)
    assert HOSTILE in page.inner_text("#scores > table")
    assert "plot23" in page.inner_text("#scores .words")
    pictures = {
        section: page.locator(f"#{section} img").count() for section in ("scores", "importance", "learning")
    }
    assert pictures == {"scores": 3, "importance": 2, "learning": 1}
    assert page.inner_text("#verdicts p").startswith("A model trained on these labels")
    assert "AUC" not in page.inner_text("main") and "IoU" not in page.inner_text("#verdicts")
    assert page.locator("#suspects .plain").count() == page.locator("#suspects .outlined").count()
    assert page.locator("#suspects .plain").count() == len(audit.suspects)
    assert page.locator("#suspects article").first.locator(".example").count() >= 3
    assert page.locator("#suspects .plain").first.bounding_box()["width"] > 300
    assert page.locator("#mistakes img").count() >= 3
    assert page.evaluate("[...document.images].every(picture => picture.naturalWidth > 0)")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_json_leads_with_verdicts_and_has_a_learning_curve(spoilt):
    document = json.loads(json.dumps(spoilt[0].to_dict(), allow_nan=False))
    assert next(iter(document)) == "verdicts"
    assert document["judged"] == "folds"
    assert document["learning_curve"]["shares"] == [0.25, 0.5, 1]
    assert document["learning_curve"]["mean_iou"][-1] > 0.5


def test_a_model_is_judged_itself_on_new_ground_and_its_own_estimate_holds(model, new_plots, tmp_path):
    audit = forage.audit(new_plots, model, tmp_path / "audit")
    scores = audit.to_dict()
    compared = forage.compare(
        forage.map([each.picture for each in new_plots], model, tmp_path), new_plots, None
    )
    assert scores["judged"] == "model"
    assert scores["validation"]["mean_iou"] == pytest.approx(compared.mean_iou)
    assert model.validation.mean_iou == pytest.approx(compared.mean_iou, abs=0.05)
    assert scores["unfamiliar_share"] < 0.15
    assert not [verdict for verdict in audit.verdicts if verdict.level == "alarm"]
    assert not audit.suspects
    assert audit.answer.sentence.startswith("This model can be used to measure the cover of flax and poppy:")
    for use in audit.answer.species:
        score = compared.classes[use.species]
        assert (use.missed, use.false) == pytest.approx((1 - score.recall, 1 - score.precision))
    assert geopandas.read_file(audit.folder / "suspects.gpkg").empty


def test_other_imagery_is_called_unfamiliar(model, meadow, without_slow_tests):
    labels = forage.read_labels(meadow.labels)
    shapes = tuple(replace(shape, name="flax") for shape in labels[0].shapes)
    classes = ("ground", "flax")
    flax = replace(labels, classes=classes, pictures=(replace(labels[0], classes=classes, shapes=shapes),))
    audit = forage.audit(flax, model, None)
    assert audit.evidence.unfamiliar_share > 0.8
    assert "unfamiliar" in [verdict.kind for verdict in audit.verdicts]


@pytest.mark.parametrize("shuffle", [planting.with_labels_shuffled, planting.with_species_shuffled])
def test_shuffled_labels_are_no_better_than_the_baseline(model, new_plots, shuffle, without_slow_tests):
    audit = forage.audit(shuffle(new_plots, np.random.default_rng(0)), model, None)
    assert (audit.verdicts[0].level, audit.verdicts[0].kind) == ("alarm", "no_better_than_baseline")
    assert audit.answer.sentence.startswith("This model should not be used yet")
    assert "suspects_unreliable" in [verdict.kind for verdict in audit.verdicts]


def test_a_deep_model_is_judged_by_its_network_on_new_ground(deep_model, new_plots, without_slow_tests):
    audit = forage.audit(new_plots, deep_model, None)
    document = audit.to_dict()
    assert (document["judged"], document["not_applicable"]) == ("model", ["importance", "learning_curve"])
    assert document["importance"] is None
    assert "not_applicable" in [verdict.kind for verdict in audit.verdicts]
    # Its gate would have named the species rightly.
    assert document["validation"]["flower_iou"] > 0.5
    assert document["validation"]["mean_iou"] < 0.1
    assert f"Mean IoU {deep_model.validation.mean_iou:.3f} held out" in str(audit)


def test_on_its_own_ground_a_deep_model_gets_no_window_models_scores(
    deep_model, plots, fitted, tmp_path, monkeypatch
):
    monkeypatch.setattr("forage.diagnostics.held_out.fit_model", lambda *_: fitted)
    weak = replace(deep_model.validation.species[0], iou=0.123)
    stored = replace(deep_model.validation, species=(weak, deep_model.validation.species[1]))
    given = replace(deep_model, validation=stored, findings=(Finding("overfitting", "flax", "Overfitted."),))
    audit = forage.audit(plots, given, tmp_path)

    document = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert (document["judged"], audit.scores()) == ("labels", None)
    assert {key for key, value in document.items() if value is None} == set(document["not_applicable"])
    assert {"validation", "exposure", "curves", "species_auc"} <= set(document["not_applicable"])
    assert document["model"]["validation"]["species"][0]["iou"] == 0.123
    verdicts = {verdict.kind: verdict.message for verdict in audit.verdicts}
    assert verdicts["overfitting"] == "From its training: Overfitted."
    assert {"weak_species", "not_applicable", "no_background_shortcut"} <= verdicts.keys()
    assert not verdicts.keys() & {"tells_species_apart", "exposure_steady", "exposure_sensitive"}
    page = (tmp_path / "report.html").read_text()
    assert "0.123" in str(audit)
    assert "<td>0.12</td>" in page
    assert page.count("This doesn't apply") == 4
    assert "image/png" not in page


def test_a_suspect_lands_on_its_plant_in_a_finer_georeferenced_mosaic(
    cli, model, fine_mosaic, tmp_path, monkeypatch
):
    monkeypatch.setattr("forage.diagnostics.audit_report.audit_page", lambda _: "")
    run = cli("audit", fine_mosaic.with_suffix(".json"), "-m", model.path, "-o", tmp_path, "--json")
    (suspect,) = json.loads(run.out)["suspects"]
    assert (suspect["kind"], suspect["looks_like"]) == ("missing label", "flax")
    assert (suspect["column"], suspect["row"]) == pytest.approx((1500, 700), abs=5)
    layer = geopandas.read_file(tmp_path / "suspects.gpkg")
    plant = shapely.Point(500_015, 3_773_993).buffer(0.4)
    assert layer.crs == "EPSG:32611"
    assert layer.geometry[0].symmetric_difference(plant).area < 0.25 * plant.area

    again = cli("audit", fine_mosaic.with_suffix(".json"), "-m", model.path, "-o", tmp_path)
    assert again.code == 1
    assert "--overwrite" in again.err


def test_a_species_that_the_model_lacks_is_refused(model, tmp_path):
    (picture,) = write_plots(tmp_path, 1, seed=9)
    write_labels(picture, [Disc("FLAX", 50, 50, 10), Disc("vetch", 150, 50, 10)])
    with pytest.raises(LabelError, match="has vetch, but the model knows only flax, poppy"):
        forage.audit(tmp_path, model, tmp_path / "audit")
    assert not (tmp_path / "audit").exists()


def test_labels_that_cannot_be_held_out_are_refused(tmp_path):
    write_plots(tmp_path, 1, seed=9)
    with pytest.raises(LabelError, match="too close together"):
        forage.audit(tmp_path, output=None)


def test_a_misfiled_crop_is_named(model, tmp_path, without_slow_tests):
    plots = write_plots(tmp_path / "plots", 12, seed=5)
    for picture, discs in plots.items():
        for number, (species, x, y, _) in enumerate(discs):
            folder = tmp_path / "crops" / ("flax" if (picture.stem, number) == ("plot00", 0) else species)
            folder.mkdir(parents=True, exist_ok=True)
            Image.open(picture).crop((x - 16, y - 16, x + 16, y + 16)).save(
                folder / f"{picture.stem}-{number}.png"
            )
    audit = forage.audit(tmp_path / "crops", model, None)
    assert (audit.suspects[0].picture, audit.suspects[0].looks_like) == ("plot00-0", "poppy")
