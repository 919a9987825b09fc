"""Verify each pretrained workload, and print what that cost. Exits 1 unless all pass in full."""

import argparse
import re
import sys
import threading
import time
from pathlib import Path

from samefit.engine.sampler import Sampler
from samefit.engine.selection import select
from samefit.engine.session import Session

FILE = Path(__file__).with_name("workloads.py")
WORKLOADS = [
    f"{model}_{work}" for model in ("resnet", "gpt2", "bert") for work in ("forward", "fine_tuning")
]


def allocated_by(pid):
    """Return a process's resident bytes, without those of files, which the system can evict."""
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def measure(name, steps):
    """Return a workload's result, the seconds that verifying it added, and the peaks of memory."""
    [task] = select(f"{FILE}:{name}", steps=steps).tasks
    peaks, done = {}, threading.Event()
    with Session() as session:

        def watch():
            while not done.wait(0.1):
                for worker in session.pool.living_on("cpu"):
                    peaks[worker.pid] = max(peaks.get(worker.pid, 0), allocated_by(worker.pid))

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            began = time.monotonic()
            with Sampler(session, task) as sampler:
                waited = time.monotonic() - began
                sampler.sample()
                result = sampler.finish()
        finally:
            done.set()
            watcher.join()
    timing = result.timing
    added = waited - timing.imports - timing.load - timing.first_fit
    return result, added, sum(peaks.values()) / peaks[sampler.worker.pid]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--steps", type=int, default=20)
    options, in_part = parser.parse_args(), False
    for name in options.workloads:
        result, added, memory = measure(name, options.steps)
        remarks = [check.detail for check in result.checks if check.status != "passed"]
        in_part |= bool(remarks)
        print(
            f"{name}: a step takes {result.steady / options.steps:.2f} s; verifying adds "
            f"{added:.0f} s, {added / result.steady:.1f}× the steps; {memory:.1f}× the memory; "
            f"catches {result.checks[0].measured['smallest_fault']:.2g}",
            *remarks,
            flush=True,
        )
    return in_part


if __name__ == "__main__":
    sys.exit(main())
