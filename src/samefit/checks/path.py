"""Same path: from the same weights and batches, every epoch ends where the reference's does.

The end alone proves little, because SGD forgets a fault within a few epochs.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.reference.likelihoods import LIKELIHOODS
from samefit.reference.replay import replay, replay_each_epoch

NAME = "same-path"

# Honest float32 fits stay within 1e-5, while nearly every skipped batch leaves more than 2e-5.
# float64 has 5e8 times less rounding, and room for the reference's own.
# TF32 keeps ten bits of each factor; at worst, truncating the rest moves a path by 2e-3.
TOLERANCE = {"float32": 2e-5, "float64": 1e-12, "tf32": 5e-3}
_TF32_ROUNDING = 2**-10

_USUAL_WEIGHT = 4  # Rounding is relative, so gaps between larger weights are scaled down to this.
NUDGED_REPLAYS = 3
DRIFT_FACTOR = 10  # Rounding is random, so a cell may drift further than a few replays did.
STRETCH_STEPS = 10
_LOST = 0.1


def check_path(
    problem: Problem,
    expected: Array,
    path: Array,
    refit: Callable[[Problem], Array],
    *,
    tf32: bool = False,
    restarts: bool = False,
) -> Check:
    """Compare `path` with the reference's replay. `refit` runs the same cell on another problem.

    One that `restarts` begins each short stretch with a new optimiser.
    """
    tolerance, rounding = limits_of(path.dtype.name, tf32=tf32)
    gaps = _gaps(problem.hypothesis, path, expected)
    check = _judge(gaps, tolerance, "epoch")
    if check.status == "passed":
        return check

    # A rare start passes so near a saddle that it amplifies honest rounding a hundredfold.
    drift = _drift(problem.hypothesis, partial(replay, problem, rounding=rounding), expected)
    if LIKELIHOODS[problem.hypothesis.likelihood].has_kink or drift.max() > _LOST:
        # A replay that has jumped at a kink, or lost the path, comes back to it only by chance.
        drift = np.maximum.accumulate(drift)
    if not (gaps <= np.maximum(tolerance, DRIFT_FACTOR * drift)).all():
        return check
    check = _judge(
        gaps_in_stretches(problem, refit, restarts=restarts, tf32=tf32), tolerance, "stretch"
    )
    return replace(
        check,
        detail=f"this fit amplifies rounding, so in short stretches: {check.detail}",
        measured=check.measured | {"drift": float(drift[-1])},
    )


def limits_of(dtype: str, *, tf32: bool = False) -> tuple[float, float]:
    """The tolerance of a path, and the relative size of one rounding."""
    if tf32:
        return TOLERANCE["tf32"], _TF32_ROUNDING
    return TOLERANCE[dtype], float(np.finfo(dtype).eps)


def gaps_in_stretches(
    problem: Problem, refit: Callable[[Problem], Array], *, restarts: bool, tf32: bool = False
) -> Array:
    """The gap of a stretch that itself amplifies rounding is divided by that amplification."""
    stretches = _in_stretches(problem)
    found = refit(stretches)
    again = partial(replay_each_epoch, stretches, found, restarted=restarts)
    expected = again()
    gaps = _gaps(problem.hypothesis, found, expected)
    tolerance, rounding = limits_of(found.dtype.name, tf32=tf32)
    if (gaps <= tolerance).all():
        return gaps
    drift = _drift(problem.hypothesis, partial(again, rounding=rounding), expected)
    return gaps / np.maximum(1, drift / (rounding * _USUAL_WEIGHT * STRETCH_STEPS**0.5))


def _drift(hypothesis: Hypothesis, nudged: Callable[..., Array], expected: Array) -> Array:
    replays = (nudged(seed=seed) for seed in range(NUDGED_REPLAYS))
    return np.max([_gaps(hypothesis, path, expected) for path in replays], axis=0)


def scale_of(weights: Array) -> float:
    return max(1.0, np.abs(weights).max() / _USUAL_WEIGHT)


def differences(hypothesis: Hypothesis, weights: Array, expected: Array) -> Array:
    """Of packed weights, in the units of `TOLERANCE`."""
    difference = (weights - expected) / scale_of(expected)
    if hypothesis.likelihood == "categorical":
        # A shift of all classes changes no prediction, so nothing stops rounding piling up there.
        for by_class in hypothesis.unpack(difference)[-2:]:
            by_class -= by_class.mean(axis=-1, keepdims=True)
    return difference


def _judge(gaps: Array, tolerance: float, unit: str) -> Check:
    strayed = np.flatnonzero(~(gaps <= tolerance))
    if len(strayed):
        detail = (
            f"{unit} {strayed[0] + 1} ends {gaps[strayed[0]]:.2g} from the reference's replay "
            f"(limit {tolerance:g})"
        )
    else:
        detail = f"every {unit} ends within {gaps.max():.2g} of the reference's replay"
    return within_limits(NAME, detail, {"gap": float(gaps.max())}, {"gap": tolerance})


def _gaps(hypothesis: Hypothesis, path: Array, expected: Array) -> Array:
    """The largest difference in any weight, by epoch."""
    pairs = zip(path, expected, strict=True)
    return np.array([np.abs(differences(hypothesis, *pair)).max() for pair in pairs])


def _in_stretches(problem: Problem) -> Problem:
    """The same rows in the same order, cut into epochs too short to amplify anything."""
    length = min(STRETCH_STEPS * problem.recipe.batch_size, problem.order.shape[1])
    rows = problem.order.ravel()
    order = rows[: len(rows) // length * length].reshape(-1, length)
    return replace(problem, order=order, in_stretches=True)
