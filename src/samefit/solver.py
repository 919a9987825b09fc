"""Find the optimum for the `mle` method, from any framework's loss and derivatives.

Damped Newton steps on an evenly spaced sample of rows get close cheaply. BFGS on all rows then
starts from the sample's Hessian, and needs only a few gradients. If the sample misleads it, damped
Newton steps on all rows finish the job.

Distances and tolerances are Newton decrements, sqrt(g' H⁻¹ g) for the summed loss. That bounds the
remaining step of every weight, in its own standard errors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from samefit.errors import CellError

if TYPE_CHECKING:  # `samefit.fit` loads this module in its first call, which must be quick.
    from samefit.hypothesis import Array
    from samefit.problem import Problem

# The solver's matrices are tiny, and NumPy's idle threads would spin against the framework's.
SOLVER_SWITCHES = {"OPENBLAS_NUM_THREADS": "1"}

# A quarter of what the optimum check allows, since BFGS only estimates the decrement.
_TOLERANCE = {"float32": 0.0025, "float64": 0.00025}
_SAMPLE_TOLERANCE = 1.0  # A sample's optimum is a standard error or more from that of all rows.
_SAMPLE_ROWS_PER_WEIGHT = 32
_MIN_SAMPLE_ROWS = 1280
_SAMPLES_IN_MANY_ROWS = 4  # Sampling saves time only on more than this many samples' worth of rows.
# The sample grows with the rows, as on many rows a better Hessian saves whole passes over them.
_ROWS_PER_SAMPLED_ROW, _MAX_GROWN_SAMPLE_ROWS = 80, 16_384
_MAX_NEWTON_STEPS = 200
_MAX_BFGS_STEPS = 30


class Expansion(NamedTuple):
    """A mean loss at some weights, with its gradient and Hessian there."""

    loss: float
    gradient: Array
    hessian: Array

    def penalised(self, penalty: Array | None, weights: Array) -> Expansion:
        """Return the expansion with `weights @ penalty @ weights / 2` added to the loss."""
        if penalty is None:
            return self
        pull = penalty @ weights
        return Expansion(
            self.loss + pull @ weights / 2, self.gradient + pull, self.hessian + penalty
        )


class Derivatives(NamedTuple):
    """The derivatives of a framework's mean loss, at packed weights in the cell's dtype.

    Attributes:
        gradient: `gradient(weights)` returns the gradient on all rows.
        expansion: `expansion(weights, rows)` returns the loss, gradient and Hessian on the given
            row numbers.
    """

    gradient: Callable[[Array], Array]
    expansion: Callable[[Array, Array], tuple[Array, ...]]


def find_optimum(problem: Problem, derivatives: Derivatives, dtype: str) -> Array:
    """Return the packed weights at the optimum, or the best found. The harness judges them."""
    objective = _Objective(problem, derivatives, np.dtype(dtype))
    rows = len(problem.y)
    weights = problem.start[objective.free]
    if (sample := sample_of(rows, len(weights))) is not None:
        near, inverse = near_optimum(objective.expand, weights, sample, dtype)
        optimum = bfgs(objective.gradient, near, inverse, rows=rows, tolerance=_TOLERANCE[dtype])
        if optimum is not None:
            return objective.packed(optimum)

    # Blocks bound the memory that a Hessian takes.
    blocks = np.array_split(
        np.arange(rows), -(-rows // (_SAMPLES_IN_MANY_ROWS * _sample_size(rows, len(weights))))
    )
    optimum, _ = damped_newton(
        lambda trial: objective.expand_in_blocks(trial, blocks),
        weights,
        rows=rows,
        tolerance=_TOLERANCE[dtype],
        rounding=float(np.finfo(dtype).eps),
    )
    return objective.packed(optimum)


def sample_of(rows: int, weight_count: int) -> Array | None:
    """Return evenly spaced row numbers, or None if there are too few rows to gain by sampling."""
    size = _sample_size(rows, weight_count)
    return np.arange(size) * rows // size if rows > _SAMPLES_IN_MANY_ROWS * size else None


def near_optimum(
    expand: Callable[[Array, Array], Expansion], weights: Array, sample: Array, dtype: str
) -> tuple[Array, Array]:
    """Return the rough optimum of a sample of the rows, and the sample's inverse Hessian."""
    return damped_newton(
        lambda trial: expand(trial, sample),
        weights,
        rows=len(sample),
        tolerance=_SAMPLE_TOLERANCE,
        rounding=float(np.finfo(dtype).eps),
    )


