"""What the mapping pipeline needs from any kind of model."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Prediction:
    """A predictor's answer for the core of a block.

    Cells are ``stride_px`` square, and the first one starts at the core's corner.

    Attributes
    ----------
    species
        (height, width) class codes, ``NO_DATA`` where the pixel isn't valid.
    probability
        (classes, rows, columns) the expected share of each cell that each class covers.
        NaN in a cell without valid pixels.
    unfamiliarity
        (rows, columns) how unlike the training data each cell is; above 1 it is unfamiliar.
        NaN in a cell without valid pixels.
    """

    species: NDArray[np.uint8]
    probability: NDArray[np.float32]
    unfamiliarity: NDArray[np.float32]


class Predictor(Protocol):
    """A pure, picklable and thread-safe function from pixels to layers."""

    kind: ClassVar[str]

    @property
    def class_count(self) -> int:
        """Ground and the species."""

    @property
    def stride_px(self) -> int:
        """The side of a cell."""

    @property
    def alignment_px(self) -> int:
        """Cores start on multiples of this, itself a multiple of the stride."""

    @property
    def halo_px(self) -> int:
        """How far outside a core the pixels still matter. A block starts just this far before its core."""

    def predict(
        self, rgb: NDArray[np.uint8], valid: NDArray[np.bool_], core: tuple[slice, slice] | None = None
    ) -> Prediction:
        """Classify the `core` (rows, columns; default all) of a (3, height, width) block.

        Whatever lies outside the block counts as no data, so a block at the rim needs no padding.
        """


def bounded(core: tuple[slice, slice] | None, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """A `predict` call's core, with its starts and stops spelled out."""
    rows, columns = (
        slice(*part.indices(side)[:2]) for part, side in zip(core or np.s_[:, :], shape, strict=True)
    )
    return rows, columns
