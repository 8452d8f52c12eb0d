"""The formats of label files. To add one, write its module here and list it in `FORMATS`."""

from forage.labels.formats import coco, field_sheets, gis, images, labelme, xml_files, yolo
from forage.labels.sources import Format, LabelFile

DRAWN_FORMATS = (labelme.JSON, coco.COCO, xml_files.VOC, xml_files.LABELME, xml_files.CELL_COUNTER, yolo.YOLO)
"""Those of labelling tools. All such files in a folder are one source."""
FORMATS = (*DRAWN_FORMATS, gis.LAYER, field_sheets.SHEET, images.CLASS_RASTER)


def format_of(file: LabelFile, among: tuple[Format, ...] = FORMATS) -> Format | None:
    """The first format that accepts a file."""
    return next((each for each in among if each.accepts(file)), None)
