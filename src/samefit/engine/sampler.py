"""Time one cell's fits, verify each, and gather the evidence that the times can be trusted."""

import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from statistics import median
from typing import NamedTuple, Self

from samefit.engine.gpu_monitor import GpuMonitor, Observations
from samefit.engine.machine import others_at_work
from samefit.engine.runner import Runner
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, NotProfiledError
from samefit.hypothesis import Array
from samefit.oracles.protocol import Sample
from samefit.records.answers import hash_of
from samefit.records.evidence import Evidence, GpuEvidence, Profile
from samefit.records.run import CellResult, Check, Verdict

# Steady samples go on for this long, within these counts.
_SAMPLING_SECONDS = 0.3
_MIN_SAMPLES, _MAX_SAMPLES = 3, 25
# A GPU needs some time under load to reach its clocks, and NVML looks back up to a second.
_WARM_UP_SECONDS = 1.0
# On the CPU a profile proves nothing that is in doubt, so it is taken only where it costs little.
_LONGEST_CPU_FIT_TO_PROFILE = 0.1
# These keep a profile within the profilers' buffers. A stock step launches ten times the kernels.
_MOST_PROFILED_STEPS = {"tuned": 20_000, "stock": 2_000, "compiled": 2_000}


class WrongAnswerError(Exception):
    """A fit failed a check. `verdict` says which, and `path` is the answer."""

    def __init__(self, verdict: Verdict, path: Array) -> None:
        super().__init__(verdict.failure)
        self.verdict, self.path = verdict, path


class _Inspection(NamedTuple):
    """The worker's reply to `inspect`. `matmul` is the precision that a trial product showed."""

    peak_memory_bytes: int | None
    peak_device_memory_bytes: int | None
    cuda_version: str | None
    has_cuda_driver: bool
    matmul: str | None


