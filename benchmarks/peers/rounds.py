"""Contenders take turns, and their medians are compared."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from statistics import median

from samefit.quantities import format_seconds

# Times one verified answer, in seconds. A wrong answer takes for ever.
Sampler = Callable[[], float]

_SECONDS_PER_TURN = 0.25


def interleave(samplers: dict[str, Sampler], rounds: int = 5) -> dict[str, float]:
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, sampler in samplers.items():
            time.sleep(0.2)  # Until the last contender's threads stop spinning.
            end = time.monotonic() + _SECONDS_PER_TURN
            samples[name].append(sampler())
            while time.monotonic() < end:
                samples[name].append(sampler())
            if max(samples[name]) == float("inf"):
                raise SystemExit(f"{name} gave a wrong answer")
    return {name: median(seconds) for name, seconds in samples.items()}


def ratio_rows(
    seconds: dict[str, float], ours: list[str], theirs: list[str], target: float | None
) -> Iterator[list[str]]:
    """The fastest of each side is judged, and the rest are shown beside them."""
    ours, theirs = sorted(ours, key=seconds.get), sorted(theirs, key=seconds.get)
    pairs = [(our, theirs[0]) for our in ours] + [(ours[0], their) for their in theirs[1:]]
    for our, their in pairs:
        ratio = seconds[their] / seconds[our]
        row = [
            our,
            format_seconds(seconds[our]),
            their,
            format_seconds(seconds[their]),
            f"{ratio:.1f}×",
        ]
        if target and (our, their) == pairs[0]:
            row += [f"{target:g}×", "met" if ratio >= target else "MISSED"]
        yield row
