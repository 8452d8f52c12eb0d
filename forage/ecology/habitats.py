"""Scaling scattered samples up to habitats, and from habitats to any zone, such as a hive's range.

A habitat's density is a ratio estimate: all that was found in it, over all of it that was seen. A zone holds
what was seen there, and each habitat's density over the rest.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from rasterio import Affine
from scipy.special import gammainc, gammaincinv, ndtri, stdtrit

from forage.ecology.abundance import MEASURES, Abundance, Amount, Census
from forage.errors import ImageError, SheetError
from forage.estimation.adjust import Measure
from forage.estimation.estimate import Estimate
from forage.geo.crs import Shapes, transformed
from forage.geo.grid import Grid
from forage.geo.zonal import Floats, edges_of
from forage.mapping.species_map import SpeciesMap
from forage.progress import progress
from forage.study import Study, Survey, ZoneTotals, for_each_zone
from forage.zones import Zones

log = logging.getLogger(__name__)

_FEW_SAMPLES = 5
_TAIL = 0.025
# Of a zone's area. Rounding leaves such slivers between a map and the habitat that it covers.
_NEGLIGIBLE = 1e-6
# In decay lengths: the longest edge along which a weight is taken as even.
_STEP = 0.02


@dataclass(frozen=True)
class HabitatSample:
    """What was seen of one habitat on one day. A sample that spans two polygons is observed once in each.

    Attributes
    ----------
    amount
        (observations, species) the area or the count that was mapped.
    area, polygon
        (observations,) the area that was seen, and which of the habitat's polygons it is in.
    sample_count
        How many separate places that is.
    """

    amount: Floats
    area: Floats
    polygon: NDArray[np.intp]
    sample_count: int

    def scaled_to(self, rest: Floats, least: Floats) -> Amount:
        """(zones, species) what the (zones, polygons) unseen areas hold.

        The interval is a gamma one (Fay and Feuer 1997), as bloom is patchy and its totals are skewed. Where
        nothing was found, it allows for finds of the `least` amount of each species having been missed.
        """
        whole = rest.sum(axis=1, keepdims=True)
        value = whole * self.amount.sum(axis=0) / self.area.sum()
        if self.sample_count < 2:
            return Amount.plain(value)
        variance, freedom = self._variance(rest)
        variance *= (stdtrit(freedom, 1 - _TAIL) / ndtri(1 - _TAIL)) ** 2
        # The total is treated as a Poisson number of clumps of equal size.
        clump = np.divide(variance, value, out=whole * least / self.area.sum(), where=value > 0)
        clumps = np.divide(value, clump, out=np.zeros_like(value), where=clump > 0)
        low = np.where(clumps > 0, clump * gammaincinv(clumps, _TAIL), value)
        high = np.where(clump == 0, value, clump * gammaincinv(clumps + 1, 1 - _TAIL))
        return replace(Amount.plain(value), low=low, high=high)

    def _variance(self, rest: Floats) -> tuple[Floats, Floats]:
        """Of each zone's total, and its degrees of freedom, from a one-way random-effects model.

        Polygons of one habitat differ, and a hive's may not be those that were sampled.
        """
        seen = self.area.sum()
        polygons, index = np.unique(self.polygon, return_inverse=True)
        polygon_area = np.bincount(index, self.area)
        polygon_density = pd.DataFrame(self.amount).groupby(index).sum().to_numpy() / polygon_area[:, None]
        residuals = self.amount - polygon_density[index] * self.area[:, None]
        within_freedom = len(self.area) - len(polygons)
        within = (residuals**2 / self.area[:, None]).sum(axis=0) / max(within_freedom, 1)
        density_variance = (residuals**2).sum(axis=0) / seen**2 * len(self.area) / max(within_freedom, 1)
        if len(polygons) > 1:
            between_freedom = len(polygons) - 1
            squares = polygon_area @ (polygon_density - self.amount.sum(axis=0) / seen) ** 2
            excess = squares - between_freedom * within
            # Noisy samples can't show that polygons are alike. The floor is a quarter of a standard error.
            floor = within * np.sqrt(2 * between_freedom) / 4
            between = np.maximum(excess, floor) / (seen - polygon_area @ polygon_area / seen)
        else:
            # With one polygon sampled, others are taken to differ from it as much as its samples do.
            between = within / self.area.mean()
            between_freedom = within_freedom

        whole = rest.sum(axis=1)
        sampled_share = np.bincount(self.polygon, self.area, rest.shape[1]) / seen
        of_polygons = np.outer(((rest - np.outer(whole, sampled_share)) ** 2).sum(axis=1), between)
        of_samples = np.outer(whole * (whole + seen), density_variance)
        variance = of_polygons + of_samples
        # Satterthwaite's approximation.
        spread = of_polygons**2 / max(between_freedom, 1) + of_samples**2 / max(within_freedom, 1)
        freedom = np.divide(variance**2, spread, out=np.ones_like(variance), where=spread > 0)
        return variance, freedom.clip(1, self.sample_count - 1)


class Upscaling(Census):
    """Takes each day's maps for a random sample of the habitats that they lie in."""

    def __init__(self, study: Study, estimates: Sequence[Estimate], polygons: Zones, source: str) -> None:
        super().__init__(study, estimates)
        for each in study.maps:
            if not (each.date and each.grid.crs):
                raise ImageError(
                    f"{each.path} has no {'CRS' if each.date else 'date'}, which --habitats needs to pool "
                    "samples. Map georeferenced pictures, with a --date if they have none."
                )
        self.polygons = polygons
        self.habitats = polygons.grouped("habitat")
        self.names = list(self.habitats.labels["habitat"])
        # (habitats, polygons)
        self._members = np.array([polygons.labels["habitat"] == name for name in self.names])
        self._by_habitat: dict[str | None, ZoneTotals] = {}
        self._by_sample: dict[str | None, list[ZoneTotals]] = defaultdict(list)
        self._unseen: dict[str | None, Shapes] = {}
        with progress("Adding up samples", len(study.maps)) as advance:
            for survey in study.surveys(by_site=False):
                frame = survey[0]
                for sample in study.samples(survey):
                    self._by_sample[frame.date].append(study.measure(sample, polygons))
                    advance(len(sample))
                self._by_habitat[frame.date] = study.measure(survey, self.habitats)
                in_pixels = shapely.make_valid(polygons.on(frame.grid))
                self._unseen[frame.date] = shapely.difference(in_pixels, study.imagery_of(survey, frame))
        self._check_samples(source)

    def sample_counts(self) -> dict[str | None, NDArray[np.int64]]:
        """By date, how many samples each habitat has."""
        return {date: self._touches(date).sum(axis=0) for date in self._by_sample}

    def series(self) -> list[list[Survey]]:
        surveys = self.study.surveys(by_site=False)
        return [surveys] if len(surveys) > 1 else []

    def known_area(self, survey: Survey, frame: SpeciesMap) -> shapely.Geometry:
        is_sampled = self._touches(survey[0].date).any(axis=0)
        return shapely.union_all(shapely.make_valid(self.habitats.on(frame.grid)[is_sampled]))

    def abundance(self, survey: Survey, zones: Zones) -> Abundance:
        date = survey[0].date
        seen = self.study.measure(survey, zones)
        rest, size = _overlaps(zones, self._unseen[date], survey[0].grid)
        is_sampled = self._touches(date).any(axis=0) @ self._members
        rest *= is_sampled & (rest > _NEGLIGIBLE * size[:, None])
        rest_by_habitat = rest @ self._members.T
        known = seen.surveyed + rest.sum(axis=1)

        area, count = (self._scale_up(seen, rest, measure) for measure in MEASURES)
        checked_area, checked_count = self._corrected(survey, area, count)
        # No more can be in bloom than there is.
        area, checked_area = (
            replace(each, high=np.minimum(each.high, known[:, None])) for each in (area, checked_area)
        )
        totals = _resting_on(seen, self._by_habitat[date], rest_by_habitat)
        sample_of = {
            each.path: number for number, sample in enumerate(self._by_sample[date]) for each in sample.survey
        }
        samples = for_each_zone([totals], lambda maps: len({sample_of[each.path] for each in maps}))
        return Abundance(totals, checked_area, checked_count, area, count, known, size, np.array(samples))

    def _touches(self, date: str | None) -> NDArray[np.bool_]:
        """(samples, habitats) whether each sample has part of each habitat."""
        return np.array([sample.surveyed > 0 for sample in self._by_sample[date]]) @ self._members.T

    def _scale_up(self, seen: ZoneTotals, rest: Floats, measure: Measure) -> Amount:
        date = seen.survey[0].date
        amounts = np.array([getattr(sample, measure) for sample in self._by_sample[date]])
        areas = np.array([sample.surveyed for sample in self._by_sample[date]])
        smallest_find = np.fmin.reduce(np.where(amounts > 0, amounts, np.nan), axis=(0, 1))
        least = np.ones_like(smallest_find) if measure == "count" else smallest_find

        value = np.where(seen.surveyed[:, None] > 0, getattr(seen, measure), 0)
        below, above = np.zeros((2, *value.shape))
        for members in self._members:
            zones = rest[:, members].any(axis=1)
            if not zones.any():
                continue
            sample, polygon = observed = np.nonzero(areas[:, members])
            habitat = HabitatSample(
                amounts[:, members][observed], areas[:, members][observed], polygon, len(set(sample))
            )
            part = habitat.scaled_to(rest[zones][:, members], least)
            value[zones] += part.value
            below[zones] = np.hypot(below[zones], part.value - part.low)
            above[zones] = np.hypot(above[zones], part.high - part.value)
        value[(seen.surveyed == 0) & ~rest.any(axis=1)] = np.nan
        return replace(Amount.plain(value), low=value - below, high=value + above)

    def _corrected(self, survey: Survey, *amounts: Amount) -> list[Amount]:
        """Areas and counts, times the share by which checks find the whole survey's maps to be out."""
        if not self.estimates:
            return list(amounts)
        everywhere = Zones.single(shapely.union_all(self.polygons.shapes), self.polygons.crs)
        found = super().abundance(survey, everywhere)
        adjusted = []
        for measure, amount in zip(MEASURES, amounts, strict=True):
            checked, mapped = found.amount(measure), found.unadjusted(measure).value
            is_known = checked.adjusted & (checked.value > 0) & (mapped > 0)
            factors = np.array([checked.value, checked.low, checked.high]) / np.where(
                is_known, mapped, np.nan
            )
            product = replace(amount.times(*factors), adjusted=~np.isnan(amount.value))
            adjusted.append(product.where(is_known, amount))
        return adjusted

    def _check_samples(self, source: str) -> None:
        counts = self.sample_counts()
        if not np.any(list(counts.values())):
            raise SheetError(f"{source}: no map lies in any habitat. Check that the layer has the right CRS.")
        for date, by_habitat in counts.items():
            named = list(zip(self.names, by_habitat.tolist(), strict=True))
            if missed := [name for name, count in named if not count]:
                log.warning(
                    "No sample of %s is in %s, so the bloom there is unknown.", date, ", ".join(missed)
                )
            if few := [f"{name} ({count})" for name, count in named if 0 < count < _FEW_SAMPLES]:
                log.warning(
                    "On %s there are few separate samples in %s. One gives no interval, and under %d a rough "
                    "one. To pool the photos of several days, map them with one --date.",
                    date,
                    ", ".join(few),
                    _FEW_SAMPLES,
                )


