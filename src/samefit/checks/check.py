"""What one check found, and what they all did."""

from dataclasses import dataclass, field

from samefit.cell import Status
from samefit.posterior import Posterior


@dataclass(frozen=True)
class Check:
    """`limits` holds the bound on each of the `measured` figures that is judged."""

    name: str
    status: Status
    detail: str
    measured: dict[str, float] = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)


def within_limits(
    name: str, detail: str, measured: dict[str, float], limits: dict[str, float]
) -> Check:
    """Passes if every limited figure is at most its limit, which NaN never is."""
    passed = all(measured[key] <= limit for key, limit in limits.items())
    return Check(name, "passed" if passed else "failed", detail, measured, limits)


@dataclass(frozen=True)
class Verdict:
    """The figures are those of the final weights, on the fitted rows."""

    checks: tuple[Check, ...]
    estimate: tuple[float, ...] = ()
    std_error: tuple[float, ...] = ()
    accuracy: float | None = None
    deviance: float | None = None
    further_accuracy: float | None = None
    ess: tuple[float, ...] = ()
    posterior: Posterior | None = None

    def measured(self, check_name: str) -> dict[str, float]:
        return next(check.measured for check in self.checks if check.name == check_name)

    @property
    def failure(self) -> str | None:
        """What the first failed check found."""
        failed = (check for check in self.checks if check.status == "failed")
        return next((f"{check.name}: {check.detail}" for check in failed), None)
