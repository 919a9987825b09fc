"""Log a sweep's fits as they finish, a line of JSON each, so that the sweep can be resumed."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from samefit.cell import Cell
from samefit.errors import UsageError
from samefit.jobs.sweep.trial import SeedResult


class Journal:
    """An append-only file of fits, locked so that only one sweep writes to it.

    An interruption loses no more than a half-written line, which is dropped on the next opening.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("a+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise UsageError(f"the same sweep is already running, into {path}.") from None
        with path.open("rb") as lines:
            self._file.truncate(sum(len(line) for line in lines if line.endswith(b"\n")))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, cell: dict[str, Any], results: list[dict[str, Any]]) -> None:
        """Write a line for each of a cell's results. If writing fails, none of them is kept."""
        lines = "".join(json.dumps(cell | result) + "\n" for result in results).encode()
        size = self._file.seek(0, os.SEEK_END)
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError:
            self._file.truncate(size)
            raise

    def results(self, cells: Iterable[Cell]) -> Iterator[tuple[Cell, SeedResult]]:
        """Yield the fits of these cells in one pass. A seed that was tried again comes twice."""
        names = [each.name for each in fields(Cell) if each.name != "seed"]
        by_key = {tuple(getattr(cell, name) for name in names): cell for cell in cells}
        with self._path.open("rb") as lines:
            for line in lines:
                try:
                    found = json.loads(line)
                    cell = by_key[tuple(found.pop(name) for name in names)]
                    result = SeedResult(**found)
                except (ValueError, TypeError, AttributeError, KeyError):
                    continue  # The fit on a damaged line is simply done again.
                yield cell, result

    def keep_as(self, path: Path) -> None:
        """Flush a finished sweep's journal and rename it, so that no later sweep resumes it."""
        os.fsync(self._file.fileno())
        self._path.replace(path)
