"""Fitting a small network with scikit-learn, in a fixed number of steps."""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier

from forage.model.network import Network

_ROUND = 8192
_BATCH = 512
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
    class_count: int = 2,
) -> Network:
    """Fit to `draws` samples of (samples, features), drawn by weight. Two classes give a single logit.

    The weights of the second half of the run are averaged, which settles them as a falling rate would.
    The standardisation of the inputs is folded into the first layer.
    """
    chances = weights / weights.sum()
    rounds = rng.choice(len(inputs), (max(6, round(draws / _ROUND)), _ROUND), p=chances)
    mean, spread = inputs[rounds[0]].mean(axis=0), inputs[rounds[0]].std(axis=0) + np.float32(_LEAST_SPREAD)
    classifier = MLPClassifier(
        layers,
        alpha=decay,
        batch_size=_BATCH,
        learning_rate_init=rate,
        shuffle=False,
        random_state=rng.integers(2**31),
    )
    snapshots = []
    for drawn in rounds:
        batch = inputs.take(drawn, axis=0)
        batch -= mean
        batch /= spread
        classifier.partial_fit(batch, targets[drawn].astype(int), classes=np.arange(class_count))
        snapshots.append([array.copy() for array in (*classifier.coefs_, *classifier.intercepts_)])
    averages = [np.mean(history, axis=0) for history in zip(*snapshots[len(rounds) // 2 :], strict=True)]
    matrices, biases = (
        [matrix.T.copy() for matrix in averages[: len(layers) + 1]],
        averages[len(layers) + 1 :],
    )
    matrices[0] /= spread
    biases[0] -= matrices[0] @ mean
    return Network(tuple(matrices), tuple(biases))