def _resting_on(seen: ZoneTotals, habitats: ZoneTotals, rest: Floats) -> ZoneTotals:
    """Zones' own totals, with the maps and doubts of the habitats that fill the (zones, habitats) `rest`."""
    fills = rest > 0

    def spread(own: Floats, of_habitats: Floats, weights: Floats) -> Floats:
        filled = np.where(fills[..., None], weights[..., None] * of_habitats, 0).sum(axis=1)
        return np.where(seen.surveyed[:, None] > 0, own, 0) + filled

    known = seen.surveyed + rest.sum(axis=1)
    unfamiliar = spread(
        (seen.unfamiliar_share * seen.surveyed)[:, None], habitats.unfamiliar_share[:, None], rest
    )
    return replace(
        seen,
        confident=spread(seen.confident, habitats.confident, fills.astype(float)),
        unfamiliar_share=unfamiliar[:, 0] / np.where(known > 0, known, np.nan),
        doubtful=seen.doubtful | (fills @ habitats.doubtful),
        used=seen.used | (fills @ habitats.used),
    )


def _overlaps(zones: Zones, polygons: Shapes, grid: Grid) -> tuple[Floats, Floats]:
    """(zones, polygons) the m² that each zone shares with polygons in pixels, and (zones,) its own m².

    Both are weighted by distance, if the zones are.
    """
    shapes = shapely.make_valid(zones.on(grid))
    decays = zones.decays(grid)
    zone, polygon = shapely.STRtree(polygons).query(shapes, "intersects")
    parts = np.concatenate([shapely.intersection(shapes[zone], polygons[polygon]), shapes])
    if decays is None:
        pixels = shapely.area(parts)
    else:
        pixels = np.array(list(map(_weighted_area, parts, np.concatenate([decays[zone], decays]))))
    shared_m2, size_m2 = np.split(pixels * (grid.pixel_area_m2 or 1), [len(zone)])
    overlaps = np.zeros((len(shapes), len(polygons)))
    overlaps[zone, polygon] = shared_m2
    return overlaps, size_m2


def _weighted_area(shape: shapely.Geometry, decay: Floats) -> float:
    """The integral of exp(-distance) over a shape, taken along its outline by Green's theorem."""
    to_decay_lengths = Affine(*decay.ravel())
    outline = shapely.orient_polygons(shapely.segmentize(transformed(shape, to_decay_lengths), _STEP))
    x0, y0, x1, y1 = edges_of(np.array([outline]))[0].T
    distance = np.hypot((x0 + x1) / 2, (y0 + y1) / 2).clip(min=1e-9)
    integral = ((x0 * y1 - x1 * y0) * gammainc(2, distance) / distance**2).sum()
    return max(0.0, float(integral / abs(to_decay_lengths.determinant)))
