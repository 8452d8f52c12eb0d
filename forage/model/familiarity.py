"""How unlike the training data a window is: a cheap form of Meyer and Pebesma's dissimilarity index.

They measure the distance to the nearest training sample. A few dozen prototypes stand in for those here.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Familiarity:
    """Prototypes of the training windows, in standardised features.

    Attributes
    ----------
    rows
        Which of the flower stage's inputs are compared.
    mean, spread
        What standardises them.
    limit
        The distance beyond which a window is unfamiliar.
    """

    rows: NDArray[np.int64]
    mean: NDArray[np.float32]
    spread: NDArray[np.float32]
    prototypes: NDArray[np.float32]
    limit: float

    def __post_init__(self) -> None:
        if not self.rows.shape == self.mean.shape == self.spread.shape == self.prototypes.shape[1:]:
            raise ValueError("the prototypes have the wrong shape")
        if not (self.limit > 0 and self.spread.all() and self.prototypes.size):
            raise ValueError("the prototypes have no scale")

    def unfamiliarity(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """For (features, windows), the distance to the nearest prototype, as a multiple of the limit."""
        points = inputs[self.rows]
        points -= self.mean[:, None]
        points /= self.spread[:, None]
        closeness = self.prototypes @ points
        closeness -= (self.prototypes**2).sum(axis=1, keepdims=True) / 2
        squared = np.einsum("ij,ij->j", points, points) - 2 * closeness.max(axis=0)
        return np.sqrt(np.maximum(squared, 0)) / self.limit
