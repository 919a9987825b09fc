"""Keras's model and optimiser as pure functions, which the JAX and PyTorch runtimes compile.

Each is kept by `dtype` too, which must be the one in Keras's global state.
"""

from functools import cache
from typing import Any

import keras
from keras import ops

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.study import Recipe
from samefit_keras.model import build_loss, build_model, in_dtype, require_dtype, use_dtype
from samefit_keras.optimiser import build_optimiser, penalised
from samefit_runtime.parts import Arrays, Loss, Optimiser


class OnRuntime(Backend):
    """What Keras does alike on both. It comes before the runtime among a class's bases."""

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        require_dtype(cell.dtype)
        return in_dtype(cell.dtype, super().prepare(problem, cell))

    def fit_together(self, problems: list[Problem], cell: Cell) -> list[Outcome]:
        use_dtype(cell.dtype)
        return super().fit_together(problems, cell)

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        use_dtype(weights.dtype.name)
        return super().mean_loss(problem, weights)

    def optimiser(self, problem: Problem) -> Optimiser:
        return _StatelessOptimiser(problem.hypothesis, problem.recipe, keras.config.floatx())


def binary_loss(logits: Any, labels: Any) -> Any:
    return ops.binary_crossentropy(labels, logits, from_logits=True)


@cache
def stateless_loss(
    hypothesis: Hypothesis, dtype: str, *, tuned: bool, tuned_binary_loss: Any = binary_loss
) -> Loss:
    model, stock_loss = build_model(hypothesis, tuned=tuned), build_loss(hypothesis)

    def loss(weights: Arrays, x: Any, y: Any) -> Any:
        logits, _ = model.stateless_call(weights, [], x)
        if not tuned or hypothesis.likelihood not in ("bernoulli", "categorical"):
            return stock_loss(y, logits)
        # The mean of a `Loss` object makes a constant tensor, which PyTorch's loop cannot hold.
        if hypothesis.likelihood == "bernoulli":
            return ops.mean(tuned_binary_loss(logits[:, 0], ops.cast(y, dtype)))
        return ops.mean(_loss_with_classes_first(y, logits))

    return loss


def _loss_with_classes_first(labels: Any, logits: Any) -> Any:
    """So that the compiled loops run along the many rows."""
    one_hot = ops.cast(ops.equal(labels, ops.arange(logits.shape[1])[:, None]), logits.dtype)
    return ops.categorical_crossentropy(one_hot, ops.transpose(logits), from_logits=True, axis=0)


@cache
class _StatelessOptimiser:
    def __init__(self, hypothesis: Hypothesis, recipe: Recipe, dtype: str) -> None:
        self._recipe = recipe
        variables = build_model(hypothesis, tuned=True).trainable_variables
        self._optimiser = build_optimiser(recipe, variables)

    def start(self, weights: Arrays) -> Arrays:
        return [ops.stop_gradient(variable.value) for variable in self._optimiser.variables]

    def apply(self, weights: Arrays, gradients: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        # On PyTorch, even the stateless call updates its arguments in place.
        weights, state = ([ops.copy(array) for array in arrays] for arrays in (weights, state))
        return self._optimiser.stateless_apply(
            state, penalised(self._recipe, weights, gradients), weights
        )
