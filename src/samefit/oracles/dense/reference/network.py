"""The loss of a hypothesis, its gradient and its information matrix, derived by hand.

Weights are packed. Inside, arrays are (units, rows), so that NumPy loops over the long axis.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from samefit.hypothesis import Array, Hypothesis, pack
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.study import Data

Residuals = Callable[[Hypothesis, Array, Array], Array]


class Activation(NamedTuple):
    """A layer's activation.

    Attributes:
        value: Takes the weighted sums.
        slope: Takes the sums and the value. None stands for a slope of 1.
        has_kink: Whether the slope jumps at 0, where rounding then decides which side a row is on.
    """

    value: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array] | None
    has_kink: bool = False


# To add one, add an entry here, and one to `_ACTIVATIONS` in each implementation.
ACTIVATIONS = {
    "linear": Activation(lambda sums: sums, None),
    "tanh": Activation(np.tanh, lambda sums, value: 1 - value**2),
    "sigmoid": Activation(expit, lambda sums, value: value * (1 - value)),
    "relu": Activation(lambda sums: np.maximum(sums, 0), lambda sums, _: sums > 0, has_kink=True),
    "gelu": Activation(
        lambda sums: sums * ndtr(sums),
        lambda sums, value: ndtr(sums) + sums * np.exp(-(sums**2) / 2) / np.sqrt(2 * np.pi),
    ),
}
_BLOCK_ROWS = 4096  # Keeps the work in cache, and memory flat in the number of rows.


class _Layers(NamedTuple):
    """A forward pass: the input of each layer and then the logits, and each layer's sums."""

    values: list[Array]
    sums: list[Array]


