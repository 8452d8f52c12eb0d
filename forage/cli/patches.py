from pathlib import Path
from typing import Annotated

from typer import Option

import forage
from forage.cli import options


def command(
    species_map: options.Map,
    output: Annotated[
        Path | None, Option("--output", "-o", help="GeoPackage. Default: NAME.patches.gpkg beside the map.")
    ] = None,
    min_area: Annotated[float, Option(metavar="M2", help="Leave out smaller patches.")] = 0,
    simplify: Annotated[
        float, Option(metavar="METRES", help="Let outlines stray this far from the pixels.")
    ] = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Outline and measure each patch of bloom."""
    result = forage.patches(
        species_map, output, min_area_m2=min_area, simplify_m=simplify, overwrite=overwrite
    )
    options.show(result, as_json)
