"""Work out what there is to say about a run, for its text and its charts.

A *ladder* is a study fitted on several numbers of rows, and each of those sizes is a *rung*.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from samefit.cell import Cell, is_ladder
from samefit.records.history import Series, Step, find_steps, split_into_series
from samefit.records.record import command_line, tally
from samefit.records.run import CellResult, Run
from samefit.records.store import Archive


@dataclass(frozen=True)
class Crossover:
    """How a GPU compares with the CPU along a ladder, and where it overtakes.

    Attributes:
        cell: The GPU's cell on the top rung.
        description: The finding, in words.
        point: The (rows, seconds) at which the GPU overtakes, if that is within the ladder.
    """

    cell: Cell
    description: str
    point: tuple[float, float] | None = None


@dataclass
class Summary:
    """An archive's latest run, with the rest as its history."""

    archive: Archive

    @property
    def run(self) -> Run:
        """The latest run."""
        return self.archive.runs[-1]

    @property
    def tally(self) -> str:
        """The run's cells counted by status, such as "3 passed, 1 failed"."""
        counts = tally(cell.status for cell in self.run.cells)
        return counts if self.run.complete else f"{counts}, before the run was interrupted"

    @cached_property
    def studies(self) -> list[str]:
        """The names of the run's studies, in the order of its cells."""
        return list(dict.fromkeys(cell.study for cell in self.run.cells))

    @cached_property
    def implementations(self) -> list[str]:
        """The names of the run's implementations, in the order of its cells."""
        return list(dict.fromkeys(cell.impl for cell in self.run.cells))

    def cells(self, study: str, *, impl: str | None = None) -> list[CellResult]:
        """Return one study's cells, or only those of one implementation."""
        return [
            cell for cell in self.run.cells if cell.study == study and impl in (None, cell.impl)
        ]

    def top_rung(self, study: str) -> list[CellResult]:
        """Return a study's cells at the size that the run describes, the largest that it fitted."""
        described = self.run.studies.get(study)
        return [cell for cell in self.cells(study) if described and cell.rows == described.rows]

    def is_fastest(self, cell: CellResult) -> bool:
        """Return whether a cell is the clear winner among those of its study, method and rows.

        Its median must beat every sample of the others, and none of them may have been disturbed.
        """
        rivals = [
            rival
            for rival in self.cells(cell.study)
            if rival is not cell and (rival.method, rival.rows) == (cell.method, cell.rows)
        ]
        samples = [seconds for rival in rivals for seconds in rival.seconds["fit"]]
        undisturbed = not any(rival.is_disturbed for rival in rivals)
        return bool(samples) and undisturbed and cell.steady < min(samples)

    def variant(self, cell: CellResult) -> str:
        """Name a cell's kind of fit, such as "sgd gpu tf32".

        The name has the method, whichever of mode, dtype and device vary in this run, and any
        changes to the default arithmetic or recipe.
        """
        return " ".join(
            filter(None, [cell.method, describe_variant(cell.cell, self._varied_fields)])
        )

    def label(self, cell: CellResult) -> str:
        """Name a cell within its study, by implementation and variant."""
        if cell.is_workload:
            return " ".join(str(cell.cell).removeprefix(cell.study).split())
        return f"{cell.impl} {self.variant(cell)}"

    def rung(self, cell: CellResult) -> str:
        """Return a suffix for a label, such as ", 1,000 rows", or "" if the run is not a ladder."""
        return f", {cell.rows:,} rows" if self.is_ladder else ""

    @cached_property
    def is_ladder(self) -> bool:
        """Whether the run fitted some study on several numbers of rows."""
        return is_ladder(self.run.cells)

    @cached_property
    def crossovers(self) -> list[Crossover]:
        """How the GPU compares with the CPU, for each ladder that was timed on both."""
        timed = (cell for cell in self.run.cells if cell.status == "passed")
        return list(crossovers({cell.cell: cell.steady for cell in timed}))

    @cached_property
    def _varied_fields(self) -> list[str]:
        return varied_fields([result.cell for result in self.run.cells])

    @cached_property
    def series(self) -> list[Series]:
        """The history of each cell, on each kind of machine."""
        return split_into_series(self.archive.runs)

    @cached_property
    def steps(self) -> list[Step]:
        """Every lasting change of time or answer in the history, oldest first."""
        return find_steps(self.series)

    @property
    def recent_steps(self) -> list[Step]:
        """The steps that the latest run brought or confirmed.

        A step in time can need a second run to confirm it, so one that began a run earlier counts.
        """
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
    def command(self) -> str | None:
        """The command line that repeats the run."""
        options: dict[str, object] = dict(self.run.options)
        options["impl"] = options.get("impl") or self._implementations_that_ran
        return command_line(["run"], options)

    @property
    def _implementations_that_ran(self) -> list[str]:
        return list(dict.fromkeys(cell.impl for cell in self.run.cells if cell.status != "skipped"))


def varied_fields(cells: list[Cell]) -> list[str]:
    """Return which of mode, dtype and device vary within some implementation and method."""
    kinds = len({(cell.impl, cell.method) for cell in cells})
    return [
        name
        for name in ("mode", "dtype", "device")
        if len({(cell.impl, cell.method, getattr(cell, name)) for cell in cells}) > kinds
    ]


def describe_variant(cell: Cell, varied: list[str]) -> str:
    """Name a cell by its `varied` fields, and by any changes to its arithmetic or recipe."""
    return " ".join(
        filter(None, [*(getattr(cell, name) for name in varied), cell.choices, cell.recipe_changes])
    )


def crossovers(steady_seconds: Mapping[Cell, float]) -> Iterator[Crossover]:
    """Yield a `Crossover` for each fit that was timed on the CPU and a GPU at two sizes or more."""
    ladders = defaultdict(list)
    for cell, seconds in sorted(steady_seconds.items(), key=lambda item: item[0].rows):
        on_cpu = steady_seconds.get(replace(cell, device="cpu", precision="full"))
        if cell.setup.on_gpu and on_cpu:
            ladders[replace(cell, rows=0)].append((cell.rows, seconds, on_cpu / seconds))
    for cell, rungs in ladders.items():
        if len(rungs) > 1:
            yield _crossover(replace(cell, rows=rungs[-1][0]), rungs)


def _crossover(cell: Cell, rungs: list[tuple[int, float, float]]) -> Crossover:
    """Find where the GPU overtakes the CPU for good.

    Each rung is (rows, the GPU's seconds, the GPU's speed-up over the CPU), in order of rows.
    """
    at_top = f"{rungs[-1][2]:.3g}× the CPU's speed at {cell.rows:,} rows"
    cpu_wins = [index for index, (_, _, speedup) in enumerate(rungs) if speedup <= 1]
    if not cpu_wins:
        return Crossover(cell, f"the GPU is faster on every rung, with {at_top}")
    if cpu_wins[-1] == len(rungs) - 1:
        return Crossover(cell, f"the CPU is faster on the top rung; the GPU has {at_top}")
    below, above = rungs[cpu_wins[-1] : cpu_wins[-1] + 2]
    # Interpolate linearly between the two rungs, on the chart's log scales.
    share = math.log(below[2]) / math.log(below[2] / above[2])
    rows, seconds = (below[part] * (above[part] / below[part]) ** share for part in (0, 1))
    description = f"the GPU overtakes at about {float(f'{rows:.2g}'):,.0f} rows, and has {at_top}"
    return Crossover(cell, description, (rows, seconds))
