"""A NumPy framework with a pretend GPU. A cell's implementation name says how it goes wrong."""

import itertools
import os
import signal
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np

from samefit.contract import Backend, Outcome
from samefit.errors import NotProfiledError
from samefit.oracles.dense.reference import descent
from samefit.oracles.dense.reference.descent import replay
from samefit.oracles.dense.reference.network import block_gradient
from tests.stand_in_nvml import use_card
from tests.toys import ToyBackend

DEVICE_LAG_SECONDS = 0.05


def to_tf32(array):
    """The worst that TF32 hardware does: cut off all but ten bits of the fraction."""
    return (np.array(array, np.float32).view(np.uint32) >> 13 << 13).view(np.float32).astype(float)


def tf32_path(problem):
    def gradient(hypothesis, arrays, x, y, lean):
        return block_gradient(hypothesis, list(map(to_tf32, arrays)), to_tf32(x), y)

    with mock.patch.object(descent, "block_gradient", gradient):
        return replay(problem)


class StandInDevice(Backend):
    fault, tf32, compiles, queue, cells = None, False, 0, None, 0
    may_profile, launched = True, 0

    def devices(self):
        return ["cpu", "gpu"] if os.environ["CUDA_VISIBLE_DEVICES"] else ["cpu"]

    def prepare(self, problem, cell):
        # A fault whose name ends in "unprofiled" is on a host that forbids profiling.
        self.may_profile = not cell.impl.endswith("unprofiled")
        fault = (
            cell.impl.removesuffix("-unprofiled")
            if self.device == "gpu" or cell.impl == "recompiles"
            else None
        )
        self.fault, self.cells = fault, self.cells + 1
        self.tf32 = {"leaks-tf32": True, "lacks-tf32": False}.get(fault, self.precision == "tf32")
        if (fault, cell.study) == ("too-big", "logistic") or (fault, self.cells) == ("hoards", 2):
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9GiB")
        if (fault, cell.study) == ("killed", "logistic"):
            os.kill(os.getpid(), signal.SIGKILL)
        self.transfer(problem.x)
        path = tf32_path(problem) if self.tf32 else ToyBackend.prepare(self, problem, cell)().path
        if fault == "slightly-wrong":
            path = path + 1e-3
        calls = itertools.count(1)
        return lambda: self._fit(path.astype(cell.dtype), next(calls), problem.steps or 1)

    def misbehave(self, cell, right, call):
        return right

    def _fit(self, path, call, steps):
        began = time.monotonic()
        if self.device == "gpu" and self.fault != "never-connects":
            use_card(work=self.fault not in ("computes-on-cpu", "light"))
        self.launched += steps * (self.fault not in ("computes-on-cpu", "never-connects"))
        self.compiles += call == 1 or (self.fault, call) == ("recompiles", 3)
        if self.fault == "slow":
            time.sleep(0.5)
        if self.fault == "jitters" or (self.fault == "tamed" and not self.deterministic):
            path[0, 0] += call * np.spacing(path[0, 0])
        if self.fault in ("asynchronous", "never-waits"):
            answer, path = path, np.zeros_like(path)
            self.queue = threading.Timer(DEVICE_LAG_SECONDS, np.copyto, (path, answer))
            self.queue.start()
        with Path(os.environ["STAND_IN_CARDS"], "fits").open("a") as log:
            print(began, time.monotonic(), os.getpid(), file=log)
        return Outcome(path, "cpu" if self.fault == "falls-back" else self.device)

    def wait_for_device(self):
        if self.queue and self.fault != "never-waits":
            self.queue.join()

    def compilations(self):
        return self.compiles

    def matrix_product(self, left, right):
        return to_tf32(left) @ to_tf32(right) if self.tf32 else left @ right

    def kernels(self, work):
        """Each step is one kernel of 2 µs, after a gap of 3 µs."""
        if self.fault == "crashes-the-profiler":
            os.abort()
        if not self.may_profile:
            raise NotProfiledError("the host forbids it")
        before = self.launched
        work()
        count = self.launched - before
        count = {"hides-its-loop": 1, "many-kernels": 200 * count}.get(self.fault, count)
        return [(5000 * number, 2000) for number in range(count)]

    def peak_device_memory(self):
        return 12345
