"""What can go wrong, and the exit status that reports it."""

import difflib
from collections.abc import Collection
from enum import IntEnum


class ExitStatus(IntEnum):
    OK = 0
    WRONG_ANSWER = 1
    BAD_USAGE = 2
    NO_VERDICT = 3
    INTERRUPTED = 130


class UsageError(ValueError):
    """The request itself is wrong. The message names the bad value and the valid ones."""


class InstallError(RuntimeError):
    """An environment could not be built. The message has the installer's own words."""


class UnsatisfiableError(InstallError, UsageError):
    """No releases meet the requirements."""


class CellError(RuntimeError):
    """One cell has no verdict: a crash, a time-out, a missing device or compiler."""


class OutOfMemoryError(CellError):
    """A worker could not allocate what a cell needs."""


class NotApplicableError(Exception):
    """One cell is skipped, for the reason given."""


def require_known(kind: str, name: str, valid: Collection[str]) -> None:
    if name not in valid:
        close = difflib.get_close_matches(name.lower(), valid, n=1)
        guess = f" Did you mean {close[0]!r}?" if close else ""
        raise UsageError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(valid)}.")
