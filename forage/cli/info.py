from pathlib import Path
from typing import Annotated

from typer import Argument

import forage
from forage.cli import options


def command(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="Default: ./model.forage, then $FORAGE_MODEL.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a model was trained on, and how it scored."""
    options.show(forage.load_model(model), as_json)
