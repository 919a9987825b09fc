"""`samefit history`"""

import json
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from samefit import store
from samefit.commands.report import warn_of
from samefit.commands.terminal import plain_table, show
from samefit.errors import ExitStatus
from samefit.history.archive import read_archive
from samefit.history.records import StoredRun
from samefit.history.steps import Step
from samefit.report.summary import Summary
from samefit.results import tally

_LISTED_RUNS = 20


def main(*, runs: list[str], as_json: bool, every_run: bool, csv: str | None) -> int:
    summary = Summary(read_archive(runs))
    warn_of(summary.archive.left_out)
    if csv:
        from samefit.history.frame import to_frame  # pandas is slow to import.
        from samefit.spreadsheet import to_csv

        file = store.output_file(csv)
        store.write_atomically(file, to_csv(to_frame(summary.archive.runs)))
        show(f"Wrote {file}", stderr=True)
    if as_json:
        print(json.dumps(_document(summary)))
    else:
        show(*_runs(summary, every_run), *_steps(summary.steps))
    return ExitStatus.OK


def _runs(summary: Summary, every_run: bool) -> Iterator[RenderableType]:
    """A table for each kind of machine: the latest runs, and those at which a step began."""
    runs = summary.archive.runs
    kinds: dict[int, set[str]] = {}
    for step in summary.steps:
        kinds.setdefault(step.point.number, set()).add(step.kind)
    listed = [
        (number, run)
        for number, run in enumerate(runs, start=1)
        if every_run or number > len(runs) - _LISTED_RUNS or number in kinds
    ]
    for hardware in dict.fromkeys(run.environment.machine.hardware for _, run in listed):
        table = plain_table("run", "file", "cells", "step")
        for number, run in listed:
            if run.environment.machine.hardware == hardware:
                marks = Text(", ".join(sorted(kinds.get(number, ()))), "bold")
                table.add_row(str(number), run.name, _cells(run), marks)
        yield from (Text(hardware, "bold"), table, "")
    if len(listed) < len(runs):
        yield f"{len(runs) - len(listed)} earlier runs have no step; --all lists them."


def _cells(run: StoredRun) -> str:
    return tally(cell.status for cell in run.cells) + ("" if run.complete else ", interrupted")


def _steps(steps: list[Step]) -> Iterator[RenderableType]:
    for step in steps:
        cell = step.series.cell
        yield Text.assemble((f"run {step.point.number}", "bold"), f"  {cell}, {cell.rows:,} rows")
        yield Text(f"  {step.description}", "green" if step.is_welcome else "red")
        yield f"  changed: {step.cause}"
    if not steps:
        yield "No step in time or in answer."


def _document(summary: Summary) -> dict[str, Any]:
    return {
        "runs": [
            {
                "number": number,
                "run": run.name,
                "started": run.started.isoformat(),
                "hardware": run.environment.machine.hardware,
                "exit_status": run.exit_status,
            }
            for number, run in enumerate(summary.archive.runs, start=1)
        ],
        "steps": [
            {
                "number": step.point.number,
                "run": step.point.run.name,
                "hardware": step.series.hardware,
                **vars(step.series.cell),
                **{key: getattr(step, key) for key in ("kind", "ratio", "description", "changes")},
            }
            for step in summary.steps
        ],
        "left_out": summary.archive.left_out,
    }
