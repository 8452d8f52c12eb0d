"""A set of maps, grouped into surveys, and what each survey shows in each zone."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import compress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.sparse import lil_array
from scipy.sparse.csgraph import connected_components

from forage.classes import GROUND, NO_DATA, ClassList, Colour, class_colours, name_key
from forage.errors import ImageError
from forage.geo.crs import Shapes, area_unit, extent_of, in_pixels, transferred, transformed
from forage.geo.grid import Grid, bounds_of
from forage.geo.zonal import Floats, imagery_outline, tally, tally_points
from forage.mapping.species_map import UNFAMILIAR_WARNING_SHARE, Layer, SpeciesMap
from forage.models.base import is_unfamiliar
from forage.tables.schemas import SpeciesTable
from forage.zones import Zones

log = logging.getLogger(__name__)

Survey = Sequence[SpeciesMap]
"""Maps of one day that can be placed on each other. Where they overlap, the earlier in the list counts."""

CONFIDENT = 0.5
"""The probability from which a cell or a bloom is more likely than not to be its species."""

_SPECIES = slice(GROUND + 1, None)
_BLOOM_BLOCK_PX = 8192
_SAME_EXTENT = 0.9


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
    count
        (zones, species) the blooms. NaN in the same places, and where a map doesn't count the species.
    confident
        (zones, species) the blooms of a counted species, and otherwise the area of the cells, whose
        probability is at least `CONFIDENT`. NaN where a map has no probabilities.
    surveyed, size
        (zones,) the area with imagery, and the whole area (NaN where nothing was surveyed).
    unfamiliar_share
        (zones,) how much of that imagery is unlike the training data. NaN if a map doesn't say.
    doubtful
        (zones,) whether too much is unfamiliar, of the zone or of the flights that it lies in.
    used
        (zones, maps) whether each of the survey's maps has part of each zone.
    """

    survey: Survey
    zones: Zones
    area: Floats
    false_alarms: Floats
    count: Floats
    confident: Floats
    surveyed: Floats
    size: Floats
    unfamiliar_share: Floats
    doubtful: NDArray[np.bool_]
    used: NDArray[np.bool_]

    def maps_in(self, zone: int) -> list[SpeciesMap]:
        """The maps that a zone's figures come from."""
        return list(compress(self.survey, self.used[zone]))


@dataclass(frozen=True)
class _ClassedLayer:
    """One of a map's layers, read as class codes."""

    layer: Layer
    classes: Sequence[str]
    classify: Callable[[NDArray[np.float32]], NDArray[np.integer] | NDArray[np.bool_]]

    @property
    def name(self) -> str:
        return self.layer.path.name

    @property
    def grid(self) -> Grid:
        return self.layer.grid

    def read(self, window: Window) -> NDArray[np.uint8]:
        bands = self.layer.read(window)
        return np.where(np.isnan(bands[0]), NO_DATA, self.classify(bands)).astype(np.uint8)

    def tally(self, placement: Placement) -> Floats:
        """(zones, classes) as `geo.zonal.tally` gives for the map itself, in the map's pixels."""
        to_cells = ~self.grid.transform @ placement.species_map.grid.transform
        shapes = transformed(placement.shapes, to_cells)
        decays = None if placement.decays is None else placement.decays @ np.reshape(~to_cells, (3, 3))
        cells = tally(self, shapes, decays, transformed(placement.left_out, to_cells))
        return cells / abs(to_cells.determinant)


