"""Runs a user's own training function in a worker."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

from samefit import settings
from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array, Hypothesis, pack
from samefit.problem import Problem
from samefit.study import Recipe


@dataclass(frozen=True, eq=False)
class FunctionProblem:
    """What the function is given. `weights` are its own copies; the other arrays are read-only."""

    x: Array
    y: Array
    weights: list[Array]
    batches: list[Array]
    recipe: Recipe
    hypothesis: Hypothesis


def _load_function() -> Callable[[FunctionProblem], Any]:
    file, _, name = os.environ[settings.FUNCTION].rpartition(":")
    # Last, so that a file named jax.py or torch.py does not hide the framework.
    sys.path.append(str(Path(file).parent))
    sys.argv[:] = [file]
    # Bytecode would litter the user's folder, and can miss an edit made within the same second.
    sys.dont_write_bytecode = True
    spec = spec_from_file_location("samefit_function", file)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise CellError(f"{file} has no function {name!r}")
    return function


@dataclass(frozen=True)
class FunctionBackend(Backend):
    _function: Callable[[FunctionProblem], Any] = field(default_factory=_load_function)

    def devices(self) -> list[str]:
        """Only NVML can say whether the function uses the card."""
        return sorted({"cpu", self.device})

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        x, y, order = (
            _read_only(array.astype(dtype))
            for array, dtype in ((problem.x, cell.dtype), (problem.y, int), (problem.order, int))
        )
        edges = range(0, order.shape[1], problem.recipe.batch_size)
        batches = [batch for rows in order for batch in np.split(rows, edges[1:])]
        whole = FunctionProblem(x, y, [], batches, problem.recipe, problem.hypothesis)

        def call(start: Array, first_epoch: int, end_epoch: int) -> Array:
            weights = [array.astype(cell.dtype) for array in problem.hypothesis.unpack(start)]
            chosen = batches[first_epoch * len(edges) : end_epoch * len(edges)]
            returned = self._function(replace(whole, weights=weights, batches=chosen))
            return _packed(returned, problem.hypothesis, cell.dtype)

        @cache
        def earlier() -> list[Array]:
            return [call(problem.start, 0, end) for end in range(1, len(order))]

        def fit() -> Outcome:
            return Outcome(call(problem.start, 0, len(order))[None], self.device, earlier=earlier)

        def fit_stretches() -> Outcome:
            """There are thousands, so each starts where the last ended, not from the beginning."""
            path = [problem.start]
            for stretch in range(len(order)):
                path.append(call(path[-1], stretch, stretch + 1))
            return Outcome(np.array(path[1:]), self.device)

        return fit_stretches if len(order) > problem.recipe.epochs else fit


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def _packed(returned: Any, hypothesis: Hypothesis, dtype: str) -> Array:
    wanted = f"the function must return a list of arrays with the shapes {hypothesis.shapes}"
    try:
        arrays = [np.asarray(array) for array in returned]
    except (TypeError, ValueError, RuntimeError) as error:
        raise CellError(f"{wanted}, but returned a {type(returned).__name__} ({error})") from None
    if (shapes := [array.shape for array in arrays]) != hypothesis.shapes:
        raise CellError(f"{wanted}, but returned {shapes}")
    packed = pack(arrays)
    if packed.dtype == np.float32 and dtype == "float64":
        raise CellError("asked for float64, but the function returned float32")
    return packed.astype(dtype)
