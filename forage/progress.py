"""What a run says while it works: notes, warnings, and progress with the time left."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import timedelta
from html import escape

log = logging.getLogger(__name__)

Advance = Callable[[float], None]

_is_quiet = ContextVar("is_quiet", default=False)


class Stderr(logging.Handler):
    """Writes to whatever stderr is now, so that lines appear above a live bar, or in the running cell."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + self.format(record), file=sys.stderr)


def report_by_default() -> None:
    """Print notes and warnings, unless the program has set up logging of its own.

    Libraries usually keep quiet, but these notes say which model was used and what blanks were taken for.
    """
    root = logging.getLogger("forage")
    handler = Stderr()
    handler.addFilter(lambda _: not logging.root.handlers)
    root.addHandler(handler)
    root.setLevel(root.level or logging.INFO)


def progress(description: str, total: float) -> AbstractContextManager[Advance]:
    """Yield a function to call with each amount of work done, out of `total`."""
    if _is_quiet.get() or not log.isEnabledFor(logging.INFO):
        return nullcontext(lambda _: None)
    if _has_kernel():
        return _in_notebook(description, total)
    return _on_terminal(description, total) if sys.stderr.isatty() else _in_log(description, total)


@contextmanager
def quietly() -> Iterator[None]:
    """Show no progress from this thread, whose work nobody is waiting for at the terminal."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def _has_kernel() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


@contextmanager
def _on_terminal(description: str, total: float) -> Iterator[Advance]:
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task(description, total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _in_notebook(description: str, total: float) -> Iterator[Advance]:
    """Plain HTML, since rich's bars need ipywidgets."""
    from IPython.display import HTML, display

    def bar(share: float, left: timedelta) -> None:
        shown.update(HTML(f'{escape(description)} <progress value="{share:.3f}"></progress> {left} left'))

    shown = display(HTML(f"{escape(description)} <progress></progress>"), display_id=True)
    try:
        yield _every(0.5, total, bar)
    finally:
        shown.update(HTML(""))


@contextmanager
def _in_log(description: str, total: float) -> Iterator[Advance]:
    def line(share: float, left: timedelta) -> None:
        log.info("%s: %.0f%%, %s left", description, 100 * share, left)

    log.info("%s", description)
    yield _every(float(os.environ.get("FORAGE_PROGRESS_S", 10)), total, line)


def _every(seconds: float, total: float, report: Callable[[float, timedelta], None]) -> Advance:
    """Report the share done and the time left, at most this often."""
    started = reported = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, reported
        done += amount
        now = time.monotonic()
        if now - reported >= seconds and 0 < done < total:
            reported = now
            report(done / total, timedelta(seconds=round((now - started) * (total / done - 1))))

    return advance
