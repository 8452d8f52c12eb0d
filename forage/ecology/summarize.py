"""`summarize`: from maps to tables of area, cover and reward."""

import logging
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammainc

from forage.ecology.abundance import Abundance, CoverScale, Tabulator, zone_by_zone
from forage.ecology.rewards import read_traits
from forage.ecology.seasons import find_seasons, phenology
from forage.ecology.summary import CoverRaster, Summary, write_summary
from forage.errors import SheetError, UsageError
from forage.estimation.estimate import Estimate, read_estimate
from forage.geo.crs import extent_of
from forage.mapping.species_map import MapLike, SpeciesMap, find_maps, require_ground_size
from forage.outputs import ResultFolder
from forage.progress import progress
from forage.study import Study
from forage.tables.frames import Source, identity_of, name_of
from forage.tables.schemas import read_species
from forage.zones import Zones, cells_of, grid_over, read_hives, read_zones, rings_around

log = logging.getLogger(__name__)

MAX_RADIUS_M = 20_000

EstimateLike = Estimate | str | os.PathLike[str]


def summarize(
    maps: MapLike | Iterable[MapLike],
    output: str | os.PathLike[str] | None = "summary",
    *,
    zones: Source | None = None,
    zone_field: str | None = None,
    grid_m: float | None = None,
    hives: Source | None = None,
    radius_m: float | Sequence[float] = (250, 500, 1000),
    alpha_m: float = 500,
    traits: Source | None = None,
    counts: Source | None = None,
    species: Source | None = None,
    estimates: EstimateLike | Sequence[EstimateLike] = (),
    breaks_percent: Sequence[float] | None = None,
    cover_names: Sequence[str] | None = None,
    gap_percent: float = 10,
    overwrite: bool = False,
) -> Summary:
    """Add up each species by map, plot, grid cell, distance from hives, and date.

    Parameters
    ----------
    maps
        Species maps, or folders of them. Where maps of one date overlap, the first counts.
    output
        A folder for the tables and figures, or None to write nothing.
    zones, zone_field
        Plots, as a vector file or a GeoDataFrame, and the column that names them.
    grid_m
        The side of square cells.
    hives, radius_m, alpha_m
        Points, as a vector file or a sheet; the outer radius of each ring; and the distance at which forage
        within the last ring counts 1/e as much as at the hive.
    traits
        A sheet of species, flowers per m² of patch, and nectar, sugar or pollen per flower.
    counts
        A sheet of flowers counted in plots or on marked plants, from which flowers per m² are worked out.
    species
        A sheet of codes, aliases and colours, which applies to the maps' names and to the other sheets.
    estimates
        Results of `forage.estimate`, or the filled sheets behind them, to adjust their maps' whole areas.
    breaks_percent, cover_names
        The upper limit of each cover class but the last, and every class's name. Default: Daubenmire's.
    gap_percent
        A flight with at most this share of the season's peak supply is in a gap.
    overwrite
        Replace a summary of other inputs.

    Returns
    -------
    Summary
        Its tables are DataFrames; those of zones and cells are GeoDataFrames.
    """
    radii_m = sorted(set(np.atleast_1d(radius_m).tolist()))
    _check_settings(grid_m, radii_m, alpha_m, gap_percent)
    scale = CoverScale.choose(breaks_percent, cover_names)
    study = Study(find_maps(maps), read_species(species))
    _check_pixel_size(study, grid_m=grid_m, hives=hives, traits=traits, counts=counts)
    folder = _claim_folder(
        output, study, grid_m, overwrite, zones=zones, hives=hives, traits=traits, counts=counts
    )

    adjustments = _read_estimates(estimates, study)
    plots = None if zones is None else read_zones(zones, zone_field, study.maps)
    centres = None if hives is None else read_hives(hives, study.maps)
    tabulator = Tabulator(study, scale, read_traits(traits, counts, study, plots))

    tables: dict[str, pd.DataFrame] = {}
    rasters: list[CoverRaster] = []
    if grid_m is not None:
        tables["grid"], rasters = _by_cell(tabulator, grid_m)
    if plots:
        tables["zones"] = _by_plot(tabulator, plots, name_of(zones))
    if centres:
        tables["hives"] = _by_hive(tabulator, centres, name_of(hives), radii_m[-1], alpha_m)
        tables["rings"] = _by_ring(tabulator, centres, radii_m)
    tables["maps"] = _by_map(tabulator, adjustments)
    tables |= _by_date(tabulator, gap_percent)

    summary = Summary(
        unit=study.unit,
        colours=study.colours,
        scale=scale,
        gap_percent=gap_percent,
        rasters=rasters,
        rewards=list(tabulator.traits.per_m2) if tabulator.traits else [],
        folder=folder.path if folder else None,
        traits=tabulator.traits.table.reset_index() if tabulator.traits else None,
        **tables,
    )
    if folder:
        write_summary(summary, folder)
    return summary


