"""Define the records of `samefit compare`, `samefit bisect` and `samefit replay`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

from samefit.cell import Cell, Status, is_ladder
from samefit.errors import ExitStatus
from samefit.records.evidence import Profile
from samefit.records.record import Record, StoredRecord, tally
from samefit.records.run import CellResult

SpeedVerdict = Literal["same", "not slower", "slower", "faster", "inconclusive"]
CostVerdict = Literal["same", "worse", "better", "inconclusive"]
# What can differ between two sides, the gravest first.
Finding = Literal["answer", "slower", "memory", "first fit", "faster"]

_CONCLUSIONS: dict[Finding, str] = {
    "answer": "The answers changed",
    "slower": "Slower",
    "memory": "More memory",
    "first fit": "A slower first fit",
    "faster": "Same answers, and faster",
}
_CHANGES: dict[Finding, str] = {
    "answer": "changed the answer",
    "slower": "is slower",
    "memory": "takes more memory",
    "first fit": "has a slower first fit",
    "faster": "is faster",
}


class Costs(NamedTuple):
    """The seconds of the first fit, and the peak bytes, in each of a side's processes."""

    first_fit: list[float]
    memory: list[int]
    device_memory: list[int]

    @classmethod
    def of(cls, results: Sequence[CellResult], *, skips_warm: bool) -> Self:
        """Gather them from each process's result, leaving out any that are not known.

        With `skips_warm`, so are first fits that found their compiled code on disk.
        """
        timed = [each for each in results if not (skips_warm and each.compile_cache == "warm")]
        gpus = (result.evidence and result.evidence.gpu for result in results)
        return cls(
            list(filter(None, (result.seconds["first_fit"] for result in timed))),
            list(filter(None, (result.peak_memory_bytes for result in results))),
            list(filter(None, (gpu.peak_memory_bytes for gpu in gpus if gpu))),
        )


@dataclass(frozen=True)
class SideResult:
    """One side of one cell. It has times only if it passed.

    Its first fit and its peaks of memory are the lowest that any of its processes had.
    """

    impl: str
    mode: str
    status: Status
    reason: str | None = None
    estimate: tuple[float | None, ...] = ()
    accuracy: float | None = None
    steady_seconds: float | None = None
    first_fit_seconds: float | None = None
    compile_cache: str | None = None
    peak_memory_bytes: int | None = None
    peak_device_memory_bytes: int | None = None
    warnings: tuple[str, ...] = ()
    profile: Profile | None = None

    @classmethod
    def of(cls, results: Sequence[CellResult], steady_seconds: float | None, costs: Costs) -> Self:
        """Summarise the results of a side's processes. A failure, if there is one, is the last."""
        result = results[-1] if results[-1].status != "passed" else results[0]
        evidence, first_fit = result.evidence, min(costs.first_fit, default=None)
        quickest = next(
            (each for each in results if each.seconds["first_fit"] == first_fit), result
        )
        return cls(
            result.impl,
            result.mode,
            result.status,
            result.reason,
            result.estimate,
            result.accuracy,
            steady_seconds=steady_seconds,
            first_fit_seconds=first_fit,
            compile_cache=quickest.compile_cache,
            peak_memory_bytes=min(costs.memory, default=None),
            peak_device_memory_bytes=min(costs.device_memory, default=None),
            warnings=tuple(result.warnings),
            profile=evidence.gpu_profile if evidence else None,
        )


