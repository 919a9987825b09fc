"""The real JAX implementation, with the fault that a cell's implementation name asks for."""

from dataclasses import replace
from unittest import mock

import jax
import numpy as np

from samefit import solver
from samefit.contract import Outcome
from samefit.engine.registry import load_study
from samefit.oracles.dense.reference.symmetry import weights_of
from samefit_jax.backend import JaxBackend


class PlantedBackend(JaxBackend):
    def prepare(self, problem, cell):
        def honest(problem):
            return JaxBackend.prepare(self, problem, cell)().path

        fault = globals()[cell.impl]
        return lambda: Outcome(fault(problem, cell, honest).astype(cell.dtype), "cpu")


def no_fault(problem, cell, honest):
    """Hidden casts, and compiles for new data of the same shape, raise errors here."""
    with jax.numpy_dtype_promotion("strict"):
        honest(replace(problem, x=problem.x[::-1], y=problem.y[::-1]))
        with jax.no_tracing():
            return honest(problem)


def skipped_batch(problem, cell, honest):
    """One batch in the middle of the third epoch."""
    path, size = [problem.start], problem.recipe.batch_size
    for epoch, rows in enumerate(problem.order):
        if epoch == 2:
            rows = np.delete(rows, np.s_[len(rows) // 2 : len(rows) // 2 + size])
        path.append(honest(replace(problem, start=path[-1], order=rows[None]))[0])
    return np.array(path[1:])


def rate_off(problem, cell, honest):
    recipe = replace(problem.recipe, learning_rate=1.01 * problem.recipe.learning_rate)
    return honest(replace(problem, recipe=recipe))


def nan(problem, cell, honest):
    path = honest(problem).copy()
    path[0, 0] = np.nan
    return path


def stopped_early(problem, cell, honest):
    with mock.patch.dict(solver._TOLERANCE, float64=0.5):
        return honest(problem)


def constant_truth(problem, cell, honest):
    truth = weights_of(problem.hypothesis, load_study(cell.study).truth)
    return np.broadcast_to(truth, honest(problem).shape)


def constant_zero(problem, cell, honest):
    return np.zeros_like(honest(problem))
