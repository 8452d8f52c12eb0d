"""From coordinates to pixels, between one grid's pixels and another's, and from pixels to metres."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from forage.errors import ForageError, SheetError
from forage.geo.grid import FLIP_Y, Frame, Grid, is_on_earth

Shapes = NDArray[np.object_]
Points = NDArray[np.float64]
"""(..., 2): x and y, or column and row."""
# Stands for a place that a CRS can't express. It misses every map, and unlike infinity it can be drawn.
_NOWHERE = 1e9


def transformed(shapes: Any, transform: Affine) -> Any:
    """One shape or an array of them, after an affine transform."""
    return shapely.transform(shapes, lambda points: _apply(transform, points))


def extent_of(grid: Grid) -> shapely.Geometry:
    """The grid's outline in its own CRS."""
    return transformed(shapely.box(0, 0, grid.width, grid.height), grid.transform)


def hang_below(points: Points, grid: Grid) -> bool:
    """Whether (n, 2) points were drawn in QGIS over a picture without georeferencing."""
    return not grid.is_placed and 2 * int(np.count_nonzero(points[:, 1] < 0)) > len(points)


def reproject(points: Points, source: Any, target: Any) -> Points:
    """Coordinates in another CRS. Where either CRS is None, the two are taken to be the same.

    A place that `target` can't express comes out far beyond any map.

    Raises
    ------
    SheetError
        If there is no way from one CRS to the other.
    """
    if source is None or target is None or target == source:
        return points
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        transformer = Transformer.from_crs(source, target, always_xy=True)
    except ProjError:
        raise SheetError(
            f"Coordinates in {source} can't be placed on a map in {target}. Give both their right CRS."
        ) from None
    moved = np.stack(transformer.transform(points[..., 0], points[..., 1]), axis=-1)
    return np.nan_to_num(moved, nan=_NOWHERE).clip(-_NOWHERE, _NOWHERE)


def in_pixels(shapes: Any, crs: Any, grid: Grid) -> Any:
    """Shapes in a grid's pixels. With `crs` None, they are taken to be in the grid's own CRS."""
    return shapely.transform(shapes, lambda points: _apply(~grid.transform, reproject(points, crs, grid.crs)))


def can_transfer(source: Grid, target: Grid) -> bool:
    """Whether georeferencing says where one grid lies on the other."""
    if not (source.is_placed and target.is_placed):
        return False
    if source.crs is None or target.crs is None or source.crs == target.crs:
        return True
    return is_on_earth(source.crs) and is_on_earth(target.crs)


def transfer_points(points: Points, source: Grid, target: Grid) -> Points:
    """Columns and rows of one grid, as those of another.

    >>> fine, coarse = Grid(8, 8, Affine.scale(0.5)), Grid(2, 2, Affine.scale(2))
    >>> transfer_points(np.array([[8.0, 4.0]]), fine, coarse).tolist()
    [[2.0, 1.0]]
    """
    return _apply(~target.transform, reproject(_apply(source.transform, points), source.crs, target.crs))


def transferred(shape: shapely.Geometry, source: Grid, target: Grid) -> shapely.Geometry:
    """A polygon in one grid's pixels, in another's. It is mended, as rounding can cross rings that touch."""
    moved = shapely.transform(shape, lambda points: transfer_points(points, source, target))
    return shapely.make_valid(moved, method="structure", keep_collapsed=False)


def drawn_in_pixels(
    shapes: Shapes, crs: Any, grid: Grid, *, file: str, picture: object, error: type[ForageError]
) -> Shapes:
    """Labels from a GIS in a picture's pixels. Unlike `in_pixels`, it refuses what it can't place.

    Parameters
    ----------
    crs
        That of the shapes. None stands for the picture's own.
    file, picture, error
        Where the shapes are from, what they lie on, and what to raise.
    """
    if crs is not None and not grid.is_placed:
        raise error(
            f"{file} is in map coordinates, but {picture} isn't georeferenced. Give the georeferenced mosaic."
        )
    try:
        points = reproject(shapely.get_coordinates(shapes), crs, grid.crs)
    except SheetError:
        raise error(f"{file}: its CRS can't be converted to the mosaic's. Set the right CRS.") from None
    if (abs(points) == _NOWHERE).any():
        raise error(f"{file} has coordinates that are impossible in its CRS. Set the right CRS.")
    to_pixels = FLIP_Y if hang_below(points, grid) else ~grid.transform
    return shapely.set_coordinates(np.array(shapes), _apply(to_pixels, points))


def typed_in_pixels(
    points: Points, frame: Frame, crs: Any, grid: Grid, *, file: str, error: type[ForageError]
) -> Points:
    """(n, 2) labels from a sheet in a picture's pixels. Plain x and y are whichever lands on the picture."""
    unstated = frame == "unstated" and crs is None
    if frame == "pixels" or (unstated and not grid.is_placed):
        return points
    if not grid.is_placed:
        raise error(
            f"{file} gives map coordinates, which need the georeferenced mosaic. Name it with --image."
        )
    placed = drawn_in_pixels(shapely.points(points), crs, grid, file=file, picture="the picture", error=error)
    from_map: Points = shapely.get_coordinates(placed)
    if not unstated or not _any_inside(points, grid):
        return from_map
    like_degrees = could_be_degrees(points) and np.ptp(points, axis=0).max() < 1 and (points % 1).all()
    if _any_inside(from_map, grid) or (grid.crs and like_degrees):
        raise error(
            f"{file}: x and y could be pixels or map coordinates. "
            "Head them column and row, easting and northing, or longitude and latitude."
        )
    return points


def could_be_degrees(points: Points) -> bool:
    """Whether all points are within the range of longitude and latitude."""
    return bool((abs(points) <= (180, 90)).all())


def metres_per_pixel(grid: Grid) -> Affine:
    """Turns a step in pixels into a vector whose length is the true distance."""
    steps = grid.steps_m
    assert steps is not None
    (a, b), (d, e) = np.linalg.cholesky(steps @ steps.T).T
    return Affine(a, b, 0, d, e, 0)


def area_unit(grid: Grid) -> str:
    """The suffix of columns that hold areas."""
    return "m2" if grid.pixel_area_m2 else "px"


def _apply(transform: Affine, points: Points) -> Points:
    return np.stack(transform @ (points[..., 0], points[..., 1]), axis=-1)


def _any_inside(points: Points, grid: Grid) -> bool:
    return bool(((points >= 0) & (points <= (grid.width, grid.height))).all(axis=1).any())
