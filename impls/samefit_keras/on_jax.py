"""Keras on its JAX back end."""

import keras

from samefit.cell import Cell
from samefit.contract import Fit, Outcome
from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit_keras import stock
from samefit_keras.stateless import OnRuntime, binary_loss, stateless_loss
from samefit_runtime.on_jax.backend import JaxRuntime, device_of
from samefit_runtime.on_jax.losses import with_sigmoid_derivative
from samefit_runtime.parts import Loss

_BINARY_LOSS = with_sigmoid_derivative(binary_loss)


class KerasOnJax(OnRuntime, JaxRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return stateless_loss(
            hypothesis, keras.config.floatx(), tuned=tuned, tuned_binary_loss=_BINARY_LOSS
        )

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Fit:
        model = stock.compiled_model(
            problem.hypothesis, problem.recipe, cell.dtype, jit_compile=True
        )
        batches = stock.host_batches(problem, cell.dtype)
        return lambda: Outcome(
            stock.fit_model(model, problem, batches()), device_of(model.weights[0].value)
        )
