"""What an implementation gives the harness. The harness owns every clock, metric and verdict."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from samefit.cell import DEVICES, DTYPES, METHODS, Cell
from samefit.hypothesis import Array
from samefit.problem import Problem


@dataclass(frozen=True, eq=False)
class Outcome:
    """The result of one fit, on the host.

    `path` holds packed weights in the dtype that was computed in: one line per epoch for `sgd`,
    a single line for `mle`. `device` is where the framework says that they were computed.
    `threads` is given if the fit kept to fewer than it was allowed, and `compile_cache` if it
    keeps compiled code on disk.
    """

    path: Array
    device: str
    threads: int | None = None
    compile_cache: Literal["cold", "warm"] | None = None


Fit = Callable[[], Outcome]


@dataclass(frozen=True)
class Backend:
    """An implementation's working half, made in a worker process. Subclass it."""

    threads: int
    cache_directory: Path

    def devices(self) -> list[str]:
        """The kinds of device that the framework sees."""
        return ["cpu"]

    def missing_tools(self) -> list[str]:
        """For `samefit doctor`: what some cells need but lack, each with its mend."""
        return []

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        """Move the data to the device; this is timed as `load`.

        Each call of the result is timed too. It starts from the problem's starting weights and
        runs the whole fit; the first call also compiles. Raise `CellError` rather than use
        another device, dtype or mode.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class Implementation:
    """What an entry point in the group `samefit.implementations` names.

    Importing it must import no framework. `backend` is a `Backend` subclass, as "module:Class".
    `packages` are the modules that it needs, which pip knows by the same names. `switches` gives
    the environment variables that the worker for a mode starts with.
    """

    backend: str
    packages: tuple[str, ...]
    summary: str = ""
    methods: tuple[str, ...] = METHODS
    modes: tuple[str, ...] = ("stock",)
    devices: tuple[str, ...] = DEVICES
    dtypes: tuple[str, ...] = DTYPES
    gpu_requirement: str | None = None
    switches: Callable[[str], Mapping[str, str]] = field(default=lambda mode: {})
