"""Faults planted in labelled pictures, in memory, for benchmarks/trust.py and the tests of the audit."""

from dataclasses import replace

import cv2
import numpy as np

from forage.labels.shapes import Bitmap, Shape
from forage.raster.pixels import HeldPixels, Pixels


def darkened(labels, species, factor=0.6):
    """Every picture that holds the species is darker all over."""
    code = labels.classes.index(species)

    def darken(each):
        return _repainted(each, lambda rgb: np.rint(rgb * factor).astype(np.uint8))

    return _with(labels, [darken(each) if each.pixel_counts[code] else each for each in labels])


def on_one_background(labels, species, background, rng, reach_px=80):
    """The ground near each plant of the species is cut from `background`, and lit as the old ground was."""
    code = labels.classes.index(species)

    def resurface(each):
        codes = each.rasterise()
        near = cv2.distanceTransform((codes != code).view(np.uint8), cv2.DIST_L2, 3) < reach_px
        near &= codes == 0
        top, left = (rng.integers(side) for side in background.shape[1:])
        rows, columns = np.nonzero(near)
        new = background[:, (rows + top) % background.shape[1], (columns + left) % background.shape[2]]

        def paint(rgb):
            rgb[:, near] = np.clip(new * (rgb[:, near].mean() / new.mean()), 0, 255)
            return rgb

        return _repainted(each, paint)

    return _with(labels, [resurface(each) if each.pixel_counts[code] else each for each in labels])


def with_labels_shuffled(labels, rng):
    """Each picture has another's labels. All must be of one size."""
    order = rng.permutation(len(labels))
    donors = dict(zip(order, np.roll(order, 1), strict=True))
    return _with(labels, [replace(each, shapes=labels[donors[i]].shapes) for i, each in enumerate(labels)])


def with_species_shuffled(labels, rng):
    """The plants swap their species at random."""
    plants = [plant for each in labels for plant in each.plants]
    return _renamed(labels, dict(zip(plants, rng.permutation([plant.code for plant in plants]), strict=True)))


def with_wrong_species(labels, share, rng):
    """Give a share of the plants another species. Also returns those plants as they were, by picture name."""
    plants = [(each.name, plant) for each in labels for plant in each.plants]
    chosen = [plants[index] for index in rng.choice(len(plants), round(share * len(plants)), replace=False)]
    count = len(labels.classes) - 1
    codes = {plant: 1 + (plant.code - 1 + rng.integers(1, count)) % count for _, plant in chosen}
    return _renamed(labels, codes), chosen


def found_among(suspects, planted):
    """How many planted plants the suspects point at. A suspect counts once, and only as a wrong species."""

    def points_at(suspect, name, plant):
        x, y = suspect.column - plant.window.col_off, suspect.row - plant.window.row_off
        inside = suspect.picture == name and 0 <= x < plant.window.width and 0 <= y < plant.window.height
        return inside and suspect.kind == "wrong species" and plant.mask()[y, x]

    return sum(any(points_at(suspect, *each) for each in planted) for suspect in suspects)


def _renamed(labels, codes):
    def cover(plant, number):
        region = Bitmap.of(plant.mask(), plant.window.col_off, plant.window.row_off)
        return Shape(labels.classes[codes[plant]], region, plant.file, number)

    def rename(each):
        plants = [plant for plant in each.plants if plant in codes]
        covers = [cover(plant, number) for number, plant in enumerate(plants, len(each.shapes) + 1)]
        return replace(each, shapes=(*each.shapes, *covers))

    return _with(labels, map(rename, labels))


def _repainted(labels, paint):
    rgb, valid = labels.picture.read()
    source = HeldPixels(labels.grid, labels.grid.whole, Pixels(paint(rgb), valid))
    return replace(labels, picture=replace(labels.picture, source=source))


def _with(labels, pictures):
    return replace(labels, pictures=tuple(pictures))
