"""A recipe as an optax optimiser."""

from dataclasses import dataclass
from typing import Any

import optax

from samefit.study import Recipe
from samefit_runtime.parts import Arrays


@dataclass(frozen=True)
class OptaxOptimiser:
    recipe: Recipe

    def start(self, weights: Arrays) -> Any:
        return self._transformation().init(weights)

    def apply(self, weights: Arrays, gradients: Arrays, state: Any) -> tuple[Arrays, Any]:
        updates, state = self._transformation().update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state

    def _transformation(self) -> Any:
        recipe, rate = self.recipe, self.recipe.learning_rate
        if recipe.optimizer == "adam":
            rule = optax.adam(rate, recipe.beta1, recipe.beta2, recipe.epsilon)
        elif recipe.optimizer == "rmsprop":
            rule = optax.rmsprop(rate, recipe.rho, recipe.epsilon, eps_in_sqrt=False)
        else:
            rule = optax.sgd(rate, recipe.momentum or None, recipe.optimizer == "nesterov")
        if not recipe.l2:
            return rule
        return optax.chain(optax.add_decayed_weights(recipe.l2, _kernels), rule)


def _kernels(weights: Arrays) -> list[bool]:
    return [array.ndim == 2 for array in weights]
