"""A study's tidy table for each kind of place: whole maps, plots, grid cells, and the rings round hives."""

import logging
from collections.abc import Mapping, Sequence

import geopandas as gpd
import numpy as np
import pandas as pd
from scipy.special import gammainc

from forage.ecology.adjusting import tidy_adjusted
from forage.ecology.cover_classes import CoverScale
from forage.ecology.estimating import Estimate
from forage.ecology.lattice import cells_of, lattice_over
from forage.ecology.placing import extent_of
from forage.ecology.study import Findings, Study
from forage.ecology.summary import CoverRaster
from forage.ecology.tables import tidy, tidy_surveys
from forage.ecology.zones import Zones, rings_around
from forage.errors import SheetError
from forage.mapping import SpeciesMap
from forage.progress import progress

log = logging.getLogger(__name__)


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


def _survey_each_date(study: Study, zones: Zones, description: str) -> list[Findings]:
    surveys, found = study.surveys(by_site=False), []
    with progress(description, len(surveys)) as advance:
        for survey in surveys:
            found.append(study.measure(survey, zones))
            advance(1)
    return found


def _check_reach(found: Sequence[Findings], source: str, kind: str, remedy: str) -> None:
    unseen = ~np.any([findings.surveyed for findings in found], axis=0)
    if unseen.all():
        raise SheetError(f"{source}: no {kind} reaches mapped ground. {remedy}")
    if unseen.any():
        names = found[0].zones.labels[kind][unseen]
        log.warning(
            "%s: %d of its %ss reach no mapped ground, such as %r.", source, len(names), kind, names.iloc[0]
        )
