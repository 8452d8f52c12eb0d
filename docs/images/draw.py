"""Draw the manual's pictures, all of generated meadows: ``python -m docs.images.draw FOLDER``.

FOLDER is for the work, and is left with a study of two seasons to try the guides on. It needs chromium.
"""

import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright
from rasterio.windows import Window

import forage
from forage.figures import error_maps
from forage.figures.previews import paint, with_legend
from forage.raster.reader import open_picture
from forage.synthetic import demo
from forage.synthetic.shrubs import Kind
from tests.app.driver import LAPTOP, Server, User

HERE = Path(__file__).resolve().parent
MEADOW = Path("forage-demo/survey/meadow.tif")
PANEL_PX, GSD_M = 240, 0.015
STANDS = "lupine", "goldenrod", "yarrow", "clarkia"
DAYS = "05-06", "06-03", "07-01", "07-29", "08-26"
IN_BLOOM = {
    "lupine": (0.7, 1, 0.2, 0, 0),
    "clarkia": (0.1, 0.8, 0.6, 0, 0),
    "yarrow": (0, 0.3, 1, 0.1, 0.2),
    "goldenrod": (0, 0, 0.1, 0.1, 1),
    "poppy": (0.3, 1, 0.5, 0, 0),
}


def save(picture, name):
    Image.open(BytesIO(picture) if isinstance(picture, bytes) else picture).convert("RGB").save(
        HERE / name, quality=82
    )


def side_by_side(panels, title, legend=(), gsd_m=None):
    gutter = np.full((len(panels[0]), 10, 3), 255, np.uint8)
    return with_legend(
        np.hstack([part for panel in panels for part in (panel, gutter)][:-1]), title, legend, gsd_m=gsd_m
    )


