"""A species map on disk."""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReaderBase
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, Colour, class_colours, count_classes
from forage.errors import ImageError, UsageError
from forage.geo.grid import Grid, overlap, paste
from forage.jit import kernel
from forage.mapping.bloom_file import count_blooms, read_blooms
from forage.mapping.map_files import SPECIES_SUFFIX, MapFiles
from forage.models.base import Blooms
from forage.outputs import OUTDATED_FOLDER, UNSAVED_FOLDER
from forage.raster.datasets import PIXELS_ONLY, open_raster
from forage.raster.identity import Footprint, PictureIdentity
from forage.raster.picture import Picture
from forage.raster.reader import PictureLike, PictureOptions
from forage.results import Part, Result, Table

if TYPE_CHECKING:
    from forage.geo.components import Runs

log = logging.getLogger(__name__)

PREVIEW_PX = 1200
UNFAMILIAR_WARNING_SHARE = 0.25
"""A map with more of its picture unlike the training data is doubtful."""
NO_IMAGERY = (32, 32, 32)
"""The colour in which a photo's no data is shown."""
_COUNTING_PX = 2048


@dataclass(frozen=True)
class Layer:
    """A raster with one pixel for each of the model's cells. NaN marks a cell without imagery."""

    path: Path
    grid: Grid

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> NDArray[np.float32]:
        """(bands, height, width) values for a window of this layer's own grid. Bands count from 1."""
        with open_raster(self.path, **PIXELS_ONLY) as dataset:
            return dataset.read(bands, window=window)


