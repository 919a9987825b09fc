"""Write records to an output folder, and find and read them again.

Each record is one JSON file, `OUT/KINDs/TIME-ID.json`, such as `reports/runs/20270102T...json`.
"""

import gc
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from samefit.errors import UsageError
from samefit.records.comparison import Comparison
from samefit.records.diff import Diff
from samefit.records.record import FORMAT, StoredRecord
from samefit.records.run import Run
from samefit.records.sweep import Sweep

Location = str | os.PathLike[str]

_KINDS: dict[str, type[StoredRecord]] = {each.kind: each for each in (Run, Comparison, Diff, Sweep)}
FOLDERS = {f"{kind}s": kind for kind in _KINDS}
# The first format-1 documents have no `kind`. Each of these keys is in one kind alone.
_UNTAGGED_KINDS = {"threshold": "comparison", "first_step": "diff", "seeds": "sweep"}
_MAX_FILE_BYTES = 64 * 2**20  # A run of every built-in cell is under 1 MiB.
_TIMED_NAME = re.compile(r"\d{8}T\d{6}Z")


def reserve(record: StoredRecord, out: Location | None) -> None:
    """Choose a record's file, unless `out` is None. Raises UsageError if it cannot be written.

    Jobs call this before any work, so that none is wasted.
    """
    if out is not None:
        folder = Path(out).expanduser() / f"{record.kind}s"
        action = f"store {folder.name} in {folder}"
        _require_writable(folder, action, "Choose another folder with --out.")
        record.path = folder / f"{record.start_time:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.json"


def save(record: StoredRecord) -> None:
    """Write a record to its file, if it has one.

    A failure, such as a full disk, is noted in `record.store_error` so that it stops no job.
    """
    if record.path:
        try:
            write_atomically(record.path, record.to_json())
            record.store_error = None
        except OSError as error:
            record.store_error = error.strerror or str(error)


def output_file(name: str | Path) -> Path:
    """Return the path of an output file that a user named, creating its folder if need be.

    Raises UsageError if it cannot be written, or if writing it might overwrite a stored run.
    """
    path = Path(name).expanduser()
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not an ordinary file.")
    if path.exists() and path.resolve().suffix == ".json":
        raise UsageError(f"will not overwrite {path}, which may be a stored run.")
    _require_writable(path.parent, f"write {path}", "Choose another file.")
    return path


