"""The photo that a map was made from."""

import logging

import numpy as np

from forage.errors import ImageError
from forage.figures.legend import Image
from forage.imagery import Picture, PictureLike, Pixels
from forage.mapping import SpeciesMap

log = logging.getLogger(__name__)

_NO_IMAGERY = 32


def photo_of(species_map: SpeciesMap, image: PictureLike | None) -> Picture | None:
    """The map's photo, or None and a warning."""
    photo = species_map.photo(image)
    if photo is None:
        log.warning("The photo of %s is gone or has changed. Give it with --image.", species_map.path)
    elif photo.grid.crs and species_map.grid.crs and photo.grid != species_map.grid:
        raise ImageError(
            f"{photo} is not on the grid of {species_map.path}. Give the picture that was mapped."
        )
    return photo


def on_dark(pixels: Pixels) -> Image:
    """(height, width, 3), nearly black where there is no imagery."""
    return np.ascontiguousarray(np.where(pixels.valid, pixels.rgb, _NO_IMAGERY).transpose(1, 2, 0))
