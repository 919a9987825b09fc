"""`samefit diff`: open two sides on one workload, and have its oracle find where they part."""

from dataclasses import replace
from typing import Any

from samefit.cell import (
    DEFAULT_OUT,
    DEFAULT_STUDIES,
    DEFAULT_TIMEOUT_SECONDS,
    Progress,
    no_progress,
)
from samefit.contract import Implementation
from samefit.engine import functions, registry
from samefit.engine.launch import Origin
from samefit.engine.runner import Runner
from samefit.engine.selection import Name, cell_options, select
from samefit.engine.session import Session
from samefit.engine.sides import (
    REFERENCE,
    Side,
    SideName,
    implementations_for,
    open_sides,
    parse_side,
)
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError, UsageError
from samefit.quantities import Number
from samefit.records import store
from samefit.records.diff import Diff
from samefit.records.record import command_line
from samefit.records.store import Location
from samefit.worker.functions import Function

_FUNCTION_TIMEOUT_SECONDS = 60


def diff(
    a: SideName,
    b: SideName = REFERENCE,
    study: Name = DEFAULT_STUDIES[0],
    *,
    impl: str | Function | None = None,
    mode: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    rows: Number | None = None,
    seed: Number | None = None,
    optimizer: str | None = None,
    learning_rate: Number | None = None,
    batch_size: Number | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    out: Location | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number | None = None,
    progress: Progress = no_progress,
) -> Diff:
    """Find the first step at which two fits part, and say why.

    Args:
        a: A side: an implementation, "file.py:fit", "current", requirements such as "jax==0.10.1",
            an interpreter, a git revision, or a Python function, which is called in this process.
        b: Another side, or by default "reference", which is the oracle itself.
        study: A name, or the path of a study file.
        impl: What a side such as a revision runs. The default is the other side's.
        mode: "stock" is a framework's usual loop, and "tuned", the default, a compiled one.
        device: "cpu", the default, "gpu", or one GPU such as "gpu:1".
        dtype: "float32", the default, or "float64".
        rows: The size of the data. The default is the study's.
        seed: Draws the data, the starting weights and the batch order.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: The default is the study's, or one that suits `optimizer`.
        batch_size: Rows in each step.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        out: The folder in which the result is stored. With None, nothing is.
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one call. The default is 60 for functions, and otherwise 600.
        progress: Called with a line of text before each step.

    Returns:
        Whether the fits are the same and right, and if not, the step and the cause.

    Raises:
        UsageError: If a choice is not valid.
        InstallError: If a side's environment cannot be built.
    """
    options = cell_options(locals())
    sides = [parse_side(each, names_first=True) for each in (a, b)]
    task = _choose_task(sides, study, options)
    assert task.source is not None
    recipe = task.source.describe(task.cell.seed, task.cell.rows).recipe
    if timeout is None:
        fitted = [side.impl or task.cell.impl for side in sides if not side.is_reference]
        are_functions = all(map(functions.is_function, fitted))
        timeout = _FUNCTION_TIMEOUT_SECONDS if are_functions else DEFAULT_TIMEOUT_SECONDS
    command = command_line(["diff", sides[0].label, sides[1].label], {"study": study, **options})
    with Session(threads=threads, timeout=timeout) as session:
        # With a blank implementation, the oracle follows the recipe's own formula. A side may not.
        oracle = task.source.oracle(task.cell, Implementation("", ()))
        record = Diff(
            a=_label_of(sides[0]),
            b=_label_of(sides[1]),
            study=task.cell.study,
            rows=task.cell.rows,
            seed=task.cell.seed,
            dtype=task.cell.dtype,
            recipe=str(recipe or ""),
            steps=oracle.workload.steps,
            command=command,
        )
        store.reserve(record, out)
        first, second = _open(sides, task, session, progress)
        try:
            oracle.locate(record, first, second, progress)
        except (CellError, NotApplicableError) as error:
            record.explanation = str(error)
        if record.same and first and second:
            progress("they agree; checking that they are right")
            _verify_both(record, first, second)
    store.save(record)
    return record


def _choose_task(sides: list[Side], study: Name, options: dict[str, Any]) -> Task:
    """Return the one cell to follow. Each side may then put its own implementation in it."""
    live = [side for side in sides if not side.is_reference]
    if not live:
        raise UsageError("name a side other than the reference.")
    is_workload = functions.is_function(study) or registry.load_source(str(study)).is_as_written
    if is_workload or any(functions.is_workload(side.impl) for side in live):
        raise UsageError("diff cannot follow a workload; `samefit compare` names the wrong array.")
    if any(side.stored for side in live):
        raise UsageError(
            "a stored run holds no steps to follow; try `samefit compare` or `replay`."
        )
    # So `diff train.py:fit main` follows that function at both revisions.
    named = options.get("impl")
    deciding = live if named else [side for side in live if side.impl] or live
    defaults: dict[str, Any] = {"device": "cpu", "impl": implementations_for(deciding, named)}
    tasks = select(study, method="sgd", **defaults | options).tasks
    for name in ("study", "impl", "mode", "device", "dtype", "rows"):
        if len(values := dict.fromkeys(str(getattr(task.cell, name)) for task in tasks)) > 1:
            raise UsageError(
                f"diff follows one fit, so it takes one value for --{name}: {' or '.join(values)}."
            )
    return tasks[0]


def _label_of(side: Side) -> str:
    return functions.as_implementation(side.impl).name if callable(side.impl) else side.label


def _open(
    sides: list[Side], task: Task, session: Session, progress: Progress
) -> list[Runner | None]:
    """Return a runner for each side, or None for the reference."""
    live = [side for side in sides if not side.is_reference]
    runners = []
    for side, opened in zip(live, open_sides(live, [task], session, progress), strict=True):
        side_task = opened.task_for(task)
        if reason := side_task.why_not_applicable():
            raise UsageError(f"{reason}, so it has no steps to compare.")
        if callable(side.impl):
            side_task = replace(side_task, origin=Origin(in_process=True))
        runners.append(Runner(session, side_task, _label_of(side)))
    return [None if side.is_reference else runners.pop(0) for side in sides]


def _verify_both(record: Diff, a: Runner, b: Runner) -> None:
    """Judge two sides that agree, as `run` and `compare` would: they may share a fault."""
    wrong = {}
    for role, runner in (("a", a), ("b", b)):
        try:
            oracle = runner.session.oracle(runner.task)
            with runner.load(oracle.workload) as loaded:
                checker = oracle.checker(runner.pinned(), loaded)
                failure = checker.verify(checker.fit()).failure
        except (CellError, NotApplicableError) as error:
            record.same = None
            record.explanation += f"\nIt is not known whether {runner.label} is right: {error}"
            continue
        if failure:
            wrong[role] = f"But {runner.label} is wrong: {failure}."
    if wrong:
        record.same = True
        record.wrong = "both" if len(wrong) == 2 else "a" if "a" in wrong else "b"
        advice = "To see why, diff one of them against the reference."
        record.explanation = "\n".join([record.explanation, *dict.fromkeys(wrong.values()), advice])
