"""Find the GPUs that this process may use, and read their state."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

from samefit.errors import CellError
from samefit.quantities import format_cuda_version
from samefit.records.evidence import Process

# NVML's reasons for lowered clocks. It also reports idleness, and clocks that were locked on
# purpose, but those disturb no timing.
_THROTTLES = {
    pynvml.nvmlClocksEventReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksEventReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksEventReasonSyncBoost: "held to another GPU's clock",
    pynvml.nvmlClocksEventReasonSwThermalSlowdown: "heat",
    pynvml.nvmlClocksEventReasonHwThermalSlowdown: "critical heat",
    pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown: "power brake",
}


@dataclass(frozen=True)
class Reading:
    """A GPU's state at one moment. `utilisation` is the whole GPU's, in percent.

    A field is None if the GPU does not report it, as MIG slices and virtual GPUs may not.
    """

    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    utilisation: int | None
    throttle_reasons: list[str] | None
    processes: list[Process] | None


@dataclass(frozen=True)
class GpuDevice:
    """One GPU or MIG slice, with its NVML handle."""

    uuid: str
    model: str
    handle: Any

    def read(self) -> Reading:
        """Return its present clocks, utilisation, throttling and processes."""
        load = _ask(pynvml.nvmlDeviceGetUtilizationRates, self.handle)
        mask = _ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self.handle)
        return Reading(
            _ask(pynvml.nvmlDeviceGetClockInfo, self.handle, pynvml.NVML_CLOCK_SM),
            _ask(pynvml.nvmlDeviceGetClockInfo, self.handle, pynvml.NVML_CLOCK_MEM),
            None if load is None else load.gpu,
            None if mask is None else [name for bit, name in _THROTTLES.items() if mask & bit],
            self.processes(),
        )

    def processes(self) -> list[Process] | None:
        """Return the compute and graphics processes on it, or None if NVML will not say."""
        computing = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self.handle)
        if computing is None:
            return None
        drawing = _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, self.handle) or []
        return [Process(each.pid, each.usedGpuMemory) for each in [*computing, *drawing]]

    def utilisation_by_process(self, since: float) -> dict[int, int]:
        """Return each working pid's highest utilisation since a Unix time, if NVML has any."""
        samples = _ask(pynvml.nvmlDeviceGetProcessUtilization, self.handle, int(since * 1e6)) or []
        return {each.pid: each.smUtil for each in sorted(samples, key=lambda each: each.smUtil)}

    def compute_capability(self) -> tuple[int, int] | None:
        """Return its CUDA compute capability as (major, minor), if NVML reports that."""
        return _ask(pynvml.nvmlDeviceGetCudaComputeCapability, self.handle)

    def memory_bytes(self) -> int | None:
        """Return its total memory, if NVML reports that."""
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return None if memory is None else memory.total


def installed_gpus() -> list[GpuDevice]:
    """Return the GPUs in nvidia-smi's order. Raises CellError, with the cause, if there is none."""
    try:
        pynvml.nvmlInit()
        # The count includes GPUs that this user may not open.
        indices = range(pynvml.nvmlDeviceGetCount())
        handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices)
        gpus = [_gpu_of(handle) for handle in handles if handle]
    except pynvml.NVMLError as error:
        absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        cause = "no NVIDIA driver is installed" if absent else "the NVIDIA driver does not answer"
        raise CellError(f"GPU not found: {cause} ({error})") from None
    if not gpus:
        raise CellError("GPU not found: the NVIDIA driver sees no GPU that may be used")
    return gpus


def find_gpu(device: str) -> GpuDevice:
    """Return the GPU that "gpu" or "gpu:N" names. Raises CellError if there is none.

    N counts among the GPUs that CUDA_VISIBLE_DEVICES allows, so that a scheduler is obeyed.
    """
    gpus = installed_gpus()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is not None:
        gpus = _among(gpus, allowed)
        if not gpus:
            raise CellError(f"GPU not found: CUDA_VISIBLE_DEVICES={allowed!r} hides every GPU")
    number = int(device.partition(":")[2] or 0)
    if number >= len(gpus):
        listed = ", ".join(f"gpu:{index} ({gpu.model})" for index, gpu in enumerate(gpus))
        raise CellError(f"{device} not found: the GPUs that may be used are {listed}")
    return gpus[number]


def why_no_gpu() -> str | None:
    """Return why no GPU can be used, or None if one can."""
    try:
        find_gpu("gpu")
    except CellError as error:
        return str(error)
    return None


def driver_versions() -> tuple[str | None, str | None]:
    """Return the NVIDIA driver's version, and the newest version of CUDA that it runs."""
    cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return _ask(pynvml.nvmlSystemGetDriverVersion), cuda and format_cuda_version(cuda)


def _among(gpus: list[GpuDevice], allowed: str) -> list[GpuDevice]:
    """Return the GPUs that a value of CUDA_VISIBLE_DEVICES selects, in its order.

    As in CUDA, an entry is an index or the beginning of a UUID, and a bad one ends the list.
    """
    chosen = []
    for entry in map(str.strip, allowed.split(",")):
        matches = [
            gpu
            for index, gpu in enumerate(gpus)
            if entry == str(index) or (entry and gpu.uuid.startswith(entry))
        ]
        if entry.startswith("MIG-") and (handle := _ask(pynvml.nvmlDeviceGetHandleByUUID, entry)):
            matches = [_gpu_of(handle)]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def _gpu_of(handle: Any) -> GpuDevice:
    return GpuDevice(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), handle)


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    """Call an NVML function, and return None if it fails."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
