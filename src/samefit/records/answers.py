"""Decide whether two answers to one problem are the same.

This is the one rule behind `compare`, `bisect`, `replay` and `history`. An oracle has judged each
answer, and has recorded how far rounding may put a right one from what it expected. Two right
answers can lie on opposite sides of that, so they may be twice as far apart.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from samefit.hypothesis import Array
from samefit.records.run import CellResult

# For runs that were stored without a tolerance, these are the limits that their checks had.
_STANDARD_ERRORS = {"float32": 0.01, "float64": 0.001, "bayes": 0.25}
_RELATIVE_MARGIN = {"full": 0.001, "tf32": 0.005}


class Agreement(NamedTuple):
    """How two answers compare.

    Attributes:
        same: Whether both are right and within rounding, or both are wrong in the same way.
        gap: The largest difference in a weight, if there is one to measure.
        bit_identical: Whether every byte is equal, if that is known.
    """

    same: bool
    gap: float | None
    bit_identical: bool | None


def compare_answers(a: CellResult, b: CellResult) -> Agreement:
    """Compare two cells that each gave an answer, right or wrong."""
    hashes = _answer_hash(a), _answer_hash(b)
    identical = hashes[0] == hashes[1] if all(hashes) else None
    values = _values(a), _values(b)
    if len(values[0]) != len(values[1]):
        return Agreement(False, None, identical)
    with np.errstate(all="ignore"):  # A wrong answer may be NaN, or overflow.
        gaps = np.abs(values[0] - values[1])
        allowed = 2 * np.maximum(_tolerance(a), _tolerance(b))
        gap = gaps.max() if a.estimate else np.nan
        # The effect of a fault in SGD may fade by the end, so use whole paths if both are known.
        has_paths = a.method == "sgd" and a.path is not None and b.path is not None
        if has_paths:
            gap = _gap_in_paths(a.path, b.path)
    same = a.status == b.status and bool((gaps <= allowed).all())
    if a.status == b.status == "failed":
        # No check has passed these answers, so a figure that has no limit must match exactly.
        allowed[np.isinf(allowed)] = 0
        is_near = (gaps <= allowed).all() and (not has_paths or gap <= allowed.max(initial=0))
        same = bool(identical or is_near)
    return Agreement(same, float(gap) if np.isfinite(gap) else None, identical)


def hash_of(path: Array) -> str:
    """Return the SHA-256 of an answer's bytes."""
    return hashlib.sha256(path.tobytes()).hexdigest()


def _answer_hash(result: CellResult) -> str | None:
    """Return the hash of a cell's answer, or None if it has none that can be compared."""
    if not result.evidence:
        return result.digest or (None if result.path is None else hash_of(result.path))
    # In the first format-1 runs, a function's hash covers epochs that it is no longer asked for.
    # Only those runs say whether its repeats were bit-identical.
    if (
        ".py:" in result.impl
        and not result.is_workload
        and result.evidence.bit_identical is not None
    ):
        return None
    return result.evidence.answer_hash


def _values(result: CellResult) -> Array:
    """Return the figures that stand for an answer. There are none if it was not finite."""
    without_estimate = [] if result.deviance is None else [result.deviance]
    return np.array(result.estimate or without_estimate, float)


def _tolerance(result: CellResult) -> Array:
    """Return how far rounding may move each of `_values`, inferring it if it was not stored."""
    values = _values(result)
    if len(result.tolerance) == len(values):
        return np.array([np.inf if limit is None else limit for limit in result.tolerance])
    if any("drift" in check.measured for check in result.checks):  # The fit amplified rounding.
        return np.full(len(values), np.inf)
    if result.std_error and result.precision == "full":
        limit = _STANDARD_ERRORS.get(result.method) or _STANDARD_ERRORS.get(result.dtype, 0)
        return limit * np.array(result.std_error)
    return _RELATIVE_MARGIN.get(result.precision, 0) * np.maximum(1, np.abs(values))


def _gap_in_paths(a: Array, b: Array) -> float:
    """Return the largest difference in a weight, over the checkpoints that both paths have."""
    # A user's function has NaN for the epochs that it does not show. It always shows the last.
    shown = ~np.isnan(a[:, 0] + b[:, 0])
    shown[-1] = True
    return np.abs(a.astype(float) - b)[shown].max()
