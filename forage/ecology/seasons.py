"""Bloom over dates, site by site, on the area that all of a site's flights share."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from forage.ecology.abundance import Abundance
from forage.ecology.rewards import Traits
from forage.geo.crs import transformed
from forage.geo.zonal import Floats
from forage.study import Study, Survey
from forage.zones import Zones

log = logging.getLogger(__name__)

ALL_SPECIES = "all species"
_AREA = "area_m2"
_LITTLE_SHARED = 0.5


@dataclass(frozen=True)
class Season:
    """A site's surveys in order of date, each measured on the area that they all share.

    Attributes
    ----------
    shared_percent
        How much of each survey's imagery that is.
    """

    site: str | None
    surveys: list[Abundance]
    shared_percent: list[float]

    @property
    def dates(self) -> list[str]:
        return [str(each.totals.survey[0].date) for each in self.surveys]


class Supply(NamedTuple):
    """All species together on one date. A total that isn't `complete` is a lower bound."""

    site: str | None
    measure: str
    date: str
    supply: float
    complete: bool
    percent_of_peak: float
    gap: bool


class Peak(NamedTuple):
    """The flight with the most of a species. `at_end`: the true peak may lie outside the flights."""

    site: str | None
    species: str
    date: str | None
    area_m2: float | None
    at_end: bool | None


class Gap(NamedTuple):
    """A run of flights with little supply, and the flights on either side, between which the gap lies."""

    site: str | None
    measure: str
    first_date: str
    last_date: str
    flight_before: str | None
    flight_after: str | None
    certain: bool


def find_seasons(study: Study) -> list[Season]:
    """One for each site that has several dated maps."""
    sites: dict[str | None, list[Survey]] = defaultdict(list)
    for survey in study.surveys(by_site=True):
        if survey[0].date and survey[0].grid.crs:
            sites[survey[0].site].append(survey)
    if len({each.date for each in study.maps}) > 1:
        for each in study.maps:
            if not (each.date and each.grid.crs):
                log.warning("%s has no %s, so it is in no season.", each.path, "CRS" if each.date else "date")
    seasons = (_on_shared_area(study, surveys) for surveys in sites.values() if sum(map(len, surveys)) > 1)
    return [season for season in seasons if season]


def phenology(
    seasons: Sequence[Season], species: Sequence[str], traits: Traits | None, gap_percent: float
) -> dict[str, pd.DataFrame]:
    """The tables of supply, peaks and gaps, for the sites that were flown on several dates."""
    supply: list[Supply] = []
    peaks: list[Peak] = []
    gaps: list[Gap] = []
    for season in seasons:
        if len(season.surveys) < 2:
            continue
        curves = {name: _supply(season, name, amounts, gap_percent) for name, amounts in _net(season, traits)}
        for curve in curves.values():
            supply += curve
            gaps += _gaps(curve)
        detected = np.concatenate([each.detected_area for each in season.surveys])
        peaks += _peaks(season, species, detected)
        peaks += _peaks(season, [ALL_SPECIES], np.array([[each.supply] for each in curves[_AREA]]))
    if not supply:
        return {}
    return {
        "supply": pd.DataFrame(supply),
        "peaks": pd.DataFrame(peaks, columns=Peak._fields).astype({_AREA: float, "at_end": "boolean"}),
        "gaps": pd.DataFrame(gaps, columns=Gap._fields),
    }


def _on_shared_area(study: Study, surveys: list[Survey]) -> Season | None:
    frame = surveys[0][0]
    flights = f"The flights over {frame.site}" if frame.site else "The flights without a site"
    flown = [study.imagery_of(survey, frame) for survey in surveys]
    shared = shapely.intersection_all(flown)
    if shared.area < 1:
        log.warning("%s share no area, so have no season. Map each place with its own --site.", flights)
        return None
    if shared.area < _LITTLE_SHARED * (widest := shapely.area(flown).max()):
        log.warning("%s share only %.0f%% of the widest one's area.", flights, 100 * shared.area / widest)
    zone = Zones.single(transformed(shared, frame.grid.transform), frame.grid.crs)
    found = [Abundance.as_mapped(study.measure(survey, zone)) for survey in surveys]
    return Season(frame.site, found, [100 * shared.area / imagery.area for imagery in flown])


def _net(season: Season, traits: Traits | None) -> Iterator[tuple[str, Floats]]:
    """Each measure's name and its (dates, species) amounts, less what false alarms alone would give."""
    net = np.concatenate([each.area - np.nan_to_num(each.false_alarms) for each in season.surveys]).clip(0)
    # A species that was never sought at a site is no part of that site's season.
    sought = ~np.isnan(net).all(axis=0)
    yield _AREA, net[:, sought]
    if traits:
        for name, amounts in traits.yields(net, net).items():
            yield name, np.where(net == 0, 0, amounts)[:, sought]


def _supply(season: Season, measure: str, amounts: Floats, gap_percent: float) -> list[Supply]:
    totals = pd.DataFrame(amounts).sum(axis=1, min_count=1)
    percents = (100 * totals / totals.max()).mask(totals == 0, 0)
    is_complete = pd.DataFrame(amounts).notna().all(axis=1)
    return [
        Supply(season.site, measure, date, total, complete, percent, gap=percent <= gap_percent)
        for date, total, complete, percent in zip(season.dates, totals, is_complete, percents, strict=True)
    ]


def _peaks(season: Season, species: Sequence[str], areas: Floats) -> Iterator[Peak]:
    for name, by_date in zip(species, areas.T, strict=True):
        curve = pd.Series(by_date, season.dates).dropna()
        if curve.any():
            date = curve.idxmax()
            yield Peak(season.site, name, date, curve[date], at_end=date in curve.index[[0, -1]])
        elif not curve.empty:
            yield Peak(season.site, name, date=None, area_m2=None, at_end=None)


def _gaps(curve: Sequence[Supply]) -> Iterator[Gap]:
    runs = [list(run) for _, run in groupby(curve, lambda flight: flight.gap)]
    for position, run in enumerate(runs):
        if run[0].gap:
            yield Gap(
                run[0].site,
                run[0].measure,
                first_date=run[0].date,
                last_date=run[-1].date,
                flight_before=runs[position - 1][-1].date if position else None,
                flight_after=runs[position + 1][0].date if position + 1 < len(runs) else None,
                certain=all(flight.complete for flight in run),
            )
