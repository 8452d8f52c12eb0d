"""The commands `sample` and `estimate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def sample(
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


def estimate(
    sheet: Annotated[Path, Argument(metavar="SHEET", help="The sheet from `forage sample`, filled in.")],
    sample: Annotated[Path | None, Option(help="The sample's folder, if the sheet isn't in it.")] = None,
    species: options.SpeciesTable = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn checked points into adjusted areas with 95% intervals."""
    options.show(forage.estimate(sheet, sample=sample, species=species), as_json)