def _check_settings(
    grid_m: float | None, radii_m: Sequence[float], alpha_m: float, gap_percent: float
) -> None:
    for option, metres in (("--grid-m", grid_m), ("--alpha-m", alpha_m)):
        if metres is not None and not 0 < metres < math.inf:
            raise UsageError(f"{option} is {metres:g}. Give a distance in metres, above 0.")
    if not radii_m or not all(0 < radius <= MAX_RADIUS_M for radius in radii_m):
        raise UsageError(
            f"--radius-m is {radii_m}. Give distances in metres, above 0 and up to {MAX_RADIUS_M:,}."
        )
    if not 0 <= gap_percent < 100:
        raise UsageError(f"--gap-percent is {gap_percent:g}. Give a percentage from 0 to under 100.")


def _check_pixel_size(study: Study, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            require_ground_size(study.maps[0], f"--{name.replace('_', '-')}")


def _claim_folder(
    output: str | os.PathLike[str] | None,
    study: Study,
    grid_m: float | None,
    overwrite: bool,
    **sources: Source | None,
) -> ResultFolder | None:
    """Where to write, once it is known that no other result would be lost."""
    if output is None:
        return None
    inputs = {role: [identity_of(source)] for role, source in sources.items() if source is not None}
    inputs["maps"] = [each.path for each in study.maps]
    inputs["grid"] = [f"a grid of {grid_m:g} m"] if grid_m else []
    folder = ResultFolder(Path(output), "summary.json", inputs, overwrite)
    folder.check()
    return folder


def _read_estimates(given: EstimateLike | Sequence[EstimateLike], study: Study) -> dict[SpeciesMap, Estimate]:
    sources = [given] if isinstance(given, Estimate | str | os.PathLike) else given
    read = [
        each if isinstance(each, Estimate) else read_estimate(each, None, study.aliases) for each in sources
    ]
    return _match_estimates(read, study.maps)


def _match_estimates(estimates: Sequence[Estimate], maps: Sequence[SpeciesMap]) -> dict[SpeciesMap, Estimate]:
    """The map whose very pixels each estimate was sampled from."""
    for estimate in estimates:
        estimate.check_maps(maps)
    return {each: estimate for estimate in estimates for each in maps if estimate.covers(each)}


def _by_map(tabulator: Tabulator, estimates: dict[SpeciesMap, Estimate]) -> pd.DataFrame:
    """Each map as it is, whatever it overlaps."""
    study = tabulator.study
    tables = []
    with progress("Adding up whole maps", len(study.maps)) as advance:
        for each in study.maps:
            found = Abundance.as_mapped(study.measure([each], Zones.single(extent_of(each.grid), None)))
            tables.append(
                tabulator.table(found.adjusted(estimates[each], study) if each in estimates else found)
            )
            advance(1)
    return pd.concat(tables, ignore_index=True).drop(columns="surveyed_percent")


def _by_plot(tabulator: Tabulator, plots: Zones, source: str) -> gpd.GeoDataFrame:
    found = _on_each_date(tabulator.study, plots, "Adding up zones")
    _check_reach(found, source, "zone", "Check that the layer has the right CRS.")
    table = zone_by_zone([tabulator.table(each) for each in found], _is_seen(found))
    crs = plots.crs or tabulator.study.maps[0].grid.crs
    return gpd.GeoDataFrame(table.reset_index(drop=True), geometry=plots.shapes[table.index], crs=crs)


def _by_cell(tabulator: Tabulator, size_m: float) -> tuple[gpd.GeoDataFrame, list[CoverRaster]]:
    """The cells with any imagery, and a raster of cover for each survey."""
    study = tabulator.study
    surveys = study.surveys(by_site=True)
    grids = [
        grid_over(survey, size_m, [each for each in study.maps if each.site == survey[0].site])
        for survey in surveys
    ]
    crs = grids[0].crs
    tables = []
    rasters = []
    with progress("Adding up cells", len(surveys)) as advance:
        for survey, grid in zip(surveys, grids, strict=True):
            totals = study.measure(survey, cells_of(grid))
            table = tabulator.table(Abundance.as_mapped(totals))
            table = table[totals.surveyed[table.index] > 0]
            squares = gpd.GeoSeries(totals.zones.shapes, crs=grid.crs)
            squares = squares.to_crs(crs) if crs and grid.crs else squares
            tables.append(table.assign(geometry=squares.to_numpy()[table.index]))
            name = " + ".join(study.names[each.path] for each in survey)
            percent = (100 * totals.area.T / totals.surveyed).astype(np.float32)
            rasters.append(CoverRaster(name, grid, percent.reshape(-1, *grid.shape)))
            advance(1)
    return gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=crs), rasters


