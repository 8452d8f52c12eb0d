"""Labels that are probably wrong or missing, ranked by how much doubt there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from scipy.spatial import KDTree
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from forage.classes import GROUND, UNKNOWN, is_species
from forage.diagnostics.held_out import Labelled, TileMap, TileMask, grown_in, labelled_by_tile
from forage.diagnostics.shortcuts import Auc, auc, numbered
from forage.geo.grid import bounds_of, window_between
from forage.metrics import match_blooms
from forage.models.count_calibration import CountedTile
from forage.models.validation import MIN_PLANTS
from forage.outputs import read_record
from forage.parallel import in_threads

KINDS = FALSE_ALARM, MISSED, CONFUSED = "false alarm", "missed", "wrong species"
WRONG_SPECIES, MISSING, NO_PLANT = "wrong species", "missing label", "no plant there"
COLUMNS = ("kind", "doubt", "labelled", "looks_like", "picture", "column", "row", "pixels", "file", "shapes")
RECORD = "audit.json"

_SLIVER = np.ones((5, 5), np.uint8)
_LEAST_PX = 100
_LEAST_PROBABILITY = 1e-4
_LEAST_DOUBT = 2 / 3
_FOLDS = 5
_APPEARANCE_WEIGHT = 3
"""The few measures of the plant itself would otherwise be drowned by the many of its embedding."""
_PEERS = 20
_FOUND_SHARE = 0.02
_BESIDE_PLANT = 0.1
_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Mistake:
    """An area with one label, mapped as one other class. Of a counted species, a false or a missed bloom.

    Attributes
    ----------
    confidence
        The mean probability that the model gave to the mapped class.
    flower_probability
        That of any flower, in the area's likeliest cell.
    beside_plant
        The share of the area's rim that lies on labelled plants.
    """

    labelled: int
    mapped: int
    confidence: float
    flower_probability: float
    beside_plant: float
    area: TileMask = field(repr=False)

    @property
    def kind(self) -> str:
        if self.labelled == GROUND:
            return FALSE_ALARM
        return MISSED if self.mapped == GROUND else CONFUSED


def find_mistakes(maps: Sequence[TileMap]) -> list[Mistake]:
    """The most confident first. Slivers are left out: they only show that outlines are never exact."""
    mistakes = (found for each in maps for found in (*_mistakes(each), *_bloom_mistakes(each)))
    return sorted(mistakes, key=lambda found: -found.confidence)


def _bloom_mistakes(tile_map: TileMap) -> Iterator[Mistake]:
    tile = tile_map.tile
    if not tile_map.predictor.counted:
        return
    counted = CountedTile.of(tile, tile_map.prediction.blooms)
    blooms, marks = counted.blooms, counted.marks
    mark_of = match_blooms(blooms, marks)
    marked = KDTree(np.column_stack([tile.marks.columns, tile.marks.rows]))
    for index in np.flatnonzero(mark_of < 0):
        code, probability = int(blooms.codes[index]), float(blooms.probability[index])
        centre = blooms.columns[index], blooms.rows[index]
        area = TileMask.disc(tile, *centre, tile.counted.get(code, 0))
        # Beside a mark, it is that bloom counted twice or under another name.
        is_beside = marked.query(centre)[0] < area.window.width
        yield Mistake(GROUND, code, probability, probability, float(is_beside), area)
    for index in np.setdiff1d(np.flatnonzero(np.isin(marks.codes, tile_map.predictor.counted)), mark_of):
        code = int(marks.codes[index])
        area = TileMask.disc(tile, marks.columns[index], marks.rows[index], tile.counted.get(code, 0))
        ground = float(np.nanmin(tile_map.probability(area)[GROUND]))
        yield Mistake(code, GROUND, ground, 1 - ground, 0, area)


def _mistakes(tile_map: TileMap) -> Iterator[Mistake]:
    truth, mapped = tile_map.tile.codes, tile_map.prediction.species
    is_wrong = (truth != mapped) & (truth != UNKNOWN)
    for code in tile_map.predictor.counted:
        is_wrong &= (truth != code) & (mapped != code)
    wrong = cv2.morphologyEx(is_wrong.view(np.uint8), cv2.MORPH_OPEN, _SLIVER)
    on_plants = is_species(truth)
    _, components, boxes, _ = cv2.connectedComponentsWithStats(wrong)
    for number in 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= _LEAST_PX):
        window = grown_in(tile_map.tile, Window(*boxes[number, :4].tolist()), len(_SLIVER) // 2)
        at = window.toslices()
        # A component may hold several disagreements. The largest speaks for it.
        inside = components[at] == number
        pairs = truth[at].astype(np.intp) * 256 + mapped[at]
        pair = np.bincount(pairs[inside]).argmax()
        labelled, predicted = divmod(int(pair), 256)
        area = TileMask(tile_map.tile, window, inside & (pairs == pair))
        rim = (cv2.dilate(area.mask.view(np.uint8), _SLIVER) > 0) & ~area.mask
        probability = tile_map.probability(area)
        yield Mistake(
            labelled=labelled,
            mapped=predicted,
            confidence=float(probability[predicted].mean()),
            flower_probability=float(1 - probability[GROUND].min()),
            beside_plant=float(on_plants[at][rim].sum() / max(rim.sum(), 1)),
            area=area,
        )


@dataclass(frozen=True, eq=False)
class PlantFeatures:
    """One plant or marked bloom.

    Attributes
    ----------
    species_logits
        The held-out log probability of each species, if it is a flower at all.
    flower_probability
        That of its likeliest cell.
    found_share
        How much of it was mapped as any flower.
    appearance
        Its outline and colours.
    embedding
        What the model itself sees in it. It may be empty.
    """

    plant: Labelled
    species_logits: NDArray[np.float64]
    flower_probability: float
    found_share: float
    appearance: NDArray[np.float64]
    embedding: NDArray[np.float64]


def describe_plants(maps: Sequence[TileMap], threads: int) -> list[PlantFeatures]:
    plants = labelled_by_tile(each.tile for each in maps)
    # Each fold learns features of its own, so one of them must describe all the plants.
    inspector = maps[0].predictor.inspector()

    def describe(tile_map: TileMap) -> Iterator[PlantFeatures]:
        on_tile = plants[tile_map.tile]
        embeddings = inspector.embed(tile_map.tile, [plant.area.positions() for plant in on_tile])
        for plant, embedding in zip(on_tile, embeddings, strict=True):
            area = plant.area
            probability = tile_map.probability(area)
            species = np.nanmean(probability[1:], axis=1) + 1e-12
            yield PlantFeatures(
                plant=plant,
                species_logits=np.log(species / species.sum() + _LEAST_PROBABILITY),
                flower_probability=float(1 - np.nanmin(probability[GROUND])),
                found_share=float(is_species(tile_map.prediction.species[area.slices][area.mask]).mean()),
                appearance=np.r_[_outline(area), _colours(area)],
                embedding=embedding,
            )

    with_plants = [each for each in maps if plants[each.tile]]
    found = in_threads(lambda each: list(describe(each)), with_plants, threads, "Looking at each plant")
    return [plant for some in found for plant in some]


def tell_species_apart(plants: Sequence[PlantFeatures], classes: Sequence[str], seed: int) -> dict[str, Auc]:
    """How well held-out maps rank each species' plants above the others'. Every plant counts the same."""
    rng = np.random.default_rng(seed)
    codes = np.array([each.plant.code for each in plants])
    blocks = numbered(each.plant.area.block for each in plants)
    return {
        name: auc(codes == code, np.array([each.species_logits[code - 1] for each in plants]), blocks, rng)
        for code, name in enumerate(classes)
        if MIN_PLANTS <= (codes == code).sum() <= len(codes) - MIN_PLANTS
    }


def _outline(area: TileMask) -> NDArray[np.float64]:
    """Size, thickness, how much of its convex hull it fills, and whether the picture's edge cuts it."""
    mask = np.pad(area.mask, 1).view(np.uint8)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)[mask > 0]
    hull = cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask))) + 1
    size = len(depth)
    return np.r_[
        np.log([size, depth.mean(), depth.max(), depth.mean() / size**0.5, size / hull]), area.is_cut
    ]


