import base64
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from rasterio import Affine
from scipy.spatial.distance import pdist
from skimage.color import rgb2lab

import forage
from forage import ForageError
from forage import viewer as viewing
from forage.raster.reader import open_picture
from tests.ecology.scenes import CRSS, EAST, NORTH, box, layer, paint_map, write_map, write_tiff
from tests.mapping.rules import add_blooms

NAMES = ("ground", "</script><script>alert(1)</script>", "=1+1")
GRASS, PINK, YELLOW = (60, 120, 40), (255, 64, 200), (255, 214, 0)
FOUND, FALSE_POSITIVE, FALSE_NEGATIVE, WRONG_SPECIES, _ = viewing.OUTCOME_COLOURS.values()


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


def scene_of(view):
    return json.loads(view.path.read_text("utf-8").split('application/json">')[1].split("</script>")[0])


def photo_box(page):
    return page.locator("#map img").bounding_box()


def spot_of(page, east_m, south_m):
    photo = photo_box(page)
    return {"x": photo["x"] + photo["width"] * east_m / 60, "y": photo["y"] + photo["height"] * south_m / 40}


def colour_at(page, east_m, south_m):
    """What the reader sees at a place, once every tile is drawn."""
    page.wait_for_selector("body[data-ready]")
    png = page.screenshot(clip=spot_of(page, east_m, south_m) | {"width": 2, "height": 2})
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

    for folder in ("comparison", survey.parent):
        shutil.copytree(folder, Path("moved", Path(folder).name), ignore=shutil.ignore_patterns("moved"))
    (moved,) = Path("moved").rglob(survey.name)
    assert forage.view(moved, comparison="moved/comparison", overwrite=True).comparison

    with rasterio.open(survey, "r+") as dataset:
        dataset.write(dataset.read() // 2)
    assert forage.view(survey).comparison is None
    with pytest.raises(ForageError, match="no overlay"):
        forage.view(survey, comparison="comparison")


def test_species_ticks_apply_to_the_errors_and_a_pixel_can_be_asked(survey, browser):
    drawn = [box(0, 0, 10, 10), box(50, 30, 60, 35), box(25, 15, 35, 25)]
    layer(drawn, species=[NAMES[1], NAMES[1], "Clover"]).to_file("labels.gpkg")
    forage.compare(survey, "labels.gpkg", unlabelled="ground")
    page = opened(browser, forage.view(survey))
    page.fill("#opacity", "1")
    page.get_by_label("Against the labels").check()

    def colours():
        return [colour_at(page, *at) for at in ((5, 5), (15, 5), (55, 32), (55, 38), (30, 20))]

    assert colours() == [FOUND, FALSE_POSITIVE, WRONG_SPECIES, FALSE_POSITIVE, FALSE_NEGATIVE]
    page.get_by_label("=1+1").uncheck()
    page.get_by_label("Clover").uncheck()
    assert colours() == [FOUND, FALSE_POSITIVE, FALSE_NEGATIVE, GRASS, GRASS]
    page.get_by_label("false positive").uncheck()
    assert colour_at(page, 15, 5) == GRASS

    page.mouse.click(**spot_of(page, 55.05, 32.05))
    mapped, labelled, place = page.inner_text("#pixel").splitlines()
    assert (mapped, labelled) == ("Mapped: =1+1", f"Labelled: {NAMES[1]}")
    assert list(map(int, re.findall(r"\d+", place))) == pytest.approx([550, 320], abs=1)


@pytest.mark.parametrize("vision", ["protanopia", "deuteranopia", "tritanopia"])
def test_colour_blind_readers_can_tell_the_errors_apart(survey, browser, vision):
    layer([box(25, 15, 35, 25)], species=["=1+1"]).to_file("labels.gpkg")
    forage.compare(survey, "labels.gpkg", unlabelled="ground")
    page = opened(browser, forage.view(survey))
    page.get_by_label("Against the labels").check()
    page.context.new_cdp_session(page).send("Emulation.setEmulatedVisionDeficiency", {"type": vision})
    seen = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB)
    boxes = [swatch.bounding_box() for swatch in page.locator("#outcomes .swatch").all()]
    colours = np.array([seen[int(each["y"]) + 7, int(each["x"]) + 7] for each in boxes])
    assert (colours != list(viewing.OUTCOME_COLOURS.values())).any(), "the deficiency wasn't simulated"
    assert pdist(rgb2lab(colours)).min() > 25


