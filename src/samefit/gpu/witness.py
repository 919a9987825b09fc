"""Watch one card while a worker is timed on it."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from samefit.errors import CellError
from samefit.evidence import GpuEvidence, Process
from samefit.gpu.cards import Card, Reading, driver_versions
from samefit.units import format_bytes

_SECONDS_BETWEEN_READINGS = 0.1


class Witness:
    """Made before any worker starts on the card. `our_pids` gives those that are on it now."""

    def __init__(self, card: Card, our_pids: Callable[[], Collection[int]]) -> None:
        self.card = card
        self._our_pids = our_pids
        self._earlier_pids = {process.pid for process in card.processes() or ()}

    @contextmanager
    def watching(self) -> Iterator[list[Reading]]:
        """Yields the readings so far."""
        readings, finished = [self.card.read()], threading.Event()

        def watch() -> None:
            while not finished.wait(_SECONDS_BETWEEN_READINGS):
                readings.append(self.card.read())

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            yield readings
        finally:
            finished.set()
            watcher.join()
        readings.append(self.card.read())

    def testify(
        self, readings: list[Reading], pid: int, *, light: bool, **from_framework: Any
    ) -> GpuEvidence:
        """Raises CellError if the worker with this `pid` cannot have computed on the card.

        An honest fit that is `light` may use less of the card than the 1% that NVML can show.
        """
        processes = readings[-1].processes or []
        if is_idle(readings) and not (light and from_framework["peak_memory_bytes"]):
            raise CellError(f"it claims the GPU, but {self.card.model} was idle while it fitted")
        if self._knows_our_pids(processes) and pid not in {process.pid for process in processes}:
            raise CellError(f"it claims the GPU, but has no process on {self.card.model}")
        loads = _known(reading.utilisation for reading in readings)
        throttles = _known(reading.throttle_reasons for reading in readings)
        listings = _known(reading.processes for reading in readings)
        others = {other.pid: other for listed in listings for other in self._others(listed)}
        return GpuEvidence(
            self.card.model,
            self.card.uuid,
            *driver_versions(),
            sm_clock_mhz=_span(reading.sm_clock_mhz for reading in readings),
            memory_clock_mhz=_span(reading.memory_clock_mhz for reading in readings),
            utilisation=max(loads, default=None),
            throttle_reasons=tuple(sorted(set().union(*throttles))) if throttles else None,
            # The worker itself must be on the card, so an empty list is a container's blindness.
            other_processes=tuple(others.values()) if any(listings) else None,
            **from_framework,
        )

    def describe_memory(self) -> str:
        total = self.card.memory_bytes()
        held = sum(other.memory_bytes or 0 for other in self._others(self.card.processes() or []))
        size = f" with {format_bytes(total)}" if total else ""
        sharing = f", of which other processes hold {format_bytes(held)}" if held else ""
        return self.card.model + size + sharing

    def _others(self, processes: list[Process]) -> list[Process]:
        ours = self._our_pids()
        if self._knows_our_pids(processes):
            return [process for process in processes if process.pid not in ours]
        # In a container NVML gives the host's pids. Ours came after the witness, one to a worker.
        arrivals = sorted({process.pid for process in processes} - self._earlier_pids)
        return [process for process in processes if process.pid not in arrivals[: len(ours)]]

    def _knows_our_pids(self, processes: list[Process]) -> bool:
        return any(process.pid in self._our_pids() for process in processes)


def is_idle(readings: list[Reading]) -> bool:
    return all(reading.utilisation == 0 for reading in readings)


def _known(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _span(values: Iterable[int | None]) -> tuple[int, int] | None:
    known = _known(values)
    return (min(known), max(known)) if known else None
