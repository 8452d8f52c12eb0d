"""A third kind of model, defined here alone, goes through every command."""

import json
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

import forage
from benchmarks import planting
from forage.classes import NO_DATA
from forage.dataset.prepare import prepare
from forage.models.base import Learner, Prediction, Predictor, bounded
from forage.training.cross_validation import fit_model
from tests.diagnostics.plots import write_labels, write_plots

CELL_PX = 8


@dataclass(frozen=True)
class NearestColour(Predictor):
    """Gives each pixel the class whose mean colour is nearest."""

    kind = "nearest colour"
    stride_px = alignment_px = CELL_PX
    halo_px = 0
    context_px = 2 * CELL_PX

    colours: np.ndarray

    @property
    def class_count(self):
        return len(self.colours)

    def predict(self, rgb, valid, core=None):
        core = bounded(core, valid.shape)
        distances = np.linalg.norm(rgb[:, *core] - self.colours[..., None, None], axis=1)
        codes = distances.argmin(axis=0)
        layers = {
            "probability": np.array([per_cell(codes == code) for code in range(self.class_count)]),
            "unfamiliarity": per_cell(distances.min(axis=0) / 100)[None],
        }
        return Prediction(np.where(valid[core], codes, NO_DATA).astype(np.uint8), layers)

    def learner(self):
        return MeanColours()

    def state(self):
        return {"colours": self.colours}

    @classmethod
    def from_state(cls, state):
        return cls(state.get("colours", np.float32))


class MeanColours(Learner):
    context_px = NearestColour.context_px

    def fit(self, fold, classes, rng):
        rgb = np.concatenate([tile.rgb.reshape(-1, 3) for tile in fold.training])
        codes = np.concatenate([tile.codes.ravel() for tile in fold.training])
        return np.float32([rgb[codes == code].mean(axis=0) for code in range(len(classes))])

    def calibrate(self, fitted, others, dataset):
        return NearestColour(fitted)


def per_cell(plane):
    whole = np.pad(np.float32(plane), [(0, -side % CELL_PX) for side in plane.shape], "edge")
    return cv2.resize(whole, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The saved model's path, and its labels."""
    folder = tmp_path_factory.mktemp("kinds")
    write_plots(folder / "labels", 12, seed=0)
    labels = forage.read_labels(folder / "labels")
    model, _ = fit_model(prepare(labels, MeanColours.context_px), MeanColours(), seed=0, threads=1)
    return model.save(folder / "toy.forage").path, labels


@pytest.fixture
def plots(tmp_path):
    """Each new picture's discs."""
    return write_plots(tmp_path / "new", 2, seed=1)


def test_it_is_cross_validated_saved_and_loaded(trained):
    model = forage.load_model(trained[0])
    assert (model.to_dict()["kind"], model.classes) == ("nearest colour", ("ground", "flax", "poppy"))
    assert len(model.validation.fold_mean_iou) == 3
    assert model.validation.mean_iou > 0.8
    assert model.predictor.colours.argmax(axis=1).tolist() == [0, 2, 0]


def test_its_maps_find_the_plants(trained, plots, tmp_path):
    maps = forage.map(list(plots), trained[0], tmp_path / "maps")
    assert forage.compare(maps, tmp_path / "new", None).mean_iou > 0.8


def test_it_drafts_chips(trained, plots, tmp_path):
    picture, discs = list(plots.items())[1]
    (chip,) = forage.chips(picture, trained[0], tmp_path / "chips", count=1, size_px=240).chips
    shapes = json.loads(chip.path.with_suffix(".json").read_text())["shapes"]
    assert sorted(shape["label"] for shape in shapes) == sorted(disc.species for disc in discs)


def test_an_audit_refits_its_own_kind_on_its_own_labels(trained):
    path, labels = trained
    document = forage.audit(labels, path, None).to_dict()
    assert (document["judged"], document["not_applicable"]) == ("folds", ["importance"])
    assert document["validation"]["mean_iou"] == forage.load_model(path).validation.mean_iou
    assert min(document["learning_curve"]["mean_iou"]) > 0.8


def test_an_audit_of_new_labels_finds_the_plant_that_was_left_out(trained, plots, tmp_path):
    picture, (*drawn, left_out) = list(plots.items())[1]
    write_labels(picture, drawn)
    audit = forage.audit(tmp_path / "new", trained[0], tmp_path / "audit")
    (suspect,) = audit.suspects
    assert (suspect.kind, suspect.looks_like) == ("missing label", left_out.species)
    assert (suspect.column, suspect.row) == pytest.approx((left_out.x, left_out.y), abs=2)
    assert (tmp_path / "audit/report.html").is_file()


def test_it_is_explained_as_a_black_box(trained, plots):
    picture, (disc, *_) = list(plots.items())[1]
    found = forage.explain(picture, (disc.x, disc.y), trained[0], None)
    assert (found.mapped_as, found.decided_by, found.contributions) == (disc.species, "nearest colour", {})
    assert found.evidence_on_plant > 0.9


def test_a_flight_in_other_light_is_named_when_it_fails_unseen(trained, tmp_path):
    write_plots(tmp_path, 2, seed=5)
    august = forage.read_labels(tmp_path)
    dusk = planting.darkened(august, "poppy", factor=0.3)
    pictures = (*trained[1][:4], *(replace(each, date="2024-08-01") for each in dusk))
    dataset = prepare(replace(august, pictures=pictures), MeanColours.context_px, group="flight")
    model, _ = fit_model(dataset, MeanColours(), seed=0, threads=1)
    messages = {finding.kind: finding.message for finding in model.findings}
    assert "overfitting" not in messages
    assert "2024-08-01" in messages["new_flight"]
