"""A set of maps, grouped into surveys, and what each survey shows in each zone."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import compress, takewhile
from pathlib import Path, PurePath
from typing import NamedTuple, TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.cluster.hierarchy import DisjointSet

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
_LARGE_SHARE = 0.1
_PIXEL_DECIMALS = 4

Description = TypeVar("Description")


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


@dataclass(frozen=True)
class _ClassedLayer:
    """One of a map's layers, read as class codes."""

    layer: Layer
    classes: Sequence[str]
    classify: Callable[[NDArray[np.float32]], NDArray[np.integer] | NDArray[np.bool_]]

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


class _Tallier:
    """Adds up one map, and keeps its totals in large zones, since the same ones come up again and again.

    Every habitat, range and ring that holds all of a photo is one and the same zone to it.
    """

    def __init__(self, species_map: SpeciesMap) -> None:
        self.map = species_map
        self._extent = shapely.box(*bounds_of(species_map.grid.whole))
        self._kept: dict[object, Floats] = {}

    @cached_property
    def outline(self) -> shapely.Geometry:
        """The map needn't be read again if it was found to be all imagery, as a photo is."""
        whole = self._kept.get((self._key(self._extent), None))
        pixels = 0 if whole is None else whole[0].sum() / (self.map.grid.pixel_area_m2 or 1)
        return self._extent if round(pixels) == self._extent.area else imagery_outline(self.map)

    def totals(self, shapes: Shapes, decays: Floats | None, left_out: shapely.Geometry | None) -> Floats:
        """(zones, 4, classes) areas, blooms, what is confident and what is unfamiliar, as in `ZoneTotals`."""
        if decays is not None:
            return self._add_up(Placement(self.map, shapes, decays, left_out))
        # Every summary asks for the whole map in the end, so it comes along while the files are being read.
        wanted = shapes if left_out else np.append(shapes, self._extent)
        keys: list[object] = list(range(len(wanted)))
        large = np.flatnonzero(shapely.area(wanted) >= _LARGE_SHARE * self._extent.area)
        for zone in large:
            keys[zone] = self._key(wanted[zone]), left_out
        found = dict(self._kept)
        if new := {key: zone for zone, key in enumerate(keys) if key not in found}:
            placement = Placement(self.map, wanted[list(new.values())], None, left_out)
            found.update(zip(new, self._add_up(placement), strict=True))
            self._kept |= {keys[zone]: found[keys[zone]].copy() for zone in large}
        return np.array([found[key] for key in keys[: len(shapes)]])

    def _key(self, shape: shapely.Geometry) -> bytes:
        """The same for shapes that differ only by rounding, and for all that hold the whole map."""
        shape = _rounded(shape)
        holds_all = shape.area >= self._reach.area and shape.covers(self._reach)
        return b"" if holds_all else hashlib.sha256(shape.wkb).digest()

    @cached_property
    def _reach(self) -> shapely.Geometry:
        """The map's extent with those of its layers, whose last cells may overhang it."""
        grids = [each.grid for each in (self.map, self._confident, self._unfamiliar) if each]
        extents = transformed(list(map(extent_of, grids)), ~self.map.grid.transform)
        return _rounded(shapely.box(*shapely.total_bounds(extents)))

    @cached_property
    def _confident(self) -> _ClassedLayer | None:
        """Which species each cell probably is. Counted species go by their blooms instead."""

        def classify(bands: NDArray[np.float32]) -> NDArray[np.integer]:
            is_confident = bands[_SPECIES] >= CONFIDENT
            return np.where(is_confident.any(axis=0), is_confident.argmax(axis=0) + 1, GROUND)

        layer = None if set(self.map.counted) >= set(self.map.classes[_SPECIES]) else self.map.probability
        return _ClassedLayer(layer, self.map.classes, classify) if layer else None

    @cached_property
    def _unfamiliar(self) -> _ClassedLayer | None:
        layer, classes = self.map.unfamiliarity, ("familiar", "unfamiliar")
        return _ClassedLayer(layer, classes, lambda bands: is_unfamiliar(bands[0])) if layer else None

    def _add_up(self, placement: Placement) -> Floats:
        pixel_area = self.map.grid.pixel_area_m2 or 1
        area = tally(*placement) * pixel_area
        count, confident = _count_blooms(placement)
        if self._confident:
            confident = np.where(np.isnan(count), self._confident.tally(placement) * pixel_area, confident)
        share = np.full(len(area), self.map.unfamiliar_share, float)
        if self._unfamiliar:
            familiar, unfamiliar = self._unfamiliar.tally(placement).T
            np.divide(unfamiliar, familiar + unfamiliar, out=share, where=familiar + unfamiliar > 0)
        return np.stack([area, count, confident, area * share[:, None]], axis=1)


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
        files = [each.path.resolve().parent / each.name for each in maps]
        self.names = dict(zip((each.path for each in maps), distinct_names(files), strict=True))
        names = (aliases.resolve(name) for each in maps for name in each.classes[_SPECIES])
        self.classes = ClassList(names, aliases.resolve)
        self.species = list(self.classes.species)
        counted = {self.column_of(name) for each in maps for name in each.counted}
        self.counted = np.array([column in counted for column in range(len(self.species))])
        self.colours = self._colours()
        self._talliers = {each.path: _Tallier(each) for each in maps}
        self._left_outs: dict[tuple[Path, ...], list[shapely.Geometry | None]] = {}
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
        outlines = (transferred(self._talliers[each.path].outline, each.grid, frame.grid) for each in maps)
        return shapely.union_all(list(outlines))

    def samples(self, survey: Survey) -> list[Survey]:
        """A survey's separate places. Maps that overlap, as the photos of one pass do, are one sample."""
        samples = DisjointSet(range(len(survey)))
        for later, earlier in _overlaps(survey):
            samples.merge(later, earlier)
        return [[survey[each] for each in sample] for sample in sorted(map(sorted, samples.subsets()))]

    def placements(self, survey: Survey, zones: Zones) -> Iterator[Placement]:
        """The zones on each of a survey's maps in turn, so that no place is counted twice."""
        for each, left_out in zip(survey, self._left_out(survey), strict=True):
            yield Placement(each, zones.on(each.grid), zones.decays(each.grid), left_out)

    def measure(self, survey: Survey, zones: Zones) -> ZoneTotals:
        """Add up a survey's maps in each zone."""
        by_species = np.zeros((4, len(zones), len(self.species)))
        surveyed, unfamiliar, unfamiliar_in_flights = np.zeros((3, len(zones)))
        size = np.full(len(zones), np.nan)
        used = np.zeros((len(zones), len(survey)), bool)
        for position, (species_map, left_out) in enumerate(zip(survey, self._left_out(survey), strict=True)):
            grid = species_map.grid
            if not (near := zones.near(grid)).size:
                continue
            shapes, decays = zones.on(grid, near), zones.decays(grid)
            totals = self._talliers[species_map.path].totals(shapes, decays, left_out)
            is_seen = totals[:, 0].any(axis=1)
            here = near[is_seen]
            area, count, confident, unfamiliar_area = totals[is_seen].swapaxes(0, 1)
            imaged = area.sum(axis=1)
            rates = np.array(list(map(species_map.false_alarm_rate.get, species_map.classes)), float)
            by_code = np.array([area, np.outer(imaged, rates), count, confident])
            by_species[:, here] += self._by_species(species_map, by_code)
            used[here, position] = True
            surveyed[here] += imaged
            unfamiliar[here] += unfamiliar_area.sum(axis=1)
            unfamiliar_in_flights[here] += imaged * (species_map.unfamiliar_share or 0)
            size[here] = shapely.area(shapes[is_seen]) * (grid.pixel_area_m2 or 1)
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

    def _left_out(self, survey: Survey) -> list[shapely.Geometry | None]:
        """For each map, where those before it have imagery."""
        key = tuple(each.path for each in survey)
        if key not in self._left_outs:
            before: list[list[SpeciesMap]] = [[] for _ in survey]
            for later, earlier in _overlaps(survey):
                before[later].append(survey[earlier])
            self._left_outs[key] = [
                self.imagery_of(maps, each) if maps else None
                for each, maps in zip(survey, before, strict=True)
            ]
        return self._left_outs[key]

    def _by_species(self, species_map: SpeciesMap, by_code: Floats) -> Floats:
        """(..., a map's classes) values, put under the study's species. Those that it lacks are NaN."""
        codes = [self.classes.code(name) for name in species_map.classes[_SPECIES]]
        values = np.full((*by_code.shape[:-1], len(self.classes.names)), np.nan)
        values[..., codes] = 0
        np.add.at(values.T, codes, by_code[..., _SPECIES].T)
        return values[..., _SPECIES]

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


