"""Places a problem on a PyTorch device and picks the fit for a cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_torch import mle, sgd
from samefit_torch.compiler import Compiler, Function, missing_compiler
from samefit_torch.model import Model

_TORCH_DEVICE = {"cpu": "cpu", "gpu": "cuda"}
# Rows times weights. Smaller operations lose more in waking other threads than they gain.
_MIN_SHARED_WORK = 2**18

# Runs a fit, and returns its path and the device that computed it.
Train = Callable[[], tuple[Array, torch.device]]


@dataclass(frozen=True)
class TorchBackend(Backend):
    def __post_init__(self) -> None:
        torch.backends.cuda.matmul.fp32_precision = "ieee"

    def devices(self) -> list[str]:
        return ["cpu", "gpu"] if torch.cuda.is_available() else ["cpu"]

    def missing_tools(self) -> list[str]:
        return [reason] if (reason := missing_compiler()) else []

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        rows_at_once = problem.recipe.batch_size if cell.method == "sgd" else len(problem.y)
        shared = rows_at_once * problem.hypothesis.size >= _MIN_SHARED_WORK
        threads = self.threads if shared else 1
        compiler = Compiler(threads, self.cache_directory / "torch")
        train = (_prepare_sgd if cell.method == "sgd" else _prepare_mle)(problem, cell, compiler)
        if cell.device == "gpu":
            torch.cuda.synchronize()

        def fit() -> Outcome:
            torch.set_num_threads(threads)
            path, device = train()
            kind = "gpu" if device.type == "cuda" else device.type
            return Outcome(path, kind, threads, compiler.cache_state)

        return fit


def _prepare_sgd(problem: Problem, cell: Cell, compiler: Compiler) -> Train:
    model = Model(problem.hypothesis, tuned=cell.mode == "tuned")
    start, x = (_load(array, cell, cell.dtype) for array in (problem.start, problem.x))
    y = _load(problem.y, cell, model.label_dtype(cell.dtype))
    if model.tuned:
        descend = compiler.compile(_tuned(sgd.descend_batches, problem.hypothesis, problem.recipe))
        blocks = [_load(block, cell) for block in problem.batch_blocks]
        loop = partial(sgd.fit_tuned, descend, start, x, y, blocks)
    else:
        order = _load(problem.order, cell)
        loop = partial(sgd.fit_stock, model.to(start), problem.recipe, start, x, y, order)

    def train() -> tuple[Array, torch.device]:
        path = loop()
        return path.cpu().numpy(), path.device

    return train


def _prepare_mle(problem: Problem, cell: Cell, compiler: Compiler) -> Train:
    model = Model(problem.hypothesis, tuned=cell.mode == "tuned")
    by_feature = _load(problem.x.T, cell, cell.dtype)
    y = _load(problem.y, cell, model.label_dtype(cell.dtype))
    gradient, expansion = (
        compiler.compile(_tuned(function, problem.hypothesis))
        if model.tuned
        else partial(function, model)
        for function in (mle.gradient, mle.expansion)
    )

    def gradient_at(weights: Array) -> Array:
        return gradient(by_feature, y, _load(weights, cell))[0].cpu().numpy()

    def expansion_at(weights: Array, rows: Array) -> tuple[Array, ...]:
        # Inside the compiled code, Inductor would repeat this gather in every loop.
        sample = [column.index_select(-1, _load(rows, cell)) for column in (by_feature, y)]
        return tuple(term.cpu().numpy() for term in expansion(*sample, _load(weights, cell)))

    def train() -> tuple[Array, torch.device]:
        optimum = find_optimum(problem, Derivatives(gradient_at, expansion_at), cell.dtype)
        return optimum[None], by_feature.device

    return train


@cache
def _tuned(function: Callable[..., Any], hypothesis: Hypothesis, *arguments: Any) -> Function:
    """One object for each model, so that its compiled code is found again for a new seed."""
    return partial(function, Model(hypothesis, tuned=True), *arguments)


def _load(array: Array, cell: Cell, dtype: str | None = None) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array, dtype)).to(_TORCH_DEVICE[cell.device])
