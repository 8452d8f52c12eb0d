from pathlib import Path
from typing import Annotated

from typer import Option

import forage
from forage.cli import options


def command(
    species_map: options.Map,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the sheet.")] = Path("{map}.sample"),
    points: Annotated[
        int | None,
        Option(help="How many. Default: what --margin-percent needs, from 50 a stratum up to 600."),
    ] = None,
    margin_percent: Annotated[float, Option(help="The ± wanted on each species' area.")] = 25,
    image: options.MovedPhoto = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw random check points, for areas that can be published."""
    result = forage.sample(
        species_map,
        output,
        points=points,
        margin_percent=margin_percent,
        image=image,
        seed=seed,
        overwrite=overwrite,
    )
    options.show(result, as_json)
