"""A posterior's odds ratios, as densities and as a ridge plot, and its traces."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from samefit.claim import Figure, Line
from samefit.posterior import Picture, Posterior
from samefit.report import vega
from samefit.report.figures import figure_chart
from samefit.report.vega import Chart, chart, layer

_MAX_DENSITIES, _MAX_TRACES = 8, 10
_RIDGE_HEIGHT, _WIDEST_LOG_RATIO = 1.3, 25


def posterior_charts(posterior: Posterior, terms: Sequence[str]) -> Iterator[Chart | None]:
    """The first term is the intercept, which has no odds ratio."""
    pictures = dict(zip(terms, posterior.pictures, strict=False))
    if slopes := dict(list(pictures.items())[1:]):
        yield _ridges(slopes)
        yield _densities(slopes)
    for term, picture in list(pictures.items())[:_MAX_TRACES]:
        lines = [
            Line(
                f"chain {number}",
                [it * posterior.draws / len(trace) for it in range(len(trace))],
                trace,
                "thin",
            )
            for number, trace in enumerate(picture.traces, start=1)
        ]
        yield figure_chart(Figure(f"Trace of {term}", "draw", term, lines), height=120)


def _ratio(log_ratio: float) -> float:
    return math.exp(max(-_WIDEST_LOG_RATIO, min(log_ratio, _WIDEST_LOG_RATIO)))


def _densities(pictures: dict[str, Picture]) -> Chart | None:
    lines = [
        Line(
            term,
            list(map(_ratio, it.grid)),
            [height / _ratio(at) for at, height in zip(it.grid, it.density, strict=False)],
        )
        for term, it in list(pictures.items())[:_MAX_DENSITIES]
    ]
    return figure_chart(Figure("Densities of the odds ratios", "odds ratio", "density", lines))


def _ridges(pictures: dict[str, Picture]) -> Chart | None:
    rows: list[dict[str, Any]] = [
        {
            "term": term,
            "ratio": _ratio(at),
            "base": -place,
            "top": _RIDGE_HEIGHT * height / (max(it.density) or 1) - place,
        }
        for place, (term, it) in enumerate(pictures.items())
        for at, height in zip(it.grid, it.density, strict=False)
    ]
    if not rows:
        return None
    ratios = [1.0, *(row["ratio"] for row in rows)]
    x = {"x": vega.log_number("ratio", "odds ratio (log scale)", ratios, padding=12)}
    y = vega.number("top", nice=False) | {"axis": None}
    labels = [{"term": term, "top": 0.35 - place} for place, term in enumerate(pictures)]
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
