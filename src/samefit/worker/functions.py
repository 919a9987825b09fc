"""Run a user's own training function as a backend, and check what it returns."""

import os
import pickle
import pkgutil
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Kernels, Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array, Hypothesis, pack
from samefit.problem import Problem
from samefit.recipe import Recipe

FUNCTION_VARIABLE = "SAMEFIT_FUNCTION"  # How the harness tells a worker which function to load.


@dataclass(frozen=True, eq=False)
class FunctionProblem:
    """The argument of a user's training function, which returns the final weights.

    `weights` are the function's own copies. The other arrays are read-only.

    Attributes:
        x: The features, of shape (rows, features), in the cell's dtype.
        y: The response: 0 or 1, the class index, or numbers in the cell's dtype.
        weights: The starting weights `[W1, b1, W2, b2, ...]`, in the cell's dtype. Each W has the
            shape (inputs, outputs).
        batches: One array of row numbers for each step, through all the epochs.
        recipe: The optimiser, its learning rate and its other settings.
        hypothesis: The layers and the likelihood.
    """

    x: Array
    y: Array
    weights: list[Array]
    batches: list[Array]
    recipe: Recipe
    hypothesis: Hypothesis


Function = Callable[[FunctionProblem], Any]


class FunctionFit:
    """Calls a user's function on one problem. Results are packed weights, in `dtype`."""

    def __init__(self, function: Function, problem: Problem, dtype: str) -> None:
        self._function, self._problem, self._dtype = function, problem, dtype
        self._inputs = self._copy_inputs()
        self._checksums = [zlib.crc32(array.data) for array in self._inputs.values()]
        x, y, order = self._inputs.values()
        size = problem.recipe.batch_size
        batches = [rows[i : i + size] for rows in order for i in range(0, len(rows), size)]
        self._unvaried = FunctionProblem(x, y, [], batches, problem.recipe, problem.hypothesis)
        self._batches = batches

    def vary(self, first_rows: Array | None = None, last_rows: Array | None = None) -> None:
        """Change the batches of later calls, or with no arguments, restore the usual ones.

        `first_rows` replaces the first batch. `last_rows` replaces as many of the last batches as
        it fills, each keeping its size.
        """
        batches = list(self._unvaried.batches)
        if first_rows is not None and last_rows is not None:
            batches[0], last_rows = first_rows.astype(int), last_rows.astype(int)
            batches[0].flags.writeable = last_rows.flags.writeable = False
            step, end = len(batches), len(last_rows)
            while end:
                step -= 1
                start = end - len(batches[step])
                batches[step], end = last_rows[start:end], start
        self._batches = batches

    def call(self, start: Array, steps: slice) -> Array:
        """Call the function on a slice of the batches, from the packed weights `start`."""
        hypothesis = self._problem.hypothesis
        weights = [array.astype(self._dtype) for array in hypothesis.unpack(start)]
        given = replace(self._unvaried, weights=weights, batches=self._batches[steps])
        return _packed(self._function(given), hypothesis, self._dtype)

    def prefix(self, steps: int) -> Array:
        """Return the weights after the first `steps` of the usual batches. This undoes `vary`."""
        self.vary()
        weights = self.call(self._problem.start, slice(steps))
        self.require_inputs_intact()
        return weights

    def restarted_each_epoch(self) -> Array:
        """Return the weights after each epoch, calling the function once for each.

        Each call starts where the last ended, as thousands of short epochs are too many to repeat
        from step 1.
        """
        path, length = [self._problem.start], self._problem.steps_per_epoch
        for first in range(0, self._problem.steps, length):
            path.append(self.call(path[-1], slice(first, first + length)))
        return np.array(path[1:])

    def require_inputs_intact(self) -> None:
        """Raise CellError if the function has changed its inputs.

        They are read-only, but `torch.from_numpy` can write even to a read-only array.
        """
        for (name, array), checksum in zip(self._inputs.items(), self._checksums, strict=True):
            if zlib.crc32(array.data) != checksum:
                original = self._copy_inputs()[name]
                bits = f"u{array.itemsize}"
                place = tuple(np.argwhere(array.view(bits) != original.view(bits))[0].tolist())
                where = f"problem.{name}{list(place)}" if name != "batches" else "a row number"
                raise CellError(
                    f"the function changed its input problem.{name}: {where} was "
                    f"{original[place]:g}, and is now {array[place]:g}. Work on a copy, such as "
                    f"torch.tensor(problem.{name}) makes"
                )

    def _copy_inputs(self) -> dict[str, Array]:
        """Return new read-only copies of the problem's arrays, by their `FunctionProblem` names."""
        problem = self._problem
        inputs = {
            "x": problem.x.astype(self._dtype, order="C"),
            "y": problem.y_as(self._dtype, int),
            "batches": problem.order.astype(int, order="C"),
        }
        for array in inputs.values():
            array.flags.writeable = False
        return inputs


