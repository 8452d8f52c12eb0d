"""A surface seen from above: coloured dabs at heights, then sunlight and a camera."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from forage.jit import kernel

Floats = NDArray[np.floating]

# Per pixel of travel towards the sun: one column west, one row north, and this much up.
_SUN_RISE_PX = 1.7
_SUNLIGHT = np.array([0.62, 0.58, 0.48], np.float32)
_SKYLIGHT = np.array([0.42, 0.46, 0.54], np.float32)

_DAMP_SOIL = np.array([118, 98, 76], np.float32)
_DRY_SOIL = np.array([182, 162, 132], np.float32)
_LUSH_GRASS = np.array([84, 116, 54], np.float32)
_THIN_GRASS = np.array([138, 148, 80], np.float32)
_STRAW = (186, 172, 118)
_STONE = (214, 208, 194)


class Scene(NamedTuple):
    """A generated picture, (3, height, width), and the code into `classes` of each of its pixels."""

    rgb: NDArray[np.uint8]
    truth: NDArray[np.uint8]
    classes: tuple[str, ...]


class Canvas:
    """The colour and the height of every pixel. All lengths are in pixels."""

    def __init__(self, rng: np.random.Generator, width: int, height: int) -> None:
        self.rng = rng
        self.width, self.height = width, height
        self.colour: Floats = np.zeros((height, width, 3), np.float32)
        self.relief: Floats = np.zeros((height, width), np.float32)

    def noise(self, *wavelengths_px: float) -> Floats:
        """A smooth random field of about unit spread, with detail at each of the wavelengths."""
        field = np.zeros((self.height, self.width), np.float32)
        for wavelength in wavelengths_px:
            shape = (int(self.height / wavelength) + 3, int(self.width / wavelength) + 3)
            coarse = self.rng.standard_normal(shape, np.float32)
            fine = cv2.resize(coarse, None, fx=wavelength, fy=wavelength, interpolation=cv2.INTER_CUBIC)
            field += fine[: self.height, : self.width]
        return field / np.float32(math.sqrt(len(wavelengths_px)))

    def scatter(self, per_pixel: ArrayLike) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Random columns and rows, with a density that is one number or a field."""
        rows, columns = np.nonzero(self.rng.random(self.relief.shape, np.float32) < np.asarray(per_pixel))
        return columns, rows

    def vary(self, colour: ArrayLike, count: int, spread: float) -> NDArray[np.float64]:
        """Colours around `colour`, which differ in brightness more than in hue."""
        brightness = self.rng.normal(0, spread, (count, 1))
        return np.asarray(colour) * np.exp(brightness + self.rng.normal(0, spread / 5, (count, 3)))

    def dab(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        top: ArrayLike,
        length: ArrayLike,
        width: ArrayLike,
        colours: NDArray[np.float64],
        angle: ArrayLike | None = None,
    ) -> None:
        """Lay down ellipses (leaves, blades, petals, stones). The highest one shows."""
        if angle is None:
            angle = self.rng.uniform(0, np.pi, len(colours))
        ellipses = np.column_stack(np.broadcast_arrays(x, y, top, length, width, angle))
        _paint_ellipses(self.colour, self.relief, ellipses.astype(np.float32), colours.astype(np.float32))

    def photograph(self) -> NDArray[np.uint8]:
        """The (3, height, width) picture, with cast shadows, dark gaps, a soft lens and sensor noise."""
        hollow = np.maximum(cv2.GaussianBlur(self.relief, (0, 0), 3) - self.relief, 0)
        sky = 0.45 + 0.55 * np.exp(-hollow / 6)
        sun = cv2.GaussianBlur(self._sunlit(), (0, 0), 1.0)
        haze = 1 + 0.04 * self.noise(700)
        light = (sun * haze)[..., None] * _SUNLIGHT + sky[..., None] * _SKYLIGHT
        picture = cv2.GaussianBlur(self.colour * light, (0, 0), 0.6)
        noisy = picture + 2 * self.rng.standard_normal(picture.shape, np.float32)
        return np.ascontiguousarray(noisy.clip(0, 255).astype(np.uint8).transpose(2, 0, 1))

    def _sunlit(self) -> Floats:
        shadow_top = self.relief.copy()
        for row in range(1, self.height):
            np.maximum(shadow_top[row, 1:], shadow_top[row - 1, :-1] - _SUN_RISE_PX, out=shadow_top[row, 1:])
        return np.exp((self.relief - shadow_top) / 5)