@dataclass(frozen=True)
class SpeciesMap(Result):
    """A class for each pixel of a picture. Made by `forage.map`, or opened by `forage.open_map`.

    Attributes
    ----------
    path
        The ``.species.tif``.
    grid
        The same as the picture's.
    classes, colours
        By code: ground, then the species.
    tags
        The file's own record of where it came from.
    summary
        What ``.summary.json`` holds. Empty for a map without one.
    """

    path: Path
    grid: Grid = field(repr=False)
    classes: tuple[str, ...]
    colours: tuple[Colour, ...] = field(repr=False)
    tags: dict[str, str] = field(repr=False, compare=False)
    summary: dict[str, Any] = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def files(self) -> MapFiles:
        return MapFiles.beside(self.path)

    @property
    def site(self) -> str | None:
        return self.tags.get("SITE")

    @property
    def date(self) -> str | None:
        """YYYY-MM-DD."""
        return self.tags.get("DATE")

    @property
    def source(self) -> Path | None:
        """The picture that was mapped, even if it has since moved together with the map. It may be gone."""
        if "SOURCE" not in self.tags:
            return None
        moved = self.path.resolve().parent / self.tags.get("SOURCE_FROM_MAP", self.tags["SOURCE"])
        return Path(os.path.normpath(moved)) if moved.is_file() else Path(self.tags["SOURCE"])

    @property
    def source_fingerprint(self) -> str | None:
        return self.tags.get("SOURCE_FINGERPRINT")

    @property
    def picture(self) -> PictureIdentity:
        """Which picture and flight it is a map of."""
        return PictureIdentity(
            self.name, self.grid, self.source_fingerprint, self.source, self.site, self.date
        )

    @property
    def picture_options(self) -> PictureOptions:
        """How the picture was read when it was mapped."""
        return PictureOptions(**self.source_options)

    @property
    def source_options(self) -> dict[str, Any]:
        return json.loads(self.tags.get("SOURCE_OPTIONS", "{}"))

    def file_digest(self) -> str:
        """Of the species raster as it now is, so that it survives a move and not an edit."""
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @property
    def model_digest(self) -> str | None:
        return self.tags.get("MODEL_SHA256")

    @property
    def model_from_sheet(self) -> bool:
        """Whether it was mapped from a sheet of flights that chooses models, so that they may differ."""
        return "MODEL_FROM_SHEET" in self.tags

    @property
    def unfamiliar_share(self) -> float | None:
        """How much of the picture is unlike the training data. None if unknown."""
        share = self.tags.get("UNFAMILIAR_SHARE", self.summary.get("unfamiliar_share"))
        return None if share is None else float(share)

    @property
    def rule(self) -> str | None:
        """What the model's labeller counted as flower, as in `Model.rule`."""
        return self.tags.get("LABELLING_RULE")

    @property
    def false_alarm_rate(self) -> dict[str, float | None]:
        """For each species, the share of held-out ground that the model mapped as it. Empty if unknown."""
        return json.loads(self.tags.get("FALSE_ALARM_RATE", "{}"))

    @cached_property
    def footprints(self) -> tuple[Footprint, ...]:
        """The places that the model was trained on."""
        return tuple(Footprint(**record) for record in json.loads(self.tags.get("FOOTPRINTS", "[]")))

    @property
    def probability(self) -> Layer | None:
        """One band a class: the share of each cell that it is expected to cover. None if there is no file."""
        return self.layer("probability")

    @property
    def unfamiliarity(self) -> Layer | None:
        """One band: above 1, a cell is unlike the training data. None if there is no file."""
        return self.layer("unfamiliarity")

    def layer(self, name: str) -> Layer | None:
        """Any layer that the model gave, from ``NAME.LAYER.tif``. None if there is no file."""
        path = self.files.layer(name)
        if not path.is_file():
            return None
        with open_raster(path) as dataset:
            return Layer(path, Grid.of(dataset))

    @cached_property
    def counted(self) -> tuple[str, ...]:
        """The species whose blooms were counted. Empty for a raster that came without its blooms."""
        names = _class_names(self.tags.get("COUNTED", ""))
        if names and not self.files.blooms.is_file():
            log.warning("%s is missing, so the map has no counts. Put it beside the map.", self.files.blooms)
            return ()
        return names

    def blooms(self, window: Window | None = None) -> Blooms:
        """The counted blooms whose centres lie in a window, or all of them, with any edits made in a GIS.

        Columns and rows are measured from the map's corner. Windows that tile the map share its blooms out.
        """
        if not self.counted:
            return Blooms.none()
        return read_blooms(self.files.blooms, self.grid, self.classes, window)

    @cached_property
    def areas(self) -> dict[str, dict[str, Any]]:
        """Each class's ``pixels``, ``area_m2``, ``share`` and ``count``: the summary's, or else counted."""
        if "classes" in self.summary:
            return {
                name: {**area, "count": area.get("count")} for name, area in self.summary["classes"].items()
            }
        blocks = map(self.read, self.grid.windows(_COUNTING_PX))
        pixel_counts = np.sum([count_classes(codes, len(self.classes)) for codes in blocks], axis=0)
        totals = count_blooms(self.files.blooms, self.classes).tolist() if self.counted else []
        counts = {name: totals[self.classes.index(name)] for name in self.counted}
        return class_areas(self.classes, pixel_counts, self.grid, counts)

    @property
    def pixel_counts(self) -> NDArray[np.int64]:
        """By class code."""
        return np.array([area["pixels"] for area in self.areas.values()])

    def read(self, window: Window | None = None) -> NDArray[np.uint8]:
        """Class codes for a window, or for everything: 255 where there is no data, and outside the map."""
        window = window or self.grid.whole
        inside = overlap(window, self.grid.whole)
        if inside != window:
            padded = np.full((window.height, window.width), NO_DATA, np.uint8)
            if inside:
                paste(self.read(inside), inside, padded, window)
            return padded
        with open_raster(self.path, **PIXELS_ONLY) as dataset:
            codes = dataset.read(1, window=window)
        # Adding one wraps no data round to zero.
        if (highest := int((codes + np.uint8(1)).max()) - 1) >= len(self.classes):
            raise ImageError(
                f"{self.path} holds the code {highest}, but CLASS_NAMES names only {len(self.classes)} "
                "classes. Name every code, and use 255 for no data."
            )
        return codes

    def photo(self, image: PictureLike | None = None) -> Picture | None:
        """The picture that was mapped, read as it was then, or None if it is gone or has changed.

        `image` is taken in its place, and refused unless it is of the map's size.
        """
        if image is None:
            return self.picture.reopen(self.picture_options)
        picture = self.picture_options.open(image)
        if picture.grid.shape != self.grid.shape:
            raise ImageError(
                f"{picture} is {picture.grid.width} x {picture.grid.height} px, but {self.path} is "
                f"{self.grid.width} x {self.grid.height}. Give the picture that was mapped."
            )
        return picture

    def thumbnail(self, max_side: int) -> NDArray[np.uint8]:
        """A sample of the codes on ``grid.fitted(max_side)``, to match ``Picture.thumbnail``."""
        return self.sample(self.grid.whole, self.grid.fitted(max_side).shape)

    def sample(self, window: Window, shape: tuple[int, int]) -> NDArray[np.uint8]:
        """The codes of a window inside the map, in a smaller (height, width), read from the overviews."""
        with open_raster(self.path, **PIXELS_ONLY) as dataset:
            return dataset.read(1, window=window, out_shape=shape)

    def to_dict(self) -> dict[str, Any]:
        flight = {"site": self.site, "date": self.date}
        return {"map": str(self.path), **flight, **self.summary, "classes": self.areas}

    def describe(self) -> list[Part]:
        size = f"{self.grid.width:,} x {self.grid.height:,} px"
        size += f" of {100 * self.grid.gsd_m:.3g} cm" if self.grid.gsd_m else ", pixel size unknown"
        lines = [f"{self.path}: " + ", ".join(filter(None, [size, self.site, self.date]))]
        if "MODEL" in self.tags:
            lines.append(f"Model: {self.tags['MODEL']}")
        if (share := self.unfamiliar_share) is not None:
            lines.append(f"Unlike the training data: {share:.0%} of the picture")
        unit = "area_m2" if self.grid.gsd_m else "pixels"
        columns = ["class", unit.replace("_", " "), "cover %"]
        rows = [
            [name, area[unit], area["share"] and 100 * area["share"]] for name, area in self.areas.items()
        ]
        counts = [area["count"] for area in self.areas.values()]
        if any(count is not None for count in counts):
            columns.append("count")
            rows = [[*row, count] for row, count in zip(rows, counts, strict=True)]
        return ["\n".join(lines), Table(columns, rows)]

    def illustration(self) -> bytes:
        if self.files.preview.is_file() and "classes" in self.summary:
            return self.files.preview.read_bytes()
        from forage.figures.previews import overview_grid, preview_png

        codes = self.sample(self.grid.whole, overview_grid(self.grid).shape)
        return preview_png(None, codes, self.grid, title=self.name, areas=self.areas, colours=self.colours)


