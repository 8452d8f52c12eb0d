"""Scores of whole things: labelled plants, and transect boxes in which flowers were seen."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import median
from typing import Any

from forage.display import Table
from forage.scoring.confusion import share

FOUND_SHARE = 0.5
"""A plant is found if the other side gives this much of it to its species."""
PARTLY_FOUND_SHARE = 0.1
PRESENT_COVER = 0.01
"""A species is mapped in a transect box if it covers this much of it, so that a stray pixel doesn't count."""


@dataclass(frozen=True, slots=True)
class PlantScore:
    """One labelled plant, and what the other side makes of it.

    Attributes
    ----------
    file, shapes
        Where it was drawn.
    column, row, x, y
        Its centre, in pixels and (where the picture is georeferenced) in the picture's CRS.
    pixels_scored, pixels_found, pixels_as_ground
        How much of it the other side knows, gives to its species, and calls ground.
    mostly
        The other side's commonest class on it.
    trained_on
        Whether most of it lies on ground that the model was trained on.
    """

    picture: str
    file: str
    shapes: tuple[int, ...]
    species: str
    column: int
    row: int
    x: float | None
    y: float | None
    pixels: int
    area_m2: float | None
    pixels_scored: int
    pixels_found: int
    pixels_as_ground: int
    mostly: str | None
    trained_on: bool

    @property
    def share_found(self) -> float:
        return self.pixels_found / max(self.pixels_scored, 1)

    @property
    def outcome(self) -> str:
        if 2 * self.pixels_scored < self.pixels:
            return "not scored"
        if self.share_found >= FOUND_SHARE:
            return "found"
        return "partly found" if self.share_found >= PARTLY_FOUND_SHARE else "missed"


@dataclass(frozen=True)
class BoxScore:
    """A transect box: the species seen in it, and the share of it that the map gives to each species.

    `cover` is None where most of the box has no data.
    """

    picture: str
    name: str
    seen: tuple[str, ...]
    cover: dict[str, float] | None
    trained_on: bool

    @property
    def mapped(self) -> list[str]:
        return [name for name, part in (self.cover or {}).items() if part >= PRESENT_COVER]


def plant_counts(plants: Sequence[PlantScore]) -> dict[str, Any]:
    scored = [plant for plant in plants if plant.outcome != "not scored"]
    outcomes = [plant.outcome for plant in scored]
    return {
        "labelled": len(scored),
        "found": outcomes.count("found"),
        "partly_found": outcomes.count("partly found"),
        "missed": outcomes.count("missed"),
        "median_share_found": median(plant.share_found for plant in scored) if scored else None,
        "not_scored": len(plants) - len(scored),
    }


def presence_counts(boxes: Sequence[BoxScore]) -> dict[str, dict[str, Any]]:
    """For each species that was seen or mapped in a box with flowers, how often it was both, or only one."""
    boxes = [box for box in boxes if box.cover is not None]
    counts = {}
    for name in sorted({name for box in boxes for name in (*box.seen, *box.mapped)}):
        seen = sum(name in box.seen for box in boxes)
        both = sum(name in box.seen and name in box.mapped for box in boxes)
        counts[name] = {
            "seen": seen,
            "seen_and_mapped": both,
            "detection_rate": share(both, seen),
            "mapped_only": sum(name in box.mapped for box in boxes) - both,
        }
    return counts


def plant_sheet(plants: Sequence[PlantScore]) -> Table:
    columns = [*(field.name for field in fields(PlantScore)), "share_found", "outcome"]
    rows = [[getattr(plant, column) for column in columns] for plant in plants]
    for row in rows:
        row[columns.index("shapes")] = " ".join(map(str, row[columns.index("shapes")]))
    return Table(columns, rows)


def presence_sheet(boxes: Sequence[BoxScore]) -> Table:
    rows = [
        (box.picture, box.name, name, name in box.seen)
        + ((None, None) if box.cover is None else (name in box.mapped, box.cover.get(name, 0.0)))
        + (box.trained_on,)
        for box in boxes
        for name in dict.fromkeys([*box.seen, *box.mapped])
    ]
    return Table(("picture", "box", "species", "seen", "mapped", "mapped_cover", "trained_on"), rows)
