"""The commands `compare`, `audit` and `explain`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options
from forage.errors import UsageError


def compare(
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


def audit(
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
    count: Annotated[
        bool, Option("--count", help="Also test counts of outlined species, as in train.")
    ] = False,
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
        count=count,
        seed=seed,
        threads=threads,
        overwrite=overwrite,
    )
    options.show(result, as_json)


class Units(StrEnum):
    pixels = "pixels"
    map = "map"


def explain(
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
    from forage.tables.parse import parse_pair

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
