"""Find studies and implementations through their entry points, built-in or a stranger's."""

import difflib
import shlex
import sys
from collections.abc import Collection, Iterable
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any

from samefit.contract import Implementation
from samefit.errors import UsageError
from samefit.study import Study


def study_names() -> list[str]:
    return sorted(entry_points(group="samefit.studies").names)


def implementation_names() -> list[str]:
    return sorted(entry_points(group="samefit.implementations").names)


def load_study(name: str) -> Study:
    return _load("samefit.studies", "study", name)


def load_implementation(name: str) -> Implementation:
    return _load("samefit.implementations", "implementation", name)


def not_installed(implementation: Implementation) -> str | None:
    """What is missing and the command that installs it, if anything is."""
    missing = [package for package in implementation.packages if find_spec(package) is None]
    return f"not installed; run: {install_command(missing)}" if missing else None


def install_command(requirements: Iterable[str]) -> str:
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


def require_known(kind: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        close = difflib.get_close_matches(name.lower(), valid, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise UsageError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(valid)}.")


def _load(group: str, kind: str, name: str) -> Any:
    points = entry_points(group=group)
    require_known(kind, name, sorted(points.names))
    try:
        return points[name].load()
    except Exception as error:
        raise UsageError(
            f"the {kind} {name!r} ({points[name].value}) cannot be loaded: {error!r}. "
            "Mend or uninstall the package that provides it."
        ) from error
