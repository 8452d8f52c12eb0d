import json
import os

import cv2
import numpy as np
import pytest
from rasterio import Affine

import forage
from forage import ForageError
from forage import viewer as viewing
from forage.raster.reader import open_picture
from tests.ecology.scenes import CRSS, EAST, NORTH, box, layer, paint_map, write_map, write_tiff

NAMES = ("ground", "</script><script>alert(1)</script>", "=1+1")
GRASS, PINK, YELLOW, FALSE_NEGATIVE = (60, 120, 40), (255, 64, 200), (255, 214, 0), (228, 16, 15)


@pytest.fixture
def survey(tmp_path, monkeypatch):
    """60 by 40 m of grass, with the first species in the north-west and the second in the south-east."""
    monkeypatch.chdir(tmp_path)
    grass = np.full((400, 600, 3), GRASS, np.uint8).transpose(2, 0, 1)
    write_tiff(tmp_path / "a.tif", grass, Affine(0.1, 0, EAST, 0, -0.1, NORTH))
    shapes = [(box(0, 0, 20, 10), 1), (box(50, 30, 60, 40), 2)]
    origin = {"source": str(tmp_path / "a.tif"), "source_fingerprint": open_picture("a.tif").fingerprint}
    return paint_map(tmp_path / "a.species.tif", shapes, classes=NAMES, site="<b>Ridge", **origin)


def opened(browser, view):
    page = browser(view.path.resolve())
    page.wait_for_selector("body[data-ready]")
    return page


def photo_box(page):
    return page.locator("#map img").bounding_box()


def colour_at(page, east_m, south_m):
    """What the reader sees at a place, once every tile is drawn."""
    page.wait_for_selector("body[data-ready]")
    photo = photo_box(page)
    spot = {"x": photo["x"] + photo["width"] * east_m / 60, "y": photo["y"] + photo["height"] * south_m / 40}
    png = page.screenshot(clip=spot | {"width": 2, "height": 2})
    return pytest.approx(
        cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB)[0, 0].tolist(), abs=4
    )


def scale_bar_metres_per_pixel(page):
    bar = page.locator(".leaflet-control-scale-line")
    return float(bar.inner_text().removesuffix(" m")) / bar.bounding_box()["width"]


def test_the_page_is_driven_offline_and_names_stay_text(survey, browser):
    page = opened(browser, forage.view(survey))
    assert page.inner_text("h1") == "a, <b>Ridge"
    cells = [text.strip() for text in page.locator("aside td").all_inner_texts()]
    assert cells == [NAMES[1], "200 m²", "8.33%", NAMES[2], "100 m²", "4.17%"]

    page.fill("#opacity", "1")
    assert [colour_at(page, *at) for at in ((19.5, 9.5), (20.5, 9.5), (50.5, 30.5))] == [PINK, GRASS, YELLOW]
    page.get_by_label("=1+1").uncheck()
    assert [colour_at(page, 10, 5), colour_at(page, 55, 35)] == [PINK, GRASS]
    page.fill("#opacity", "0.5")
    assert colour_at(page, 10, 5) == np.mean([PINK, GRASS], axis=0).tolist()

    width = photo_box(page)["width"]
    assert scale_bar_metres_per_pixel(page) == pytest.approx(60 / width, rel=0.02)
    page.click(".leaflet-control-zoom-in")
    page.wait_for_function(f"() => document.querySelector('#map img').width > {1.9 * width}")
    left = photo_box(page)["x"]
    page.locator("#map").press("ArrowLeft")
    page.wait_for_function(
        f"() => document.querySelector('#map img').getBoundingClientRect().x > {left + 79}"
    )
    page.wait_for_selector(".leaflet-pan-anim, .leaflet-zoom-anim", state="detached")
    assert scale_bar_metres_per_pixel(page) == pytest.approx(30 / width, rel=0.02)


def test_the_comparison_is_a_layer_until_the_map_changes(survey, browser):
    layer([box(25, 15, 35, 25)], species=["=1+1"]).to_file("labels.gpkg")
    forage.compare(survey, "labels.gpkg", unlabelled="ground")

    page = opened(browser, forage.view(survey))
    page.fill("#opacity", "1")
    assert colour_at(page, 30, 20) == GRASS
    page.get_by_label("Against the labels").check()
    assert colour_at(page, 30, 20) == FALSE_NEGATIVE

    os.utime(survey, (later := survey.stat().st_mtime + 1000, later))
    assert forage.view(survey).comparison is None
    with pytest.raises(ForageError, match="no overlay"):
        forage.view(survey, comparison="comparison")


def test_a_notebook_shows_the_same_page_in_a_frame(survey, browser, tmp_path):
    (tmp_path / "notebook.html").write_text(
        "<meta charset=utf-8>" + forage.view(survey)._repr_html_(), "utf-8"
    )
    frame = browser(tmp_path / "notebook.html").frame_locator("iframe")
    frame.locator("body[data-ready] canvas").first.wait_for()
    assert NAMES[1] in frame.locator("aside").inner_text()


def test_a_large_map_is_reduced_but_its_areas_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_PIXELS", 10_000)
    codes = np.random.default_rng(1).integers(0, 3, (600, 2400))
    view = forage.view(write_map(tmp_path / "a.species.tif", codes))
    assert (view.width, view.height, view.has_photo) == (200, 50, False)
    page = view.path.read_text("utf-8")
    assert len(page) < 200_000 and f"{(codes == 1).sum() / 100:,.0f} m²" in page and "1:12" in page
    assert str(tmp_path) not in page


def test_a_map_in_degrees_is_shown_in_its_true_shape(tmp_path):
    view = forage.view(paint_map(tmp_path / "a.species.tif", [], crs=CRSS["degrees"]))
    scene = json.loads(view.path.read_text("utf-8").split('application/json">')[1].split("</script>")[0])
    assert scene["extent"] == pytest.approx([60, 40], rel=0.005)


def test_another_photo_is_never_shown_under_the_map(survey, cli, tmp_path):
    write_tiff(
        tmp_path / "a.tif", np.full((3, 400, 600), 99, np.uint8), Affine(0.1, 0, EAST + 500, 0, -0.1, NORTH)
    )
    assert json.loads(cli("view", survey, "--json").out)["photo"] is False
    run = cli("view", survey, "--image", tmp_path / "a.tif")
    assert run.code == 1 and "not on the grid" in run.err
