"""Run and time a user's `Workload` in a worker, from a state that can be reset and saved."""

import gc
import hashlib
import os
import pkgutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.worker import probes, wire
from samefit.worker.functions import FunctionBackend, load_function
from samefit.worker.models import Arrays, Model, build
from samefit.worker.twin import Twin, norm
from samefit.worker.wire import Message
from samefit.workload import COMPILE_CACHE_VARIABLE, NETWORKS_VARIABLE, WorkloadRequest


def start_backend(
    threads: int, cache: Path, *, pickled: Array | None = None, **setup: Any
) -> Backend:
    """Load the user's function or the built-in networks, and return the backend that runs them."""
    # PyTorch keeps compiled code among temporary files, and a worker's end with it.
    os.environ.setdefault(COMPILE_CACHE_VARIABLE, str(cache.absolute() / "torch-workloads"))
    if module := os.environ.get(NETWORKS_VARIABLE):
        return NetworksBackend(
            threads, cache, function=partial(getattr, import_module(module)), **setup
        )
    function = load_function(pickled)
    # If it imports PyTorch only when it is called, that would be too late to seed it.
    if "torch" in getattr(getattr(function, "__code__", None), "co_names", ()):
        import_module("torch")
    return WorkloadBackend(threads, cache, function=function, **setup)


@dataclass(frozen=True, kw_only=True)
class WorkloadBackend(FunctionBackend):
    """Builds a user's workload, either to be timed or as the float64 twin."""

    function: Callable[..., Any]
    _latest: list[Model] = field(default_factory=list)

    def prepare(self, problem: Any, cell: Cell) -> Fit:
        assert isinstance(problem, WorkloadRequest)
        self._latest.clear()
        function = self._function_for(problem)
        model = build(function, steps=problem.steps, seed=cell.seed, device=self.device)
        if problem.is_twin:
            return Twin(model)
        model.draw_as_eager()
        if cell.mode == "compiled":
            model.compile()
        self._latest.append(model)
        return Stepper(model)

    def peak_device_memory(self) -> int | None:
        memory = self._latest[0].device_memory()
        return memory[1] if memory else None

    def _function_for(self, request: WorkloadRequest) -> Callable[[], Any]:
        return self.function


class NetworksBackend(WorkloadBackend):
    """Builds the built-in networks. Its `function` takes one's name, and returns its function."""

    def devices(self) -> list[str]:
        has_gpu = pkgutil.resolve_name("samefit_runtime.models:framework_sees_gpu")()
        return ["cpu", "gpu"] if has_gpu else ["cpu"]

    def _function_for(self, request: WorkloadRequest) -> Callable[[], Any]:
        return partial(self.function(request.network), request.scale)


