"""The optional predictor: the window model rules out plain ground, and a network decides on the rest."""

import math
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, NO_DATA
from forage.model.gate import MARGIN_PX, SEAM_MARGIN_PX, Box, in_pixels, pieces
from forage.model.graph import STEP_PX, Graph
from forage.model.network import softmax
from forage.model.predictor import Layers, bounded
from forage.model.window_predictor import WindowPredictor

_MAX_TILE_PX = 2000


@dataclass(frozen=True)
class DeepPredictor:
    """A `Predictor`.

    Attributes
    ----------
    windows
        The gate, and the source of the unfamiliarity layer.
    plain_below
        A cell is plain ground if the windows expect flowers on less than this share of it. At 0, the
        network sees everything.
    tile_px
        The network's pieces stay within tiles of this side.
    """

    kind: ClassVar[str] = "deep"

    windows: WindowPredictor
    plain_below: float
    network: Graph
    tile_px: int

    def __post_init__(self) -> None:
        if 1 + self.network.species_count != self.class_count:
            raise ValueError("the network and the window model know different species")
        step = math.lcm(self.windows.alignment_px, STEP_PX)
        if not 0 <= self.plain_below < 1 or not 0 < self.tile_px <= _MAX_TILE_PX or self.tile_px % step:
            raise ValueError("the gate's limit or its tiles are out of range")

    @property
    def class_count(self) -> int:
        return self.windows.class_count

    @property
    def stride_px(self) -> int:
        return self.windows.stride_px

    @property
    def alignment_px(self) -> int:
        return self.tile_px

    @property
    def halo_px(self) -> int:
        return max(self.windows.halo_px, self.windows.stages.grid.aligned(SEAM_MARGIN_PX + STEP_PX))

    def predict(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: Box | None = None) -> Layers:
        core, stride = bounded(core, valid.shape), self.stride_px
        first = self.windows.predict(rgb, valid, core)
        species = np.where(valid[core], np.uint8(GROUND), np.uint8(NO_DATA))
        for cells in self.pieces(first):
            part = species[box := in_pixels(cells, stride)]
            seen, wanted = zip(*map(self._view, box, core), strict=True)
            logits = self.network.logits(rgb[:, *seen], valid[seen])[:, *wanted]
            has_data = part == GROUND
            np.copyto(part, _best_species(logits[1:]), where=has_data & (logits[0] > 0))
            first.probability[:, *cells] = _shares(logits, has_data, stride)
        return Layers(species, first.probability, first.unfamiliarity)

    def pieces(self, first: Layers) -> list[Box]:
        """The cells that the network decides, given the window model's answer. The rest is ground."""
        open_cells = 1 - np.minimum(first.probability[GROUND], 1) >= self.plain_below
        return list(pieces(open_cells, self.tile_px // self.stride_px, self.stride_px))

    def _view(self, piece: slice, core: slice) -> tuple[slice, slice]:
        """Along one axis, what the network is shown of the block, and where in that the piece lies.

        Every view starts on one lattice, since a network answers differently when a picture is moved.
        """
        before, after = (
            MARGIN_PX if edge % self.tile_px else SEAM_MARGIN_PX for edge in (piece.start, piece.stop)
        )
        start, stop = core.start + piece.start, min(core.start + piece.stop, core.stop)
        first = max(core.start + (piece.start - before) // STEP_PX * STEP_PX, 0)
        last = stop + after + (first - stop - after) % STEP_PX
        return slice(first, last), slice(start - first, stop - first)


def _best_species(logits: NDArray[np.float32]) -> NDArray[np.uint8]:
    """1 + `argmax`, which is slow along the first axis."""
    codes, best = np.ones(logits.shape[1:], np.uint8), logits[0]
    for code, rival in enumerate(logits[1:], 2):
        np.copyto(codes, code, where=rival > best)
        best = np.maximum(best, rival)
    return codes


def _shares(logits: NDArray[np.float32], has_data: NDArray[np.bool_], stride_px: int) -> NDArray[np.float32]:
    """(classes, rows, columns) the mean probabilities of each cell's valid pixels."""
    flower = (0.5 + 0.5 * np.tanh(logits[0] / 2)) * has_data
    sums = np.array([
        _cell_means(plane, stride_px) for plane in (has_data - flower, *(flower * softmax(logits[1:])))
    ])  # fmt: skip
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=0)


def _cell_means(plane: NDArray[np.float32], stride_px: int) -> NDArray:
    whole = np.pad(plane, [(0, -side % stride_px) for side in plane.shape])
    return cv2.resize(whole, None, fx=1 / stride_px, fy=1 / stride_px, interpolation=cv2.INTER_AREA)
