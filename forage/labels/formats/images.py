"""Labels that are pictures themselves: class rasters, and folders of cropped plants."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from forage.classes import GROUND_NAME, UNKNOWN, means_ground, means_ignore
from forage.errors import LabelError
from forage.geo.grid import Grid, bounds_of, overlap, window_between, within
from forage.labels.annotations import Chip, Labels
from forage.labels.shapes import IGNORE_NAME, Area, Bitmap, Ellipse, Shape
from forage.labels.sources import Context, Format, Kind, LabelFile, LabelSource
from forage.raster.datasets import PICTURE_SUFFIXES, open_raster
from forage.raster.pixels import Pixels, PixelSource, Read
from forage.safe_read import read_text, read_xml

_BLOCK_PX = 1024
_BAND_PX = 2**25
_NOT_SPECIES = re.compile(r"train(ing)?|val(id(ation)?)?|test|(jpeg)?images|imgs?|masks|labels|annotations")
_EXPORT_EXTRAS = re.compile(r"masks|segmentationobject.*|.*visuali[sz]ation")
_ANY_CRS = "EPSG:3857"
_COLOUR_LIST = "labelmap.txt"
_NAME_LISTS = ("classes.txt", "class_names.txt", "labels.txt", "label_names.txt", _COLOUR_LIST)
# Added to a colour's 24 bits, so that black isn't the value 0, nor blue 255.
_COLOUR = 2**24
_UNNAMED = "_ignore_"
"""The name of 255 where nothing lists it. It means the same as `IGNORE_NAME`."""
_NAME_ENDING = re.compile(r"[._ -](species|classes|class|labels?|masks?|truth|gt)$", re.IGNORECASE)

MAX_CROP_PX = 16_000_000
# Ground and foliage are never this even along a whole row, and padding saved as JPEG is no rougher.
_FLAT_LEVELS = 6
# JPEG smears colour twice as far as it does brightness.
_LUMA = np.array([0.299, 0.587, 0.114])


def _read_file(file: LabelFile, context: Context) -> LabelSource:
    if not _is_class_raster(file.path, context):
        raise LabelError(
            f"{file.path} is a picture, not labels. Give its labels, and the picture with --image. "
            f"A mask in colour needs CVAT's {_COLOUR_LIST} and SegmentationClass folder."
        )
    return _source(file.name, [_read_class_raster(file.path, context, alone=True)])


CLASS_RASTER = Format(PICTURE_SUFFIXES, _read_file)


def is_voc_mask(path: Path) -> bool:
    """Pascal VOC's layout, which LabelMe and CVAT export too, has a folder of its own for class rasters."""
    return "SegmentationClass" in path.parts[:-1] or "SegmentationClassPNG" in path.parts[:-1]


def is_export_extra(path: Path) -> bool:
    """Whether it is one of the pictures that exports add: an overview, or the mask of single objects."""
    return any(_EXPORT_EXTRAS.fullmatch(folder.lower()) for folder in path.parts[-3:-1])


def read_pictures(folder: Path, pictures: list[Path], context: Context) -> LabelSource | None:
    """A folder without label files may hold class rasters, or crops in a folder for each class."""
    if pictures and Chip.of(pictures[0]):
        return None
    candidates = list(filter(is_voc_mask, pictures)) or pictures
    rasters = [
        path for path in candidates if not path.stem.endswith(".species") and _is_class_raster(path, context)
    ]
    classes = {path: path.relative_to(folder).parts[0] for path in pictures if path.parent != folder}
    export = next((name for name in classes.values() if _NOT_SPECIES.fullmatch(name.lower())), None)
    # One grey picture among many crops is a bad crop, not a mask.
    if rasters and (export or len(classes) < len(pictures) or 2 * len(rasters) >= len(candidates)):
        return _source(str(folder), [_read_class_raster(path, context, alone=False) for path in rasters])
    if export:
        raise LabelError(
            f"{folder} has no label files or class rasters that forage knows, and {folder / export} is not a "
            "species. For crops, give the folder that has one folder a species."
        )
    crops = [_read_crop(path, name, context) for path, name in classes.items()]
    return LabelSource(str(folder), Kind.CROPS, crops) if crops else None


