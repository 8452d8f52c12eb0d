"""The places in which bloom is added up: plots, habitats, circles and rings, and the cells of a grid."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from rasterio.crs import CRS

from forage.errors import SheetError, UsageError
from forage.geo.crs import (
    FLIP_Y,
    Shapes,
    could_be_degrees,
    extent_of,
    hang_below,
    in_pixels,
    metres_per_pixel,
    reproject,
    require_datum_grid,
    transformed,
)
from forage.geo.grid import Grid
from forage.geo.vectors import read_vectors
from forage.mapping.species_map import SpeciesMap
from forage.tables.frames import Source, name_of
from forage.tables.parse import as_text
from forage.tables.schemas import PLACE_COLUMNS, read_places
from forage.tables.sheet import SHEET_SUFFIXES, Sheet, heading_key, read_sheet

ZONE_HEADINGS = ("zone", "plot", "plot id", "plot name", "quadrat", "quadrat id", "zone id", "zone name")
_HIVE_HEADINGS = ("hive", "hive id", "hive name", "colony", "colony id", "nest", "apiary")
_ANY_NAME = ("name", "id", "label")
_HABITAT_HEADINGS = ("habitat", "habitat type", "land cover", "cover type", "land use", "class", "type")
_SEGMENTS_PER_QUARTER = 90
MAX_CELLS = 250_000
MAX_RADIUS_M = 20_000
# Habitats drawn by hand overlap a little along their borders.
_SLIP = 0.05
_NEAR_ENOUGH_TO_METRES = 0.005
_ALL = slice(None)


@dataclass(frozen=True)
class Zones:
    """Polygons in `crs` or, where that is None, in each map's own coordinates.

    Attributes
    ----------
    labels
        The columns that name each zone in a table.
    features
        The user's own layer, if the zones are one.
    """

    labels: pd.DataFrame
    shapes: Shapes
    crs: Any
    features: gpd.GeoDataFrame | None = field(default=None, kw_only=True)
    _bounds: dict[str | None, NDArray[np.float64]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.shapes)

    @staticmethod
    def single(shape: shapely.Geometry, crs: Any) -> "Zones":
        return Zones(pd.DataFrame(index=[0]), np.array([shape]), crs)

    def near(self, grid: Grid) -> NDArray[np.intp]:
        """The positions of the zones that may reach a map. Of a study's zones, few may."""
        key = grid.crs and grid.crs.wkt
        if key not in self._bounds:
            placed = shapely.transform(self.shapes, lambda points: reproject(points, self.crs, grid.crs))
            self._bounds[key] = shapely.bounds(placed)
        bounds, extent = self._bounds[key], extent_of(grid).bounds
        return np.flatnonzero(((bounds[:, :2] <= extent[2:]) & (bounds[:, 2:] >= extent[:2])).all(axis=1))

    def on(self, grid: Grid, chosen: NDArray[np.intp] | slice = _ALL) -> Shapes:
        """The zones in a map's pixel coordinates."""
        return in_pixels(self.shapes[chosen], self.crs, grid)

    def decays(self, grid: Grid) -> NDArray[np.float64] | None:
        """How each zone's weight falls with distance, for `geo.zonal.tally`. None where all counts alike."""
        return None

    def grouped(self, label: str = "group") -> "Zones":
        """One zone for each value of a label: the union of those that have it."""
        members = self.labels.groupby(label, sort=False).indices
        names = list(self.labels[label].dropna().unique())
        unions = [shapely.union_all(self.shapes[members[name]]) for name in names]
        return Zones(pd.DataFrame({label: names}), np.array(unions), self.crs)

    def clipped(self, area: shapely.Geometry, grid: Grid) -> "Zones":
        """The part of each zone that lies in an area, which is in the pixels of `grid`."""
        shapes = self.on(grid)
        shapely.prepare(area)
        is_cut = ~shapely.covers(area, shapes)
        shapes[is_cut] = shapely.make_valid(shapes[is_cut])
        # Intersecting is slow with a ragged area, and a hive's range often holds all of it.
        shapely.prepare(shapes[is_cut])
        holds_all = shapely.covers(shapes, area)
        shapes[holds_all] = area
        shapes[is_cut & ~holds_all] = shapely.intersection(shapes[is_cut & ~holds_all], area)
        return Zones(self.labels, transformed(shapes, grid.transform), grid.crs)


