import json
import shlex
import shutil
from pathlib import Path

import pytest

from forage import compare, read_labels

EXAMPLES = Path(__file__).resolve().parents[2] / "data"


def test_the_demo_trains_maps_and_compares_and_the_example_sheets_fit_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("forage.synthetic.demo._LABELLED_PX", (1300, 1000))
    run = cli("demo", "--json")
    assert run.code == 0, run.err
    document = json.loads(run.out)
    scores = document["comparison"]
    assert "synthetic" in document["note"]
    assert scores["trained_on"] is None
    assert list(scores["classes"]) == ["clarkia", "goldenrod", "lupine", "poppy", "yarrow"]
    assert min(species["iou"] for name, species in scores["classes"].items() if name != "poppy") > 0.7
    poppies = scores["counts"]["poppy"]
    assert poppies["f1"] > 0.85 and document["map"]["classes"]["poppy"]["count"] == pytest.approx(
        104, rel=0.15
    )
    assert Path("forage-demo/maps/meadow.preview.png").is_file()

    # The commands that it prints do what it did.
    again = cli(*shlex.split(document["commands"][-1])[1:], "--json", "--no-overlays")
    assert json.loads(again.out)["classes"] == scores["classes"]

    shutil.copytree(EXAMPLES, "data")
    assert read_labels("data/flights.csv")[0].site == "west plot"
    marked, transects = (
        compare("forage-demo/maps", f"data/{sheet}.csv", None, species="data/species.csv").to_dict()
        for sheet in ("marked_plants", "transects")
    )
    assert sum(species["found"] for species in marked["marks"].values()) >= 10
    assert transects["flower"]["false_alarm_rate"] < 0.02
    assert sum(species["seen_and_mapped"] for species in transects["presence"].values()) >= 8


def test_the_demo_leaves_a_folder_of_other_things_alone(cli, tmp_path):
    model = tmp_path / "model.forage"
    model.write_text("a week of labelling")
    run = cli("demo", tmp_path)
    assert (run.code, list(tmp_path.iterdir()), model.read_text()) == (1, [model], "a week of labelling")
    assert "new or empty folder" in run.err
