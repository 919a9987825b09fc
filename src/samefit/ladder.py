"""Where a GPU overtakes the CPU, on a ladder of rows."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from samefit.cell import Cell


@dataclass(frozen=True)
class Crossover:
    """`cell` is the GPU's, on the top rung. `point` is (rows, seconds), if on the ladder."""

    cell: Cell
    description: str
    point: tuple[float, float] | None = None


def crossovers(steady_seconds: Mapping[Cell, float]) -> Iterator[Crossover]:
    """One for each fit that was timed on the CPU and on a card, on two rungs or more."""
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