def _require_writable(folder: Path, action: str, advice: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot {action}: {error.strerror}. {advice}") from error


def write_atomically(path: Path, text: str | bytes) -> None:
    """Write a file so that, whatever happens, it holds all of its old text or all of the new."""
    path = path.resolve()  # Replace a symbolic link's target, and not the link.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(text.encode(errors="replace") if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class UnreadableError(Exception):
    """A file is not a record that this samefit can read. The message says why."""


class NewerFormatError(UnreadableError):
    """A file was written by a later samefit, in a format that this one does not know."""


def read(file: Path) -> StoredRecord:
    """Read and validate a record of any kind. Raises UnreadableError."""
    import msgspec  # Imported late, as a minimal GPU host writes records without it.

    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {_MAX_FILE_BYTES // 2**20} MiB")
        document = json.loads(file.read_bytes(), parse_constant=lambda _: None)
        version = document.get("format") if isinstance(document, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no format number")
        if version > FORMAT:
            raise NewerFormatError(
                f"{file}: it is in format {version}, and this samefit reads up to {FORMAT}; "
                "upgrade samefit"
            )
        untagged = (kind for key, kind in _UNTAGGED_KINDS.items() if key in document)
        kind = str(document.get("kind") or next(untagged, "run"))
        if kind not in _KINDS or "started" not in document:
            raise ValueError(f"it is not a stored {' or '.join(_KINDS)}")
        record = msgspec.convert(document, _KINDS[kind])
        record.validate()
    except (OSError, ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UnreadableError(f"{file}: damaged, or not a samefit record ({error})") from None
    record.path = file
    return record


@dataclass
class Archive:
    """The records in some files and folders.

    Attributes:
        runs: Every run, oldest first.
        others: The latest record of each other kind.
        unreadable: Why each file that could not be read was left out.
    """

    runs: list[Run] = field(default_factory=list)
    others: dict[str, StoredRecord] = field(default_factory=dict)
    unreadable: dict[Path, str] = field(default_factory=dict)

    @property
    def left_out(self) -> list[str]:
        """A message for each file that was left out, which names it and says why."""
        return list(self.unreadable.values())

    @property
    def latest_first(self) -> list[StoredRecord]:
        """The latest record of each kind, the most recent first."""
        records = [*self.runs[-1:], *self.others.values()]
        return sorted(records, key=lambda record: record.start_time, reverse=True)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector. Records hold no cycles, and it doubles the time to read them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_collector_paused()
def read_archive(locations: Iterable[Location], *, only_runs: bool = True) -> Archive:
    """Read records from files, output folders, and folders of one kind of record.

    Raises UsageError if a location is missing, if a file that was asked for by name is of a newer
    format, or if there is nothing to read.
    """
    paths = [Path(location).expanduser() for location in locations]
    archive = Archive()
    runs: dict[object, Run] = {}

    def add(file: Path) -> bool:
        """Read one file into the archive, and return whether it was readable."""
        try:
            record = read(file)
        except UnreadableError as error:
            if isinstance(error, NewerFormatError) and file in paths:
                raise UsageError(str(error)) from None
            archive.unreadable[file] = str(error)
            return False
        if isinstance(record, Run):
            # A copy of a run is not a second measurement.
            times = (tuple(cell.seconds["fit"]) for cell in record.cells)
            runs.setdefault((record.start_time, *times), record)
        elif only_runs:
            archive.unreadable[file] = f"{file}: it is a {record.kind}, and not a run"
        elif record.start_time >= archive.others.get(record.kind, record).start_time:
            archive.others[record.kind] = record
        return True

    for path in dict.fromkeys(paths):
        for kind, files in _files_at(path):
            if kind == "run":
                for file in files:
                    add(file)
            elif not only_runs:
                # Names begin with the second at which each started, so older ones need not be read.
                for _, same_second in groupby(
                    reversed(files), lambda file: file.name.split("-")[0]
                ):
                    if sum(map(add, same_second)):
                        break
    archive.runs = sorted(runs.values(), key=lambda run: run.start_time)
    if not archive.latest_first:
        where = ", ".join(map(str, paths))
        raise UsageError(
            "\n".join([f"no readable run in {where}; `samefit run` stores one.", *archive.left_out])
        )
    return archive


def latest_run(location: Location) -> Run:
    """Return the run in a file, or the latest in a folder.

    Raises UsageError if that cannot be read, since an older run is not what was asked for.
    """
    archive = read_archive([location])
    run = archive.runs[-1]
    for file, reason in archive.unreadable.items():
        is_older = _TIMED_NAME.match(file.name) and file.name < f"{run.start_time:%Y%m%dT%H%M%SZ}"
        if not is_older:
            raise UsageError(
                f"{reason}\nThat may be the latest run. Remove it, or name the run that you want, "
                f"such as {run.path}."
            )
    return run


def _files_at(path: Path) -> Iterator[tuple[str, list[Path]]]:
    """Yield the files at a location in order of name, with the kind that their folder holds."""
    if not path.exists():
        raise UsageError(
            f"{path} does not exist; `samefit run` stores runs in reports/ by default."
        )
    if not path.is_dir():
        yield "run", [path]
        return
    if not (path / "runs").is_dir():
        yield FOLDERS.get(path.name, "run"), sorted(path.glob("*.json"))
    for folder, kind in FOLDERS.items():
        yield kind, sorted((path / folder).glob("*.json"))
