"""Judge the answers of `sgd` and `mle`, by computing the reference's and applying the checks."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from samefit.cell import Progress
from samefit.claim import Answer, Claim, Figure
from samefit.contract import Outcome
from samefit.errors import CellError, NotApplicableError, TableError
from samefit.hypothesis import Array
from samefit.oracles.dense.checks import ending
from samefit.oracles.dense.checks.allowance import Allowance
from samefit.oracles.dense.checks.calls import FunctionChecker
from samefit.oracles.dense.checks.ending import Predictions
from samefit.oracles.dense.checks.path import SAME_PATH, ReferencePath, Refit
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import why_diverged
from samefit.oracles.dense.reference.optimum import covariance, fisher_scoring, newton_step
from samefit.oracles.dense.reference.symmetry import estimate_of, weights_of
from samefit.oracles.protocol import Checker, Fitter, LoadedWorkload, Oracle
from samefit.problem import Problem, draw_problem
from samefit.records.diff import Diff
from samefit.records.run import Check, Verdict
from samefit.study import Study
from samefit.worker import wire

_JITTERS = 5.5  # Standard deviations of SGD's own noise, so that chance never fails a claim.
_CHAOS = "rounding alone moves where this recipe ends, so the fit is judged on its path"
# Why a check is skipped when even the reference's own answer fails it, by method.
_EXCUSES = {
    "sgd": "the recipe has not converged on these rows, so the fit is judged on its path",
    "mle": "too few rows for standard errors to hold, so the fit is judged on its optimum",
}


class NoOptimumError(NotApplicableError):
    """`mle` has no right answer on these rows, so its cells do not apply."""

    def __init__(self, rows: int) -> None:
        super().__init__(f"with --rows {rows} the likelihood has no single finite maximum")


class _Uncertainty(NamedTuple):
    """The uncertainty of the reference's estimate. It is empty if there is no covariance.

    `jitter` is the part of `std_error` that SGD's own noise causes.
    """

    covariance: Array | None = None
    std_error: Array = np.empty(0)
    jitter: Array = np.empty(0)


class DenseOracle(Oracle):
    """Judges every cell of one study and method, on one set of rows.

    `as_designed` says that the recipe is the study's own. For `sgd`, the study's claim is required
    to hold only with that recipe and the study's usual number of rows.

    Attributes:
        problem: The workload that each cell fits.
        test_rows: Rows that no fit sees, on which predictions are compared.
        has_optimum: Whether the optimum of a likelihood identifies the weights.
    """

    name = "dense"

    def __init__(
        self, study: Study, method: str, *, seed: int, rows: int, as_designed: bool = True
    ) -> None:
        self.problem, self.test_rows = draw_problem(study, method, seed=seed, rows=rows)
        super().__init__(self.problem)
        self._study, self._method = study, method
        self.has_optimum = (
            study.is_identified and "mle" in study.methods and study.hypothesis.is_probabilistic
        )
        self._hypothesis = study.hypothesis
        self._data = self.problem.data
        self._freedom = ending.residual_freedom(study.hypothesis, rows)
        self._as_designed = as_designed and rows == study.rows

    def solve(self) -> None:
        _ = self.expected, self._uncertainty, self._claim

    @cached_property
    def reference(self) -> ReferencePath:
        """The reference's replay of `sgd`."""
        with np.errstate(all="ignore"):
            return ReferencePath(self.problem)

    @cached_property
    def expected(self) -> Array:
        if self._method == "sgd":
            if reason := why_diverged(self.problem.recipe, self.reference.expected):
                raise NotApplicableError(reason)
            return self.reference.expected
        if self.optimum is None:
            raise NoOptimumError(len(self._data.y))
        return self.optimum[None]

    @cached_property
    def _uncertainty(self) -> _Uncertainty:
        end = self.expected[-1]
        spread = covariance(self._hypothesis, end, self._data) if self.has_optimum else None
        if spread is None:
            return _Uncertainty()
        noise = np.zeros_like(spread)
        if self._method == "sgd":
            noise = ending.sgd_noise(self.problem, end) * self._dispersion
        spread = spread + noise
        return _Uncertainty(spread, np.sqrt(spread.diagonal()), np.sqrt(noise.diagonal()))

    @cached_property
    def _truth(self) -> Array | None:
        """The true weights, in the units that are fitted."""
        truth, (matrix, offset) = self._study.truth, self._study.units
        return None if truth is None else np.linalg.solve(matrix, truth - offset)

    @cached_property
    def _claim(self) -> Claim | None:
        return self._study.claim(self.problem, self.test_rows) if self._study.claim else None

    @cached_property
    def optimum(self) -> Array | None:
        """The reference's maximum-likelihood weights, if there are any."""
        if not self.has_optimum:
            return None
        start = self.problem.start
        if self._truth is not None:
            start = weights_of(self._hypothesis, self._truth)
        try:
            return fisher_scoring(self._hypothesis, start, self._data)
        except CellError:
            if self._method == "sgd":  # An `sgd` fit is judged on its path, and needs no optimum.
                return None
            raise

    def verify(self, outcome: Outcome, fitter: Fitter) -> Verdict:
        def own_loss(weights: Array) -> float | None:
            return fitter.ask("mean_loss", weights=weights, **wire.encode(self.problem))["loss"]

        return self.check(
            outcome.path,
            fitter.fit_once,
            tf32=fitter.cell.precision == "tf32",
            is_function=fitter.is_function,
            own_loss=own_loss,
        )

    def verify_start(self, start: Problem, path: Array, fitter: Fitter) -> Verdict:
        with np.errstate(all="ignore"):
            check = ReferencePath(start).check(
                path,
                fitter.fit_once,
                tf32=fitter.cell.precision == "tf32",
                is_function=fitter.is_function,
            )
        return Verdict((check,))

    def checker(self, fitter: Fitter, loaded: LoadedWorkload) -> Checker:
        if fitter.is_function:
            return FunctionChecker(self, fitter, loaded, self.reference)
        return Checker(self, fitter, loaded)

    def prediction_gap(self, verdict: Verdict) -> float | None:
        return next(iter(verdict.measured(ending.EQUIVALENCE).values()), None)

    def locate(self, record: Diff, a: Fitter | None, b: Fitter | None, progress: Progress) -> None:
        # Only `diff` needs the search and its theories, which are slow to import.
        from samefit.oracles.dense.diff.verdict import explain_difference

        explain_difference(record, self.problem, a, b, progress)

    def check(
        self,
        found: Array,
        refit: Refit | None,
        *,
        tf32: bool = False,
        is_function: bool = False,
        own_loss: Callable[[Array], float | None] = lambda weights: None,
    ) -> Verdict:
        """Apply every check to the path of a fit.

        Args:
            found: The path. A function's has NaN for the epochs that it does not show.
            refit: Runs the same cell on another problem. Without it, there are no extra fits.
            tf32: Whether matrix products may be in TF32, which widens the limits.
            is_function: Whether the fit is a user's function.
            own_loss: Returns the framework's own mean loss at some weights, for a study's claim.
        """
        hidden = np.isnan(found[:, 0]) & (np.arange(len(found)) < len(found) - 1) & is_function
        if not np.isfinite(found[~hidden]).all():
            name = SAME_PATH if self._method == "sgd" else ending.OPTIMUM
            return Verdict((Check(name, "failed", "some weights are NaN or infinite"),))
        weights = found[-1].astype(np.float64)
        margin = ending.margin_for(tf32=tf32)
        # Wild weights may overflow. Every check fails on the NaN that follows.
        with np.errstate(all="ignore"):
            if self._method == "sgd":
                first = self.reference.check(found, refit, tf32=tf32, is_function=is_function)
                found = np.where(hidden[:, None], self.expected.astype(found.dtype), found)
            elif self._is_rival_maximum(weights):
                raise NoOptimumError(len(self._data.y))
            else:
                first = ending.check_optimum(self._hypothesis, found[-1], self._data)
                # On few rows, the optimum check itself leaves more slack than the usual margin.
                margin = max(margin, float(self._slack(found.dtype.name).max()))
            predictions = Predictions(self._hypothesis, weights, self.test_rows)
            equivalence = ending.check_equivalence(predictions, self._expected_predictions, margin)
            ends = [self._check_recovery(weights), equivalence, *self._check_claim(found, own_loss)]
            failed = [check.status == "failed" for check in (first, *ends)]
            if self._method == "sgd" and any(failed) and not failed[0]:
                allowance = self.reference.allowance(found.dtype.name, tf32=tf32)
                ends = self._allowing_for_rounding(ends, predictions, allowance, margin)
            return Verdict((first, *ends))

    def summarise(self, verdict: Verdict, path: Array, precision: str = "full") -> Verdict:
        """Add the estimate, its accuracy and so on. These take passes over all the rows."""
        if not np.isfinite(path[-1]).all():
            return verdict
        weights = path[-1].astype(np.float64)
        with np.errstate(all="ignore"):
            estimate, std_error = self._in_own_units(weights, self._uncertainty.covariance)
            deviance = network.deviance(self._hypothesis, weights, self._data) * self._unit**2
            tolerance = self._tolerance(path.dtype.name, precision, std_error, deviance)
            return Verdict(
                verdict.checks,
                tuple(estimate.tolist()),
                tuple(std_error.tolist()),
                tuple(tolerance.tolist()),
                accuracy=network.accuracy(self._hypothesis, weights, self._data),
                deviance=deviance,
                further_accuracy=network.accuracy(self._hypothesis, weights, self.test_rows),
            )

    def quick_pass(self, path: Array) -> Verdict | None:
        """Pass an `mle` fit without running the reference solver, or return None if in doubt.

        Two checks need no solver. The optimum check shows that a Newton step would barely move the
        weights. The recovery check shows that they are near the truth, which rules out a false
        optimum. The verdict has the estimate, its standard errors and the accuracy on test rows.
        """
        hypothesis, truth, weights = self._hypothesis, self._truth, path[-1].astype(np.float64)
        if self._method != "mle" or truth is None or self._study.claim:
            return None
        with np.errstate(all="ignore"):
            remaining = newton_step(hypothesis, path[-1], self._data)
        if remaining is None or not np.isfinite(weights).all():
            return None
        step, spread = remaining
        optimum = ending.check_step(step, spread, path.dtype.name)
        # If the weights are diverging, their standard errors are so wide that both checks pass.
        if optimum.status != "passed" or spread.diagonal().max() > 1:
            return None
        recovery = ending.check_recovery(
            estimate_of(hypothesis, weights), truth, spread, self._freedom
        )
        if recovery.status != "passed":
            return None
        estimate, std_error = self._in_own_units(weights, spread)
        return Verdict(
            (optimum, recovery),
            tuple(estimate.tolist()),
            tuple(std_error.tolist()),
            further_accuracy=network.accuracy(hypothesis, weights, self.test_rows),
        )

    def _in_own_units(self, weights: Array, spread: Array | None) -> tuple[Array, Array]:
        """Return the estimate and its standard errors in the data's units. Either may be empty."""
        matrix, offset = self._study.units
        estimate = std_error = np.empty(0)
        if self._study.is_identified:
            estimate = matrix @ estimate_of(self._hypothesis, weights) + offset
        if spread is not None:
            std_error = np.sqrt((matrix @ spread @ matrix.T).diagonal())
        return estimate, std_error

    def _tolerance(self, dtype: str, precision: str, std_error: Array, deviance: float) -> Array:
        """Return how far the checks let a right answer's estimate be off.

        If the weights are not identified, there is no estimate, and this applies to the deviance.
        """
        of_optimum = ending.OPTIMUM_TOLERANCE[dtype] * std_error
        if self._method == "mle":
            return of_optimum
        tf32, matrix = precision == "tf32", self._study.units[0]
        margin = ending.margin_for(tf32=tf32)
        limit = self.reference.allowance(dtype, tf32=tf32).limits(0)[-1].max()
        if limit > margin:  # Rounding alone decides where this recipe ends.
            return np.full(max(1, len(matrix)), np.inf)
        if not self._study.is_identified:
            return np.array([margin * deviance])
        # Twice, as a softmax's estimate is a difference of two weights.
        of_path = 2 * limit * np.abs(matrix).sum(axis=1)
        return np.maximum(of_path, of_optimum) if len(std_error) else of_path

    def figures(self, found: Array) -> list[Figure]:
        """Return the figures that illustrate the study's claim for this path.

        There are none without a claim, or if the rows are too few to have a classical fit.
        """
        with contextlib.suppress(TableError), np.errstate(all="ignore"):
            if self._claim:
                return self._claim.figures(self._answer(found, lambda weights: None))
        return []

    def _allowing_for_rounding(
        self, ends: list[Check], predictions: Predictions, allowance: Allowance, margin: float
    ) -> list[Check]:
        """Judge the final weights again, allowing for how far rounding moves this particular fit.

        This is for a fit that passed the path check, but failed one of the checks in `ends`.
        """
        rounded = [
            Predictions(self._hypothesis, weights, self.test_rows)
            for weights in allowance.rounded_ends()
        ]
        again = ending.check_equivalence(predictions, self._expected_predictions, margin, rounded)
        if not allowance.is_decisive()[-1]:
            again = replace(again, status="skipped", detail=_CHAOS)
        moves_the_end = allowance.limits()[-1].max() > margin
        judged = []
        for check in ends:
            if check.name == ending.EQUIVALENCE:
                check = again
            if check.status == "failed" and moves_the_end:
                check = replace(check, status="skipped", detail=_CHAOS)
            judged.append(check)
        return judged

    @property
    def _unit(self) -> float:
        """One unit of the fitted response, in the data's own units."""
        return self._study.scaling.unit if self._study.scaling else 1.0

    @cached_property
    def _dispersion(self) -> float:
        return network.dispersion(self._hypothesis, self.expected[-1], self._data)

    def _answer(self, found: Array, own_loss: Callable[[Array], float | None]) -> Answer:
        """Wrap a path for the study's claim."""
        estimate = estimate_of(self._hypothesis, found[-1])
        return Answer(found, estimate, self._slack(found.dtype.name), lambda: own_loss(found[-1]))

    def _slack(self, dtype: str) -> Array:
        """Return how far each estimate of a right answer may be from the optimum."""
        if self._method == "mle":
            return ending.OPTIMUM_TOLERANCE[dtype] * self._uncertainty.std_error
        return _JITTERS * self._uncertainty.jitter

    def _check_claim(self, found: Array, own_loss: Callable[[Array], float | None]) -> list[Check]:
        """Return the check of the study's claim in a list, which is empty if it has no claim."""
        if not self._claim:
            return []
        if self.has_optimum and (self._uncertainty.covariance is None or self.optimum is None):
            return [Check(ending.CLAIM, "skipped", "too few rows to determine the weights")]
        try:
            check = ending.check_claim(self._claim, self._answer(found, own_loss))
        except TableError as refusal:
            return [
                Check(
                    ending.CLAIM, "skipped", f"these rows have no classical fit ({refusal.cause})"
                )
            ]
        if check.status == "failed" and self._method == "sgd" and not self._as_designed:
            expected = self._answer(self.expected, lambda weights: None)
            if ending.check_claim(self._claim, expected).status == "failed":
                return [replace(check, status="skipped", detail=_EXCUSES["sgd"])]
        return [check]

    @cached_property
    def _expected_predictions(self) -> Predictions:
        return Predictions(self._hypothesis, self.expected[-1], self.test_rows)

    def _is_rival_maximum(self, weights: Array) -> bool:
        """Return whether the weights are at another maximum, which fits as well as the reference's.

        On few rows, a network can have several maxima that the data cannot tell apart.
        """
        if not (self._is_distant(weights) and self._fits_as_well(weights)):
            return False
        if covariance(self._hypothesis, weights, self._data) is None:
            return False  # A dead unit, as in an answer of all zeros.
        nearest = fisher_scoring(self._hypothesis, weights, self._data)
        return nearest is None or self._is_distant(nearest)

    def _is_distant(self, weights: Array) -> bool:
        """Return whether any estimate is over a tenth of a standard error from the reference's."""
        ours, theirs = (estimate_of(self._hypothesis, w) for w in (self.expected[-1], weights))
        return bool((np.abs(theirs - ours) > 0.1 * self._uncertainty.std_error).any())

    def _fits_as_well(self, weights: Array) -> bool:
        """Return whether a likelihood-ratio test against the optimum accepts these weights.

        If there is no optimum, it accepts any.
        """
        if self.optimum is None:
            return True
        deviance, best = (
            network.deviance(self._hypothesis, each, self._data) for each in (weights, self.optimum)
        )
        limit = ending.region_limit(len(self._hypothesis.identified), self._freedom)
        return (deviance - best) / self._dispersion <= limit

    def _check_recovery(self, weights: Array) -> Check:
        if not self.has_optimum:
            return Check(
                ending.RECOVERY,
                "skipped",
                "recovery does not apply, as no optimum of a likelihood identifies the weights",
            )
        if self._truth is None:
            return Check(ending.RECOVERY, "skipped", "the study has no true weights")
        if self._uncertainty.covariance is None:
            return Check(ending.RECOVERY, "skipped", "too few rows to determine the weights")
        estimate = estimate_of(self._hypothesis, weights)
        check = ending.check_recovery(
            estimate, self._truth, self._uncertainty.covariance, self._freedom
        )
        if check.status == "failed" and self._right_answers_miss(
            self._truth, self._uncertainty.covariance
        ):
            return replace(check, status="skipped", detail=_EXCUSES[self._method])
        return check

    def _right_answers_miss(self, truth: Array, spread: Array) -> bool:
        """Return whether even the reference fails `recovery`, though the data support the truth."""
        expected = estimate_of(self._hypothesis, self.expected[-1])
        if ending.check_recovery(expected, truth, spread, self._freedom).status == "passed":
            return False
        # The likelihood-ratio test stays valid on far fewer rows than the normal approximation.
        return self._fits_as_well(weights_of(self._hypothesis, truth))