@dataclass(frozen=True, kw_only=True)
class ComparedCell(Cell):
    """One cell's verdicts on its answer, speed, first fit and memory, with each side's result.

    Attributes:
        answer: Whether the answer changed, or None if a side gave none.
        gap: The largest difference in a weight.
        wrong: The side that the reference rejects, if any.
        speed: The new side against the base, or None if the machines are unlike.
        ratio: The new side's time over the base's.
        interval: The confidence interval of `ratio`.
        at_most: The one-sided bound on `ratio`, which must be within the threshold for a pass.
        first_fit, memory: The new side against the base, or None if they were not compared.
        processes, samples: How many processes and timed fits a side had. If one side is a stored
            run, they are those of the side with more processes.
    """

    status: Status
    reason: str | None
    answer: Literal["same", "changed"] | None = None
    gap: float | None = None
    bit_identical: bool | None = None
    wrong: Literal["base", "new", "both"] | None = None
    speed: SpeedVerdict | None = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    at_most: float | None = None
    first_fit: CostVerdict | None = None
    memory: CostVerdict | None = None
    processes: int = 0
    samples: int = 0
    base: SideResult
    new: SideResult

    @property
    def cell(self) -> Cell:
        """The cell alone, without its results."""
        return Cell.of(self)

    @property
    def findings(self) -> list[Finding]:
        """What was shown to differ between the sides, the gravest first."""
        shown: dict[Finding, bool] = {
            "answer": self.answer == "changed",
            "slower": self.speed == "slower",
            "memory": self.memory == "worse",
            "first fit": self.first_fit == "worse",
            "faster": self.speed == "faster",
        }
        return [finding for finding, is_shown in shown.items() if is_shown]

    @property
    def outcome(self) -> ExitStatus:
        """The exit status that this cell alone calls for."""
        if self.wrong or set(self.findings) - {"faster"}:
            return ExitStatus.WRONG_ANSWER
        if self.answer is None or "inconclusive" in (self.speed, self.first_fit, self.memory):
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of `samefit.compare` that choose this cell alone."""
        keys = ["mode", "device", "seed"]
        keys += [] if self.is_users_workload else ["impl"]
        keys += [] if self.is_workload else ["method", "dtype", "rows"]
        changes = (change.split("=") for change in self.recipe_changes.split())
        return {
            "studies": [self.study],
            **{key: getattr(self, key) for key in keys},
            **{name.replace("-", "_"): value for name, value in changes},
            "precision": None if self.precision == "full" else self.precision,
            "deterministic": self.deterministic,
        }

    @property
    def answer_in_words(self) -> str:
        """The verdict on the answer for display, such as "changed, gap 0.02, new is wrong"."""
        if self.answer is None:
            return "no answer"
        gap = "" if self.gap is None else f"gap {self.gap:.2g}"
        wrong = {"both": "both are wrong", None: ""}.get(self.wrong, f"{self.wrong} is wrong")
        details = "bit-identical" if self.bit_identical else gap, wrong
        return ", ".join(filter(None, [self.answer, *details]))

    @property
    def ratio_in_words(self) -> str:
        """The ratio and its interval for display, or "" if the sides were not timed."""
        if self.ratio is None or self.interval is None:
            return ""
        if self.at_most and self.speed in ("same", "not slower"):
            return f"{self.ratio:.3f}× (at most {self.at_most:.3f})"
        return f"{self.ratio:.3f}× ({self.interval[0]:.3f} to {self.interval[1]:.3f})"


@dataclass(frozen=True)
class VersionChange:
    """A package whose version differs between the two sides.

    Attributes:
        dragged: Whether no side named it, but a requirement needed it changed.
    """

    package: str
    base: str | None
    new: str | None
    dragged: bool = False

    def __str__(self) -> str:
        return f"{self.package} {self.base or 'none'} → {self.new or 'none'}"


@dataclass
class Comparison(StoredRecord):
    """The result of `samefit.compare`.

    Attributes:
        base, new: The sides, as they were written.
        threshold: The smallest change in speed that matters, as a fraction.
        command: The command that repeats it, unless a side was a Python object.
        hardware: The new side's machine.
        versions: The packages that both sides have, in different versions.
        complete: Whether it ran to its end.
        covered: What the cells cover, if they are the default ones.
        next_command: What to run next, to follow up its worst cell.
    """

    kind = "comparison"

    base: str
    new: str
    threshold: float
    command: str | None
    hardware: str
    versions: list[VersionChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cells: list[ComparedCell] = field(default_factory=list)
    complete: bool = False
    covered: str = ""
    next_command: str | None = None

    @property
    def outcome(self) -> ExitStatus:
        worst = self.worst_first[0].outcome if self.cells else ExitStatus.NO_VERDICT
        return ExitStatus.NO_VERDICT if worst == ExitStatus.OK and not self.complete else worst

    @property
    def worst_first(self) -> list[ComparedCell]:
        """The cells that got worse, the gravest first, then any undecided, and then the rest."""

        def rank(cell: ComparedCell) -> tuple[Any, ...]:
            return (
                [ExitStatus.WRONG_ANSWER, ExitStatus.NO_VERDICT, ExitStatus.OK].index(cell.outcome),
                cell.answer != "changed",
                not cell.wrong,
                cell.answer is not None,
                cell.speed != "slower",
                cell.memory != "worse",
                -(cell.ratio or 1),
            )

        return sorted(self.cells, key=rank)

    @property
    def conclusion(self) -> str:
        if self.outcome == ExitStatus.NO_VERDICT:
            return "No verdict"
        worst = self.worst_first[0]
        if worst.wrong and worst.answer != "changed":
            return "Both sides are wrong" if worst.wrong == "both" else "A wrong answer"
        if self.outcome == ExitStatus.WRONG_ANSWER:
            return _CONCLUSIONS[worst.findings[0]]
        speeds = {cell.speed for cell in self.cells}
        if "faster" in speeds:
            return _CONCLUSIONS["faster"]
        if "not slower" in speeds:
            return "Same answers, and no slower"
        return "Same answers, same speed" if "same" in speeds else "Same answers"

    @property
    def is_ladder(self) -> bool:
        """Whether it compared some study on several numbers of rows."""
        return is_ladder(self.cells)

    def validate(self) -> None:
        super().validate()
        ratios = [ratio for cell in self.cells for ratio in (cell.ratio, *(cell.interval or ()))]
        if any(ratio is not None and ratio <= 0 for ratio in (self.threshold, *ratios)):
            raise ValueError("its threshold and ratios must be positive")


@dataclass(frozen=True)
class ReleaseTrial:
    """A bisection's verdict on one release or commit. It is "skipped" if it cannot be judged."""

    version: str
    standing: Literal["good", "bad", "skipped"]
    detail: str


