"""Class colours over a photo, legends and scale bars, and a map's preview.

Pictures are (height, width, 3) RGB bytes. They are drawn with OpenCV and Pillow, which start in a tenth of
matplotlib's time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from forage.classes import GROUND, NO_DATA, Colour, is_species
from forage.figures.fonts import default_font, font_for, legible
from forage.geo.grid import Grid
from forage.results import format_number

Image = NDArray[np.uint8]

PAPER: Colour = (255, 255, 255)
_INK: Colour = (30, 30, 30)
_BLACK: Colour = (0, 0, 0)
_NO_DATA_COLOUR: Colour = (222, 222, 222)
_FONT_PX = 16
_MARGIN_PX = 14
_LINE_PX = 28
_SWATCH_PX = 18
_LEAST_WIDTH_PX = 640

_PAGE_PX = 1400
_TALLEST_OVERVIEW_PX = 800
_CLOSE_UP_HEIGHT_PX = 300
_LOCATOR_HEIGHT_PX = 180
_MOST_CLOSE_UPS = 12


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
    return encode_png(_framed(picture, title, legend, scale_bar(picture.shape[1], gsd_m, pixels_per_pixel)))


def _framed(picture: Image, title: str, legend: Sequence[tuple[str, Colour]], bar: tuple[int, str]) -> Image:
    height, width = picture.shape[:2]
    inner = max(width, _LEAST_WIDTH_PX)
    entries = []
    x = 0
    line = 1
    for label, colour in legend:
        text = _fitted(label, inner - 2 * _SWATCH_PX)
        span = _SWATCH_PX + 8 + _width(text)
        if x and x + span > inner:
            x = 0
            line += 1
        entries.append((x, line, text, colour))
        x += span + 2 * _MARGIN_PX

    top = _LINE_PX + _MARGIN_PX
    below = top + height + _MARGIN_PX
    page = np.full(
        (below + (line + 1) * _LINE_PX + _MARGIN_PX // 2, inner + 2 * _MARGIN_PX, 3), 255, np.uint8
    )
    page[top : top + height, _MARGIN_PX : _MARGIN_PX + width] = picture
    write_text(page, _fitted(title, inner), _MARGIN_PX, _MARGIN_PX)

    bar_px, length = bar
    page[below + 6 : below + 12, _MARGIN_PX : _MARGIN_PX + bar_px] = _INK
    write_text(page, length, _MARGIN_PX + bar_px + 8, below)
    for x, line, text, colour in entries:
        left, y = _MARGIN_PX + x, below + line * _LINE_PX
        page[y : y + _SWATCH_PX, left : left + _SWATCH_PX] = _INK
        page[y + 1 : y + _SWATCH_PX - 1, left + 1 : left + _SWATCH_PX - 1] = colour
        write_text(page, text, left + _SWATCH_PX + 8, y)
    return page


def scale_bar(width_px: int, gsd_m: float | None, pixels_per_pixel: float = 1) -> tuple[int, str]:
    """The length in pixels, and the label, of a round distance that spans up to a quarter of a picture.

    >>> scale_bar(1000, 0.03)
    (167, '5 m')
    """
    unit = gsd_m or pixels_per_pixel
    most = width_px * unit / 4
    power = 10 ** math.floor(math.log10(most))
    length = power * max(step for step in (1, 2, 5) if step == 1 or step * power <= most)
    if not gsd_m:
        label = f"{length:g} px"
    elif length >= 1:
        label = f"{length:g} m"
    else:
        label = f"{100 * length:g} cm"
    return round(length / unit), label


def encode_png(picture: Image) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def encode_jpeg(picture: Image, quality: int, *, fine_colour: bool = False) -> bytes:
    """With `fine_colour`, colour is kept at full resolution, for when a bloom may be one pixel."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality]
    if fine_colour:
        options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    return cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def write_text(
    page: Image, text: str, left: int, top: int, size_px: int = _FONT_PX, colour: Colour = _INK
) -> None:
    """Write a line in any script. Whatever passes the page's edge is cut off."""
    runs = _runs(legible(text), size_px)
    strip = page[top : top + size_px * 3 // 2, left : left + _width(text, size_px) + 2]
    if strip.size:
        canvas = Pillow.fromarray(strip)
        x = 0.0
        for font, run in runs:
            ImageDraw.Draw(canvas).text((x, size_px - 1), run, colour, font, anchor="ls")
            x += font.getlength(run)
        strip[:] = np.asarray(canvas)


def _runs(text: str, size_px: int) -> list[tuple[ImageFont.FreeTypeFont, str]]:
    return [(_font(path or default_font(), size_px), "".join(run)) for path, run in groupby(text, font_for)]


@cache
def _font(path: Path, size_px: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size_px)


def _width(text: str, size_px: int = _FONT_PX) -> int:
    return math.ceil(sum(font.getlength(run) for font, run in _runs(legible(text), size_px)))


def _fitted(text: str, width_px: int) -> str:
    text = legible(text[:200])
    while _width(text) > width_px and len(text) > 4:
        text = text[: -max(4, len(text) // 10)] + "..."
    return text


@dataclass(frozen=True)
class CloseUp:
    """A part of a photo and its map, pixel for pixel as the model saw it.

    Attributes
    ----------
    blooms
        (n, 2) the column and row of each counted bloom.
    centre
        Where it lies in the picture, as shares of the width and the height.
    """

    photo: Image
    codes: NDArray[np.uint8]
    blooms: NDArray[np.float64]
    centre: tuple[float, float]
    gsd_m: float | None


def overview_grid(grid: Grid) -> Grid:
    """The pixels in which a preview shows a whole picture."""
    whole = grid.fitted(_PAGE_PX)
    width_px = _PAGE_PX if _is_stacked(whole.shape) else (_PAGE_PX - _MARGIN_PX) // 2
    scale = min(1, width_px / whole.width, _TALLEST_OVERVIEW_PX / whole.height)
    return grid.resized(max(1, int(whole.width * scale)), max(1, int(whole.height * scale)))


def close_up_shape(class_count: int) -> tuple[int, int]:
    """The height and width that fill the page with a close-up of each class."""
    across = max(3, class_count) if class_count <= 6 else 4
    return _CLOSE_UP_HEIGHT_PX, (_PAGE_PX + _MARGIN_PX) // across - _MARGIN_PX


def preview_png(
    photo: Image | None,
    codes: NDArray[np.uint8],
    grid: Grid,
    *,
    title: str,
    areas: Mapping[str, Mapping[str, Any]],
    colours: Sequence[Colour],
    close_ups: Mapping[int, CloseUp] | None = None,
) -> bytes:
    """The photo beside its map, over a close-up of each class.

    No class colour is laid over the photo, where a missed flower of that colour would pass for a mapped one.
    Each species also has a map of its own and outlines in black and white, so nothing rests on telling hues.

    Parameters
    ----------
    photo, codes
        On ``overview_grid(grid)``.
    areas
        As `SpeciesMap.areas`.
    close_ups
        By class code.
    """
    picture = paint(codes, {**dict(enumerate(colours)), NO_DATA: _NO_DATA_COLOUR})
    if photo is not None:
        panels = [blend(photo, picture, codes == NO_DATA, opacity=1), picture]
        picture = _in_rows(panels, across=1 if _is_stacked(codes.shape) else 2)
    labels = [f"{name} ({_amount(area)})" for name, area in areas.items()]
    legend = list(zip(labels, colours, strict=True))
    if (codes == NO_DATA).any():
        legend.append(("no data", _NO_DATA_COLOUR))
    width_px = codes.shape[1]
    gsd_m = grid.pixel_size_m and grid.pixel_size_m[0] * grid.width / width_px
    page = _framed(picture, title, legend, scale_bar(width_px, gsd_m, grid.width / width_px))
    if close_ups:
        page = _in_rows([page, _close_up_sheet(close_ups, codes, areas)], across=1, gap_px=0)
    return encode_png(page)


def _is_stacked(shape: Sequence[int]) -> bool:
    """Whether a picture is so wide that its map goes below it."""
    return shape[1] > max(3 * shape[0], _PAGE_PX // 2)


def _amount(area: Mapping[str, Any]) -> str:
    cover = f"{format_number(100 * (area['share'] or 0))}%"
    count = area.get("count")
    return cover if count is None else f"{cover}, {count:,} {'bloom' if count == 1 else 'blooms'}"


def _close_up_sheet(
    close_ups: Mapping[int, CloseUp], overview: NDArray[np.uint8], areas: Mapping[str, Mapping[str, Any]]
) -> Image:
    """A column for each of the commonest species, and then one for what was left as ground."""
    names = list(areas)
    commonest = sorted(close_ups, key=lambda code: (code != GROUND, -areas[names[code]]["pixels"], code))
    shown = sorted(commonest[:_MOST_CLOSE_UPS], key=lambda code: (code == GROUND, code))
    width_px = close_up_shape(len(names))[1]
    columns = []
    for code in shown:
        heading = np.full((_LINE_PX - 4, width_px, 3), 255, np.uint8)
        text = "ground: most colourful" if code == GROUND else names[code]
        write_text(heading, _fitted(text, width_px), 0, 0)
        locator = _locator(overview, code, close_ups[code].centre, width_px)
        columns.append(_in_rows([heading, locator, _outlined(close_ups[code], code)], across=1, gap_px=4))
    sheet = _in_rows(columns, across=(_PAGE_PX + _MARGIN_PX) // (width_px + _MARGIN_PX))

    gsd_m = close_ups[shown[0]].gsd_m
    size = f", {100 * gsd_m:.3g} cm a pixel" if gsd_m else ""
    key = f"Each class alone, and the ringed place at full size{size}."
    key += " Solid outline: that species. Dashed: another."
    if any(area.get("count") is not None for area in areas.values()):
        key += " Dot: a counted bloom."
    page = np.full((_LINE_PX + len(sheet) + _MARGIN_PX, _PAGE_PX + 2 * _MARGIN_PX, 3), 255, np.uint8)
    write_text(page, f"{key} No outline: not mapped.", _MARGIN_PX, 0)
    page[_LINE_PX:-_MARGIN_PX, _MARGIN_PX : _MARGIN_PX + sheet.shape[1]] = sheet
    return page


def _locator(overview: NDArray[np.uint8], code: int, centre: tuple[float, float], width_px: int) -> Image:
    """Where one class is, in white on black, and a ring round the close-up."""
    height, width = overview.shape
    scale = min(width_px / width, _LOCATOR_HEIGHT_PX / height)
    size = max(1, int(width * scale)), max(1, int(height * scale))
    levels = np.zeros(256, np.uint8)
    levels[NO_DATA] = _NO_DATA_COLOUR[0] // 2
    levels[code] = 255
    grey = cv2.resize(cv2.LUT(overview, levels), size, interpolation=cv2.INTER_AREA)
    # A gamma of 2, so that scattered flowers show.
    picture = np.asarray(cv2.cvtColor(np.sqrt(255.0 * grey).astype(np.uint8), cv2.COLOR_GRAY2RGB), np.uint8)
    ring = round(centre[0] * size[0]), round(centre[1] * size[1])
    for colour, thickness in ((_BLACK, 4), ((255, 200, 0), 2)):
        cv2.circle(picture, ring, 14, colour, thickness, cv2.LINE_AA)
    return picture


def _outlined(close_up: CloseUp, code: int) -> Image:
    """The photo with a white and a black line round all that is mapped, which hide none of it."""
    codes = close_up.codes
    picture = close_up.photo.copy()
    picture[codes == NO_DATA] = _NO_DATA_COLOUR
    rows, columns = np.ogrid[: codes.shape[0], : codes.shape[1]]
    dashes = (rows // 3 + columns // 3) % 2 == 0
    own = (codes == code) & is_species(codes)
    for mapped, drawn in ((is_species(codes) & ~own, dashes & ~own), (own, True)):
        for colour, width_px in ((_BLACK, 2), (PAPER, 1)):
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * width_px + 1, 2 * width_px + 1))
            picture[(cv2.dilate(mapped.view(np.uint8), disc) > 0) & ~mapped & drawn] = colour
    for centre in close_up.blooms.astype(int).tolist():
        cv2.circle(picture, centre, 3, _BLACK, cv2.FILLED)
        cv2.circle(picture, centre, 1, PAPER, cv2.FILLED)
    return picture


def _in_rows(pictures: Sequence[Image], across: int, gap_px: int = _MARGIN_PX) -> Image:
    """Lay pictures out on paper, in columns of one width."""
    rows = [pictures[start : start + across] for start in range(0, len(pictures), across)]
    heights = [max(map(len, row)) + gap_px for row in rows]
    step_px = max(picture.shape[1] for picture in pictures) + gap_px
    sheet = np.full((sum(heights) - gap_px, len(rows[0]) * step_px - gap_px, 3), 255, np.uint8)
    for top, row in zip(np.cumsum([0, *heights]), rows, strict=False):
        for column, picture in enumerate(row):
            left = column * step_px
            sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet
