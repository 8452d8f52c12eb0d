"""`summarize`: from maps to tables of area, cover and reward."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import gammainc

from forage.classes import GROUND
from forage.ecology import seasons
from forage.ecology.cover import ADJUSTED, CoverScale, tidy, tidy_surveys
from forage.ecology.rewards import calibrate, no_traits, read_traits, with_rewards
from forage.ecology.summary import CoverRaster, Summary, files_to_replace, write_summary
from forage.errors import SheetError, UsageError
from forage.estimation.design import map_digest
from forage.estimation.estimate import Estimate, read_estimate
from forage.geo.crs import extent_of
from forage.mapping.species_map import MapLike, SpeciesMap, find_maps, require_ground_size
from forage.progress import progress
from forage.study import Study, ZoneTotals
from forage.tables.frames import Source, identity_of, name_of
from forage.tables.schemas import read_species
from forage.zones import Zones, cells_of, lattice_over, read_hives, read_zones, rings_around

log = logging.getLogger(__name__)


def match_estimates(estimates: Sequence[Estimate], maps: Sequence[SpeciesMap]) -> dict[SpeciesMap, Estimate]:
    """The map whose very pixels each estimate was sampled from."""
    by_digest = {map_digest(each): each for each in maps} if estimates else {}
    matched: dict[SpeciesMap, Estimate] = {}
    for estimate in estimates:
        name, found = estimate.design.map_name, by_digest.get(estimate.design.map_sha256)
        if found is None:
            raise SheetError(
                f"The check points of {name} were drawn from none of these maps. If it has been mapped again "
                "since, it needs a new sample."
            )
        if matched.setdefault(found, estimate) is not estimate:
            raise SheetError(f"{found.path} has two estimates. Give one.")
    return matched


def tidy_adjusted(study: Study, whole_map: ZoneTotals, estimate: Estimate, scale: CoverScale) -> pd.DataFrame:
    """A whole map's table from its estimate. A species is detected if any check point was of it."""
    area, low, high = np.full((3, len(study.species)), np.nan)
    for code, name in list(enumerate(estimate.design.classes))[GROUND + 1 :]:
        interval, column = estimate.area(code), study.column_of(name)
        if area[column] > 0:
            raise SheetError(
                f"--species joins {name} to another class of {estimate.design.map_name}, but its estimate "
                "keeps them apart. Estimate it again with the same --species."
            )
        area[column], low[column], high[column] = interval.value, interval.low, interval.high
    # False alarms are among the errors that the estimate has taken off.
    table = tidy(study, replace(whole_map, area=area[None], false_alarms=0 * area[None]), scale)
    return table.assign(
        basis=np.where(np.isnan(area), table["basis"], ADJUSTED),
        false_alarm_m2=np.nan,
        mapped_m2=whole_map.area[0],
        low_m2=low,
        high_m2=high,
    )


def by_map(study: Study, estimates: Mapping[SpeciesMap, Estimate], scale: CoverScale) -> pd.DataFrame:
    """Each map as it is, whatever it overlaps."""
    tables = []
    with progress("Adding up whole maps", len(study.maps)) as advance:
        for each in study.maps:
            found = study.measure([each], Zones.single(extent_of(each.grid), None))
            if each in estimates:
                tables.append(tidy_adjusted(study, found, estimates[each], scale))
            else:
                tables.append(tidy(study, found, scale))
            advance(1)
    return pd.concat(tables, ignore_index=True).drop(columns="surveyed_percent")


def by_plot(study: Study, plots: Zones, source: str, scale: CoverScale) -> gpd.GeoDataFrame:
    found = _survey_each_date(study, plots, "Adding up zones")
    _check_reach(found, source, "zone", "Check that the layer has the right CRS.")
    table = tidy_surveys(study, found, scale)
    crs = plots.crs or study.maps[0].grid.crs
    return gpd.GeoDataFrame(table.reset_index(drop=True), geometry=plots.shapes[table.index], crs=crs)


def by_cell(study: Study, size_m: float, scale: CoverScale) -> tuple[gpd.GeoDataFrame, list[CoverRaster]]:
    """The cells with any imagery, and a raster of cover for each survey."""
    surveys = study.surveys(by_site=True)
    sites = ([each for each in study.maps if each.site == survey[0].site] for survey in surveys)
    lattices = [lattice_over(survey, size_m, site) for survey, site in zip(surveys, sites, strict=True)]
    tables, rasters, crs = [], [], lattices[0].crs
    with progress("Adding up cells", len(surveys)) as advance:
        for survey, lattice in zip(surveys, lattices, strict=True):
            cells = cells_of(lattice)
            findings = study.measure(survey, cells)
            table = tidy(study, findings, scale, findings.surveyed > 0)
            squares = gpd.GeoSeries(cells.shapes, crs=lattice.crs)
            squares = squares.to_crs(crs) if crs and lattice.crs else squares
            tables.append(table.assign(geometry=squares.to_numpy()[table.index]))
            name = " + ".join(study.names[each.path] for each in survey)
            percent = (100 * findings.area.T / findings.surveyed).astype(np.float32)
            rasters.append(CoverRaster(name, lattice, percent.reshape(-1, *lattice.shape)))
            advance(1)
    return gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=crs), rasters


