"""Work out what there is to say about a run, for its text and its charts."""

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
    """`cell` is the GPU's, on the top rung. `point` is (rows, seconds), if on the ladder."""

    cell: Cell
    description: str
    point: tuple[float, float] | None = None


@dataclass
class Summary:
    """An archive's latest run, with the rest as its history."""

    archive: Archive

    @property
    def run(self) -> Run:
        return self.archive.runs[-1]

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

    def cells(self, study: str, *, impl: str | None = None) -> list[CellResult]:
        return [
            cell for cell in self.run.cells if cell.study == study and impl in (None, cell.impl)
        ]

    def top_rung(self, study: str) -> list[CellResult]:
        """The cells on the rows that the run describes: of a ladder, the most that were fitted."""
        described = self.run.studies.get(study)
        return [cell for cell in self.cells(study) if described and cell.rows == described.rows]

    def is_fastest(self, cell: CellResult) -> bool:
        """Whether its median beats every sample of the other fits of its method to its rows."""
        rivals = [
            rival
            for rival in self.cells(cell.study)
            if rival is not cell and (rival.method, rival.rows) == (cell.method, cell.rows)
        ]
        samples = [seconds for rival in rivals for seconds in rival.seconds["fit"]]
        undisturbed = not any(rival.is_disturbed for rival in rivals)
        return bool(samples) and undisturbed and cell.steady < min(samples)

    def variant(self, cell: CellResult) -> str:
        """The method, whichever of mode, dtype and device this run has several of, and choices."""
        return " ".join(filter(None, [cell.method, describe_variant(cell.cell, self._varied)]))

    def label(self, cell: CellResult) -> str:
        return f"{cell.impl} {self.variant(cell)}"

    def rung(self, cell: CellResult) -> str:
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
        options: dict[str, object] = dict(self.run.options)
        options["impl"] = options.get("impl") or self._implementations_that_ran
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


def crossovers(steady_seconds: Mapping[Cell, float]) -> Iterator[Crossover]:
    """One for each fit that was timed on the CPU and on a GPU, on two rungs or more."""
    ladders = defaultdict(list)
    for cell, seconds in sorted(steady_seconds.items(), key=lambda item: item[0].rows):
        on_cpu = steady_seconds.get(replace(cell, device="cpu", precision="full"))
        if cell.setup.on_gpu and on_cpu:
            ladders[replace(cell, rows=0)].append((cell.rows, seconds, on_cpu / seconds))
    for cell, rungs in ladders.items():
        if len(rungs) > 1:
            yield _crossover(replace(cell, rows=rungs[-1][0]), rungs)


def _crossover(cell: Cell, rungs: list[tuple[int, float, float]]) -> Crossover:
    """A rung is its rows, the GPU's seconds, and how many times faster those are than the CPU's."""
    at_top = f"{rungs[-1][2]:.3g}× the CPU's speed at {cell.rows:,} rows"
    losses = [index for index, (_, _, speed) in enumerate(rungs) if speed <= 1]
    if not losses:
        return Crossover(cell, f"the GPU is faster on every rung, with {at_top}")
    if losses[-1] == len(rungs) - 1:
        return Crossover(cell, f"the CPU is faster on the top rung; the GPU has {at_top}")
    below, above = rungs[losses[-1] : losses[-1] + 2]
    # Straight lines between the rungs, on the chart's log scales.
    share = math.log(below[2]) / math.log(below[2] / above[2])
    rows, seconds = (below[part] * (above[part] / below[part]) ** share for part in (0, 1))
    description = f"the GPU overtakes at about {float(f'{rows:.2g}'):,.0f} rows, and has {at_top}"
    return Crossover(cell, description, (rows, seconds))
