"""A lane fits and checks chunks of seeds on one core: in a process here, or in one of Ray's."""

import contextlib
import json
import os
import platform
import sys
from dataclasses import asdict, replace
from typing import Any

from samefit import plan
from samefit.cell import Cell
from samefit.errors import CellError, NotApplicableError, OutOfMemoryError, UsageError
from samefit.plan import Selection
from samefit.session import Session
from samefit.sweeping.trial import SeedResult, Trial
from samefit.workers import server
from samefit.workers.loaded import fit_together
from samefit.workers.wire import Message
from samefit.workers.worker import Worker

_ERRORS_TO_GIVE_UP = 3  # At the start of a chunk. Each may have cost a time-out.
_NOT_TRIED = "not tried, after those before it"
_MAX_SEEDS_TOGETHER, _MAX_BYTES_TOGETHER = 64, 2**30


class Lane:
    """It keeps one implementation's worker, and with it the code compiled for each shape."""

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self._key: str | None = None
        self._most_together = _MAX_SEEDS_TOGETHER

    def fit_chunk(
        self,
        options: dict[str, Any],
        cell: dict[str, Any],
        seeds: list[int],
        timeout: int,
        folder: str,
        machine: str | None = None,
    ) -> Message:
        """`options` select the cell."""
        results: list[SeedResult] = []
        with contextlib.suppress(OSError):  # Another machine may lack it, and not need it.
            os.chdir(folder)
        worker: Worker | None = None
        while rest := seeds[len(results) :]:
            try:
                self._open(options, timeout)
                if not (worker and worker.alive):
                    worker, _ = self._session.worker(Cell(**cell))
                results += self._fit_some(worker, Cell(**cell), rest)
            except NotApplicableError as reason:
                results += [SeedResult(it, "skipped", str(reason)) for it in rest]
            except (CellError, UsageError, MemoryError) as error:
                results.append(SeedResult(rest[0], "error", str(error) or "out of memory"))
            if [it.status for it in results] == ["error"] * _ERRORS_TO_GIVE_UP:
                untried = seeds[len(results) :]
                results += [SeedResult(it, "error", _NOT_TRIED) for it in untried]
        return {
            "results": [asdict(replace(it, machine=machine or platform.node())) for it in results]
        }

    def _open(self, options: dict[str, Any], timeout: int) -> None:
        if (key := json.dumps(options)) != self._key:
            self._key = None
            self._cleanup.close()
            self._selection: Selection = plan.select(**options)
            self._session = self._cleanup.enter_context(
                Session(self._selection, threads=1, timeout=timeout, lazy=True)
            )
            self._key = key

    def _fit_some(self, worker: Worker, cell: Cell, seeds: list[int]) -> list[SeedResult]:
        study = self._selection.study_for(cell.study, cell.impl)
        trials = [Trial(study, replace(cell, seed=seeds[0]))]
        size = self._batch_size(cell, trials[0])
        trials += [Trial(study, replace(cell, seed=seed)) for seed in seeds[1:size]]
        # A short last batch is filled up, so that it needs no compile of its own.
        problems = [it.problem for it in trials] + [trials[0].problem] * (size - len(trials))
        try:
            seconds, paths = fit_together(worker, cell, problems)
        except OutOfMemoryError:
            if size == 1:
                raise
            self._most_together = size // 2
            return []
        except CellError as error:
            return [trials[0].after_error(error)]
        found = (trial.judge(path, worker) for trial, path in zip(trials, paths, strict=False))
        return [
            replace(it, seconds=seconds / size) if it.status == "passed" else it for it in found
        ]

    def _batch_size(self, cell: Cell, trial: Trial) -> int:
        """On a CPU, fits side by side are no quicker than in turn."""
        if not (cell.setup.on_gpu and cell.method == "sgd"):
            return 1
        size = trial.problem.x.nbytes + trial.problem.order.nbytes
        return max(1, min(self._most_together, _MAX_BYTES_TOGETHER // size))


if __name__ == "__main__":
    server.main(int(sys.argv[1]), sys.argv[2], Lane())
