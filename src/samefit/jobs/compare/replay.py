"""`samefit replay`: fit a stored run's cells again, and compare the answers."""

from typing import cast

from samefit.cell import DEFAULT_TIMEOUT_SECONDS, Progress, no_progress
from samefit.engine.measure import run_tasks, start_run
from samefit.engine.selection import tasks_of_run
from samefit.engine.session import Session
from samefit.errors import UsageError
from samefit.quantities import Number
from samefit.records import store
from samefit.records.answers import compare_answers
from samefit.records.comparison import Replay, ReplayedCell
from samefit.records.history import Point, changes_between
from samefit.records.store import Location


def replay(
    run: Location, *, timeout: Number = DEFAULT_TIMEOUT_SECONDS, progress: Progress = no_progress
) -> Replay:
    """Fit each cell of a stored run again, with its own seed, rows and recipe. Nothing is stored.

    Args:
        run: A stored run, or a folder whose latest run is meant.
        timeout: Seconds for any one import, load or fit.
        progress: Called with a line of text before each step.

    Returns:
        Whether each answer is bit-identical, within rounding or different, and what has changed.

    Raises:
        UsageError: If the run cannot be read, or has no answer.
    """
    old = store.latest_run(run)
    answered = [result for result in old.cells if result.has_answer]
    if not answered:
        raise UsageError(f"no cell of {old.name} gave an answer, so there is nothing to repeat.")
    tasks = tasks_of_run(old, [result.cell for result in answered])
    with Session(threads=cast(int, old.options.get("threads")), timeout=timeout) as session:
        new = start_run(session, old.options)
        run_tasks(new, session, tasks, progress)
    pairs = zip(answered, new.cells, strict=True)
    return Replay(old.name, [_compare(Point(0, old, a), Point(1, new, b)) for a, b in pairs])


def _compare(before: Point, after: Point) -> ReplayedCell:
    """Compare a cell's stored result with its new one."""
    old, new = before.result, after.result
    if not new.has_answer:
        return ReplayedCell(**vars(old.cell), verdict=None, reason=new.reason)
    changes = changes_between(before, after)
    hardware = [point.run.environment.machine.hardware for point in (before, after)]
    if hardware[0] != hardware[1]:
        changes.append(f"hardware: {' → '.join(hardware)}")
    same, gap, bit_identical = compare_answers(old, new)
    # Only a cell that passed has a hash of every epoch. Without one, equal estimates must suffice.
    is_exact = not gap if bit_identical else bit_identical is None and gap == 0
    wrong_before = f"it was wrong before: {old.reason}" if old.status == "failed" else None
    return ReplayedCell(
        **vars(old.cell),
        verdict="different" if not same else "bit-identical" if is_exact else "within rounding",
        gap=gap,
        reason=new.reason or wrong_before,
        changes=changes,
    )
