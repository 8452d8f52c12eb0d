"""Options that mean the same in every command."""

from enum import StrEnum
from inspect import signature
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option


class Blanks(StrEnum):
    ground = "ground"
    ignore = "ignore"


class Units(StrEnum):
    pixels = "pixels"
    map = "map"


def path(text: str) -> Path:
    """A script's unset variable would otherwise mean the current folder, and every picture under it."""
    if not text:
        raise BadParameter("it is empty. Name a picture, or give . for the current folder.")
    return Path(text)


Images = Annotated[
    list[Path],
    Argument(metavar="IMAGE", parser=path, help="Pictures, folders, patterns, lists or a sheet of flights."),
]
Sources = Annotated[
    list[Path], Argument(metavar="SOURCE", help="Label files, folders of them, or a sheet of flights.")
]
Maps = Annotated[list[Path], Argument(metavar="MAP", help="Species maps, or folders of them.")]
ModelPath = Annotated[
    Path | None, Option("--model", "-m", help="Model file. Default: ./model.forage, then $FORAGE_MODEL.")
]
MovedPhoto = Annotated[Path | None, Option(help="The photo, if it is no longer where it was mapped.")]


def _declare(
    *,
    image: Annotated[Path | None, Option(help="The picture that the labels were drawn on.")] = None,
    unlabelled: Annotated[
        Blanks | None, Option(help="What blank pixels are. Default: decided for each source, and printed.")
    ] = None,
    class_field: Annotated[str | None, Option(help="Column of a GIS file that names the class.")] = None,
    extent: Annotated[Path | None, Option(help="Polygons inside which every flower was labelled.")] = None,
    species: Annotated[Path | None, Option(help="Sheet of species codes, aliases and colours.")] = None,
    site: Annotated[str | None, Option(help="Name of the place that was flown.")] = None,
    date: Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Day of the flight.")] = None,
    bands: Annotated[
        str | None, Option(metavar="R,G,B", help="Numbers of the red, green and blue bands.")
    ] = None,
    gsd_cm: Annotated[float | None, Option(help="Pixel size in cm, for pictures without a CRS.")] = None,
    full_scale: Annotated[
        float | None, Option(help="The value that is white in 16-bit or float pictures: 4095 for 12 bits.")
    ] = None,
    group: Annotated[
        str | None,
        Option(
            help="What is held out whole: block, picture, flight, site, or a regular expression whose match "
            "in a picture's name is its group. Default: chosen from the labels."
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Seed of every random choice.")] = 0,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="Threads to use. Default: the CPUs given to this job.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace what is at the output, even if it would be kept.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")] = False,
) -> None:
    """Typer reads options from a signature, so the shared ones are written as one."""


SHARED = signature(_declare).parameters
PICTURE = ("bands", "gsd_cm", "full_scale")
FLIGHT = ("site", "date", *PICTURE)
LABELS = ("image", "unlabelled", "class_field", "extent", "species", *FLIGHT)
