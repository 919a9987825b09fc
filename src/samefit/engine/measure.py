"""Turn tasks into a run: verify each cell, and only then time it."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import samefit
from samefit.cell import Progress
from samefit.engine.machine import describe_machine
from samefit.engine.runner import Runner
from samefit.engine.sampler import Sampler, WrongAnswerError
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError, OutOfMemoryError
from samefit.records import store
from samefit.records.evidence import Cost
from samefit.records.run import CellResult, Environment, Run, WorkerRecord

# Whatever can end one cell without ending the job.
CELL_FAILURES = WrongAnswerError, CellError, NotApplicableError, MemoryError


def start_run(session: Session, options: dict[str, Any], notes: Iterable[str] = ()) -> Run:
    """Return the record of a run that has no cells yet. `options` are those that repeat it."""
    options = options | {"threads": session.threads, "timeout": session.timeout}
    environment = Environment(samefit.__version__, describe_machine(), [])
    return Run(options, environment, list(notes), studies={}, cells=[], complete=False)


def run_tasks(run: Run, session: Session, tasks: Sequence[Task], progress: Progress) -> None:
    """Measure each task in turn, adding it to the run, and saving that after every cell."""
    progress("starting " + ", ".join(dict.fromkeys(task.cell.impl for task in tasks)))
    run.environment.workers = start_workers(session, tasks)
    for number, task in enumerate(tasks, start=1):
        progress(f"[{number}/{len(tasks)}] {task.cell.name(with_rows=run.is_ladder)}")
        result = measure(session, task)
        run.cells.append(_annotated(run, result, session, task) if result.has_answer else result)
        run.complete = number == len(tasks)
        store.save(run)


def start_workers(session: Session, tasks: Iterable[Task]) -> list[WorkerRecord]:
    """Start every worker that the tasks need, side by side, and describe those that started.

    Nothing is raised here, as each cell reports its own worker's trouble.
    """
    launches = {}
    for task in (each for chosen in tasks for each in (chosen, chosen.plain)):
        if (key := (task.cell.impl, task.cell.setup, task.code.backend)) not in launches:
            with contextlib.suppress(CellError, NotApplicableError):
                launches[key] = Runner(session, task).launch()
    session.pool.start_all(launches.values())
    workers = []
    for (impl, setup, _), launch in launches.items():
        with contextlib.suppress(CellError):
            workers.append(
                WorkerRecord(impl=impl, **vars(setup), **vars(session.pool.facts(launch)))
            )
    return workers


def measure(session: Session, task: Task) -> CellResult:
    """Verify and time one task. A failure is not raised, but becomes the status of the result.

    A cell with TF32 or determinism is followed by the same cell without, which shows their cost.
    That must pass too: only at full precision are the checks tight enough to prove the code.
    """
    cell, result = task.cell, _attempt(session, task)
    if not (cell.choices and result.status == "passed"):
        return result
    plain = _attempt(session, task.plain)
    if plain.status != "passed":
        return replace(plain, **vars(cell), reason=f"without {cell.choices}: {plain.reason}")
    gap, plain_gap = map(session.oracle(task).prediction_gap, (result, plain))
    change = (result.accuracy or 0) - (plain.accuracy or 0)
    return replace(result, cost=Cost(result.steady, plain.steady, gap, plain_gap, change))


def result_of_failure(session: Session, task: Task, error: Exception) -> CellResult:
    """Return the result of a task that raised one of `CELL_FAILURES`."""
    cell, reason = task.cell, str(error)
    if isinstance(error, WrongAnswerError):
        oracle = session.oracle(task)
        verdict = replace(
            oracle.summarise(error.verdict, error.path, cell.precision), path=error.path
        )
        return CellResult(
            **vars(cell), **vars(verdict), oracle=oracle.name, status="failed", reason=reason
        )
    if isinstance(error, NotApplicableError):
        return CellResult(**vars(cell), status="skipped", reason=reason)
    if isinstance(error, OutOfMemoryError | MemoryError):
        monitor = session.monitor(cell) if isinstance(error, OutOfMemoryError) else None
        where = monitor.describe_memory() if monitor else "the host"
        advice = "a smaller model or batch" if cell.is_workload else "fewer --rows"
        reason = f"out of memory on {where}; try {advice}\n{error}"
    return CellResult(**vars(cell), status="error", reason=reason)


def _attempt(session: Session, task: Task) -> CellResult:
    """Verify and time one task, trying once more in a new worker if it runs out of memory."""

    def verify_and_time() -> CellResult:
        with Sampler(session, task) as sampler:
            return sampler.sample_steadily()

    try:
        try:
            return verify_and_time()
        except OutOfMemoryError:
            # Frameworks keep the memory of earlier cells, which must not count against this one.
            session.clear(task.cell.device)
            return verify_and_time()
    except CELL_FAILURES as error:
        return result_of_failure(session, task, error)


def _annotated(run: Run, result: CellResult, session: Session, task: Task) -> CellResult:
    """Describe a cell's study in the run, and return the result as its source annotates it.

    If a study is fitted at several numbers of rows, the description is of the latest, which is the
    largest.
    """
    oracle, earlier = session.oracle(task), run.studies.get(result.study)
    assert task.source is not None
    if earlier is None or earlier.rows != result.rows:
        run.studies[result.study] = study = task.source.describe(result.seed, result.rows)
        study.data_hash = oracle.workload.data_hash
        study.data_hashes = {
            **(earlier.data_hashes if earlier else {}),
            str(study.rows): study.data_hash,
        }
    return task.source.annotate(run, result, oracle)
