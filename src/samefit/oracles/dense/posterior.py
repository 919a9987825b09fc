"""Judge the draws of `--method bayes`, by testing that they come from the right posterior.

The `converged` check asks that the chains agree, mix well and never diverge, by ArviZ's statistics.
Chains can still converge on the wrong density, so the `posterior` check tests Stein's identities:
under the right density, the gradient of its logarithm has mean zero, and its covariance with the
weights is minus the identity. That gradient is the reference's own.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from samefit.claim import shortened
from samefit.contract import Outcome
from samefit.hypothesis import Array
from samefit.oracles.dense.reference import network
from samefit.oracles.protocol import Fitter, Oracle
from samefit.posterior import CHAINS, QUANTILES, Picture, Posterior, draws_for
from samefit.problem import Problem, draw_problem
from samefit.records.run import Check, Verdict, within_limits
from samefit.study import Study

POSTERIOR = "posterior"

_LIMIT = 6  # In Monte Carlo standard errors. It is wide so that chance never fails a run.
# On many rows, the chains are thinned to bound the work, but aim to keep this many draws each.
_MAX_LOGITS, _MIN_DRAWS = 100_000_000, 100
_BLOCK_LOGITS = 2**16
_TOLERANCE_IN_SDS = 0.25  # Five Monte Carlo errors of a mean, at the least ESS that passes.


def with_prior(problem: Problem, to_terms: Array, prior_sd: float, seed: int) -> Problem:
    """Return the problem with normal priors, and with the sampler's seed and number of draws.

    The priors are on the terms that users see. `to_terms` maps a fitted estimate to those.
    """
    rows = len(problem.y)
    penalty = to_terms.T @ to_terms / (prior_sd**2 * rows)
    return replace(problem, penalty=penalty, draws=draws_for(rows * len(penalty)), seed=seed)


class PosteriorOracle(Oracle):
    """Judges the draws of a Bayesian logistic regression.

    The path holds each chain's draws in turn. `to_terms` is the matrix that takes fitted weights to
    the terms that users see.
    """

    name = "posterior"

    def __init__(self, problem: Problem, to_terms: Array) -> None:
        super().__init__(problem)
        self.problem, self._to_terms = problem, to_terms

    def solve(self) -> None:
        """Do nothing, as the checks need no draws of their own."""

    def verify(self, outcome: Outcome, fitter: Fitter) -> Verdict:
        return self.check(outcome.path, outcome.divergences)

    @classmethod
    def of(cls, study: Study, *, seed: int, rows: int) -> "PosteriorOracle":
        """Draw a study's rows, add its prior, and return the oracle of that problem."""
        problem, _ = draw_problem(study, "bayes", seed=seed, rows=rows)
        trials = None if study.trials == 1 else np.full(rows, float(study.trials))
        problem = with_prior(replace(problem, trials=trials), study.units[0], study.prior_sd, seed)
        return cls(problem, study.units[0])

    def check(self, found: Array, divergences: int = 0) -> Verdict:
        """Judge the draws, and summarise the posterior."""
        if not np.isfinite(found).all():
            return Verdict((Check(CONVERGED, "failed", "some draws are NaN or infinite"),))
        # Both are shaped (terms, chains, draws). Only `draws` is in the terms that users see.
        estimates = found.astype(float).T[self.problem.hypothesis.identified]
        estimates = estimates.reshape(len(estimates), CHAINS, -1)
        with np.errstate(all="ignore"):
            draws = np.tensordot(self._to_terms, estimates, axes=1)
            posterior = _describe_draws(draws, divergences)
            checks = check_chains(posterior), self._check_density(estimates)
        ess = tuple(size or 0.0 for size in posterior.ess)
        return Verdict(
            checks,
            tuple(posterior.mean),
            tuple(posterior.sd) if all(posterior.sd) else (),
            tuple(_TOLERANCE_IN_SDS * sd for sd in posterior.sd),
            ess=ess,
            posterior=posterior,
            draws=draws,
        )

    def summarise(self, verdict: Verdict, path: Array, precision: str = "full") -> Verdict:
        """Add the accuracy and deviance at the posterior mean."""
        problem = self.problem
        if verdict.posterior is None or problem.trials is not None:
            return verdict
        at_mean = problem.hypothesis, path.mean(axis=0, dtype=float), problem.data
        return replace(
            verdict, accuracy=network.accuracy(*at_mean), deviance=network.deviance(*at_mean)
        )

    def _check_density(self, estimates: Array) -> Check:
        """Test Stein's identities, by how far from zero the means of their terms are."""
        kept = max(_MIN_DRAWS, _MAX_LOGITS // (CHAINS * len(self.problem.y)))
        weights = estimates[..., :: -(-estimates.shape[-1] // kept)].reshape(len(estimates), -1)
        centre = estimates.mean(axis=(1, 2))
        # Whitened by the Hessian, so that a narrow direction counts as much as a wide one. The
        # draws' own covariance would seek out the directions in which chance made them widest.
        axes, curvatures, _ = np.linalg.svd(self._hessian(centre), hermitian=True)
        offsets = (axes * curvatures**0.5) @ axes.T @ (weights - centre[:, None])
        slopes = (axes * curvatures**-0.5) @ axes.T @ self._slopes(weights)
        zeros = np.vstack([slopes, offsets * slopes + 1]).reshape(2 * len(weights), CHAINS, -1)
        distance = float(np.abs(zeros.mean(axis=(1, 2)) / statistics().mcse(zeros)).max())
        detail = (
            f"the draws miss the exact posterior's identities by up to {distance:.2g} Monte Carlo "
            f"errors (limit {_LIMIT})"
        )
        return within_limits(POSTERIOR, detail, {"distance": distance}, {"distance": _LIMIT})

    def _slopes(self, weights: Array) -> Array:
        """Return the gradient of the log posterior at each column of `weights`."""
        slopes = -self._precision @ weights
        for design, successes, trials in self._blocks(weights.shape[1]):
            slopes += design.T @ (successes - trials * expit(design @ weights))
        return slopes

    def _hessian(self, weights: Array) -> Array:
        """Return the Hessian of the negative log posterior."""
        hessian = self._precision
        for design, _, trials in self._blocks(len(weights)):
            chances = expit(design @ weights[:, None])
            hessian += design.T @ (trials * chances * (1 - chances) * design)
        return hessian

    @property
    def _precision(self) -> Array:
        """The prior's precision matrix."""
        return len(self.problem.y) * np.asarray(self.problem.penalty)

    def _blocks(self, width: int) -> Iterator[tuple[Array, Array, Array | int]]:
        """Yield the design matrix, successes and trials, in blocks of rows.

        A block's product with `width` columns is small enough to stay in the cache.
        """
        problem, size = self.problem, max(1, _BLOCK_LOGITS // width)
        for block in (slice(first, first + size) for first in range(0, len(problem.y), size)):
            trials = 1 if problem.trials is None else problem.trials[block, None]
            yield np.insert(problem.x[block], 0, 1, axis=1), problem.y[block, None], trials


CONVERGED = "converged"

MAX_R_HAT, MIN_ESS = 1.01, 400
_PICTURED_TERMS, _GRID_POINTS, _TRACE_POINTS = 21, 60, 125


def statistics() -> Any:
    """Return ArviZ's statistics for arrays, importing them on first use."""
    from arviz_stats.base import array_stats  # It takes over a second to import.

    return array_stats


def _describe_draws(draws: Array, divergences: int) -> Posterior:
    """Summarise draws shaped (terms, chains, draws), with their convergence statistics."""
    _, chains, count = draws.shape
    pooled, arviz = draws.reshape(len(draws), -1), statistics()
    sds = pooled.std(axis=1, ddof=1)
    # ArviZ treats a spread below 1e-15 as zero, and a coefficient's units can make it that small.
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
        pictures=[_picture(term_draws) for term_draws in draws[:_PICTURED_TERMS]],
    )


def check_chains(posterior: Posterior) -> Check:
    """Check that the chains converged, by their R-hat, effective sample size and divergences."""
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
        CONVERGED, detail, measured, {"r_hat": MAX_R_HAT, "ess_shortfall": 0, "divergences": 0}
    )


def _picture(draws: Array) -> Picture:
    """Return a kernel density estimate and thinned traces of one term's draws."""
    width = draws.std() * draws.size**-0.2 or 1.0  # Scott's rule.
    low, high = np.quantile(draws, [0.0005, 0.9995])
    grid = np.linspace(low, high, _GRID_POINTS)
    density = np.exp(-np.square((grid[:, None] - draws.ravel()) / width) / 2).mean(axis=1)
    thinned = draws[:, :: max(1, draws.shape[1] // _TRACE_POINTS)]
    return Picture(
        shortened(grid),
        shortened(density / width / np.sqrt(2 * np.pi)),
        list(map(shortened, thinned)),
    )
