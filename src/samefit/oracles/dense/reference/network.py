"""Compute a hypothesis's loss, gradient and information matrix, without autodiff.

`weights` are packed, and `arrays` are the same weights unpacked. A layer's values are shaped
(units, rows), so that NumPy loops over the long axis.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from samefit.hypothesis import Array, Hypothesis, pack
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.study import Data

# The signature of `residuals`, so that another loss can be put in its place.
Residuals = Callable[[Hypothesis, Array, Array], Array]


class Activation(NamedTuple):
    """A layer's activation function and its derivative.

    Attributes:
        value: Computes the activation from the weighted sums.
        slope: Computes the derivative from the sums and the value. None stands for a slope of 1.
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
    """Return the last layer's output, shaped (units, rows)."""
    return _forward(hypothesis, hypothesis.unpack(weights), x).values[-1]


def predictions(hypothesis: Hypothesis, weights: Array, x: Array) -> Array:
    """Return each class's probability, or each numeric output's mean, with one column per row."""
    return LIKELIHOODS[hypothesis.likelihood].predictions(outputs(hypothesis, weights, x))


def deviance(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    """Return twice the summed loss."""
    losses = LIKELIHOODS[hypothesis.likelihood].losses
    return 2 * sum(
        float(losses(outputs(hypothesis, weights, x), y).sum()) for x, y in _blocks(data)
    )


def dispersion(hypothesis: Hypothesis, weights: Array, data: Data) -> float:
    """Return the residual variance of a numeric response, or 1 for classes."""
    if hypothesis.classes:
        return 1.0
    return deviance(hypothesis, weights, data) / max(1, data.y.size - hypothesis.size)


def confusion(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """Return the confusion matrix: counts of rows by actual class, then by predicted class."""
    classes = hypothesis.classes
    pairs = (y * classes + _likeliest(outputs(hypothesis, weights, x)) for x, y in _blocks(data))
    counts = np.sum([np.bincount(block, minlength=classes**2) for block in pairs], axis=0)
    return counts.reshape(classes, classes)


def accuracy(hypothesis: Hypothesis, weights: Array, data: Data) -> float | None:
    """Return the share of rows whose class is predicted rightly, or None for a numeric response."""
    if not hypothesis.classes:
        return None
    return int(confusion(hypothesis, weights, data).trace()) / len(data.y)


def gradient(hypothesis: Hypothesis, weights: Array, data: Data) -> Array:
    """Return the gradient of the summed negative log-likelihood."""
    arrays = hypothesis.unpack(weights)
    return np.sum([block_gradient(hypothesis, arrays, x, y) for x, y in _blocks(data)], axis=0)


def residuals(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
    """Return the derivative of each row's loss with respect to its logits."""
    return LIKELIHOODS[hypothesis.likelihood].residuals(logits, y)


def block_gradient(
    hypothesis: Hypothesis,
    arrays: list[Array],
    x: Array,
    y: Array,
    loss: Residuals = residuals,
    lean: float = 0.0,
) -> Array:
    """Return `gradient` for a few rows, from unpacked weights.

    `loss` gives the loss's derivative with respect to the logits. See `_forward` for `lean`.
    """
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
    """Return `block_gradient` with simulated rounding errors.

    The errors matter where a difference of nearly equal numbers follows, as in a saturated tanh's
    slope, or in a sum that nearly cancels.

    Args:
        errors: One error for each feature, then each unit, then each residual.
        by_row: A further relative error for each row, which all of its values share.
        lean: See `_forward`.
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
    """Backpropagate the residuals, and return the packed gradient, summed over the rows."""
    parts = []
    for inputs, delta in _backward(hypothesis, arrays, layers, residual):
        parts += [np.add.reduce(delta, axis=1), inputs.dot(delta.T)]
    return pack(parts[::-1])


def information(
    hypothesis: Hypothesis, weights: Array, data: Data, repeats: Array | None = None
) -> Array:
    """Return the Fisher information of the identified weights.

    That is the expected outer product of the score. `repeats` weights each row, if given.
    """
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
    """Run the forward pass.

    Where an activation has a kink, the sums that are kept for its slope are moved by `lean` times
    the size of their terms. That decides the side of a row which is within rounding of the kink.
    """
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
    """Yield each layer's input and the loss's derivative in its weighted sums, last layer first."""
    for index in reversed(range(len(hypothesis.layers))):
        if slope := ACTIVATIONS[hypothesis.layers[index].activation].slope:
            delta = delta * slope(layers.sums[index], layers.values[index + 1])
        yield layers.values[index], delta
        if index:
            delta = arrays[2 * index].dot(delta)


def _likeliest(outputs: Array) -> Array:
    return outputs.argmax(axis=0) if len(outputs) > 1 else outputs[0] > 0
