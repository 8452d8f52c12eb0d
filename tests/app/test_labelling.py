"""The labelling page, driven in Chromium against the real server."""

import http.client
import json
import shlex
import shutil

import cv2
import numpy as np
import psutil
import pytest
from pyproj import Transformer
from rasterio.windows import Window

import forage
from forage.classes import UNKNOWN
from forage.diagnostics.label_errors import RECORD
from forage.geo.grid import paste
from tests.app.driver import Server
from tests.app.scenes import BLOOMS, GRASS, HEIGHT, STANDS, VIOLET, WIDTH, YELLOW, inside
from tests.ecology.scenes import CRSS, EAST, NORTH

HOSTILE = "<img src=x onerror=alert(1)>"
FIRST_COLOUR = (0, 215, 255)


@pytest.fixture
def chips(site):
    """The shared server's folder, empty. The server keeps nothing of the labels but what is in it."""
    shutil.rmtree(site / "chips", ignore_errors=True)
    return site / "chips"


@pytest.fixture
def user(chips, server, tabs):
    user = tabs(server.url)
    user.begin("petals", "daisy", "sage")
    user.press("1")
    user.go_to(384, 256)
    return user


def saved(chips):
    """What any command reads from the folder: a name for each pixel of the mosaic, and the marks."""
    names = np.full((HEIGHT, WIDTH), "", object)
    marks = []
    for labels in forage.read_labels(chips):
        chip = labels.chip.window
        table = np.array([*labels.classes, *[""] * (UNKNOWN + 1 - len(labels.classes))], object)
        paste(table[labels.rasterise()], chip, names, Window(0, 0, WIDTH, HEIGHT))
        places = np.c_[labels.marks.columns + chip.col_off, labels.marks.rows + chip.row_off].round()
        marks += [
            (table[code], *place) for code, place in zip(labels.marks.codes, places.tolist(), strict=True)
        ]
    return names, sorted(marks)


def sees(user, point, colour):
    """Wait until the screen has a colour at a point of the picture."""
    ((x, y),) = user.on_screen(point)
    for _ in range(50):
        png = user.page.screenshot(clip={"x": x - 1, "y": y - 1, "width": 3, "height": 3})
        seen = cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_COLOR_RGB).mean(axis=(0, 1))
        if np.abs(seen - colour).max() < 14:
            return
    pytest.fail(f"{point} is {seen}, not {colour}")


def test_the_first_screen_records_the_rule_and_names_stay_text(chips, server, tabs):
    user = tabs(server.url)
    assert user.page.is_visible("#welcome")
    user.begin("plants", HOSTILE)
    user.wait_for_text("#coach b", "Label some")
    assert user.page.inner_text("#coach b") == f"Label some {HOSTILE}"
    assert user.page.inner_text("#pictures option >> nth=0") == "<b>Hill · 2024-06-03 · june.tif"
    user.go_to(384, 256)
    user.drag((420, 165), (430, 175))
    user.wait_for_text("#pointed", f"Labelled: {HOSTILE}")
    labels = forage.read_labels(chips)
    assert (labels.rule, labels.classes) == ("plants", ("ground", HOSTILE))
    assert (labels[0].site, labels[0].date) == ("<b>Hill", "2024-06-03")

    user.page.dblclick(".choice >> nth=0")
    user.page.fill("#rename input", "Ground")
    user.press("Enter")
    user.wait_for_text("#rename .error", "keeps the name")
    user.page.fill("#rename input", "sage")
    user.press("Enter")
    user.wait_for_text("#classes", "sage")
    assert forage.read_labels(chips).classes == ("ground", "sage")
    assert not tabs(server.url).page.is_visible("#welcome")


