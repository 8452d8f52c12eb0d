"""Models and maps that a release stored must open, whole, for ever. Never remake the files of a release.

Each folder has the model of `forage demo`, a corner of the demo's generated meadow, and that release's map of
it. Its deep model is the same window model before a tiny network of fixed weights.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio

import forage
from forage.models.file import FORMAT

FOLDERS = sorted(Path(__file__).parent.glob("format-*"))
KINDS = ("windows", "deep")


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def within(stored, now):
    """Whether every stored value is still there. Later releases may add keys."""
    if isinstance(stored, dict):
        return all(key in now and within(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list):
        return len(stored) == len(now) and all(map(within, stored, now))
    return now == (pytest.approx(stored) if isinstance(stored, float) else stored)


def test_every_format_has_its_files():
    for number in range(1, FORMAT + 1):
        with zipfile.ZipFile(Path(__file__).with_name(f"format-{number}") / "windows.forage") as archive:
            assert json.loads(archive.read("model.json"))["format"] == number


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_says_all_that_it_said(release, kind, cli):
    stored = json.loads((release / f"{kind}.info.json").read_bytes())
    assert within(stored, json.loads(cli("info", release / f"{kind}.forage", "--json").out))
    assert forage.load_model(release / f"{kind}.forage").footprints[0].boxes


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_makes_the_map_that_it_made(release, kind):
    forage.map(release / "meadow.tif", release / f"{kind}.forage", release / "now")
    then, now = (read(release / folder / "meadow.species.tif") for folder in (kind, "now"))
    assert len(np.unique(then)) > 2
    assert np.mean(then != now) < 0.001  # Processors round differently.
    for layer in ("probability", "unfamiliarity"):
        then, now = (read(release / folder / f"meadow.{layer}.tif") for folder in (kind, "now"))
        np.testing.assert_allclose(now, then, atol=0.02)
    then, now = (forage.open_map(release / folder) for folder in (kind, "now"))
    assert now.counted == then.counted
    if then.counted:
        assert now.blooms().codes.tolist() == then.blooms().codes.tolist() != []
        np.testing.assert_allclose(now.blooms().columns, then.blooms().columns, atol=0.5)
        np.testing.assert_allclose(now.blooms().rows, then.blooms().rows, atol=0.5)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_saved_again_is_the_same_model_in_the_present_format(release, kind):
    stored = forage.load_model(release / f"{kind}.forage")
    again = forage.load_model(stored.save(release / "again.forage").path)
    of_the_file = {"path": None, "sha256": None, "format": None}
    assert again.format == FORMAT
    assert again.to_dict() | of_the_file == stored.to_dict() | of_the_file
    np.testing.assert_equal(again.predictor.state(), stored.predictor.state())


def test_a_map_opens_with_its_layers_and_gives_its_areas(release):
    stored = forage.open_map(release / "windows/meadow.species.tif")
    model, summary = (
        forage.load_model(release / "windows.forage"),
        stored.path.with_name("meadow.summary.json"),
    )
    assert (stored.classes, stored.colours, stored.site) == (model.classes, model.colours, "demo")
    assert stored.false_alarm_rate == model.validation.false_alarm_rate
    assert stored.source.samefile(release / "meadow.tif")
    assert len(stored.probability.read()) == len(model.classes)
    areas = json.loads(summary.read_bytes())["classes"]
    summary.unlink()
    assert within(areas, forage.open_map(stored.path).areas)
