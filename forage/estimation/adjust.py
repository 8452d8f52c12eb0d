"""From a sample's answers to adjusted areas and counts: of its flights, and of any zones on its maps."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from typing import Literal

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import GROUND
from forage.estimation.checks import UNSURE_CODE, Answers
from forage.estimation.design import Domain
from forage.estimation.estimator import CountedSquares, Floats, Interval, StratifiedCounts, effective_counts
from forage.estimation.points import Integers, Strata, mapped_classes
from forage.estimation.squares import shares_inside
from forage.geo.grid import bounds_of
from forage.geo.zonal import tally
from forage.study import Placement, Study, ZoneTotals

Measure = Literal["area", "count"]

FEWEST_POINTS = 20
FEWEST_SQUARES = 8
_MOST_UNCHECKED = 0.05
_WHOLE = 1 - 1e-6


@dataclass(frozen=True)
class _Reach:
    """How far each check counts in each zone. Both arrays are (zones, checks)."""

    shares: Floats
    decays: Floats


class Adjuster:
    """Applies the estimators to the checks that lie in an area."""

    def __init__(self, answers: Answers) -> None:
        self.answers = answers
        self.design = design = answers.design
        self._pixel_areas = np.array([each.pixel_area_m2 or 1 for each in design.maps])
        self._stratum_pixels = np.array([each.stratum_pixels for each in design.maps])
        self.point_maps = np.array([point.map for point in design.points], np.int64)
        self.square_maps = np.array([square.map for square in design.squares], np.int64)
        self.strata = np.array([point.stratum for point in design.points], np.int64)
        self._weights = (
            np.array([point.weight for point in design.points]) * self._pixel_areas[self.point_maps]
        )
        self.position_of = cache(design.position_of)
        self._done: dict[tuple[int, Measure], tuple[ZoneTotals, Interval]] = {}

    def points_of(self, flight: Domain, recoding: Integers) -> StratifiedCounts:
        """A flight's points, with the design's classes and then other flowers recoded."""
        maps = list(flight.parts)
        sizes = self._pixel_areas[maps] @ self._stratum_pixels[maps]
        return self._stratified(np.isin(self.point_maps, maps).astype(float), sizes, recoding)

    def count_of(self, flight: Domain, species: Sequence[int]) -> Interval | None:
        """A flight's blooms of some counted species together. None if no square was counted on it."""
        mapped = sum(self.design.maps[position].blooms[each] for position in flight.parts for each in species)
        shares = np.isin(self.square_maps, list(flight.parts)).astype(float)
        squares = self._counted(shares, np.ones_like(shares), species)
        return squares.total(mapped) if len(squares.counted) else None

    def adjust(self, study: Study, totals: ZoneTotals, measure: Measure) -> Interval:
        """(zones, species) figures. NaN where a zone lies on a map that wasn't sampled, or has few checks."""
        key = id(totals), measure
        if key not in self._done:
            figures = np.full((4, len(totals.zones), len(study.species)), np.nan)
            is_sampled = np.array([self.position_of(each) is not None for each in totals.survey])
            zones = np.flatnonzero(totals.used.any(axis=1) & ~totals.used[:, ~is_sampled].any(axis=1))
            if zones.size and measure == "area" and self.design.points:
                self._fill_areas(figures, study, totals, zones)
            if zones.size and measure == "count" and self.design.squares:
                self._fill_counts(figures, study, totals, zones)
            # Holding `totals` keeps its id from being used again.
            self._done[key] = totals, Interval(*figures)
        return self._done[key][1]

    def _fill_areas(self, figures: Floats, study: Study, totals: ZoneTotals, zones: Integers) -> None:
        placements = self._placements(study, totals)
        places = np.array([(point.column, point.row) for point in self.design.points], float) + 0.5
        reach = _reach(placements, len(totals.zones), self.point_maps, places, _points_inside(places))
        sizes = np.sum([self._stratum_sizes(*placed) for placed in placements], axis=0)
        columns = [study.column_of(name) for name in self.design.classes[GROUND + 1 :]]
        other = len(study.species) + 1
        recoding = np.array([GROUND, *(other if each is None else each + 1 for each in columns), other])
        is_judged = self.answers.truths != UNSURE_CODE
        for zone in zones[reach.shares[zones] @ is_judged >= FEWEST_POINTS]:
            points = self._stratified(reach.shares[zone] * reach.decays[zone], sizes[zone], recoding)
            if points.sizes @ ~points.counts.any(axis=1) <= _MOST_UNCHECKED * points.sizes.sum():
                for column in {each for each in columns if each is not None}:
                    figures[:, zone, column] = astuple(points.area(column + 1))

    def _fill_counts(self, figures: Floats, study: Study, totals: ZoneTotals, zones: Integers) -> None:
        bounds = np.array([bounds_of(square.window) for square in self.design.squares])
        centres = (bounds[:, :2] + bounds[:, 2:]) / 2
        placements = self._placements(study, totals)
        inside = _squares_inside(shapely.box(*bounds.T))
        reach = _reach(placements, len(totals.zones), self.square_maps, centres, inside)
        columns = [study.column_of(name) for name in self.design.counted]
        for column in {each for each in columns if each is not None}:
            species = [position for position, each in enumerate(columns) if each == column]
            for zone in zones:
                squares = self._counted(reach.shares[zone], reach.decays[zone], species)
                if len(squares.counted) >= FEWEST_SQUARES:
                    figures[:, zone, column] = astuple(squares.total(totals.count[zone, column]))

    def _placements(self, study: Study, totals: ZoneTotals) -> list[tuple[int, Placement]]:
        """The zones on each sampled map, with that map's position in the design."""
        placed = (
            (self.position_of(each.species_map), each)
            for each in study.placements(totals.survey, totals.zones)
        )
        return [(position, placement) for position, placement in placed if position is not None]

    def _stratum_sizes(self, position: int, placement: Placement) -> Floats:
        """(zones, strata) areas on one map."""
        species_map, shapes, decays, left_out = placement
        if decays is None and left_out is None and _hold_whole_map(placement).all():
            pixels = np.tile(self._stratum_pixels[position], (len(shapes), 1))
        else:
            pixels = tally(Strata(species_map, self.design.classes), shapes, decays, left_out)
        return pixels * self._pixel_areas[position]

    def _stratified(self, reach: Floats, sizes: Floats, recoding: Integers) -> StratifiedCounts:
        used = (reach > 0) & (self.answers.truths != UNSURE_CODE)
        weights = (reach * self._weights)[used]
        counts, squared = effective_counts(
            self.strata[used],
            recoding[self.answers.truths[used]],
            weights / weights.max(initial=1e-300),
            shape=(len(sizes), recoding.max() + 1),
        )
        mapped_as = recoding[mapped_classes(len(sizes))]
        present = sizes > 0
        return StratifiedCounts(counts[present], sizes[present], mapped_as[present], squared[present])

    def _counted(self, shares: Floats, decays: Floats, species: Sequence[int]) -> CountedSquares:
        squares = self.design.squares
        counted = self.answers.counts[:, species].sum(axis=1)
        mapped = np.array([square.blooms for square in squares], float)[:, species].sum(axis=1)
        used = (shares > 0) & ~np.isnan(counted)
        # Unsure squares are taken to be missing at random.
        answered = used.sum() / max(np.count_nonzero(shares), 1)
        probability = np.array([square.probability for square in squares]) * answered
        return CountedSquares(counted[used], mapped[used], probability[used], shares[used], decays[used])


