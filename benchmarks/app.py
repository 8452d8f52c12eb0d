"""How quickly `forage label` answers, in a real browser, on a generated mosaic without overviews.

usage: python -m benchmarks.app [--gigapixels 2] [--edits 500] [--folder DIR]

It needs chromium, and about 2.5 GB of disk a gigapixel. Times are from the command or the user's action until
the page has drawn the result. Memory is the peak of the server's process.
"""

import argparse
import shutil
import statistics
import tempfile
import threading
import time
import zlib
from pathlib import Path

import cv2
import numpy as np
import psutil
import rasterio
import tifffile
from playwright.sync_api import sync_playwright

import forage
from forage.synthetic.demo import write_meadow
from tests.app.driver import LAPTOP, Server, User

PATTERN_PX, RIM_PX, TIFF_TILE_PX = 2048, 256, 256
SQUARE_PX = 512
TIMED = 10


def write_mosaic(path, gigapixels):
    """One generated meadow again and again, as tiled DEFLATE. Each tile is compressed only once.

    Returns the meadow's class names and codes, and the mosaic's side.
    """
    meadow = write_meadow(
        path.with_name("meadow.tif"), width=PATTERN_PX + 2 * RIM_PX, height=PATTERN_PX + 2 * RIM_PX
    )
    inner = np.s_[RIM_PX:-RIM_PX, RIM_PX:-RIM_PX]
    rgba = np.dstack([*meadow.scene.rgb, np.full_like(meadow.scene.rgb[0], 255)])[inner]
    starts = range(0, PATTERN_PX, TIFF_TILE_PX)

    def compressed(top, left):
        tile = rgba[top : top + TIFF_TILE_PX, left : left + TIFF_TILE_PX]
        return zlib.compress(np.diff(tile, axis=1, prepend=np.uint8(0)).tobytes())

    tiles = {(top, left): compressed(top, left) for top in starts for left in starts}
    side = max(1, int(np.ceil((gigapixels * 1e9) ** 0.5 / PATTERN_PX))) * PATTERN_PX
    corners = range(0, side, TIFF_TILE_PX)
    tifffile.imwrite(
        path,
        (tiles[top % PATTERN_PX, left % PATTERN_PX] for top in corners for left in corners),
        shape=(side, side, 4),
        dtype="uint8",
        tile=(TIFF_TILE_PX, TIFF_TILE_PX),
        photometric="rgb",
        extrasamples=["unassalpha"],
        compression="zlib",
        predictor=2,
        bigtiff=True,
    )
    with rasterio.open(meadow.mosaic) as source, rasterio.open(path, "r+") as target:
        target.crs, target.transform = source.crs, source.transform
    (labels,) = forage.read_labels(meadow.labels)
    return labels.classes, labels.rasterise()[inner], side


