"""What is known of how a cell's times were taken, and what its choice of arithmetic cost."""

from dataclasses import dataclass

from samefit.quantities import format_seconds

# In percent. A desktop's compositor stays below this, and it is under a history's smallest step.
DISTURBING_LOAD = 3
OTHER_PROCESS_WARNING = "another samefit process was at work on this machine"


@dataclass(frozen=True)
class Process:
    pid: int
    memory_bytes: int | None


@dataclass(frozen=True)
class GpuEvidence:
    """Clocks are the lowest and highest seen while sampling; `utilisation` is the highest, in %.

    `other_utilisation` is the part of it that other processes caused. None means that the GPU or
    the framework would not say.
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
    other_utilisation: int | None = None

    @property
    def was_shared(self) -> bool:
        """Whether other processes worked on the GPU. If their work is unknown, presence counts."""
        if self.other_utilisation is None:
            return bool(self.other_processes)
        return self.other_utilisation >= DISTURBING_LOAD

    @property
    def disturbances(self) -> list[str]:
        """Why the times may be too high."""
        found = []
        if self.throttle_reasons:
            found.append(f"the GPU was throttled ({', '.join(self.throttle_reasons)})")
        if self.was_shared:
            pids = ", ".join(str(process.pid) for process in self.other_processes or ())
            found.append(f"the GPU was shared with other processes ({pids or 'not listed'})")
        return found

    def unknowns(self, *, profiled: bool) -> list[str]:
        """List what NVML could not say. With a profile, it need not see the worker's own work."""
        known = {
            "at work": profiled or bool(self.utilisation),
            "throttled": self.throttle_reasons is not None,
            "shared": self.other_utilisation is not None or self.other_processes is not None,
        }
        return [state for state, is_known in known.items() if not is_known]


@dataclass(frozen=True)
class Profile:
    """The kernels of one fit, as the framework's profiler saw them, off the clock.

    `device_seconds` is how long at least one kernel was running. Both figures are None if the
    profiler did not record every kernel. Of a long fit only a `share` of the steps is profiled, and
    the figures are scaled up to the whole.
    """

    kernel_launches: int | None
    device_seconds: float | None
    share: float = 1.0

    @property
    def time_in_words(self) -> str:
        seconds = self.device_seconds
        return "unknown" if seconds is None else self._about + format_seconds(seconds)

    @property
    def launches_in_words(self) -> str:
        launches = self.kernel_launches
        return "unknown" if launches is None else f"{self._about}{launches:,}"

    @property
    def _about(self) -> str:
        return "~" if self.share < 1 else ""

    def __str__(self) -> str:
        if self.kernel_launches is None:
            return "unknown"
        return f"{self.time_in_words} in {self.launches_in_words} kernels"


@dataclass(frozen=True)
class Evidence:
    """`matmul` is the precision that a trial product showed. `answer_hash` is the first fit's."""

    weights_on: str
    matmul: str | None
    steady_compiles: int | None
    bit_identical: bool | None
    answer_hash: str
    gpu: GpuEvidence | None = None
    had_company: bool = False
    profile: Profile | None = None
    why_not_profiled: str | None = None
    why_flags_dropped: str | None = None

    @property
    def gpu_profile(self) -> Profile | None:
        return self.profile if self.gpu else None

    @property
    def warnings(self) -> list[str]:
        found = []
        if self.gpu:
            found += self.gpu.disturbances
            if self.why_not_profiled:
                found.append(
                    f"the fit could not be profiled ({self.why_not_profiled}), so there is no "
                    "device time, and only NVML's weaker evidence that it ran on the GPU"
                )
            elif self.profile and self.profile.kernel_launches is None:
                found.append("the profiler missed some kernels, so there is no device time")
            if unknown := self.gpu.unknowns(profiled=self.profile is not None):
                found.append(f"NVML could not say whether the GPU was {' or '.join(unknown)}")
        if self.had_company:
            found.append(OTHER_PROCESS_WARNING)
        if self.why_flags_dropped:
            found.append(
                "it was timed without samefit's tuning flags, because with them "
                + self.why_flags_dropped
            )
        return found

    @property
    def is_disturbed(self) -> bool:
        return self.had_company or bool(self.gpu and self.gpu.disturbances)


@dataclass(frozen=True)
class Cost:
    """What TF32 or determinism cost a cell, against the same cell without them.

    A gap is the largest difference from the oracle in a prediction, where the oracle has one.
    """

    seconds: float
    plain_seconds: float
    gap: float | None
    plain_gap: float | None
    accuracy_change: float

    def __str__(self) -> str:
        parts = [
            f"{self.seconds / self.plain_seconds:.2f}× the default's time "
            f"({format_seconds(self.plain_seconds)} → {format_seconds(self.seconds)})"
        ]
        if self.gap is not None and self.plain_gap is not None:
            gaps = f"{self.plain_gap:.2g} → {self.gap:.2g}"
            parts.append(f"gap to the reference's probabilities {gaps}")
        return "; ".join([*parts, f"accuracy {self.accuracy_change:+.5f}"])
