"""Small generated plots: discs of two species on rough soil, with LabelMe labels."""

import json
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from forage.models.window.fit import Settings

BRIEF = Settings(effort=0.1)
SIDE_PX = 240
COLOURS = {"flax": (90, 110, 220), "poppy": (205, 50, 45)}
PLACES = [(x, y) for x in (40, 120, 200) for y in (40, 120, 200)]


class Disc(NamedTuple):
    species: str
    x: int
    y: int
    radius: int


def soil(rng, shape=(SIDE_PX, SIDE_PX), colour=(125, 105, 80), grain_px=1.0):
    rough = cv2.GaussianBlur(rng.normal(0, 1, shape), (0, 0), grain_px)
    return np.clip(colour * (1 + 0.14 * rough / rough.std())[..., None], 1, 254).astype(np.uint8)


def scatter(rng, species, count=5):
    """At least one plant of each of `species`."""
    names = [*species, *rng.choice(species, count - len(species)).tolist()]
    places = rng.permutation(PLACES)[:count] + rng.integers(-10, 10, (count, 2))
    return [
        Disc(name, *place, int(rng.integers(14, 22)))
        for name, place in zip(names, places.tolist(), strict=True)
    ]


def paint(rng, discs, shape=(SIDE_PX, SIDE_PX)):
    rgb, (rows, columns) = soil(rng, shape), np.indices(shape)
    for disc in discs:
        inside = np.hypot(columns - disc.x, rows - disc.y) <= disc.radius
        rgb[inside] = soil(rng, shape, COLOURS[disc.species])[inside]
    light = rng.uniform(0.9, 1) * rng.uniform(0.97, 1, 3)
    return (rgb * light + rng.normal(0, rng.uniform(1, 3), rgb.shape)).clip(1, 254).astype(np.uint8)


def write_labels(picture, discs):
    shapes = [
        {"label": name, "shape_type": "circle", "points": [[x, y], [x + radius, y]]}
        for name, x, y, radius in discs
    ]
    picture.with_suffix(".json").write_text(json.dumps({"shapes": shapes, "imagePath": picture.name}))


def write_plots(folder, count, seed):
    """Poppy grows in every plot, and flax in every other. Returns each picture's discs."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, plots = np.random.default_rng(seed), {}
    for number in range(count):
        picture = folder / f"plot{number:02}.png"
        plots[picture] = scatter(rng, ["poppy", "flax", "flax"] if number % 2 else ["poppy"])
        Image.fromarray(paint(rng, plots[picture])).save(picture)
        write_labels(picture, plots[picture])
    return plots
