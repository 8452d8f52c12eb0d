"""Drawing a sample, or adding to one, and the plan of what its checks will buy."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from forage.classes import GROUND, ClassList, name_key
from forage.errors import ImageError, OutputError, UsageError
from forage.estimation import points as pointwise
from forage.estimation.design import (
    Design,
    Domain,
    Kind,
    Point,
    SampledMap,
    content_of,
    flights_of,
    zone_domains,
)
from forage.estimation.estimator import Floats, effective_counts
from forage.estimation.points import (
    FIRST_SPECIES,
    MAX_POINTS,
    PixelFrame,
    Strata,
    median_margins,
    stratum_names,
)
from forage.estimation.squares import MAX_SQUARES, SquareFrame, choose_side_px, usual_squares
from forage.mapping.species_map import SpeciesMap
from forage.outputs import absolute, path_from
from forage.study import Study
from forage.zones import Zones

_PLANNED_MULTIPLES = (1, 2, 4)


def empty_design(study: Study, seed: int) -> Design:
    """The classes of a new sample. A species is counted only if every map counts it."""
    everywhere = set.intersection(*({name_key(name) for name in each.counted} for each in study.maps))
    counted = tuple(name for name in study.species if name_key(name) in everywhere)
    pixels = [each.grid.width * each.grid.height for each in study.maps]
    flights = flights_of(dict(enumerate(study.maps)), study.names)
    flight_px = min(sum(pixels[position] for position in flight.parts) for flight in flights)
    return Design(
        seed=seed,
        classes=study.classes.names,
        colours=(study.maps[0].colours[GROUND], *study.colours.values()),
        counted=counted,
        square_px=choose_side_px(study.maps, flight_px) if counted else None,
    )


class Draw:
    """A design with the maps and domains that are wanted now, to which checks can be added.

    Attributes
    ----------
    maps
        In the design's order: those sampled earlier, then new ones.
    """

    def __init__(self, design: Design, study: Study, zones: dict[Kind, Zones], folder: Path) -> None:
        self.maps = _in_order(design, study.maps, folder)
        domains = _domains(design, self.maps, study, zones)

        strata = [Strata(each, design.classes) for each in self.maps]
        self._pixels = PixelFrame(strata, domains)
        if not self._pixels.sizes.any():
            raise ImageError(f"{self.maps[0].path} has no mapped pixel to check. Give a map with imagery.")
        domains = self._pixels.keep_imaged(domains)
        self._squares = None
        if design.square_px:
            self._squares = SquareFrame(self.maps, domains, design.counted, design.square_px)

        self._earlier_domains = len(design.domains)
        records = [self._record(position, each, folder) for position, each in enumerate(strata)]
        self.design = design.model_copy(update={"maps": tuple(records), "domains": tuple(domains)})

    def add_points(self, total: int | None, margin: float) -> None:
        """Bring the points up to `total`. By default, cover has them unless every species is counted."""
        design = self.design
        sizes = self._pixels.sizes
        if total is None and design.points:
            total = max(min(self._in_proportion(len(design.points)), MAX_POINTS), self._fewest_points())
        elif total is None:
            is_all_counted = len(design.counted) == len(design.classes) - 1
            is_wanted = not self._earlier_domains and not is_all_counted
            total = pointwise.usual_points(sizes, margin) if is_wanted else 0
        if total == 0 and not design.points and self._squares:
            return
        added = pointwise.allocate(sizes, total, self._drawn)
        drawn = self._drawn + added
        rng = np.random.default_rng([design.seed, len(design.points), MAX_POINTS])
        points = [*design.points, *self._pixels.draw(added, rng)]
        weights = pointwise.weights_of(_strata_of(points), self._pixels.holds(points), drawn, sizes)
        update = {
            "points": _updated(points, "weight", weights.tolist()),
            "domains": _updated(design.domains, "points", list(map(tuple, drawn.tolist()))),
        }
        self.design = design.model_copy(update=update)

    def add_squares(self, total: int | None) -> None:
        """Bring the squares up to `total`."""
        design = self.design
        if self._squares is None:
            if total:
                raise UsageError(
                    "--squares is for counted species, but no species is counted in every map. Leave it out, "
                    "or map with a model from `forage train --count`."
                )
            return
        if total is None and design.squares:
            total = max(min(self._in_proportion(len(design.squares)), MAX_SQUARES), self._squares.fewest)
        elif total is None:
            total = 0 if self._earlier_domains else usual_squares(design.domains)
        if total == 0 and design.points and not design.squares:
            return
        squares = self._squares.draw(total, design.squares, design.seed)
        self.design = design.model_copy(update={"squares": tuple(squares)})

    def strata(self, margin: float, unit: str) -> pd.DataFrame:
        """Each stratum's area and points; for a species, also the plan for the median flight."""
        design = self.design
        pixel_areas = np.array([each.pixel_area_m2 or 1 for each in design.maps])
        table = pd.DataFrame({"stratum": stratum_names(design.classes)})
        table[f"area_{unit}"] = pixel_areas @ self._pixels.map_sizes
        table["points"] = self._drawn.sum(axis=0)
        margins, needed = np.full((2, len(table)), np.nan)
        if design.points:
            flights = self._of_kind("flight")
            sizes = self._pixels.sizes[flights]
            shares = self._effective_points()[flights] / len(design.points)
            margins[FIRST_SPECIES:] = median_margins(self._point_margins(len(design.points))[flights])
            needed[FIRST_SPECIES:] = pointwise.points_needed(sizes, shares, margin)
        table["expected_margin_percent"] = 100 * margins
        table["points_needed"] = pd.array(np.where(np.isinf(needed), np.nan, needed), "Int64")
        return table

    def plan(self) -> pd.DataFrame:
        """The margin to expect on each kind of figure, from the checks drawn and from more."""
        design = self.design
        rows = []
        if design.points:
            for total in _larger(len(design.points), MAX_POINTS):
                rows += self._plan_rows("points", total, design.classes[1:], self._point_margins(total))
        if design.squares and self._squares:
            for total in _larger(len(design.squares), min(MAX_SQUARES, len(self._squares.blooms))):
                rows += self._plan_rows(
                    "squares", total, design.counted, self._squares.planned_margins(total)
                )
        return pd.DataFrame(rows, columns=["kind", "checks", "figure", "species", "margin_percent"])

    def _plan_rows(
        self, kind: str, total: int, species: Sequence[str], margins: Floats
    ) -> list[tuple[Any, ...]]:
        kinds = dict.fromkeys(domain.kind for domain in self.design.domains)
        figures: dict[str, Floats] = {each: median_margins(margins[self._of_kind(each)]) for each in kinds}
        if len({each.date for each in self.design.maps} - {None}) > 1:
            figures["change between flights"] = np.sqrt(2) * figures["flight"]
        return [
            (kind, total, figure, name, 100 * margin)
            for figure, by_species in figures.items()
            for name, margin in zip(species, by_species, strict=True)
            if not np.isnan(margin)
        ]

    def _point_margins(self, total: int) -> Floats:
        points = self._effective_points() * total / len(self.design.points)
        return np.array(list(map(pointwise.planned_margins, self._pixels.sizes, points)))

    def _effective_points(self) -> Floats:
        """(domains, strata) what the points in each are worth, whichever domain they were drawn for."""
        points = self.design.points
        strata = _strata_of(points)
        weights = np.array([point.weight for point in points])
        one_class = np.zeros_like(strata)
        shape = self._pixels.sizes.shape[1], 1
        counts = [
            effective_counts(strata[held], one_class[held], weights[held], shape)[0][:, 0]
            for held in self._pixels.holds(points)
        ]
        return np.array(counts)

    @property
    def _drawn(self) -> pointwise.Integers:
        none = (0,) * self._pixels.sizes.shape[1]
        return np.array([domain.points or none for domain in self.design.domains])

    def _fewest_points(self) -> int:
        return int(np.maximum(pointwise.fewest_points(self._pixels.sizes), self._drawn).sum())

    def _of_kind(self, kind: Kind) -> list[int]:
        return [index for index, domain in enumerate(self.design.domains) if domain.kind == kind]

    def _in_proportion(self, checks: int) -> int:
        """The total that gives new domains as many checks as the earlier ones have."""
        return round(checks * len(self.design.domains) / self._earlier_domains)

    def _record(self, position: int, strata: Strata, folder: Path) -> SampledMap:
        species_map = strata.map
        return SampledMap(
            name=species_map.name,
            content=content_of(species_map),
            path=path_from(folder, absolute(species_map.path)) or str(absolute(species_map.path)),
            site=species_map.site,
            date=species_map.date,
            pixel_area_m2=species_map.grid.pixel_area_m2,
            stratum_pixels=self._pixels.map_sizes[position].tolist(),
            has_probability=strata.probability is not None,
            blooms=self._squares.blooms_on(position).tolist() if self._squares else (),
        )


