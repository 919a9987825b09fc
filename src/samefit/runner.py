"""The main job: plan the cells, measure each in turn, and store the run as it grows."""

import os
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import samefit
from samefit import plan, store
from samefit.cell import DEFAULT_OUT, DEFAULT_TIMEOUT_SECONDS, Cell, Progress
from samefit.machine import describe_machine
from samefit.measure import measure
from samefit.plan import Names, Selection
from samefit.quantities import Number
from samefit.results import Run
from samefit.session import Session
from samefit.study_notes import note_claim, note_formula, note_prior, note_study


def run(
    studies: Names = None,
    *,
    impl: Names = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    seed: Number | None = None,
    rows: Number | Iterable[Number] | None = None,
    precision: str | None = None,
    deterministic: bool = False,
    out: str | os.PathLike[str] | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = lambda _: None,
    **recipe: Number | None,
) -> Run:
    """Fit, verify and time the chosen cells, as `samefit run` does.

    Names come as a comma list or a sequence. With `out=None` nothing is stored. A bad choice
    raises `UsageError`; a wrong answer or a crash is the status of its cell. `recipe` takes
    `optimizer`, `learning_rate`, `batch_size`, `epochs`, `l2`, `momentum`, `epsilon`, `depth` and
    `prior_sd`.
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
        precision=precision,
        deterministic=deterministic,
        **recipe,
    )
    session = Session(selection, threads=threads, timeout=timeout)
    return run_cells(selection, session, session.cells(), out, progress)


def run_cells(
    selection: Selection,
    session: Session,
    cells: list[Cell],
    out: str | os.PathLike[str] | None,
    progress: Progress,
) -> Run:
    started = datetime.now(UTC)
    path = None if out is None else store.new_run_path(Path(out).expanduser(), started)
    progress("starting " + ", ".join(selection.implementations))
    with session:
        record = Run(
            started=started.isoformat(timespec="microseconds"),
            options=selection.options() | {"threads": session.threads, "timeout": session.timeout},
            environment={
                "samefit": samefit.__version__,
                "machine": describe_machine(),
                "workers": [
                    {"impl": name, **asdict(setup), **asdict(facts)}
                    for (name, setup), facts in session.workers.items()
                ],
            },
            notes=session.notes(),
            path=path,
        )
        for number, cell in enumerate(cells, start=1):
            progress(f"[{number}/{len(cells)}] {cell.name(with_rows=record.is_ladder)}")
            result = measure(session, cell)
            record.cells.append(result)
            if result.verdict.checks:
                note_study(record, selection, session.judge(cell), cell)
                note_claim(record, selection, session.judge(cell), result)
                note_formula(record, selection, session, cell)
                note_prior(record, selection, result)
            record.complete = number == len(cells)
            if path:
                _store(record, path)
    return record


def _store(record: Run, path: Path) -> None:
    """If the disk is full the run goes on, since its caller can still be given every cell."""
    try:
        store.write_atomically(path, record.to_json())
        record.store_error = None
    except OSError as error:
        record.store_error = error.strerror
