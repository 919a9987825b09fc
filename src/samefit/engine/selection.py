"""Turn a user's options, or a stored run, into tasks. A bad choice is refused with the reason."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, cast

from samefit.cell import (
    AS_WRITTEN,
    DEFAULT_DTYPE,
    DEFAULT_STUDIES,
    DEVICES,
    DTYPES,
    EVERY_METHOD,
    EVERY_MODE,
    METHODS,
    PRECISIONS,
    Cell,
    is_python_object,
    kind_of,
)
from samefit.contract import Implementation
from samefit.engine import functions, registry, settings
from samefit.engine.functions import FunctionImplementation
from samefit.engine.gpus import why_no_gpu
from samefit.engine.launch import HERE
from samefit.engine.task import Task
from samefit.errors import UsageError, require_known
from samefit.oracles.protocol import Source
from samefit.quantities import MAX_ROWS, MAX_SEED, Number, whole_number
from samefit.recipe import STUDY_OPTIONS, checked_changes
from samefit.records.run import Run
from samefit.worker.functions import FUNCTION_VARIABLE, Function

Name = str | os.PathLike[str]
# A name, a comma list of them, or several of those.
Names = Name | Iterable[Name] | None
Implementations = Names | Function | Iterable[Name | Function]
Studies = Names | Callable[[], Any] | Iterable[Name | Callable[[], Any]]
Rows = Number | Iterable[Number] | None

# The keywords of `select`, which each job takes too.
CELL_OPTIONS = (
    "studies", "impl", "method", "mode", "device", "dtype", "rows", "seed", "precision",
    "deterministic", *STUDY_OPTIONS,
)  # fmt: skip
MAX_RUNGS = 20  # The most numbers of rows that one run may fit.


def cell_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of a job's arguments that choose cells, leaving out any that were not given."""
    given = {name: arguments.get(name) for name in CELL_OPTIONS}
    for name in ("studies", "impl"):
        if given[name] is not None and not isinstance(given[name], dict):
            given[name] = list(by_label(given[name]).values())
    return {
        name: value for name, value in given.items() if value is not None and value is not False
    }


def by_label(given: Implementations) -> dict[str, str | Function]:
    """Return the implementations and functions that a user named, by the labels of their cells."""
    is_one = callable(given) or isinstance(given, str | os.PathLike)
    chosen: dict[str, str | Function] = {}
    for item in cast(Iterable[Any], [given] if is_one else given):
        for each in [item] if callable(item) else split_names(item):
            label = functions.label_of(each)
            if chosen.setdefault(label, each) != each:
                raise UsageError(f"two different functions are called {label}; rename one.")
    return chosen


