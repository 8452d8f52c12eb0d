"""Moving shapes between a CRS and a map's pixels, and measuring metres there."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from pyproj import Transformer
from pyproj.exceptions import ProjError
from rasterio import Affine

from forage.errors import SheetError
from forage.geo.grid import Grid

Shapes = NDArray[np.object_]


def transformed(shapes: Any, transform: Affine) -> Any:
    a, b, c, d, e, f = transform[:6]
    return shapely.transform(shapes, lambda points: points @ [[a, d], [b, e]] + [c, f])


def extent_of(grid: Grid) -> shapely.Geometry:
    """The grid's outline in its own CRS."""
    return transformed(shapely.box(0, 0, grid.width, grid.height), grid.transform)


def in_pixels(shapes: Any, crs: Any, grid: Grid) -> Any:
    """Shapes in a grid's pixel coordinates. With `crs` None, they are taken to be in the grid's own CRS."""
    if crs is not None and grid.crs != crs:
        try:
            convert = Transformer.from_crs(crs, grid.crs, always_xy=True).transform
        except ProjError:
            raise SheetError(
                f"Coordinates in {crs} can't be placed on a map in {grid.crs}. Give both their right CRS."
            ) from None
        # A place that the grid's CRS can't express comes out infinite. It only needs to miss the map.
        shapes = shapely.transform(shapes, lambda points: np.column_stack(convert(*points.T)).clip(-1e9, 1e9))
    return transformed(shapes, ~grid.transform)


def transferred(shape: shapely.Geometry, source: Grid, target: Grid) -> shapely.Geometry:
    """A polygon in one grid's pixels, in another's. It is mended, as rounding can cross rings that touch."""
    moved = in_pixels(transformed(shape, source.transform), source.crs, target)
    return shapely.make_valid(moved, method="structure", keep_collapsed=False)


def metres_per_pixel(grid: Grid) -> Affine:
    """Turns a step in pixels into a vector whose length is the true distance on the ground."""
    steps = grid.steps_m
    assert steps is not None
    (a, b), (d, e) = np.linalg.cholesky(steps @ steps.T).T
    return Affine(a, b, 0, d, e, 0)


def area_unit(grid: Grid) -> str:
    """The suffix of columns that hold areas."""
    return "m2" if grid.pixel_area_m2 else "px"
