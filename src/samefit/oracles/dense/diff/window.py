"""Hold a side's weights at a few steps, and measure how well an explanation reproduces them.

A *stretch* runs from one of those steps to the next. Each is replayed from the side's own weights
at its start, so that neither rounding nor the fault is carried into the next.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.altered import Altered, Change
from samefit.oracles.dense.diff.trace import Trace, rounding_allowance
from samefit.oracles.dense.reference.descent import Descent

# A fault that makes steps larger makes their rounding larger too.
_UNEXPLAINED_SHARE = 1e-4


class Window:
    """A side's weights at a few steps, against which changes to the reference are tested.

    Attributes:
        anchor: The step that the window starts after. A change applies from the next step.
        first: The reference's descent at the anchor. After step 0 it has the side's own weights, if
            the side shows them.
        seen: The side's weights at later steps, by step. Steps that it cannot show are left out.
    """

    def __init__(self, trace: Trace, anchor: int, steps: Iterable[int]) -> None:
        self.trace, self.problem, self.anchor = trace, trace.problem, anchor
        self.first: Descent = trace.reference.at(anchor)
        if anchor and (weights := trace.seen_after(anchor)) is not None:
            self.first.weights = weights
        wanted = (step for step in sorted(set(steps)) if anchor < step <= self.problem.steps)
        observed = ((step, trace.seen_after(step)) for step in wanted)
        self.seen = {step: weights for step, weights in observed if weights is not None}

    def stretches(self) -> Iterator[tuple[int, Array, int, Array]]:
        """Yield each stretch's starting step and weights, and then its final step and weights."""
        points = [(self.anchor, self.first.weights), *self.seen.items()]
        return ((*before, *after) for before, after in pairwise(points))

    def errors(self, change: Change) -> Array:
        """Return the side's weights minus the altered reference's, with a line for each stretch."""
        descent, errors = Altered(self.first, change), []
        for step, weights in self.seen.items():
            errors.append(weights - descent.advance_to(step))
            descent.weights = weights
        return np.array(errors).reshape(len(self.seen), self.problem.hypothesis.size)

    def misfit(self, change: Change) -> Array:
        """Return `errors` flattened, in units of `allowed`. A change fits if all are within ±1."""
        scaled = (self.errors(change) / self.allowed[:, None]).ravel()
        return np.nan_to_num(scaled, nan=1e30).clip(-1e30, 1e30)

    @cached_property
    def departures(self) -> Array:
        """The side's largest gap from the unaltered reference, in each stretch."""
        return np.abs(self.errors(Change())).max(axis=1)

    @cached_property
    def allowed(self) -> Array:
        """The largest error that rounding explains, in each stretch."""
        roundings = [
            rounding_allowance(self.trace.dtype, end - start, np.append(before, after))
            for start, before, end, after in self.stretches()
        ]
        return np.add(roundings, _UNEXPLAINED_SHARE * self.departures)

    @property
    def strength(self) -> float:
        """The size of the fault where it is clearest, as a multiple of what rounding explains."""
        return float((self.departures / self.allowed).max(initial=0))
