"""Small labelled pictures, made without files."""

import numpy as np
import rasterio

import forage
from forage.dataset.prepare import prepare
from forage.features.extract import WindowGrid
from forage.labels.label_set import LabelSet

CLASSES = ("ground", "pink", "yellow")
COLOURS = np.array([(90, 110, 60), (220, 100, 180), (230, 210, 50)])


def plot(seed, height=400, width=400, species=2):
    """Square plants on noisy ground: (3, height, width) colours and their codes."""
    rng, codes = np.random.default_rng(seed), np.zeros((height, width), np.uint8)
    for number, (row, column) in enumerate(np.ndindex(height // 100, width // 100)):
        top, left = rng.integers(5, 50, 2) + 100 * np.array([row, column])
        codes[top : top + 40, left : left + 40] = 1 + number % species
    rgb = np.clip(COLOURS[codes] + rng.normal(0, 15, (height, width, 3)), 1, 254).astype(np.uint8)
    return np.ascontiguousarray(rgb.transpose(2, 0, 1)), codes


def labels_of(folder, name, rgb, codes, east_m=None, gsd_m=0.01, **options):
    """One picture's labels. With `east_m`, it lies that far along one line on Earth."""
    place = {}
    if east_m is not None:
        place = {
            "crs": "EPSG:32611",
            "transform": rasterio.Affine(gsd_m, 0, 434_000 + east_m, 0, -gsd_m, 3_774_000),
        }
    path = folder / f"{name}.tif"
    with rasterio.open(path, "w", "GTiff", *codes.shape[::-1], 3, dtype="uint8", **place) as picture:
        picture.write(rgb)
    return forage.read_labels(codes, image=path, class_names=CLASSES, **options)


def joined(sets):
    return LabelSet(tuple(labels for each in sets for labels in each), sets[0].classes, sets[0].colours)


def ground_of(sets, group=None):
    return prepare(joined(sets), WindowGrid().wide_px, group)
