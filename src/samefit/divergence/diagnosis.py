"""Name the cause of a side's leaving the reference, or name none."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from samefit.checks.path import TOLERANCE
from samefit.divergence.altered import Change, Theory
from samefit.divergence.causes import CAUSES, starting_weights
from samefit.divergence.precision import find_rounding
from samefit.divergence.reordering import find_order
from samefit.divergence.search import Parting, Search
from samefit.divergence.sides import ReferenceSide
from samefit.divergence.trace import Trace, rounding_allowance
from samefit.divergence.window import Window
from samefit.hypothesis import Array
from samefit.problem import Problem

NEAR_STEPS = 6
_FAR_STEPS = 16, 64, 256, 1024
# In units of rounding. A faint fault is followed further; one that stays fainter is given no cause.
_CLEAR, _FAINTEST = 300, 10
_EARLY_STEPS, _MAX_REPLAYED_STEPS = 32, 500
_MAX_FITTING_ROUNDS = 25


@dataclass(frozen=True)
class Diagnosis:
    """Without a `cause`, `words` gives the evidence. `coinciding` fit just as well, by cause."""

    cause: str | None
    words: str
    fitted: tuple[float, ...] = ()
    coinciding: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Candidate:
    cause: str
    theory: Theory
    numbers: tuple[float, ...] | None = None

    @property
    def words(self) -> str:
        return self.theory.words(*self.numbers or ())

    @property
    def change(self) -> Change:
        return self.theory.change(*self.numbers or ())

    def fitted_to(self, windows: list[Window]) -> "_Candidate | None":
        """With the numbers that reproduce the side in every window, if there are any."""

        def misfit(logs: Array) -> Array:
            change = self.theory.change(*np.exp(logs))
            return np.concatenate([window.misfit(change) for window in windows])

        starts = [self.numbers] if self.numbers else self.theory.guesses
        logs = min(map(np.log, starts), key=lambda it: np.square(misfit(it)).sum())
        if len(misfit(logs)) <= len(logs):
            return None  # So many numbers could reproduce anything.
        if len(logs):
            from scipy.optimize import least_squares  # Slow to import, and unneeded if they agree.

            logs = least_squares(misfit, logs, method="lm", max_nfev=_MAX_FITTING_ROUNDS).x
        if np.abs(misfit(logs)).max() > 1:
            return None
        return replace(self, numbers=tuple(np.exp(logs).tolist()))


def diagnose(trace: Trace, parting: Parting) -> Diagnosis:
    step, length = parting.step, trace.problem.steps_per_epoch
    near = range(step, step + NEAR_STEPS)
    if parting.agreed + 1 < step:  # This side shows only the ends of epochs.
        near = range(step, step + 2 * length + 1, length)
    at_parting = Window(trace, parting.agreed, near)
    if unsteady := _unrepeatable(at_parting):
        return Diagnosis("nondeterministic", unsteady)

    for anchor in _anchors(parting):
        found, window = _fitting_theories(trace, anchor, [parting.agreed, *near])
        if found:
            break
    if not (found and window.strength >= _CLEAR):
        if words := find_order(at_parting, step):
            return Diagnosis("batch-order", words)
        if words := find_rounding(window, step):
            return Diagnosis("precision", words)
        if window.strength < _CLEAR and (clearer := _in_float64(trace, step)):
            return clearer
    if window.strength < _FAINTEST:
        return Diagnosis(None, "the difference stays too near rounding for any cause to be tested")
    if not found:
        return Diagnosis(None, f"no known cause reproduces it. {_evidence(at_parting)}")
    return _choose(_probed(found, window), window)


def _in_float64(trace: Trace, step: int) -> Diagnosis | None:
    """A fault that is faint in float32 is plain in float64, if the side really computes in that."""
    if trace.dtype == "float64":
        return None
    problem = trace.problem
    with trace.on(problem, "float64") as exact, Trace(ReferenceSide(), problem, "float64") as right:
        if exact.seen_after(step) is None:
            return None
        parting = Search(exact, right, lambda _: None).first_parting(by=step)
        found = diagnose(exact, parting) if parting else None
    if found is None or found.cause in (None, "precision"):
        return None
    return replace(found, words=f"{found.words} (as a run in float64 shows)")


def _anchors(parting: Parting) -> list[int]:
    """A fault may date from the start, from the parting, or as momentum does, from a step before."""
    late = [parting.agreed, max(0, parting.agreed - 1)]
    if parting.step <= _EARLY_STEPS:
        return list(dict.fromkeys([0, *late]))
    return list(dict.fromkeys(late + [0] * (parting.step <= _MAX_REPLAYED_STEPS)))


def _fitting_theories(
    trace: Trace, anchor: int, steps: list[int]
) -> tuple[list[_Candidate], Window]:
    windows = [Window(trace, anchor, steps)]
    for further in _FAR_STEPS:
        if windows[-1].strength < _CLEAR:
            windows.append(Window(trace, anchor, [*windows[-1].seen, steps[-1] + further]))
    if not windows[0].seen:
        return [], windows[0]
    candidates = [
        _Candidate(name, theory)
        for name, cause in CAUSES.items()
        for theory in cause.theories(windows[0])
    ]
    # Two numbers can imitate a simpler theory, as a decay of zero does, so they come last.
    for counts in ((0, 1), (2,)):
        found = [it for it in candidates if len(it.theory.guesses[0]) in counts]
        for window in windows:  # Short ones are cheap, and rule most theories out.
            found = _survivors(found, [window])
        if found:
            break
    return found, windows[-1]


def _survivors(candidates: list[_Candidate], windows: list[Window]) -> list[_Candidate]:
    return [fitted for it in candidates if (fitted := it.fitted_to(windows))]


def _probed(found: list[_Candidate], window: Window) -> list[_Candidate]:
    """Theories that are the same arithmetic on the study may part on a small problem."""
    if window.anchor:
        return found
    for probe, dtype in _probes(window.trace):
        if len({candidate.cause for candidate in found}) == 1:
            break
        with window.trace.on(probe, dtype) as trace:
            probed = Window(trace, 0, range(1, NEAR_STEPS + 1))
        # A side that ignores the probe's dtype or recipe fits nothing there, which proves nothing.
        found = (_survivors(found, [window, probed]) if probed.seen else []) or found
    return found


def _probes(trace: Trace) -> Iterator[tuple[Problem, str]]:
    yield trace.first_rows(11, 4, 2), trace.dtype  # Each epoch ends in a short batch.
    small = trace.first_rows(24, 8, 2)
    yield replace(small, x=small.x * 1e-5), trace.dtype  # The first layer's gradients are tiny.
    yield small, "float64"


def _choose(found: list[_Candidate], window: Window) -> Diagnosis:
    simplest: dict[str, _Candidate] = {}
    for candidate in sorted(found, key=lambda it: len(it.numbers or ())):
        simplest.setdefault(candidate.cause, candidate)
    best, *others = simplest.values()
    count = len(best.numbers or ())
    rivals = {it.cause: it.words for it in others}
    if others and len(others[0].numbers or ()) == count:
        listed = "; ".join([best.words, *rivals.values()])
        return Diagnosis(None, f"these fit equally well, and no probe tells them apart: {listed}")
    whole = Window(window.trace, 0, [window.anchor, *window.seen])
    began_later = window.anchor and np.abs(whole.misfit(best.change)).max() > 1
    since = (
        f", from step {window.anchor + 1:,}"
        if began_later and best.cause != "dropped-batch"
        else ""
    )
    return Diagnosis(best.cause, best.words + since, best.numbers or (), rivals)


def _unrepeatable(window: Window) -> str | None:
    trace = window.trace
    with trace.again() as again:
        for step in dict.fromkeys([*list(window.seen)[:1], *list(window.seen)[-1:]]):
            first, second = window.seen[step], again.seen_after(step)
            allowed = min(rounding_allowance(trace.dtype, step, first), TOLERANCE[trace.dtype])
            if second is not None and (gap := np.abs(first - second).max()) > allowed / 2:
                words = f"two calls on the same batches end {gap:.2g} apart at step {step:,}"
                start = None if window.anchor else starting_weights(window)
                if start is not None and not np.allclose(start, trace.problem.start):
                    words += ", and even with no step it does not return the weights it was given"
                return words
    return None


def _evidence(window: Window) -> str:
    """Each array's first wrong move, as a multiple of the reference's from the same weights."""
    if not window.seen:
        return ""
    hypothesis, (step, weights) = window.problem.hypothesis, next(iter(window.seen.items()))
    moved, error = weights - window.first.weights, window.errors(Change())[0]
    told = []
    for name, span in zip(hypothesis.array_names, hypothesis.spans, strict=True):
        ours, right = moved[span], (moved - error)[span]
        sizes = np.linalg.norm(ours), np.linalg.norm(right)
        angle = np.degrees(np.arccos(np.clip(ours @ right / np.prod(sizes), -1, 1)))
        if np.abs(error[span]).max() <= window.allowed[0]:
            told.append(f"{name} moves rightly")
        else:
            turned = f", turned by {angle:.3g}°" if angle > 0.01 else ""
            told.append(f"{name} moves {sizes[0]:.4g} and should move {sizes[1]:.4g}{turned}")
    return f"At step {step:,}, {'; '.join(told)}"
