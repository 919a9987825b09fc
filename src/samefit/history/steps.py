"""Find where a series changed its time or its answer."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

from asv.step_detect import solve_potts_approx

from samefit.checks.optimum import tolerance_of
from samefit.history.series import Point, Series, changes_between, is_unchanged
from samefit.units import format_seconds

_SMALLEST_STEP = math.log(1.05)
_PENALTY, _LEAST_NOISE = 2, 0.002  # What one more stretch must gain, in noise × log(runs).
_STANDARD_ERRORS = 4
_ERROR_OF_A_MEDIAN = 1.25  # Against that of a mean.
# Until a series shows its own noise, assume that successive runs differ by this much.
_ASSUMED_JUMPS = (0.05, 0.05)
_MENDED = "the answer is right again"


@dataclass(frozen=True)
class Step:
    """`point` is the first run at the new level. `ratio` is new time over old."""

    series: Series
    point: Point
    kind: Literal["slower", "faster", "answer"]
    description: str
    changes: list[str]
    ratio: float | None = None

    @property
    def is_welcome(self) -> bool:
        return self.kind == "faster" or self.description == _MENDED

    @property
    def cause(self) -> str:
        return "; ".join(self.changes) or "nothing that was recorded"


def find_steps(all_series: list[Series]) -> list[Step]:
    """Oldest first."""
    steps = [
        step for series in all_series for find in (_in_answer, _in_time) for step in find(series)
    ]
    return sorted(steps, key=lambda step: step.point.number)


def level_shifts(
    seconds: Sequence[float], explained: Callable[[int], bool]
) -> Iterator[tuple[int, float, float]]:
    """Each lasting shift: the index at which it begins, and the medians before and after.

    asv proposes the stretches. One of a single run is taken for a hiccup, unless a change of
    surroundings sets it apart; `explained(index)` says whether one came just before that run.
    """
    logs = [math.log(value) for value in seconds]
    # The median jump between normal draws is 0.95 of their standard deviation.
    noise = median([*(abs(b - a) for a, b in pairwise(logs)), *_ASSUMED_JUMPS]) / 0.95
    # asv's own choice of penalty misses half of all 10% steps under 3% noise.
    penalty = _PENALTY * max(noise, _LEAST_NOISE) * math.log(len(logs))
    stops, _, _ = solve_potts_approx(logs, [1.0] * len(logs), gamma=penalty)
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


def _in_time(series: Series) -> Iterator[Step]:
    timed = [p for p in series.points if p.result.status == "passed" and not p.result.is_disturbed]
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


def _in_answer(series: Series) -> Iterator[Step]:
    """A series has one seed, so its answer should move only by rounding."""
    for before, after in pairwise(series.points):
        old, new = before.result, after.result
        if old.status != new.status:
            description = (
                _MENDED if new.status == "passed" else f"the answer went wrong ({new.reason})"
            )
        elif (
            old.estimate != new.estimate
            and new.precision == "full"  # TF32's rounding alone moves an answer further.
            and (gap := new.gap_to(old))
            and gap > tolerance_of(new.method, new.dtype)
        ):
            description = f"the answer moved by {gap:.2g} standard errors"
        else:
            continue
        yield Step(series, after, "answer", description, changes_between(before, after))
