"""What is accepted and scored, with a handmade model whose map is known. No browser is needed for these."""

import base64
import json
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path
from subprocess import Popen

import numpy as np
import pytest
from rasterio import Affine

import forage
from forage.app.edits import Edit
from forage.app.jobs import Job, Outcome, _finished
from forage.app.live import LiveModel
from forage.app.pictures import Pictures
from forage.app.session import Labelling
from forage.errors import UsageError
from forage.raster.reader import PictureOptions
from tests.ecology.scenes import EAST, NORTH, write_tiff
from tests.mapping.rules import ColourRule, colour_model, wait_for

_ids = count()


class Blind(ColourRule):
    def predict(self, rgb, valid, core=None):
        return super().predict(np.zeros_like(rgb), valid, core)


class Page:
    """Stands in for the page, in front of a model that never changes."""

    def __init__(self, mosaic, size_px=200):
        self.chips = mosaic.with_name("chips")
        self.session = Labelling(
            Pictures(mosaic, PictureOptions(), None, None), self.chips, colour_model(), size_px
        )
        self.key = self.session.project()["pictures"][0]["key"]

    def do(self, action, *points, **fields):
        version = self.session.state()["model"]["version"]
        edit = Edit(
            id=str(next(_ids)), action=action, picture=self.key, points=points, model=version, **fields
        )
        self.session.editor.edit(edit)
        return edit

    def cover(self, name, left, top, right, bottom):
        return self.do(
            "polygon",
            (left, top),
            (right - 0.5, top),
            (right - 0.5, bottom - 0.5),
            (left, bottom - 0.5),
            name=name,
        )

    def pixels(self):
        labels = forage.read_labels(self.chips)
        return dict(zip(labels.classes, sum(each.pixel_counts for each in labels).tolist(), strict=True))


@pytest.fixture
def mosaic(tmp_path, monkeypatch):
    """600 x 400 px, with 40 x 50 px of pink in each of the first two squares."""
    monkeypatch.setattr(LiveModel, "follow", lambda *_: None)
    image = np.full((400, 600, 3), (60, 120, 40), np.uint8)
    image[100:150, 20:60] = image[100:150, 220:260] = (220, 60, 180)
    write_tiff(tmp_path / "a.tif", image.transpose(2, 0, 1), Affine(0.01, 0, EAST, 0, -0.01, NORTH))
    return tmp_path / "a.tif"


def test_a_square_is_scored_on_its_map_before_the_corrections(mosaic):
    page = Page(mosaic)
    page.cover("ground", 20, 100, 60, 110)
    page.cover("pink", 100, 10, 130, 30)
    page.cover("__ignore__", 20, 140, 60, 150)
    accept = page.do("accept", (100, 100))
    assert page.pixels() == {"ground": 200 * 200 - 1800 - 400, "pink": 1200 + 600}
    page.do("accept", (300, 100))
    page.do("accept", (500, 100))
    state = page.session.state()
    assert state["accepted"] == 3
    assert state["progress"]["scores"] == [pytest.approx(2 * 1200 / (1600 + 1800), abs=1e-3), 1]

    page.do("revert", target=accept.id)
    assert page.pixels() == {"ground": 400 + 2 * 200 * 200 - 2000, "pink": 600 + 2000}
    assert page.session.state()["progress"]["scores"] == [1]


def test_what_the_model_has_learned_from_is_left_out_of_a_score(mosaic):
    Page(mosaic).cover("pink", 20, 100, 60, 140)
    page = Page(mosaic)
    page.cover("pink", 100, 10, 140, 20)
    page.do("accept", (100, 100))
    assert page.session.state()["progress"]["scores"] == [pytest.approx(2 * 400 / (400 + 800), abs=1e-3)]


def test_a_held_square_keeps_its_map_while_the_rest_follows(mosaic):
    page = Page(mosaic)
    older = page.session.state()["model"]["version"]
    page.session._live._keep(colour_model(Blind()))
    view = page.session.view(page.key, (0, 0, 600, 400), 1, False, held_at=(250, 50), held_model=older)
    codes = np.frombuffer(zlib.decompress(base64.b64decode(view["map"]["deflated"])), np.uint8)
    assert np.unique(np.flatnonzero(codes) % 600).tolist() == list(range(220, 260))
    assert view["held"] == {"window": (200, 0, 200, 200), "model": older} and view["model"] != older


def test_only_accepted_maps_count_as_model_labelled(mosaic):
    page = Page(mosaic)
    page.cover("pink", 20, 100, 60, 150)
    page.do("complete", (100, 100))
    page.do("accept", (300, 100))
    page.do("accept", (500, 100))
    labels = sorted(forage.read_labels(page.chips), key=lambda each: each.chip.window.col_off)
    assert [(each.complete, each.drafted) for each in labels] == [(True, False), (True, True), (True, True)]


