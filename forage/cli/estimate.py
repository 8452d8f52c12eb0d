from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def command(
    sheet: Annotated[Path, Argument(metavar="SHEET", help="The sheet from `forage sample`, filled in.")],
    sample: Annotated[Path | None, Option(help="The sample's folder, if the sheet isn't in it.")] = None,
    species: options.SpeciesTable = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn checked points into adjusted areas with 95% intervals."""
    options.show(forage.estimate(sheet, sample=sample, species=species), as_json)
