"""One live side's part in one round of one cell."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from samefit import company
from samefit.cell import Cell
from samefit.checks.check import Verdict
from samefit.comparison.answers import Answer
from samefit.comparison.record import SideResult
from samefit.comparison.sides import LiveSide
from samefit.hypothesis import Array
from samefit.measure import FAILURES, failure
from samefit.prepared import PreparedCell, Sample, WrongAnswerError, hash_of
from samefit.sampling import sample_steadily
from samefit.session import Session


class Turn:
    """Whatever goes wrong is kept in `fault`, and not raised, so the other side is heard too."""

    _prepared: PreparedCell
    _first: Sample
    _verdict: Verdict

    def __init__(self, session: Session, side: LiveSide, cell: Cell) -> None:
        self._session, self._side, self._cell = session, side, side.cell_for(cell)
        self._samples: list[Sample] = []
        self._memory: tuple[int | None, int | None] = None, None
        self._warnings: list[str] = []
        self.disturbed = False
        self.fault: Answer | None = None

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            found = failure(self._session, self._cell, error)
            result = SideResult(self._cell.impl, self._cell.mode, found.status, found.reason)
            path = error.path if isinstance(error, WrongAnswerError) else None
            self.fault = _answer(result, found.verdict, path)

    def load(self) -> None:
        """Import, compile and check the first fit. This may overlap the other side's."""
        with self.guard():
            self._side.require(self._session, self._cell)
            self._prepared = self._side.prepare(self._session, self._cell)
            self._first, self._verdict = self._prepared.first_fit()

    def sample_alone(self) -> tuple[float, ...]:
        """As `samefit run` would, with the same evidence."""
        with self.guard():
            cell = self._cell
            witness = self._session.witness(cell.device) if cell.setup.on_gpu else None
            steady = sample_steadily(self._prepared, self._first, witness)
            gpu = steady.evidence.gpu
            self._memory = steady.peak_memory_bytes, gpu.peak_memory_bytes if gpu else None
            self._warnings, self.disturbed = steady.evidence.warnings, steady.evidence.is_disturbed
            return steady.seconds
        return ()

    @contextmanager
    def kept_to(self, cores: Collection[int]) -> Iterator[None]:
        """With no cores, it is left free."""
        if cores:
            self._prepared.worker.keep_to(cores)
        yield
        if cores:
            self._prepared.worker.keep_to(os.sched_getaffinity(0))

    def sample(self, place: int) -> float:
        """It counts for nothing until `verify` has found no fault."""
        with self.guard():
            self._samples.append(self._prepared.fit(place))
            self._prepared.worker.wait_until_quiet()
            if company.has_company() and company.WARNING not in self._warnings:
                self._warnings.append(company.WARNING)
            return self._samples[-1].seconds
        raise TurnEndedError

    def verify(self) -> None:
        with self.guard():
            for sample in self._samples:
                self._prepared.verify(sample)
            found = self._prepared.inspect()
            self._memory = found.peak_memory_bytes, found.peak_device_memory_bytes

    def answer(self) -> Answer:
        if self.fault:
            return self.fault
        path = self._first.outcome.path
        result = SideResult(
            self._cell.impl,
            self._cell.mode,
            "passed",
            first_fit_seconds=self._first.seconds,
            compile_cache=self._first.outcome.compile_cache,
            peak_memory_bytes=self._memory[0],
            peak_device_memory_bytes=self._memory[1],
            warnings=tuple(self._warnings),
        )
        verdict = self._session.judge(self._cell).with_figures(self._verdict, path)
        return _answer(result, verdict, path)

    def close(self) -> None:
        if hasattr(self, "_prepared"):
            with self.guard():
                self._prepared.__exit__()


class TurnEndedError(Exception):
    """A side has a fault, so there is no more to sample."""


def _answer(result: SideResult, verdict: Verdict, path: Array | None) -> Answer:
    result = replace(result, estimate=verdict.estimate, accuracy=verdict.accuracy)
    answer_hash = None if path is None else hash_of(path)
    return Answer(result, verdict.std_error, verdict.deviance, answer_hash, path)
