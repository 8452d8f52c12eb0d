"""A set of maps, grouped into surveys, and what each survey shows in each zone."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from forage.classes import GROUND, ClassList, Colour, class_colours, name_key
from forage.errors import ImageError
from forage.geo.crs import Shapes, area_unit, extent_of, in_pixels, transferred
from forage.geo.zonal import Floats, imagery_outline, tally
from forage.mapping.species_map import SpeciesMap
from forage.tables.schemas import SpeciesTable
from forage.zones import Zones

Survey = Sequence[SpeciesMap]
"""Maps of one day that can be placed on each other. Where they overlap, the earlier in the list counts."""

_SPECIES = slice(GROUND + 1, None)


class Placement(NamedTuple):
    """Zones in the pixels of one of a survey's maps, as `geo.zonal.tally` takes them.

    Attributes
    ----------
    left_out
        Where the survey's earlier maps have imagery.
    """

    species_map: SpeciesMap
    shapes: Shapes
    decays: Floats | None
    left_out: shapely.Geometry | None


@dataclass(frozen=True)
class ZoneTotals:
    """What one survey's maps show in each of some zones. Areas are in the study's unit.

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
    area: Floats
    false_alarms: Floats
    surveyed: Floats
    size: Floats
    used: NDArray[np.bool_]


class Study:
    """Maps that are summarized together. Their species are joined by name or alias, never by code.

    Attributes
    ----------
    unit
        Of every area: ``"m2"``, or ``"px"`` for maps without a pixel size.
    species
        In the order of the columns of `ZoneTotals`.
    names
        What each map is called in tables, by its path.
    """

    def __init__(self, maps: Sequence[SpeciesMap], aliases: SpeciesTable) -> None:
        self.maps = _with_sites_alike(maps)
        self.aliases = aliases
        self.unit = _common_unit(maps)
        self.names = _distinct_names(maps)
        names = (aliases.resolve(name) for each in maps for name in each.classes[_SPECIES])
        self.classes = ClassList(names, aliases.resolve)
        self.species = list(self.classes.species)
        self.colours = self._colours()
        self._outline = cache(imagery_outline)

    def column_of(self, name: str) -> int | None:
        """The position in `species` of a name or alias. None if it is no mapped species."""
        is_species = name in self.classes and self.classes.code(name) != GROUND
        return self.classes.code(name) - 1 if is_species else None

    def surveys(self, *, by_site: bool) -> list[Survey]:
        """Maps of one date together, in order of date. One without a date or a CRS stands alone."""
        groups: dict[object, list[SpeciesMap]] = defaultdict(list)
        for each in self.maps:
            if each.date and each.grid.crs:
                groups[each.site if by_site else None, each.date].append(each)
            else:
                groups[each.path].append(each)
        return sorted(groups.values(), key=lambda survey: survey[0].date or "")

    def imagery_of(self, maps: Sequence[SpeciesMap], frame: SpeciesMap) -> shapely.Geometry:
        """Where any of `maps` has imagery, in the pixel coordinates of `frame`."""
        return shapely.union_all([transferred(self._outline(each), each.grid, frame.grid) for each in maps])

    def placements(self, survey: Survey, zones: Zones) -> Iterator[Placement]:
        """The zones on each of a survey's maps in turn, so that no place is counted twice."""
        for species_map, earlier in zip(survey, _earlier_overlaps(survey), strict=True):
            left_out = self.imagery_of(earlier, species_map) if earlier else None
            yield Placement(species_map, zones.on(species_map.grid), zones.decays(species_map.grid), left_out)

    def measure(self, survey: Survey, zones: Zones) -> ZoneTotals:
        """Add up a survey's maps in each zone."""
        area, false_alarms = np.zeros((2, len(zones), len(self.species)))
        surveyed = np.zeros(len(zones))
        size = np.full(len(zones), np.nan)
        used = np.zeros((len(zones), len(survey)), bool)
        for position, placement in enumerate(self.placements(survey, zones)):
            species_map = placement.species_map
            pixel_area = species_map.grid.pixel_area_m2 or 1
            by_class = tally(*placement) * pixel_area
            here = used[:, position] = by_class.any(axis=1)
            imaged = by_class[here].sum(axis=1)
            rates = [[species_map.false_alarm_rate.get(name) for name in species_map.classes[_SPECIES]]]
            area[here] += self._by_species(species_map, by_class[here, _SPECIES])
            false_alarms[here] += imaged[:, None] * self._by_species(species_map, np.array(rates, float))
            surveyed[here] += imaged
            size[here] = shapely.area(placement.shapes[here]) * pixel_area
        area[surveyed == 0] = false_alarms[surveyed == 0] = np.nan
        return ZoneTotals(survey, zones, area, false_alarms, surveyed, size, used)

    def _by_species(self, species_map: SpeciesMap, by_code: Floats) -> Floats:
        """A map's columns, put under the study's species. Those that its model lacks are NaN."""
        codes = [self.classes.code(name) for name in species_map.classes[_SPECIES]]
        values = np.full((len(by_code), len(self.classes.names)), np.nan)
        values[:, codes] = 0
        np.add.at(values.T, codes, by_code.T)
        return values[:, _SPECIES]

    def _colours(self) -> dict[str, Colour]:
        """The species table's, or else the maps' own, unless two species would then share one."""
        chosen = self.aliases.colours
        first: dict[str, Colour] = {}
        for each in self.maps:
            for name, colour in zip(each.classes, each.colours, strict=True):
                first.setdefault(self.classes.spelling(name), colour)
        colours = [chosen.get(name) or first[name] for name in self.species]
        if len(set(colours)) < len(colours):
            colours = list(class_colours(self.classes.names, chosen)[_SPECIES])
        return dict(zip(self.species, colours, strict=True))


def _common_unit(maps: Sequence[SpeciesMap]) -> str:
    unit = area_unit(maps[0].grid)
    for species_map in maps:
        if area_unit(species_map.grid) != unit:
            raise ImageError(
                f"Only one of {maps[0].path} and {species_map.path} has a pixel size, so their areas "
                "can't share a table. Map the other with --gsd-cm, or summarize them apart."
            )
    return unit


def _with_sites_alike(maps: Sequence[SpeciesMap]) -> list[SpeciesMap]:
    """Sites match as species do, and are spelled as they were first met."""
    spellings: dict[str, str] = {}
    return [
        replace(each, tags=each.tags | {"SITE": spellings.setdefault(name_key(each.site), each.site)})
        if each.site
        else each
        for each in maps
    ]


def _earlier_overlaps(survey: Survey) -> list[list[SpeciesMap]]:
    """For each map, those before it whose extents meet its own."""
    if len(survey) == 1:
        return [[]]
    extents = [in_pixels(extent_of(each.grid), each.grid.crs, survey[0].grid) for each in survey]
    tree = shapely.STRtree(extents)
    overlaps = []
    for position, extent in enumerate(extents):
        near = [survey[other] for other in sorted(tree.query(extent)) if other < position]
        overlaps.append([other for other in near if _meet(other, survey[position])])
    return overlaps


def _meet(first: SpeciesMap, second: SpeciesMap) -> bool:
    """Judged on one of the two, since the survey's first map may be far off, in another CRS."""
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
