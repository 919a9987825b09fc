"""Keras's `model.fit` at its best settings: XLA, and a whole epoch for each call of the graph."""

from samefit.cell import Cell
from samefit.contract import Fit
from samefit.problem import Problem
from samefit_keras.on_tensorflow.backend import KerasBackend


class CompiledFit(KerasBackend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        steps = problem.steps_per_epoch
        return self.prepare_stock_sgd(problem, cell, jit_compile=True, steps_per_execution=steps)
