"""Start a worker process, talk to it, and make sure that it never outlives samefit."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from samefit.engine import settings
from samefit.errors import CellError, CrashError, NotApplicableError, OutOfMemoryError
from samefit.worker import wire
from samefit.worker.functions import Function, FunctionBackend
from samefit.worker.server import Server
from samefit.worker.wire import STACK_FILE, Message, describe_places

_LOG_TAIL_LINES = 6
_PIPE_BYTES = 2**20
_SECONDS_TO_EXIT = 5
_SECONDS_TO_SETTLE = 0.25
_ERRORS = {
    "memory": OutOfMemoryError,
    "not applicable": NotApplicableError,
    "unforeseen": CrashError,
}


# A shell script that reads process group ids until its input closes, which happens however samefit
# ends. It then kills the last group named, and removes the folder. A thread in the worker could not
# do this job: a worker that is stuck in C code runs no Python at all.
_GUARD = """
trap '' HUP INT TERM
while read -r line; do group=$line; done
if [ -n "$group" ]; then kill -KILL "-$group"; fi
rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }
"""


class Scratch:
    """A temporary folder that is removed even if samefit is killed."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="samefit-"))
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "samefit-guard", self.path],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def guard_group(self, group: int | None) -> None:
        """Have this process group killed too, if samefit is killed. None cancels that."""
        assert self._guard.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._guard.stdin.write(f"{group or ''}\n".encode())

    def close(self) -> None:
        """Remove the folder, and end the process that guards it."""
        shutil.rmtree(self.path, ignore_errors=True)
        with self._guard:
            self._guard.kill()


class Startable(Protocol):
    """What a `Worker` is started from: its environment variables, and its command."""

    @property
    def switches(self) -> tuple[tuple[str, str], ...]:
        """The environment variables to set, as pairs of name and value."""

    def command(self, scratch: str) -> list[str]:
        """Return the command that starts the worker, given its temporary folder."""


class Worker:
    """A process that answers requests. `timeout` is the seconds that it may take for each."""

    def __init__(self, launch: Startable, *, timeout: float) -> None:
        self.timeout = timeout
        self._timed_out = self._killed = self._is_paused = False
        # NVIDIA's profiling library stays attached, and slows every later kernel launch.
        self.was_profiled_on_gpu = False
        with contextlib.ExitStack() as unless_it_starts:
            # Frameworks leave temporary files behind when they are killed.
            self._scratch = unless_it_starts.enter_context(contextlib.closing(Scratch()))
            scratch = str(self._scratch.path)
            self._log = Path(scratch, "output")
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    launch.command(scratch),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env={**os.environ, **dict(launch.switches), "TMPDIR": scratch},
                    start_new_session=True,
                )
            unless_it_starts.pop_all()
        self.pid = self._process.pid
        self._scratch.guard_group(self.pid)
        assert self._process.stdin is not None
        # A larger pipe saves many waits, but the system may limit its size.
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._process.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def alive(self) -> bool:
        """Whether the process is still running."""
        return not self._killed and self._process.poll() is None

    def ask(self, request: str, *, fits: int = 1, **arguments: Any) -> Message:
        """Send a request and return the reply, allowing a time-out for each of its `fits`.

        Raises CellError if the request fails, or the worker crashes or hangs.
        """
        assert self._process.stdin is not None
        if self._is_paused:
            self._is_paused = False
            self._signal_group(signal.SIGCONT)
        self._seconds_allowed = self.timeout * fits
        deadline = threading.Timer(self._seconds_allowed, self._time_out)
        deadline.start()
        try:
            wire.send(self._process.stdin, {"request": request, **arguments})
            reply = wire.receive(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise self._cause_of_death() from None
        except BaseException:
            self.close()  # Its late reply would be taken for the next request's.
            raise
        finally:
            deadline.cancel()
        if self._timed_out:  # It answered at the last moment, and is about to be killed.
            raise self._cause_of_death()
        if "error" in reply:
            if reply["kind"] in ("unforeseen", "memory"):
                self.close()  # A device error can poison every later call in the process.
            raise _ERRORS.get(reply["kind"], CellError)(reply["error"])
        return reply

    def pause(self) -> None:
        """Stop the worker until its next request.

        Thread pools spin for a while after their work, and would slow another worker's fit.
        """
        self._is_paused = True
        self._signal_group(signal.SIGSTOP)

    def keep_to(self, cores: Collection[int]) -> None:
        """Restrict all the worker's threads to these cores."""
        for thread in Path(f"/proc/{self.pid}/task").glob("*"):
            with contextlib.suppress(OSError):  # It has just ended.
                os.sched_setaffinity(int(thread.name), cores)

    def close(self) -> None:
        """Kill the worker, and remove its pipes and files. It holds nothing worth saving."""
        self.kill()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
        self._scratch.close()

    def kill(self) -> None:
        """Kill the worker and any compiler that it started, without waiting for them."""
        self._signal_group(signal.SIGKILL)
        if not self._killed:
            self._killed = True
            self._scratch.guard_group(None)

    def _signal_group(self, number: int) -> None:
        # Never once it is killed, as the system may have given the group's id to another process.
        if not self._killed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _time_out(self) -> None:
        """Have a worker that is late write its stack to a file, and then kill it."""
        self._timed_out = True
        self._process.send_signal(signal.SIGUSR1)
        time.sleep(_SECONDS_TO_SETTLE)
        self.kill()

    def _cause_of_death(self) -> CellError:
        """Return the error that explains why the worker stopped: a time-out or a crash."""
        # Its pipes close a little before it exits, and killing it then would hide its own status.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_EXIT)
        self.kill()
        status = self._process.wait()
        if self._timed_out:
            stack = self._log.with_name(STACK_FILE)
            dumped = stack.read_text(errors="replace") if stack.exists() else ""
            places = describe_places(reversed(re.findall(r'File "(.*)", line (\d+)', dumped)))
            late = (
                f"timed out after {self._seconds_allowed:g} s; if it is just slow, raise --timeout"
            )
            return CellError("\n".join([late, *places]))
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        kind: type[CellError] = CrashError
        if status == -signal.SIGKILL:
            kind = CellError
            how = f"{how}, as the system does when the host is out of memory"
        log_tail = self._log.read_text(errors="replace").strip().splitlines()[-_LOG_TAIL_LINES:]
        return kind("\n".join([f"the worker crashed ({how})", *log_tail]))


class InProcessWorker:
    """Calls a function in this process, so that its exceptions and breakpoints are the caller's."""

    alive = True

    def __init__(self, function: Function, device: str, *, timeout: float) -> None:
        self.timeout = timeout
        backend = FunctionBackend(1, settings.cache_directory(), function=function, device=device)
        self._server = Server(backend)

    def ask(self, request: str, *, fits: int = 1, **arguments: Any) -> Message:
        """Answer a request as a `Worker` would, but raise TimeoutError if it hangs."""
        with _alarm(self.timeout * fits):
            return getattr(self._server, request)(**arguments)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raise TimeoutError at whichever line is running, if the block takes longer than this.

    It does nothing outside the main thread, as only that receives signals.
    """

    def ring(*_: object) -> None:
        raise TimeoutError(
            f"still running after {seconds:g} s; if it is just slow, raise `timeout`"
        )

    # A timer that is already set belongs to a test runner, whose own time-out is enough.
    if threading.current_thread() is not threading.main_thread() or any(
        signal.getitimer(signal.ITIMER_REAL)
    ):
        yield
        return
    handler = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
