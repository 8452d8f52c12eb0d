"""Photos that are stored on their side or mirrored, seen as viewers and LabelMe show them.

Codes are EXIF's: 1 is upright, and from 5 up the stored rows are columns.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from rasterio.io import DatasetReader

from forage.imagery.grid import Grid
from forage.imagery.pixels import HeldPixels, Pixels, Read, Source

_ORIENTATION_TAG = 0x0112
_LARGEST_PHOTO_PX = 89_000_000  # Pillow warns past this
_FLIPPED_AXES = {2: (-1,), 3: (-1, -2), 4: (-2,), 5: (), 6: (-2,), 7: (-1, -2), 8: (-1,)}


@dataclass(frozen=True)
class Turned:
    source: Source
    code: int
    by_rows = True

    @property
    def grid(self) -> Grid:
        stored = self.source.grid
        return (
            Grid(stored.height, stored.width, stated_gsd_m=stored.stated_gsd_m) if self.code >= 5 else stored
        )

    @contextmanager
    def opened(self) -> Iterator[Read]:
        with self.source.opened() as read:
            stored: tuple[np.ndarray, ...] = read(self.source.grid.whole)
        flipped = [np.flip(values, _FLIPPED_AXES[self.code]) for values in stored]
        pixels = Pixels(*(values.swapaxes(-1, -2) if self.code >= 5 else values for values in flipped))
        with HeldPixels(self.grid, self.grid.whole, pixels).opened() as read:
            yield read


def orientation_of(dataset: DatasetReader) -> int | None:
    """The code by which a file asks to be turned or mirrored, if it does."""
    code: object = None
    if dataset.driver == "JPEG":
        code = dataset.tags().get("EXIF_Orientation")
    elif dataset.width * dataset.height <= _LARGEST_PHOTO_PX:
        from PIL import Image

        # GDAL shows the tag only for JPEG. What Pillow can't open, LabelMe can't have turned.
        with suppress(OSError, ValueError), Image.open(dataset.name) as photo:
            code = Image.Image.getexif(photo).get(_ORIENTATION_TAG)  # PNG's own method decodes the pixels
    return int(str(code)) if str(code) in map(str, _FLIPPED_AXES) else None
