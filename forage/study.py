"""A set of maps, grouped into surveys, and what each survey found in each zone."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import GROUND, Colour, class_colours, name_key
from forage.errors import ImageError
from forage.geo.crs import area_unit, extent_of, in_pixels, transferred
from forage.geo.zonal import imaged_ground, tally
from forage.mapping.species_map import SpeciesMap
from forage.tables.schemas import SpeciesTable
from forage.zones import Zones

Survey = Sequence[SpeciesMap]
"""Maps of one day that can be placed on each other. Where they overlap, the earlier in the list counts."""


@dataclass(frozen=True)
class ZoneTotals:
    """What one survey found in each of some zones. Areas are in the study's unit.

    Attributes
    ----------
    area, false_alarms
        (zones, species) the area mapped, and the area that false alarms alone would give. NaN where nothing
        was surveyed, and where a map that has part of the zone lacks the species or its false-alarm rate.
    surveyed, size
        (zones,) the area with imagery, and the whole area (NaN where nothing was surveyed).
    used
        (zones, maps) whether each of the survey's maps has part of each zone.
    """

    survey: Survey
    zones: Zones
    area: NDArray[np.float64]
    false_alarms: NDArray[np.float64]
    surveyed: NDArray[np.float64]
    size: NDArray[np.float64]
    used: NDArray[np.bool_]


class Study:
    """Maps that are summarized together. Their species are joined by name or alias, never by code."""

    def __init__(self, maps: Sequence[SpeciesMap], aliases: SpeciesTable) -> None:
        self.maps, self.aliases = _with_sites_alike(maps), aliases
        self.unit = area_unit(maps[0].grid)
        for species_map in maps:
            if area_unit(species_map.grid) != self.unit:
                raise ImageError(
                    f"Only one of {maps[0].path} and {species_map.path} has a ground size, so their areas "
                    "can't share a table. Map the other with --gsd-cm, or summarize them apart."
                )
        spellings: dict[str, str] = {}
        self.colours: dict[str, Colour] = {}
        for species_map in maps:
            for name, colour in zip(species_map.classes[1:], species_map.colours[1:], strict=True):
                spelling = spellings.setdefault(aliases.key(name), aliases.resolve(name))
                self.colours.setdefault(spelling, aliases.colours.get(spelling, colour))
        self.species = list(self.colours)
        if len(set(self.colours.values())) < len(self.species):
            self.colours = dict(
                zip(self.species, class_colours(["", *self.species], aliases.colours)[1:], strict=True)
            )
        self._columns = {key: column for column, key in enumerate(spellings)}
        self.names = _distinct_names(maps)
        self.imaged_ground = cache(imaged_ground)

    def column_of(self, name: str) -> int:
        """The position in `species` of one of a map's classes."""
        return self._columns[self.aliases.key(name)]

    def surveys(self, *, by_site: bool) -> list[Survey]:
        """Maps of one date together, in order of date. One without a date or a CRS stands alone."""
        groups: dict[object, list[SpeciesMap]] = defaultdict(list)
        for each in self.maps:
            groups[(by_site and each.site, each.date) if each.date and each.grid.crs else each.path].append(
                each
            )
        return sorted(groups.values(), key=lambda survey: survey[0].date or "")

    def ground_of(self, maps: Sequence[SpeciesMap], frame: SpeciesMap) -> shapely.Geometry:
        """Where any of `maps` has imagery, in the pixel coordinates of `frame`."""
        return shapely.union_all(
            [transferred(self.imaged_ground(each), each.grid, frame.grid) for each in maps]
        )

    def measure(self, survey: Survey, zones: Zones) -> ZoneTotals:
        count = len(zones.shapes)
        area, false_alarms = np.zeros((2, count, len(self.species)))
        surveyed, size, used = np.zeros(count), np.full(count, np.nan), np.zeros((count, len(survey)), bool)
        for position, earlier in enumerate(_earlier_overlaps(survey)):
            species_map, grid = survey[position], survey[position].grid
            shapes, pixel_area = zones.on(grid), grid.pixel_area_m2 or 1
            left_out = self.ground_of(earlier, species_map) if earlier else None
            by_class = tally(species_map, shapes, zones.decays(grid), left_out) * pixel_area
            here = used[:, position] = by_class.any(axis=1)
            imaged = by_class[here].sum(axis=1)
            area[here] += self._by_species(species_map, by_class[here, GROUND + 1 :])
            rates = [[species_map.false_alarm_rate.get(name) for name in species_map.classes[GROUND + 1 :]]]
            false_alarms[here] += imaged[:, None] * self._by_species(species_map, np.array(rates, float))
            surveyed[here] += imaged
            size[here] = shapely.area(shapes[here]) * pixel_area
        area[surveyed == 0] = false_alarms[surveyed == 0] = np.nan
        return ZoneTotals(survey, zones, area, false_alarms, surveyed, size, used)

    def _by_species(self, species_map: SpeciesMap, by_code: NDArray[np.float64]) -> NDArray[np.float64]:
        """A map's columns, put under the study's species. Those that its model lacks are NaN."""
        columns = np.array([self.column_of(name) for name in species_map.classes[GROUND + 1 :]], int)
        values = np.full((len(by_code), len(self.species)), np.nan)
        values[:, columns] = 0
        np.add.at(values.T, columns, by_code.T)
        return values


def _with_sites_alike(maps: Sequence[SpeciesMap]) -> list[SpeciesMap]:
    """Sites match as species do, and are spelled as they were first met."""
    tags: dict[str, dict[str, str]] = {}
    return [
        replace(each, tags=each.tags | tags.setdefault(name_key(each.site), {"SITE": each.site}))
        if each.site
        else each
        for each in maps
    ]


def _earlier_overlaps(survey: Survey) -> list[list[SpeciesMap]]:
    """For each map, those before it whose extents meet its own."""
    if len(survey) == 1:
        return [[]]
    extents = [in_pixels(extent_of(each.grid), each.grid.crs, survey[0].grid) for each in survey]
    tree, overlaps = shapely.STRtree(extents), []
    for position, extent in enumerate(extents):
        near = [survey[other] for other in sorted(tree.query(extent)) if other < position]
        overlaps.append([other for other in near if _meet(other, survey[position])])
    return overlaps


def _meet(first: SpeciesMap, second: SpeciesMap) -> bool:
    one, other = (shapely.box(0, 0, each.grid.width, each.grid.height) for each in (first, second))
    return transferred(one, first.grid, second.grid).intersects(other)


def _distinct_names(maps: Sequence[SpeciesMap]) -> dict[Path, str]:
    """Each map's name, with its folders where another map has the same."""
    uses = Counter(each.name for each in maps)
    shared = os.path.commonpath([each.path.resolve().parent for each in maps])
    return {
        each.path: (each.path.resolve().parent.relative_to(shared) / each.name).as_posix()
        if uses[each.name] > 1
        else each.name
        for each in maps
    }
