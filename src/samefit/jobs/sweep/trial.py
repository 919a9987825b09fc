"""Draw the problem for one seed of one cell, and judge the answer to it."""

import contextlib
from dataclasses import dataclass, replace

from samefit.cell import Status
from samefit.contract import Outcome
from samefit.engine.runner import Runner
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError
from samefit.hypothesis import Array
from samefit.oracles.dense.checks.calls import with_earlier_epochs
from samefit.oracles.dense.checks.ending import RECOVERY
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.source import DenseSource
from samefit.records.record import status_after
from samefit.records.run import Verdict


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
        try:
            verdict = self._oracle.quick_pass(path) or self._full_verdict(path, runner)
        except (CellError, NotApplicableError) as error:
            return SeedResult(self._cell.seed, status_after(error), str(error))
        missed = None
        if self._study.truth is not None and self._oracle.has_optimum:
            missed = not any(
                (check.name, check.status) == (RECOVERY, "passed") for check in verdict.checks
            )
        return SeedResult(
            self._cell.seed,
            "failed" if verdict.failure else "passed",
            verdict.failure,
            tuple(verdict.weights),
            verdict.std_error,
            verdict.further_accuracy,
            missed,
        )

    def _full_verdict(self, path: Array, runner: Runner) -> Verdict:
        """Apply all the oracle's checks. Only an answer that passes gets figures."""
        self._oracle.solve()
        if runner.is_function:
            path = with_earlier_epochs(path, self.problem, runner.fit_once)
        verdict = self._oracle.verify(Outcome(path, self._cell.device), runner)
        if verdict.failure:
            return verdict
        return self._oracle.summarise(verdict, path, self._cell.precision)
