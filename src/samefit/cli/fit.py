"""Implement `samefit fit`, which fits a formula to a user's table."""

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
    """Run `samefit fit`. With `--json`, a usage error is printed as a JSON document too."""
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
    """Check the output files, fit the table, and then write and print the results."""
    if "~" in table and "~" not in formula and not Path(table).expanduser().exists():
        raise UsageError("the table comes first, and then the formula.")
    inputs = [Path(name).expanduser().resolve() for name in (table, predict) if name]
    page_file = (
        None
        if report is None
        else _output(report or Path(out, f"{Path(table).stem}-fit.html"), inputs)
    )
    if page_file and page_file.suffix not in (".html", ".htm"):
        raise UsageError(
            f"the report is a page, so its name should end in .html, unlike {page_file}."
        )
    predictions_file = (
        _output(Path(out, f"{Path(predict).stem}-predictions.csv"), inputs) if predict else None
    )
    draws_path = draws_file(draws, [options["method"]]) if draws else None
    with progress_line() as progress:
        fitted = fit(formula, table, progress=progress, **options)
    document, written = fitted.to_dict(), []
    if predictions_file:
        predictions = fitted.predict(predict)
        rows = predictions.rename_axis("row").reset_index()
        store.write_atomically(predictions_file, to_csv(rows.assign(row=rows["row"] + 1)))
        written.append(f"Predictions: {predictions_file}")
        if as_json:
            document["predictions"] = as_json_data(predictions.to_dict("list"))
    if draws_path:
        save_draws(draws_path, fitted.draws, fitted.terms)
        written.append(f"Draws: {draws_path}")
    if page_file:
        from samefit.report.fit_page import render_fit_page

        store.write_atomically(page_file, render_fit_page(fitted, Path(table).name))
        written.append(f"Report: {page_file}")
    show(Notes([str(fitted)]), *written, stderr=as_json)
    if as_json:
        write(json.dumps(document, allow_nan=False))
    return fitted.exit_status


def _output(name: str | Path, inputs: list[Path]) -> Path:
    """Return the path of an output file. Raises UsageError if it is one of the input tables."""
    file = store.output_file(name)
    if file.resolve() in inputs:
        raise UsageError(f"will not overwrite {file}, which is a table that was given.")
    return file
