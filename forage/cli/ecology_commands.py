"""The commands `patches` and `summarize`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

import forage
from forage.cli import options


def patches(
    species_map: Annotated[list[Path], Argument(metavar="MAP", help="Species maps, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="The GeoPackage.")] = Path("{map}.patches.gpkg"),
    min_area_m2: Annotated[float, Option(help="Leave out smaller patches.")] = 0,
    simplify_m: Annotated[float, Option(help="Let outlines stray this far from the pixels.")] = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Outline and measure each patch of bloom."""
    result = forage.patches(
        species_map, output, min_area_m2=min_area_m2, simplify_m=simplify_m, overwrite=overwrite
    )
    options.show(result, as_json)


def summarize(
    maps: Annotated[list[Path], Argument(metavar="MAP", help="Species maps, or folders of them.")],
    output: Annotated[Path, Option("--output", "-o", help="Folder for tables and figures.")] = Path(
        "summary"
    ),
    zones: Annotated[Path | None, Option(help="Plots, as polygons in a vector file.")] = None,
    zone_field: Annotated[str | None, Option(help="Column that names the zones.")] = None,
    group_field: Annotated[
        str | None, Option(help="Column that groups the zones, such as their treatment.")
    ] = None,
    grid_m: Annotated[float | None, Option("--grid-m", "--grid", help="Side of square cells.")] = None,
    hives: Annotated[Path | None, Option(help="Points in a vector file, or a sheet of coordinates.")] = None,
    radius_m: Annotated[
        list[str] | None,
        Option(
            "--radius-m",
            "--radius",
            metavar="METRES,...",
            help="Outer radius of each ring. Default: 250,500,1000.",
        ),
    ] = None,
    alpha_m: Annotated[float, Option(help="Forage is weighted by exp(-distance / alpha).")] = 500,
    habitats: Annotated[
        Path | None,
        Option(metavar="POLYGONS", help="Scale scattered photos up to these habitats, and to hives."),
    ] = None,
    habitat_field: Annotated[str | None, Option(help="Column that names the habitats.")] = None,
    traits: Annotated[
        Path | None, Option(help="Sheet of flowers per m² or per bloom, and their rewards.")
    ] = None,
    counts: Annotated[
        Path | None, Option(help="Sheet of flowers counted in plots or on marked plants.")
    ] = None,
    species: options.SpeciesTable = None,
    estimates: Annotated[
        list[Path] | None, Option(metavar="SHEET", help="Filled checks, to take out the maps' errors.")
    ] = None,
    breaks_percent: Annotated[
        str | None,
        Option(metavar="PERCENT,...", help="Upper limits of cover classes. Default: Daubenmire's."),
    ] = None,
    cover_names: Annotated[
        str | None, Option(metavar="NAME,...", help="Of the cover classes: one more than there are breaks.")
    ] = None,
    gap_percent: Annotated[
        float, Option(help="A flight with at most this % of peak supply is in a gap.")
    ] = 10,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Add up bloom by map, plot, grid cell, habitat, hive and date."""
    result = forage.summarize(
        maps,
        output,
        zones=zones,
        zone_field=zone_field,
        group_field=group_field,
        grid_m=grid_m,
        hives=hives,
        radius_m=[metres for text in radius_m or ["250,500,1000"] for metres in _numbers(text, "--radius-m")],
        alpha_m=alpha_m,
        habitats=habitats,
        habitat_field=habitat_field,
        traits=traits,
        counts=counts,
        species=species,
        estimates=estimates or (),
        breaks_percent=None if breaks_percent is None else _numbers(breaks_percent, "--breaks-percent"),
        cover_names=None if cover_names is None else [name.strip() for name in cover_names.split(",")],
        gap_percent=gap_percent,
        overwrite=overwrite,
    )
    options.show(result, as_json)


def _numbers(text: str, option: str) -> list[float]:
    """Rising order is required because it shows up commas that were meant as something else, as in 1,000."""
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = []
    if not numbers or numbers != sorted(numbers):
        raise BadParameter(f"{text!r} is not rising numbers between commas.", param_hint=option)
    return numbers
