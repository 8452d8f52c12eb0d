"""One pass over a pair, a block at a time: its pixels, its plants and its transect boxes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, UNKNOWN, Codes
from forage.evaluation.leakage import TrainingIndex
from forage.evaluation.pairing import Mapped, Pair, Piece, Vocabulary
from forage.geo.grid import centre_of, overlap, within
from forage.labels.plants import Plant
from forage.labels.shapes import Box, PresenceBox
from forage.metrics import Confusion, count_pairs, share
from forage.parallel import Runner
from forage.progress import Advance
from forage.results import Table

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


Counts = NDArray[np.int64]


@dataclass(frozen=True)
class Tally:
    """Everything counted on one picture.

    Attributes
    ----------
    judged, labels
        The files of the two sides.
    unseen, trained_on
        Pixels that both sides know, by whether the model was trained on that ground.
    no_data
        Labelled pixels about which the judged side says nothing.
    blank
        Pixels of incompletely labelled pictures that only the judged side knows.
    """

    name: str
    judged: tuple[str, ...]
    labels: tuple[str, ...]
    unseen: Confusion
    trained_on: Confusion
    no_data: int
    blank: int
    plants: tuple[PlantScore, ...]
    boxes: tuple[BoxScore, ...]

    @property
    def everything(self) -> Confusion:
        return self.unseen + self.trained_on

    @property
    def is_empty(self) -> bool:
        return not self.everything.pixels and all(box.cover is None for box in self.boxes)


@dataclass(frozen=True)
class _Zone:
    """A plant or a transect box, in the pair's grid."""

    piece: Piece
    own: Plant | PresenceBox

    @property
    def window(self) -> Window:
        return self.piece.outward(self.own.window)

    def mask(self, part: Window) -> NDArray[np.bool_]:
        part = self.piece.inward(part)
        return self.own.mask(part) if isinstance(self.own, Plant) else self.own.region.mask(Box.of(part))


def count_pair(pair: Pair, vocabulary: Vocabulary, run: Runner, advance: Advance) -> Tally:
    plants = list(pair.truth.plants())
    boxes = [(piece, box) for piece in pair.truth.pieces for box in piece.labels.presence]
    zones = [_Zone(*each) for each in plants] + [_Zone(*each) for each in boxes]
    zones_in = defaultdict(list)
    for index, zone in enumerate(zones):
        for block in pair.blocks_under(zone.window):
            zones_in[block].append(index)
    classes = len(pair.classes)
    found = pair.judged.species_map if isinstance(pair.judged, Mapped) else None
    pictures = {
        piece.labels.picture and piece.labels.picture.fingerprint: piece.window for piece in pair.truth.pieces
    }
    pictures[found and found.source_fingerprint] = pair.grid.whole
    trained = TrainingIndex(found.footprints if found else ()).on_grid(pair.grid, pictures)

    def count_block(block: Window) -> tuple[Window, Counts, int, Counts]:
        truth, judged, seen = pair.truth.read(block), pair.judged.read(block), trained.mask(block)
        return (
            block,
            _count_pixels(truth, judged, seen),
            _count_blank(pair, block, truth, judged),
            _count_zones([zones[index] for index in zones_in[block]], block, judged, seen, classes),
        )

    pixels, blank = np.zeros((2, 256, 256), np.int64), 0
    zone_counts = np.zeros((len(zones), classes + 1), np.int64)
    for block, its_pixels, its_blank, its_zones in run(partial(count_block, each) for each in pair.blocks):
        pixels += its_pixels
        blank += its_blank
        zone_counts[zones_in[block]] += its_zones
        advance(block.width * block.height)

    unseen, trained_on = (Confusion(pair.classes, part[:classes, :classes]) for part in pixels)
    return Tally(
        pair.name,
        tuple(pair.judged.files),
        tuple(pair.truth.files),
        unseen,
        trained_on,
        int(pixels[:, :UNKNOWN, NO_DATA].sum()),
        blank,
        tuple(_plant_score(pair, *each, counts) for each, counts in zip(plants, zone_counts, strict=False)),
        tuple(
            _box_score(pair, vocabulary, box, counts)
            for (_, box), counts in zip(boxes, zone_counts[len(plants) :], strict=True)
        ),
    )


def _count_pixels(truth: Codes, judged: Codes, seen: NDArray[np.bool_] | None) -> Counts:
    """(2, 256, 256) pairs of codes: off the trained-on ground, and on it."""
    everywhere = count_pairs(truth, judged)
    trained_on = np.zeros_like(everywhere) if seen is None else count_pairs(truth[seen], judged[seen])
    return np.stack([everywhere - trained_on, trained_on])


def _count_blank(pair: Pair, block: Window, truth: Codes, judged: Codes) -> int:
    parts = {part for piece, part in pair.truth.under(block) if not piece.labels.complete}
    inside = (within(part, block) for part in parts)
    return sum(int(np.count_nonzero((truth[part] == UNKNOWN) & (judged[part] != NO_DATA))) for part in inside)


def _count_zones(
    zones: Sequence[_Zone], block: Window, judged: Codes, seen: NDArray[np.bool_] | None, classes: int
) -> Counts:
    """For each zone, its pixels of each judged class, and last its pixels that were trained on."""
    counts = np.zeros((len(zones), classes + 1), np.int64)
    for zone, row in zip(zones, counts, strict=True):
        part = overlap(zone.window, block)
        mask, inside = zone.mask(part), within(part, block)
        row[:classes] = np.bincount(judged[inside][mask], minlength=classes)[:classes]
        row[classes] = 0 if seen is None else np.count_nonzero(seen[inside] & mask)
    return counts


def _plant_score(pair: Pair, piece: Piece, plant: Plant, counts: Counts) -> PlantScore:
    code, judged = int(pair.truth.recoding[plant.code]), counts[:-1]
    column, row = centre_of(piece.outward(plant.window))
    is_placed, pixel_area_m2 = not pair.grid.transform.is_identity, pair.grid.pixel_area_m2
    x, y = pair.grid.transform @ (column + 0.5, row + 0.5) if is_placed else (None, None)
    return PlantScore(
        picture=pair.name,
        file=plant.file,
        shapes=plant.shapes,
        species=pair.classes[code],
        column=column,
        row=row,
        x=x,
        y=y,
        pixels=plant.pixels,
        area_m2=pixel_area_m2 and plant.pixels * pixel_area_m2,
        pixels_scored=int(judged.sum()),
        pixels_found=int(judged[code]),
        pixels_as_ground=int(judged[GROUND]),
        mostly=pair.classes[judged.argmax()] if judged.any() else None,
        trained_on=bool(2 * counts[-1] > plant.pixels),
    )


def _box_score(pair: Pair, vocabulary: Vocabulary, box: PresenceBox, counts: Counts) -> BoxScore:
    judged = counts[:-1].tolist()
    is_mapped = 2 * sum(judged) > np.count_nonzero(box.mask())
    cover = {name: pixels / sum(judged) for name, pixels in zip(pair.classes, judged, strict=True) if pixels}
    cover.pop(pair.classes[GROUND], None)
    seen = tuple(dict.fromkeys(map(vocabulary.spelling, box.species)))
    return BoxScore(
        pair.name, box.name, seen, cover if is_mapped else None, bool(2 * counts[-1] > sum(judged))
    )