def _sample_size(rows: int, weight_count: int) -> int:
    return max(
        _MIN_SAMPLE_ROWS,
        _SAMPLE_ROWS_PER_WEIGHT * weight_count,
        min(rows // _ROWS_PER_SAMPLED_ROW, _MAX_GROWN_SAMPLE_ROWS),
    )


def damped_newton(
    expand: Callable[[Array], Expansion],
    weights: Array,
    *,
    rows: int,
    tolerance: float,
    rounding: float,
) -> tuple[Array, Array]:
    """Minimise by Levenberg-Marquardt steps, and return the weights and last inverse Hessian.

    The damping is proportional to the gradient, so it bounds early steps, which could otherwise
    saturate a hidden unit, and vanishes at the optimum.

    Args:
        expand: Returns the mean loss and its derivatives at some weights.
        weights: Where to start.
        rows: How many rows the loss is the mean of.
        tolerance: The Newton decrement at which to stop.
        rounding: The machine epsilon of the dtype that the loss is computed in.
    """
    here = expand(weights)
    radius = 2.0
    for _ in range(_MAX_NEWTON_STEPS):
        curvatures, axes = np.linalg.eigh(here.hessian)
        convex = curvatures[0] > -rounding * curvatures[-1]
        # Negative curvature is followed downhill too.
        curvatures = np.maximum(np.abs(curvatures), rounding * np.abs(curvatures).max() + 1e-300)
        inverse = (axes / curvatures) @ axes.T
        newton_step = inverse @ here.gradient
        if convex and rows * (here.gradient @ newton_step) <= tolerance**2:
            return weights - newton_step, inverse
        damping = np.linalg.norm(here.gradient) / radius
        trial = weights - axes @ (here.gradient @ axes / (curvatures + damping))
        there = expand(trial)
        # Near the optimum, a step gains less than the loss's own rounding.
        if there.loss <= here.loss * (1 + 16 * rounding) and np.isfinite(there.hessian).all():
            weights, here, radius = trial, there, radius * 3
        else:
            radius /= 5
    return weights, inverse


def bfgs(
    gradient_at: Callable[[Array], Array],
    weights: Array,
    inverse: Array,
    *,
    rows: int,
    tolerance: float,
) -> Array | None:
    """Minimise by BFGS steps of unit length, or return None if they do not converge.

    `weights` must be near the optimum, and `inverse` an estimate of the inverse Hessian there.
    """
    gradient = gradient_at(weights)
    for _ in range(_MAX_BFGS_STEPS):
        step = -inverse @ gradient
        weights = weights + step
        if -rows * (gradient @ step) <= tolerance**2:
            return weights
        previous, gradient = gradient, gradient_at(weights)
        change = gradient - previous
        curvature = step @ change
        # Such a step has more than doubled the distance to the minimum along its line.
        overshot = curvature > -3 * (previous @ step)
        if overshot or not curvature > 0:
            return None
        projection = np.eye(len(step)) - np.outer(step, change / curvature)
        inverse = projection @ inverse @ projection.T + np.outer(step, step / curvature)
    return None


class _Objective:
    """The framework's derivatives in float64, over the identified weights alone."""

    def __init__(self, problem: Problem, derivatives: Derivatives, dtype: np.dtype) -> None:
        self.free = problem.hypothesis.identified
        self._free_pairs = np.ix_(self.free, self.free)
        self._start = problem.start
        self._penalty = problem.penalty
        self._derivatives = derivatives
        self._dtype = dtype

    def packed(self, weights: Array) -> Array:
        """Return the packed starting weights, with the identified ones replaced by `weights`."""
        packed = self._start.astype(self._dtype)
        packed[self.free] = weights
        return packed

    def gradient(self, weights: Array) -> Array:
        gradient = self._widen(self._derivatives.gradient(self.packed(weights)))[self.free]
        return gradient if self._penalty is None else gradient + self._penalty @ weights

    def expand(self, weights: Array, rows: Array) -> Expansion:
        terms = self._derivatives.expansion(self.packed(weights), rows)
        loss, gradient, hessian = map(self._widen, terms)
        plain = Expansion(float(loss), gradient[self.free], hessian[self._free_pairs])
        return plain.penalised(self._penalty, weights)

    def expand_in_blocks(self, weights: Array, blocks: list[Array]) -> Expansion:
        """Return the expansion on all the blocks of rows, computing one block at a time."""
        by_term = zip(*(self.expand(weights, block) for block in blocks), strict=True)
        sizes = [len(block) for block in blocks]
        return Expansion._make(np.average(term, axis=0, weights=sizes) for term in by_term)

    def _widen(self, computed: Array) -> Array:
        """Convert a result to float64. Raises CellError if it was computed in the wrong dtype."""
        computed = np.asarray(computed)
        if computed.dtype != self._dtype:
            raise CellError(f"asked for {self._dtype}, but computed in {computed.dtype}")
        return computed.astype(np.float64, copy=False)
