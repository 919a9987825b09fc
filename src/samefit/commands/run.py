"""`samefit run`"""

from pathlib import Path
from typing import Any

from samefit import store
from samefit.commands.run_table import describe_run
from samefit.commands.terminal import progress_line, show
from samefit.report.junit import render_junit
from samefit.runner import run


def main(*, studies: list[str], as_json: bool, junit: str | None, **options: Any) -> int:
    junit_file = store.output_file(junit) if junit else None
    with progress_line() as progress:
        record = run(studies or None, progress=progress, **options)
    show(*describe_run(record), stderr=as_json)
    if as_json:
        print(record.to_json(), flush=True)
    if junit_file:
        store.write_atomically(junit_file, render_junit(record))
    assert record.path is not None
    show(_write_report(record.path), stderr=as_json)
    return record.exit_status


def _write_report(stored: Path) -> str:
    """The verdict stands even on a host that cannot make the page."""
    try:
        from samefit.commands.report import report_on_new_run

        return f"Report: {report_on_new_run(stored)}"
    except (ImportError, OSError, ValueError) as error:
        return f"No report was written ({error}); `samefit report` can make it from the stored run."