@dataclass(frozen=True)
class Rings(Zones):
    """The area between two distances from points, perhaps weighted by ``exp(-distance / alpha_m)``."""

    inner_m: NDArray[np.float64]
    outer_m: NDArray[np.float64]
    alpha_m: float | None = None

    def near(self, grid: Grid) -> NDArray[np.intp]:
        """All of them, so `decays` needn't choose."""
        return np.arange(len(self))

    def on(self, grid: Grid, chosen: NDArray[np.intp] | slice = _ALL) -> Shapes:
        rings = transformed(self._in_metres[chosen], ~metres_per_pixel(grid))
        centres = shapely.get_coordinates(super().on(grid, chosen))
        offsets = centres.repeat(shapely.get_num_coordinates(rings), axis=0)
        return shapely.transform(rings, lambda points: points + offsets)

    def decays(self, grid: Grid) -> NDArray[np.float64] | None:
        if self.alpha_m is None:
            return None
        metres = metres_per_pixel(grid)
        centres = shapely.get_coordinates(super().on(grid))
        from_centres = [(metres @ Affine.translation(-x, -y))[:6] for x, y in centres]
        return np.reshape(from_centres, (-1, 2, 3)) / self.alpha_m

    @cached_property
    def _in_metres(self) -> Shapes:
        """Each ring round the origin."""
        inner, outer = (
            shapely.buffer(shapely.Point(0, 0), radii, quad_segs=_SEGMENTS_PER_QUARTER)
            for radii in (self.inner_m, self.outer_m)
        )
        return shapely.difference(outer, inner)


def rings_around(centres: Zones, radii_m: Sequence[float], alpha_m: float | None = None) -> Rings:
    """For each centre in turn, the disc within the first radius, then the ring out to each further one."""
    centre = np.repeat(np.arange(len(centres)), len(radii_m))
    inner_m, outer_m = (
        np.resize(radii, len(centre)).astype(float) for radii in ([0, *radii_m[:-1]], radii_m)
    )
    labels = centres.labels.iloc[centre].reset_index(drop=True).assign(inner_m=inner_m, outer_m=outer_m)
    return Rings(labels, centres.shapes[centre], centres.crs, inner_m, outer_m, alpha_m)


def read_zones(
    source: Source, zone_field: str | None, maps: Sequence[SpeciesMap], group_field: str | None = None
) -> Zones:
    """Plots from a vector file, named by `zone_field`, by a likely column, or by their order.

    With `group_field`, they have the label ``group``, such as their treatment.
    """
    features = _features(source, maps, {"Polygon", "MultiPolygon"}, "Draw plots as polygons, or buffer them.")
    column = _column(features, ZONE_HEADINGS, zone_field, "--zone-field")
    labels = pd.DataFrame({"zone": _names(features, column), "feature": features.index})
    if group_field:
        labels["group"] = _categories(source, features, _column(features, (), group_field, "--group-field"))
    shapes = _as_drawn(source, features, maps)
    return Zones(labels, shapes, features.crs, features=features.reset_index(drop=True))


def read_habitats(source: Source, habitat_field: str | None, maps: Sequence[SpeciesMap]) -> Zones:
    """Each separate polygon of a habitat map, with the label ``habitat``. No two overlap."""
    features = _features(source, maps, {"Polygon", "MultiPolygon"}, "Draw habitats as polygons.")
    column = _column(features, _HABITAT_HEADINGS, habitat_field, "--habitat-field")
    if column is None:
        raise UsageError(
            f"{name_of(source)} has no column 'habitat'. Name the one to use with --habitat-field: it has "
            f"{list(features.columns.drop('geometry'))}."
        )
    drawn, feature = shapely.get_parts(features.geometry.to_numpy(), return_index=True)
    names = np.array(_categories(source, features, column), object)[feature]
    shapes = drawn.copy()
    for later, earlier in shapely.STRtree(drawn).query(drawn, "intersects").T:
        if earlier >= later:
            continue
        shared = drawn[later].intersection(drawn[earlier]).area
        if names[later] != names[earlier] and shared > _SLIP * min(drawn[later].area, drawn[earlier].area):
            first, second = features.index[feature[[earlier, later]]]
            raise SheetError(
                f"{name_of(source)}: features {first} ({names[earlier]}) and {second} ({names[later]}) "
                "overlap. A place has one habitat, so cut one out of the other."
            )
        shapes[later] = shapes[later].difference(drawn[earlier])
    return Zones(pd.DataFrame({"habitat": names}), shapes, features.crs)