def by_hive(
    study: Study, hives: Zones, source: str, radii_m: Sequence[float], alpha_m: float, scale: CoverScale
) -> dict[str, pd.DataFrame]:
    """The table of rings, and that of each hive's whole range, plain and weighted by distance."""
    reach_m = radii_m[-1]
    found = _survey_each_date(study, rings_around(hives, [reach_m]), "Adding up hives' ranges")
    _check_reach(found, source, "hive", "Check its CRS, that x and y aren't swapped, and --radius-m.")
    totals = tidy_surveys(study, found, scale).reset_index(drop=True)

    found = _survey_each_date(study, rings_around(hives, [reach_m], alpha_m), "Weighting by distance")
    weighted = tidy_surveys(study, found, scale).reset_index(drop=True)
    # The integral of exp(-r / alpha) over the disc.
    whole_weight_m2 = 2 * np.pi * alpha_m**2 * gammainc(2, reach_m / alpha_m)
    totals = totals.assign(
        alpha_m=alpha_m,
        weighted_area_m2=weighted["area_m2"],
        weighted_false_alarm_m2=weighted["false_alarm_m2"],
        weighted_surveyed_percent=(100 * weighted["surveyed_m2"] / whole_weight_m2).clip(upper=100),
    )

    found = _survey_each_date(study, rings_around(hives, radii_m), "Adding up rings")
    hive_of_ring = np.repeat(np.arange(len(hives.shapes)), len(radii_m))
    rings = tidy_surveys(study, found, scale, hive_of_ring).reset_index(drop=True)
    return {"hives": totals.drop(columns="inner_m"), "rings": rings}


def _survey_each_date(study: Study, zones: Zones, description: str) -> list[ZoneTotals]:
    surveys, found = study.surveys(by_site=False), []
    with progress(description, len(surveys)) as advance:
        for survey in surveys:
            found.append(study.measure(survey, zones))
            advance(1)
    return found


def _check_reach(found: Sequence[ZoneTotals], source: str, kind: str, remedy: str) -> None:
    unseen = ~np.any([findings.surveyed for findings in found], axis=0)
    if unseen.all():
        raise SheetError(f"{source}: no {kind} reaches mapped ground. {remedy}")
    if unseen.any():
        names = found[0].zones.labels[kind][unseen]
        log.warning(
            "%s: %d of its %ss reach no mapped ground, such as %r.", source, len(names), kind, names.iloc[0]
        )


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
    aliases = read_species(species)
    study = Study(find_maps(maps), aliases)
    for option, value in {
        "--grid-m": grid_m,
        "--hives": hives,
        "--traits": traits,
        "--counts": counts,
    }.items():
        if value is not None:
            require_ground_size(study.maps[0], option)
    sources = [*(each.path for each in study.maps), zones, hives, traits, counts]
    inputs = [identity_of(source) for source in sources if source is not None]
    inputs += [f"a grid of {grid_m:g} m"] if grid_m else []
    folder = None if output is None else Path(output)
    replaced = files_to_replace(folder, inputs, overwrite) if folder else []

    given = [estimates] if isinstance(estimates, Estimate | str | os.PathLike) else estimates
    read = [each if isinstance(each, Estimate) else read_estimate(each, None, aliases) for each in given]
    adjustments = match_estimates(read, study.maps)
    plots = None if zones is None else read_zones(zones, zone_field, study.maps)
    centres = None if hives is None else read_hives(hives, study.maps)
    rates = None if traits is None else read_traits(traits, study.species, aliases)
    if counts is not None:
        rates = calibrate(no_traits(study.species) if rates is None else rates, counts, study, plots, aliases)

    tables: dict[str, pd.DataFrame] = {}
    rasters: list[CoverRaster] = []
    if grid_m is not None:
        tables["grid"], rasters = by_cell(study, grid_m, scale)
    if plots:
        tables["zones"] = by_plot(study, plots, name_of(zones), scale)
    if centres:
        tables |= by_hive(study, centres, name_of(hives), radii_m, alpha_m, scale)
    tables["maps"] = by_map(study, adjustments, scale)
    if (curves := seasons.bloom_curves(study, scale)) is not None:
        tables["season"] = curves
    if rates is not None:
        tables = {name: with_rewards(table, rates) for name, table in tables.items()}
        tables["traits"] = rates.reset_index()
    if curves is not None:
        tables |= seasons.over_dates(curves, rates, gap_percent)

    if study.unit == "px":
        tables = {name: table.rename(columns=_in_pixels) for name, table in tables.items()}
    summary = Summary(study.unit, study.colours, scale, gap_percent, rasters, folder, **tables)
    if folder:
        write_summary(summary, folder, inputs, replaced, overwrite)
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


def _in_pixels(column: str) -> str:
    return column.replace("_m2", "_px")
