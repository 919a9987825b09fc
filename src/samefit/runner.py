"""The main job: plan the cells, measure each in turn, and store the run as it grows."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from threadpoolctl import threadpool_limits

import samefit
from samefit import plan, registry, store
from samefit.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from samefit.checks.judge import Judge, NoOptimumError
from samefit.errors import CellError
from samefit.machine import describe_machine, usable_cores
from samefit.measure import measure
from samefit.plan import Names, Number, Selection
from samefit.results import CellResult, Run
from samefit.study import Study
from samefit.workers.pool import WorkerFacts, WorkerPool

Progress = Callable[[str], object]

_MAX_THREADS = 1024
_MAX_TIMEOUT_SECONDS = 7 * 24 * 3600


def run(
    studies: Names = None,
    *,
    impl: Names = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    seed: Number | None = None,
    rows: Number | None = None,
    out: str | os.PathLike[str] | None = "reports",
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = lambda _: None,
) -> Run:
    """Fit, verify and time the chosen cells, as `samefit run` does.

    Names come as a comma list or a sequence. With `out=None` nothing is stored. A bad choice
    raises `UsageError`; a wrong answer or a crash is the status of its cell.
    """
    selection = plan.select(
        studies,
        impl=impl,
        method=method,
        mode=mode,
        device=device,
        dtype=dtype,
        seed=seed,
        rows=rows,
    )
    threads = plan.whole_number(
        "threads", usable_cores() if threads is None else threads, 1, _MAX_THREADS
    )
    timeout = plan.whole_number("timeout", timeout, 1, _MAX_TIMEOUT_SECONDS)
    started = datetime.now(UTC)
    record = Run(
        started=started.isoformat(timespec="microseconds"),
        options=selection.options() | {"threads": threads, "timeout": timeout},
        environment={"samefit": samefit.__version__, "machine": describe_machine()},
        path=None if out is None else store.new_run_path(Path(out).expanduser(), started),
    )
    # Idle BLAS threads spin for a while, which would disturb the next timed fit.
    with threadpool_limits(1), WorkerPool(threads=threads, timeout=timeout) as pool:
        progress("starting " + ", ".join(selection.implementations))
        workers = _start_workers(selection, pool)
        record.environment["workers"] = [
            {"impl": name, "mode": mode, "threads": threads, **asdict(facts)}
            for (name, mode), facts in workers.items()
        ]
        found = {name: {"cpu"} for name in selection.implementations}
        for (name, _), facts in workers.items():
            found[name].update(facts.devices)
        cells = list(selection.cells(found))
        judges = _Judges(selection.studies, record)
        for number, cell in enumerate(cells, start=1):
            progress(f"[{number}/{len(cells)}] {cell}")
            record.cells.append(_settle(cell, selection, judges, pool))
            record.complete = number == len(cells)
            if record.path:
                store.write_atomically(record.path, record.to_json())
    return record


def _start_workers(selection: Selection, pool: WorkerPool) -> dict[tuple[str, str], WorkerFacts]:
    wanted = {
        (name, mode): (implementation, mode)
        for name, implementation in selection.implementations.items()
        for mode in selection.modes_of(implementation)
        if not registry.not_installed(implementation)
        and set(selection.methods) & set(implementation.methods)
    }
    pool.start_all(wanted.values())
    workers = {}
    for key, pair in wanted.items():
        with contextlib.suppress(CellError):  # Each of its cells reports it.
            _, workers[key] = pool.get(*pair)
    return workers


def _settle(
    cell: Cell, selection: Selection, judge_of: Callable[[Cell], Judge], pool: WorkerPool
) -> CellResult:
    implementation = selection.implementations[cell.impl]
    missing = registry.not_installed(implementation)
    if missing and selection.implementations_named:
        return CellResult(cell, "error", f"{cell.impl} is {missing}")
    if reason := plan.why_not_applicable(cell, implementation):
        return CellResult(cell, "skipped", reason)
    if missing:
        return CellResult(cell, "skipped", f"{cell.impl} is {missing}")
    try:
        judge = judge_of(cell)
    except NoOptimumError as error:
        return CellResult(cell, "skipped", str(error))
    return measure(cell, implementation, judge, pool)


class _Judges:
    """Holds one judge at a time, as problems can be large, and notes each study in the run."""

    def __init__(self, studies: dict[str, Study], record: Run) -> None:
        self._studies, self._record = studies, record
        self._current: dict[tuple[str, str], Judge] = {}

    def __call__(self, cell: Cell) -> Judge:
        key = cell.study, cell.method
        if key not in self._current:
            self._current.clear()
            study = self._studies[cell.study]
            self._current[key] = judge = Judge(study, cell.method, seed=cell.seed, rows=cell.rows)
            described = study.describe(seed=cell.seed, rows=cell.rows)
            self._record.studies[cell.study] = described | {"data_hash": judge.problem.data_hash}
        return self._current[key]