def read_hives(source: Source, maps: Sequence[SpeciesMap]) -> Zones:
    """Points from a vector file or a sheet of coordinates."""
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, gpd.GeoDataFrame) or (is_file and not str(source).lower().endswith(SHEET_SUFFIXES)):
        features = _features(source, maps, {"Point", "MultiPoint"}, "Mark each hive with one point.")
        if (features.count_coordinates() > 1).any():
            raise SheetError(f"{name_of(source)} has a feature of several points. Split it, one to a hive.")
        names = _names(features, _column(features, _HIVE_HEADINGS))
        points, crs = _as_drawn(source, features, maps), features.crs
    else:
        sheet = read_sheet(source, {"hive": (*_HIVE_HEADINGS, *_ANY_NAME), **PLACE_COLUMNS})
        points, crs = read_points(sheet, maps)
        names = [name or str(number) for number, name in enumerate(sheet.texts("hive"), 1)]
    if (repeated := pd.Index(names).duplicated()).any():
        raise SheetError(
            f"{name_of(source)} has two hives named {names[repeated.argmax()]!r}. Give each its own name."
        )
    return Zones(pd.DataFrame({"hive": names}), points, crs)


def read_points(sheet: Sheet, maps: Sequence[SpeciesMap]) -> tuple[Shapes, Any]:
    """A point for every row of a sheet, and their CRS."""
    places = read_places(sheet)
    if not places.points:
        raise SheetError(f"{sheet.name} has no rows under its header. Fill it in.")
    if None in places.points:
        raise sheet.error(
            places.points.index(None), "there are no coordinates. Fill them in, or delete the row."
        )
    points = shapely.points(places.points)
    crs = places.crs
    if places.frame == "pixels":
        grid = one_grid(sheet.name, maps)
        return transformed(points, grid.transform), grid.crs
    is_unstated = places.frame == "unstated" and crs is None
    if is_unstated and maps[0].grid.crs and could_be_degrees(shapely.get_coordinates(points)):
        crs = "EPSG:4326"
    _check_crs(sheet.name, crs, maps)
    return points, crs


def one_grid(name: str, maps: Sequence[SpeciesMap]) -> Grid:
    """The grid whose pixels a file speaks of."""
    if any(species_map.grid != maps[0].grid for species_map in maps):
        raise SheetError(f"{name} is in pixels, but the maps' grids differ. Give map coordinates.")
    return maps[0].grid


def _features(source: Source, maps: Sequence[SpeciesMap], kinds: set[str], remedy: str) -> gpd.GeoDataFrame:
    features = read_vectors(source)
    if features.empty:
        raise SheetError(f"{name_of(source)} has no shapes. {remedy}")
    unfit = features[~features.geom_type.isin(kinds) | features.is_empty]
    if len(unfit):
        found = "without area" if unfit.is_empty.iloc[0] else f"a {unfit.geom_type.iloc[0]}"
        raise SheetError(f"{name_of(source)}: feature {unfit.index[0]} is {found}. {remedy}")
    _check_crs(name_of(source), features.crs, maps)
    return features


def _as_drawn(source: Source, features: gpd.GeoDataFrame, maps: Sequence[SpeciesMap]) -> Shapes:
    """The features' shapes, put in the maps' coordinates if a GIS drew them over a plain picture."""
    shapes = features.geometry.to_numpy()
    corners = shapely.get_coordinates(shapes)
    grid = maps[0].grid
    if features.crs is None and hang_below(corners, grid):
        shapes = transformed(shapes, FLIP_Y)
    # A drone's photo is placed on the Earth, but a GIS shows it, and lets shapes be drawn on it, in pixels.
    if features.crs is None and grid.is_approximate and abs(corners).max() < 2 * max(grid.shape):
        shapes = transformed(shapes, one_grid(name_of(source), maps).transform)
    return shapes


def _check_crs(name: str, crs: Any, maps: Sequence[SpeciesMap]) -> None:
    for species_map in maps:
        if crs is not None and not species_map.grid.is_placed:
            raise SheetError(
                f"{name} has a CRS but {species_map.path} has none, so neither can be placed on the other. "
                "Map a georeferenced mosaic, or give places in its pixels."
            )
        if crs is None and species_map.grid.crs != maps[0].grid.crs:
            raise SheetError(
                f"{name} has no CRS, and the maps are in different ones. Say which CRS it is in."
            )
    for grid in {each.grid.crs: each.grid for each in maps}.values():
        require_datum_grid(crs, grid, file=name, error=SheetError)


