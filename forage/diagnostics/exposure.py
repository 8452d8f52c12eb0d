"""Does the answer change with exposure? Held-out ground is mapped a stop darker and a stop brighter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.classes import UNKNOWN
from forage.diagnostics.trial import TileMap
from forage.mapping.workers import in_threads
from forage.scoring import Confusion
from forage.scoring.confusion import share

STOPS = (-1, 1)
_GAMMA = 2.2


@dataclass(frozen=True)
class ExposureEffect:
    """A species' map at another exposure, against its map as photographed.

    Attributes
    ----------
    area_ratio
        The new area over the old.
    agreement
        The IoU of the two maps.
    """

    species: str
    stops: int
    area_ratio: float | None
    agreement: float | None


def exposure_effects(maps: Sequence[TileMap], classes: Sequence[str], threads: int) -> list[ExposureEffect]:
    def changes(tile_map: TileMap) -> NDArray[np.float64]:
        """(stops, classes before, classes after)"""
        tile, (rgb, valid) = tile_map.tile, tile_map.tile.pixels
        before = np.where(tile.codes == UNKNOWN, np.uint8(UNKNOWN), tile_map.layers.species)
        after = (tile_map.predictor.predict(exposed(rgb, stops), valid).species for stops in STOPS)
        return tile.weight * np.array([Confusion.from_codes(classes, before, each).counts for each in after])

    totals = np.rint(np.sum(in_threads(changes, maps, threads, "Changing the exposure"), axis=0))
    return [
        ExposureEffect(name, stops, share(score.tp + score.fp, score.tp + score.fn), score.iou)
        for stops, counts in zip(STOPS, totals, strict=True)
        for name, score in Confusion(tuple(classes), counts).species.items()
    ]


def exposed(rgb: NDArray[np.uint8], stops: float) -> NDArray[np.uint8]:
    """With twice the light for each stop. Highlights clip, as a camera's do.

    >>> exposed(np.uint8([0, 100, 200]), 1).tolist()
    [0, 137, 255]
    """
    return np.rint(np.arange(256) * 2 ** (stops / _GAMMA)).clip(max=255).astype(np.uint8).take(rgb)
