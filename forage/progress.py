"""Progress with time left: a bar on a terminal or in a notebook, plain lines in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec

log = logging.getLogger(__name__)

Advance = Callable[[float], None]

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def progress(description: str, total: float) -> Iterator[Advance]:
    """Yield a function to call with each amount of work done, out of `total`."""
    # rich needs ipywidgets to draw in a notebook.
    if not (sys.stderr.isatty() or ("ipykernel" in sys.modules and find_spec("ipywidgets"))):
        yield _Lines(description, total).advance
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


class _Lines:
    def __init__(self, description: str, total: float) -> None:
        self.description, self.total, self.done = description, total, 0.0
        self.started = self.last_line = time.monotonic()
        log.info("%s", description)

    def advance(self, amount: float) -> None:
        self.done += amount
        now = time.monotonic()
        if now - self.last_line >= _SECONDS_BETWEEN_LINES and 0 < self.done < self.total:
            self.last_line = now
            left = timedelta(seconds=round((now - self.started) * (self.total / self.done - 1)))
            log.info("%s: %.0f%%, %s left", self.description, 100 * self.done / self.total, left)
