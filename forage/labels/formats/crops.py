"""A folder for each species, of pictures cropped to one plant."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from forage.classes import means_ground
from forage.errors import LabelError
from forage.imagery import Grid, Pixels
from forage.imagery.pixels import Read, Source
from forage.labels.labels import Labels
from forage.labels.regions import Area, Box, Ellipse
from forage.labels.shapes import Shape
from forage.labels.sources import Options

MAX_CROP_PX = 16_000_000
# Ground and foliage are never this even along a whole row, and padding saved as JPEG is no rougher.
_FLAT_LEVELS = 6
# JPEG smears colour twice as far as it does brightness.
_LUMA = np.array([0.299, 0.587, 0.114])


def read_crop(path: Path, name: str, options: Options) -> Labels:
    """A crop of a species labels its heart; one of ground labels all of it. Padding is no data."""
    picture = options.pairing.open(path)
    if picture.grid.width * picture.grid.height > MAX_CROP_PX:
        raise LabelError(
            f"{path} has no label file, and is too large to be a crop of one plant. Label it first."
        )
    content = _content(picture.read(), lossy=path.suffix.lower() in (".jpg", ".jpeg"))
    if content.is_empty:
        raise LabelError(f"{path} is one flat colour. Remove it from the crops.")
    is_ground = means_ground(options.species.resolve(name))
    region = Area.rectangle(*content) if is_ground else Ellipse.heart_of(*content)
    picture = replace(picture, source=_Unpadded(picture.source, content))
    return Labels(
        picture.name,
        picture.grid,
        picture,
        str(path),
        shapes=(Shape(name, region, str(path), 1),),
        cutout=True,
    )


def _content(pixels: Pixels, lossy: bool) -> Box:
    """What is left without the flat rows and columns, of any colour, at the rim."""
    rgb, valid = pixels
    top, bottom = _span(rgb, valid, lossy)
    left, right = _span(rgb[:, top:bottom].swapaxes(1, 2), valid[top:bottom].T, lossy)
    return Box(left, top, right, bottom)


def _span(rgb: np.ndarray, valid: np.ndarray, lossy: bool) -> tuple[int, int]:
    return _padding_rows(rgb, valid, lossy), len(valid) - _padding_rows(rgb[:, ::-1], valid[::-1], lossy)


def _padding_rows(rgb: np.ndarray, valid: np.ndarray, lossy: bool) -> int:
    grey = np.tensordot(_LUMA, rgb, 1)
    textured = grey.max(1, where=valid, initial=0) - grey.min(1, where=valid, initial=255) > _FLAT_LEVELS
    flat_rows = int(textured.argmax()) if textured.any() else len(valid)
    if not (lossy and 0 < flat_rows < len(valid)):
        return flat_rows
    # JPEG ripples the padding beside the plant, where it still keeps close to its own colour.
    strangeness = np.abs(rgb.astype(int) - rgb[:, :1, :1]).mean((0, 2))
    is_plant = strangeness[flat_rows:] > np.median(strangeness[textured]) / 2
    return flat_rows + int(is_plant.argmax()) + 1


@dataclass(frozen=True)
class _Unpadded:
    source: Source
    content: Box
    by_rows = True

    @property
    def grid(self) -> Grid:
        return self.source.grid

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            yield partial(self._read, read)

    def _read(self, read: Read, window: Window) -> Pixels:
        rgb, valid = read(window)
        inside = np.zeros_like(valid)
        if not (part := self.content & Box.of(window)).is_empty:
            inside[part.within(Box.of(window))] = True
        return Pixels(rgb, valid & inside)
