"""Labels that are probably wrong or missing, ranked by how much doubt there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.windows import Window
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from forage.classes import GROUND, GROUND_NAME, UNKNOWN, is_species
from forage.diagnostics.held_out import TileMap, TileMask, grown_in, plants_by_tile
from forage.diagnostics.shortcuts import Auc, auc, numbered
from forage.labels.plants import Plant
from forage.models.validation import MIN_PLANTS
from forage.parallel import in_threads

KINDS = FALSE_ALARM, MISSED, CONFUSED = "false alarm", "missed", "wrong species"
WRONG_SPECIES, MISSING, NO_PLANT = "wrong species", "missing label", "no plant there"
COLUMNS = ("kind", "doubt", "labelled", "looks_like", "picture", "column", "row", "pixels", "file", "shapes")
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


@dataclass(frozen=True, eq=False)
class Mistake:
    """An area with one label, mapped as one other class.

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
        return FALSE_ALARM if self.labelled == GROUND else MISSED if self.mapped == GROUND else CONFUSED


def find_mistakes(maps: Sequence[TileMap]) -> list[Mistake]:
    """The most confident first. Slivers are left out: they only show that outlines are never exact."""
    return sorted((found for each in maps for found in _mistakes(each)), key=lambda found: -found.confidence)


def _mistakes(tile_map: TileMap) -> Iterator[Mistake]:
    truth, mapped = tile_map.tile.codes, tile_map.prediction.species
    wrong = cv2.morphologyEx(((truth != mapped) & (truth != UNKNOWN)).view(np.uint8), cv2.MORPH_OPEN, _SLIVER)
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
    """One plant.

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

    plant: Plant
    area: TileMask
    species_logits: NDArray[np.float64]
    flower_probability: float
    found_share: float
    appearance: NDArray[np.float64]
    embedding: NDArray[np.float64]


def describe_plants(maps: Sequence[TileMap], threads: int) -> list[PlantFeatures]:
    plants = plants_by_tile(each.tile for each in maps)
    # Each fold learns features of its own, so one of them must describe all the plants.
    inspector = maps[0].predictor.inspector()

    def describe(tile_map: TileMap) -> Iterator[PlantFeatures]:
        on_tile = plants[tile_map.tile]
        embeddings = inspector.embed(tile_map.tile, [area.positions() for _, area in on_tile])
        for (plant, area), embedding in zip(on_tile, embeddings, strict=True):
            probability = tile_map.probability(area)
            species = probability[1:].mean(axis=1) + 1e-12
            yield PlantFeatures(
                plant=plant,
                area=area,
                species_logits=np.log(species / species.sum() + _LEAST_PROBABILITY),
                flower_probability=float(1 - probability[GROUND].min()),
                found_share=float((tile_map.prediction.species[area.slices][area.mask] != GROUND).mean()),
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
    blocks = numbered(each.area.block for each in plants)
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
    sides = zip(area.slices, area.tile.valid.shape, strict=True)
    is_cut = any(side.start < 2 or side.stop > length - 2 for side, length in sides)
    return np.r_[np.log([size, depth.mean(), depth.max(), depth.mean() / size**0.5, size / hull]), is_cut]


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

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS} | {"shapes": list(self.shapes)}


def find_suspects(
    plants: Sequence[PlantFeatures], mistakes: Sequence[Mistake], classes: Sequence[str], seed: int
) -> list[Suspect]:
    """Each plant is listed at most once."""

    def of_plant(kind: str, described: PlantFeatures, looks_like: int, doubt: float) -> Suspect:
        plant, area = described.plant, described.area
        place = area.tile.labels.name, *area.centre(), plant.pixels, plant.file, plant.shapes
        return Suspect(kind, float(doubt), classes[plant.code], classes[looks_like], *place, area)

    of_plants = {found[0]: of_plant(WRONG_SPECIES, *found) for found in _of_another_species(plants, seed)}
    of_plants |= {each: of_plant(NO_PLANT, each, GROUND, doubt) for each, doubt in _not_there(plants)}
    suspects = [*of_plants.values(), *_unlabelled(mistakes, classes)]
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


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
        kin.sort(key=lambda each: each.area.pixels)
        sizes = np.log([each.area.pixels for each in kin])
        found = np.array([each.found_share > _FOUND_SHARE for each in kin])
        for index in np.flatnonzero(~found):
            near = np.r_[max(index - _PEERS, 0) : index, index + 1 : min(index + 1 + _PEERS, len(kin))]
            peers = near[np.argsort(np.abs(sizes[near] - sizes[index]), kind="stable")[:_PEERS]]
            # Laplace's rule, squared: a missed plant is far commoner than a label on nothing.
            would_be_found = (found[peers].sum() + 1) / (len(peers) + 2)
            doubt = would_be_found**2 * (1 - kin[index].flower_probability)
            if doubt > _LEAST_DOUBT:
                yield kin[index], doubt


def _unlabelled(mistakes: Sequence[Mistake], classes: Sequence[str]) -> Iterator[Suspect]:
    """Confident flowers on ground. Those that touch a labelled plant only show a tight outline."""
    for mistake in mistakes:
        doubt, area = mistake.flower_probability, mistake.area
        if mistake.labelled == GROUND and mistake.beside_plant < _BESIDE_PLANT and doubt > _LEAST_DOUBT:
            labels = area.tile.labels
            place = labels.name, *area.centre(), area.picture_pixels, labels.file, ()
            yield Suspect(MISSING, doubt, GROUND_NAME, classes[mistake.mapped], *place, area)
