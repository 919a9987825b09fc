"""Picks the statsmodels estimator for a hypothesis."""

import numpy as np
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome, look_up
from samefit.errors import NotApplicableError
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit_statsmodels.network import fit_network


class StatsmodelsBackend(Backend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        bernoulli = problem.hypothesis.likelihood == "bernoulli"
        if len(problem.hypothesis.layers) > 1:
            if not bernoulli:
                raise NotApplicableError("statsmodels fits hidden layers for a 0/1 response only")
            return lambda: Outcome(fit_network(problem)[None], "cpu")
        design = _design(problem)
        estimator = look_up(_ESTIMATORS, problem.hypothesis.likelihood, "likelihood")
        return lambda: Outcome(estimator(design, problem.y).reshape(1, -1), "cpu")

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        if not problem.hypothesis.is_logistic:
            return None
        model = GLM(problem.y, _design(problem), family=Binomial())
        return float(-model.loglike(weights) / len(problem.y))


def _design(problem: Problem) -> Array:
    """With the ones last, coefficients come in packed order: the kernel, then the bias."""
    return np.column_stack([problem.x, np.ones(len(problem.y))])


def _glm(design: Array, y: Array) -> Array:
    return np.asarray(GLM(y, design, family=Binomial()).fit().params)


def _multinomial(design: Array, y: Array) -> Array:
    against_class_zero = MNLogit(y, design).fit(disp=False).params
    return np.pad(against_class_zero, ((0, 0), (1, 0)))


def _one_vs_rest(design: Array, y: Array) -> Array:
    return np.column_stack([_glm(design, (y == label) * 1.0) for label in range(y.max() + 1)])


def _least_squares(design: Array, y: Array) -> Array:
    return np.asarray(OLS(y, design).fit().params)


_ESTIMATORS = {
    "bernoulli": _glm,
    "categorical": _multinomial,
    "gaussian": _least_squares,
    "one-vs-rest": _one_vs_rest,
}
