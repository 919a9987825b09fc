"""Find the GPUs that this process may use, and read their state."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pynvml

from samefit.errors import CellError
from samefit.quantities import format_cuda_version
from samefit.records.evidence import Process

# Idleness and clocks that were locked on purpose are NVML's reasons too, but disturb nothing.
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
    """A field is None if the GPU does not report it, as MIG slices and virtual GPUs may not."""

    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    utilisation: int | None
    throttle_reasons: list[str] | None
    processes: list[Process] | None


@dataclass(frozen=True)
class GpuDevice:
    uuid: str
    model: str
    handle: Any

    def read(self) -> Reading:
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
        return _ask(pynvml.nvmlDeviceGetCudaComputeCapability, self.handle)

    def memory_bytes(self) -> int | None:
        memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, self.handle)
        return None if memory is None else memory.total


def installed_gpus() -> list[GpuDevice]:
    """In nvidia-smi's order. Raises CellError, with the cause, if there is none."""
    try:
        pynvml.nvmlInit()
        # The count includes GPUs that this user may not open.
        indices = range(pynvml.nvmlDeviceGetCount())
        handles = (_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in indices)
        cards = [_card(handle) for handle in handles if handle]
    except pynvml.NVMLError as error:
        absent = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        cause = "no NVIDIA driver is installed" if absent else "the NVIDIA driver does not answer"
        raise CellError(f"GPU not found: {cause} ({error})") from None
    if not cards:
        raise CellError("GPU not found: the NVIDIA driver sees no GPU that may be used")
    return cards


def find_gpu(device: str) -> GpuDevice:
    """`gpu:N` counts among the GPUs that CUDA_VISIBLE_DEVICES allows, so a scheduler is obeyed."""
    cards = installed_gpus()
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is not None:
        cards = _among(cards, allowed)
        if not cards:
            raise CellError(f"GPU not found: CUDA_VISIBLE_DEVICES={allowed!r} hides every GPU")
    number = int(device.partition(":")[2] or 0)
    if number >= len(cards):
        listed = ", ".join(f"gpu:{index} ({card.model})" for index, card in enumerate(cards))
        raise CellError(f"{device} not found: the GPUs that may be used are {listed}")
    return cards[number]


def why_no_gpu() -> str | None:
    try:
        find_gpu("gpu")
    except CellError as error:
        return str(error)
    return None


def driver_versions() -> tuple[str | None, str | None]:
    """The driver's own, and the newest CUDA that it runs."""
    cuda = _ask(pynvml.nvmlSystemGetCudaDriverVersion)
    return _ask(pynvml.nvmlSystemGetDriverVersion), cuda and format_cuda_version(cuda)


def _among(cards: list[GpuDevice], allowed: str) -> list[GpuDevice]:
    """As in CUDA, an entry is a number or a UUID's beginning, and a bad one ends the list."""
    chosen = []
    for entry in map(str.strip, allowed.split(",")):
        matches = [
            card
            for index, card in enumerate(cards)
            if entry == str(index) or (entry and card.uuid.startswith(entry))
        ]
        if entry.startswith("MIG-") and (handle := _ask(pynvml.nvmlDeviceGetHandleByUUID, entry)):
            matches = [_card(handle)]
        if len(matches) != 1:
            break
        chosen += matches
    return chosen


def _card(handle: Any) -> GpuDevice:
    return GpuDevice(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle), handle)


def _ask(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None