def test_chips_of_another_size_are_edited_and_never_overlapped(mosaic):
    (draft,) = forage.chips(mosaic, colour_model(), mosaic.with_name("chips"), count=1, size_px=150).chips
    page = Page(mosaic)
    assert page.session.next_place(page.key)["window"] == draft.place.window.flatten()
    page.cover("white", 0, 0, 600, 400)
    assert len(forage.read_labels(page.chips).drafts) == 1, "an edit alone doesn't check a draft"
    page.do("accept", (draft.place.window.col_off, draft.place.window.row_off))
    assert page.pixels()["white"] == 600 * 400


@pytest.mark.parametrize("more", [{}, {"flags": None}])
def test_painting_ground_leaves_labelme_s_own_chips_complete(mosaic, more):
    (chip,) = forage.chips(mosaic, output=mosaic.with_name("chips"), count=1, size_px=200).chips
    shape = {"label": "pink", "shape_type": "polygon", "points": [[0, 0], [19, 0], [19, 9], [0, 9]]}
    chip.path.with_suffix(".json").write_text(
        json.dumps({"shapes": [shape], "imagePath": chip.path.name} | more)
    )
    page = Page(mosaic)
    left, top = chip.place.window.col_off, chip.place.window.row_off
    page.cover("ground", left + 10, top, left + 30, top + 10)
    assert page.pixels() == {"ground": 200 * 200 - 100, "pink": 100}


def test_an_edit_that_someone_has_built_on_is_not_undone(mosaic):
    page, other = Page(mosaic), Page(mosaic)
    edit = page.cover("pink", 20, 100, 60, 150)
    other.do("erase", (40, 125), radius=5)
    left = page.pixels()
    with pytest.raises(UsageError, match="changed since"):
        page.do("revert", target=edit.id)
    assert page.pixels() == left and left["pink"] == pytest.approx(2000 - np.pi * 25, abs=4)


def test_an_edit_that_arrives_twice_is_saved_once(mosaic):
    page = Page(mosaic)
    edits = [page.do("mark", (30, 110), name="white"), page.do("paint", (90, 90), name="pink", radius=9)]
    (path,) = page.chips.glob("a-*.json")
    shapes = json.loads(path.read_text())["shapes"]
    for session in (page.session, Page(mosaic).session):
        session.editor.edit(edits[-1])
    assert json.loads(path.read_text())["shapes"] == shapes and len(shapes) == 2


def test_two_labellers_at_once_lose_no_click(mosaic):
    def click_a_row(row):
        page = Page(mosaic)  # The two share nothing but the folder.
        for column in range(10, 190, 10):
            page.do("mark", (column, row), name="pink")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(click_a_row, (50, 90)))
    (labels,) = forage.read_labels(mosaic.with_name("chips"))
    assert len(labels.marks) == 2 * 18


def test_namesakes_are_told_apart_by_their_folders(mosaic):
    for month in ("may", "june"):
        (mosaic.parent / month).mkdir()
        shutil.copy(mosaic, mosaic.parent / month / "b.tif")
    paths = [mosaic, mosaic.parent / "may/b.tif", mosaic.parent / "june/b.tif"]
    titles = Pictures(paths, PictureOptions(), None, None).titles().values()
    assert [Path(title).parts for title in titles] == [("a.tif",), ("may", "b.tif"), ("june", "b.tif")]


def test_another_model_s_map_is_not_totalled_beside_the_new_model_s_scores(mosaic):
    new, named = (colour_model(seed=seed).save(mosaic.with_name(f"{seed}.forage")) for seed in (1, 2))
    maps = [forage.map(mosaic, model, mosaic.with_name(model.path.stem)) for model in (new, named)]
    outcome = _finished(new, maps, "1.forage", "maps")
    assert outcome.rows[0][:2] == ["pink", "1.67% cover, 0.400 m²"]
    assert outcome.findings[-1].startswith("1 of 2 flights were mapped by the model that their sheet names")
    assert not _finished(new, maps[1:], "1.forage", "maps").rows


def test_a_failed_job_gives_every_line_of_its_error(tmp_path, monkeypatch):
    said = [
        *(f"warning: doubt {number}" for number in range(9)),
        "error: 1 of 2 failed:",
        "  a.tif is cut off",
    ]
    script = f"import sys; sys.exit({chr(10).join(said)!r})"
    monkeypatch.setattr(subprocess, "Popen", lambda _, **more: Popen([sys.executable, "-c", script], **more))
    job = Job("finish", [["map"]], tmp_path, "", Outcome)
    wait_for(lambda: job.state == "failed")
    assert job.to_dict()["error"] == "1 of 2 failed:\n  a.tif is cut off"
    assert len(job.to_dict()["warnings"]) == 9
