"""Judge a user's `Workload` by its float64 twin, which runs in a worker of its own.

The first fit pauses after each step, so that the twin can repeat it. A later fit counts if it gives
the same bytes. On a device that never does, each timed fit has one step, chosen at random, checked.
"""

import contextlib
import math
import random
import threading
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, pairwise
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, Self

from samefit.cell import Cell, kind_of
from samefit.contract import Implementation, Outcome
from samefit.errors import CellError, NotApplicableError
from samefit.hypothesis import Array
from samefit.oracles.protocol import Checker, Fitter, LoadedWorkload, Oracle, Sample, Source
from samefit.records.evidence import Profile
from samefit.records.run import CellResult, Check, Run, Verdict, WorkloadRecord, within_limits
from samefit.workload import WorkloadRequest

DEFAULT_STEPS = 20
SAME_STEPS, WIDENING = "same-steps", "float64"
# Against a stored run there is no twin for both, and rounding grows from step to step. So the ends
# may differ by this many times the sum of the steps' limits.
GROWTH = 30
_LEAST_LEAK_BYTES = 2**20


@dataclass(frozen=True)
class TwinSource(Source):
    """A user's workload as a study. The code itself is the cell's implementation."""

    steps: int = DEFAULT_STEPS

    kind, summary = "model", "Your own model, judged by its float64 twin"
    rows, is_as_written = 0, True
    options = frozenset({"steps"})

    def oracle(self, cell: Cell, implementation: Implementation) -> Oracle:
        return TwinOracle(WorkloadRequest(self.steps))

    def oracle_variant(self, cell: Cell, implementation: Implementation) -> Hashable:
        return cell.device  # Each kind of device draws its own random numbers.

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        return replace(self, steps=changes.get("steps", self.steps))

    def changes_for(self, method: str) -> str:
        return "" if self.steps == DEFAULT_STEPS else f"steps={self.steps}"

    def annotate(self, run: Run, result: CellResult, oracle: Oracle) -> CellResult:
        assert isinstance(oracle, TwinOracle)
        study = run.studies[result.study]
        study.terms, study.workload = list(oracle.terms), oracle.described
        return result


class _Measured(NamedTuple):
    """One array after one step: its distance from the twin's, its limit, and the step's effect."""

    error: float
    limit: float
    update: float

    @property
    def excess(self) -> float:
        """The error as a multiple of the limit."""
        if not self.error or math.isinf(self.limit):
            return 0.0
        return self.error / self.limit if self.limit else math.inf


class JudgedStep(NamedTuple):
    """The twin's report on a step. `result` and `weights` are names in `arrays`."""

    number: int
    arrays: dict[str, _Measured]
    result: str
    weights: list[str]
    not_widened: list[str]

    @property
    def wrong(self) -> list[str]:
        """The arrays that are beyond their limits."""
        return [name for name, each in self.arrays.items() if each.excess > 1]

    def of_weights(self, figure: str) -> float:
        """Return the norm of one of `_Measured`'s figures, over all the weights."""
        return math.hypot(*(getattr(self.arrays[name], figure) for name in self.weights))


