"""From whatever the user has to a `Picture`."""

import hashlib
import io
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import TypeAlias

import numpy as np
import rasterio.shutil
from rasterio.crs import CRS
from rasterio.enums import MaskFlags
from rasterio.errors import CRSError
from rasterio.io import DatasetReader, DatasetReaderBase, MemoryFile
from rasterio.windows import Window

from forage.errors import ImageError, UsageError
from forage.geo.grid import Grid
from forage.raster.bands import Encoding, band_roles, choose_encoding, is_graded
from forage.raster.datasets import (
    RasterFile,
    describe,
    gdal_opening,
    is_by_rows,
    open_raster,
    small_cache,
    vrt_sources,
)
from forage.raster.nodata import WithoutFill
from forage.raster.photos import DronePhoto, NotPlacedError, Turned, orientation_of
from forage.raster.picture import SAME_SIZE, Picture
from forage.raster.pixels import HeldPixels

log = logging.getLogger(__name__)

PictureLike: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray | DatasetReaderBase | Picture
Bands = str | Sequence[int] | None

_SAMPLES_A_SIDE = (7, 35)
_SAMPLE_PX = 256
_HASHED_RUNS = 64
_HASHED_RUN_BYTES = 2**16


@dataclass(frozen=True)
class PictureOptions:
    """How to read pictures: the arguments of `open_picture`, as one value. ``asdict`` stores it."""

    bands: Bands = None
    gsd_cm: float | None = None
    full_scale: float | None = None

    def for_model(self, full_scale: float | None) -> "PictureOptions":
        """With the scale that a model learned from, None being 8 bits, unless the user has given one."""
        return replace(self, full_scale=self.full_scale or full_scale or 255)

    def open(self, source: PictureLike) -> Picture:
        return open_picture(source, bands=self.bands, gsd_cm=self.gsd_cm, full_scale=self.full_scale)


def open_picture(
    source: PictureLike,
    *,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
) -> Picture:
    """Open any raster as 8-bit RGB with validity and pixel size.

    Parameters
    ----------
    source
        A path, an open rasterio dataset, the bytes of an encoded picture, or an array, plain or masked,
        with its bands first or last. A `Picture` is returned as it is.
    bands
        Numbers, from 1, of the red, green and blue bands. Default: as the file names them.
    gsd_cm
        The size of a pixel, for a picture without a CRS. It outranks what a drone's photo says.
    full_scale
        The value that is white in data of more than 8 bits, as the user or a model gives it.
        Default: 65535 for integers and 1 for floats, or what the file's declared bits hold.

    Raises
    ------
    ImageError
        If it can't be read, isn't in colour, or its values plainly don't fit the scale.
    """
    if isinstance(source, Picture):
        return source
    if gsd_cm is not None and not 0 < gsd_cm < math.inf:
        raise UsageError(f"--gsd-cm must be a positive number, not {gsd_cm}.")
    gsd_m = gsd_cm and gsd_cm / 100
    if isinstance(source, np.ndarray):
        with _naming("The array"):
            return _open_array(source, bands, gsd_m, full_scale)
    if isinstance(source, DatasetReaderBase):
        source = _file_behind(source)
    file = source if isinstance(source, bytes) else Path(source)
    return _open_file(file, bands, gsd_m, full_scale)


