"""Fit and check chunks of a sweep's seeds on one core.

A *lane* is the process that does so. It is either this module, run as a script, or one of Ray's.
"""

import contextlib
import json
import os
import platform
import sys
from dataclasses import asdict, replace
from typing import Any

from samefit.cell import Cell
from samefit.engine.runner import Runner
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.errors import CellError, NotApplicableError, OutOfMemoryError, UsageError
from samefit.jobs.sweep.trial import SeedResult, SeedTrial
from samefit.worker import server
from samefit.worker.wire import Message

# A chunk that begins with this many errors is abandoned, since each may have cost a time-out.
_ERRORS_TO_GIVE_UP = 3
_NOT_TRIED = "not tried, after those before it"
# The limits on one batch, for an implementation that fits many seeds side by side.
MAX_SEEDS_TOGETHER, _MAX_BYTES_TOGETHER = 64, 2**30


class Lane:
    """Fits one chunk of seeds at a time.

    Between chunks it keeps one implementation's worker, and with it the code compiled for each
    shape.
    """

    def __init__(self) -> None:
        self._cleanup = contextlib.ExitStack()
        self._key: str | None = None
        self._most_together = MAX_SEEDS_TOGETHER

    def close(self) -> None:
        """End the worker, which frees its device."""
        self._key = None
        self._cleanup.close()

    def fit_chunk(
        self,
        options: dict[str, Any],
        cell: dict[str, Any],
        seeds: list[int],
        timeout: int,
        folder: str,
        machine: str | None = None,
    ) -> Message:
        """Fit and check one cell on each of some seeds.

        Args:
            options: The keywords of `select` that load the cell's study and implementation.
            cell: The fields of the `Cell`.
            seeds: The seeds to fit.
            timeout: Seconds for any one import, load or fit.
            folder: The sweep's working directory, against which relative paths are resolved.
            machine: The name to record with the times. The default is this host's.

        Returns:
            A message whose "results" hold the fields of a `SeedResult` for each seed.
        """
        results: list[SeedResult] = []
        with contextlib.suppress(OSError):  # Another machine may lack it, and not need it.
            os.chdir(folder)
        while rest := seeds[len(results) :]:
            try:
                results += self._fit_some(self._runner_for(options, Cell(**cell), timeout), rest)
            except NotApplicableError as reason:
                results += [SeedResult(seed, "skipped", str(reason)) for seed in rest]
            except (CellError, UsageError, MemoryError) as error:
                results.append(SeedResult(rest[0], "error", str(error) or "out of memory"))
            if [result.status for result in results] == ["error"] * _ERRORS_TO_GIVE_UP:
                untried = seeds[len(results) :]
                results += [SeedResult(seed, "error", _NOT_TRIED) for seed in untried]
        return {
            "results": [
                asdict(replace(result, machine=machine or platform.node())) for result in results
            ]
        }

    def _runner_for(self, options: dict[str, Any], cell: Cell, timeout: int) -> Runner:
        """Return a runner for the cell. Only a change of options costs a new worker."""
        if (key := json.dumps(options)) != self._key:
            self.close()
            task = select(**options).tasks[0]
            session = self._cleanup.enter_context(Session(threads=1, timeout=timeout))
            self._key, self._runner = key, Runner(session, task)
        if self._runner.cell != cell:
            self._runner = Runner(self._runner.session, replace(self._runner.task, cell=cell))
        return self._runner

    def _fit_some(self, runner: Runner, seeds: list[int]) -> list[SeedResult]:
        """Fit and check the first seed, or as many as the implementation fits side by side.

        If a batch runs out of memory, this halves the size of later batches and returns no results.
        """
        trials = [SeedTrial(runner.task, seeds[0])]
        if runner.implementation.batches_seeds(runner.cell):
            size = min(self._most_together, _MAX_BYTES_TOGETHER // trials[0].problem.nbytes)
            trials += [SeedTrial(runner.task, seed) for seed in seeds[1:size]]
        problems = [trial.problem for trial in trials]
        try:
            seconds, paths = runner.despite_flags(lambda: runner.fit_together(problems))
        except OutOfMemoryError:
            if len(trials) == 1:
                raise
            self._most_together = len(trials) // 2
            return []
        except CellError as error:
            return [trials[0].after_error(error)]
        pinned, seconds_each = runner.pinned(), seconds / len(trials)
        results = (trial.verify(path, pinned) for trial, path in zip(trials, paths, strict=True))
        return [
            replace(result, seconds=seconds_each) if result.status == "passed" else result
            for result in results
        ]


if __name__ == "__main__":
    server.main(sys.argv[1], Lane())
