"""The optional predictor: the window model rules out plain ground, and a network decides on the rest."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, astuple, dataclass, field
from functools import lru_cache
from threading import Lock
from typing import TYPE_CHECKING, Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from forage.classes import GROUND, NO_DATA
from forage.errors import ModelError
from forage.features.pyramid import SPOT_PX
from forage.models.base import Blooms, Prediction, Predictor, Slices, bounded
from forage.models.counting import BloomCounter
from forage.models.file import State
from forage.models.window.mlp import softmax
from forage.models.window.predictor import WindowPredictor
from forage.results import Part, Table

if TYPE_CHECKING:
    from forage.models.deep.inspector import DeepInspector

STEP_PX = 32
"""A network's coarsest cells. Its input is a whole number of them."""
NEUTRAL = (124, 116, 104)
"""The colour that stands for no data, in training and in mapping: ImageNet's mean."""

_opening = Lock()


MARGIN_PX, SEAM_MARGIN_PX = 24, 96
"""The surroundings that the network sees beside a box, and where the next tile's box must join it."""
_REACH_CELLS = 1
_MAX_TILE_PX = 2000


@dataclass(frozen=True)
class Graph:
    """From (1, 3, height, width) bytes to each pixel's logits: flower, each species, and perhaps centre."""

    onnx: bytes = field(repr=False)
    species_count: int
    has_centres: bool = False

    def logits(self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_]) -> NDArray[np.float32]:
        """(logits, height, width), from a (3, height, width) picture of any size."""
        height, width = valid.shape
        padded = np.empty((1, 3, height + -height % STEP_PX, width + -width % STEP_PX), np.uint8)
        padded[0] = np.reshape(NEUTRAL, (3, 1, 1))
        np.copyto(padded[0, :, :height, :width], rgb, where=bool(valid.all()) or valid)
        library = runtime()
        try:
            with _opening:
                session = _session(library, self.onnx)
            (found,) = session.run(None, {"rgb": padded})
            count = 1 + self.species_count + self.has_centres
            if found.shape != (1, count, *padded.shape[2:]) or not np.isfinite(found.sum()):
                raise ValueError("its output has the wrong shape, or isn't finite")
        except MemoryError:
            raise
        except Exception as error:  # onnxruntime's errors have no root of their own.
            raise ModelError(
                f"The model's network doesn't run ({error}). Copy the model again, or upgrade onnxruntime."
            ) from error
        return found[0, :, :height, :width]


def runtime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Its official builds report to Microsoft otherwise.
    try:
        import onnxruntime
    except ImportError as error:
        raise ModelError("A deep model needs onnxruntime. Install it: pip install onnxruntime") from error
    return onnxruntime


@lru_cache(maxsize=2)
def _session(library: Any, onnx: bytes) -> Any:
    """One for each process, since every block that reaches a Dask worker brings its own copy of the graph."""
    options = library.SessionOptions()
    options.intra_op_num_threads = 1  # Blocks are what runs in parallel.
    # Boxes differ in size, and these two would keep memory for each size.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    # That pass would move a quantised network's first pooling into 8 bits, where it is twenty times slower.
    return library.InferenceSession(
        onnx, options, ["CPUExecutionProvider"], disabled_optimizers=["QDQPropagationTransformer"]
    )


def covering_boxes(open_cells: NDArray[np.bool_], tile_cells: int, stride_px: int) -> Iterator[Slices]:
    """Boxes of cells that don't overlap, and hold every open cell and its neighbours within its tile.

    Tiles are fixed on the mosaic, so the boxes don't depend on how it was cut into blocks.
    """
    margin = (2 * MARGIN_PX + STEP_PX) / stride_px
    for top in range(0, open_cells.shape[0], tile_cells):
        for left in range(0, open_cells.shape[1], tile_cells):
            tile = open_cells[top : top + tile_cells, left : left + tile_cells].astype(np.uint8)
            if tile.any():
                grown = cv2.dilate(tile, np.ones((2 * _REACH_CELLS + 1,) * 2, np.uint8))
                for x, y, width, height in _cover(grown, margin)[1]:
                    yield np.s_[top + y : top + y + height, left + x : left + x + width]


def in_pixels(cells: Slices, stride_px: int) -> Slices:
    rows, columns = (slice(part.start * stride_px, part.stop * stride_px) for part in cells)
    return rows, columns


