from pathlib import Path
from typing import Annotated

from typer import Option

import forage
from forage.cli import options


def command(
    species_map: options.Map,
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("{map}.view.html"),
    image: options.MovedPhoto = None,
    comparison: Annotated[
        Path | None, Option(help="Folder from `forage compare`. Default: ./comparison, if it has this map.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Make one offline page that shows a map over its photo."""
    result = forage.view(species_map, output, image=image, comparison=comparison, overwrite=overwrite)
    options.show(result, as_json)