class Sampler:
    """Times one task, for every command and benchmark suite. Leaving it frees the worker's data.

    Making one loads the workload, and runs and verifies the `first` fit. Call `sample` inside
    `watching`, and then `finish`: no time counts until that has returned. Each step raises
    WrongAnswerError for a wrong answer, CellError if there can be no verdict, and
    NotApplicableError for a cell to skip.
    """

    def __init__(self, session: Session, task: Task) -> None:
        self.cell, self._session = task.cell, session
        self._samples: list[Sample] = []
        self._seen = Observations()
        self._others_at_work = False
        runner = Runner(session, task)
        with ExitStack() as meanwhile:
            if self.cell.is_workload:  # Other oracles are slow to make, so a worker starts first.
                runner.launch()
                meanwhile.enter_context(session.oracle(task).starting(runner))
            runner.despite_flags(lambda: self._start(runner))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the workload's data in the worker."""
        self._loaded.close()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Warm the GPU up, if there is one, and watch it until the block ends."""
        if not self._monitor:
            yield
            return
        end = time.monotonic() + _WARM_UP_SECONDS
        while time.monotonic() < end:
            self._checker.fit()
        with self._monitor.watching() as self._seen:
            yield

    def sample(self, place: int | None = None) -> float:
        """Time one fit. Those with the same `place` begin on the same core."""
        self._samples.append(self._checker.fit(place))
        self._others_at_work |= others_at_work()
        return self._samples[-1].seconds

    def sample_steadily(self) -> CellResult:
        """Take as many samples as `samefit run` does, and finish."""
        self._others_at_work |= others_at_work()
        with self.watching():
            seconds = [self.sample() for _ in range(_MIN_SAMPLES)]
            while len(seconds) < _MAX_SAMPLES and sum(seconds) < _SAMPLING_SECONDS:
                seconds.append(self.sample())
        return self.finish(profile_on_cpu=median(seconds) < _LONGEST_CPU_FIT_TO_PROFILE)

    @cached_property
    def untimed_result(self) -> CellResult:
        """The cell's result as far as its first fit shows it: verified, but with no steady time."""
        first, path = self.first, self.first.outcome.path
        verdict = self._oracle.summarise(self._verdict, path, self.cell.precision)
        return CellResult(
            **vars(self.cell),
            **vars(replace(verdict, path=path)),
            oracle=self._oracle.name,
            status="passed",
            seconds={
                "import": self._import_seconds,
                "load": self._loaded.seconds,
                "first_fit": first.seconds,
                "fit": [],
            },
            threads=first.outcome.threads or self._session.threads,
            compile_cache=first.outcome.compile_cache,
            notes=self._checker.notes,
        )

    def finish(self, *, profile_on_cpu: bool = False) -> CellResult:
        """Verify every sample, and return the timed result. On a GPU, no sample may follow."""
        # Only now, so that no check competes with a timed fit.
        for sample in self._samples:
            self._verify(sample)
            if sample.compiles:
                raise CellError("it compiled again during a steady fit, so its times would mislead")
        found = self._inspect()
        gpu = self._gpu_evidence(self._monitor, found) if self._monitor else None
        profile, why_not_profiled = None, None
        try:
            if self._monitor or profile_on_cpu:
                profile = self._profile()
        except NotProfiledError as reason:
            why_not_profiled = str(reason)
        if self._monitor:
            self._require_work_on_gpu(self._monitor, profile, found)
        evidence = Evidence(
            weights_on=self.first.outcome.device,
            matmul=found.matmul,
            steady_compiles=None if self.first.compiles is None else 0,
            bit_identical=self._checker.bit_identical,
            answer_hash=self.first.outcome.digest or hash_of(self.first.outcome.path),
            gpu=gpu,
            had_company=self._others_at_work,
            profile=profile,
            why_not_profiled=why_not_profiled,
            why_flags_dropped=self.why_flags_dropped,
        )
        result = self.untimed_result
        return replace(
            result,
            seconds={**result.seconds, "fit": [sample.seconds for sample in self._samples]},
            peak_memory_bytes=found.peak_memory_bytes,
            evidence=evidence,
            warnings=[*evidence.warnings, *self._checker.warnings],
        )

    def _start(self, runner: Runner) -> None:
        """Load the workload into a worker, and run and verify the first fit."""
        # First, as a comparison's other side may drop the flags while this one's worker starts.
        self.why_flags_dropped = self._session.dropped_flags.get(self.cell)
        self._runner = runner.pinned()
        self.worker, self._import_seconds = self._runner.worker(), runner.facts().import_seconds
        self._monitor = self._session.monitor(self.cell)
        self._oracle = self._session.oracle(runner.task)
        with ExitStack() as unless_it_works:
            self._loaded = unless_it_works.enter_context(self._runner.load(self._oracle.workload))
            self._checker = self._oracle.checker(self._runner, self._loaded)
            self.first = self._checker.fit()
            try:
                self._verdict = self._verify(self.first)
            except WrongAnswerError:
                self._inspect()  # If the wrong precision caused it, that is what is raised.
                raise
            unless_it_works.pop_all()

    def _verify(self, sample: Sample) -> Verdict:
        """Return a sample's verdict. Raises WrongAnswerError if it failed a check."""
        verdict = self._checker.verify(sample)
        if self.cell.deterministic and not self._checker.bit_identical:
            broken = Check("determinism", "failed", "repeated fits are not bit-identical")
            verdict = replace(verdict, checks=(*verdict.checks, broken))
        if verdict.failure:
            raise WrongAnswerError(verdict, sample.outcome.path)
        return verdict

    def _inspect(self) -> _Inspection:
        """Ask the worker about itself. Raises CellError if it has the wrong precision in force."""
        found = _Inspection(**self.worker.ask("inspect"))
        if found.matmul not in (None, self.cell.precision):
            raise CellError(
                f"matrix products should have {self.cell.precision} precision, but have "
                f"{found.matmul}; TF32 needs an Ampere GPU or later, and NVIDIA_TF32_OVERRIDE or "
                "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE can overrule samefit"
            )
        return found

    def _profile(self) -> Profile:
        """Profile one more fit, and verify it. Raises NotProfiledError if that is not allowed."""
        steps, most_steps = self._oracle.workload.steps, _MOST_PROFILED_STEPS[self.cell.mode]
        profile = self._profile_first(most_steps)
        if profile.kernel_launches is None and steps > most_steps // 10:
            profile = self._profile_first(most_steps // 10)  # The profiler's buffer filled up.
        # Each step of a framework's own loop launches a kernel, so with fewer, the profiler cannot
        # see inside a loop that a CUDA graph drives. The proof stands, but the figures are wrong.
        is_partial = 0 < (profile.kernel_launches or 0) < steps
        is_ours = not (self._runner.is_function or self.cell.is_workload)
        if is_partial and self.cell.setup.on_gpu and is_ours:
            return Profile(None, None)
        return profile

    def _profile_first(self, steps: int) -> Profile:
        """Profile at most so many steps, and scale the figures up to the whole fit."""
        workload = self._oracle.workload
        if workload.steps <= steps:
            profile, outcome = self._checker.profile()
            if outcome:
                self._verify(Sample(math.nan, outcome))
            return profile
        self._loaded.close()  # Or the data would be on the device twice.
        start = workload.first_steps(steps)
        with self._runner.load(start) as loaded:
            loaded.fit()  # Compiles.
            profile, outcome = loaded.profile()
        verdict = self._oracle.verify_start(start, outcome.path, self._runner)
        if verdict.failure:
            raise WrongAnswerError(verdict, outcome.path)
        if profile.kernel_launches is None or profile.device_seconds is None:
            return profile
        share = start.steps / workload.steps
        return Profile(
            round(profile.kernel_launches / share), profile.device_seconds / share, share
        )

    def _gpu_evidence(self, monitor: GpuMonitor, found: _Inspection) -> GpuEvidence:
        transfers = self._loaded.transfers
        return monitor.evidence(
            self._seen,
            framework_cuda=found.cuda_version,
            peak_memory_bytes=found.peak_device_memory_bytes,
            transfer_seconds=sum(seconds for seconds, _ in transfers) or None,
            transfer_bytes=sum(size for _, size in transfers) or None,
        )

    def _require_work_on_gpu(
        self, monitor: GpuMonitor, profile: Profile | None, found: _Inspection
    ) -> None:
        """Raise CellError if the worker cannot have computed on the GPU.

        NVML's utilisation settles nothing: it is the whole GPU's, and reads 0% for a light fit.
        """
        model = monitor.gpu.model
        if profile:
            if profile.kernel_launches == 0:
                raise CellError(f"it claims the GPU, but a profiled fit ran no kernel on {model}")
        elif self.worker.pid not in self._seen.pids and (
            monitor.would_have_listed_workers() or not found.has_cuda_driver
        ):
            raise CellError(f"it claims the GPU, but has no process on {model}")
