"""What a sweep found, and its form as a JSON document (see docs/sweeps.md)."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from samefit.cell import Cell, Status
from samefit.errors import ExitStatus
from samefit.results import CONCLUSIONS, FORMAT, exit_status_of, null_where_not_finite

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
    """Of accuracy on further rows. `interval` is the 90% one of a's less b's, on the same seeds."""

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
class Sweep:
    """`resumed` counts the fits that an interrupted sweep had left."""

    started: str
    command: str
    seeds: int
    resumed: int = 0
    terms: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    cells: list[SweptCell] = field(default_factory=list)
    falls: list[Fall] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)

    @property
    def exit_status(self) -> ExitStatus:
        if any(pair.verdict == "different" for pair in self.pairs):
            return ExitStatus.WRONG_ANSWER
        return exit_status_of({cell.status for cell in self.cells}, complete=True)

    @property
    def conclusion(self) -> str:
        return f"{CONCLUSIONS[self.exit_status]}, over {self.seeds:,} seed{'s' * (self.seeds != 1)}"

    def to_json(self) -> str:
        return json.dumps(
            null_where_not_finite({"format": FORMAT, **asdict(self)}), allow_nan=False
        )
