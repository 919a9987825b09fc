"""A recipe as an optax optimiser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import optax

from samefit.contract import look_up
from samefit.study import Recipe
from samefit_runtime.parts import Arrays

_OPTIMISERS: dict[str, Callable[[float, Recipe], Any]] = {
    "sgd": lambda rate, recipe: optax.sgd(rate),
    "momentum": lambda rate, recipe: optax.sgd(rate, recipe.momentum),
    "nesterov": lambda rate, recipe: optax.sgd(rate, recipe.momentum, nesterov=True),
    "adam": lambda rate, recipe: optax.adam(rate, recipe.beta1, recipe.beta2, recipe.epsilon),
    "rmsprop": lambda rate, recipe: optax.rmsprop(
        rate, recipe.rho, recipe.epsilon, eps_in_sqrt=False
    ),
    "adamw": lambda rate, recipe: optax.adamw(
        rate, recipe.beta1, recipe.beta2, recipe.epsilon, weight_decay=recipe.weight_decay
    ),
}


@dataclass(frozen=True)
class OptaxOptimiser:
    recipe: Recipe

    def start(self, weights: Arrays) -> Any:
        return self._transformation().init(weights)

    def apply(self, weights: Arrays, gradients: Arrays, state: Any) -> tuple[Arrays, Any]:
        updates, state = self._transformation().update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    def _transformation(self) -> Any:
        recipe = self.recipe
        rule = look_up(_OPTIMISERS, recipe.optimizer, "optimiser")(recipe.learning_rate, recipe)
        if not recipe.l2:
            return rule
        return optax.chain(optax.add_decayed_weights(recipe.l2, _kernels), rule)


def _kernels(weights: Arrays) -> list[bool]:
    return [array.ndim == 2 for array in weights]
