"""A claim's figures, which its study stored as plain lines and points."""

from itertools import cycle
from typing import Any

from samefit.claim import Figure
from samefit.report import vega
from samefit.report.vega import Chart, chart, layer, number

_MARKS: dict[str, tuple[str, dict[str, Any]]] = {
    "points": ("circle", {"size": 26, "opacity": 0.75}),
    "line": ("line", {"strokeWidth": 2}),
    "thin": ("line", {"strokeWidth": 0.8, "opacity": 0.8}),
    "dashes": ("line", {"strokeWidth": 2, "strokeDash": [6, 4]}),
}


def figure_chart(figure: Figure, height: int = 220) -> Chart | None:
    rows: list[dict[str, Any]] = [
        {"series": line.name, "kind": line.kind, "piece": piece, "x": x, "y": vega.drawable(y)}
        for piece, line in enumerate(figure.lines)
        for x, y in zip(line.x, line.y, strict=False)
        if y > 0 or not figure.log_y
    ]
    if not rows:
        return None
    y = number("y", figure.y_title, nice=False, padding=8)
    if figure.log_y:
        y = vega.log_number("y", figure.y_title, [row["y"] for row in rows], padding=8)
    palette = dict(zip(dict.fromkeys(row["series"] for row in rows), cycle(vega.PALETTE)))
    encoding = {
        "x": number("x", figure.x_title, nice=False, padding=8),
        "y": y,
        "color": vega.colours("series", palette, legend={"columns": 2, "labelLimit": 200}),
        "detail": {"field": "piece"},
        "tooltip": vega.tooltip("series", "x", "y"),
    }
    layers = (
        vega.on_rows(drawn, layer(mark, encoding, **style))
        for kind, (mark, style) in _MARKS.items()
        if (drawn := [row for row in rows if row["kind"] == kind])
    )
    return chart(figure.title, [], *layers, height=height)
