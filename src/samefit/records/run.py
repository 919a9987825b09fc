"""Define the record of `samefit run`: each cell's verdict and times, its study, and the machine.

A *ladder* is a run that fits a study on several numbers of rows.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from statistics import median
from typing import Any, NamedTuple, TypedDict

from samefit.cell import Cell, Setup, Status
from samefit.claim import Figure
from samefit.errors import ExitStatus
from samefit.hypothesis import Hypothesis
from samefit.posterior import Posterior
from samefit.recipe import STUDY_OPTIONS, Recipe
from samefit.records.evidence import Cost, Evidence
from samefit.records.record import NOT_STORED, StoredRecord, outcome_of
from samefit.study import Published

_MAX_SECONDS = 1e9


@dataclass(frozen=True)
class Check:
    """What one check found. `limits` holds the bound on each `measured` figure that is judged."""

    name: str
    status: Status
    detail: str
    measured: Mapping[str, float | None] = field(default_factory=dict)
    limits: Mapping[str, float | None] = field(default_factory=dict)


def within_limits(
    name: str, detail: str, measured: dict[str, float], limits: dict[str, float]
) -> Check:
    """Return a check that passes if every limited figure is at most its limit. NaN never is."""
    passed = all(measured[key] <= limit for key, limit in limits.items())
    return Check(name, "passed" if passed else "failed", detail, measured, limits)


@dataclass(frozen=True)
class Verdict:
    """What an oracle found of one answer: its checks, and figures that describe it.

    Attributes:
        estimate: The final weights as users see them, in the order of the study's terms.
        tolerance: How far rounding may put a right answer from the expected one. It has a figure
            for each of `estimate`, or without an estimate, one for `deviance`. None is no limit.
        accuracy: On the fitted rows, as `deviance` is.
        further_accuracy: On test rows that the fit has not seen.
        path: The answer itself (see `BaseWorkload`).
        digest: A hash of the whole answer, if `path` is only a summary of it.
        draws: A posterior's draws, shaped (terms, chains, draws).
    """

    checks: tuple[Check, ...] = ()
    estimate: tuple[float | None, ...] = ()
    std_error: tuple[float, ...] = ()
    tolerance: tuple[float | None, ...] = ()
    accuracy: float | None = None
    deviance: float | None = None
    further_accuracy: float | None = None
    ess: tuple[float | None, ...] = ()
    posterior: Posterior | None = None
    path: Any = field(default=None, compare=False, repr=False, metadata=NOT_STORED)
    digest: str | None = field(default=None, compare=False, repr=False, metadata=NOT_STORED)
    draws: Any = field(default=None, compare=False, repr=False, metadata=NOT_STORED)

    def measured(self, check_name: str) -> Mapping[str, float | None]:
        """Return the figures of the named check, or none if it was not made."""
        return next((check.measured for check in self.checks if check.name == check_name), {})

    @property
    def failure(self) -> str | None:
        """What the first failed check found, or None if all is well."""
        failed = (check for check in self.checks if check.status == "failed")
        return next((f"{check.name}: {check.detail}" for check in failed), None)

    @property
    def weights(self) -> list[float]:
        """The estimate, or nothing if part of it is not finite."""
        finite = [value for value in self.estimate if value is not None and math.isfinite(value)]
        return finite if len(finite) == len(self.estimate) else []

    def gap_to(self, other: "Verdict") -> float | None:
        """Return the largest difference in a weight, in standard errors, if both have those."""
        if not 0 < len(self.weights) == len(other.weights) == len(self.std_error):
            return None
        terms = zip(self.weights, other.weights, self.std_error, strict=True)
        return max(abs(ours - theirs) / error for ours, theirs, error in terms)


@dataclass(frozen=True)
class Threshold:
    """How well a fit classifies when it calls rows above this probability positive."""

    threshold: float
    accuracy: float
    recall: float
    precision: float


@dataclass(frozen=True)
class Diagnostics:
    """What the report draws of one fit. `loss_by_epoch` begins with the starting weights."""

    loss_by_epoch: Sequence[float | None]
    curve: Sequence[Sequence[float | None]] = ()
    confusion: Sequence[Sequence[int]] = ()
    thresholds: Sequence[Threshold] = ()


# Not a dataclass, as `import` cannot be the name of a field.
Seconds = TypedDict(
    "Seconds",
    {"import": float | None, "load": float | None, "first_fit": float | None, "fit": list[float]},
)


class Timing(NamedTuple):
    """A verified cell's seconds, by what they paid for. `steady` is the median of `fits`."""

    imports: float
    load: float
    first_fit: float
    fits: list[float]
    steady: float
    threads: int | None
    compile_cache: str | None
    peak_memory_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class CellResult(Verdict, Cell):
    """A cell with its verdict. Only one that passed has times, and the fields after them."""

    status: Status
    reason: str | None = None
    oracle: str | None = None  # The name of the oracle that judged it.
    diagnostics: Diagnostics | None = None
    seconds: Seconds = field(
        default_factory=lambda: Seconds(
            {"import": None, "load": None, "first_fit": None, "fit": []}
        )
    )
    threads: int | None = None
    compile_cache: str | None = None
    peak_memory_bytes: int | None = None
    evidence: Evidence | None = None
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    cost: Cost | None = None

    @property
    def cell(self) -> Cell:
        """The cell alone, without its results."""
        return Cell.of(self)

    @property
    def verdict(self) -> Verdict:
        """The oracle's verdict, which is this result seen as a `Verdict`."""
        return self

    @property
    def has_answer(self) -> bool:
        """Whether it gave an answer, right or wrong."""
        return self.status in ("passed", "failed")

    @property
    def steady(self) -> float:
        """The median of its steady fits, if it was timed."""
        return median(self.seconds["fit"])

    @property
    def timing(self) -> Timing | None:
        """Its times, or None unless it passed."""
        seconds = self.seconds
        if not seconds["fit"]:
            return None
        phases = seconds["import"] or 0, seconds["load"] or 0, seconds["first_fit"] or 0
        used = self.threads, self.compile_cache, self.peak_memory_bytes
        return Timing(*phases, seconds["fit"], self.steady, *used)

    @property
    def is_disturbed(self) -> bool:
        """Whether it was timed beside another samefit process, or on a throttled or shared GPU."""
        return bool(self.evidence and self.evidence.is_disturbed)

    def validate(self) -> None:
        """Raise ValueError if it has values that samefit never writes."""
        fits = self.seconds["fit"]
        if (self.status == "passed") != bool(fits):
            raise ValueError("a cell must have times if it passed, and only then")
        phases = self.seconds["import"], self.seconds["load"], self.seconds["first_fit"]
        times = [*fits, *filter(None, phases), self.cost.plain_seconds if self.cost else 1]
        if (
            min([self.rows + self.is_workload, *times, *self.std_error]) <= 0
            or max(times) > _MAX_SECONDS
        ):
            raise ValueError("a cell's rows, times and standard errors must be positive")
        if self.diagnostics and any(min(row, default=0) < 0 for row in self.diagnostics.confusion):
            raise ValueError("a cell's counts must not be negative")


