"""Define the interface between the harness and a framework.

A package declares an `Implementation`, which names a `Backend`. The backend runs in a worker
process, and each of its fits returns an `Outcome`. The harness owns every clock, metric and
verdict.
"""

import time
from collections.abc import Callable, Container, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from samefit.cell import DEVICES, DTYPES, METHODS, Cell, Setup
from samefit.errors import NotApplicableError, NotProfiledError
from samefit.hypothesis import Array, Hypothesis
from samefit.problem import Problem
from samefit.recipe import OPTIMISERS, Recipe


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of one fit, on the host.

    Attributes:
        path: Packed weights, in the dtype that the fit computed in. It has one line per epoch for
            `sgd`, a single line for `mle`, and each chain's draws in turn for `bayes`.
        device: Where the framework says that the weights are: "cpu" or "gpu".
        threads: How many threads the fit used, if that is fewer than it was allowed.
        compile_cache: Whether compiled code was found on disk ("warm") or not ("cold"), if the
            backend keeps it there.
        earlier: For a fit that can put only its last line in `path`. It is called after the clock
            has stopped, and returns the lines before that one.
        divergences: The sampler's divergent transitions, for `bayes`.
        digest: A hash of the whole answer, if `path` is only a summary of it.
    """

    path: Array
    device: str
    threads: int | None = None
    compile_cache: Literal["cold", "warm"] | None = None
    earlier: Callable[[], list[Array]] | None = None
    divergences: int = 0
    digest: str | None = None

    def after_earlier(self, path: Array) -> Array:
        """Return `path` with the lines from `earlier`, if there are any, put before it."""
        return np.vstack([*self.earlier(), path]) if self.earlier else path


_Entry = TypeVar("_Entry")

Fit = Callable[[], Outcome]
Kernels = list[tuple[float, float]]  # Each one's start and duration, in nanoseconds.


@dataclass(frozen=True)
class Backend:
    """The half of an implementation that runs in a worker process and does the fitting.

    Subclass it. Only `prepare` is required. Most other methods give evidence about a fit, and a
    result of None is recorded as "not known".

    Attributes:
        threads: How many threads the framework may use.
        cache_directory: Where compiled code may be kept between runs.
        device: "cpu" or "gpu". A worker serves one device, and can see no other GPU.
        precision: "full", or "tf32" to allow TF32 in matrix products.
        deterministic: Whether repeated fits must be bit-identical.
        transfers: The seconds and bytes of each `transfer` for the latest workload.
    """

    threads: int
    cache_directory: Path
    _: KW_ONLY
    device: str = "cpu"
    precision: str = "full"
    deterministic: bool = False
    transfers: list[tuple[float, int]] = field(default_factory=list, compare=False)

    def devices(self) -> list[str]:
        """Return the kinds of device that the framework sees, out of "cpu" and "gpu"."""
        return ["cpu"]

    def missing_tools(self) -> list[str]:
        """List the tools that some cells need but lack, each with its fix, for `samefit doctor`."""
        return []

    def prepare(self, problem: Any, cell: Cell) -> Fit:
        """Move the data to the device with `transfer`, and return a function that runs the fit.

        This call is timed as `load`.

        Args:
            problem: A workload of a kind that the implementation names in `workloads`. For the
                dense studies, that is a `samefit.problem.Problem`.
            cell: The method, mode and dtype to fit it with.

        Returns:
            A function whose every call is timed. Each call starts from the problem's starting
                weights and runs the whole fit. The first call also compiles.

        Raises:
            CellError: Rather than use another device, dtype or mode than the cell's.
            NotApplicableError: If the framework lacks what the cell needs.
        """
        raise NotImplementedError

    def fit_together(self, problems: list[Problem], cell: Cell) -> list[Outcome]:
        """Fit each problem once, for a sweep. The problems share a model, recipe and shape.

        Several problems are given only for cells that `Implementation.batches_seeds` accepts.
        """
        return [self.prepare(problem, cell)() for problem in problems]

    def to_device(self, array: Array) -> Any:
        """Copy a host array to the device, and return the copy once it has arrived."""
        return array

    def wait_for_device(self) -> None:
        """Return when the device has no work left. The clock of a GPU fit stops after this."""

    def compilations(self) -> int | None:
        """Return a count that rises whenever the framework traces or compiles."""
        return None

    def matrix_product(self, left: Array, right: Array) -> Array | None:
        """Multiply float32 matrices as a layer would, which shows the precision in force."""
        return None

    def kernels(self, work: Callable[[], object]) -> Kernels:
        """Run `work` under the framework's profiler, and list the kernels on this device.

        They prove that a fit ran on the GPU, and give its device time. `samefit_runtime.profilers`
        does this for JAX, PyTorch and TensorFlow. Raise `NotProfiledError` if they cannot be seen:
        an empty list means that there were none.
        """
        raise NotProfiledError("its implementation has no profiler")

    def peak_device_memory(self) -> int | None:
        """Return the peak bytes in use on the GPU, since `prepare` if the framework can tell."""
        return None

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        """Return the framework's stock loss on all the rows, in the dtype of the packed weights."""
        return None

    def transfer(self, array: Array) -> Any:
        """Copy an array with `to_device`, and record the seconds and bytes in `transfers`."""
        began = time.perf_counter()
        arrived = self.to_device(array)
        self.transfers.append((time.perf_counter() - began, array.nbytes))
        return arrived


