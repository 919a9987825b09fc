"""How a model is trained: a recipe, the optimisers that it can name, and users' changes to it.

docs/optimisers.md states the same rules. The command line reads this module for its help, so it
imports no NumPy.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from samefit.errors import UsageError, require_known
from samefit.quantities import real_number, whole_number

# Frameworks differ in where an adaptive optimiser adds its ε.
EPSILON_PLACES = {
    "outside": "ε is added to the root of the mean squared gradient",
    "inside": "ε is added under the root",
    "uncorrected": "ε is added before the bias correction",
}


@dataclass(frozen=True)
class Recipe:
    """The settings of a fit by `sgd`. A short last batch is a full step.

    Attributes:
        learning_rate: The same at every step.
        batch_size: Rows in each step, whose loss is their mean.
        epochs: Passes over the rows.
        optimizer: A name in `OPTIMISERS`, which says which of the later settings it reads.
        l2: Adds `l2 / 2` times the squares of all weights but biases to the loss.
        momentum: The decay of the summed gradients.
        beta1: The decay of Adam's mean gradient.
        beta2: The decay of Adam's mean squared gradient.
        rho: The decay of RMSprop's mean squared gradient.
        epsilon: Keeps an adaptive optimiser from dividing by zero.
        epsilon_place: A name in `EPSILON_PLACES`.
        weight_decay: Each step shrinks every weight and bias by this times the learning rate.
    """

    learning_rate: float
    batch_size: int
    epochs: int
    optimizer: str = "sgd"
    l2: float = 0.0
    momentum: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    rho: float = 0.9
    epsilon: float = 1e-8
    epsilon_place: str = "outside"
    weight_decay: float = 0.0

    def uses(self, setting: str) -> bool:
        """Return whether this recipe's optimiser reads a setting, such as "momentum"."""
        return self.optimizer in OPTIMISERS and setting in OPTIMISERS[self.optimizer].settings

    @property
    def is_adaptive(self) -> bool:
        """Whether each weight's step is scaled by the size of its own gradients."""
        return self.uses("epsilon")

    @property
    def has_state(self) -> bool:
        """Whether a step depends on the gradients of earlier steps."""
        return self.optimizer != "sgd"

    def __str__(self) -> str:
        settings = {
            "rate": self.learning_rate,
            "momentum": self.momentum,
            "ε": self.epsilon if self.is_adaptive else 0,
            "weight decay": self.weight_decay,
            "L2": self.l2,
        }
        in_use = ", ".join(f"{name} {value:g}" for name, value in settings.items() if value)
        return f"{self.optimizer}, {in_use}, batches of {self.batch_size:,}, {self.epochs} epochs"


class OptimiserState(Protocol):
    """What an optimiser's rule works on. It replaces these arrays, and never writes into them."""

    weights: Any
    mean: Any  # Of the gradients so far.
    square: Any  # Of their squares.
    updates: int  # Counting the present one.


@dataclass(frozen=True)
class Optimiser:
    """An optimiser's definition.

    Attributes:
        direction: Moves the state on by one gradient, and returns the step for a learning rate
            of 1.
        settings: The fields of a `Recipe` that it reads.
        variant_of: The optimiser whose formula it extends, and whose quirks it shares.
    """

    direction: Callable[[Recipe, OptimiserState, Any], Any]
    settings: tuple[str, ...] = ()
    variant_of: str | None = None


def _momentum(recipe: Recipe, state: OptimiserState, gradient: Any) -> Any:
    state.mean = recipe.momentum * state.mean + gradient
    return state.mean


def _nesterov(recipe: Recipe, state: OptimiserState, gradient: Any) -> Any:
    return gradient + recipe.momentum * _momentum(recipe, state, gradient)


def _rmsprop(recipe: Recipe, state: OptimiserState, gradient: Any) -> Any:
    state.square = recipe.rho * state.square + (1 - recipe.rho) * gradient**2
    return gradient / _root_mean_square(recipe, state.square, correction=1.0)


def _adam(recipe: Recipe, state: OptimiserState, gradient: Any) -> Any:
    state.mean = recipe.beta1 * state.mean + (1 - recipe.beta1) * gradient
    state.square = recipe.beta2 * state.square + (1 - recipe.beta2) * gradient**2
    scale = _root_mean_square(recipe, state.square, correction=1 - recipe.beta2**state.updates)
    return state.mean / (1 - recipe.beta1**state.updates) / scale


