"""Labels that are probably wrong or missing, ranked by how much doubt there is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from forage.classes import GROUND, GROUND_NAME, UNKNOWN, is_species
from forage.diagnostics.held_out import Patch, TileMap, grown_box, largest_parts
from forage.diagnostics.shortcuts import Auc, auc, numbered
from forage.features.extract import BlockFeatures
from forage.labels.plants import Plant
from forage.models.inspection import windows_of
from forage.models.validation import MIN_PLANTS
from forage.models.window.predictor import Stages
from forage.parallel import in_threads

KINDS = FALSE_ALARM, MISSED, CONFUSED = "false alarm", "missed", "wrong species"

_SLIVER = np.ones((5, 5), np.uint8)
_LEAST_PX = 100


@dataclass(frozen=True, eq=False)
class Mistake:
    """A patch with one label, mapped as one other class.

    Attributes
    ----------
    confidence
        The mean probability that the model gave to its answer.
    flower_probability
        That of any flower, in the patch's likeliest cell.
    beside_plant
        The share of the patch's rim that lies on labelled plants.
    """

    labelled: int
    mapped: int
    confidence: float
    flower_probability: float
    beside_plant: float
    patch: Patch = field(repr=False)

    @property
    def kind(self) -> str:
        return FALSE_ALARM if self.labelled == GROUND else MISSED if self.mapped == GROUND else CONFUSED


def find_mistakes(maps: Sequence[TileMap]) -> list[Mistake]:
    """The most confident first. Slivers are left out: they only show that outlines are never exact."""
    return sorted((found for each in maps for found in _mistakes(each)), key=lambda found: -found.confidence)


def _mistakes(tile_map: TileMap) -> Iterator[Mistake]:
    truth, mapped = tile_map.tile.codes, tile_map.layers.species
    wrong = cv2.morphologyEx(((truth != mapped) & (truth != UNKNOWN)).view(np.uint8), cv2.MORPH_OPEN, _SLIVER)
    on_plants = is_species(truth)
    _, pieces, boxes, _ = cv2.connectedComponentsWithStats(wrong)
    for piece in 1 + np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] >= _LEAST_PX):
        left, top, width, height, _ = boxes[piece].tolist()
        box = grown_box(np.s_[top : top + height, left : left + width], len(_SLIVER) // 2)
        # A piece may hold several disagreements. The largest speaks for it.
        inside, pairs = pieces[box] == piece, truth[box].astype(np.intp) * 256 + mapped[box]
        pair = np.bincount(pairs[inside]).argmax()
        labelled, answer = divmod(int(pair), 256)
        patch = Patch(tile_map.tile, box, inside & (pairs == pair))
        rim = (cv2.dilate(patch.mask.view(np.uint8), _SLIVER) > 0) & ~patch.mask
        beside = on_plants[box][rim].sum() / max(rim.sum(), 1)
        probability = tile_map.probability(patch)
        confidence, flower = float(probability[answer].mean()), float(1 - probability[GROUND].min())
        yield Mistake(labelled, answer, confidence, flower, float(beside), patch)


_LEAST_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Portrait:
    """One plant.

    Attributes
    ----------
    species_logits
        The held-out log probability of each species, if it is a flower at all.
    flower_probability
        That of its likeliest cell.
    found_share
        How much of it was mapped as any flower.
    looks
        Its outline and colours.
    windows
        The mean of the species stage's inputs over it. Empty where there is only one species.
    """

    plant: Plant
    patch: Patch
    species_logits: NDArray[np.float64]
    flower_probability: float
    found_share: float
    looks: NDArray[np.float64]
    windows: NDArray[np.float64]


def portray(maps: Sequence[TileMap], threads: int) -> list[Portrait]:
    plants = largest_parts(each.tile for each in maps)
    # Each fold learns its own textons, so one of them must describe all the plants.
    stages = windows_of(maps[0].predictor).stages

    def portraits(tile_map: TileMap) -> Iterator[Portrait]:
        survey = stages.extract(*tile_map.tile.pixels) if stages.species else None
        for plant, patch in plants[tile_map.tile]:
            probability = tile_map.probability(patch)
            species = probability[1:].mean(axis=1) + 1e-12
            yield Portrait(
                plant,
                patch,
                np.log(species / species.sum() + _LEAST_PROBABILITY),
                float(1 - probability[GROUND].min()),
                float((tile_map.layers.species[patch.box][patch.mask] != GROUND).mean()),
                np.r_[_outline(patch), _colours(patch)],
                _windows(patch, stages, survey) if survey else np.empty(0),
            )

    with_plants = [each for each in maps if plants[each.tile]]
    found = in_threads(lambda each: list(portraits(each)), with_plants, threads, "Looking at each plant")
    return [portrait for some in found for portrait in some]


def tell_species_apart(portraits: Sequence[Portrait], classes: Sequence[str], seed: int) -> dict[str, Auc]:
    """How well held-out maps rank each species' plants above the others'. Every plant counts the same."""
    codes, rng = np.array([each.plant.code for each in portraits]), np.random.default_rng(seed)
    blocks = numbered(each.patch.block for each in portraits)
    return {
        name: auc(codes == code, np.array([each.species_logits[code - 1] for each in portraits]), blocks, rng)
        for code, name in enumerate(classes)
        if MIN_PLANTS <= (codes == code).sum() <= len(codes) - MIN_PLANTS
    }


def _outline(patch: Patch) -> NDArray[np.float64]:
    """Size, thickness, how much of its convex hull it fills, and whether the picture's edge cuts it."""
    mask = np.pad(patch.mask, 1).view(np.uint8)
    depth = cv2.distanceTransform(mask, cv2.DIST_L2, 3)[mask > 0]
    hull = cv2.contourArea(cv2.convexHull(cv2.findNonZero(mask))) + 1
    area, sides = len(depth), zip(patch.box, patch.tile.valid.shape, strict=True)
    is_cut = any(side.start < 2 or side.stop > length - 2 for side, length in sides)
    return np.r_[np.log([area, depth.mean(), depth.max(), depth.mean() / area**0.5, area / hull]), is_cut]


