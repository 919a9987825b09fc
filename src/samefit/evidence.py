"""What is known of how a cell's times were taken, and what its choice of arithmetic cost."""

from dataclasses import dataclass

from samefit import company
from samefit.units import format_seconds


@dataclass(frozen=True)
class Process:
    pid: int
    memory_bytes: int | None


@dataclass(frozen=True)
class GpuEvidence:
    """Clocks are the lowest and highest seen while sampling; `utilisation` is the highest, in %.

    None means that the card or the framework would not say.
    """

    model: str
    uuid: str
    driver: str | None
    driver_cuda: str | None
    framework_cuda: str | None
    sm_clock_mhz: tuple[int, int] | None
    memory_clock_mhz: tuple[int, int] | None
    utilisation: int | None
    throttle_reasons: tuple[str, ...] | None
    other_processes: tuple[Process, ...] | None
    peak_memory_bytes: int | None
    transfer_seconds: float | None
    transfer_bytes: int | None

    @property
    def disturbances(self) -> list[str]:
        """Why the times may be too high."""
        found = []
        if self.throttle_reasons:
            found.append(f"the card was throttled ({', '.join(self.throttle_reasons)})")
        if self.other_processes:
            pids = ", ".join(str(process.pid) for process in self.other_processes)
            found.append(f"the card was shared with other processes ({pids})")
        return found

    @property
    def warnings(self) -> list[str]:
        unknown = [
            what
            for what, value in (
                ("at work", self.utilisation or None),
                ("throttled", self.throttle_reasons),
                ("shared", self.other_processes),
            )
            if value is None
        ]
        silence = f"NVML could not say whether the card was {' or '.join(unknown)}"
        return self.disturbances + [silence] * bool(unknown)


@dataclass(frozen=True)
class Evidence:
    """`matmul` is the precision that a trial product showed. `answer_hash` is the first fit's."""

    weights_on: str
    matmul: str | None
    steady_compiles: int | None
    bit_identical: bool
    answer_hash: str
    gpu: GpuEvidence | None = None
    had_company: bool = False

    @property
    def warnings(self) -> list[str]:
        return (self.gpu.warnings if self.gpu else []) + [company.WARNING] * self.had_company

    @property
    def is_disturbed(self) -> bool:
        return self.had_company or bool(self.gpu and self.gpu.disturbances)


@dataclass(frozen=True)
class Cost:
    """A cell with choices, against the plain cell. A gap is the largest in a probability."""

    seconds: float
    plain_seconds: float
    gap: float
    plain_gap: float
    accuracy_change: float

    def __str__(self) -> str:
        return (
            f"{self.seconds / self.plain_seconds:.2f}× the default's time "
            f"({format_seconds(self.plain_seconds)} → {format_seconds(self.seconds)}); "
            f"gap to the reference's probabilities {self.plain_gap:.2g} → {self.gap:.2g}; "
            f"accuracy {self.accuracy_change:+.5f}"
        )
