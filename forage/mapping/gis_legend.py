"""The species raster's names and colours, where a GIS looks for them.

A TIFF's palette always has 256 entries and no names. So the classes are also given as a raster attribute
table, in GDAL's sidecar and in the TIFF itself. rasterio has no call for either.
"""

import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, fromstring, indent, tostring

from forage.classes import Colour

_GDAL_METADATA_TAG = 42112
_BIGTIFF_MAGIC = b"II+\0"
# GDAL's codes for a field's type and usage, from gdal.h.
_FIELDS = {"value": (0, 5), "class": (2, 2), "red": (0, 6), "green": (0, 7), "blue": (0, 8)}


def write_sidecar(path: Path, classes: Sequence[str], colours: Sequence[Colour]) -> None:
    """Write the ``.aux.xml``, whose short palette takes the place of the TIFF's own."""
    root = Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    names = SubElement(band, "CategoryNames")
    palette = SubElement(band, "ColorTable")
    for name, (red, green, blue) in zip(classes, colours, strict=True):
        SubElement(names, "Category").text = name
        SubElement(palette, "Entry", c1=str(red), c2=str(green), c3=str(blue), c4="255")
    band.append(_attribute_table(classes, colours))
    indent(root)
    ElementTree(root).write(path, encoding="utf-8")


def embed_legend(
    path: Path, classes: Sequence[str], colours: Sequence[Colour], tags: Mapping[str, str]
) -> None:
    """Add the attribute table, and some last `tags`, to a finished GeoTIFF, as GDAL 3.12 would store them."""
    with path.open("r+b") as file:
        is_big = file.read(4) == _BIGTIFF_MAGIC
        offset, count, entry = map(struct.Struct, ("<Q", "<Q", "<HHQQ") if is_big else ("<I", "<H", "<HHII"))
        file.seek(offset.size)
        file.seek(*offset.unpack(file.read(offset.size)))
        (entry_count,) = count.unpack(file.read(count.size))
        entries = {file.tell(): entry.unpack(file.read(entry.size)) for _ in range(entry_count)}
        position = next(position for position, (tag, *_) in entries.items() if tag == _GDAL_METADATA_TAG)
        tag, kind, length, start = entries[position]

        file.seek(start)
        metadata = fromstring(file.read(length).rstrip(b"\0"))
        for name, value in tags.items():
            SubElement(metadata, "Item", name=name).text = value
        item = SubElement(metadata, "Item", name="DEFAULT_RASTER_ATTRIBUTE_TABLE", sample="0", role="rat")
        item.append(_attribute_table(classes, colours))
        text = tostring(metadata, encoding="utf-8") + b"\0"

        # The longer text goes at the end, on an even byte as TIFF wants.
        end = file.seek(0, os.SEEK_END)
        start = file.seek(end + end % 2)
        file.write(text)
        file.seek(position)
        file.write(entry.pack(tag, kind, len(text), start))


def _attribute_table(classes: Sequence[str], colours: Sequence[Colour]) -> Element:
    table = Element("GDALRasterAttributeTable", tableType="thematic")
    for index, (name, (kind, usage)) in enumerate(_FIELDS.items()):
        field = SubElement(table, "FieldDefn", index=str(index))
        for part, value in {"Name": name, "Type": kind, "Usage": usage}.items():
            SubElement(field, part).text = str(value)
    for code, (name, colour) in enumerate(zip(classes, colours, strict=True)):
        row = SubElement(table, "Row", index=str(code))
        for value in (code, name, *colour):
            SubElement(row, "F").text = str(value)
    return table
