"""How much of each species there is in each zone, and its tidy table: a row for each zone and species."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from forage.ecology.rewards import Traits
from forage.errors import UsageError
from forage.estimation.estimate import Estimate
from forage.geo.zonal import Floats
from forage.study import Study, ZoneTotals

UNADJUSTED, ADJUSTED = "unadjusted", "adjusted"
_DAUBENMIRE_PERCENT = (0, 5, 25, 50, 75, 95)
_ORIGIN_COLUMNS = ["site", "date", "map"]


@dataclass(frozen=True)
class CoverScale:
    """Named classes of cover. A cover equal to a break falls in the class below it."""

    breaks_percent: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def choose(cls, breaks_percent: Sequence[float] | None, names: Sequence[str] | None) -> Self:
        """The user's scale, or else Daubenmire's six classes, with 0 for none."""
        breaks = _DAUBENMIRE_PERCENT if breaks_percent is None else tuple(breaks_percent)
        if not breaks or not all(0 <= low < high for low, high in pairwise([*breaks, 100])):
            raise UsageError(
                f"--breaks-percent must be rising percentages from 0 to under 100; got {list(breaks)}"
            )
        names = tuple(names or map(str, range(len(breaks) + 1)))
        if not len(names) == len(set(names)) == len(breaks) + 1:
            raise UsageError(
                f"the breaks {list(breaks)} make {len(breaks) + 1} classes, each needing a name of its own; "
                f"--cover-names has {list(names)}"
            )
        return cls(breaks, names)

    def classify(self, cover_percent: NDArray[np.float64]) -> pd.Categorical:
        edges = [-np.inf, *self.breaks_percent, np.inf]
        return pd.cut(cover_percent.round(9), edges, labels=self.names)


@dataclass(frozen=True)
class Abundance:
    """A survey's totals, with the best figure for each zone and species.

    Attributes
    ----------
    area
        (zones, species) as mapped, unless it is adjusted.
    limits
        (2, zones, species) the 95% interval of an adjusted area. None if none is adjusted.
    """

    totals: ZoneTotals
    area: Floats
    false_alarms: Floats
    limits: Floats | None = None

    @classmethod
    def as_mapped(cls, totals: ZoneTotals) -> Self:
        return cls(totals, totals.area, totals.false_alarms)

    @property
    def detected_area(self) -> Floats:
        """Without a false-alarm rate, whatever is mapped has to be taken at its word."""
        return np.where(self.area <= self.false_alarms, 0, self.area)

    def adjusted(self, estimate: Estimate, study: Study) -> Self:
        """A whole map's, from its estimate."""
        interval = estimate.adjust(study, self.totals, "area")
        area, low, high = interval.value, interval.low, interval.high
        # False alarms are among the errors that the estimate has taken off.
        return replace(self, area=area, false_alarms=0 * area, limits=np.array([low, high]))


@dataclass(frozen=True)
class Tabulator:
    """Turns abundances into tidy tables, which all have the same columns."""

    study: Study
    scale: CoverScale
    traits: Traits | None

    def table(self, found: Abundance, weighted: Abundance | None = None, **by_zone: Any) -> pd.DataFrame:
        """A row for each zone and species, indexed by the zone's position. `by_zone` are further columns."""
        totals = found.totals
        places = pd.concat([self._origins(totals), totals.zones.labels], axis=1)
        columns = {"species": np.array([self.study.species]), **self._areas(found), **self._cover(found)}
        columns |= {name: np.reshape(values, (-1, 1)) for name, values in by_zone.items()}
        if self.traits:
            columns |= self.traits.yields(found.area, totals.area)
        if weighted:
            columns[f"weighted_area_{self.study.unit}"] = weighted.area
            columns[f"weighted_false_alarm_{self.study.unit}"] = weighted.false_alarms
        if weighted and self.traits:
            yields = self.traits.yields(weighted.area, weighted.totals.area)
            columns |= {f"weighted_{name}": values for name, values in yields.items()}

        table = places.iloc[np.repeat(np.arange(len(places)), len(self.study.species))]
        table = table.assign(
            **{name: np.broadcast_to(values, found.area.shape).ravel() for name, values in columns.items()}
        )
        return table.astype({"detected": "boolean", "richness": "Int64"}).assign(
            cover_class=self.scale.classify(table["cover_class"].to_numpy()),
            all_cover_class=self.scale.classify(table["all_cover_class"].to_numpy()),
        )

    def _areas(self, found: Abundance) -> dict[str, Any]:
        unit = self.study.unit
        is_unknown = np.isnan(found.area) | (np.isnan(found.false_alarms) & (found.area > 0))
        columns = {
            f"area_{unit}": found.area,
            "basis": UNADJUSTED,
            f"false_alarm_{unit}": found.false_alarms,
            "detected": np.where(is_unknown, np.nan, found.detected_area > 0),
        }
        if found.limits is None:
            return columns
        return columns | {
            "basis": np.where(np.isnan(found.area), UNADJUSTED, ADJUSTED),
            f"false_alarm_{unit}": np.nan,
            f"mapped_{unit}": found.totals.area,
            f"low_{unit}": found.limits[0],
            f"high_{unit}": found.limits[1],
        }

    def _cover(self, found: Abundance) -> dict[str, Any]:
        surveyed = found.totals.surveyed[:, None]
        to_percent = 100 / np.where(surveyed > 0, surveyed, np.nan)
        detected = found.detected_area
        bloom = np.nansum(detected, axis=1, keepdims=True)
        shares = detected / np.where(bloom > 0, bloom, np.nan)
        return {
            "cover_percent": found.area * to_percent,
            "cover_class": detected * to_percent,
            f"surveyed_{self.study.unit}": surveyed,
            "surveyed_percent": np.nan_to_num(100 * surveyed / found.totals.size[:, None]).clip(max=100),
            "all_cover_percent": bloom * to_percent,
            "all_cover_class": bloom * to_percent,
            "richness": np.where(surveyed > 0, (detected > 0).sum(axis=1, keepdims=True), np.nan),
            "shannon": np.where(bloom > 0, np.nansum(entr(shares), axis=1, keepdims=True), np.nan),
        }

    def _origins(self, totals: ZoneTotals) -> pd.DataFrame:
        """For each zone, the sites, date and maps that its figures come from."""
        patterns, pattern_of_zone = np.unique(totals.used, axis=0, return_inverse=True)
        rows = []
        for used in patterns:
            maps = list(compress(totals.survey, used)) or totals.survey
            sites = " + ".join(dict.fromkeys(each.site for each in maps if each.site))
            names = " + ".join(self.study.names[each.path] for each in maps)
            rows.append((sites or None, maps[0].date, names))
        origins = pd.DataFrame(rows, columns=_ORIGIN_COLUMNS, dtype="string")
        return origins.iloc[pattern_of_zone].reset_index(drop=True)


def zone_by_zone(tables: Sequence[pd.DataFrame], is_seen: NDArray[np.bool_]) -> pd.DataFrame:
    """Join several surveys' tables of the same zones.

    A zone is listed for each survey that saw it, by (surveys, zones) `is_seen`, or once if none did.
    """
    seen = [table[its_zones[table.index]] for table, its_zones in zip(tables, is_seen, strict=True)]
    never = tables[0][~is_seen[:, tables[0].index].any(axis=0)].assign(**dict.fromkeys(_ORIGIN_COLUMNS))
    joined = pd.concat([*seen, never]).sort_index(kind="stable")
    return joined.astype(dict.fromkeys(_ORIGIN_COLUMNS, "string"))
