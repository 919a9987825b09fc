"""One cell on one kind of machine, from run to run."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from samefit.cell import Cell
from samefit.history.records import StoredCell, StoredRun


class Point(NamedTuple):
    """`number` counts all the runs of the history, from 1."""

    number: int
    run: StoredRun
    result: StoredCell


@dataclass(frozen=True)
class Series:
    """It has a point for each run in which the cell gave an answer, right or wrong."""

    hardware: str
    cell: Cell
    points: list[Point]


def split_into_series(runs: list[StoredRun]) -> list[Series]:
    points = defaultdict(list)
    for number, run in enumerate(runs, start=1):
        hardware = run.environment.machine.hardware
        for result in run.cells:
            if result.status in ("passed", "failed"):
                points[hardware, result.cell].append(Point(number, run, result))
    return [Series(hardware, cell, found) for (hardware, cell), found in points.items()]


def changes_between(before: Point, after: Point) -> list[str]:
    """What differs in this cell's surroundings, each as "name: old → new"."""
    old, new = _surroundings(before), _surroundings(after)
    return [
        f"{name}: {old.get(name) or 'none'} → {new.get(name) or 'none'}"
        for name in old | new
        # Only a cell that passed records its threads.
        if (old.get(name) or None) != (new.get(name) or None)
        and (name != "threads" or (old[name] and new[name]))
    ]


def is_unchanged(before: Point, after: Point) -> bool:
    # Hosted CI runners have a new name every time.
    return all(change.startswith("host:") for change in changes_between(before, after))


def _surroundings(point: Point) -> dict[str, object]:
    environment = point.run.environment
    worker = point.run.worker_of(point.result)
    study = point.run.studies.get(point.result.study)
    return {
        **(worker.versions if worker else {}),
        "samefit": environment.samefit,
        "GPU driver": environment.machine.gpu_driver,
        "system": environment.machine.system,
        "host": environment.machine.name,
        "threads": point.result.threads,
        **(worker.switches if worker else {}),
        "data": study and (study.data_hash_at(point.result.rows) or "")[:12],
        "recipe": study and study.recipe,
    }
