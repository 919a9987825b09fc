"""Charts of one study's verified times."""

from samefit.history.records import StoredCell
from samefit.report import vega
from samefit.report.summary import Summary
from samefit.report.vega import Chart, category, chart, layer
from samefit.units import format_seconds

_ROW_HEIGHT = 22
_PHASES = {"import": vega.GREY, "load": "#56b4e9", "compile": "#8f7ee6", "fit": "#00a077"}


def steady_chart(summary: Summary, study: str) -> Chart | None:
    rows = [
        {
            "fit": summary.label(cell),
            "impl": cell.impl,
            "median": cell.steady * 1000,
            "low": min(cell.seconds.fit) * 1000,
            "high": max(cell.seconds.fit) * 1000,
            "time": format_seconds(cell.steady) + " (disturbed)" * cell.is_disturbed,
            "samples": len(cell.seconds.fit),
        }
        for cell in _timed(summary, study)
    ]
    if not rows:
        return None
    # One axis for all studies, with room on the right for the labels.
    every = [
        seconds * 1000
        for name in summary.studies
        for cell in _timed(summary, name)
        for seconds in cell.seconds.fit
    ]
    low, high = min(every), max(every)
    domain = [low / 1.5, high * 2 * (high / low) ** 0.3]

    def at(field: str) -> vega.Spec:
        x = vega.log_number(field, "milliseconds (log scale)", domain, domain=domain)
        return {"y": category("fit"), "x": x}

    colour = {"color": vega.implementation_colours(summary.implementations, legend=None)}
    details = {"tooltip": vega.tooltip("fit", "time", "samples")}
    return chart(
        study,
        rows,
        layer("rule", at("low") | colour | {"x2": {"field": "high"}}, strokeWidth=2),
        layer("circle", at("median") | colour | details, size=70, opacity=1),
        layer("text", at("high") | {"text": {"field": "time"}}, align="left", dx=8),
        height=_ROW_HEIGHT * len(rows),
    )


def first_fit_chart(summary: Summary, study: str) -> Chart | None:
    rows = []
    for cell in _timed(summary, study):
        times = cell.seconds
        fit = min(cell.steady, times.first_fit or 0)
        spent = times.imports or 0, times.load or 0, (times.first_fit or 0) - fit, fit
        cache = f" ({cell.compile_cache} cache)" if cell.compile_cache else ""
        for order, (phase, seconds) in enumerate(zip(_PHASES, spent, strict=True)):
            about = {"fit": summary.label(cell) + cache, "phase": phase, "order": order}
            rows.append(about | {"seconds": seconds, "time": format_seconds(seconds)})
    encoding = {
        "y": category("fit"),
        "x": vega.number("seconds", "seconds", zero=True),
        "color": vega.colours("phase", _PHASES, legend={"columns": 4, "columnPadding": 6}),
        "order": {"field": "order"},
        "tooltip": vega.tooltip("fit", "phase", "time"),
    }
    height = _ROW_HEIGHT * len(rows) // len(_PHASES)
    return chart(study, rows, layer("bar", encoding), height=height) if rows else None


def _timed(summary: Summary, study: str) -> list[StoredCell]:
    """In the run's order, which puts stock beside tuned and CPU beside GPU."""
    return [cell for cell in summary.top_rung(study) if cell.status == "passed"]
