"""The formats of label files. To add one, write its module here and list it in `FORMATS`."""

from forage.labels.formats import field_sheets, gis, images, labelme
from forage.labels.sources import Format, LabelFile

DRAWN_FORMATS = (labelme.JSON, labelme.XML)
"""Those of labelling tools, which write a file for each picture."""
FORMATS = (*DRAWN_FORMATS, gis.LAYER, field_sheets.SHEET, images.CLASS_RASTER)


def format_of(file: LabelFile, among: tuple[Format, ...] = FORMATS) -> Format | None:
    """The first format that accepts a file."""
    return next((each for each in among if each.accepts(file)), None)
