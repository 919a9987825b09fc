"""The loss of a hypothesis, its gradient and its information matrix, derived by hand.

Weights are packed. Inside, arrays are (units, rows), so that NumPy loops over the long axis.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit

from samefit.hypothesis import Array, Hypothesis, pack
from samefit.study import Data

Residuals = Callable[[Hypothesis, Array, Array], Array]

_BLOCK_ROWS = 4096  # Keeps the work in cache, and memory flat in the number of rows.


def log_probabilities(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    """Of each class, shaped (classes, rows)."""
    return _log_softmax(_logits(hypothesis, weights, x))


def probabilities(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    return np.exp(log_probabilities(hypothesis, weights, x))


def deviance(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    return -2 * sum(
        float(log_probabilities(hypothesis, weights, x)[y, np.arange(len(y))].sum())
        for x, y in _blocks(data)
    )


def confusion(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """Counts of rows by their actual class, and then their likeliest one."""
    classes = hypothesis.classes
    pairs = (y * classes + _logits(hypothesis, weights, x).argmax(axis=0) for x, y in _blocks(data))
    counts = np.sum([np.bincount(block, minlength=classes**2) for block in pairs], axis=0)
    return counts.reshape(classes, classes)


def accuracy(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    return int(confusion(hypothesis, weights, data).trace()) / len(data.y)


def gradient(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """The gradient of the summed negative log-likelihood."""
    arrays = hypothesis.unpack(weights)
    return np.sum([block_gradient(hypothesis, arrays, x, y) for x, y in _blocks(data)], axis=0)


def residuals(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
    """The derivative of each row's loss in its logits."""
    if hypothesis.likelihood == "bernoulli":
        return expit(logits) - y
    residual = np.exp(_log_softmax(logits))
    residual[y, np.arange(len(y))] -= 1
    return residual


def block_gradient(
    hypothesis: Hypothesis, arrays: list[Array], x: Array, y: Array, loss: Residuals = residuals
) -> Array:
    """`gradient` for a few rows, from unpacked weights."""
    values = _forward(hypothesis, arrays, x)
    residual = loss(hypothesis, values[-1], y)
    parts = []
    for inputs, delta in _backward(hypothesis, arrays, values, residual):
        parts += [np.add.reduce(delta, axis=1), inputs.dot(delta.T)]
    return pack(parts[::-1])


def information(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """Fisher's information in the identified weights: the expected outer product of the score."""
    arrays = hypothesis.unpack(weights)
    total = np.zeros((hypothesis.size, hypothesis.size))
    for x, y in _blocks(data):
        values = _forward(hypothesis, arrays, x)
        for residual in _root_covariance(hypothesis, values[-1]):
            parts = []
            for inputs, delta in _backward(hypothesis, arrays, values, residual):
                parts += [delta, (inputs[:, None] * delta).reshape(-1, len(y))]
            scores = np.concatenate(parts[::-1])
            total += scores @ scores.T
    return total[np.ix_(hypothesis.identified, hypothesis.identified)]


def _blocks(data: Data) -> Iterator[Data]:
    for first in range(0, len(data.y), _BLOCK_ROWS):
        yield Data(*(column[first : first + _BLOCK_ROWS] for column in data))


def _forward(hypothesis: Hypothesis, arrays: list[Array], x: Array) -> list[Array]:
    """The input of each layer, and then the logits."""
    values = [np.ascontiguousarray(x.T)]
    for index, layer in enumerate(hypothesis.layers):
        sums = arrays[2 * index].T.dot(values[-1]) + arrays[2 * index + 1][:, None]
        values.append(np.tanh(sums) if layer.activation == "tanh" else sums)
    return values


def _backward(
    hypothesis: Hypothesis, arrays: list[Array], values: list[Array], delta: Array
) -> Iterator[tuple[Array, Array]]:
    """From the last layer back: its input, and the loss's derivative in its weighted sums."""
    for index in reversed(range(len(hypothesis.layers))):
        if hypothesis.layers[index].activation == "tanh":
            delta = delta * (1 - values[index + 1] ** 2)
        yield values[index], delta
        if index:
            delta = arrays[2 * index].dot(delta)


def _root_covariance(hypothesis: Hypothesis, logits: Array) -> Iterator[Array]:
    """Residuals whose outer products add up to the covariance of the response."""
    if hypothesis.likelihood == "bernoulli":
        yield np.sqrt(expit(logits) * expit(-logits))
        return
    chances = np.exp(_log_softmax(logits))
    for one_hot, chance in zip(np.eye(len(chances)), chances, strict=True):
        yield np.sqrt(chance) * (chances - one_hot[:, None])


def _logits(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    """One for each class."""
    logits = _forward(hypothesis, hypothesis.unpack(weights), x)[-1]
    if hypothesis.likelihood == "bernoulli":
        return np.vstack([np.zeros_like(logits), logits])
    return logits


def _log_softmax(logits: Array) -> Array:
    shifted: Array = logits - logits.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted
