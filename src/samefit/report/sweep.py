"""What the terminal, the page and the Markdown summary say about a sweep."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from samefit.blocks import Block
from samefit.claim import Figure, Line
from samefit.report import vega
from samefit.report.figures import figure_chart
from samefit.report.vega import Chart, category, chart, layer
from samefit.sweeping.record import Sweep, SweptCell
from samefit.units import format_seconds

_MAX_CHARTED_CELLS, _MAX_CHARTED_WEIGHTS = 12, 40


def sweep_blocks(sweep: Sweep) -> Iterator[Block]:
    for cell in sweep.cells:
        if cell.status != "skipped" or cell.counts:
            yield from ("", *_of_cell(cell, sweep.terms.get(cell.study, [])))
    if sweep.falls:
        yield ""
        yield [
            ["RMSE falls as this power of the rows (theory: -0.5)", "power"],
            *([it.fit, _with_error(it.slope, it.slope_error, ".3f")] for it in sweep.falls),
        ]
    if sweep.pairs:
        yield ""
        yield (
            "Accuracy on further rows, paired by seed; equivalent means within "
            f"{sweep.pairs[0].margin:g}."
        )
        yield [
            ["", "difference", "90% interval", "verdict", "sd between seeds", "between frameworks"],
            *(
                [
                    f"{it.fit}: {it.a} less {it.b}",
                    f"{it.difference:.2g}",
                    f"{it.interval[0]:.2g} to {it.interval[1]:.2g}",
                    it.verdict,
                    f"{it.sd_between_seeds:.2g}",
                    f"{it.sd_between_frameworks:.2g}",
                ]
                for it in sweep.pairs
            ),
        ]
    yield ""
    yield from sweep.notes
    yield from dict.fromkeys(
        f"Skipped: {it.reason}" for it in sweep.cells if it.status == "skipped" and not it.counts
    )
    if sweep.resumed:
        yield f"{sweep.resumed:,} fits were kept from an interrupted sweep."


def _of_cell(cell: SweptCell, terms: list[str]) -> Iterator[Block]:
    counts = ", ".join(f"{count:,} {status}" for status, count in cell.counts.items())
    yield f"{cell.label}: {counts or cell.status}"
    if cell.reason:
        yield from cell.reason.splitlines()
    if cell.coverage:
        columns = (
            (cell.bias, cell.bias_error, ".2g"),
            (cell.rmse, cell.rmse_error, ".3g"),
            (cell.coverage, cell.coverage_error, ".3f"),
        )
        shown = (
            [_with_error(*pair, form) for pair in zip(values, errors, strict=False)]
            for values, errors, form in columns
        )
        yield [
            ["± Monte Carlo error", "bias", "RMSE", "95% coverage"],
            *map(list, zip(terms, *shown, strict=False)),
        ]
    if cell.missed is not None:
        yield f"Share that missed the optimum: {_with_error(cell.missed, cell.missed_error, '.3f')}"
    if cell.accuracy is not None:
        yield f"Mean accuracy on further rows: {cell.accuracy:.5f}"
    for machine, seconds in cell.seconds.items():
        yield f"Median load and fit on {machine}, beside other fits: {format_seconds(seconds)}"


def _with_error(value: float | None, error: float | None, form: str) -> str:
    if value is None:
        return "NA"
    return format(value, form) + (f" ± {error:.2g}" if error is not None and error >= 0 else "")


def sweep_charts(sweep: Sweep) -> Iterator[Chart | None]:
    lines = []
    for fall in sweep.falls:
        rows = np.array(fall.rows, float)
        lines.append(Line.of(fall.fit, np.log10(rows), fall.rmse))
        lines.append(
            Line.of("1/√n", np.log10(rows), fall.rmse[-1] * np.sqrt(rows[-1] / rows), "dashes")
        )
    yield figure_chart(
        Figure("Error against rows", "rows, as a power of ten", "RMSE", lines, log_y=True)
    )
    yield _spreads(sweep)
    for cell in [it for it in sweep.cells if it.coverage][:_MAX_CHARTED_CELLS]:
        terms = sweep.terms.get(cell.study, [])[:_MAX_CHARTED_WEIGHTS]
        yield _intervals(f"Coverage: {cell.label}", terms, cell.coverage, cell.coverage_error, 0.95)
        yield _intervals(f"Bias: {cell.label}", terms, cell.bias, cell.bias_error, 0)


def _intervals(
    title: str, terms: list[str], values: list[Any], errors: list[Any], ideal: float
) -> Chart:
    rows = [
        {
            "term": term,
            "value": value,
            "low": value - 2 * (error or 0),
            "high": value + 2 * (error or 0),
        }
        for term, value, error in zip(
            terms, values, np.nan_to_num(np.array(errors, float)).tolist(), strict=False
        )
        if value is not None
    ]
    axis = partial(vega.number, title="± two Monte Carlo errors", padding=10)
    return vega.intervals(title, rows, axis, ideal)


def _spreads(sweep: Sweep) -> Chart | None:
    rows = [
        {"pair": f"{it.a}, {it.b}: {it.fit}", "between": name, "sd": size}
        for it in sweep.pairs[:_MAX_CHARTED_CELLS]
        for name, size in (("seeds", it.sd_between_seeds), ("frameworks", it.sd_between_frameworks))
    ]
    encoding = {
        "y": category("pair", axis={"labelLimit": 200}),
        "x": vega.number("sd", "standard deviation of accuracy", zero=True, padding=10),
        "color": vega.colours(
            "between", dict(zip(("seeds", "frameworks"), vega.PALETTE, strict=False))
        ),
        "tooltip": vega.tooltip("pair", "between", "sd"),
    }
    title = "Spread between seeds, and between frameworks"
    return (
        chart(title, rows, layer("circle", encoding, size=70), height=11 * len(rows) + 20)
        if rows
        else None
    )
