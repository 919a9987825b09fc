"""Alter the reference to have a given fault, so that it can be compared with a faulty side."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import Descent


@dataclass(frozen=True, eq=False)
class Change:
    """A fault, as a set of hooks that each replace one part of a training step.

    The defaults change nothing. Steps count from 1.

    Attributes:
        start: Other starting weights.
        recipe: Other values for fields of the recipe.
        rows: Returns a step's row numbers, or None to leave its batch out.
        rate: Returns a step's learning rate.
        inputs: Transforms a batch's features.
        operands: Transforms the weights as the loss sees them, but not as they are stored.
        loss: Returns the loss's derivative with respect to the logits.
        gradient: Transforms the mean gradient, before the penalty. It is also given the descent.
        weights: Returns the weights to keep, given those before and after an update.
    """

    start: Array | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    rows: Callable[[int], Array | None] | None = None
    rate: Callable[[int], float] | None = None
    inputs: Callable[[Array], Array] = lambda x: x
    operands: Callable[[Array], Array] = lambda weights: weights
    loss: network.Residuals = network.residuals
    gradient: Callable[[Array, "Altered"], Array] = lambda gradient, at: gradient
    weights: Callable[[Array, Array], Array] = lambda before, after: after

    def then(self, other: "Change") -> "Change":
        """Return a change that makes both this one and the other.

        Their `recipe` fields are merged, and their `gradient` and `weights` hooks run in turn.
        Where both replace any other part, the other's hook wins.
        """
        plain = vars(Change())
        hooks = {name: hook for name, hook in vars(other).items() if hook is not plain[name]}
        return replace(
            replace(self, **hooks),
            recipe={**self.recipe, **other.recipe},
            gradient=lambda gradient, at: other.gradient(self.gradient(gradient, at), at),
            weights=lambda before, after: other.weights(before, self.weights(before, after)),
        )


@dataclass(frozen=True)
class Theory:
    """A possible fault, which may have unknown positive numbers such as a learning rate.

    Attributes:
        words: Describes the fault, given those numbers.
        change: Returns the change to the reference, given those numbers.
        guesses: Starting points for fitting the numbers.
    """

    words: Callable[..., str]
    change: Callable[..., Change]
    guesses: Sequence[tuple[float, ...]] = ((),)


def exactly(words: str, **hooks: Any) -> Theory:
    """Return a theory with no number to fit. `hooks` are the fields of its `Change`."""
    return Theory(lambda: words, lambda: Change(**hooks))


class Altered(Descent):
    """A descent that continues from another one, with a change applied.

    Attributes:
        batch_rows: The size of the current batch, for hooks to read.
        last_gradient: The latest result of the `gradient` hook. Inside that hook, it is still the
            previous step's.
    """

    def __init__(self, descent: Descent, change: Change) -> None:
        vars(self).update(vars(descent))
        self.recipe, self._change = replace(descent.recipe, **change.recipe), change
        if change.start is not None:
            self.weights = change.start
        self.batch_rows, self.last_gradient = 0, np.zeros_like(self.weights)

    def step(self, rows: Array) -> None:
        chosen = self._change.rows(self.steps + 1) if self._change.rows else rows
        if chosen is None:
            self.steps += 1
        else:
            super().step(chosen)

    def gradient(self, x: Array, y: Array) -> Array:
        hypothesis, change = self.problem.hypothesis, self._change
        arrays = hypothesis.unpack(change.operands(self.weights))
        summed = network.block_gradient(hypothesis, arrays, change.inputs(x), y, change.loss)
        self.batch_rows = len(y)
        self.last_gradient = change.gradient(summed / len(y), self)
        return self.penalised(self.last_gradient)

    def update(self, gradient: Array) -> None:
        if self._change.rate:
            self.recipe = replace(self.recipe, learning_rate=self._change.rate(self.steps))
        before = self.weights
        super().update(gradient)
        self.weights = self._change.weights(before, self.weights)
