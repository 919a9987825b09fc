"""Chart one study's data, and what was fitted to it."""

import math
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, cast

from samefit.hypothesis import Hypothesis
from samefit.records.run import Bins, CellResult
from samefit.report.charts import vega
from samefit.report.charts.vega import Chart, Spec, category, chart, layer, number
from samefit.report.summary import Summary

_SMALLEST_EXCESS_LOSS = 1e-9  # So that a fit at the optimum has a place on a log scale.


def study_charts(summary: Summary, name: str) -> Iterator[Chart]:
    """Yield whichever charts a study has data for: observed rates, fitted curves and losses."""
    study = summary.run.studies[name]
    if study.hypothesis and study.rate_bins:
        yield from _observed(study.hypothesis, study.rate_bins)
    if study.hypothesis and study.curve_bins and representatives(summary, name):
        yield _curves(summary, name, study.hypothesis, study.curve_bins)
    if losses := _losses(summary, name):
        yield losses


def representatives(summary: Summary, name: str) -> list[CellResult]:
    """Return the fits worth drawing: one verified fit of each method, and every wrong one.

    The other verified fits are proven to match the one that is drawn.
    """
    drawn = [cell for cell in summary.top_rung(name) if cell.diagnostics]
    verified = {cell.method: cell for cell in reversed(drawn) if cell.status == "passed"}
    return [*verified.values(), *(cell for cell in drawn if cell.status == "failed")]


def _rates(bins: Bins) -> list[dict[str, Any]]:
    """Return each bin's observed rate and logit for each class, or for class 1 if there are two.

    Adding 0.5 to the counts keeps the logit of an empty bin finite.
    """
    return [
        {
            "x": x,
            "class": f"class {label}",
            "rate": round(count / max(sum(counts), 1), 5),
            "logit": round(math.log((count + 0.5) / (sum(counts) - count + 0.5)), 4),
        }
        for x, counts in zip(bins.x, bins.counts, strict=False)
        for label, count in enumerate(counts)
        if label or len(counts) > 2
    ]


def _axes(hypothesis: Hypothesis) -> tuple[Spec, Spec]:
    """Return the x encoding, and the colour encoding of observed points."""
    x = {
        "x": number(
            "x",
            "x" if hypothesis.features == 1 else "the first feature",
            nice=False,
            padding=8,
        )
    }
    if hypothesis.classes == 2:
        return x, {"color": {"value": vega.GREY}}
    names = (f"class {label}" for label in range(hypothesis.classes))
    return x, {"color": vega.colours("class", dict(zip(names, cycle(vega.PALETTE))))}


def _observed(hypothesis: Hypothesis, bins: Bins) -> Iterator[Chart]:
    """Yield charts of the observed rates, on the probability scale and on the logit scale."""
    x, colour = _axes(hypothesis)
    for field, scale, axis in (
        ("rate", "probability", "share of rows"),
        ("logit", "logit", "log-odds"),
    ):
        axis += " with y = 1" if hypothesis.classes == 2 else " in the class"
        encoding = (
            x | colour | {"y": number(field, axis), "tooltip": vega.tooltip("class", "x", field)}
        )
        title = f"Observed in {len(bins.x)} bins, {scale} scale"
        yield chart(title, _rates(bins), layer("circle", encoding, size=22, opacity=0.9))


def _curves(summary: Summary, name: str, hypothesis: Hypothesis, bins: Bins) -> Chart:
    """Chart the fitted probabilities, and any rival study's, over the observed rates."""
    study = summary.run.studies[name]
    curves: dict[str, Sequence[Sequence[float | None]]] = {}
    line_colours, palette = {}, cycle(vega.PALETTE)
    for cell in representatives(summary, name):
        wrong = cell.status == "failed"
        label = f"{summary.label(cell)} (wrong)" if wrong else f"fitted by {cell.method}"
        curves[label] = cell.diagnostics.curve if cell.diagnostics else []
        line_colours[label] = vega.RED if wrong else next(palette)
    if study.rival:
        label = f"best {study.rival.study} fit"
        curves[label], line_colours[label] = study.rival.curve, vega.PALETTE[4]
    rows = [
        {"x": x, "rate": rate, "class": f"class {label}", "fit": fit}
        for fit, curve in curves.items()
        for x, rates in zip(bins.x, curve, strict=False)
        for label, rate in _by_class(rates)
    ]
    x, colour = _axes(hypothesis)
    position = x | {"y": number("rate", "probability; dots are observed")}
    line = position | {"strokeDash": category("fit")} | colour
    if hypothesis.classes == 2:  # With one curve for each fit, colour is free to tell them apart.
        dashes = [[1, 0], *[[6, 4]] * (len(curves) - 1)]
        scale, legend = {"domain": list(curves), "range": dashes}, {"columns": 2}
        line |= {
            "strokeDash": category("fit", scale=scale, legend=legend),
            "color": vega.colours("fit", line_colours, legend=legend),
        }
    return chart(
        f"Fitted over {len(bins.x)} bins",
        rows,
        vega.on_rows(_rates(bins), layer("circle", position | colour, size=22, opacity=0.9)),
        layer("line", line, strokeWidth=2),
    )


def _by_class(rates: Sequence[float | None]) -> list[tuple[int, float | None]]:
    """Pair a stored curve's rates with their classes.

    A stored curve leaves class 0 out, so it is restored if there are more than two classes.
    """
    first = [(0, 1 - sum(rate or 0 for rate in rates))] if len(rates) > 1 else []
    return [*first, *enumerate(rates, start=1)]


def _losses(summary: Summary, name: str) -> Chart | None:
    """Chart each fit's loss by epoch, above the optimum's if that is known. None if it is empty."""
    optimum = summary.run.studies[name].optimum_loss
    rows = [
        {
            "fit": summary.label(cell),
            "impl": cell.impl,
            "wrong": cell.status == "failed",
            "epoch": epoch,
            "loss": max(vega.drawable(loss) - (optimum or 0), _SMALLEST_EXCESS_LOSS),
        }
        for cell in summary.top_rung(name)
        if cell.diagnostics
        for epoch, loss in enumerate(cell.diagnostics.loss_by_epoch)
        if loss is not None
    ]
    if not rows:
        return None
    names = sorted({str(row["impl"]) for row in rows})
    title = "mean loss" if optimum is None else "mean loss above the optimum's"
    position = {
        "x": number("epoch", "epoch", padding=10, nice=False) | {"axis": {"tickMinStep": 1}},
        "y": vega.log_number("loss", title, [cast(float, row["loss"]) for row in rows], padding=10),
    }
    line = {
        "detail": {"field": "fit"},
        "stroke": {"condition": vega.RED_IF_WRONG, "value": vega.GREY},
    }
    # Agreeing fits lie on one another, so each implementation has a ring of its own size.
    sizes = {
        "type": "ordinal",
        "domain": names,
        "range": [(3 + 4.5 * index) ** 2 for index in range(len(names))],
    }
    ring = {
        "color": vega.implementation_colours(names),
        "size": {"field": "impl", "type": "ordinal", "title": None, "scale": sizes},
        "tooltip": vega.tooltip("fit", "epoch", "loss"),
    }
    return chart(
        "Loss by epoch: rings nest where sgd fits agree",
        rows,
        layer("line", position | line, strokeWidth=1),
        layer("point", position | ring, strokeWidth=1.3, opacity=1),
    )
