"""Copy out a git revision's code, leaving the work tree and the repository as they are."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any, Self

from samefit.contract import Implementation
from samefit.engine import functions, registry
from samefit.engine.functions import FunctionImplementation
from samefit.engine.launch import package_of
from samefit.errors import UsageError
from samefit.worker.boot import Lender

_GROUP = "samefit.implementations"


def commit_of(revision: str) -> str | None:
    """Return the commit that a revision names in the working directory's repository, or None."""
    try:
        return _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except (OSError, subprocess.CalledProcessError):
        return None


def last_shared_commit(one: str, other: str) -> str | None:
    """Return the commit at which two branches part, or None if they share none."""
    try:
        return _git("merge-base", one, other)
    except subprocess.CalledProcessError:
        return None


def commits_after(first: str, last: str) -> list[str]:
    """Return the commits after one, up to and with its descendant, the oldest first.

    A merge stands for the whole branch that it brought in.
    """
    options = "--first-parent", "--ancestry-path", "--reverse", "--abbrev-commit"
    return _git("rev-list", *options, f"{first}..{last}").split()


@dataclass(frozen=True)
class Checkout:
    """A copy of the files of one commit.

    Attributes:
        label: The revision as the user named it.
        root: The folder that holds the copy.
        repository: The work tree that it stands in for.
    """

    label: str
    root: Path
    repository: Path

    @classmethod
    def of(cls, label: str, commit: str, scratch: Path) -> Self:
        """Copy a commit's files into `scratch`, using a git index of its own there."""
        repository, root = Path(_git("rev-parse", "--show-toplevel")), scratch / "tree"
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        _git("read-tree", "--no-sparse-checkout", commit, **index)
        _git("-C", str(repository), "checkout-index", "--all", f"--prefix={root}/", **index)
        return cls(label, root, repository)

    @property
    def folders(self) -> tuple[str, ...]:
        """The folders that its packages can be imported from."""
        hatch = self._project("tool", "hatch", "build", "targets", "wheel", "packages")
        found = [*((self.root / package).parent for package in hatch), self.root / "src", self.root]
        return tuple(dict.fromkeys(str(folder) for folder in found if folder.is_dir()))

    def implementation(self, name: str, current: Implementation) -> Implementation:
        """Return an implementation as of this commit. Raises UsageError if its code is missing."""
        if isinstance(current, FunctionImplementation):
            if (file := current.file) is None:
                raise UsageError(
                    f"{name} is a Python object, so {self.label} has no version of it. Name it by "
                    "its file, as in train.py:fit."
                )
            if file.is_relative_to(self.repository):
                file = self.root / file.relative_to(self.repository)
                if not file.exists():
                    raise UsageError(f"{name} is not in {self.label}; commit the file first.")
            return functions.as_implementation(
                f"{file}:{current.name}", workload=current.is_workload or None
            )
        value = self._project("project", "entry-points", _GROUP).get(name)
        point = (
            EntryPoint(name, value, _GROUP) if value else registry.entry_points_in(_GROUP).get(name)
        )
        if point is None:
            return current  # A stored run names one that has gone, which its cells report.
        package = package_of(point.value)
        if not any(
            Path(folder, package + end).exists() for folder in self.folders for end in ("", ".py")
        ):
            raise UsageError(
                f"{self.label} of {self.repository} holds none of {name}'s code, so there would "
                "be nothing to compare. Name your own with --impl, such as train.py:fit."
            )
        with _importing_from(Lender(package, list(self.folders))):
            try:
                return point.load()
            except Exception as error:
                raise UsageError(f"{name} cannot be loaded at {self.label}: {error!r}") from error

    def _project(self, *keys: str) -> Any:
        """Return the value under these keys in its pyproject.toml, or {} if there is none."""
        file = self.root / "pyproject.toml"
        try:
            found = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.exists() else {}
        except ValueError as error:
            raise UsageError(f"pyproject.toml at {self.label} cannot be read: {error}") from None
        for key in keys:
            found = found.get(key, {})
        return found


@contextmanager
def _importing_from(lender: Lender) -> Iterator[None]:
    """Import the lender's modules afresh within the block, and then restore the earlier ones."""

    def take_out() -> dict[str, Any]:
        lent = [name for name in sys.modules if lender.replaces(name)]
        return {name: sys.modules.pop(name) for name in lent}

    package = vars(sys.modules["samefit"])
    ours, attributes = take_out(), dict(package)
    sys.meta_path.insert(0, lender)
    try:
        yield
    finally:
        sys.meta_path.remove(lender)
        take_out()
        sys.modules.update(ours)
        package.update(attributes)


def _git(*arguments: str, **variables: str) -> str:
    """Run git with some extra environment variables, and return its output."""
    environment = os.environ | variables
    done = subprocess.run(["git", *arguments], env=environment, capture_output=True, check=True)
    return os.fsdecode(done.stdout).strip()
