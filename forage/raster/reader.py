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
from forage.raster.bands import Encoding, choose_encoding
from forage.raster.datasets import RasterFile, describe, gdal_opening, open_raster, small_cache, vrt_sources
from forage.raster.nodata import WithoutCollar
from forage.raster.picture import SAME_SIZE, Picture
from forage.raster.pixels import HeldPixels, Pixels, PixelSource, Read

log = logging.getLogger(__name__)

PictureLike: TypeAlias = str | os.PathLike[str] | bytes | np.ndarray | DatasetReaderBase | Picture
Bands = str | Sequence[int] | None

_SAMPLES_A_SIDE = (7, 35)
_SAMPLE_PX = 256
_HASHED_RUNS = 64
_HASHED_RUN_BYTES = 2**16
_ORIENTATION_TAG = 0x0112
_LARGEST_PHOTO_PX = 89_000_000  # Pillow warns past this
_FLIPPED_AXES = {2: (-1,), 3: (-1, -2), 4: (-2,), 5: (), 6: (-2,), 7: (-1, -2), 8: (-1,)}


@dataclass(frozen=True)
class PictureOptions:
    """How to read pictures: the arguments of `open_picture`, as one value. ``asdict`` stores it."""

    bands: Bands = None
    gsd_cm: float | None = None
    full_scale: float | None = None

    def for_model(self, full_scale: float | None) -> "PictureOptions":
        """With the scale that a model learned from, None being 8 bits, unless the user has given one."""
        return replace(self, full_scale=self.full_scale or full_scale or 255)

    def open(self, source: PictureLike, threads: int = 1) -> Picture:
        return open_picture(
            source, bands=self.bands, gsd_cm=self.gsd_cm, full_scale=self.full_scale, threads=threads
        )


def open_picture(
    source: PictureLike,
    *,
    bands: Bands = None,
    gsd_cm: float | None = None,
    full_scale: float | None = None,
    threads: int = 1,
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
        The size of a pixel, for a picture without a CRS.
    full_scale
        The value that is white in data of more than 8 bits, as the user or a model gives it.
        Default: 65535 for integers and 1 for floats, or what the file's declared bits hold.
    threads
        For tracing a file's undeclared collar.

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
    return _open_file(file, bands, gsd_m, full_scale, threads)


def _open_file(
    file: Path | bytes, bands: Bands, gsd_m: float | None, full_scale: float | None, threads: int
) -> Picture:
    path = file if isinstance(file, Path) else None
    parts = vrt_sources(path) if path else []
    # A VRT decodes as its sources do.
    with open_raster(file) as dataset, open_raster(parts[0]) if parts else nullcontext(dataset) as stored:
        with _naming(describe(file)):
            grid = _grid(dataset, path, gsd_m)
            encoding = _encoding(dataset, bands, full_scale, _is_lossy(stored))
        raster = RasterFile(
            path.absolute() if path else file,
            grid,
            encoding,
            masked=dataset.mask_flag_enums[encoding.bands[0] - 1] == [MaskFlags.per_dataset],
            by_rows=stored.block_shapes[0][1] == stored.width,
        )
        # A transform places the pixels as they are stored, and LabelMe shows an embedded picture so too.
        code = orientation_of(dataset) if path and grid.transform.is_identity else None
        # A GIS rewrites .aux.xml whenever it shows a file, so what that says counts, and not its time.
        sidecars = [Path(name) for name in dataset.files[1:] if not name.endswith((".aux.xml", ".ovr"))]
    source = Turned(raster, code) if code else raster
    times = [each.stat().st_mtime_ns for each in [path, *parts, *sidecars] if each and each.is_file()]
    revision = hashlib.sha256(repr((grid.transform[:6], str(grid.crs), encoding, times)).encode())
    return Picture(
        path.stem if path else "picture",
        path,
        encoding.full_scale,
        _fingerprint(file, *parts),
        revision.hexdigest()[:16],
        WithoutCollar(source, encoding.lossy, encoding.lossy and encoding.nodata is not None, threads),
    )


def _grid(dataset: DatasetReader, path: Path | None, gsd_m: float | None) -> Grid:
    grid = Grid.of(dataset)
    # GDAL reads a world file, but not the .prj that is exported with it.
    if not (grid.crs or grid.transform.is_identity) and path and (prj := path.with_suffix(".prj")).is_file():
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
        _roles(dataset),
        np.dtype(dataset.dtypes[0]),
        cache(partial(_sample, dataset)),
        bands=bands,
        full_scale=full_scale,
        nodata=dataset.nodata,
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
    with small_cache, gdal_opening(), MemoryFile() as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="GTiff", tiled=True)
        return bytes(memory.getbuffer())


def _roles(dataset: DatasetReader) -> list[str]:
    """Names win over flags, because writers flag any first three bands as red, green and blue."""
    names = [(name or "").strip().lower() for name in dataset.descriptions]
    flags = [role.name for role in dataset.colorinterp]
    if not {"red", "green", "blue"} & set(names):
        return flags
    return [name or flag for name, flag in zip(names, flags, strict=True)]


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


@dataclass(frozen=True)
class Turned:
    """A photo that is stored on its side or mirrored, as viewers and LabelMe show it.

    `code` is EXIF's: 1 is upright, and from 5 up the stored rows are columns.
    """

    source: PixelSource
    code: int
    by_rows = True

    @property
    def grid(self) -> Grid:
        stored = self.source.grid
        return (
            Grid(stored.height, stored.width, stated_gsd_m=stored.stated_gsd_m) if self.code >= 5 else stored
        )

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            stored: tuple[np.ndarray, ...] = read(self.source.grid.whole)
        flipped = [np.flip(values, _FLIPPED_AXES[self.code]) for values in stored]
        pixels = Pixels(*(values.swapaxes(-1, -2) if self.code >= 5 else values for values in flipped))
        with HeldPixels(self.grid, self.grid.whole, pixels).opened() as read:
            yield read


def orientation_of(dataset: DatasetReader) -> int | None:
    """The code by which a file asks to be turned or mirrored, if it does."""
    code: object = None
    if dataset.driver == "JPEG":
        code = dataset.tags().get("EXIF_Orientation")
    elif dataset.width * dataset.height <= _LARGEST_PHOTO_PX:
        from PIL import Image

        # GDAL shows the tag only for JPEG. What Pillow can't open, LabelMe can't have turned.
        with suppress(OSError, ValueError), Image.open(dataset.name) as photo:
            code = Image.Image.getexif(photo).get(_ORIENTATION_TAG)  # PNG's own method decodes the pixels
    return int(str(code)) if str(code) in map(str, _FLIPPED_AXES) else None
