import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import rasterio.shutil
from rasterio.windows import Window

import forage
from forage.errors import OutputError
from forage.mapping.batch import IncompleteBatch, find_inputs
from forage.mapping.species_map import find_maps
from tests.mapping.rules import ColourRule, colour_model
from tests.raster.scenes import ragged, scene

SMALL = (120, 160)
ODM = "odm_orthophoto/odm_orthophoto.tif"


def statuses(batch):
    return [outcome.status for outcome in batch.outcomes]


def sources_by_folder():
    """Each map's folder under maps/, with the picture that it was made from."""
    return {
        found.path.parent.relative_to("maps").as_posix(): found.source.relative_to(Path.cwd()).as_posix()
        for found in find_maps("maps")
    }


@pytest.mark.parametrize(
    "images", ["flights", "flights/*", "**/[ab].[tT]*", "list.txt", ["flights", "flights/a.tif"]]
)
def test_folders_patterns_and_lists(mosaic, model, images):
    mosaic("flights/a.tif", size=SMALL)
    mosaic("flights/b.TIF", seed=1)
    Path("flights/._a.tif").write_text("macOS metadata")
    Path("flights/notes.md").touch()
    Path("list.txt").write_text("\ufeffflights/a.tif\r\n\r\nflights\\b.TIF\r\n")
    for status in ("mapped", "up to date"):
        batch = forage.map(images, model, "flights")
        assert [found.name for found in batch] == ["a", "b"] and statuses(batch) == [status] * 2
    np.testing.assert_array_equal(batch[1].read(), ColourRule().predict(scene(seed=1), ragged()).species)


def test_a_folder_is_searched_at_every_depth_and_what_is_left_out_is_named(mosaic, caplog):
    flights = ["overview.tif", "june/a/b/ortho.tif", f"may/{ODM}", "july/whole.vrt"]
    others = [
        "may/odm_orthophoto/odm_orthophoto.original.tif",
        "may/images/DJI_1.tif",
        "may/odm_dem/dsm.tif",
        "july/tiles/1.tif",
        "chips/a_x0_y0.png",
        "scores/a.overlay.tif",
    ]
    for name in [*flights[:-1], *others, ".cache/a.tif", "maps/a.species.tif", "maps/a.patches.png"]:
        mosaic(f"study/{name}", size=(20, 20))
    rasterio.shutil.copy("study/july/tiles/1.tif", "study/july/whole.vrt", driver="VRT")
    Path("study/scores/a.comparison.json").write_text('{"files": ["a.overlay.tif"]}')
    Path("study/june/a/summary.json").write_text('{"files": 3}')  # another program's
    Path("study/june/loop").symlink_to("..")

    def found(images):
        return sorted(each.path.relative_to("study").as_posix() for each in find_inputs(images, None, None))

    assert found("study") == sorted(flights)
    assert all(
        name in caplog.text for name in ("original.tif", "images", "odm_dem", "1.tif", "chips", "scores")
    )
    assert found("study/may/odm_orthophoto/*.tif") == [f"may/{ODM}"]
    assert found(["study/chips", f"study/{others[0]}"]) == [others[4], others[0]]


def test_one_bad_file_doesnt_stop_the_rest(mosaic, forage_map, model):
    Path("a.tif").write_bytes(mosaic("b.tif").read_bytes()[:500_000])
    run = forage_map("a.tif", "b.tif", "c.tif", mosaic("d.tif", size=SMALL))
    assert run.code == 1
    assert [line.split()[1] for line in run.out.splitlines()] == [
        "status",
        "failed",
        "mapped",
        "failed",
        "mapped",
    ]
    heading, first, second = run.err.splitlines()[-3:]
    assert "2 of 4" in heading and "a.tif is damaged" in first and "c.tif doesn't exist" in second
    with pytest.raises(IncompleteBatch) as caught:
        forage.map(["a.tif", "b.tif"], model)
    assert statuses(caught.value.batch) == ["failed", "up to date"]


def edit_one_pixel(path):
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((1, 1), 7, np.uint8), 1, window=Window(80, 60, 1, 1))


@pytest.mark.parametrize(
    ("change", "options", "reason"),
    [
        (lambda: edit_one_pixel("a.tif"), {}, "the picture"),
        (lambda: os.utime("a.tif", (1e9, 1e9)), {}, "the picture"),
        (lambda: None, {"model": colour_model(ColourRule(halo_px=20))}, "the model"),
        (lambda: None, {"bands": (3, 2, 1)}, "a setting"),
        (lambda: None, {"site": "Quarry"}, "the site"),
        (Path("maps/a.summary.json").unlink, {}, "unfinished"),
        (lambda: Path("maps/a.summary.json").write_text('{"input": 3}'), {}, "unfinished"),
        (Path("maps/a.probability.tif").unlink, {}, "unfinished"),
        (lambda: Path("maps/a.summary.json").write_text("{"), {}, "unfinished"),
        (lambda: None, {"overwrite": True}, ""),
    ],
)
def test_a_change_is_noticed(mosaic, model, caplog, change, options, reason):
    caplog.set_level("INFO", "forage")
    paths = [mosaic("a.tif", size=SMALL)]
    forage.map(paths, model)
    assert statuses(forage.map(paths, model, threads=1)) == ["up to date"]
    change()
    Path("maps/a.species.tif.ovr").touch()
    assert statuses(forage.map(paths, **{"model": model, **options})) == ["mapped"]
    assert reason in caplog.text and not Path("maps/a.species.tif.ovr").exists()


