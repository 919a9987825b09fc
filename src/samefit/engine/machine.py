"""Describe this machine, and find out what else is running on it."""

import contextlib
import fcntl
import os
import platform
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from samefit.engine.gpus import driver_versions, installed_gpus
from samefit.errors import CellError
from samefit.records.run import Machine

_SECONDS_TO_WATCH = 0.15


def usable_cores() -> int:
    """Return how many cores this process may run on."""
    return len(os.sched_getaffinity(0))


def spare_cores() -> set[int]:
    """Return the usable cores that other programs leave idle, after watching for a moment.

    The result is empty if they keep all of the cores busy, or none.
    """
    before = _ticks()
    time.sleep(_SECONDS_TO_WATCH)
    usable = os.sched_getaffinity(0)
    busy = {
        core
        for core, (working, idle) in _ticks().items()
        if core in before and working - before[core][0] > idle - before[core][1]
    }
    return usable - busy if usable & busy else set()


def _ticks() -> dict[int, tuple[int, int]]:
    """Return, for each core, the clock ticks that it has spent working and idle."""
    lines = re.findall(r"^cpu(\d+) (.*)", Path("/proc/stat").read_text(), re.MULTILINE)
    times = {int(core): list(map(int, line.split())) for core, line in lines}
    return {core: (sum(spent[:3]), sum(spent[3:5])) for core, spent in times.items()}


def describe_machine() -> Machine:
    """Return this machine's hardware and system, as a run records them."""
    try:
        gpus, driver = tuple(gpu.model for gpu in installed_gpus()), driver_versions()[0]
    except CellError:
        gpus, driver = (), None
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())  # ARM has none.
    return Machine(
        name=platform.node(),
        system=platform.platform(),
        architecture=platform.machine(),
        cpu=model[1] if model else platform.processor(),
        cores=usable_cores(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        gpus=gpus,
        gpu_driver=driver,
    )


# The descriptor of the lock file, while it is open. The system frees a process's locks however it
# ends, but also when it closes any descriptor of the file, so the file is opened only once.
_held: list[int] = []


@contextlib.contextmanager
def at_work() -> Iterator[None]:
    """Show this user's other samefit processes that this one is busy, by sharing a lock."""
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


def others_at_work() -> bool:
    """Return whether another samefit process is busy too. Call it inside `at_work`."""
    if not _held:
        return False
    try:
        fcntl.lockf(_held[0], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return True
    fcntl.lockf(_held[0], fcntl.LOCK_SH)
    return False
