"""Bloom over a season: which flights make one, and its supply, peaks and gaps."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np
import pandas as pd
import shapely

from forage.ecology.abundance import MEASURES, Abundance, Amount, Census, comparable
from forage.ecology.rewards import Traits
from forage.ecology.tidy import model_names
from forage.geo.crs import extent_of, reproject, transformed
from forage.geo.grid import Grid, is_on_earth
from forage.geo.zonal import Floats
from forage.mapping.species_map import SpeciesMap
from forage.study import Study, Survey
from forage.zones import Zones

log = logging.getLogger(__name__)

ALL_SPECIES = "all species"
AREA, COUNT = "area_m2", "count"
_LITTLE_SHARED = 0.5
_YEAR_DAYS = 365
_NORTHERN_MIDWINTER, _SOUTHERN_MIDWINTER = 15, 196  # Days of the year.


@dataclass(frozen=True)
class Season:
    """A site's surveys of one flowering season, in order, on the area that all of the site's surveys share.

    Attributes
    ----------
    name
        Its year, or its two years.
    shared_percent
        How much of each survey's own area that is.
    """

    site: str | None
    name: str
    surveys: list[Abundance]
    shared_percent: list[float]

    @property
    def maps(self) -> list[SpeciesMap]:
        return [used for each in self.surveys for used in _maps_of(each)]


class Supply(NamedTuple):
    """All species together on one date. A total that isn't `complete` is a lower bound."""

    site: str | None
    season: str
    measure: str
    date: str
    supply: float
    low: float
    high: float
    complete: bool
    percent_of_peak: float
    gap: bool | None
    model: str | None
    unfamiliar_percent: float
    doubtful: bool


class Peak(NamedTuple):
    """The flight with the most of a species. `at_end`: the true peak may lie outside the flights."""

    site: str | None
    season: str
    species: str
    date: str | None = None
    area_m2: float | None = None
    count: float | None = None  # type: ignore[assignment]
    at_end: bool | None = None
    detected: float | None = None
    doubtful_flights: int = 0
    model: str | None = None
    unfamiliar_percent: float | None = None


class Gap(NamedTuple):
    """A run of flights with little supply, and the flights on either side, between which the gap lies."""

    site: str | None
    season: str
    measure: str
    first_date: str
    last_date: str
    flight_before: str | None
    flight_after: str | None
    certain: bool
    model: str | None
    unfamiliar_percent: float


def season_names(dates: Sequence[str], *, southern: bool) -> list[str]:
    """The season of each of a site's dates.

    The year is cut in a part of it when the site is never flown: at midwinter, unless the flights pause more
    than twice as long at another time, as they do where winter is the flowering season.

    >>> season_names(["2023-05-01", "2023-08-01", "2024-04-01"], southern=False)
    ['2023', '2023', '2024']
    >>> season_names(["2023-11-01", "2024-02-01", "2024-10-15"], southern=True)
    ['2023-2024', '2023-2024', '2024-2025']
    """
    times = pd.to_datetime(list(dates))
    # Leap days are left out, so that a date is the same day in every year.
    days = np.array(times.day_of_year - (times.is_leap_year & (times.month > 2)))
    flown = np.unique(days)
    pauses = np.diff(flown, append=flown[0] + _YEAR_DAYS)
    midwinter = _SOUTHERN_MIDWINTER if southern else _NORTHERN_MIDWINTER
    winter = (np.searchsorted(flown, midwinter) - 1) % len(flown)
    pause = winter if 2 * pauses[winter] >= pauses.max() else pauses.argmax()
    first_day = flown[(pause + 1) % len(flown)]
    if first_day == flown[0]:
        return [str(year) for year in times.year]
    return [f"{year}-{year + 1}" for year in times.year - (days < first_day)]


def seasons_of(surveys: Sequence[Survey]) -> list[str]:
    """The season of each of a site's surveys."""
    return season_names(
        [survey[0].date or "" for survey in surveys], southern=_is_southern(surveys[0][0].grid)
    )


def site_of(surveys: Sequence[Survey]) -> str | None:
    """None unless all have the same."""
    sites = {each.site for survey in surveys for each in survey}
    return sites.pop() if len(sites) == 1 else None


def find_seasons(census: Census) -> list[Season]:
    """The seasons of each site that has several dated maps. Those that mix models have no figures."""
    maps = census.study.maps
    if len({each.date for each in maps}) > 1:
        for each in maps:
            if not (each.date and each.grid.crs):
                log.warning("%s has no %s, so it is in no season.", each.path, "CRS" if each.date else "date")
    return [
        season
        for surveys in census.series()
        if sum(map(len, surveys)) > 1
        for season in _site_seasons(census, surveys)
    ]


