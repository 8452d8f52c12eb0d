import pytest

from tests.app.driver import LAPTOP, Server, User
from tests.app.scenes import write_field


@pytest.fixture
def tabs(chromium):
    """Open the app in a new tab of one browser. A request elsewhere, an alert or an error fails the test."""
    context = chromium.new_context(viewport=LAPTOP)
    faults = []

    def open_tab(url=None):
        page = context.new_page()
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "dialog",
            lambda dialog: (dialog.type == "beforeunload" or faults.append(dialog.message), dialog.accept()),
        )
        return User(page, url) if url else page

    yield open_tab
    context.close()
    assert not faults


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with two flights of one field, and their sheet. The second is shifted, and twice as coarse."""
    folder = tmp_path_factory.mktemp("site")
    write_field(folder / "june.tif")
    write_field(folder / "july.tif", west_px=100, step=2)
    (folder / "flights.csv").write_text(
        "mosaic,site,date\njune.tif,<b>Hill,2024-06-03\njuly.tif,<b>Hill,2024-07-01\n"
    )
    return folder


@pytest.fixture(scope="module")
def server(site):
    with Server(site, "flights.csv", "--size-px", 256) as running:
        yield running
