from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options
from forage.errors import UsageError


class Units(StrEnum):
    pixels = "pixels"
    map = "map"


def command(
    image: Annotated[Path, Argument(metavar="IMAGE", help="A picture or mosaic.")],
    at: Annotated[
        str, Option(metavar="X,Y", help="A pixel's column and row, or a place in the picture's CRS.")
    ],
    model: options.ModelPath = None,
    output: Annotated[Path, Option("--output", "-o", help="A .png, or a folder for it.")] = Path(
        "explanations"
    ),
    units: Annotated[Units | None, Option(help="What --at is in, where it could be either.")] = None,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Show why a model gives one place its class."""
    from forage.sheets.values import parse_pair

    try:
        place = parse_pair(at)
    except ValueError as error:
        raise UsageError(f"--at {at!r} {error}.") from error
    result = forage.explain(
        image,
        place,
        model,
        output,
        units=units,
        bands=bands,
        gsd_cm=gsd_cm,
        full_scale=full_scale,
        seed=seed,
        threads=threads,
        overwrite=overwrite,
    )
    options.show(result, as_json)
