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
from samefit.recipe import OPTIMISERS

DIVERGED = 1e12  # A recipe that takes a weight beyond this has no answer to judge by.
_KINK_ROUNDINGS = 32


class Descent:
    """The packed `weights` and the optimiser's state after `steps` steps.

    No array is changed in place, so a shallow copy is a snapshot. With `rounding`, each step ends
    with a random relative error of up to that size, as it would in a dtype of that precision. This
    shows how far honest rounding can move this particular fit.
    """

    def __init__(self, problem: Problem, *, rounding: float = 0.0, seed: int = 0) -> None:
        self.problem, self.recipe = problem, problem.recipe
        self.weights = problem.start.astype(np.float64)
        self.steps = self.updates = 0
        self.mean = self.square = np.zeros_like(self.weights)
        self.rounding, self._random = rounding, np.random.default_rng(seed)
        # At a kink, rounding decides whether a row counts, so odd and even seeds lean opposite
        # ways.
        self._lean = _KINK_ROUNDINGS * rounding * (-1) ** seed
        self._loss_has_kink = LIKELIHOODS[problem.hypothesis.likelihood].has_kink

    def copy(self) -> Self:
        return copy.copy(self)

    def resumed(self, other: "Descent", weights: Array) -> Self:
        """Take up another descent's optimiser where it stands, from the given weights."""
        self.steps, self.updates = other.steps, other.updates
        self.mean, self.square = other.mean, other.square
        self.weights = weights.astype(np.float64)
        return self

    def advance_to(self, steps: int) -> Array:
        while self.steps < steps:
            self.step(self.problem.rows_of(self.steps + 1))
        return self.weights

    def step(self, rows: Array) -> None:
        self.steps += 1
        before = self.weights
        self.update(
            self.gradient(self.problem.x.take(rows, axis=0), self.problem.y.take(rows, axis=0))
        )
        if self.rounding:
            errors = self._random.uniform(-self.rounding, self.rounding, len(self.weights))
            self.weights = self.weights + errors * (abs(self.weights) + abs(self.weights - before))

    def gradient(self, x: Array, y: Array) -> Array:
        hypothesis = self.problem.hypothesis
        weights = self.weights * (1 + self._lean) if self._loss_has_kink else self.weights
        return self.penalised(self._summed_gradient(hypothesis.unpack(weights), x, y) / len(y))

    def _summed_gradient(self, arrays: list[Array], x: Array, y: Array) -> Array:
        return block_gradient(self.problem.hypothesis, arrays, x, y, lean=self._lean)

    def penalised(self, gradient: Array) -> Array:
        if not self.recipe.l2:
            return gradient
        return gradient + self.recipe.l2 * self.problem.hypothesis.in_kernels * self.weights

    def update(self, gradient: Array) -> None:
        self.updates += 1
        direction = OPTIMISERS[self.recipe.optimizer].direction(self.recipe, self, gradient)
        self.weights = self.weights - self.recipe.learning_rate * direction


class RoundingDescent(Descent):
    """A descent with every kind of error that a right one in `dtype` has, each of size `rounding`.

    Beside the weights, those are in each layer's values, in sums, and in the optimiser's decay
    rates. The replay with seed 0 rounds its weights to the dtype, which loses a tiny step whole.
    """

    def __init__(self, problem: Problem, dtype: str, rounding: float, seed: int) -> None:
        super().__init__(problem, rounding=rounding, seed=seed)
        self.seed, self._epsilon = seed, float(np.finfo(dtype).eps)
        self._stored_as = dtype if seed == 0 else None
        # The rows' own rounding comes back in every epoch, so a part of each error never changes.
        units = [layer.units for layer in problem.hypothesis.layers]
        shape = problem.hypothesis.features + sum(units) + units[-1], 1
        self._error, self._lasting = rounding, self._random.uniform(-rounding, rounding, shape)
        # TF32 coarsens products, but weights are still stored in the dtype.
        self.rounding = 0.0 if self._stored_as else self._epsilon
        # An error in a decay rate matters as it stands to that rate's distance from 1.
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
        # A sum that is taken row by row is rounded once for each.
        of_summing = self._epsilon * len(y) ** 0.5
        return summed * (1 + self._random.uniform(-of_summing, of_summing, len(summed)))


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
    """Replay every epoch from where `path` began it, so that no gap is carried into the next.

    If the fit was `restarted` for each, so is the optimiser.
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