def draw_results():
    species, shown = forage.open_map("forage-demo/maps"), Window(300, 300, 780, 900)
    verdicts = forage.open_map("forage-demo/comparison/meadow.overlay.all-species.tif").read(shown)
    photo = np.dstack(list(open_picture(MEADOW).read(shown).rgb))
    panels = photo, paint(species.read(shown), species.colours), error_maps.blended(photo, verdicts)
    legend = [
        *zip(species.classes[1:], species.colours[1:], strict=True),
        *error_maps.legend(verdicts, error_maps.MAP_WORDING, True),
    ]
    title = "The synthetic meadow of forage demo: the mosaic, its species map, and the map against the labels"
    halved = [cv2.resize(panel, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for panel in panels]
    save(side_by_side(halved, title, legend, 2 * species.grid.gsd_m), "demo.jpg")
    save(species.files.preview, "preview.jpg")
    save(Path("forage-demo/comparison/meadow.blooms.close-ups.png"), "blooms.jpg")


def densest(marks, side_px):
    """The corner of the square, clear of the mosaic's rim, that holds the most marks."""
    marks = marks.within(Window(300, 300, 1500, 800))
    places = np.column_stack([marks.columns, marks.rows])
    near = (abs(places[:, None] - places) < 0.4 * side_px).all(axis=2).sum(axis=1)
    return (places[near.argmax()] - side_px / 2).astype(int).tolist()


def draw_flights(labels):
    side = PANEL_PX // 2
    photo = np.dstack(list(open_picture(MEADOW).read(Window(*densest(labels.marks, side), side, side)).rgb))

    def enlarged(rgb):
        return cv2.resize(rgb, (PANEL_PX, PANEL_PX), interpolation=cv2.INTER_NEAREST)

    sizes = [cv2.resize(photo, (side // step,) * 2, interpolation=cv2.INTER_AREA) for step in (1, 2, 4, 8)]
    title = "Generated poppies, with pixels 1, 2, 4 and 8 times as large"
    save(side_by_side(list(map(enlarged, sizes)), title, gsd_m=GSD_M / 2), "pixel-size.jpg")

    light = (photo / 255) ** 2.2
    shadow = cv2.resize(
        np.random.default_rng(2).normal(size=(5, 5)), (side, side), interpolation=cv2.INTER_CUBIC
    )
    lit = light, light * (1.6 - 1.45 * (8 * shadow).clip(0, 1))[..., None], 6 * light, 0.5 * light + 0.14
    panels = [enlarged((255 * each.clip(0, 1) ** (1 / 2.2)).astype(np.uint8)) for each in lit]
    save(
        side_by_side(panels, "The same under cloud, in hard sun, overexposed, and in haze", gsd_m=GSD_M / 2),
        "light.jpg",
    )


def draw_app(browser, labels):
    shutil.rmtree("chips", ignore_errors=True)
    codes, marks = labels.rasterise(), labels.marks
    left, top = 1024, 512
    with Server(".", MEADOW) as server:
        user = User(browser.new_page(viewport=LAPTOP), server.url)
        user.begin("plants", "poppy", *STANDS)
        user.go_to(left + 256, top + 256)
        inside = marks.within(Window(left - 250, top, 1012, 512))
        user.press("1", "c")
        user.click(*np.column_stack([inside.columns, inside.rows]).tolist()[::2])
        near = np.s_[top : top + 512, max(left - 250, 0) : left + 762]
        poppies = np.zeros(codes.shape, np.uint8)
        poppies[marks.rows.astype(int), marks.columns.astype(int)] = 1
        is_bare, rng = cv2.dilate(poppies, np.ones((31, 31))) == 0, np.random.default_rng(0)
        for key, name in zip("23450", (*STANDS, "ground"), strict=True):
            count = 4 if name in STANDS else 22
            room = cv2.erode(np.uint8((codes == labels.classes.index(name)) & is_bare), np.ones((17, 31)))[
                near
            ]
            user.press(key, "b")
            places = rng.permutation(np.argwhere(room))
            if name in STANDS:  # one stroke a plant
                places = places[np.unique(cv2.connectedComponents(room)[1][*places.T], return_index=True)[1]]
            for row, column in places[:count].tolist():
                column, row = column + near[1].start, row + top
                user.drag((column - 8, row + 2), (column, row - 2), (column + 8, row + 2))
        user.wait_for_map()
        while server.api("state")["model"]["is_improving"]:
            user.page.wait_for_timeout(500)
        user.press("r", "1", "c")
        user.wait_for_map()
        user.point_at((left + 300, top + 200))
        user.page.wait_for_timeout(1500)
        save(user.page.screenshot(), "app.jpg")
        user.go_to(left + 256, top + 256, zoom=1)
        user.page.wait_for_timeout(1500)
        user.wait_for_map()
        save(user.page.screenshot(), "counting.jpg")


def fly(path, shares):
    """The demo's survey, on a day when only some `shares` of each species are in bloom."""
    plant, sow = demo._plant, demo._sow

    def some_shrubs(*arguments):
        shrubs, turns = plant(*arguments), np.random.default_rng(0)
        return [
            shrub
            if turns.random() < shares.get(shrub.kind.name, 1)
            else replace(shrub, kind=Kind(shrub.kind.foliage))
            for shrub in shrubs
        ]

    def some_poppies(*arguments):
        poppies = sow(*arguments)
        return poppies[: round(shares["poppy"] * len(poppies))]

    with patch.object(demo, "_plant", some_shrubs), patch.object(demo, "_sow", some_poppies):
        demo.write_meadow(path, seed=1, width=1600, height=1200, poppies=True)


def draw_season(browser):
    rows = ["mosaic,site,date"]
    for year, plenty in ((2024, 1), (2025, 0.7)):
        for index, day in enumerate(DAYS):
            if not (path := Path(f"flights/{year}-{day}.tif")).exists():
                fly(path, {name: plenty * shares[index] for name, shares in IN_BLOOM.items()})
            rows.append(f"{path},Hill,{path.stem}")
    Path("flights.csv").write_text("\n".join(rows) + "\n")
    forage.summarize(forage.map("flights.csv", "forage-demo/model.forage"), overwrite=True)
    figure = Image.open(min(Path("summary").glob("season*.png"))).convert("RGB")
    figure.resize((700, 700 * figure.height // figure.width), Image.LANCZOS).quantize(64).save(
        HERE / "season.png", optimize=True
    )

    sample = forage.sample("forage-demo/maps", rule="plants", squares=0, overwrite=True)
    with Server(".", sample.folder, "-o", "forage-demo/labelled") as server:
        page = browser.new_page(viewport=LAPTOP)
        page.goto(server.url)
        page.wait_for_timeout(4000)
        page.keyboard.press("ArrowRight")
        page.wait_for_timeout(1000)
        save(page.screenshot(), "check.jpg")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    with chdir(sys.argv[1]), sync_playwright() as playwright:
        if not MEADOW.exists():
            demo.run_demo()
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        (truth,) = forage.read_labels(MEADOW.with_suffix(".json"))
        draw_results()
        draw_flights(truth)
        draw_app(chromium, truth)
        draw_season(chromium)
