"""Fit one hypothesis in several frameworks, prove that they agree, then time them."""

import contextlib
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from samefit.errors import InstallError, TableError, UsageError

if TYPE_CHECKING:
    from samefit.comparison.bisection import bisect
    from samefit.comparison.driver import compare
    from samefit.divergence.driver import diff
    from samefit.history.frame import load_runs
    from samefit.repetition import replay
    from samefit.results import Run
    from samefit.runner import run
    from samefit.sweeping.driver import sweep
    from samefit.tables.fitting import fit
    from samefit.tables.result import Fit

__all__ = [
    "Fit",
    "InstallError",
    "Run",
    "TableError",
    "UsageError",
    "__version__",
    "bisect",
    "compare",
    "diff",
    "fit",
    "load_runs",
    "replay",
    "run",
    "sweep",
]
__version__ = "0.1.0"

# Imported on first use, so that `samefit --help` and workers do not load the whole harness.
_HOMES = {
    "Fit": "samefit.tables.result",
    "Run": "samefit.results",
    "bisect": "samefit.comparison.bisection",
    "compare": "samefit.comparison.driver",
    "diff": "samefit.divergence.driver",
    "fit": "samefit.tables.fitting",
    "load_runs": "samefit.history.frame",
    "replay": "samefit.repetition",
    "run": "samefit.runner",
    "sweep": "samefit.sweeping.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'samefit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


# Where NumPy is loaded already, `fit` adds little to this import, but much to its own first call.
if "numpy" in sys.modules:
    with contextlib.suppress(ImportError):  # A worker's Python may have nothing else.
        import_module(_HOMES["fit"])