def _is_class_raster(path: Path, context: Context) -> bool:
    with open_raster(path) as dataset:
        in_colour = dataset.count >= 3 and dataset.dtypes[0] == "uint8" and is_voc_mask(path.absolute())
        return dataset.driver != "JPEG" and (
            dataset.count == 1 or (in_colour and bool(_colour_names(path, context)))
        )


def _source(name: str, masks: list[Labels]) -> LabelSource:
    white = [labels for labels in masks if any(shape.name == _UNNAMED for shape in labels.shapes)]
    # 255 is what to leave out only in masks that have other values for plants.
    if white and all(
        shape.is_blank or shape.name == GROUND_NAME for labels in white for shape in labels.shapes
    ):
        raise LabelError(
            f"{white[0].file} is black and white, so 255 could be the plants or what to leave out. "
            "Say which in a classes.txt beside it: '0 ground' on one line, and on the next '255 NAME' or "
            f"'255 {IGNORE_NAME}'. In an array, make the plants 1 and what to leave out -1."
        )
    return LabelSource(name, Kind.RASTER, masks)


def _read_class_raster(path: Path, context: Context, alone: bool) -> Labels:
    """`alone` says that the file was named by itself, rather than found in a folder."""
    finder = context.finder
    name = _NAME_ENDING.sub("", path.stem)
    with open_raster(path) as dataset:
        own = Grid.of(dataset)
        if alone and not (finder.image and finder.sole) and (given := finder.given()):
            labels = given
        else:
            labels = finder.for_file(path, name) or Labels(name, own)
        names = _names(context) or _names_in(path, dataset) or _names_beside(path, dataset, context)
        grid = labels.grid
        if own.is_georeferenced and grid.is_georeferenced and own != grid:
            with _warped(dataset, own, labels) as warped:
                shapes = _shapes(str(path), _blocks(warped, grid), names, context)
        else:
            _check_size(str(path), own.shape, labels)
            shapes = _shapes(str(path), _blocks(dataset, own), names, context)
    return replace(labels, file=str(path), shapes=shapes)


def _warped(dataset: DatasetReader, own: Grid, labels: Labels) -> WarpedVRT:
    """A georeferenced raster on its picture's pixels, placed by the same rules as a layer of polygons."""
    grid = labels.grid
    corners = shapely.points(
        np.column_stack(own.transform @ (np.array([0, own.width]), np.array([0, own.height])))
    )
    placed = labels.in_pixels(corners, own.crs, dataset.name)
    is_one_crs = shapely.equals_exact(placed, labels.in_pixels(corners, None, dataset.name)).all()
    return WarpedVRT(
        dataset,
        # GDAL wants a CRS even where nothing is to be converted.
        src_crs=_ANY_CRS if is_one_crs else own.crs,
        crs=_ANY_CRS if is_one_crs else grid.crs,
        src_transform=own.transform,
        transform=grid.transform,
        width=grid.width,
        height=grid.height,
        dtype="float32",
        nodata=np.nan,
        tolerance=1e-3,
    )


def read_class_array(values: np.ndarray, context: Context) -> LabelSource:
    file = "The array of labels"
    if values.ndim != 2:
        raise LabelError(
            f"{file} has the shape {values.shape}. Give one class number a pixel: (height, width)."
        )
    labels = context.finder.given() or Labels("array", Grid(values.shape[1], values.shape[0]))
    _check_size(file, values.shape, labels)
    blocks = ((block, np.ma.asarray(values[block.toslices()])) for block in labels.grid.windows(_BLOCK_PX))
    shapes = _shapes(file, blocks, _names(context), context)
    return _source(file, [replace(labels, file=file, shapes=shapes)])


def _check_size(file: str, shape: tuple[int, ...], labels: Labels) -> None:
    if shape != labels.grid.shape:
        raise LabelError(
            f"{file} is {shape[1]} x {shape[0]} pixels, but {labels.picture or labels.name} is "
            f"{labels.grid.width} x {labels.grid.height}. Make them the same size, or georeference both."
        )


