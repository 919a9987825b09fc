"""Find and read stored runs."""

import gc
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from samefit.errors import UsageError
from samefit.history.records import StoredRun
from samefit.results import FORMAT

Source = str | os.PathLike[str]

_MAX_FILE_BYTES = 64 * 2**20  # A run of every built-in cell is under 1 MiB.
UNREADABLE = OSError, ValueError, RecursionError, msgspec.ValidationError


class NewerFormatError(ValueError):
    pass


@dataclass
class Archive:
    """`runs` are oldest first. `left_out` names each file that could not be read, and says why."""

    runs: list[StoredRun] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Records hold no cycles, and searching them for some doubles the time to read a history."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_archive(sources: Iterable[Source], *, may_be_empty: bool = False) -> Archive:
    """Each source is a run's file, an output folder, or a folder of runs.

    Raises UsageError if a source is missing, a file asked for by name is of a newer format, or
    there is no run to show.
    """
    paths = [Path(source).expanduser() for source in sources]
    archive, seen = Archive(), set()
    for file in dict.fromkeys(file for path in paths for file in _files_in(path)):
        try:
            run = read_run(file)
        except NewerFormatError as error:
            if file in paths:
                raise UsageError(f"{file}: {error}") from None
            archive.left_out.append(f"{file}: {error}")
        except UNREADABLE as error:
            archive.left_out.append(f"{file}: damaged, or not a samefit run ({error})")
        else:
            # A copy of a run is not a second measurement.
            identity = run.started, *(tuple(cell.seconds.fit) for cell in run.cells)
            if identity not in seen:
                seen.add(identity)
                archive.runs.append(run)
    if not (archive.runs or may_be_empty):
        where = ", ".join(map(str, paths))
        raise UsageError(
            "\n".join([f"no readable run in {where}; `samefit run` stores one.", *archive.left_out])
        )
    archive.runs.sort(key=lambda run: run.started)
    return archive


def read_run(file: Path) -> StoredRun:
    document = read_document(file)
    if "command" in document:
        raise ValueError(f"it is another command's record; repeat it with: {document['command']}")
    return msgspec.convert(document | {"name": file.stem}, StoredRun)


def read_document(file: Path) -> dict[str, Any]:
    """A stored run or comparison, in a format that this release knows."""
    if file.stat().st_size > _MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {_MAX_FILE_BYTES // 2**20} MiB")
    document = json.loads(file.read_bytes(), parse_constant=lambda _: None)
    version = document.get("format") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format number")
    if version > FORMAT:
        raise NewerFormatError(
            f"it is in format {version}, and this samefit reads up to {FORMAT}; upgrade samefit"
        )
    return document


def _files_in(path: Path) -> list[Path]:
    if not path.exists():
        raise UsageError(
            f"{path} does not exist; `samefit run` stores runs in reports/ by default."
        )
    if not path.is_dir():
        return [path]
    return sorted((path / "runs" if (path / "runs").is_dir() else path).glob("*.json"))
