"""The commands `label`, `chips` and `view`."""

import signal
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import forage
from forage.cli import options


def label(
    images: Annotated[
        list[Path],
        Argument(metavar="IMAGE", help="Pictures, folders or a sheet of flights. Or a sample, to check it."),
    ],
    output: Annotated[Path, Option("--output", "-o", help="Folder for the labels.")] = Path("chips"),
    model: Annotated[Path | None, Option("--model", "-m", help="Start from this model's map.")] = None,
    port: Annotated[int | None, Option(metavar="N", help="Default: the first free one from 8642.")] = None,
    browser: Annotated[bool, Option(help="Open the app in a browser.")] = True,
    size_px: Annotated[int, Option(help="Side of a square, in the mosaic's pixels.")] = 512,
    site: options.Site = None,
    date: options.Date = None,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    as_json: options.AsJson = False,
) -> None:
    """Label in a browser and watch the map appear, or answer a sample's checks."""
    app = forage.label(
        images,
        output,
        model=model,
        port=port,
        browser=browser,
        size_px=size_px,
        site=site,
        date=date,
        bands=bands,
        gsd_cm=gsd_cm,
        full_scale=full_scale,
    )
    options.show(app, as_json)
    sys.stdout.flush()
    print("Press Ctrl+C to stop.", file=sys.stderr)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # so that a save in hand is finished
    app.wait()


def chips(
    images: Annotated[
        list[Path],
        Argument(metavar="IMAGE", help="Pictures, folders, patterns, lists or a sheet of flights."),
    ],
    model: Annotated[
        Path | None,
        Option("--model", "-m", help="Choose places where this model struggles, and draft their labels."),
    ] = None,
    output: Annotated[Path, Option("--output", "-o", help="Folder for the chips.")] = Path("chips"),
    count: Annotated[int, Option("--count", "-n", help="How many chips to add.")] = 20,
    size_px: Annotated[int, Option(help="Side of a chip, in the mosaic's pixels.")] = 1024,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    site: options.Site = None,
    date: options.Date = None,
    bands: options.Bands = None,
    gsd_cm: options.GsdCm = None,
    full_scale: options.FullScale = None,
    as_json: options.AsJson = False,
) -> None:
    """Cut small pictures to label in LabelMe. Earlier chips and labels are never changed."""
    result = forage.chips(
        images,
        model,
        output,
        count=count,
        size_px=size_px,
        seed=seed,
        threads=threads,
        site=site,
        date=date,
        bands=bands,
        gsd_cm=gsd_cm,
        full_scale=full_scale,
    )
    options.show(result, as_json)


def view(
    maps: Annotated[
        list[Path], Argument(metavar="MAP", help="Each .species.tif from `forage map`, or folders of them.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The page.")] = Path("{map}.view.html"),
    part: Annotated[
        str | None,
        Option(metavar="COLUMN,ROW,WIDTH,HEIGHT", help="Show only these pixels of the map, at full detail."),
    ] = None,
    image: options.MovedPhoto = None,
    comparison: Annotated[
        Path | None, Option(help="Folder from `forage compare`. Default: ./comparison, if it has this map.")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Make one offline page that shows a map over its photo."""
    result = forage.view(maps, output, part=part, image=image, comparison=comparison, overwrite=overwrite)
    options.show(result, as_json)