def _blocks(dataset: DatasetReader, grid: Grid) -> Iterator[tuple[Window, np.ma.MaskedArray]]:
    """Read in bands of whole rows, which is the only cheap way through strips and PNGs."""
    rows = min(_BLOCK_PX, max(1, _BAND_PX // grid.width))
    for band in grid.windows((rows, grid.width)):
        values = dataset.read(1, window=band, masked=True)
        if dataset.count >= 3:
            values = _colour_value(*dataset.read((1, 2, 3), window=band, masked=True).astype(np.int32))
        for block in grid.tiles_under(band, (rows, _BLOCK_PX)):
            yield block, values[:, block.col_off : block.col_off + block.width]


def _shapes(
    file: str, blocks: Iterable[tuple[Window, np.ma.MaskedArray]], names: Mapping[int, str], context: Context
) -> tuple[Shape, ...]:
    shapes = []
    for block, values in blocks:
        if values.dtype.kind not in "biuf":
            raise LabelError(
                f"{file} holds {values.dtype} values, but classes are whole numbers. Convert it."
            )
        for value in np.unique(values.compressed()).tolist():
            if math.isfinite(value) and (name := _name_of(file, value, names, context)):
                region = Bitmap.of((values == value).filled(False), block.col_off, block.row_off)
                shapes.append(Shape(name, region, file, int(value), is_blank=means_ignore(name)))
    return tuple(shapes)


def _name_of(file: str, value: float, names: Mapping[int, str], context: Context) -> str | None:
    """None for 0, where nothing names it: it is then blank."""
    if value != int(value):
        raise LabelError(
            f"{file} has the value {value:.4g}, but classes are whole numbers. "
            "Resample it by nearest neighbour."
        )
    value = int(value)
    if name := names.get(value) or context.species.names.get(str(value)):
        return GROUND_NAME if means_ground(name) else name
    if value >= _COLOUR and any(known >= _COLOUR for known in names):
        raise LabelError(
            f"{file} has the colour #{value - _COLOUR:06x}, which its {_COLOUR_LIST} lacks. Add it."
        )
    if value == 0:
        return None
    if value in (-1, UNKNOWN):
        return _UNNAMED if value == UNKNOWN else IGNORE_NAME
    raise LabelError(
        f"{file} has pixels of value {value}, and nothing says which class that is. Give --species a sheet "
        "with the columns code and species, or put a classes.txt, one name a line from 0, beside it."
    )


def _names(context: Context) -> dict[int, str]:
    return dict(enumerate(context.class_names or ()))


def _names_in(path: Path, dataset: DatasetReader) -> dict[int, str]:
    """From the tag that forage's maps have, or from GDAL's category names."""
    if tag := dataset.tags().get("CLASS_NAMES"):
        try:
            return dict(enumerate(map(str, json.loads(tag))))
        except (RecursionError, TypeError, ValueError):
            raise LabelError(
                f"{path}: its CLASS_NAMES tag is not a JSON list. Correct or remove it."
            ) from None
    sidecar = path.with_name(f"{path.name}.aux.xml")
    categories = read_xml(sidecar, LabelError).iter("category") if sidecar.is_file() else ()
    return dict(enumerate((category.text or "").strip() for category in categories))


def _names_beside(path: Path, dataset: DatasetReader, context: Context) -> dict[int, str]:
    listing = context.finder.class_list(path, _NAME_LISTS)
    if dataset.count >= 3 or (listing and listing.name.lower() == _COLOUR_LIST):
        by_colour = _colour_names(path, context)
        if dataset.count >= 3:
            return by_colour
        if dataset.colorinterp[0].name != "palette":
            return dict(enumerate(by_colour.values()))
        palette = {value: _colour_value(*colour[:3]) for value, colour in dataset.colormap(1).items()}
        return {
            value: by_colour[colour]
            for value, colour in palette.items()
            if colour in by_colour and value != UNKNOWN
        }
    if listing is None:
        return {}
    names = [line.strip() for line in read_text(listing, LabelError).splitlines() if line.strip()]
    numbered = [match for name in names if (match := re.fullmatch(r"([0-9]{1,9})[\s,:=]+(.+)", name))]
    if names and len(numbered) == len(names):
        return {int(match[1]): match[2] for match in numbered}
    if names and means_ignore(names[0]):  # LabelMe's lists start at -1.
        return dict(enumerate(names, -1))
    if not (names and means_ground(names[0])):
        raise LabelError(
            f"{listing} doesn't start with the name of 0, so its numbering is unclear. "
            "Start it with 'ground'."
        )
    return dict(enumerate(names))


def _colour_names(path: Path, context: Context) -> dict[int, str]:
    """From CVAT's list, whose lines are such as ``lupine:128,0,128::``."""
    listing = context.finder.class_list(path, (_COLOUR_LIST,))
    lines = read_text(listing, LabelError).splitlines() if listing else []
    matches = (re.match(r"([^#:][^:]*):([0-9]{1,3}),([0-9]{1,3}),([0-9]{1,3})", line) for line in lines)
    return {_colour_value(*map(int, match.groups()[1:])): match[1] for match in matches if match}


def _colour_value(red: Any, green: Any, blue: Any) -> Any:
    return _COLOUR + (red * 256 + green) * 256 + blue


def _read_crop(path: Path, name: str, context: Context) -> Labels:
    """A crop of a species labels its heart; one of ground labels all of it. Padding is no data."""
    picture = context.finder.open(path)
    if picture.grid.width * picture.grid.height > MAX_CROP_PX:
        raise LabelError(
            f"{path} has no label file, and is too large to be a crop of one plant. Label it first."
        )
    content = _content(picture.read(), lossy=path.suffix.lower() in (".jpg", ".jpeg"))
    if not (content.width and content.height):
        raise LabelError(f"{path} is one flat colour. Remove it from the crops.")
    is_ground = means_ground(context.species.resolve(name))
    region = Area.rectangle(*bounds_of(content)) if is_ground else Ellipse.heart_of(*bounds_of(content))
    picture = replace(picture, source=_Unpadded(picture.source, content))
    shapes = (Shape(name, region, str(path), 1),)
    return Labels(picture.name, picture.grid, picture, str(path), shapes=shapes, cutout=True)


def _content(pixels: Pixels, lossy: bool) -> Window:
    """What is left without the flat rows and columns, of any colour, at the rim."""
    rgb, valid = pixels
    top, bottom = _span(rgb, valid, lossy)
    left, right = _span(rgb[:, top:bottom].swapaxes(1, 2), valid[top:bottom].T, lossy)
    return window_between(left, top, right, bottom)


def _span(rgb: np.ndarray, valid: np.ndarray, lossy: bool) -> tuple[int, int]:
    return _padding_rows(rgb, valid, lossy), len(valid) - _padding_rows(rgb[:, ::-1], valid[::-1], lossy)


def _padding_rows(rgb: np.ndarray, valid: np.ndarray, lossy: bool) -> int:
    grey = np.tensordot(_LUMA, rgb, 1)
    textured = grey.max(1, where=valid, initial=0) - grey.min(1, where=valid, initial=255) > _FLAT_LEVELS
    flat_rows = int(textured.argmax()) if textured.any() else len(valid)
    if not (lossy and 0 < flat_rows < len(valid)):
        return flat_rows
    # JPEG ripples the padding beside the plant, where it still keeps close to its own colour.
    strangeness = np.abs(rgb.astype(int) - rgb[:, :1, :1]).mean((0, 2))
    is_plant = strangeness[flat_rows:] > np.median(strangeness[textured]) / 2
    return flat_rows + int(is_plant.argmax()) + 1


@dataclass(frozen=True)
class _Unpadded:
    source: PixelSource
    content: Window
    by_rows = True

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            yield partial(self._read, read)

    def _read(self, read: Read, window: Window) -> Pixels:
        rgb, valid = read(window)
        inside = np.zeros_like(valid)
        if part := overlap(self.content, window):
            inside[within(part, window)] = True
        return Pixels(rgb, valid & inside)
