"""A field that any model can learn from a few strokes: yellow blooms and violet stands on grass."""

import cv2
import numpy as np
from rasterio import Affine

from tests.ecology.scenes import EAST, NORTH, write_tiff

WIDTH, HEIGHT, GSD_M = 1024, 768, 0.01
GRASS, YELLOW, VIOLET = (70, 115, 50), (245, 215, 40), (135, 80, 200)
STAND_RADIUS = 36
_CORNERS = [(left, top) for top in range(0, HEIGHT, 256) for left in range(0, WIDTH, 256)]
# Each 256 px square has three blooms and a stand.
BLOOMS = [(left + x, top + y) for left, top in _CORNERS for x, y in ((50, 40), (130, 60), (205, 45))]
STANDS = [(left + 170, top + 170) for left, top in _CORNERS]


def inside(points, left, top, side=256):
    return [(x, y) for x, y in points if left <= x < left + side and top <= y < top + side]


def write_field(path, west_px=0, step=1):
    image = np.full((HEIGHT, WIDTH, 3), GRASS, np.uint8)
    for centre in BLOOMS:
        cv2.circle(image, centre, 8, YELLOW, -1)
    for centre in STANDS:
        cv2.circle(image, centre, STAND_RADIUS, VIOLET, -1)
    noisy = (image + np.random.default_rng(0).integers(-9, 10, image.shape)).astype(np.uint8)
    transform = Affine(GSD_M * step, 0, EAST + west_px * GSD_M, 0, -GSD_M * step, NORTH)
    write_tiff(path, noisy[::step, west_px::step].transpose(2, 0, 1), transform)
    return path
