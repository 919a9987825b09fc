"""Record the conditions under which a cell was timed, and what TF32 or determinism cost it."""

from dataclasses import dataclass

from samefit.quantities import format_seconds

# The GPU utilisation, in percent, at which other processes count as disturbing a time. A desktop's
# compositor stays below this, and it is less than the smallest step that a history reports.
DISTURBING_LOAD = 3
OTHER_PROCESS_WARNING = "another samefit process was at work on this machine"


@dataclass(frozen=True)
class Process:
    """Another process that was using the GPU, and the GPU memory that it held."""

    pid: int
    memory_bytes: int | None


@dataclass(frozen=True)
class GpuEvidence:
    """The state of the GPU while a cell was timed.

    None means that the GPU or the framework did not report a value.

    Attributes:
        sm_clock_mhz, memory_clock_mhz: The lowest and highest clocks seen while sampling.
        utilisation: The highest seen while sampling, in percent.
        transfer_seconds, transfer_bytes: The part of loading that copied data to the GPU.
        other_utilisation: The part of the utilisation that other processes caused.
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
        """Whether other processes worked on the GPU.

        If their utilisation is unknown, it is enough that they were present.
        """
        if self.other_utilisation is None:
            return bool(self.other_processes)
        return self.other_utilisation >= DISTURBING_LOAD

    @property
    def disturbances(self) -> list[str]:
        """The reasons why the times may be too high."""
        found = []
        if self.throttle_reasons:
            found.append(f"the GPU was throttled ({', '.join(self.throttle_reasons)})")
        if self.was_shared:
            pids = ", ".join(str(process.pid) for process in self.other_processes or ())
            found.append(f"the GPU was shared with other processes ({pids or 'not listed'})")
        return found

    def unknowns(self, *, profiled: bool) -> list[str]:
        """List the states of the GPU that NVML could neither confirm nor rule out.

        If the fit was `profiled`, the profile shows that the GPU was at work, so NVML need not.
        """
        known = {
            "at work": profiled or bool(self.utilisation),
            "throttled": self.throttle_reasons is not None,
            "shared": self.other_utilisation is not None or self.other_processes is not None,
        }
        return [state for state, is_known in known.items() if not is_known]


@dataclass(frozen=True)
class Profile:
    """The kernels of one untimed fit, as the framework's profiler recorded them.

    Both figures are None if the profiler did not record every kernel.

    Attributes:
        kernel_launches: How many kernels were launched.
        device_seconds: How long at least one kernel was running.
        share: The fraction of the steps that were profiled. Only part of a long fit is, and the
            figures are then scaled up to the whole.
    """

    kernel_launches: int | None
    device_seconds: float | None
    share: float = 1.0

    @property
    def time_in_words(self) -> str:
        """The device time for display, after "~" if it was scaled up."""
        seconds = self.device_seconds
        return "unknown" if seconds is None else self._estimate_mark + format_seconds(seconds)

    @property
    def launches_in_words(self) -> str:
        """The number of kernel launches for display, after "~" if it was scaled up."""
        launches = self.kernel_launches
        return "unknown" if launches is None else f"{self._estimate_mark}{launches:,}"

    @property
    def _estimate_mark(self) -> str:
        return "~" if self.share < 1 else ""

    def __str__(self) -> str:
        if self.kernel_launches is None:
            return "unknown"
        return f"{self.time_in_words} in {self.launches_in_words} kernels"


@dataclass(frozen=True)
class Evidence:
    """What was observed of a cell's fits, to show whether their times can be trusted.

    Attributes:
        weights_on: "cpu" or "gpu", as the framework reports it.
        matmul: The precision that a trial matrix product showed, "full" or "tf32".
        steady_compiles: Compilations during the timed fits: 0, or None if that is not known.
        bit_identical: Whether every fit gave the same bytes, if that is known.
        answer_hash: The SHA-256 of the first fit's answer.
        had_company: Whether another samefit process was at work on the machine.
        why_flags_dropped: The crash that made the cell run without samefit's tuning flags.
    """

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
        """The profile, if the cell ran on a GPU."""
        return self.profile if self.gpu else None

    @property
    def warnings(self) -> list[str]:
        """Messages for the user about what disturbed the times, or could not be checked."""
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
        """Whether another samefit process was at work, or the GPU was throttled or shared."""
        return self.had_company or bool(self.gpu and self.gpu.disturbances)


@dataclass(frozen=True)
class Cost:
    """What TF32 or determinism cost a cell, against the same "plain" cell without them.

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