def test_looking_at_the_picture_and_its_other_flight(user):
    sees(user, (426, 170), VIOLET)
    user.drag((300, 300), (250, 320), (200, 340), button="right")
    assert user.view[1:] == (0, 484, 216)
    user.go_to(386, 60, zoom=3)
    sees(user, (386 + 6, 60), YELLOW)
    sees(user, (386 + 11, 60), GRASS)

    user.point_at((400.5, 50.5))
    user.wait_for_text("#coordinates", "column 400, row 50")
    east, north = EAST + 4.005, NORTH - 0.505
    longitude, latitude = Transformer.from_crs(CRSS["utm"], 4326, always_xy=True).transform(east, north)
    assert f"latitude {latitude:.7f}, longitude {longitude:.7f}" in user.page.inner_text("#coordinates")

    user.click((395, 70))
    sees(user, (395, 70), FIRST_COLOUR)
    user.page.keyboard.down("h")
    sees(user, (395, 70), GRASS)
    user.page.keyboard.up("h")
    sees(user, (395, 70), FIRST_COLOUR)

    user.go_to(426, 170)
    user.press("]")
    user.page.wait_for_function("() => document.title.startsWith('july')")
    assert user.view[1:] == pytest.approx((1, (426 - 100) / 2, 170 / 2), abs=0.5)
    sees(user, (163, 85), VIOLET)


def test_every_tool_saves_labels_that_other_commands_read(user, chips):
    user.click((306, 40), (386, 60), (386, 60), (461, 45))
    user.click((461, 45), button="right")
    user.press("2", "p")
    user.click((230, 150), (290, 150), (290, 200), (230, 200))
    user.press("Enter", "0")
    user.drag((200, 300), (320, 300))
    user.press("x")
    user.drag((300, 300), (300, 340))
    user.press("e")
    user.drag((270, 140), (270, 210))
    user.wait_until_saved()

    names, marks = saved(chips)
    assert marks == [("daisy", 306, 40), ("daisy", 386, 60)]
    assert list(names[175, [225, 235, 255, 256, 270, 285, 295]]) == [
        "",
        "sage",
        "sage",
        "sage",
        "",
        "sage",
        "",
    ]
    assert list(names[300, [185, 195, 256, 300, 325]]) == ["", "ground", "ground", "", "ground"]
    assert list(names[[288, 292, 308, 312], 220]) == ["", "ground", "ground", ""]
    assert names[100, 400] == "", "a few clicks don't make the rest of their square ground"
    assert forage.read_labels(chips).rule == "petals"

    user.press("Control+z", "Control+z")
    user.wait_until_saved()
    undone, _ = saved(chips)
    assert (undone[175, 270], undone[300, 300]) == ("sage", "ground")
    user.press("Control+Shift+z", "Control+y")
    user.wait_until_saved()
    assert (saved(chips)[0] == names).all()
    while user.page.is_enabled("#undo"):
        user.press("Control+z")
    user.wait_until_saved()
    assert [path.name for path in chips.glob("*.json")] == ["labelling.json"]


def test_two_tabs_and_labelme_share_a_chip(user, chips, server, tabs):
    other = tabs(server.url)
    other.go_to(384, 256)
    user.click((306, 40))
    other.click((386, 60))
    user.wait_for_text("#classes", "2 dots")

    (path,) = chips.glob("june*.json")
    document = json.loads(path.read_text())
    document["shapes"].append({"label": "Clover", "shape_type": "circle", "points": [[100, 150], [120, 150]]})
    path.write_text(json.dumps(document | {"note": "kept"}))
    other.point_at((356, 150))
    other.wait_for_text("#pointed", "Labelled: Clover")

    user.press("Control+z")
    user.wait_until_saved()
    names, marks = saved(chips)
    assert (marks, names[150, 356]) == ([("daisy", 386, 60)], "Clover")
    assert json.loads(path.read_text())["note"] == "kept"

    whole = path.read_text()
    path.write_text(whole[:50])
    other.click((461, 45))
    other.wait_for_text("#alarm", "Not saved: 1 edit")
    user.wait_for_text("#problems", f"{path.name} is damaged")
    assert path.read_text() == whole[:50]
    other.page.click("#alarm summary")
    other.page.click("text=Discard 1 edit for good")
    other.click((450, 90))
    other.wait_for_text("#alarm", "Not saved: 1 edit")
    path.write_text(whole)
    other.wait_until_saved()
    assert saved(chips)[1] == [("daisy", 386, 60), ("daisy", 450, 90)]


