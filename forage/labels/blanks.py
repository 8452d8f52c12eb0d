"""What a pixel that nobody labelled means. It is decided for each source on its own, and always said."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import shapely

from forage.classes import GROUND_NAME
from forage.errors import LabelError
from forage.labels.labels import Labels
from forage.labels.placing import to_pixels
from forage.labels.regions import Area, Box
from forage.labels.shapes import Depth, Shape
from forage.labels.sources import Kind, Source

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_ALWAYS_UNKNOWN = {
    Kind.CROPS: "a crop shows only its own class",
    Kind.TRANSECTS: "only the boxes were surveyed",
}


@dataclass(frozen=True)
class BlankRule:
    """What a source's blank pixels are ("ground" or "unknown"), why, and on which pictures that differs."""

    source: str
    blanks: str
    reason: str
    complete_pictures: int = 0
    """Flagged ``complete``, in a source whose blanks are otherwise unknown."""

    def __str__(self) -> str:
        flagged = f" On pictures flagged complete ({self.complete_pictures}) they are ground."
        return f"{self.source}: unlabelled pixels are {self.blanks} ({self.reason})." + flagged * bool(
            self.complete_pictures
        )


@dataclass(frozen=True)
class Extent:
    """Polygons inside which every flower was labelled."""

    name: str
    features: "GeoDataFrame"

    def __post_init__(self) -> None:
        if self.features.empty or (shapely.get_dimensions(self.features.geometry.array) < 2).any():
            raise LabelError(
                f"{self.name}: an extent must hold polygons, and nothing else. Draw the area searched."
            )

    def shapes_on(self, labels: Labels) -> tuple[Shape, ...]:
        """Ground for what the extent covers of a picture. A chip is always labelled by itself."""
        if labels.chip or (self.features.crs and labels.grid.transform.is_identity):
            return ()
        polygons = to_pixels(np.asarray(self.features.geometry.array), self.features.crs, labels, self.name)
        return tuple(
            Shape(GROUND_NAME, area, self.name, number, depth=Depth.SURVEYED)
            for number, area in enumerate(Area.each(polygons), 1)
            if not (area.box & Box.of(labels.grid.whole)).is_empty
        )


def settle_blanks(
    source: Source, draws_ground: bool, lacks: Sequence[str], unlabelled: str | None, extent: Extent | None
) -> tuple[BlankRule, list[Labels]]:
    """The source's rule, and its pictures with the rule applied.

    `lacks` are the species that other sources have and this one doesn't.
    """
    if source.kind in _ALWAYS_UNKNOWN:
        return BlankRule(source.name, "unknown", _ALWAYS_UNKNOWN[source.kind]), source.pictures
    flagged = sum(labels.complete for labels in source.pictures)
    inside = [extent.shapes_on(labels) if extent else () for labels in source.pictures]
    if extent and any(inside):
        pictures = [
            replace(labels, shapes=(*ground, *labels.shapes))
            for ground, labels in zip(inside, source.pictures, strict=True)
        ]
        return BlankRule(
            source.name, "unknown", f"but ground inside the extent {extent.name}", flagged
        ), pictures
    are_ground, reason = _decide(source, draws_ground, lacks, unlabelled)
    if are_ground:
        return BlankRule(source.name, "ground", reason), [
            replace(labels, complete=True) for labels in source.pictures
        ]
    return BlankRule(source.name, "unknown", reason, flagged), source.pictures


def _decide(
    source: Source, draws_ground: bool, lacks: Sequence[str], unlabelled: str | None
) -> tuple[bool, str]:
    if all(labels.complete for labels in source.pictures):
        return True, "every picture is flagged complete"
    if unlabelled:
        return unlabelled == "ground", f"--unlabelled {unlabelled}"
    if draws_ground:
        return False, "it draws ground"
    if source.kind is Kind.MARKED:
        return False, "it marks only some plants"
    if source.kind is Kind.GIS:
        raise LabelError(
            f"{source.name} has neither ground nor an extent, so its blank pixels could be anything. "
            "Draw some polygons of 'ground', or give --extent the area in which every flower was drawn, "
            "or pass --unlabelled ground (every flower in the mosaic is drawn) or --unlabelled ignore."
        )
    if lacks:
        raise LabelError(
            f"{source.name} draws no ground, so it looks complete, but it lacks {', '.join(lacks)}, "
            "which another source has. If every flower in its pictures is drawn, tick their flag "
            "'complete'; if not, draw some 'ground'. Or pass --unlabelled ground or ignore, for all sources."
        )
    return True, "it never draws ground, so it is taken as complete"
