"""One worker for each implementation and set of start-up switches, replaced if it dies."""

import contextlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import platformdirs

from samefit.contract import Implementation
from samefit.errors import CellError
from samefit.workers.worker import Worker

# NPROC is what XLA reads.
_THREAD_SWITCHES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC")

_Key = tuple[str, frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class WorkerFacts:
    """What a worker was started with, and what it found."""

    import_seconds: float
    devices: list[str]
    versions: dict[str, str | None]
    missing_tools: list[str]
    switches: dict[str, str]


def cache_directory() -> str:
    return os.environ.get("SAMEFIT_CACHE_DIR") or platformdirs.user_cache_dir("samefit")


class WorkerPool:
    def __init__(self, *, threads: int, timeout: float) -> None:
        self.threads = threads
        self._timeout = timeout
        self._workers: dict[_Key, Worker] = {}
        self._starts: dict[_Key, WorkerFacts | CellError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers.values():
            worker.close()

    def get(self, implementation: Implementation, mode: str) -> tuple[Worker, WorkerFacts]:
        """A live worker. One that could not start raises CellError, and is not tried again."""
        key = self._key(implementation, mode)
        if isinstance(self._starts.get(key), WorkerFacts) and not self._workers[key].alive:
            self._workers[key].close()
            del self._starts[key]
        if key not in self._starts:
            self._starts[key] = self._start(key, implementation)
        facts = self._starts[key]
        if isinstance(facts, CellError):
            raise facts
        return self._workers[key], facts

    def start_all(self, wanted: Iterable[tuple[Implementation, str]]) -> None:
        """Overlap imports, but only one to a thread, so that their times still mean something."""

        def start(pair: tuple[Implementation, str]) -> None:
            with contextlib.suppress(CellError):  # Each cell reports it.
                self.get(*pair)

        distinct = {self._key(*pair): pair for pair in wanted}
        with ThreadPoolExecutor(self.threads) as starters:
            try:
                list(starters.map(start, distinct.values()))
            except BaseException:
                starters.shutdown(wait=False, cancel_futures=True)
                for worker in list(self._workers.values()):
                    worker.kill()
                raise

    def _key(self, implementation: Implementation, mode: str) -> _Key:
        switches = dict.fromkeys(_THREAD_SWITCHES, str(self.threads))
        switches.update(implementation.switches(mode))
        return implementation.backend, frozenset(switches.items())

    def _start(self, key: _Key, implementation: Implementation) -> WorkerFacts | CellError:
        switches = dict(sorted(key[1]))
        self._workers[key] = worker = Worker(switches, timeout=self._timeout)
        try:
            found = worker.ask(
                "start",
                backend=implementation.backend,
                packages=implementation.packages,
                threads=self.threads,
                cache=cache_directory(),
            )
        except CellError as error:
            worker.close()
            return CellError(f"could not start: {error}")
        return WorkerFacts(**found, switches=switches)
