from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def command(
    maps: Annotated[
        Path, Argument(metavar="MAP", help="A species map, a folder of them, or the first labeller's labels.")
    ],
    labels: Annotated[
        list[Path] | None,
        Argument(
            metavar="LABELS", help="Label files, folders or a sheet of flights. A sheet may stand alone."
        ),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for tables and overlays.")] = Path(
        "comparison"
    ),
    image: options.Image = None,
    unlabelled: options.Unlabelled = None,
    class_field: options.ClassField = None,
    extent: options.Extent = None,
    species: options.SpeciesTable = None,
    site: options.Site = None,
    date: options.Date = None,
    other_flight: Annotated[
        bool, Option("--other-flight", help="Use labels of another date or picture, on the same grid.")
    ] = False,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    overlays: Annotated[bool, Option(help="Draw overlays, which takes longer than scoring.")] = True,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace other inputs' results, rather than using a subfolder.")
    ] = False,
    threads: options.Threads = None,
    as_json: options.AsJson = False,
) -> None:
    """Score maps against labels, or two labellers against each other."""
    result = forage.compare(
        maps,
        labels or None,
        output,
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        extent=extent,
        species=species,
        site=site,
        date=date,
        other_flight=other_flight,
        bands=bands,
        gsd_cm=gsd_cm,
        full_scale=full_scale,
        overlays=overlays,
        overwrite=overwrite,
        threads=threads,
    )
    options.show(result, as_json)
