"""Bloom over dates, site by site, on the ground that all of a site's flights share."""

import logging
from collections import defaultdict

import pandas as pd
import shapely

from forage.ecology.cover import CoverScale, tidy
from forage.ecology.rewards import per_m2
from forage.geo.crs import transformed
from forage.study import Study, Survey
from forage.zones import Zones

log = logging.getLogger(__name__)

ALL_SPECIES = "all species"
_LITTLE_SHARED = 0.5


def bloom_curves(study: Study, scale: CoverScale) -> pd.DataFrame | None:
    """A tidy table for each site that has several dated maps. None if no site has."""
    sites: dict[str | None, list[Survey]] = defaultdict(list)
    for survey in study.surveys(by_site=True):
        if survey[0].date and survey[0].grid.crs:
            sites[survey[0].site].append(survey)
    if len({each.date for each in study.maps}) > 1:
        for each in study.maps:
            if not (each.date and each.grid.crs):
                log.warning("%s has no %s, so it is in no season.", each.path, "CRS" if each.date else "date")
    tables = [
        table
        for surveys in sites.values()
        if sum(map(len, surveys)) > 1
        for table in _on_shared_ground(study, surveys, scale)
    ]
    return pd.concat(tables, ignore_index=True) if tables else None


def _on_shared_ground(study: Study, surveys: list[Survey], scale: CoverScale) -> list[pd.DataFrame]:
    frame = surveys[0][0]
    site = f"The flights over {frame.site}" if frame.site else "The flights without a site"
    flown = [study.ground_of(survey, frame) for survey in surveys]
    shared = shapely.intersection_all(flown)
    if shared.area < 1:
        log.warning("%s share no ground, so have no season. Map each place with its own --site.", site)
        return []
    if shared.area < _LITTLE_SHARED * (widest := shapely.area(flown).max()):
        log.warning("%s share only %.0f%% of the widest one's ground.", site, 100 * shared.area / widest)
    zone = Zones.single(transformed(shared, frame.grid.transform), frame.grid.crs)
    return [
        tidy(study, study.measure(survey, zone), scale)
        .drop(columns="surveyed_percent")
        .assign(shared_percent=100 * shared.area / ground.area)
        for survey, ground in zip(surveys, flown, strict=True)
    ]


def over_dates(
    curves: pd.DataFrame, traits: pd.DataFrame | None, gap_percent: float
) -> dict[str, pd.DataFrame]:
    """The tables of supply, peaks and gaps, for the sites that were flown on several dates."""
    curves = curves[curves.groupby("site", dropna=False)["date"].transform("nunique") > 1]
    # A species that was never sought at a site is no part of that site's season.
    curves = curves[curves.groupby(["site", "species"], dropna=False)["area_m2"].transform("count") > 0]
    if curves.empty:
        return {}
    supply = _supply(curves, traits, gap_percent)
    return {"supply": supply, "peaks": _peaks(curves, supply), "gaps": _gaps(supply)}


def _supply(curves: pd.DataFrame, traits: pd.DataFrame | None, gap_percent: float) -> pd.DataFrame:
    """For each site, measure and date: all species together, less what false alarms alone would give.

    A total that lacks a species, or a trait of one in bloom, isn't `complete`: it is a lower bound.
    """
    net = (curves["area_m2"] - curves["false_alarm_m2"].fillna(0)).clip(lower=0)
    amounts = {"area_m2": net}
    if traits is not None:
        for measure, rate in per_m2(traits).items():
            amounts[measure] = (net * curves["species"].map(rate)).mask(net == 0, 0)
    long = curves[["site", "date"]].assign(**amounts).melt(["site", "date"], var_name="measure")
    totals = long.groupby(["site", "measure", "date"], dropna=False, sort=False)["value"]
    supply = pd.DataFrame({"supply": totals.sum(min_count=1), "complete": totals.count() == totals.size()})
    supply = supply.reset_index()
    peak = supply.groupby(["site", "measure"], dropna=False)["supply"].transform("max")
    percent = (100 * supply["supply"] / peak).mask(supply["supply"] == 0, 0)
    return supply.assign(percent_of_peak=percent, gap=percent <= gap_percent)


def _peaks(curves: pd.DataFrame, supply: pd.DataFrame) -> pd.DataFrame:
    """The flight with the most of each species, and of all. `at_end`: the true peak may lie outside."""
    columns = ["site", "species", "date", "area_m2"]
    detected = curves.assign(area_m2=curves["area_m2"].mask(~curves["detected"].fillna(True), 0))
    together = supply[supply["measure"] == "area_m2"].assign(species=ALL_SPECIES, area_m2=supply["supply"])
    known = pd.concat([detected[columns], together[columns]], ignore_index=True).dropna(subset="area_m2")
    rows = []
    for (site, species), curve in known.groupby(["site", "species"], dropna=False, sort=False):
        date, area = curve.loc[curve["area_m2"].idxmax(), ["date", "area_m2"]]
        at_end = date in (curve["date"].min(), curve["date"].max())
        rows.append((site, species, *((date, area, at_end) if area else (None, None, None))))
    return pd.DataFrame(rows, columns=[*columns, "at_end"]).astype({"area_m2": float, "at_end": "boolean"})


def _gaps(supply: pd.DataFrame) -> pd.DataFrame:
    """Each run of flights with little supply, and the flights on either side, between which the gap lies."""
    rows = []
    for (site, measure), season in supply.groupby(["site", "measure"], dropna=False, sort=False):
        season = season.assign(before=season["date"].shift(), after=season["date"].shift(-1))
        for _, gap in season[season["gap"]].groupby((~season["gap"]).cumsum()):
            first, last = gap.iloc[0], gap.iloc[-1]
            dates = first["date"], last["date"], first["before"], last["after"]
            rows.append((site, measure, *dates, bool(gap["complete"].all())))
    columns = ["site", "measure", "first_date", "last_date", "flight_before", "flight_after", "certain"]
    return pd.DataFrame(rows, columns=columns)
