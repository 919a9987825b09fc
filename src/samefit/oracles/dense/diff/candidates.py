"""Fit each cause's theories to a side, and keep those that reproduce it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.altered import Change, Theory
from samefit.oracles.dense.diff.causes.catalogue import CAUSES, UNLISTED
from samefit.oracles.dense.diff.trace import Trace, unsaturated
from samefit.oracles.dense.diff.window import Window
from samefit.problem import Problem

NEAR_STEPS = 6  # A theory must reproduce this many steps from the parting.
# A fault below `CLEAR` times rounding is followed for each of these further steps, until it is not.
_FAR_STEPS = 16, 64, 256, 1024
CLEAR = 300
_MAX_FITTING_ROUNDS = 25
_LEAST_LOG = np.log(1e-13)
_MAX_WEIGHTS_FOR_PAIRS = 10_000  # Hundreds of pairs are replayed, which is slow on a large model.


@dataclass(frozen=True)
class Candidate:
    """One theory of a cause, with its `numbers` once they have been fitted."""

    cause: str
    theory: Theory
    numbers: tuple[float, ...] = ()

    @property
    def count(self) -> int:
        """How many numbers the theory has to fit."""
        return len(self.theory.guesses[0])

    @property
    def words(self) -> str:
        """The description of the fault, with the fitted numbers."""
        return self.theory.words(*self.numbers)

    @property
    def change(self) -> Change:
        """The change to the reference, with the fitted numbers."""
        return self.theory.change(*self.numbers)

    def fitted_to(self, windows: list[Window]) -> "Candidate | None":
        """Return it with numbers that reproduce the side in every window, or None if none do.

        The numbers are positive, so their logarithms are fitted.
        """

        def misfit(logs: Array) -> Array:
            change = self.theory.change(*np.exp(logs))
            return np.concatenate([window.misfit(change) for window in windows])

        starts = [self.numbers] if self.numbers else self.theory.guesses
        logs = min(map(np.log, starts), key=lambda guess: np.square(misfit(guess)).sum())
        if len(misfit(logs)) <= len(logs):
            return None  # So many numbers could reproduce anything.
        if len(logs):
            from scipy.optimize import least_squares  # Slow to import, and unneeded if they agree.

            logs = least_squares(misfit, logs, method="lm", max_nfev=_MAX_FITTING_ROUNDS).x
        # A number that runs off toward zero only imitates a theory that has none.
        if np.abs(misfit(logs)).max() > 1 or (logs < _LEAST_LOG).any():
            return None
        return replace(self, numbers=tuple(np.exp(logs).tolist()))


def fitting_theories(trace: Trace, anchor: int, steps: list[int]) -> tuple[list[Candidate], Window]:
    """Return the candidates that reproduce the side at these steps, and the window used.

    Each theory applies from the step after `anchor`. If the fault is faint, the window is extended
    to later steps.
    """
    windows = [Window(trace, anchor, steps)]
    for further in _FAR_STEPS:
        if windows[-1].strength < CLEAR:
            windows.append(Window(trace, anchor, [*windows[-1].seen, steps[-1] + further]))
    if not windows[0].seen:
        return [], windows[0]
    candidates, tempered = _candidates(windows[0]), _tempered(windows[0])
    # Two numbers can imitate a simpler theory, as a decay of zero does, so they come last.
    for counts in ((0, 1), (2,)):
        found = [candidate for candidate in candidates if candidate.count in counts]
        for window in windows:  # Short ones are cheap, and rule most theories out.
            found = _survivors(found, [window])
        if tempered:
            found = _survivors(found, [windows[-1], *tempered])
        if found:
            break
    return found, windows[-1]


def _survivors(candidates: list[Candidate], windows: list[Window]) -> list[Candidate]:
    """Fit each candidate to the windows, and return those that reproduce the side."""
    return [fitted for candidate in candidates if (fitted := candidate.fitted_to(windows))]


def _tempered(window: Window) -> list[Window]:
    """Return a list of one window with the features scaled down, or none if that does not apply.

    Where units are saturated, different faults look alike, so a theory must also hold without that.
    """
    problem = unsaturated(window.problem)
    if window.anchor or problem is window.problem:
        return []
    return _probed(window.trace, problem)


def _probed(trace: Trace, problem: Problem, dtype: str | None = None) -> list[Window]:
    """Return a list of one window on the first steps of another problem, or none if none shows."""
    with trace.on(problem, dtype) as other:
        window = Window(other, 0, range(1, NEAR_STEPS + 1))
    return [window] if window.seen else []


def after_probes(found: list[Candidate], window: Window) -> list[Candidate]:
    """Narrow the candidates down, by testing them on small problems called probes.

    Theories that are the same arithmetic on the study may differ on a probe.
    """
    if window.anchor:
        return found
    for probe, dtype in _probes(window.trace):
        if len({candidate.cause for candidate in found}) == 1:
            break
        if probed := _probed(window.trace, probe, dtype):
            # A side that ignores the probe's dtype or recipe fits nothing, which proves nothing.
            found = _survivors(found, [window, *probed]) or found
    return found


def _probes(trace: Trace) -> Iterator[tuple[Problem, str]]:
    """Yield small problems that tell similar faults apart, each with the dtype to fit it in."""
    yield trace.first_rows(11, 4, 2), trace.dtype  # Each epoch ends in a short batch.
    small = trace.first_rows(24, 8, 2)
    yield replace(small, x=small.x * 1e-5), trace.dtype  # The first layer's gradients are tiny.
    yield small, "float64"


def fitting_pair(window: Window) -> tuple[Candidate, Candidate] | None:
    """Return two faults that together reproduce the side, or None if no pair does.

    They may have at most one fitted number between them. The one that shows first comes first.
    """
    if window.strength < CLEAR or window.problem.hypothesis.size > _MAX_WEIGHTS_FOR_PAIRS:
        return None
    excluded = ("precision", *UNLISTED)
    singles = [candidate for candidate in _candidates(window) if candidate.cause not in excluded]
    pairs = [pair for pair in combinations(singles, 2) if pair[0].cause != pair[1].cause]
    windows = [window, *_tempered(window)]
    for count in (0, 1):
        for pair in (pair for pair in pairs if pair[0].count + pair[1].count == count):
            fixed, free = sorted(pair, key=lambda candidate: candidate.count)
            both = replace(free.theory, change=_on_top_of(fixed.change, free.theory))
            if fitted := replace(free, theory=both).fitted_to(windows):
                free = replace(free, numbers=fitted.numbers)
                if _shows(fixed, window) <= _shows(free, window):
                    return fixed, free
                return free, fixed
    return None


def _on_top_of(base: Change, theory: Theory) -> Callable[..., Change]:
    """Return a version of the theory's `change` that also makes the `base` change."""
    return lambda *numbers: base.then(theory.change(*numbers))


def _shows(candidate: Candidate, window: Window) -> int:
    """Return the index of the first stretch that this candidate alone would alter."""
    effects = np.abs(window.errors(candidate.change) - window.errors(Change())).max(axis=1)
    return int(np.append(effects > window.allowed, True).argmax())


def _candidates(window: Window) -> list[Candidate]:
    """Return every theory of every cause, not yet fitted."""
    return [
        Candidate(name, theory)
        for name, cause in CAUSES.items()
        for theory in cause.theories(window)
    ]
