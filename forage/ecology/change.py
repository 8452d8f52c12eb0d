"""Changes between dates, on the area that both dates share: by site, zone, group, hive and habitat."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date
from enum import StrEnum
from itertools import pairwise

import numpy as np
import pandas as pd
import shapely

from forage.ecology.abundance import Abundance, Amount, Census, comparable, differ_in_model
from forage.ecology.rewards import Traits
from forage.ecology.seasons import AREA, COUNT, seasons_of, site_of
from forage.ecology.tidy import model_names
from forage.geo.crs import transformed
from forage.progress import progress
from forage.study import Survey, for_each_zone, is_doubtful
from forage.zones import Zones

log = logging.getLogger(__name__)

SITE = "site"
_YEAR_DAYS = 365.25


class Outcome(StrEnum):
    """What a change amounts to. The last two are reasons why there is no figure."""

    INCREASE = "increase"
    DECREASE = "decrease"
    UNCLEAR = "no clear change"
    UNTESTED = "not tested"
    DOUBTFUL = "doubtful flight"
    MODELS = "different models"


def changes(levels: Mapping[str, tuple[Census, Zones | None]], traits: Traits | None) -> pd.DataFrame | None:
    """A row for each pair of dates, place, species and measure. None if no two dates share any place.

    Parameters
    ----------
    levels
        By the name of their label, zones and how they are measured. None stands for each site as a whole.
    """
    tasks = [
        (level, census, zones, pair)
        for level, (census, zones) in levels.items()
        for surveys in census.series()
        if len(surveys) > 1
        for pair in _pairs(surveys)
    ]
    if not tasks:
        return None
    tables: list[pd.DataFrame] = []
    shared = {}
    with progress("Comparing dates", len(tasks)) as advance:
        for level, census, zones, pair in tasks:
            key = census, pair[0][0].path, pair[1][0].path
            if key not in shared:
                shared[key] = shapely.intersection_all([census.known_area(each, pair[0][0]) for each in pair])
            if shared[key].area >= 1:
                tables += _compare(level, census, zones, pair, shared[key], traits)
            advance(1)
    if not tables:
        return None
    table = pd.concat(tables, ignore_index=True)
    if not (mixed := table[table["outcome"] == Outcome.MODELS]).empty:
        log.warning(
            "The maps of %s and %s are by different models (%s), which can differ more than the bloom "
            "does, so they make no season and no change. Map every flight again with one model (`forage "
            "map MOSAICS -m MODEL --overwrite`), or adjust them all with `forage sample` and --estimates.",
            *mixed.iloc[0][["date_before", "date_after", "model"]],
        )
    return table


def _pairs(surveys: Sequence[Survey]) -> list[tuple[Survey, Survey]]:
    """Each flight and the next of its season, also across doubtful ones, and its like in the next season."""
    names = seasons_of(surveys)
    seasons = [[flight for flight, its in enumerate(names) if its == name] for name in dict.fromkeys(names)]
    days = np.array([date.fromisoformat(survey[0].date or "").toordinal() for survey in surveys])
    pairs = set()
    for flights in seasons:
        pairs |= {
            *pairwise(flights),
            *pairwise(flight for flight in flights if not is_doubtful(surveys[flight])),
        }
    for earlier, later in pairwise(seasons):
        apart = days[later] - days[earlier][:, None]
        off_anniversary = abs(apart - _YEAR_DAYS * np.round(apart / _YEAR_DAYS))
        nearest = off_anniversary.argmin(axis=1)
        is_mutual = off_anniversary.argmin(axis=0)[nearest] == np.arange(len(earlier))
        pairs |= {(earlier[flight], later[nearest[flight]]) for flight in np.flatnonzero(is_mutual)}
    return [(surveys[before], surveys[after]) for before, after in sorted(pairs)]


def _compare(
    level: str,
    census: Census,
    zones: Zones | None,
    pair: tuple[Survey, Survey],
    shared: shapely.Geometry,
    traits: Traits | None,
) -> Iterator[pd.DataFrame]:
    """`shared` is what both dates saw, in the pixels of the first map."""
    frame = pair[0][0]
    if zones is None:
        whole = Zones.single(transformed(shared, frame.grid.transform), frame.grid.crs)
        zones = replace(whole, labels=pd.DataFrame({SITE: [site_of(pair)]}))
    else:
        zones = zones.clipped(shared, frame.grid)
    measured = [census.abundance(survey, zones) for survey in pair]
    before, after = comparable(measured)
    seen = np.flatnonzero((before.known > 0) & (after.known > 0))
    if not seen.size:
        return
    species = census.study.species
    places = pd.DataFrame(
        {
            "level": level,
            "place": zones.labels[level].astype("string"),
            "site": pd.array([site_of(pair)] * len(zones), "string"),
            "date_before": before.date,
            "date_after": after.date,
        }
    )
    models = for_each_zone([before.totals, after.totals], model_names)
    unfamiliar_share = np.fmax(before.totals.unfamiliar_share, after.totals.unfamiliar_share)
    provenance = pd.DataFrame(
        {
            "compared_m2": before.known,
            "model": pd.array(models, "string"),
            "unfamiliar_percent": 100 * unfamiliar_share,
        }
    )
    zone, column = (index.ravel() for index in np.meshgrid(seen, range(len(species)), indexing="ij"))
    mixed = differ_in_model(measured)[:, None]
    sought = ~(np.isnan(measured[0].area.value) & np.isnan(measured[1].area.value))
    for name, (first, last, change) in _measures(before, after, traits).items():
        is_withheld = before.is_doubtful(change) | after.is_doubtful(change)
        outcome = np.select(
            [mixed & ~change.adjusted, is_withheld, change.low > 0, change.high < 0, ~np.isnan(change.low)],
            [Outcome.MODELS, Outcome.DOUBTFUL, Outcome.INCREASE, Outcome.DECREASE, Outcome.UNCLEAR],
            Outcome.UNTESTED,
        )
        value, low, high = np.where(is_withheld, np.nan, [change.value, change.low, change.high])
        figures = {
            "before": first.value,
            "after": last.value,
            "change": value + 0.0,  # No negative zero.
            "low": low,
            "high": high,
            "change_percent": 100 * value / np.where(first.value > 0, first.value, np.nan),
            "outcome": outcome,
            "basis": after.basis(change),
        }
        rows = places.iloc[zone].assign(species=np.array(species)[column], measure=name)
        rows = rows.assign(**{heading: values[zone, column] for heading, values in figures.items()})
        is_listed = sought & census.study.counted if name == COUNT else sought
        yield pd.concat([rows, provenance.iloc[zone]], axis=1)[is_listed[zone, column]]


def _measures(
    before: Abundance, after: Abundance, traits: Traits | None
) -> dict[str, tuple[Amount, Amount, Amount]]:
    """By name, each measure's amount before, its amount after, and its change."""
    change = replace(
        after,
        area=after.area.minus(before.area),
        count=after.count.minus(before.count),
        unadjusted_area=after.unadjusted_area.minus(before.unadjusted_area),
        unadjusted_count=after.unadjusted_count.minus(before.unadjusted_count),
    )
    measures = {
        AREA: (before.area, after.area, change.area),
        COUNT: (before.count, after.count, change.count),
    }
    if traits:
        first, last = traits.yields(before), traits.yields(after)
        differences = traits.yields(change, is_change=True)
        measures |= {name: (first[name], last[name], differences[name]) for name in traits.rates}
    return measures
