"""`patches`: each connected component of one species, as a polygon with its measurements."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from numpy.typing import NDArray

from forage.errors import UsageError
from forage.figures.charts import patch_figure
from forage.geo.components import Indices, Runs, members_of, trace
from forage.geo.crs import area_unit, transformed
from forage.geo.vectors import write_layer
from forage.mapping.batch import Results, each_map
from forage.mapping.species_map import Cells, MapLike, SpeciesMap, require_ground_size
from forage.outputs import refuse_existing, replacing_all
from forage.progress import progress
from forage.results import Part, Result
from forage.tables.frames import as_records, brief

_LAYER = "patches"
_BAND_ROWS = 512
_RUNS_PER_BATCH = 100_000
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Patches(Result):
    """The patches of one map.

    Attributes
    ----------
    path
        The GeoPackage.
    table
        A row a patch, without its outline.
    too_small
        How many patches were under the minimum area.
    """

    map: SpeciesMap
    path: Path
    table: pd.DataFrame
    too_small: int

    @cached_property
    def polygons(self) -> gpd.GeoDataFrame:
        """`table` with the outlines, read from the GeoPackage."""
        return pyogrio.read_dataframe(self.path, layer=_LAYER)

    @property
    def by_species(self) -> pd.DataFrame:
        area, nearest = _measured_columns(self.map)
        groups = self.table.groupby("species", observed=False)
        columns = {
            "patches": groups.size(),
            area: groups[area].sum(),
            f"median_{area}": groups[area].median(),
            f"largest_{area}": groups[area].max(),
            f"median_{nearest}": groups[nearest].median(),
        }
        return pd.DataFrame(columns).reset_index()

    def to_dict(self) -> dict[str, Any]:
        counts = {"patches": len(self.table), "too_small": self.too_small}
        return {
            "map": str(self.map.path),
            "output": str(self.path),
            **counts,
            "species": as_records(self.by_species),
        }

    def describe(self) -> list[Part]:
        left_out = f", leaving out {self.too_small:,} under the minimum area" if self.too_small else ""
        title = f"{len(self.table):,} patches in {self.path}{left_out}. Areas are unadjusted."
        return brief(title, self.by_species)

    def illustration(self) -> bytes:
        species, area, nearest = (
            self.table[name].to_numpy() for name in ("species", *_measured_columns(self.map))
        )
        colours = dict(zip(self.map.classes[1:], self.map.colours[1:], strict=True))
        return patch_figure(species, area, nearest, colours, area_unit(self.map.grid))


def patches(
    species_map: MapLike | Iterable[MapLike],
    output: str | os.PathLike[str] = "{map}.patches.gpkg",
    *,
    min_area_m2: float = 0,
    simplify_m: float = 0,
    overwrite: bool = False,
) -> Patches | Results[Patches]:
    """Outline and measure every patch: the pixels of one species that touch at a side or a corner.

    Parameters
    ----------
    species_map
        A map, or several, or folders of them. Several give a sequence of results.
    output
        The GeoPackage, with a figure beside it. ``{map}`` stands for the map's path without its suffixes.
    min_area_m2
        Smaller patches are left out, also when the distance to the nearest patch is measured.
    simplify_m
        How far an outline may stray from the pixels' edges. Measurements are always of the pixels.
    overwrite
        Replace an existing GeoPackage.
    """
    return each_map(
        species_map,
        output,
        lambda each: _patches_of(each, each.files.output(output), min_area_m2, simplify_m, overwrite),
    )


def _patches_of(
    species_map: SpeciesMap, path: Path, min_area_m2: float, simplify_m: float, overwrite: bool
) -> Patches:
    grid = species_map.grid
    if path.suffix.lower() != ".gpkg":
        raise UsageError(f"The output is {path}, but patches are a GeoPackage. End its name with .gpkg.")
    for option, value in (("--min-area-m2", min_area_m2), ("--simplify-m", simplify_m)):
        if not 0 <= value < math.inf:
            raise UsageError(f"{option} is {value:g}. Give 0 or more.")
        if value:
            require_ground_size(species_map, option)
    files = [path.with_name(f"{path.stem.removesuffix('.patches')}.patches.png"), path]
    for file in reversed(files):
        refuse_existing(file, overwrite)

    runs, probability = _scan(species_map)
    patch = runs.label(across_corners=True)
    totals = runs.totals(patch, probability)
    large = totals[0] * (grid.pixel_area_m2 or 1) >= min_area_m2 * (1 - _ROUNDING)
    if not large.all():
        kept = large[patch]
        renumbered = large.cumsum(dtype=np.int32) - 1
        runs = runs[kept]
        patch = renumbered[patch[kept]]
    table = _measure(species_map, runs, patch, totals[:, large])
    result = Patches(species_map, path, table, int((~large).sum()))
    with replacing_all(files) as (figure, geopackage):
        figure.write_bytes(result.illustration())
        batches = _outlined(result, runs, patch, simplify_m)
        write_layer(geopackage, _LAYER, batches, "MultiPolygon", final_path=path)
    return result


def _measured_columns(species_map: SpeciesMap) -> tuple[str, str]:
    unit = area_unit(species_map.grid)
    return f"area_{unit}", f"nearest_{unit.rstrip('2')}"


def _scan(species_map: SpeciesMap) -> tuple[Runs, NDArray[np.float32]]:
    """Every run, and the sum over its pixels of its species' probability."""
    grid = species_map.grid
    layer = species_map.probability
    bands, sums = [], []
    with progress(f"Finding patches in {species_map.name}", grid.height) as advance:
        for band in grid.windows((_BAND_ROWS, grid.width)):
            runs = Runs.find(species_map.read(band), band.row_off)
            bands.append(runs)
            if layer:
                sums.append(Cells.under(layer, grid, band).sum_along(runs))
            else:
                sums.append(np.full(len(runs), np.nan, np.float32))
            advance(band.height)
    return Runs.concatenate(bands), np.concatenate(sums)


