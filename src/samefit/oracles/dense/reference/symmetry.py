"""Many weights give the same predictions. Choose one of them, so that fits can be compared."""

import numpy as np
from numpy.typing import ArrayLike

from samefit.hypothesis import Array, Hypothesis


def canonical(hypothesis: Hypothesis, weights: Array) -> Array:
    """Packed weights with the same predictions, and the symmetries removed.

    Each tanh unit's first weight is positive, a layer's tanh units are in ascending order of it,
    and softmax's class 0 is zero.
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
    """The identified weights, as users see them."""
    return canonical(hypothesis, weights).take(hypothesis.identified)


def weights_of(hypothesis: Hypothesis, estimate: ArrayLike) -> Array:
    """The canonical packed weights that have this estimate."""
    weights = np.zeros(hypothesis.size)
    weights[hypothesis.identified] = estimate
    return weights


def contrasts(hypothesis: Hypothesis) -> Array:
    """The matrix that takes a small change in packed weights to the change in the estimate."""
    units = np.eye(hypothesis.size)
    changes = np.array([_relative_to_class_zero(hypothesis, unit) for unit in units])
    return changes.T.take(hypothesis.identified, axis=0)


def _relative_to_class_zero(hypothesis: Hypothesis, weights: Array) -> Array:
    """Works in place."""
    if hypothesis.likelihood == "categorical":
        for by_class in hypothesis.unpack(weights)[-2:]:
            by_class -= by_class[..., :1].copy()
    return weights
