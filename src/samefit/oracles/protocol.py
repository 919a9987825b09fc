"""The interface between the engine and a kind of workload.

To add a kind, subclass `BaseWorkload`, `Source` and `Oracle`, and give it a backend. The defaults
here are complete for a workload whose fit reports its state at each checkpoint, and
`tests/toy_workload.py` is such a one. The engine provides `Fitter` and `LoadedWorkload`, through
which an oracle can make a side do further fits.
"""

from collections.abc import Collection, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from samefit.cell import Cell, Progress
from samefit.contract import Implementation, Outcome
from samefit.hypothesis import Array
from samefit.records.answers import hash_of
from samefit.records.diff import Diff, Gap
from samefit.records.evidence import Profile
from samefit.records.run import CellResult, Check, Run, StudyRecord, Verdict, within_limits
from samefit.workload import BaseWorkload


@dataclass(frozen=True)
class Sample:
    """One timed fit, which counts for nothing until it has been verified.

    Attributes:
        compiles: How often the framework traced or compiled meanwhile, if it can tell.
        variation: How a `Checker` changed this fit's inputs, if it did.
    """

    seconds: float
    outcome: Outcome
    compiles: int | None = None
    variation: Any = None


class LoadedWorkload(Protocol):
    """A workload whose data is in a worker, ready to be fitted any number of times."""

    def fit(self, place: int | None = None) -> Sample:
        """Run the whole fit once. Fits with the same `place` begin on the same core."""

    def ask(self, request: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of the worker's `Server` on this workload."""

    def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of the object that the backend's `prepare` returned."""

    def profile(self) -> tuple[Profile, Outcome]:
        """Fit under the framework's profiler. Raises NotProfiledError if that cannot be done."""

    @property
    def is_alive(self) -> bool:
        """Whether its worker is still running."""


class Fitter(Protocol):
    """One side's way of fitting one cell. Its methods raise CellError if the side fails."""

    cell: Cell
    implementation: Implementation
    label: str
    timeout: float

    @property
    def is_function(self) -> bool:
        """Whether it is a user's function, which shows only its final weights."""

    def load(
        self, workload: BaseWorkload, dtype: str | None = None
    ) -> AbstractContextManager[LoadedWorkload]:
        """Load a workload, in the cell's dtype unless another is given."""

    def fit_once(self, workload: BaseWorkload, dtype: str | None = None) -> Array:
        """Return the path of one untimed fit."""

    def ask(self, request: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of the worker's `Server`."""

    def twin(self) -> "Fitter":
        """Return a fitter of the code that judges this one, in a worker that is never timed.

        That is the base's code in a comparison, and otherwise this side's own.
        """

    def temporary_folder(self) -> Path:
        """Return a new folder that lasts as long as the job."""


class Oracle:
    """Judges every answer to one workload. It must share no arithmetic with what it judges.

    A subclass defines `name`, `expected` and `limits`. Making one must be cheap: the work belongs
    in `solve`.
    """

    name: ClassVar[str]

    def __init__(self, workload: BaseWorkload) -> None:
        self.workload = workload

    @cached_property
    def expected(self) -> Array:
        """The right path, in float64."""
        raise NotImplementedError

    def limits(self, dtype: str) -> Array:
        """Return how far rounding in a dtype may move each value of `expected`."""
        raise NotImplementedError

    def solve(self) -> None:
        """Work out the right answer, before any fit is timed.

        Raises NotApplicableError if there is none, and CellError if it cannot be found.
        """
        _ = self.expected

    def starting(self, fitter: Fitter) -> AbstractContextManager[None]:
        """Return a context in which to start a side, while what `checker` needs starts too."""
        return nullcontext()

    def verify(self, outcome: Outcome, fitter: Fitter) -> Verdict:
        """Judge an answer. Raises CellError if no check can decide."""
        return Verdict((self._check_path(outcome.path),))

    def verify_start(self, start: Any, path: Array, fitter: Fitter) -> Verdict:
        """Judge a fit of only the `start` of the workload, as the profile of a long fit is."""
        return Verdict((self._check_path(path),))

    def checker(self, fitter: Fitter, loaded: LoadedWorkload) -> "Checker":
        """Return what runs and verifies one process's fits."""
        return Checker(self, fitter, loaded)

    def summarise(self, verdict: Verdict, path: Array, precision: str = "full") -> Verdict:
        """Add the figures that are stored of an answer. By default, the norm of each array."""
        ends = np.cumsum([array.size for array in self.workload.state.values()])[:-1]

        def norms(line: Array) -> tuple[float, ...]:
            return tuple(float(np.linalg.norm(part)) for part in np.split(line.astype(float), ends))

        limits = self.limits(path.dtype.name)
        return replace(verdict, estimate=norms(path[-1]), tolerance=norms(limits[-1]))

    def prediction_gap(self, verdict: Verdict) -> float | None:
        """Return how far a verified answer's predictions were from the right ones, if measured."""
        return None

    def locate(self, record: Diff, a: Fitter | None, b: Fitter | None, progress: Progress) -> None:
        """Find where two sides part, and fill in the record. None stands for this oracle."""
        workload, sides = self.workload, [side for side in (a, b) if side]
        paths = [side.fit_once(workload) if side else self.expected for side in (a, b)]
        limits = self.limits(record.dtype)
        gaps, allowed = np.abs(paths[0].astype(float) - paths[1]), len(sides) * limits
        for line, step in enumerate(workload.checkpoints):
            worst = _worst(gaps[line], allowed[line])
            record.gaps.append(Gap(step, float(gaps[line, worst]), float(allowed[line, worst])))
            if not gaps[line, worst] <= allowed[line, worst]:
                record.same, record.first_step, record.weight = False, step, workload.name_of(worst)
                record.strayed = [
                    side.label
                    for side, path in zip((a, b), paths, strict=True)
                    if side and not (np.abs(path - self.expected) <= limits)[line].all()
                ]
                record.explanation = (
                    f"After step {step:,}, {record.weight} is {paths[0][line, worst]:.9g} in "
                    f"{record.a}, and {paths[1][line, worst]:.9g} in {record.b}."
                )
                return
        record.same, record.explanation = True, "At every step, rounding explains their gap."

    def _check_path(self, path: Array) -> Check:
        gaps = np.abs(path - self.expected[: len(path)])
        limits = self.limits(path.dtype.name)[: len(path)]
        strayed = np.flatnonzero(~(gaps <= limits).all(axis=1))
        line = strayed[0] if len(strayed) else len(path) - 1
        worst = _worst(gaps[line], limits[line])
        gap, limit = float(gaps[line, worst]), float(limits[line, worst])
        detail = (
            f"after step {self.workload.checkpoints[line]:,}, {self.workload.name_of(worst)} is "
            f"{gap:.2g} from the expected value (limit {limit:.2g})"
        )
        return within_limits("same-path", detail, {"gap": gap}, {"gap": limit})


def _worst(gaps: Array, limits: Array) -> int:
    """Return the position that is furthest beyond its limit. NaN is furthest of all."""
    return int(np.argmax(gaps / limits))


class Checker:
    """Runs and verifies one process's fits of a loaded workload.

    An oracle subclasses it to vary each timed fit, so that no answer can be remembered.

    Attributes:
        notes, warnings: What a user should know about these fits, and about their times.
    """

    def __init__(self, oracle: Oracle, fitter: Fitter, loaded: LoadedWorkload) -> None:
        self.oracle, self.fitter, self.loaded = oracle, fitter, loaded
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._verdicts: dict[str, Verdict] = {}

    @property
    def bit_identical(self) -> bool | None:
        """Whether every answer so far had the same bytes, or None if their inputs differed."""
        return len(self._verdicts) == 1

    def fit(self, place: int | None = None) -> Sample:
        """Time one fit. The first must be verified before there is another."""
        return self.loaded.fit(place)

    def verify(self, sample: Sample) -> Verdict:
        """Judge a fit. An answer that repeats an earlier one to the bit gets the same verdict."""
        answer = hash_of(sample.outcome.path)
        if answer not in self._verdicts:
            self._verdicts[answer] = self.oracle.verify(sample.outcome, self.fitter)
        return self._verdicts[answer]

    def profile(self) -> tuple[Profile, Outcome | None]:
        """Profile one fit. Return its outcome too, unless that has been checked already."""
        return self.loaded.profile()


class Source:
    """What a user names as a study. For each cell, it makes the workload and its oracle.

    A subclass defines `kind`, `summary` and `oracle`. An entry point in the group `samefit.studies`
    names an instance of it.

    Attributes:
        kind: The kind of workload. An implementation lists those that it can fit.
        methods: How it can be fitted.
        seed, rows: Its defaults.
        options: Those of `STUDY_OPTIONS` that it accepts.
        is_as_written: Whether its own code chooses its data and dtypes, as a `Workload` does.
    """

    kind: str
    summary: str
    methods: tuple[str, ...] = ("sgd",)
    seed: int = 1
    rows: int = 1000
    options: Collection[str] = ()
    is_as_written = False

    def oracle(self, cell: Cell, implementation: Implementation) -> Oracle:
        """Draw a cell's workload from its seed and rows, and return the oracle that holds it."""
        raise NotImplementedError

    def oracle_variant(self, cell: Cell, implementation: Implementation) -> Hashable:
        """Return what, besides the method, seed and rows, cells must share to share an oracle."""
        return None

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        """Return it with a user's checked options applied. Those not in `options` are ignored."""
        return self

    def changes_for(self, method: str) -> str:
        """Describe how those options changed what this method fits, as in "epochs=3"."""
        return ""

    def as_stored(self, stored: StudyRecord) -> Self:
        """Return it as a stored run had it, in case its defaults have changed since."""
        return self

    def require_feasible(self, name: str, rows: int, methods: Collection[str]) -> None:
        """Raise UsageError if it cannot be fitted on so many rows."""

    def why_not_applicable(self, cell: Cell, implementation: Implementation) -> str | None:
        """Return the reason to skip a cell, if there is one that only this kind knows of."""
        return None

    def describe(self, seed: int, rows: int) -> StudyRecord:
        """Return what a run stores of it, as far as that is known without drawing any data."""
        return StudyRecord(self.summary, seed, rows)

    def annotate(self, run: Run, result: CellResult, oracle: Oracle) -> CellResult:
        """Add to a run what its report needs to know of an answer, and return the result.

        The run already has this source's `describe`, under the cell's study.
        """
        run.studies[result.study].terms = list(oracle.workload.state)
        return result
