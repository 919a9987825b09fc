"""Define samefit's exceptions, and the exit statuses of its commands."""

from collections.abc import Collection
from enum import IntEnum


class ExitStatus(IntEnum):
    """The exit status of a command. docs/running.md says when each is given."""

    OK = 0
    WRONG_ANSWER = 1
    BAD_USAGE = 2
    NO_VERDICT = 3
    INTERRUPTED = 130
    TERMINATED = 143


class UsageError(ValueError):
    """The request itself is wrong. The message names the bad value and the valid ones."""


class TableError(UsageError):
    """A user's table cannot be fitted.

    Attributes:
        cause: A short name for the reason.
        names: The columns at fault.
    """

    def __init__(self, message: str, cause: str = "bad table", names: Collection[str] = ()) -> None:
        super().__init__(message)
        self.cause, self.names = cause, list(names)


class InstallError(RuntimeError):
    """An environment could not be built. The message has the installer's own words."""


class UnsatisfiableError(InstallError, UsageError):
    """No releases meet the requirements."""


class CellError(RuntimeError):
    """One cell has no verdict: a crash, a time-out, a missing device or compiler."""


class OutOfMemoryError(CellError):
    """A worker could not allocate what a cell needs."""


class CrashError(CellError):
    """A worker died, or raised an error that samefit did not foresee."""


class NotProfiledError(Exception):
    """A fit could not be profiled, for the reason given. That alone is never a cell's error."""


class NotApplicableError(Exception):
    """One cell is skipped, for the reason given."""


def require_known(kind: str, name: str, valid: Collection[str]) -> None:
    """Raise UsageError unless `name` is in `valid`, suggesting the closest valid name.

    `kind` says in the message what is being named, such as "study".
    """
    if name not in valid:
        import difflib  # Not at the top, as `import samefit` loads this module.

        folded = {choice.casefold(): choice for choice in valid}
        close = difflib.get_close_matches(name.casefold(), folded, n=1)
        guess = f" Did you mean {folded[close[0]]!r}?" if close else ""
        raise UsageError(f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(valid)}.")
