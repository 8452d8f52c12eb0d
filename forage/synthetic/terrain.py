"""Everything that is not a shrub: soil, stones, and green and dry grass."""

import numpy as np

from forage.synthetic.canvas import Canvas, Floats

_DAMP_SOIL, _DRY_SOIL = np.array([118, 98, 76], np.float32), np.array([182, 162, 132], np.float32)
_LUSH_GRASS, _THIN_GRASS = np.array([84, 116, 54], np.float32), np.array([138, 148, 80], np.float32)
_STRAW = (186, 172, 118)
_STONE = (214, 208, 194)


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
