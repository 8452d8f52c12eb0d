"""Any raster as 8-bit RGB with validity and ground size, and safe writes."""

from forage.imagery.codes import Codes, count_classes, look_up
from forage.imagery.files import PICTURE_SUFFIXES, open_raster
from forage.imagery.grid import (
    Grid,
    centre_of,
    grown,
    holding_centres,
    is_on_earth,
    overlap,
    paste,
    shifted,
    within,
)
from forage.imagery.opening import Bands, PictureLike, open_picture
from forage.imagery.picture import Picture
from forage.imagery.pixels import Pixels
from forage.imagery.writing import write_raster, writing_raster

__all__ = [
    "PICTURE_SUFFIXES",
    "Bands",
    "Codes",
    "Grid",
    "Picture",
    "PictureLike",
    "Pixels",
    "centre_of",
    "count_classes",
    "grown",
    "holding_centres",
    "is_on_earth",
    "look_up",
    "open_picture",
    "open_raster",
    "overlap",
    "paste",
    "shifted",
    "within",
    "write_raster",
    "writing_raster",
]