def outputs(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    """The last layer's, shaped (units, rows)."""
    return _forward(hypothesis, hypothesis.unpack(weights), x).values[-1]


def predictions(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    """The probability of each class, or the mean of each number, shaped (those, rows)."""
    return LIKELIHOODS[hypothesis.likelihood].predictions(outputs(hypothesis, weights, x))


def deviance(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    """Twice the summed loss."""
    losses = LIKELIHOODS[hypothesis.likelihood].losses
    return 2 * sum(
        float(losses(outputs(hypothesis, weights, x), y).sum()) for x, y in _blocks(data)
    )


def dispersion(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    """The variance of a numeric response around its mean, and otherwise 1."""
    if hypothesis.classes:
        return 1.0
    return deviance(hypothesis, weights, data) / max(1, data.y.size - hypothesis.size)


def confusion(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """Counts of rows by their actual class, and then their likeliest one."""
    classes = hypothesis.classes
    pairs = (y * classes + _likeliest(outputs(hypothesis, weights, x)) for x, y in _blocks(data))
    counts = np.sum([np.bincount(block, minlength=classes**2) for block in pairs], axis=0)
    return counts.reshape(classes, classes)


def accuracy(hypothesis: Hypothesis, weights: Array, data: Data) -> float | None:
    if not hypothesis.classes:
        return None
    return int(confusion(hypothesis, weights, data).trace()) / len(data.y)


def gradient(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """The gradient of the summed negative log-likelihood."""
    arrays = hypothesis.unpack(weights)
    return np.sum([block_gradient(hypothesis, arrays, x, y) for x, y in _blocks(data)], axis=0)


def residuals(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
    """The derivative of each row's loss in its logits."""
    return LIKELIHOODS[hypothesis.likelihood].residuals(logits, y)


def block_gradient(
    hypothesis: Hypothesis,
    arrays: list[Array],
    x: Array,
    y: Array,
    loss: Residuals = residuals,
    lean: float = 0.0,
) -> Array:
    """Return `gradient` for a few rows, from unpacked weights. See `_forward` for `lean`."""
    layers = _forward(hypothesis, arrays, x, lean)
    return _summed(hypothesis, arrays, layers, loss(hypothesis, layers.values[-1], y))


def has_kink(hypothesis: Hypothesis) -> bool:
    """Return whether the gradient jumps anywhere, in the loss or in an activation."""
    parts = (ACTIVATIONS[layer.activation] for layer in hypothesis.layers)
    return LIKELIHOODS[hypothesis.likelihood].has_kink or any(part.has_kink for part in parts)


def nudged_gradient(
    hypothesis: Hypothesis,
    arrays: list[Array],
    x: Array,
    y: Array,
    errors: Array,
    by_row: Array,
    lean: float,
) -> Array:
    """Return `block_gradient` with a relative error in each feature, unit and residual, in turn.

    Each row's values are also off by its entry of `by_row`. All these matter where a difference of
    nearly equal numbers follows, as in a saturated tanh's slope, or in a sum that nearly cancels.
    """
    exact, values, first = _forward(hypothesis, arrays, x, lean), [], 0
    for value in exact.values:
        values.append(value * (1 + errors[first : first + len(value)] + by_row))
        first += len(value)
    residual = residuals(hypothesis, values[-1], y)
    if hypothesis.classes:  # A probability near 1 is rounded before the label is subtracted.
        residual = residual + errors[first:] * (residual != 0)
    return _summed(hypothesis, arrays, _Layers(values, exact.sums), residual * (1 + by_row))


def _summed(hypothesis: Hypothesis, arrays: list[Array], layers: _Layers, residual: Array) -> Array:
    parts = []
    for inputs, delta in _backward(hypothesis, arrays, layers, residual):
        parts += [np.add.reduce(delta, axis=1), inputs.dot(delta.T)]
    return pack(parts[::-1])


def information(
    hypothesis: Hypothesis, weights: Array, data: Data, repeats: Array | None = None
) -> Array:
    """Fisher's information in the identified weights: the expected outer product of the score."""
    arrays = hypothesis.unpack(weights)
    total = np.zeros((hypothesis.size, hypothesis.size))
    for block, (x, y) in enumerate(_blocks(data)):
        layers = _forward(hypothesis, arrays, x)
        for residual in LIKELIHOODS[hypothesis.likelihood].root_covariance(layers.values[-1]):
            if repeats is not None:
                residual *= np.sqrt(repeats[block * _BLOCK_ROWS :][: len(y)])
            parts = []
            for inputs, delta in _backward(hypothesis, arrays, layers, residual):
                parts += [delta, (inputs[:, None] * delta).reshape(-1, len(y))]
            scores = np.concatenate(parts[::-1])
            total += scores @ scores.T
    return total[np.ix_(hypothesis.identified, hypothesis.identified)]


def _blocks(data: Data) -> Iterator[Data]:
    for first in range(0, len(data.y), _BLOCK_ROWS):
        yield Data(*(column[first : first + _BLOCK_ROWS] for column in data))


def _forward(hypothesis: Hypothesis, arrays: list[Array], x: Array, lean: float = 0.0) -> _Layers:
    """Run the layers. For a kink's slope, each sum is moved by `lean` times its terms' size."""
    values, all_sums = [np.ascontiguousarray(x.T)], []
    for index, layer in enumerate(hypothesis.layers):
        inputs, activation = values[-1], ACTIVATIONS[layer.activation]
        kernel, bias = arrays[2 * index].T, arrays[2 * index + 1][:, None]
        sums = kernel.dot(inputs) + bias
        values.append(activation.value(sums))
        if lean and activation.has_kink:
            sums = sums + lean * (np.abs(kernel).dot(np.abs(inputs)) + np.abs(bias))
        all_sums.append(sums)
    return _Layers(values, all_sums)


def _backward(
    hypothesis: Hypothesis, arrays: list[Array], layers: _Layers, delta: Array
) -> Iterator[tuple[Array, Array]]:
    """From the last layer back: its input, and the loss's derivative in its weighted sums."""
    for index in reversed(range(len(hypothesis.layers))):
        if slope := ACTIVATIONS[hypothesis.layers[index].activation].slope:
            delta = delta * slope(layers.sums[index], layers.values[index + 1])
        yield layers.values[index], delta
        if index:
            delta = arrays[2 * index].dot(delta)


def _likeliest(outputs: Array) -> Array:
    return outputs.argmax(axis=0) if len(outputs) > 1 else outputs[0] > 0