@pytest.mark.skipif(not psutil.LINUX, reason="limits another process's file sizes")
def test_a_full_disk_a_closed_tab_and_kill_9_lose_nothing(site, tmp_path, tabs):
    with Server(tmp_path, site / "june.tif") as first:
        user = tabs(first.url)
        user.begin("petals", "daisy")
        user.go_to(256, 256)
        user.click(BLOOMS[0])
        user.wait_until_saved()

        process = psutil.Process(first.process.pid)
        usual = process.rlimit(psutil.RLIMIT_FSIZE)
        process.rlimit(psutil.RLIMIT_FSIZE, (100, usual[1]))
        user.click(BLOOMS[1])
        user.wait_for_text("#alarm", "Check that the disk has room")
        assert user.page.inner_text("#save-status") == "Not saved"
        assert len(saved(tmp_path / "chips")[1]) == 1
        banner = user.page.locator("#alarm").bounding_box()
        assert banner["x"] + banner["width"] <= user.page.locator("#map").bounding_box()["x"]
        assert not user.page.is_visible("#alarm button"), "one stray click must not discard the edits"
        process.rlimit(psutil.RLIMIT_FSIZE, usual)
        user.wait_until_saved()
        assert not user.page.is_visible("#alarm")

        user.click(BLOOMS[2])  # It may be anywhere on its way.
    user.click(BLOOMS[3])
    user.wait_for_text("#alarm", "kept in this browser")
    user.page.close()
    assert len(saved(tmp_path / "chips")[1]) in (2, 3)

    with Server(tmp_path, site / "june.tif", port=first.port) as second:
        tabs(second.url).wait_for_text("#classes", "4 dots")
    assert saved(tmp_path / "chips")[1] == sorted(("daisy", *bloom) for bloom in BLOOMS[:4])


def test_from_a_few_labels_to_a_counted_map(user, chips, site, server):
    user.click(*inside(BLOOMS, 0, 0, 512)[:9])
    user.press("2", "b")
    for column, row in inside(STANDS, 0, 0, 512)[:3]:
        user.drag((column - 22, row - 8), (column + 22, row - 8), (column, row + 22))
    user.press("0")
    user.drag((20, 110), (490, 110), (490, 240), (20, 240))
    user.drag((120, 130), (120, 215), (220, 215), (220, 130))
    user.wait_for_text("#map-status", "behind the labels")
    user.wait_for_map()
    user.point_at(STANDS[2])
    user.wait_for_text("#pointed", "Map: sage")

    # A correction overrules the map, whatever the model makes of it.
    user.go_to(640, 384)
    user.press("x")
    user.drag((660, 426), (705, 426))
    user.wait_for_map()
    user.accept()
    assert "right before you corrected it" in user.page.inner_text("#toast")
    names, marks = saved(chips)
    assert (names[426, 682], names[445, 682], names[350, 540]) == ("", "sage", "ground")
    found = np.array(sorted(inside([mark[1:] for mark in marks], 512, 256)))
    assert found == pytest.approx(np.array(inside(BLOOMS, 512, 256)), abs=4)
    assert [labels.chip.window.col_off for labels in forage.read_labels(chips) if labels.drafted] == [512]
    user.wait_for_text("#score", "%")
    assert int(user.page.inner_text("#score").rstrip("%")) > 80

    for _ in range(2):
        user.next_place()
        user.wait_for_map()
        user.accept()
    assert sum(labels.complete for labels in forage.read_labels(chips)) == 3

    (site / "model.forage").write_text("someone's model")
    user.page.click("#finish")
    user.page.click("#job >> text=Cancel")
    user.wait_for_text("#toast", "Cancelled")
    user.page.click("#finish")
    user.wait_for_text("#job", "Step 1 of 2")
    user.page.wait_for_selector("#job :is(table, .error)")
    assert user.page.inner_text("#job h2") == "Your map is ready"
    assert (site / "model.forage").read_text() == "someone's model"
    assert list(map(shlex.split, user.page.inner_text("#job pre >> nth=0").splitlines())) == [
        ["forage", "train", "chips", "-o", "model-2.forage"],
        ["forage", "map", "flights.csv", "-m", "model-2.forage", "-o", "maps-2"],
    ]
    june, july = (forage.open_map(site / f"maps-2/{name}.species.tif") for name in ("june", "july"))
    assert june.areas["daisy"]["count"] == pytest.approx(len(BLOOMS), abs=2) and june.rule == "petals"
    total = june.areas["daisy"]["count"] + july.areas["daisy"]["count"]
    assert user.page.locator("#job td").all_inner_texts()[:2] == ["daisy", f"{total} blooms"]
    assert "began as" in user.page.inner_text("#job .content")

    user.page.click("text=Show the map")
    user.wait_for_text("#map-status", "The finished map")
    assert f"daisy: {june.areas['daisy']['count']} blooms" in user.page.inner_text("#coach")
    user.point_at(STANDS[-1])
    user.wait_for_text("#pointed", "Map: sage")