class Stepper:
    """The side that is timed. A fit is `reset`, `advance` through all the steps, and `finish`.

    The clock runs only within `advance`, so the state can be saved between two steps.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._rest = model.remember_rest()
        model.compile_cache()  # So that earlier workloads do not count.
        self._start: Arrays = {}
        self._batches: list[Any] = []
        self._returned: list[Any] = []
        self._last_results: Arrays = {}
        self._path: list[float] = []
        self._scalars: list[list[float]] = []
        self._digest = hashlib.sha256()

    def adopt(self, file: str) -> Message:
        """Take the starting state and batches that the twin saved, and say which differed.

        Raises CellError if they do not fit this model.
        """
        model, given = self._model, wire.read_file(Path(file))
        own = model.arrays_on_host()
        differing = []
        for what, ours in (
            ("weights", {name: own[name] for name in model.weights()}),
            ("batches", model.batches),
        ):
            theirs = {name: given[name] for name in given[f"names of {what}"]}
            _require_alike(what, ours, theirs)
            if any(not np.array_equal(ours[name], theirs[name], equal_nan=True) for name in ours):
                differing.append(what)
        model.batches = {name: given[name] for name in model.batches}
        # An optimiser may keep its state in another form here, which it then starts from.
        self._start = {
            name: given[name]
            if name in given and given[name].shape == array.shape
            else array.copy()
            for name, array in own.items()
        }
        return {"differing": differing}

    def reset(self) -> Message:
        """Go back to the starting state, and put fresh copies of the batches on the device."""
        self._batches, self._returned, self._path, self._last_results = [], [], [], {}
        self._scalars, self._digest = [], hashlib.sha256()
        self._model.load(self._start)
        for restore in self._rest:
            restore()
        self._batches = [self._model.batch(step) for step in range(self._model.steps)]
        self._model.wait(self._batches)
        return {}

    def advance(self, steps: int, place: int | None = None, save: str | None = None) -> Message:
        """Time so many further steps. Then `save` the state, and the last results, in that file."""
        model, first = self._model, len(self._path)
        if place is not None:
            probes.move_to(place)
        compiled, seconds = model.compilations(), 0.0
        batches = self._batches[first : first + steps]
        # Outputs can be large, and keeping them all would add to the peak memory.
        for stretch in [batches] if model.workload.step else [[batch] for batch in batches]:
            began = time.perf_counter()
            self._run(stretch)
            seconds += time.perf_counter() - began
            self._collect()
        compiles = model.compilations() - compiled
        if save:
            state = model.arrays_on_host()
            wire.write_file(Path(save), state | self._last_results)
        self._last_results = {}
        return {"seconds": seconds, "compiles": compiles, "traits": model.traits()}

    def finish(self) -> Message:
        """Report the fit's losses, a hash of all that it gave, and how far the weights moved.

        `scalars` has every single number that each step returned, such as its loss and accuracy.
        """
        model = self._model
        self._collect()
        for array in model.arrays().values():
            self._digest.update(_bytes_of(model.to_host(array)))
        moved = [
            norm(model.to_host(array), self._start[name])
            for name, array in model.weights().items()
            if model.epsilon(array)
        ]
        return {
            "path": np.array(self._path)[:, None],
            "scalars": self._scalars,
            "compile_cache": model.compile_cache(),
            "digest": self._digest.hexdigest(),
            "moved": float(np.linalg.norm(moved)),
        }

    def memory_in_use(self) -> Message:
        """Report the bytes that are allocated on the host and the GPU, for finding a leak."""
        gc.collect()
        on_device = self._model.device_memory() or (0, 0)
        return {"bytes": probes.allocated_memory() + on_device[0]}

    def __call__(self) -> Outcome:
        """Run all the steps for the profiler. `reset` comes before this, and `finish` after."""
        if self._returned:  # The profilers of several frameworks are being tried.
            self.reset()
        self._run(self._batches)
        return Outcome(np.empty((0, 1)), self._model.device)

    def _run(self, batches: list[Any]) -> None:
        self._returned = [self._model.call(*args, **kwargs) for args, kwargs in batches]
        self._model.wait(self._returned)

    def _collect(self) -> None:
        """Add what the latest steps returned to the path and the hash."""
        model = self._model
        for returned in self._returned:
            results = {name: model.to_host(each) for name, each in model.results(returned).items()}
            for array in results.values():
                self._digest.update(_bytes_of(array))
            first = next(iter(results.values()))
            self._path.append(float(first.item()) if first.size == 1 else norm(first))
            self._scalars.append([float(e.item().real) for e in results.values() if e.size == 1])
            self._last_results = results
        self._returned = []


def _bytes_of(array: Array) -> Any:
    return np.ascontiguousarray(array).data


def _require_alike(what: str, ours: Arrays, theirs: Arrays) -> None:
    """Raise CellError unless two sides have arrays of the same names and shapes."""
    for name in dict.fromkeys([*theirs, *ours]):
        here, there = (each[name].shape if name in each else "missing" for each in (ours, theirs))
        if here != there:
            raise CellError(
                f"its {what} do not match the twin's, so it cannot start from them: {name} is "
                f"{here} here, and {there} in the twin"
            )