_Inside = Callable[[shapely.Geometry, NDArray[np.bool_]], Floats]
"""Gives the share of each of some chosen checks that lies in a shape."""


def _points_inside(places: Floats) -> _Inside:
    return lambda shape, chosen: shapely.intersects_xy(shape, places[chosen]) * 1.0


def _squares_inside(boxes: NDArray[np.object_]) -> _Inside:
    return lambda shape, chosen: shares_inside(boxes[chosen], shape)


def _reach(
    placements: Sequence[tuple[int, Placement]], zones: int, maps: Integers, centres: Floats, inside: _Inside
) -> _Reach:
    reach = _Reach(np.zeros((zones, len(maps))), np.ones((zones, len(maps))))
    for position, placement in placements:
        here = maps == position
        is_whole = _hold_whole_map(placement)
        for zone, shape in enumerate(placement.shapes):
            if placement.left_out is not None:
                reach.shares[zone, here] += inside(shape - placement.left_out, here)
            else:
                reach.shares[zone, here] += 1 if is_whole[zone] else inside(shape, here)
        if placement.decays is not None:
            places = np.vstack([centres[here].T, np.ones(here.sum())])
            reach.decays[:, here] = np.exp(-np.linalg.norm(placement.decays @ places, axis=1))
    return reach


def _hold_whole_map(placement: Placement) -> NDArray[np.bool_]:
    grid = placement.species_map.grid
    extent = shapely.box(0, 0, grid.width, grid.height)
    return shapely.area(shapely.intersection(placement.shapes, extent)) >= _WHOLE * extent.area
