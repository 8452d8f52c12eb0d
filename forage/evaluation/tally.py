"""One pass over a pair, a block at a time: its pixels, plants, blooms and transect boxes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window

from forage.classes import GROUND, NO_DATA, UNKNOWN, Codes
from forage.evaluation.counts import BlockBlooms, BloomOutcomes, blooms_in, pair_blooms
from forage.evaluation.leakage import TrainedArea, TrainingIndex
from forage.evaluation.pairing import MapSide, Pair, PlacedLabels
from forage.geo.grid import Grid, centre_of, overlap, within
from forage.labels.plants import Plant
from forage.labels.shapes import PresenceBox
from forage.metrics import Confusion, count_pairs
from forage.parallel import Runner
from forage.progress import Advance

FOUND_SHARE = 0.5
"""A plant is found if the other side gives this much of it to its species."""
PARTLY_FOUND_SHARE = 0.1
PRESENT_COVER = 0.01
"""A species is mapped in a transect box if it covers this much of it, so that a stray pixel doesn't count."""

_SAMPLED_SIDE_PX = 32

Counts = NDArray[np.int64]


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
        Whether most of it lies where the model was trained.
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


@dataclass(frozen=True)
class Tally:
    """Everything counted on one picture.

    Attributes
    ----------
    predicted_files, reference_files
        The files of the two sides.
    unseen, trained_on
        Pixels that both sides know, by whether the model was trained there.
    no_data
        Labelled pixels about which the predicted side says nothing.
    ground, blank
        Pixels that the predicted side knows: those labelled as ground, and those that are unlabelled in
        incompletely labelled pictures.
    marked, counted
        The species that are labelled by points or boxes, and those whose blooms were paired with marks.
    drafted
        How many of the label files began as a model's predictions.
    has_namesake
        Whether this may be a copy of a training picture, which nothing can confirm.
    is_near_training
        Whether this is a drone's photo within its GPS's error of other pictures that were trained on.
    unknown_labels
        Species that are labelled or were seen, and for which the predicted side has no class.
    """

    name: str
    grid: Grid
    predicted_files: tuple[str, ...]
    reference_files: tuple[str, ...]
    unseen: Confusion
    trained_on: Confusion
    no_data: int
    ground: int
    blank: int
    blooms: BloomOutcomes
    marked: frozenset[str]
    counted: frozenset[str]
    drafted: int
    has_namesake: bool
    is_near_training: bool
    plants: tuple[PlantScore, ...]
    boxes: tuple[BoxScore, ...]
    unknown_labels: frozenset[str]

    @property
    def everything(self) -> Confusion:
        return self.unseen + self.trained_on

    @property
    def is_empty(self) -> bool:
        return not (self.everything.pixels or self.ground or len(self.blooms)) and all(
            box.cover is None for box in self.boxes
        )


@dataclass(frozen=True)
class _Zone:
    """A plant or a transect box, in the pair's grid."""

    part: PlacedLabels
    shape: Plant | PresenceBox

    @property
    def window(self) -> Window:
        return self.part.to_grid(self.shape.window)

    def mask(self, window: Window) -> NDArray[np.bool_]:
        region = self.shape if isinstance(self.shape, Plant) else self.shape.region
        return region.mask(self.part.from_grid(window))


class _BlockCounts(NamedTuple):
    block: Window
    pixels: Counts
    blank: int
    zones: Counts
    blooms: BlockBlooms


def count_pair(pair: Pair, training: TrainingIndex, run: Runner[Any], advance: Advance) -> Tally:
    """Count a pair's blocks with `run`, keeping apart what lies where the model was trained."""
    recoding = pair.classes.recoding(pair.reference.classes)
    plants = [
        (part, plant)
        for part, plant in pair.reference.plants()
        if recoding[plant.code] not in pair.marked_codes
    ]
    boxes = [(part, box) for part in pair.reference.parts for box in part.labels.presence]
    zones = [*starmap(_Zone, plants), *starmap(_Zone, boxes)]
    zones_in = defaultdict(list)
    for index, zone in enumerate(zones):
        for block in pair.blocks_under(zone.window):
            zones_in[block].append(index)
    trained_area = _trained_area(pair, training)
    classes = pair.classes.names

    def count_block(block: Window) -> _BlockCounts:
        reference, predicted = pair.read(block)
        trained = trained_area.mask(block)
        return _BlockCounts(
            block,
            _count_pixels(pair.without_marked(reference), pair.without_marked(predicted), trained),
            _count_blank(pair, block, reference, predicted),
            _count_zones(
                [zones[index] for index in zones_in[block]], block, predicted, trained, len(classes)
            ),
            blooms_in(pair, block, reference, predicted, trained),
        )

    pixels = np.zeros((2, 256, 256), np.int64)
    blank = 0
    blooms = {}
    zone_counts = np.zeros((len(zones), len(classes) + 1), np.int64)
    for counted in run(partial(count_block, block) for block in pair.blocks):
        pixels += counted.pixels
        blank += counted.blank
        blooms[counted.block] = counted.blooms
        zone_counts[zones_in[counted.block]] += counted.zones
        advance(counted.block.width * counted.block.height)

    blank += _count_unread(pair, read=int(pixels[..., :NO_DATA].sum()))
    ground = int(pixels[:, GROUND, :NO_DATA].sum())
    if not pair.has_pixel_scores:
        pixels[:] = 0
    paired = pair_blooms(pair, blooms)
    unseen, trained_on = (Confusion(classes, counts[: len(classes), : len(classes)]) for counts in pixels)
    plant_rows, box_rows = np.split(zone_counts, [len(plants)])
    box_scores = tuple(_box_score(pair, box, row) for (_, box), row in zip(boxes, box_rows, strict=True))
    labelled = {name for name, score in (unseen + trained_on).species.items() if score.recall is not None}
    labelled |= {classes[code] for code in range(len(classes)) if paired.totals[:, code].any()}
    labelled |= {name for box in box_scores for name in box.seen}
    return Tally(
        name=pair.name,
        grid=pair.grid,
        predicted_files=pair.predicted.files,
        reference_files=pair.reference.files,
        unseen=unseen,
        trained_on=trained_on,
        no_data=int(pixels[:, :UNKNOWN, NO_DATA].sum()),
        ground=ground,
        blank=blank,
        blooms=paired,
        marked=frozenset(classes[code] for code in pair.marked_codes),
        counted=frozenset(classes[code] for code in pair.counted_codes),
        has_namesake=training.has_namesake(pair.predicted.picture, lambda: pair.photo),
        is_near_training=training.is_within_gps_error(pair.grid),
        drafted=sum(part.labels.drafted for part in pair.reference.parts),
        plants=tuple(_plant_score(pair, *each, row) for each, row in zip(plants, plant_rows, strict=True)),
        boxes=box_scores,
        unknown_labels=frozenset(labelled - set(map(pair.classes.spelling, pair.predicted.classes[1:]))),
    )


