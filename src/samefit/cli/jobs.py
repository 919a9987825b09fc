"""Implement the commands that run a job: run, compare, bisect, diff, replay and sweep."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import samefit
from samefit.cli.terminal import progress_line, show, write
from samefit.engine.selection import split_names
from samefit.errors import ExitStatus
from samefit.records import store
from samefit.records.blocks import Styled, Tone
from samefit.records.comparison import Bisection
from samefit.records.draws import draws_file, save_draws
from samefit.records.record import Record, StoredRecord
from samefit.report.junit import render_junit
from samefit.report.views import view_of

_TONES: dict[ExitStatus, Tone] = {ExitStatus.OK: "good", ExitStatus.WRONG_ANSWER: "bad"}


def run_command(*, as_json: bool, junit: str | None, draws: str | None, **options: Any) -> int:
    """Run `samefit run`, and write the JUnit file and posterior draws if they were asked for."""
    junit_file = store.output_file(junit) if junit else None
    draws_path = draws_file(draws, split_names(options["method"] or ())) if draws else None
    with progress_line() as progress:
        run = samefit.run(progress=progress, **options)

    def write_files() -> None:
        if junit_file:
            store.write_atomically(junit_file, render_junit(run))
        sampled = [cell for cell in run.cells if cell.status == "passed" and cell.draws is not None]
        for number, cell in enumerate(sampled if draws_path else [], start=1):
            assert draws_path is not None
            numbered = (
                draws_path.with_stem(f"{draws_path.stem}-{number}")
                if len(sampled) > 1
                else draws_path
            )
            save_draws(numbered, cell.draws, run.studies[cell.study].terms)
            show(f"Draws of {cell}: {numbered}", stderr=as_json)

    return _deliver(run, as_json, write_files)


def compare_command(*, as_json: bool, junit: str | None, **options: Any) -> int:
    """Run `samefit compare`, and write the JUnit file if it was asked for."""
    junit_file = store.output_file(junit) if junit else None
    with progress_line() as progress:
        comparison = samefit.compare(progress=progress, **options)

    def write_files() -> None:
        if junit_file:
            store.write_atomically(junit_file, render_junit(comparison))

    return _deliver(comparison, as_json, write_files)


def _job_command(name: str, *, as_json: bool, **options: Any) -> int:
    """Call the function `samefit.NAME`, print its record, and return the exit status."""
    with progress_line() as progress:
        record = getattr(samefit, name)(progress=progress, **options)
    return _deliver(record, as_json)


bisect_command = partial(_job_command, "bisect")
diff_command = partial(_job_command, "diff")
replay_command = partial(_job_command, "replay")
sweep_command = partial(_job_command, "sweep")


def _deliver(record: Record, as_json: bool, write_files: Callable[[], None] = lambda: None) -> int:
    """Print a record, write its files and its page, and return the exit status.

    Output that cannot be written turns a success into a failure, but never hides a wrong answer.
    """
    view, stored = view_of(record), record.comparison if isinstance(record, Bisection) else record
    conclusion = record.conclusion, _TONES.get(record.outcome, "warning")
    lines = [*view.blocks, Styled(conclusion, f": {view.detail}." if view.detail else "")]
    if view.next_command:
        lines.append(f"Run this next: {view.next_command}")
    if stored.store_error:
        lines.append(
            f"Could not store it in {stored.path}: {stored.store_error}. --json prints it."
        )
    elif stored.path:
        lines.append(f"Stored in {stored.path}")
    try:
        show(*lines, stderr=as_json)
        if as_json:
            write(record.to_json())
        write_files()
        if isinstance(stored, StoredRecord):
            show(_write_page(stored), stderr=as_json)
    except OSError as error:
        if record.exit_status != ExitStatus.WRONG_ANSWER:
            raise
        with contextlib.suppress(OSError):
            show(f"samefit: {error}", stderr=True)
    return record.exit_status


def _write_page(record: StoredRecord) -> str:
    """Write the HTML report, and return a line that says where it is or why there is none.

    A failure is not raised, so that the verdict stands even on a host that cannot make the page.
    """
    try:
        from samefit.cli.archive import report_on_new

        return f"Report: {report_on_new(record)}"
    except (ImportError, OSError, ValueError) as error:
        return f"No report was written ({error}); `samefit report` can make it from what is stored."
