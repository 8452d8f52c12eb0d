"""The places in which bloom is added up: plots, circles and rings, and the cells of a grid."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio import Affine

from forage.ecology.placing import Shapes, in_pixels, metres_per_pixel, transformed
from forage.ecology.sources import Source, name_of
from forage.errors import SheetError, UsageError
from forage.imagery import Grid
from forage.labels.placing import hang_below
from forage.mapping import SpeciesMap
from forage.sheets import PLACE_COLUMNS, SHEET_SUFFIXES, Sheet, read_places, read_sheet, read_vectors
from forage.sheets.sheet import heading_key
from forage.sheets.values import as_text

ZONE_HEADINGS = ("zone", "plot", "plot id", "plot name", "quadrat", "quadrat id", "zone id", "zone name")
_HIVE_HEADINGS = ("hive", "hive id", "hive name", "colony", "colony id", "nest", "apiary")
_ANY_NAME = ("name", "id", "label")
_SEGMENTS_PER_QUARTER = 90


@dataclass(frozen=True)
class Zones:
    """Polygons in `crs` or, where that is None, in each map's own coordinates.

    Attributes
    ----------
    labels
        The columns that name each zone in a table.
    """

    labels: pd.DataFrame
    shapes: Shapes
    crs: Any

    @staticmethod
    def single(shape: shapely.Geometry, crs: Any) -> "Zones":
        return Zones(pd.DataFrame(index=[0]), np.array([shape]), crs)

    def on(self, grid: Grid) -> Shapes:
        """The zones in a map's pixel coordinates."""
        return in_pixels(self.shapes, self.crs, grid)

    def decays(self, grid: Grid) -> NDArray[np.float64] | None:
        return None


@dataclass(frozen=True)
class Rings(Zones):
    """The ground between two distances from points, perhaps weighted by ``exp(-distance / alpha_m)``."""

    inner_m: NDArray[np.float64]
    outer_m: NDArray[np.float64]
    alpha_m: float | None = None

    def on(self, grid: Grid) -> Shapes:
        inner, outer = (
            shapely.buffer(shapely.Point(0, 0), radii, quad_segs=_SEGMENTS_PER_QUARTER)
            for radii in (self.inner_m, self.outer_m)
        )
        rings = zip(shapely.difference(outer, inner), self._metres_from_centres(grid), strict=True)
        return np.array([transformed(ring, ~to_metres) for ring, to_metres in rings])

    def decays(self, grid: Grid) -> NDArray[np.float64] | None:
        if self.alpha_m is None:
            return None
        return (
            np.reshape([to_metres[:6] for to_metres in self._metres_from_centres(grid)], (-1, 2, 3))
            / self.alpha_m
        )

    def _metres_from_centres(self, grid: Grid) -> list[Affine]:
        metres = metres_per_pixel(grid)
        return [metres @ Affine.translation(-x, -y) for x, y in shapely.get_coordinates(super().on(grid))]


def rings_around(centres: Zones, radii_m: Sequence[float], alpha_m: float | None = None) -> Rings:
    """For each centre in turn, the disc within the first radius, then the ring out to each further one."""
    centre = np.repeat(np.arange(len(centres.shapes)), len(radii_m))
    inner_m, outer_m = (
        np.resize(radii, len(centre)).astype(float) for radii in ([0, *radii_m[:-1]], radii_m)
    )
    labels = centres.labels.iloc[centre].reset_index(drop=True).assign(inner_m=inner_m, outer_m=outer_m)
    return Rings(labels, centres.shapes[centre], centres.crs, inner_m, outer_m, alpha_m)


def read_zones(source: Source, field: str | None, maps: Sequence[SpeciesMap]) -> Zones:
    """Plots from a vector file, named by `field`, by a likely column, or by their order."""
    features = _features(source, maps, {"Polygon", "MultiPolygon"}, "Draw plots as polygons, or buffer them.")
    labels = pd.DataFrame({"zone": _names(features, field, ZONE_HEADINGS), "feature": features.index})
    shapes = features.geometry.to_numpy()
    if hang_below(shapely.get_coordinates(shapes), maps[0].grid):
        shapes = transformed(shapes, Affine.scale(1, -1))
    return Zones(labels, shapes, features.crs)


def read_hives(source: Source, maps: Sequence[SpeciesMap]) -> Zones:
    """Points from a vector file or a sheet of coordinates."""
    is_file = isinstance(source, str | os.PathLike)
    if isinstance(source, gpd.GeoDataFrame) or (is_file and not str(source).lower().endswith(SHEET_SUFFIXES)):
        features = _features(source, maps, {"Point", "MultiPoint"}, "Mark each hive with one point.")
        if (features.count_coordinates() > 1).any():
            raise SheetError(f"{name_of(source)} has a feature of several points. Split it, one to a hive.")
        names, points, crs = (
            _names(features, None, _HIVE_HEADINGS),
            features.geometry.to_numpy(),
            features.crs,
        )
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
    points, crs = shapely.points(places.points), places.crs
    if places.frame == "pixels":
        grid = one_grid(sheet, maps)
        return transformed(points, grid.transform), grid.crs
    could_be_degrees = (
        places.frame == "unstated" and (abs(shapely.get_coordinates(points)) <= (180, 90)).all()
    )
    if crs is None and maps[0].grid.crs and could_be_degrees:
        crs = "EPSG:4326"
    _check_crs(sheet.name, crs, maps)
    return points, crs


def one_grid(sheet: Sheet, maps: Sequence[SpeciesMap]) -> Grid:
    """The grid whose pixels a sheet speaks of."""
    if any(species_map.grid != maps[0].grid for species_map in maps):
        raise SheetError(f"{sheet.name} is in pixels, but the maps' grids differ. Give map coordinates.")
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


def _check_crs(name: str, crs: Any, maps: Sequence[SpeciesMap]) -> None:
    for species_map in maps:
        if crs is not None and species_map.grid.crs is None:
            raise SheetError(
                f"{name} has a CRS but {species_map.path} has none, so neither can be placed on the other. "
                "Map a georeferenced mosaic, or give places in its pixels."
            )
        if crs is None and species_map.grid.crs != maps[0].grid.crs:
            raise SheetError(
                f"{name} has no CRS, and the maps are in different ones. Say which CRS it is in."
            )


def _names(features: gpd.GeoDataFrame, field: str | None, headings: Sequence[str]) -> list[str]:
    columns = {heading_key(str(column)): column for column in features.columns.drop("geometry")}
    wanted = map(heading_key, [field] if field else [*headings, *_ANY_NAME])
    column = next((columns[key] for key in wanted if key in columns), None)
    if field and column is None:
        raise UsageError(f"--zone-field is {field!r}, but the zones' columns are {list(columns.values())}.")
    cells = [None] * len(features) if column is None else features[column]
    return [
        str(number) if pd.isna(cell) else as_text(cell) or str(number)
        for number, cell in zip(features.index, cells, strict=True)
    ]
