"""`summarize`: from maps to tables of area, count, reward and change."""

import logging
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import geopandas as gpd
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammainc

from forage.ecology.abundance import Abundance, Census
from forage.ecology.change import SITE, changes
from forage.ecology.habitats import Upscaling
from forage.ecology.methods import methods_text
from forage.ecology.rewards import read_traits
from forage.ecology.seasons import find_seasons, phenology
from forage.ecology.summary import CoverRaster, Summary, write_summary
from forage.ecology.tidy import CoverScale, Tabulator, map_names, only
from forage.errors import SheetError, UsageError
from forage.estimation.estimate import Estimate, read_estimate
from forage.geo.crs import extent_of
from forage.mapping.species_map import MapLike, find_maps, require_ground_size
from forage.outputs import ResultFolder
from forage.progress import progress
from forage.study import Study, is_doubtful
from forage.tables.frames import Source, identity_of, name_of
from forage.tables.schemas import read_species
from forage.zones import (
    MAX_RADIUS_M,
    Zones,
    cells_of,
    grid_over,
    read_habitats,
    read_hives,
    read_zones,
    rings_around,
)

log = logging.getLogger(__name__)

EstimateLike = Estimate | str | os.PathLike[str]


def summarize(
    maps: MapLike | Iterable[MapLike],
    output: str | os.PathLike[str] | None = "summary",
    *,
    zones: Source | None = None,
    zone_field: str | None = None,
    group_field: str | None = None,
    grid_m: float | None = None,
    hives: Source | None = None,
    radius_m: float | Sequence[float] = (250, 500, 1000),
    alpha_m: float = 500,
    habitats: Source | None = None,
    habitat_field: str | None = None,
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
    zones, zone_field, group_field
        Plots, as a vector file or a GeoDataFrame; the column that names them; and one that groups them, such
        as their treatment.
    grid_m
        The side of square cells.
    hives, radius_m, alpha_m
        Points, as a vector file or a sheet; the outer radius of each ring; and the distance at which forage
        within the last ring counts 1/e as much as at the hive.
    habitats, habitat_field
        Polygons, and the column that names their habitats. The maps are then taken for a random sample, and
        scaled up to habitats and hives' ranges.
    traits
        A sheet of species, flowers per m² of patch or per counted bloom, and nectar, sugar or pollen.
    counts
        A sheet of flowers counted in plots or on marked plants, to calibrate those numbers of flowers.
    species
        A sheet of codes, aliases and colours, which applies to the maps' names and to the other sheets.
    estimates
        Results of `forage.estimate`, or the filled sheets behind them, to take out the maps' errors.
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
    if zones is None and (zone_field or group_field):
        raise UsageError(
            f"--{'zone' if zone_field else 'group'}-field names a column of --zones. Give that too."
        )
    if habitats is None and habitat_field:
        raise UsageError("--habitat-field names a column of --habitats. Give that too.")
    scale = CoverScale.choose(breaks_percent, cover_names)
    study = Study(find_maps(maps), read_species(species))
    for option, value in (("--grid-m", grid_m), ("--hives", hives), ("--habitats", habitats)):
        if value is not None:
            require_ground_size(study.maps[0], option)
    samples = _read_estimates(estimates, study)
    sources = {"zones": zones, "hives": hives, "habitats": habitats, "traits": traits, "counts": counts}
    folder = _claim_folder(output, study, sources, samples, grid_m, overwrite)
    _warn_of_doubt(study)
    if habitats is None:
        _warn_of_photos(study, has_places=zones is not None or hives is not None)

    plots = None if zones is None else read_zones(zones, zone_field, study.maps, group_field)
    groups = plots.grouped() if plots and group_field else None
    centres = None if hives is None else read_hives(hives, study.maps)
    tabulator = Tabulator(study, scale, read_traits(traits, counts, study, plots))
    checked = Census(study, samples)
    # The checks of a grouped design are spread over its groups, and would adjust only some of its plots.
    by_plot = Census(study) if groups else checked
    scaled = None
    if habitats is not None:
        scaled = Upscaling(
            study, samples, read_habitats(habitats, habitat_field, study.maps), name_of(habitats)
        )
    landscape = scaled or checked

    tables: dict[str, pd.DataFrame] = {}
    levels: dict[str, tuple[Census, Zones | None]] = {SITE: (landscape, None)}
    rasters: list[CoverRaster] = []
    if grid_m is not None:
        tables["grid"], rasters = _by_cell(tabulator, grid_m)
    if groups:
        tables["groups"] = _by_place(tabulator, checked, groups)
        levels["group"] = checked, groups
    if scaled:
        tables["habitats"] = _by_place(tabulator, scaled, scaled.habitats)
        levels["habitat"] = scaled, scaled.habitats
    if centres:
        tables["hives"] = _by_hive(tabulator, landscape, centres, name_of(hives), radii_m[-1], alpha_m)
        tables["rings"] = _by_ring(tabulator, scaled or Census(study), centres, radii_m)
        levels["hive"] = landscape, rings_around(centres, radii_m[-1:])
    if plots:
        tables["zones"] = _by_plot(tabulator, by_plot, plots, name_of(zones))
        levels["zone"] = by_plot, plots
    tables["maps"] = _by_map(tabulator, checked)
    tables |= _by_season(tabulator, landscape, gap_percent)
    if (change := changes(levels, tabulator.traits)) is not None:
        tables["change"] = change
    if tabulator.traits:
        tables["traits"] = tabulator.traits.table.reset_index()

    settings = {
        "unit": study.unit,
        "breaks_percent": scale.breaks_percent,
        "cover_names": scale.names,
        "gap_percent": gap_percent,
        "group_field": group_field,
        "grid_m": grid_m,
        "radius_m": radii_m if centres else None,
        "alpha_m": alpha_m if centres else None,
    }
    summary = Summary(
        colours=study.colours,
        settings=settings,
        rewards=list(tabulator.traits.rates) if tabulator.traits else [],
        methods=methods_text(tabulator, landscape, settings, tables),
        rasters=rasters,
        folder=folder.path if folder else None,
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


def _read_estimates(given: EstimateLike | Sequence[EstimateLike], study: Study) -> list[Estimate]:
    sources = [given] if isinstance(given, Estimate | str | os.PathLike) else given
    estimates = [
        each if isinstance(each, Estimate) else read_estimate(each, None, study.aliases) for each in sources
    ]
    for estimate in estimates:
        estimate.check_maps(study.maps)
    for each in study.maps:
        if sum(estimate.covers(each) for estimate in estimates) > 1:
            raise SheetError(f"{each.path} has two estimates. Give one.")
    return estimates


def _claim_folder(
    output: str | os.PathLike[str] | None,
    study: Study,
    sources: Mapping[str, Source | None],
    estimates: Sequence[Estimate],
    grid_m: float | None,
    overwrite: bool,
) -> ResultFolder | None:
    """Where to write, once it is known that no other result would be lost."""
    if output is None:
        return None
    inputs = {role: [identity_of(source)] for role, source in sources.items() if source is not None}
    inputs["maps"] = [each.path for each in study.maps]
    inputs["grid"] = [f"a grid of {grid_m:g} m"] if grid_m else []
    inputs["estimates"] = [
        f"--estimates for {each.name}"
        for each in study.maps
        if any(estimate.covers(each) for estimate in estimates)
    ]
    folder = ResultFolder(Path(output), "summary.json", inputs, overwrite)
    folder.check()
    return folder


def _warn_of_doubt(study: Study) -> None:
    if doubtful := [each for each in study.maps if is_doubtful([each])]:
        log.warning(
            "Much of %s is unlike the model's training data. Such rows are marked doubtful, and no peak, gap "
            "or change rests on them unless checks adjust them. Label some of that imagery, train, and map "
            "every flight again.",
            map_names(study, doubtful),
        )


def _warn_of_photos(study: Study, has_places: bool) -> None:
    photos = [each for each in study.maps if each.grid.is_approximate]
    if photos and (has_places or len({each.date for each in study.maps}) > 1):
        log.warning(
            "%s: a drone's photo is placed only to within metres, so small zones may miss their place on it, "
            "and it isn't compared over dates. To treat photos as samples of a landscape, give --habitats.",
            map_names(study, photos),
        )


def _by_map(tabulator: Tabulator, census: Census) -> pd.DataFrame:
    """Each map as it is, whatever it overlaps."""
    parts = []
    with progress("Adding up whole maps", len(census.study.maps)) as advance:
        for each in sorted(census.study.maps, key=lambda each: each.date or ""):
            parts.append(
                tabulator.columns(census.abundance([each], Zones.single(extent_of(each.grid), None)))
            )
            advance(1)
    return tabulator.table(parts).reset_index(drop=True).drop(columns="surveyed_percent")


def _by_place(tabulator: Tabulator, census: Census, places: Zones) -> pd.DataFrame:
    found = _on_each_date(census, places, f"Adding up {places.labels.columns[0]}s")
    return tabulator.zone_by_zone(list(map(tabulator.columns, found)), _is_seen(found)).reset_index(drop=True)


def _by_plot(tabulator: Tabulator, census: Census, plots: Zones, source: str) -> gpd.GeoDataFrame:
    """With the plots as drawn, and their own columns last. A name that is taken gets ``zone_`` before it."""
    found = _on_each_date(census, plots, "Adding up zones")
    _check_reach(found, source, "zone", "Check that the layer has the right CRS.")
    table = tabulator.zone_by_zone(list(map(tabulator.columns, found)), _is_seen(found))
    assert plots.features is not None
    for heading, values in plots.features.drop(columns="geometry").items():
        name = str(heading)
        if name in plots.labels and values.astype(str).equals(plots.labels[name].astype(str)):
            continue
        # A GeoPackage ignores letter case, and has two columns of its own.
        while name.casefold() in {"fid", "geom", "geometry", *map(str.casefold, table.columns)}:
            name = f"zone_{name}"
        table[name] = values.array[table.index]
    grid = tabulator.study.maps[0].grid
    crs = plots.crs or (grid.crs if grid.is_georeferenced else None)
    return gpd.GeoDataFrame(
        table.reset_index(drop=True), geometry=plots.features.geometry.to_numpy()[table.index], crs=crs
    )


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
            table = tabulator.table(
                [only(tabulator.columns(Abundance.as_mapped(totals)), totals.surveyed > 0)]
            )
            squares = gpd.GeoSeries(totals.zones.shapes, crs=grid.crs)
            squares = squares.to_crs(crs) if crs and grid.crs else squares
            tables.append(table.assign(geometry=squares.to_numpy()[table.index]))
            percent = (100 * totals.area.T / totals.surveyed).astype(np.float32).reshape(-1, *grid.shape)
            rasters.append(CoverRaster(map_names(study, survey), grid, percent, is_doubtful(survey)))
            advance(1)
    return gpd.GeoDataFrame(pd.concat(tables, ignore_index=True), crs=crs), rasters


def _by_hive(
    tabulator: Tabulator, census: Census, hives: Zones, source: str, reach_m: float, alpha_m: float
) -> pd.DataFrame:
    """Each hive's whole range, plain and weighted by distance."""
    found = _on_each_date(census, rings_around(hives, [reach_m]), "Adding up hives' ranges")
    _check_reach(found, source, "hive", "Check its CRS, that x and y aren't swapped, and --radius-m.")
    weighted = _on_each_date(census, rings_around(hives, [reach_m], alpha_m), "Weighting by distance")
    # The integral of exp(-r / alpha) over the disc.
    whole_weight_m2 = 2 * np.pi * alpha_m**2 * gammainc(2, reach_m / alpha_m)
    parts = []
    for plain, by_distance in zip(found, weighted, strict=True):
        percent = (100 * by_distance.totals.surveyed / whole_weight_m2).clip(max=100)
        parts.append(
            tabulator.columns(plain, by_distance, alpha_m=alpha_m, weighted_surveyed_percent=percent)
        )
    return tabulator.zone_by_zone(parts, _is_seen(found)).reset_index(drop=True).drop(columns="inner_m")


def _by_ring(tabulator: Tabulator, census: Census, hives: Zones, radii_m: Sequence[float]) -> pd.DataFrame:
    """All of a hive's rings, for each survey that saw any of them."""
    found = _on_each_date(census, rings_around(hives, radii_m), "Adding up rings")
    is_seen = _is_seen(found).reshape(len(found), len(hives), -1).any(axis=2).repeat(len(radii_m), axis=1)
    return tabulator.zone_by_zone(list(map(tabulator.columns, found)), is_seen).reset_index(drop=True)


def _by_season(tabulator: Tabulator, census: Census, gap_percent: float) -> dict[str, pd.DataFrame]:
    """The tables of the seasons, their supply, peaks and gaps."""
    seasons = find_seasons(census)
    if not seasons:
        return {}
    curves = [
        tabulator.columns(found, site=season.site, season=season.name, shared_percent=percent)
        for season in seasons
        for found, percent in zip(season.surveys, season.shared_percent, strict=True)
    ]
    table = tabulator.table(curves).reset_index(drop=True).drop(columns="surveyed_percent")
    table.insert(1, "season", table.pop("season"))
    return {"season": table, **phenology(seasons, census.study, tabulator.traits, gap_percent)}


def _on_each_date(census: Census, zones: Zones, description: str) -> list[Abundance]:
    surveys = census.study.surveys(by_site=False)
    found = []
    with progress(description, len(surveys)) as advance:
        for survey in surveys:
            found.append(census.abundance(survey, zones))
            advance(1)
    return found


def _is_seen(found: Sequence[Abundance]) -> NDArray[np.bool_]:
    """(surveys, zones) whether anything is known."""
    return np.array([each.known > 0 for each in found])


def _check_reach(found: Sequence[Abundance], source: str, kind: str, remedy: str) -> None:
    unseen = ~_is_seen(found).any(axis=0)
    if unseen.all():
        raise SheetError(f"{source}: no {kind} reaches a mapped area. {remedy}")
    if unseen.any():
        names = found[0].totals.zones.labels[kind][unseen]
        log.warning(
            "%s: %d of its %ss reach no mapped area, such as %r.", source, len(names), kind, names.iloc[0]
        )
