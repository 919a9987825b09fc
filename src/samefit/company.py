"""Whether another samefit process of this user is at work, and so may disturb a timing."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

WARNING = "another samefit process was at work on this machine"

# The system frees a process's locks however it ends, but also when it closes any copy of the file.
_held: list[int] = []


@contextlib.contextmanager
def at_work() -> Iterator[None]:
    if _held:
        yield
        return
    file = Path(tempfile.gettempdir(), f"samefit-{os.getuid()}.lock")
    _held.append(os.open(file, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600))
    try:
        fcntl.lockf(_held[0], fcntl.LOCK_SH)
        yield
    finally:
        os.close(_held.pop())


def has_company() -> bool:
    """Only while `at_work`."""
    if not _held:
        return False
    try:
        fcntl.lockf(_held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.lockf(_held[0], fcntl.LOCK_SH)
    return False
