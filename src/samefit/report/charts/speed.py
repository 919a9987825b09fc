"""Chart a run's verified times: by implementation, by phase, and against the number of rows."""

from collections import defaultdict

from samefit.quantities import format_seconds
from samefit.records.run import CellResult
from samefit.report.charts import vega
from samefit.report.charts.vega import Chart, category, chart, layer
from samefit.report.summary import Summary, describe_variant, varied_fields

_ROW_HEIGHT = 22
_PHASES = {"import": vega.GREY, "load": "#56b4e9", "compile": "#8f7ee6", "fit": "#00a077"}


def steady_chart(summary: Summary, study: str) -> Chart | None:
    """Chart the median and range of a study's steady times, or return None if it has none."""
    rows = [
        {
            "fit": summary.label(cell),
            "impl": cell.impl,
            "median": cell.steady * 1000,
            "low": min(cell.seconds["fit"]) * 1000,
            "high": max(cell.seconds["fit"]) * 1000,
            "time": format_seconds(cell.steady) + (" (disturbed)" if cell.is_disturbed else ""),
            "samples": len(cell.seconds["fit"]),
        }
        for cell in _timed(summary, study)
    ]
    if not rows:
        return None
    # One axis for all studies, with room on the right for the labels.
    all_times = [
        seconds * 1000
        for name in summary.studies
        for cell in _timed(summary, name)
        for seconds in cell.seconds["fit"]
    ]
    low, high = min(all_times), max(all_times)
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
    """Chart where the time to each first answer went, or return None if no cell was timed.

    The phases are import, load, compile and fit. Compile time is taken to be the first fit's excess
    over a steady one.
    """
    rows = []
    for cell in _timed(summary, study):
        times = cell.timing
        assert times is not None
        fit = min(cell.steady, times.first_fit)
        spent = times.imports, times.load, times.first_fit - fit, fit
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


def _timed(summary: Summary, study: str) -> list[CellResult]:
    """Return a study's timed cells at its largest size.

    They keep the run's order, which puts stock beside tuned and CPU beside GPU.
    """
    return [cell for cell in summary.top_rung(study) if cell.status == "passed"]


def ladder_charts(summary: Summary) -> list[Chart]:
    """Return a chart of time against the number of rows, for each study and method."""
    groups = defaultdict(list)
    for cell in summary.run.cells:
        if cell.status == "passed":
            groups[cell.study, cell.method].append(cell)
    return [_ladder_chart(summary, *key, cells) for key, cells in groups.items()]


def _ladder_chart(summary: Summary, study: str, method: str, cells: list[CellResult]) -> Chart:
    """Chart these cells' times against their rows, with a diamond where a GPU overtakes the CPU."""
    varied = varied_fields([cell.cell for cell in cells])
    points = [
        {
            "fit": summary.label(cell),
            "impl": cell.impl,
            "variant": describe_variant(cell.cell, varied) or "default",
            "rows": cell.rows,
            "ms": cell.steady * 1000,
            "time": format_seconds(cell.steady),
        }
        for cell in cells
    ]
    rungs = sorted({cell.rows for cell in cells})
    x = vega.log_number("rows", "rows (log scale)", rungs, padding=14)
    x["axis"] = {"values": rungs, "format": "~s"}
    times = [cell.steady * 1000 for cell in cells]
    encoding = {
        "x": x,
        "y": vega.log_number("ms", "milliseconds (log scale)", times, padding=10),
        "color": vega.implementation_colours(cell.impl for cell in cells),
    }
    layers = [
        layer("line", encoding | vega.dashes_by_variant(points), strokeWidth=1.5),
        layer("circle", encoding | {"tooltip": vega.tooltip("fit", "rows", "time")}, opacity=1),
    ]
    crossings = [
        {
            "impl": crossover.cell.impl,
            "rows": crossover.point[0],
            "ms": crossover.point[1] * 1000,
            "crossover": crossover.description,
        }
        for crossover in summary.crossovers
        if crossover.point and (crossover.cell.study, crossover.cell.method) == (study, method)
    ]
    if crossings:
        marker = encoding | {"tooltip": vega.tooltip("impl", "crossover")}
        layers.append(vega.on_rows(crossings, layer("point", marker, shape="diamond", size=160)))
    return chart(f"{study} {method}", points, *layers)
