"""Posterior: the draws come from this model and this prior, by the reference's own gradient.

Chains can converge on the wrong density. But under the right one, the gradient of its logarithm has
mean zero, and its covariance with the weights is minus the identity (Stein's identities).
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit

from samefit.checks import chains
from samefit.checks.check import Check, Verdict, within_limits
from samefit.checks.judge import Judge
from samefit.diagnostics import describe_fit
from samefit.hypothesis import Array
from samefit.posterior import CHAINS, draws_for
from samefit.problem import Problem, draw_problem
from samefit.reference import network
from samefit.study import Data, Study

NAME = "posterior"

_LIMIT = 6  # Monte Carlo errors, so that chance never fails a run.
_MAX_LOGITS, _MIN_DRAWS = 100_000_000, 100  # On many rows, the chains are thinned.
_BLOCK_LOGITS = 2**16


def with_prior(problem: Problem, to_terms: Array, prior_sd: float, seed: int) -> Problem:
    """Normal priors on the terms that users see, which `to_terms` makes of an estimate."""
    rows = len(problem.y)
    penalty = to_terms.T @ to_terms / (prior_sd**2 * rows)
    return replace(problem, penalty=penalty, draws=draws_for(rows * len(penalty)), seed=seed)


class PosteriorJudge:
    """As a `Judge` does. A path holds each chain's draws in turn."""

    def __init__(self, problem: Problem, to_terms: Array) -> None:
        self.problem, self._to_terms = problem, to_terms

    @classmethod
    def of(cls, study: Study, *, seed: int, rows: int) -> "PosteriorJudge":
        problem, _ = draw_problem(study, "bayes", seed=seed, rows=rows)
        trials = None if study.trials == 1 else np.full(rows, float(study.trials))
        problem = with_prior(replace(problem, trials=trials), study.units[0], study.prior_sd, seed)
        return cls(problem, study.units[0])

    def draws_of(self, found: Array) -> Array:
        """In users' terms, shaped (terms, chains, draws)."""
        return np.tensordot(self._to_terms, self._estimates(found), axes=1)

    def check(self, found: Array, *_: object, divergences: int = 0, **__: object) -> Verdict:
        if not np.isfinite(found).all():
            return Verdict((Check(chains.NAME, "failed", "some draws are NaN or infinite"),))
        with np.errstate(all="ignore"):
            posterior = chains.summarise(self.draws_of(found), divergences)
            checks = chains.check_chains(posterior), self._check_density(self._estimates(found))
        ess = tuple(it or 0.0 for it in posterior.ess)
        return Verdict(
            checks,
            tuple(posterior.mean),
            tuple(posterior.sd) if all(posterior.sd) else (),
            ess=ess,
            posterior=posterior,
        )

    def with_figures(self, verdict: Verdict, found: Array) -> Verdict:
        """At the posterior mean."""
        problem = self.problem
        if verdict.posterior is None or problem.trials is not None:
            return verdict
        at_mean = problem.hypothesis, found.mean(axis=0, dtype=float), Data(problem.x, problem.y)
        return replace(
            verdict, accuracy=network.accuracy(*at_mean), deviance=network.deviance(*at_mean)
        )

    def describe(self, found: Array) -> dict[str, Any] | None:
        return describe_fit(self.problem, found.mean(axis=0, dtype=float)[None])

    def _estimates(self, found: Array) -> Array:
        estimates = found.astype(float).T[self.problem.hypothesis.identified]
        return estimates.reshape(len(estimates), CHAINS, -1)

    def _check_density(self, estimates: Array) -> Check:
        kept = max(_MIN_DRAWS, _MAX_LOGITS // (CHAINS * len(self.problem.y)))
        weights = estimates[..., :: -(-estimates.shape[-1] // kept)].reshape(len(estimates), -1)
        centre = estimates.mean(axis=(1, 2))
        # Whitened by the Hessian, so that a narrow direction counts as much as a wide one. The
        # draws' own covariance would seek out the directions in which chance made them widest.
        axes, curvatures, _ = np.linalg.svd(self._hessian(centre), hermitian=True)
        offsets = (axes * curvatures**0.5) @ axes.T @ (weights - centre[:, None])
        slopes = (axes * curvatures**-0.5) @ axes.T @ self._slopes(weights)
        zeros = np.vstack([slopes, offsets * slopes + 1]).reshape(2 * len(weights), CHAINS, -1)
        distance = float(np.abs(zeros.mean(axis=(1, 2)) / chains.statistics().mcse(zeros)).max())
        detail = (
            f"the draws miss the exact posterior's identities by up to {distance:.2g} Monte Carlo "
            f"errors (limit {_LIMIT})"
        )
        return within_limits(NAME, detail, {"distance": distance}, {"distance": _LIMIT})

    def _slopes(self, weights: Array) -> Array:
        """The gradient of the log posterior at each column of `weights`."""
        slopes = -self._precision @ weights
        for design, successes, trials in self._blocks(weights.shape[1]):
            slopes += design.T @ (successes - trials * expit(design @ weights))
        return slopes

    def _hessian(self, weights: Array) -> Array:
        """Of minus the log posterior."""
        hessian = self._precision
        for design, _, trials in self._blocks(len(weights)):
            chances = expit(design @ weights[:, None])
            hessian += design.T @ (trials * chances * (1 - chances) * design)
        return hessian

    @property
    def _precision(self) -> Array:
        return len(self.problem.y) * np.asarray(self.problem.penalty)

    def _blocks(self, width: int) -> Iterator[tuple[Array, Array, Array | int]]:
        """The design, successes and trials, in blocks that fit the cache at this `width`."""
        problem, size = self.problem, max(1, _BLOCK_LOGITS // width)
        for block in (slice(first, first + size) for first in range(0, len(problem.y), size)):
            trials = 1 if problem.trials is None else problem.trials[block, None]
            yield np.insert(problem.x[block], 0, 1, axis=1), problem.y[block, None], trials


AnyJudge = Judge | PosteriorJudge
