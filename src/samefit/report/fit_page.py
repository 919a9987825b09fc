"""Write the HTML page for `samefit fit`: the fitted curves, calibration, odds ratios and summary.

A Bayesian fit has charts of its posterior instead.
"""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from samefit.claim import Figure, Line
from samefit.report.charts import vega
from samefit.report.charts.figures import figure_chart, posterior_charts
from samefit.report.charts.vega import Chart
from samefit.report.page import templates
from samefit.tables import scores
from samefit.tables.arrays import INTERCEPT
from samefit.tables.bayes import BayesianFit
from samefit.tables.result import Fit

_MAX_TERMS_DRAWN, _MAX_RATIOS, _BINS = 6, 60, 20
_WIDEST_RATIO = 1e12


def render_fit_page(fit: Fit | BayesianFit, table: str) -> str:
    """Return the page for a fit. `table` is the name of the table, for the heading."""
    if isinstance(fit, BayesianFit):
        drawn = list(posterior_charts(fit.posterior, fit.terms))
    else:
        drawn = [_odds_ratios(fit), *map(figure_chart, _figures(fit))]
    return (
        templates()
        .get_template("fit.html")
        .render(
            conclusion=f"{fit.sample.response.name} in {table}",
            status=fit.exit_status,
            summary=fit._repr_html_(),
            drawn=drawn,
            vega=vega.script(),
        )
    )


def _figures(fit: Fit) -> Iterator[Figure]:
    """Yield the calibration plot, and then the fit along each of its most significant terms."""
    sample, logits = fit.sample, fit.optimum.logits
    quantity = "probability" if fit.classes else sample.response.name
    models = {"": logits} | ({"network: ": fit.network.logits(sample.x)} if fit.network else {})
    lines = [
        Line(model + bins.name, bins.x, bins.observed, "points")
        for model, model_logits in models.items()
        for bins in scores.binned(sample.response, model_logits, None)
    ]
    ends = [min(min(line.x) for line in lines), max(max(line.x) for line in lines)]
    lines.append(Line.of("perfect", ends, ends, "dashes"))
    yield Figure("Calibration, by tenths of the fit", f"fitted {quantity}", "observed", lines)

    strengths = np.nan_to_num(np.abs(np.atleast_2d(fit.statistic))).max(axis=0)[sample.intercept :]
    for term in np.argsort(-strengths)[:_MAX_TERMS_DRAWN]:
        lines = []
        for model, model_logits in models.items():
            by_class = list(scores.binned(sample.response, model_logits, sample.x[:, term], _BINS))
            lines += [
                Line(model + bins.name, bins.x, bins.fitted, "dashes" if model else "line")
                for bins in by_class
            ]
        lines += [Line(bins.name, bins.x, bins.observed, "points") for bins in by_class]
        yield Figure(
            f"The fit along {sample.terms[term]}; dots are observed",
            sample.terms[term],
            quantity,
            lines,
        )


def _odds_ratios(fit: Fit) -> Chart | None:
    """Chart the odds ratios with their 95% intervals, or return None if the fit has none."""
    if fit.odds_ratio is None:
        return None
    ratios = fit.odds_ratio.reshape(-1, 3).clip(1 / _WIDEST_RATIO, _WIDEST_RATIO).tolist()
    is_multiclass = len(fit.classes) > 2
    rows: list[dict[str, Any]] = [
        {
            "term": f"{name}: {term}" if is_multiclass else term,
            "value": ratio,
            "low": low,
            "high": high,
        }
        for (name, term), (ratio, low, high) in zip(
            product(fit.classes[1:], fit.terms), ratios, strict=True
        )
        if term not in (INTERCEPT, *fit.aliased)
    ][:_MAX_RATIOS]
    if not rows:
        return None
    ends = [1.0, *(row[key] for row in rows for key in ("low", "high"))]
    axis = partial(vega.log_number, title="odds ratio (log scale)", values=ends, padding=12)
    return vega.intervals("Odds ratios, with 95% intervals", rows, axis, 1)
