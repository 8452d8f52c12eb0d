"""A grid of square cells on the ground, with the same lines for every flight over a site."""

import math
from collections.abc import Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio import Affine
from rasterio.crs import CRS

from forage.ecology.placing import extent_of, in_pixels, transformed
from forage.ecology.zones import Zones
from forage.errors import UsageError
from forage.imagery import Grid
from forage.mapping import SpeciesMap

MAX_CELLS = 250_000
_NEAR_ENOUGH_TO_METRES = 0.005


def lattice_over(maps: Sequence[SpeciesMap], size_m: float, site: Sequence[SpeciesMap]) -> Grid:
    """A raster grid with one pixel a cell, on round multiples of the size in a CRS of true metres.

    The CRS is chosen by the first of the `site`'s maps, so that cells are the same on every date.
    """
    grid = maps[0].grid
    if grid.crs is None:
        assert grid.gsd_m
        cell_px = size_m / grid.gsd_m
        width, height = (math.ceil(round(side / cell_px, 6)) for side in (grid.width, grid.height))
        lattice = Grid(width, height, grid.transform @ Affine.scale(cell_px), stated_gsd_m=size_m)
    else:
        cells = Grid(
            1,
            1,
            Affine.scale(size_m, -size_m),
            _metric_crs(next(each.grid for each in site if each.grid.crs)),
        )
        extents = [in_pixels(extent_of(each.grid), each.grid.crs, cells) for each in maps]
        left, top, right, bottom = shapely.total_bounds(extents).round(6)
        corner = Affine.translation(math.floor(left), math.floor(top))
        width, height = math.ceil(right) - math.floor(left), math.ceil(bottom) - math.floor(top)
        lattice = Grid(width, height, cells.transform @ corner, cells.crs)
    if width * height > MAX_CELLS:
        least_m = size_m * math.sqrt(width * height / MAX_CELLS)
        raise UsageError(
            f"--grid-m {size_m:g} makes {width * height:,} cells over {maps[0].path}; the limit is "
            f"{MAX_CELLS:,}. Use cells over {least_m:.2g} m, and map each place with its own --site."
        )
    return lattice


def cells_of(lattice: Grid) -> Zones:
    """Each cell as a zone, in reading order, named by its centre."""
    rows, columns = np.indices(lattice.shape).reshape(2, -1)
    x, y = lattice.transform @ (columns + 0.5, rows + 0.5)
    squares = transformed(shapely.box(columns, rows, columns + 1, rows + 1), lattice.transform)
    return Zones(pd.DataFrame({"x": x.round(6), "y": y.round(6)}), squares, lattice.crs)


def _metric_crs(grid: Grid) -> CRS:
    """The map's own CRS if its unit is a true metre, or else the local UTM zone."""
    nominal_m2 = abs(grid.transform.determinant)
    if math.isclose(nominal_m2, grid.pixel_area_m2 or 0, rel_tol=_NEAR_ENOUGH_TO_METRES):
        return grid.crs
    return CRS.from_user_input(gpd.GeoSeries([extent_of(grid)], crs=grid.crs).estimate_utm_crs())