def _cover(cells: NDArray, margin: float) -> tuple[float, list[tuple[int, int, int, int]]]:
    """The cells that the network would see, and the boxes. A box is cut at its widest gap if that pays."""
    x, y, width, height = cv2.boundingRect(cells)
    cost, boxes = (width + margin) * (height + margin), [(x, y, width, height)]
    gaps = [
        (gap, axis, start)
        for axis in (0, 1)
        for used in [np.flatnonzero(cells.any(axis=1 - axis))]
        for gap, start in zip(np.diff(used), used[1:], strict=True)
        if gap > 1
    ]
    if gaps:
        _, axis, start = max(gaps)
        before = np.indices(cells.shape)[axis] < start
        (first_cost, first), (second_cost, second) = (
            _cover(cells * before, margin),
            _cover(cells * ~before, margin),
        )
        if first_cost + second_cost < cost:
            return first_cost + second_cost, first + second
    return cost, boxes


@dataclass(frozen=True)
class Checkpoint:
    """Scores on small samples of the labels. None is held out in the last cycle."""

    minutes: float
    steps: int
    training_loss: float
    training_iou: float
    held_out_loss: float | None = None
    held_out_iou: float | None = None

    def __str__(self) -> str:
        held_out = "" if self.held_out_iou is None else f", {self.held_out_iou:.3f} held out"
        return f"Step {self.steps:,}: mean IoU {self.training_iou:.3f} on the training labels{held_out}"


@dataclass(frozen=True)
class FineTuning:
    """`vote_px` is how far around a pixel the flowers vote on its species. The curve is without that vote."""

    backbone: str
    device: str
    curve: tuple[Checkpoint, ...]
    vote_px: int

    def describe(self) -> list[Part]:
        steps = self.curve[-1].steps if self.curve else 0
        columns = ["minutes", "steps", "training loss", "training IoU", "held-out loss", "held-out IoU"]
        return [
            f"Fine-tuned from {self.backbone} on the {'CPU' if self.device == 'cpu' else 'GPU'}. "
            f"To repeat the run, pass --steps {steps} in place of --minutes.",
            Table(columns, [astuple(checkpoint) for checkpoint in self.curve]),
            f"The flowers within about {self.vote_px} px vote on each pixel's species."
            if self.vote_px
            else "Each pixel's species is named without a vote of the flowers around it.",
        ]

    def illustration(self) -> bytes:
        from forage.figures.model_plots import fine_tuning_figure

        return fine_tuning_figure([astuple(checkpoint) for checkpoint in self.curve])


