"""Verify one cell, and only then time it."""

from dataclasses import asdict, dataclass
from itertools import count
from typing import Self

import numpy as np

from samefit.cell import Cell
from samefit.checks.judge import Judge, Verdict
from samefit.contract import Implementation, Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.results import CellResult, Timing
from samefit.workers.pool import WorkerPool
from samefit.workers.wire import encode_problem

# Steady samples go on for this long, within these counts.
_SAMPLING_SECONDS = 0.3
_MIN_SAMPLES, _MAX_SAMPLES = 3, 25

_handles = count()


@dataclass(frozen=True)
class Sample:
    seconds: float
    outcome: Outcome


class WrongAnswerError(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.failure)
        self.verdict = verdict


class PreparedCell:
    """A cell whose data is on its device, in a worker, ready to be fitted any number of times."""

    def __init__(
        self, cell: Cell, implementation: Implementation, judge: Judge, pool: WorkerPool
    ) -> None:
        self._cell, self._judge = cell, judge
        self._worker, self.facts = pool.get(implementation, cell.mode)
        if cell.device not in self.facts.devices:
            raise CellError(
                f"{cell.impl} sees no {cell.device}, only {' and '.join(self.facts.devices)}; "
                "`samefit doctor` says more"
            )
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
            raise WrongAnswerError(verdict)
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
            ("shape", (lines, problem.hypothesis.size), np.shape(outcome.path)),
            ("dtype", self._cell.dtype, np.asarray(outcome.path).dtype.name),
        ):
            if found != asked:
                raise CellError(f"the weights should have {what} {asked}, but have {found}")
        return np.asarray(outcome.path)


def measure(
    cell: Cell, implementation: Implementation, judge: Judge, pool: WorkerPool
) -> CellResult:
    try:
        with PreparedCell(cell, implementation, judge, pool) as prepared:
            first = prepared.fit()
            verdict = prepared.verify(first)
            samples = _steady_samples(prepared)
            # Afterwards, so that no check competes with a timed fit.
            for sample in samples:
                prepared.verify(sample)
            timing = Timing(
                imports=prepared.facts.import_seconds,
                load=prepared.load_seconds,
                first_fit=first.seconds,
                fits=tuple(sample.seconds for sample in samples),
                threads=first.outcome.threads or pool.threads,
                compile_cache=first.outcome.compile_cache,
                peak_memory_bytes=prepared.peak_memory_bytes(),
            )
    except WrongAnswerError as error:
        return CellResult(cell, "failed", str(error), error.verdict)
    except CellError as error:
        return CellResult(cell, "error", str(error))
    return CellResult(cell, "passed", verdict=verdict, timing=timing)


def _steady_samples(prepared: PreparedCell) -> list[Sample]:
    samples = [prepared.fit() for _ in range(_MIN_SAMPLES)]
    while len(samples) < _MAX_SAMPLES and sum(s.seconds for s in samples) < _SAMPLING_SECONDS:
        samples.append(prepared.fit())
    return samples
