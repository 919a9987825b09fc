"""Fit one model in several frameworks, prove that they agree, and only then time them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from samefit.errors import InstallError, TableError, UsageError

if TYPE_CHECKING:
    from samefit.jobs.compare.bisection import bisect
    from samefit.jobs.compare.driver import compare
    from samefit.jobs.compare.replay import replay
    from samefit.jobs.diff import diff
    from samefit.jobs.run import run
    from samefit.jobs.sweep.driver import sweep
    from samefit.records.export import load_runs
    from samefit.records.run import Run
    from samefit.tables.fitting import fit
    from samefit.tables.result import Fit
    from samefit.workload import Workload

__all__ = [
    "Fit",
    "InstallError",
    "Run",
    "TableError",
    "UsageError",
    "Workload",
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
_MODULES = {
    "Fit": "samefit.tables.result",
    "Run": "samefit.records.run",
    "Workload": "samefit.workload",
    "bisect": "samefit.jobs.compare.bisection",
    "compare": "samefit.jobs.compare.driver",
    "diff": "samefit.jobs.diff",
    "fit": "samefit.tables.fitting",
    "load_runs": "samefit.records.export",
    "replay": "samefit.jobs.compare.replay",
    "run": "samefit.jobs.run",
    "sweep": "samefit.jobs.sweep.driver",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'samefit' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