def _measure(
    species_map: SpeciesMap, runs: Runs, patch: Indices, totals: NDArray[np.float64]
) -> pd.DataFrame:
    grid = species_map.grid
    pixels = totals[0]
    column, row, probability = totals[1:] / pixels
    x, y = grid.transform @ (column, row)
    code = np.zeros(len(pixels), np.uint8)
    code[patch] = runs.code
    species = pd.Categorical(species_map.classes[1:], dict.fromkeys(species_map.classes[1:]))
    area, nearest = _measured_columns(species_map)
    columns = {
        "patch": np.arange(1, len(pixels) + 1),
        "species": species[code - 1],
        area: pixels * (grid.pixel_area_m2 or 1),
        "mean_probability": probability,
        "x": x,
        "y": y,
        nearest: runs.gaps_to_nearest(patch, grid.pixel_size_m or (1.0, 1.0)),
    }
    return pd.DataFrame(columns)


def _outlined(result: Patches, runs: Runs, patch: Indices, simplify_m: float) -> Iterator[gpd.GeoDataFrame]:
    """The patches with their outlines, a batch at a time: outlines take far more memory than runs."""
    grid = result.map.grid
    table = result.table
    members, first = members_of(patch)
    starts = np.unique(first[:-1] // _RUNS_PER_BATCH, return_index=True)[1]
    with progress("Outlining patches", len(table)) as advance:
        for start, stop in pairwise([0, *starts[1:], len(table)]):
            chosen = np.sort(members[first[start] : first[stop]])
            outlines = trace(runs[chosen], patch[chosen])
            if simplify_m and grid.pixel_size_m:
                outlines = shapely.simplify(outlines, simplify_m / max(grid.pixel_size_m))
            rows = table[start:stop].astype({"species": str})
            yield gpd.GeoDataFrame(rows, geometry=transformed(outlines, grid.transform), crs=grid.crs)
            advance(len(rows))
