"""From coordinates to pixels, between one grid's pixels and another's, and from pixels to metres."""

import math
import warnings
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from forage.errors import ForageError, SheetError
from forage.geo.grid import FLIP_Y, Frame, Grid, is_on_earth

if TYPE_CHECKING:
    import pyproj

Shapes = NDArray[np.object_]
Points = NDArray[np.float64]
"""(..., 2): x and y, or column and row."""
ASSUMED_DEGREES = "WGS 84 (assumed)"
"""The name of the CRS of a GeoJSON file that gives none, as it can't when its CRS is a local one."""

_SAME_PLACE_M = 0.01
_ACCURATE_DATUM_SHIFT_M = 1
# Stands for a place that a CRS can't express. It misses every map, and unlike infinity it can be drawn.
_NOWHERE = 1e9


def transformed(shapes: Any, transform: Affine) -> Any:
    """One shape or an array of them, after an affine transform."""
    return shapely.transform(shapes, lambda points: _apply(transform, points))


def extent_of(grid: Grid) -> shapely.Geometry:
    """The grid's outline in its own CRS."""
    return transformed(shapely.box(0, 0, grid.width, grid.height), grid.transform)


def hang_below(points: Points, grid: Grid) -> bool:
    """Whether (n, 2) points were drawn in QGIS over a picture that it shows as a plain one."""
    return not grid.is_georeferenced and 2 * int(np.count_nonzero(points[:, 1] < 0)) > len(points)


def reproject(points: Points, source: Any, target: Any) -> Points:
    """Coordinates in another CRS. Where either CRS is None, the two are taken to be the same.

    A place that `target` can't express comes out far beyond any map.

    Raises
    ------
    SheetError
        If there is no way from one CRS to the other.
    """
    if source is None or target is None or not points.size:
        return points
    from pyproj.exceptions import ProjError

    source, target = _horizontal(source), _horizontal(target)
    if _is_one_crs(source, target, points):
        return points
    try:
        transformer = _transformer(source, target)
    except ProjError:
        raise SheetError(
            f"Coordinates in {source.name} can't be placed on a map in {target.name}. "
            "Give both their right CRS."
        ) from None
    moved = np.stack(transformer.transform(points[..., 0], points[..., 1]), axis=-1)
    return np.nan_to_num(moved, nan=_NOWHERE).clip(-_NOWHERE, _NOWHERE)


def require_datum_grid(crs: Any, grid: Grid, *, file: str, error: type[ForageError]) -> None:
    """Refuse coordinates that would land metres off on `grid`, because PROJ lacks a datum grid.

    Modern datums, such as NAD83, ETRS89 and WGS 84, are taken to be one, as a GIS takes them.
    """
    if crs is None or not is_on_earth(grid.crs):
        return
    source, target = _horizontal(crs), _horizontal(grid.crs)
    if source.ellipsoid is None or _share_ellipsoid(source, target):
        return
    from pyproj.transformer import AreaOfInterest, TransformerGroup

    longitude, latitude = reproject(np.array(grid.transform @ (0, 0)), target, 4326).tolist()
    here = AreaOfInterest(longitude, latitude, longitude, latitude)
    with warnings.catch_warnings(action="ignore"):  # that a grid is missing
        ways = TransformerGroup(source, target, area_of_interest=here)
    if ways.best_available or any(0 <= way.accuracy <= _ACCURATE_DATUM_SHIFT_M for way in ways.transformers):
        return
    missing = [each.short_name for each in ways.unavailable_operations[0].grids if not each.available]
    raise error(
        f"{file} is in {source.name} and the mosaic in {target.name}. Without a datum grid it would land "
        "metres off. Save it in the mosaic's CRS from your GIS, or install the grid: "
        + " and ".join(f"pyproj sync --file {name}" for name in missing)
    )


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
    if source is target:
        return shape
    moved = shapely.transform(shape, lambda points: transfer_points(points, source, target))
    return moved if moved.is_valid else shapely.make_valid(moved, method="structure", keep_collapsed=False)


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
    written = shapely.get_coordinates(shapes)
    if not grid.is_georeferenced:
        if crs is not None and not _horizontal(crs).is_engineering:
            raise error(
                f"{file} is in map coordinates, but {picture} {_why_unplaced(grid)}. "
                "Give the georeferenced mosaic."
            )
        return np.asarray(transformed(shapes, FLIP_Y) if hang_below(written, grid) else shapes)
    try:
        points = reproject(written, crs, grid.crs)
    except SheetError:
        raise error(f"{file}: its CRS can't be converted to the mosaic's. Set the right CRS.") from None
    if (abs(points) == _NOWHERE).any():
        raise error(f"{file} has coordinates that are impossible in its CRS. Set the right CRS.")
    require_datum_grid(crs, grid, file=file, error=error)
    return shapely.set_coordinates(np.array(shapes), _apply(~grid.transform, points))


