"""What one check found."""

from dataclasses import dataclass, field

from samefit.cell import Status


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
