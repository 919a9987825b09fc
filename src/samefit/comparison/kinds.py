"""What kind of side a user has named."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from samefit import functions
from samefit.comparison.revisions import commit_of
from samefit.errors import UsageError

_PINNED = re.compile(r"[=~!]=|[<>]|\s@\s")
# A comma or a space begins another requirement if a name follows, but not in `>=1, <2` or `[a, b]`.
_BETWEEN_REQUIREMENTS = re.compile(r"(?<![=<>@,\s])[,\s]+(?=[A-Za-z])(?![^\[]*\])")
_KINDS = (
    '`current`, requirements such as "jax==0.10.1", a Python interpreter, a git revision, '
    "a function such as train.py:fit, or a stored run"
)


@dataclass(frozen=True)
class Named:
    """At most one field after `label` is set. With none, it is the current environment."""

    label: str
    requirements: tuple[Requirement, ...] = ()
    python: str | None = None
    commit: str | None = None
    function: str | None = None
    stored: Path | None = None


def identify(given: str | os.PathLike[str]) -> Named:
    text = os.fspath(given).strip()
    if text == "current":
        return Named(text)
    if functions.names_a_function(text):
        functions.as_implementation(*functions.locate(text))
        return Named(text, function=text)
    path = Path(text).expanduser()
    if _PINNED.search(text) and not os.path.exists(path):  # noqa: PTH110 - it may be too long.
        return Named(text, requirements=_requirements(text))
    commit = commit_of(text) if text else None
    # Not resolved: a virtual environment's python is a link to another's.
    python = shutil.which(path / "bin/python" if path.is_dir() else text if "/" in text else path)
    is_stored = path.is_file() if path.suffix == ".json" else _holds_runs(path)
    if commit and (is_stored or (python and path.exists())):
        raise UsageError(f"{text!r} is both a git revision and a path; write ./{text} or {text}^0.")
    if commit:
        return Named(text, commit=commit)
    if is_stored:
        return Named(text, stored=path)
    if python := python or shutil.which(path):
        return Named(text, python=str(Path(python).absolute()))
    hint = f" Did you mean {text.replace('=', '==')!r}?" if "=" in text else ""
    raise UsageError(
        f"no file, program or git revision is named {text!r}.{hint} A side is {_KINDS}."
    )


def _holds_runs(path: Path) -> bool:
    return path.is_dir() and ((path / "runs").is_dir() or path.resolve().name == "runs")


def _requirements(text: str) -> tuple[Requirement, ...]:
    try:
        return tuple(map(Requirement, _BETWEEN_REQUIREMENTS.split(text)))
    except InvalidRequirement as error:
        raise UsageError(f"{text!r} is not a list of requirements: {error}") from None
