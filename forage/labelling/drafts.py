"""A model's guess at a chip's labels, as a LabelMe file for someone to correct."""

import math
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.geo.grid import grown, within
from forage.labelling.selection import predict
from forage.labels.annotations import CHECKED_FLAG, COMPLETE_FLAG
from forage.labels.plants import MIN_PLANT_PX
from forage.labels.shapes import HOLE_NAME
from forage.raster.picture import Picture

if TYPE_CHECKING:
    from forage.models.model import Model

# Every corner and every hole is something that a person may have to drag or delete.
_TOLERANCE_PX = 1.5
_MIN_HOLE_PX = 100


def draft(model: "Model", picture: Picture, window: Window, image_name: str) -> dict[str, Any]:
    """The LabelMe document for a chip. Its unticked flag keeps it out of training and scoring."""
    return {
        "version": "5.0.1",
        "flags": {CHECKED_FLAG: False, COMPLETE_FLAG: True},
        "shapes": outlines(_species(model, picture, window), model.classes),
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": window.height,
        "imageWidth": window.width,
    }


def _species(model: "Model", picture: Picture, window: Window) -> NDArray[np.uint8]:
    """The chip's classes in its own pixels, seen with the surroundings that a map would see."""
    fineness = picture.grid.width / picture.at_resolution(model.gsd_m).grid.width
    outer = grown(window, math.ceil(model.predictor.halo_px * fineness), picture.grid)
    species = predict(model, picture, outer, picture.read(outer)).species
    resized = cv2.resize(species, (outer.width, outer.height), interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(resized, np.uint8)[within(window, outer)]


def outlines(species: NDArray[np.uint8], classes: tuple[str, ...]) -> list[dict[str, Any]]:
    """LabelMe polygons, the largest first, so that holes and what grows in them cover what is round them."""
    rings = []
    for code, name in enumerate(classes[1:], 1):
        contours, family = cv2.findContours(
            (species == code).view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
        )
        for index, contour in enumerate(contours):
            is_hole = family[0, index, 3] >= 0
            # A contour runs through the centres of the outermost pixels.
            area = cv2.contourArea(contour)
            pixels = area + cv2.arcLength(contour, closed=True) / 2 + 1
            corners = cv2.approxPolyDP(contour, _TOLERANCE_PX, closed=True)[:, 0]
            if pixels >= (_MIN_HOLE_PX if is_hole else MIN_PLANT_PX) and len(corners) >= 3:
                rings.append((area, HOLE_NAME if is_hole else name, corners.tolist()))
    return [
        {
            "label": name,
            "points": corners,
            "group_id": None,
            "description": "model-labelled",
            "shape_type": "polygon",
            "flags": {},
        }
        for _, name, corners in sorted(rings, key=lambda ring: -ring[0])
    ]
