"""What LabelMe's JSON and XML have in common: shapes drawn in the pixels of one picture."""

import io
import logging
import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from forage.errors import LabelError
from forage.imagery import Grid, open_raster
from forage.imagery.orientation import orientation_of
from forage.labels.labels import Labels
from forage.labels.regions import Box, Mask
from forage.labels.shapes import Shape
from forage.sheets.files import MAX_SHAPES

log = logging.getLogger(__name__)

MAX_COORDINATE_PX = 1_000_000
MAX_MASK_PX = 150_000_000
MAX_SHAPE_VERTICES = 200_000
MAX_COVERED_WITHOUT_PICTURE_PX = 500_000_000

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
    boxes = [shape.region.box for shape in shapes]
    size = size or (max([1, *(box.right for box in boxes)]), max([1, *(box.bottom for box in boxes)]))
    whole = Box(0, 0, *size)
    covered = sum(math.prod(part.shape) for box in boxes if not (part := box & whole).is_empty)
    # No picture vouches for the size here, and one mistyped number can make it hours of work.
    if max(size) > MAX_COORDINATE_PX or min(covered, math.prod(size)) > MAX_COVERED_WITHOUT_PICTURE_PX:
        raise LabelError(
            f"{file}: its picture {name!r} was not found, and shapes over {size[0]:,} x {size[1]:,} pixels "
            "are beyond the limit without one. Check the coordinates, or give the picture with --image."
        )
    return Labels(name, Grid(*size))


def drawn_on(labels: Labels, path: Path, size: Size | None, shapes: Sequence[Shape]) -> Labels:
    """Put `shapes` on a picture, having checked that it has the size and pose in which they were drawn."""
    if labels.picture and labels.picture.path and not labels.grid.transform.is_identity:
        with open_raster(labels.picture.path) as dataset:
            if orientation_of(dataset):
                raise LabelError(
                    f"{labels.picture} has an orientation tag, which labelling tools obey and its "
                    f"georeferencing doesn't, so {path} would lie on the wrong pixels. Remove the "
                    "georeferencing, or remove the tag and label it again."
                )
    if size and size != (labels.grid.width, labels.grid.height):
        raise LabelError(
            f"{path} was drawn on a picture of {size[0]} x {size[1]} pixels, but "
            f"{labels.picture or labels.name} "
            f"is {labels.grid.width} x {labels.grid.height}. "
            "Give the picture that was labelled, not resized or turned."
        )
    return replace(labels, file=str(path), shapes=tuple(shapes))
