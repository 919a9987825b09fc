"""`samefit fit`"""

import json
from pathlib import Path
from typing import Any

from samefit.cli.terminal import progress_line, show, write
from samefit.errors import UsageError
from samefit.records import store
from samefit.records.blocks import Notes
from samefit.records.draws import draws_file, save_draws
from samefit.records.export import to_csv
from samefit.records.record import as_json_data
from samefit.tables.document import refusal_of
from samefit.tables.fitting import fit


def fit_command(*, as_json: bool, **options: Any) -> int:
    try:
        return _fit_and_write(as_json=as_json, **options)
    except UsageError as error:
        if as_json:
            write(json.dumps(refusal_of(error)))
        raise


def _fit_and_write(
    *,
    table: str,
    formula: str,
    as_json: bool,
    predict: str | None,
    report: str | None,
    draws: str | None,
    out: str,
    **options: Any,
) -> int:
    if "~" in table and "~" not in formula and not Path(table).expanduser().exists():
        raise UsageError("the table comes first, and then the formula.")
    inputs = [Path(it).expanduser().resolve() for it in (table, predict) if it]
    page = (
        None
        if report is None
        else _output(report or Path(out, f"{Path(table).stem}-fit.html"), inputs)
    )
    if page and page.suffix not in (".html", ".htm"):
        raise UsageError(f"the report is a page, so its name should end in .html, unlike {page}.")
    sheet = _output(Path(out, f"{Path(predict).stem}-predictions.csv"), inputs) if predict else None
    saved = draws_file(draws, [options["method"]]) if draws else None
    with progress_line() as progress:
        found = fit(formula, table, progress=progress, **options)
    document, written = found.to_dict(), []
    if sheet:
        predictions = found.predict(predict)
        rows = predictions.rename_axis("row").reset_index()
        store.write_atomically(sheet, to_csv(rows.assign(row=rows["row"] + 1)))
        written.append(f"Predictions: {sheet}")
        if as_json:
            document["predictions"] = as_json_data(predictions.to_dict("list"))
    if saved:
        save_draws(saved, found.draws, found.terms)
        written.append(f"Draws: {saved}")
    if page:
        from samefit.report.fit_page import render_fit_page

        store.write_atomically(page, render_fit_page(found, Path(table).name))
        written.append(f"Report: {page}")
    show(Notes([str(found)]), *written, stderr=as_json)
    if as_json:
        write(json.dumps(document, allow_nan=False))
    return found.exit_status


def _output(name: str | Path, inputs: list[Path]) -> Path:
    file = store.output_file(name)
    if file.resolve() in inputs:
        raise UsageError(f"will not overwrite {file}, which is a table that was given.")
    return file