def test_a_part_is_shown_at_full_detail(survey, browser, cli, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_PIXELS", 15_000)
    whole = opened(browser, forage.view(survey))
    assert whole.inner_text("#part") == "--part 0,0,600,400"
    assert "smaller part" in cli("view", survey, "--part", "0,0,600,400").err
    assert "column, row, width and height" in cli("view", survey, "--part", "1,2,3").err

    view = forage.view(survey, part="150,50,120,80")
    assert (view.path.name, view.width, view.height) == ("a.x150_y50.view.html", 120, 80)
    page = opened(browser, view)
    page.fill("#opacity", "1")
    assert page.locator("aside td").all_inner_texts()[1:3] == ["25 m²", "26.04%"]
    # The part is a fifth of the map's width, so these are within a pixel on either side of the edge.
    assert [colour_at(page, east, 10) for east in (24.7, 25.2)] == [PINK, GRASS]


def test_counted_blooms_are_in_the_legend_and_ringed(survey, browser):
    page = opened(browser, forage.view(add_blooms(survey, [(1, 300, 200), (1, 590, 10)], counted=[NAMES[1]])))
    assert page.locator("aside td").all_inner_texts()[1:4] == ["200 m²", "8.33%", "2 blooms"]
    page.fill("#opacity", "1")
    centre = spot_of(page, 30, 20)
    png = page.screenshot(clip={"x": centre["x"] - 12, "y": centre["y"] - 12, "width": 24, "height": 24})
    assert (cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB) == PINK).all(axis=2).sum() > 20


def test_each_map_of_a_batch_gets_its_page(survey, cli, tmp_path):
    write_map(tmp_path / "b.species.tif", np.ones((20, 30)))
    pages = json.loads(cli("view", ".", "--json").out)["results"]
    assert [(page["page"], page["width"]) for page in pages] == [("a.view.html", 600), ("b.view.html", 30)]
    assert cli("view", ".", "-o", "one.html").code == 2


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


def test_too_many_blooms_are_counted_but_not_ringed(survey, monkeypatch):
    monkeypatch.setattr(viewing, "_MOST_RINGS", 1)
    found = add_blooms(survey, [(1, 300, 200), (1, 590, 10), (1, 5, 5)])
    for part, count in ((None, 3), ("100,0,500,400", 2)):
        view = forage.view(found, part=part)
        assert f"{count} blooms" in view.path.read_text("utf-8") and scene_of(view)["blooms"] == []


def test_a_reduced_photo_comes_from_its_overviews(survey, monkeypatch):
    monkeypatch.setattr(viewing, "MAX_PIXELS", 15_000)
    with rasterio.open("a.tif", "r+") as dataset:
        dataset.build_overviews([2, 8])
    with rasterio.open("a.tif", "r+", overview_level=0) as overview:
        overview.write(np.full((200, 300, 3), PINK, np.uint8).transpose(2, 0, 1))
    jpeg = base64.b64decode(scene_of(forage.view(survey, image="a.tif"))["photo"].partition(",")[2])
    photo = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
    assert photo.shape[:2] == (100, 150) and photo[50, 70].tolist() == pytest.approx(PINK, abs=4)


def test_a_map_in_degrees_is_shown_in_its_true_shape(tmp_path):
    view = forage.view(paint_map(tmp_path / "a.species.tif", [], crs=CRSS["degrees"]))
    assert scene_of(view)["extent"] == pytest.approx([60, 40], rel=0.005)


def test_another_photo_is_never_shown_under_the_map(survey, cli, tmp_path):
    write_tiff(
        tmp_path / "a.tif", np.full((3, 400, 600), 99, np.uint8), Affine(0.1, 0, EAST + 500, 0, -0.1, NORTH)
    )
    assert json.loads(cli("view", survey, "--json").out)["photo"] is False
    run = cli("view", survey, "--image", tmp_path / "a.tif")
    assert run.code == 1 and "not on the grid" in run.err