class TwinOracle(Oracle):
    """Holds the twin of one workload on one device, for all the sides and modes that it judges.

    Attributes:
        terms: The names of the figures in a verdict's estimate.
        described: What the twin found the workload to be, once it has been started.
        verdicts: Of the answers so far, by their digests.
        repeatable: The digests of right answers that a process has given twice.
        judging: Held while a side's first fit is judged.
    """

    name = "float64-twin"
    terms: tuple[str, ...] = "first result", "first update", "last result", "whole update"
    workload: WorkloadRequest
    described: WorkloadRecord
    folder: Path

    def __init__(self, workload: WorkloadRequest) -> None:
        super().__init__(workload)
        self.verdicts: dict[str, Verdict] = {}
        self.repeatable: set[str | None] = set()
        self.judging = threading.Lock()
        self._lock = threading.RLock()  # The two sides of a comparison load at the same time.
        self._twin: LoadedWorkload | None = None
        self._files = count()
        self._spare: list[str] = []

    def solve(self) -> None:
        """Do nothing, as the right answer to a step depends on the side's state before it."""

    @contextlib.contextmanager
    def starting(self, fitter: Fitter) -> Iterator[None]:
        def start() -> None:
            # `checker` tries again, and reports the error.
            with contextlib.suppress(CellError, NotApplicableError):
                self._describe(fitter)

        (starter := threading.Thread(target=start, daemon=True)).start()
        try:
            yield
        except Exception:  # Not an interrupt, after which the session ends the twin.
            starter.join()  # Or the next workload would use the twin's worker at the same time.
            raise

    def checker(self, fitter: Fitter, loaded: LoadedWorkload) -> Checker:
        self._describe(fitter)
        return TwinChecker(self, fitter, loaded)

    def _describe(self, fitter: Fitter) -> None:
        """Start the twin and have it save the starting state, unless that has been done."""
        with self._lock:
            if not self.workload.start_hash:
                self.folder = fitter.temporary_folder()
                found = self._start_twin(fitter).call("describe", file=self.start_file)
                self.workload.start_hash = found.pop("start_hash")
                self.described = WorkloadRecord(**found)

    def summarise(self, verdict: Verdict, path: Array, precision: str = "full") -> Verdict:
        return verdict

    @property
    def start_file(self) -> str:
        """The file of the starting state and batches, which every side takes."""
        return str(self.folder / "start")

    def take_file(self) -> str:
        """Return a name under which a side can save its state, until it gives that back."""
        with self._lock:
            return self._spare.pop() if self._spare else str(self.folder / str(next(self._files)))

    def give_back(self, file: str) -> None:
        """Let a file be used again, unless it is the starting state."""
        if file != self.start_file:
            self._spare.append(file)

    def judge(
        self, fitter: Fitter, step: int, before: str, after: str, traits: list[Any]
    ) -> JudgedStep:
        """Have the twin repeat a step, counted from 0, between two saved states."""
        reply = self.ask(fitter, "judge", step=step, before=before, after=after, traits=traits)
        arrays = {name: _Measured(*figures) for name, figures in reply.pop("arrays").items()}
        return JudgedStep(step + 1, arrays, **reply)

    def verdict_of(self, cell: Cell, steps: list[JudgedStep], fit: dict[str, Any]) -> Verdict:
        """Turn the twin's reports on a fit's steps into its verdict.

        `fit` is the worker's own report, from `Stepper.finish`.
        """
        checks = [_check_steps(steps)]
        if not_widened := sorted({name for step in steps for name in step.not_widened}):
            detail = (
                f"the twin could not widen {', '.join(not_widened)}. A fault in that would be in "
                "the twin too, and would pass"
            )
            checks.append(Check(WIDENING, "skipped", detail))
        first, results = steps[0], [step.arrays[step.result].limit for step in steps]
        path = fit["path"][:, 0].tolist()
        estimate = path[0], first.of_weights("update"), path[-1], fit["moved"]
        tolerance = (
            results[0],
            first.of_weights("limit"),
            GROWTH * sum(results),
            GROWTH * sum(step.of_weights("limit") for step in steps),
        )
        return Verdict(tuple(checks), estimate, tolerance=tolerance, digest=fit["digest"])

    def ask(self, fitter: Fitter, method: str, **arguments: Any) -> dict[str, Any]:
        """Call a method of the worker's `Twin`, starting another if that one has ended."""
        with self._lock:
            if not (self._twin and self._twin.is_alive):
                self._start_twin(fitter)
            assert self._twin
            return self._twin.call(method, **arguments)

    def _start_twin(self, fitter: Fitter) -> LoadedWorkload:
        self._twin = fitter.twin().load(replace(self.workload, is_twin=True)).__enter__()
        return self._twin


