"""Audits and explanations of a model that counts, against labels that are clicks."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import forage
from forage.dataset.prepare import prepare
from forage.models.window.learner import WindowLearner
from forage.training.cross_validation import fit_model
from tests.diagnostics.plots import BRIEF, PLACES, Disc, paint


def write_clicks(folder, count, seed, spoil=lambda number, discs: discs):
    """Nine small poppies a plot. Returns each plot's."""
    rng, plots = np.random.default_rng(seed), []
    folder.mkdir(exist_ok=True)
    for number in range(count):
        discs = [Disc("poppy", *place, 7) for place in (PLACES + rng.integers(-15, 15, (9, 2))).tolist()]
        Image.fromarray(paint(rng, discs)).save(folder / f"{number}.png")
        shapes = [
            {"label": name, "shape_type": "point", "points": [[x, y]]}
            for name, x, y, _ in spoil(number, discs)
        ]
        (folder / f"{number}.json").write_text(json.dumps({"shapes": shapes, "imagePath": f"{number}.png"}))
        plots.append(discs)
    return plots


@pytest.fixture(scope="module")
def counting_model(tmp_path_factory):
    write_clicks(folder := tmp_path_factory.mktemp("clicks"), 6, seed=0)
    learner = WindowLearner(BRIEF)
    return fit_model(prepare(forage.read_labels(folder), learner.context_px), learner, seed=0, threads=1)[0]


def test_marks_count_as_plants(counting_model):
    assert counting_model.labelled[1].plants == 54
    assert "too_few_plants" not in [finding.kind for finding in counting_model.findings]


def test_an_audit_scores_counts_and_finds_an_unmarked_bloom_and_a_mark_on_nothing(counting_model, tmp_path):
    def spoil(number, discs):
        return {0: discs[1:], 1: [*discs, Disc("poppy", 80, 80, 7)]}.get(number, discs)

    plots = write_clicks(tmp_path / "new", 4, seed=1, spoil=spoil)
    audit = forage.audit(tmp_path / "new", counting_model, tmp_path / "audit")
    found = {each.kind: (each.picture, each.shapes, each.column, each.row) for each in audit.suspects}
    assert len(audit.suspects) == 2
    assert found["missing label"] == ("0", (), *(pytest.approx(at, abs=3) for at in plots[0][0][1:3]))
    assert found["no plant there"] == ("1", (10,), pytest.approx(80, abs=1), pytest.approx(80, abs=1))

    document = audit.to_dict()
    maps = forage.map(tmp_path / "new", counting_model, tmp_path / "maps")
    assert (
        document["validation"]["counts"] == forage.compare(maps, tmp_path / "new", None).to_dict()["counts"]
    )
    assert audit.answer.sentence == (
        "This model can be used to count poppy: on labels that it had not seen, it missed 3% of the blooms, "
        "and 3% of those that it counted were false."
    )
    assert (document["curves"], "IoU" in audit.scores().columns) == ([], False)
    assert all(each["count_ratio"] is not None for each in document["exposure"])


def test_some_of_the_blooms_marked_cannot_vouch_for_a_count(counting_model, tmp_path):
    write_clicks(tmp_path, 4, seed=1, spoil=lambda number, discs: discs[:4])
    labels = forage.read_labels(tmp_path, unlabelled="ignore")
    drafted = replace(labels, pictures=tuple(replace(each, drafted=True) for each in labels))
    audit = forage.audit(drafted, counting_model, None)
    (use,) = audit.answer.species
    assert (use.use, use.false) == ("where it grows", None)
    assert "began as predictions" in audit.answer.sentence
    assert audit.answer.next_step.startswith("Label every flower")
    assert not audit.suspects


def test_an_explanation_names_the_counted_bloom(counting_model, tmp_path):
    _, x, y, _ = write_clicks(tmp_path, 1, seed=2)[0][4]
    found = forage.explain(tmp_path / "0.png", (x + 2, y), counting_model, None)
    assert (found.bloom["column"], found.bloom["row"]) == pytest.approx((x, y), abs=3)
    assert found.evidence_on_plant > 0.5
    assert "A bloom is counted at" in str(found)