class Study:
    """Maps that are summarized together. Their species are joined by name or alias, never by code.

    Attributes
    ----------
    unit
        Of every area: ``"m2"``, or ``"px"`` for maps without a pixel size.
    species
        In the order of the columns of `ZoneTotals`.
    counted
        For each species, whether any map counts its blooms.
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
        counted = {self.column_of(name) for each in maps for name in each.counted}
        self.counted = np.array([column in counted for column in range(len(self.species))])
        self.colours = self._colours()
        self._outline = cache(imagery_outline)
        for survey in self.surveys(by_site=False):
            _check_one_map_a_flight(survey)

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

    def samples(self, survey: Survey) -> list[Survey]:
        """A survey's separate places. Maps that overlap, as the photos of one pass do, are one sample."""
        position_of = {each.path: position for position, each in enumerate(survey)}
        touches = lil_array((len(survey), len(survey)), dtype=bool)
        for position, earlier in enumerate(_earlier_overlaps(survey)):
            touches[position, [position_of[each.path] for each in earlier]] = True
        count, sample_of = connected_components(touches, directed=False)
        return [list(compress(survey, sample_of == sample)) for sample in range(count)]

    def placements(self, survey: Survey, zones: Zones) -> Iterator[Placement]:
        """The zones on each of a survey's maps in turn, so that no place is counted twice."""
        for species_map, earlier in zip(survey, _earlier_overlaps(survey), strict=True):
            left_out = self.imagery_of(earlier, species_map) if earlier else None
            yield Placement(species_map, zones.on(species_map.grid), zones.decays(species_map.grid), left_out)

    def measure(self, survey: Survey, zones: Zones) -> ZoneTotals:
        """Add up a survey's maps in each zone."""
        by_species = np.zeros((4, len(zones), len(self.species)))
        surveyed, unfamiliar, unfamiliar_in_flights = np.zeros((3, len(zones)))
        size = np.full(len(zones), np.nan)
        used = np.zeros((len(zones), len(survey)), bool)
        for position, placement in enumerate(self.placements(survey, zones)):
            species_map = placement.species_map
            pixel_area = species_map.grid.pixel_area_m2 or 1
            area = tally(*placement) * pixel_area
            here = used[:, position] = area.any(axis=1)
            if not here.any():
                continue
            imaged = area.sum(axis=1)
            rates = np.array([species_map.false_alarm_rate.get(name) for name in species_map.classes], float)
            count, confident_count = _count_blooms(placement)
            confident = np.where(np.isnan(count), _confident_pixels(placement) * pixel_area, confident_count)
            for total, by_code in zip(
                by_species, (area, np.outer(imaged, rates), count, confident), strict=True
            ):
                total[here] += self._by_species(species_map, by_code[here])
            surveyed += imaged
            unfamiliar[here] += (imaged * _unfamiliar_share(placement))[here]
            unfamiliar_in_flights += imaged * (species_map.unfamiliar_share or 0)
            size[here] = shapely.area(placement.shapes[here]) * pixel_area
        by_species[:, surveyed == 0] = np.nan
        area, false_alarms, count, confident = by_species
        return ZoneTotals(
            survey,
            zones,
            area=area,
            false_alarms=false_alarms,
            count=count,
            confident=confident,
            surveyed=surveyed,
            size=size,
            unfamiliar_share=unfamiliar / np.where(surveyed > 0, surveyed, np.nan),
            doubtful=np.fmax(unfamiliar, unfamiliar_in_flights) > UNFAMILIAR_WARNING_SHARE * surveyed,
            used=used,
        )

    def _by_species(self, species_map: SpeciesMap, by_code: Floats) -> Floats:
        """(zones, a map's classes) values, put under the study's species. Those that it lacks are NaN."""
        codes = [self.classes.code(name) for name in species_map.classes[_SPECIES]]
        values = np.full((len(by_code), len(self.classes.names)), np.nan)
        values[:, codes] = 0
        np.add.at(values.T, codes, by_code[:, _SPECIES].T)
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


def model_name(species_map: SpeciesMap) -> str | None:
    """The model's file name and the start of its checksum, since training again keeps the name."""
    if not species_map.model_digest:
        return None
    name = PureWindowsPath(species_map.tags.get("MODEL", "model")).stem  # It splits on either slash.
    return f"{name} ({species_map.model_digest[:8]})"


def mixes_models(maps: Sequence[SpeciesMap]) -> bool:
    """Whether a difference between maps may be one between models, which no flight sheet asked for."""
    return len({each.model_digest for each in maps}) > 1 and not all(each.model_from_sheet for each in maps)


def is_doubtful(maps: Sequence[SpeciesMap]) -> bool:
    """Whether `forage map` warned that much of any of some maps is unlike the training data."""
    return any((each.unfamiliar_share or 0) > UNFAMILIAR_WARNING_SHARE for each in maps)


