"""Converged: the chains agree, mix well and never diverge. The statistics are ArviZ's."""

from typing import Any

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array
from samefit.posterior import QUANTILES, Picture, Posterior

NAME = "converged"

MAX_R_HAT, MIN_ESS = 1.01, 400
_PICTURED_TERMS, _GRID_POINTS, _TRACE_POINTS = 21, 60, 125


def statistics() -> Any:
    from arviz_stats.base import array_stats  # It takes over a second to import.

    return array_stats


def summarise(draws: Array, divergences: int) -> Posterior:
    """`draws` is (terms, chains, draws)."""
    _, chains, count = draws.shape
    pooled, arviz = draws.reshape(len(draws), -1), statistics()
    sds = pooled.std(axis=1, ddof=1)
    # ArviZ takes a spread below 1e-15 for none, and a coefficient's units can make it so.
    standard = (draws - pooled.mean(axis=1)[:, None, None]) / sds[:, None, None]
    return Posterior(
        chains,
        count,
        divergences,
        mean=pooled.mean(axis=1).tolist(),
        sd=sds.tolist(),
        naive_se=(sds / np.sqrt(chains * count)).tolist(),
        time_series_se=(sds * arviz.mcse(standard)).tolist(),
        quantiles=np.quantile(pooled, QUANTILES, axis=1).T.tolist(),
        ess=arviz.ess(standard).tolist(),
        tail_ess=arviz.ess(standard, method="tail", prob=(0.05, 0.95)).tolist(),
        r_hat=arviz.rhat(standard).tolist(),
        pictures=[_picture(it) for it in draws[:_PICTURED_TERMS]],
    )


def check_chains(posterior: Posterior) -> Check:
    r_hat = float(np.max(np.array(posterior.r_hat, float)))
    ess = float(np.min(np.array([*posterior.ess, *posterior.tail_ess], float)))
    detail = (
        f"the largest R-hat is {r_hat:.4f} (limit {MAX_R_HAT}), the smallest bulk or tail ESS is "
        f"{ess:,.0f} (at least {MIN_ESS}), and {posterior.divergences:,} draws diverged"
    )
    if posterior.divergences:
        detail += "; scaled features or a smaller --prior-sd would soften the posterior's edges"
    measured = {
        "r_hat": r_hat,
        "ess_shortfall": MIN_ESS - ess,
        "divergences": posterior.divergences,
    }
    return within_limits(
        NAME, detail, measured, {"r_hat": MAX_R_HAT, "ess_shortfall": 0, "divergences": 0}
    )


def _picture(draws: Array) -> Picture:
    width = draws.std() * draws.size**-0.2 or 1.0  # Scott's rule.
    low, high = np.quantile(draws, [0.0005, 0.9995])
    grid = np.linspace(low, high, _GRID_POINTS)
    density = np.exp(-np.square((grid[:, None] - draws.ravel()) / width) / 2).mean(axis=1)
    thinned = draws[:, :: max(1, draws.shape[1] // _TRACE_POINTS)]
    return Picture(
        _short(grid), _short(density / width / np.sqrt(2 * np.pi)), list(map(_short, thinned))
    )


def _short(values: Array) -> list[float]:
    return [float(f"{it:.5g}") for it in values]
