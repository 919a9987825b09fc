"""Keep one worker for each launch, and replace it if it dies."""

import contextlib
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np

from samefit.cell import kind_of
from samefit.engine import settings
from samefit.engine.launch import Launch
from samefit.engine.process import Worker
from samefit.errors import CellError
from samefit.records.run import WorkerFacts


class WorkerPool:
    """A session's workers, each started on first use. Leaving its `with` block ends them all.

    Args:
        threads: For each framework. It is also how many workers may start at once.
        timeout: Seconds for any one request.
    """

    def __init__(self, *, threads: int, timeout: float) -> None:
        self.threads = threads
        self._timeout = timeout
        self._closed = False
        self._workers: dict[Launch, Worker] = {}
        self._starts: dict[Launch, WorkerFacts | CellError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed = True
        for worker in list(self._workers.values()):
            worker.close()

    def facts(self, launch: Launch) -> WorkerFacts:
        """Return what a launch's worker reported when it started, starting it if needed.

        Raises CellError if the worker could not start. Such a launch is not tried again.
        """
        if launch not in self._starts:
            self._starts[launch] = self._start(launch)
        facts = self._starts[launch]
        if isinstance(facts, CellError):
            raise facts
        return facts

    def worker(self, launch: Launch) -> Worker:
        """Return a running worker that may be timed, starting a new one if needed."""
        self.facts(launch)
        if not self._workers[launch].alive or self._workers[launch].was_profiled_on_gpu:
            self._workers[launch].close()
            del self._starts[launch]
            self.facts(launch)
        return self._workers[launch]

    def living_on(self, device: str) -> list[Worker]:
        """Return the running workers on a device."""
        workers = list(self._workers.items())
        return [worker for launch, worker in workers if launch.device == device and worker.alive]

    def start_all(self, launches: Iterable[Launch]) -> None:
        """Start several workers in parallel, so that their imports overlap.

        No more than `threads` start at once, so that their import times still mean something.
        """

        def start(launch: Launch) -> None:
            with contextlib.suppress(CellError):  # Each cell reports it.
                self.facts(launch)

        with ThreadPoolExecutor(self.threads) as starters:
            try:
                list(starters.map(start, dict.fromkeys(launches)))
            except BaseException:
                starters.shutdown(wait=False, cancel_futures=True)
                for worker in list(self._workers.values()):
                    worker.kill()
                raise

    def _start(self, launch: Launch) -> WorkerFacts | CellError:
        """Start a worker, and return what it reports, or the error that stopped it."""
        if self._closed:  # An interrupt closed the pool while another thread was preparing a cell.
            return CellError("interrupted")
        device = kind_of(launch.device)
        function: dict[str, Any] = {}
        if launch.pickled:
            function["pickled"] = np.frombuffer(launch.pickled, np.uint8)
        try:
            self._workers[launch] = worker = Worker(launch, timeout=self._timeout)
        except OSError as error:
            return CellError(f"could not start {launch.python}: {error.strerror}")
        try:
            found = worker.ask(
                "start",
                backend=launch.backend,
                packages=launch.packages,
                threads=self.threads,
                cache=str(settings.cache_directory()),
                device=device,
                precision=launch.precision,
                deterministic=launch.deterministic,
                **function,
            )
        except CellError as error:
            worker.close()
            if launch.python == sys.executable:
                return type(error)(f"could not start: {error}")
            needs = ", ".join(dict.fromkeys(["Python 3.11 or later", "numpy", *launch.packages]))
            return type(error)(f"could not start in {launch.python}, which needs {needs}: {error}")
        if device not in found["devices"]:
            worker.close()
        return WorkerFacts(**found, switches=dict(launch.switches))
