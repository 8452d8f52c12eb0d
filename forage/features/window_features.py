"""Window features of a whole picture, by name, for use in a notebook."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.errors import ImageError
from forage.features.extract import SCALES, FeatureGroup, WindowGrid, extract_features
from forage.features.families import FAMILIES
from forage.features.palette import Palette
from forage.features.pyramid import MEASURES
from forage.features.textons import Textons
from forage.geo.grid import Grid, grown, within
from forage.parallel import run_on, thread_count, thread_pool
from forage.raster.picture import Picture
from forage.raster.reader import Bands, PictureLike, open_picture
from forage.results import Part, Result, Table

if TYPE_CHECKING:
    import pandas

MAX_WINDOWS = 5_000_000
_BLOCK_PX = 2400
# Textons are learned, so there are none without a model.
_GROUPS = [FeatureGroup(family, scale) for scale in SCALES for family in FAMILIES if "textons" not in family]
_NO_TEXTONS = Textons(
    np.zeros((1, MEASURES), np.float32), np.zeros(1, np.float32), np.zeros(1, np.float32), 0
)


@dataclass(frozen=True, eq=False)
class WindowFeatures(Result):
    """Features of the windows around each cell. ``features["window.contrast_across"]`` is one of them.

    Attributes
    ----------
    values
        (rows, columns, features). NaN where a cell has no valid pixel.
    names
        ``SCALE.FEATURE`` for each feature.
    grid
        Where the cells lie.
    """

    values: NDArray[np.float32]
    names: tuple[str, ...]
    grid: Grid
    windows: WindowGrid

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        return self.values[..., {name: index for index, name in enumerate(self.names)}[name]]

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each cell, indexed by its row and column."""
        import pandas

        index = pandas.MultiIndex.from_product(map(range, self.grid.shape), names=["row", "column"])
        return pandas.DataFrame(self.values.reshape(-1, len(self.names)), index, self.names)

    def describe(self) -> list[Part]:
        sides = [(scale, self.windows.cells_at(scale) * self.windows.stride_px) for scale in SCALES]
        heading = f"{len(self.names)} features of {self.grid.height:,} x {self.grid.width:,} cells"
        return [heading, Table(["scale", "side_px"], sides)]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.grid.height, "columns": self.grid.width, "names": list(self.names)}


def window_features(
    image: PictureLike,
    *,
    window_px: int = 100,
    stride_px: int = 20,
    bands: Bands = None,
    full_scale: float | None = None,
    threads: int | None = None,
) -> WindowFeatures:
    """Measure colour and texture in the cell, the window and the wide window at each stride.

    Parameters
    ----------
    image
        A path, an open dataset or an array.
    window_px, stride_px
        The window must be a whole number of strides. The wide window is three windows across.
    bands, full_scale
        As for `forage.map`.
    threads
        Default: the CPUs given to this job.
    """
    picture = open_picture(image, bands=bands, full_scale=full_scale)
    windows = WindowGrid(window_px, stride_px)
    cells = picture.grid.coarsened(stride_px)
    palette = Palette.fixed()
    if cells.width * cells.height > MAX_WINDOWS:
        raise ImageError(
            f"{picture} has {cells.width * cells.height:,} windows, and at most {MAX_WINDOWS:,} are held in "
            "memory. Measure a part of it, or use a longer stride."
        )
    names = tuple(
        f"{group.scale}.{name}"
        for group in _GROUPS
        for name in FAMILIES[group.family].names or (f"colour_bin_{bin}" for bin in range(palette.bin_count))
    )
    values = np.empty((*cells.shape, len(names)), np.float32)

    def measure(excerpt: Picture, core: Window, outer: Window) -> None:
        block = extract_features(*excerpt.read(outer), windows, palette, _NO_TEXTONS, row_step=1)
        found = np.vstack(block.features(_GROUPS)).T.reshape(*block.pixel_counts.shape, -1)
        found[block.sums["colour"][0] == 0] = np.nan
        values[windows.cells_of(core.toslices())] = found[windows.cells_of(within(core, outer))]

    cores = list(picture.grid.windows(windows.aligned(_BLOCK_PX)))
    outers = [grown(core, windows.aligned(windows.wide_px // 2 + 1), picture.grid) for core in cores]
    tasks = (partial(measure, *block) for block in zip(picture.excerpts(outers), cores, outers, strict=True))
    workers = thread_count(threads)
    with thread_pool(workers) as pool:
        list(run_on(pool, lambda: workers, tasks))
    return WindowFeatures(values, names, cells, windows)
