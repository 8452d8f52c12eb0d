"""The ``forage`` command. Each module parses one command, calls the Python API and prints."""

import logging
import sys
from importlib import import_module
from typing import Annotated

import typer

import forage
from forage.errors import ForageError, UsageError
from forage.machine import tune_process
from forage.progress import Stderr

COMMANDS = (
    "chips",
    "train",
    "info",
    "audit",
    "explain",
    "map",
    "compare",
    "patches",
    "summarize",
    "sample",
    "estimate",
    "view",
    "demo",
)

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for _name in COMMANDS:
    app.command(_name)(import_module(f"forage.cli.{_name}").command)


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


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        tune_process()
    logging.getLogger("forage").handlers = [Stderr()]
    try:
        app(arguments, prog_name="forage")
    except (ForageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
