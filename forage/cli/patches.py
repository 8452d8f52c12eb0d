from pathlib import Path
from typing import Annotated

from typer import Option

import forage
from forage.cli import options


def command(
    species_map: options.Map,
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