def _in_order(design: Design, maps: Sequence[SpeciesMap], folder: Path) -> list[SpeciesMap]:
    """The design's maps, then the new ones. Raise unless checks from all of them can be added to it."""
    remedy = "Choose another folder with -o, or pass --overwrite, which sets the earlier answers aside."
    found: dict[int | None, SpeciesMap] = {}
    dates = {sampled.date for sampled in design.maps}
    names = {sampled.name for sampled in design.maps}
    for each in sorted(maps, key=lambda each: (each.date not in dates, each.name not in names)):
        found.setdefault(design.position_of(each), each)
    for position, sampled in enumerate(design.maps):
        if position not in found:
            raise OutputError(
                f"{folder} holds a sample of {sampled.name}, which isn't among these maps or has been made "
                f"again since. {remedy}"
            )
        sampled.check_layers(found[position], design.counted)
    classes = ClassList(design.classes)
    for species_map in maps:
        counted = set(map(name_key, species_map.counted))
        strangers = [name for name in species_map.classes[GROUND + 1 :] if name not in classes]
        strangers += [name for name in design.counted if name_key(name) not in counted]
        if strangers:
            raise OutputError(
                f"{folder} holds a sample of maps that differ from {species_map.path} in whether they have "
                f"or count {strangers[0]}. {remedy}"
            )
    earlier = [found[position] for position in range(len(design.maps))]
    return list(dict.fromkeys([*earlier, *maps]))


def _domains(
    design: Design, maps: Sequence[SpeciesMap], study: Study, zones: dict[Kind, Zones]
) -> list[Domain]:
    """The design's, then each new one that is not the same area as another."""
    new_maps = dict(list(enumerate(maps))[len(design.maps) :])
    new_flights = flights_of(new_maps, study.names)
    domains = [*design.domains, *new_flights]
    for kind, its_zones in zones.items():
        for domain in zone_domains(kind, its_zones, maps, [*design.flights, *new_flights]):
            if all(domain.parts != other.parts for other in domains):
                domains.append(domain)
    return domains


def _strata_of(points: Sequence[Point]) -> pointwise.Integers:
    return np.array([point.stratum for point in points], np.int64)


def _updated(records: Sequence[Any], field: str, values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each.model_copy(update={field: value}) for each, value in zip(records, values, strict=True))


def _larger(total: int, most: int) -> list[int]:
    return sorted({min(multiple * total, most) for multiple in _PLANNED_MULTIPLES})
