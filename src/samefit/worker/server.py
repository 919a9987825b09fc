"""Serve the harness's requests in a worker: load one backend, then prepare and time fits."""

import contextlib
import faulthandler
import os
import pkgutil
import re
import signal
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.errors import CellError, NotApplicableError, NotProfiledError
from samefit.hypothesis import Array
from samefit.worker import probes, wire
from samefit.worker.functions import LoadedFunction
from samefit.worker.wire import STACK_FILE, Message, describe_places

# How the frameworks, their libraries and Python report that memory has run out.
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|RESOURCE_?EXHAUSTED|out of memory|ALLOC_FAILED|can't allocate memory", re.I
)


class Server:
    """A worker's request handler. Each public method answers the request of that name.

    A `handle` is the number that the harness gave a workload when it had it prepared.
    """

    _backend: Backend

    def __init__(self, backend: Backend | None = None) -> None:
        """Take a ready backend, or else wait for `start` to import one."""
        self._fits: dict[int, Fit] = {}
        if backend:
            self._backend = backend

    def start(
        self, backend: str, packages: list[str], threads: int, cache: str, **setup: Any
    ) -> Message:
        """Import and make the backend, and report its devices, versions and import time."""
        began = time.perf_counter()
        self._backend = pkgutil.resolve_name(backend)(threads, Path(cache), **setup)
        devices = self._backend.devices()
        if self._backend.device == "gpu" and "gpu" in devices:
            # This starts CUDA, which would otherwise be timed as part of the first transfer.
            probes.matmul_precision(self._backend)
        seconds = time.perf_counter() - began
        return {
            "import_seconds": seconds,
            "devices": devices,
            "versions": probes.versions(packages),
            "missing_tools": self._backend.missing_tools(),
        }

    def prepare(self, handle: int, cell: dict[str, Any], **encoded: Any) -> Message:
        """Load a workload under a handle, and report how long that and each transfer took."""
        problem = wire.decode(encoded)
        probes.reset_peak_memory()
        transfers = self._backend.transfers
        transfers.clear()
        began = time.perf_counter()
        self._fits[handle] = self._backend.prepare(problem, Cell(**cell))
        self._wait()
        return {"seconds": time.perf_counter() - began, "transfers": transfers}

    def fit(self, handle: int, place: int | None) -> Message:
        """Time one fit, and report its outcome and how often the framework compiled meanwhile.

        Fits with the same `place` begin on the same core.
        """
        fit = self._fits[handle]
        if place is not None:
            probes.move_to(place)
        compiled = self._backend.compilations()
        began = time.perf_counter()
        outcome = fit()
        self._wait()
        seconds = time.perf_counter() - began
        if not (isinstance(outcome, Outcome) and isinstance(outcome.path, np.ndarray)):
            raise CellError(
                "a fit must return a samefit.contract.Outcome whose path is a NumPy array"
            )
        # The answer is what had arrived when the clock stopped, not what a late copy brings.
        path = outcome.path.copy()
        compiles = None if compiled is None else (self._backend.compilations() or 0) - compiled
        reply = vars(outcome) | {"path": outcome.after_earlier(path), "earlier": None}
        return {"seconds": seconds, "compiles": compiles, **reply}

    def profile(self, handle: int) -> Message:
        """Fit under the framework's profiler, and report the kernels and path, or else why not."""
        outcomes: list[Outcome] = []

        def fit() -> None:
            outcomes.append(self._fits[handle]())
            self._wait()

        try:
            profile = probes.summarise(self._backend.kernels(fit))
        except NotProfiledError as reason:
            return {"why_not": str(reason)}
        last = outcomes[-1]
        return {"profile": profile, "path": last.after_earlier(last.path)}

    def fit_together(self, cell: dict[str, Any], **encoded: Any) -> Message:
        """Load and fit several workloads of one shape, and report the total time and each path."""
        problems = wire.decode_several(encoded)
        self._backend.transfers.clear()
        began = time.perf_counter()
        outcomes = self._backend.fit_together(problems, Cell(**cell))
        seconds = time.perf_counter() - began
        paths = np.array([outcome.after_earlier(outcome.path) for outcome in outcomes])
        return {"seconds": seconds, "paths": paths, "device": outcomes[0].device}

    def call(self, handle: int, method: str, **arguments: Any) -> Message:
        """Call a method of a prepared workload, for an oracle that drives its fits itself."""
        return getattr(self._fits[handle], method)(**arguments)

    def vary(self, handle: int, first_rows: Array, last_rows: Array) -> Message:
        """Change the first and last batches that a user's function gets in later fits."""
        loaded = self._fits[handle]
        assert isinstance(loaded, LoadedFunction)
        loaded.function.vary(first_rows, last_rows)
        return {}

    def prefix(self, handle: int, steps: int) -> Message:
        """Report a user's function's weights after some steps, and the frameworks imported."""
        loaded = self._fits[handle]
        assert isinstance(loaded, LoadedFunction)
        return {"weights": loaded.function.prefix(steps), "imported": probes.frameworks_imported()}

    def mean_loss(self, weights: Array, **encoded: Any) -> Message:
        """Report the framework's own mean loss on a workload, at some packed weights."""
        return {"loss": self._backend.mean_loss(wire.decode(encoded), weights)}

    def inspect(self) -> Message:
        """Report this worker's peak memory, CUDA libraries and precision of matrix products."""
        on_gpu = self._backend.device == "gpu"
        return {
            # The peaks come first, as the trial matrix product takes memory too.
            "peak_memory_bytes": probes.peak_memory(),
            "peak_device_memory_bytes": self._backend.peak_device_memory() if on_gpu else None,
            "cuda_version": probes.cuda_version() if on_gpu else None,
            "has_cuda_driver": probes.has_cuda_driver(),
            "matmul": probes.matmul_precision(self._backend),
        }

    def release(self, handle: int) -> Message:
        """Free a prepared workload."""
        self._fits.pop(handle, None)
        return {}

    def _wait(self) -> None:
        if self._backend.device == "gpu":
            self._backend.wait_for_device()


def main(scratch: str, server: object) -> None:
    """Answer each request with the server's method of that name, until the parent goes."""
    # Keep the pipes private, so that a framework may print or read as it likes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A forked child that held the pipe open would make a crash look like a hang.
    os.register_at_fork(after_in_child=replies.close)
    faulthandler.register(signal.SIGUSR1, Path(scratch, STACK_FILE).open("w"), all_threads=False)  # noqa: SIM115
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = wire.receive(requests)
            try:
                wire.send(replies, getattr(server, request.pop("request"))(**request))
            except CellError as error:
                wire.send(replies, {"error": str(error), "kind": "foreseen"})
            except NotApplicableError as error:
                wire.send(replies, {"error": str(error), "kind": "not applicable"})
            except Exception as error:
                kind = "memory" if _OUT_OF_MEMORY.search(_describe(error)) else "unforeseen"
                wire.send(replies, {"error": _describe(error), "kind": kind})


def _describe(error: Exception) -> str:
    stack = ((frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__))
    return "\n".join([f"{type(error).__name__}: {error}", *describe_places(stack)])