def _open_file(file: Path | bytes, bands: Bands, gsd_m: float | None, full_scale: float | None) -> Picture:
    path = file if isinstance(file, Path) else None
    parts = vrt_sources(path) if path else []
    # A VRT decodes as its sources do.
    with open_raster(file) as dataset, open_raster(parts[0]) if parts else nullcontext(dataset) as stored:
        with _naming(describe(file)):
            grid = _grid(dataset, path, gsd_m)
            encoding = _encoding(dataset, bands, full_scale, _is_lossy(stored))
        orientation = date = None
        # A transform places the pixels as they are stored, and LabelMe shows an embedded picture so too.
        if path and not grid.is_placed:
            orientation = orientation_of(dataset)
            if photo := DronePhoto.of(dataset, path):
                grid = _placed(photo, grid)
                date = photo.date
        mask_flags = set(dataset.mask_flag_enums[encoding.bands[0] - 1])
        raster = RasterFile(
            path.absolute() if path else file,
            grid,
            encoding,
            masked=mask_flags <= {MaskFlags.per_dataset},
            by_rows=is_by_rows(stored),
            driver=dataset.driver,
        )
        source = WithoutFill(
            Turned(raster, orientation) if orientation else raster,
            lossy=encoding.lossy,
            declared=raster.masked or encoding.nodata is not None or len(encoding.bands) > 3,
            smeared_nodata=encoding.lossy and encoding.nodata is not None,
            sequential=stored.driver in ("JPEG", "PNG") and not orientation,
        )
        # A GIS rewrites .aux.xml whenever it shows a file, so what that says counts, and not its time.
        sidecars = [Path(name) for name in dataset.files[1:] if not name.endswith((".aux.xml", ".ovr"))]
    times = [each.stat().st_mtime_ns for each in [path, *parts, *sidecars] if each and each.is_file()]
    revision = hashlib.sha256(repr((grid.transform[:6], str(grid.crs), encoding, times)).encode())
    return Picture(
        name=path.stem if path else "picture",
        path=path,
        full_scale=encoding.full_scale,
        fingerprint=_fingerprint(file, *parts),
        revision=revision.hexdigest()[:16],
        source=source,
        date=date,
        orientation=orientation,
    )


def _placed(photo: DronePhoto, grid: Grid) -> Grid:
    try:
        return photo.placed(grid, grid.stated_gsd_m)
    except NotPlacedError as cause:
        if not grid.stated_gsd_m:
            log.warning(
                "%s has no place or pixel size, because %s. Give --gsd-cm if you know the size.",
                photo.path,
                cause,
            )
        return grid


def _grid(dataset: DatasetReader, path: Path | None, gsd_m: float | None) -> Grid:
    grid = Grid.of(dataset)
    # GDAL reads a world file, but not the .prj that is exported with it.
    beside = map(path.with_suffix, (".prj", ".PRJ")) if path else ()
    if grid.is_placed and not grid.crs and (prj := next(filter(Path.is_file, beside), None)):
        try:
            grid = replace(grid, crs=CRS.from_wkt(prj.read_text("utf-8-sig", errors="replace")))
        except CRSError as error:
            raise ImageError(f"{prj.name} beside it is not a CRS. Mend or remove it.") from error
    if grid.crs is None:
        return replace(grid, stated_gsd_m=gsd_m or grid.stated_gsd_m)
    if grid.gsd_m and gsd_m and abs(grid.gsd_m / gsd_m - 1) > SAME_SIZE:
        log.warning("%s: its CRS gives %.3g cm pixels, so --gsd-cm is not used.", path, 100 * grid.gsd_m)
    return grid


def _encoding(dataset: DatasetReader, bands: Bands, full_scale: float | None, lossy: bool) -> Encoding:
    bits = dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS")
    return choose_encoding(
        band_roles(dataset.descriptions, [flag.name for flag in dataset.colorinterp]),
        np.dtype(dataset.dtypes[0]),
        cache(partial(_sample, dataset)),
        bands=bands,
        full_scale=full_scale,
        nodata=_nodata(dataset),
        is_imagery=partial(_is_imagery, dataset),
        declared_bits=bits and int(bits),
        lossy=lossy,
    )


