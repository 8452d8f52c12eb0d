"""Class colours over a photo, with a title, legend and scale bar. Pictures are (height, width, 3) RGB bytes.

Drawn with OpenCV, which starts in a tenth of matplotlib's time.
"""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, NO_DATA, Colour

Image = NDArray[np.uint8]

PAPER: Colour = (255, 255, 255)
_INK: Colour = (30, 30, 30)
_NO_DATA_COLOUR: Colour = (222, 222, 222)
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.6
_MARGIN_PX, _LINE_PX, _SWATCH_PX = 14, 28, 18
_LEAST_WIDTH_PX = 640


def paint(codes: NDArray[np.uint8], colours: Sequence[Colour] | Mapping[int, Colour]) -> Image:
    """Colour each code. A code without a colour is left as paper."""
    table = np.full((256, 3), PAPER, np.uint8)
    for code, colour in colours.items() if isinstance(colours, Mapping) else enumerate(colours):
        table[code] = colour
    return table.take(codes, axis=0)


def blend(photo: Image, painted: Image, where: NDArray[np.bool_], opacity: float = 0.6) -> Image:
    """Lay `painted` over `photo`, only `where`."""
    mixed = cv2.addWeighted(painted, opacity, photo, 1 - opacity, 0)
    return np.asarray(cv2.copyTo(mixed, where.astype(np.uint8), photo.copy()), np.uint8)


def with_legend(
    picture: Image,
    title: str,
    legend: Sequence[tuple[str, Colour]],
    *,
    gsd_m: float | None = None,
    pixels_per_pixel: float = 1,
) -> bytes:
    """Make a PNG of `picture` under a title, and over a scale bar and a legend.

    Parameters
    ----------
    gsd_m
        The size of one of `picture`'s pixels. Without it, the scale bar counts the original's pixels,
        of which `pixels_per_pixel` span one of these.
    """
    height, width = picture.shape[:2]
    inner = max(width, _LEAST_WIDTH_PX)
    entries, x, line = [], 0, 1
    for label, colour in legend:
        text = _fitted(label, inner - 2 * _SWATCH_PX)
        span = _SWATCH_PX + 8 + _width(text)
        if x and x + span > inner:
            x, line = 0, line + 1
        entries.append((x, line, text, colour))
        x += span + 2 * _MARGIN_PX

    top = _LINE_PX + _MARGIN_PX
    below = top + height + _MARGIN_PX
    page = np.full(
        (below + (line + 1) * _LINE_PX + _MARGIN_PX // 2, inner + 2 * _MARGIN_PX, 3), 255, np.uint8
    )
    page[top : top + height, _MARGIN_PX : _MARGIN_PX + width] = picture
    _write(page, _fitted(title, inner), _MARGIN_PX, _MARGIN_PX)

    bar_px, length = scale_bar(width, gsd_m, pixels_per_pixel)
    page[below + 6 : below + 12, _MARGIN_PX : _MARGIN_PX + bar_px] = _INK
    _write(page, length, _MARGIN_PX + bar_px + 8, below)
    for x, line, text, colour in entries:
        left, y = _MARGIN_PX + x, below + line * _LINE_PX
        page[y : y + _SWATCH_PX, left : left + _SWATCH_PX] = _INK
        page[y + 1 : y + _SWATCH_PX - 1, left + 1 : left + _SWATCH_PX - 1] = colour
        _write(page, text, left + _SWATCH_PX + 8, y)
    return encode_png(page)


def scale_bar(width_px: int, gsd_m: float | None, pixels_per_pixel: float = 1) -> tuple[int, str]:
    """The length in pixels, and the label, of a round distance that spans up to a quarter of a picture.

    >>> scale_bar(1000, 0.03)
    (167, '5 m')
    """
    unit = gsd_m or pixels_per_pixel
    most = width_px * unit / 4
    power = 10 ** math.floor(math.log10(most))
    length = power * max(step for step in (1, 2, 5) if step == 1 or step * power <= most)
    label = f"{length:g} px" if not gsd_m else f"{length:g} m" if length >= 1 else f"{100 * length:g} cm"
    return round(length / unit), label


def encode_png(picture: Image) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def encode_jpeg(picture: Image, quality: int, *, fine_colour: bool = False) -> bytes:
    """With `fine_colour`, colour is kept at full resolution, for when a bloom may be one pixel."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    if fine_colour:
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def _write(page: Image, text: str, left: int, top: int) -> None:
    cv2.putText(page, text, (left, top + _SWATCH_PX - 3), _FONT, _FONT_SCALE, _INK, 1, cv2.LINE_AA)


def _width(text: str) -> int:
    return cv2.getTextSize(text, _FONT, _FONT_SCALE, 1)[0][0]


def _fitted(text: str, width_px: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text[:200])
    while _width(text) > width_px:
        text = text[:-4] + "..."
    return text


def preview_png(
    photo: Image | None,
    codes: NDArray[np.uint8],
    labels: Sequence[str],
    colours: Sequence[Colour],
    title: str,
    gsd_m: float | None,
    pixels_per_pixel: float,
) -> bytes:
    """Species over the photo, or on plain ground without one. `labels` and `colours` go by class code."""
    picture = paint(codes, {**dict(enumerate(colours)), NO_DATA: _NO_DATA_COLOUR})
    legend = list(zip(labels, colours, strict=True))
    missing = codes == NO_DATA
    if photo is not None:
        picture = blend(blend(photo, picture, codes != GROUND), picture, missing, opacity=1)
        del legend[GROUND]
    if missing.any():
        legend.append(("no data", _NO_DATA_COLOUR))
    return with_legend(picture, title, legend, gsd_m=gsd_m, pixels_per_pixel=pixels_per_pixel)
