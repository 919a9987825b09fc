"""Keras's model and optimiser as pure functions, which the JAX and PyTorch runtimes compile.

`dtype` is only a key, under which each is kept: Keras reads it from its global state.
"""

from functools import cache
from typing import Any

import keras
from keras import ops

from samefit.hypothesis import Hypothesis
from samefit.study import Recipe
from samefit_keras.model import build_loss, build_model
from samefit_runtime.parts import Arrays, Loss


@cache
def stateless_loss(hypothesis: Hypothesis, dtype: str, *, tuned: bool) -> Loss:
    model = build_model(hypothesis, tuned=tuned)
    by_class = tuned and hypothesis.likelihood == "categorical"
    loss = _loss_with_classes_first if by_class else build_loss(hypothesis)
    return lambda weights, x, y: loss(y, model.stateless_call(weights, [], x)[0])


def _loss_with_classes_first(labels: Any, logits: Any) -> Any:
    """So that the compiled loops run along the many rows."""
    one_hot = ops.equal(labels, ops.arange(logits.shape[1])[:, None])
    by_row = ops.categorical_crossentropy(
        ops.cast(one_hot, logits.dtype), ops.transpose(logits), from_logits=True, axis=0
    )
    return ops.mean(by_row)


@cache
class StatelessSgd:
    def __init__(self, hypothesis: Hypothesis, recipe: Recipe, dtype: str) -> None:
        self._optimiser = keras.optimizers.SGD(recipe.learning_rate)
        self._optimiser.build(build_model(hypothesis, tuned=True).trainable_variables)

    def start(self, weights: Arrays) -> Arrays:
        return [ops.stop_gradient(variable.value) for variable in self._optimiser.variables]

    def apply(self, weights: Arrays, gradients: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        # On PyTorch, even the stateless call updates its arguments in place.
        weights, state = ([ops.copy(array) for array in arrays] for arrays in (weights, state))
        return self._optimiser.stateless_apply(state, gradients, weights)
