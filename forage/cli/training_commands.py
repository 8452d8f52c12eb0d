"""The commands `train` and `info`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def train(
    sources: Annotated[
        list[Path], Argument(metavar="SOURCE", help="Label files, folders of them, or a sheet of flights.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file.")] = Path("model.forage"),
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
        bool, Option("--count", help="Also count the species whose outlines are single things.")
    ] = False,
    window_px: Annotated[int, Option(help="Side of a window in pixels.")] = 100,
    stride_px: Annotated[int, Option(help="Pixels from one window to the next.")] = 20,
    deep: Annotated[
        bool, Option("--deep", help="Fine-tune a pretrained network, for species that look alike.")
    ] = False,
    backbone: Annotated[
        str | None,
        Option(help="With --deep: a name on Hugging Face, or a folder. Default: microsoft/resnet-18."),
    ] = None,
    minutes: Annotated[float | None, Option(help="With --deep: the time to take. Default: 10.")] = None,
    steps: Annotated[
        int | None, Option(help="With --deep: the steps to take, in place of --minutes.")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Fit a model to labels, and score it on held-out ground."""
    model = forage.train(
        sources,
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
        window_px=window_px,
        stride_px=stride_px,
        deep=deep,
        backbone=backbone,
        minutes=minutes,
        steps=steps,
        seed=seed,
        threads=threads,
        overwrite=overwrite,
    )
    options.show(model, as_json)


def info(
    model: Annotated[
        Path | None, Argument(metavar="MODEL", help="Default: ./model.forage, then $FORAGE_MODEL.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a model was trained on, and how it scored."""
    options.show(forage.load_model(model), as_json)
