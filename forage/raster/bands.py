"""What a raster's bands and values mean: which are colours, what is white, and what is no data.

Values are scaled by a fixed rule, never stretched to a file's own range, so that one colour
is one number in every block, file and flight.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.errors import ImageError, UsageError
from forage.raster.pixels import Pixels

_COLOURS = ("red", "green", "blue")
_WAVELENGTHS_NM = {"blue": (440, 470, 500), "green": (500, 550, 590), "red": (600, 660, 700)}
"""Each colour's shortest, best and longest."""
_ROLE_WORDS = {
    # "Red edge" and "near infrared" aren't red, so these come first.
    "other": "edge rededge re nir ir infrared nearinfrared infrarot infrarouge lwir thermal pan panchro ndvi",
    "alpha": "alpha mask transparency",
    "red": "red rot rouge rojo rosso rood vermelho",
    "green": "green grün gruen vert verde groen",
    "blue": "blue blau bleu azul blu blauw",
}
# Programs fill floats with NaN, infinity, 3.4e38 or 9.97e36, and not all of them say so.
_FLOAT_FILL = np.float32(1e30)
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
        A value for each colour. A pixel that has all three is no data, and so is one with any that is
        outside the scale, and therefore can't be a colour.
    full_scale
        The value that becomes 255. None for 8-bit data.
    lossy
        Whether compression has blurred the values.
    """

    bands: tuple[int, ...]
    nodata: tuple[float, ...] | None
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
            differs = [band != value for band, value in zip(colours, self.nodata, strict=True)]
            valid &= differs[0] | differs[1] | differs[2]
            for band_differs, value in zip(differs, self.nodata, strict=True):
                if not 0 <= value <= (self.full_scale or 255):
                    valid &= band_differs
        if colours.dtype.kind == "f":
            valid &= (abs(colours) < _FLOAT_FILL).all(axis=0)
        if self.full_scale is None:
            return Pixels(colours, valid)
        if colours.dtype.kind != "u":
            # Reflectance dips a little below 0 in shadows. Only a fill such as -9999 is far below.
            valid &= colours.min(axis=0) >= -self.full_scale
        return Pixels(_to_bytes(colours, self.full_scale), valid)


def band_roles(names: Sequence[str | None], flags: Sequence[str]) -> list[str]:
    """What each band holds. Names outrank flags, which writers set to red, green, blue and alpha unasked.

    >>> band_roles(["Blue-475", "G", "668 nm", "Red edge"], ["red", "green", "blue", "alpha"])
    ['blue', 'green', 'red', 'red edge']
    """
    names_only = [(name or "").strip().lower() for name in names]
    named = [_named_role(name) for name in names_only]
    names_colours = any(role in _COLOURS for role, _ in named)
    roles = []
    for name, (role, miss_nm), flag in zip(names_only, named, flags, strict=True):
        if role is None:
            roles.append(name if name and names_colours else flag)
        elif role == "other" or miss_nm > min(miss for other, miss in named if other == role):
            roles.append(name)
        else:
            roles.append(role)
    return roles


def _named_role(name: str) -> tuple[str | None, float]:
    """The role that a band's name gives it, if any, and how far its wavelength is from that colour's best."""
    name = re.sub(r"0\.(\d{1,3})\d* ?(micro\w+|[u\u00b5\u03bc]m)", lambda found: f"{found[1]:0<3} nm", name)
    name = re.sub(r"nanomet\w+", "nm", name)
    words = set(re.findall(r"[^\W\d_]+", name.replace("band", " "))) - {"nm"}
    wavelength = re.search(r"(?<![\d.])[4-9]\d\d(?!\d)", name)
    role = next((role for role, known in _ROLE_WORDS.items() if words & set(known.split())), None)
    if role is None and not re.search(r"b\W?\d\d?(?!\d)", name):  # B2 is the second band
        role = next((colour for colour in _COLOURS if words == {colour[0]}), None)
    if not wavelength:
        return role, 0
    nanometres = int(wavelength[0])
    if role is None and (not words or "nm" in name):
        fitting = (colour for colour, (low, _, high) in _WAVELENGTHS_NM.items() if low <= nanometres < high)
        role = next(fitting, "other")
    return role, abs(nanometres - _WAVELENGTHS_NM[role][1]) if role in _WAVELENGTHS_NM else 0


def choose_encoding(
    roles: Sequence[str],
    dtype: np.dtype,
    sample: Callable[[], np.ndarray],
    *,
    bands: str | Sequence[int] | None,
    full_scale: float | None,
    nodata: Sequence[float | None] = (),
    is_imagery: Callable[[int], bool] = lambda band: False,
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
    nodata
        Each band's no-data value.
    is_imagery
        Whether the band of this number, though flagged as alpha, holds something else.
    """
    if dtype.kind not in "uif":
        raise ImageError(f"its values are of type {dtype}, not colours. Give an RGB picture.")
    if full_scale is not None and not 0 < full_scale < math.inf:
        raise UsageError(f"--full-scale must be a positive number, not {full_scale}.")
    chosen = _colour_bands(roles, bands)
    alpha = roles.index("alpha") + 1 if "alpha" in roles else None
    last = len(roles)
    if alpha and alpha not in chosen:
        chosen += () if is_imagery(alpha) else (alpha,)
    elif last not in chosen and _looks_like_alpha(sample()[-1]):
        chosen += (last,)
    encoding = Encoding(chosen, _nodata_of_colours(nodata, chosen[:3], dtype), None, lossy)
    if dtype == np.uint8:
        return encoding

    values = sample()[np.subtract(chosen, 1)]
    colours = values[:3, encoding.decode(values[:, None]).valid[0]]
    # Grey pixels prove nothing: an undeclared fill is grey, and may have any value.
    colours = colours[:, (colours != colours[0]).any(axis=0)]
    return replace(encoding, full_scale=_full_scale(colours, declared_bits, full_scale))


def is_graded(values: np.ndarray) -> bool:
    """Whether most of a band that is not off is neither fully on, as with infrared but never with alpha."""
    brightest = float(values.max(initial=0))
    lit = values[values > 0.05 * brightest]
    return bool(lit.size and np.mean(lit < 0.97 * brightest) > 0.5)


def _nodata_of_colours(
    nodata: Sequence[float | None], bands: Sequence[int], dtype: np.dtype
) -> tuple[float, ...] | None:
    values = [value for band in bands if nodata and (value := nodata[band - 1]) is not None]
    if len(values) < len(bands) or any(map(math.isnan, values)):
        return None
    # Whole numbers, or every comparison would widen the band to floats.
    return tuple(int(value) if value.is_integer() and dtype.kind != "f" else value for value in values)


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
    is_other_light = any(_named_role(role)[0] == "other" for role in roles[:3])
    if count <= 4 and not set(roles) & set(_COLOURS) and not is_other_light:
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
