"""The photo that a map was made from."""

import logging

from forage.errors import ImageError
from forage.imagery import Picture, PictureLike
from forage.mapping import SpeciesMap

log = logging.getLogger(__name__)

NO_IMAGERY = (32, 32, 32)
"""The colour in which a photo's no data is shown."""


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
