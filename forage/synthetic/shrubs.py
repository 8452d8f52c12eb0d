"""Plants: where they stand, their outlines, their leaves and their blooms."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND_NAME, Colour
from forage.synthetic.canvas import Canvas, Scene, draw_ground

_BEARINGS = np.linspace(0, 2 * np.pi, 40, endpoint=False)
_BLOOM_DIAMETERS_PX = (3, 8)
POPPY = "poppy"
_POPPY_COLOUR = np.array([226.0, 62, 36])
_POPPY_DIAMETERS_PX = (8, 13)


@dataclass(frozen=True)
class Foliage:
    colour: Colour
    leaf_length_px: float
    leaf_width_px: float


@dataclass(frozen=True)
class Kind:
    """What a plant looks like. One that is not in bloom is ground."""

    foliage: Foliage
    name: str = GROUND_NAME
    bloom_colour: Colour | None = None
    bloom_cover: float = 0.0


@dataclass(frozen=True, eq=False)
class Shrub:
    """A lobed dome, whose rim lies `radii_px` from its centre along evenly spaced bearings."""

    kind: Kind
    x: float
    y: float
    radii_px: NDArray[np.float64]
    stem_px: float = 16

    @property
    def outline(self) -> NDArray[np.float64]:
        """(x, y) vertices."""
        return (self.x, self.y) + self.radii_px[:, None] * np.column_stack(
            [np.cos(_BEARINGS), np.sin(_BEARINGS)]
        )

    @property
    def area_px(self) -> float:
        return float(np.pi * np.mean(self.radii_px**2))


class Poppy(NamedTuple):
    """A flower that stands alone, centred on a pixel."""

    x: int
    y: int
    diameter_px: float
    colour: NDArray[np.float64]


_FOLIAGE = Foliage((92, 118, 66), leaf_length_px=8, leaf_width_px=3.5)
_KINDS = (
    Kind(_FOLIAGE, "clarkia", (214, 112, 176), bloom_cover=0.1),
    Kind(_FOLIAGE),
    Kind(_FOLIAGE, "goldenrod", (228, 200, 62), bloom_cover=0.1),
    Kind(_FOLIAGE),
    Kind(_FOLIAGE, "yarrow", (228, 226, 212), bloom_cover=0.1),
)


def place_shrubs(
    rng: np.random.Generator,
    kinds: Sequence[Kind],
    places: NDArray[np.float64],
    radii_px: tuple[float, float],
    among: Sequence[Shrub] = (),
) -> list[Shrub]:
    """Put a shrub on each (x, y) place that still has room. Neighbours may touch.

    The kinds take turns, so that a small scene has them all, and neither size nor place tells them apart.
    """
    shrubs: list[Shrub] = []
    taken = np.reshape([(shrub.x, shrub.y, shrub.radii_px.max()) for shrub in among], (-1, 3))
    for x, y in places:
        radius = np.exp(rng.uniform(*np.log(radii_px)))
        if np.all(np.hypot(taken[:, 0] - x, taken[:, 1] - y) > 1.05 * (taken[:, 2] + radius)):
            lobes = sum(
                rng.normal(0, 0.2 / n) * np.cos(n * _BEARINGS + rng.uniform(0, 7)) for n in range(2, 10)
            )
            shrubs.append(Shrub(kinds[len(shrubs) % len(kinds)], x, y, radius * np.exp(lobes)))
            taken = np.vstack([taken, (x, y, radius)])
    return [*among, *shrubs]


def place_poppies(rng: np.random.Generator, places: NDArray[np.intp], among: Sequence[Shrub]) -> list[Poppy]:
    """Put a poppy on each (x, y) place that no shrub hides. Neighbours may touch."""
    poppies = []
    taken = np.reshape([(shrub.x, shrub.y, shrub.radii_px.max() + 4) for shrub in among], (-1, 3))
    for x, y in places:
        diameter = rng.uniform(*_POPPY_DIAMETERS_PX)
        if np.all(np.hypot(taken[:, 0] - x, taken[:, 1] - y) > 0.8 * diameter / 2 + taken[:, 2]):
            poppies.append(Poppy(int(x), int(y), diameter, _POPPY_COLOUR * np.exp(rng.normal(0, 0.07, 3))))
            taken = np.vstack([taken, (x, y, diameter / 2)])
    return poppies


def draw_scene(canvas: Canvas, shrubs: Sequence[Shrub], poppies: Sequence[Poppy] = ()) -> Scene:
    """Draw the plants and take the picture. A shrub in bloom is its species out to its outline."""
    classes = (
        GROUND_NAME,
        *sorted({*(shrub.kind.name for shrub in shrubs), *(POPPY for _ in poppies)} - {GROUND_NAME}),
    )
    truth = np.zeros((canvas.height, canvas.width), np.uint8)
    for x, y, diameter, colour in poppies:
        canvas.dab(x, y, top=20, length=diameter, width=diameter, angle=0, colours=colour[None])
        canvas.dab(x, y, top=21, length=3, width=3, angle=0, colours=0.25 * colour[None])
        cv2.circle(truth, (x, y), round(diameter / 2), classes.index(POPPY), cv2.FILLED)
    for shrub in shrubs:
        _draw_leaves(canvas, shrub)
        if shrub.kind.bloom_colour:
            _draw_blooms(canvas, shrub, shrub.kind.bloom_colour)
            cv2.fillPoly(truth, [shrub.outline.round().astype(np.int32)], classes.index(shrub.kind.name))
    return Scene(canvas.photograph(), truth, classes)


def _draw_leaves(canvas: Canvas, shrub: Shrub) -> None:
    rng = canvas.rng
    foliage = shrub.kind.foliage
    per_sprig = 9
    sprigs = round(5 * shrub.area_px / (foliage.leaf_length_px * foliage.leaf_width_px * per_sprig))
    x, y, top = (np.repeat(values, per_sprig) for values in _on_dome(rng, shrub, sprigs))
    tint = canvas.vary(canvas.vary(foliage.colour, 1, 0.09), sprigs, 0.1).repeat(per_sprig, axis=0)
    angle = rng.uniform(0, 2 * np.pi, len(x))
    reach = rng.uniform(0.2, 0.8, len(x)) * foliage.leaf_length_px
    size = rng.uniform(0.7, 1.2, len(x))
    canvas.dab(
        x + reach * np.cos(angle),
        y + reach * np.sin(angle),
        top=top - rng.uniform(0, 9, sprigs).repeat(per_sprig) - 0.4 * reach,
        length=size * foliage.leaf_length_px,
        width=size * foliage.leaf_width_px,
        angle=angle,
        colours=canvas.vary(tint, len(x), 0.13),
    )


def _draw_blooms(canvas: Canvas, shrub: Shrub, colour: Colour) -> None:
    smallest, largest = _BLOOM_DIAMETERS_PX
    mean_area_px = np.pi / 12 * (smallest**2 + smallest * largest + largest**2)
    # Blooms fall on each other, so it takes more of them than their areas alone would say.
    count = round(-np.log1p(-shrub.kind.bloom_cover) * shrub.area_px / mean_area_px)
    x, y, top = _on_dome(canvas.rng, shrub, count)
    diameter = canvas.rng.uniform(smallest, largest, count)
    colours = canvas.vary(canvas.vary(colour, 1, 0.05), count, 0.09)
    canvas.dab(x, y, top=top + 4, length=diameter, width=diameter, colours=colours)


def _on_dome(rng: np.random.Generator, shrub: Shrub, count: int) -> tuple[NDArray[np.float64], ...]:
    """Random points spread evenly over a shrub, and its height at each."""
    weights = shrub.radii_px**2
    bearing = (
        rng.choice(_BEARINGS, count, p=weights / weights.sum()) + rng.uniform(-0.5, 0.5, count) * _BEARINGS[1]
    )
    outwards = np.sqrt(rng.random(count))
    distance = outwards * (np.interp(bearing, _BEARINGS, shrub.radii_px, period=2 * np.pi) - 2)
    top = shrub.stem_px + 0.55 * shrub.radii_px.mean() * np.sqrt(1 - 0.9 * outwards**2)
    return shrub.x + distance * np.cos(bearing), shrub.y + distance * np.sin(bearing), top


def bloom_scene(seed: int = 0, size_px: int = 1000) -> Scene:
    """Generate three species that share one foliage, among the same shrubs not in bloom.

    Blooms are 3-8 px across and cover a tenth of a plant, which is 50-140 px across. The ground has green
    grass, straw and bloom-sized pale stones. There are about 45 shrubs to a megapixel, and a scene of 400 px
    or more has every species.
    """
    canvas = Canvas(np.random.default_rng(seed), size_px, size_px)
    draw_ground(canvas)
    places = canvas.rng.uniform(0, size_px, (12 + size_px**2 // 12_000, 2))
    return draw_scene(canvas, place_shrubs(canvas.rng, _KINDS, places, radii_px=(25, 70)))
