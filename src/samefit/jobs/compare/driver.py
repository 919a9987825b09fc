"""`samefit compare`: open two sides, pair their cells, and sample until each has its verdicts."""

import time
from collections.abc import Callable, Iterator
from itertools import product
from typing import cast

from packaging.utils import canonicalize_name

from samefit.cell import (
    DEFAULT_FIRST_FIT_THRESHOLD,
    DEFAULT_MEMORY_THRESHOLD,
    DEFAULT_OUT,
    DEFAULT_THRESHOLD,
    DEFAULT_TIMEOUT_SECONDS,
    Progress,
    Step,
    no_progress,
)
from samefit.engine.machine import describe_machine, spare_cores
from samefit.engine.needs import affected_by
from samefit.engine.runner import Runner
from samefit.engine.selection import Implementations, Names, Rows, Studies, cell_options
from samefit.engine.session import Session
from samefit.engine.sides import OpenSide, Side, SideName, open_sides, parse_side
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError, UsageError
from samefit.jobs.compare.cells import choose_live, choose_stored
from samefit.jobs.compare.costs import FIRST_FIT_FLOOR_SECONDS, MEMORY_FLOOR_BYTES, Allowance
from samefit.jobs.compare.follow_up import next_command
from samefit.jobs.compare.pairing import PairedCell, Rules, StoredSide
from samefit.jobs.compare.speed import (
    SURE_ROUNDS_BY_DEFAULT,
    Rule,
    budget_of,
    run_rounds,
    threshold_of,
)
from samefit.quantities import Number
from samefit.records import store
from samefit.records.comparison import Comparison, VersionChange
from samefit.records.record import command_line
from samefit.records.store import Location


