"""Opening rasters with GDAL so that damage raises, memory is bounded and nothing is fetched."""

import mmap
import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile
from rasterio.windows import Window

from forage.errors import ImageError
from forage.geo.grid import Grid
from forage.raster.bands import Encoding
from forage.raster.pixels import TILE_MULTIPLE_PX, Pixels, Read

PICTURE_SUFFIXES = frozenset({".tif", ".tiff", ".jpg", ".jpeg", ".png", ".vrt", ".jp2", ".webp", ".bmp"})
"""In lower case: what counts as a picture in a folder."""

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
PIXELS_ONLY: dict[str, Any] = {"GEOREF_SOURCES": "NONE"}
"""For a GeoTIFF whose grid is known. Reading its CRS is most of opening it, and holds the GIL."""

# GDAL's other drivers include clients of web services, which a small text file can set off.
_DRIVERS = ["GTiff", "JPEG", "PNG", "JP2OpenJPEG", "WEBP", "BMP", "HFA"]
# Without these, a damaged JPEG or a truncated PNG decodes to garbage without a word.
_STRICT_PNG = {"GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
_STRICT = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, **_STRICT_PNG}
_JPEG_END = b"\xff\xd9"
_JPEG_SEGMENT = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_JPEG_SEQUENTIAL_FRAMES = (0xC0, 0xC1)
_JPEG_SCAN = 0xDA
# GDAL's default is 5% of the machine's memory, however little of it the job was given.
_CACHE_BYTES = 16 * 2**20
_MAX_VRT_DEPTH = 8
_PART_PX = 2**21
_warning_filters = threading.Lock()