def _open_array(array: np.ndarray, bands: Bands, gsd_m: float | None, full_scale: float | None) -> Picture:
    if array.ndim not in (2, 3) or not array.size:
        raise ImageError(f"its shape is {array.shape}. Give (3, height, width) or (height, width, 3).")
    if array.ndim == 2:
        array = array[None]
    elif array.shape[0] not in (3, 4) and array.shape[2] < max(5, array.shape[0]):
        array = np.moveaxis(array, 2, 0)
    values = np.ma.getdata(array)
    step = max(1, min(values.shape[1:]) // _SAMPLE_PX)
    encoding = choose_encoding(
        ["undefined"] * len(values),
        values.dtype,
        lambda: np.ma.filled(array[:, ::step, ::step], 0).reshape(len(values), -1),
        bands=bands,
        full_scale=full_scale,
    )
    chosen = np.subtract(encoding.bands, 1)
    pixels = encoding.decode(np.ascontiguousarray(values[chosen]))
    if np.ma.is_masked(array):
        pixels.valid[np.ma.getmaskarray(array)[chosen[:3]].all(axis=0)] = False
    grid = Grid(values.shape[2], values.shape[1], stated_gsd_m=gsd_m)
    source = WithoutFill(HeldPixels(grid, grid.whole, pixels), declared=not pixels.valid.all())
    fingerprint, revision = (hashlib.sha256(each.data).hexdigest()[:32] for each in pixels)
    return Picture("array", None, encoding.full_scale, fingerprint, revision, source)


@contextmanager
def _naming(picture: str) -> Iterator[None]:
    """Say which picture an error is about."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{picture}: {error}") from error


def _file_behind(dataset: DatasetReaderBase) -> Path | bytes:
    """The dataset's own file if that holds the same pixels, or else a copy in memory."""
    if dataset.mode == "r" and not dataset.options and Path(dataset.name).is_file():
        return Path(dataset.name)
    with small_cache, gdal_opening(), MemoryFile() as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="GTiff", tiled=True)
        return bytes(memory.getbuffer())


def _nodata(dataset: DatasetReader) -> Sequence[float | None]:
    """Each band's no-data value. GDAL's NODATA_VALUES lists those of a colour that is no data."""
    with suppress(ValueError):
        listed = [float(value) for value in dataset.tags().get("NODATA_VALUES", "").split()]
        if len(listed) == dataset.count:
            return listed
    return list(dataset.nodatavals)


def _is_imagery(dataset: DatasetReader, alpha_band: int) -> bool:
    """GDAL flags any fourth band of a new TIFF as alpha. One line is enough to clear most real ones."""
    if dataset.driver not in ("GTiff", "VRT"):
        return False
    line = dataset.read(alpha_band, window=Window(dataset.width // 2, dataset.height // 2, _SAMPLE_PX, 1))
    return (not line.any() or is_graded(line)) and is_graded(_sample(dataset)[alpha_band - 1])


def _is_lossy(dataset: DatasetReader) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    return "JPEG" in structure.get("COMPRESSION", "") or structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY"


def _sample(dataset: DatasetReader) -> np.ndarray:
    """Short lines of pixels from all over the picture, and more of them if the first find only its fill."""
    width = min(_SAMPLE_PX, dataset.width)
    for count in _SAMPLES_A_SIDE:
        spread = (np.arange(count) + 0.5) / count
        corners = product(spread * dataset.height, spread * (dataset.width - width))
        lines = [dataset.read(window=Window(int(col), int(row), width, 1))[:, 0] for row, col in corners]
        values = np.concatenate(lines, axis=1)
        if (values[0] < values[1]).any() or (values[0] > values[1]).any():
            break
    return values


def _fingerprint(*files: Path | bytes) -> str:
    """Hash each file's size, and all of a small file or evenly spaced runs of a large one."""
    digest = hashlib.sha256()
    for file in files:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            digest.update(str(size).encode())
            for start in range(0, size, max(_HASHED_RUN_BYTES, size // _HASHED_RUNS)):
                stream.seek(start)
                digest.update(stream.read(_HASHED_RUN_BYTES))
    return digest.hexdigest()[:32]
