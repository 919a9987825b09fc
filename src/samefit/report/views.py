"""Describe each kind of record once, as a view that the terminal, Markdown and HTML all print."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC

from samefit.cell import is_ladder
from samefit.errors import ExitStatus
from samefit.quantities import format_seconds
from samefit.records.blocks import Block, Notes, Styled, Text, TextTable, Tone, as_markdown
from samefit.records.comparison import Bisection, Comparison, Replay
from samefit.records.diff import Diff
from samefit.records.record import Record, StoredRecord
from samefit.records.run import Run
from samefit.records.store import Archive
from samefit.records.sweep import Sweep, SweptCell
from samefit.report.comparison_blocks import comparison_blocks, decision_on
from samefit.report.run_blocks import run_blocks
from samefit.report.summary import Summary

_MARKS = {ExitStatus.OK: "✅", ExitStatus.WRONG_ANSWER: "❌", ExitStatus.NO_VERDICT: "⚠️"}
_TONES: dict[str | None, Tone] = {
    "bit-identical": "good",
    "within rounding": "good",
    "different": "bad",
}


@dataclass(frozen=True)
class View:
    """A record as its readers see it.

    Attributes:
        name: The command that made it, such as "compare".
        detail: What its conclusion rests on, such as "20 passed, 1 failed".
        command: The command line that repeats it.
        hardware: The machine that it ran on, where that matters.
        next_command: What to run next, if something calls for that.
    """

    record: Record
    name: str
    blocks: list[Block]
    detail: str = ""
    command: str | None = None
    hardware: str = ""
    next_command: str | None = None

    @property
    def when_and_where(self) -> str:
        """The start time in UTC and any hardware, or "" for a kind of record that is not stored."""
        if not isinstance(self.record, StoredRecord):
            return ""
        when = f"{self.record.start_time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
        return f"{when} on {self.hardware}" if self.hardware else when

    def markdown(self) -> str:
        """Return a short summary, for a pull request or a CI job's page."""
        title = "samefit" if self.name == "run" else f"samefit {self.name}"
        heading = as_markdown([f"{title}: {self.record.conclusion}"])
        about = "; ".join(filter(None, [self.detail, self.when_and_where]))
        parts = [f"### {_MARKS[self.record.outcome]} {heading}", as_markdown([about, *self.blocks])]
        if self.next_command:
            parts += ["Run this next:", textwrap.indent(self.next_command, "    ")]
        if self.command:
            parts += ["Repeat it with:", textwrap.indent(self.command, "    ")]
        return "\n\n".join(parts)


def view_of(record: Record, history: Summary | None = None) -> View:
    """Describe a record. A run is shown with its `history`, or else with its estimates."""
    if isinstance(record, Run):
        summary = history or Summary(Archive([record]))
        blocks = list(run_blocks(summary, with_estimates=history is None))
        hardware = record.environment.machine.hardware
        return View(record, "run", blocks, summary.tally, summary.command, hardware)
    if isinstance(record, Comparison):
        blocks, detail = list(comparison_blocks(record)), decision_on(record)
        return View(
            record, "compare", blocks, detail, record.command, record.hardware, record.next_command
        )
    if isinstance(record, Diff):
        return View(record, "diff", [*str(record).splitlines()[1:]], command=record.command)
    if isinstance(record, Sweep):
        return View(record, "sweep", list(_sweep_blocks(record)), command=record.command)
    if isinstance(record, Bisection):
        return View(record, "bisect", list(_bisection_blocks(record)), command=record.command)
    assert isinstance(record, Replay)
    return View(record, "replay", list(_replay_blocks(record)))


def views_of(archive: Archive, summary: Summary) -> list[View]:
    """Describe an archive's latest record of each kind, the latest first."""
    return [view_of(record, summary) for record in archive.latest_first]


def _bisection_blocks(bisection: Bisection) -> Iterator[Block]:
    comparison = view_of(bisection.comparison)
    yield from (*comparison.blocks, f"{bisection.comparison.conclusion}: {comparison.detail}.", "")
    for trial in bisection.trials:
        standing = "stepped over" if trial.standing == "skipped" else trial.standing
        name = f"{bisection.package or ''} {trial.version}".strip()
        yield f"{name}: {standing} ({' '.join(trial.detail.split())})"
    if bisection.untested:
        yield f"It may be one that was stepped over: {', '.join(bisection.untested)}."
    if bisection.command:
        yield from ("Reproduce it with:", f"  {bisection.command}")


