"""A species map on disk."""

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import NO_DATA, Colour
from forage.display import Part, Result, Table
from forage.errors import ImageError
from forage.imagery import (
    Grid,
    Picture,
    PictureLike,
    count_classes,
    open_picture,
    open_raster,
    overlap,
    paste,
)
from forage.mapping.files import MapFiles
from forage.model import Footprint

PREVIEW_PX = 1200
_COUNTING_PX = 2048


@dataclass(frozen=True)
class Layer:
    """A raster with one pixel for each of the model's cells. NaN marks a cell without imagery."""

    path: Path
    grid: Grid

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> NDArray[np.float32]:
        """(bands, height, width) values for a window of this layer's own grid. Bands count from 1."""
        with open_raster(self.path) as dataset:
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
    def source_options(self) -> dict[str, Any]:
        """The arguments with which ``open_picture`` reads the source as it was mapped."""
        return json.loads(self.tags.get("SOURCE_OPTIONS", "{}"))

    @property
    def model_digest(self) -> str | None:
        return self.tags.get("MODEL_SHA256")

    @property
    def false_alarm_rate(self) -> dict[str, float | None]:
        """For each species, the share of held-out ground that the model mapped as it. Empty if unknown."""
        return json.loads(self.tags.get("FALSE_ALARM_RATE", "{}"))

    @cached_property
    def footprints(self) -> tuple[Footprint, ...]:
        """The ground that the model was trained on."""
        return tuple(Footprint(**record) for record in json.loads(self.tags.get("FOOTPRINTS", "[]")))

    @property
    def probability(self) -> Layer | None:
        """One band a class: the share of each cell that it is expected to cover. None if there is no file."""
        return _layer(self.files.probability)

    @property
    def unfamiliarity(self) -> Layer | None:
        """One band: above 1, a cell is unlike the training data. None if there is no file."""
        return _layer(self.files.unfamiliarity)

    @cached_property
    def areas(self) -> dict[str, dict[str, Any]]:
        """Each class's ``pixels``, ``area_m2`` and ``share``: from the summary, or else counted."""
        if "classes" in self.summary:
            return self.summary["classes"]
        blocks = map(self.read, self.grid.windows(_COUNTING_PX))
        counts = np.sum([count_classes(codes, len(self.classes)) for codes in blocks], axis=0)
        return class_areas(self.classes, counts, self.grid)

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
        with open_raster(self.path) as dataset:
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
            if not (self.source and self.source.is_file()):
                return None
            picture = open_picture(self.source, **self.source_options)
            is_same = (picture.fingerprint, picture.grid.shape) == (self.source_fingerprint, self.grid.shape)
            return picture if is_same else None
        picture = open_picture(image, **self.source_options)
        if picture.grid.shape != self.grid.shape:
            raise ImageError(
                f"{picture} is {picture.grid.width} x {picture.grid.height} px, but {self.path} is "
                f"{self.grid.width} x {self.grid.height}. Give the picture that was mapped."
            )
        return picture

    def thumbnail(self, max_side: int) -> NDArray[np.uint8]:
        """A sample of the codes on ``grid.fitted(max_side)``, to match ``Picture.thumbnail``."""
        with open_raster(self.path) as dataset:
            return dataset.read(1, out_shape=self.grid.fitted(max_side).shape)

    def to_dict(self) -> dict[str, Any]:
        flight = {"site": self.site, "date": self.date}
        return {"map": str(self.path), **flight, **self.summary, "classes": self.areas}

    def describe(self) -> list[Part]:
        size = f"{self.grid.width:,} x {self.grid.height:,} px"
        size += f" of {100 * self.grid.gsd_m:.3g} cm" if self.grid.gsd_m else ", ground size unknown"
        lines = [f"{self.path}: " + ", ".join(filter(None, [size, self.site, self.date]))]
        if "MODEL" in self.tags:
            lines.append(f"Model: {self.tags['MODEL']}")
        if (share := self.summary.get("unfamiliar_share")) is not None:
            lines.append(f"Unlike the training data: {share:.0%} of the picture")
        unit = "area_m2" if self.grid.gsd_m else "pixels"
        rows = [
            (name, area[unit], area["share"] and 100 * area["share"]) for name, area in self.areas.items()
        ]
        return ["\n".join(lines), Table(("class", unit.replace("_", " "), "cover %"), rows)]

    def illustration(self) -> bytes:
        if self.files.preview.is_file():
            return self.files.preview.read_bytes()
        from forage.figures.preview import preview_png

        small = self.grid.fitted(PREVIEW_PX)
        codes, shrunk = self.thumbnail(PREVIEW_PX), self.grid.width / small.width
        return preview_png(None, codes, self.classes, self.colours, self.name, small.gsd_m, shrunk)


def class_areas(classes: Iterable[str], counts: NDArray[np.int64], grid: Grid) -> dict[str, dict[str, Any]]:
    total, pixel_area_m2 = int(counts.sum()), grid.pixel_area_m2
    return {
        name: {
            "pixels": pixels,
            "area_m2": pixel_area_m2 and pixels * pixel_area_m2,
            "share": pixels / total if total else None,
        }
        for name, pixels in zip(classes, counts.tolist(), strict=True)
    }


def _layer(path: Path) -> Layer | None:
    if not path.is_file():
        return None
    with open_raster(path) as dataset:
        return Layer(path, Grid.of(dataset))
