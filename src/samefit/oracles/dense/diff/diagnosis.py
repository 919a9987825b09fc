"""Find out why a side left the reference. A cause is named only if the evidence singles it out."""

from dataclasses import dataclass, field, replace

import numpy as np

from samefit.oracles.dense.checks.allowance import TOLERANCE
from samefit.oracles.dense.diff.altered import Change
from samefit.oracles.dense.diff.candidates import (
    CLEAR,
    NEAR_STEPS,
    Candidate,
    after_probes,
    fitting_pair,
    fitting_theories,
)
from samefit.oracles.dense.diff.causes.inputs import starting_weights
from samefit.oracles.dense.diff.precision import find_rounding
from samefit.oracles.dense.diff.reordering import find_order
from samefit.oracles.dense.diff.search import Parting, Search
from samefit.oracles.dense.diff.trace import Trace, rounding_allowance
from samefit.oracles.dense.diff.window import Window

_FAINTEST = 10  # A fault that stays below this multiple of rounding is given no cause.
# If the fits part within `_EARLY_STEPS`, a fault that dates from the start is tried first. If they
# part after `_MAX_REPLAYED_STEPS`, it is not tried at all.
_EARLY_STEPS, _MAX_REPLAYED_STEPS = 32, 500


@dataclass(frozen=True)
class Diagnosis:
    """The explanation of why one side left the reference.

    Attributes:
        cause: A key of `CAUSES`, or None if no cause was established.
        words: A description of the fault or, without a cause, of the evidence.
        fitted: The numbers that were fitted, such as the learning rate that the side really used.
        coinciding: Descriptions of other causes that fit just as well, by cause.
        besides: The second cause, if there are two faults at once.
    """

    cause: str | None
    words: str
    fitted: tuple[float, ...] = ()
    coinciding: dict[str, str] = field(default_factory=dict)
    besides: str | None = None


def diagnose(trace: Trace, parting: Parting) -> Diagnosis:
    """Explain why a side left the reference at this parting.

    The tests are, in order: nondeterminism, each cause's theories, other batches, a narrower number
    format, a rerun in float64 if the fault is faint, and pairs of faults.
    """
    step, length = parting.step, trace.problem.steps_per_epoch
    near = range(step, step + NEAR_STEPS)
    if parting.agreed + 1 < step:  # This side shows only the ends of epochs.
        near = range(step, step + 2 * length + 1, length)
    at_parting = Window(trace, parting.agreed, near)
    if unsteady := _unrepeatable(at_parting):
        return Diagnosis("nondeterministic", unsteady)

    for anchor in _anchors(parting):
        found, window = fitting_theories(trace, anchor, [parting.agreed, *near])
        if found:
            break
    if not (found and window.strength >= CLEAR):
        if words := find_order(at_parting, step):
            return Diagnosis("batch-order", words)
        if words := find_rounding(window, step):
            return Diagnosis("precision", words)
        if window.strength < CLEAR and (clearer := _in_float64(trace, step)):
            return clearer
    if window.strength < _FAINTEST:
        return Diagnosis(None, "the difference stays too near rounding for any cause to be tested")
    if found:
        return _choose(after_probes(found, window), window)
    if pair := fitting_pair(Window(trace, _anchors(parting)[0], [parting.agreed, *near])):
        first, second = pair
        words = f"{first.words}; and besides that, {second.words}"
        return Diagnosis(first.cause, words, first.numbers, besides=second.cause)
    return Diagnosis(None, f"no known cause reproduces it. {_evidence(at_parting)}")


def _in_float64(trace: Trace, step: int) -> Diagnosis | None:
    """Diagnose the side again in float64, and return None if that shows no cause.

    A fault that is faint in float32 is plain in float64, if the side really computes in that.
    """
    if trace.dtype == "float64":
        return None
    problem = trace.problem
    with trace.on(problem, "float64") as exact, Trace(None, problem, "float64") as right:
        if exact.seen_after(step) is None:
            return None
        parting = Search(exact, right, lambda _: None).first_parting(by=step)
        found = diagnose(exact, parting) if parting else None
    if found is None or found.cause in (None, "precision"):
        return None
    return replace(found, words=f"{found.words} (as a run in float64 shows)")


def _anchors(parting: Parting) -> list[int]:
    """Return the steps after which the fault may have begun, in the order to try them.

    A fault may date from the start, from the parting, or like momentum, from a step before that.
    """
    late = [parting.agreed, max(0, parting.agreed - 1)]
    if parting.step <= _EARLY_STEPS:
        return list(dict.fromkeys([0, *late]))
    if parting.step <= _MAX_REPLAYED_STEPS:
        return list(dict.fromkeys([*late, 0]))
    return list(dict.fromkeys(late))


def _choose(found: list[Candidate], window: Window) -> Diagnosis:
    """Name the cause that fits with the fewest fitted numbers, or none if there is a tie."""
    simplest: dict[str, Candidate] = {}
    for candidate in sorted(found, key=lambda candidate: candidate.count):
        simplest.setdefault(candidate.cause, candidate)
    best, *others = simplest.values()
    rivals = {other.cause: other.words for other in others}
    if others and others[0].count == best.count:
        listed = "; ".join([best.words, *rivals.values()])
        return Diagnosis(None, f"these fit equally well, and no probe tells them apart: {listed}")
    whole = Window(window.trace, 0, [window.anchor, *window.seen])
    began_later = window.anchor and np.abs(whole.misfit(best.change)).max() > 1
    since = (
        f", from step {window.anchor + 1:,}"
        if began_later and best.cause != "dropped-batch"
        else ""
    )
    return Diagnosis(best.cause, best.words + since, best.numbers, rivals)


def _unrepeatable(window: Window) -> str | None:
    """Run the side again, and describe how the two runs differ. Return None if they agree."""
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
    """Describe how each array moves in the first stretch, beside how the reference's would."""
    if not window.seen:
        return ""
    hypothesis, (step, weights) = window.problem.hypothesis, next(iter(window.seen.items()))
    moved, error = weights - window.first.weights, window.errors(Change())[0]
    clauses = []
    for name, span in zip(hypothesis.array_names, hypothesis.spans, strict=True):
        ours, right = moved[span], (moved - error)[span]
        sizes = np.linalg.norm(ours), np.linalg.norm(right)
        angle = np.degrees(np.arccos(np.clip(ours @ right / np.prod(sizes), -1, 1)))
        if np.abs(error[span]).max() <= window.allowed[0]:
            clauses.append(f"{name} moves rightly")
        else:
            turned = f", turned by {angle:.3g}°" if angle > 0.01 else ""
            clauses.append(f"{name} moves {sizes[0]:.4g} and should move {sizes[1]:.4g}{turned}")
    return f"At step {step:,}, {'; '.join(clauses)}"
