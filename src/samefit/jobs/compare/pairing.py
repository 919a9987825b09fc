"""Compare one cell on two sides, a round at a time. Each round has a fresh pair of processes."""

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from samefit.cell import Cell, Status, kind_of
from samefit.engine.measure import CELL_FAILURES, result_of_failure
from samefit.engine.sampler import Sampler
from samefit.engine.session import Session
from samefit.engine.sides import OpenSide
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError
from samefit.jobs.compare.costs import WORST_FIRST, Allowance
from samefit.jobs.compare.speed import PairedSamples, Rule, Speed, centre_of, is_final, sample_block
from samefit.records import store
from samefit.records.answers import compare_answers
from samefit.records.comparison import ComparedCell, Costs, CostVerdict, SideResult
from samefit.records.history import Series, is_unchanged, split_into_series
from samefit.records.run import CellResult
from samefit.workload import COMPILE_CACHE_VARIABLE

_ROLES = "base", "new"
_USUAL_BLOCK_SECONDS = 10.0  # At most, unless loading took longer. A quiet machine needs far less.
_ROUNDS_TO_CONFIRM = 3  # Against a stored run, so that one hiccup raises no alarm.
_TURNS_ON_A_CORE = 4  # The fits just after a move find cold caches, and are trimmed.
_RECENT_JUMPS = 100
# Left to itself, glibc hands a model's activations back to the system in some processes and not in
# others. That alone set identical code 4% apart.
_STEADY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**28)}
_WORST_FIRST: tuple[Status, ...] = "failed", "error", "skipped", "passed"


class StoredSide:
    """A side that is a stored run: the one in a file, or the latest in a folder."""

    def __init__(self, location: Path) -> None:
        self.run = store.latest_run(location)
        self.results = {result.cell: result for result in self.run.cells}
        self._folder = location if location.is_dir() else location.parent

    def versions(self, task: Task) -> dict[str, str]:
        """Return the versions of the packages that fitted a cell."""
        worker = self.run.worker_of(task.cell)
        return {name: each for name, each in (worker.versions if worker else {}).items() if each}

    def jumps(self, cell: Cell) -> list[float]:
        """Return the log changes in time between earlier runs in which nothing else changed.

        They show how much this machine's times wander.
        """
        points = [
            point
            for series in self._history
            if series.cell == cell and series.hardware == self.run.environment.machine.hardware
            for point in series.points
            if point.result.status == "passed" and point.run.start_time <= self.run.start_time
        ]
        return [
            math.log(after.result.steady / before.result.steady)
            for before, after in pairwise(points)
            if is_unchanged(before, after)
        ][-_RECENT_JUMPS:]

    @cached_property
    def _history(self) -> list[Series]:
        return split_into_series(store.read_archive([self._folder]).runs)


class _SideFailedError(Exception):
    """One side has failed, so there is no more to sample."""


class _Process:
    """One live side's process, in one round of one cell.

    Whatever goes wrong becomes its `result` and is not raised, so that the other side is heard too.
    """

    sampler: Sampler

    def __init__(
        self, session: Session, side: OpenSide, task: Task, judge: Task, variables: dict[str, str]
    ) -> None:
        self._session, self._side, self._paired_task = session, side, task
        own = side.task_for(task)
        origin = replace(own.origin, variables=tuple(variables.items()))
        self._task = replace(own, judge=judge, origin=origin)
        self.result: CellResult | None = None

    @property
    def has_failed(self) -> bool:
        """Whether this side has a result, and it is not a pass."""
        return self.result is not None and self.result.status != "passed"

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Turn a failure in the body into this side's `result`."""
        try:
            yield
        except CELL_FAILURES as error:
            self.result = result_of_failure(self._session, self._task, error)

    def load(self) -> None:
        """Import, compile, and verify the first fit. This may overlap the other side's."""
        with self.catching():
            self._side.require_packages(self._paired_task)
            self.sampler = Sampler(self._session, self._task)

    def match_flags(self) -> None:
        """Drop the tuning flags if the other side has had to, or the ratio would show those."""
        was_dropped = self._task.cell in self._session.dropped_flags
        if was_dropped and not (self.has_failed or self.sampler.why_flags_dropped):
            self.close()
            self.load()

    @contextmanager
    def sampling_on(self, cores: Collection[int]) -> Iterator[None]:
        """Get ready for `sample`, keeping the worker to these cores if there are any."""
        with ExitStack() as stack:
            with self.catching():
                stack.enter_context(self.sampler.watching())
            if self.has_failed:
                raise _SideFailedError
            self.sampler.worker.pause()
            if cores:
                self.sampler.worker.keep_to(cores)
                stack.callback(self.sampler.worker.keep_to, os.sched_getaffinity(0))
            yield

    def sample(self, place: int) -> float:
        """Time one fit, and then stop its threads from spinning through the other side's."""
        with self.catching():
            seconds = self.sampler.sample(place)
            self.sampler.worker.pause()
            return seconds
        raise _SideFailedError

    def close(self) -> None:
        """Close the sampler, if loading got as far as making one."""
        if hasattr(self, "sampler"):
            with self.catching():
                self.sampler.close()


