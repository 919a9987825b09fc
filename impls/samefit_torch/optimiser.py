"""A recipe as a PyTorch optimiser."""

from dataclasses import dataclass
from typing import Any

import torch

from samefit.study import Recipe
from samefit_runtime.parts import Arrays

_STATE_KEYS = {
    "sgd": (),
    "momentum": ("momentum_buffer",),
    "nesterov": ("momentum_buffer",),
    "adam": ("step", "exp_avg", "exp_avg_sq"),
    "rmsprop": ("step", "square_avg"),
}


def build_optimiser(recipe: Recipe, parameters: Arrays, **options: bool) -> Any:
    groups: list[dict[str, Any]] = [{"params": parameters}]
    if recipe.l2:
        groups = [
            {"params": parameters[::2], "weight_decay": recipe.l2},
            {"params": parameters[1::2]},
        ]
    rate = recipe.learning_rate
    if recipe.optimizer == "adam":
        betas = recipe.beta1, recipe.beta2
        return torch.optim.Adam(groups, rate, betas, recipe.epsilon, **options)
    if recipe.optimizer == "rmsprop":
        return torch.optim.RMSprop(groups, rate, recipe.rho, recipe.epsilon, **options)
    nesterov = recipe.optimizer == "nesterov"
    return torch.optim.SGD(groups, rate, recipe.momentum, nesterov=nesterov, **options)


@dataclass(frozen=True)
class StatelessOptimiser:
    """The same optimiser, with its state passed in and out, so that a loop can be compiled."""

    recipe: Recipe

    def start(self, weights: Arrays) -> Arrays:
        return [
            array.new_zeros(() if key == "step" else array.shape)
            for array in weights
            for key in _STATE_KEYS[self.recipe.optimizer]
        ]

    def apply(self, weights: Arrays, gradients: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        parameters, state = ([array.clone() for array in arrays] for arrays in (weights, state))
        # Unless it is differentiable, Adam reads its count of steps back to Python.
        optimiser = build_optimiser(
            self.recipe, parameters, foreach=False, differentiable=self.recipe.optimizer == "adam"
        )
        tensors = iter(state)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
            keys = _STATE_KEYS[self.recipe.optimizer]
            optimiser.state[parameter] = {key: next(tensors) for key in keys}
        optimiser.step()
        return parameters, state
