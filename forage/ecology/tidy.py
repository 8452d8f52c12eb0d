"""Abundances as tidy tables: a row for each survey, zone and species."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import PureWindowsPath
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import entr

from forage.ecology.abundance import Abundance, Amount
from forage.ecology.rewards import Traits
from forage.errors import UsageError
from forage.geo.zonal import Floats
from forage.mapping.species_map import SpeciesMap
from forage.study import Study, ZoneTotals, for_each_zone

_DAUBENMIRE_PERCENT = (0, 5, 25, 50, 75, 95)
_ORIGIN_COLUMNS = ["site", "date", "map", "model"]
_POSITION = "position"
_TYPES = dict.fromkeys(_ORIGIN_COLUMNS, "string") | {
    "detected": "boolean",
    "doubtful": "boolean",
    "richness": "Int64",
    "richness_detected": "Int64",
}
_MOST_MAPS_NAMED = 6

Columns = dict[str, Any]
"""By name, values that broadcast to (zones, species)."""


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

    @property
    def is_daubenmire(self) -> bool:
        return self.breaks_percent == _DAUBENMIRE_PERCENT

    def classify(self, cover_percent: NDArray[np.float64]) -> pd.Categorical:
        edges = [-np.inf, *self.breaks_percent, np.inf]
        return pd.cut(cover_percent.round(9), edges, labels=self.names)


@dataclass(frozen=True)
class Tabulator:
    """Turns abundances into tidy tables, which all have the same columns."""

    study: Study
    scale: CoverScale
    traits: Traits | None

    def columns(self, found: Abundance, weighted: Abundance | None = None, **by_zone: Any) -> Columns:
        """One survey's part of a table.

        Parameters
        ----------
        weighted
            The same zones, weighted by distance.
        by_zone
            Further columns, with one value or one for each zone.
        """

        def by_row(columns: Columns) -> Columns:
            return {name: np.asarray(values).reshape(-1, 1) for name, values in columns.items()}

        totals = found.totals
        columns = by_row(
            {_POSITION: range(len(totals.zones)), **self._origins(totals), **totals.zones.labels}
        )
        columns["species"] = np.array(self.study.species, object)
        columns |= self._amounts(found) | self._cover(found) | by_row(by_zone)
        if weighted:
            columns |= {f"weighted_{name}": values for name, values in self._amounts(weighted).items()}
        return {name: np.broadcast_to(values, totals.area.shape) for name, values in columns.items()}

    def table(self, parts: Sequence[Columns]) -> pd.DataFrame:
        """A row for each part, zone and species, indexed by the zone's position.

        The columns are in the order of the part that has most.
        """
        widest = max(parts, key=len)
        columns = {
            name: np.concatenate([part.get(name, part[_POSITION] * np.nan) for part in parts]).ravel()
            for name in dict.fromkeys(chain(widest, *parts))
        }
        classes = {name: self.scale.classify(columns[name]) for name in ("cover_class", "all_cover_class")}
        positions = columns.pop(_POSITION)
        return pd.DataFrame(columns | classes, positions).astype(_TYPES)

    def zone_by_zone(self, parts: Sequence[Columns], is_seen: NDArray[np.bool_]) -> pd.DataFrame:
        """The table of several surveys of the same zones.

        A zone is listed for each survey that saw it, by (surveys, zones) `is_seen`, or once if none did.
        """
        never = only(parts[0], is_seen.sum(axis=0) == 0)
        never |= dict.fromkeys(_ORIGIN_COLUMNS, np.full(never[_POSITION].shape, None))
        return self.table([*map(only, parts, is_seen), never]).sort_index(kind="stable")

    def _amounts(self, found: Abundance) -> Columns:
        """Area, count, flowers and rewards, each with its interval if any row has one."""
        unit = self.study.unit
        columns = {f"area_{unit}": found.area.value, "basis": found.basis(found.area)}
        if found.area.adjusted.any() or found.is_scaled:
            columns[f"mapped_{unit}"] = found.totals.area
            columns |= {f"low_{unit}": found.area.low, f"high_{unit}": found.area.high}
        is_as_mapped = ~found.area.adjusted & (not found.is_scaled)
        columns[f"false_alarm_{unit}"] = np.where(is_as_mapped, found.totals.false_alarms, np.nan)
        if self.study.counted.any():
            columns |= _with_limits("count", found.count)
            if found.count.adjusted.any() or found.is_scaled:
                columns["mapped_count"] = found.totals.count
            columns["count_basis"] = np.where(self.study.counted, found.basis(found.count), np.array(None))
        if self.traits:
            for name, amount in self.traits.yields(found).items():
                columns |= _with_limits(name, amount)
        return columns

    def _cover(self, found: Abundance) -> Columns:
        """What is reckoned per area, and how far a zone's figures can be trusted."""
        totals = found.totals
        known = np.where(found.known > 0, found.known, np.nan)[:, None]
        area = found.area.value
        bloom = found.area.total().value
        shares = area / np.where(bloom > 0, bloom, np.nan)
        # A bloom may be too small to leave a pixel, so a count is presence too.
        is_present = (area > 0) | (found.count.value > 0)
        detected = found.detected

        def richness(species: NDArray[np.bool_]) -> Floats:
            return np.where(np.isnan(bloom), np.nan, species.sum(axis=1, keepdims=True))

        def percent_of_zone(part: Floats) -> Floats:
            return np.nan_to_num(100 * part / found.size).clip(max=100)[:, None]

        columns: Columns = {"detected": detected}
        if self.study.counted.any():
            # Pixels of different pictures differ in size, so a count per pixel would mislead.
            columns["count_per_m2"] = found.count.value / known if self.study.unit == "m2" else np.nan
        columns |= {
            "cover_percent": 100 * area / known,
            "cover_class": 100 * area / known,
            f"surveyed_{self.study.unit}": totals.surveyed[:, None],
            "surveyed_percent": percent_of_zone(totals.surveyed),
            "unfamiliar_percent": 100 * totals.unfamiliar_share[:, None],
            "doubtful": np.where(known > 0, totals.doubtful[:, None], np.nan),
            "all_cover_percent": 100 * bloom / known,
            "all_cover_class": 100 * bloom / known,
            "richness": richness(is_present),
            "richness_detected": np.where(
                (np.isnan(detected) & is_present).any(axis=1, keepdims=True), np.nan, richness(detected == 1)
            ),
            "shannon": np.where(bloom > 0, np.nansum(entr(shares), axis=1, keepdims=True), np.nan),
        }
        if found.samples is not None:
            columns |= {
                "samples": found.samples[:, None],
                "known_m2": found.known[:, None],
                "known_percent": percent_of_zone(found.known),
            }
        return columns

    def _origins(self, totals: ZoneTotals) -> Columns:
        """For each zone, the sites, date, maps and models that its figures come from."""

        def origin(used: Sequence[SpeciesMap]) -> tuple[str | None, ...]:
            maps = used or totals.survey
            sites = " + ".join(dict.fromkeys(each.site for each in maps if each.site))
            return sites or None, maps[0].date, map_names(self.study, maps), model_names(maps)

        return dict(zip(_ORIGIN_COLUMNS, np.array(for_each_zone([totals], origin), object).T, strict=True))


def only(part: Columns, zones: NDArray[np.bool_]) -> Columns:
    return {name: values[zones] for name, values in part.items()}


def map_names(study: Study, maps: Sequence[SpeciesMap]) -> str:
    names = [study.names[each.path] for each in maps]
    return " + ".join(names) if len(names) <= _MOST_MAPS_NAMED else f"{names[0]} + {len(names) - 1} more"


def model_names(maps: Sequence[SpeciesMap]) -> str | None:
    """Each with the start of its checksum, since training again keeps a name. None if no map has one."""
    # A Windows path splits on either slash.
    names = dict.fromkeys(
        each.model_digest
        and f"{PureWindowsPath(each.tags.get('MODEL', 'model')).stem} ({each.model_digest[:8]})"
        for each in maps
    )
    return " + ".join(name or "unknown" for name in names) if any(names) else None


def _with_limits(name: str, amount: Amount) -> Columns:
    if np.isnan(amount.low).all():
        return {name: amount.value}
    return {name: amount.value, f"{name}_low": amount.low, f"{name}_high": amount.high}
