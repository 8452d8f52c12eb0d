"""The ``forage`` command. Each subcommand parses its options, calls the Python API and prints."""

import logging
import os
import signal
import socket
import sys
import threading
from typing import Annotated

import typer

import forage
from forage.cli.commands import COMMANDS
from forage.errors import ForageError, UsageError
from forage.locks import exit_now
from forage.parallel import tune_process
from forage.progress import Stderr

_SHOW_CURSOR = b"\x1b[?25h"  # which a progress bar hides

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _command in COMMANDS:
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"forage {forage.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Map flower species in drone orthomosaics. To see it work, run `forage demo`."""


def _stop_at_once_on_signals() -> None:
    """Obey Ctrl-C and a scheduler's SIGTERM from a thread, since the main one may be deep in compiled code.

    No KeyboardInterrupt is raised, so no library can turn it into a traceback, or swallow it and carry on. A
    command that has more to do as it stops sets a handler of its own.
    """

    def leave_to_watcher(*_: object) -> None:
        pass

    def watch() -> None:
        with receiver, sender:
            while signal.getsignal(number := receiver.recv(1)[0]) is not leave_to_watcher:
                pass
            if os.isatty(2):
                os.write(2, _SHOW_CURSOR + b"\n")
            exit_now(128 + number)

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # as in a shell's background job
            signal.signal(number, leave_to_watcher)
    threading.Thread(target=watch, daemon=True).start()


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        _stop_at_once_on_signals()
        for stream in (sys.stdout, sys.stderr):  # Windows would redirect them in a code page.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        tune_process()
    logging.getLogger("forage").handlers = [Stderr()]
    try:
        app(arguments, prog_name="forage")
    except (ForageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