def _packed(returned: Any, hypothesis: Hypothesis, dtype: str) -> Array:
    """Pack what a function returned. Raises CellError if its shapes or dtypes are wrong."""
    wanted = f"the function must return a list of arrays with the shapes {hypothesis.shapes}"
    try:
        arrays = [np.asarray(array) for array in returned]
    except (TypeError, ValueError, RuntimeError) as error:
        raise CellError(f"{wanted}, but returned a {type(returned).__name__} ({error})") from None
    if (shapes := [array.shape for array in arrays]) != hypothesis.shapes:
        found = zip(hypothesis.array_names, shapes, hypothesis.shapes, strict=False)
        faults = [
            f"; {name} is " + ("transposed" if shape[::-1] == right else f"{shape}, not {right}")
            for name, shape, right in found
            if shape != right and len(shapes) == len(hypothesis.shapes)
        ]
        raise CellError(f"{wanted}, but returned {shapes}{''.join(faults)}")
    for name, array in zip(hypothesis.array_names, arrays, strict=True):
        if not np.can_cast(array.dtype, np.float64):
            raise CellError(f"{wanted}, but {name} holds {array.dtype}, not real numbers")
        if array.dtype == np.float32 and dtype == "float64":
            raise CellError("asked for float64, but the function returned float32")
    with np.errstate(over="ignore"):  # The checks report infinite weights.
        return pack([array.astype(dtype) for array in arrays])


def start_backend(*arguments: Any, pickled: Array | None = None, **setup: Any) -> Backend:
    """Load the user's function, and return its backend."""
    return FunctionBackend(*arguments, function=load_function(pickled), **setup)


def load_function(pickled: Array | None) -> Callable[..., Any]:
    """Return the user's function, from its pickle or else from its file."""
    # Bytecode would litter the user's folder, and can miss an edit made within the same second.
    sys.dont_write_bytecode = True
    if pickled is None:
        return _from_file(*os.environ[FUNCTION_VARIABLE].rsplit(":", 1))
    folders, payload = pickle.loads(pickled.tobytes())
    sys.path += folders
    return pickle.loads(payload)


def _from_file(file: str, name: str) -> Function:
    """Import a Python file, and return its function of this name."""
    # Last, so that a file named jax.py or torch.py does not hide the framework.
    sys.path.append(str(Path(file).parent))
    sys.argv[:] = [file]
    spec = spec_from_file_location("samefit_function", file)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, name, None)
    if not callable(function):
        raise CellError(f"{file} has no function {name!r}")
    return function


@dataclass(frozen=True, kw_only=True)
class FunctionBackend(Backend):
    """Makes a user's function look like any other implementation."""

    function: Function

    def devices(self) -> list[str]:
        """Return the CPU and the device that was asked for.

        A function does not say where it computes, so only the evidence about its fits can tell.
        """
        return sorted({"cpu", self.device})

    def kernels(self, work: Callable[[], object]) -> Kernels:
        # Looked up by name, like all code that is particular to a framework.
        profiler = pkgutil.resolve_name("samefit_runtime.profilers:kernels_of")
        return profiler(work, self.device)

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        return LoadedFunction(FunctionFit(self.function, problem, cell.dtype), problem, self.device)


@dataclass
class LoadedFunction:
    """The `Fit` of a user's function. Through `function`, it can also stop after any step."""

    function: FunctionFit
    problem: Problem
    device: str

    def __call__(self) -> Outcome:
        if self.problem.in_stretches:
            return Outcome(self.function.restarted_each_epoch(), self.device)
        end = self.function.call(self.problem.start, slice(None))
        return Outcome(end[None], self.device, earlier=self._off_the_clock)

    def _off_the_clock(self) -> list[Array]:
        """Return NaN for the earlier epochs. The harness asks for those that it wants."""
        self.function.require_inputs_intact()
        return [np.full((len(self.problem.order) - 1, len(self.problem.start)), np.nan, np.float32)]
