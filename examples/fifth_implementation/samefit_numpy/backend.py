"""Imported only in a worker."""

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.hypothesis import Array, pack
from samefit.problem import Problem


class NumpyBackend(Backend):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        outputs = problem.hypothesis.layers[-1].units
        x = problem.x.astype(cell.dtype)
        targets = np.eye(problem.hypothesis.classes, dtype=cell.dtype)[problem.y, -outputs:]

        def fit() -> Outcome:
            weights, path = [array.astype(cell.dtype) for array in problem.weights], []
            for step in range(1, problem.steps + 1):
                rows = problem.rows_of(step)
                _descend(weights, x[rows], targets[rows], problem.recipe.learning_rate)
                if step % problem.steps_per_epoch == 0:
                    path.append(pack(weights))
            return Outcome(np.array(path), device="cpu")

        return fit


def _descend(weights: list[Array], x: Array, targets: Array, rate: float) -> None:
    """One step, in place, for tanh layers and then a sigmoid or softmax."""
    inputs = [x]
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        inputs.append(np.tanh(inputs[-1] @ kernel + bias))
    odds = np.exp(inputs[-1] @ weights[-2] + weights[-1])
    total = odds + 1 if odds.shape[1] == 1 else odds.sum(axis=1, keepdims=True)
    delta = (odds / total - targets) / len(x)
    for layer, below in reversed(list(enumerate(inputs))):
        kernel, bias = weights[2 * layer : 2 * layer + 2]
        passed_back = delta @ kernel.T * (1 - below**2)
        kernel -= rate * below.T @ delta
        bias -= rate * delta.sum(axis=0)
        delta = passed_back
