"""How unlike the training data a window is: a cheap form of Meyer and Pebesma's dissimilarity index.

They measure the distance to the nearest training sample. A few dozen prototypes stand in for those here.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forage.model.network import MAX_WIDTH


@dataclass(frozen=True)
class Familiarity:
    """Prototypes of the training windows, in whitened features.

    Attributes
    ----------
    rows
        Which of the flower stage's inputs are compared.
    mean, whitening
        What centres them, and the matrix that then evens out their spread.
    limit
        The distance beyond which a window is unfamiliar.
    """

    rows: NDArray[np.int64]
    mean: NDArray[np.float32]
    whitening: NDArray[np.float32]
    prototypes: NDArray[np.float32]
    limit: float

    def __post_init__(self) -> None:
        count = len(self.rows)
        shapes = self.rows.shape, self.mean.shape, self.whitening.shape, self.prototypes.shape[1:]
        if (
            shapes != ((count,), (count,), (count, count), (count,))
            or not all(0 < side <= MAX_WIDTH for side in self.prototypes.shape)
            or self.limit < 1e-9
        ):
            raise ValueError("the prototypes have the wrong shape or limit")

    def unfamiliarity(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """For (features, windows), the distance to the nearest prototype, as a multiple of the limit."""
        points = self.whitening @ (inputs[self.rows] - self.mean[:, None])
        closeness = self.prototypes @ points
        closeness -= (self.prototypes**2).sum(axis=1, keepdims=True) / 2
        squared = np.einsum("ij,ij->j", points, points) - 2 * closeness.max(axis=0)
        return np.sqrt(np.maximum(squared, 0)) / self.limit
