"""The record of a sample: where each check lies, and what chance it had. It is kept apart from the sheet."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import shapely
from pydantic import BaseModel
from rasterio.windows import Window

from forage.classes import RULES, ClassList, Colour
from forage.errors import ImageError, SheetError
from forage.mapping.species_map import SpeciesMap
from forage.zones import Zones

DESIGN_FILE = "design.json"
DEFAULT_RULE = "plants"
MAX_MOSAICS = 6
"""More maps of one site and day than this are taken for the photos of one flight."""

Kind = Literal["flight", "group", "zone", "hive"]


class SampledMap(BaseModel, frozen=True):
    """One of a sample's maps.

    Attributes
    ----------
    content, sha256
        By which it is known again: `content_of` it or, in format 1, the digest of its file.
    path
        From the sample's folder, so that both may move together.
    stratum_pixels
        The size of clear ground, likely-missed ground, then each of the design's species.
    has_probability
        Whether the strata rest on the map's probability layer.
    blooms
        How many the map has of each of the design's counted species.
    """

    name: str
    content: str | None = None
    sha256: str | None = None
    path: str
    site: str | None = None
    date: str | None = None
    pixel_area_m2: float | None
    stratum_pixels: tuple[int, ...] = ()
    has_probability: bool = False
    blooms: tuple[int, ...] = ()

    def is_of(self, species_map: SpeciesMap) -> bool:
        """Whether a map is the one that was sampled, or was made again with the same result."""
        return (
            self.content == content_of(species_map)
            if self.content
            else self.sha256 == species_map.file_digest()
        )

    def check_layers(self, species_map: SpeciesMap, counted: Sequence[str]) -> None:
        """Raise unless the files beside that map, on which the checks' weights rest, are as they were."""
        remedy = "Put it back as it was, or draw a new sample."
        if self.has_probability and not species_map.probability:
            raise ImageError(f"{species_map.files.layer('probability')} is gone. {remedy}")
        if counted:
            classes = ClassList(species_map.classes)
            blooms = np.bincount(species_map.blooms().codes, minlength=len(classes.names))
            if tuple(blooms[classes.code(name)] for name in counted) != self.blooms:
                raise ImageError(f"{species_map.files.blooms} was edited or lost since sampling. {remedy}")


class Domain(BaseModel, frozen=True):
    """An area that will be reported, and so gets checks of its own. Domains may overlap, and share checks.

    Attributes
    ----------
    parts
        By the position of each map that it lies on: its shape in pixels as WKB, or None for the whole map.
    points
        How many points were drawn for it in each stratum.
    """

    kind: Kind
    name: str
    parts: dict[int, str | None]
    points: tuple[int, ...] = ()

    def shape_on(self, position: int) -> shapely.Geometry | None:
        """None stands for all of the map, and an empty shape for none of it."""
        if position not in self.parts:
            return shapely.Polygon()
        return shapely.from_wkb(self.parts[position])


class Point(BaseModel, frozen=True):
    """A pixel to name.

    Attributes
    ----------
    column, row
        None only in format 1, once the user has deleted them from the sheet.
    weight
        How many pixels it stands for.
    tag
        Ties a row of a sheet to the draw that made it.
    """

    map: int
    column: int | None
    row: int | None
    stratum: int
    weight: float = 0
    tag: str = ""

    @property
    def window(self) -> Window:
        return Window(self.column, self.row, 1, 1)


class Square(BaseModel, frozen=True):
    """A square in which to count blooms. It is cut short at the map's edge.

    Attributes
    ----------
    probability
        The chance that it had of being drawn.
    blooms
        How many the map has in it of each counted species.
    """

    map: int
    column: int
    row: int
    width: int
    height: int
    probability: float
    blooms: tuple[int, ...]
    tag: str = ""

    @property
    def window(self) -> Window:
        return Window(self.column, self.row, self.width, self.height)


class Design(BaseModel, frozen=True):
    """All that `estimate` needs besides the answers, so that it works without the maps.

    Attributes
    ----------
    rule
        The labelling rule by which points are judged: a key of `forage.classes.RULES`. Format 1 has none.
    """

    format: Literal[2] = 2
    seed: int
    rule: str | None = None
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    counted: tuple[str, ...] = ()
    square_px: int | None = None
    maps: tuple[SampledMap, ...] = ()
    domains: tuple[Domain, ...] = ()
    points: tuple[Point, ...] = ()
    squares: tuple[Square, ...] = ()

    @property
    def checks(self) -> dict[str, Point | Square]:
        """By name: the points, then the squares."""
        points = {f"P{number:04}": point for number, point in enumerate(self.points, 1)}
        return points | {f"S{number:04}": square for number, square in enumerate(self.squares, 1)}

    @property
    def flights(self) -> list[Domain]:
        return [domain for domain in self.domains if domain.kind == "flight"]

    def position_of(self, species_map: SpeciesMap) -> int | None:
        """Which of `maps` a map is. Where one picture was sampled under several dates, the date decides."""
        content = content_of(species_map)
        alike = [
            position
            for position, each in enumerate(self.maps)
            if each.content == content or (each.sha256 and each.is_of(species_map))
        ]
        return min(alike, key=lambda position: self.maps[position].date != species_map.date, default=None)

    def tagged(self) -> "Design":
        """With a tag on each new check. Its letter keeps spreadsheets from taking it for a number."""
        drawn = self.model_dump_json(exclude={"rule": True, "maps": {"__all__": {"path"}}})
        tag = _tag_of(drawn)
        update = {
            kind: tuple(check if check.tag else check.model_copy(update={"tag": tag}) for check in checks)
            for kind, checks in (("points", self.points), ("squares", self.squares))
        }
        return self.model_copy(update=update)


