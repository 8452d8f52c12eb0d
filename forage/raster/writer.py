"""The one way that forage writes a raster: a tiled, compressed GeoTIFF, read back before it gets its name."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import DTypeLike
from rasterio.enums import Resampling
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from forage.classes import Colour
from forage.errors import ImageError
from forage.geo.grid import Grid, paste, within
from forage.outputs import replacing, write_failure
from forage.raster.datasets import GDAL_ERRORS, PIXELS_ONLY, gdal_opening, open_raster, small_cache

Write = Callable[[np.ndarray, Window], None]

# Small tiles waste less on a small raster's rim, and on a layer of cells, which is read a few rows at a time.
_TILE_PX = 512
_SMALL_TILE_PX = 128
_SMALL_RASTER_PX = 2_000_000
_OVERVIEW_STEP = 4
_LARGEST_WITHOUT_OVERVIEW_PX = 512


@contextmanager
def writing_raster(
    path: Path,
    grid: Grid,
    *,
    dtype: DTypeLike = np.uint8,
    count: int = 1,
    nodata: float | None = None,
    tags: Mapping[str, str] | None = None,
    colours: Sequence[Colour] | Mapping[int, Colour] | None = None,
    band_names: Sequence[str] = (),
    photo: bool = False,
    sparse: bool = False,
    threads: int = 1,
) -> Iterator[Write]:
    """Yield ``write(values, window)``. The file appears at `path` only if it is whole.

    Windows may come in any order and size, but mustn't overlap. What is never written is `nodata`.

    Parameters
    ----------
    count
        The number of bands. Values are (count, height, width), or (height, width) for one band.
    colours
        A colour table, by value.
    photo
        Whether the bands are red, green, blue and perhaps alpha.
    sparse
        For a raster that is mostly 0: such tiles aren't stored, and there are no overviews.
    threads
        For compressing. Checks and overviews are quicker on one.

    Raises
    ------
    OutputError
        If the disk is full or the folder can't be written.
    """
    profile = _profile(grid, np.dtype(dtype), count, photo, bool(colours))
    with small_cache, replacing(path) as temporary:
        temporary.touch()
        # GDAL would leave a sidecar behind under the temporary name.
        with _failing_as(path), gdal_opening(), rasterio.Env(GDAL_PAM_ENABLED=False):
            dataset = rasterio.open(
                temporary, "w", nodata=nodata, num_threads=threads, sparse_ok=sparse, **profile
            )
        with rasterio.Env(), closing(dataset):
            dataset.update_tags(**(tags or {}), **grid.tags)
            if colours:
                dataset.write_colormap(
                    1, colours if isinstance(colours, Mapping) else dict(enumerate(colours))
                )
            for band, name in enumerate(band_names, 1):
                dataset.set_band_description(band, name)
            tiles = _WholeTiles(path, dataset, grid, sparse)
            yield tiles.write
            tiles.flush()
        with _failing_as(path):
            # Checked first, because GDAL can crash when it builds overviews of a damaged file.
            _read_back(temporary, tiles.not_blank if sparse else None)
            if not sparse:
                _add_overviews(temporary, grid, Resampling.average if photo else Resampling.nearest)


def write_raster(path: Path, values: np.ndarray, grid: Grid, **options: Any) -> None:
    """Write a whole array, with the options of `writing_raster`."""
    count = 1 if values.ndim == 2 else len(values)
    with writing_raster(path, grid, dtype=values.dtype, count=count, **options) as write:
        write(values, grid.whole)


def _profile(grid: Grid, dtype: np.dtype, count: int, photo: bool, has_colours: bool) -> dict[str, Any]:
    is_small = grid.width * grid.height <= _SMALL_RASTER_PX or dtype.kind == "f"
    profile: dict[str, Any] = {
        "driver": "GTiff",
        "width": grid.width,
        "height": grid.height,
        "count": count,
        "dtype": dtype,
        "crs": grid.crs,
        "transform": grid.transform if grid.is_placed else None,
        "tiled": True,
        "blockxsize": _SMALL_TILE_PX if is_small else _TILE_PX,
        "blockysize": _SMALL_TILE_PX if is_small else _TILE_PX,
        "bigtiff": "if_safer",
        "photometric": "PALETTE" if has_colours else "MINISBLACK",
        "interleave": "band",
    }
    if dtype == np.uint8 and not photo:
        # Runs of one class pack about as small as DEFLATE's fastest level makes them, four times as fast.
        profile["compress"] = "packbits"
    elif dtype.kind != "f":  # Probabilities would shrink by only a tenth.
        profile |= {"compress": "deflate", "zlevel": 1}
    if photo:
        alpha = "YES" if count == 4 else "UNSPECIFIED"
        profile |= {"photometric": "RGB", "interleave": "pixel", "predictor": 2, "alpha": alpha}
    return profile


class _WholeTiles:
    """Hands GDAL only complete tiles, so that each is compressed once and none waits in its cache."""

    def __init__(self, path: Path, dataset: DatasetWriter, grid: Grid, sparse: bool) -> None:
        self.path = path
        self.dataset = dataset
        self.grid = grid
        self.sparse = sparse
        self.partial: dict[Window, tuple[np.ndarray, int]] = {}
        self.not_blank: list[Window] = []

    def write(self, values: np.ndarray, window: Window) -> None:
        values = values.reshape(self.dataset.count, window.height, window.width)
        for tile in self.grid.tiles_under(window, self.dataset.block_shapes[0]):
            shared = tile.intersection(window)
            if shared == tile:
                self._store(values[:, *within(tile, window)], tile)
                continue
            held, missing = self.partial.pop(tile, None) or (self._blank(tile), tile.width * tile.height)
            paste(values, window, held, tile)
            if missing := missing - shared.width * shared.height:
                self.partial[tile] = held, missing
            else:
                self._store(held, tile)

    def flush(self) -> None:
        for tile, (held, _) in self.partial.items():
            self._store(held, tile)

    def _blank(self, tile: Window) -> np.ndarray:
        shape = self.dataset.count, tile.height, tile.width
        return np.full(shape, self.dataset.nodata or 0, self.dataset.dtypes[0])

    def _store(self, values: np.ndarray, tile: Window) -> None:
        with _failing_as(self.path):
            self.dataset.write(values, window=tile)
        if self.sparse and values.any():
            self.not_blank.append(tile)


def _add_overviews(path: Path, grid: Grid, method: Resampling) -> None:
    factors = [1]
    while max(grid.shape) > factors[-1] * _LARGEST_WITHOUT_OVERVIEW_PX:
        factors.append(factors[-1] * _OVERVIEW_STEP)
    if factors := factors[1:]:
        with gdal_opening():
            dataset = rasterio.open(path, "r+", "GTiff")
        with rasterio.Env(ZLEVEL_OVERVIEW=1), closing(dataset):
            dataset.build_overviews(factors, method)
    for level in range(len(factors)):
        _read_back(path, overview_level=level)


def _read_back(path: Path, tiles: Sequence[Window] | None = None, **options: int) -> None:
    """GDAL often only logs a failed write, and the file still opens. So find and decode every tile."""
    with open_raster(path, **PIXELS_ONLY, **options) as dataset:
        height, width = dataset.block_shapes[0]
        for tile in (tile for _, tile in dataset.block_windows(1)) if tiles is None else tiles:
            for band in dataset.indexes:
                dataset.block_size(band, tile.row_off // height, tile.col_off // width)
            dataset.read(window=tile)


@contextmanager
def _failing_as(path: Path) -> Iterator[None]:
    try:
        yield
    except (*GDAL_ERRORS, ImageError) as error:
        raise write_failure(path, "a raster came out incomplete") from error
