"""Check samples that a release stored must open, whole, for ever: their answers took someone hours.

Each was drawn from that release's stored map, and has generated answers. Its pictures aren't kept.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import forage


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "release")


def test_a_sample_gives_the_estimate_that_it_gave(release):
    stored = json.loads((release / "sample/estimate.json").read_bytes())
    table = pd.read_csv(release / "sample/checks.estimate.csv")

    now = forage.estimate(release / "sample/checks.csv").to_dict()

    assert [now[key] for key in ("map", "points", "unsure")] == ["meadow", 119, 1]
    assert now["overall_accuracy"] == pytest.approx(stored["overall_accuracy"])
    for name, figures in stored["classes"].items():
        assert {key: now["classes"][name][key] for key in figures} == pytest.approx(figures)
    pd.testing.assert_frame_equal(pd.read_csv(release / "sample/checks.estimate.csv")[table.columns], table)


def test_a_sample_adjusts_the_summary_of_its_map(release):
    stored = pd.read_csv(release / "sample/checks.estimate.csv", index_col="species")
    table = forage.summarize(release / "windows", None, estimates=release / "sample/checks.csv").maps
    assert list(table["area_m2"]) == pytest.approx(list(stored["area_m2"][table["species"]]))
