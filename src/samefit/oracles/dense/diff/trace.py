"""Get a side's weights after any step of any problem, and the reference's to compare with."""

import contextlib
import time
from dataclasses import replace
from functools import cache
from math import sqrt

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.oracles.dense.reference.descent import Descent
from samefit.oracles.protocol import Fitter, LoadedWorkload
from samefit.problem import Problem

# Right steps in each framework stay within about a quarter of this many roundings.
_ROUNDINGS = 8
# Later calls run more steps, so a call may take this many times as long as the longest before it.
_PATIENCE = 10
# Sizes of the first layer's weighted sums: above the first it saturates, and the second is safe.
_SATURATED, _MILD = 8, 2


def rounding_allowance(dtype: str, steps: int, weights: Array) -> float:
    """Return how far rounding, if not amplified, can move such weights in so many steps."""
    return _ROUNDINGS * float(np.finfo(dtype).eps) * sqrt(steps) * max(1.0, np.abs(weights).max())


def unsaturated(problem: Problem) -> Problem:
    """Return the problem with its features scaled down, if they saturate the first layer.

    That is judged at the starting weights. If they do not, the same object is returned.
    """
    largest = np.abs(problem.x[:1000] @ problem.weights[0]).max()
    return replace(problem, x=problem.x * (_MILD / largest)) if largest > _SATURATED else problem


class Snapshots:
    """A cache of one descent's states, which resumes from the nearest earlier step that it has."""

    def __init__(self, descent: Descent) -> None:
        self._kept = {0: descent}

    def at(self, steps: int) -> Descent:
        """Return a copy of the descent after so many steps."""
        descent = self._kept[max(kept for kept in self._kept if kept <= steps)].copy()
        descent.advance_to(steps)
        self._kept[steps] = descent
        return descent.copy()

    def weights(self, steps: int) -> Array:
        """Return the packed weights after so many steps."""
        return self.at(steps).weights


class Trace(contextlib.ExitStack):
    """One side's fit of one problem, which can be asked for its weights after any step.

    Use it as a context manager, since it may keep the problem loaded in a worker.

    Attributes:
        side: The side, or None for the reference itself.
        packages: The packages that the side uses, which decide the fix to suggest.
        reference: The reference's fit of the same problem.
        after: Returns the side's packed weights after so many steps, or None if it cannot stop
            there. Results are cached. Raises CellError if the side fails.
    """

    def __init__(
        self, side: Fitter | None, problem: Problem, dtype: str, reference: Snapshots | None = None
    ) -> None:
        super().__init__()
        self.side, self.problem, self.dtype = side, problem, dtype
        self.label = side.label if side else "reference"
        self.packages = list(side.implementation.packages) if side else []
        self.reference = reference or Snapshots(Descent(problem))
        self.after = cache(self._after)
        self._loaded: LoadedWorkload | None = None
        # The side's path by epoch (under None), and by step within each epoch that was asked for.
        self._paths: dict[int | None, Array] = {}

    def seen_after(self, steps: int) -> Array | None:
        """Return `after(steps)`, or None if the side fails or its weights are not finite."""
        # A function in this process can raise anything.
        with contextlib.suppress(Exception):
            weights = self.after(steps)
            return weights if weights is not None and np.isfinite(weights).all() else None
        return None

    def again(self) -> "Trace":
        """Return a trace of the same side and problem, with none of the side's results cached."""
        return Trace(self.side, self.problem, self.dtype, self.reference)

    def on(self, problem: Problem, dtype: str | None = None) -> "Trace":
        """Return a trace of the same side on another problem, and optionally in another dtype."""
        return Trace(self.side, problem, dtype or self.dtype)

    def first_rows(self, rows: int, batch_size: int, epochs: int) -> Problem:
        """Return a probe: a small problem made of this one's first rows.

        Its batches are shuffled, so that a side which ignores the given order is exposed.
        """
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
        if self.side is None:
            return self.reference.weights(steps)
        ask = self._of_function if self.side.is_function else self._of_implementation
        try:
            weights = ask(self.side, steps)
        except CellError as error:
            given = "1 batch" if steps == 1 else f"{steps:,} batches"
            raise CellError(f"{self.label}, given {given}: {error}") from None
        return None if weights is None else weights.astype(np.float64)

    def _of_function(self, side: Fitter, steps: int) -> Array:
        """Call a user's function on the first so many batches."""
        loaded = self._loaded or self.enter_context(side.load(self.problem, self.dtype))
        self._loaded, began = None, time.monotonic()  # An exception ends its worker.
        reply = loaded.ask("prefix", steps=steps)
        side.timeout = max(side.timeout, round(_PATIENCE * (time.monotonic() - began)))
        self._loaded, self.packages = loaded, reply["imported"]
        return reply["weights"]

    def _of_implementation(self, side: Fitter, steps: int) -> Array | None:
        """Return an implementation's weights after so many steps, or None if it cannot stop there.

        An implementation reports only the ends of epochs. To see inside an epoch, it is run again
        with each of its steps as an epoch of its own.
        """
        problem, size = self.problem, self.problem.recipe.batch_size
        epochs, extra_steps = divmod(steps, problem.steps_per_epoch)
        if not steps or (epochs and extra_steps and problem.recipe.has_state):
            return None  # An optimiser's state cannot be handed back to it.
        if epochs and None not in self._paths:
            self._paths[None] = side.fit_once(problem, self.dtype)
        start = self._paths[None][epochs - 1] if epochs else problem.start
        if not extra_steps:
            return start
        if epochs not in self._paths:
            rows = problem.order[epochs]
            batches = rows[: len(rows) // size * size].reshape(-1, size)
            by_step = replace(problem, start=start, order=batches)
            self._paths[epochs] = side.fit_once(by_step, self.dtype)
        return self._paths[epochs][extra_steps - 1]
