"""Fitting a small network with scikit-learn, in a fixed number of steps."""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier

from forage.models.window.mlp import MLP

_BATCH = 512
_MIN_ROUNDS, _MIN_ROUND, _MAX_ROUND = 6, 4096, 40_960
"""A round is one call of scikit-learn, whose checks cost as much as a dozen steps."""
_LEAST_SPREAD = 1e-3


def fit_network(
    inputs: NDArray[np.float32],
    targets: NDArray,
    weights: NDArray[np.float64],
    rng: np.random.Generator,
    *,
    layers: tuple[int, ...],
    draws: float,
    rate: float,
    decay: float = 1e-3,
    class_count: int | None = None,
    start: MLP | None = None,
) -> MLP:
    """Fit to `draws` samples of (samples, features), drawn by weight. A `start` gives the first weights.

    The network has a logit for each of `class_count` classes, or else a single one for true against false.
    The weights of the second half of the run are averaged, which settles them as a falling rate would.
    The standardisation of the inputs is folded into the first layer.
    """
    count = max(_MIN_ROUNDS, round(draws / _MAX_ROUND))
    size = max(_MIN_ROUND, round(draws / count / _BATCH) * _BATCH)
    rounds = rng.choice(len(inputs), (count, size), p=weights / weights.sum())
    mean, spread = inputs[rounds[0]].mean(axis=0), inputs[rounds[0]].std(axis=0) + np.float32(_LEAST_SPREAD)
    classes = np.arange(class_count or 2)
    classifier = MLPClassifier(
        layers,
        alpha=decay,
        batch_size=_BATCH,
        learning_rate_init=rate,
        shuffle=False,
        random_state=rng.integers(2**31),
    )
    if start:
        _set_weights(classifier, _as_fitted(start), mean, spread, classes)
    snapshots = []
    for drawn in rounds:
        batch = inputs.take(drawn, axis=0)
        batch -= mean
        batch /= spread
        classifier.partial_fit(batch, targets[drawn].astype(int), classes=classes)
        snapshots.append([array.copy() for array in (*classifier.coefs_, *classifier.intercepts_)])
    averages = [np.mean(history, axis=0) for history in zip(*snapshots[count // 2 :], strict=True)]
    matrices = [matrix.T.copy() for matrix in averages[: len(layers) + 1]]
    biases = averages[len(layers) + 1 :]
    matrices[0] /= spread
    biases[0] -= matrices[0] @ mean
    if class_count == 2:  # scikit-learn gives two classes a single logit, that of the second.
        matrices[-1] = np.vstack([0 * matrices[-1], matrices[-1]])
        biases[-1] = np.r_[0 * biases[-1], biases[-1]]
    return MLP(tuple(matrices), tuple(biases))


def _as_fitted(network: MLP) -> MLP:
    """With a single logit in place of two."""
    if len(network.biases[-1]) != 2:
        return network
    *weights, last_weights = network.weights
    *biases, last_biases = network.biases
    return MLP((*weights, np.diff(last_weights, axis=0)), (*biases, np.diff(last_biases)))


def _set_weights(
    classifier: MLPClassifier, start: MLP, mean: NDArray, spread: NDArray, classes: NDArray[np.intp]
) -> None:
    # scikit-learn makes its weights at the first step, and has no other way in.
    classifier.partial_fit(np.zeros((_BATCH, len(mean)), np.float32), np.zeros(_BATCH, int), classes=classes)
    classifier.coefs_ = [matrix.T.copy() for matrix in (start.weights[0] * spread, *start.weights[1:])]
    classifier.intercepts_ = [start.biases[0] + start.weights[0] @ mean, *map(np.copy, start.biases[1:])]
