"""Each kind of trial in `samefit.compare`. A trial gives its verdict, seconds and ratio."""

import time
from collections.abc import Iterator
from pathlib import Path

import samefit

WORKLOAD = Path(__file__).with_name("workload.py")
Trial = tuple[str, float, float | None]

_TRIALS_PER_BASELINE = 5


def live(function: str, threshold: str, count: int, scratch: Path) -> Iterator[Trial]:
    for _ in range(count):
        yield _compare(f"{WORKLOAD}:fit", f"{WORKLOAD}:{function}", threshold)


def stored(function: str, threshold: str, count: int, scratch: Path) -> Iterator[Trial]:
    """All the baselines are stored first, each alone, so that no history narrows an interval."""
    baselines = [
        samefit.run(impl=f"{WORKLOAD}:fit", out=scratch / str(number)).path
        for number in range(-(-count // _TRIALS_PER_BASELINE))
    ]
    for number in range(count):
        yield _compare(baselines[number % len(baselines)], f"{WORKLOAD}:{function}", threshold)


def _compare(base: str | Path, new: str, threshold: str) -> Trial:
    began = time.perf_counter()
    [cell] = samefit.compare(base, new, threshold=threshold, device="cpu", out=None).cells
    if cell.answer != "same":
        raise SystemExit(f"the workload is broken: {cell.reason}")
    return cell.speed, time.perf_counter() - began, cell.ratio
