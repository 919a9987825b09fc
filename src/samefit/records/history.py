"""Follow each cell from run to run, and find where its time or its answer changed.

A *series* is one cell on one kind of machine. A *step* is a lasting change in it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from samefit.cell import Cell
from samefit.quantities import format_seconds
from samefit.records.answers import compare_answers
from samefit.records.run import CellResult, Run


class Point(NamedTuple):
    """One cell's result in one run. `number` is the run's place in the whole history, from 1."""

    number: int
    run: Run
    result: CellResult


@dataclass(frozen=True)
class Series:
    """The history of one cell on one kind of machine.

    It has a point for each run in which the cell gave an answer, right or wrong.
    """

    hardware: str
    cell: Cell
    points: list[Point]


def split_into_series(runs: list[Run]) -> list[Series]:
    """Group the results of runs, given oldest first, by hardware and cell."""
    points = defaultdict(list)
    for number, run in enumerate(runs, start=1):
        hardware = run.environment.machine.hardware
        for result in run.cells:
            if result.has_answer:
                points[hardware, result.cell].append(Point(number, run, result))
    return [Series(hardware, cell, found) for (hardware, cell), found in points.items()]


def changes_between(before: Point, after: Point) -> list[str]:
    """List what differs in a cell's environment between two runs, each as "name: old → new"."""
    old, new = _environment_of(before), _environment_of(after)
    return [
        f"{name}: {old.get(name) or 'none'} → {new.get(name) or 'none'}"
        for name in old | new
        # Only a cell that passed records its threads.
        if (old.get(name) or None) != (new.get(name) or None)
        and (name != "threads" or (old[name] and new[name]))
    ]


def is_unchanged(before: Point, after: Point) -> bool:
    """Return whether a cell's environment was the same in two runs, the host's name apart."""
    # Hosted CI runners have a new name every time.
    return all(change.startswith("host:") for change in changes_between(before, after))


def _environment_of(point: Point) -> dict[str, object]:
    """Return everything recorded that could explain a change in a cell's time or answer."""
    environment = point.run.environment
    worker = point.run.worker_of(point.result)
    study = point.run.studies.get(point.result.study)
    return {
        **(worker.versions if worker else {}),
        "samefit": environment.samefit,
        "GPU driver": environment.machine.gpu_driver,
        "system": environment.machine.system,
        "host": environment.machine.name,
        "threads": point.result.threads,
        **(worker.switches if worker else {}),
        "data": study and study.data_hash_at(point.result.rows)[:12],
        "recipe": study and study.recipe,
    }


_SMALLEST_STEP = math.log(1.05)
_JUMP_PENALTY = 2  # How much one more level must improve the fit, in units of noise × log(runs).
_LEAST_NOISE = 0.002
_STANDARD_ERRORS = 4  # A step in time must exceed this many, as well as `_SMALLEST_STEP`.
_ERROR_OF_A_MEDIAN = 1.25  # The standard error of a median, relative to that of a mean.
# Until a series shows its own noise, assume that successive runs differ by this much.
_ASSUMED_JUMPS = (0.05, 0.05)
_RIGHT_AGAIN = "the answer is right again"


@dataclass(frozen=True)
class Step:
    """A lasting change in a series' time or answer.

    Attributes:
        point: The first run at the new level.
        changes: What changed in the cell's environment at that run.
        ratio: The new time over the old, for a step in time.
    """

    series: Series
    point: Point
    kind: Literal["slower", "faster", "answer"]
    description: str
    changes: list[str]
    ratio: float | None = None

    @property
    def is_welcome(self) -> bool:
        """Whether the cell became faster, or its answer became right again."""
        return self.kind == "faster" or self.description == _RIGHT_AGAIN

    @property
    def cause(self) -> str:
        """The changes in environment that came with the step, in words."""
        return "; ".join(self.changes) or "nothing that was recorded"


def find_steps(all_series: list[Series]) -> list[Step]:
    """Return the steps in answer and in time of all the series, oldest first."""
    steps = [
        step
        for series in all_series
        for find in (_steps_in_answer, _steps_in_time)
        for step in find(series)
    ]
    return sorted(steps, key=lambda step: step.point.number)


