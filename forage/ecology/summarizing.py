"""`summarize`: from maps to tables of area, cover and reward."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from forage.ecology import breakdowns, seasons
from forage.ecology.adjusting import match_estimates
from forage.ecology.calibration import calibrate
from forage.ecology.cover_classes import CoverScale
from forage.ecology.estimating import Estimate, read_estimate
from forage.ecology.placing import require_ground_size
from forage.ecology.sources import Source, identity_of, name_of
from forage.ecology.study import Study
from forage.ecology.summary import CoverRaster, Summary
from forage.ecology.summary_files import files_to_replace, write_summary
from forage.ecology.traits import no_traits, read_traits, with_rewards
from forage.ecology.zones import read_hives, read_zones
from forage.errors import UsageError
from forage.mapping import MapLike, find_maps
from forage.sheets import read_species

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
        tables["grid"], rasters = breakdowns.by_cell(study, grid_m, scale)
    if plots:
        tables["zones"] = breakdowns.by_plot(study, plots, name_of(zones), scale)
    if centres:
        tables |= breakdowns.by_hive(study, centres, name_of(hives), radii_m, alpha_m, scale)
    tables["maps"] = breakdowns.by_map(study, adjustments, scale)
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