def class_areas(
    classes: Iterable[str], pixel_counts: NDArray[np.int64], grid: Grid, bloom_counts: Mapping[str, int]
) -> dict[str, dict[str, Any]]:
    total = int(pixel_counts.sum())
    return {
        name: {
            "pixels": pixels,
            "area_m2": grid.pixel_area_m2 and pixels * grid.pixel_area_m2,
            "share": pixels / total if total else None,
            "count": bloom_counts.get(name),
        }
        for name, pixels in zip(classes, pixel_counts.tolist(), strict=True)
    }


MapLike: TypeAlias = str | os.PathLike[str] | DatasetReaderBase | SpeciesMap


def open_map(source: MapLike) -> SpeciesMap:
    """Open a species map.

    Parameters
    ----------
    source
        A ``.species.tif``, as a path or an open dataset, or any one-band raster of bytes with a
        ``CLASS_NAMES`` tag: a JSON list of names by code, ground first. A folder may stand for its only map.

    Raises
    ------
    ImageError
        If the file is missing, damaged or no species map.
    """
    if isinstance(source, SpeciesMap):
        return source
    path = Path(source.name if isinstance(source, DatasetReaderBase) else source)
    if path.is_dir():
        first, *others = find_maps(path)
        if others:
            raise ImageError(f"{path} holds {1 + len(others)} maps. Name one, such as {first.path}.")
        return first
    with open_raster(path) as dataset:
        tags = dataset.tags()
        classes = _class_names(tags.get("CLASS_NAMES", ""))
        if len(classes) < 2 or dataset.dtypes != ("uint8",):
            raise ImageError(
                f"{path} is not a species map, which has one band of bytes and a CLASS_NAMES tag that "
                f"names ground and some species. Give the {SPECIES_SUFFIX} file that `forage map` writes."
            )
        colours = class_colours(classes)
        if dataset.colorinterp[0] == ColorInterp.palette:
            table = dataset.colormap(1)
            colours = tuple(table.get(code, colour)[:3] for code, colour in enumerate(colours))
        return SpeciesMap(path, Grid.of(dataset), classes, colours, tags, _summary_of(path))