class _Format1(BaseModel):
    """Of one map. The places of its points are only in the sheet."""

    format: Literal[1]
    map_name: str
    map_sha256: str
    classes: tuple[str, ...]
    colours: tuple[Colour, ...]
    pixel_area_m2: float | None
    stratum_pixels: tuple[int, ...]
    seed: int
    points: dict[str, int]

    def migrated(self, places: Mapping[str, tuple[int, int]]) -> Design:
        tag = _tag_of(self.model_dump_json())
        drawn = np.bincount(list(self.points.values()), minlength=len(self.stratum_pixels)).tolist()
        points = []
        for name, stratum in self.points.items():
            column, row = places.get(name, (None, None))
            weight = self.stratum_pixels[stratum] / drawn[stratum]
            points.append(Point(map=0, column=column, row=row, stratum=stratum, weight=weight, tag=tag))
        sampled = SampledMap(
            name=self.map_name,
            sha256=self.map_sha256,
            path=f"../{self.map_name}.species.tif",
            pixel_area_m2=self.pixel_area_m2,
            stratum_pixels=self.stratum_pixels,
        )
        return Design(
            seed=self.seed,
            classes=self.classes,
            colours=self.colours,
            maps=(sampled,),
            domains=(Domain(kind="flight", name=self.map_name, parts={0: None}, points=drawn),),
            points=tuple(points),
        )


def read_design(folder: Path, places: Mapping[str, tuple[int, int]]) -> Design:
    """The design in a sample's folder. `places` are the columns and rows that its sheet gives."""
    path = folder / DESIGN_FILE
    if not path.is_file():
        raise SheetError(
            f"{path} is missing. Keep the sheet in the folder that `forage sample` made, or give "
            "that folder with --sample."
        )
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == 1:
            design = _Format1.model_validate(record).migrated(places)
        else:
            design = Design.model_validate(record)
        _require_consistent(design)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        raise SheetError(
            f"{path} is damaged, or from a later release of forage. Restore it from a copy, or upgrade."
        ) from None
    return design


def content_of(species_map: SpeciesMap) -> str:
    """What stays the same when a picture is mapped again alike. The file doesn't, since it records paths."""
    if not (species_map.source_fingerprint and species_map.model_digest):
        return species_map.file_digest()
    origin = species_map.source_fingerprint, species_map.model_digest, species_map.grid.pixel_area_m2
    return hashlib.sha256(json.dumps([*origin, *species_map.pixel_counts.tolist()]).encode()).hexdigest()


def flights_of(maps: Mapping[int, SpeciesMap], names: Mapping[Path, str]) -> list[Domain]:
    """A domain for each mosaic, or for all the photos of one site and day. `maps` are by position."""
    surveys = defaultdict(list)
    for position, species_map in maps.items():
        surveys[species_map.site, species_map.date].append(position)
    flights = []
    for positions in surveys.values():
        together = [positions] if len(positions) > MAX_MOSAICS else [[position] for position in positions]
        for first, *others in together:
            name = names[maps[first].path] + (f" and {len(others)} more" if others else "")
            flights.append(Domain(kind="flight", name=name, parts=dict.fromkeys([first, *others])))
    return flights


def zone_domains(
    kind: Kind, zones: Zones, maps: Sequence[SpeciesMap], flights: Sequence[Domain]
) -> list[Domain]:
    """A domain for each zone on each date on which it was flown. Flights without a date stand alone."""
    dates: dict[str, list[int]] = defaultdict(list)
    for flight in flights:
        dates[maps[min(flight.parts)].date or flight.name] += flight.parts
    domains = []
    for date, positions in dates.items():
        parts: list[dict[int, str | None]] = [{} for _ in zones.shapes]
        for position in positions:
            grid = maps[position].grid
            extent = shapely.box(0, 0, grid.width, grid.height)
            for its_parts, shape in zip(parts, zones.on(grid), strict=True):
                if shape.covers(extent):
                    its_parts[position] = None
                elif (part := shape & extent).area:
                    its_parts[position] = part.buffer(0).wkb_hex
        for name, its_parts in zip(zones.labels.iloc[:, 0], parts, strict=True):
            if its_parts:
                domains.append(Domain(kind=kind, name=f"{name}, {date}", parts=its_parts))
    return domains


def _require_consistent(design: Design) -> None:
    strata = len(design.classes) + 1
    maps = range(len(design.maps))
    pixels = np.array([each.stratum_pixels for each in design.maps], np.int64).reshape(len(maps), strata)
    holds = [
        design.checks and design.flights and design.rule in (None, *RULES) and (pixels >= 0).all(),
        len(ClassList(design.classes).names) == len(design.classes) == len(design.colours),
        set(design.counted) <= set(design.classes[1:]),
        all(0 < (each.pixel_area_m2 or 1) < 1e9 for each in design.maps),
        all(domain.parts and set(domain.parts) <= set(maps) for domain in design.domains),
        all(pixels[list(flight.parts)].any() for flight in design.flights),
        all(check.map in maps for check in design.checks.values()),
        all(0 <= point.stratum < strata and 0 < point.weight < np.inf for point in design.points),
        all(0 < square.probability <= 1 for square in design.squares),
        all(len(each.blooms) == len(design.counted) for each in design.maps),
        all(len(square.blooms) == len(design.counted) for square in design.squares),
    ]
    if not all(holds):
        raise ValueError("the design contradicts itself")


def _tag_of(record: str) -> str:
    return "s" + hashlib.sha256(record.encode()).hexdigest()[:7]
