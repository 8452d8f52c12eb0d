"""The real ``forage label`` in a process of its own, and a user at its page. The benchmarks use these too."""

import json
import subprocess
import sys
import urllib.request
from urllib.parse import parse_qs, urlsplit

LAPTOP = {"width": 1366, "height": 700}
PATIENCE_MS = 180_000
"""The first fit on a machine compiles the kernels."""


class Server:
    def __init__(self, folder, *arguments, port=0):
        command = [
            sys.executable,
            "-m",
            "forage",
            "label",
            *map(str, arguments),
            "--no-browser",
            f"--port={port}",
        ]
        self.process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True)
        self.url = self.process.stdout.readline().strip()
        assert self.url.startswith("http://127.0.0.1:"), "it didn't print its address first"
        self.port = urlsplit(self.url).port
        (self.token,) = parse_qs(urlsplit(self.url).query)["token"]

    def api(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/{self.token}/api/{path}", data) as response:
            return json.load(response)

    def kill(self):
        """With SIGKILL, which leaves it no time to tidy up."""
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class User:
    """Works the labelling page with the mouse and the keys. Points are the picture's columns and rows."""

    def __init__(self, page, url):
        self.page = page
        page.set_default_timeout(PATIENCE_MS)
        page.goto(url)
        page.wait_for_selector("body[data-sharp]")

    def begin(self, rule, *species):
        self.page.check(f"[name=rule][value={rule}]")
        self.page.fill("#first-species input", species[0])
        self.page.click("#welcome .primary")
        self.page.wait_for_selector(".choice >> nth=2")
        for name in species[1:]:
            self.add_species(name)

    def add_species(self, name):
        self.page.fill("#add-species input", name)
        self.press("Enter")
        self.page.wait_for_selector("#add-species input:placeholder-shown:not(:focus)")

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    @property
    def view(self):
        """The picture's key, the zoom, and the column and row in the middle."""
        key, *numbers = self.page.get_attribute("#map", "data-view").split("/")
        return key, *map(float, numbers)

    def go_to(self, column, row, zoom=0):
        """By the address, as from a bookmark."""
        self.page.evaluate(
            """hash => new Promise((done) => {
                history.replaceState(null, "", `/${location.search}`);
                addEventListener("hashchange", done, { once: true });
                location.hash = hash;
            })""",
            f"{self.view[0]}/{zoom}/{column}/{row}",
        )

    def on_screen(self, *points):
        _, zoom, column, row = self.view
        box = self.page.locator("#map").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        return [(x + (point[0] - column) * 2**zoom, y + (point[1] - row) * 2**zoom) for point in points]

    def point_at(self, point):
        self.page.mouse.move(*self.on_screen(point)[0])

    def click(self, *points, button="left"):
        for x, y in self.on_screen(*points):
            self.page.mouse.click(x, y, button=button)

    def drag(self, *points, button="left"):
        first, *others = self.on_screen(*points)
        self.page.mouse.move(*first)
        self.page.mouse.down(button=button)
        for x, y in others:
            self.page.mouse.move(x, y)
        self.page.mouse.up(button=button)

    def wait_for_text(self, selector, text):
        """Unlike Playwright's own waits, this looks at every frame, so it can be timed."""
        self.page.wait_for_function(
            "([selector, text]) => document.querySelector(selector).innerText.includes(text)",
            arg=[selector, text],
        )

    def wait_until_saved(self):
        self.wait_for_text("#save-status", "Saved")

    def wait_for_map(self):
        self.wait_for_text("#map-status", "Map is up to date")

    def next_place(self):
        self.press("n")
        self.page.wait_for_selector("#next:enabled")

    def accept(self, key="Enter"):
        self.press(key)
        self.wait_until_saved()
