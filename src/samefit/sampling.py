"""Take a loaded cell's steady samples, with the evidence that they can be trusted."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from samefit.company import has_company
from samefit.evidence import Evidence
from samefit.gpu.witness import Witness, is_idle
from samefit.prepared import PreparedCell, Sample

# Steady samples go on for this long, within these counts.
_SAMPLING_SECONDS = 0.3
_MIN_SAMPLES, _MAX_SAMPLES = 3, 25
# NVML's utilisation looks back up to a second, so it could show another cell's work, or not yet
# this one's. A card also needs some time under load to reach its clocks.
_WARM_UP_SECONDS = 1.0
_PATIENCE_SECONDS = 3.0
_LIGHT_ROWS = 10_000  # On fewer, a stock loop can spend over 99% of its time on the host.


@dataclass(frozen=True)
class Steady:
    seconds: tuple[float, ...]
    peak_memory_bytes: int | None
    evidence: Evidence


def sample_steadily(prepared: PreparedCell, first: Sample, witness: Witness | None) -> Steady:
    """Raises WrongAnswerError or CellError if any sample cannot be trusted."""
    had_company = has_company()
    if witness:
        _keep_fitting(prepared, _WARM_UP_SECONDS)
        with witness.watching() as readings:
            samples = _samples(prepared)
            _keep_fitting(prepared, _PATIENCE_SECONDS, lambda: is_idle(readings))
    else:
        samples = _samples(prepared)
    had_company |= has_company()
    # Afterwards, so that no check competes with a timed fit.
    for sample in samples:
        prepared.verify(sample)
    found = prepared.inspect()
    gpu = None
    if witness:
        gpu = witness.testify(
            readings,
            prepared.worker.pid,
            light=prepared.cell.mode == "stock" and prepared.cell.rows < _LIGHT_ROWS,
            framework_cuda=found.cuda_version,
            peak_memory_bytes=found.peak_device_memory_bytes,
            transfer_seconds=sum(seconds for seconds, _ in prepared.transfers) or None,
            transfer_bytes=sum(size for _, size in prepared.transfers) or None,
        )
    evidence = Evidence(
        weights_on=first.outcome.device,
        matmul=found.matmul,
        steady_compiles=None if first.compiles is None else sum(s.compiles or 0 for s in samples),
        bit_identical=prepared.bit_identical,
        answer_hash=first.answer_hash,
        gpu=gpu,
        had_company=had_company,
    )
    return Steady(tuple(sample.seconds for sample in samples), found.peak_memory_bytes, evidence)


def _samples(prepared: PreparedCell) -> list[Sample]:
    samples = [prepared.fit() for _ in range(_MIN_SAMPLES)]
    while len(samples) < _MAX_SAMPLES and sum(s.seconds for s in samples) < _SAMPLING_SECONDS:
        samples.append(prepared.fit())
    return samples


def _keep_fitting(
    prepared: PreparedCell, seconds: float, needed: Callable[[], bool] = lambda: True
) -> None:
    """These fits are not timed."""
    end = time.monotonic() + seconds
    while needed() and time.monotonic() < end:
        prepared.fit()
