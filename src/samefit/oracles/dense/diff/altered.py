"""The reference, altered: what an explanation says that a side really does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import Descent


@dataclass(frozen=True, eq=False)
class Change:
    """Each hook replaces one part of a step. Steps count from 1."""

    start: Array | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    rows: Callable[[int], Array | None] | None = None  # None from it leaves the batch out.
    rate: Callable[[int], float] | None = None
    inputs: Callable[[Array], Array] = lambda x: x
    operands: Callable[[Array], Array] = lambda weights: weights  # As the loss sees them.
    loss: network.Residuals = network.residuals
    gradient: Callable[[Array, "Altered"], Array] = lambda gradient, at: gradient
    weights: Callable[[Array, Array], Array] = lambda before, after: after

    def then(self, other: "Change") -> "Change":
        """Both at once. Where they replace the same part, the other's hook wins."""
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
    """`change` and `words` take the theory's positive numbers, which are fitted from `guesses`."""

    words: Callable[..., str]
    change: Callable[..., Change]
    guesses: Sequence[tuple[float, ...]] = ((),)


def exactly(words: str, **hooks: Any) -> Theory:
    """A theory with no number to fit."""
    return Theory(lambda: words, lambda: Change(**hooks))


class Altered(Descent):
    """Goes on from `descent`. Hooks may read `batch_rows` and `last_gradient`."""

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
