"""A recipe as a PyTorch optimiser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import optim

from samefit.contract import look_up
from samefit.study import Recipe
from samefit_runtime.parts import Arrays


class _Entry(NamedTuple):
    """An optimiser's class, the keys of its state, and its arguments besides the rate."""

    kind: Any
    state: tuple[str, ...]
    arguments: Callable[[Recipe], dict[str, Any]]


def _adam(recipe: Recipe) -> dict[str, Any]:
    return {"betas": (recipe.beta1, recipe.beta2), "eps": recipe.epsilon}


_ADAM_STATE = "step", "exp_avg", "exp_avg_sq"
_OPTIMISERS = {
    "sgd": _Entry(optim.SGD, (), lambda recipe: {}),
    "momentum": _Entry(
        optim.SGD, ("momentum_buffer",), lambda recipe: {"momentum": recipe.momentum}
    ),
    "nesterov": _Entry(
        optim.SGD,
        ("momentum_buffer",),
        lambda recipe: {"momentum": recipe.momentum, "nesterov": True},
    ),
    "adam": _Entry(optim.Adam, _ADAM_STATE, _adam),
    "rmsprop": _Entry(
        optim.RMSprop,
        ("step", "square_avg"),
        lambda recipe: {"alpha": recipe.rho, "eps": recipe.epsilon},
    ),
    "adamw": _Entry(
        optim.AdamW,
        _ADAM_STATE,
        lambda recipe: _adam(recipe) | {"weight_decay": recipe.weight_decay},
    ),
}


def build_optimiser(recipe: Recipe, parameters: Arrays, **options: bool) -> Any:
    """Return the recipe's optimiser, for parameters that are each layer's kernel and then bias."""
    entry = _entry_for(recipe)
    arguments = entry.arguments(recipe)
    groups: list[dict[str, Any]] = [{"params": parameters}]
    # AdamW's `weight_decay` is its own decoupled decay, so it cannot be the L2 penalty too.
    is_decoupled = "weight_decay" in arguments
    if recipe.l2 and not is_decoupled:
        groups = [
            {"params": parameters[::2], "weight_decay": recipe.l2},
            {"params": parameters[1::2]},
        ]
    optimiser = entry.kind(groups, recipe.learning_rate, **arguments, **options)

    def add_penalty(*_: object) -> None:
        for kernel in parameters[::2]:
            kernel.grad = kernel.grad + recipe.l2 * kernel.detach()

    if recipe.l2 and is_decoupled:
        optimiser.register_step_pre_hook(add_penalty)
    return optimiser


def _entry_for(recipe: Recipe) -> _Entry:
    return look_up(_OPTIMISERS, recipe.optimizer, "optimiser")


@dataclass(frozen=True)
class StatelessOptimiser:
    """The same optimiser, with its state passed in and out, so that a loop can be compiled."""

    recipe: Recipe

    def start(self, weights: Arrays) -> Arrays:
        return [
            array.new_zeros(() if key == "step" else array.shape)
            for array in weights
            for key in _entry_for(self.recipe).state
        ]

    def apply(self, weights: Arrays, gradients: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        parameters, state = ([array.clone() for array in arrays] for arrays in (weights, state))
        # Unless it is differentiable, Adam reads its count of steps back to Python.
        optimiser = build_optimiser(
            self.recipe, parameters, foreach=False, differentiable=self.recipe.uses("beta2")
        )
        tensors = iter(state)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
            keys = _entry_for(self.recipe).state
            optimiser.state[parameter] = {key: next(tensors) for key in keys}
        optimiser.step()
        return parameters, state
