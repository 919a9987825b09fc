"""Choose one set among the weights that give the same predictions, so that fits can be compared."""

import numpy as np
from numpy.typing import ArrayLike

from samefit.hypothesis import Array, Hypothesis


def canonical(hypothesis: Hypothesis, weights: Array) -> Array:
    """Return packed weights with the same predictions, and with the symmetries removed.

    Each tanh unit's first weight is positive, a layer's tanh units are in ascending order of it,
    and the weights of a softmax's class 0 are zero.
    """
    weights = weights.astype(np.float64)
    arrays = hypothesis.unpack(weights)
    for index, layer in enumerate(hypothesis.layers[:-1]):
        if layer.activation == "tanh":
            kernel, bias, outgoing = arrays[2 * index : 2 * index + 3]
            signs, order = np.copysign(1, kernel[0]), np.argsort(np.abs(kernel[0]))
            for by_unit in (kernel, bias, outgoing.T):
                by_unit[:] = (by_unit * signs)[..., order]
    return _relative_to_class_zero(hypothesis, weights)


def estimate_of(hypothesis: Hypothesis, weights: Array) -> Array:
    """Return the estimate: the identified weights, in the form and order that users see."""
    return canonical(hypothesis, weights).take(hypothesis.identified)


def weights_of(hypothesis: Hypothesis, estimate: ArrayLike) -> Array:
    """Return the canonical packed weights that have this estimate."""
    weights = np.zeros(hypothesis.size)
    weights[hypothesis.identified] = estimate
    return weights


def contrasts(hypothesis: Hypothesis) -> Array:
    """Return the matrix that maps a small change in packed weights to the estimate's change."""
    units = np.eye(hypothesis.size)
    changes = np.array([_relative_to_class_zero(hypothesis, unit) for unit in units])
    return changes.T.take(hypothesis.identified, axis=0)


def _relative_to_class_zero(hypothesis: Hypothesis, weights: Array) -> Array:
    """Subtract class 0's weights from those of every class of a softmax, in place."""
    if hypothesis.likelihood == "categorical":
        for by_class in hypothesis.unpack(weights)[-2:]:
            by_class -= by_class[..., :1].copy()
    return weights
