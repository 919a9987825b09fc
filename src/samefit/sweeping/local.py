"""Chunks on this machine: a lane for each core that memory allows."""

import os
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict
from pathlib import Path
from typing import Any

from samefit.errors import CellError
from samefit.sweeping.trial import SeedResult
from samefit.workers.wire import Message
from samefit.workers.worker import Worker

Chunk = dict[str, Any]  # The arguments of `Lane.fit_chunk`.

# glibc would hand each seed's arrays back to the system, and then fault in new pages for the next.
LANE_SWITCHES = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
}
_NO_LIMIT_SECONDS = 30 * 24 * 3600  # Each fit within a chunk has a limit of its own.


class _LaneLaunch:
    @property
    def switches(self) -> tuple[tuple[str, str], ...]:
        """A bare source tree is found only through the path."""
        folders = str(Path(__file__).parents[2]), os.environ.get("PYTHONPATH")
        return (("PYTHONPATH", os.pathsep.join(filter(None, folders))), *LANE_SWITCHES.items())

    def command(self, parent: int, scratch: str) -> list[str]:
        return [sys.executable, "-P", "-m", "samefit.sweeping.lane", str(parent), scratch]


def run_here(chunks: Iterable[Chunk], lanes: int) -> Iterator[tuple[Chunk, Message]]:
    """In the order in which they finish. A lane that dies costs one chunk."""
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
    return {"results": [asdict(SeedResult(seed, "error", reason)) for seed in chunk["seeds"]]}
