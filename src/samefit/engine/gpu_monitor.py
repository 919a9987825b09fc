"""Watch one GPU through NVML while a worker is timed on it: its clocks, throttling and sharing."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from samefit.engine.gpus import GpuDevice, Reading, driver_versions
from samefit.quantities import format_bytes
from samefit.records.evidence import DISTURBING_LOAD, GpuEvidence, Process

_SECONDS_BETWEEN_READINGS = 0.1
# NVML's utilisation looks back up to a second, so our own work takes that long to leave it.
_SECONDS_TO_FALL_IDLE = 1.5


@dataclass
class Observations:
    """What NVML showed during one cell's samples.

    `other_loads` has the utilisation of all other processes together, in percent, for each
    reading at which NVML could tell their work from ours.
    """

    readings: list[Reading] = field(default_factory=list)
    other_processes: dict[int, Process] = field(default_factory=dict)
    other_loads: list[int] = field(default_factory=list)

    @property
    def pids(self) -> set[int]:
        """Every process that NVML listed, ours included."""
        return {process.pid for reading in self.readings for process in reading.processes or ()}


class GpuMonitor:
    """Watches one GPU, and tells samefit's workers on it from other processes.

    Make it before any worker starts on the GPU, as it notes which processes were there already.

    Args:
        gpu: The GPU to watch.
        our_pids: Returns the process ids of the workers that are now on it.
    """

    def __init__(self, gpu: GpuDevice, our_pids: Callable[[], Collection[int]]) -> None:
        self.gpu = gpu
        self._our_pids = our_pids
        self._all_our_pids: set[int] = set()  # NVML goes on listing a worker for a moment.
        self._earlier_pids = {process.pid for process in gpu.processes() or ()}
        self._shares_our_pids = False  # In a container, NVML gives the host's process ids.

    @contextmanager
    def watching(self) -> Iterator[Observations]:
        """Read the GPU ten times a second until the block ends."""
        seen, began, finished = Observations(), time.time(), threading.Event()

        def watch() -> None:
            while not finished.wait(_SECONDS_BETWEEN_READINGS):
                self._observe(seen, began)

        self._observe(seen, began)
        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield seen
        finally:
            finished.set()
            watcher.join()
        self._observe(seen, began)

    def evidence(self, seen: Observations, **from_framework: Any) -> GpuEvidence:
        """Summarise the observations as a record. Call it while all our workers are idle.

        `from_framework` holds the fields of `GpuEvidence` that do not come from NVML.
        """
        readings = seen.readings
        throttles = _known(reading.throttle_reasons for reading in readings)
        return GpuEvidence(
            self.gpu.model,
            self.gpu.uuid,
            *driver_versions(),
            sm_clock_mhz=_span(reading.sm_clock_mhz for reading in readings),
            memory_clock_mhz=_span(reading.memory_clock_mhz for reading in readings),
            utilisation=max(_known(reading.utilisation for reading in readings), default=None),
            throttle_reasons=tuple(sorted(set().union(*throttles))) if throttles else None,
            # The worker itself should be listed, so an empty list means that NVML cannot see
            # processes, as in some containers.
            other_processes=tuple(seen.other_processes.values()) if seen.pids else None,
            other_utilisation=self._other_utilisation(seen),
            **from_framework,
        )

    def would_have_listed_workers(self) -> bool:
        """Return whether NVML has ever listed one of our workers under its own process id."""
        return self._shares_our_pids

    def describe_memory(self) -> str:
        """Name the GPU, its memory, and how much of that other processes hold."""
        total = self.gpu.memory_bytes()
        held = sum(other.memory_bytes or 0 for other in self._others(self.gpu.processes() or []))
        size = f" with {format_bytes(total)}" if total else ""
        sharing = f", of which other processes hold {format_bytes(held)}" if held else ""
        return self.gpu.model + size + sharing

    def _observe(self, seen: Observations, since: float) -> None:
        """Add one reading to `seen`. `since` is the Unix time at which watching began."""
        reading = self.gpu.read()
        seen.readings.append(reading)
        seen.other_processes |= {
            other.pid: other for other in self._others(reading.processes or [])
        }
        loads = self.gpu.utilisation_by_process(since) if self._shares_our_pids else None
        if loads:  # If even our own work is missing, NVML has not taken a sample yet.
            others = (load for pid, load in loads.items() if pid not in self._all_our_pids)
            seen.other_loads.append(min(100, sum(others)))

    def _other_utilisation(self, seen: Observations) -> int | None:
        """Return how busy other processes kept the GPU. Holding memory alone disturbs nothing."""
        if seen.other_loads:
            return max(seen.other_loads)
        if seen.pids and not seen.other_processes:
            return 0
        # NVML cannot say whose work it saw, but any load while our workers are idle is not ours.
        end = time.monotonic() + _SECONDS_TO_FALL_IDLE
        while True:
            load = self.gpu.read().utilisation
            if load is None or load < DISTURBING_LOAD or time.monotonic() > end:
                return load
            time.sleep(_SECONDS_BETWEEN_READINGS)

    def _others(self, processes: list[Process]) -> list[Process]:
        """Return those of NVML's processes that are not our workers."""
        living = self._our_pids()
        self._all_our_pids.update(living)
        self._shares_our_pids |= any(process.pid in living for process in processes)
        ours: Collection[int] = self._all_our_pids
        if not self._shares_our_pids:
            # The ids do not match, but ours arrived after the monitor was made, one per worker.
            newcomers = sorted({process.pid for process in processes} - self._earlier_pids)
            ours = newcomers[: len(living)]
        return [process for process in processes if process.pid not in ours]


def _known(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _span(values: Iterable[int | None]) -> tuple[int, int] | None:
    """Return the lowest and highest of the values that are not None, if there are any."""
    known = _known(values)
    return (min(known), max(known)) if known else None
