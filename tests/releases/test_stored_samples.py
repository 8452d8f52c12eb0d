"""Check samples that a release stored must open, whole, for ever: their answers took someone hours.

Each was drawn from that release's stored map, and has generated answers. Its pictures aren't kept.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import forage
from forage.estimation.checks import open_checks


@pytest.fixture
def release(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "release")


def assert_same_but_limits(stored, now):
    """Format 1's intervals were wider than 95% needs. Today's must lie within them, or nearly."""
    for key, value in stored.items():
        if value is not None and "low" in key:
            assert now[key] >= value - 0.02 * value - 0.005
        elif value is not None and "high" in key:
            assert now[key] <= value + 0.02 * value + 0.005
        else:
            assert now[key] == pytest.approx(value)


def test_a_sample_gives_the_estimate_that_it_gave(release):
    stored = json.loads((release / "sample/estimate.json").read_bytes())
    table = pd.read_csv(release / "sample/checks.estimate.csv")

    now = forage.estimate(release / "sample/checks.csv").to_dict()

    assert [now[key] for key in ("map", "points", "unsure")] == ["meadow", 119, 1]
    assert_same_but_limits(stored["overall_accuracy"], now["overall_accuracy"])
    for name, figures in stored["classes"].items():
        assert_same_but_limits(figures, now["classes"][name])
    written = pd.read_csv(release / "sample/checks.estimate.csv")
    assert list(written.columns[: len(table.columns)]) == list(table.columns)
    assert list(written["area_m2"]) == list(table["area_m2"])


def test_points_can_be_added_to_a_sample(release):
    answers = list(pd.read_csv(release / "sample/checks.csv")["species"])

    more = forage.sample(release / "windows", release / "sample", points=130, rule="petals")

    checks = open_checks(more.folder).checks()
    assert [each.answer for each in checks] == answers + [None] * 10
    assert all(each.picture for each in checks)
    assert sum(each.weight for each in more.design.points) == pytest.approx(400 * 300)


def test_a_sample_adjusts_the_summary_of_its_map(release):
    stored = pd.read_csv(release / "sample/checks.estimate.csv", index_col="species")
    table = forage.summarize(release / "windows", None, estimates=release / "sample/checks.csv").maps
    assert list(table["area_m2"]) == pytest.approx(list(stored["area_m2"][table["species"]]))


def test_a_sample_of_points_and_squares_gives_the_estimate_that_it_gave(tmp_path):
    sample = shutil.copytree(Path(__file__).with_name("format-2"), tmp_path / "release") / "sample"
    stored = pd.read_csv(sample / "checks.estimate.csv")
    assert stored["count"].max() > 0
    forage.estimate(sample)
    pd.testing.assert_frame_equal(pd.read_csv(sample / "checks.estimate.csv")[stored.columns], stored)
