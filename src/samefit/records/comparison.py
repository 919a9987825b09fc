"""Define the records of `samefit compare`, `samefit bisect` and `samefit replay`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, Self

from samefit.cell import Cell, Status, is_ladder
from samefit.errors import ExitStatus
from samefit.records.evidence import Profile
from samefit.records.record import Record, StoredRecord, tally
from samefit.records.run import CellResult


@dataclass(frozen=True)
class SideResult:
    """One side of one cell. It has times only if it passed."""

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
    def of(cls, result: CellResult, samples: Sequence[float]) -> Self:
        """Summarise a side's result, and the seconds of its steady fits in every process."""
        evidence = result.evidence
        gpu = evidence.gpu if evidence else None
        return cls(
            result.impl,
            result.mode,
            result.status,
            result.reason,
            result.estimate,
            result.accuracy,
            steady_seconds=median(samples) if samples and result.status == "passed" else None,
            first_fit_seconds=result.seconds["first_fit"],
            compile_cache=result.compile_cache,
            peak_memory_bytes=result.peak_memory_bytes,
            peak_device_memory_bytes=gpu.peak_memory_bytes if gpu else None,
            warnings=tuple(result.warnings),
            profile=evidence.gpu_profile if evidence else None,
        )


@dataclass(frozen=True, kw_only=True)
class ComparedCell(Cell):
    """One cell's verdicts on its answer and its speed, with each side's result.

    Attributes:
        answer: Whether the answer changed, or None if a side gave none.
        gap: The largest difference in a weight.
        wrong: The side that the reference rejects, if any.
        speed: The new side against the base, or None if the machines are unlike.
        ratio: The new side's time over the base's.
        interval: The confidence interval of `ratio`.
        processes, samples: How many processes and timed fits a side had. If one side is a stored
            run, they are those of the side with more processes.
    """

    status: Status
    reason: str | None
    answer: Literal["same", "changed"] | None = None
    gap: float | None = None
    bit_identical: bool | None = None
    wrong: Literal["base", "new", "both"] | None = None
    speed: Literal["same", "slower", "faster", "inconclusive"] | None = "inconclusive"
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    processes: int = 0
    samples: int = 0
    base: SideResult
    new: SideResult

    @property
    def cell(self) -> Cell:
        """The cell alone, without its results."""
        return Cell.of(self)

    @property
    def is_regression(self) -> bool:
        """Whether the answer changed, a side is wrong, or the new side is slower."""
        return self.answer == "changed" or self.wrong is not None or self.speed == "slower"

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
        return f"{self.ratio:.3f}× ({self.interval[0]:.3f} to {self.interval[1]:.3f})"


@dataclass(frozen=True)
class VersionChange:
    """A package whose version differs between the two sides."""

    package: str
    base: str | None
    new: str | None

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

    @property
    def outcome(self) -> ExitStatus:
        if any(cell.is_regression for cell in self.cells):
            return ExitStatus.WRONG_ANSWER
        undecided = any(cell.answer is None or cell.speed == "inconclusive" for cell in self.cells)
        if undecided or not (self.cells and self.complete):
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK

    @property
    def conclusion(self) -> str:
        speeds = {cell.speed for cell in self.cells}
        if any(cell.answer == "changed" for cell in self.cells):
            return "The answers changed"
        if any(cell.wrong for cell in self.cells):
            return "Both sides are wrong"
        if "slower" in speeds:
            return "Slower"
        if self.outcome == ExitStatus.NO_VERDICT:
            return "No verdict"
        if "faster" in speeds:
            return "Same answers, and faster"
        return "Same answers, same speed" if "same" in speeds else "Same answers"

    @property
    def tally(self) -> str:
        """The cells' verdicts on answer and on speed, counted in words."""
        answers = tally([cell.answer or "missing" for cell in self.cells])
        speeds = tally([cell.speed or "not compared" for cell in self.cells])
        counts = f"answers {answers}; speeds {speeds}" if self.cells else "nothing was compared"
        return counts if self.complete else f"{counts}, before it was interrupted"

    @property
    def is_ladder(self) -> bool:
        """Whether it compared some study on several numbers of rows."""
        return is_ladder(self.cells)

    def validate(self) -> None:
        super().validate()
        ratios = [ratio for cell in self.cells for ratio in (cell.ratio, *(cell.interval or ()))]
        if any(ratio is not None and ratio <= 0 for ratio in (self.threshold, *ratios)):
            raise ValueError("its threshold and ratios must be positive")


Finding = Literal["answer", "slower", "faster"]


@dataclass(frozen=True)
class ReleaseTrial:
    """A bisection's verdict on one release. "skipped" means that it could not be judged."""

    version: str
    standing: Literal["good", "bad", "skipped"]
    detail: str


@dataclass
class Bisection(Record):
    """The result of `samefit.bisect`.

    Attributes:
        comparison: The last good release against the first bad one, or else the two ends.
        finding: What changed, or None if the two ends do not differ.
        untested: The releases between `last_good` and `first_bad`, which gave no verdict. Any of
            them may be the first bad one.
        command: The `compare` command that reproduces the finding.
    """

    kind = "bisection"

    package: str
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
        if not self.finding:
            return "No difference was shown between the two releases, so there is nothing to bisect"
        change = "changed the answer" if self.finding == "answer" else f"is {self.finding}"
        return (
            f"{self.package} {self.first_bad} is the first release that {change}; "
            f"{self.last_good} is the last good one"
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