@dataclass(frozen=True)
class Bins:
    """The rows in bins of equal count: each bin's mean first feature, and its count by class."""

    x: list[float]
    counts: list[list[int]]


@dataclass(frozen=True)
class Rival:
    """Another study's best fit to the same rows."""

    study: str
    loss: float
    curve: list[list[float]]


@dataclass(frozen=True)
class VerifiedClaim:
    """A study's claim, with the figures that one verified fit gave for it."""

    statement: str
    impl: str
    method: str
    figures: list[Figure]


@dataclass(frozen=True)
class WorkloadRecord:
    """What a user's workload turned out to be.

    Attributes:
        steps, examples: In one fit.
        weights: How many numbers the model's weights and buffers hold.
        trains: Whether it has a step, rather than only a forward pass.
    """

    steps: int
    examples: int
    weights: int
    trains: bool


@dataclass
class StudyRecord:
    """What a run fitted, so that it can be reported on where the study is not installed.

    Of a ladder, it describes the most `rows` that were fitted. Only a dense study has a
    `hypothesis`, and the fields after it.
    """

    summary: str
    seed: int
    rows: int
    terms: Sequence[str] = ()
    data_hash: str = ""
    data_hashes: dict[str, str] = field(default_factory=dict)  # By the number of rows.
    workload: WorkloadRecord | None = None
    hypothesis: Hypothesis | None = None
    recipe: Recipe | None = None
    remark: str = ""
    truth: Sequence[float] | None = None
    published: Sequence[Published] = ()
    definition: dict[str, Any] | None = None
    rate_bins: Bins | None = None
    curve_bins: Bins | None = None
    optimum_loss: float | None = None
    rival: Rival | None = None
    claim: VerifiedClaim | None = None

    def data_hash_at(self, rows: int) -> str:
        """Return the hash of the data at one of a ladder's sizes, or nothing if none was fitted."""
        return self.data_hash if rows == self.rows else self.data_hashes.get(str(rows), "")

    def validate(self) -> None:
        """Raise ValueError if it has values that samefit never writes."""
        known = [self.truth or self.terms, *(result.estimate for result in self.published)]
        if any(len(values) != len(self.terms) for values in known):
            raise ValueError("a study's weights do not match its terms")
        for bins in filter(None, [self.rate_bins, self.curve_bins]):
            if any(len(counts) < 2 or min(counts) < 0 for counts in bins.counts):
                raise ValueError("a study's bins must count two classes or more")


