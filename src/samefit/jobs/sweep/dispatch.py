"""Hand chunks of seeds to lanes, on this machine or on a Ray cluster.

A lane is a process that fits and checks one chunk at a time, on one core. Each node of a cluster
needs samefit and its frameworks installed.
"""

import contextlib
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from samefit.cell import kind_of
from samefit.engine.process import Worker
from samefit.errors import CellError, InstallError
from samefit.jobs.sweep.lane import Lane
from samefit.jobs.sweep.trial import SeedResult
from samefit.worker.wire import Message

Chunk = dict[str, Any]  # The arguments of `Lane.fit_chunk`.

# A lane's environment variables. Without the malloc settings, glibc would hand each seed's arrays
# back to the system, and then fault in new pages for the next.
LANE_SWITCHES = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_NO_LIMIT_SECONDS = 30 * 24 * 3600  # Each fit within a chunk has a limit of its own.


class _LaneLaunch:
    """Tells a `Worker` how to start a lane's process."""

    @property
    def switches(self) -> tuple[tuple[str, str], ...]:
        """The lane's environment variables. PYTHONPATH lets it import an uninstalled samefit."""
        folders = str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")
        return (("PYTHONPATH", os.pathsep.join(filter(None, folders))), *LANE_SWITCHES.items())

    def command(self, scratch: str) -> list[str]:
        """Return the command line that starts a lane, given its scratch folder."""
        return [sys.executable, "-P", "-m", "samefit.jobs.sweep.lane", scratch]


def run_here(chunks: Iterable[Chunk], lanes: int) -> Iterator[tuple[Chunk, Message]]:
    """Fit chunks in up to `lanes` local processes, yielding each with its reply as it finishes.

    If a lane dies, the seeds of its chunk end in error and a new lane takes its place.
    """
    waiting, idle = iter(chunks), list[Worker]()
    busy: dict[Future[Message], tuple[Chunk, Worker]] = {}
    with ThreadPoolExecutor(lanes) as threads:
        try:
            while True:
                while len(busy) < lanes and (chunk := next(waiting, None)):
                    lane = idle.pop() if idle else Worker(_LaneLaunch(), timeout=_NO_LIMIT_SECONDS)
                    busy[threads.submit(lane.ask, "fit_chunk", **chunk)] = chunk, lane
                if not busy:
                    return
                for done in wait(busy, return_when=FIRST_COMPLETED).done:
                    chunk, lane = busy.pop(done)
                    try:
                        reply = done.result()
                        idle.append(lane)
                    except CellError as error:
                        lane.close()
                        reply = lost(chunk, str(error))
                    yield chunk, reply
        finally:
            for _, lane in busy.values():
                lane.kill()
            wait(busy)
            for lane in [*idle, *(lane for _, lane in busy.values())]:
                lane.close()


def lost(chunk: Chunk, reason: str) -> Message:
    """Return the reply for a chunk that could not be fitted: an error for each of its seeds."""
    return {"results": [asdict(SeedResult(seed, "error", reason)) for seed in chunk["seeds"]]}


_RETRIES = 5
_CHUNKS_FOR_EACH_CORE = 2


def run_on_ray(chunks: Iterable[Chunk], address: str) -> Iterator[tuple[Chunk, Message]]:
    """Fit chunks on a Ray cluster, yielding each with its reply as it finishes.

    Ray retries a chunk whose node or process dies.

    Raises:
        InstallError: If Ray is not installed.
        CellError: If the cluster cannot be reached.
    """
    try:
        import ray
    except ImportError:
        raise InstallError('--ray needs Ray: pip install "samefit[ray]"') from None
    was_connected = ray.is_initialized()
    if not was_connected:
        try:
            ray.init(address, log_to_driver=False, logging_level="ERROR")
        except (ConnectionError, ValueError) as error:
            raise CellError(f"cannot reach a Ray cluster at {address}: {error}") from None
    # No limit on calls, so that a process keeps its lane, and the code compiled in it.
    task = ray.remote(num_cpus=1, max_retries=_RETRIES, max_calls=0)(_fit_chunk)
    waiting, busy = iter(chunks), dict[Any, Chunk]()
    try:
        while True:
            resources = ray.cluster_resources()
            max_pending = _CHUNKS_FOR_EACH_CORE * max(1, resources.get("CPU", 0))
            while len(busy) < max_pending and (chunk := next(waiting, None)):
                on_gpu = kind_of(chunk["cell"]["device"]) == "gpu"
                if on_gpu and not resources.get("GPU"):
                    yield chunk, lost(chunk, "the Ray cluster has no GPU")
                else:
                    busy[task.options(num_gpus=int(on_gpu)).remote(chunk)] = chunk
            if not busy:
                return
            [done], _ = ray.wait(list(busy))
            chunk = busy.pop(done)
            try:
                reply = ray.get(done)
            except ray.exceptions.RayError as error:
                reply = lost(chunk, str(error))
            yield chunk, reply
    finally:
        if not was_connected:
            ray.shutdown()


def _fit_chunk(chunk: Chunk) -> Message:
    """Fit one chunk. This is the task that runs in Ray's processes."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    machine = f"{platform.node()} (Ray node {node[:8]})"
    if kind_of(chunk["cell"]["device"]) == "cpu":
        return _kept_lane().fit_chunk(**chunk, machine=machine)
    # Ray lends a GPU for one task only. A worker that outlived it would hold another task's GPU.
    with contextlib.closing(Lane()) as lane:
        return lane.fit_chunk(**chunk, machine=machine)


@cache
def _kept_lane() -> Lane:
    """Return this process's lane for CPU chunks, which lives on from one task to the next."""
    return Lane()
