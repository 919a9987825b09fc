"""Chart a comparison, a diff and a sweep."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from samefit.claim import Figure, Line
from samefit.records.comparison import Comparison
from samefit.records.diff import Diff
from samefit.records.record import Record
from samefit.records.sweep import Sweep
from samefit.report.charts import vega
from samefit.report.charts.figures import figure_chart
from samefit.report.charts.vega import Chart, category, chart, layer

_COLOURS = {
    "same": "#00a077",
    "not slower": "#7cbf4f",
    "faster": "#3b8fd4",
    "slower": vega.RED,
    "inconclusive": "#e69f00",
}
_WIDEST = 100  # An interval is cut off at this many times its estimate, or it would hide the rest.


def record_charts(record: Record) -> list[Chart | None]:
    """Return the charts that follow a record's blocks. A run has whole sections of its own."""
    if isinstance(record, Comparison):
        return [ratio_chart(record)]
    if isinstance(record, Diff):
        return [gap_chart(record)]
    return list(sweep_charts(record)) if isinstance(record, Sweep) else []


def ratio_chart(comparison: Comparison) -> Chart | None:
    """Chart each cell's ratio of new time to base time, or return None if none was timed."""
    rows: list[dict[str, Any]] = [
        {
            "fit": cell.name(with_rows=comparison.is_ladder),
            "speed": cell.speed,
            "ratio": cell.ratio,
            "low": max(cell.interval[0], cell.ratio / _WIDEST),
            "high": min(cell.interval[1], cell.ratio * _WIDEST),
            "new over base": cell.ratio_in_words,
        }
        for cell in comparison.cells
        if cell.ratio and cell.interval
    ]
    if not rows:
        return None
    band = {"low": 1 / (1 + comparison.threshold), "high": 1 + comparison.threshold}
    ends = [row[key] for row in [band, *rows] for key in ("low", "high")]

    def at(field: str) -> vega.Spec:
        return {
            "x": vega.log_number(field, "new time over base time (log scale)", ends, padding=12)
        }

    span = at("low") | {"x2": {"field": "high"}}
    speed_colours = {
        speed: colour
        for speed, colour in _COLOURS.items()
        if any(row["speed"] == speed for row in rows)
    }
    marks = {
        "y": category("fit", axis={"labelLimit": 260}),
        "color": vega.colours("speed", speed_colours),
        "tooltip": vega.tooltip("fit", "speed", "new over base"),
    }
    return chart(
        "Steady time, with the threshold shaded",
        rows,
        vega.on_rows([band], layer("rect", span, color=vega.GREY, opacity=0.2)),
        vega.on_rows([{"ratio": 1}], layer("rule", at("ratio"))),
        layer("rule", span | marks, strokeWidth=2),
        layer("circle", at("ratio") | marks, size=70, opacity=1),
        height=24 * len(rows) + 12,
    )


_GAP, _ROUNDING = "largest gap in a weight", "what rounding explains"
_FLOOR = 1e-3  # A gap of zero is drawn at this share of the allowance, as the scale is logarithmic.


def gap_chart(diff: Diff) -> Chart | None:
    """Chart the gap at each checked step beside what rounding explains, if there are any steps."""
    rows: list[dict[str, Any]] = [
        {
            "step": checked.step,
            "line": line,
            "size": vega.drawable(max(size, _FLOOR * checked.allowed)),
        }
        for checked in diff.gaps
        for line, size in ((_GAP, checked.gap), (_ROUNDING, checked.allowed))
        if size is not None
    ]
    if not rows:
        return None
    step = vega.log_number("step", "step (log scale)", [row["step"] for row in rows], padding=12)
    encoding = {
        "x": step,
        "y": vega.log_number("size", "gap (log scale)", [row["size"] for row in rows], padding=12),
        "color": vega.colours("line", {_GAP: vega.PALETTE[0], _ROUNDING: vega.GREY}),
        "tooltip": vega.tooltip("step", "line", "size"),
    }
    first_difference = [{"step": diff.first_step}] if diff.first_step else []
    return chart(
        "The gap at each step that was checked",
        rows,
        vega.on_rows(
            first_difference, layer("rule", {"x": step}, color=vega.RED, strokeDash=[4, 3])
        ),
        layer("line", encoding, strokeWidth=1.5),
        layer("circle", encoding, size=28, opacity=1),
    )


_MAX_CHARTED_CELLS, _MAX_CHARTED_WEIGHTS = 12, 40


def sweep_charts(sweep: Sweep) -> Iterator[Chart | None]:
    """Yield charts of RMSE against rows, the spread of accuracy, and cells' coverage and bias.

    A chart that would be empty is None.
    """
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
    for cell in [swept for swept in sweep.cells if swept.coverage][:_MAX_CHARTED_CELLS]:
        terms = sweep.terms.get(cell.study, [])[:_MAX_CHARTED_WEIGHTS]
        yield _intervals(f"Coverage: {cell.label}", terms, cell.coverage, cell.coverage_error, 0.95)
        yield _intervals(f"Bias: {cell.label}", terms, cell.bias, cell.bias_error, 0)


def _intervals(
    title: str, terms: list[str], values: list[Any], errors: list[Any], ideal: float
) -> Chart:
    """Chart each term's value, ± two Monte Carlo errors, against the `ideal` value."""
    rows = [
        {
            "term": term,
            "value": value,
            "low": value - 2 * error,
            "high": value + 2 * error,
        }
        for term, value, error in zip(
            terms, values, np.nan_to_num(np.array(errors, float)).tolist(), strict=False
        )
        if value is not None
    ]
    axis = partial(vega.number, title="± two Monte Carlo errors", padding=10)
    return vega.intervals(title, rows, axis, ideal)


def _spreads(sweep: Sweep) -> Chart | None:
    """Chart how much accuracy varies between seeds, beside how much between frameworks."""
    rows = [
        {"pair": f"{pair.a}, {pair.b}: {pair.fit}", "between": name, "sd": size}
        for pair in sweep.pairs[:_MAX_CHARTED_CELLS]
        for name, size in (
            ("seeds", pair.sd_between_seeds),
            ("frameworks", pair.sd_between_frameworks),
        )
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
