"""Choose the cells of a comparison, and say in a line what they cover."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from samefit.cell import DEFAULT_STUDIES, Cell
from samefit.contract import DefaultCell, Implementation
from samefit.engine import functions, registry, settings
from samefit.engine.selection import narrow, select, tasks_of_run
from samefit.engine.sides import Side, implementations_for
from samefit.engine.task import Task
from samefit.errors import UsageError
from samefit.records.run import Run

# Any other option is about the dense studies, and so asks for those.
_SUIT_DEFAULT_CELLS = {"impl", "device", "seed", "steps", "scale"}
_ONLY_FOR_NETWORKS = "steps", "scale"


@dataclass
class Choice:
    """The tasks to compare.

    Attributes:
        covers: For each default cell, what users call that it calls too.
    """

    tasks: list[Task]
    notes: list[str] = field(default_factory=list)
    covers: dict[Cell, str] = field(default_factory=dict)

    def coverage_of(self, cells: Sequence[Cell]) -> str:
        """Say what some of its cells cover, such as "jax and torch: attention, Adam"."""
        if not self.covers:
            return ""
        words = (word for cell in cells for word in self.covers[cell].split(", "))
        return f"{', '.join(_distinct(cell.impl for cell in cells))}: {', '.join(_distinct(words))}"


def choose_live(sides: list[Side], options: dict[str, Any]) -> Choice:
    """Choose the cells of two live sides, where the user has left that open."""
    if workloads := [side.impl for side in sides if functions.is_workload(side.impl)]:
        if options.get("studies") or any(side.impl not in (None, *workloads) for side in sides):
            raise UsageError(
                "a workload as a side is its own study. Compare it with another workload, or name "
                "it after two other sides, as in `compare main current train.py:workload`."
            )
        options = options | {"studies": workloads[:1]}
    studies, defaults = options.get("studies"), dict[str, Any]()
    if not (studies and all(map(functions.is_function, studies))):
        defaults["impl"] = implementations_for(sides, options.get("impl"))
        code = [*(side.impl for side in sides), *options.get("impl", ())]
        if not any(side.impl for side in sides) and not any(map(functions.is_function, code)):
            if options.keys() <= _SUIT_DEFAULT_CELLS:
                return _default_cells(defaults | options)
        elif any(side.impl and functions.is_function(side.impl) for side in sides):
            defaults |= {"studies": DEFAULT_STUDIES[0], "method": "sgd"}
            if not settings.gpu_is_required():
                defaults["device"] = "cpu"
    selection = select(**defaults | options)
    return Choice(selection.tasks, selection.notes)


def choose_stored(runs: list[Run], options: dict[str, Any]) -> Choice:
    """Choose each cell that every stored side has, and that the options allow."""
    cells_by_run = [[each.cell for each in run.cells if each.status != "skipped"] for run in runs]
    cells = narrow(
        [cell for cell in cells_by_run[-1] if cell in cells_by_run[0]], runs[-1], options
    )
    if not cells:
        contents = "; ".join(
            f"{run.name} has {_describe(each)}"
            for run, each in zip(runs, cells_by_run, strict=True)
        )
        raise UsageError(f"the sides and the options have no cell in common: {contents}.")
    if len(runs) == 2:  # Nothing is fitted, so nothing need be installed.
        return Choice([Task(cell, Implementation("", ())) for cell in cells])
    functions_given = [*options.get("impl", ()), *filter(callable, options.get("studies", ()))]
    return Choice(tasks_of_run(runs[0], cells, impl=functions_given, from_here=True))


def _default_cells(options: dict[str, Any]) -> Choice:
    """Return each implementation's own default cells, or for one with none, the default studies."""
    choice, chosen = Choice([]), select(impl=options["impl"])
    usual = [DefaultCell(study, study) for study in DEFAULT_STUDIES]
    for name, implementation in chosen.implementations.items():
        for default in implementation.default_cells or usual:
            accepted = registry.load_source(default.study).options
            given = {
                key: value
                for key, value in options.items()
                if key in accepted or key not in _ONLY_FOR_NETWORKS
            }
            selection = select(default.study, **{**default.options, **given, "impl": name})
            choice.notes += selection.notes
            for task in selection.tasks:
                choice.tasks.append(replace(task, impl_was_named=chosen.implementations_named))
                choice.covers[task.cell] = default.covers
    return choice


def _describe(cells: list[Cell]) -> str:
    """List the studies, implementations and so on that these cells have, for an error message."""
    keys = "study", "impl", "method", "mode", "device", "dtype", "rows", "seed"
    values = {key: _distinct(str(getattr(cell, key)) for cell in cells) for key in keys}
    return ", ".join(f"{key} {'/'.join(values[key])}" for key in keys) if cells else "none that ran"


def _distinct(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(words))
