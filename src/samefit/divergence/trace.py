"""One side on one problem, beside the reference."""

import contextlib
from dataclasses import replace
from functools import cache
from math import sqrt

import numpy as np

from samefit.divergence.sides import Side, Snapshots
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.reference.descent import Descent

# Honest steps in each framework stay within about a quarter of this many roundings.
_ROUNDINGS = 8
_SATURATED, _MILD = 8, 2  # Weighted sums of the first layer.


def rounding_allowance(dtype: str, steps: int, weights: Array) -> float:
    """How far rounding can move weights of this size in so many steps, unless it is amplified."""
    return _ROUNDINGS * float(np.finfo(dtype).eps) * sqrt(steps) * max(1.0, np.abs(weights).max())


def unsaturated(problem: Problem) -> Problem:
    """With its features scaled down, if they saturate the first layer at the start."""
    largest = np.abs(problem.x[:1000] @ problem.weights[0]).max()
    return replace(problem, x=problem.x * (_MILD / largest)) if largest > _SATURATED else problem


class Trace(contextlib.ExitStack):
    """`after(steps)` gives the side's weights, or None if it cannot stop there."""

    def __init__(
        self, side: Side, problem: Problem, dtype: str, reference: Snapshots | None = None
    ) -> None:
        super().__init__()
        self.side, self.problem, self.dtype = side, problem, dtype
        self.reference = reference or Snapshots(Descent(problem))
        self._prefixes = self.enter_context(side.load(problem, dtype))
        self.after = cache(self._after)

    def seen_after(self, steps: int) -> Array | None:
        """As `after`, but a side that fails or overflows just gives no evidence."""
        # A function in this process can raise anything.
        with contextlib.suppress(Exception):
            weights = self.after(steps)
            return weights if weights is not None and np.isfinite(weights).all() else None
        return None

    def again(self) -> "Trace":
        """The same, with nothing remembered."""
        return Trace(self.side, self.problem, self.dtype, self.reference)

    def on(self, problem: Problem, dtype: str | None = None) -> "Trace":
        return Trace(self.side, problem, dtype or self.dtype)

    def first_rows(self, rows: int, batch_size: int, epochs: int) -> Problem:
        """A probe. Its rows are shuffled, or a side that ignored the order would not show it."""
        problem, random = unsaturated(self.problem), np.random.default_rng(0)
        chosen = np.arange(rows) % len(problem.y)
        return replace(
            problem,
            recipe=replace(problem.recipe, batch_size=batch_size, epochs=epochs),
            x=problem.x[chosen],
            y=problem.y[chosen],
            order=np.array([random.permutation(rows) for _ in range(epochs)], np.int32),
        )

    def _after(self, steps: int) -> Array | None:
        try:
            weights = self._prefixes(steps)
        except CellError as error:
            given = f"{steps:,} batch{'es' * (steps != 1)}"
            raise CellError(f"{self.side.label}, given {given}: {error}") from None
        return None if weights is None else weights.astype(np.float64)