def level_shifts(
    seconds: Sequence[float], explained: Callable[[int], bool]
) -> Iterator[tuple[int, float, float]]:
    """Yield each lasting shift in time: its first index, and the medians before and after it.

    A level that lasts a single run is ignored as an outlier, unless changes in the environment set
    it apart from the runs on either side.

    Args:
        seconds: The steady time of each run, oldest first.
        explained: Given an index, says whether the environment changed just before that run.
    """
    logs = [math.log(value) for value in seconds]
    # The median jump between normal draws is 0.95 of their standard deviation.
    noise = median([*(abs(b - a) for a, b in pairwise(logs)), *_ASSUMED_JUMPS]) / 0.95
    stops = _ends_of_levels(logs, max(noise, _LEAST_NOISE))
    level: list[float] = []
    for start, stop in pairwise([0, *stops]):
        if stop - start == 1 and not all(
            explained(i) for i in (start, stop) if 0 < i < len(seconds)
        ):
            continue
        if level:
            before, after = median(level), median(seconds[start:stop])
            error = _ERROR_OF_A_MEDIAN * noise * math.sqrt(1 / len(level) + 1 / (stop - start))
            if abs(math.log(after / before)) > max(_SMALLEST_STEP, _STANDARD_ERRORS * error):
                yield start, before, after
                level = []
        level += seconds[start:stop]


def _ends_of_levels(logs: list[float], noise: float) -> list[int]:
    """Split a series into constant levels, and return the index after the end of each.

    The split minimises the absolute deviations from the levels plus a penalty for each jump (a
    Potts model), by dynamic programming over the values that a level could have.
    """
    penalty = _JUMP_PENALTY * noise * math.log(len(logs))
    values = np.unique(np.round(np.divide(logs, noise), 1)) * noise
    # For each value: the least cost so far that ends on it, and where that last level began.
    costs, starts, best_starts = np.zeros(len(values)), np.zeros(len(values), int), []
    best = 0
    for index, deviations in enumerate(np.abs(np.subtract.outer(logs, values))):
        with_jump = costs[best] + penalty
        starts[costs > with_jump] = index
        costs = np.minimum(costs, with_jump) + deviations
        best = int(costs.argmin())
        best_starts.append(int(starts[best]))
    stops = [len(logs)]
    while start := best_starts[stops[-1] - 1]:
        stops.append(start)
    return stops[::-1]


def _steps_in_time(series: Series) -> Iterator[Step]:
    """Yield the changes of speed, using only the runs that passed and were not disturbed."""
    timed = [
        point
        for point in series.points
        if point.result.status == "passed" and not point.result.is_disturbed
    ]
    if len(timed) < 2:
        return

    def changes_at(index: int) -> list[str]:
        return changes_between(timed[index - 1], timed[index])

    def explained(index: int) -> bool:
        return not is_unchanged(timed[index - 1], timed[index])

    for index, before, after in level_shifts([point.result.steady for point in timed], explained):
        ratio = after / before
        kind: Literal["slower", "faster"] = "slower" if ratio > 1 else "faster"
        times = f"{format_seconds(before)} → {format_seconds(after)}"
        description = f"{max(ratio, 1 / ratio):.2f}× {kind} ({times})"
        yield Step(series, timed[index], kind, description, changes_at(index), ratio)


def _steps_in_answer(series: Series) -> Iterator[Step]:
    """Yield the changes of answer. A series has one seed, so only rounding should move it."""
    for before, after in pairwise(series.points):
        old, new = before.result, after.result
        if old.status != new.status:
            description = (
                _RIGHT_AGAIN if new.status == "passed" else f"the answer went wrong ({new.reason})"
            )
        elif (old.estimate, old.deviance) == (new.estimate, new.deviance):
            continue  # The usual case. This shortcut keeps a long history quick to read.
        elif compare_answers(old, new).same:
            continue
        elif gap := new.gap_to(old):
            description = f"the answer moved by {gap:.2g} standard errors"
        else:
            description = "the answer moved further than rounding explains"
        yield Step(series, after, "answer", description, changes_between(before, after))
