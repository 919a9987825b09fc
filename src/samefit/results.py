"""What a run found, and its form as a JSON document (see docs/run-format.md)."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, get_args

from samefit.cell import Cell, Status
from samefit.checks.check import Verdict
from samefit.errors import ExitStatus
from samefit.evidence import Cost, Evidence
from samefit.hypothesis import Array

FORMAT = 1

CONCLUSIONS = {
    ExitStatus.OK: "Every answer is verified",
    ExitStatus.WRONG_ANSWER: "Wrong answers",
    ExitStatus.NO_VERDICT: "No verdict",
}


def exit_status_of(statuses: Collection[Status], *, complete: bool) -> ExitStatus:
    if "failed" in statuses:
        return ExitStatus.WRONG_ANSWER
    if "error" in statuses or "passed" not in statuses or not complete:
        return ExitStatus.NO_VERDICT
    return ExitStatus.OK


def tally(statuses: Iterable[Status]) -> str:
    counts = Counter(statuses)
    return ", ".join(
        f"{counts[status]} {status}" for status in get_args(Status) if status in counts
    )


@dataclass(frozen=True)
class Timing:
    """Seconds, kept apart by what they paid for, and what the fits used."""

    imports: float
    load: float
    first_fit: float
    fits: tuple[float, ...]
    threads: int
    compile_cache: str | None
    peak_memory_bytes: int | None

    @property
    def steady(self) -> float:
        return median(self.fits)


@dataclass(frozen=True)
class CellResult:
    """Only a cell that passed has a `timing` and `evidence`, a `path` and any `draws`. The last two
    are not stored.
    """

    cell: Cell
    status: Status
    reason: str | None = None
    verdict: Verdict = field(default_factory=lambda: Verdict(()))
    timing: Timing | None = None
    diagnostics: dict[str, Any] | None = None
    evidence: Evidence | None = None
    cost: Cost | None = None
    path: Array | None = field(default=None, compare=False, repr=False)
    draws: Array | None = field(default=None, compare=False, repr=False)

    @property
    def warnings(self) -> list[str]:
        return self.evidence.warnings if self.evidence else []

    def to_dict(self) -> dict[str, Any]:
        timing = self.timing
        return {
            **asdict(self.cell),
            "status": self.status,
            "reason": self.reason,
            **asdict(self.verdict),
            "seconds": {
                "import": timing and timing.imports,
                "load": timing and timing.load,
                "first_fit": timing and timing.first_fit,
                "fit": timing.fits if timing else [],
            },
            "threads": timing and timing.threads,
            "compile_cache": timing and timing.compile_cache,
            "peak_memory_bytes": timing and timing.peak_memory_bytes,
            "evidence": self.evidence and asdict(self.evidence),
            "warnings": self.warnings,
            "cost": self.cost and asdict(self.cost),
            "diagnostics": self.diagnostics,
        }


@dataclass
class Run:
    """`path` is where it is stored. It is `complete` once every cell has been tried."""

    started: str
    options: dict[str, Any]
    environment: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    studies: dict[str, dict[str, Any]] = field(default_factory=dict)
    cells: list[CellResult] = field(default_factory=list)
    complete: bool = False
    path: Path | None = None
    store_error: str | None = None

    @property
    def exit_status(self) -> ExitStatus:
        statuses = {result.status for result in self.cells}
        return exit_status_of(statuses, complete=self.complete and not self.store_error)

    @property
    def is_ladder(self) -> bool:
        return isinstance(self.options["rows"], list)

    def to_json(self) -> str:
        document = {
            "format": FORMAT,
            "started": self.started,
            "complete": self.complete,
            "options": self.options,
            "environment": self.environment,
            "notes": self.notes,
            "studies": self.studies,
            "cells": [result.to_dict() for result in self.cells],
        }
        return json.dumps(null_where_not_finite(document), allow_nan=False)


def null_where_not_finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: null_where_not_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [null_where_not_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