def phenology(
    seasons: Sequence[Season], study: Study, traits: Traits | None, gap_percent: float
) -> dict[str, pd.DataFrame]:
    """The tables of supply, peaks and gaps, for the seasons that have several dates."""
    supply: list[Supply] = []
    peaks: list[Peak] = []
    gaps: list[Gap] = []
    for season in seasons:
        if len(season.surveys) < 2:
            continue
        curves = {
            name: _supply(season, name, amounts, gap_percent) for name, amounts in _measures(season, traits)
        }
        for curve in curves.values():
            supply += curve
            gaps += _gaps(season, curve, gap_percent)
        peaks += _peaks(season, study)
        if AREA in curves:
            peaks.append(_peak_of_supply(season, curves[AREA]))
    if not peaks:
        return {}
    numbers = dict.fromkeys([AREA, COUNT, "unfamiliar_percent"], float)
    return {
        "supply": pd.DataFrame(supply, columns=Supply._fields).astype({"gap": "boolean"}),
        "peaks": pd.DataFrame(peaks).astype({**numbers, "at_end": "boolean", "detected": "boolean"}),
        "gaps": pd.DataFrame(gaps, columns=Gap._fields),
    }


def _maps_of(found: Abundance) -> list[SpeciesMap]:
    return list(compress(found.totals.survey, found.totals.used[0]))


def _is_southern(grid: Grid) -> bool:
    centre = shapely.get_coordinates(extent_of(grid).centroid)
    return is_on_earth(grid.crs) and bool(reproject(centre, grid.crs, "EPSG:4326")[0, 1] < 0)


def _site_seasons(census: Census, surveys: list[Survey]) -> Iterator[Season]:
    frame = surveys[0][0]
    site = site_of(surveys)
    flights = f"The flights over {site}" if site else "The flights"
    known = [census.known_area(survey, frame) for survey in surveys]
    shared = shapely.intersection_all(known)
    if shared.area < 1:
        log.warning(
            "%s share no area, so have no season. Map each place with its own --site or, if they are "
            "scattered samples, give --habitats.",
            flights,
        )
        return
    if shared.area < _LITTLE_SHARED * (widest := shapely.area(known).max()):
        log.warning("%s share only %.0f%% of the widest one's area.", flights, 100 * shared.area / widest)
    zone = Zones.single(transformed(shared, frame.grid.transform), frame.grid.crs)
    names = seasons_of(surveys)
    for name in dict.fromkeys(names):
        chosen = [position for position, its_name in enumerate(names) if its_name == name]
        found = comparable([census.abundance(surveys[position], zone) for position in chosen])
        yield Season(site, name, found, [100 * shared.area / known[position].area for position in chosen])


def _measures(season: Season, traits: Traits | None) -> Iterator[tuple[str, list[Amount]]]:
    """Each measure's name and its amounts on each date, of the species that the site's maps have."""
    net = [_less_false_alarms(each) for each in season.surveys]
    is_sought = ~np.isnan([each.totals.area[0] for each in net]).all(axis=0)
    known = [
        measure for measure in MEASURES if any(np.isfinite(each.amount(measure).value).any() for each in net)
    ]

    def sought(amounts: Iterator[Amount]) -> list[Amount]:
        return [
            Amount(*(np.compress(is_sought, values, axis=1) for values in vars(amount).values()))
            for amount in amounts
        ]

    if "area" in known:
        yield AREA, sought(each.area for each in net)
    if "count" in known:
        yield COUNT, sought(_none_if_bare(each, each.count) for each in net)
    if traits and known:
        yields = [traits.yields(each) for each in net]
        for name in traits.rates:
            amounts = (_none_if_bare(each, by_name[name]) for each, by_name in zip(net, yields, strict=True))
            yield name, sought(amounts)


def _less_false_alarms(found: Abundance) -> Abundance:
    """Unadjusted areas less the model's average false alarms, but never less than what it is confident of.

    Else a little false alarm over a large site would fill every gap.
    """
    totals = found.totals
    is_counted = ~np.isnan(totals.count)
    confident = np.nan_to_num(np.where(is_counted, np.sign(totals.confident) * totals.area, totals.confident))
    net = np.fmax(totals.area - np.nan_to_num(totals.false_alarms), np.minimum(confident, totals.area))
    kept = np.divide(net, totals.area, out=np.ones_like(net), where=totals.area > 0)
    plain = found.unadjusted_area
    lessened = replace(plain, value=plain.value * kept, low=plain.low * kept)
    return replace(found, area=found.area.where(found.area.adjusted, lessened), unadjusted_area=lessened)


