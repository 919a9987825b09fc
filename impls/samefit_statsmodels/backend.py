"""Picks the statsmodels estimator for a hypothesis."""

import numpy as np
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit_statsmodels.network import fit_network


class StatsmodelsBackend(Backend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        bernoulli = problem.hypothesis.likelihood == "bernoulli"
        if len(problem.hypothesis.layers) > 1:
            if not bernoulli:
                raise CellError("statsmodels fits hidden layers for a 0/1 response only")
            return lambda: Outcome(fit_network(problem)[None], "cpu")
        # With the ones last, coefficients come in packed order: the kernel, then the bias.
        design = np.column_stack([problem.x, np.ones(len(problem.y))])
        estimator = _glm if bernoulli else _multinomial
        return lambda: Outcome(estimator(design, problem.y).reshape(1, -1), "cpu")


def _glm(design: Array, y: Array) -> Array:
    return np.asarray(GLM(y, design, family=Binomial()).fit().params)


def _multinomial(design: Array, y: Array) -> Array:
    against_class_zero = MNLogit(y, design).fit(disp=False).params
    return np.pad(against_class_zero, ((0, 0), (1, 0)))
