"""Define the record of `samefit sweep`. docs/sweeps.md describes its figures."""

from dataclasses import dataclass, field
from typing import Literal

from samefit.cell import Cell, Status
from samefit.errors import ExitStatus
from samefit.records.record import StoredRecord, outcome_of

Figures = list[float | None]


@dataclass(frozen=True, kw_only=True)
class SweptCell(Cell):
    """One cell's statistics over all its seeds. Its `seed` is the first of them.

    The figures are of the fits that passed, and each list has an entry for each weight. A name that
    ends in `_error` is a Monte Carlo standard error.

    Attributes:
        counts: The number of seeds with each status.
        estimate: The mean estimate.
        coverage: The share of 95% intervals that hold the truth.
        missed: The share of fits that ended far from the truth. This one counts failed fits too.
        accuracy, accuracy_sd: The mean and standard deviation of accuracy on test rows.
        seconds: The median time to load and fit, by machine.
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
        """The cell's name, with its number of rows."""
        return self.name(with_rows=True)


@dataclass(frozen=True)
class Fall:
    """How the root mean squared error of one fit falls as the number of rows grows.

    Attributes:
        fit: The name of the cell, without its rows.
        rmse: The error over all weights, at each of `rows`.
        slope: The slope of log RMSE against log rows. Theory says -0.5.
        slope_error: Its Monte Carlo standard error.
    """

    fit: str
    rows: list[int]
    rmse: list[float]
    slope: float
    slope_error: float | None


@dataclass(frozen=True)
class Pair:
    """A comparison of two implementations' accuracy on test rows, paired by seed.

    Attributes:
        a, b: Each one's implementation and mode.
        fit: The name of what both fitted.
        difference: The mean of a's accuracy minus b's.
        interval: The 90% confidence interval of that difference.
        margin: The two are "equivalent" if the interval is within this distance of zero, and
            "different" if it is wholly beyond it.
    """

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

    command: str | None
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
        noun = "seed" if self.seeds == 1 else "seeds"
        return f"{super().conclusion}, over {self.seeds:,} {noun}"