def _count_blooms(placement: Placement) -> Floats:
    """(2, zones, classes) all blooms, and the confident ones. NaN for a class that isn't counted."""
    species_map, shapes, decays, left_out = placement
    counts = np.full((2, len(shapes), len(species_map.classes)), np.nan)
    codes = [species_map.classes.index(name) for name in species_map.counted]
    if not codes:
        return counts
    counts[..., codes] = 0
    tree = shapely.STRtree(shapes)
    for window in species_map.grid.windows(_BLOOM_BLOCK_PX):
        near = tree.query(shapely.box(*bounds_of(window)))
        if not near.size:
            continue
        blooms = species_map.blooms(window)
        points = np.column_stack([blooms.columns, blooms.rows])
        its_decays = None if decays is None else decays[near]
        is_confident = blooms.probability >= CONFIDENT
        for code in codes:
            sure, unsure = (
                tally_points(points[(blooms.codes == code) & chosen], shapes[near], its_decays, left_out)
                for chosen in (is_confident, ~is_confident)
            )
            counts[:, near, code] += sure + unsure, sure
    return counts


def _confident_pixels(placement: Placement) -> Floats:
    """(zones, classes) the pixels of the cells that are probably each species."""
    species_map = placement.species_map
    if species_map.probability is None:
        return np.full((len(placement.shapes), len(species_map.classes)), np.nan)

    def classify(bands: NDArray[np.float32]) -> NDArray[np.integer]:
        is_confident = bands[_SPECIES] >= CONFIDENT
        return np.where(is_confident.any(axis=0), is_confident.argmax(axis=0) + 1, GROUND)

    return _ClassedLayer(species_map.probability, species_map.classes, classify).tally(placement)


def _unfamiliar_share(placement: Placement) -> Floats:
    """(zones,) from the map's layer, or else the whole map's share."""
    species_map = placement.species_map
    shares = np.full(len(placement.shapes), species_map.unfamiliar_share, float)
    if species_map.unfamiliarity is None:
        return shares
    layer = _ClassedLayer(
        species_map.unfamiliarity, ("familiar", "unfamiliar"), lambda bands: is_unfamiliar(bands[0])
    )
    familiar, unfamiliar = layer.tally(placement).T
    return np.divide(unfamiliar, familiar + unfamiliar, out=shares, where=familiar + unfamiliar > 0)


def _check_one_map_a_flight(survey: Survey) -> None:
    """Of two maps of one flight, the first by name would count, which may well be the older."""
    repeats = []
    for species_map, earlier in zip(survey, _earlier_overlaps(survey), strict=True):
        for other in earlier:
            is_same_picture = (
                other.source_fingerprint and other.source_fingerprint == species_map.source_fingerprint
            )
            one, two = _extents(other, species_map)
            if not is_same_picture and one.intersection(two).area < _SAME_EXTENT * one.union(two).area:
                continue
            if is_same_picture or other.model_digest != species_map.model_digest:
                raise ImageError(
                    f"{other.path} and {species_map.path} are two maps of one place on {other.date}, and "
                    "only one can count. Move the other's files out of the folder, or name the maps to use."
                )
            repeats.append((other.path, species_map.path))
    if repeats:
        log.warning(
            "%s and %s show nearly the same place on one day (pairs like this: %d). Only the first counts "
            "where they overlap.",
            *repeats[0],
            len(repeats),
        )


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
        overlaps.append([other for other in near if shapely.intersects(*_extents(other, survey[position]))])
    return overlaps


def _extents(first: SpeciesMap, second: SpeciesMap) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Both in the second's pixels, since a survey's first map may be far off, in another CRS."""
    one, other = (shapely.box(*bounds_of(each.grid.whole)) for each in (first, second))
    return transferred(one, first.grid, second.grid), other


def _distinct_names(maps: Sequence[SpeciesMap]) -> dict[Path, str]:
    """Each map's name, with its folders where another map has the same."""
    uses = Counter(each.name for each in maps)
    names = {each.path: each.name for each in maps}
    # Maps on two of Windows' drives have no common path, so it is sought only where it is needed.
    if namesakes := [each for each in maps if uses[each.name] > 1]:
        shared = os.path.commonpath([each.path.resolve().parent for each in maps])
        for each in namesakes:
            names[each.path] = (each.path.resolve().parent.relative_to(shared) / each.name).as_posix()
    return names
