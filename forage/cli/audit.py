from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def command(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE", help="Label files, folders of them, or a sheet of flights.")
    ],
    model: Annotated[
        Path | None, Option("--model", "-m", help="A model to judge. Default: models fitted to the labels.")
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the report.")] = Path("audit"),
    image: options.Image = None,
    unlabelled: options.Unlabelled = None,
    class_field: options.ClassField = None,
    extent: options.Extent = None,
    species: options.SpeciesTable = None,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    site: options.Site = None,
    date: options.Date = None,
    group: options.Group = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Say whether to trust a model, and which labels to check."""
    result = forage.audit(
        sources,
        model,
        output,
        image=image,
        unlabelled=unlabelled,
        class_field=class_field,
        extent=extent,
        species=species,
        bands=bands,
        gsd_cm=gsd_cm,
        full_scale=full_scale,
        site=site,
        date=date,
        group=group,
        seed=seed,
        threads=threads,
        overwrite=overwrite,
    )
    options.show(result, as_json)
