"""What a report is made from: stored runs, the latest comparison, or both."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from pathlib import Path

import msgspec

from samefit.comparison.record import Comparison
from samefit.errors import UsageError
from samefit.history.archive import UNREADABLE, read_archive, read_document
from samefit.report.summary import Summary


@dataclass
class Sources:
    """At least one of the two is there. `left_out` names each file that could not be read."""

    summary: Summary | None
    comparison: Comparison | None = None
    left_out: list[str] = field(default_factory=list)

    @property
    def comparison_leads(self) -> bool:
        """The later of the two comes first."""
        if not (self.comparison and self.summary):
            return self.comparison is not None
        return _start_of(self.comparison) > self.summary.run.started


def read_sources(names: list[str]) -> Sources:
    """Each is a run's or a comparison's file, or an output folder. Raises UsageError if bad."""
    found: list[Comparison] = []
    left_out: list[str] = []
    of_runs = []
    for path in (Path(name).expanduser() for name in names):
        if _is_comparison(path):
            try:
                found.append(_read_comparison(path))
            except UNREADABLE as error:
                raise UsageError(f"{path} cannot be read as a comparison: {error}") from None
        elif path.name == "comparisons":
            found += _latest_in(path, left_out)
        else:
            found += _latest_in(path / "comparisons", left_out)
            of_runs.append(path)
    comparison = max(found, key=_start_of, default=None)
    if comparison is None and not of_runs:
        raise UsageError("\n".join([f"no readable comparison in {', '.join(names)}.", *left_out]))
    archive = read_archive(of_runs, may_be_empty=comparison is not None)
    archive.left_out += left_out
    return Sources(Summary(archive) if archive.runs else None, comparison, archive.left_out)


def _latest_in(folder: Path, left_out: list[str]) -> list[Comparison]:
    """Names begin with the second at which each started, so the older need not be read."""
    found = []
    files = sorted(folder.glob("*.json"), reverse=True)
    for _, together in groupby(files, key=lambda file: file.name.partition("-")[0]):
        for file in together:
            try:
                found.append(_read_comparison(file))
            except UNREADABLE as error:
                left_out.append(f"{file}: damaged, or not a comparison that can be read ({error})")
        if found:
            break
    return found


def _is_comparison(path: Path) -> bool:
    """By its content, since `--json` output may be saved under any name."""
    try:
        return path.is_file() and "threshold" in read_document(path)
    except UNREADABLE:
        return False


def _read_comparison(file: Path) -> Comparison:
    comparison = msgspec.convert(read_document(file), Comparison)
    ratios = (it for cell in comparison.cells for it in (cell.ratio, *(cell.interval or ())))
    if not all(it is None or it > 0 for it in (comparison.threshold, *ratios)):
        raise ValueError("its threshold and ratios must be positive")
    if _start_of(comparison).tzinfo is None:
        raise ValueError("its time has no zone")
    return comparison


def _start_of(comparison: Comparison) -> datetime:
    return datetime.fromisoformat(comparison.started)
