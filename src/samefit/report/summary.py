"""What both the page and the Markdown summary say about a run."""

from dataclasses import dataclass
from functools import cached_property

from samefit.cell import Cell, is_ladder
from samefit.command_line import command_line
from samefit.history.archive import Archive
from samefit.history.records import StoredCell, StoredRun
from samefit.history.series import Series, split_into_series
from samefit.history.steps import Step, find_steps
from samefit.ladder import Crossover, crossovers
from samefit.results import CONCLUSIONS, tally


@dataclass
class Summary:
    """An archive's latest run, with the rest as its history."""

    archive: Archive

    @property
    def run(self) -> StoredRun:
        return self.archive.runs[-1]

    @property
    def conclusion(self) -> str:
        return CONCLUSIONS[self.run.exit_status]

    @property
    def tally(self) -> str:
        counts = tally(cell.status for cell in self.run.cells)
        return counts if self.run.complete else f"{counts}, before the run was interrupted"

    @cached_property
    def studies(self) -> list[str]:
        return list(dict.fromkeys(cell.study for cell in self.run.cells))

    @cached_property
    def implementations(self) -> list[str]:
        return list(dict.fromkeys(cell.impl for cell in self.run.cells))

    def cells(self, study: str, *, impl: str | None = None) -> list[StoredCell]:
        return [
            cell for cell in self.run.cells if cell.study == study and impl in (None, cell.impl)
        ]

    def top_rung(self, study: str) -> list[StoredCell]:
        """The cells on the rows that the run describes: of a ladder, the most that were fitted."""
        described = self.run.studies.get(study)
        return [cell for cell in self.cells(study) if described and cell.rows == described.rows]

    def is_fastest(self, cell: StoredCell) -> bool:
        """Whether its median beats every sample of the other fits of its method to its rows."""
        rivals = [
            rival
            for rival in self.cells(cell.study)
            if rival is not cell and (rival.method, rival.rows) == (cell.method, cell.rows)
        ]
        samples = [seconds for rival in rivals for seconds in rival.seconds.fit]
        undisturbed = not any(rival.is_disturbed for rival in rivals)
        return bool(samples) and undisturbed and cell.steady < min(samples)

    def variant(self, cell: StoredCell) -> str:
        """The method, whichever of mode, dtype and device this run has several of, and choices."""
        return " ".join(filter(None, [cell.method, describe_variant(cell.cell, self._varied)]))

    def label(self, cell: StoredCell) -> str:
        return f"{cell.impl} {self.variant(cell)}"

    def rung(self, cell: StoredCell) -> str:
        """Its rows, to follow a label, if the run has several."""
        return f", {cell.rows:,} rows" if self.is_ladder else ""

    @cached_property
    def is_ladder(self) -> bool:
        return is_ladder(self.run.cells)

    @cached_property
    def crossovers(self) -> list[Crossover]:
        timed = (cell for cell in self.run.cells if cell.status == "passed")
        return list(crossovers({cell.cell: cell.steady for cell in timed}))

    @cached_property
    def _varied(self) -> list[str]:
        return varied_fields([result.cell for result in self.run.cells])

    @cached_property
    def series(self) -> list[Series]:
        return split_into_series(self.archive.runs)

    @cached_property
    def steps(self) -> list[Step]:
        return find_steps(self.series)

    @property
    def recent_steps(self) -> list[Step]:
        """Steps that this run brought or confirmed, as one in time can need a second run."""
        return [
            step
            for step in self.steps
            if step.series.points[-1].run is self.run
            and any(
                step.point is point
                for point in step.series.points[-1 if step.kind == "answer" else -2 :]
            )
        ]

    @property
    def command(self) -> str:
        """The command line that repeats the run."""
        options = dict(self.run.options)
        options["impl"] = options.get("impl") or list(self._implementations_that_ran)
        return command_line(["run"], options)

    @property
    def _implementations_that_ran(self) -> list[str]:
        return list(dict.fromkeys(c.impl for c in self.run.cells if c.status != "skipped"))


def varied_fields(cells: list[Cell]) -> list[str]:
    """Of mode, dtype and device, those that tell apart some implementation's fits of a method."""
    kinds = len({(cell.impl, cell.method) for cell in cells})
    return [
        name
        for name in ("mode", "dtype", "device")
        if len({(cell.impl, cell.method, getattr(cell, name)) for cell in cells}) > kinds
    ]


def describe_variant(cell: Cell, varied: list[str]) -> str:
    return " ".join(
        filter(None, [*(getattr(cell, name) for name in varied), cell.choices, cell.recipe_changes])
    )
