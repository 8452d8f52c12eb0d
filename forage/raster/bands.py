"""What a raster's bands and values mean: which are colours, what is white, and what is no data.

Values are scaled by a fixed rule, never stretched to a file's own range, so that one colour
is one number in every block, file and flight.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.errors import ImageError, UsageError
from forage.raster.pixels import Pixels

_COLOURS = ("red", "green", "blue")
_USUAL_SCALES = (1, 255, 65535)
# The brightest value must pass this share of full scale, which 12 bits kept in 16 don't.
_DARKEST = 1 / 16
# A model that learned from another encoding needs a picture exposed like a photo, which 14 bits in 16 aren't.
_DARKEST_CONVERTED = 1 / 4
_MOST_CLIPPED = 0.1


@dataclass(frozen=True)
class Encoding:
    """How to turn a raster's bands into `Pixels`.

    Attributes
    ----------
    bands
        Numbers, from 1, of the red, green and blue bands and then of the alpha band, if there is one.
    nodata
        A pixel with this value in all three colours is no data.
    full_scale
        The value that becomes 255. None for 8-bit data.
    lossy
        Whether compression has blurred the values.
    """

    bands: tuple[int, ...]
    nodata: float | None
    full_scale: float | None
    lossy: bool

    def decode(self, values: np.ndarray) -> Pixels:
        """Convert an array of `bands`."""
        colours = values[:3]
        if len(values) > 3:
            valid = values[3] > (127 if self.lossy else 0)
        else:
            valid = np.ones(colours.shape[1:], bool)
        if self.nodata is not None:
            valid &= (colours != self.nodata).any(axis=0)
        if colours.dtype.kind == "f":
            valid &= np.isfinite(colours).all(axis=0)
        return Pixels(colours if self.full_scale is None else _to_bytes(colours, self.full_scale), valid)


def choose_encoding(
    roles: Sequence[str],
    dtype: np.dtype,
    sample: Callable[[], np.ndarray],
    *,
    bands: str | Sequence[int] | None,
    full_scale: float | None,
    nodata: float | None = None,
    declared_bits: int | None = None,
    lossy: bool = False,
) -> Encoding:
    """Decide how to read a raster, or refuse.

    Parameters
    ----------
    roles
        What the file calls each band, in lower case.
    sample
        Gives (bands, n) values from all over the raster. Called only where the header leaves a doubt.
    bands, full_scale
        As for `open_picture`.
    """
    if dtype.kind not in "uif":
        raise ImageError(f"its values are of type {dtype}, not colours. Give an RGB picture.")
    if full_scale is not None and not 0 < full_scale < math.inf:
        raise UsageError(f"--full-scale must be a positive number, not {full_scale}.")
    if nodata is not None and nodata.is_integer() and dtype.kind != "f":
        nodata = int(nodata)  # or every comparison would widen the values to floats
    chosen = _colour_bands(roles, bands)
    last = len(roles)
    if "alpha" in roles and roles.index("alpha") + 1 not in chosen:
        chosen += (roles.index("alpha") + 1,)
    elif last not in chosen and _looks_like_alpha(sample()[-1]):
        chosen += (last,)
    if dtype == np.uint8:
        return Encoding(chosen, nodata, None, lossy)

    values = sample()[np.subtract(chosen, 1)]
    colours = values[:3, Encoding(chosen, nodata, None, lossy).decode(values[:, None]).valid[0]]
    # Grey pixels prove nothing: an undeclared fill is grey, and may have any value.
    colours = colours[:, (colours != colours[0]).any(axis=0)]
    return Encoding(chosen, nodata, _full_scale(colours, declared_bits, full_scale), lossy)


def _colour_bands(roles: Sequence[str], asked: str | Sequence[int] | None) -> tuple[int, ...]:
    count = len(roles)
    if count < 3:
        found = "one band" if count == 1 else f"{count} bands"
        palette = " with a palette" if "palette" in roles else ""
        raise ImageError(f"it has {found}{palette}, and forage needs red, green and blue. Export it as RGB.")
    if asked is not None:
        numbers = [str(part).strip() for part in (asked.split(",") if isinstance(asked, str) else asked)]
        if not (len(numbers) == len(set(numbers)) == 3 and all(map(str.isdecimal, numbers))):
            raise UsageError(f"--bands takes three different band numbers, such as 3,2,1, not {asked!r}.")
        if not all(1 <= int(number) <= count for number in numbers):
            raise ImageError(f"it has bands 1 to {count}, but --bands asks for {','.join(numbers)}.")
        return tuple(map(int, numbers))
    if all(colour in roles for colour in _COLOURS):
        return tuple(roles.index(colour) + 1 for colour in _COLOURS)
    if count <= 4 and not set(roles) & set(_COLOURS):
        return 1, 2, 3
    raise ImageError(
        f"it doesn't say which of its {count} bands ({', '.join(roles)}) are red, green and blue. "
        "Give their numbers, as in --bands 3,2,1."
    )


def _looks_like_alpha(values: np.ndarray) -> bool:
    """An unflagged last band is transparency if it is nearly all on or off, as infrared never is."""
    opaque = values.max(initial=0)
    return bool(opaque > 0 and np.mean((values == 0) | (values == opaque)) > 0.9 and opaque in _USUAL_SCALES)


def _full_scale(colours: np.ndarray, declared_bits: int | None, expected: float | None) -> float:
    brightest = float(colours.max(initial=0))
    if declared_bits and colours.dtype.kind != "f":
        own = 2.0**declared_bits - 1
    elif 2 < brightest <= 255 and (colours % 1 == 0).all():
        own = 255.0
    else:
        own = 1.0 if colours.dtype.kind == "f" else 65535.0

    def fits(scale: float, darkest: float) -> bool:
        return brightest > darkest * scale and bool(np.mean(colours > scale) < _MOST_CLIPPED)

    unusual = expected is not None and expected not in _USUAL_SCALES
    scale = expected if expected and unusual else own
    if not colours.size or fits(scale, _DARKEST if expected in (None, scale) else _DARKEST_CONVERTED):
        return scale
    if expected and fits(expected, _DARKEST):
        return expected
    raise ImageError(
        f"its {colours.dtype} values reach about {brightest:.5g}, which doesn't fit a scale on which "
        f"{scale:g} is white. Give the value that is white with --full-scale (4095 for 12 bits, 16383 for "
        "14, 10000 for scaled reflectance), and use the same one for all flights."
    )


def _to_bytes(colours: np.ndarray, full_scale: float) -> NDArray[np.uint8]:
    if colours.dtype not in (np.uint16, np.float32):
        colours = colours.astype(np.float32)
    if colours.dtype == np.float32:
        colours = np.fmin(np.fmax(colours, 0), full_scale)
    scaled = cv2.convertScaleAbs(colours.reshape(-1, colours.shape[-1]), alpha=255 / full_scale)
    return np.asarray(scaled, np.uint8).reshape(colours.shape)
