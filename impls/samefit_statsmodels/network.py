"""IRLS for a network with hidden layers: reweighted least squares on the logit's Jacobian.

Undamped, this diverges from most starts, so each regression gets Levenberg's extra rows.
"""

import numpy as np
from statsmodels.genmod.families import Binomial
from statsmodels.regression.linear_model import WLS

from samefit.hypothesis import Array
from samefit.problem import Problem

_MAX_ROUNDS = 300
_DEVIANCE_TOLERANCE = 1e-8  # GLM's own.


def fit_network(problem: Problem) -> Array:
    """Packed weights at the optimum, or the best that were found."""
    family = Binomial()
    rows, size = len(problem.y), problem.hypothesis.size
    weights, damping = problem.start, 0.01 * rows
    logits, jacobian = _linearise(problem, weights)
    deviance = family.deviance(problem.y, family.fitted(logits))
    for _ in range(_MAX_ROUNDS):
        means = family.fitted(logits)
        regression = WLS(
            np.concatenate([(problem.y - means) * family.link.deriv(means), np.zeros(size)]),
            np.vstack([jacobian, np.eye(size)]),
            weights=np.concatenate([family.weights(means), np.full(size, damping)]),
            hasconst=False,
        )
        fitted = regression.fit()
        trial = weights + fitted.params
        # The deviance that the step would save, were the network linear in its weights.
        promised = np.sum(regression.wendog * (regression.wexog @ fitted.params))
        if promised <= _DEVIANCE_TOLERANCE:
            return trial
        linearised = _linearise(problem, trial)
        gain = deviance - family.deviance(problem.y, family.fitted(linearised[0]))
        if gain > 0:
            weights, deviance, (logits, jacobian) = trial, deviance - gain, linearised
        damping *= 0.2 if gain > promised / 2 else 4
    return weights


def _linearise(problem: Problem, weights: Array) -> tuple[Array, Array]:
    """Each row's logit, and its derivatives in the packed weights."""
    hypothesis = problem.hypothesis
    arrays = hypothesis.unpack(weights)
    values, jacobian = problem.x, np.empty((*problem.x.shape, 0))
    for layer, kernel, bias in zip(hypothesis.layers, arrays[::2], arrays[1::2], strict=True):
        # Forward mode: `jacobian` is (rows, units, weights so far).
        with_one = np.column_stack([values, np.ones(len(values))])
        own = np.einsum("ri,uv->ruiv", with_one, np.eye(layer.units))
        earlier = np.einsum("riw,iu->ruw", jacobian, kernel)
        jacobian = np.concatenate([earlier, own.reshape(len(values), layer.units, -1)], axis=2)
        values = values @ kernel + bias
        if layer.activation == "tanh":
            values = np.tanh(values)
            jacobian *= (1 - values**2)[:, :, None]
    return values[:, 0], jacobian[:, 0]
