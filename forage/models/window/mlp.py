"""A fitted classifier as plain arrays, so that mapping needs no scikit-learn."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forage.features.extract import FeatureGroup
from forage.models.file import State

MAX_LAYERS, MAX_WIDTH = 8, 2048
"""These bound the time and memory that a model file can ask for."""


@dataclass(frozen=True)
class MLP:
    """A multilayer perceptron with rectified hidden layers. Each weight matrix is (outputs, inputs)."""

    weights: tuple[NDArray[np.float32], ...]
    biases: tuple[NDArray[np.float32], ...]

    def __post_init__(self) -> None:
        shapes = [layer.shape for layer in self.weights]
        if (
            not shapes
            or any(len(shape) != 2 for shape in shapes)
            or [shape[:1] for shape in shapes] != [bias.shape for bias in self.biases]
            or any(before[0] != after[1] for before, after in pairwise(shapes))
        ):
            raise ValueError("a network's layers don't fit together")
        if len(shapes) > MAX_LAYERS or not all(0 < side <= MAX_WIDTH for shape in shapes for side in shape):
            raise ValueError("a network is too large or empty")

    def state(self) -> dict[str, Any]:
        return {"weights": self.weights, "biases": self.biases}

    @classmethod
    def from_state(cls, state: State) -> "MLP":
        return cls(state.get("weights", tuple[np.float32, ...]), state.get("biases", tuple[np.float32, ...]))

    def __call__(self, inputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """From (features, samples) to (outputs, samples) logits."""
        values = inputs
        for layer, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if layer:
                np.maximum(values, 0, out=values)
            values = weights @ values
            values += bias[:, None]
        return values

    @property
    def input_count(self) -> int:
        return self.weights[0].shape[1]

    @property
    def output_count(self) -> int:
        return len(self.biases[-1])

    @property
    def layers(self) -> tuple[int, ...]:
        """The widths of the hidden layers."""
        return tuple(map(len, self.biases[:-1]))


@dataclass(frozen=True)
class Stage:
    """One of the two classifiers, and the features that it reads."""

    groups: tuple[FeatureGroup, ...]
    network: MLP

    def state(self) -> dict[str, Any]:
        groups = [{"family": group.family, "scale": group.scale} for group in self.groups]
        return {"groups": groups, "network": self.network.state()}

    @classmethod
    def from_state(cls, state: State) -> "Stage":
        groups = state.get("groups", tuple[State, ...])
        return cls(
            tuple(FeatureGroup(group.get("family", str), group.get("scale", str)) for group in groups),
            MLP.from_state(state.get("network", State)),
        )


def softmax(logits: NDArray[np.floating]) -> NDArray[np.floating]:
    """Along the first axis."""
    odds = logits - logits.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds
