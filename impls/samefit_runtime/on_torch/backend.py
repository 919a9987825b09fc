"""Places a problem on a PyTorch device and picks the fit for a cell."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Kernels, Outcome
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_runtime.on_torch import compiler, cuda_graphs, dynamo_graphs, mle, sgd
from samefit_runtime.on_torch.compiler import Compiler, Function
from samefit_runtime.parts import Loss, Optimiser
from samefit_runtime.profilers import kernels_of

_TORCH_DEVICE = {"cpu": "cpu", "gpu": "cuda"}
# Rows times weights. Smaller operations lose more in waking other threads than they gain.
_MIN_SHARED_WORK = 2**18
_MOST_COMPILED_MODELS = 256

# Runs a fit, and returns its path and the kind of device that computed it.
Train = Callable[[], tuple[Array, str]]


@dataclass(frozen=True)
class TorchRuntime(Backend):
    def __post_init__(self) -> None:
        # After the newer `fp32_precision` is set, Inductor's own reading of it can raise.
        torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
        if self.device == "gpu":
            # Inductor would keep its code among temporary files, which end with the worker.
            kept = self.cache_directory.absolute() / "torch-gpu"
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(kept)
        if self.deterministic:
            torch.use_deterministic_algorithms(True)

    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        raise NotImplementedError

    def optimiser(self, problem: Problem) -> Optimiser:
        """Its state must be a list of tensors."""
        raise NotImplementedError

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Train:
        raise NotImplementedError

    def label_dtype(self, hypothesis: Hypothesis, mode: str, dtype: str) -> str:
        """A tuned loss compares classes as floats; the usual cross-entropy takes integers."""
        return "int64" if hypothesis.likelihood == "categorical" and mode != "tuned" else dtype

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        hypothesis, dtype = problem.hypothesis, weights.dtype.name
        *arrays, x = (self.load(it, dtype) for it in (*hypothesis.unpack(weights), problem.x))
        y = self.load(problem.y, self.label_dtype(hypothesis, "stock", dtype))
        return float(self.loss(hypothesis, tuned=False)(arrays, x, y))

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        if self.device == "gpu":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        rows_at_once = problem.recipe.batch_size if cell.method == "sgd" else len(problem.y)
        shared = rows_at_once * problem.hypothesis.size >= _MIN_SHARED_WORK
        threads = self.threads if shared else 1
        inductor = Compiler(threads, self.cache_directory / "torch", self.device)
        if cell.mode == "compiled":
            # Every study's model is the same code, which after eight would quietly run eagerly.
            import_module("torch._dynamo").config.recompile_limit = _MOST_COMPILED_MODELS
        if cell.method == "mle":
            train = self._prepare_mle(problem, cell, inductor)
        elif cell.mode == "tuned":
            train = self._prepare_tuned_sgd(problem, cell, inductor)
        else:
            train = self.prepare_stock_sgd(problem, cell)

        def fit() -> Outcome:
            torch.set_num_threads(threads)
            return Outcome(*train(), threads, inductor.cache_state)

        return fit

    def load(self, array: Array, dtype: str | None = None) -> Tensor:
        return self.transfer(np.ascontiguousarray(array, dtype))

    def devices(self) -> list[str]:
        return ["cpu", "gpu"] if torch.cuda.is_available() else ["cpu"]

    def missing_tools(self) -> list[str]:
        return [reason] if (reason := compiler.missing_compiler()) else []

    def to_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(_TORCH_DEVICE[self.device])

    def wait_for_device(self) -> None:
        torch.cuda.synchronize()

    def compilations(self) -> int:
        return compiler.compilations() + dynamo_graphs() + cuda_graphs.GraphedFit.captures

    def matrix_product(self, left: Array, right: Array) -> Array:
        return (self.to_device(left) @ self.to_device(right)).cpu().numpy()

    def kernels(self, work: Callable[[], object]) -> Kernels:
        return kernels_of(work, self.device, "torch")

    def peak_device_memory(self) -> int:
        return torch.cuda.max_memory_allocated()

    def _prepare_tuned_sgd(self, problem: Problem, cell: Cell, inductor: Compiler) -> Train:
        parts = self.loss(problem.hypothesis, tuned=True), self.optimiser(problem)
        *weights, x = (self.load(array, cell.dtype) for array in (*problem.weights, problem.x))
        y = self.load(problem.y, self.label_dtype(problem.hypothesis, cell.mode, cell.dtype))
        blocks = [self.load(block) for block in problem.batch_blocks]
        start = [*weights, *parts[1].start(weights)]
        loop: Callable[[], Tensor]
        if self.device == "gpu":
            step = inductor.compile(_bound(sgd.step, *parts, len(weights)))
            loop = cuda_graphs.GraphedFit(step, start, len(weights), x, y, blocks)
        else:
            descend = inductor.compile(_bound(sgd.descend_batches, *parts, len(weights)))
            loop = partial(sgd.fit_in_loops, descend, start, len(weights), x, y, blocks)
        return lambda: to_host(loop())

    def _prepare_mle(self, problem: Problem, cell: Cell, inductor: Compiler) -> Train:
        tuned = cell.mode == "tuned"
        model = problem.hypothesis, self.loss(problem.hypothesis, tuned=tuned)
        by_feature = self.load(problem.x.T, cell.dtype)
        y = self.load(problem.y, self.label_dtype(problem.hypothesis, cell.mode, cell.dtype))
        gradient, expansion = (
            inductor.compile(_bound(function, *model)) if tuned else partial(function, *model)
            for function in (mle.gradient, mle.expansion)
        )
        if cell.mode == "compiled":
            gradient, expansion = torch.compile(gradient), torch.compile(expansion)

        def gradient_at(weights: Array) -> Array:
            return gradient(by_feature, y, self.to_device(weights))[0].cpu().numpy()

        def expansion_at(weights: Array, rows: Array) -> tuple[Array, ...]:
            # Inside the compiled code, Inductor would repeat this gather in every loop.
            chosen = self.to_device(rows)
            sample = [column.index_select(-1, chosen) for column in (by_feature, y)]
            return tuple(term.cpu().numpy() for term in expansion(*sample, self.to_device(weights)))

        derivatives = Derivatives(gradient_at, expansion_at)
        # PyTorch computes where its operands lie, and refuses to mix devices.
        device = device_of(by_feature)
        return lambda: (find_optimum(problem, derivatives, cell.dtype)[None], device)


def device_of(tensor: Tensor) -> str:
    return "gpu" if tensor.is_cuda else str(tensor.device.type)


def to_host(path: Tensor) -> tuple[Array, str]:
    return path.cpu().numpy(), device_of(path)


@cache
def _bound(function: Callable[..., Any], *arguments: Any) -> Function:
    """One object for each model, so that its compiled code is found again for a new seed."""
    return partial(function, *arguments)