def typed_in_pixels(
    points: Points, frame: Frame, crs: Any, grid: Grid, *, file: str, error: type[ForageError]
) -> Points:
    """(n, 2) labels from a sheet in a picture's pixels. Plain x and y are whichever lands on the picture."""
    unstated = frame == "unstated" and crs is None
    if frame == "pixels" or (unstated and not grid.is_georeferenced):
        return points
    if not grid.is_georeferenced:
        raise error(
            f"{file} gives map coordinates, which need the georeferenced mosaic, and this picture "
            f"{_why_unplaced(grid)}. Name the mosaic with --image."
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


def _why_unplaced(grid: Grid) -> str:
    return "is a drone's photo, placed only to within metres" if grid.is_placed else "isn't georeferenced"


def _horizontal(crs: Any) -> "pyproj.CRS":
    """Any library's CRS, or a code, without its heights."""
    return _parsed(crs.to_wkt(version="WKT2_2019") if hasattr(crs, "to_wkt") else crs)


@lru_cache
def _parsed(text: str | int) -> "pyproj.CRS":
    import pyproj

    crs = pyproj.CRS(text)
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


@lru_cache
def _transformer(source: "pyproj.CRS", target: "pyproj.CRS") -> "pyproj.Transformer":
    import pyproj

    return pyproj.Transformer.from_crs(source, target, always_xy=True)


def _is_one_crs(source: "pyproj.CRS", target: "pyproj.CRS", points: Points) -> bool:
    """Whether two CRSs are one in two spellings, between which PROJ might still shift the datum."""
    if source.equals(target, ignore_axis_order=True):
        return True
    if target.is_engineering:  # A Shapefile doesn't keep a local CRS's name.
        units = [crs.axis_info[0].unit_conversion_factor for crs in (source, target)]
        return source.name == ASSUMED_DEGREES or (source.is_engineering and math.isclose(*units))
    if not (source.is_projected and target.is_projected and _share_ellipsoid(source, target)):
        return False
    datums = {crs.datum.name.lower() for crs in (source, target) if crs.datum}
    if len(datums) > 1 and not any("unknown" in name or "not specified" in name for name in datums):
        return False
    from pyproj import Proj

    x, y = points.reshape(-1, 2)[0]
    first, second = (Proj(crs.source_crs if crs.is_bound else crs) for crs in (source, target))
    projected_again = second(*first(x, y, inverse=True))
    return math.dist((x, y), projected_again) < _SAME_PLACE_M


def _share_ellipsoid(first: "pyproj.CRS", second: "pyproj.CRS") -> bool:
    if first.ellipsoid is None or second.ellipsoid is None:
        return False
    return abs(first.ellipsoid.semi_minor_metre - second.ellipsoid.semi_minor_metre) < _SAME_PLACE_M


def _apply(transform: Affine, points: Points) -> Points:
    return np.stack(transform @ (points[..., 0], points[..., 1]), axis=-1)


def _any_inside(points: Points, grid: Grid) -> bool:
    return bool(((points >= 0) & (points <= (grid.width, grid.height))).all(axis=1).any())
