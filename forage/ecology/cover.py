"""ZoneTotals as tidy tables: one row for each survey, zone and species."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from forage.errors import UsageError
from forage.study import Study, ZoneTotals


@dataclass(frozen=True)
class CoverScale:
    """Named classes of cover. A cover equal to a break falls in the class below it."""

    breaks_percent: tuple[float, ...]
    names: tuple[str, ...]

    @classmethod
    def choose(cls, breaks_percent: Sequence[float] | None, names: Sequence[str] | None) -> Self:
        """The user's scale, or else Daubenmire's six classes, with 0 for none."""
        breaks = (0, 5, 25, 50, 75, 95) if breaks_percent is None else tuple(breaks_percent)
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


UNADJUSTED, ADJUSTED = "unadjusted", "adjusted"
_SURVEY_COLUMNS = ["site", "date", "map"]


def tidy(
    study: Study, findings: ZoneTotals, scale: CoverScale, chosen: NDArray[np.bool_] | slice = np.s_[:]
) -> pd.DataFrame:
    """The table for the `chosen` zones, indexed by their positions."""
    area, level, surveyed = findings.area[chosen], findings.false_alarms[chosen], findings.surveyed[chosen]
    # Without a false-alarm rate, whatever is mapped has to be taken at its word.
    credible = np.where(area <= level, 0, area)
    detected = pd.array((credible > 0).ravel(), "boolean")
    detected[(np.isnan(area) | (np.isnan(level) & (area > 0))).ravel()] = pd.NA
    known = np.where(surveyed > 0, 1, np.nan)
    percent = 100 / (surveyed * known)
    bloom = np.nansum(credible, axis=1)
    shares = credible / np.where(bloom > 0, bloom, np.nan)[:, None]

    def by_zone(values: Any) -> NDArray[Any]:
        return np.repeat(values, len(study.species))

    zone = by_zone(np.arange(len(findings.surveyed))[chosen])
    columns = {
        "species": np.tile(study.species, len(area)),
        "area_m2": area.ravel(),
        "basis": UNADJUSTED,
        "false_alarm_m2": level.ravel(),
        "detected": detected,
        "cover_percent": (area * percent[:, None]).ravel(),
        "cover_class": scale.classify((credible * percent[:, None]).ravel()),
        "surveyed_m2": by_zone(surveyed),
        "surveyed_percent": by_zone(np.nan_to_num(100 * surveyed / findings.size[chosen]).clip(max=100)),
        "all_cover_percent": by_zone(bloom * percent),
        "all_cover_class": scale.classify(by_zone(bloom * percent)),
        "richness": pd.array(by_zone((credible > 0).sum(axis=1) * known), "Int64"),
        "shannon": by_zone(np.where(bloom > 0, np.nansum(entr(shares), axis=1), np.nan)),
    }
    return pd.concat([_origins(study, findings), findings.zones.labels], axis=1).iloc[zone].assign(**columns)


def tidy_surveys(
    study: Study, found: Sequence[ZoneTotals], scale: CoverScale, family: NDArray[np.int64] | None = None
) -> pd.DataFrame:
    """One table for several surveys of the same zones, zone by zone.

    A zone is listed for each survey that saw some of its `family` (a hive's rings), or once if none did.
    """
    family = np.arange(len(found[0].surveyed)) if family is None else family
    seen = np.array([np.isin(family, family[findings.surveyed > 0]) for findings in found])
    tables = [tidy(study, findings, scale, chosen) for findings, chosen in zip(found, seen, strict=True)]
    never = tidy(study, found[0], scale, seen.sum(axis=0) == 0).assign(**dict.fromkeys(_SURVEY_COLUMNS))
    table = pd.concat([*tables, never]).sort_index(kind="stable")
    return table.astype(dict.fromkeys(_SURVEY_COLUMNS, "string"))


def _origins(study: Study, findings: ZoneTotals) -> pd.DataFrame:
    """For each zone, the sites, date and maps that its figures come from."""
    patterns, pattern = np.unique(findings.used, axis=0, return_inverse=True)
    rows = []
    for used in patterns:
        maps = list(compress(findings.survey, used)) or findings.survey
        sites = " + ".join(dict.fromkeys(each.site for each in maps if each.site))
        rows.append((sites or None, maps[0].date, " + ".join(study.names[each.path] for each in maps)))
    return pd.DataFrame(rows, columns=_SURVEY_COLUMNS, dtype="string").iloc[pattern].reset_index(drop=True)
