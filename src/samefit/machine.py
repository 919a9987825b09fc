"""The hardware and system that a run was measured on."""

import os
import platform
import re
import time
from pathlib import Path
from typing import Any

from samefit.errors import CellError
from samefit.gpu.cards import driver_versions, installed_cards

_SECONDS_TO_WATCH = 0.15


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def spare_cores() -> set[int]:
    """The usable cores that other programs leave idle, if they keep some busy but not all."""
    if not Path("/proc/stat").exists():
        return set()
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
    """For each core, the time that it has spent working and idle."""
    lines = re.findall(r"^cpu(\d+) (.*)", Path("/proc/stat").read_text(), re.MULTILINE)
    times = {int(core): list(map(int, line.split())) for core, line in lines}
    return {core: (sum(spent[:3]), sum(spent[3:5])) for core, spent in times.items()}


def describe_machine() -> dict[str, Any]:
    return {
        "name": platform.node(),
        "system": platform.platform(),
        "architecture": platform.machine(),
        "cpu": _cpu_model(),
        "cores": usable_cores(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        **_gpus(),
    }


def _gpus() -> dict[str, Any]:
    try:
        models = [card.model for card in installed_cards()]
        return {"gpus": models, "gpu_driver": driver_versions()[0]}
    except CellError:
        return {"gpus": [], "gpu_driver": None}


def _cpu_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    return named[1] if named else platform.processor()