def _colours(area: TileMask) -> NDArray[np.float64]:
    red, green, blue = np.log1p(area.tile.rgb[area.slices][area.mask].T, dtype=np.float32)
    axes = np.array([(red + green + blue) / 3, red - green, blue - green])
    return np.r_[np.percentile(axes, [20, 50, 80], axis=1).ravel(), axes.std(axis=1)]


@dataclass(frozen=True, eq=False)
class Suspect:
    """A place to look at again.

    Attributes
    ----------
    doubt
        From 0 to 1. It ranks suspects, but is not the chance that the label is wrong.
    column, row
        One of its pixels, in `picture`.
    file, shapes
        The label file, and the numbers (from 1) of the shapes there. A missing label has none.
    examples
        By name, trusted plants of about its size: of the species that it is labelled as, and looks like.
    """

    kind: str
    doubt: float
    labelled: str
    looks_like: str
    picture: str
    column: int
    row: int
    pixels: int
    file: str
    shapes: tuple[int, ...]
    area: TileMask = field(repr=False)
    examples: dict[str, list[TileMask]] = field(repr=False)

    @property
    def message(self) -> str:
        if self.kind == MISSING:
            return f"This looks like {self.looks_like}, but it has no label."
        if self.kind == NO_PLANT:
            return f"This is labelled {self.labelled}, but no flower seems to be there."
        return f"This is labelled {self.labelled}, but it looks like {self.looks_like}."

    @property
    def window(self) -> Window:
        """In the labelled picture."""
        edges = np.reshape(bounds_of(self.area.window), (2, 2)).T
        (left, right), (top, bottom) = np.rint(self.area.tile.to_picture(*edges)).astype(int).tolist()
        return window_between(left, top, right, bottom)

    def to_dict(self) -> dict[str, Any]:
        more = {"shapes": list(self.shapes), "window": list(self.window.flatten()), "message": self.message}
        return {name: getattr(self, name) for name in COLUMNS} | more


