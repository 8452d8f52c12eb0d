"""What the files of all labelling tools share: limits, points, masks, and the picture they were drawn on."""

import io
import logging
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rasterio.windows import Window

from forage.classes import means_ground
from forage.errors import LabelError
from forage.geo.grid import Grid, bounds_of, overlap, spanning
from forage.labels.annotations import Labels
from forage.labels.shapes import Bitmap, Mark, Mask, Shape
from forage.raster.datasets import open_raster
from forage.raster.photos import orientation_of
from forage.safe_read import MAX_SHAPES

log = logging.getLogger(__name__)

MAX_COORDINATE_PX = 1_000_000
MAX_MASK_PX = 150_000_000
MAX_SHAPE_VERTICES = 200_000
MAX_COVERED_WITHOUT_PICTURE_PX = 500_000_000

# For each EXIF orientation, whether the stored x and y are mirrored. From 5 up they are then swapped.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 5: (0, 0), 6: (0, 1), 7: (1, 1), 8: (1, 0)}

Size = tuple[int, int]
"""Width and height."""


def check_amount(path: Path, vertices: Sequence[int]) -> None:
    """Refuse a file whose shapes, each with so many `vertices`, are past the limits."""
    for found, limit, what in (
        (len(vertices), MAX_SHAPES, "shapes"),
        (max(vertices, default=0), MAX_SHAPE_VERTICES, "vertices in one shape"),
    ):
        if found > limit:
            raise LabelError(
                f"{path} has {found:,} {what}, over the limit of {limit:,}. Simplify or split it."
            )


def as_points(pairs: object) -> NDArray[np.float64]:
    """(n, 2) coordinates. Raises ValueError, saying what is wrong."""
    try:
        points = np.array(pairs, np.float64)
    except (OverflowError, TypeError, ValueError):
        raise ValueError("its points are not pairs of numbers") from None
    if points.size and points.shape[1:] != (2,):
        raise ValueError("its points are not pairs of numbers")
    if not (np.abs(points) <= MAX_COORDINATE_PX).all():
        raise ValueError(f"a coordinate is missing, or beyond the limit of {MAX_COORDINATE_PX:,} pixels")
    return points.reshape(-1, 2)


@contextmanager
def faults_of(shape: str) -> Iterator[None]:
    """Say which shape a ValueError is about."""
    try:
        yield
    except ValueError as cause:
        raise LabelError(f"{shape}: {cause}. Mend or delete it.") from None


def leave_out(shape: str) -> None:
    log.warning("%s has too few points to cover anything, and is left out.", shape)


def decode_mask(png: bytes) -> Mask:
    """The pixels that a PNG marks. Raises ValueError, saying what is wrong."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(png), formats=["PNG"]) as image:
            if image.width * image.height > MAX_MASK_PX:
                raise Image.DecompressionBombError
            if image.mode in ("RGBA", "LA") and (alpha := np.asarray(image.getchannel("A"))).min() < 255:
                # The web tool's masks are translucent, with soft edges: the outline is at half strength.
                return alpha > alpha.max() // 2
            values = np.asarray(image if len(image.getbands()) == 1 else image.convert("RGB"))
            return (values if values.ndim == 2 else values.max(axis=2)) != 0
    except Image.DecompressionBombError:
        raise ValueError(f"its mask is over the limit of {MAX_MASK_PX:,} pixels") from None
    except (OSError, SyntaxError):
        raise ValueError("its mask is not a readable PNG") from None


def stated_size(width: object, height: object) -> Size | None:
    try:
        size = int(float(str(width))), int(float(str(height)))
    except (OverflowError, ValueError):
        return None
    return size if 0 < min(size) <= max(size) <= MAX_COORDINATE_PX else None


def without_picture(file: str | Path, name: str, size: Size | None, shapes: Iterable[Shape]) -> Labels:
    """Empty labels for a picture that isn't at hand: of the stated size, or else holding `shapes`."""
    windows = [shape.region.window for shape in shapes]
    size = size or bounds_of(spanning([Window(0, 0, 1, 1), *windows]))[2:]
    whole = Window(0, 0, *size)
    covered = sum(part.width * part.height for window in windows if (part := overlap(window, whole)))
    # No picture vouches for the size here, and one mistyped number can make it hours of work.
    if max(size) > MAX_COORDINATE_PX or min(covered, math.prod(size)) > MAX_COVERED_WITHOUT_PICTURE_PX:
        raise LabelError(
            f"{file}: its picture {name!r} was not found, and shapes over {size[0]:,} x {size[1]:,} pixels "
            "are beyond the limit without one. Check the coordinates, or give the picture with --image."
        )
    return Labels(name, Grid(*size))


def plant_windows(shapes: Iterable[Shape]) -> list[Window]:
    """Where two flights over one place differ most."""
    return [shape.region.window for shape in shapes if not means_ground(shape.name)]


def drawn_on(
    labels: Labels, path: Path, size: Size | None, shapes: Sequence[Shape], *, obeys_exif: bool = True
) -> Labels:
    """Put `shapes` on a picture, having checked that it has the size and pose in which they were drawn.

    Parameters
    ----------
    obeys_exif
        Whether the tool shows a photo as its orientation tag asks. A `size` that tells is believed instead.
    """
    picture = labels.picture
    shown = labels.grid.width, labels.grid.height
    if picture and (code := picture.orientation):
        stored = (shown[1], shown[0]) if code >= 5 else shown
        if size == stored != shown or (not obeys_exif and size in (None, stored)):
            shapes = [_turned(shape, code, stored) for shape in shapes]
            size = shown
    elif obeys_exif and picture and picture.path and labels.grid.is_georeferenced and not labels.chip:
        with open_raster(picture.path) as dataset:
            if orientation_of(dataset):
                raise LabelError(
                    f"{picture} has an orientation tag, which labelling tools obey and its georeferencing "
                    f"doesn't, so {path} would lie on the wrong pixels. Remove the georeferencing, or remove "
                    "the tag and label it again."
                )
    if size and size != shown:
        raise LabelError(
            f"{path} was drawn on a picture of {size[0]} x {size[1]} pixels, but {picture or labels.name} "
            f"is {shown[0]} x {shown[1]}. Give the picture that was labelled, not resized or turned."
        )
    return replace(labels, file=str(path), shapes=tuple(shapes))


def _turned(shape: Shape, code: int, stored: Size) -> Shape:
    """A shape on a photo's stored pixels, as it lies on the upright photo."""

    def turn(bounds: Sequence[float]) -> list[float]:
        corners = np.reshape(bounds, (2, 2))
        corners = np.sort(np.where(_MIRRORED[code], stored - corners, corners), axis=0)
        return (corners[:, ::-1] if code >= 5 else corners).ravel().tolist()

    part = overlap(shape.region.window, Window(0, 0, *stored))
    if part is None:
        return replace(shape, region=Bitmap.of(np.zeros((0, 0), np.bool_)), mark=None)
    across, down = _MIRRORED[code]
    mask = shape.region.mask(part)[:: -1 if down else 1, :: -1 if across else 1]
    left, top = map(int, turn(bounds_of(part))[:2])
    return replace(
        shape,
        region=Bitmap.of(mask.T if code >= 5 else mask, left, top),
        mark=shape.mark and Mark.between(*turn(shape.mark.bounds)),
        # As a mask without a group, an outline would be taken for as many plants as it has parts.
        group=shape.group or (None if isinstance(shape.region, Bitmap) else f"#{shape.number}"),
    )