def compare(
    base: SideName,
    new: SideName,
    studies: Studies = None,
    *,
    threshold: Number = DEFAULT_THRESHOLD,
    first_fit_threshold: Number = DEFAULT_FIRST_FIT_THRESHOLD,
    memory_threshold: Number = DEFAULT_MEMORY_THRESHOLD,
    budget: Number | None = None,
    answers_only: bool = False,
    impl: Implementations = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    rows: Rows = None,
    seed: Number | None = None,
    precision: str | None = None,
    deterministic: bool = False,
    optimizer: str | None = None,
    learning_rate: Number | None = None,
    batch_size: Number | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    prior_sd: Number | None = None,
    steps: Number | None = None,
    scale: Number | None = None,
    out: Location | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = no_progress,
) -> Comparison:
    """Find out whether the new side gives the base's answers, in no more time or memory.

    Args:
        base: A side: "current", requirements such as "jax==0.10.1" or a file of them, an
            interpreter, a git revision, an implementation, a function or "file.py:fit", or a
            stored run.
        new: The side that is judged against it.
        studies: Names, study files, or workloads as "file.py:workload" or the function itself.
            The default is a few short cells for each framework that the sides concern. Against a
            stored run, this and the options below narrow its cells.
        threshold: The smallest change in speed that matters: "5%", 5 or 0.05.
        first_fit_threshold: Likewise for the first fit, which compiles. 1 s is always allowed.
        memory_threshold: Likewise for peak memory. 50 MiB is always allowed.
        budget: Seconds for the whole comparison. The default is 30 for each cell.
        answers_only: Whether to skip the timing.
        impl: Implementations by name, a function as "file.py:fit", or the function itself.
        method: "sgd" follows the recipe, "mle" goes to the optimum, and "bayes" samples.
        mode: "stock" is the usual loop, or a workload as written. "compiled" puts that under
            the framework's compiler. "tuned", the default for studies, is samefit's fastest loop.
        device: "cpu", "gpu", or one GPU such as "gpu:1". The default is all that are found.
        dtype: "float32" or "float64". The default is float32 for sgd, and otherwise float64.
        rows: The size of the data, or several sizes. The default is the study's.
        seed: Draws the data, the starting weights and the batch order.
        precision: "full", or "tf32" for float32 sgd on a GPU.
        deterministic: Whether repeated fits must be bit-identical.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: The default is the study's, or one that suits `optimizer`.
        batch_size: Rows in each step.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        prior_sd: The width of the priors of bayes.
        steps: How many of a workload's batches to take. The default is 20.
        scale: Multiplies the width and batch size of a network such as convnet.
        out: The folder in which the result is stored. With None, nothing is.
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one import, load or fit.
        progress: Called with a line of text before each step.

    Returns:
        Each cell's verdicts on its answer, speed, first fit and memory.

    Raises:
        UsageError: If a choice is not valid.
        InstallError: If a side's environment cannot be built.
    """
    options = cell_options(locals())
    smallest_change = threshold_of(threshold)
    allowances = (
        Allowance(
            threshold_of(first_fit_threshold, "first-fit threshold"), FIRST_FIT_FLOOR_SECONDS
        ),
        Allowance(threshold_of(memory_threshold, "memory threshold"), MEMORY_FLOOR_BYTES),
    )
    budget_of(budget, 1)  # Reject a bad budget before any work. The cells are counted later.
    parsed_sides = [parse_side(base), parse_side(new)]
    if any(side.is_reference for side in parsed_sides):
        raise UsageError(
            "the reference has no speed to compare; `samefit diff` takes it as a side."
        )
    timing_options = {"budget": budget, "answers_only": answers_only, "threads": threads}
    for name, given, default in (
        ("threshold", threshold, DEFAULT_THRESHOLD),
        ("first_fit_threshold", first_fit_threshold, DEFAULT_FIRST_FIT_THRESHOLD),
        ("memory_threshold", memory_threshold, DEFAULT_MEMORY_THRESHOLD),
    ):
        if threshold_of(given) != threshold_of(default):
            timing_options[name] = f"{threshold_of(given) * 100:g}%"
    command = command_line(
        ["compare", *(side.label for side in parsed_sides)], options | timing_options
    )

    stored = [StoredSide(side.stored) if side.stored else None for side in parsed_sides]
    this_hardware = describe_machine().hardware
    hardware = [side.run.environment.machine.hardware if side else this_hardware for side in stored]
    record = Comparison(
        parsed_sides[0].label,
        parsed_sides[1].label,
        smallest_change,
        command,
        hardware[1],
    )
    cores: set[int] = set()
    if runs := [side.run for side in stored if side]:
        choice = choose_stored(runs, options)
        threads = cast(int, runs[-1].options.get("threads")) if threads is None else threads
    else:
        choice = choose_live(parsed_sides, options)
        record.notes = choice.notes
        # A thread that lands on a busy core waits for its turn, which swamps any small change.
        cores = spare_cores()
        threads = len(cores) if cores and threads is None else threads
    if hardware[0] != hardware[1]:
        unlike = " and ".join(hardware)
        record.notes.append(f"Only answers are compared, as the machines are unlike: {unlike}")

    with Session(threads=threads, timeout=timeout) as session:
        store.reserve(record, out)
        cores = cores if session.threads <= len(cores) else set()
        if cores:
            record.notes.append(
                f"Other programs kept some cores busy, so both sides had {len(cores)}."
            )
        sides = _open(parsed_sides, stored, choice.tasks, session, progress)
        tasks = [task for task in choice.tasks if _applies(session, sides, task, record.notes)]
        record.versions = list(dict.fromkeys(_version_changes(parsed_sides, sides, tasks)))
        if choice.covers and any(side.requirements for side in parsed_sides):
            changed = {change.package for change in record.versions}
            affected = affected_by(changed, {task.cell.impl: task.implementation for task in tasks})
            tasks = [task for task in tasks if task.cell.impl in affected]
        is_timed = hardware[0] == hardware[1] and not answers_only
        rules = Rules(Rule(smallest_change, len(tasks)), *allowances) if is_timed else None
        pairs = [PairedCell(session, task, sides, rules, cores) for task in tasks]

        def save() -> None:
            _gather(record, pairs)
            record.covered = choice.coverage_of([cell.cell for cell in record.cells])
            record.next_command = next_command(record, parsed_sides, timing_options)
            if record.cells or record.complete:
                store.save(record)

        _sample(pairs, session, budget, progress, save)
        record.complete = True
        save()
    return record