@dataclass(frozen=True)
class DeepPredictor(Predictor):
    """A fine-tuned network behind a gate.

    Attributes
    ----------
    gate
        The window model, which is also the source of the unfamiliarity layer.
    gate_threshold
        A cell is plain ground if the windows expect flowers on less than this share of it. At 0, the
        network sees everything.
    tile_px
        The network's boxes stay within tiles of this side.
    """

    kind: ClassVar[str] = "deep"
    relative_cost: ClassVar[float] = 8

    gate: WindowPredictor
    gate_threshold: float
    network: Graph
    tile_px: int
    fine_tuning: FineTuning | None = None
    counter: BloomCounter | None = None

    def __post_init__(self) -> None:
        if 1 + self.network.species_count != self.class_count:
            raise ValueError("the network and the window model know different species")
        if self.counter and not (self.network.has_centres and max(self.counter.codes) < self.class_count):
            raise ValueError("the counter doesn't fit the network")
        step = math.lcm(self.gate.alignment_px, STEP_PX)
        if not 0 <= self.gate_threshold < 1 or not 0 < self.tile_px <= _MAX_TILE_PX or self.tile_px % step:
            raise ValueError("the gate's limit or its tiles are out of range")

    @property
    def class_count(self) -> int:
        return self.gate.class_count

    @property
    def stride_px(self) -> int:
        return self.gate.stride_px

    @property
    def alignment_px(self) -> int:
        return self.tile_px

    @property
    def halo_px(self) -> int:
        return max(self.gate.halo_px, self.gate.stages.grid.aligned(SEAM_MARGIN_PX + STEP_PX))

    @property
    def context_px(self) -> int:
        return self.gate.context_px

    @property
    def counted(self) -> tuple[int, ...]:
        return self.counter.codes if self.counter else ()

    def describe(self) -> list[Part]:
        return self.fine_tuning.describe() if self.fine_tuning else []

    def inspector(self) -> "DeepInspector":
        from forage.models.deep.inspector import DeepInspector

        return DeepInspector(self)

    def to_dict(self) -> dict[str, Any]:
        return {"fine_tuning": self.fine_tuning and asdict(self.fine_tuning)}

    def illustration(self) -> bytes | None:
        return self.fine_tuning.illustration() if self.fine_tuning else None

    def state(self) -> dict[str, Any]:
        return {
            "gate": self.gate.stored(),
            "gate_threshold": self.gate_threshold,
            "network": {
                "onnx": self.network.onnx,
                "species_count": self.network.species_count,
                "has_centres": self.network.has_centres,
            },
            "counter": self.counter and self.counter.state(),
            "tile_px": self.tile_px,
            "fine_tuning": self.fine_tuning and asdict(self.fine_tuning),
        }

    @classmethod
    def from_state(cls, state: State) -> "DeepPredictor":
        network = state.get("network", State)
        counter = state.get("counter", State | None, None)
        return cls(
            gate=WindowPredictor.restored(state.get("gate", State)),
            gate_threshold=state.get("gate_threshold", float),
            network=Graph(
                network.get("onnx", bytes),
                network.get("species_count", int),
                network.get("has_centres", bool, False),
            ),
            counter=counter and BloomCounter.from_state(counter),
            tile_px=state.get("tile_px", int),
            fine_tuning=state.get("fine_tuning", FineTuning | None),
        )

    def predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: Slices | None = None
    ) -> Prediction:
        core = bounded(core, valid.shape)
        stride = self.stride_px
        first = self.gate.predict(rgb, valid, core)
        species = np.where(valid[core], np.uint8(GROUND), np.uint8(NO_DATA))
        blooms = []
        for cells in self.open_boxes(first):
            part = species[box := in_pixels(cells, stride)]
            seen, wanted = zip(*map(self._view, box, core), strict=True)
            logits = self.network.logits(rgb[:, *seen], valid[seen])
            if self.counter:
                found = count_blooms(self.counter, logits, valid[seen], wanted)
                blooms.append(found.shifted(box[1].start, box[0].start))
            logits = logits[: self.class_count, *wanted]
            has_data = part == GROUND
            np.copyto(part, _best_species(logits[1:]), where=has_data & (logits[0] > 0))
            first.probability[:, *cells] = _shares(logits, has_data, stride)
        return Prediction(species, first.layers, Blooms.joined(blooms))

    def open_boxes(self, first: Prediction) -> list[Slices]:
        """The cells that the network decides, given the gate's prediction. The rest is ground."""
        open_cells = 1 - np.minimum(first.probability[GROUND], 1) >= self.gate_threshold
        return list(covering_boxes(open_cells, self.tile_px // self.stride_px, self.stride_px))

    def _view(self, box: slice, core: slice) -> tuple[slice, slice]:
        """Along one axis, what the network is shown of the block, and where in that the box lies.

        Every view starts on one lattice, since a network answers differently when a picture is moved.
        """
        before, after = (
            MARGIN_PX if edge % self.tile_px else SEAM_MARGIN_PX for edge in (box.start, box.stop)
        )
        start, stop = core.start + box.start, min(core.start + box.stop, core.stop)
        first = max(core.start + (box.start - before) // STEP_PX * STEP_PX, 0)
        last = stop + after + (first - stop - after) % STEP_PX
        return slice(first, last), slice(start - first, stop - first)


def count_blooms(
    counter: BloomCounter, logits: NDArray[np.float32], valid: NDArray[np.bool_], box: Slices
) -> Blooms:
    """The blooms in a `box` of what the network saw, measured from its corner."""
    share = _cell_means(valid.astype(np.float32), SPOT_PX)
    *species, centre = (_cell_means(plane * valid, SPOT_PX) / np.maximum(share, 1e-6) for plane in logits[1:])
    return counter.count(0.5 + 0.5 * np.tanh(centre / 2), softmax(np.array(species)), share > 0, box)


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
    species = softmax(logits[1:])
    species *= flower
    sums = np.array([_cell_means(plane, stride_px) for plane in (has_data - flower, *species)])
    with np.errstate(invalid="ignore"):
        return sums / sums.sum(axis=0)


def _cell_means(plane: NDArray[np.float32], stride_px: int) -> NDArray:
    if any(missing := [-side % stride_px for side in plane.shape]):
        plane = np.pad(plane, [(0, count) for count in missing])
    return cv2.resize(plane, None, fx=1 / stride_px, fy=1 / stride_px, interpolation=cv2.INTER_AREA)
