"""Results that outlive their inputs."""

import errno
import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import rasterio

import forage
from forage.mapping.species_map import find_maps
from forage.outputs import ResultFolder
from tests.mapping.rules import ColourRule, colour_model

SMALL = (120, 160)
RETRAINED = colour_model(ColourRule(halo_px=20))
DERIVED = ["ortho.patches.gpkg", "ortho.sample/checks.csv", "ortho.view.html", "ortho.x0_y9.view.html"]


def make_results(species_map):
    for name in DERIVED:
        (species_map.files.folder / name).parent.mkdir(exist_ok=True)
        (species_map.files.folder / name).write_text("made from the map")
    summary = ResultFolder(
        species_map.files.folder.with_name("summary"), "summary.json", {"maps": [species_map.path]}
    )
    with summary.writing([], {}):
        pass


def set_aside():
    return sorted(
        path.as_posix().split("/", 3)[3] for path in Path("maps/_outdated").rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("change", [{"model": RETRAINED}, {"date": "2026-06-02"}, {"bands": "2,1,3"}])
def test_results_of_an_earlier_map_dont_look_current(mosaic, model, caplog, change):
    make_results(forage.map(mosaic(size=SMALL), model, site="Hill", date="2026-06-01"))
    again = forage.map("ortho.tif", **{"model": model, "overwrite": True, **change})
    assert (again.site, again.date) == ("Hill", change.get("date", "2026-06-01"))
    assert set_aside() == DERIVED and not again.files.derived()[0].exists()
    assert "ortho.patches.gpkg" in caplog.text and "summary is out of date" in caplog.text
    assert "ortho.species.tif was replaced" in Path("summary/summary.OUTDATED.txt").read_text()
    make_results(again)
    assert not Path("summary/summary.OUTDATED.txt").exists()


def test_a_copy_that_loses_the_files_times_keeps_its_results(mosaic, model, caplog):
    make_results(forage.map(mosaic("study/ortho.tif", size=SMALL), model, "study/maps", site="Hill"))
    shutil.copytree("study", "copy", copy_function=shutil.copyfile)
    again = forage.map("copy/ortho.tif", model, "copy/maps")
    assert (again.path, again.site) == (Path("copy/maps/ortho.species.tif"), "Hill")
    assert Path("copy/maps", DERIVED[0]).exists() and "WARNING" not in caplog.text


@pytest.mark.parametrize("renamed", ["hill_june.tif", "archive/hill.tiff"])
def test_a_renamed_mosaic_has_one_map_and_keeps_its_flight(mosaic, model, renamed):
    first, other = mosaic("june/ortho.tif", size=SMALL), mosaic("july/ortho.tif", 1, SMALL)
    forage.map([first, other], model, site="Hill", date="2026-06-01")
    Path(renamed).parent.mkdir(exist_ok=True)
    again = forage.map(first.rename(renamed), RETRAINED)
    assert (again.site, again.date) == ("Hill", "2026-06-01")
    assert {found.path for found in find_maps("maps")} == {again.path, Path("maps/july/ortho.species.tif")}
    assert forage.open_map("maps/june/_outdated/ortho-1").model_digest == model.digest


def test_a_copy_of_a_mosaic_leaves_the_originals_map(mosaic, model):
    first = forage.map(mosaic(size=SMALL), model)
    forage.map(shutil.copy("ortho.tif", "copy.tif"), model)
    assert first.path.exists()


def test_a_new_export_keeps_the_flight_when_told_to_replace_the_map(mosaic, model, caplog):
    forage.map(mosaic(size=SMALL), model, site="Hill", date="2026-06-01")
    again = forage.map(mosaic(seed=1, size=SMALL), model, overwrite=True)
    assert (again.site, again.date) == ("Hill", "2026-06-01") and "keeps Hill and 2026-06-01" in caplog.text


def test_corrections_made_in_a_gis_survive_a_remap(mosaic, model):
    first = forage.map(mosaic(size=SMALL), model)
    with rasterio.open(first.path, "r+") as dataset:
        dataset.write(dataset.read() * 0)
    assert forage.map("ortho.tif", RETRAINED).areas["pink"]["pixels"] > 0
    assert forage.open_map("maps/_outdated/ortho-1").areas["pink"]["pixels"] == 0
    assert json.loads(first.files.summary.read_text())["model"]["sha256"] == RETRAINED.digest


def test_mosaics_that_take_each_others_names_keep_their_flights(mosaic, model):
    forage.map(mosaic("a.tif", size=SMALL), model, date="2026-05-01")
    forage.map(mosaic("b.tif", 1, SMALL), model, date="2026-06-01")
    forage.map([Path("a.tif").rename("c.tif"), Path("b.tif").rename("a.tif")], model, threads=1)
    assert {found.name: found.date for found in find_maps("maps")} == {"c": "2026-05-01", "a": "2026-06-01"}


def test_maps_that_move_without_their_mosaics_stay_up_to_date(mosaic, model):
    forage.map(mosaic(size=SMALL), model)
    moved = shutil.move("maps", "results/2026/maps")
    assert forage.map(["ortho.tif"], model, moved).outcomes[0].status == "up to date"


@pytest.mark.parametrize("is_retrained", [False, True])
def test_deleting_a_raster_to_map_again_is_a_remap_like_any_other(mosaic, model, is_retrained):
    make_results(forage.map(mosaic(size=SMALL), model, site="Hill", date="2026-06-01"))
    Path("maps/ortho.species.tif").unlink()
    again = forage.map("ortho.tif", RETRAINED if is_retrained else model)
    assert (again.site, again.date) == ("Hill", "2026-06-01")
    assert set_aside() == (DERIVED if is_retrained else [])


def test_a_shared_disk_that_cant_sync_and_keeps_deleted_flights(mosaic, model, monkeypatch):
    monkeypatch.setattr("os.fsync", Mock(side_effect=OSError(errno.EINVAL, "Invalid argument")))
    Path("disk/#recycle").mkdir(parents=True)
    shutil.copy(mosaic(size=SMALL), "disk/june.tif")
    shutil.copy("ortho.tif", "disk/#recycle/deleted.tif")
    assert [found.path.name for found in forage.map("disk", model)] == ["june.species.tif"]
