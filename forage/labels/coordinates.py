"""From coordinates on the map to the pixels of a picture."""

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from forage.errors import LabelError
from forage.geo.grid import Grid
from forage.labels.annotations import Labels
from forage.labels.shapes import IGNORE_NAME, POINT_RADIUS_PX, Depth, Ellipse, Shape
from forage.tables.schemas import Places

POINT_RADIUS_M = 0.1
DOUBT_RADII = 5
"""How many times further than its disc a plant may reach from a point."""

Geometries = NDArray[np.object_]


def to_pixels(geometries: Geometries, crs: object, labels: Labels, file: str) -> Geometries:
    """Geometries in `crs` as columns and rows. Without a CRS they are taken to be in the picture's own."""
    grid = labels.grid
    points = shapely.get_coordinates(geometries)
    if crs is not None and grid.crs is not None:
        points = _reprojected(points, crs, grid, file)
    elif crs is not None and grid.transform.is_identity:
        raise LabelError(
            f"{file} is in map coordinates, but {labels.picture or labels.name} isn't georeferenced. "
            "Give the georeferenced mosaic."
        )
    inverse = Affine.scale(1, -1) if hang_below(points, grid) else ~grid.transform
    return shapely.set_coordinates(np.array(geometries), np.column_stack(inverse @ tuple(points.T)))


def hang_below(points: NDArray[np.float64], grid: Grid) -> bool:
    """Whether points were drawn in QGIS, which hangs a picture without georeferencing below the x axis."""
    return grid.transform.is_identity and 2 * int(np.count_nonzero(points[:, 1] < 0)) > len(points)


def _reprojected(points: NDArray[np.float64], crs: object, grid: Grid, file: str) -> NDArray[np.float64]:
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        moved = np.column_stack(Transformer.from_crs(crs, grid.crs, always_xy=True).transform(*points.T))
    except ProjError:
        raise LabelError(f"{file}: its CRS can't be converted to the mosaic's. Set the right CRS.") from None
    if not np.isfinite(moved).all():
        raise LabelError(f"{file} has coordinates that are impossible in its CRS. Set the right CRS.")
    return moved


def places_to_pixels(places: Places, rows: list[int], labels: Labels, file: str) -> NDArray[np.float64]:
    """Columns and rows for some rows of a sheet. Plain x and y are whichever lands on the picture."""
    written = np.array([places.points[row] for row in rows], np.float64).reshape(-1, 2)
    unstated = places.frame == "unstated" and places.crs is None
    if places.frame == "pixels" or (unstated and labels.grid.transform.is_identity):
        return written
    if labels.grid.transform.is_identity:
        raise LabelError(
            f"{file} gives map coordinates, which need the georeferenced mosaic. Name it with --image."
        )
    from_map = shapely.get_coordinates(to_pixels(shapely.points(written), places.crs, labels, file))
    if not unstated or not _lands(written, labels.grid):
        return from_map
    could_be_degrees = (
        labels.grid.crs and (abs(written) <= (180, 90)).all() and np.ptp(written, axis=0).max() < 1
    )
    if _lands(from_map, labels.grid) or (could_be_degrees and (written % 1).all()):
        raise LabelError(
            f"{file}: x and y could be pixels or map coordinates. "
            "Head them column and row, easting and northing, or longitude and latitude."
        )
    return written


def _lands(points: NDArray[np.float64], grid: Grid) -> bool:
    return bool(((points >= 0) & (points <= (grid.width, grid.height))).all(axis=1).any())


def point_radii(grid: Grid) -> tuple[float, float]:
    """Across and down, in pixels, the disc that a point labels."""
    if (sizes := grid.pixel_size_m) is None:
        return POINT_RADIUS_PX, POINT_RADIUS_PX
    return max(POINT_RADIUS_M / sizes[0], 1), max(POINT_RADIUS_M / sizes[1], 1)


def point_shapes(name: str, disc: Ellipse, file: str, number: int, group: str | None = None) -> list[Shape]:
    """A disc of the class, in a wider one that is unknown, because no edge was drawn."""
    doubt = Ellipse(disc.x, disc.y, DOUBT_RADII * disc.radius_x, DOUBT_RADII * disc.radius_y)
    return [
        Shape(IGNORE_NAME, doubt, file, number, depth=Depth.DOUBTFUL),
        Shape(name, disc, file, number, group or f"#{number}", Depth.MARKED),
    ]