def find_maps(sources: MapLike | Iterable[MapLike]) -> list[SpeciesMap]:
    """Open maps, and every map in or under folders, each once."""
    maps: list[SpeciesMap] = []
    for source in [sources] if isinstance(sources, str) or not isinstance(sources, Iterable) else sources:
        if isinstance(source, str | os.PathLike) and Path(source).is_dir():
            if not (paths := species_files_under(Path(source))):
                raise ImageError(f"{source} holds no {SPECIES_SUFFIX} file. Run `forage map` first.")
            maps += map(open_map, paths)
        else:
            maps.append(open_map(source))
    if not maps:
        raise UsageError("No maps were given.")
    return list({found.path.resolve(): found for found in maps}.values())


def species_files_under(folder: Path) -> list[Path]:
    """Without those that were set aside."""
    paths = folder.rglob(f"[!.]*{SPECIES_SUFFIX}")
    aside = {OUTDATED_FOLDER, UNSAVED_FOLDER}
    return sorted(path for path in paths if aside.isdisjoint(path.relative_to(folder).parts))


def _summary_of(path: Path) -> dict[str, Any]:
    """Without its areas and counts if the raster or the blooms are newer, as after an edit in a GIS."""
    files = MapFiles.beside(path)
    summary = files.read_summary()
    editable = filter(Path.exists, (path, files.blooms, Path(f"{files.blooms}-wal")))
    if summary and any(files.summary.stat().st_mtime < each.stat().st_mtime for each in editable):
        summary.pop("classes", None)
    return summary


def _class_names(tag: str) -> tuple[str, ...]:
    try:
        names = json.loads(tag)
    except ValueError:
        return ()
    return tuple(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else ()


@dataclass(frozen=True)
class Cells:
    """The (classes, rows, columns) probabilities under a window, and each pixel row's and column's cell."""

    window: Window
    probability: NDArray[np.float32]
    rows: NDArray[np.int64]
    columns: NDArray[np.int64]

    @classmethod
    def under(cls, layer: Layer, grid: Grid, window: Window, ground_only: bool = False) -> Self:
        to_cells = ~layer.grid.transform @ grid.transform
        (top, bottom), (left, right) = window.toranges()
        down = (np.arange(top, bottom) + 0.5) * to_cells.e + to_cells.f
        across = (np.arange(left, right) + 0.5) * to_cells.a + to_cells.c
        rows = down.astype(np.int64).clip(0, layer.grid.height - 1)
        columns = across.astype(np.int64).clip(0, layer.grid.width - 1)
        cells = Window.from_slices((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1))
        probability = layer.read(cells, [GROUND + 1] if ground_only else None)
        return cls(window, probability, rows - rows[0], columns - columns[0])

    def bloom_above(self, probability: float) -> NDArray[np.bool_]:
        """For each pixel, whether its cell's chance of any flower is above `probability`."""
        return (1 - self.probability[GROUND] > probability)[:, self.columns][self.rows]

    def sum_along(self, runs: "Runs") -> NDArray[np.float32]:
        """For each run, the sum over its pixels of its own species' probability."""
        rows = self.rows[runs.row - self.window.row_off]
        left = self.window.col_off
        return _sum_along(
            self.probability, runs.code, rows, runs.start - left, runs.stop - left, self.columns
        )


@kernel
def _sum_along(
    probability: NDArray[np.float32],
    code: NDArray[np.uint8],
    row: NDArray[np.int64],
    start: NDArray[np.integer],
    stop: NDArray[np.integer],
    columns: NDArray[np.int64],
) -> NDArray[np.float32]:
    sums = np.zeros(len(code), np.float32)
    for run in range(len(code)):
        total = 0.0
        for column in columns[start[run] : stop[run]]:
            total += probability[code[run], row[run], column]
        sums[run] = total
    return sums


def photo_of(species_map: SpeciesMap, image: PictureLike | None) -> Picture | None:
    """The map's photo, or None and a warning."""
    photo = species_map.photo(image)
    if photo is None:
        log.warning("The photo of %s is gone or has changed. Give it with --image.", species_map.path)
    elif photo.grid.crs and species_map.grid.crs and photo.grid != species_map.grid:
        raise ImageError(
            f"{photo} is not on the grid of {species_map.path}. Give the picture that was mapped."
        )
    return photo


def require_ground_size(species_map: SpeciesMap, purpose: str) -> None:
    if species_map.grid.pixel_area_m2 is None:
        raise ImageError(
            f"{species_map.path} has no pixel size, which {purpose} needs. Map the picture with --gsd-cm."
        )
