"""Fitting a small network to places seen in two lights, so that it gives both the same answer.

scikit-learn's own networks take no penalty between samples, and no soft targets.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from forage.models.window.mlp import MLP, softmax

CONSISTENCY = 4.0
"""The weight of the divergence between a place's two answers, against their cross-entropy."""

_PLACES_PER_STEP = 256
_MIN_STEPS, _WARM_UP_STEPS = 60, 20
_MOMENTUM, _SMOOTHING = 0.9, 0.99
_LEAST_SPREAD = np.float32(1e-3)
_TINY = 1e-12
"""Keeps a dead unit's numbers from becoming subnormal, which are very slow."""

Arrays = list[NDArray[np.float32]]


def fit_network(
    inputs: NDArray[np.float32],
    targets: NDArray,
    weights: NDArray[np.float64],
    rng: np.random.Generator,
    *,
    layers: tuple[int, ...],
    steps: float,
    rate: float,
    decay: float = 0.0,
    class_count: int | None = None,
    start: MLP | None = None,
) -> MLP:
    """Fit by Adam to (places, lights, features), drawn by weight. A `start` gives the first weights.

    With a `class_count`, the targets are classes and each has a logit. Without, they are probabilities,
    and there is one logit. The standardisation of the inputs is folded into the first layer.
    """
    shape = max(_MIN_STEPS, round(steps)), _PLACES_PER_STEP
    batches = rng.choice(len(inputs), shape, p=weights / weights.sum())
    first = inputs[batches[:16].ravel()]
    mean, spread = first.mean(axis=(0, 1)), first.std(axis=(0, 1)) + _LEAST_SPREAD
    wanted = np.eye(class_count)[:, targets] if class_count else targets[None]
    wanted = wanted.astype(np.float32)

    if start:
        matrices = [start.weights[0] * spread, *map(np.copy, start.weights[1:])]
        biases = [start.biases[0] + start.weights[0] @ mean, *map(np.copy, start.biases[1:])]
    else:
        widths = (len(mean), *layers, len(wanted))
        matrices = [_glorot(before, after, rng) for before, after in pairwise(widths)]
        biases = [np.zeros(width, np.float32) for width in widths[1:]]

    optimiser = _Adam(matrices + biases)
    for step, batch in enumerate(batches):
        values = inputs[batch].reshape(-1, len(mean))
        values -= mean
        values *= 1 / spread
        gradients = _gradients(matrices, biases, values.T, wanted[:, batch], decay)
        # The rate rises briefly, and falls to nothing over the second half.
        optimiser.step(gradients, rate * min((step + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step / len(batches))))
    matrices[0] /= spread
    biases[0] -= matrices[0] @ mean
    return MLP(tuple(matrices), tuple(biases))


def _glorot(inputs: int, outputs: int, rng: np.random.Generator) -> NDArray[np.float32]:
    return (rng.uniform(-1, 1, (outputs, inputs)) * np.sqrt(6 / (inputs + outputs))).astype(np.float32)


def _gradients(matrices: Arrays, biases: Arrays, inputs: NDArray, wanted: NDArray, decay: float) -> Arrays:
    """Of the mean loss, by backpropagation: the matrices', then the biases'."""
    values = [inputs]
    for matrix, bias in zip(matrices[:-1], biases[:-1], strict=True):
        values.append(np.maximum(matrix @ values[-1] + bias[:, None], 0))
    logits = matrices[-1] @ values[-1] + biases[-1][:, None]
    error = _logit_gradient(logits.reshape(*wanted.shape, -1), wanted).reshape(logits.shape) / logits.shape[1]
    of_matrices, of_biases = [], []
    for layer in reversed(range(len(matrices))):
        of_matrices.append(error @ values[layer].T + decay * matrices[layer])
        of_biases.append(error.sum(axis=1))
        if layer:
            error = np.dot(matrices[layer].T, error) * (values[layer] > 0)
    return of_matrices[::-1] + of_biases[::-1]


def _logit_gradient(logits: NDArray, wanted: NDArray) -> NDArray:
    """For (outputs, places, lights), of cross-entropy plus the two lights' symmetric KL divergence."""
    apart = logits - logits[..., ::-1]
    if len(logits) == 1:
        probability = 0.5 + 0.5 * np.tanh(logits / 2)
        through_own = probability * (1 - probability) * apart
    else:
        probability = softmax(logits)
        through_own = probability * (apart - (probability * apart).sum(axis=0))
    divergence = through_own + probability - probability[..., ::-1]
    return probability - wanted[..., None] + CONSISTENCY / 2 * divergence


class _Adam:
    """Kingma and Ba's optimiser. It changes `parameters` in place."""

    def __init__(self, parameters: Arrays) -> None:
        self.parameters = parameters
        self.ends = np.cumsum([each.size for each in parameters])
        self.mean, self.square = np.zeros((2, self.ends[-1]), np.float32)
        self.steps = 0

    def step(self, gradients: Arrays, rate: float) -> None:
        gradient = np.concatenate([each.ravel() for each in gradients]) + _TINY
        self.steps += 1
        self.mean += (1 - _MOMENTUM) * (gradient - self.mean)
        self.square += (1 - _SMOOTHING) * (gradient * gradient - self.square)
        rate *= (1 - _SMOOTHING**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        change = rate * self.mean / (np.sqrt(self.square) + 1e-8)
        for parameter, end in zip(self.parameters, self.ends.tolist(), strict=True):
            parameter -= change[end - parameter.size : end].reshape(parameter.shape)
