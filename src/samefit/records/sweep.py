"""The record of `samefit sweep`. docs/sweeps.md describes its figures."""

from dataclasses import dataclass, field
from typing import Literal

from samefit.cell import Cell, Status
from samefit.errors import ExitStatus
from samefit.records.record import StoredRecord, outcome_of

Figures = list[float | None]


@dataclass(frozen=True, kw_only=True)
class SweptCell(Cell):
    """`seed` is the first. A name that ends in `_error` is a Monte Carlo standard error.

    The figures are of the fits that passed, and each list has one for each weight.
    """

    status: Status
    reason: str | None
    counts: dict[str, int] = field(default_factory=dict)
    estimate: Figures = field(default_factory=list)
    bias: Figures = field(default_factory=list)
    bias_error: Figures = field(default_factory=list)
    rmse: Figures = field(default_factory=list)
    rmse_error: Figures = field(default_factory=list)
    coverage: Figures = field(default_factory=list)
    coverage_error: Figures = field(default_factory=list)
    missed: float | None = None
    missed_error: float | None = None
    accuracy: float | None = None
    accuracy_sd: float | None = None
    seconds: dict[str, float] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.name(with_rows=True)


@dataclass(frozen=True)
class Fall:
    """The power of the rows by which the root mean squared error falls. Theory says -0.5."""

    fit: str
    rows: list[int]
    rmse: list[float]
    slope: float
    slope_error: float | None


@dataclass(frozen=True)
class Pair:
    """Of accuracy on test rows. `interval` is the 90% one of a's less b's, on the same seeds."""

    a: str
    b: str
    fit: str
    difference: float
    interval: tuple[float, float]
    margin: float
    verdict: Literal["equivalent", "different", "inconclusive"]
    sd_between_seeds: float
    sd_between_frameworks: float


@dataclass
class Sweep(StoredRecord):
    """The result of `samefit.sweep`. `resumed` counts the fits kept from an interrupted sweep."""

    kind = "sweep"

    command: str
    seeds: int
    resumed: int = 0
    terms: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cells: list[SweptCell] = field(default_factory=list)
    falls: list[Fall] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    @property
    def outcome(self) -> ExitStatus:
        if any(pair.verdict == "different" for pair in self.pairs):
            return ExitStatus.WRONG_ANSWER
        return outcome_of({cell.status for cell in self.cells})

    @property
    def conclusion(self) -> str:
        return f"{super().conclusion}, over {self.seeds:,} seed{'s' * (self.seeds != 1)}"