class _SmallCache:
    """Bounds GDAL's cache, which is the whole process's, only while forage has a raster open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_count = 0
        self._usual_bytes = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._open_count:
                self._usual_bytes = get_gdal_config("GDAL_CACHEMAX")
                if "GDAL_CACHEMAX" not in os.environ:
                    set_gdal_config("GDAL_CACHEMAX", _CACHE_BYTES)
            self._open_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open_count -= 1
            if not self._open_count:
                set_gdal_config("GDAL_CACHEMAX", self._usual_bytes)


small_cache = _SmallCache()


@contextmanager
def gdal_opening() -> Iterator[None]:
    """The setting in which every raster is opened, to read or to write."""
    with _warning_filters, warnings.catch_warnings(), rasterio.Env(**_STRICT_PNG):
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextmanager
def open_raster(file: Path | bytes, **options: Any) -> Iterator[DatasetReader]:
    """Open a local or encoded raster of any number of bands. A failure to open or read is an `ImageError`."""
    if isinstance(file, Path) and _is_vrt(file):
        vrt_sources(file)
    with _open(file, **options) as dataset, _reading(file):
        yield dataset


def vrt_sources(path: Path, depth: int = 0) -> list[Path]:
    """Every file that a VRT draws on, each checked to be a local raster before GDAL follows it."""
    if not _is_vrt(path):
        return []
    from defusedxml import ElementTree

    if depth > _MAX_VRT_DEPTH:
        raise ImageError(f"{path}: VRTs refer to each other more than {_MAX_VRT_DEPTH} deep. Rebuild it.")
    _require_file(path)
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError) as error:
        raise ImageError(f"{path} is not a readable VRT: {error}. Rebuild it.") from error
    sources: dict[Path, None] = {}
    for element in root.iter():
        attributes = {key.lower(): value for key, value in element.items()}
        for key, text in [(element.tag.lower(), element.text or ""), *attributes.items()]:
            if key.endswith(("sourcefilename", "sourcedataset")):
                source = (
                    path.resolve().parent / text if attributes.get("relativetovrt") == "1" else Path(text)
                )
                if "://" in text or not source.is_file():
                    raise ImageError(
                        f"{path} draws on {text}, which is not a file on this computer. Rebuild it."
                    )
                sources[source] = None
    for source in list(sources):
        sources |= dict.fromkeys(vrt_sources(source, depth + 1))
        with _open(source):
            pass
    return list(sources)


@dataclass(frozen=True)
class RasterFile:
    """A picture file or its bytes, with the validity that it declares."""

    file: Path | bytes
    grid: Grid
    encoding: Encoding
    masked: bool
    by_rows: bool
    driver: str
    overview_level: int | None = None

    @contextmanager
    def opened(self) -> Iterator[Read]:
        options: dict[str, Any] = (
            {} if self.overview_level is None else {"overview_level": self.overview_level}
        )
        if self.driver == "GTiff":
            options |= PIXELS_ONLY
        with _open(self.file, mend_jpeg=self.driver == "JPEG", **options) as dataset:
            yield partial(self._read, dataset)

    def overview(self, factor: float) -> "RasterFile | None":
        """The coarsest of the file's overviews that is at most `factor` times coarser."""
        if self.overview_level is not None:
            return None
        with _open(self.file) as dataset:
            factors = dataset.overviews(self.encoding.bands[0])
        if not (fitting := [each for each in factors if each <= factor]):
            return None
        level = factors.index(max(fitting))
        with _open(self.file, overview_level=level) as dataset:
            grid = self.grid.resized(dataset.width, dataset.height)
            return replace(self, grid=grid, by_rows=is_by_rows(dataset), overview_level=level)

    def _read(self, dataset: DatasetReader, window: Window) -> Pixels:
        if window.width * window.height <= _PART_PX:
            return self._read_part(dataset, window)
        # In parts, so that wide values and the temporaries of decoding stay small.
        pixels = Pixels.unset(window)
        rows = 16 * max(1, _PART_PX // (16 * window.width)) if self.by_rows else TILE_MULTIPLE_PX
        for band in self.grid.tiles_under(window, (rows, self.grid.width)):
            part = band.intersection(window)
            self._read_part(dataset, part).paste_into(part, pixels, window)
        return pixels

    def _read_part(self, dataset: DatasetReader, window: Window) -> Pixels:
        with _reading(self.file), rasterio.Env(**_STRICT):
            rgb, valid = self.encoding.decode(dataset.read(self.encoding.bands, window=window))
            if self.masked:
                valid &= dataset.read_masks(self.encoding.bands[0], window=window) > 0
        return Pixels(rgb, valid)


def is_by_rows(dataset: DatasetReader) -> bool:
    """Whether reading part of a row costs as much as all of it."""
    return bool(dataset.block_shapes[0][1] == dataset.width)


def _mended_jpeg(file: Path | bytes) -> bytes | None:
    """A copy without the harmless quirks that some cameras write. None if the file has none.

    GDAL reports only libjpeg's first warning, so letting one about a quirk pass would hide any later damage.
    """
    with ExitStack() as stack:
        data: bytes | mmap.mmap
        if isinstance(file, bytes):
            data = file
        else:
            stream = stack.enter_context(file.open("rb"))
            data = stack.enter_context(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        header = data[:2]
        position = 2
        is_sequential = False
        while match := _JPEG_SEGMENT.search(data, position):  # Spare bytes between segments are left out.
            start = match.start()
            position = start + 2 + max(2, int.from_bytes(data[start + 2 : start + 4]))
            segment = data[start:position]
            is_sequential |= segment[1] in _JPEG_SEQUENTIAL_FRAMES
            if segment[4:9] == b"JFIF\0":
                segment = segment[:9] + b"\1" + segment[10:]  # the only major version
            if segment[4:9] == b"Adobe" and segment[-1] > 2:
                segment = segment[:-1] + b"\1"  # YCbCr, which libjpeg takes an unknown colour space for
            if segment[1] == _JPEG_SCAN and is_sequential:
                segment = segment[:-3] + bytes([0, 63, 0])  # every coefficient, which is what it holds
            header += segment
            if segment[1] == _JPEG_SCAN:
                break
        if header == data[:position] and data.rfind(_JPEG_END, position) >= 0:
            return None
        return header + data[position:] + _JPEG_END


@contextmanager
def _open(file: Path | bytes, mend_jpeg: bool = False, **options: Any) -> Iterator[DatasetReader]:
    with small_cache, ExitStack() as stack:
        if isinstance(file, Path):
            _require_file(file)
        content = (mend_jpeg and _mended_jpeg(file)) or file
        if isinstance(content, bytes):
            name = stack.enter_context(closing(MemoryFile(content))).name
        else:
            name = str(content.absolute())
        drivers = ["VRT"] if isinstance(file, Path) and _is_vrt(file) else _DRIVERS
        try:
            with gdal_opening(), rasterio.Env(GDAL_ERROR_ON_LIBJPEG_WARNING=mend_jpeg):
                dataset = DatasetReader(name, driver=drivers, **options)
        except GDAL_ERRORS as error:
            raise ImageError(
                f"{describe(file)} can't be opened as a picture: {_root_cause(error)}. "
                "Give a whole GeoTIFF, JPEG, PNG or VRT."
            ) from error
        except UnicodeEncodeError as error:
            raise ImageError(f"{name!a} has a name that isn't valid UTF-8. Rename it.") from error
        yield stack.enter_context(closing(dataset))


@contextmanager
def _reading(file: Path | bytes) -> Iterator[None]:
    try:
        yield
    except GDAL_ERRORS as error:
        raise ImageError(
            f"{describe(file)} is damaged or truncated: {_root_cause(error)}. Copy or export it again."
        ) from error


def describe(file: Path | bytes) -> str:
    return "The embedded picture" if isinstance(file, bytes) else str(file)


def _root_cause(error: BaseException) -> str:
    """rasterio's own message is often only "see previous exception"."""
    return _root_cause(error.__cause__) if error.__cause__ else str(error).strip().rstrip(".")


def _is_vrt(path: Path) -> bool:
    return path.suffix.lower() == ".vrt"


def _require_file(path: Path) -> None:
    if not path.is_file():
        found = "is a folder, not a picture" if path.is_dir() else "doesn't exist"
        raise ImageError(f"{path} {found}. Check the path.")
