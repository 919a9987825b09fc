"""Hold one job's resources: its worker processes, GPU monitors, oracles and temporary folders."""

import contextlib
import threading
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from threadpoolctl import threadpool_limits

from samefit.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from samefit.engine.gpu_monitor import GpuMonitor
from samefit.engine.gpus import find_gpu
from samefit.engine.machine import at_work, usable_cores
from samefit.engine.pool import WorkerPool
from samefit.engine.process import Scratch
from samefit.engine.task import Task
from samefit.oracles.protocol import Oracle
from samefit.quantities import Number, whole_number

_MAX_THREADS = 1024
_MAX_TIMEOUT_SECONDS = 7 * 24 * 3600
_MIN_WEIGHTS_FOR_THREADS = 10_000
_MAX_KEPT_BYTES = 2**28


class Session(ExitStack):
    """What a job's cells share. Use it in a `with` block: leaving that ends every worker.

    Args:
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one import, load or fit.

    Attributes:
        dropped_flags: For each cell that crashed under samefit's tuning flags, that crash.
    """

    def __init__(
        self, *, threads: Number | None = None, timeout: Number = DEFAULT_TIMEOUT_SECONDS
    ) -> None:
        super().__init__()
        threads = usable_cores() if threads is None else threads
        self.threads = whole_number("threads", threads, 1, _MAX_THREADS)
        self.timeout = whole_number("timeout", timeout, 1, _MAX_TIMEOUT_SECONDS)
        self.pool = WorkerPool(threads=self.threads, timeout=self.timeout)
        self.dropped_flags: dict[Cell, str] = {}
        self._oracles: dict[Hashable, Oracle] = {}
        self._solving = threading.Lock()
        self._monitors: dict[str, GpuMonitor] = {}

    def __enter__(self) -> Self:
        self.enter_context(at_work())
        # Idle BLAS threads spin for a while, which would disturb the next timed fit.
        self.enter_context(threadpool_limits(1))
        self.enter_context(self.pool)
        return self

    def oracle(self, task: Task) -> Oracle:
        """Return the solved oracle of a task, which it shares with others of the same workload.

        Raises NotApplicableError if the workload has no right answer, and CellError if that cannot
        be found.
        """
        cell, source = task.cell, task.source
        assert source is not None
        variant = source.oracle_variant(cell, task.implementation)
        key = cell.study, cell.method, cell.rows, cell.seed, variant
        with self._solving:
            if key not in self._oracles:
                # A workload can take gigabytes, so earlier ones are kept only while they are small.
                if sum(each.workload.nbytes for each in self._oracles.values()) > _MAX_KEPT_BYTES:
                    self._oracles.clear()
                oracle = source.oracle(cell, task.implementation)
                is_large = oracle.workload.size >= _MIN_WEIGHTS_FOR_THREADS
                with threadpool_limits(self.threads) if is_large else contextlib.nullcontext():
                    oracle.solve()
                self._oracles[key] = oracle
            return self._oracles[key]

    def monitor(self, cell: Cell) -> GpuMonitor | None:
        """Return the monitor of a cell's GPU, if it has one. Raises CellError if it is missing."""
        device = cell.device
        if cell.setup.on_gpu and device not in self._monitors:
            self._monitors[device] = GpuMonitor(
                find_gpu(device), lambda: [worker.pid for worker in self.pool.living_on(device)]
            )
        return self._monitors.get(device)

    def clear(self, device: str) -> None:
        """End the workers on a device, and with them the memory that their frameworks keep."""
        for worker in self.pool.living_on(device):
            worker.close()

    def temporary_folder(self) -> Path:
        """Return a new folder that lasts as long as the session."""
        return self.enter_context(contextlib.closing(Scratch())).path