def is_doubtful(maps: Sequence[SpeciesMap]) -> bool:
    """Whether `forage map` warned that much of any of some maps is unlike the training data."""
    return any((each.unfamiliar_share or 0) > UNFAMILIAR_WARNING_SHARE for each in maps)


def for_each_zone(
    totals: Sequence[ZoneTotals], describe: Callable[[list[SpeciesMap]], Description]
) -> list[Description]:
    """What `describe` says of the maps behind each zone, in some totals of the same zones."""
    maps = [species_map for each in totals for species_map in each.survey]
    of_used = cache(lambda used: describe(list(compress(maps, used))))
    return [of_used(used.tobytes()) for used in np.hstack([each.used for each in totals])]


def distinct_names(paths: Sequence[PurePath]) -> list[str]:
    """Each file's name, with the folders that not all share where another file has the same.

    >>> from pathlib import PureWindowsPath
    >>> distinct_names([PureWindowsPath(path) for path in ("C:/a/june/x", "C:/a/july/x", "C:/a/y")])
    ['june/x', 'july/x', 'y']
    >>> distinct_names([PureWindowsPath("C:/a/x"), PureWindowsPath("D:/a/x")])
    ['C:/a/x', 'D:/a/x']
    """
    uses = Counter(path.name for path in paths)
    levels = zip(*(path.parent.parts for path in paths), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    return [
        type(path)(*path.parts[shared:]).as_posix() if uses[path.name] > 1 else path.name for path in paths
    ]


def _rounded(shape: shapely.Geometry) -> shapely.Geometry:
    return shapely.transform(shape, lambda points: points.round(_PIXEL_DECIMALS) + 0.0)  # No negative zero.


def _count_blooms(placement: Placement) -> Floats:
    """(2, zones, classes) all blooms, and the confident ones. NaN for a class that isn't counted."""
    species_map, shapes, decays, left_out = placement
    class_count = len(species_map.classes)
    counts = np.zeros((len(shapes), 2 * class_count))
    tree = shapely.STRtree(shapes)
    for window in species_map.grid.windows(_BLOOM_BLOCK_PX) if species_map.counted else ():
        if (near := tree.query(shapely.box(*bounds_of(window)))).size:
            blooms = species_map.blooms(window)
            points = np.column_stack([blooms.columns, blooms.rows])
            kinds = blooms.codes + class_count * (blooms.probability >= CONFIDENT)
            its_decays = None if decays is None else decays[near]
            counts[near] += tally_points(points, kinds, 2 * class_count, shapes[near], its_decays, left_out)
    unsure, sure = np.hsplit(counts, 2)
    return np.where(np.isin(species_map.classes, species_map.counted), [unsure + sure, sure], np.nan)


def _check_one_map_a_flight(survey: Survey) -> None:
    """Of two maps of one flight, the first by name would count, which may well be the older."""
    repeats = []
    for later, earlier in _overlaps(survey):
        first, second = survey[earlier], survey[later]
        is_same_picture = first.source_fingerprint and first.source_fingerprint == second.source_fingerprint
        one, two = _extents(first, second)
        if not is_same_picture and one.intersection(two).area < _SAME_EXTENT * one.union(two).area:
            continue
        if is_same_picture or first.model_digest != second.model_digest:
            raise ImageError(
                f"{first.path} and {second.path} are two maps of one place on {first.date}, and "
                "only one can count. Move the other's files out of the folder, or name the maps to use."
            )
        repeats.append((first.path, second.path))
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


def _overlaps(survey: Survey) -> list[tuple[int, int]]:
    """The positions of each map and of each one before it whose extent meets its own."""
    if len(survey) == 1:
        return []
    extents = [in_pixels(extent_of(each.grid), each.grid.crs, survey[0].grid) for each in survey]
    return [
        (later, earlier)
        for later, earlier in sorted(shapely.STRtree(extents).query(extents).T.tolist())
        if earlier < later and shapely.intersects(*_extents(survey[earlier], survey[later]))
    ]


def _extents(first: SpeciesMap, second: SpeciesMap) -> tuple[shapely.Geometry, shapely.Geometry]:
    """Both in the second's pixels, since a survey's first map may be far off, in another CRS."""
    one, other = (shapely.box(*bounds_of(each.grid.whole)) for each in (first, second))
    return transferred(one, first.grid, second.grid), other
