"""Run one task in a worker: find the worker, load a workload into it, and fit that."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from samefit.cell import Cell, Setup, kind_of
from samefit.contract import Outcome
from samefit.engine import cuda_builds
from samefit.engine.functions import FunctionImplementation
from samefit.engine.launch import Launch
from samefit.engine.process import InProcessWorker, Worker
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, CrashError, NotApplicableError, NotProfiledError
from samefit.hypothesis import Array
from samefit.oracles.protocol import Sample
from samefit.records.evidence import Profile
from samefit.records.run import WorkerFacts
from samefit.worker import wire
from samefit.worker.wire import Message
from samefit.workload import BaseWorkload

_Result = TypeVar("_Result")

_handles = count()
# A twin is never timed. It keeps the memory that it frees, in huge pages, as faulting in its large
# temporary arrays would take longer than computing them. NumPy's own threads would only spin
# against the framework's.
_MALLOC_FOR_TWINS = "hugetlb=1", "mmap_max=0", f"trim_threshold={2**32}"
_FOR_TWINS = (
    ("GLIBC_TUNABLES", ":".join(f"glibc.malloc.{each}" for each in _MALLOC_FOR_TWINS)),
    ("OPENBLAS_NUM_THREADS", "1"),
)


class Runner:
    """Fits one task. This is the engine's `Fitter`, as oracles know it.

    Its methods raise NotApplicableError for a cell to skip, and CellError for one that cannot run.
    Each finds a living worker, unless the runner has been `pinned` to one.
    """

    def __init__(self, session: Session, task: Task, label: str | None = None) -> None:
        self.session, self.task, self.label = session, task, label or task.cell.impl
        self.cell, self.implementation = task.cell, task.code
        self.timeout: float = session.timeout
        self._pinned: Worker | None = None
        self._launches: dict[Setup, Launch] = {}

    @property
    def is_function(self) -> bool:
        return isinstance(self.implementation, FunctionImplementation)

    def launch(self) -> Launch:
        """Return what its worker is started with, raising any error that is known before that."""
        cell, task = self.cell, self.task
        has_flags = cell not in self.session.dropped_flags
        setup = cell.setup if has_flags else replace(cell.setup, mode="stock")
        if setup not in self._launches:  # Working it out takes longer than a small fit.
            task.require_runnable()
            self.session.monitor(cell)  # It must see the GPU before any worker is on it.
            threads = self.session.threads
            launch = Launch.of(cell.impl, self.implementation, setup, threads, task.origin)
            self._launches[setup] = launch
        return self._launches[setup]

    def facts(self) -> WorkerFacts:
        """Return what its worker found when it started, starting one if needed."""
        cell, implementation, launch = self.cell, self.implementation, self.launch()
        advice = partial(cuda_builds.how_to_reach_gpu, cell.impl, implementation, cell.device)
        try:
            facts = self.session.pool.facts(launch)
        except CellError as error:
            # A build that is too new for the GPU may see it, and then fail at its first kernel.
            if cell.setup.on_gpu and cuda_builds.why_usual_build_fails(implementation, cell.device):
                raise type(error)(f"{error}\n{advice()}") from None
            raise
        if kind_of(cell.device) not in facts.devices:
            raise (CellError if self.task.device_was_named else NotApplicableError)(advice())
        return facts

    def worker(self) -> Worker:
        """Return a running worker that can fit this cell, starting one if needed."""
        if self._pinned:
            return self._pinned
        self.facts()
        return self.session.pool.worker(self.launch())

    def pinned(self) -> Self:
        """Return a runner that keeps to the present worker, so that checks test what was timed."""
        pinned = copy.copy(self)
        pinned._pinned = None if self.task.origin.in_process else self.worker()
        return pinned

    def channel(self) -> Worker | InProcessWorker:
        """Return what answers this task's requests: a worker, or its stand-in in this process."""
        if self.task.origin.in_process:
            assert isinstance(self.implementation, FunctionImplementation)
            assert self.implementation.function
            device = kind_of(self.cell.device)
            return InProcessWorker(self.implementation.function, device, timeout=self.timeout)
        return self.worker()

    def ask(self, request: str, **arguments: Any) -> Message:
        return self.channel().ask(request, **arguments)

    def twin(self) -> "Runner":
        task, judge = self.task, self.task.judge
        if judge and self.session.oracle(judge) is self.session.oracle(task):
            task = judge
        cell = replace(task.cell, mode="stock")
        origin = replace(task.origin, name=f"twin of {task.origin.name}", variables=_FOR_TWINS)
        return Runner(self.session, replace(task, cell=cell, origin=origin))

    def temporary_folder(self) -> Path:
        return self.session.temporary_folder()

    def load(self, workload: BaseWorkload, dtype: str | None = None) -> "Loaded":
        return Loaded(self, workload, self._cell_in_worker(dtype))

    def fit_once(self, workload: BaseWorkload, dtype: str | None = None) -> Array:
        return self.outcome_of(workload, dtype).path

    def outcome_of(self, workload: BaseWorkload, dtype: str | None = None) -> Outcome:
        """Return the outcome of one untimed fit, which nothing has verified."""

        def fit() -> Outcome:
            with self.load(workload, dtype) as loaded:
                return loaded.fit().outcome

        return self.despite_flags(fit)

    def fit_together(self, workloads: Sequence[BaseWorkload]) -> tuple[float, list[Array]]:
        """Fit workloads of one shape. Return the seconds for all, with loading, and each path."""
        cell = self._cell_in_worker()
        encoded = wire.encode_several(workloads)
        reply = self.ask("fit_together", fits=len(workloads), cell=asdict(cell), **encoded)
        for path in reply["paths"]:
            _require_as_asked(Outcome(path, reply["device"]), cell, workloads[0])
        return reply["seconds"], list(reply["paths"])

    def despite_flags(self, work: Callable[[], _Result]) -> _Result:
        """Do some work, and do it again without the tuning flags if it crashes under them.

        The flags were chosen on current releases, and samefit is meant to run older and newer ones.
        """
        cell, dropped = self.cell, self.session.dropped_flags
        switches = self.implementation.switches
        has_flags = switches(cell.setup) != switches(replace(cell.setup, mode="stock"))
        may_drop = has_flags and cell not in dropped and not self._pinned
        try:
            return work()
        except CrashError as crash:
            if not may_drop:
                raise
            lines = str(crash).splitlines()
            dropped[cell] = " ... ".join(dict.fromkeys([lines[0], lines[-1]]))
            try:
                return work()
            except CrashError:
                dropped.pop(cell, None)  # The flags were not to blame.
                raise crash from None

    def _cell_in_worker(self, dtype: str | None = None) -> Cell:
        """Return the cell as a worker is given it, in another dtype if one is named."""
        # A worker sees one GPU, whatever its number.
        return replace(self.cell, device=kind_of(self.cell.device), dtype=dtype or self.cell.dtype)


