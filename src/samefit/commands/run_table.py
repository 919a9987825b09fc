"""A run as terminal text: a table for each study, then the reasons, then the verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from samefit.commands.terminal import plain_table
from samefit.errors import ExitStatus
from samefit.results import CONCLUSIONS, CellResult, Run, tally
from samefit.units import format_seconds

_MAX_WEIGHTS, _WEIGHTS_OF_MANY = 4, 3  # So that a table fits in 80 columns.
_COLOURS: dict[str, str] = {
    "passed": "green",
    "failed": "bold red",
    "error": "bold yellow",
    "skipped": "dim",
}
_TONES = {
    ExitStatus.OK: "passed",
    ExitStatus.WRONG_ANSWER: "failed",
    ExitStatus.NO_VERDICT: "error",
}


def describe_run(run: Run) -> Iterator[RenderableType]:
    tried = [result for result in run.cells if result.status != "skipped"]
    for name, study in run.studies.items():
        results = [result for result in tried if result.cell.study == name]
        heading = f"{study['rows']:,} rows, seed {study['seed']}"
        terms = study["terms"]
        if len(terms) > _MAX_WEIGHTS:
            heading += f"; the first {_WEIGHTS_OF_MANY} of {len(terms)} weights"
            terms = terms[:_WEIGHTS_OF_MANY]
        yield ""
        yield Text.assemble((name, "bold"), f"  {heading}")
        yield _study_table(terms, study["truth"], results)
    yield ""
    yield from _reasons(run.cells)
    yield _conclusion(run)
    if run.path:
        yield f"Stored in {run.path}"


def _study_table(
    terms: Sequence[str], truth: Sequence[float] | None, results: list[CellResult]
) -> Table:
    table = plain_table(
        "",
        *(Column("\n".join(term.rsplit(" ", 1)), justify="right") for term in terms),
        Column("accuracy", justify="right"),
        "verdict",
        Column("first\nfit", justify="right"),
        Column("steady\nfit", justify="right"),
        gap=1,
    )

    def weights(values: Sequence[float]) -> list[str]:
        shown = [f"{value:.3f}" if abs(value) < 1000 else f"{value:.0e}" for value in values]
        return shown[: len(terms)] or [""] * len(terms)

    def group_of(result: CellResult) -> str:
        return f"{result.cell.method} {result.cell.dtype} {result.cell.device}"

    if truth:
        table.add_row("truth", *weights(truth), style="italic")
    for group in dict.fromkeys(map(group_of, results)):
        table.add_row(group, style="bold")
        for result in (result for result in results if group_of(result) == group):
            verdict, timing = result.verdict, result.timing
            table.add_row(
                f" {result.cell.impl} {result.cell.mode}",
                *weights(verdict.estimate),
                "" if verdict.accuracy is None else f"{verdict.accuracy:.5f}",
                Text(result.status, _COLOURS[result.status]),
                *map(format_seconds, [timing.first_fit, timing.steady] if timing else []),
            )
    return table


def _reasons(results: list[CellResult]) -> Iterator[Text]:
    """Each distinct reason once, after the words that its cells share."""
    cells_by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
    for result in results:
        if result.reason:
            cells_by_reason[result.status, result.reason].append(str(result.cell))
        for check in result.verdict.checks:
            if check.status == "skipped":
                cells_by_reason["note", f"no {check.name} check: {check.detail}"].append(
                    str(result.cell)
                )
    for (kind, reason), cells in cells_by_reason.items():
        columns = zip(*(cell.split() for cell in cells), strict=False)
        words = [column[0] for column in columns if len(set(column)) == 1]
        if len(cells) > 1:
            words.append(f"({len(cells)} cells)")
        yield Text.assemble((kind, _COLOURS.get(kind, "")), f" {' '.join(words)}: {reason}")


def _conclusion(run: Run) -> Text:
    words = CONCLUSIONS[run.exit_status], _COLOURS[_TONES[run.exit_status]]
    return Text.assemble(words, f": {tally(result.status for result in run.cells)}.")
