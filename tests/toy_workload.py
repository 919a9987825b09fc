"""A whole kind of workload that is not dense: a 3 × 3 filter, fitted to batches of images.

It shows all that a new kind needs: a workload, its source and oracle, and a backend.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from samefit.contract import Backend, Implementation, Outcome
from samefit.oracles.protocol import Oracle, Source
from samefit.workload import BaseWorkload

RATE, BATCH = 0.1, 50


@dataclass(frozen=True, eq=False)
class Filtering(BaseWorkload):
    kernel: np.ndarray  # (channels, 3, 3)
    offset: np.ndarray  # (1,)
    images: np.ndarray  # (rows, channels, height, width)
    targets: np.ndarray  # (rows, height - 2, width - 2)

    @property
    def state(self):
        return {"conv.kernel": self.kernel, "conv.offset": self.offset}

    @property
    def steps(self):
        return len(self.images) // BATCH

    def first_steps(self, most):
        return replace(
            self, images=self.images[: most * BATCH], targets=self.targets[: most * BATCH]
        )

    def batches(self):
        for first in range(0, self.steps * BATCH, BATCH):
            yield self.images[first : first + BATCH], self.targets[first : first + BATCH]


class FilterOracle(Oracle):
    """Least squares on unrolled patches, which is not how the backend computes it."""

    name = "filter"

    @cached_property
    def expected(self):
        weights, path = np.append(self.workload.kernel, self.workload.offset), []
        for images, targets in self.workload.batches():
            patches = sliding_window_view(images, (3, 3), axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
            design = np.column_stack([patches.reshape(targets.size, -1), np.ones(targets.size)])
            weights = weights - RATE * (design @ weights - targets.ravel()) @ design / targets.size
            path.append(weights)
        return np.array(path)

    def limits(self, dtype):
        return np.full(self.expected.shape, 100 * np.finfo(dtype).eps)


class FilterSource(Source):
    kind, summary = "filter", "A 3 × 3 filter on images of two channels"

    def oracle(self, cell, implementation):
        random = np.random.default_rng(cell.seed)
        images = random.normal(size=(cell.rows, 2, 6, 6))
        targets = images[:, 0, 1:-1, 1:-1] - images[:, 1, 2:, 2:] + 0.5
        return FilterOracle(Filtering(random.normal(size=(2, 3, 3)), np.zeros(1), images, targets))


class FilterBackend(Backend):
    """Under the name `lazy`, it leaves the offset alone from step 7."""

    def prepare(self, problem, cell):
        batches = [[array.astype(cell.dtype) for array in batch] for batch in problem.batches()]

        def fit():
            kernel, offset = (array.astype(cell.dtype) for array in problem.state.values())
            path = []
            for step, (images, targets) in enumerate(batches, start=1):
                windows = sliding_window_view(images, (3, 3), axis=(2, 3))
                errors = np.einsum("nchwij,cij->nhw", windows, kernel) + offset - targets
                kernel = kernel - RATE * np.einsum("nchwij,nhw->cij", windows, errors) / errors.size
                if cell.impl != "lazy" or step < 7:
                    offset = offset - RATE * errors.mean()
                path.append(np.append(kernel, offset))
            return Outcome(np.array(path), "cpu")

        return fit


STUDY = FilterSource()
IMPLEMENTATION = Implementation(
    "tests.toy_workload:FilterBackend", ("numpy",), methods=("sgd",), workloads=("filter",)
)
