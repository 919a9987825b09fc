"""Find the first step at which two fits are further apart than rounding explains.

SGD recovers from a fault, so the final weights prove little, and the gap does not grow steadily.
The fits are compared after 1, 2, 4... steps and then at every epoch's end, in order, and only the
first interval in which they part is bisected.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from samefit.cell import Progress
from samefit.hypothesis import Array
from samefit.oracles.dense.checks import allowance, path
from samefit.oracles.dense.diff.trace import Snapshots, Trace, rounding_allowance
from samefit.oracles.dense.diff.window import Window
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import Descent
from samefit.records.diff import Gap

_NUDGED_REPLAYS = 3  # Replays with simulated rounding, which measure how much a fit amplifies it.


@dataclass(frozen=True)
class Parting:
    """Where two fits part: they agree after step `agreed`, and no longer after `step`.

    The two are adjacent, unless a side cannot show the steps between them.
    """

    agreed: int
    step: int


class Search:
    """The comparison of two traces of the same problem.

    Attributes:
        amplified: Whether this fit was found to amplify rounding beyond the usual tolerance.
    """

    def __init__(self, a: Trace, b: Trace, progress: Progress) -> None:
        self._traces, self._problem, self._progress = (a, b), a.problem, progress
        # Every side but the reference can be wrong, and adds its own rounding to the gap.
        self._fallible = [trace for trace in (a, b) if trace.side]
        self._tolerance, rounding = allowance.limits_of(a.dtype)
        self._nudged = [
            Snapshots(Descent(a.problem, rounding=rounding, seed=seed))
            for seed in range(_NUDGED_REPLAYS)
        ]
        self._gaps: dict[int, Gap] = {}
        self.amplified = False

    @property
    def gaps(self) -> list[Gap]:
        """The gaps that have been measured so far, in order of step."""
        return [self._gaps[step] for step in sorted(self._gaps)]

    def first_parting(self, by: int | None = None) -> Parting | None:
        """Return where the fits first part, or None if they agree up to step `by` or the end."""
        length = self._problem.steps_per_epoch
        doublings = path.doublings_below(length)
        checked = [0]
        last = by or self._problem.steps
        earlier = [step for step in [*doublings, *range(length, last, length)] if step < last]
        for step in [*earlier, last]:
            self._progress(f"comparing after step {step:,} of {self._problem.steps:,}")
            if self._parted(step, finely=False):
                # Now that there is a fault, early steps can be held to their smaller rounding.
                while checked[-1] and self._parted(checked[-1]):
                    step = checked.pop()
                return self._confirmed(self._bisect(checked[-1], step))
            checked.append(step)
        return None

    def first_bad_stretch(self) -> tuple[Trace, Parting] | None:
        """Refit each side in short stretches, and return the first side and stretch that fail.

        This is for a fit that amplifies rounding, where comparing from the start proves little.
        """
        length = min(path.STRETCH_STEPS, self._problem.steps_per_epoch)
        for trace in self._fallible:
            assert trace.side
            refit = partial(trace.side.fit_once, dtype=trace.dtype)
            gaps = path.gaps_in_stretches(self._problem, refit, restarts=trace.side.is_function)
            for stretch in np.flatnonzero(~(gaps <= self._tolerance))[:1].tolist():
                return trace, Parting(stretch * length, (stretch + 1) * length)
        return None

    def strays(self, step: int) -> list[Trace]:
        """Return the sides that have left the reference. Of two that part, at least one has."""
        gaps = {
            trace: self._distance(trace.after(step), trace.reference.weights(step))
            for trace in self._fallible
        }
        furthest = max(gaps.values())
        limit = self._gaps[step].allowed / len(self._fallible)
        return [trace for trace, gap in gaps.items() if gap > limit or gap == furthest]

    def note(self, step: int) -> None:
        """Add a step to `gaps`, if both sides give finite weights there."""
        if all(trace.seen_after(step) is not None for trace in self._traces):
            self._parted(step)

    def _bisect(self, agreed: int, step: int) -> Parting:
        while step - agreed > 1:
            middle = (agreed + step) // 2
            self._progress(f"narrowing down steps {agreed + 1:,} to {step:,}")
            if any(trace.after(middle) is None for trace in self._traces):
                break
            agreed, step = (agreed, middle) if self._parted(middle) else (middle, step)
        return Parting(agreed, step)

    def _confirmed(self, parting: Parting) -> Parting | None:
        """Return the parting, or None if amplified rounding explains it.

        Amplified rounding can outgrow any allowance, but unlike a fault, not within a single step.
        """
        if self._gaps[parting.step].allowed <= len(self._fallible) * self._tolerance:
            return parting
        windows = (Window(trace, parting.agreed, [parting.step]) for trace in self._fallible)
        if any(not window.seen or window.strength > allowance.DRIFT_FACTOR for window in windows):
            return parting
        self.amplified = True
        return None

    def _parted(self, step: int, *, finely: bool = True) -> bool:
        """Record the gap after a step, and return whether it is more than rounding explains.

        With `finely`, the limit is the rounding of only that many steps. Otherwise it is the path
        check's tolerance. Either is raised if replays with rounding drift near it.
        """
        gap = self._distance(*(trace.after(step) for trace in self._traces))
        expected = self._traces[0].reference.weights(step)
        fine = rounding_allowance(self._traces[0].dtype, step, expected)
        fine = min(fine / _scale_of(expected), self._tolerance)
        allowed = fine if finely else self._tolerance
        if len(self._fallible) * allowed < gap < np.inf:
            drift = self._drift(step)
            if drift > allowed / 2:
                allowed = fine = allowance.DRIFT_FACTOR * drift
                self.amplified |= not finely
        self._gaps[step] = Gap(step, gap if gap < np.inf else None, len(self._fallible) * fine)
        return gap > len(self._fallible) * allowed

    def _drift(self, step: int) -> float:
        """Return how far the replays with rounding are from the reference after a step.

        As in the path check, a jump at a kink counts from then on, so earlier epochs are included.
        """
        length, reference = self._problem.steps_per_epoch, self._traces[0].reference
        has_kink = network.has_kink(self._problem.hypothesis)
        earlier_epoch_ends = range(length, step, length) if has_kink else ()
        return max(
            self._distance(nudged.weights(end), reference.weights(end))
            for nudged in self._nudged
            for end in [*earlier_epoch_ends, step]
        )

    def _distance(self, weights: Array | None, others: Array | None) -> float:
        """Return the largest difference, in the units of the tolerance. NaN counts as infinite."""
        assert weights is not None
        assert others is not None
        scaled = (weights - others) / _scale_of(others)
        gap = float(np.abs(allowance.centred(self._problem.hypothesis, scaled)).max())
        return np.inf if np.isnan(gap) else gap


def _scale_of(weights: Array) -> float:
    """Return the factor by which the tolerance grows for weights of this size."""
    return max(1.0, np.abs(weights).max() / allowance.USUAL_WEIGHT)