def _replay_blocks(replay: Replay) -> Iterator[Block]:
    rows: list[Sequence[Text]] = [["cell", "answer", "largest gap"]]
    reasons, with_rows = [], is_ladder(replay.cells)
    for cell in replay.cells:
        name = cell.name(with_rows=with_rows)
        verdict = Styled((cell.verdict or "no verdict", _TONES.get(cell.verdict, "warning")))
        rows.append([name, verdict, f"{cell.gap:.2g}" if cell.gap else ""])
        if cell.reason:
            reasons.append(f"{name}: {cell.reason}")
    yield from (TextTable(rows, "words"), "", Notes(reasons))
    changes = list(dict.fromkeys(change for cell in replay.cells for change in cell.changes))
    yield (
        Notes(changes, "Changed since then")
        if changes
        else "Nothing that was recorded has changed."
    )


def _sweep_blocks(sweep: Sweep) -> Iterator[Block]:
    for cell in sweep.cells:
        if cell.status != "skipped" or cell.counts:
            yield from ("", *_swept_cell_blocks(cell, sweep.terms.get(cell.study, [])))
    if sweep.falls:
        yield ""
        yield TextTable(
            [
                ["RMSE falls as this power of the rows (theory: -0.5)", "power"],
                *(
                    [fall.fit, _with_error(fall.slope, fall.slope_error, ".3f")]
                    for fall in sweep.falls
                ),
            ]
        )
    if sweep.pairs:
        yield ""
        yield (
            "Accuracy on test rows, paired by seed; equivalent means within "
            f"{sweep.pairs[0].margin:g}."
        )
        yield TextTable(
            [
                [
                    "",
                    "difference",
                    "90% interval",
                    "verdict",
                    "sd between seeds",
                    "between frameworks",
                ],
                *(
                    [
                        f"{pair.fit}: {pair.a} less {pair.b}",
                        f"{pair.difference:.2g}",
                        f"{pair.interval[0]:.2g} to {pair.interval[1]:.2g}",
                        pair.verdict,
                        f"{pair.sd_between_seeds:.2g}",
                        f"{pair.sd_between_frameworks:.2g}",
                    ]
                    for pair in sweep.pairs
                ),
            ]
        )
    yield ""
    yield from sweep.notes
    yield from dict.fromkeys(
        f"Skipped: {cell.reason}"
        for cell in sweep.cells
        if cell.status == "skipped" and not cell.counts
    )
    if sweep.resumed:
        yield f"{sweep.resumed:,} fits were kept from an interrupted sweep."


def _swept_cell_blocks(cell: SweptCell, terms: list[str]) -> Iterator[Block]:
    counts = ", ".join(f"{count:,} {status}" for status, count in cell.counts.items())
    yield f"{cell.label}: {counts or cell.status}"
    if cell.reason:
        yield from cell.reason.splitlines()
    if cell.coverage:
        columns = (
            (cell.bias, cell.bias_error, ".2g"),
            (cell.rmse, cell.rmse_error, ".3g"),
            (cell.coverage, cell.coverage_error, ".3f"),
        )
        shown = (
            [_with_error(*pair, form) for pair in zip(values, errors, strict=False)]
            for values, errors, form in columns
        )
        yield TextTable(
            [
                ["± Monte Carlo error", "bias", "RMSE", "95% coverage"],
                *map(list, zip(terms, *shown, strict=False)),
            ]
        )
    if cell.missed is not None:
        yield f"Share that missed the optimum: {_with_error(cell.missed, cell.missed_error, '.3f')}"
    if cell.accuracy is not None:
        yield f"Mean accuracy on test rows: {cell.accuracy:.5f}"
    for machine, seconds in cell.seconds.items():
        yield f"Median load and fit on {machine}, beside other fits: {format_seconds(seconds)}"


def _with_error(value: float | None, error: float | None, form: str) -> str:
    """Format a value as "value ± error", leaving out an error that is None or NaN."""
    if value is None:
        return "NA"
    return format(value, form) + (f" ± {error:.2g}" if error is not None and error >= 0 else "")