class TwinChecker(Checker):
    """Runs one process's fits of a workload, and has the twin judge them as they go."""

    oracle: TwinOracle

    def __init__(self, oracle: TwinOracle, fitter: Fitter, loaded: LoadedWorkload) -> None:
        super().__init__(oracle, fitter, loaded)
        self._steps = oracle.described.steps
        self._digests: set[str] = set()
        self._first: Sample | None = None
        self._memory: list[int] = []
        if differing := loaded.call("adopt", file=oracle.start_file)["differing"]:
            self.notes.append(
                f"{fitter.label} drew other {' and '.join(differing)} than its twin did from the "
                "same seed, so it was given the twin's"
            )

    @property
    def bit_identical(self) -> bool:
        return len(self._digests) == 1

    def fit(self, place: int | None = None) -> Sample:
        if self._first is None:
            self._first = self._first_fit()
            return self._first
        sample = self._fit([], place) if self.bit_identical else self._spot_checked_fit(place)
        if sample.outcome.digest not in self.oracle.verdicts:  # It has stopped repeating itself.
            sample = self._spot_checked_fit(place)
        if self.fitter.is_function:  # It collects garbage, which can take longer than many fits.
            self._watch_memory()
        return sample

    def verify(self, sample: Sample) -> Verdict:
        assert sample.outcome.digest
        return self.oracle.verdicts[sample.outcome.digest]

    def profile(self) -> tuple[Profile, None]:
        """Profile a fit. If its bytes are new, only its first result can be checked."""
        self.loaded.call("reset")
        profile, _ = self.loaded.profile()
        found = self.loaded.call("finish")
        assert self._first
        verdict = self.verify(self._first)
        gap = abs(found["path"][0, 0] - verdict.weights[0])
        if not gap <= 2 * (verdict.tolerance[0] or 0):
            raise CellError("under the profiler, its first step gave another result")
        return profile, None

    def _first_fit(self) -> Sample:
        """Fit with every step checked, and then again to learn whether fits repeat to the bit."""
        oracle = self.oracle
        # A comparison has many processes, and mostly another has given the very same bytes.
        unjudged = self._fit([]) if oracle.repeatable or oracle.judging.locked() else None
        with oracle.judging:
            if unjudged and unjudged.outcome.digest in oracle.repeatable:
                return unjudged
            first = self._judged_fit(unjudged)
            if not self.verify(first).failure:
                second = self._fit([]).outcome.digest
                if second != first.outcome.digest and self._fit([]).outcome.digest == second:
                    # A compiler has settled on other code than it began with, which will be timed.
                    self._digests.clear()
                    first = self._judged_fit(first)
                if self.bit_identical and not self.verify(first).failure:
                    oracle.repeatable.add(first.outcome.digest)
                    return first
            # State that is not reset would look like a wrong answer, or like a device's own noise.
            oracle.ask(self.fitter, "require_repeatable", start=oracle.start_file)
            return first

    def _judged_fit(self, earlier: Sample | None) -> Sample:
        """Fit with every step checked. If an `earlier` fit did the compiling, keep its time."""
        fit = self._fit(range(self._steps))
        if not earlier:
            return fit
        outcome = replace(fit.outcome, compile_cache=earlier.outcome.compile_cache)
        return replace(earlier, outcome=outcome)

    def _spot_checked_fit(self, place: int | None) -> Sample:
        return self._fit([random.randrange(self._steps)], place)

    def _fit(self, checked: Collection[int], place: int | None = None) -> Sample:
        """Fit from the start, stopping the clock around each of the `checked` steps.

        The verdict goes in the oracle's `verdicts`. A wrong step ends the fit.
        """
        oracle, judged = self.oracle, []
        stops = sorted({0, self._steps, *checked, *(step + 1 for step in checked)})
        seconds, compiles, before = 0.0, 0, oracle.start_file
        self.loaded.call("reset")
        for first, last in pairwise(stops):
            after = oracle.take_file() if first in checked or last in checked else None
            reply = self.loaded.call("advance", steps=last - first, place=place, save=after)
            seconds, compiles = seconds + reply["seconds"], compiles + reply["compiles"]
            if first in checked and after:
                judged.append(oracle.judge(self.fitter, first, before, after, reply["traits"]))
            oracle.give_back(before)
            before = after or oracle.start_file
            if judged and judged[-1].wrong:
                break
        oracle.give_back(before)
        found = self.loaded.call("finish")
        path, digest = found["path"], found["digest"]
        if len(judged) == self._steps and not judged[-1].wrong:
            _require_decisive(judged)
        if judged and (judged[-1].wrong or digest not in oracle.verdicts):
            oracle.verdicts[digest] = oracle.verdict_of(self.fitter.cell, judged, found)
        self._digests.add(digest)
        device = kind_of(self.fitter.cell.device)
        outcome = Outcome(path, device, compile_cache=found["compile_cache"], digest=digest)
        return Sample(seconds, outcome, compiles)

    def _watch_memory(self) -> None:
        """Warn if every fit so far has left more memory in use than the one before it."""
        growth = [after - before for before, after in pairwise(self._memory)]
        if min(growth, default=math.inf) < _LEAST_LEAK_BYTES:
            return
        self._memory.append(self.loaded.call("memory_in_use")["bytes"])
        growth = [after - before for before, after in pairwise(self._memory)]
        self.warnings.clear()
        if len(growth) >= 2 and min(growth) >= _LEAST_LEAK_BYTES:
            self.warnings.append(
                f"it leaks about {median(growth) / self._steps / 2**20:.2g} MiB on every step; "
                "look for a list that keeps losses or outputs"
            )


