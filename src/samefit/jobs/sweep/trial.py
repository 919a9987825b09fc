"""One seed of one cell: its problem, and the verdict on its answer."""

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
    """`accuracy` is on test rows. A fit has `missed` the optimum if it is far from the truth."""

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
        """As in a run, a problem with no right answer is skipped, whatever a fit makes of it."""
        try:
            with contextlib.suppress(CellError):
                self._oracle.solve()
        except NotApplicableError as reason:
            return SeedResult(self._cell.seed, "skipped", str(reason))
        return SeedResult(self._cell.seed, "error", str(error))

    def verify(self, path: Array, runner: Runner) -> SeedResult:
        """Judge this seed's answer. `runner` does any further fits that the checks need."""
        cell = self._cell
        if cell.method == "mle" and (certified := self._certified(path[-1])):
            return certified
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
                (it.name, it.status) == (ending.RECOVERY, "passed") for it in verdict.checks
            )
        if verdict.failure:
            return SeedResult(cell.seed, "failed", verdict.failure, missed=missed)
        found = self._oracle.summarise(verdict, path, cell.precision)
        return SeedResult(
            cell.seed,
            "passed",
            None,
            tuple(found.weights),
            found.std_error,
            found.further_accuracy,
            missed,
        )

    def _certified(self, weights: Array) -> SeedResult | None:
        """The optimum check needs no second solver, nor does recovery, which rules out a false one.

        Whatever they do not settle is left to the oracle's full checks.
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
        # On the way to infinity, standard errors are wide enough for any step and any truth.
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