def _colours(patch: Patch) -> NDArray[np.float64]:
    red, green, blue = np.log1p(patch.tile.rgb[patch.box][patch.mask].T, dtype=np.float32)
    axes = np.array([(red + green + blue) / 3, red - green, blue - green])
    return np.r_[np.percentile(axes, [20, 50, 80], axis=1).ravel(), axes.std(axis=1)]


def _windows(patch: Patch, stages: Stages, survey: BlockFeatures) -> NDArray[np.float64]:
    assert stages.species
    cells, pixels = np.unique(survey.cells_at(*patch.positions()), return_counts=True)
    return survey.matrix(stages.species.groups, cells) @ (pixels / pixels.sum())


WRONG_SPECIES, MISSING, NO_PLANT = "wrong species", "missing label", "no plant there"
COLUMNS = ("kind", "doubt", "labelled", "looks_like", "picture", "column", "row", "pixels", "file", "shapes")

_LEAST_DOUBT = 2 / 3
_FOLDS = 5
_LOOKS_WEIGHT = 3
"""The few measures of the plant itself would otherwise be drowned by the many of its windows."""
_PEERS = 20
_FOUND_SHARE = 0.02
_BESIDE_PLANT = 0.1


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
    patch: Patch = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in COLUMNS} | {"shapes": list(self.shapes)}


def find_suspects(
    portraits: Sequence[Portrait], mistakes: Sequence[Mistake], classes: Sequence[str], seed: int
) -> list[Suspect]:
    """Each plant is listed at most once."""

    def of_plant(kind: str, portrait: Portrait, looks_like: int, doubt: float) -> Suspect:
        plant, patch = portrait.plant, portrait.patch
        place = patch.tile.labels.name, *patch.centre(), plant.pixels, plant.file, plant.shapes
        return Suspect(kind, float(doubt), classes[plant.code], classes[looks_like], *place, patch)

    of_plants = {found[0]: of_plant(WRONG_SPECIES, *found) for found in _of_another_species(portraits, seed)}
    of_plants |= {each: of_plant(NO_PLANT, each, GROUND, doubt) for each, doubt in _not_there(portraits)}
    suspects = [*of_plants.values(), *_unlabelled(mistakes, classes)]
    return sorted(suspects, key=lambda suspect: -suspect.doubt)


def _of_another_species(portraits: Sequence[Portrait], seed: int) -> Iterator[tuple[Portrait, int, float]]:
    """Judge each plant by the other plants, each of which has one vote.

    The map's own answer is not enough: it learns by area, so one large wrong label sways it, and it sees a
    small plant's neighbours as much as the plant.
    """
    counts = np.bincount([each.plant.code for each in portraits], minlength=1)
    judged = [each for each in portraits if counts[each.plant.code] >= _FOLDS]
    species, own = np.unique([each.plant.code for each in judged], return_inverse=True)
    if len(species) < 2:
        return
    looks = [np.r_[each.looks, each.species_logits - each.species_logits.mean()] for each in judged]
    inputs = np.hstack([
        _LOOKS_WEIGHT * StandardScaler().fit_transform(looks),
        StandardScaler().fit_transform([each.windows for each in judged]),
    ])  # fmt: skip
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
        # Light samples are a strong penalty.
        classifier = LogisticRegression(max_iter=500).fit(inputs[others], own[others], sample_weight=0.02)
        chances[np.ix_(fold, classifier.classes_)] = classifier.predict_proba(inputs[fold])
    best = chances.max(axis=1)
    return chances.argmax(axis=1), best / (best + chances[np.arange(len(own)), own])


def _not_there(portraits: Sequence[Portrait]) -> Iterator[tuple[Portrait, float]]:
    """Plants of which the map shows nothing, though it finds nearly all others of their species and size."""
    for code in {each.plant.code for each in portraits}:
        kin = [each for each in portraits if each.plant.code == code]
        kin.sort(key=lambda each: each.patch.pixels)
        sizes = np.log([each.patch.pixels for each in kin])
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
        doubt, patch = mistake.flower_probability, mistake.patch
        if mistake.labelled == GROUND and mistake.beside_plant < _BESIDE_PLANT and doubt > _LEAST_DOUBT:
            labels = patch.tile.labels
            place = labels.name, *patch.centre(), patch.picture_pixels, labels.file, ()
            yield Suspect(MISSING, doubt, GROUND_NAME, classes[mistake.mapped], *place, patch)
