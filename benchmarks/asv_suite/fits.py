"""Time and track the default cells. A wrong answer or a crash fails its benchmark.

asv starts a process for every benchmark and parameter, so samefit is imported only where needed.
"""

import atexit
import hashlib
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

Key = tuple[str, ...]
Cells = dict[Key, dict[str, Any]]

# SAMEFIT_STUDIES is a comma list of names, or of study files from the folder of asv.conf.json.
_STUDIES = {
    name: str(Path(__file__).parents[2] / name) if name.endswith(".toml") else name
    for name in map(
        str.strip, (os.environ.get("SAMEFIT_STUDIES") or "logistic,tanh,softmax").split(",")
    )
}
_SCALE = os.environ.get("SAMEFIT_SCALE") or None  # Of the built-in networks.
PARAMETERS = {
    "study": list(_STUDIES),
    "impl": ["jax", "keras", "torch", "statsmodels"],
    "method": ["sgd", "mle"],
    "device": ["cpu", "gpu"],
}

# asv starts a new series when this changes. It is a hash of the studies, which a test keeps true.
WORKLOAD = "8e86adb95426"
_FILES = b"".join(Path(it).read_bytes() for it in _STUDIES.values() if it.endswith(".toml"))


def setup_cache() -> Cells:
    import samefit
    from samefit.records.record import as_json_data

    results = samefit.run(_STUDIES.values(), scale=_SCALE, out=None).cells
    # So that a series of first fits never mixes cold and warm compile caches.
    if cold := {r.cell.impl for r in results if r.timing and r.timing.compile_cache == "cold"}:
        passed = {result.cell for result in results if result.status == "passed"}
        again = samefit.run(_STUDIES.values(), impl=cold, scale=_SCALE, out=None).cells
        results += [result for result in again if result.cell in passed]
    cells = {}
    for result in results:
        gpu = result.evidence and result.evidence.gpu
        cell = as_json_data(result) | {"gpu_disturbances": gpu.disturbances if gpu else []}
        cells[tuple(cell[name] for name in PARAMETERS)] = cell
    return cells


setup_cache.timeout = 3600


def _passed(cells: Cells, key: Key) -> dict[str, Any]:
    """Under SAMEFIT_REQUIRE_GPU, a missing GPU's cells are there, as errors."""
    cell = cells.get((_STUDIES[key[0]], *key[1:]), {"status": "skipped", "reason": "no such cell"})
    if cell["status"] == "skipped":
        raise NotImplementedError(cell["reason"])  # asv's way to skip.
    if cell["status"] != "passed":
        raise AssertionError(f"{cell['status']}: {cell['reason']}")
    return cell


class _Suite:
    params = tuple(PARAMETERS.values())
    param_names = tuple(PARAMETERS)
    version = WORKLOAD + (hashlib.sha256(_FILES).hexdigest()[:8] if _FILES else "")
    version += f"-scale-{_SCALE}" if _SCALE else ""


class Fits(_Suite):
    number = 1
    repeat = (3, 15, 1.0)
    rounds = 1
    warmup_time = 0
    timeout = 900

    session = sampler = None

    def setup(self, cells: Cells, *key: str) -> None:
        """asv calls this before every sample, so on the CPU the worker is kept from the first."""
        self.watching = ExitStack()
        self.is_sampled = False
        # asv has no place for a warning, so it gets no time from a throttled or shared GPU.
        if disturbances := _passed(cells, key)["gpu_disturbances"]:
            raise NotImplementedError(disturbances[0])
        from samefit.engine.sampler import Sampler

        if self.session is None:
            from samefit.engine.selection import select
            from samefit.engine.session import Session

            study, impl, method, device = key
            stack = ExitStack()
            atexit.register(stack.close)
            self.session = stack.enter_context(Session())
            tasks = select(list(_STUDIES.values()), impl=impl, device=device, scale=_SCALE).tasks
            wanted = _STUDIES[study], method
            [self.task] = (task for task in tasks if (task.cell.study, task.cell.method) == wanted)
        if self.sampler is None:
            self.sampler = Sampler(self.session, self.task)
        self.watching.enter_context(self.sampler.watching())

    def time_fit(self, cells: Cells, *key: str) -> None:
        self.is_sampled = True
        self.sampler.sample()

    time_fit.pretty_name = "Steady fit"

    def teardown(self, cells: Cells, *key: str) -> None:
        """asv does not say which sample is the last, so each one gets the whole evidence."""
        self.watching.close()
        if not self.is_sampled:
            return
        evidence = self.sampler.finish().evidence
        for warning in evidence.warnings:
            print(f"warning: {warning}", file=sys.stderr)
        if evidence.gpu:
            self.sampler = None  # Its worker has been profiled, so the next sample needs another.
            assert not evidence.gpu.disturbances, evidence.gpu.disturbances[0]


class Tracked(_Suite):
    """Lower is better in each, as asv assumes."""

    def setup(self, cells: Cells, *key: str) -> None:
        self.cell = _passed(cells, key)
        self.measured = {check["name"]: check["measured"] for check in self.cell["checks"]}

    def track_accuracy_gap(self, *_: object) -> float:
        return self.measured.get("equivalence", {}).get("accuracy", float("nan"))

    track_accuracy_gap.pretty_name = "Accuracy gap to the reference"
    track_accuracy_gap.unit = "share of rows"

    def track_recovery_error(self, *_: object) -> float:
        return self.measured.get("recovery", {}).get("largest_error", float("nan"))

    track_recovery_error.pretty_name = "Largest error in a weight"
    track_recovery_error.unit = "weight"

    def track_first_fit(self, *_: object) -> float:
        return self.cell["seconds"]["first_fit"]

    track_first_fit.pretty_name = "First fit, with compiling"
    track_first_fit.unit = "seconds"

    def track_peak_memory(self, *_: object) -> float:
        return self.cell["peak_memory_bytes"] or float("nan")

    track_peak_memory.pretty_name = "Peak memory of the worker"
    track_peak_memory.unit = "bytes"

    def track_peak_device_memory(self, *_: object) -> float:
        gpu = self.cell.get("evidence", {}).get("gpu") or {}
        return gpu.get("peak_memory_bytes") or float("nan")

    track_peak_device_memory.pretty_name = "Peak memory on the GPU"
    track_peak_device_memory.unit = "bytes"

    def track_device_time(self, *_: object) -> float:
        disturbed = self.cell["gpu_disturbances"]
        return float("nan") if disturbed else self._from_gpu_profile("device_seconds")

    track_device_time.pretty_name = "Time in kernels on the GPU"
    track_device_time.unit = "seconds"

    def track_kernel_launches(self, *_: object) -> float:
        return self._from_gpu_profile("kernel_launches")

    track_kernel_launches.pretty_name = "Kernel launches on the GPU"
    track_kernel_launches.unit = "launches"

    def _from_gpu_profile(self, figure: str) -> float:
        evidence = self.cell["evidence"]
        profile = (evidence["gpu"] and evidence["profile"]) or {}
        return profile.get(figure) or float("nan")
