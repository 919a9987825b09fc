"""`samefit sweep`: fit the seeds that are not yet in the sweep's journal, and summarise them all.

The seeds go in chunks to lanes, which are processes that each fit and check on one core.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from samefit.cell import (
    DEFAULT_OUT,
    DEFAULT_STUDIES,
    DEFAULT_TIMEOUT_SECONDS,
    Cell,
    Progress,
    no_progress,
)
from samefit.engine.machine import describe_machine
from samefit.engine.selection import Names, Rows, cell_options, split_names
from samefit.engine.session import Session
from samefit.jobs.sweep.dispatch import Chunk, run_here, run_on_ray
from samefit.jobs.sweep.grid import Grid, GridCell
from samefit.jobs.sweep.journal import Journal
from samefit.jobs.sweep.lane import MAX_SEEDS_TOGETHER
from samefit.jobs.sweep.statistics import Tally, falls_of, pairs_of
from samefit.jobs.sweep.trial import SeedResult
from samefit.quantities import MAX_SEED, Number, whole_number
from samefit.records import store
from samefit.records.record import command_line
from samefit.records.store import Location
from samefit.records.sweep import Sweep
from samefit.worker.wire import Message

_MAX_SEEDS = 100_000
# A usual chunk has at most this many seeds, and fewer if their data would exceed this many numbers.
_MAX_CHUNK_SEEDS, _CHUNK_VALUES = 20, 5_000_000
_RAY_GPU_CHUNK_SEEDS = 4 * MAX_SEEDS_TOGETHER  # Each such chunk pays for starting its framework.
# A lane is assumed to need this much memory, plus this many float64 copies of one seed's problem.
_LANE_BYTES, _COPIES_OF_A_PROBLEM = 3 * 2**29, 8
_ERRORS_TO_GIVE_UP = 3  # A cell is abandoned after this many chunks with nothing but errors.
_SECONDS_BETWEEN_REPORTS = 1


def sweep(
    studies: Names = None,
    *,
    seeds: Number = 100,
    ray: str | None = None,
    impl: Names = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    rows: Rows = None,
    seed: Number | None = None,
    precision: str | None = None,
    optimizer: str | None = None,
    learning_rate: Number | Sequence[Number] | None = None,
    batch_size: Number | Sequence[Number] | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    out: Location | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = no_progress,
) -> Sweep:
    """Fit and verify each cell on many seeds, and measure its bias, RMSE and coverage.

    The same call resumes a sweep that was interrupted, unless `out` is None.

    Args:
        studies: Names, or paths of study files. The default is logistic.
        seeds: How many seeds to fit.
        ray: The address of a Ray cluster to spread them over.
        impl: Implementations by name, or a function as "file.py:fit".
        method: "sgd" follows the recipe, and "mle" goes to the optimum.
        mode: "stock" is a framework's usual loop, and "tuned", the default, a compiled one.
        device: "cpu", "gpu", or one GPU such as "gpu:1". The default is all that are found.
        dtype: "float32" or "float64". The default is float32 for sgd, and otherwise float64.
        rows: The size of the data, or several sizes. The default is the study's.
        seed: The first seed. The default is 1.
        precision: "full", or "tf32" for float32 sgd on a GPU.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: One rate, or several to try.
        batch_size: Rows in each step, or several sizes to try.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        out: The folder in which the result is stored. With None, nothing is.
        threads: How many processes fit at once, each on one core. The default is every core.
        timeout: Seconds for any one import, load or fit.
        progress: Called with a line of text before each step.

    Returns:
        Each cell's figures, and each pair of implementations' difference in accuracy.

    Raises:
        UsageError: If a choice is not valid.
    """
    options = {"studies": DEFAULT_STUDIES[0]} | cell_options(locals())
    seeds = whole_number("seeds", seeds, 1, _MAX_SEEDS)
    first_seed = whole_number("seed", options.get("seed", 1), 0, MAX_SEED - seeds + 1)
    command_options = options | {
        "studies": split_names(options["studies"]),
        "seeds": seeds,
        "ray": ray,
    }
    record = Sweep(command_line(["sweep"], command_options), seeds)
    with Session(threads=threads, timeout=timeout) as session:
        grid = Grid.of(options | {"seed": first_seed}, session, here=not ray)
        store.reserve(record, out)
        folder = record.path.parent if record.path else session.temporary_folder()
        journal = session.enter_context(Journal(folder / f"unfinished-{grid.identity()}.jsonl"))
        tallies = {
            cell: Tally(cell, grid_cell.study, seeds) for cell, grid_cell in grid.to_fit.items()
        }
        for cell, result in journal.results(tallies):
            tallies[cell].add(result)
        todo = {cell: tally.unfinished_seeds() for cell, tally in tallies.items()}
        total = seeds * len(tallies)
        done = record.resumed = total - sum(map(len, todo.values()))

        errors: Counter[Cell] = Counter()
        chunks = partial(
            _chunks, todo=todo, errors=errors, timeout=session.timeout, on_ray=bool(ray)
        )
        replies = _replies(list(grid.to_fit.values()), chunks, ray, session.threads)
        last_report_time = 0.0
        for chunk, reply in session.enter_context(contextlib.closing(replies)):
            cell, results = Cell(**chunk["cell"]), reply["results"]
            journal.append(chunk["cell"], results)
            for result in results:
                tallies[cell].add(SeedResult(**result))
            errors[cell] += all(result["status"] == "error" for result in results)
            done += len(results)
            if time.monotonic() - last_report_time > _SECONDS_BETWEEN_REPORTS:
                last_report_time = time.monotonic()
                progress(f"[{done:,}/{total:,}] {cell.name(with_rows=True)}")

        record.notes = grid.notes
        record.terms = {
            cell.study: list(grid_cell.study.terms) for cell, grid_cell in grid.to_fit.items()
        }
        record.cells = [*(tally.summary() for tally in tallies.values()), *grid.settled.values()]
        record.falls = list(falls_of(record.cells))
        record.pairs = list(pairs_of(list(tallies.values())))
        store.save(record)
        # Seeds that ended in error stay unfinished, for the same command to try again.
        has_errors = any(cell.counts.get("error") for cell in record.cells)
        if record.path and not (has_errors or record.store_error):
            journal.keep_as(record.path.with_suffix(".jsonl"))
    return record


def _chunks(
    cells: list[GridCell],
    todo: dict[Cell, list[int]],
    errors: Counter[Cell],
    timeout: int,
    on_ray: bool,
) -> Iterator[Chunk]:
    """Split each cell's unfinished seeds into chunks.

    The caller updates `errors` while this runs, so a cell that keeps failing gets no more chunks.
    """
    for grid_cell in cells:
        seeds = todo[grid_cell.cell]
        if on_ray and grid_cell.cell.setup.on_gpu:
            size = _RAY_GPU_CHUNK_SEEDS
        elif grid_cell.task.implementation.batches_seeds(grid_cell.cell):
            size = MAX_SEEDS_TOGETHER
        else:
            size = max(1, min(_MAX_CHUNK_SEEDS, _CHUNK_VALUES // grid_cell.values))
        shared = {
            "options": grid_cell.options,
            "cell": asdict(grid_cell.cell),
            "timeout": timeout,
            "folder": str(Path.cwd()),
        }
        for first in range(0, len(seeds), size):
            if errors[grid_cell.cell] < _ERRORS_TO_GIVE_UP:
                yield shared | {"seeds": seeds[first : first + size]}


def _replies(
    cells: list[GridCell],
    chunks: Callable[[list[GridCell]], Iterator[Chunk]],
    ray: str | None,
    cores: int,
) -> Generator[tuple[Chunk, Message], None, None]:
    """Fit the cells' chunks, on Ray or on this machine, and yield each with its reply.

    On this machine, CPU cells get as many lanes as the cores and memory allow. GPU cells then run
    in a single lane, so that they need not share the GPU's memory.
    """
    if ray:
        yield from run_on_ray(chunks(cells), ray)
        return
    on_cpu = [each for each in cells if not each.cell.setup.on_gpu]
    most_values = max((each.values for each in on_cpu), default=0)
    lane_bytes = _LANE_BYTES + 8 * _COPIES_OF_A_PROBLEM * most_values
    lanes = max(1, min(cores, describe_machine().memory_bytes // lane_bytes))
    yield from run_here(chunks(on_cpu), lanes)
    yield from run_here(chunks([each for each in cells if each.cell.setup.on_gpu]), 1)
