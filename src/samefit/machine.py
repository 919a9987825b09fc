"""The hardware and system that a run was measured on."""

import os
import platform
import re
from pathlib import Path
from typing import Any

from samefit.errors import CellError
from samefit.gpu.cards import driver_versions, installed_cards


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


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