def _column(
    features: gpd.GeoDataFrame, headings: Sequence[str], chosen: str | None = None, option: str = ""
) -> str | None:
    """The column that the user chose with `option`, or else the first with a likely heading."""
    columns = {heading_key(str(column)): column for column in features.columns.drop("geometry")}
    wanted = map(heading_key, [chosen] if chosen else [*headings, *_ANY_NAME])
    column = next((columns[key] for key in wanted if key in columns), None)
    if chosen and column is None:
        raise UsageError(f"{option} is {chosen!r}, but the layer's columns are {list(columns.values())}.")
    return column


def _texts(features: gpd.GeoDataFrame, column: str | None) -> list[str]:
    cells = [None] * len(features) if column is None else features[column]
    return ["" if pd.isna(cell) else as_text(cell) for cell in cells]


def _names(features: gpd.GeoDataFrame, column: str | None) -> list[str]:
    """A feature without a name has its number."""
    return [
        text or str(number) for number, text in zip(features.index, _texts(features, column), strict=True)
    ]


def _categories(source: Source, features: gpd.GeoDataFrame, column: str | None) -> list[str]:
    """Each feature's treatment or habitat. Case and spacing don't count, but signs do: "N+" isn't "N-"."""
    texts = _texts(features, column)
    if "" in texts:
        number = features.index[texts.index("")]
        raise SheetError(f"{name_of(source)}: feature {number} has no {column!r}. Fill it in, or delete it.")
    spellings: dict[str, str] = {}
    return [spellings.setdefault(" ".join(text.casefold().split()), text) for text in texts]


def grid_over(maps: Sequence[SpeciesMap], size_m: float, site: Sequence[SpeciesMap]) -> Grid:
    """A raster grid with one pixel a cell, on round multiples of the size in a CRS of true metres.

    The CRS is chosen by the first of the `site`'s maps, so that cells are the same on every date.
    """
    grid = maps[0].grid
    if grid.crs is None:
        assert grid.gsd_m
        cell_px = size_m / grid.gsd_m
        width, height = (math.ceil(round(side / cell_px, 6)) for side in (grid.width, grid.height))
        cell_grid = Grid(width, height, grid.transform @ Affine.scale(cell_px), stated_gsd_m=size_m)
    else:
        crs = _metric_crs(next(each.grid for each in site if each.grid.crs))
        cells = Grid(1, 1, Affine.scale(size_m, -size_m), crs)
        extents = [in_pixels(extent_of(each.grid), each.grid.crs, cells) for each in maps]
        left, top, right, bottom = shapely.total_bounds(extents).round(6)
        corner = Affine.translation(math.floor(left), math.floor(top))
        width, height = math.ceil(right) - math.floor(left), math.ceil(bottom) - math.floor(top)
        cell_grid = Grid(width, height, cells.transform @ corner, cells.crs)
    if width * height > MAX_CELLS:
        least_m = size_m * math.sqrt(width * height / MAX_CELLS)
        raise UsageError(
            f"--grid-m {size_m:g} makes {width * height:,} cells over {maps[0].path}; the limit is "
            f"{MAX_CELLS:,}. Use cells over {least_m:.2g} m, and map each place with its own --site."
        )
    return cell_grid


def cells_of(cell_grid: Grid) -> Zones:
    """Each cell as a zone, in reading order, named by its centre."""
    rows, columns = np.indices(cell_grid.shape).reshape(2, -1)
    x, y = cell_grid.transform @ (columns + 0.5, rows + 0.5)
    squares = transformed(shapely.box(columns, rows, columns + 1, rows + 1), cell_grid.transform)
    return Zones(pd.DataFrame({"x": x.round(6), "y": y.round(6)}), squares, cell_grid.crs)


def _metric_crs(grid: Grid) -> CRS:
    """The map's own CRS if its unit is a true metre, or else the local UTM zone."""
    nominal_m2 = abs(grid.transform.determinant)
    if math.isclose(nominal_m2, grid.pixel_area_m2 or 0, rel_tol=_NEAR_ENOUGH_TO_METRES):
        return grid.crs
    return CRS.from_user_input(gpd.GeoSeries([extent_of(grid)], crs=grid.crs).estimate_utm_crs())
