"""Draw the problem for one seed of one cell, and judge the answer to it."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from samefit.cell import Status
from samefit.contract import Outcome
from samefit.engine.runner import Runner
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError
from samefit.hypothesis import Array
from samefit.oracles.dense.checks import ending
from samefit.oracles.dense.checks.calls import with_earlier_epochs
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.optimum import newton_step
from samefit.oracles.dense.reference.symmetry import estimate_of
from samefit.oracles.dense.source import DenseSource
from samefit.study import Data


@dataclass(frozen=True)
class SeedResult:
    """The outcome of fitting one seed.

    Attributes:
        accuracy: The accuracy on test rows.
        missed: Whether the fit ended far from the truth, and so missed the optimum. It is None if
            that cannot be judged.
        seconds: The time to load and fit, or this seed's share of it in a batch.
        machine: Where it was fitted.
    """

    seed: int
    status: Status
    reason: str | None = None
    estimate: tuple[float, ...] = ()
    std_error: tuple[float, ...] = ()
    accuracy: float | None = None
    missed: bool | None = None
    seconds: float | None = None
    machine: str = ""


class SeedTrial:
    """One seed of a task: its problem, and the verdict on an answer to it."""

    def __init__(self, task: Task, seed: int) -> None:
        assert isinstance(task.source, DenseSource)
        self._study, self._cell = task.source.study, replace(task.cell, seed=seed)
        oracle = task.source.oracle(self._cell, task.implementation)
        assert isinstance(oracle, DenseOracle)
        self._oracle, self.problem = oracle, oracle.problem

    def after_error(self, error: CellError) -> SeedResult:
        """Return this seed's result, given that its fit raised an error.

        As in a run, a problem that has no right answer is skipped, whatever happened to the fit.
        """
        try:
            with contextlib.suppress(CellError):
                self._oracle.solve()
        except NotApplicableError as reason:
            return SeedResult(self._cell.seed, "skipped", str(reason))
        return SeedResult(self._cell.seed, "error", str(error))

    def verify(self, path: Array, runner: Runner) -> SeedResult:
        """Judge this seed's answer. `runner` does any further fits that the checks need."""
        cell = self._cell
        if cell.method == "mle" and (passed := self._quick_pass(path[-1])):
            return passed
        try:
            self._oracle.solve()
            if runner.is_function:
                path = with_earlier_epochs(path, self.problem, runner.fit_once)
            verdict = self._oracle.verify(Outcome(path, cell.device), runner)
        except NotApplicableError as reason:
            return SeedResult(cell.seed, "skipped", str(reason))
        except CellError as error:
            return SeedResult(cell.seed, "error", str(error))
        missed = None
        if self._study.truth is not None and "mle" in self._study.methods:
            missed = not any(
                (check.name, check.status) == (ending.RECOVERY, "passed")
                for check in verdict.checks
            )
        if verdict.failure:
            return SeedResult(cell.seed, "failed", verdict.failure, missed=missed)
        summary = self._oracle.summarise(verdict, path, cell.precision)
        return SeedResult(
            cell.seed,
            "passed",
            None,
            tuple(summary.weights),
            summary.std_error,
            summary.further_accuracy,
            missed,
        )

    def _quick_pass(self, weights: Array) -> SeedResult | None:
        """Pass an mle fit without running the reference solver, or return None if in doubt.

        Two checks need no solver. The optimum check shows that a Newton step would barely move the
        weights. The recovery check shows that they are near the truth, which rules out a false
        optimum. Whatever these do not settle is left to the oracle's full checks.
        """
        study, hypothesis = self._study, self._study.hypothesis
        if study.truth is None or study.claim or not np.isfinite(weights).all():
            return None
        with np.errstate(all="ignore"):
            remaining = newton_step(hypothesis, weights, Data(self.problem.x, self.problem.y))
        if (
            remaining is None
            or ending.check_step(*remaining, weights.dtype.name).status != "passed"
        ):
            return None
        matrix, offset = study.units
        estimate = matrix @ estimate_of(hypothesis, weights) + offset
        covariance = matrix @ remaining[1] @ matrix.T
        errors = np.sqrt(covariance.diagonal())
        freedom = ending.residual_freedom(hypothesis, self._cell.rows)
        recovered = ending.check_recovery(estimate, np.array(study.truth), covariance, freedom)
        # If the weights are diverging, their standard errors are so wide that both checks pass.
        if remaining[1].diagonal().max() > 1 or recovered.status != "passed":
            return None
        accuracy = network.accuracy(hypothesis, weights.astype(float), self._oracle.test_rows)
        return SeedResult(
            self._cell.seed,
            "passed",
            None,
            tuple(estimate.tolist()),
            tuple(errors.tolist()),
            accuracy,
            False,
        )
