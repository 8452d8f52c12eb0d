"""Options that mean the same in every command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Blanks(StrEnum):
    ground = "ground"
    ignore = "ignore"


class Units(StrEnum):
    pixels = "pixels"
    map = "map"


AsJson = Annotated[bool, Option("--json", help="Print one JSON document instead of tables.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what is at the output, even where it would otherwise be kept.")
]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seed of every random choice.")]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads to use. Default: the CPUs given to this job.")
]
ModelPath = Annotated[
    Path | None, Option("--model", "-m", help="Model file. Default: ./model.forage, then $FORAGE_MODEL.")
]

Bands = Annotated[str | None, Option(metavar="R,G,B", help="Numbers of the red, green and blue bands.")]
GsdCm = Annotated[float | None, Option(help="Pixel size in cm, for pictures without a CRS.")]
FullScale = Annotated[
    float | None,
    Option(help="The value that is white in 16-bit or float pictures, such as 4095 for 12 bits."),
]
Site = Annotated[str | None, Option(help="Name of the place that was flown.")]
Date = Annotated[str | None, Option(metavar="YYYY-MM-DD", help="Day of the flight.")]

Image = Annotated[Path | None, Option(help="The picture or mosaic that the labels were drawn on.")]
Unlabelled = Annotated[
    Blanks | None, Option(help="What blank pixels are. Default: decided for each source, and printed.")
]
ClassField = Annotated[str | None, Option(help="Column of a GIS file that names the class.")]
Extent = Annotated[Path | None, Option(help="Polygons inside which every flower was labelled.")]
SpeciesTable = Annotated[
    Path | None, Option("--species", help="Sheet of species codes, aliases and colours.")
]

Group = Annotated[
    str | None,
    Option(
        help="What validation keeps whole: block, picture, flight, site, or a regular expression whose match "
        "in a picture's name is its group. Default: chosen from the labels."
    ),
]

MovedPhoto = Annotated[Path | None, Option(help="The photo, if it is no longer where it was mapped.")]
