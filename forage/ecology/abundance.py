"""How much of each species there is in each zone: as mapped, or adjusted by checks, with its interval."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from forage.estimation.adjust import Measure
from forage.estimation.estimate import Estimate
from forage.estimation.estimator import Interval
from forage.geo.zonal import Floats
from forage.mapping.species_map import SpeciesMap
from forage.study import Study, Survey, ZoneTotals, for_each_zone
from forage.zones import Zones

MEASURES: tuple[Measure, ...] = ("area", "count")


@dataclass(frozen=True)
class Amount:
    """One quantity for each zone and species.

    Attributes
    ----------
    low, high
        The 95% interval, or NaN.
    adjusted
        Whether checks have taken the map's errors out of it.
    """

    value: Floats
    low: Floats
    high: Floats
    adjusted: NDArray[np.bool_]

    @classmethod
    def plain(cls, value: Floats) -> Self:
        unknown = np.full(value.shape, np.nan)
        return cls(value, unknown, unknown, np.zeros(value.shape, bool))

    def where(self, keep: ArrayLike, other: Self) -> Self:
        """This amount where `keep` is true, and the other elsewhere."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(np.where(keep, ours, theirs) for ours, theirs in pairs))

    def as_exact(self) -> Self:
        return replace(self, low=self.value, high=self.value)

    def minus(self, other: Self) -> Self:
        """The difference from an independent amount."""
        ours, theirs = (Interval(each.value, np.nan, each.low, each.high) for each in (self, other))
        difference = ours.minus(theirs)
        return type(self)(difference.value, difference.low, difference.high, self.adjusted & other.adjusted)

    def times(self, factor: Floats, low: Floats, high: Floats) -> Self:
        """The product with an independent, positive factor that has limits of its own.

        Limits add in quadrature on a log scale, so that no uncertainty of the factor changes a sign.
        """
        value = self.value * factor
        is_negative = self.value < 0
        nearer, farther = np.where(is_negative, (self.high, self.low), (self.low, self.high))
        with np.errstate(divide="ignore", invalid="ignore"):
            shrunk = value / np.exp(np.hypot(np.log(nearer / self.value), np.log(low / factor)))
            grown = value * np.exp(np.hypot(np.log(farther / self.value), np.log(high / factor)))
        nearer = np.where(nearer * value > 0, shrunk, nearer * factor)
        farther = np.where(value == 0, farther * high, grown)
        limits = np.where(is_negative, (farther, nearer), (nearer, farther))
        return type(self)(value, limits[0], limits[1], self.adjusted)

    def total(self) -> Self:
        """Of all the species that are known, as one column. Their errors are taken to be independent."""
        is_known = ~np.isnan(self.value)

        def add(values: Floats) -> Floats:
            sums = np.where(is_known, values, 0).sum(axis=1, keepdims=True)
            return np.where(is_known.any(axis=1, keepdims=True), sums, np.nan)

        value = add(self.value)
        below, above = (np.sqrt(add((limit - self.value) ** 2)) for limit in (self.low, self.high))
        adjusted = (self.adjusted | ~is_known).all(axis=1, keepdims=True) & ~np.isnan(value)
        return type(self)(value, value - below, value + above, adjusted)


@dataclass(frozen=True)
class Abundance:
    """A survey's best figures for each zone and species.

    Attributes
    ----------
    totals
        What the maps show there.
    unadjusted_area, unadjusted_count
        The same figures, had there been no checks.
    known, size
        (zones,) the area that the figures are of, and the whole area of each zone.
    samples
        (zones,) how many samples the figures were scaled up from. None unless they were.
    """

    totals: ZoneTotals
    area: Amount
    count: Amount
    unadjusted_area: Amount
    unadjusted_count: Amount
    known: Floats
    size: Floats
    samples: NDArray[np.int64] | None = None

    @classmethod
    def as_mapped(cls, totals: ZoneTotals) -> Self:
        area, count = Amount.plain(totals.area), Amount.plain(totals.count)
        return cls(totals, area, count, area, count, known=totals.surveyed, size=totals.size)

    @property
    def is_scaled(self) -> bool:
        return self.samples is not None

    @property
    def date(self) -> str:
        return self.totals.survey[0].date or ""

    @property
    def detected(self) -> Floats:
        """1 where the model is confident of some of what it mapped, 0 where it isn't, NaN if that is unknown.

        Where a figure is adjusted, the checks decide: its interval must lie above zero.
        """
        is_counted = ~np.isnan(self.unadjusted_count.value)
        mapped = self.unadjusted_count.where(is_counted, self.unadjusted_area).value
        by_model = np.where(mapped > 0, np.sign(self.totals.confident), mapped)
        best = self.count.where(is_counted | self.count.adjusted, self.area)
        return np.where(best.adjusted, np.sign(best.low), by_model)

    def amount(self, measure: Measure) -> Amount:
        return self.area if measure == "area" else self.count

    def unadjusted(self, measure: Measure) -> Amount:
        return self.unadjusted_area if measure == "area" else self.unadjusted_count

    def basis(self, amount: Amount) -> NDArray[np.str_]:
        """How each figure was arrived at, in a word or two."""
        if self.is_scaled:
            return np.where(amount.adjusted, "scaled and adjusted", "scaled")
        return np.where(amount.adjusted, "adjusted", "unadjusted")

    def is_doubtful(self, amount: Amount) -> NDArray[np.bool_]:
        """Where a figure rests on unfamiliar imagery, and no checks make up for it."""
        return self.totals.doubtful[:, None] & ~amount.adjusted


