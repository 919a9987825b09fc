"""What a report is made from: stored runs, and the latest comparison, diff and sweep."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from samefit.comparison.record import Comparison
from samefit.divergence.record import Diff
from samefit.errors import UsageError
from samefit.history.archive import UNREADABLE, read_archive, read_document
from samefit.report.summary import Summary
from samefit.sweeping.record import Sweep

# Each kind's record, and a key that only its documents have. Its folder is its name in the plural.
_KINDS: dict[str, tuple[type, str]] = {
    "comparison": (Comparison, "threshold"),
    "diff": (Diff, "first_step"),
    "sweep": (Sweep, "seeds"),
}


@dataclass
class Sources:
    """At least one of the four is there. `left_out` names each file that could not be read."""

    summary: Summary | None
    comparison: Comparison | None = None
    diff: Diff | None = None
    sweep: Sweep | None = None
    left_out: list[str] = field(default_factory=list)

    @property
    def latest_first(self) -> list[str]:
        """The names of those that are there."""
        starts = {kind: _start_of(it) for kind in _KINDS if (it := getattr(self, kind))}
        starts |= {"summary": self.summary.run.started} if self.summary else {}
        return sorted(starts, key=starts.__getitem__, reverse=True)


def read_sources(names: list[str]) -> Sources:
    """Each is a stored file, or an output folder. Raises UsageError if one is bad."""
    found: dict[str, list[Any]] = {kind: [] for kind in _KINDS}
    left_out: list[str] = []
    of_runs = []
    for path in (Path(name).expanduser() for name in names):
        if kind := _kind_of(path):
            try:
                found[kind].append(_read(kind, path))
            except UNREADABLE as error:
                raise UsageError(f"{path} cannot be read as a {kind}: {error}") from None
        elif path.is_dir() and path.name in [f"{kind}s" for kind in _KINDS]:
            found[path.name[:-1]] += _latest_in(path.name[:-1], path, left_out)
        else:
            for kind in _KINDS:
                found[kind] += _latest_in(kind, path / f"{kind}s", left_out)
            of_runs.append(path)
    latest = {kind: max(records, key=_start_of) for kind, records in found.items() if records}
    if not (latest or of_runs):
        raise UsageError("\n".join([f"no readable record in {', '.join(names)}.", *left_out]))
    archive = read_archive(of_runs, may_be_empty=bool(latest))
    archive.left_out += left_out
    return Sources(Summary(archive) if archive.runs else None, left_out=archive.left_out, **latest)


def _latest_in(kind: str, folder: Path, left_out: list[str]) -> list[Any]:
    """Names begin with the second at which each started, so the older need not be read."""
    found = []
    files = sorted(folder.glob("*.json"), reverse=True)
    for _, together in groupby(files, key=lambda file: file.name.partition("-")[0]):
        for file in together:
            try:
                found.append(_read(kind, file))
            except UNREADABLE as error:
                left_out.append(f"{file}: damaged, or not a {kind} that can be read ({error})")
        if found:
            break
    return found


def _kind_of(path: Path) -> str | None:
    """By its content, since `--json` output may be saved under any name."""
    try:
        document = read_document(path) if path.is_file() else {}
    except UNREADABLE:
        return None
    return next((kind for kind, (_, key) in _KINDS.items() if key in document), None)


def _read(kind: str, file: Path) -> Any:
    record: Any = msgspec.convert(read_document(file), _KINDS[kind][0])
    if isinstance(record, Comparison):
        ratios = (it for cell in record.cells for it in (cell.ratio, *(cell.interval or ())))
        if not all(it is None or it > 0 for it in (record.threshold, *ratios)):
            raise ValueError("its threshold and ratios must be positive")
    elif isinstance(record, Diff) and not all(
        gap.step > 0 and gap.allowed > 0 for gap in record.gaps
    ):
        raise ValueError("its steps and allowances must be positive")
    if _start_of(record).tzinfo is None:
        raise ValueError("its time has no zone")
    return record


def _start_of(record: Comparison | Diff | Sweep) -> datetime:
    return datetime.fromisoformat(record.started)