@kernel
def _paint_ellipses(colour: Floats, relief: Floats, ellipses: Floats, colours: Floats) -> None:
    rows, columns = relief.shape
    for index in range(len(ellipses)):
        x, y, top, length, width, angle = ellipses[index]
        cos, sin = math.cos(angle), math.sin(angle)
        reach = max(length, width) / 2
        for row in range(max(int(y - reach), 0), min(int(y + reach) + 2, rows)):
            for column in range(max(int(x - reach), 0), min(int(x + reach) + 2, columns)):
                along = 2 * ((column - x) * cos + (row - y) * sin) / length
                across = 2 * ((row - y) * cos - (column - x) * sin) / width
                rim = along * along + across * across
                # Rounded, so that a stone or a leaf shades its own far side.
                height = top - 0.3 * width * rim
                if rim <= 1 and height > relief[row, column]:
                    relief[row, column] = height
                    for band in range(3):
                        colour[row, column, band] = colours[index, band]


def draw_ground(canvas: Canvas, trodden: Floats | float = 0.0) -> None:
    """Cover the canvas with a patchy sward, worn to the soil where `trodden` nears 1.

    Straw and pale stones are there to be mistaken for yellow and white blooms.
    """
    moisture = 0.8 * canvas.noise(520, 230) + 0.45 * canvas.noise(90, 35, 14)
    sward = _ramp(moisture + 0.35 * canvas.noise(60, 20), -1.5, -0.2) * (1 - trodden)
    dryness = _ramp(-moisture + 0.6 * canvas.noise(160, 40), -0.3, 1.4)

    soil = _mix(_DAMP_SOIL, _DRY_SOIL, _ramp(trodden - 0.4 * moisture + 0.2 * canvas.noise(25, 7), -0.8, 1.2))
    thatch = _mix(soil, 0.8 * _LUSH_GRASS, 0.7 * sward * (1 - dryness))
    canvas.colour[:] = thatch * (1 + 0.07 * canvas.noise(4, 2))[..., None]

    _draw_stones(canvas, _ramp(canvas.noise(260, 70), 0.2, 1.6) + 0.5 * (1 - sward))
    green = _mix(_LUSH_GRASS, _THIN_GRASS, _ramp(canvas.noise(300, 80, 24) - 0.4 * moisture, -1.4, 1.4))
    _draw_grass(canvas, sward * (1 - 0.75 * dryness), green)
    _draw_grass(canvas, (0.7 * sward + 0.1 * (1 - trodden)) * dryness, np.broadcast_to(_STRAW, green.shape))


def _draw_stones(canvas: Canvas, stoniness: Floats) -> None:
    x, y = canvas.scatter(0.003 * stoniness**2)
    size = np.minimum(2.5 + 2.5 * canvas.rng.pareto(2.2, len(x)), 30)
    colours = canvas.vary(_STONE, len(x), 0.05) * canvas.rng.uniform(0.65, 1.05, (len(x), 1))
    # Several overlapping lumps each, or every stone would be an egg.
    for _ in range(7):
        off_x, off_y, rise = canvas.rng.normal(0, 0.15 * size, (3, len(x)))
        canvas.dab(
            x + off_x,
            y + off_y,
            top=3 + 0.5 * (size + rise),
            length=0.8 * size,
            width=0.5 * size,
            colours=canvas.vary(colours, len(x), 0.05),
        )


def _draw_grass(canvas: Canvas, cover: Floats, colour: Floats) -> None:
    x, y = canvas.scatter(0.14 * cover)
    tallness = np.exp(0.45 * canvas.noise(45, 11)[y, x])
    lean = canvas.noise(70, 18)[y, x]
    canvas.dab(
        x,
        y,
        top=tallness * canvas.rng.uniform(1, 7, len(x)),
        length=canvas.rng.uniform(4, 13, len(x)),
        width=1.3,
        angle=lean + canvas.rng.normal(0, 0.9, len(x)),
        colours=canvas.vary(colour[y, x], len(x), 0.13),
    )


def _ramp(field: Floats, low: float, high: float) -> Floats:
    return np.clip((field - low) / (high - low), 0, 1)


def _mix(first: Floats, second: Floats, weight: Floats) -> Floats:
    return first + weight[..., None] * (second - first)