def _root_mean_square(recipe: Recipe, square: Any, correction: float) -> Any:
    if recipe.epsilon_place == "inside":
        return (square / correction + recipe.epsilon) ** 0.5
    scale = correction**-0.5 if recipe.epsilon_place == "uncorrected" else 1
    return (square / correction) ** 0.5 + scale * recipe.epsilon


# To add one, add an entry here, and one to `_OPTIMISERS` in each implementation.
OPTIMISERS = {
    "sgd": Optimiser(lambda recipe, state, gradient: gradient),
    "momentum": Optimiser(_momentum, ("momentum",)),
    "nesterov": Optimiser(_nesterov, ("momentum",)),
    "adam": Optimiser(_adam, ("beta1", "beta2", "epsilon")),
    "rmsprop": Optimiser(_rmsprop, ("rho", "epsilon")),
    "adamw": Optimiser(
        lambda recipe, state, gradient: (
            _adam(recipe, state, gradient) + recipe.weight_decay * state.weights
        ),
        ("beta1", "beta2", "epsilon", "weight_decay"),
        variant_of="adam",
    ),
}

# The options by which a user changes a study, each with its lowest and highest value.
_WHOLE_OPTIONS = {
    "batch_size": (1, 50_000_000),
    "epochs": (1, 10_000),
    "depth": (1, 30),
    "steps": (1, 1000),
    "scale": (1, 128),
}
_REAL_OPTIONS = {
    "learning_rate": (1e-12, 1e6),
    "l2": (0, 1e6),
    "momentum": (0, 0.9999),
    "epsilon": (1e-30, 1e3),
    "weight_decay": (0, 1e6),
    "prior_sd": (1e-12, 1e12),
}
STUDY_OPTIONS = ("optimizer", *_REAL_OPTIONS, *_WHOLE_OPTIONS)
_BESIDE_THE_RECIPE = "depth", "prior_sd", "steps", "scale"
RECIPE_OPTIONS = tuple(name for name in STUDY_OPTIONS if name not in _BESIDE_THE_RECIPE)

USUAL_RECIPE = Recipe(learning_rate=0.1, batch_size=100, epochs=20)
# These are 0 unless the optimiser reads them.
_USUAL_SETTINGS = {"momentum": 0.9, "weight_decay": 0.01}
_USUAL_ADAPTIVE_RATE = 0.01


def checked_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `STUDY_OPTIONS` as a user typed them, leaving out any None. Raises UsageError."""
    changes: dict[str, Any] = {}
    for name, value in given.items():
        require_known("option", name, STUDY_OPTIONS)
        if value is None:
            continue
        if name in _WHOLE_OPTIONS:
            value = whole_number(name.replace("_", " "), value, *_WHOLE_OPTIONS[name])
        elif name in _REAL_OPTIONS:
            value = real_number(name.replace("_", " "), value, *_REAL_OPTIONS[name])
        else:
            require_known(name, str(value), OPTIMISERS)
        changes[name] = value
    return changes


def with_changes(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """Apply checked `RECIPE_OPTIONS` to a recipe. Raises UsageError if they do not go together.

    A learning rate suits one kind of optimiser, so another kind gets its own unless one is given.
    """
    changed = replace(recipe, **changes)
    for name in ("epsilon", *_USUAL_SETTINGS):
        if changes.get(name) and not changed.uses(name):
            readers = [other for other, rule in OPTIMISERS.items() if name in rule.settings]
            raise UsageError(
                f"{name.replace('_', ' ')} is for {' and '.join(readers)}, not {changed.optimizer}."
            )
    for name, usual in _USUAL_SETTINGS.items():
        if name not in changes:
            value: Any = (getattr(recipe, name) or usual) if changed.uses(name) else 0.0
            changed = replace(changed, **{name: value})
    if changed.uses("momentum") and not changed.momentum:
        raise UsageError(f"{changed.optimizer} needs a momentum above 0; without one it is sgd.")
    if "learning_rate" in changes or (changed.is_adaptive and recipe.is_adaptive):
        return changed
    if changed.is_adaptive:
        return replace(changed, learning_rate=_USUAL_ADAPTIVE_RATE)
    if recipe.is_adaptive:
        recipe = USUAL_RECIPE
    elif changed.momentum == recipe.momentum:
        return changed
    rate = recipe.learning_rate * (1 - changed.momentum) / (1 - recipe.momentum)
    return replace(changed, learning_rate=float(f"{rate:.6g}"))