class SavedSuspect(NamedTuple):
    """A label file, a window of its picture, and a sentence on what is suspected there."""

    file: Path
    window: Window
    message: str


def read_suspects(folder: Path) -> list[SavedSuspect]:
    """Those of the audit in a folder, the most doubtful first. It may have moved, along with the labels."""
    return [
        SavedSuspect(folder / each["file_from_audit"], Window(*each["window"]), each["message"])
        for each in read_record(folder / RECORD).get("suspects", [])
    ]


def find_suspects(
    plants: Sequence[PlantFeatures], mistakes: Sequence[Mistake], classes: Sequence[str], seed: int
) -> list[Suspect]:
    """Each plant is listed at most once. A sliver at the edge ranks low, since nobody can judge it."""
    doubted = {
        each: (WRONG_SPECIES, rival, doubt) for each, rival, doubt in _of_another_species(plants, seed)
    }
    doubted |= {each: (NO_PLANT, GROUND, doubt) for each, doubt in _not_there(plants)}
    trusted = [each.plant for each in plants if each not in doubted and not each.plant.area.is_cut]
    codes = np.array([each.code for each in trusted])
    sizes = np.array([each.area.pixels for each in trusted])

    def suspect(plant: Labelled, kind: str, looks_like: int, doubt: float) -> Suspect:
        area = plant.area
        examples = {}
        for code in (plant.code, looks_like):
            kin = np.flatnonzero(codes == code)
            nearest = kin[np.argsort(abs(np.log(sizes[kin] / area.pixels)))[:_EXAMPLES]]
            if len(nearest):
                examples[classes[code]] = [trusted[index].area for index in nearest]
        if area.is_cut and len(kin := sizes[codes == (plant.code or looks_like)]):
            doubt *= min(1, area.pixels / np.median(kin))
        column, row = area.centre()
        return Suspect(
            kind=kind,
            doubt=float(doubt),
            labelled=classes[plant.code],
            looks_like=classes[looks_like],
            picture=area.tile.labels.name,
            column=column,
            row=row,
            pixels=plant.picture_pixels,
            file=plant.file,
            shapes=plant.shapes,
            area=area,
            examples=examples,
        )

    suspects = [suspect(each.plant, *doubt) for each, doubt in doubted.items()]
    for mistake in filter(_is_unlabelled, mistakes):
        area = mistake.area
        place = Labelled(GROUND, area.tile.labels.file, (), area.picture_pixels, area)
        suspects.append(suspect(place, MISSING, mistake.mapped, mistake.flower_probability))
    return sorted(suspects, key=lambda each: -each.doubt)