class Loaded:
    """A workload in a worker. This is the engine's `LoadedWorkload`; leaving it frees the data.

    Attributes:
        seconds: How long the worker took to load it.
        transfers: The seconds and bytes of each copy to the device.
    """

    def __init__(self, runner: Runner, workload: BaseWorkload, cell: Cell) -> None:
        self._runner, self._workload, self._cell = runner, workload, cell
        self._channel, self._handle = runner.channel(), next(_handles)
        reply = self.ask("prepare", cell=asdict(cell), **wire.encode(workload))
        self.seconds: float = reply["seconds"]
        self.transfers: list[tuple[float, int]] = reply["transfers"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def is_alive(self) -> bool:
        return self._channel.alive

    def close(self) -> None:
        """Free the workload's data in the worker, if that is still running."""
        if self.is_alive:
            self.ask("release")

    def ask(self, request: str, **arguments: Any) -> Message:
        self._channel.timeout = self._runner.timeout
        return self._channel.ask(request, handle=self._handle, **arguments)

    def call(self, method: str, **arguments: Any) -> Message:
        return self.ask("call", method=method, **arguments)

    def fit(self, place: int | None = None) -> Sample:
        reply = self.ask("fit", fits=self._workload.timeouts_per_fit, place=place)
        seconds, compiles = reply.pop("seconds"), reply.pop("compiles")
        outcome = Outcome(**reply)
        _require_as_asked(outcome, self._cell, self._workload)
        return Sample(seconds, outcome, compiles)

    def profile(self) -> tuple[Profile, Outcome]:
        self._runner.worker().was_profiled_on_gpu |= self._cell.setup.on_gpu
        try:
            reply = self.ask("profile")
        except CellError as error:
            # The same fit has just worked without the profiler.
            raise NotProfiledError(str(error).splitlines()[0]) from None
        if "why_not" in reply:
            raise NotProfiledError(reply["why_not"])
        return Profile(**reply["profile"]), Outcome(reply["path"], self._cell.device)


def _require_as_asked(outcome: Outcome, cell: Cell, workload: BaseWorkload) -> None:
    """Raise CellError if a backend used another device, shape or dtype than it was asked to."""
    for what, asked, found in (
        ("device", cell.device, outcome.device),
        ("shape", workload.path_shape(cell.method), outcome.path.shape),
        ("dtype", cell.dtype, outcome.path.dtype.name),
    ):
        if found != asked:
            raise CellError(f"the weights should have {what} {asked}, but have {found}")
