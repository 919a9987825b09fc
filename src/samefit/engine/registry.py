"""Find studies and implementations, built-in or third-party, through their entry points."""

import pkgutil
import shlex
import sys
import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, distributions, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from samefit.contract import Implementation
from samefit.engine import settings
from samefit.errors import UsageError, require_known
from samefit.oracles.protocol import Source
from samefit.study import Study

# Kinds of workload are found by name, as backends are, so that the engine depends on none of them.
_DENSE_SOURCE = "samefit.oracles.dense.source:DenseSource.of"
_TWIN_SOURCE = "samefit.oracles.twin:TwinSource"
_READ_STUDY_FILE = "samefit.tables.study_file:read_study"


def study_names() -> list[str]:
    """Return the names of the installed studies, sorted."""
    return sorted(entry_points_in("samefit.studies"))


def implementation_names() -> list[str]:
    """Return the names of the installed implementations, sorted."""
    return sorted(entry_points_in("samefit.implementations"))


def load_study(name: str) -> Any:
    """Return what a study's entry point names: a dense `Study`, or a `Source` of another kind."""
    return _load("samefit.studies", "study", name)


def load_source(given: str | Study | Source, definition: dict[str, Any] | None = None) -> Source:
    """Return the source of a study's workloads, given its name, its file or the study itself.

    `definition` is the content that a study file had, when a stored run was made from it.
    """
    if isinstance(given, str) and (definition or given.lower().endswith(".toml")):
        given = pkgutil.resolve_name(_READ_STUDY_FILE)(given, definition)
    elif isinstance(given, str):
        given = load_study(given)
    if isinstance(given, Source):
        return given
    return pkgutil.resolve_name(_DENSE_SOURCE)(given, load_study)


def workload_source() -> Source:
    """Return the source of a user's `samefit.Workload`."""
    return pkgutil.resolve_name(_TWIN_SOURCE)()


def load_implementation(name: str) -> Implementation:
    """Return the implementation of this name. Raises UsageError if it is unknown or broken."""
    return _load("samefit.implementations", "implementation", name)


def not_installed(name: str, implementation: Implementation) -> str | None:
    """Return a message with the command that installs an implementation's missing packages.

    Returns None if none is missing. So it does if the implementation has its own interpreter, as
    only starting that can show what it lacks.
    """
    if settings.own_interpreter(name):
        return None
    missing = [package for package in implementation.packages if find_spec(package) is None]
    return f"not installed; run: {install_command(name, missing)}" if missing else None


def install_command(name: str, requirements: Iterable[str]) -> str:
    """Return the pip command that installs requirements into an implementation's interpreter."""
    python = settings.own_interpreter(name) or sys.executable
    return shlex.join([python, "-m", "pip", "install", *requirements])


def entry_points_in(group: str) -> dict[str, EntryPoint]:
    """Return a group's entry points by name.

    If samefit runs from a source tree without being installed, its own are read from
    pyproject.toml.
    """
    installed = any(True for _ in distributions(name="samefit"))
    declared = {} if installed else _open_source_tree()[group]
    points = {name: EntryPoint(name, value, group) for name, value in declared.items()}
    return points | {point.name: point for point in entry_points(group=group)}


@cache
def _open_source_tree() -> dict[str, dict[str, str]]:
    """Make the tree's other packages importable, and return the entry points that it declares."""
    root = Path(__file__).resolve().parents[3]
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    sys.path += dict.fromkeys(str((root / package).parent) for package in packages)
    return project["project"]["entry-points"]


def _load(group: str, kind: str, name: str) -> Any:
    points = entry_points_in(group)
    require_known(kind, name, sorted(points))
    try:
        return points[name].load()
    except Exception as error:
        raise UsageError(
            f"the {kind} {name!r} ({points[name].value}) cannot be loaded: {error!r}. "
            "Fix or uninstall the package that provides it."
        ) from error
