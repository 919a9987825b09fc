"""Implement the commands that read stored records: report and history."""

import gc
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from samefit.cli.terminal import show, write
from samefit.errors import ExitStatus
from samefit.records import store
from samefit.records.blocks import Block, Notes, Styled, TextTable
from samefit.records.record import StoredRecord, tally
from samefit.records.run import Run
from samefit.records.store import Archive
from samefit.report.run_blocks import step_in_words
from samefit.report.summary import Summary
from samefit.report.views import views_of

_LISTED_RUNS = 20


def report_command(*, runs: list[str], out: str | None, markdown: bool) -> int:
    """Run `samefit report`: write the HTML page, or print or write a Markdown summary."""
    archive = _read(runs, only_runs=False)
    if markdown:
        text = "\n\n".join(view.markdown() for view in views_of(archive, Summary(archive)))
        if not out:
            write(text)
            return ExitStatus.OK
    file = store.output_file(out or _page_beside(Path(runs[0]).expanduser()))
    store.write_atomically(file, text + "\n" if markdown else _page(archive))
    show(f"Report: {file}")
    return ExitStatus.OK


def report_on_new(record: StoredRecord) -> Path:
    """Write the page for a record that has just been stored, and return its file."""
    assert record.path is not None
    file = _page_beside(record.path)
    archive = _read([str(file.parent)], only_runs=False)
    if isinstance(record, Run):
        # Drop later runs, which come from a concurrent job or from another machine's clock.
        del archive.runs[[run.name for run in archive.runs].index(record.name) + 1 :]
    else:
        archive.others[record.kind] = record
    store.write_atomically(file, _page(archive))
    return file


def history_command(*, runs: list[str], as_json: bool, every_run: bool, csv: str | None) -> int:
    """Run `samefit history`: list the stored runs and their steps, and write any CSV file."""
    summary = Summary(_read(runs, only_runs=True))
    if csv:
        from samefit.records.export import to_csv, to_frame  # pandas is slow to import.

        file = store.output_file(csv)
        store.write_atomically(file, to_csv(to_frame(summary.archive.runs)))
        show(f"Wrote {file}", stderr=True)
    if as_json:
        write(json.dumps(_history_document(summary)))
    else:
        steps = [step_in_words(step) for step in summary.steps]
        show(*_run_tables(summary, every_run), Notes(steps or ["No step in time or in answer."]))
    return ExitStatus.OK


def _read(names: list[str], *, only_runs: bool) -> Archive:
    """Read stored records, and report on standard error any files that were left out."""
    archive = store.read_archive(names, only_runs=only_runs)
    gc.freeze()  # Or the collector would walk them all, again and again, while the charts load.
    show(*(f"samefit: left out {reason}" for reason in archive.left_out), stderr=True)
    return archive


def _page(archive: Archive) -> str:
    from samefit.report.page import render_page  # Its charts are slow to import.

    return render_page(archive)


def _page_beside(location: Path) -> Path:
    """Return the page's place in the output folder that holds this file, or these files."""
    folder = location if location.is_dir() else location.parent
    return (folder.parent if folder.name in store.FOLDERS else folder) / "report.html"


def _run_tables(summary: Summary, every_run: bool) -> Iterator[Block]:
    """Yield a table for each kind of machine: the latest runs, and those at which a step began."""
    runs = summary.archive.runs
    kinds: dict[int, set[str]] = defaultdict(set)
    for step in summary.steps:
        kinds[step.point.number].add(step.kind)
    tables: dict[str, list[list[str]]] = defaultdict(list)
    for number, run in enumerate(runs, start=1):
        if every_run or number > len(runs) - _LISTED_RUNS or number in kinds:
            cells = tally(cell.status for cell in run.cells) + (
                "" if run.complete else ", interrupted"
            )
            row = [str(number), run.name, cells, ", ".join(sorted(kinds[number]))]
            tables[run.environment.machine.hardware].append(row)
    for hardware, rows in tables.items():
        yield Styled((hardware, "strong"))
        yield from (TextTable([["run", "file", "cells", "step"], *rows], "words"), "")
    if hidden := len(runs) - sum(map(len, tables.values())):
        yield f"{hidden} earlier runs have no step; --all lists them."


def _history_document(summary: Summary) -> dict[str, Any]:
    """Return the document that `samefit history --json` prints."""
    return {
        "runs": [
            {
                "number": number,
                "run": run.name,
                "started": run.start_time.isoformat(),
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
