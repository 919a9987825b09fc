"""A short summary for a pull request or a CI job page."""

import re
from collections import defaultdict
from collections.abc import Iterable

from samefit.history.records import StoredCell
from samefit.report.summary import Summary
from samefit.units import format_seconds

_MARKS = {0: "✅", 1: "❌", 3: "⚠️"}
_MAX_ITEMS, _MAX_CHARACTERS = 10, 300


def render_markdown(summary: Summary) -> str:
    run = summary.run
    header = ["study", "fit", *summary.implementations]
    table = [_row(map(_text, header)), _row(["---"] * len(header))]
    for study in summary.studies:
        by_variant: dict[str, dict[str, str]] = defaultdict(dict)
        for cell in summary.cells(study):
            by_variant[summary.variant(cell) + summary.rung(cell)][cell.impl] = _outcome(
                summary, cell
            )
        for variant, outcomes in by_variant.items():
            shown = (outcomes.get(impl, "") for impl in summary.implementations)
            table.append(_row([_text(study), _text(variant), *shown]))
    problems = [
        f"{cell.cell}{summary.rung(cell)}, {cell.status}: {cell.reason}"
        for status in ("failed", "error")
        for cell in run.cells
        if cell.status == status
    ]
    skips = dict.fromkeys(f"Skipped: {c.reason}" for c in run.cells if c.status == "skipped")
    warnings = dict.fromkeys(f"Warning: {text}" for cell in run.cells for text in cell.warnings)
    costs = [f"{cell.cell}{summary.rung(cell)}: {cell.cost}" for cell in run.cells if cell.cost]
    crossovers = [f"{crossover.cell}: {crossover.description}" for crossover in summary.crossovers]
    steps = [
        f"{step.series.cell}: {step.description}. Changed: {step.cause}"
        for step in summary.recent_steps
    ]
    blocks = [
        f"### {_MARKS[run.exit_status]} samefit: {summary.conclusion}",
        f"{summary.tally}, on {_text(run.environment.machine.hardware)}. "
        "Times are medians of steady fits, with a clear winner in bold.",
        "\n".join(table),
        _bullets([*problems, *warnings, *run.notes, *skips]),
        *_section("The cost of the chosen arithmetic", costs),
        *_section("CPU and GPU", crossovers),
        *_section("Changes in the history", steps),
        "Repeat it with:",
        "\n".join(f"    {line}" for line in summary.command.splitlines()),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _outcome(summary: Summary, cell: StoredCell) -> str:
    if cell.status != "passed":
        return {"failed": "❌ wrong", "error": "⚠️ error", "skipped": "skipped"}[cell.status]
    time = format_seconds(cell.steady) + " (disturbed)" * cell.is_disturbed
    return f"**{time}**" if summary.is_fastest(cell) else time


def _section(title: str, items: list[str]) -> list[str]:
    return [f"**{title}**", _bullets(items)] if items else []


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _bullets(items: list[str]) -> str:
    lines = [f"- {_text(item)}" for item in items[:_MAX_ITEMS]]
    if len(items) > _MAX_ITEMS:
        lines.append(f"- and {len(items) - _MAX_ITEMS} more, in the HTML report")
    return "\n".join(lines)


def _text(text: str) -> str:
    """One line that Markdown shows as it is."""
    line = " ".join(text.split())
    line = line if len(line) <= _MAX_CHARACTERS else line[:_MAX_CHARACTERS] + "…"
    return re.sub(r"([\\`*_\[\]<>|~&#@$!])", r"\\\1", line)