def _trained_area(pair: Pair, training: TrainingIndex) -> TrainedArea:
    pictures: dict[str | None, Window] = {
        part.labels.picture.fingerprint: part.window for part in pair.reference.parts if part.labels.picture
    }
    pictures[pair.predicted.picture.fingerprint] = pair.grid.whole
    return training.on_grid(pair.grid, pictures, lambda: pair.photo)


def _count_pixels(reference: Codes, predicted: Codes, trained: NDArray[np.bool_]) -> Counts:
    """(2, 256, 256) pairs of codes: where the model was not trained, and where it was."""
    trained_on = count_pairs(reference[trained], predicted[trained])
    return np.stack([count_pairs(reference, predicted) - trained_on, trained_on])


def _count_blank(pair: Pair, block: Window, reference: Codes, predicted: Codes) -> int:
    incomplete = {shared for part, shared in pair.reference.under(block) if not part.labels.complete}
    slices = (within(window, block) for window in incomplete)
    return sum(
        int(np.count_nonzero((reference[at] == UNKNOWN) & (predicted[at] != NO_DATA))) for at in slices
    )


def _count_unread(pair: Pair, read: int) -> int:
    """The mapped pixels of a sparsely labelled mosaic beyond the `read` ones. Without a summary, roughly."""
    is_whole = any(part.window == pair.grid.whole for part in pair.reference.parts)
    pixels = pair.grid.width * pair.grid.height
    if not (isinstance(pair.predicted, MapSide) and is_whole and pair.block_pixels < pixels):
        return 0
    found = pair.predicted.species_map
    if "classes" in found.summary:
        return int(found.pixel_counts.sum()) - read
    return max(0, round(pixels * np.mean(found.thumbnail(_SAMPLED_SIDE_PX) != NO_DATA)) - read)


def _count_zones(
    zones: Sequence[_Zone], block: Window, predicted: Codes, trained: NDArray[np.bool_], class_count: int
) -> Counts:
    """For each zone, its pixels of each predicted class, and last its pixels that were trained on."""
    counts = np.zeros((len(zones), class_count + 1), np.int64)
    for zone, row in zip(zones, counts, strict=True):
        if shared := overlap(zone.window, block):
            mask, at = zone.mask(shared), within(shared, block)
            row[:-1] = np.bincount(predicted[at][mask], minlength=class_count)[:class_count]
            row[-1] = np.count_nonzero(trained[at] & mask)
    return counts


def _plant_score(pair: Pair, part: PlacedLabels, plant: Plant, counts: Counts) -> PlantScore:
    code = pair.classes.code(part.labels.classes[plant.code])
    predicted = counts[:-1]
    column, row = centre_of(part.to_grid(plant.window))
    x, y = pair.grid.transform @ (column + 0.5, row + 0.5) if pair.grid.is_placed else (None, None)
    return PlantScore(
        picture=pair.name,
        file=plant.file,
        shapes=plant.shapes,
        species=pair.classes.names[code],
        column=column,
        row=row,
        x=x,
        y=y,
        pixels=plant.pixels,
        area_m2=pair.grid.pixel_area_m2 and plant.pixels * pair.grid.pixel_area_m2,
        pixels_scored=int(predicted.sum()),
        pixels_found=int(predicted[code]),
        pixels_as_ground=int(predicted[GROUND]),
        mostly=pair.classes.names[predicted.argmax()] if predicted.any() else None,
        trained_on=bool(2 * counts[-1] > plant.pixels),
    )


def _box_score(pair: Pair, box: PresenceBox, counts: Counts) -> BoxScore:
    mapped = int(counts[:-1].sum())
    species_pixels = zip(pair.classes.species, counts[1:-1].tolist(), strict=True)
    cover = {name: pixels / mapped for name, pixels in species_pixels if pixels}
    return BoxScore(
        picture=pair.name,
        name=box.name,
        seen=tuple(dict.fromkeys(map(pair.classes.spelling, box.species))),
        cover=cover if 2 * mapped > np.count_nonzero(box.mask()) else None,
        trained_on=bool(2 * counts[-1] > mapped),
    )