def test_the_audit_s_suspects_are_visited_in_turn(user, chips, site):
    user.click((306, 40))
    user.press("s")
    user.wait_for_text("#job h2", "Look for mistaken labels?")
    user.page.click("text=Start the audit")
    user.page.click("#job >> text=Cancel")
    user.wait_for_text("#toast", "Cancelled")

    (path,) = chips.glob("june*.json")
    suspect = {"file_from_audit": f"../chips/{path.name}", "window": [40, 30, 20, 20], "message": HOSTILE}
    (site / "audit").mkdir(exist_ok=True)
    (site / "audit" / RECORD).write_text(json.dumps({"suspects": [suspect]}))
    user.press("s")
    user.wait_for_text("#toast", f"Suspect 1 of 1. {HOSTILE}")
    assert user.view[2:] == (306, 40)
    user.press("s")
    user.wait_for_text("#toast", "no more")


def fetch(server, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    with connection.getresponse() as response:
        return response.status


def test_only_the_page_with_the_token_is_answered(server, chips):
    (key, _) = (picture["key"] for picture in server.api("project")["pictures"])
    token, rule = server.token, json.dumps({"rule": "petals"})
    assert fetch(server, f"/?token={token}") == 200
    assert [fetch(server, path) for path in ("/", "/?token=", f"/?token={token[:-1]}", "/?token=%C3%A9")] == [
        403
    ] * 4
    for path in (
        "api/state",
        f"tiles/{key}/0/0/0",
        f"overview/{key}",
        "static/label.js",
        "leaflet/leaflet.js",
    ):
        assert fetch(server, f"/{token}/{path}") == 200
        assert fetch(server, f"/{path}") == fetch(server, f"/{token[::-1]}/{path}") == 403
        assert fetch(server, f"/{token}/{path}", Host=f"example.org:{server.port}") == 403
    assert fetch(server, f"/{token}/api/state", Host="localhost:9000") == 200, "ssh may forward another port"

    assert fetch(server, "/api/rule", "POST", rule) == 403
    for origin in ("http://example.org", "null", f"http://127.0.0.1:{server.port + 1}"):
        assert fetch(server, f"/{token}/api/rule", "POST", rule, Origin=origin) == 403
    assert fetch(server, f"/{token}/api/rule", "POST", Content_Length="2000000") == 413
    assert fetch(server, f"/{token}/api/rule", "POST", Transfer_Encoding="chunked") == 413
    assert not chips.exists()

    for path in (
        "static/../server.py",
        "static/..%2Fserver.py",
        "leaflet/../../page.html",
        f"tiles/{key}/40/0/0",
    ):
        assert fetch(server, f"/{token}/{path}") == 404
    assert fetch(server, f"/{token}/overview/june.tif") == 400
    listening = [
        each.laddr.ip
        for each in psutil.Process(server.process.pid).net_connections()
        if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]


@pytest.mark.parametrize(
    "fields",
    [
        {"points": []},
        {"points": [[float("nan"), 0]]},
        {"radius": -1},
        {"name": "never added"},
        {"action": "accept", "model": "gone"},
        {"action": "complete", "points": [[-5, 0]]},
        {"action": "revert", "target": "unknown"},
    ],
)
def test_a_wrong_edit_is_refused_and_saves_nothing(server, chips, fields):
    key = server.api("project")["pictures"][0]["key"]
    edit = {
        "id": str(fields),
        "action": "paint",
        "picture": key,
        "name": "ground",
        "points": [[5, 5]],
    } | fields
    assert fetch(server, f"/{server.token}/api/edits", "POST", json.dumps(edit)) == 400
    assert not list(chips.glob("june*"))


def test_a_notebook_shows_the_app_in_a_frame_until_it_is_stopped(site, tmp_path, tabs):
    with forage.label(site / "june.tif", tmp_path / "chips", port=0) as app:
        page = tabs()
        page.set_content(app._repr_html_())
        page.frame_locator("iframe").locator("body[data-sharp] #welcome[open]").wait_for()
        page.close()
    with pytest.raises(ConnectionRefusedError):
        http.client.HTTPConnection(app.url.split("/")[2]).connect()
