"""Charts of steady time from run to run, with the steps marked."""

from collections import defaultdict

from samefit.history.series import Series
from samefit.history.steps import Step
from samefit.report import vega
from samefit.report.summary import Summary
from samefit.report.vega import Chart, category, chart, layer

# These keep the page small, however long the history.
MAX_CHARTS, MAX_POINTS, _MAX_MARKS = 18, 40_000, 50
_MAX_RUNS_WITH_DOTS = 60
_STEP_COLOURS = {"slower": vega.RED, "faster": "#2da44e", "answer": "#8f7ee6"}


def history_charts(summary: Summary) -> dict[str, list[Chart]]:
    """By hardware: a chart for each workload that has two runs or more, the latest first."""
    groups = defaultdict(list)
    for series in summary.series:
        if len(series.points) > 1:
            cell = series.cell
            title = f"{cell.study} {cell.method}, {cell.rows:,} rows, seed {cell.seed}"
            groups[series.hardware, title].append(series)
    latest = sorted(groups, key=lambda key: -max(s.points[-1].number for s in groups[key]))
    shown = latest[:MAX_CHARTS]
    length = MAX_POINTS // max(1, sum(len(groups[key]) for key in shown))
    charts = defaultdict(list)
    for hardware, title in shown:
        members = groups[hardware, title]
        steps = [step for step in summary.steps if any(step.series is s for s in members)]
        if drawn := _chart(title, members, steps, length):
            charts[hardware].append(drawn)
    return charts


def _chart(title: str, members: list[Series], steps: list[Step], length: int) -> Chart | None:
    rows = []
    varied = [n for n in ("mode", "dtype", "device") if _varies(members, n)]
    for series in members:
        points = series.points[-length:]
        rows.append(
            {
                "impl": series.cell.impl,
                "variant": " ".join(getattr(series.cell, name) for name in varied),
                "run": [point.number for point in points],
                # A wrong answer has no time, and leaves a gap.
                "ms": [
                    float(f"{p.result.steady * 1000:.4g}") if p.result.seconds.fit else None
                    for p in points
                ],
            }
        )
    if not any(any(row["ms"]) for row in rows):
        return None
    x = vega.number("run", "run number", nice=False, padding=8) | {
        "axis": {"tickMinStep": 1, "format": "d"}
    }
    encoding = {
        "x": x,
        "y": vega.log_number("ms", "milliseconds (log scale)", nice=False, padding=10),
        "color": vega.implementation_colours(series.cell.impl for series in members),
        **({"strokeDash": category("variant")} if varied else {}),
    }
    dots = max(len(row["run"]) for row in rows) <= _MAX_RUNS_WITH_DOTS
    first = min(series.points[-length:][0].number for series in members)
    marks = [
        {
            "run": step.point.number,
            "step": step.kind,
            "fit": str(step.series.cell),
            "what": step.description[:200],
            "changed": step.cause[:200],
        }
        for step in steps[-_MAX_MARKS:]
        if step.point.number >= first
    ]
    lines = layer("line", encoding, strokeWidth=1.5, point={"size": 16} if dots else False)
    layers = [lines | {"transform": [{"flatten": ["run", "ms"]}]}]
    if marks:
        kinds = {
            kind: c for kind, c in _STEP_COLOURS.items() if any(m["step"] == kind for m in marks)
        }
        marking = {
            "x": x,
            "stroke": vega.colours("step", kinds, title="step"),
            "tooltip": vega.tooltip("run", "fit", "what", "changed"),
        }
        layers.insert(
            0, vega.on_rows(marks, layer("rule", marking, strokeWidth=2, strokeDash=[5, 3]))
        )
    return chart(title, rows, *layers)


def _varies(members: list[Series], name: str) -> bool:
    kinds = {(series.cell.impl, getattr(series.cell, name)) for series in members}
    return len(kinds) > len({series.cell.impl for series in members})
