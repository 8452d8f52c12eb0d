"""The commands `map` and `demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def map(
    images: Annotated[
        list[Path],
        Argument(metavar="IMAGE", help="Pictures, folders, patterns, lists or a sheet of flights."),
    ],
    model: options.ModelPath = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the maps.")] = Path("maps"),
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    site: options.Site = None,
    date: options.Date = None,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler whose workers do the classifying.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Map the species in pictures or mosaics."""
    try:
        result = forage.map(
            images[0] if len(images) == 1 else images,
            model,
            output,
            threads=threads,
            overwrite=overwrite,
            site=site,
            date=date,
            bands=bands,
            gsd_cm=gsd_cm,
            full_scale=full_scale,
            scheduler=scheduler,
        )
    except forage.IncompleteBatch as incomplete:
        options.show(incomplete.batch, as_json)
        raise
    options.show(result, as_json)


def demo(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder for it all.")] = Path("forage-demo"),
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Train, map and compare on a synthetic meadow."""
    from forage.synthetic.demo import run_demo

    options.show(run_demo(folder, seed=seed), as_json)
