"""The hardware and system that a run was measured on."""

import os
import platform
import re
from pathlib import Path
from typing import Any

import pynvml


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
        pynvml.nvmlInit()
        cards = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        names = [pynvml.nvmlDeviceGetName(card) for card in cards]
        return {"gpus": names, "gpu_driver": pynvml.nvmlSystemGetDriverVersion()}
    except pynvml.NVMLError:
        return {"gpus": [], "gpu_driver": None}


def _cpu_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    named = cpu_info.exists() and re.search(r"model name\s*: (.+)", cpu_info.read_text())
    return named[1] if named else platform.processor()
