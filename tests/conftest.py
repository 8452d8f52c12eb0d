import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import forage
from forage.cli import main
from forage.synthetic.demo import write_meadow

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of real imagery and format samples, which can't be distributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("needs the real data in ../shared, which isn't distributed with the project")
    return folder


@dataclass
class Run:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run a ``forage`` command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Run(stopped.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="module")
def chromium():
    # One a module: while Playwright runs, nothing else can start an event loop in this thread.
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def browser(chromium):
    """Open an HTML file offline, as a Playwright page. An outside request, alert or error fails the test."""
    context = chromium.new_context(offline=True, viewport={"width": 1200, "height": 800})
    faults = []

    def open_page(path):
        page, folder = context.new_page(), path.parent.as_uri()
        page.on("request", lambda request: request.url.startswith(folder) or faults.append(request.url[:200]))
        page.on("console", lambda line: line.type != "error" or faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert not faults


@pytest.fixture(scope="session")
def meadow(tmp_path_factory):
    """A small generated meadow to train on: ``.mosaic``, ``.labels`` and ``.scene``. Do not alter."""
    return write_meadow(tmp_path_factory.mktemp("labelled") / "plot.tif", seed=0, width=1200, height=1000)


@pytest.fixture(scope="session")
def other_meadow(tmp_path_factory):
    """Another place with the same species, which `meadow_model` hasn't seen."""
    return write_meadow(tmp_path_factory.mktemp("survey") / "meadow.tif", seed=1, width=900, height=700)


@pytest.fixture(scope="session")
def meadow_model(meadow, tmp_path_factory):
    """A default model trained on `meadow`, and saved at its ``.path``."""
    return forage.train(meadow.labels, tmp_path_factory.mktemp("model") / "model.forage")


@pytest.fixture(scope="session")
def meadow_map(other_meadow, meadow_model, tmp_path_factory):
    """The map of `other_meadow` by `meadow_model`."""
    return forage.map(other_meadow.mosaic, meadow_model, tmp_path_factory.mktemp("maps"))
