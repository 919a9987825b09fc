"""samefit's check, for your own test suite."""

import os
from typing import Any

from samefit.cell import DEFAULT_STUDIES
from samefit.divergence.driver import diff
from samefit.divergence.record import Diff
from samefit.divergence.sides import REFERENCE
from samefit.workers.function_fit import Function, FunctionProblem

__all__ = ["FunctionProblem", "assert_same_fit"]


def assert_same_fit(
    fit: str | Function,
    study: str | os.PathLike[str] = DEFAULT_STUDIES[0],
    *,
    against: str | Function = REFERENCE,
    **options: Any,
) -> Diff:
    """Raise AssertionError, with the step and the cause, unless `fit` follows the reference.

    An exception in `fit` passes through with its traceback. `options` are those of `samefit.diff`,
    and nothing is stored unless `out` is among them.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    options.setdefault("out", None)
    found = diff(fit, against, study, **options)
    if not found.same:
        raise AssertionError(str(found))
    return found
