"""Chart the figures that a study's claim stored, and a posterior."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from samefit.claim import Figure, Line
from samefit.posterior import Picture, Posterior
from samefit.report.charts import vega
from samefit.report.charts.vega import Chart, chart, layer, number

_MARKS: dict[str, tuple[str, dict[str, Any]]] = {
    "points": ("circle", {"size": 26, "opacity": 0.75}),
    "line": ("line", {"strokeWidth": 2}),
    "thin": ("line", {"strokeWidth": 0.8, "opacity": 0.8}),
    "dashes": ("line", {"strokeWidth": 2, "strokeDash": [6, 4]}),
}


def figure_chart(figure: Figure, height: int = 220) -> Chart | None:
    """Chart a figure's lines and points, or return None if it has nothing to draw."""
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


_MAX_DENSITIES, _MAX_TRACES = 8, 10
_RIDGE_HEIGHT, _WIDEST_LOG_RATIO = 1.3, 25


def posterior_charts(posterior: Posterior, terms: Sequence[str]) -> Iterator[Chart | None]:
    """Yield charts of the odds ratios' densities, and then the traces of the first few terms.

    The first term is the intercept, which has no odds ratio.
    """
    pictures = dict(zip(terms, posterior.pictures, strict=False))
    if slopes := dict(list(pictures.items())[1:]):
        yield _ridges(slopes)
        yield _densities(slopes)
    for term, picture in list(pictures.items())[:_MAX_TRACES]:
        lines = [
            Line(
                f"chain {chain}",
                [index * posterior.draws / len(trace) for index in range(len(trace))],
                trace,
                "thin",
            )
            for chain, trace in enumerate(picture.traces, start=1)
        ]
        yield figure_chart(Figure(f"Trace of {term}", "draw", term, lines), height=120)


def _ratio(log_ratio: float) -> float:
    """Return an odds ratio from its logarithm, clipped so that it can be drawn."""
    return math.exp(max(-_WIDEST_LOG_RATIO, min(log_ratio, _WIDEST_LOG_RATIO)))


def _densities(pictures: dict[str, Picture]) -> Chart | None:
    """Chart the first few terms' densities, transformed from log-odds to odds ratios."""
    lines = [
        Line(
            term,
            list(map(_ratio, picture.grid)),
            [
                height / _ratio(log_ratio)
                for log_ratio, height in zip(picture.grid, picture.density, strict=False)
            ],
        )
        for term, picture in list(pictures.items())[:_MAX_DENSITIES]
    ]
    return figure_chart(Figure("Densities of the odds ratios", "odds ratio", "density", lines))


def _ridges(pictures: dict[str, Picture]) -> Chart | None:
    """Chart each term's density on its own row of a ridgeline plot, over a log axis."""
    rows: list[dict[str, Any]] = [
        {
            "term": term,
            "ratio": _ratio(log_ratio),
            "base": -index,
            "top": _RIDGE_HEIGHT * height / (max(picture.density) or 1) - index,
        }
        for index, (term, picture) in enumerate(pictures.items())
        for log_ratio, height in zip(picture.grid, picture.density, strict=False)
    ]
    if not rows:
        return None
    ratios = [1.0, *(row["ratio"] for row in rows)]
    x = {"x": vega.log_number("ratio", "odds ratio (log scale)", ratios, padding=12)}
    y = vega.number("top", nice=False) | {"axis": None}
    labels = [{"term": term, "top": 0.35 - index} for index, term in enumerate(pictures)]
    ridge = x | {"y": y, "y2": {"field": "base"}, "detail": {"field": "base"}}
    return chart(
        "Odds ratios; the line at 1 is no effect",
        rows,
        layer("area", ridge, color=vega.PALETTE[0], opacity=0.5, line=True),
        vega.on_rows([{"ratio": 1}], layer("rule", x, strokeDash=[4, 3])),
        vega.on_rows(
            labels,
            layer(
                "text",
                {"x": {"value": 0}, "y": y, "text": {"field": "term"}},
                align="right",
                dx=-4,
                limit=140,
            ),
        ),
        height=max(120, 28 * len(pictures)),
    )