class Strokes:
    """Short strokes that lie well inside one class, anywhere on the mosaic."""

    def __init__(self, codes, side, rng):
        self.side, self.rng = side, rng
        inside = {
            code: cv2.erode((codes == code).view(np.uint8), np.ones((35, 35))) for code in np.unique(codes)
        }
        self.places = {code: np.argwhere(mask)[:, ::-1] for code, mask in inside.items() if mask.any()}

    def draw(self, code):
        repeat = self.rng.integers(self.side // PATTERN_PX, size=2) * PATTERN_PX
        column, row = (self.rng.choice(self.places[code]) + repeat).tolist()
        return [(column - 6, row), (column + 6, row)]


class PeakMemory(threading.Thread):
    def __init__(self, pid):
        super().__init__(daemon=True)
        self.process, self.bytes = psutil.Process(pid), 0
        self.start()

    def run(self):
        try:
            while True:
                self.bytes = max(self.bytes, self.process.memory_info().rss)
                time.sleep(0.02)
        except psutil.NoSuchProcess:
            pass


def time_new_views(user, side, zoom, rng):
    """Seconds until the photo is sharp, and until its map is drawn too."""
    sharp, mapped = [], []
    for column, row in rng.integers(side, size=(TIMED, 2)).tolist():
        started = time.perf_counter()
        user.go_to(column, row, zoom)
        user.page.wait_for_function("() => 'sharp' in document.body.dataset")
        sharp.append(time.perf_counter() - started)
        user.page.wait_for_function("() => document.querySelector('#map-status').dataset.state !== 'busy'")
        mapped.append(time.perf_counter() - started)
    return sharp, mapped


def time_edits(user, strokes, count):
    """Seconds from the end of a stroke until the map that has learned from it is drawn."""
    seconds = []
    for number in range(count):
        code = list(strokes.places)[number % len(strokes.places)]
        stroke = strokes.draw(code)
        user.go_to(*stroke[0])
        user.press(str(code), "b")
        time.sleep(strokes.rng.uniform(0.5, 4))  # so that some edits meet a round that runs in pauses
        user.drag(*stroke)
        started = time.perf_counter()
        user.page.wait_for_function("() => document.querySelector('#map-status').dataset.state !== 'busy'")
        seconds.append(time.perf_counter() - started)
    return seconds


def add_edits(server, user, strokes, classes, count):
    """As the page would send them, without waiting for the model. Three or four share a square."""
    for number in range(count):
        if number % 4 == 0:
            code = strokes.rng.choice(list(strokes.places))
            stroke = np.array(strokes.draw(code))
        points = (stroke + np.array([0, 2 * (number % 4) - 3])).tolist()
        edit = {"id": f"added-{number}", "action": "paint", "picture": user.view[0], "radius": 8}
        server.api("edits", edit | {"name": classes[code], "points": points})


def report(what, seconds, target=""):
    figures = (
        f"{statistics.median(seconds):5.2f} s, at worst {max(seconds):.2f}"
        if len(seconds) > 1
        else f"{seconds[0]:5.2f} s"
    )
    print(f"{what:<52}{figures:<26}{target and f'(target {target})'}", flush=True)


def run(folder, gigapixels, edits):
    classes, codes, side = write_mosaic(folder / "mosaic.tif", gigapixels)
    size_gb = (folder / "mosaic.tif").stat().st_size / 1e9
    print(f"{side:,} x {side:,} px ({side**2 / 1e9:.2f} gigapixels, {size_gb:.1f} GB); medians of {TIMED}")
    rng = np.random.default_rng(0)
    strokes = Strokes(codes, side, rng)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport=LAPTOP)
        started = time.perf_counter()
        with Server(folder, "mosaic.tif") as server:
            memory = PeakMemory(server.process.pid)
            user = User(page, server.url)
            report("First sharp view", [time.perf_counter() - started], "3 s")
            user.begin("plants", *classes[1:])
            report("New view, while the overview is built", time_new_views(user, side, 0, rng)[0], "0.5 s")
            page.wait_for_function("() => !document.querySelector('#overview span').textContent")
            report("Overview complete, from the command", [time.perf_counter() - started])

            time_edits(user, strokes, len(strokes.places))
            user.wait_for_map()
            report("Map after an edit", time_edits(user, strokes, TIMED), "1.5 s")
            add_edits(server, user, strokes, classes, edits)
            while (model := server.api("state")["model"])["is_behind"] or model["is_improving"]:
                time.sleep(0.5)
            report(f"Map after an edit, with {edits} more made", time_edits(user, strokes, TIMED), "1.5 s")

            for zoom in (0, -1, -2, -4):
                sharp, mapped = time_new_views(user, side, zoom, rng)
                report(f"New view at 1:{2**-zoom}", sharp, "0.5 s")
                if zoom >= -2:
                    report("  with its map", mapped)
            started = time.perf_counter()
            user.next_place()
            report("The most useful next place", [time.perf_counter() - started])
            print(f"{'Peak memory':<52}{memory.bytes / 1e9:5.2f} GB{'':<18}(target 1.5 GB)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigapixels", type=float, default=2)
    parser.add_argument("--edits", type=int, default=500)
    parser.add_argument("--folder", help="where to make the temporary folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        run(Path(temporary), options.gigapixels, options.edits)
