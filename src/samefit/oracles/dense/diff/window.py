"""A side's weights at a few steps, against which explanations are tested.

Each stretch is replayed from the side's own weights at its start, so that neither rounding nor the
fault is carried into the next.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.altered import Altered, Change
from samefit.oracles.dense.diff.trace import Trace, rounding_allowance
from samefit.oracles.dense.reference.descent import Descent

# A fault that makes steps larger makes their rounding larger too.
_UNEXPLAINED_SHARE = 1e-4


class Window:
    """A change is in force from the step after `anchor`. `seen` holds later weights by step."""

    def __init__(self, trace: Trace, anchor: int, steps: Iterable[int]) -> None:
        self.trace, self.problem, self.anchor = trace, trace.problem, anchor
        self.first: Descent = trace.reference.at(anchor)
        if anchor and (weights := trace.seen_after(anchor)) is not None:
            self.first.weights = weights
        wanted = (step for step in sorted(set(steps)) if anchor < step <= self.problem.steps)
        observed = ((step, trace.seen_after(step)) for step in wanted)
        self.seen = {step: weights for step, weights in observed if weights is not None}

    def stretches(self) -> Iterator[tuple[int, Array, int, Array]]:
        """The step and the weights at the start of each, and then at its end."""
        before = self.anchor, self.first.weights
        for after in self.seen.items():
            yield *before, *after
            before = after

    def errors(self, change: Change) -> Array:
        """The side's weights less the altered reference's, by stretch."""
        descent, errors = Altered(self.first, change), []
        for step, weights in self.seen.items():
            errors.append(weights - descent.advance_to(step))
            descent.weights = weights
        return np.array(errors).reshape(len(self.seen), self.problem.hypothesis.size)

    def misfit(self, change: Change) -> Array:
        """Flat, and in units of what rounding allows: a change that fits has none above 1."""
        return np.nan_to_num((self.errors(change) / self.allowed[:, None]).ravel(), nan=1e30).clip(
            -1e30, 1e30
        )

    @cached_property
    def departures(self) -> Array:
        """From the reference as it is, by stretch."""
        return np.abs(self.errors(Change())).max(axis=1)

    @cached_property
    def allowed(self) -> Array:
        roundings = [
            rounding_allowance(self.trace.dtype, end - start, np.append(before, after))
            for start, before, end, after in self.stretches()
        ]
        return np.add(roundings, _UNEXPLAINED_SHARE * self.departures)

    @property
    def strength(self) -> float:
        """How far the fault stands above rounding."""
        return float((self.departures / self.allowed).max(initial=0))
