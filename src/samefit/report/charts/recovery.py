"""Chart one study's estimates, with 95% intervals, against the truth."""

from typing import Any

from samefit.oracles.dense.checks.ending import interval_reach
from samefit.report.charts import vega
from samefit.report.charts.vega import Chart, Spec, category, chart, layer
from samefit.report.summary import Summary

_MAX_SEPARATE_WEIGHTS = 6
_WEIGHTS_PER_CHART = 9


def recovery_charts(summary: Summary, name: str) -> list[Chart]:
    """Return a chart for each of a study's weights, or for each group of them if it has many."""
    study = summary.run.studies[name]
    if not any(cell.weights for cell in summary.top_rung(name)):
        return []
    count = len(study.terms)
    if count <= _MAX_SEPARATE_WEIGHTS:
        return [_one_weight(summary, name, index) for index in range(count)]
    return [
        _many_weights(summary, name, range(first, min(first + _WEIGHTS_PER_CHART, count)))
        for first in range(0, count, _WEIGHTS_PER_CHART)
    ]


def _one_weight(summary: Summary, name: str, index: int) -> Chart:
    """Chart every fit's estimate of one weight, with lines at its true and published values."""
    study = summary.run.studies[name]
    marks = [
        {"estimate": result.estimate[index], "line": "published"} for result in study.published
    ]
    if study.truth:
        marks.insert(0, {"estimate": study.truth[index], "line": "truth"})
    rows = _rows(summary, name, index, origin=0)
    return chart(
        study.terms[index],
        rows,
        *_guides(marks, None),
        *_intervals(summary, {"y": category("fit")}, None, legend=None, size=55),
        height=20 * len(rows),
    )


def _many_weights(summary: Summary, name: str, indices: range) -> Chart:
    """Chart several weights on one axis, as differences from the truth if that is known."""
    study = summary.run.studies[name]
    truth = study.truth or [0.0] * len(study.terms)
    rows = [row for index in indices for row in _rows(summary, name, index, origin=truth[index])]
    title = "estimate minus truth" if study.truth else "estimate"
    position = {"y": category("term"), "yOffset": category("fit")}
    return chart(
        f"{study.terms[indices[0]]} to {study.terms[indices[-1]]}",
        rows,
        *_guides([{"estimate": 0, "line": "truth"}] if study.truth else [], title),
        *_intervals(summary, position, title, legend={"columns": 2}, size=14),
        height=len(rows) * 4 + len(indices) * 8,
    )


def _rows(summary: Summary, name: str, index: int, *, origin: float) -> list[dict[str, Any]]:
    """Return each fit's estimate of one weight and its interval, measured from `origin`."""
    rows = []
    for cell in summary.top_rung(name):
        if cell.weights:
            value = vega.drawable(cell.weights[index])
            hypothesis, margin = summary.run.studies[name].hypothesis, 0.0
            if hypothesis and cell.std_error:
                margin = interval_reach(hypothesis, cell.rows) * cell.std_error[index]
            rows.append(
                {
                    "fit": summary.label(cell) + (" (wrong)" if cell.status == "failed" else ""),
                    "impl": cell.impl,
                    "wrong": cell.status == "failed",
                    "term": summary.run.studies[name].terms[index],
                    "estimate": value - origin,
                    "low": value - origin - margin,
                    "high": value - origin + margin,
                    "value": f"{cell.weights[index]:.6g} ± {margin:.3g}",
                }
            )
    return rows


def _intervals(
    summary: Summary, position: Spec, title: str | None, *, legend: Spec | None, size: int
) -> list[Spec]:
    """Return the layers that draw each estimate as a dot on its interval, in red if it is wrong."""
    colour = vega.implementation_colours(summary.implementations, legend=legend)
    colour["condition"] = vega.RED_IF_WRONG
    shared = position | {"color": colour, "tooltip": vega.tooltip("fit", "term", "value")}
    return [
        layer(
            "rule",
            shared | {"x": vega.number("low", title), "x2": {"field": "high"}},
            strokeWidth=1.5,
        ),
        layer("circle", shared | {"x": vega.number("estimate", title)}, size=size, opacity=1),
    ]


def _guides(marks: list[dict[str, Any]], title: str | None) -> list[Spec]:
    """Return the layer of vertical lines at true and published values, if there are any."""
    dashes = {"truth": [1, 0], "published": [4, 3]}
    lines = list(dict.fromkeys(mark["line"] for mark in marks))
    scale = {"domain": lines, "range": [dashes[line] for line in lines]}
    encoding = {"x": vega.number("estimate", title), "strokeDash": category("line", scale=scale)}
    return [vega.on_rows(marks, layer("rule", encoding, strokeWidth=1.5))] if marks else []