def _sample(
    pairs: list[PairedCell],
    session: Session,
    budget: Number | None,
    progress: Progress,
    save: Callable[[], None],
) -> None:
    """Take rounds of samples within the budget, saving what is known before each turn."""
    began = time.monotonic()

    def report(index: int, number: int, undecided: int, seconds_left: float | None) -> None:
        save()
        spent = time.monotonic() - began
        done = spent / (spent + seconds_left) if seconds_left else 0
        doing = "checking" if number == 1 else "looking again at"
        decided = f"{len(pairs) - undecided} of {len(pairs)} decided"
        progress(Step(f"{decided}; {doing} {pairs[index].cell}", done, seconds_left))

    def renew_processes() -> None:
        for device in {pair.cell.device for pair in pairs}:
            session.clear(device)

    run_rounds(
        [pair.take_round for pair in pairs],
        budget_of(budget, len(pairs)),
        renew_processes,
        time.monotonic,
        report,
        SURE_ROUNDS_BY_DEFAULT if budget is None else 1,
    )


def _gather(record: Comparison, pairs: list[PairedCell]) -> None:
    """Put the cells' latest results and notes in the record."""
    results = [pair.result for pair in pairs if pair.result]
    record.cells = [result for result in results if result.status != "skipped"]
    skips = (f"Skipped {result.reason}" for result in results if result.status == "skipped")
    notes = (note for pair in pairs for note in pair.notes)
    record.notes = list(dict.fromkeys([*record.notes, *skips, *notes]))


def _open(
    named: list[Side],
    stored: list[StoredSide | None],
    tasks: list[Task],
    session: Session,
    progress: Progress,
) -> list[OpenSide | StoredSide]:
    """Open the live sides, passing on a stored side's package versions. Return both in order."""
    stored_versions: dict[str, str] = {}
    for side, task in product(filter(None, stored), tasks):
        stored_versions |= side.versions(task)
    live = open_sides(
        [side for side in named if not side.stored], tasks, session, progress, stored_versions
    )
    return [side or live.pop(0) for side in stored]


def _applies(
    session: Session, sides: list[OpenSide | StoredSide], task: Task, notes: list[str]
) -> bool:
    """Return whether both sides can fit a task, noting the reason if they cannot."""
    for side in sides:
        try:
            if isinstance(side, OpenSide):
                Runner(session, side.task_for(task)).launch()
                side.require_packages(task)
        except NotApplicableError as reason:
            notes.append(f"Skipped: {reason}")
            return False
        except CellError:
            pass  # The cell's own result reports it.
    return True


def _version_changes(
    named: list[Side], sides: list[OpenSide | StoredSide], tasks: list[Task]
) -> Iterator[VersionChange]:
    """Yield the packages whose versions differ between the sides.

    Only packages that both sides have count, since a built environment lacks all that it does not
    need.
    """
    asked = {canonicalize_name(each.name) for side in named for each in side.requirements}
    for task in tasks:
        try:
            pythons = [side.python(task) for side in sides if isinstance(side, OpenSide)]
            if len(pythons) == 2 and pythons[0] == pythons[1]:
                continue
            base, new = (side.versions(task) for side in sides)
        except CellError:
            continue  # An interpreter is missing, which the cell's result reports.
        for package in sorted(base.keys() & new.keys()):
            if base[package] != new[package]:
                dragged = bool(asked) and package not in asked
                yield VersionChange(package, base[package], new[package], dragged)