def _none_if_bare(found: Abundance, amount: Amount) -> Amount:
    """A species that isn't in bloom gives nothing, even if it isn't counted or has no traits."""
    is_bare = (found.area.value == 0) & ~(found.count.value > 0) & np.isnan(amount.value)
    return found.area.as_exact().where(is_bare, amount)


def _supply(season: Season, measure: str, amounts: Sequence[Amount], gap_percent: float) -> list[Supply]:
    totals = [amount.total() for amount in amounts]
    is_doubtful = [
        bool(each.is_doubtful(total).item()) for each, total in zip(season.surveys, totals, strict=True)
    ]
    trusted = pd.Series([total.value.item() for total in totals]).mask(is_doubtful)
    percents = (100 * trusted / trusted.max()).mask(trusted == 0, 0).tolist()
    return [
        Supply(
            season.site,
            season.name,
            measure,
            found.date,
            supply=total.value.item(),
            low=total.low.item(),
            high=total.high.item(),
            complete=not np.isnan(amount.value).any(),
            percent_of_peak=percent,
            gap=None if doubtful or np.isnan(percent) else percent <= gap_percent,
            model=model_names(_maps_of(found)),
            unfamiliar_percent=100 * found.totals.unfamiliar_share.item(),
            doubtful=doubtful,
        )
        for found, amount, total, percent, doubtful in zip(
            season.surveys, amounts, totals, percents, is_doubtful, strict=True
        )
    ]


def _peaks(season: Season, study: Study) -> Iterator[Peak]:
    """By count, where a species was counted on every flight that has it."""
    areas, counts = (
        np.concatenate([each.amount(measure).value for each in season.surveys]) for measure in MEASURES
    )
    by_count = (~np.isnan(counts) | np.isnan(areas)).all(axis=0)
    for column, name in enumerate(study.species):
        amounts = [each.count if by_count[column] else each.area for each in season.surveys]
        values = np.array([amount.value[0, column] for amount in amounts])
        if not any(column == study.column_of(each) for used in season.maps for each in used.classes):
            continue
        is_doubtful = [
            each.is_doubtful(amount)[0, column] for each, amount in zip(season.surveys, amounts, strict=True)
        ]
        peak, flight = _peak(season, name, values, is_doubtful)
        if flight is not None:
            detected = season.surveys[flight].detected[0, column]
            peak = peak._replace(
                area_m2=areas[flight, column], count=counts[flight, column], detected=detected
            )
        yield peak


def _peak_of_supply(season: Season, curve: Sequence[Supply]) -> Peak:
    supplies = np.array([flight.supply for flight in curve])
    peak, flight = _peak(season, ALL_SPECIES, supplies, [flight.doubtful for flight in curve])
    return peak if flight is None else peak._replace(area_m2=supplies[flight])


def _peak(
    season: Season, species: str, values: Floats, is_doubtful: Sequence[bool]
) -> tuple[Peak, int | None]:
    """The peak without its amounts, and which flight it is. A lone trusted flight is no peak."""
    peak = Peak(
        season.site,
        season.name,
        species,
        doubtful_flights=int(sum(is_doubtful)),
        model=model_names(season.maps),
    )
    trusted = pd.Series(values).mask(list(is_doubtful)).dropna()
    if not trusted.any() or (any(is_doubtful) and len(trusted) < 2):
        return peak, None
    flight = int(trusted.idxmax())
    found = season.surveys[flight]
    at_end = flight in trusted.index[[0, -1]]
    unfamiliar_percent = 100 * found.totals.unfamiliar_share.item()
    return peak._replace(date=found.date, at_end=at_end, unfamiliar_percent=unfamiliar_percent), flight


def _gaps(season: Season, curve: Sequence[Supply], gap_percent: float) -> Iterator[Gap]:
    """Doubtful flights are passed over. A gap isn't certain if it spans one, or an interval leaves it."""
    trusted = [flight for flight in curve if not flight.doubtful]
    limit = gap_percent / 100 * pd.Series([flight.supply for flight in trusted]).max()
    runs = [list(run) for _, run in groupby(trusted, lambda flight: flight.gap)]
    for position, run in enumerate(runs):
        if not run[0].gap:
            continue
        spanned = [flight for flight in curve if run[0].date <= flight.date <= run[-1].date]
        yield Gap(
            season.site,
            season.name,
            run[0].measure,
            first_date=run[0].date,
            last_date=run[-1].date,
            flight_before=runs[position - 1][-1].date if position else None,
            flight_after=runs[position + 1][0].date if position + 1 < len(runs) else None,
            certain=all(each.complete and not (each.doubtful or each.high > limit) for each in spanned),
            model=model_names(season.maps),
            unfamiliar_percent=pd.Series([flight.unfamiliar_percent for flight in run]).max(),
        )
