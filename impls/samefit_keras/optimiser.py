"""A recipe as a Keras optimiser and regulariser."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, optimizers

from samefit.contract import look_up
from samefit.study import Recipe


def _adam(recipe: Recipe) -> dict[str, Any]:
    betas = {"beta_1": _exact(recipe.beta1), "beta_2": _exact(recipe.beta2)}
    return betas | {"epsilon": recipe.epsilon}


_OPTIMISERS: dict[str, Callable[[float, Recipe], Any]] = {
    "sgd": lambda rate, recipe: optimizers.SGD(rate),
    "momentum": lambda rate, recipe: optimizers.SGD(rate, _exact(recipe.momentum)),
    "nesterov": lambda rate, recipe: optimizers.SGD(rate, _exact(recipe.momentum), nesterov=True),
    "adam": lambda rate, recipe: optimizers.Adam(rate, **_adam(recipe)),
    "rmsprop": lambda rate, recipe: optimizers.RMSprop(rate, recipe.rho, epsilon=recipe.epsilon),
    "adamw": lambda rate, recipe: optimizers.AdamW(
        rate, _exact(recipe.weight_decay), **_adam(recipe)
    ),
}


def build_optimiser(recipe: Recipe, variables: list[Any]) -> Any:
    """Return the recipe's optimiser, with its state made for these variables."""
    optimiser = look_up(_OPTIMISERS, recipe.optimizer, "optimiser")(recipe.learning_rate, recipe)
    optimiser.build(variables)
    return optimiser


def reset(optimiser: Any) -> None:
    """Back to its state before the first step."""
    for variable in optimiser.variables:
        if variable.name != "learning_rate":
            variable.assign(ops.zeros(variable.shape, variable.dtype))


def regulariser(recipe: Recipe) -> Any:
    if not recipe.l2:
        return None
    penalty = keras.regularizers.L2()
    penalty.l2 = _exact(recipe.l2 / 2)  # It has no half of its own, and would make this a float.
    return penalty


def penalised(recipe: Recipe, weights: list[Any], gradients: list[Any]) -> list[Any]:
    """With the regulariser's gradient, for loops that do not collect a model's losses."""
    return [
        gradient + recipe.l2 * array if recipe.l2 and len(array.shape) == 2 else gradient
        for array, gradient in zip(weights, gradients, strict=True)
    ]


def _exact(number: float) -> Any:
    """TensorFlow would round a Python float through float32, even in a float64 fit."""
    return np.float64(number) if keras.backend.backend() == "tensorflow" else number
