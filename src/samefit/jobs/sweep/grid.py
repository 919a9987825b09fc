"""Expand a sweep's options into cells, and identify the sweep so that it can be resumed."""

import hashlib
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

import samefit
from samefit.cell import Cell, is_python_object
from samefit.engine.launch import interpreter_for, versions_in
from samefit.engine.runner import Runner
from samefit.engine.selection import Selection, select, split_names
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError, UsageError
from samefit.oracles.dense.source import DenseSource
from samefit.problem import draw_problem
from samefit.records.record import status_after
from samefit.records.sweep import SweptCell
from samefit.study import Study

_MAX_CELLS = 500
_GRIDS = "learning_rate", "batch_size"
_TABLE_NOTE = "is a real table: a seed draws no new data, and its test rows are the table's own"


@dataclass(frozen=True)
class GridCell:
    """One cell of a sweep, on its first seed.

    Attributes:
        options: The keywords of `select` with which another process can rebuild the task.
    """

    task: Task
    study: Study
    options: dict[str, Any]

    @property
    def cell(self) -> Cell:
        """The task's cell."""
        return self.task.cell

    @property
    def values(self) -> int:
        """How many numbers one seed's problem holds."""
        epochs = self.study.recipe.epochs if self.cell.method == "sgd" else 0
        return self.cell.rows * (self.study.hypothesis.features + epochs)


@dataclass
class Grid:
    """A sweep's cells, for every combination of its options.

    Attributes:
        to_fit: The cells that can run.
        settled: The final results of those that cannot, which are skipped or in error.
    """

    to_fit: dict[Cell, GridCell] = field(default_factory=dict)
    settled: dict[Cell, SweptCell] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, options: dict[str, Any], session: Session, *, here: bool) -> Self:
        """Expand the options into a grid.

        `here` means that the sweep runs on this machine. Only then must its frameworks be
        installed.
        """
        grid = cls()
        for point in product(*(_values_of(options.get(name)) for name in _GRIDS)):
            selection = select(**options | dict(zip(_GRIDS, point, strict=True)))
            if any(source.is_as_written for source in selection.sources.values()):
                raise UsageError("a sweep is for studies whose true weights are known.")
            if "bayes" in selection.methods:
                raise UsageError(
                    "a sweep is for sgd and mle, not bayes or a study that has only that."
                )
            grid.notes += selection.notes
            for task in selection.tasks:
                grid._add(task, selection, session if here else None)
            # Reuse the studies and implementations: loading them is most of a selection's time.
            options = options | {"studies": selection.sources}
            if selection.implementations_named:
                options["impl"] = selection.implementations
        grid.notes = list(dict.fromkeys(grid.notes))
        return grid

    def identity(self) -> str:
        """Return a hash of the cells, their data, packages and environment variables."""
        facts = {samefit.__version__}
        data_hashes: dict[tuple[str, int], str] = {}
        for cell, grid_cell in self.to_fit.items():
            study, sample = grid_cell.study, (cell.study, min(cell.rows, 1000))
            if sample not in data_hashes:
                problem, _ = draw_problem(study, "mle", seed=cell.seed, rows=sample[1])
                data_hashes[sample] = problem.data_hash
            variables = sorted(grid_cell.task.implementation.switches(cell.setup).items())
            model = study.hypothesis, study.recipe, study.truth
            facts.add(repr((cell, model, data_hashes[sample], variables)))
        for python in {interpreter_for(cell.impl) for cell in self.to_fit}:
            facts.add(repr(sorted(versions_in(python).items())))
        return hashlib.sha256(repr(sorted(facts)).encode()).hexdigest()[:16]

    def _add(self, task: Task, selection: Selection, session: Session | None) -> None:
        """Add a task to `to_fit`, or to `settled` if it cannot run.

        With a `session`, this also checks that the task can be launched on this machine.
        """
        cell, source = task.cell, task.source
        if not isinstance(source, DenseSource):
            raise UsageError(
                f"a sweep measures estimates against the truth, which {cell.study} lacks."
            )
        if is_python_object(cell.impl):
            raise UsageError("a sweep's processes import the function, so name it as file.py:fit.")
        if source.study.is_table:
            self.notes.append(f"{cell.study} {_TABLE_NOTE}")
        try:
            if session:
                Runner(session, task).launch()
            elif reason := task.why_not_applicable():
                raise NotApplicableError(reason)
        except (CellError, NotApplicableError) as error:
            self.settled[cell] = SweptCell(
                **vars(cell), status=status_after(error), reason=str(error)
            )
            return
        options = {
            "studies": [cell.study],
            "impl": [cell.impl],
            "method": [cell.method],
            "device": [cell.device] if selection.devices else None,
            "rows": cell.rows,
            **{
                name: value
                for name, value in selection.study_changes.items()
                if name in source.options
            },
        }
        self.to_fit.setdefault(cell, GridCell(task, source.study, options))
        if len(self.to_fit) > _MAX_CELLS:
            raise UsageError(f"a sweep has at most {_MAX_CELLS} cells; use smaller grids.")


def _values_of(given: Any) -> list[Any]:
    """Return the values on one axis of the grid."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [None] if given is None else split_names(map(str, listed)) or [""]
