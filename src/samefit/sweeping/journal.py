"""A sweep's fits, a line of JSON for each, appended as they finish."""

import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from samefit.cell import Cell
from samefit.errors import UsageError
from samefit.sweeping.trial import SeedResult


class Journal:
    """Whatever interrupts it, it loses no more than a line that was half written."""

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
        lines = "".join(json.dumps(cell | result) + "\n" for result in results).encode()
        size = self._file.seek(0, os.SEEK_END)
        try:
            while lines:
                lines = lines[self._file.write(lines) :]
        except OSError:
            self._file.truncate(size)
            raise

    def results(self, cell: Cell) -> Iterator[SeedResult]:
        """In the order of writing, so a seed that was tried again comes twice."""
        key = {name: value for name, value in asdict(cell).items() if name != "seed"}
        with self._path.open("rb") as lines:
            for line in lines:
                try:
                    fields = json.loads(line)
                    if key.items() <= fields.items():
                        yield SeedResult(
                            **{name: it for name, it in fields.items() if name not in key}
                        )
                except (ValueError, TypeError, AttributeError):
                    continue  # A damaged line is a fit to do again.

    def keep_as(self, path: Path) -> None:
        os.fsync(self._file.fileno())
        self._path.replace(path)
