"""A judge holds one problem and the reference's answer to it, and applies the checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from samefit.checks import optimum, path, recovery
from samefit.checks.check import Check
from samefit.checks.equivalence import check_equivalence
from samefit.errors import NotApplicableError
from samefit.hypothesis import Array
from samefit.problem import Problem, draw_problem
from samefit.reference.network import deviance_and_accuracy
from samefit.reference.optimum import covariance, fisher_scoring
from samefit.reference.replay import replay
from samefit.reference.symmetry import estimate_of, weights_of
from samefit.study import Data, Study


class NoOptimumError(NotApplicableError):
    """`mle` has no right answer on these rows, so its cells do not apply."""

    def __init__(self, rows: int) -> None:
        super().__init__(f"with --rows {rows} the likelihood has no single finite maximum")


@dataclass(frozen=True)
class Verdict:
    """The figures are those of the final weights, on the fitted rows."""

    checks: tuple[Check, ...]
    estimate: tuple[float, ...] = ()
    std_error: tuple[float, ...] = ()
    accuracy: float | None = None
    deviance: float | None = None

    @property
    def failure(self) -> str | None:
        """What the first failed check found."""
        failed = (check for check in self.checks if check.status == "failed")
        return next((f"{check.name}: {check.detail}" for check in failed), None)


class Judge:
    """Judges every cell of one study and method."""

    def __init__(self, study: Study, method: str, *, seed: int, rows: int) -> None:
        self.problem, self._further = draw_problem(study, method, seed=seed, rows=rows)
        self._method = method
        self._hypothesis = study.hypothesis
        self._data = Data(self.problem.x, self.problem.y)
        self._truth = None if study.truth is None else np.array(study.truth)
        self.expected = replay(self.problem) if method == "sgd" else self._optimum()[None]
        self._covariance = covariance(self._hypothesis, self.expected[-1], self._data)
        if method == "sgd" and self._covariance is not None:
            self._covariance += recovery.sgd_noise(self._hypothesis, study.recipe)

    def verdict(self, found: Array, refit: Callable[[Problem], Array]) -> Verdict:
        """Judge an outcome's path. `refit` runs the same cell on another problem."""
        if not np.isfinite(found).all():
            name = path.NAME if self._method == "sgd" else optimum.NAME
            return Verdict((Check(name, "failed", "some weights are NaN or infinite"),))
        weights = found[-1].astype(np.float64)
        # Wild weights may overflow. Every check fails on the NaN that follows.
        with np.errstate(all="ignore"):
            estimate = estimate_of(self._hypothesis, weights)
            checks = (
                path.check_path(self.problem, self.expected, found, refit)
                if self._method == "sgd"
                else optimum.check_optimum(self._hypothesis, found[-1], self._data),
                self._check_recovery(estimate),
                check_equivalence(self._hypothesis, weights, self.expected[-1], self._further),
            )
            deviance, accuracy = deviance_and_accuracy(self._hypothesis, weights, self._data)
        if self._method == "mle" and self._fits_as_well(deviance) and self._is_distant(weights):
            # On few rows, a network can have several maxima that the data cannot tell apart.
            nearest = fisher_scoring(self._hypothesis, weights, self._data)
            if nearest is None or self._is_distant(nearest):
                raise NoOptimumError(len(self._data.y))
        errors = [] if self._covariance is None else np.sqrt(self._covariance.diagonal()).tolist()
        return Verdict(checks, tuple(estimate.tolist()), tuple(errors), accuracy, deviance)

    def _optimum(self) -> Array:
        start = self.problem.start
        if self._truth is not None:
            start = weights_of(self._hypothesis, self._truth)
        weights = fisher_scoring(self._hypothesis, start, self._data)
        if weights is None:
            raise NoOptimumError(len(self._data.y))
        return weights

    def _is_distant(self, weights: Array) -> bool:
        """Whether these weights are a tenth of a standard error or more from the reference's."""
        assert self._covariance is not None
        ours, theirs = (estimate_of(self._hypothesis, w) for w in (self.expected[-1], weights))
        return bool((np.abs(theirs - ours) > 0.1 * np.sqrt(self._covariance.diagonal())).any())

    def _fits_as_well(self, deviance: float) -> bool:
        """The likelihood-ratio test against the reference's optimum."""
        best, _ = deviance_and_accuracy(self._hypothesis, self.expected[-1], self._data)
        return deviance - best <= recovery.region_limit(len(self._hypothesis.identified))

    def _check_recovery(self, estimate: Array) -> Check:
        if self._truth is None:
            return Check(recovery.NAME, "skipped", "the study has no true weights")
        if self._covariance is None:
            return Check(recovery.NAME, "skipped", "too few rows to determine the weights")
        check = recovery.check_recovery(estimate, self._truth, self._covariance)
        if check.status == "failed" and (excuse := self._excuse(self._truth, self._covariance)):
            return replace(check, status="skipped", detail=excuse)
        return check

    def _excuse(self, truth: Array, spread: Array) -> str | None:
        """Why even a right answer misses the truth here, if it does."""
        expected = estimate_of(self._hypothesis, self.expected[-1])
        if recovery.check_recovery(expected, truth, spread).status == "passed":
            return None
        if self._method == "sgd":
            return "the recipe has not converged on these rows, so the fit is judged on its path"
        # The likelihood ratio keeps its level on far fewer rows than the normal approximation.
        at_truth, _ = deviance_and_accuracy(
            self._hypothesis, weights_of(self._hypothesis, truth), self._data
        )
        if self._fits_as_well(at_truth):
            return "too few rows for standard errors to hold, so the fit is judged on its optimum"
        return None
