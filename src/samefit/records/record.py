"""Define what every record has: a kind, a verdict, an exit status and a JSON form.

A record is a dataclass, which is both what a job returns and the schema of the stored document.
docs/run-format.md describes the documents.
"""

import json
import math
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, get_args

from samefit.cell import Status, is_python_object
from samefit.errors import CellError, ExitStatus, NotApplicableError

FORMAT = 1

# Metadata for a field that a record has in memory, but that its document leaves out.
NOT_STORED = {"stored": False}

CONCLUSIONS = {
    ExitStatus.OK: "Every answer is verified",
    ExitStatus.WRONG_ANSWER: "Wrong answers",
    ExitStatus.NO_VERDICT: "No verdict",
}


class Record:
    """The base class of every result.

    Attributes:
        kind: Its tag in a document, such as "run".
        path: The file that it is stored in, if any.
        store_error: Why that file could not be written, if it could not.
    """

    kind: ClassVar[str]
    path: Path | None = None
    store_error: str | None = None

    @property
    def outcome(self) -> ExitStatus:
        """The exit status that its findings call for."""
        raise NotImplementedError

    @property
    def conclusion(self) -> str:
        """Its verdict, in a few words."""
        return CONCLUSIONS[self.outcome]

    @property
    def exit_status(self) -> ExitStatus:
        """The command's exit status. A result that could not be stored is not a success."""
        if self.store_error and self.outcome == ExitStatus.OK:
            return ExitStatus.NO_VERDICT
        return self.outcome

    def to_dict(self) -> dict[str, Any]:
        """Return its document, as plain Python data."""
        return {"format": FORMAT, "kind": self.kind, **_stored_fields(self)}

    def to_json(self) -> str:
        """Return its document, as `--json` prints it."""
        return json.dumps(self.to_dict(), allow_nan=False)


@dataclass(kw_only=True)
class StoredRecord(Record):
    """A record that is kept in an output folder, in a subfolder named after its kind."""

    started: str = field(
        default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds")
    )

    @cached_property
    def start_time(self) -> datetime:
        """When the job started, parsed from `started`."""
        return datetime.fromisoformat(self.started)

    @property
    def name(self) -> str:
        """The name of its file, without the suffix."""
        return self.path.stem if self.path else ""

    def validate(self) -> None:
        """Raise ValueError if a document that was read has values that samefit never writes."""
        if self.start_time.tzinfo is None:
            raise ValueError("its time has no zone")


def as_json_data(value: Any) -> Any:
    """Convert dataclasses and tuples to dicts and lists, and NaN and infinity to None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: as_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json_data(item) for item in value]
    if isinstance(value, Record):
        return value.to_dict()
    return _stored_fields(value) if is_dataclass(value) else value


def _stored_fields(value: Any) -> dict[str, Any]:
    stored = (each.name for each in fields(value) if each.metadata.get("stored", True))
    return {name: as_json_data(getattr(value, name)) for name in stored}


def status_after(error: CellError | NotApplicableError) -> Status:
    """Return the status of a cell that raised this in place of an answer."""
    return "error" if isinstance(error, CellError) else "skipped"


def outcome_of(statuses: Collection[Status], *, complete: bool = True) -> ExitStatus:
    """Return the exit status for cells that ended with these statuses."""
    if "failed" in statuses:
        return ExitStatus.WRONG_ANSWER
    if "error" in statuses or "passed" not in statuses or not complete:
        return ExitStatus.NO_VERDICT
    return ExitStatus.OK


def tally(words: Iterable[str]) -> str:
    """Count statuses or other verdicts, as in "3 passed, 1 failed"."""
    counts = Counter(words)
    listed = dict.fromkeys([*get_args(Status), *sorted(counts)])
    return ", ".join(f"{counts[word]} {word}" for word in listed if word in counts)


def command_line(words: Iterable[str], options: Mapping[str, Any]) -> str | None:
    """Return the command that repeats a job, given the keywords of its Python function.

    There is none if a side, an implementation or a workload was a Python object.
    """
    options = dict(options)
    named = [*(words := list(words)), *(options.get("impl") or ()), *(options.get("studies") or ())]
    if any(map(is_python_object, named)):
        return None
    words = ["samefit", *words, *_as_words(options.pop("studies", None))]
    for name, value in sorted(options.items()):
        flag = "--" + name.replace("_", "-")
        if value is True:
            words.append(flag)
        elif name == "rows":  # Joined by commas, they could read as one number.
            words += [word for rows in _as_words(value) for word in (flag, rows)]
        elif listed := _as_words(value):
            words += [flag, ",".join(listed)]
    return shlex.join(words)


def _as_words(value: object) -> list[str]:
    """Return an option's value as command-line words. None and False give no words."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(str, value))
    return [] if value is None or value is False else [str(value)]