class Census:
    """Takes zones as they were mapped, and adjusts their figures wherever a sample of checks can."""

    def __init__(self, study: Study, estimates: Sequence[Estimate] = ()) -> None:
        self.study = study
        self.estimates = estimates

    def series(self) -> list[list[Survey]]:
        """For each site, its surveys that can be compared over time, in order of date."""
        sites: dict[str | None, list[Survey]] = defaultdict(list)
        is_one_day = len({each.date for each in self.study.maps}) == 1
        for survey in self.study.surveys(by_site=True):
            # Photos are placed only to within metres, so those of two days may only seem to share an area.
            is_placed = survey[0].grid.crs and (
                is_one_day or not any(each.grid.is_approximate for each in survey)
            )
            if survey[0].date and is_placed:
                sites[survey[0].site].append(survey)
        return list(sites.values())

    def known_area(self, survey: Survey, frame: SpeciesMap) -> shapely.Geometry:
        """Where the survey says how much is in bloom, in the pixels of `frame`."""
        return self.study.imagery_of(survey, frame)

    def abundance(self, survey: Survey, zones: Zones) -> Abundance:
        found = Abundance.as_mapped(self.study.measure(survey, zones))
        return replace(found, area=self._adjusted(found, "area"), count=self._adjusted(found, "count"))

    def _adjusted(self, found: Abundance, measure: Measure) -> Amount:
        """By the first estimate that can say, or else as mapped."""
        amount = found.amount(measure)
        for estimate in self.estimates:
            interval = estimate.adjust(self.study, found.totals, measure)
            checked = Amount(interval.value, interval.low, interval.high, ~np.isnan(interval.value))
            amount = checked.where(checked.adjusted & ~amount.adjusted, amount)
        return amount


def comparable(found: Sequence[Abundance]) -> list[Abundance]:
    """Several dates' abundances of the same zones, with nothing but bloom to set them apart.

    A figure is adjusted on every date that can be trusted, or on none, since adjusting takes out a bias that
    would otherwise pass for a change. Unadjusted figures of different models are unknown.
    """
    one_model = ~differ_in_model(found)[:, None]

    def aligned(measure: Measure) -> list[tuple[Amount, Amount]]:
        amounts = [each.amount(measure) for each in found]
        is_missing = [
            ~amount.adjusted & ~np.isnan(amount.value) & ~each.is_doubtful(amount)
            for each, amount in zip(found, amounts, strict=True)
        ]
        all_adjusted = ~np.any(is_missing, axis=0)
        unknown = Amount.plain(np.full(amounts[0].value.shape, np.nan))
        unadjusted = [each.unadjusted(measure).where(one_model, unknown) for each in found]
        return [
            (amount.where(all_adjusted & amount.adjusted, plain), plain)
            for amount, plain in zip(amounts, unadjusted, strict=True)
        ]

    return [
        replace(each, area=area[0], unadjusted_area=area[1], count=count[0], unadjusted_count=count[1])
        for each, area, count in zip(found, aligned("area"), aligned("count"), strict=True)
    ]


def differ_in_model(found: Sequence[Abundance]) -> NDArray[np.bool_]:
    """(zones,) whether the maps behind some abundances are of different models, which no sheet asked for."""

    def mixes_models(maps: Sequence[SpeciesMap]) -> bool:
        return len({each.model_digest for each in maps}) > 1 and not all(
            each.model_from_sheet for each in maps
        )

    return np.array(for_each_zone([each.totals for each in found], mixes_models))
