"""The commands `sample` and `estimate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def sample(
    maps: Annotated[list[Path], Argument(metavar="MAP", help="Species maps, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder for the sheet.")] = Path("{map}.sample"),
    points: Annotated[
        int | None,
        Option(help="How many in all, for areas. Default: up to 600 for a map, or 2,000 for a study."),
    ] = None,
    squares: Annotated[int | None, Option(help="How many in all, for counts. Default: 40 a flight.")] = None,
    margin_percent: Annotated[float, Option(help="The ± wanted on each species' area.")] = 25,
    zones: Annotated[Path | None, Option(help="Plots that will be reported, as polygons.")] = None,
    group_field: Annotated[
        str | None, Option(help="Column that groups the zones, such as treatment.")
    ] = None,
    hives: Annotated[Path | None, Option(help="Hives that will be reported, as points or a sheet.")] = None,
    radius_m: Annotated[float, Option("--radius-m", "--radius", help="The range of each hive.")] = 1000,
    rule: Annotated[
        str | None,
        Option(metavar="petals|plants", help="What the labels cover. Default: as recorded, or else plants."),
    ] = None,
    image: options.MovedPhoto = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Draw random checks, or add to them, for figures that can be published."""
    result = forage.sample(
        maps,
        output,
        points=points,
        squares=squares,
        margin_percent=margin_percent,
        zones=zones,
        group_field=group_field,
        hives=hives,
        radius_m=radius_m,
        rule=rule,
        image=image,
        seed=seed,
        overwrite=overwrite,
    )
    options.show(result, as_json)


def estimate(
    sheet: Annotated[Path, Argument(metavar="SHEET", help="A sample's folder, or its sheet, filled in.")],
    sample: Annotated[Path | None, Option(help="The sample's folder, if the sheet isn't in it.")] = None,
    species: options.SpeciesTable = None,
    as_json: options.AsJson = False,
) -> None:
    """Turn a sample's answers into adjusted areas and counts, with 95% intervals."""
    options.show(forage.estimate(sheet, sample=sample, species=species), as_json)
