"""A cell that is loaded in a worker: fit it, and verify each answer."""

from dataclasses import asdict, dataclass
from itertools import count
from typing import Self

from samefit.cell import Cell
from samefit.checks.judge import Judge, Verdict
from samefit.contract import Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.workers.pool import WorkerFacts
from samefit.workers.wire import encode_problem
from samefit.workers.worker import Worker

_handles = count()


@dataclass(frozen=True)
class Sample:
    seconds: float
    outcome: Outcome


class WrongAnswerError(Exception):
    def __init__(self, verdict: Verdict, path: Array) -> None:
        super().__init__(verdict.failure)
        self.verdict, self.path = verdict, path


class PreparedCell:
    """A cell whose data is on its device, in a worker, ready to be fitted any number of times."""

    def __init__(self, cell: Cell, judge: Judge, worker: Worker, facts: WorkerFacts) -> None:
        self.facts = facts
        self._cell, self._judge, self._worker = cell, judge, worker
        self._verdicts: dict[bytes, Verdict] = {}
        self._handle, self.load_seconds = self._prepare(judge.problem)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._release(self._handle)

    def fit(self) -> Sample:
        """Run the whole fit once. Its time counts for nothing until `verify` has returned."""
        return self._fit(self._handle)

    def verify(self, sample: Sample) -> Verdict:
        """Raises WrongAnswerError, or CellError if this is not the fit that was asked for."""
        path = self._path_of(sample.outcome, self._judge.problem)
        # An answer that is the same to the bit has the same verdict.
        answer = path.tobytes()
        if answer not in self._verdicts:
            self._verdicts[answer] = self._judge.verdict(path, self._refit)
        verdict = self._verdicts[answer]
        if verdict.failure:
            raise WrongAnswerError(verdict, path)
        return verdict

    def peak_memory_bytes(self) -> int | None:
        return self._worker.ask("peak_memory")["bytes"]

    def _prepare(self, problem: Problem) -> tuple[int, float]:
        handle = next(_handles)
        request = {"handle": handle, "cell": asdict(self._cell), **encode_problem(problem)}
        return handle, self._worker.ask("prepare", **request)["seconds"]

    def _fit(self, handle: int) -> Sample:
        reply = self._worker.ask("fit", handle=handle)
        return Sample(reply.pop("seconds"), Outcome(**reply))

    def _release(self, handle: int) -> None:
        if self._worker.alive:
            self._worker.ask("release", handle=handle)

    def _refit(self, problem: Problem) -> Array:
        handle, _ = self._prepare(problem)
        try:
            return self._path_of(self._fit(handle).outcome, problem)
        finally:
            self._release(handle)

    def _path_of(self, outcome: Outcome, problem: Problem) -> Array:
        lines = len(problem.order) if self._cell.method == "sgd" else 1
        for what, asked, found in (
            ("device", self._cell.device, outcome.device),
            ("shape", (lines, problem.hypothesis.size), outcome.path.shape),
            ("dtype", self._cell.dtype, outcome.path.dtype.name),
        ):
            if found != asked:
                raise CellError(f"the weights should have {what} {asked}, but have {found}")
        return outcome.path
