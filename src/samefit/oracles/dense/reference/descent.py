"""Replay a problem's training steps in float64, exactly or with simulated rounding."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.oracles.dense.reference.network import block_gradient, nudged_gradient
from samefit.problem import Problem
from samefit.recipe import OPTIMISERS, Recipe

_DIVERGED = 1e12  # A recipe that takes a weight beyond this has no answer to judge by.
# A kink is a jump in the gradient, as in a ReLU or the hinge loss. A row that is within this many
# rounding errors of one may fall on either side of it.
_KINK_ROUNDINGS = 32


class Descent:
    """A run of gradient descent in float64, which can be advanced a step at a time.

    No array is changed in place, so a shallow copy is a snapshot.

    Attributes:
        weights: The packed weights after `steps` steps.
        updates: How many updates the optimiser has made.
        mean, square: The optimiser's running first and second moments of the gradient.
        rounding: Each step ends with a random relative error of up to this size, as it would in a
            dtype of that precision. This shows how far rounding alone can move this particular fit.
    """

    def __init__(self, problem: Problem, *, rounding: float = 0.0, seed: int = 0) -> None:
        self.problem, self.recipe = problem, problem.recipe
        self.weights = problem.start.astype(np.float64)
        self.steps = self.updates = 0
        self.mean = self.square = np.zeros_like(self.weights)
        self.rounding, self._random = rounding, np.random.default_rng(seed)
        # At a kink, rounding decides whether a row adds to the gradient. To cover both outcomes,
        # odd and even seeds push such rows in opposite directions.
        self._lean = _KINK_ROUNDINGS * rounding * (-1) ** seed
        self._loss_has_kink = LIKELIHOODS[problem.hypothesis.likelihood].has_kink

    def copy(self) -> Self:
        """Return a snapshot that can be advanced on its own."""
        return copy.copy(self)

    def resumed(self, other: "Descent", weights: Array) -> Self:
        """Continue from another descent's step and optimiser state, with the given weights.

        This descent is changed and returned.
        """
        self.steps, self.updates = other.steps, other.updates
        self.mean, self.square = other.mean, other.square
        self.weights = weights.astype(np.float64)
        return self

    def advance_to(self, steps: int) -> Array:
        """Step through the problem's batches until `steps` are done, and return the weights."""
        while self.steps < steps:
            self.step(self.problem.rows_of(self.steps + 1))
        return self.weights

    def step(self, rows: Array) -> None:
        """Take one step, on the batch with these row numbers."""
        self.steps += 1
        before = self.weights
        self.update(
            self.gradient(self.problem.x.take(rows, axis=0), self.problem.y.take(rows, axis=0))
        )
        if self.rounding:
            errors = self._random.uniform(-self.rounding, self.rounding, len(self.weights))
            self.weights = self.weights + errors * (abs(self.weights) + abs(self.weights - before))

    def gradient(self, x: Array, y: Array) -> Array:
        """Return the gradient of a batch's mean loss at the current weights, with the penalty."""
        hypothesis = self.problem.hypothesis
        weights = self.weights * (1 + self._lean) if self._loss_has_kink else self.weights
        return self.penalised(self._summed_gradient(hypothesis.unpack(weights), x, y) / len(y))

    def _summed_gradient(self, arrays: list[Array], x: Array, y: Array) -> Array:
        return block_gradient(self.problem.hypothesis, arrays, x, y, lean=self._lean)

    def penalised(self, gradient: Array) -> Array:
        """Add the recipe's L2 penalty to a gradient. Biases are not penalised."""
        if not self.recipe.l2:
            return gradient
        return gradient + self.recipe.l2 * self.problem.hypothesis.in_kernels * self.weights

    def update(self, gradient: Array) -> None:
        """Move the weights by one update of the recipe's optimiser."""
        self.updates += 1
        direction = OPTIMISERS[self.recipe.optimizer].direction(self.recipe, self, gradient)
        self.weights = self.weights - self.recipe.learning_rate * direction


class RoundingDescent(Descent):
    """A descent that simulates every kind of rounding error that a right fit in `dtype` has.

    There are errors in the weights, in each layer's values, in sums, and in the optimiser's decay
    rates. Those in the layers' values have the relative size `rounding`, and the rest have the
    dtype's. The replay with seed 0 really rounds its weights to the dtype, which can lose a tiny
    step entirely.
    """

    def __init__(self, problem: Problem, dtype: str, rounding: float, seed: int) -> None:
        super().__init__(problem, rounding=rounding, seed=seed)
        self.seed, self._epsilon = seed, float(np.finfo(dtype).eps)
        self._stored_as = dtype if seed == 0 else None
        # The data is rounded in the same way in every epoch, so part of each error never changes.
        units = [layer.units for layer in problem.hypothesis.layers]
        shape = problem.hypothesis.features + sum(units) + units[-1], 1
        self._error, self._lasting = rounding, self._random.uniform(-rounding, rounding, shape)
        # TF32 coarsens products, but weights are still stored in the dtype.
        self.rounding = 0.0 if self._stored_as else self._epsilon
        # The effect of an error in a decay rate is relative to that rate's distance from 1.
        recipe, error = self.recipe, self._epsilon * (-1) ** (seed // 2)
        decay = recipe.beta2 if recipe.uses("beta2") else recipe.rho
        step_error = error / (1 - decay) if recipe.is_adaptive else error
        self.recipe = replace(
            recipe,
            momentum=recipe.momentum * (1 + error),
            learning_rate=recipe.learning_rate * (1 + step_error / 2),
        )

    def step(self, rows: Array) -> None:
        super().step(rows)
        if self._stored_as:
            self.weights = self.weights.astype(self._stored_as).astype(np.float64)

    def _summed_gradient(self, arrays: list[Array], x: Array, y: Array) -> Array:
        errors = self._lasting + self._random.uniform(
            -self._error, self._error, self._lasting.shape
        )
        by_row = self._random.uniform(-self._epsilon, self._epsilon, len(y))
        summed = nudged_gradient(self.problem.hypothesis, arrays, x, y, errors, by_row, self._lean)
        # A sum that is taken row by row is rounded once for each row.
        sum_error = self._epsilon * len(y) ** 0.5
        return summed * (1 + self._random.uniform(-sum_error, sum_error, len(summed)))


def why_diverged(recipe: Recipe, weights: Array) -> str | None:
    """Return the message for a recipe that led to these weights, if they are too large to judge."""
    if np.abs(weights).max() < _DIVERGED:
        return None
    return f"the recipe ({recipe}) diverges; lower its rate"


def replay(problem: Problem, descend: Callable[[Problem], Descent] = Descent) -> Array:
    """Return the packed weights after each epoch, by the kind of descent that `descend` makes."""
    descent = descend(problem)
    return np.array([descent.advance_to(end) for end in problem.checkpoints])


def replay_each_epoch(
    problem: Problem,
    path: Array,
    descend: Callable[[Problem], Descent] = Descent,
    *,
    restarted: bool = False,
) -> Array:
    """Replay every epoch from where `path` began it, and return the weights at each one's end.

    No gap is then carried from one epoch into the next. Pass `restarted` if the fit began each
    epoch with a new optimiser, so that the replay does too.
    """
    fresh, ends = descend(problem), []
    descent = fresh.copy()
    for epoch, start in enumerate([problem.start, *path[:-1]]):
        descent = fresh.copy() if restarted else descent
        descent.weights = start.astype(np.float64)
        for step in range(problem.steps_per_epoch):
            descent.step(problem.rows_of(epoch * problem.steps_per_epoch + step + 1))
        ends.append(descent.weights)
    return np.array(ends)