def _of_another_species(
    plants: Sequence[PlantFeatures], seed: int
) -> Iterator[tuple[PlantFeatures, int, float]]:
    """Judge each plant by the other plants, each of which has one vote.

    The map's own class is not enough: it learns by area, so one large wrong label sways it, and it sees a
    small plant's neighbours as much as the plant.
    """
    counts = np.bincount([each.plant.code for each in plants], minlength=1)
    judged = [each for each in plants if counts[each.plant.code] >= _FOLDS]
    species, own = np.unique([each.plant.code for each in judged], return_inverse=True)
    if len(species) < 2:
        return
    appearance = [np.r_[each.appearance, each.species_logits - each.species_logits.mean()] for each in judged]
    inputs = StandardScaler().fit_transform(np.hstack([appearance, [each.embedding for each in judged]]))
    inputs[:, : len(appearance[0])] *= _APPEARANCE_WEIGHT
    _, doubts = _vote(inputs, own, np.ones(len(own), np.bool_), seed)
    # Then again without the suspects' votes. Half of a species always stays, or a rare one could vanish.
    limits = np.array([max(_LEAST_DOUBT, np.median(doubts[own == each])) for each in range(len(species))])
    rivals, doubts = _vote(inputs, own, doubts <= limits[own], seed)
    for index in np.flatnonzero(doubts > _LEAST_DOUBT):
        yield judged[index], int(species[rivals[index]]), doubts[index]


def _vote(
    inputs: NDArray[np.float64], own: NDArray[np.intp], voters: NDArray[np.bool_], seed: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Each plant's likeliest species by the `voters` of other folds, and the doubt that it casts."""
    chances = np.zeros((len(own), own.max() + 1))
    for others, fold in StratifiedKFold(_FOLDS, shuffle=True, random_state=seed).split(inputs, own):
        others = others[voters[others]]
        # Strong L2 regularisation: a uniform sample weight of 0.02 is the same as C=0.02.
        classifier = LogisticRegression(max_iter=500).fit(inputs[others], own[others], sample_weight=0.02)
        chances[np.ix_(fold, classifier.classes_)] = classifier.predict_proba(inputs[fold])
    best = chances.max(axis=1)
    return chances.argmax(axis=1), best / (best + chances[np.arange(len(own)), own])


def _not_there(plants: Sequence[PlantFeatures]) -> Iterator[tuple[PlantFeatures, float]]:
    """Plants of which the map shows nothing, though it finds nearly all others of their species and size."""
    for code in {each.plant.code for each in plants}:
        kin = [each for each in plants if each.plant.code == code]
        kin.sort(key=lambda each: each.plant.area.pixels)
        sizes = np.log([each.plant.area.pixels for each in kin])
        found = np.array([each.found_share > _FOUND_SHARE for each in kin])
        for index in np.flatnonzero(~found):
            near = np.r_[max(index - _PEERS, 0) : index, index + 1 : min(index + 1 + _PEERS, len(kin))]
            peers = near[np.argsort(np.abs(sizes[near] - sizes[index]), kind="stable")[:_PEERS]]
            # Laplace's rule, squared: a missed plant is far commoner than a label on nothing.
            would_be_found = (found[peers].sum() + 1) / (len(peers) + 2)
            doubt = would_be_found**2 * (1 - kin[index].flower_probability)
            if doubt > _LEAST_DOUBT:
                yield kin[index], doubt


def _is_unlabelled(mistake: Mistake) -> bool:
    """A confident flower on ground. One that touches a labelled plant only shows a tight outline."""
    is_apart = mistake.beside_plant < _BESIDE_PLANT
    return mistake.labelled == GROUND and is_apart and mistake.flower_probability > _LEAST_DOUBT
