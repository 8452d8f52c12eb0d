"""The ``forage`` command. Each subcommand parses its options, calls the Python API and prints."""

import logging
import sys
from typing import Annotated

import typer

import forage
from forage.cli import (
    ecology_commands,
    estimation_commands,
    evaluation_commands,
    labelling_commands,
    mapping_commands,
    training_commands,
)
from forage.errors import ForageError, UsageError
from forage.parallel import tune_process
from forage.progress import Stderr

COMMANDS = (
    labelling_commands.chips,
    training_commands.train,
    training_commands.info,
    evaluation_commands.audit,
    evaluation_commands.explain,
    mapping_commands.map,
    evaluation_commands.compare,
    ecology_commands.patches,
    ecology_commands.summarize,
    estimation_commands.sample,
    estimation_commands.estimate,
    labelling_commands.view,
    mapping_commands.demo,
)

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


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        tune_process()
    logging.getLogger("forage").handlers = [Stderr()]
    try:
        app(arguments, prog_name="forage")
    except (ForageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