@dataclass
class Bisection(Record):
    """The result of `samefit.bisect`.

    Attributes:
        package: The one whose releases were searched, or None if commits were.
        comparison: The last good release against the first bad one, or else the two ends.
        finding: What changed, or None if the two ends do not differ.
        untested: The releases between `last_good` and `first_bad`, which gave no verdict. Any of
            them may be the first bad one.
        command: The `compare` command that reproduces the finding.
    """

    kind = "bisection"

    package: str | None
    comparison: Comparison
    finding: Finding | None = None
    last_good: str | None = None
    first_bad: str | None = None
    untested: list[str] = field(default_factory=list)
    trials: list[ReleaseTrial] = field(default_factory=list)
    command: str | None = None

    @property
    def outcome(self) -> ExitStatus:
        return ExitStatus.WRONG_ANSWER if self.finding else self.comparison.exit_status

    @property
    def conclusion(self) -> str:
        kind = "release" if self.package else "commit"
        if not self.finding:
            return f"No difference was shown between the two {kind}s, so there is nothing to bisect"
        first = f"{self.package or ''} {self.first_bad}".strip()
        return (
            f"{first} is the first {kind} that {_CHANGES[self.finding]}; {self.last_good} is the "
            "last good one"
        )


@dataclass(frozen=True, kw_only=True)
class ReplayedCell(Cell):
    """One cell of a stored run, against the same cell today.

    Attributes:
        verdict: None if it gave no answer today.
        gap: The largest difference in the estimate.
        changes: What differs in its environment, such as a package's version.
    """

    verdict: Literal["bit-identical", "within rounding", "different"] | None
    gap: float | None = None
    reason: str | None = None
    changes: list[str] = field(default_factory=list)


@dataclass
class Replay(Record):
    """The result of `samefit.replay`. `run` is the name of the stored run."""

    kind = "replay"

    run: str
    cells: list[ReplayedCell]

    @property
    def outcome(self) -> ExitStatus:
        verdicts = {cell.verdict for cell in self.cells}
        if "different" in verdicts:
            return ExitStatus.WRONG_ANSWER
        return ExitStatus.NO_VERDICT if None in verdicts else ExitStatus.OK

    @property
    def conclusion(self) -> str:
        verdicts = (cell.verdict or "with no verdict" for cell in self.cells)
        return f"Replayed {self.run}: {tally(verdicts)}"