def _check_steps(steps: list[JudgedStep]) -> Check:
    """Return the check of the array that came closest to its limit, or went furthest beyond it."""
    step, name = max(
        ((step, name) for step in steps for name in step.arrays),
        key=lambda pair: pair[0].arrays[pair[1]].excess,
    )
    # A wrong loss makes every array wrong, and a weight says more to a user than a moment does.
    wrong = step.wrong
    suspects = [each for each in wrong if each == step.result]
    suspects = suspects or [each for each in wrong if each in step.weights] or [name]
    name = max(suspects, key=lambda each: step.arrays[each].excess)
    error, limit, update = found = step.arrays[name]
    measured = {"excess": found.excess}
    if not wrong:
        caught = _smallest_faults(steps)
        measured |= {"smallest_fault": median(caught or [math.inf])}
        measured |= {"smallest_fault_anywhere": max(caught, default=math.inf)}
        detail = f"each array is within rounding of the twin's; {name} came closest"
    elif math.isinf(error):
        detail = f"after step {step.number}, {name} is missing, not finite, or of another shape"
    else:
        share = f", which is {error / update:.2%} of the step's effect" if update else ""
        detail = (
            f"after step {step.number}, {name} is {error:.2g} from the float64 twin's{share}; "
            f"rounding explains {limit:.2g}"
        )
    if len(wrong) > 1:
        detail += f". {len(wrong)} of {len(step.arrays)} arrays are wrong"
    return within_limits(SAME_STEPS, detail, measured, {"excess": 1})


def _require_decisive(steps: list[JudgedStep]) -> None:
    """Raise CellError if steps that passed would also have with most updates missing."""
    if median(_smallest_faults(steps) or [0]) >= 1:
        raise CellError(
            "no verdict: rounding can move most of its arrays as far as a step does, so a fault "
            "could hide; raise the learning rate, or use a wider dtype"
        )


def _smallest_faults(steps: list[JudgedStep]) -> list[float]:
    """Return, for each result and weight that changes, the least relative fault that would fail."""
    caught: dict[str, float] = {}
    for step in steps:
        for name in (step.result, *step.weights):
            _, limit, update = step.arrays[name]
            if update:
                caught[name] = min(caught.get(name, math.inf), limit / update)
    return list(caught.values())
