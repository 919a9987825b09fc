"""Places a problem on a JAX device and picks the fit for a cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Kernels, Outcome
from samefit.hypothesis import Array, Hypothesis, pack_path
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_runtime.on_jax import compile_events, mle, sgd
from samefit_runtime.parts import Loss, Optimiser
from samefit_runtime.profilers import kernels_of


@dataclass(frozen=True)
class JaxRuntime(Backend):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        raise NotImplementedError

    def optimiser(self, problem: Problem) -> Optimiser:
        raise NotImplementedError

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Fit:
        # A Python loop slices host arrays far faster than device ones.
        return self._prepare_sgd(problem, cell, sgd.fit_stock, problem.batch_blocks)

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        if cell.method == "mle":
            return self._prepare_mle(problem, cell)
        if cell.mode != "tuned":  # A stock step is jitted already, so `compiled` is the same.
            return self.prepare_stock_sgd(problem, cell)
        loop = partial(sgd.fit_tuned, unroll=sgd.UNROLL[self.device])
        return self._prepare_sgd(
            problem, cell, loop, list(map(self.transfer, problem.batch_blocks))
        )

    def fit_together(self, problems: list[Problem], cell: Cell) -> list[Outcome]:
        """Take the steps of tuned `sgd` side by side, for all the problems."""
        if len(problems) == 1 or (cell.method, cell.mode) != ("sgd", "tuned"):
            return super().fit_together(problems, cell)
        inputs = [
            (
                [w.astype(cell.dtype) for w in it.weights],
                it.x.astype(cell.dtype),
                it.y_as(cell.dtype, "int32"),
                it.batch_blocks,
            )
            for it in problems
        ]
        stacked = jax.tree.map(lambda *arrays: self.to_device(np.stack(arrays)), *inputs)
        parts = self.loss(problems[0].hypothesis, tuned=True), self.optimiser(problems[0])
        paths = sgd.fit_many(*parts, *stacked, unroll=sgd.UNROLL[self.device])
        return [
            Outcome(pack_path(it), device_of(paths[0]))
            for it in zip(*map(np.asarray, paths), strict=True)
        ]

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        data = problem.x.astype(weights.dtype), problem.y_as(weights.dtype, "int32")
        *arrays, x, y = map(self.to_device, [*problem.hypothesis.unpack(weights), *data])
        return float(self.loss(problem.hypothesis, tuned=False)(arrays, x, y))

    def devices(self) -> list[str]:
        return sorted({"cpu", jax.default_backend()})

    def to_device(self, array: Array) -> jax.Array:
        return jax.device_put(array, self._device).block_until_ready()

    def compilations(self) -> int:
        return compile_events.count()

    def matrix_product(self, left: Array, right: Array) -> Array:
        return np.asarray(self.to_device(left) @ self.to_device(right))

    def kernels(self, work: Callable[[], object]) -> Kernels:
        return kernels_of(work, self.device, "jax")

    def peak_device_memory(self) -> int | None:
        """JAX cannot reset this, but a GPU's worker is replaced after each cell's profile."""
        return (self._device.memory_stats() or {}).get("peak_bytes_in_use")

    @property
    def _device(self) -> Any:
        return jax.devices(self.device)[0]

    def _prepare_sgd(self, problem: Problem, cell: Cell, loop: Any, blocks: list[Any]) -> Fit:
        parts = self.loss(problem.hypothesis, tuned=cell.mode == "tuned"), self.optimiser(problem)
        *weights, x = (self.transfer(a.astype(cell.dtype)) for a in (*problem.weights, problem.x))
        y = self.transfer(problem.y_as(cell.dtype, "int32"))

        def fit() -> Outcome:
            # Copying the weights to the host waits for the device.
            path = loop(*parts, weights, x, y, blocks)
            return Outcome(pack_path(path), device_of(path[0]))

        return fit

    def _prepare_mle(self, problem: Problem, cell: Cell) -> Fit:
        model = problem.hypothesis, self.loss(problem.hypothesis, tuned=cell.mode == "tuned")
        by_feature = self.transfer(np.ascontiguousarray(problem.x.T, cell.dtype))
        data = by_feature, self.transfer(problem.y_as(cell.dtype, "int32"))
        derivatives = Derivatives(
            partial(mle.gradient, *model, *data), partial(mle.expansion, *model, *data)
        )
        # JAX computes where the data that it is given has been placed.
        device = device_of(by_feature)
        return lambda: Outcome(find_optimum(problem, derivatives, cell.dtype)[None], device)


def device_of(array: jax.Array) -> str:
    [device] = array.devices()
    return str(device.platform)
