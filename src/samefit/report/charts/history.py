"""Chart steady time from run to run, with the steps marked."""

from collections import defaultdict

from samefit.records.history import Series, Step
from samefit.report.charts import vega
from samefit.report.charts.vega import Chart, chart, layer
from samefit.report.summary import Summary, describe_variant, varied_fields

# These keep the page small, however long the history.
MAX_CHARTS, _MAX_POINTS = 18, 40_000
_MAX_MARKS, _MAX_LABELS, _MAX_RUNS_WITH_DOTS = 50, 4, 60


def history_charts(summary: Summary) -> dict[str, list[Chart]]:
    """Return, by hardware, a chart for each workload with two runs or more, the latest first."""
    groups = defaultdict(list)
    for series in summary.series:
        if len(series.points) > 1:
            cell = series.cell
            title = f"{cell.study} {cell.method}, {cell.rows:,} rows, seed {cell.seed}"
            if cell.is_workload:
                title = f"{cell.study}, seed {cell.seed}"
            groups[series.hardware, title].append(series)
    latest = sorted(
        groups, key=lambda key: -max(member.points[-1].number for member in groups[key])
    )
    shown = latest[:MAX_CHARTS]
    max_runs = _MAX_POINTS // max(1, sum(len(groups[key]) for key in shown))
    charts = defaultdict(list)
    for hardware, title in shown:
        members = groups[hardware, title]
        steps = [step for step in summary.steps if any(step.series is member for member in members)]
        if drawn := _chart(title, members, steps, max_runs):
            charts[hardware].append(drawn)
    return charts


def _chart(title: str, members: list[Series], steps: list[Step], max_runs: int) -> Chart | None:
    """Chart the last `max_runs` points of each series, or return None if none has a time."""
    rows: list[vega.Spec] = []
    varied = varied_fields([series.cell for series in members])
    for series in members:
        points = series.points[-max_runs:]
        rows.append(
            {
                "impl": series.cell.impl,
                "variant": describe_variant(series.cell, varied) or "default",
                "run": [point.number for point in points],
                # A wrong answer has no time, and leaves a gap.
                "ms": [
                    float(f"{point.result.steady * 1000:.4g}")
                    if point.result.seconds["fit"]
                    else None
                    for point in points
                ],
            }
        )
    times = [time for row in rows for time in row["ms"] if time]
    if not times:
        return None
    x = vega.number("run", "run number", nice=False, padding=8) | {
        "axis": {"tickMinStep": 1, "format": "d"}
    }
    encoding = {
        "x": x,
        "y": vega.log_number("ms", "milliseconds (log scale)", times, padding=10),
        "color": vega.implementation_colours(series.cell.impl for series in members),
        **vega.dashes_by_variant(rows),
    }
    has_dots = max(len(row["run"]) for row in rows) <= _MAX_RUNS_WITH_DOTS
    first = min(series.points[-max_runs:][0].number for series in members)
    marked = [step for step in steps[-_MAX_MARKS:] if step.point.number >= first]
    lines = layer("line", encoding, strokeWidth=1.5, point={"size": 16} if has_dots else False)
    lines["transform"] = [{"flatten": ["run", "ms"]}]
    return chart(title, rows, lines, *(_marks(marked, x) if marked else []))


def _marks(steps: list[Step], x: vega.Spec) -> list[vega.Spec]:
    """Return layers with a dashed line at each step, and labels above the latest few."""
    rows = [
        {
            "run": step.point.number,
            "welcome": step.is_welcome,
            "label": f"{step.series.cell.impl}: {step.kind}",
            "fit": str(step.series.cell),
            "what": step.description[:200],
            "changed": step.cause[:200],
        }
        for step in steps
    ]
    colour = {"condition": {"test": "datum.welcome", "value": "#2da44e"}, "value": vega.RED}
    details = {"x": x, "tooltip": vega.tooltip("run", "fit", "what", "changed")}
    rules = layer("rule", details | {"stroke": colour}, strokeWidth=2, strokeDash=[5, 3])
    naming = details | {"text": {"field": "label"}, "fill": colour, "y": {"value": 0}}
    labels = [
        vega.on_rows([row], layer("text", naming, dy=-8 - 12 * index))
        for index, row in enumerate(rows[-_MAX_LABELS:])
    ]
    return [vega.on_rows(rows, rules), *labels]