def _by_hive(tabulator: Tabulator, hives: Zones, source: str, reach_m: float, alpha_m: float) -> pd.DataFrame:
    """Each hive's whole range, plain and weighted by distance."""
    found = _on_each_date(tabulator.study, rings_around(hives, [reach_m]), "Adding up hives' ranges")
    _check_reach(found, source, "hive", "Check its CRS, that x and y aren't swapped, and --radius-m.")
    weighted = _on_each_date(
        tabulator.study, rings_around(hives, [reach_m], alpha_m), "Weighting by distance"
    )
    # The integral of exp(-r / alpha) over the disc.
    whole_weight_m2 = 2 * np.pi * alpha_m**2 * gammainc(2, reach_m / alpha_m)
    tables = []
    for plain, by_distance in zip(found, weighted, strict=True):
        percent = (100 * by_distance.totals.surveyed / whole_weight_m2).clip(max=100)
        tables.append(tabulator.table(plain, by_distance, alpha_m=alpha_m, weighted_surveyed_percent=percent))
    return zone_by_zone(tables, _is_seen(found)).reset_index(drop=True).drop(columns="inner_m")


def _by_ring(tabulator: Tabulator, hives: Zones, radii_m: Sequence[float]) -> pd.DataFrame:
    """All of a hive's rings, for each survey that saw any of them."""
    found = _on_each_date(tabulator.study, rings_around(hives, radii_m), "Adding up rings")
    is_seen = _is_seen(found).reshape(len(found), len(hives), -1).any(axis=2).repeat(len(radii_m), axis=1)
    return zone_by_zone([tabulator.table(each) for each in found], is_seen).reset_index(drop=True)


def _by_date(tabulator: Tabulator, gap_percent: float) -> dict[str, pd.DataFrame]:
    """The tables of the season, its supply, peaks and gaps."""
    seasons = find_seasons(tabulator.study)
    if not seasons:
        return {}
    curves = [
        tabulator.table(found, shared_percent=percent).drop(columns="surveyed_percent")
        for season in seasons
        for found, percent in zip(season.surveys, season.shared_percent, strict=True)
    ]
    over_dates = phenology(seasons, tabulator.study.species, tabulator.traits, gap_percent)
    return {"season": pd.concat(curves, ignore_index=True), **over_dates}


def _on_each_date(study: Study, zones: Zones, description: str) -> list[Abundance]:
    surveys = study.surveys(by_site=False)
    found = []
    with progress(description, len(surveys)) as advance:
        for survey in surveys:
            found.append(Abundance.as_mapped(study.measure(survey, zones)))
            advance(1)
    return found


def _is_seen(found: Sequence[Abundance]) -> NDArray[np.bool_]:
    """(surveys, zones) whether there is any imagery."""
    return np.array([each.totals.surveyed > 0 for each in found])


def _check_reach(found: Sequence[Abundance], source: str, kind: str, remedy: str) -> None:
    unseen = ~_is_seen(found).any(axis=0)
    if unseen.all():
        raise SheetError(f"{source}: no {kind} reaches a mapped area. {remedy}")
    if unseen.any():
        names = found[0].totals.zones.labels[kind][unseen]
        log.warning(
            "%s: %d of its %ss reach no mapped area, such as %r.", source, len(names), kind, names.iloc[0]
        )
