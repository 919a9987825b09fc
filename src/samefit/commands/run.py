"""`samefit run`"""

from typing import Any

from samefit import store
from samefit.commands.new_page import write_page
from samefit.commands.run_table import describe_run
from samefit.commands.terminal import progress_line, show
from samefit.draws import draws_file, save_draws
from samefit.plan import split_names
from samefit.report.junit import render_junit
from samefit.runner import run


def main(
    *, studies: list[str], as_json: bool, junit: str | None, draws: str | None, **options: Any
) -> int:
    junit_file = store.output_file(junit) if junit else None
    saved = draws_file(draws, split_names(options["method"] or ())) if draws else None
    with progress_line() as progress:
        record = run(studies or None, progress=progress, **options)
    show(*describe_run(record), stderr=as_json)
    if as_json:
        print(record.to_json(), flush=True)
    if junit_file:
        store.write_atomically(junit_file, render_junit(record))
    sampled = [(it.cell, it.draws) for it in record.cells if saved and it.draws is not None]
    for number, (cell, values) in enumerate(sampled, start=1):
        assert saved is not None
        file = saved.with_stem(f"{saved.stem}-{number}") if len(sampled) > 1 else saved
        save_draws(file, values, record.studies[cell.study]["terms"])
        show(f"Draws of {cell}: {file}", stderr=as_json)
    stored = record.path
    assert stored is not None
    show(write_page(lambda report: report.report_on_new_run(stored)), stderr=as_json)
    return record.exit_status