@dataclass(frozen=True)
class Selection:
    """A user's checked choices of what to fit.

    Attributes:
        sources, implementations: Each by its name.
        workloads: The code of those sources that are a user's workloads.
        implementations_named: Whether the user chose them, rather than taking the default.
        devices, dtypes, rows: Empty if the defaults apply.
        seed: None if each study's own applies.
        study_changes: The `STUDY_OPTIONS` that were given.
    """

    sources: dict[str, Source]
    implementations: dict[str, Implementation]
    workloads: dict[str, Implementation]
    implementations_named: bool
    methods: list[str]
    modes: list[str]
    devices: list[str]
    dtypes: list[str]
    seed: int | None
    rows: list[int]
    precision: str
    deterministic: bool
    study_changes: dict[str, Any]

    def options(self) -> dict[str, Any]:
        """Return the arguments of `select` that make this selection."""
        return {
            "studies": list(self.sources),
            "impl": list(self.implementations) if self.implementations_named else None,
            "method": None if _are_as_written(self.sources) else self.methods,
            "mode": self.modes,
            "device": self.devices or None,
            "dtype": self.dtypes or None,
            "seed": self.seed,
            "rows": self.rows if len(self.rows) > 1 else next(iter(self.rows), None),
            "precision": None if self.precision == "full" else self.precision,
            "deterministic": self.deterministic,
            **self.study_changes,
        }

    @cached_property
    def tasks(self) -> list[Task]:
        """A task for each cell. Those that share a workload come together, to share its oracle."""
        tasks = (task for name in self.sources for task in self._tasks_of(name))
        return list({task.cell: task for task in tasks}.values())

    @property
    def notes(self) -> list[str]:
        """Messages about what was left out or had no effect, such as a missing GPU."""
        cells = [task.cell for task in self.tasks]
        has_studies = len(self.workloads) < len(self.sources)
        notes = [self._why_no_gpu] if self._why_no_gpu and has_studies else []
        if self.precision not in {cell.precision for cell in cells}:
            notes.append("--precision tf32 changed nothing: it is for float32 sgd on a GPU")
        if self.deterministic and not any(cell.deterministic for cell in cells):
            notes.append("--deterministic changed nothing: these implementations lack it")
        for name in self.study_changes:
            method = "bayes" if name == "prior_sd" else "sgd"
            if method not in self.methods:
                notes.append(f"--{name.replace('_', '-')} changed nothing: it is for {method}")
        return notes

    @cached_property
    def _why_no_gpu(self) -> str | None:
        return None if self.devices else why_no_gpu()

    def _tasks_of(self, study: str) -> Iterator[Task]:
        source = self.sources[study]
        seed = source.seed if self.seed is None else self.seed
        were_named = self.implementations_named, bool(self.devices)
        if code := self.workloads.get(study):
            # A workload's code may not move to a GPU, so one has to be asked for.
            for mode, device in product(self.modes, self.devices or ["cpu"]):
                cell = Cell(study, study, "sgd", mode, device, AS_WRITTEN, 0, seed)
                cell = replace(cell, recipe_changes=source.changes_for("sgd"))
                yield Task(cell, code, source).on(study, code)
            return
        ladder, methods, dtypes = self.rows or [source.rows], self.methods, self.dtypes
        implementations = self.implementations
        if source.is_as_written:
            ladder, methods, dtypes = [0], ["sgd"], [AS_WRITTEN]
            implementations = {
                name: each
                for name, each in implementations.items()
                if each.networks or self.implementations_named
            }
        for rows, method, (impl, implementation) in product(
            ladder, methods, implementations.items()
        ):
            # A function does not say where it computes, so a GPU has to be asked for.
            only_cpu = self._why_no_gpu or isinstance(implementation, FunctionImplementation)
            found = [each for each in implementation.devices if each == "cpu" or not only_cpu]
            for mode, device, dtype in product(
                self.modes, self.devices or found, dtypes or [DEFAULT_DTYPE[method]]
            ):
                # TF32's ten bits cannot place an optimum to a hundredth of a standard error.
                suits_tf32 = (method, kind_of(device), dtype) == ("sgd", "gpu", "float32")
                cell = Cell(
                    *(study, impl, method, mode, device, dtype, rows, seed),
                    precision=self.precision if suits_tf32 else "full",
                    deterministic=self.deterministic,
                    recipe_changes=source.changes_for(method),
                )
                yield Task(cell, implementation, source, HERE, *were_named).on(impl, implementation)


