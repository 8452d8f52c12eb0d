"""A sample's checks, answered in Chromium against the real server."""

import json

import numpy as np
import pandas as pd
import pytest

import forage
from forage.classes import RULES
from tests.app.driver import Server
from tests.ecology.scenes import write_map, write_tiff
from tests.mapping.rules import add_blooms


@pytest.fixture
def sample(tmp_path):
    """Points and squares of a map that counts Acmispon, and labels with one example of each species."""
    rng = np.random.default_rng(0)
    codes = np.zeros((384, 512), np.uint8)
    codes[:100] = 1
    codes[100:150] = 2
    blooms = [(2, column, row) for column, row in rng.uniform((0, 100), (512, 150), (60, 2))]
    species_map = add_blooms(write_map(tmp_path / "a.species.tif", codes), blooms)
    write_tiff(tmp_path / "a.tif", rng.integers(30, 220, (3, 384, 512), np.uint8), species_map.grid.transform)
    shapes = [
        {"label": "Salvia", "shape_type": "polygon", "points": [[0, 0], [90, 0], [90, 90]]},
        {"label": "Acmispon", "shape_type": "point", "points": [[200, 120]]},
    ]
    (tmp_path / "chips").mkdir()
    (tmp_path / "chips/a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "../a.tif"}))
    return forage.sample(species_map, image=tmp_path / "a.tif", points=40, squares=10, rule="petals").folder


def shown(page):
    """The name of the check on the screen, once it is there and all before it are saved."""
    page.wait_for_function(
        "() => document.body.dataset.shown && document.querySelector('#save-status').innerText === 'Saved'"
    )
    return page.get_attribute("body", "data-shown")


def test_checks_are_answered_by_key_resumed_and_read_by_estimate(sample, tabs):
    def sheet():
        return pd.read_csv(sample / "checks.csv", dtype=str, keep_default_na=False).set_index("point")

    with Server(sample.parent, sample.name) as server:
        page = tabs()
        page.goto(server.url)
        names = []
        for key in "12x":
            names.append(shown(page))
            page.keyboard.press(key)
        assert RULES["petals"] in page.inner_text("#coach")
        for name in ("Salvia", "Acmispon"):
            example = page.wait_for_selector(f".choice[value={name}] img[src^=examples]")
            assert example.evaluate("(image) => image.decode().then(() => image.naturalWidth)") > 0
        following = shown(page)
        page.keyboard.press("ArrowLeft")
        assert shown(page) == names[2] and "unsure" in page.inner_text(".choice[aria-pressed=true]")
        page.keyboard.press("o")
        assert shown(page) == following
    assert list(sheet().loc[names, "species"]) == ["Salvia", "Acmispon", "other"]

    # Most of the rest are answered in a spreadsheet.
    filled = sheet()
    is_square = filled.index.str.startswith("S")
    filled.loc[~is_square & (filled["species"] == "") & (filled.index != following), "species"] = "ground"
    filled.loc[filled.index[is_square][2:], "count"] = "1"
    filled.to_csv(sample / "checks.csv")
    with Server(sample.parent, sample.name) as server:
        page.goto(server.url)
        assert shown(page) == following
        squares = []
        for _ in range(3):
            name = shown(page)
            if page.is_visible("#counted"):
                squares.append(name)
                picture = page.locator("#map img").bounding_box()
                x, y = picture["x"] + picture["width"] / 2, picture["y"] + picture["height"] / 2
                # The second is a double click, and the last lies outside the frame.
                for across in (-30, -30, 0, 30, picture["width"] / 2 - 4):
                    page.mouse.click(x + across, y)
                page.mouse.click(x + 30, y, button="right")
                if len(squares) == 1:
                    assert "when you press Enter" in page.inner_text("#save-status")
                    page.reload()
                    page.wait_for_selector(f"body[data-shown={name}] .choice >> text=2 blooms")
            page.keyboard.press("Enter" if name in squares else "0")
        page.wait_for_selector("text=Every check is answered")
        page.wait_for_selector("#save-status[data-state=good]")
        assert page.inner_text("#done pre") == f"forage estimate {sample.name}"
    assert list(sheet().loc[squares, "count"]) == ["2", "2"]
    assert "Salvia" in str(forage.estimate(sample))


def test_species_keep_the_keys_of_labelling_and_room_for_their_names(sample, tabs):
    chips = sample.parent / "chips"
    (chips / "labelling.json").write_text(json.dumps({"species": ["acmispon", "Unmapped", "Salvia"]}))
    shapes = [{"label": "Acmispon", "shape_type": "point", "points": [[90 * n, 120]]} for n in range(1, 5)]
    (chips / "a.json").write_text(json.dumps({"shapes": shapes, "imagePath": "../a.tif"}))
    with Server(sample.parent, sample.name) as server:
        page = tabs()
        page.goto(server.url)
        names = []
        for key in "13":
            names.append(shown(page))
            page.keyboard.press(key)
        while not shown(page).startswith("S"):
            page.keyboard.press("0")
        row = page.locator(".choice[value=Acmispon]")
        row.locator("img").nth(3).wait_for()
        assert "0 blooms" in row.inner_text() and row.locator(".name").bounding_box()["height"] < 30
    sheet = pd.read_csv(sample / "checks.csv").set_index("point")
    assert list(sheet.loc[names, "species"]) == ["Acmispon", "Salvia"]


def test_each_check_keeps_its_own_picture_when_the_sample_grows(sample, tabs):
    def picture_shown():
        name = shown(page)
        held = page.evaluate(
            "async () => (await (await fetch(document.querySelector('#map img').src)).blob()).size"
        )
        assert held == (sample / f"pictures/{name}.jpg").stat().st_size
        return name

    sheet = pd.read_csv(sample / "checks.csv", dtype=str, keep_default_na=False)
    sheet.loc[sheet["point"].str.startswith("P"), "species"] = "ground"
    sheet.to_csv(sample / "checks.csv", index=False)
    with Server(sample.parent, sample.name) as server:
        page = tabs()
        page.goto(server.url)
        assert picture_shown() == "S0001"
        forage.sample(sample.parent / "a.species.tif", image=sample.parent / "a.tif", points=60, squares=10)
        page.reload()
        assert picture_shown() == "P0041"
