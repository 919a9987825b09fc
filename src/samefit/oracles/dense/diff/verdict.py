"""Compare two traces, and put what was found into the record, in figures and in words."""

from collections.abc import Iterator

import numpy as np

from samefit.cell import Progress
from samefit.errors import UsageError
from samefit.oracles.dense.checks.allowance import centred
from samefit.oracles.dense.diff.candidates import NEAR_STEPS
from samefit.oracles.dense.diff.causes.catalogue import CAUSES, UNLISTED
from samefit.oracles.dense.diff.diagnosis import Diagnosis, diagnose
from samefit.oracles.dense.diff.search import Parting, Search
from samefit.oracles.dense.diff.trace import Snapshots, Trace
from samefit.oracles.dense.reference.descent import Descent, why_diverged
from samefit.oracles.protocol import Fitter
from samefit.problem import Problem
from samefit.recipe import EPSILON_PLACES
from samefit.records.diff import Diff


def explain_difference(
    record: Diff, problem: Problem, a: Fitter | None, b: Fitter | None, progress: Progress
) -> None:
    """Compare two sides on a problem, and fill in the record. None stands for the reference."""
    reference = Snapshots(Descent(problem))
    with (
        np.errstate(all="ignore"),  # Wrong sides and wrong theories overflow.
        Trace(a, problem, record.dtype, reference) as first,
        Trace(b, problem, record.dtype, reference) as second,
    ):
        _compare_traces(record, first, second, progress)
        last_compared = reference.weights(record.first_step or record.steps)
        if reason := why_diverged(problem.recipe, last_compared):
            raise UsageError(f"{reason}.")
    own_recipes = {side.label: side.implementation.own(problem.recipe) for side in (a, b) if side}
    for label, own in own_recipes.items():
        if own != problem.recipe:
            record.explanation += (
                f"\nIn {label}'s documented {own.optimizer} formula, "
                f"{EPSILON_PLACES[own.epsilon_place]}. That is a difference and not a fault: no "
                "setting makes it equal the others'."
            )


def _compare_traces(record: Diff, a: Trace, b: Trace, progress: Progress) -> None:
    search = Search(a, b, progress)
    if parting := search.first_parting():
        progress(f"they part at step {parting.step:,}; testing causes")
        lines = [*_locate(record, a, b, parting), *_explain(record, search, parting)]
        for step in range(parting.step, min(parting.step + NEAR_STEPS, record.steps + 1)):
            search.note(step)
    elif search.amplified and (stretch := search.first_bad_stretch()):
        trace, parting = stretch
        record.first_step, record.strayed = parting.agreed + 1, [trace.label]
        lines = [
            "This fit amplifies rounding, so it was compared in short stretches. "
            f"{trace.label} leaves the reference within steps {parting.agreed + 1:,} to "
            f"{parting.step:,}. To find the cause, try another --seed or a lower --learning-rate."
        ]
    else:
        lines = list(_agreement(search, record.steps))
    record.same, record.gaps = parting is None, search.gaps
    record.explanation = "\n".join(lines)


def _agreement(search: Search, steps: int) -> Iterator[str]:
    """Yield the sentences that describe two fits which agree."""
    largest = max(gap.gap or 0 for gap in search.gaps)
    yield (
        f"At all {len(search.gaps)} checks over {steps:,} steps, they are within {largest:.2g} of "
        "each other, which rounding explains."
    )
    if search.amplified:
        yield "This fit amplifies rounding, so each was also checked in short stretches."


def _locate(record: Diff, a: Trace, b: Trace, parting: Parting) -> Iterator[str]:
    """Record the step and the weight at which the fits part, and yield sentences that say so."""
    problem, step = a.problem, parting.step
    ours, theirs = a.after(step), b.after(step)
    assert ours is not None
    assert theirs is not None
    # As in the search, a softmax's shift is no gap. Centring would spread a NaN to other weights.
    not_finite = ~np.isfinite(ours - theirs)
    gaps = not_finite if not_finite.any() else np.abs(centred(problem.hypothesis, ours - theirs))
    position = int(gaps.argmax())
    record.first_step, record.weight = parting.agreed + 1, problem.name_of(position)
    record.layer = int(record.weight[1:].partition("[")[0])
    epoch, batch = divmod(step - 1, problem.steps_per_epoch)
    digits = 9 if a.dtype == "float32" else 17
    yield (
        f"After step {step:,} (epoch {epoch + 1}, batch {batch + 1:,}), layer {record.layer}'s "
        f"{record.weight} is {ours[position]:.{digits}g} in {a.label}, and "
        f"{theirs[position]:.{digits}g} in {b.label}."
    )
    if parting.agreed + 1 < step:
        yield (
            "An implementation whose optimiser has state cannot be stopped inside a later epoch, "
            f"so they may have parted at any step from {parting.agreed + 1:,}."
        )


def _explain(record: Diff, search: Search, parting: Parting) -> Iterator[str]:
    """Diagnose each side that left the reference, and yield sentences on the cause and its fix.

    The record gets a cause only if every such side has a named one.
    """
    found: list[Diagnosis] = []
    for trace in search.strays(parting.step):
        label = trace.label
        record.strayed.append(label)
        if trace.seen_after(parting.step) is None:
            found.append(Diagnosis(None, "it returns weights that are NaN or infinite"))
        else:
            found.append(diagnose(trace, parting))
        yield f"{label} left the reference: {found[-1].words}."
        for name, words in found[-1].coinciding.items():
            yield f"That is the same arithmetic as {name}: {words}."
        for cause in filter(None, [found[-1].cause, found[-1].besides]):
            yield CAUSES[cause].fix(trace.packages)
    if all(diagnosis.cause not in (None, *UNLISTED) for diagnosis in found):
        record.cause, record.fitted = found[0].cause, list(found[0].fitted)
        record.coinciding = list(found[0].coinciding)
