"""Patches where a held-out map and the labels disagree, and how sure the map was."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from forage.classes import GROUND, UNKNOWN, is_species
from forage.diagnostics.plants import Patch, grown_box
from forage.diagnostics.trial import TileMap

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
