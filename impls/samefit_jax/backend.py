"""Places a problem on a JAX device and picks the fit for a cell."""

from functools import partial
from typing import Any

import jax
import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.hypothesis import pack_path
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_jax import mle, sgd
from samefit_jax.model import Model


class JaxBackend(Backend):
    def devices(self) -> list[str]:
        return sorted({"cpu", jax.default_backend()})

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        model = Model(problem.hypothesis, tuned=cell.mode == "tuned")
        return (_prepare_sgd if cell.method == "sgd" else _prepare_mle)(model, problem, cell)


def _prepare_sgd(model: Model, problem: Problem, cell: Cell) -> Fit:
    weights = [array.astype(cell.dtype) for array in problem.weights]
    weights, x, y = _load(cell, weights, problem.x.astype(cell.dtype), problem.y)
    # A Python loop slices host arrays far faster than device ones.
    blocks = _load(cell, *problem.batch_blocks) if model.tuned else problem.batch_blocks
    train = sgd.fit_tuned if model.tuned else sgd.fit_stock

    def fit() -> Outcome:
        path = train(model, problem.recipe.learning_rate, weights, x, y, blocks)
        return Outcome(pack_path(path), path[0].device.platform)

    return fit


def _prepare_mle(model: Model, problem: Problem, cell: Cell) -> Fit:
    data = _load(cell, np.ascontiguousarray(problem.x.T, cell.dtype), problem.y)
    derivatives = Derivatives(
        partial(mle.gradient, model, *data), partial(mle.expansion, model, *data)
    )
    # JAX computes where the data that it is given has been placed.
    device = data[0].device.platform
    return lambda: Outcome(find_optimum(problem, derivatives, cell.dtype)[None], device)


def _load(cell: Cell, *arrays: Any) -> Any:
    return jax.block_until_ready(jax.device_put(arrays, jax.devices(cell.device)[0]))