def select(
    studies: Studies | dict[str, Any] = None,
    *,
    impl: Implementations | dict[str, Implementation] = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    seed: Number | None = None,
    rows: Rows = None,
    precision: str | None = None,
    deterministic: bool = False,
    **changes: Any,
) -> Selection:
    """Check the options of `samefit.run` that choose cells. Raises UsageError.

    Studies and implementations that have no entry point, such as a benchmark's, can be given as a
    dict by name.
    """
    implementations = impl if isinstance(impl, dict) else _implementations(impl)
    are_functions = [isinstance(each, FunctionImplementation) for each in implementations.values()]
    if not isinstance(studies, dict):
        usual = DEFAULT_STUDIES[:1] if any(are_functions) else DEFAULT_STUDIES
        studies = by_label(usual if studies is None else cast(Implementations, studies))
        if not studies:
            raise UsageError(
                f"no study was named. Choose from: {', '.join(registry.study_names())}."
            )
    workloads: dict[str, Implementation] = {
        name: functions.as_implementation(each, workload=True)
        for name, each in studies.items()
        if functions.is_function(each)
    }
    if len(workloads) == len(studies):
        _refuse_for_workloads(impl=impl)
    changes = checked_changes(changes)
    sources = {
        name: registry.workload_source()
        if name in workloads
        else registry.load_source(cast(Any, each))
        for name, each in studies.items()
    }
    sources = {name: source.with_changes(changes) for name, source in sources.items()}
    if _are_as_written(sources):
        _refuse_for_workloads(method=method, dtype=dtype, rows=rows)
    for name in changes:
        if not any(name in source.options for source in sources.values()):
            raise UsageError(
                f"--{name.replace('_', '-')} is not an option of {', '.join(sources)}."
            )
    offered = {name for source in sources.values() for name in source.methods}
    usual_methods = [name for name in METHODS if name in offered] or ["bayes"]
    if are_functions and all(are_functions):
        usual_methods = ["sgd"]
    if precision is not None:
        require_known("precision", precision, PRECISIONS)
    selection = Selection(
        sources,
        implementations,
        workloads,
        implementations_named=impl is not None,
        methods=_choose("method", method, EVERY_METHOD) or usual_methods,
        modes=_choose("mode", mode, EVERY_MODE)
        or ["stock" if _are_as_written(sources) else "tuned"],
        devices=checked_devices(device),
        dtypes=_choose("dtype", dtype, DTYPES),
        seed=None if seed is None else whole_number("seed", seed, 0, MAX_SEED),
        rows=[] if rows is None else _ladder(rows),
        precision=precision or "full",
        deterministic=bool(deterministic),
        study_changes=changes,
    )
    for name, source in sources.items():
        source.require_feasible(name, max(selection.rows, default=source.rows), selection.methods)
    return selection


def _are_as_written(sources: dict[str, Source]) -> bool:
    return all(source.is_as_written for source in sources.values())


def _refuse_for_workloads(**options: Any) -> None:
    """Raise UsageError if any of these options, which mean nothing to a workload, was given."""
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"--{name} does not apply to a workload, whose own code decides that.")


def tasks_of_run(
    run: Run, cells: Sequence[Cell], *, impl: Implementations = (), from_here: bool = False
) -> list[Task]:
    """Return the tasks that fit some cells of a stored run again, with that run's settings.

    A function's file is the one that the run used, if that still exists. With `from_here`, a file
    of that name in the working directory comes first, since that is today's code. `impl` supplies
    the functions that were Python objects.
    """
    given = by_label(impl)
    sources = {}
    for name, is_workload in dict.fromkeys((cell.study, cell.is_users_workload) for cell in cells):
        stored = run.studies.get(name)
        definition = stored.definition if stored else None
        source = (
            registry.workload_source() if is_workload else registry.load_source(name, definition)
        )
        source = source.with_changes(checked_changes(run.study_changes))
        sources[name] = source.as_stored(stored) if stored else source
    load = cache(find_implementation)
    modes = cast(list[str], run.options.get("mode") or ["tuned"])
    tasks = []
    for cell in cells:
        try:
            code = given.get(cell.impl) or _as_stored(run, cell, from_here)
            implementation = load(code, cell.is_users_workload or None)
            # Its cells are all `stock`, whatever the other side of a comparison should run.
            has_one_mode = len(implementation.modes) == 1
            asked = replace(cell.setup, mode=modes[-1]) if has_one_mode else None
            tasks.append(Task(cell, implementation, sources[cell.study], asked=asked))
        except UsageError as error:
            tasks.append(
                Task(cell, Implementation("", ()), sources[cell.study], why_unavailable=str(error))
            )
    return tasks


def narrow(cells: Iterable[Cell], run: Run, options: Mapping[str, Any]) -> list[Cell]:
    """Return those of a stored run's cells that match some `cell_options`.

    No name has to be installed, since nothing need be fitted.
    """
    changes = checked_changes({name: options.get(name) for name in STUDY_OPTIONS})
    parsers: dict[str, Callable[[Any], Collection[object]]] = {
        "studies": by_label,
        "impl": by_label,
        "method": lambda given: _choose("method", given, EVERY_METHOD),
        "mode": lambda given: _choose("mode", given, EVERY_MODE),
        "device": checked_devices,
        "dtype": lambda given: _choose("dtype", given, DTYPES),
        "rows": _ladder,
        "seed": lambda given: [whole_number("seed", given, 0, MAX_SEED)],
        "precision": lambda given: _choose("precision", given, PRECISIONS),
        "deterministic": lambda given: [True],
    }
    allowed = {
        "study" if name == "studies" else name: parse(options[name])
        for name, parse in parsers.items()
        if name in options
    }
    if not changes.items() <= run.study_changes.items():
        return []
    return [cell for cell in cells if all(getattr(cell, key) in allowed[key] for key in allowed)]