def test_namesakes_in_one_batch(mosaic, model):
    names = [f"study/{flight}/{ODM}" for flight in ("hill/may", "hill/june", "marsh/may")]
    forage.map([mosaic(name, seed, SMALL) for seed, name in enumerate(names)], model)
    expected = dict(zip(("hill/may", "hill/june", "marsh/may"), names, strict=True))
    assert sources_by_folder() == expected
    assert statuses(forage.map(names[:2], model)) == ["up to date"] * 2
    assert statuses(forage.map(names[2:], model)) == ["up to date"]
    assert sources_by_folder() == expected


@pytest.mark.parametrize("overwrite", [False, True])
def test_namesakes_across_runs(mosaic, model, overwrite):
    names = [f"{flight}/{ODM}" for flight in ("may", "june", "july")]
    for name in names:
        forage.map(mosaic(name, size=SMALL), model, overwrite=overwrite)
    expected = dict(zip((".", "june", "july"), names, strict=True))
    assert sources_by_folder() == expected
    assert statuses(forage.map(".", model)) == ["up to date"] * 3
    assert sources_by_folder() == expected


def test_namesakes_in_one_folder(mosaic, model):
    forage.map([mosaic("a.tif", size=SMALL), mosaic("a.tiff", 1, SMALL)], model)
    assert sources_by_folder() == {"tif": "a.tif", "tiff": "a.tiff"}


def test_a_linked_picture_is_recognised(mosaic, model):
    Path("link.tif").symlink_to(mosaic("store/1234.tif", size=SMALL))
    assert [statuses(forage.map(["link.tif"], model)) for _ in range(2)] == [["mapped"], ["up to date"]]


def test_a_map_outlives_its_picture(mosaic, model):
    first = forage.map(mosaic(f"may/{ODM}", size=SMALL), model)
    first.source.unlink()
    assert forage.map(mosaic(f"june/{ODM}", 1, SMALL), model).path != first.path
    assert forage.map(mosaic(f"archive/{ODM}", size=SMALL), model).path == first.path


def test_another_flight_saved_over_the_first_doesnt_replace_its_map(mosaic, model):
    forage.map(mosaic(size=SMALL), model, date="2026-05-01")
    with pytest.raises(OutputError, match=r"another flight.*2026-05-01"):
        forage.map(mosaic(seed=1, size=SMALL), model, date="2026-06-01")
    assert forage.map("ortho.tif", model, date="2026-06-01", overwrite=True).date == "2026-06-01"


def test_a_file_that_forage_didnt_write_is_kept(mosaic, model):
    before = mosaic("maps/ortho.species.tif", size=SMALL).read_bytes()
    with pytest.raises(OutputError, match="--overwrite"):
        forage.map(mosaic(size=SMALL), model)
    assert Path("maps/ortho.species.tif").read_bytes() == before


def test_a_sheet_of_flights(mosaic, model, forage_map, monkeypatch):
    other = colour_model(ColourRule(halo_px=20))
    monkeypatch.setattr(
        "forage.mapping.map.load_model", lambda given: other if isinstance(given, Path) else model
    )
    for seed, name in enumerate(("study/a.tif", "study/b.tif")):
        mosaic(name, seed, SMALL)
    Path("study/flights.csv").write_text(
        "Mosaic;Site;Date;Model\na.tif;Quarry;2026-05-15;\nb.tif;Marsh;2026-06-20;marsh.forage\n"
    )
    maps = json.loads(forage_map("study/flights.csv", "--json").out)["maps"]
    assert [(each["site"], each["date"], each["model"]["sha256"]) for each in maps] == [
        ("Quarry", "2026-05-15", model.digest),
        ("Marsh", "2026-06-20", other.digest),
    ]
    assert forage_map("study/flights.csv", "--site", "Hill").code == 2
    assert forage_map("study/a.tif", "--date", "last May").code == 2
    table = pd.DataFrame({"mosaic": ["study/a.tif"], "site": ["Quarry"], "date": ["2026-05-15"]})
    assert statuses(forage.map(table, model)) == ["up to date"]


def test_a_date_never_comes_from_the_file(mosaic, model):
    assert forage.map(mosaic("2026-05-15.tif", size=SMALL), model).date is None


def test_a_drone_photo_gives_its_own_date_unless_another_was_given(shared, caplog):
    photo = shared / "data/drone/DJI_0018.JPG"
    found = forage.map(photo, colour_model(gsd_m=0.3))
    assert found.date == found.summary["date"] == "2016-06-23" and "drone's own GPS" in caplog.text
    assert found.summary["input"]["camera_height_m"] == found.grid.camera_height_m > 0
    forage.map(photo, colour_model(gsd_m=0.3), date="2016-06-24")
    assert forage.map(photo, colour_model(gsd_m=0.3)).date == "2016-06-24"


def test_a_rerun_without_site_and_date_keeps_them(mosaic, model):
    forage.map(path := mosaic(size=SMALL), model, site="Hill", date="2026-05-01")
    assert statuses(forage.map([path], model)) == ["up to date"]
    again = forage.map(path, colour_model(ColourRule(halo_px=20)))
    assert (again.site, again.date) == ("Hill", "2026-05-01")


def test_a_map_edited_in_a_gis_is_counted_again(mosaic, model):
    found = forage.map(mosaic(size=SMALL), model)
    assert found.areas["pink"]["pixels"] > 0
    with rasterio.open(found.path, "r+") as dataset:
        dataset.write(dataset.read() * 0)
    assert forage.open_map(found.path).to_dict()["classes"]["pink"]["pixels"] == 0


def test_an_empty_name_does_not_mean_every_picture_in_the_folder(cli, tmp_path, monkeypatch):
    """A job array that is longer than its list of mosaics gives one."""
    monkeypatch.chdir(tmp_path)
    run = cli("map", "")
    assert run.code == 2 and "it is empty" in run.err
