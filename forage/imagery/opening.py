"""From whatever the user has to a `Picture`."""

import hashlib
import io
import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import rasterio.shutil
from rasterio.enums import MaskFlags
from rasterio.io import DatasetReader, DatasetReaderBase, MemoryFile
from rasterio.windows import Window

from forage.errors import ImageError, UsageError
from forage.imagery.collar import WithoutCollar
from forage.imagery.encoding import choose_encoding
from forage.imagery.files import RasterFile, describe, gdal_opening, open_raster, vrt_sources
from forage.imagery.grid import Grid
from forage.imagery.picture import SAME_SIZE, Picture
from forage.imagery.pixels import HeldPixels

log = logging.getLogger(__name__)

PictureLike = str | os.PathLike[str] | bytes | np.ndarray | DatasetReaderBase | Picture
Bands = str | Sequence[int] | None

_SAMPLES_A_SIDE, _SAMPLE_PX = 7, 256
_HASHED_PIECES, _HASHED_PIECE_BYTES = 64, 2**16


def open_picture(
    source: PictureLike, *, bands: Bands = None, gsd_cm: float | None = None, full_scale: float | None = None
) -> Picture:
    """Open any raster as 8-bit RGB with validity and ground size.

    Parameters
    ----------
    source
        A path, an open rasterio dataset, the bytes of an encoded picture, or an array, plain or masked,
        with its bands first or last. A `Picture` is returned as it is.
    bands
        Numbers, from 1, of the red, green and blue bands. Default: as the file names them.
    gsd_cm
        Ground size of a pixel, for a picture without a CRS.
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
    return _open_file(source if isinstance(source, bytes) else Path(source), bands, gsd_m, full_scale)


def _open_file(file: Path | bytes, bands: Bands, gsd_m: float | None, full_scale: float | None) -> Picture:
    path = file if isinstance(file, Path) else None
    parts = vrt_sources(path) if path else []
    with open_raster(file) as dataset, _naming(describe(file)):
        grid = Grid.of(dataset)
        # A world file describes the pixels as they are stored.
        orientation = dataset.tags().get("EXIF_Orientation", "1") if grid.transform.is_identity else "1"
        turned = dataset.driver == "JPEG" and orientation in tuple("2345678")
        if turned and orientation >= "5":
            grid = Grid(grid.height, grid.width)
        if grid.crs is None:
            grid = replace(grid, stated_gsd_m=gsd_m or grid.stated_gsd_m)
        if grid.gsd_m and gsd_m and abs(grid.gsd_m / gsd_m - 1) > SAME_SIZE:
            log.warning("%s: its CRS gives %.3g cm pixels, so --gsd-cm is not used.", path, 100 * grid.gsd_m)
        bits = dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS") if dataset.count else None
        encoding = choose_encoding(
            _roles(dataset),
            np.dtype(dataset.dtypes[0] if dataset.count else np.uint8),
            cache(partial(_sample, dataset)),
            bands=bands,
            full_scale=full_scale,
            nodata=dataset.nodata,
            declared_bits=bits and int(bits),
            lossy=_is_lossy(dataset),
        )
        masked = dataset.mask_flag_enums[encoding.bands[0] - 1] == [MaskFlags.per_dataset]
        by_rows, tile_rows = _is_by_rows(dataset), min(dataset.block_shapes[0][0], 1024)
        sidecars = [Path(name) for name in dataset.files[1:] if not name.endswith((".aux.xml", ".ovr"))]
    if parts:
        with open_raster(parts[0]) as part:
            by_rows, encoding = _is_by_rows(part), replace(encoding, lossy=_is_lossy(part))
    raster = RasterFile(path.absolute() if path else file, grid, encoding, masked, by_rows, turned, tile_rows)
    # A GIS rewrites .aux.xml whenever it shows a file, so what that says counts, and not its time.
    times = [each.stat().st_mtime_ns for each in [path, *parts, *sidecars] if each and each.is_file()]
    revision = hashlib.sha256(repr((grid.transform[:6], str(grid.crs), encoding, times)).encode())
    return Picture(
        path.stem if path else "picture",
        path,
        encoding.full_scale,
        _fingerprint(file, *parts),
        revision.hexdigest()[:16],
        WithoutCollar(raster, encoding.lossy, encoding.lossy and encoding.nodata is not None),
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
    source = WithoutCollar(HeldPixels(grid, grid.whole, pixels), lossy=False)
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
    with gdal_opening(), MemoryFile() as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="GTiff", tiled=True)
        return bytes(memory.getbuffer())


def _roles(dataset: DatasetReader) -> list[str]:
    """Names win over flags, because writers flag any first three bands as red, green and blue."""
    names = [(name or "").strip().lower() for name in dataset.descriptions]
    flags = [role.name for role in dataset.colorinterp]
    if not {"red", "green", "blue"} & set(names):
        return flags
    return [name or flag for name, flag in zip(names, flags, strict=True)]


def _is_by_rows(dataset: DatasetReader) -> bool:
    return dataset.block_shapes[0][1] == dataset.width


def _is_lossy(dataset: DatasetReader) -> bool:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    return "JPEG" in structure.get("COMPRESSION", "") or structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY"


def _sample(dataset: DatasetReader) -> np.ndarray:
    """Short lines of pixels from all over the picture, from the top down."""
    width = min(_SAMPLE_PX, dataset.width)
    spread = (np.arange(_SAMPLES_A_SIDE) + 0.5) / _SAMPLES_A_SIDE
    lines = [
        dataset.read(window=Window(int(col), int(row), width, 1))[:, 0]
        for row in spread * dataset.height
        for col in spread * (dataset.width - width)
    ]
    return np.concatenate(lines, axis=1)


def _fingerprint(*files: Path | bytes) -> str:
    """Hash each file's size, and all of a small file or evenly spaced pieces of a large one."""
    digest = hashlib.sha256()
    for file in files:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            digest.update(str(size).encode())
            for start in range(0, size, max(_HASHED_PIECE_BYTES, size // _HASHED_PIECES)):
                stream.seek(start)
                digest.update(stream.read(_HASHED_PIECE_BYTES))
    return digest.hexdigest()[:32]
