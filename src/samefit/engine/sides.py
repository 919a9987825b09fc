"""Parse and open sides, for every command. A side says where and how a workload runs."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from itertools import product
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from samefit.cell import Progress
from samefit.contract import Implementation
from samefit.engine import environments, functions, registry, requirement_files
from samefit.engine.launch import Origin, interpreter_for, versions_in
from samefit.engine.needs import affected_by, needs_of
from samefit.engine.requirement_files import RequirementsFile
from samefit.engine.revisions import Checkout, commit_of
from samefit.engine.selection import find_implementation, select
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, InstallError, NotApplicableError, UsageError
from samefit.worker.functions import Function

REFERENCE = "reference"
SideName = str | os.PathLike[str] | Function

_PINNED = re.compile(r"[=~!]=|[<>]|\s@\s")
# A comma or a space begins another requirement if a name follows, but not in `>=1, <2` or `[a, b]`.
_BETWEEN_REQUIREMENTS = re.compile(r"(?<![=<>@,\s])[,\s]+(?=[A-Za-z])(?![^\[]*\])")
_KINDS = (
    '`current`, an implementation, requirements such as "jax==0.10.1", a requirements or lock '
    "file, a Python interpreter, a git revision, a function such as train.py:fit, or a stored run"
)


@dataclass(frozen=True)
class Side:
    """A side as a user named it. It is of one kind, and `current` has only a `label`.

    Attributes:
        impl: An implementation or a function, which stands in for that of every cell.
        requirements: For an environment that samefit builds.
        file: The file that they were read from. They then only pin what the cells need.
        python: Another interpreter.
        commit: A git revision.
        stored: A stored run, or a folder whose latest run is meant.
        is_reference: Whether it is the oracle itself.
    """

    label: str
    impl: str | Function | None = None
    requirements: tuple[Requirement, ...] = ()
    file: RequirementsFile | None = None
    python: str | None = None
    commit: str | None = None
    stored: Path | None = None
    is_reference: bool = False


def parse_side(given: SideName, *, names_first: bool = False) -> Side:
    """Work out what kind of side a user has named. Raises UsageError.

    A git branch or a folder may be called `jax` or `reference` too. The branch or folder wins,
    unless `names_first` is set.
    """
    if callable(given):
        return Side(functions.label_of(given), impl=given)
    text = os.fspath(given).strip()
    by_name = {name: Side(name, impl=name) for name in registry.implementation_names()}
    by_name[REFERENCE] = Side(REFERENCE, is_reference=True)
    if text == "current":
        return Side(text)
    if functions.is_function(text):
        functions.as_implementation(text)
        return Side(text, impl=text)
    if names_first and text in by_name:
        return by_name[text]
    if side := _parse_place(text) or by_name.get(text):
        return side
    guesses = [text.replace("=", "==")] if "=" in text else get_close_matches(text, by_name, n=1)
    hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
    raise UsageError(
        f"no implementation, file, program or git revision is named {text!r}.{hint} "
        f"A side is {_KINDS}."
    )


def implementations_for(
    sides: Sequence[Side], named: list[str | Function] | None = None
) -> list[str | Function] | None:
    """Return the implementations that some sides concern, or None for all the usual ones.

    A change of JAX calls for no TensorFlow, while a change of NumPy concerns them all.
    """
    own = [side.impl for side in reversed(sides) if side.impl]
    if len(own) == len(sides):
        if named:
            raise UsageError("each side is an implementation, so --impl has nothing to choose.")
        # The cells are those of the side that has more modes, so that none of them is left out.
        return [max(own, key=lambda each: len(find_implementation(each).modes))]
    if named:
        return named
    changed = {canonicalize_name(each.name) for side in sides for each in side.requirements}
    changed |= {canonicalize_name(n) for side in sides if side.file for n in side.file.from_source}
    if not changed:
        return None
    usual = select().implementations
    own_package = {name: canonicalize_name(each.packages[0]) for name, each in usual.items()}
    if any(side.file for side in sides):
        # It may be a whole project's, whose NumPy need not suit the frameworks that it lacks.
        usual = {name: usual[name] for name in usual if own_package[name] in changed} or usual
    return [
        name
        for name in affected_by(changed, usual)
        if own_package[name] in changed or not registry.not_installed(name, usual[name])
    ]


class OpenSide:
    """A side that is ready to fit: its code is checked out, or its environment built."""

    def __init__(
        self, side: Side, origin: Origin, implementations: dict[str, Implementation]
    ) -> None:
        self._side, self._origin, self._implementations = side, origin, implementations
        self._versions_in = cache(versions_in)

    def task_for(self, task: Task) -> Task:
        """Return a task as this side runs it."""
        if self._side.impl:
            task = task.on(self._side.label, self._implementations[self._side.label])
            return replace(task, origin=self._origin, impl_was_named=True)
        return replace(
            task, implementation=self._implementations[task.cell.impl], origin=self._origin
        )

    def require_packages(self, task: Task) -> None:
        """Raise as `Task.require_runnable` does, if another interpreter lacks the framework."""
        if python := self._origin.python:
            packages = map(canonicalize_name, self.task_for(task).implementation.packages)
            if missing := [name for name in packages if name not in self.versions(task)]:
                reason = f"{task.cell.impl} needs {', '.join(missing)}, which {python} lacks"
                raise (CellError if task.impl_was_named else NotApplicableError)(reason)

    def python(self, task: Task) -> str:
        """Return the interpreter in which this side runs a task."""
        return self._origin.python or interpreter_for(self.task_for(task).cell.impl)

    def versions(self, task: Task) -> Mapping[str, str]:
        """Return the version of every package in that interpreter."""
        return self._versions_in(self.python(task))


def open_sides(
    sides: Sequence[Side],
    tasks: Sequence[Task],
    session: Session,
    progress: Progress,
    held: Mapping[str, str] | None = None,
) -> list[OpenSide]:
    """Make sides ready to fit some tasks. No two of them share a worker.

    A built environment keeps to the other side's versions where it can, and then to the `held` ones
    and this environment's, so that only what was asked for differs.
    """
    opened: dict[int, OpenSide] = {}
    # Environments are built last, so that they can be held to the other side.
    for index in sorted(range(len(sides)), key=lambda index: bool(sides[index].requirements)):
        side = sides[index]
        origin = Origin(f"side {index}", side.python)
        implementations = {task.cell.impl: task.implementation for task in tasks}
        if side.impl:
            implementations = {side.label: find_implementation(side.impl)}
        elif side.commit:
            checkout = Checkout.of(side.label, side.commit, session.temporary_folder())
            origin = replace(origin, folders=checkout.folders)
            implementations = {
                name: checkout.implementation(name, ours) for name, ours in implementations.items()
            }
        elif side.requirements:
            versions = versions_in(sys.executable) | dict(held or {})
            for other, task in product(opened.values(), tasks):
                versions |= other.versions(task)
            gpu = next((task.cell.device for task in tasks if task.cell.setup.on_gpu), None)
            needs = needs_of(implementations.values(), side.requirements, gpu)
            python = environments.python_for(
                side.file or side.requirements, needs.requirements, versions, progress, bool(gpu)
            )
            _require_in_force(side.requirements, python)
            origin = replace(origin, python=python, folders=tuple(needs.folders))
        opened[index] = OpenSide(side, origin, implementations)
    return [opened[index] for index in range(len(sides))]


def _parse_place(text: str) -> Side | None:
    """Return the requirements, revision, stored run or interpreter that some text names, if any."""
    path = Path(text).expanduser()
    if _PINNED.search(text) and not os.path.exists(path):  # noqa: PTH110 - it may be too long.
        try:
            return Side(
                text, requirements=tuple(map(Requirement, _BETWEEN_REQUIREMENTS.split(text)))
            )
        except InvalidRequirement as error:
            raise UsageError(f"{text!r} is not a list of requirements: {error}") from None
    if path.suffix.lower() in requirement_files.SUFFIXES and path.is_file():
        file = requirement_files.read(path)
        return Side(text, requirements=file.pins, file=file)
    commit = commit_of(text) if text else None
    # Not resolved: a virtual environment's python is a link to another's.
    python = shutil.which(path / "bin/python" if path.is_dir() else text if "/" in text else path)
    holds_runs = path.is_dir() and ((path / "runs").is_dir() or path.resolve().name == "runs")
    is_stored = path.is_file() if path.suffix == ".json" else holds_runs
    if commit and (is_stored or (python and path.exists())):
        raise UsageError(f"{text!r} is both a git revision and a path; write ./{text} or {text}^0.")
    if commit:
        return Side(text, commit=commit)
    if is_stored:
        return Side(text, stored=path)
    if python := python or shutil.which(path):
        return Side(text, python=str(Path(python).absolute()))
    return None


def _require_in_force(requirements: tuple[Requirement, ...], python: str) -> None:
    """Raise InstallError if an interpreter finds another version than the one installed for it."""
    versions = versions_in(python)
    for requirement in requirements:
        found = versions.get(canonicalize_name(requirement.name))
        if found and not requirement.specifier.contains(found, prereleases=True):
            raise InstallError(
                f"{requirement} is installed, but {requirement.name} {found} hides it; "
                "take its folder off PYTHONPATH."
            )
