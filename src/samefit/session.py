"""A selection brought to life: its workers, its judges, and its cells ready to be fitted."""

import contextlib
from typing import Self

from threadpoolctl import threadpool_limits

from samefit import plan, registry
from samefit.cell import DEFAULT_TIMEOUT_SECONDS, Cell
from samefit.checks.judge import Judge
from samefit.errors import CellError, NotApplicableError
from samefit.machine import usable_cores
from samefit.plan import Number, Selection
from samefit.prepared import PreparedCell
from samefit.workers.pool import WorkerFacts, WorkerPool

_MAX_THREADS = 1024
_MAX_TIMEOUT_SECONDS = 7 * 24 * 3600


class Session:
    """Shared by `samefit run` and the benchmark suites. Leaving it ends every worker.

    Once it is entered, `workers` holds those that started, by implementation and mode.
    """

    def __init__(
        self,
        selection: Selection,
        *,
        threads: Number | None = None,
        timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        threads = usable_cores() if threads is None else threads
        self.threads = plan.whole_number("threads", threads, 1, _MAX_THREADS)
        self.timeout = plan.whole_number("timeout", timeout, 1, _MAX_TIMEOUT_SECONDS)
        self.workers: dict[tuple[str, str], WorkerFacts] = {}
        self._selection = selection
        self._pool = WorkerPool(threads=self.threads, timeout=self.timeout)
        self._judges: dict[tuple[str, str], Judge] = {}

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            # Idle BLAS threads spin for a while, which would disturb the next timed fit.
            stack.enter_context(threadpool_limits(1))
            stack.enter_context(self._pool)
            self._start_workers()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def cells(self) -> list[Cell]:
        found = {name: {"cpu"} for name in self._selection.implementations}
        for (name, _), facts in self.workers.items():
            found[name].update(facts.devices)
        return list(self._selection.cells(found))

    def judge(self, cell: Cell) -> Judge:
        """Only the latest judge is kept, as a problem can take gigabytes."""
        key = cell.study, cell.method
        if key not in self._judges:
            self._judges.clear()
            study = self._selection.studies[cell.study]
            self._judges[key] = Judge(study, cell.method, seed=cell.seed, rows=cell.rows)
        return self._judges[key]

    def prepare(self, cell: Cell) -> PreparedCell:
        """Raises NotApplicableError for a cell to skip, and CellError for one that cannot run."""
        implementation = self._selection.implementations[cell.impl]
        missing = registry.not_installed(implementation)
        if missing and self._selection.implementations_named:
            raise CellError(f"{cell.impl} is {missing}")
        if reason := plan.why_not_applicable(cell, implementation):
            raise NotApplicableError(reason)
        if missing:
            raise NotApplicableError(f"{cell.impl} is {missing}")
        worker, facts = self._pool.get(implementation, cell.mode)
        if cell.device not in facts.devices:
            raise CellError(
                f"{cell.impl} sees no {cell.device}, only {' and '.join(facts.devices)}; "
                "`samefit doctor` says more"
            )
        return PreparedCell(cell, self.judge(cell), worker, facts)

    def _start_workers(self) -> None:
        wanted = {
            (name, mode): (implementation, mode)
            for name, implementation in self._selection.implementations.items()
            for mode in self._selection.modes_of(implementation)
            if set(self._selection.methods) & set(implementation.methods)
            and not registry.not_installed(implementation)
        }
        self._pool.start_all(wanted.values())
        for key, pair in wanted.items():
            with contextlib.suppress(CellError):  # Each of its cells reports it.
                _, self.workers[key] = self._pool.get(*pair)