@dataclass(frozen=True)
class CudaBuild:
    """A pip requirement, and the major version of CUDA that it is built for."""

    requirement: str
    cuda: Literal[12, 13]


@dataclass(frozen=True)
class DefaultCell:
    """A short fit that `compare` and `bisect` run when no study is named.

    Attributes:
        covers: What users call that this fit calls too, in a few words.
        options: Keywords of `samefit.run`.
    """

    study: str
    covers: str
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Implementation:
    """A declaration of what a framework's package can fit, and how to start its backend.

    An entry point in the group `samefit.implementations` names an instance. Importing the module
    that holds it must import no framework.

    Attributes:
        backend: Its `Backend` subclass, as "module:Class".
        packages: The modules that it needs, which pip must know by the same names.
        summary: A one-line description.
        methods, devices, dtypes: Those that it supports. A cell with another is skipped.
        modes: Those that it has. If another is asked for, the first of these is run.
        choices: Which of "tf32" and "deterministic" it honours.
        runs_by_default: Whether it runs when the user names no implementation.
        gpu_requirement: What pip installs for a GPU, or the builds to choose among, newest first.
        switches: Returns the environment variables that a worker starts with. If a `tuned` cell
            crashes, it is tried again with those of `stock`.
        optimizers: The names in `samefit.recipe.OPTIMISERS` that it has.
        has_l2: Whether it applies a recipe's L2 penalty.
        parts: The activations and likelihoods that it can build.
        epsilon_places: For each optimiser whose formula has ε elsewhere than the recipe's does,
            that place, as a name in `samefit.recipe.EPSILON_PLACES`.
        batches_seeds: Returns whether, for a cell, `Backend.fit_together` is quicker than fitting
            the problems in turn.
        workloads: The kinds of workload that it can fit.
        networks: What runs the built-in networks, such as `convnet`, in its framework.
        default_cells: What `compare` runs of it by default. Without any, the default studies.
    """

    backend: str
    packages: tuple[str, ...]
    summary: str = ""
    methods: tuple[str, ...] = METHODS
    modes: tuple[str, ...] = ("stock",)
    devices: tuple[str, ...] = DEVICES
    dtypes: tuple[str, ...] = DTYPES
    choices: tuple[str, ...] = ()
    runs_by_default: bool = True
    gpu_requirement: str | tuple[CudaBuild, ...] | None = None
    switches: Callable[[Setup], Mapping[str, str]] = field(default=lambda setup: {})
    optimizers: tuple[str, ...] = ("sgd",)
    has_l2: bool = False
    parts: Container[str] = ("linear", "tanh", "bernoulli", "categorical")
    epsilon_places: Mapping[str, str] = field(default_factory=dict)
    batches_seeds: Callable[[Cell], bool] = field(default=lambda cell: False)
    workloads: tuple[str, ...] = ("dense",)
    networks: "Implementation | None" = None
    default_cells: tuple[DefaultCell, ...] = ()

    def own(self, recipe: Recipe) -> Recipe:
        """Return the recipe with ε where this implementation's formula has it."""
        formula = OPTIMISERS[recipe.optimizer].variant_of or recipe.optimizer
        return replace(recipe, epsilon_place=self.epsilon_places.get(formula, recipe.epsilon_place))

    def lacking_part(self, hypothesis: Hypothesis) -> str | None:
        """Return an activation or likelihood of the hypothesis that it cannot build, if any."""
        return next((part for part in sorted(hypothesis.parts) if part not in self.parts), None)


def look_up(table: Mapping[str, _Entry], name: str, kind: str) -> _Entry:
    """Return `table[name]`, or raise NotApplicableError so that the cell is skipped.

    `kind` says in the message what the backend's table holds, such as "optimiser".
    """
    if name not in table:
        raise NotApplicableError(f"it has no {name} {kind}, only {', '.join(table)}")
    return table[name]
