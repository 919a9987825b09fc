"""Find out facts about this worker process, without taking a framework's word for them."""

import contextlib
import ctypes
import math
import os
import platform
import re
import sys
import threading
from importlib import import_module
from pathlib import Path

import numpy as np

from samefit.contract import Backend, Kernels
from samefit.quantities import format_cuda_version

# Large enough that a library would hand the product to tensor cores, if it were allowed to.
_PRODUCT_SIZE = 512
_FRACTION_BITS = {23: "full", 10: "tf32", 7: "bfloat16"}
# Profilers stop recording when their buffers are full, PyTorch's a little beyond this.
_MOST_KERNELS = 400_000
_FRAMEWORKS = "jax", "jaxlib", "flax", "optax", "keras", "tensorflow", "torch", "statsmodels"


def frameworks_imported() -> list[str]:
    """Return the names of the known frameworks that this process has imported."""
    return [name for name in _FRAMEWORKS if name in sys.modules]


def versions(packages: list[str]) -> dict[str, str | None]:
    """Return the versions of some packages, and of NumPy and Python.

    A user's function declares no packages, so it gets the frameworks that it has imported.
    """
    names = packages or frameworks_imported()
    found = {name: getattr(import_module(name), "__version__", None) for name in (*names, "numpy")}
    return found | {"python": platform.python_version()}


def matmul_precision(backend: Backend) -> str | None:
    """Return the precision of the backend's matrix products, or None if it cannot show one.

    Flags can be overridden from outside, so this multiplies by the identity matrix and counts the
    fraction bits that survive.
    """
    bits = np.arange(_PRODUCT_SIZE) % 23 + 1
    left = np.tile(1 + 2.0**-bits, (_PRODUCT_SIZE, 1)).astype(np.float32)
    product = backend.matrix_product(left, np.eye(_PRODUCT_SIZE, dtype=np.float32))
    if product is None:
        return None
    kept = int(bits[(np.asarray(product) != left).any(axis=0)].min(initial=24)) - 1
    return _FRACTION_BITS.get(kept, f"{kept}-bit")


def cuda_version() -> str | None:
    """Return the version of the CUDA runtime library that is loaded, if there is one.

    That may differ from the version that the framework was built for.
    """
    loaded = re.search(r"/.*/libcudart[-.].*", _about_self("maps"))
    version = ctypes.c_int()
    if not loaded or ctypes.CDLL(loaded[0]).cudaRuntimeGetVersion(ctypes.byref(version)):
        return None
    return format_cuda_version(version.value)


def has_cuda_driver() -> bool:
    """Return whether this process has loaded NVIDIA's driver, as any use of a GPU must."""
    return "/libcuda.so" in _about_self("maps")


def summarise(kernels: Kernels) -> dict[str, float | None]:
    """Count a fit's kernels and measure their time, as the fields of a record's `Profile`."""
    if len(kernels) >= _MOST_KERNELS:
        return {"kernel_launches": None, "device_seconds": None}
    return {"kernel_launches": len(kernels), "device_seconds": busy_seconds(kernels)}


def busy_seconds(kernels: Kernels) -> float:
    """Return how long at least one kernel was running. Those on several streams can overlap."""
    busy, reached = 0.0, -math.inf
    for start, duration in sorted(kernels):
        if start >= reached:
            busy += duration
        else:
            busy += max(0, duration - (reached - start))
        reached = max(reached, start + duration)
    return busy / 1e9


def peak_memory() -> int | None:
    """Return the peak resident memory since `reset_peak_memory`, in bytes."""
    found = re.search(r"VmHWM:\s*(\d+)", _about_self("status"))
    return int(found[1]) * 1024 if found else None


def reset_peak_memory() -> None:
    """Reset the kernel's record of this process's peak resident memory, if that is allowed."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (("counts", ctypes.c_size_t * 10),)


def allocated_memory() -> int:
    """Return the bytes that are allocated now. Resident memory would not show each `free`."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if mallinfo is None:
        return 0
    mallinfo.restype = _MallocInfo
    _, _, _, _, in_own_mappings, _, _, in_arenas, _, _ = mallinfo().counts
    return in_own_mappings + in_arenas


def available_memory() -> int:
    """Return the bytes that can still be allocated, on the host and within a container's limit."""
    found = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
    available = int(found[0]) * 1024
    with contextlib.suppress(OSError, ValueError):  # There is no limit.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        used = re.findall(r"^anon (\d+)", Path("/sys/fs/cgroup/memory.stat").read_text(), re.M)
        available = min(available, limit - int(used[0]))
    return available


def move_to(place: int) -> None:
    """Move this thread to usable core number `place`, wrapping round, without pinning it there.

    A pool's thread that is still spinning on that core is moved off it. The system would take
    longer than a short fit to part the two, and until then they would take turns.
    """
    usable = sorted(os.sched_getaffinity(0))
    core, own = usable[place % len(usable)], threading.get_native_id()
    moves = {own: [core]}
    for thread in Path("/proc/self/task").iterdir() if len(usable) > 1 else ():
        with contextlib.suppress(OSError):  # It has just ended.
            if (thread / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R"):
                moves.setdefault(int(thread.name), [each for each in usable if each != core])
    for thread_id, cores in reversed(moves.items()):
        with contextlib.suppress(OSError):
            allowed = os.sched_getaffinity(thread_id)
            os.sched_setaffinity(thread_id, cores)
            os.sched_setaffinity(thread_id, allowed)


def _about_self(name: str) -> str:
    return Path("/proc/self", name).read_text(errors="replace")
