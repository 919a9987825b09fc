"""Charts of steady time against rows, with the points at which a GPU overtakes the CPU."""

from collections import defaultdict

from samefit.history.records import StoredCell
from samefit.report import vega
from samefit.report.summary import Summary, describe_variant, varied_fields
from samefit.report.vega import Chart, category, chart, layer
from samefit.units import format_seconds


def ladder_charts(summary: Summary) -> list[Chart]:
    """One for each study and method."""
    groups = defaultdict(list)
    for cell in summary.run.cells:
        if cell.status == "passed":
            groups[cell.study, cell.method].append(cell)
    return [_chart(summary, *key, cells) for key, cells in groups.items()]


def _chart(summary: Summary, study: str, method: str, cells: list[StoredCell]) -> Chart:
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
    place = {
        "x": x,
        "y": vega.log_number("ms", "milliseconds (log scale)", times, padding=10),
        "color": vega.implementation_colours(cell.impl for cell in cells),
    }
    several = len({point["variant"] for point in points}) > 1
    line = place | ({"strokeDash": category("variant")} if several else {})
    layers = [
        layer("line", line, strokeWidth=1.5),
        layer("circle", place | {"tooltip": vega.tooltip("fit", "rows", "time")}, opacity=1),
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
        ring = place | {"tooltip": vega.tooltip("impl", "crossover")}
        layers.append(vega.on_rows(crossings, layer("point", ring, shape="diamond", size=160)))
    return chart(f"{study} {method}", points, *layers)