class Rules(NamedTuple):
    """What decides a cell's speed, first fit and memory."""

    speed: Rule
    first_fit: Allowance
    memory: Allowance


class PairedCell:
    """One cell of a comparison. `result` is its verdict as of the latest round.

    Args:
        sides: The base, and then the new side.
        rules: None if only answers are compared.
        cores: Interleaved samples keep to these, if there are any.
    """

    def __init__(
        self,
        session: Session,
        task: Task,
        sides: Sequence[OpenSide | StoredSide],
        rules: Rules | None,
        cores: Collection[int],
    ) -> None:
        self._session, self._task, self._rules, self._cores = session, task, rules, cores
        self.cell = task.cell
        self.result: ComparedCell | None = None
        self.notes: list[str] = []
        # These are by side: 0 is the base, and 1 the new one.
        self._live = {index: side for index, side in enumerate(sides) if isinstance(side, OpenSide)}
        self._stored = {i: side for i, side in enumerate(sides) if isinstance(side, StoredSide)}
        self._results: tuple[list[CellResult], ...] = [], []  # Of each process.
        for index, side in self._stored.items():
            self._results[index].append(side.results[self.cell])

    def take_round(self, number: int, seconds_left: float) -> bool:
        """Sample in the present processes, and return whether the verdict is now final."""
        judge = next((side.task_for(self._task) for side in self._live.values()), self._task)
        processes = {
            index: _Process(self._session, side, self._task, judge, self._variables())
            for index, side in self._live.items()
        }
        began = time.monotonic()
        self._load(list(processes.values()))
        if self._stored:
            for process in processes.values():
                if not process.has_failed:
                    with process.catching():
                        process.result = process.sampler.sample_steadily()
        elif self._rules:
            seconds = min(max(time.monotonic() - began, _USUAL_BLOCK_SECONDS), seconds_left)
            self._interleave(processes[0], processes[1], seconds, self._rules.speed)
        for index, process in processes.items():
            process.close()
            result = process.result or process.sampler.untimed_result
            self._results[index].append(result)
            self.notes += result.notes
            if self.cell.is_workload:  # Such as for an operation that the twin could not widen.
                skipped = (check for check in result.checks if check.status == "skipped")
                self.notes += [f"{self.cell} passed only in part: {c.detail}" for c in skipped]
        self.result, speed = self._conclude()
        if not (speed and processes):
            return True
        if "inconclusive" in (self.result.first_fit, self.result.memory):
            return False
        if self._stored:
            return speed.verdict not in ("slower", "faster") or number >= _ROUNDS_TO_CONFIRM
        # A base that compiled from cold could hide a slower first fit.
        caches = self.result.base.compile_cache, self.result.new.compile_cache
        return is_final(speed, number) and not (number == 1 and caches == ("cold", "warm"))

    def _variables(self) -> dict[str, str]:
        """Return the further environment variables of one side's next process."""
        if self._stored or not self.cell.is_workload:
            return {}
        variables = {name: os.environ.get(name, value) for name, value in _STEADY_MALLOC.items()}
        if self._doubts_first_fit and self._was_cold:
            variables[COMPILE_CACHE_VARIABLE] = str(self._session.temporary_folder())
        return variables

    def _load(self, processes: list[_Process]) -> None:
        """Load the live sides, mostly at the same time, and make their tuning flags match."""
        # Two thread pools that share the cores can make a first fit ten times as long.
        loaders = ThreadPoolExecutor(1 if self._doubts_first_fit else None)
        try:
            loading = [loaders.submit(process.load) for process in processes]
            # The oracle works while the frameworks start. Each side reports its trouble itself.
            with contextlib.suppress(CellError, NotApplicableError, MemoryError):
                for side in self._live.values():
                    self._session.oracle(side.task_for(self._task))
            for load in loading:
                load.result()
        finally:
            loaders.shutdown(wait=False)  # After an interrupt, the session ends their workers.
        for process in processes:
            process.match_flags()

    def _interleave(self, base: _Process, new: _Process, seconds: float, rule: Rule) -> None:
        """Time the two sides in turn for up to about `seconds`, and set each one's result."""
        # Left alone, each side settles on a core of its own, and cores differ in speed.
        turns = count()

        def take_pair() -> tuple[float, float]:
            place = next(turns) // _TURNS_ON_A_CORE
            if place // 2 % 2 == 0:  # Going first costs a little, so they swap on every core.
                return (new.sample(place), base.sample(place))[::-1]
            return base.sample(place), new.sample(place)

        def would_pass(block: PairedSamples) -> bool:
            return rule.would_pass_early([*self._blocks, block], kind_of(self.cell.device))

        if base.has_failed or new.has_failed:
            return
        with contextlib.suppress(_SideFailedError):
            with base.sampling_on(self._cores), new.sampling_on(self._cores):
                sample_block(take_pair, time.monotonic, seconds, would_pass)
            for process in (base, new):
                with process.catching():
                    process.result = process.sampler.finish()

    def _conclude(self) -> tuple[ComparedCell, Speed | None]:
        """Return the cell's verdicts from all the rounds so far, and any `Speed` among them."""
        base, new = self._deciding_results
        status = min(base.status, new.status, key=_WORST_FIRST.index)
        if (base.status, new.status) == ("passed", "skipped"):  # Such as by losing the GPU.
            status = "error"
        found: dict[str, Any] = {"status": status, "speed": "inconclusive" if self._rules else None}
        speed, steady = None, (None, None)
        if base.has_answer and new.has_answer and self._fitted_other_data():
            found |= {"status": "error", "reason": "the sides' data, hypotheses or recipes differ"}
        else:
            if self._rules and status == "passed":
                speed = self._judge_speed(self._rules.speed)
                steady = self._steady_seconds(speed.ratio)
                busiest = max(self._seconds, key=len)
                found |= {"processes": len(busiest), "samples": sum(map(len, busiest))}
                found |= {"speed": speed.verdict, "ratio": speed.ratio, "interval": speed.interval}
                found |= {"at_most": speed.at_most, **self._judge_costs(self._rules)}
            found |= {"reason": self._reason(found), **_about_answers(base, new)}
            if status == "passed" and found["answer"] == "changed" and not self._stored:
                found |= self._about_right_answers_that_differ()
        for index, role in enumerate(_ROLES):
            found[role] = SideResult.of(self._results[index], steady[index], self._costs[index])
        return ComparedCell(**vars(self.cell), **found), speed

    @property
    def _deciding_results(self) -> list[CellResult]:
        """Each side's first result, or its last if that did not pass."""
        return [each[0 if each[-1].status == "passed" else -1] for each in self._results]

    @property
    def _seconds(self) -> list[list[list[float]]]:
        """The samples of each side, by process."""
        return [[result.seconds["fit"] for result in results] for results in self._results]

    @property
    def _blocks(self) -> list[PairedSamples]:
        """The interleaved samples of each pair of live processes."""
        by_process = zip(*self._seconds, strict=True)
        return [PairedSamples.of(list(zip(*samples, strict=True))) for samples in by_process]

    @property
    def _doubts_first_fit(self) -> bool:
        """Whether the next round is to confirm a rise in the first fit."""
        return self.result is not None and self.result.first_fit == "inconclusive"

    @property
    def _was_cold(self) -> bool:
        """Whether a live workload has had to compile, so that only such first fits are compared.

        One that finds its code on disk would hide a compiler that has become slower.
        """
        states = (result.compile_cache for results in self._results for result in results)
        return self.cell.is_workload and not self._stored and "cold" in states

    @property
    def _costs(self) -> list[Costs]:
        return [Costs.of(results, skips_warm=self._was_cold) for results in self._results]

    @property
    def _disturbed(self) -> bool:
        return any(result.is_disturbed for results in self._results for result in results)

    def _steady_seconds(self, ratio: float) -> tuple[Any, Any]:
        """Return each side's steady time. Their ratio is the one that was judged.

        Medians of the two sides alone would not cancel the machine's drift, as pairs of fits do.
        """
        centre = math.sqrt(math.prod(map(centre_of, self._seconds)))
        return centre / math.sqrt(ratio), centre * math.sqrt(ratio)

    def _judge_costs(self, rules: Rules) -> dict[str, CostVerdict | None]:
        """Return the verdicts on the first fit and on memory, as fields of a `ComparedCell`."""
        if 1 in self._stored:  # A rise could not be confirmed.
            return {}
        base, new = self._costs
        memories = {
            rules.memory.judge(base.memory, new.memory),
            rules.memory.judge(base.device_memory, new.device_memory),
        }
        return {
            "first_fit": rules.first_fit.judge(base.first_fit, new.first_fit) or "inconclusive",
            "memory": next((verdict for verdict in WORST_FIRST if verdict in memories), None),
        }

    def _judge_speed(self, rule: Rule) -> Speed:
        if not self._stored:
            return rule.on_blocks(self._blocks, kind_of(self.cell.device))
        jumps = next(iter(self._stored.values())).jumps(self.cell)
        speed = rule.on_runs(self._seconds[0], self._seconds[1], jumps)
        return replace(speed, verdict="inconclusive") if self._disturbed else speed

    def _about_right_answers_that_differ(self) -> dict[str, str]:
        """Return the fields of a `ComparedCell` for two live sides that passed, but end apart."""
        tasks = (side.task_for(self._task) for side in self._live.values())
        if len({self._session.oracle(task) for task in tasks}) == 1:
            # One oracle has passed every step of both, so it is rounding that has grown.
            return {"answer": "same"}
        if self.cell.is_workload:  # Each has its own twin, and their losses were compared.
            return {"answer": "same"}
        return {
            "reason": "each side is right by its own documented formula, but those differ; "
            "`samefit diff` with the same sides and options says how"
        }

    def _fitted_other_data(self) -> bool:
        """Return whether a stored run fitted something else under the same name."""
        cell, task, fitted = self.cell, self._task, []
        for side in self._stored.values():
            if study := side.run.studies.get(cell.study):
                fitted.append((study.data_hash_at(cell.rows), study.hypothesis, study.recipe))
        if fitted and task.source:
            [live] = self._live.values()
            study = task.source.describe(cell.seed, cell.rows)
            data_hash = self._session.oracle(live.task_for(task)).workload.data_hash
            fitted.append((data_hash, study.hypothesis, study.recipe))
        return len(set(fitted)) > 1

    def _reason(self, found: dict[str, Any]) -> str | None:
        """Return why a side did not pass, or why a verdict in `found` is inconclusive."""
        reasons = dict(zip(_ROLES, (each.reason for each in self._deciding_results), strict=True))
        if reasons["base"] == reasons["new"] and reasons["base"]:
            return f"both sides: {reasons['base']}"
        if any(reasons.values()):
            return "\n".join(f"{role}: {reason}" for role, reason in reasons.items() if reason)
        if "inconclusive" in (found.get("first_fit"), found.get("memory")):
            return "the budget ran out before a rise could be confirmed; raise --budget"
        if found["speed"] != "inconclusive":
            return None
        if not self._stored:
            return "the budget ran out first; raise --budget or --threshold"
        if self._disturbed:
            return "a time was disturbed, and the sides were not interleaved"
        return "a stored run cannot be interleaved, so only a large change can show"


def _about_answers(base: CellResult, new: CellResult) -> dict[str, Any]:
    """Return the fields of a `ComparedCell` that say whether the answer changed."""
    failed = base.status == "failed", new.status == "failed"
    wrong = {(True, True): "both", (True, False): "base", (False, True): "new"}.get(failed)
    if not (base.has_answer and new.has_answer):
        return {"wrong": wrong}
    same, gap, bit_identical = compare_answers(base, new)
    answer = "same" if same else "changed"
    return {"answer": answer, "gap": gap, "bit_identical": bit_identical, "wrong": wrong}
