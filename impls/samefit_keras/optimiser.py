"""A recipe as a Keras optimiser and regulariser."""

from typing import Any

import keras
import numpy as np
from keras import ops

from samefit.study import Recipe


def build_optimiser(recipe: Recipe, variables: list[Any]) -> Any:
    rate = recipe.learning_rate
    if recipe.optimizer == "adam":
        betas = _exact(recipe.beta1), _exact(recipe.beta2)
        optimiser = keras.optimizers.Adam(rate, *betas, epsilon=recipe.epsilon)
    elif recipe.optimizer == "rmsprop":
        optimiser = keras.optimizers.RMSprop(rate, recipe.rho, epsilon=recipe.epsilon)
    else:
        momentum = _exact(recipe.momentum) if recipe.momentum else 0.0
        optimiser = keras.optimizers.SGD(rate, momentum, recipe.optimizer == "nesterov")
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
