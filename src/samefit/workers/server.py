"""The worker's side: load one backend, then prepare and time fits on request."""

import contextlib
import os
import pkgutil
import platform
import re
import shutil
import signal
import sys
import threading
import time
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.errors import CellError
from samefit.workers import wire
from samefit.workers.wire import Message


class Server:
    """Each public method answers the request of that name."""

    _backend: Backend

    def __init__(self) -> None:
        self._fits: dict[int, Fit] = {}

    def start(self, backend: str, packages: list[str], threads: int, cache: str) -> Message:
        began = time.perf_counter()
        self._backend = pkgutil.resolve_name(backend)(threads, Path(cache))
        devices = self._backend.devices()
        seconds = time.perf_counter() - began
        versions = {
            name: getattr(import_module(name), "__version__", None) for name in (*packages, "numpy")
        }
        return {
            "import_seconds": seconds,
            "devices": devices,
            "versions": versions | {"python": platform.python_version()},
            "missing_tools": self._backend.missing_tools(),
        }

    def prepare(self, handle: int, cell: dict[str, Any], **encoded: Any) -> Message:
        problem = wire.decode_problem(encoded)
        _reset_peak_memory()
        began = time.perf_counter()
        self._fits[handle] = self._backend.prepare(problem, Cell(**cell))
        return {"seconds": time.perf_counter() - began}

    def fit(self, handle: int) -> Message:
        fit = self._fits[handle]
        began = time.perf_counter()
        outcome = fit()
        seconds = time.perf_counter() - began
        if not (isinstance(outcome, Outcome) and isinstance(outcome.path, np.ndarray)):
            raise CellError(
                "a fit must return a samefit.contract.Outcome whose path is a NumPy array"
            )
        return {"seconds": seconds, **vars(outcome)}

    def peak_memory(self) -> Message:
        """The most resident memory since the last `prepare`. Only Linux can tell."""
        if sys.platform != "linux":
            return {"bytes": None}
        [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return {"bytes": int(kibibytes) * 1024}

    def release(self, handle: int) -> Message:
        self._fits.pop(handle, None)
        return {}


def _reset_peak_memory() -> None:
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def _die_with_parent(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # With any compiler that is still running.


def main(parent: int, scratch: str) -> None:
    # Keep the pipes private, so that a framework may print or read as it likes.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A forked child that held the pipe open would make a crash look like a hang.
    os.register_at_fork(after_in_child=replies.close)
    watchdog = threading.Thread(target=_die_with_parent, args=(parent, scratch), daemon=True)
    watchdog.start()
    server = Server()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = wire.receive(requests)
            try:
                wire.send(replies, getattr(server, request.pop("request"))(**request))
            except CellError as error:
                wire.send(replies, {"error": str(error), "unforeseen": False})
            except Exception as error:
                wire.send(replies, {"error": _describe(error), "unforeseen": True})
    watchdog.join()


def _describe(error: Exception) -> str:
    """The error, and where it entered and left the code that is not this module's."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    places = dict.fromkeys(f"  at {f.filename}:{f.lineno}" for f in [*frames[:2], *frames[-1:]])
    return "\n".join([f"{type(error).__name__}: {error}", *places])


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
