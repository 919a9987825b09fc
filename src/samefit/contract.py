"""What an implementation gives the harness. The harness owns every clock, metric and verdict."""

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

    `path` holds packed weights in the dtype that was computed in: one line per epoch for `sgd`,
    a single line for `mle`, and each chain's draws in turn for `bayes`. `device` is the kind that
    the framework says holds them. `threads` is given if the fit kept to fewer than it was allowed,
    and `compile_cache` if it keeps compiled code on disk. A fit that can give only its last line
    has `earlier`, which is called off the clock for the others.
    """

    path: Array
    device: str
    threads: int | None = None
    compile_cache: Literal["cold", "warm"] | None = None
    earlier: Callable[[], list[Array]] | None = None
    divergences: int = 0

    def after_earlier(self, path: Array) -> Array:
        return np.vstack([*self.earlier(), path]) if self.earlier else path


_Entry = TypeVar("_Entry")

Fit = Callable[[], Outcome]
Kernels = list[tuple[float, float]]  # Each one's start and duration, in nanoseconds.


@dataclass(frozen=True)
class Backend:
    """An implementation's working half, made in a worker process. Subclass it.

    A worker serves one `device`, "cpu" or "gpu", and can see no other GPU. Only `prepare` is
    required. The rest gives evidence, and None is recorded as "not known".
    """

    threads: int
    cache_directory: Path
    _: KW_ONLY
    device: str = "cpu"
    precision: str = "full"
    deterministic: bool = False
    transfers: list[tuple[float, int]] = field(default_factory=list, compare=False)

    def devices(self) -> list[str]:
        """The kinds of device that the framework sees."""
        return ["cpu"]

    def missing_tools(self) -> list[str]:
        """For `samefit doctor`: what some cells need but lack, each with its fix."""
        return []

    def prepare(self, problem: Any, cell: Cell) -> Fit:
        """Move the data to the device, with `transfer`; this is timed as `load`.

        `problem` is a workload of a kind that the implementation names in `workloads`. For the
        dense studies, that is a `samefit.problem.Problem`.

        Each call of the result is timed too. It starts from the problem's starting weights and
        runs the whole fit; the first call also compiles. Raise `CellError` rather than use
        another device, dtype or mode, and `NotApplicableError` if the framework lacks it.
        """
        raise NotImplementedError

    def fit_together(self, problems: list[Problem], cell: Cell) -> list[Outcome]:
        """Fit each problem once, for a sweep. They have one model, recipe and shape.

        It is given several only for the cells that its implementation's `batches_seeds` accepts.
        """
        return [self.prepare(problem, cell)() for problem in problems]

    def to_device(self, array: Array) -> Any:
        """The framework's copy of a host array, once it has arrived."""
        return array

    def wait_for_device(self) -> None:
        """Return when the device has no work left. The clock of a GPU fit stops after this."""

    def compilations(self) -> int | None:
        """A count that rises whenever the framework traces or compiles."""
        return None

    def matrix_product(self, left: Array, right: Array) -> Array | None:
        """A float32 product as a layer would compute it, which shows the precision in force."""
        return None

    def kernels(self, work: Callable[[], object]) -> Kernels:
        """Run `work` under the framework's profiler, and list the kernels on this device.

        They prove that a fit ran on the GPU, and give its device time. `samefit_runtime.profilers`
        does this for JAX, PyTorch and TensorFlow. Raise `NotProfiledError` if they cannot be seen:
        an empty list means that there were none.
        """
        raise NotProfiledError("its implementation has no profiler")

    def peak_device_memory(self) -> int | None:
        """The most bytes in use on the GPU, since `prepare` if the framework can tell."""
        return None

    def mean_loss(self, problem: Problem, weights: Array) -> float | None:
        """The framework's own stock loss on all the rows, in the dtype of the packed weights."""
        return None

    def transfer(self, array: Array) -> Any:
        """`to_device`, with its seconds and bytes recorded."""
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
class Implementation:
    """What an entry point in the group `samefit.implementations` names.

    Importing it must import no framework. `backend` is a `Backend` subclass, as "module:Class".
    `packages` are the modules that it needs, which pip knows by the same names. `choices` says
    which of "tf32" and "deterministic" it honours. `switches` gives the environment variables that
    a worker starts with. `optimizers` and `has_l2` say which recipes it follows, and
    `epsilon_places` names each optimiser whose formula has ε elsewhere than the recipe's.
    `parts` are the activations and likelihoods that it can build. `gpu_requirement` is what pip
    installs for a GPU, or the builds to choose among, newest first. `batches_seeds` says for which
    cells `Backend.fit_together` is quicker than fits in turn.
    `workloads` are the kinds that it can fit.

    If a `tuned` cell crashes, it is tried again with the `switches` of `stock`.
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

    def own(self, recipe: Recipe) -> Recipe:
        """Return the recipe with ε where this implementation's formula has it."""
        formula = OPTIMISERS[recipe.optimizer].variant_of or recipe.optimizer
        return replace(recipe, epsilon_place=self.epsilon_places.get(formula, recipe.epsilon_place))

    def lacking_part(self, hypothesis: Hypothesis) -> str | None:
        """Return an activation or likelihood of the hypothesis that it cannot build, if any."""
        return next((part for part in sorted(hypothesis.parts) if part not in self.parts), None)


def look_up(table: Mapping[str, _Entry], name: str, kind: str) -> _Entry:
    """Return a backend's entry for a `kind` of name, such as an "optimiser", or skip the cell."""
    if name not in table:
        raise NotApplicableError(f"it has no {name} {kind}, only {', '.join(table)}")
    return table[name]
