"""Two cards behind NVML's real Python names. Workers use one through files in a shared folder."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml

from samefit import sampling

UUIDS = ["GPU-aaaa-0000", "GPU-bbbb-1111"]
_BUSY_SECONDS = 0.5


def use_card(*, work):
    """Called in a worker: hold a context on its card, and perhaps keep it busy."""
    card = Path(os.environ["STAND_IN_CARDS"], os.environ["CUDA_VISIBLE_DEVICES"])
    (card / f"{os.getpid()}.pid").touch()
    if work:
        (card / "busy").touch()


class StandInNvml:
    """A test sets its attributes. `strangers` gives other processes' memory, by pid."""

    def __init__(self, folder, monkeypatch):
        self.throttle_mask = pynvml.nvmlClocksEventReasonGpuIdle
        self.strangers = {}
        self.pid_offset = 0  # In a container, NVML gives the host's pids.
        self.unsupported = set()
        self.cards = [folder / uuid for uuid in UUIDS]
        for card in self.cards:
            card.mkdir(parents=True)
        monkeypatch.setenv("STAND_IN_CARDS", str(folder))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        monkeypatch.setattr(sampling, "_WARM_UP_SECONDS", 0)
        monkeypatch.setattr(sampling, "_PATIENCE_SECONDS", 0.3)
        answers = {
            "Init": lambda: None,
            "SystemGetDriverVersion": lambda: "580.1",
            "SystemGetCudaDriverVersion": lambda: 13010,
            "DeviceGetCount": lambda: len(self.cards),
            "DeviceGetHandleByIndex": lambda index: self.cards[index],
            "DeviceGetUUID": lambda card: card.name,
            "DeviceGetName": lambda card: f"Stand-in {card.name[4].upper()}",
            "DeviceGetClockInfo": lambda _, clock: 1500 if clock == pynvml.NVML_CLOCK_SM else 900,
            "DeviceGetMemoryInfo": lambda _: pynvml.c_nvmlMemory_t(total=8 * 2**30),
            "DeviceGetCurrentClocksEventReasons": lambda _: self.throttle_mask,
            "DeviceGetUtilizationRates": self._utilisation,
            "DeviceGetComputeRunningProcesses": self._processes,
            "DeviceGetGraphicsRunningProcesses": lambda _: [],
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, f"nvml{name}", self._unless_unsupported(name, answer))

    def _unless_unsupported(self, name, answer):
        def query(*arguments):
            if name in self.unsupported:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return answer(*arguments)

        return query

    def _utilisation(self, card):
        marker = card / "busy"
        ours = marker.exists() and time.time() - marker.stat().st_mtime < _BUSY_SECONDS
        return pynvml.c_nvmlUtilization_t(gpu=60 if ours or self.strangers else 0)

    def _processes(self, card):
        pids = [int(file.stem) for file in card.glob("*.pid") if Path("/proc", file.stem).exists()]
        held = {pid + self.pid_offset: 2**28 for pid in pids} | self.strangers
        return [SimpleNamespace(pid=pid, usedGpuMemory=size) for pid, size in held.items()]