@dataclass(frozen=True)
class Machine:
    """The hardware and system that a run was measured on."""

    name: str
    system: str
    architecture: str
    cpu: str
    cores: int
    memory_bytes: int
    gpus: tuple[str, ...]
    gpu_driver: str | None

    @property
    def hardware(self) -> str:
        """What must be equal for times to be compared. CI hosts change their name, so not that."""
        memory = f"{self.memory_bytes / 2**30:.0f} GiB"
        parts = self.cpu, self.architecture, f"{self.cores} cores", memory, *self.gpus
        return ", ".join(filter(None, parts))


@dataclass(frozen=True, kw_only=True)
class WorkerFacts:
    """What a worker found when it started. `switches` are its environment variables."""

    import_seconds: float
    devices: list[str]
    versions: dict[str, str | None]
    missing_tools: list[str]
    switches: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class WorkerRecord(WorkerFacts, Setup):
    """The worker that served one implementation's cells with one setup."""

    impl: str


@dataclass
class Environment:
    """Where a run took place. `samefit` is its version."""

    samefit: str
    machine: Machine
    workers: list[WorkerRecord]


@dataclass
class Run(StoredRecord):
    """The result of `samefit.run`.

    Attributes:
        options: The keywords of `samefit.run` that repeat it.
        environment: The machine, and each worker's package versions.
        notes: What it could not do, such as why it found no GPU.
        studies: What was fitted, by name.
        cells: Each cell's verdict and times.
        complete: Whether every cell was tried.
    """

    kind = "run"

    options: dict[str, list[str | int] | str | int | float | bool | None]
    environment: Environment
    notes: list[str]
    studies: dict[str, StudyRecord]
    cells: list[CellResult]
    complete: bool

    @property
    def outcome(self) -> ExitStatus:
        return outcome_of({cell.status for cell in self.cells}, complete=self.complete)

    @property
    def is_ladder(self) -> bool:
        """Whether it fitted some study on several numbers of rows."""
        return isinstance(self.options.get("rows"), list)

    @property
    def study_changes(self) -> dict[str, Any]:
        """Those of its options that changed its studies, such as `learning_rate`."""
        return {name: self.options[name] for name in STUDY_OPTIONS if name in self.options}

    def worker_of(self, cell: Cell) -> WorkerRecord | None:
        """Return the worker that fitted a cell, unless it could not start."""
        keys = attrgetter("impl", "mode", "device", "precision", "deterministic")
        return next((each for each in self.environment.workers if keys(each) == keys(cell)), None)

    def validate(self) -> None:
        super().validate()
        for study in self.studies.values():
            study.validate()
        for cell in self.cells:
            cell.validate()
            terms = self.studies[cell.study].terms if cell.study in self.studies else []
            if {len(cell.estimate), len(cell.std_error)} - {0, len(terms)}:
                raise ValueError(f"the estimate of {cell} does not match its study")
