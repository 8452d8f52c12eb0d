"""Beds of generated round blooms, whose every pixel and centre is known."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from tests.labels.scenes import box, labelme, point, shape

COLOURS = {"pink": (220, 80, 160), "yellow": (230, 210, 50), "shrub": (110, 120, 190)}


@dataclass
class Bed:
    rgb: np.ndarray
    """(height, width, 3)"""
    truth: dict[str, np.ndarray]
    blooms: list[tuple[str, float, float, float]]
    """Each one's species, column, row and radius."""

    @property
    def pixels(self):
        return np.ascontiguousarray(self.rgb.transpose(2, 0, 1)), np.ones(self.rgb.shape[:2], bool)

    def points(self):
        return [point(name, column, row) for name, column, row, _ in self.blooms]

    def boxes(self):
        return [
            box(name, x - radius, y - radius, x + radius, y + radius) for name, x, y, radius in self.blooms
        ]

    def outlines(self):
        circle = np.array([(np.cos(angle), np.sin(angle)) for angle in np.arange(12) * np.pi / 6])
        return [shape(name, ((x, y) + radius * circle).tolist()) for name, x, y, radius in self.blooms]

    def save(self, path, shapes):
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(self.rgb).save(path.with_suffix(".png"))
        height, width = self.rgb.shape[:2]
        labelme(path.with_suffix(".json"), shapes, picture=False, imageWidth=width, imageHeight=height)


def bed(blooms, size=400, seed=0, heart=None, stands=()):
    """Blooms on mottled green and square `stands` of (left, top, side). They may have a `heart` colour."""
    rng = np.random.default_rng(seed)
    mottle = cv2.resize(rng.normal(0, 12, (size // 12, size // 12, 1)), (size, size))[..., None]
    rgb = np.array([70, 110, 50]) + mottle
    rows, columns = np.indices((size, size)) + 0.5
    truth = {name: np.zeros((size, size), bool) for name in COLOURS}
    for left, top, side in stands:
        truth["shrub"][top : top + side, left : left + side] = True
    rgb[truth["shrub"]] = COLOURS["shrub"]
    for name, column, row, radius in blooms:
        distance = np.hypot(columns - column, rows - row) / radius
        for each in truth:
            truth[each][distance <= 1] = each == name
        rgb[distance <= 1] = np.outer(1 - 0.2 * distance[distance <= 1] ** 2, COLOURS[name])
        if heart:
            rgb[distance <= 0.3] = heart
    rgb = cv2.GaussianBlur(rgb, (0, 0), 0.7) + rng.normal(0, 5, rgb.shape)
    return Bed(rgb.clip(1, 254).astype(np.uint8), truth, list(blooms))


def scattered(radii, size=400, spacing=66, seed=0):
    """Blooms that don't touch, of each species in `radii` in turn."""
    rng = np.random.default_rng(seed)
    names = list(radii)
    blooms = []
    for number, place in enumerate(np.ndindex(size // spacing, size // spacing)):
        name = names[number % len(names)]
        column, row = (np.array(place) + rng.uniform(0.35, 0.65, 2)) * spacing
        blooms.append((name, round(column, 2), round(row, 2), radii[name] * rng.uniform(0.85, 1.15)))
    return blooms
