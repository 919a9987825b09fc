"""Keras on its PyTorch back end."""

import keras

from samefit.cell import Cell
from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit_keras import stock
from samefit_keras.stateless import OnRuntime, stateless_loss
from samefit_runtime.on_torch.backend import TorchRuntime, Train, device_of
from samefit_runtime.parts import Loss


class KerasOnTorch(OnRuntime, TorchRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return stateless_loss(hypothesis, keras.config.floatx(), tuned=tuned)

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Train:
        model = stock.compiled_model(
            problem.hypothesis, problem.recipe, cell.dtype, jit_compile=False
        )
        batches = stock.host_batches(problem, cell.dtype)
        return lambda: (
            stock.fit_model(model, problem, batches()),
            device_of(model.weights[0].value),
        )