def find_implementation(given: str | Function, workload: bool | None = None) -> Implementation:
    """Return an installed implementation by name, or wrap a user's function."""
    if functions.is_function(given):
        return functions.as_implementation(given, workload=workload)
    return registry.load_implementation(str(given))


def split_names(given: Name | Iterable[Name]) -> list[str]:
    """Return the names in some comma lists. The path of a study file may itself have a comma."""
    lists = [given] if isinstance(given, str | os.PathLike) else given
    names = []
    for listed in map(str, lists):
        is_one_file = listed.endswith(".toml") and Path(listed).is_file()
        names += [listed] if is_one_file else listed.split(",")
    return [name.strip() for name in names if name.strip()]


def _as_stored(run: Run, cell: Cell, from_here: bool) -> str:
    """Return how to find a stored cell's implementation, from whatever folder this is."""
    if is_python_object(cell.impl):
        raise UsageError(f"{cell.impl} was a Python object, which a stored run does not hold.")
    worker = run.worker_of(cell)
    if not (worker and FUNCTION_VARIABLE in worker.switches):
        return cell.impl
    names = [worker.switches[FUNCTION_VARIABLE], cell.impl]
    found = (
        name for name in names[:: -1 if from_here else 1] if functions.locate(name)[0].exists()
    )
    return next(found, cell.impl)


def _implementations(given: Implementations) -> dict[str, Implementation]:
    """Load the implementations that a user named, or else the default ones, by their labels."""
    installed = registry.implementation_names()
    if given is None:
        every = {name: registry.load_implementation(name) for name in installed}
        return {name: each for name, each in every.items() if each.runs_by_default}
    if not (chosen := by_label(given)):
        raise UsageError(f"no implementation was named. Choose from: {', '.join(installed)}.")
    return {label: find_implementation(each) for label, each in chosen.items()}


def checked_devices(given: Names) -> list[str]:
    """Return the distinct devices that a user named. Raises UsageError for an unknown one.

    If none was named, the result is empty, unless SAMEFIT_REQUIRE_GPU is set: then both the CPU and
    the GPU count as named.
    """
    if given is None:
        return list(DEVICES) if settings.gpu_is_required() else []
    names = split_names(given)
    numbered = [name for name in names if re.fullmatch(r"gpu:(0|[1-9][0-9]{0,2})", name)]
    chosen = _choose("device", names, dict.fromkeys([*DEVICES, "gpu:1", *numbered]))
    # "gpu:0" becomes "gpu", as a GPU with two names would have two histories.
    return list(dict.fromkeys(name.removesuffix(":0") for name in chosen))


def _ladder(given: Number | Iterable[Number]) -> list[int]:
    """Parse one or more numbers of rows, and return the distinct ones in rising order."""
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    lists = list(map(str, several))
    for listed in lists:
        if re.fullmatch(r"\d{1,3}(,\d{3})+", listed.strip()) or re.search(r"\d,0\d", listed):
            raise UsageError(
                f"in rows {listed!r}, a comma could group digits or separate numbers. Write each "
                "number without commas, as in 100000 or 1e3,1e5, or give --rows once for each."
            )
    rungs = sorted({whole_number("rows", rung, 1, MAX_ROWS) for rung in split_names(lists) or [""]})
    if len(rungs) > MAX_RUNGS:
        raise UsageError(f"a ladder has at most {MAX_RUNGS} numbers of rows, not {len(rungs)}.")
    return rungs


def _choose(kind: str, given: Names, valid: Collection[str]) -> list[str]:
    """Return the distinct names in some comma lists, each checked against `valid`.

    The result is empty only if `given` is None.
    """
    if given is None:
        return []
    names = split_names(given)
    if not names:
        raise UsageError(f"no {kind} was named. Choose from: {', '.join(valid)}.")
    for name in names:
        require_known(kind, name, valid)
    return list(dict.fromkeys(names))
