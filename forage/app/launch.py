"""`label`: start the app on this computer."""

import datetime as dt
import os
import secrets
import socket
import threading
import webbrowser
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, Self

import uvicorn

from forage.app.pictures import Pictures
from forage.app.server import Session, make_app
from forage.app.session import Labelling
from forage.errors import UsageError
from forage.labels.annotations import RULE_FILE
from forage.mapping.batch import Images
from forage.models.model import Model, load_model
from forage.outputs import check_writable, needed
from forage.raster.reader import Bands, PictureOptions
from forage.results import Part, Result

_LOOPBACK = "127.0.0.1"
_USUAL_PORTS = range(8642, 8662)
"""A restarted app gets its port back, and with it the edits that the browser couldn't deliver."""
_SIZES_PX = range(128, 2049)


@dataclass(frozen=True, repr=False)
class App(Result):
    """A running app, which a notebook shows in place. It runs until `stop`, or the end of a ``with`` block.

    Attributes
    ----------
    url
        Its address, with the token. Whoever has it can see the pictures and change the labels.
    folder
        Where it saves: the chips, or the sample.
    """

    url: str
    folder: Path
    _server: uvicorn.Server = field(repr=False)
    _thread: threading.Thread = field(repr=False)

    def wait(self) -> None:
        """Block until Ctrl+C, and then stop."""
        with suppress(KeyboardInterrupt):
            while self._thread.is_alive():
                self._thread.join(0.5)  # On Windows, an endless wait can't be interrupted.
        self.stop()

    def stop(self) -> None:
        """Close the server, and cancel any job that it started. All that was labelled is saved already."""
        self._server.should_exit = True
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def describe(self) -> list[Part]:
        return [f"{self.url}\nOpen this address in a browser. Your work is saved in {self.folder} as you go."]

    def to_dict(self) -> dict[str, Any]:
        return {"url": self.url, "folder": str(self.folder)}

    def _repr_html_(self) -> str:
        url = escape(self.url)
        return (
            f'<p><a href="{url}" target="_blank" rel="noreferrer">Open in a tab of its own</a></p>'
            f'<iframe src="{url}" style="width:100%;height:720px;border:0"></iframe>'
        )


def label(
    images: Images,
    output: str | os.PathLike[str] = "chips",
    *,
    model: str | os.PathLike[str] | Model | None = None,
    port: int | None = None,
    browser: bool = False,
    size_px: int = 512,
    site: str | None = None,
    date: str | dt.date | None = None,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
) -> App:
    """Start a web app in which to label pictures and watch their map appear, or to answer a sample's checks.

    Parameters
    ----------
    images
        Files of mosaics or photos, in any form that `map` takes. Or a folder that `sample` wrote.
    output
        The folder of chips, which may hold earlier ones. A sample's examples of each species come from it.
    model
        Its map is shown until the first edit, and refitting starts from it.
    port
        Default: the first free one from 8642. 0 takes any.
    browser
        Whether to open the app in the default browser.
    size_px
        The side of a square, in the picture's pixels.
    site, date, bands, gsd_cm, full_scale
        As for `map`.

    Returns
    -------
    App
        It is running, in the background.
    """
    if size_px not in _SIZES_PX:
        raise UsageError(f"--size-px must be from {_SIZES_PX[0]} to {_SIZES_PX[-1]} pixels, not {size_px}.")
    only = images[0] if isinstance(images, list | tuple) and len(images) == 1 else images
    session: Session
    if isinstance(only, str | os.PathLike) and _is_sample(Path(only)):
        from forage.app.checking import Checking

        session = Checking(Path(only), needed(output))
    else:
        check_writable(needed(output) / RULE_FILE)
        given = None if model is None else load_model(model)
        options = PictureOptions(bands, gsd_cm, full_scale)
        options = options.for_model(given.full_scale) if given else options
        session = Labelling(Pictures(images, options, site, date), needed(output), given, size_px)
    app = _serve(session, _listen(port))
    if browser:
        threading.Thread(target=webbrowser.open, args=[app.url], daemon=True).start()
    return app


def _is_sample(path: Path) -> bool:
    if not path.is_dir():
        return False
    from forage.estimation.checks import is_sample

    return is_sample(path)


def _listen(port: int | None) -> socket.socket:
    for candidate in (*_USUAL_PORTS, 0) if port is None else (port,):
        with suppress(OSError, OverflowError):
            return socket.create_server((_LOOPBACK, candidate))
    raise UsageError(f"Port {port} is in use, or isn't allowed. Choose another with --port, or leave it out.")


def _serve(session: Session, listener: socket.socket) -> App:
    token = secrets.token_hex(24)
    config = uvicorn.Config(
        make_app(session, token),
        log_config=None,
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=5,
    )
    server = uvicorn.Server(config)

    def run() -> None:
        try:
            server.run([listener])
        finally:
            session.close()

    thread = threading.Thread(target=run, name="forage-server", daemon=True)
    thread.start()
    return App(
        f"http://{_LOOPBACK}:{listener.getsockname()[1]}/?token={token}", session.folder, server, thread
    )
